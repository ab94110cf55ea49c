//! Scopes as events of a trace. A trace shows work where it runs, so deferred work has only its own
//! cost centre to carry.

use super::{Annotation, FIRST_TIME, UNTRACED, key_of, new_token};
use crate::arch::Entry;
use crate::trace;
use costscope_wire::{RawEvent, RawKind, TOKEN_ADDRESS, scope_key};

#[inline(always)]
fn record(kind: RawKind, key: u64, token: u64) -> u64 {
    let (call_site, slot) = (token, token & TOKEN_ADDRESS);
    trace::scope_event(RawEvent { time: 0, kind, function: key, call_site, slot, reach: 0 });
    token
}

#[inline(always)]
pub fn enter(annotation: &Annotation, _: u64, entry: Entry) -> Option<u64> {
    resume(defer(Some(annotation), 0, entry)?, FIRST_TIME, entry)
}

#[inline(always)]
pub fn defer(annotation: Option<&Annotation>, _: u64, entry: Entry) -> Option<u64> {
    key_of(annotation?, entry).filter(|&key| key != scope_key::OVERHEAD).map(u64::from)
}

#[inline(always)]
pub fn resume(key: u64, flags: u64, entry: Entry) -> Option<u64> {
    let kind = if flags & FIRST_TIME != 0 { RawKind::Open } else { RawKind::Reopen };
    (key != 0 && flags & UNTRACED == 0).then(|| record(kind, key, new_token(entry.slot)))
}

pub extern "C" fn leave(token: u64, _: u64) -> u64 {
    record(RawKind::Close, 0, token)
}

pub extern "C" fn suspend(token: u64, _: u64) -> u64 {
    record(RawKind::Suspend, 0, token)
}
