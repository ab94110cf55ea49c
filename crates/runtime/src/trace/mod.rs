//! Function tracing: the compiler's hooks or the stubs, and the other events that the recorder needs to match them.

mod filter;
pub mod helper;
#[cfg(feature = "tracer")]
pub mod hooks;
mod ring_writer;
pub mod waits;

pub use filter::forget_verdicts;
pub use ring_writer::RingWriter;

use crate::arch::{self, Entry, local};
use crate::process::{self, Process};
use crate::thread::{self, Thread};
use crate::{glibc, modules, sys};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Relaxed, Release};
use costscope_wire::{BlockKind, Modules, RawEvent, RawKind, Tracing};

static HAS_INHERITED_CALLS: AtomicBool = AtomicBool::new(false);
/// Whether a patched function has run. A trace of hooks and annotations alone has no waits.
static HAS_PATCHED_CALLS: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn now(tracing: &Tracing) -> u64 {
    let counts_cycles = tracing.counts_cycles.load(Relaxed) != 0;
    if counts_cycles { arch::cycles() } else { sys::now_ns(sys::Clock::Monotonic) }
}

fn tracing() -> Option<(&'static Process, &'static Tracing)> {
    let process = process::get()?;
    let tracing = &process.arena.session.tracing;
    (tracing.ring_len.load(Relaxed) != 0).then_some((process, tracing))
}

pub fn is_on() -> bool {
    tracing().is_some()
}

/// Records a function's entry or exit. `slot` holds `returns_to`, the hook's own return address.
#[inline(always)]
pub fn called(kind: RawKind, function: u64, call_site: u64, slot: u64, returns_to: u64) {
    let reach = if kind == RawKind::Exit && returns_to == call_site {
        RawEvent::TAIL_CALL
    } else {
        returns_to.wrapping_sub(function).min(RawEvent::FAR.into()) as u16
    };
    let event = RawEvent { time: 0, kind, function, call_site, slot, reach };
    match local().ring_writer.get() {
        Some(writer) if writer.is_plain && writer.try_push(event, arch::cycles) => {}
        _ => called_slowly(kind, function, call_site, slot, reach),
    }
}

#[inline(never)]
fn called_slowly(kind: RawKind, function: u64, call_site: u64, slot: u64, reach: u16) {
    if tracing().is_some_and(|(_, tracing)| filter::wants(tracing, function)) {
        push_slowly(RawEvent { time: 0, kind, function, call_site, slot, reach });
    }
}

/// Records an event of a patched function, where the stubs' own routine could not.
pub fn patched(kind: RawKind, key: u32, entry: Entry) {
    HAS_PATCHED_CALLS.store(true, Relaxed);
    push_slowly(event_at(kind, key.into(), entry));
}

fn event_at(kind: RawKind, function: u64, entry: Entry) -> RawEvent {
    let (call_site, slot) = (entry.return_address as u64, (entry.slot - arch::WORD) as u64);
    RawEvent { time: 0, kind, function, call_site, slot, reach: 0 }
}

#[inline(always)]
pub fn scope_event(event: RawEvent) {
    match local().ring_writer.get() {
        Some(writer) if writer.is_plain && writer.try_push(event, arch::cycles) => {}
        _ => push_slowly(event),
    }
}

#[inline]
fn push_slowly(event: RawEvent) {
    if let Some(thread) = thread::current()
        && let Some(writer) = local().ring_writer.get().or_else(|| open_writer(thread))
    {
        writer.push(event);
    }
}

#[cold]
fn open_writer(thread: &Thread) -> Option<&'static RingWriter> {
    let (process, tracing) = tracing().filter(|_| !thread.has_no_room.get())?;
    if !thread.is_the_caller() {
        return None;
    }
    if tracing.has_begun.swap(1, Relaxed) == 0 {
        process.ask(BlockKind::BeginRequest);
    }
    sys::without_signals(|| {
        if local().ring_writer.get().is_none() {
            let writer = process::or_out_of_memory(RingWriter::open(
                process,
                thread.counting()?,
                thread.pool,
            ));
            thread.has_no_room.set(writer.is_none());
            local().ring_writer.set(writer);
        }
        local().ring_writer.get()
    })
}

/// Records an event that only matters to a thread with calls in the trace, if the thread has a
/// ring.
fn note(kind: RawKind, number: u64, call_site: usize, slot: usize) {
    if let Some(writer) = local().ring_writer.get() {
        let (call_site, slot) = (call_site as u64, slot as u64);
        writer.push(RawEvent { time: 0, kind, function: number, call_site, slot, reach: 0 });
    }
}

/// Records that control passes to the frame whose calls have their return address at `slot`.
pub fn unwound(kind: RawKind, call_site: usize, slot: usize) {
    local().ring_writer.get().inspect(|writer| writer.forget_interrupted());
    note(kind, 0, call_site, slot);
}

/// Has the recorder keep the thread's open calls for the child.
pub fn forking(thread: &Thread) -> Option<()> {
    let number = tracing()?.1.forks.fetch_add(1, Relaxed).wrapping_add(1);
    // A daemon forks twice, perhaps with no call in between.
    if HAS_INHERITED_CALLS.load(Relaxed) {
        open_writer(thread);
    }
    note(RawKind::Fork, number.into(), 0, 0);
    thread.last_fork.set(number);
    Some(())
}

/// Drops the parent's ring in a child of `fork`, which gets its own at its first event.
pub fn forked() {
    HAS_INHERITED_CALLS
        .store(local().ring_writer.take().inspect(|writer| writer.disown()).is_some(), Relaxed);
    modules_changed();
}

/// Notes that a child is about to run on this thread's memory and thread-local storage.
pub fn lending_thread() {
    local().ring_writer.get().inspect(|writer| writer.suspect_borrower());
}

/// Tells the recorder of the modules, and of the return addresses that show a new stack.
pub fn modules_changed() -> Option<()> {
    let (process, tracing) = tracing()?;
    stacks_changed();
    let (time, mut loaded) = (now(tracing), modules::files().peekable());
    while loaded.peek().is_some() {
        let block = process.arena.take(size_of::<Modules>())?;
        let list: &Modules = block.head()?;
        list.link.kind.store(BlockKind::Modules as u32, Relaxed);
        list.process.store(process.offset(), Relaxed);
        list.time.store(time, Relaxed);
        for ([file_cell, bias_cell], (file, bias)) in list.loaded.iter().zip(&mut loaded) {
            file_cell.store(file.into(), Relaxed);
            bias_cell.store(bias, Relaxed);
            list.len.fetch_add(1, Relaxed);
        }
        list.is_last.store(loaded.peek().is_none().into(), Relaxed);
        process.arena.announce(block, &list.link);
    }
    Some(())
}

pub fn stacks_changed() -> Option<()> {
    let shared = tracing()?.0.shared()?;
    shared.signal_return.store(glibc::signal_return() as u64, Relaxed);
    shared.context_return.store(glibc::context_return() as u64, Release);
    Some(())
}

/// Reports that the process is about to end, and waits. The recorder reads the threads' names
/// meanwhile and, if it is not the program's parent, finishes the file.
pub fn ending(thread: &Thread, status: u8) -> Option<()> {
    let (process, tracing) = tracing().filter(|_| thread.is_the_caller())?;
    let shared = process.shared()?;
    shared.status.store(status.into(), Relaxed);
    shared.ended_at.store(now(tracing), Release);
    process.ask(BlockKind::EndRequest);
    Some(())
}
