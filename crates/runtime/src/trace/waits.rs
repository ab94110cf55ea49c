//! Turns the calls of the C library in which a thread has slept into events of a trace.

use super::{HAS_PATCHED_CALLS, event_at};
use crate::arch::{WatchedCall, local, number};
use crate::sys;
use crate::tasks::watched::Verdict;
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::{Blocking, RawEvent, RawKind};

fn kind_of(call: &WatchedCall) -> Option<Blocking> {
    Blocking::ALL.get(call.kind.checked_sub(Blocking::BASE)? as usize).copied()
}

pub fn before(call: &mut WatchedCall) -> Option<Verdict> {
    /// WAIT, LOCK_PI and WAIT_BITSET.
    const WAITS: [usize; 3] = [0, 6, 9];
    let writer = local().ring_writer.get().filter(|_| HAS_PATCHED_CALLS.load(Relaxed))?;
    let [first, _, operation, ..] = call.arguments;
    let may_wait = kind_of(call)? != Blocking::Futex
        || first == number::FUTEX && WAITS.contains(&(operation & 0x7f));
    call.began_ns = writer.now();
    may_wait.then_some(Verdict::Watch)
}

pub fn after(call: &WatchedCall) -> Option<()> {
    /// No sleep is shorter, so most calls need not ask the kernel whether they had one.
    const SHORTEST_NS: u64 = 4000;
    let writer = local().ring_writer.get()?;
    let length = writer.now().saturating_sub(call.began_ns);
    let shortest = if writer.counts_cycles() { 2 * SHORTEST_NS } else { SHORTEST_NS };
    let sleeps = (length >= shortest).then(sys::sleeps)??;
    if writer.sleeps.swap(sleeps, Relaxed) != sleeps {
        let reach = reason(kind_of(call)?, call.arguments) as u16;
        let length = writer.now().saturating_sub(call.began_ns);
        writer.push(RawEvent { reach, ..event_at(RawKind::Wait, length, call.entry()) });
    }
    Some(())
}

fn reason(kind: Blocking, [first, second, _, fourth, ..]: [usize; 6]) -> Blocking {
    const CONTENDED: u32 = 2;
    match kind {
        Blocking::Descriptor => of_descriptor(first),
        Blocking::Poll if second == 0 => Blocking::Sleep,
        Blocking::Select if first as u32 == 0 => Blocking::Sleep,
        // A client waits for its one answer in this way, so as to have a timeout.
        Blocking::Poll if second == 1 => {
            sys::read_checked(first).map_or(Blocking::Events, of_descriptor)
        }
        Blocking::Poll | Blocking::Select => Blocking::Events,
        Blocking::Futex if fourth as u32 == CONTENDED => Blocking::ContendedFutex,
        _ => kind,
    }
}

fn of_descriptor(descriptor: usize) -> Blocking {
    const FIFO: u32 = 1;
    const DEVICE: u32 = 2;
    const SOCKET: u32 = 12;
    match sys::file_type(descriptor as u32) {
        Some(FIFO) => Blocking::Pipe,
        Some(DEVICE) => Blocking::Terminal,
        Some(SOCKET) => Blocking::Socket,
        // An eventfd and its like are of no type.
        Some(0) => Blocking::Events,
        _ => Blocking::File,
    }
}
