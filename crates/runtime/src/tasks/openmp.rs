//! A tool for OpenMP's OMPT interface, and the chunks of loops, which OMPT does not report.

#![allow(unsafe_code)]

use super::watched::Verdict;
use super::{Probe, cores, sites};
use crate::arch::{WatchedCall, local};
use crate::{modules, sys};
use core::cell::Cell;
use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU64, AtomicUsize};
use costscope_wire::{TaskEventKind, Watched};

/// The start and length of the OpenMP runtime that has taken the tool.
static LIBRARY: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

/// An `ompt_data_t`, in which we keep a key.
type Data<'a> = Option<&'a Cell<u64>>;
type Lookup = extern "C" fn(*const c_char) -> Option<extern "C" fn(u32, *const ()) -> i32>;

#[repr(C)]
struct Tool {
    initialize: extern "C" fn(Lookup) -> i32,
    finalize: extern "C" fn(),
    data: AtomicU64,
}

#[repr(C)]
struct Dependence {
    address: u64,
    kind: u32,
}

const BEGIN: u32 = 1;

#[inline]
pub fn is_caller(call: &WatchedCall) -> bool {
    call.caller().return_address.wrapping_sub(LIBRARY[0].load(Relaxed)) < LIBRARY[1].load(Relaxed)
}

/// Handles a watched call from the OpenMP runtime itself. A yield becomes a nap: threads that spin
/// for a core that they only believe in would hold up the thread that has work.
pub fn own_call(kind: Watched, call: &mut WatchedCall) -> Option<Verdict> {
    const NAP_NS: u64 = 200_000;
    cores::believed().filter(|_| kind == Watched::Yield)?;
    let stopwatch = &local().thread.get()?.stopwatch;
    let is_waiting = stopwatch.is_waiting.get();
    let _probe = Probe::with(|_| !is_waiting);
    sys::nap(NAP_NS);
    stopwatch.is_waiting.set(is_waiting);
    call.result = 0;
    Some(Verdict::Answer)
}

/// Makes `ompt_start_tool` return our tool, unless it has returned one of the program's own.
pub fn offer_tool(call: &mut WatchedCall) {
    extern "C" fn finalize() {}
    static TOOL: Tool = Tool { initialize, finalize, data: AtomicU64::new(0) };
    if let Some(span) =
        modules::span_around(call.caller().return_address).filter(|_| call.result == 0)
    {
        LIBRARY[0].store(span.start, Relaxed);
        LIBRARY[1].store(span.len(), Relaxed);
        call.result = &raw const TOOL as usize;
    }
}

extern "C" fn initialize(lookup: Lookup) -> i32 {
    const SETTER: &CStr = c"ompt_set_callback";
    let Some(set) = lookup(SETTER.as_ptr()) else { return 0 };
    for (number, callback) in [
        (3, parallel_begin as *const ()),
        (4, parallel_end as _),
        (5, task_create as _),
        (6, task_schedule as _),
        (7, implicit_task as _),
        (16, sync_region_wait as _),
        (17, mutex_released as _),
        (18, dependences as _),
        (23, sync_region as _),
        (26, mutex_acquire as _),
        (27, mutex_acquired as _),
    ] {
        set(number, callback);
    }
    1
}

fn key(data: Data) -> u64 {
    data.map_or(0, Cell::get)
}

pub fn site(code: usize) -> u32 {
    sites::facts(code).filter(|facts| !facts.is_library).map_or(0, |facts| facts.site)
}

fn tell(kind: TaskEventKind, code: usize, words: [u64; 3]) {
    Probe::after_work().inspect(|probe| probe.tell(kind, site(code), words));
}

fn tell_of_new(kind: TaskEventKind, code: usize, data: Data, [value, extra]: [u64; 2]) {
    if let (Some(probe), Some(data)) = (Probe::after_work(), data) {
        data.set(probe.new_key());
        probe.tell(kind, site(code), [data.get(), value, extra]);
    }
}

extern "C" fn parallel_begin(_: Data, _: usize, team: Data, _: u32, _: u32, code: usize) {
    tell_of_new(TaskEventKind::TeamStart, code, team, [0; 2]);
}

extern "C" fn parallel_end(team: Data, _: Data, _: u32, code: usize) {
    tell(TaskEventKind::TeamEnd, code, [key(team), 0, 0]);
}

extern "C" fn implicit_task(endpoint: u32, team: Data, task: Data, size: u32, _: u32, flags: u32) {
    const INITIAL: u32 = 1;
    match endpoint {
        _ if flags & INITIAL != 0 => {}
        BEGIN => tell_of_new(TaskEventKind::MemberStart, 0, task, [key(team), size.into()]),
        _ => tell(TaskEventKind::MemberEnd, 0, [key(task), 0, 0]),
    }
}

extern "C" fn task_create(_: Data, _: usize, task: Data, flags: u32, _: u32, code: usize) {
    const UNDEFERRED: u32 = 0x0800_0000;
    tell_of_new(TaskEventKind::OpenTask, code, task, [(flags & UNDEFERRED != 0).into(), 0]);
}

extern "C" fn dependences(task: Data, first: *const Dependence, count: u32) {
    const IN: u32 = 1;
    const SOURCE_AND_SINK: [u32; 2] = [5, 6];
    // SAFETY: the OpenMP runtime passes `count` dependences.
    let all = (0..count as usize).map(|index| unsafe { &*first.add(index) });
    for it in all.filter(|it| !SOURCE_AND_SINK.contains(&it.kind)) {
        tell(TaskEventKind::Depends, 0, [it.address, (it.kind == IN).into(), key(task)]);
    }
}

extern "C" fn task_schedule(prior: Data, status: u32, next: Data) {
    let has_ended = match status {
        // The prior task is complete, cancelled or detached, or stood for a wait for dependences.
        1 | 3 | 4 | 8 => 1,
        2 | 7 => 0,
        _ => return,
    };
    tell(TaskEventKind::Switch, 0, [key(prior), key(next), has_ended]);
}

const TASKWAIT: u32 = 5;
const TASKGROUP: u32 = 6;
const REDUCTION: u32 = 7;

extern "C" fn sync_region(kind: u32, endpoint: u32, _: Data, _: Data, code: usize) {
    if (kind, endpoint) == (TASKGROUP, BEGIN) {
        tell(TaskEventKind::GroupStart, code, [0; 3]);
    }
}

extern "C" fn sync_region_wait(kind: u32, endpoint: u32, _: Data, _: Data, code: usize) {
    let kind = match kind {
        REDUCTION => return,
        _ if endpoint != BEGIN => TaskEventKind::WaitEnd,
        TASKWAIT => TaskEventKind::AtTaskWait,
        TASKGROUP => TaskEventKind::AtGroupEnd,
        _ => TaskEventKind::AtBarrier,
    };
    tell(kind, code, [0; 3]);
}

extern "C" fn mutex_acquire() {
    Probe::after_work().inspect(|probe| probe.thread.stopwatch.is_waiting.set(true));
}

extern "C" fn mutex_acquired(_: u32, lock: u64, code: usize) {
    Probe::after_waiting()
        .inspect(|probe| probe.tell(TaskEventKind::Locked, site(code), [lock, 0, 0]));
}

extern "C" fn mutex_released(_: u32, lock: u64, code: usize) {
    tell(TaskEventKind::Unlocking, code, [lock, 0, 0]);
}

pub fn before_chunk() -> Option<Verdict> {
    Probe::after_work()?.tell(TaskEventKind::ChunkEnd, 0, [0; 3]);
    Some(Verdict::Watch)
}

pub fn after_chunk(call: &WatchedCall) -> Option<()> {
    let probe = Probe::after_waiting().filter(|_| call.result as i32 != 0)?;
    probe.tell_from(TaskEventKind::ChunkStart, call.caller(), 0, 0);
    Some(())
}
