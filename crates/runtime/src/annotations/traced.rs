//! Scopes as events of a trace. A trace shows work where it runs, so deferred work has only its own
//! cost centre to carry, and a number that ties its polls together.

use super::{Annotation, FIRST_TIME, UNTRACED, key_of, new_token};
use crate::arch::Entry;
use crate::trace;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::{RawEvent, RawKind, TOKEN_ADDRESS, scope_key};

/// How many pieces of work have been deferred. Each has its number above its key.
static DEFERRED: AtomicU32 = AtomicU32::new(0);

#[inline(always)]
fn event(kind: RawKind, key: u32, token: u64) -> RawEvent {
    let (function, slot) = (key.into(), token & TOKEN_ADDRESS);
    RawEvent { time: 0, kind, function, call_site: token, slot, reach: 0 }
}

#[inline(always)]
fn record(event: RawEvent) -> u64 {
    trace::scope_event(event);
    event.call_site
}

#[inline(always)]
fn traced_key(annotation: &Annotation, entry: Entry) -> Option<u32> {
    key_of(annotation, entry).filter(|&key| key != scope_key::OVERHEAD && key != 0)
}

#[inline(always)]
pub fn enter(annotation: &Annotation, _: u64, entry: Entry) -> Option<u64> {
    Some(record(event(RawKind::Open, traced_key(annotation, entry)?, new_token(entry.slot))))
}

#[inline(always)]
pub fn defer(annotation: Option<&Annotation>, _: u64, entry: Entry) -> Option<u64> {
    let key = traced_key(annotation?, entry)?;
    Some(u64::from(key) | u64::from(DEFERRED.fetch_add(1, Relaxed)) << 32)
}

#[inline(always)]
pub fn resume(work: u64, flags: u64, entry: Entry) -> Option<u64> {
    let kind = if flags & FIRST_TIME != 0 { RawKind::Open } else { RawKind::Reopen };
    (work != 0 && flags & UNTRACED == 0).then(|| {
        let event = event(kind, work as u32, new_token(entry.slot));
        record(RawEvent { slot: work >> 32, reach: RawEvent::DEFERRED, ..event })
    })
}

pub extern "C" fn leave(token: u64, _: u64) -> u64 {
    record(event(RawKind::Close, 0, token))
}

pub extern "C" fn suspend(token: u64, _: u64) -> u64 {
    record(event(RawKind::Suspend, 0, token))
}
