//! From events, in the order in which they happened, to the steps of tasks.

use super::locks::Locks;
use super::log::StepLog;
use super::openmp::OpenMp;
use super::runner::{Now, RunState, Runners, RunningTask};
use super::sparks::Sparks;
use super::threads::Threads;
use super::unseen::UnseenLocks;
use super::waits::Waits;
use costscope_model::TaskSiteId;
use costscope_model::tasks::{Action, UNSEEN_LOCKS};
use costscope_wire::{IN_LOCK, TaskEvent, TaskEventKind};

#[derive(Default)]
pub struct GraphBuilder {
    pub log: StepLog,
    runners: Runners,
    threads: Threads,
    locks: Locks,
    waits: Waits,
    sparks: Sparks,
    openmp: OpenMp,
    unseen: UnseenLocks,
}

impl GraphBuilder {
    pub fn add(&mut self, event: TaskEvent) {
        use TaskEventKind::*;
        let Self { log, runners, threads, locks, waits, sparks, openmp, unseen } = self;
        if log.is_full() {
            return log.approximate("The graph reached its limit of 90 million tasks or 2 GiB, and has only the start of the run.");
        }
        if matches!(event.kind, ProcessStart | ThreadStart) {
            return threads.start(event, runners, log);
        }
        let Some(runner) = runners.get_mut(&event.thread) else { return };
        let RunningTask { task, mode, site: spawned_at, .. } = *runner.top();
        if mode != RunState::Idle {
            runner.add_work(&event);
        }
        let site =
            Some(event.site & !IN_LOCK).filter(|&it| it > 0 && (it as usize) < log.site_count());
        let site = site.map(TaskSiteId);
        let is_library_call = (Locked as u32..=Acquired as u32).contains(&(event.kind as u32));
        let job = (is_library_call || matches!(event.kind, Forking | Reaped | Executing))
            .then(|| threads.job(event.process))
            .flatten()
            .filter(|_| !site.is_some_and(|it| log.has_source(it)));
        let now = Now { event, task, site: job.or(site).unwrap_or(spawned_at) };
        // A wake that finds no waiter is no step, and a program may have millions of those.
        if unseen.absorbs(&event)
            || event.kind == Progress
            || event.kind == Blocked && !locks.holds_any(event.thread)
            || is_library_call && mode != RunState::Working
            || matches!(event.kind, Locked | LockedShared | Unlocking) && event.site & IN_LOCK != 0
            || event.kind == Waking && !waits.has_waiters(&now)
        {
            return waits.skip(&now, locks);
        }
        runner.write_work(now.site, log);
        if !matches!(event.kind, Locked | LockedShared | Unlocking | Waiting | Woken | TimedOut) {
            waits.write_timeouts(event.thread, log);
        }
        match event.kind {
            Locked | LockedShared => locks.lock(&now, log),
            Unlocking => locks.unlock(&now, log),
            Slept => {
                threads.note_sleep(event.thread);
                log.push(task, now.site, Action::Sleep(event.value));
            }
            Blocked => log.push(task, now.site, Action::Sleep(event.value)),
            Woken | TimedOut => {
                waits
                    .wake_up(&now, locks, log, |waker, log| _ = threads.woken_by(waker, &now, log));
            }
            _ if is_library_call => waits.add(&now, locks, log),
            Spark | Lend | Enter | Leave | Finish | Join => sparks.add(&now, runner, log),
            ProcessEnd => self.end_process(event.process),
            Forking | Executing | Reaped | Creating | ThreadEnd | Joined => {
                threads.add(&now, mode, runners, log)
            }
            _ => openmp.add(&now, runner, sparks, log),
        }
    }

    fn end_process(&mut self, process: u32) {
        let Self { log, runners, threads, waits, sparks, .. } = self;
        let Some((main, members)) = threads.members(process) else { return };
        for &thread in &members {
            runners.get_mut(&thread).into_iter().for_each(|it| it.write_work(TaskSiteId(0), log));
        }
        sparks.end_process(process, main, log);
        threads.end_process(process, |thread| waits.is_waiting(thread), runners, log);
        members.into_iter().for_each(|thread| waits.forget(thread));
    }

    pub fn finish(&mut self, has_exited: bool) {
        if !has_exited {
            self.log.approximate(
                "The program was killed, so the graph ends where its main thread had got to.",
            );
        }
        if self.unseen.matter() {
            self.log.approximate(UNSEEN_LOCKS);
        }
        self.threads.processes().into_iter().for_each(|process| self.end_process(process));
    }
}
