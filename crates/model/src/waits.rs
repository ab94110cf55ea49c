//! The time that threads were off the CPU, by stack and by reason.

use crate::{CallId, CentreKind, CostCentre, Profile, ThreadId};

/// Declares each reason with its name in reports, JSON and recordings.
macro_rules! reasons {
    ($($(#[$doc:meta])* $reason:ident $name:literal,)*) => {
        /// What a thread waited for.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum WaitReason { $($(#[$doc])* $reason,)* }

        impl WaitReason {
            pub const ALL: &[Self] = &[$(Self::$reason,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$reason => $name,)* }
            }
        }
    };
}

reasons! {
    Lock "lock",
    /// A condition variable, a semaphore, a barrier or a channel.
    Condition "condition",
    Sleep "sleep",
    File "file",
    Pipe "pipe",
    Socket "socket",
    Terminal "terminal",
    /// Any of several descriptors, as in `epoll_wait`.
    Events "events",
    /// The end of a child process.
    Child "child",
    /// The end of another thread.
    Join "join",
    Signal "signal",
    PageFault "page fault",
    /// The thread could have run.
    NoFreeCore "no free core",
    /// Job control, or a debugger.
    Stopped "stopped",
    Other "other",
}

impl WaitReason {
    pub fn named(name: &str) -> Self {
        Self::ALL.iter().copied().find(|it| it.name() == name).unwrap_or(Self::Other)
    }

    /// Whether every such wait is one for work, or for another thread to end.
    pub fn is_idle(self) -> bool {
        matches!(self, Self::Events | Self::Signal | Self::Terminal | Self::Join)
    }

    /// The cost centre that stands for such a wait, where one is a frame of its own.
    pub fn centre(self, is_idle: bool) -> CostCentre {
        let label = format!("[{}: {}]", if is_idle { "idle" } else { "wait" }, self.name());
        CostCentre::new(CentreKind::Leaf, label, WAIT_MODULE)
    }
}

const WAIT_MODULE: &str = "WAIT";

impl CostCentre {
    /// The reason of the wait that this centre stands for, if it does, and whether that is idle.
    pub fn as_wait(&self) -> Option<(WaitReason, bool)> {
        let inside = self.label.strip_prefix('[').filter(|_| self.module == WAIT_MODULE)?;
        let (kind, reason) = inside.strip_suffix(']')?.split_once(": ")?;
        Some((WaitReason::named(reason), kind == "idle"))
    }
}

/// The thread that had a lock, and its stack. That is the root if it is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LockHolder {
    pub thread: ThreadId,
    pub call: CallId,
    /// Whether the stack is only that of the thread's nearest tick.
    pub is_guess: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Wait {
    pub thread: ThreadId,
    pub call: CallId,
    pub reason: WaitReason,
    /// Whether the thread is taken to have had nothing to do.
    pub is_idle: bool,
    pub holder: Option<LockHolder>,
}

impl Wait {
    /// The same wait, with other ids.
    pub(crate) fn renamed(
        self,
        mut rename: impl FnMut(ThreadId, CallId) -> (ThreadId, CallId),
    ) -> Self {
        let holder = self.holder.map(|it| {
            let (thread, call) = rename(it.thread, it.call);
            LockHolder { thread, call, ..it }
        });
        let (thread, call) = rename(self.thread, self.call);
        Self { thread, call, holder, ..self }
    }

    /// The waiter's thread and stack, and then the holder's.
    pub(crate) fn stacks(self) -> impl Iterator<Item = (ThreadId, CallId)> {
        [(self.thread, self.call)].into_iter().chain(self.holder.map(|it| (it.thread, it.call)))
    }
}

/// The microseconds of each wait.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Waits(std::collections::BTreeMap<Wait, u64>);

impl Waits {
    pub fn iter(&self) -> impl Iterator<Item = (Wait, u64)> + Clone {
        self.0.iter().map(|(&wait, &us)| (wait, us))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Extend<(Wait, u64)> for Waits {
    fn extend<I: IntoIterator<Item = (Wait, u64)>>(&mut self, rows: I) {
        for (wait, us) in rows.into_iter().filter(|it| it.1 > 0) {
            let sum = self.0.entry(wait).or_default();
            *sum = sum.saturating_add(us);
        }
    }
}

impl FromIterator<(Wait, u64)> for Waits {
    fn from_iter<I: IntoIterator<Item = (Wait, u64)>>(rows: I) -> Self {
        let mut waits = Self::default();
        waits.extend(rows);
        waits
    }
}

/// Threads of which each waits for the next, and the last for the first.
#[derive(Clone, Debug, PartialEq)]
pub struct Deadlock {
    /// Each thread, the stack at which it waits, and what for.
    pub members: Vec<(ThreadId, CallId, WaitReason)>,
    /// Whether the locks do not prove who holds them, so that the threads are only seen to be stuck.
    pub is_guess: bool,
}

impl Profile {
    /// The waits, among which those of a thread that does nothing else all the time are idle too.
    pub fn judged_waits(&self) -> impl Iterator<Item = (Wait, u64)> {
        use WaitReason::*;
        let mut sums = rustc_hash::FxHashMap::<_, u64>::default();
        for (wait, us) in self.waits.iter() {
            let sum = sums.entry((wait.thread, wait.reason)).or_default();
            *sum = sum.saturating_add(us);
        }
        let mut firsts = vec![None; self.processes.len()];
        for (index, thread) in self.threads.iter().enumerate().rev() {
            firsts[thread.process.index()] = Some(index);
        }
        self.waits.iter().map(move |(wait @ Wait { thread, reason, .. }, us)| {
            let is_dormant = matches!(reason, Condition | Sleep | Pipe | Socket)
                && firsts[self.threads[thread.index()].process.index()] != Some(thread.index())
                && sums[&(thread, reason)] / 950 >= self.elapsed_ms.max(500);
            (Wait { is_idle: wait.is_idle || is_dormant, ..wait }, us)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Process, ProcessId, Run, Thread};

    #[test]
    fn a_thread_that_only_ever_sleeps_is_idle_unless_it_is_the_first() {
        let mut profile = Profile { elapsed_ms: 1000, ..Profile::new(Run::default()) };
        profile.processes.push(Process { pid: 1, parent_pid: 0, command: Vec::new() });
        let thread = |tid| Thread { process: ProcessId(0), tid, name: String::new(), origin: None };
        profile.threads = (1..=4).map(thread).collect();
        let (sleep, lock) = (WaitReason::Sleep, WaitReason::Lock);
        let rows = [(sleep, 990_000), (sleep, 990_000), (sleep, 600_000), (lock, 990_000)];
        profile.waits.extend((0..).map(ThreadId).zip(rows).map(|(thread, (reason, us))| {
            (Wait { thread, call: CallId::ROOT, reason, is_idle: false, holder: None }, us)
        }));
        let verdicts = Vec::from_iter(profile.judged_waits().map(|it| it.0.is_idle));
        assert_eq!(verdicts, [false, true, false, false]);
    }

    #[test]
    fn a_centre_tells_its_wait() {
        for &reason in WaitReason::ALL {
            assert_eq!(reason.centre(true).as_wait(), Some((reason, true)));
        }
    }
}
