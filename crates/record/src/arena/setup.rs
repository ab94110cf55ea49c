//! A new arena, with the options of a recording as the runtime reads them.

use super::clock::{has_steady_cycles, measure_cycle};
use super::kernel;
use super::memory::Arena;
use crate::options::{ModeOptions, Options, Selection, TaskOptions, TraceOptions};
use costscope_wire::{Filter, HeapMode, MAX_RING_LEN, MIN_RING_LEN, Session, Slot, TaskRing};
use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub const RUNTIME: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libcostscope_runtime.so"));
/// The runtime with the hooks of `-finstrument-functions`.
pub const TRACER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libcostscope_tracer.so"));

/// Threads stop for a snapshot at their next tick, so then they get one at least this often.
const MAX_STOP_TIMER: Duration = Duration::from_millis(2);

/// The calling thread must live for as long as the recording.
pub fn create(options: &Options) -> io::Result<Arena> {
    configured(options, None)
}

/// As [`create`], in a memory file that the program has made. Its first `reserved` bytes are in no block.
pub fn create_in(options: &Options, file: File, reserved: u64) -> io::Result<Arena> {
    let arena = configured(options, Some(file))?;
    arena.take(reserved as usize).map(|_| arena).ok_or(io::ErrorKind::FileTooLarge.into())
}

fn configured(options: &Options, file: Option<File>) -> io::Result<Arena> {
    let library = if matches!(options.mode, ModeOptions::Trace(_)) { TRACER } else { RUNTIME };
    Arena::new(library, file, |session| {
        let (tick, heap) = (options.mode.tick(), options.heap_mode());
        let is_too_long = heap == HeapMode::Retainers && (tick.is_zero() || tick > MAX_STOP_TIMER);
        let timer = if is_too_long { MAX_STOP_TIMER } else { tick };
        let timer = if kernel::has_safe_ticks() { timer } else { Duration::ZERO };
        session.heap_mode.store(heap as u32, Relaxed);
        session.begins_paused.store(options.begins_paused.into(), Relaxed);
        session.tick_ns.store(tick.as_nanos() as u64, Relaxed);
        session.timer_ns.store(timer.as_nanos() as u64, Relaxed);
        if heap != HeapMode::Off || matches!(options.mode, ModeOptions::Tasks(_)) {
            session.cycle_ns.store(measure_cycle().unwrap_or(0), Relaxed);
        }
        match &options.mode {
            ModeOptions::Profile(profile) => {
                let is_timed = profile.heap.as_ref().is_some_and(|it| it.interval.is_some());
                session.walks_highs.store(is_timed.into(), Relaxed);
            }
            ModeOptions::Trace(trace) => set_tracing(session, trace, &options.selection),
            ModeOptions::Tasks(tasks) => set_tasking(session, tasks)?,
        }
        Ok(())
    })
}

fn set_tasking(session: &Session, tasks: &TaskOptions) -> io::Result<()> {
    let ring = session.take(size_of::<TaskRing>()).ok_or(io::ErrorKind::FileTooLarge)?;
    session.tasking.ring.store(ring, Relaxed);
    session.tasking.cores.store(tasks.cores.unwrap_or(0), Relaxed);
    Ok(())
}

fn set_tracing(session: &Session, trace: &TraceOptions, selection: &Selection) {
    let slots = (trace.buffer_bytes / size_of::<Slot>() as u64)
        .clamp(MIN_RING_LEN.into(), MAX_RING_LEN.into());
    let filter = match (selection.include.is_empty(), selection.exclude.is_empty()) {
        (true, true) => Filter::Off,
        (true, false) => Filter::SkipListed,
        (false, _) => Filter::OnlyListed,
    };
    let tracing = &session.tracing;
    tracing.ring_len.store(1 << slots.ilog2(), Relaxed);
    tracing.counts_cycles.store((!trace.uses_system_clock && has_steady_cycles()).into(), Relaxed);
    tracing.drops.store(trace.drops.into(), Relaxed);
    tracing.filter.store(filter as u32, Relaxed);
    tracing.has_begun.store(1, Relaxed);
}
