//! Turns the calls of the C library in which a thread has slept into events of a trace.

use super::ring_writer::RingWriter;
use super::{HAS_PATCHED_CALLS, event_at};
use crate::arch::{Entry, WatchedCall, local, number};
use crate::sys;
use crate::tasks::watched::Verdict;
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::{Blocking, RawEvent, RawKind};

fn kind_of(call: &WatchedCall) -> Option<Blocking> {
    Blocking::ALL.get(call.kind.checked_sub(Blocking::BASE)? as usize).copied()
}

/// A call in which a thread may be asleep.
#[derive(Clone, Copy)]
pub struct Waiting {
    kind: Blocking,
    arguments: [usize; 6],
    entry: Entry,
    began: u64,
}

impl Waiting {
    fn of(call: &WatchedCall) -> Option<Self> {
        let (kind, entry) = (kind_of(call)?, call.entry());
        Some(Self { kind, arguments: call.arguments, entry, began: call.began_ns })
    }

    /// Writes the event, if the thread has slept.
    fn end(self, writer: &RingWriter) -> Option<()> {
        /// No sleep is shorter, so most calls need not ask the kernel whether they had one.
        const SHORTEST_NS: u64 = 4000;
        let length = || writer.now().saturating_sub(self.began);
        let shortest = if writer.counts_cycles() { 2 * SHORTEST_NS } else { SHORTEST_NS };
        let sleeps = (length() >= shortest).then(sys::sleeps)??;
        if writer.sleeps.swap(sleeps, Relaxed) != sleeps {
            let reach = reason(self.kind, self.arguments) as u16;
            writer.push(RawEvent { reach, ..event_at(RawKind::Wait, length(), self.entry) });
        }
        Some(())
    }
}

pub fn before(call: &mut WatchedCall) -> Option<Verdict> {
    /// WAIT, LOCK_PI and WAIT_BITSET.
    const WAITS: [usize; 3] = [0, 6, 9];
    let writer = local().ring_writer.get().filter(|_| HAS_PATCHED_CALLS.load(Relaxed))?;
    let [first, _, operation, ..] = call.arguments;
    let may_wait = kind_of(call)? != Blocking::Futex
        || first == number::FUTEX && WAITS.contains(&(operation & 0x7f));
    may_wait.then_some(())?;
    call.began_ns = writer.now();
    writer.waiting.set(Waiting::of(call));
    Some(Verdict::Watch)
}

pub fn after(call: &WatchedCall) -> Option<()> {
    let writer = local().ring_writer.get()?;
    writer.waiting.set(None);
    Waiting::of(call)?.end(writer)
}

/// Ends the wait that a signal has interrupted with this stack pointer. The handler's events would
/// otherwise come first, and leave the wait no room.
pub fn interrupt(sp: usize) -> Option<()> {
    /// The stack that the C library may use for a call, and our wrapper around it.
    const FRAMES: usize = 2048;
    let writer = local().ring_writer.get()?;
    let waiting = writer.waiting.get().filter(|Waiting { entry, .. }| {
        (1..FRAMES).contains(&entry.slot.wrapping_sub(sp))
            && sys::read_checked(entry.slot) == Some(entry.return_address)
    })?;
    waiting.end(writer)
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
