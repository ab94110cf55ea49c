//! The one trait for what collects from the table of processes, and how news reaches it.

use super::checkpoint::Checkpoint;
use super::processes::ProcessTable;
use super::profile_builder::ProfileBuilder;
use crate::arena::{ArenaOffset, Clock, text_of};
use crate::modules::Context;
use costscope_model::{Exit, Mark};
use costscope_wire::{self as wire, BlockKind, PAGE};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// What every probe reads from and adds to.
pub struct State<'a> {
    pub context: &'a Context<'a>,
    /// Converts the times that the runtime takes.
    pub clock: Clock,
    pub table: ProcessTable<'a>,
    pub builder: ProfileBuilder<'a>,
}

/// Why the probes are asked to read.
#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    /// Only so that no ring fills up.
    Routine,
    /// A checkpoint follows, which should have everything so far.
    Thorough,
    /// The recording ends, so nothing can be left for later.
    Last,
}

/// When a request of the runtime's is to be answered.
#[derive(Clone, Copy, PartialEq)]
pub enum Reply {
    Now,
    OnceWritten,
    /// The probe answers when it is ready.
    ByProbe,
}

/// Collects one kind of data. Each method does nothing unless the probe has a use for it.
#[allow(unused_variables)]
pub trait Probe<'a> {
    /// The table has a new process.
    fn process_started(&mut self, state: &mut State<'a>, process: ArenaOffset) {}
    /// The table has a new thread.
    fn thread_started(&mut self, state: &mut State<'a>, thread: ArenaOffset) {}
    /// A process is about to pause or resume. What it did so far has been read as a routine.
    fn pause_changing(&mut self, state: &mut State<'a>, process: ArenaOffset, is_paused: bool) {}
    /// A thread is about to be ended in the table. All that it did has been read as a routine.
    fn thread_ending(&mut self, state: &mut State<'a>, thread: ArenaOffset) {}
    /// The kernel no longer has a process. [`Self::process_ending`] follows.
    fn process_gone(&mut self, turn: &mut Turn<'_, 'a>, process: ArenaOffset) {}
    /// A process is about to be ended in the table, since it is gone or has called `exec`.
    fn process_ending(&mut self, state: &mut State<'a>, process: ArenaOffset) {}
    /// The block of a process or thread is about to be freed.
    fn forget(&mut self, state: &mut State<'a>, block: ArenaOffset) {}

    /// Takes a block that the runtime has announced, if it is of a kind for this probe.
    fn take_block(&mut self, state: &mut State<'a>, block: ArenaOffset, kind: BlockKind) -> bool {
        false
    }
    /// Takes a request of the runtime's, if it is of a kind for this probe.
    fn take_request(
        &mut self,
        turn: &mut Turn<'_, 'a>,
        request: ArenaOffset,
        kind: BlockKind,
    ) -> Option<Reply> {
        None
    }
    /// Notes the requests from outside that the next checkpoint will answer.
    fn notice_requests(&mut self, state: &State<'a>) {}

    /// How long the probe can do without [`Self::act`] and [`Self::read`].
    fn next_poll(&self) -> Duration {
        Duration::MAX
    }
    /// Does what the probe has scheduled. The time that this takes does not space the checkpoints.
    fn act(&mut self, turn: &mut Turn<'_, 'a>) {}
    fn read(&mut self, turn: &mut Turn<'_, 'a>, reading: Reading) {}
    /// Whether someone waits for a thorough checkpoint.
    fn is_awaited(&self) -> bool {
        false
    }
    /// Whether the probe holds data that should go to the writer before the next thorough checkpoint.
    fn has_output(&self) -> bool {
        false
    }
    fn add_to(&mut self, state: &mut State<'a>, checkpoint: &mut Checkpoint) {}
    /// What to tell a user whose program has run for a while, if the recording seems to be in vain.
    fn hint(&self, state: &State<'a>) -> Option<String> {
        None
    }

    /// The program has ended. The probe may start last work, which the recording then waits for.
    fn wind_down(&mut self, turn: &mut Turn<'_, 'a>) {}
    /// Takes in the results of the last work, and says whether more are to come.
    fn is_busy(&mut self, state: &mut State<'a>) -> bool {
        false
    }
    /// The user does not want to wait for the last work.
    fn abandon(&mut self) {}
    /// Adds the last rows and caveats. The last checkpoint follows.
    fn finish(&mut self, state: &mut State<'a>, exit: Exit) {}
}

/// The collector's own turn belongs to no probe.
impl Probe<'_> for () {}

pub type Probes<'a> = Vec<Box<dyn Probe<'a> + 'a>>;

/// The state, while one probe works on it. The other probes still hear of what that one finds.
pub struct Turn<'t, 'a> {
    pub state: &'t mut State<'a>,
    pub(super) others: [&'t mut [Box<dyn Probe<'a> + 'a>]; 2],
}

impl<'a> Turn<'_, 'a> {
    fn tell(
        &mut self,
        own: &mut dyn Probe<'a>,
        mut hear: impl FnMut(&mut dyn Probe<'a>, &mut State<'a>),
    ) {
        hear(own, self.state);
        self.others
            .iter_mut()
            .flat_map(|it| it.iter_mut())
            .for_each(|it| hear(&mut **it, self.state));
    }

    /// Takes in all that the runtime has announced. `own` is the probe whose turn it is.
    pub fn catch_up(&mut self, own: &mut dyn Probe<'a>) {
        let arena = self.state.context.arena;
        for (offset, kind) in arena.drain(&arena.session().announced) {
            let State { table, builder, .. } = self.state;
            match kind {
                BlockKind::Process => {
                    let Some(process) = table.add_process(offset, builder) else { continue };
                    let (predecessor, pid, context) =
                        (process.predecessor, process.pid, self.state.context);
                    if context.options.attach.is_some() {
                        context.processes.lock().into_iter().for_each(|mut it| it.push(pid));
                    }
                    self.tell(own, |probe, state| probe.process_started(state, offset));
                    predecessor.inspect(|&predecessor| self.end_process(own, predecessor));
                }
                BlockKind::Thread => {
                    if table.add_thread(offset, builder).is_some() {
                        self.tell(own, |probe, state| probe.thread_started(state, offset));
                    }
                }
                BlockKind::Mark => _ = self.state.add_mark(offset),
                _ => {
                    let mut is_taken = false;
                    self.tell(own, |probe, state| {
                        is_taken |= probe.take_block(state, offset, kind)
                    });
                    arena.check(is_taken);
                }
            }
        }
    }

    pub(super) fn end_process(&mut self, own: &mut dyn Probe<'a>, process: ArenaOffset) {
        self.tell(own, |probe, state| probe.process_ending(state, process));
        self.state.table.end_process(process);
    }
}

impl State<'_> {
    fn add_mark(&mut self, offset: ArenaOffset) -> Option<()> {
        let mark: &wire::Mark = self.context.arena.get(offset)?;
        let thread = self.table.threads.get(&ArenaOffset::load(&mark.thread))?.id;
        let time_ns = self.clock.convert(mark.time.load(Relaxed));
        self.builder.add_mark(Mark { thread, time_ns, text: text_of(&mark.text) });
        self.context.arena.free(offset, PAGE);
        Some(())
    }
}
