//! Has a stopped thread fork a snapshot of its process.
//!
//! The snapshot never runs while we hold it, and exits with 0 when let go. It sends no signal as it ends. A
//! go-between forks it and ends, so that it is no child of the process.

use super::detour::{Argument, Argument::Value, Detour, SCRATCH};
use super::helper::{Helper, NoFork, Policy};
use super::ptrace::{self, Stop};
use crate::{namespaces, proc};

/// A snapshot, which only the thread that has traced its making can let go.
pub struct Fork {
    pub pid: u32,
    stop: Option<Stop>,
    /// The snapshot's id in the process's own namespace, if it is the process's child after all.
    pub(super) as_child: Option<u64>,
}

const CLOSE_ALL: [Argument; 3] =
    [Value(0), Value(u64::MAX), Value(libc::CLOSE_RANGE_UNSHARE as u64)];
const ONLY_CLONES: Argument = Value(libc::__WCLONE as u64);

impl Helper<'_> {
    /// Whether the process takes in orphans, which would then be its children like any other.
    fn is_reaper(&mut self, pid: u32) -> Result<bool, NoFork> {
        let question = [Value(libc::PR_GET_CHILD_SUBREAPER as u64), Argument::Stack(SCRATCH[1])];
        let (answer, memory, mut is_one) =
            (self.stop.general.rsp.wrapping_add_signed(SCRATCH[1].into()), self.memory, true);
        let watch = |stop: &Stop| {
            if stop.is_leaving_call()
                && stop.call() == Some(libc::SYS_prctl)
                && stop.general.rax == 0
            {
                is_one = memory.word(answer).is_none_or(|it| it as u32 != 0);
            }
        };
        match self.run(|detour| detour.call(libc::SYS_prctl, &question), watch) {
            Ok(()) | Err(NoFork::Seccomp) => Ok(is_one || namespaces::own_id(pid) == Some(1)),
            Err(error) => Err(error),
        }
    }

    pub fn fork(&mut self, pid: u32) -> Result<Fork, NoFork> {
        let is_direct = self.is_reaper(pid)?;
        // A copy of the table of descriptors would keep open what the process closes.
        let may_close = Policy::of(self.stop).allows(
            libc::SYS_close_range,
            self.room,
            [0, u64::MAX, 2, 0, 0, 0],
        );
        let fork = |detour: &mut Detour| {
            detour.call(libc::SYS_clone, &[Value(libc::CLONE_FILES as u64), Value(0)]);
            detour.in_child(|detour| {
                if may_close {
                    detour.call(libc::SYS_close_range, &CLOSE_ALL);
                }
                if is_direct {
                    detour.call(libc::SYS_exit, &[Value(0)]);
                }
            });
        };
        let add = |detour: &mut Detour| {
            if is_direct {
                return fork(detour);
            }
            detour.call(
                libc::SYS_clone,
                &[Value((libc::CLONE_VM | libc::CLONE_FILES) as u64), Value(0)],
            );
            detour.in_child(|detour| {
                fork(detour);
                detour.call(libc::SYS_exit, &[Value(0)]);
            });
            detour.call(libc::SYS_wait4, &[Argument::Result, Value(0), ONLY_CLONES, Value(0)]);
        };
        if is_direct
            && !Policy::of(self.stop).allows(
                libc::SYS_wait4,
                self.room,
                [1, 0, libc::__WCLONE as u64, 0, 0, 0],
            )
        {
            return Err(NoFork::Seccomp);
        }
        let (mut snapshot, mut result) = (None, 0);
        self.stop.follow_clones();
        self.run(add, |stop| {
            if let Some(child) = stop.new_task() {
                (snapshot, result) =
                    if is_direct { (Some(child), 0) } else { through_go_between(child) };
            } else if stop.is_leaving_call() && stop.call() == Some(libc::SYS_clone) && result == 0
            {
                result = stop.general.rax as i64;
            }
        })?;
        let pid = snapshot.ok_or(NoFork::Failed(-result.min(-1) as i32))?;
        Ok(Fork { pid, stop: None, as_child: is_direct.then_some(result as u64) })
    }

    /// Takes away what is left of a snapshot that was the process's child.
    pub fn reap(&mut self, child: u64) -> Result<(), NoFork> {
        let options = Value((libc::__WCLONE | libc::WNOHANG) as u64);
        self.run(
            |detour| detour.call(libc::SYS_wait4, &[Value(child), Value(0), options, Value(0)]),
            |_| (),
        )
    }
}

/// Lets the go-between fork and end. Gives the snapshot, or else the result of that call.
fn through_go_between(tid: u32) -> (Option<u32>, i64) {
    let mut snapshot = None;
    while let Some(stop) = Stop::await_next(tid) {
        snapshot = snapshot.or(stop.new_task());
        if stop.is_leaving_call() {
            let result = stop.general.rax as i64;
            stop.detach();
            return (snapshot, result);
        }
        stop.go_to_call();
    }
    ptrace::reap(tid);
    (snapshot, -i64::from(libc::ESRCH))
}

impl Fork {
    /// Has the snapshot close its descriptors, and be the first that is killed for lack of memory.
    pub fn settle(&mut self) {
        let _ = std::fs::write(format!("/proc/{}/oom_score_adj", self.pid), "1000");
        while let Some(stop) = Stop::await_next(self.pid) {
            if stop.is_entering_call() && stop.call() == Some(libc::SYS_exit) {
                self.stop = Some(stop);
                return;
            }
            stop.go_to_call();
        }
    }

    /// Lets the snapshot end, and says whether it had lasted until then.
    pub fn end(self) -> bool {
        let has_lasted = Stop::poll(self.pid).is_some();
        self.stop.into_iter().for_each(Stop::detach);
        // Its parent can reap it only once its pages are freed.
        while self.as_child.is_some() && proc::is_running(self.pid) {
            std::thread::sleep(super::POLL);
        }
        ptrace::reap(self.pid);
        has_lasted
    }
}
