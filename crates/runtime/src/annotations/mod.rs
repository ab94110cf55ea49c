//! What the `costscope` crate and header call: scopes, deferred work, marks and pools.

pub mod blocks;
mod control;
mod deferred;
mod interface;
mod open;
mod scopes;
pub mod traced;

pub use deferred::{Translations, stack_for_thread};
pub use interface::{Annotation, Marker, Text, is_in_use, plug_in};
pub use open::OpenScopes;
pub use scopes::{defer, enter, leave, resume};

use crate::arch::{Entry, local};
use crate::{modules, process};
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::{BlockKind, TOKEN_ADDRESS, TOKEN_BIT, scope_key};

/// A flag for `resume`: the deferred work has not run before.
const FIRST_TIME: u64 = 1;
const FLOATING: u64 = 2;
const UNTRACED: u64 = 4;

#[inline(always)]
fn new_token(address: usize) -> u64 {
    let scopes = &local().scopes;
    let serial = scopes.load(Relaxed).wrapping_add(TOKEN_ADDRESS + 1);
    scopes.store(serial, Relaxed);
    TOKEN_BIT | serial | address as u64 & TOKEN_ADDRESS
}

/// The key of an annotation's cost centre, unless the cost centre is left out.
#[inline]
fn key_of(annotation: &Annotation, entry: Entry) -> Option<u32> {
    let key = match annotation.key.load(Relaxed) {
        0 => ask_for_key(annotation, entry),
        key => key,
    };
    scope_key::is_scope(key).then_some(key)
}

#[cold]
fn ask_for_key(annotation: &Annotation, entry: Entry) -> u32 {
    const MAX_TEXT_LEN: usize = 1300;
    let ask = |texts: [&[u8]; 3]| {
        let process = process::get()?;
        process.arena.ask_with(BlockKind::ScopeRequest, process.pid(), |request| {
            let (file, address) = modules::locate(entry.return_address - 1);
            request.file.store(file, Relaxed);
            request.address.store(address, Relaxed);
            request.line.store(annotation.line, Relaxed);
            let cut = texts.iter().flat_map(|text| text.iter().take(MAX_TEXT_LEN).chain(&[0]));
            request.path.set(cut.copied());
        })
    };
    let key = match annotation.texts() {
        Some(texts) => ask(texts).map_or(scope_key::LEFT_OUT, |key| key as u32),
        None => scope_key::OVERHEAD,
    };
    annotation.key.store(key, Relaxed);
    key
}
