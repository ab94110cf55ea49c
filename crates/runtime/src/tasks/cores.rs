//! Making the program believe in a number of cores.

#![allow(unsafe_code)]

use super::openmp;
use super::watched::Verdict;
use crate::arch::{WatchedCall, number};
use crate::{glibc, process};
use core::sync::atomic::Ordering::Relaxed;

pub fn believed() -> Option<usize> {
    Some(process::get()?.arena.session.tasking.cores.load(Relaxed) as usize).filter(|&it| it > 0)
}

/// Fakes success for a call that sets affinity, since the core that it asks for may not exist.
pub fn ignore(call: &mut WatchedCall) -> Option<Verdict> {
    believed()?;
    call.result = 0;
    Some(Verdict::Answer)
}

pub fn before_syscall(call: &mut WatchedCall) -> Option<Verdict> {
    const ENOSYS: i32 = 38;
    believed()?;
    match call.arguments[0] {
        // libomp would visit each core to find the topology. Without affinity, it goes by the core
        // count.
        number::SCHED_GETAFFINITY if openmp::is_caller(call) => {
            glibc::errno().set(ENOSYS);
            call.result = usize::MAX;
            Some(Verdict::Answer)
        }
        number::SCHED_GETAFFINITY => Some(Verdict::Watch),
        number::SCHED_SETAFFINITY => ignore(call),
        _ => None,
    }
}

/// Rewrites the mask from a raw `sched_getaffinity`, and its result: the number of bytes written.
pub fn after_syscall(call: &mut WatchedCall) {
    let [_, _, room, mask, ..] = call.arguments;
    if let Some(cores) = believed().filter(|_| call.result as isize > 0) {
        call.result = call.result.max(cores.div_ceil(64) * 8).min(room);
        fill_mask(mask, call.result);
    }
}

/// Writes the believed cores into the affinity mask of a call that has succeeded.
pub fn fill_mask(address: usize, len: usize) {
    let Some(cores) = believed() else { return };
    // SAFETY: the program has passed these bytes to be written.
    let mask = unsafe { core::slice::from_raw_parts_mut(address as *mut u8, len) };
    for (byte, first) in mask.iter_mut().zip((0..).step_by(8)) {
        *byte = ((1u16 << cores.saturating_sub(first).min(8)) - 1) as u8;
    }
}
