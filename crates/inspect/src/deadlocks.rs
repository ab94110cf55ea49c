//! The locks that the threads of an inspection wait for.

use crate::capture::Capture;
use crate::futexes::{FutexWait, circles};
use crate::namespaces;
use crate::stop::ARGUMENTS;
use costscope_model::{Backtrace, CallId, Deadlock, ThreadId, WaitReason};
use rustc_hash::FxHashMap;

/// Says in each backtrace whom its thread waits for, and gives the deadlocks.
pub fn find(capture: &Capture, backtraces: &mut [Backtrace]) -> Vec<Deadlock> {
    // A core has the ids of the process's own namespace already.
    let outer = FxHashMap::from_iter(
        namespaces::threads(capture.process.pid).into_iter().map(|it| (it.1, it.0)),
    );
    let own_id = |index: usize| {
        *outer.get(&capture.threads[index].tid).unwrap_or(&capture.threads[index].tid)
    };
    let indices = FxHashMap::from_iter((0..capture.threads.len()).map(|it| (own_id(it), it)));
    let mut waits = Vec::new();
    for Backtrace { thread, state, frames } in backtraces {
        let waiter = &capture.threads[thread.index()];
        if waiter.call != Some(libc::SYS_futex) {
            continue;
        }
        let arguments = ARGUMENTS.map(|it| waiter.registers[it].unwrap_or(0));
        let symbols = frames.iter().filter(|it| !it.is_inlined).map(|it| &*it.function);
        let wait =
            FutexWait::new(arguments, symbols, &|it| indices.contains_key(&it), capture.memory);
        match (wait.reason, wait.awaited.map(|it| capture.threads[indices[&it]].tid)) {
            (WaitReason::Lock, Some(tid)) => *state += &format!(", for a lock that {tid} holds"),
            (WaitReason::Lock, None) => *state += ", for a lock",
            (_, Some(tid)) => *state += &format!(", for {tid} to end"),
            _ => {}
        }
        waits.push((own_id(thread.index()), wait));
    }
    let reasons = FxHashMap::from_iter(waits.iter().map(|it| (it.0, it.1.reason)));
    let is_endless = |it: &&(u32, FutexWait)| !it.1.has_timeout;
    let is_all_still = waits.iter().filter(is_endless).count() == capture.threads.len();
    let deadlocks = circles(&waits, is_all_still).into_iter().map(|(tids, is_guess)| {
        let members =
            tids.iter().map(|it| (ThreadId(indices[it] as u32), CallId::ROOT, reasons[it]));
        Deadlock { members: members.collect(), is_guess }
    });
    deadlocks.collect()
}
