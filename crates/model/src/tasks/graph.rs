//! The task graph, and the updates that it grows by.

use super::packing::{self, BREAK};
use super::{Action, Instructions, Step, StepLog};
use crate::{EventId, Source, TaskId, TaskSiteId};
use std::collections::BTreeMap;
use std::fmt;

/// Tasks, locks and events are each numbered below this. Memory follows the highest number in use.
pub const MAX_IDS: u32 = 100_000_000;
/// The most bytes of steps in a graph, since steps are found by 32-bit offsets.
pub const MAX_STEP_BYTES: usize = u32::MAX as usize;

/// A `BREAK`, and the offset at which the task goes on. Offset 0 holds a link that leads nowhere.
const LAST_LINK: [u8; 5] = [BREAK, 0, 0, 0, 0];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TaskSite {
    pub label: String,
    pub source: Option<Source>,
}

impl TaskSite {
    pub fn named(label: impl Into<String>) -> Self {
        Self { label: label.into(), source: None }
    }
}

impl fmt::Display for TaskSite {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.label)?;
        self.source.iter().try_for_each(|source| write!(out, " ({source})"))
    }
}

/// The approximation of a graph that lacks contended locks. Its speed-ups are upper bounds.
pub const UNSEEN_LOCKS: &str = "Threads waited for locks that could not be seen, so each speed-up is only an upper bound. Record a build that has its symbols, or mark the busy locks with costscope::task::holding.";

/// The real run that a graph was taken from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Measured {
    pub origin: Origin,
    pub wall_ns: u64,
    /// The number of cores that the program ran on.
    pub cores: u32,
    /// The number of cores that the program believed it had.
    pub believed_cores: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Program,
    /// A build, whose units wait in one queue.
    Build,
}

/// What a checkpoint adds to a task graph. Tasks, locks and events exist as soon as a step names them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TasksUpdate {
    /// The real run's figures, which replace earlier ones.
    pub measured: Option<Measured>,
    /// Why the graph is only approximate, each as a sentence.
    pub approximations: Vec<String>,
    /// New sites. Site 0 is implied, so the first one added is number 1.
    pub sites: Vec<TaskSite>,
    /// Sampled instructions, of a site's work or of the whole program. Added to earlier rows.
    pub mixes: Vec<(Option<TaskSiteId>, Instructions)>,
    /// The signals that an event needs, if not one. Replaces an earlier row.
    pub signals_needed: Vec<(EventId, u32)>,
    pub steps: StepLog,
}

/// What a graph that was written by hand calls things, by their numbers. Recordings keep none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Names {
    pub tasks: Vec<String>,
    pub locks: Vec<String>,
    pub events: Vec<String>,
}

/// A place among a task's steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor(u32);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Ends {
    first: u32,
    /// The offset of the task's last link, or 0 if it has no steps.
    last: u32,
}

/// A program's tasks and their steps. Task 0 is main, and its end ends the run. Every id is valid,
/// but the graph may be cyclic or cut off.
#[derive(Clone, Debug, PartialEq)]
pub struct TaskGraph {
    /// The real run, or `None` if the graph was written by hand.
    pub measured: Option<Measured>,
    pub approximations: Vec<String>,
    pub sites: Vec<TaskSite>,
    /// The mix of instructions of each site, or of the whole program. Only the shares within a row
    /// matter.
    pub mixes: BTreeMap<Option<TaskSiteId>, Instructions>,
    /// How many signals each event needs.
    pub signals_needed: Vec<u32>,
    pub names: Names,
    lock_count: usize,
    tasks: Vec<Ends>,
    bytes: Vec<u8>,
}

impl Default for TaskGraph {
    fn default() -> Self {
        Self {
            measured: None,
            approximations: Vec::new(),
            sites: vec![TaskSite::named("MAIN")],
            mixes: BTreeMap::new(),
            signals_needed: Vec::new(),
            names: Names::default(),
            lock_count: 0,
            tasks: Vec::new(),
            bytes: LAST_LINK.into(),
        }
    }
}

/// How many sites, tasks, locks and events there are, going by the highest numbers in an update.
#[derive(Default)]
struct Extent {
    sites: usize,
    tasks: usize,
    locks: usize,
    events: usize,
    bytes: usize,
}

impl Extent {
    fn of(update: &TasksUpdate) -> Option<Self> {
        let cover = |count: &mut usize, index: usize| *count = (index + 1).max(*count);
        let (mut it, mut stepping, mut bytes) = (Self::default(), 0, 0);
        update.steps.visit(
            |Step { site, action }| {
                cover(&mut it.sites, site.index());
                match action {
                    Action::Spawn(spawn) => cover(&mut it.tasks, spawn.task.index()),
                    Action::Join(task) => cover(&mut it.tasks, task.index()),
                    Action::Lock(lock, _) | Action::Unlock(lock) => {
                        cover(&mut it.locks, lock.index())
                    }
                    Action::Signal(event) | Action::Wait(event) | Action::Needs(event) => {
                        cover(&mut it.events, event.index())
                    }
                    Action::Work(_) | Action::Sleep(_) | Action::End => {}
                }
            },
            |task, stretch| {
                cover(&mut stepping, task.index());
                bytes += stretch.len() + LAST_LINK.len();
            },
        )?;
        update.signals_needed.iter().for_each(|row| cover(&mut it.events, row.0.index()));
        update.mixes.iter().flat_map(|row| row.0).for_each(|id| cover(&mut it.sites, id.index()));
        Some(Self { tasks: it.tasks.max(stepping), bytes, ..it })
    }
}

impl TaskGraph {
    /// Whether there is no task graph.
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    pub fn task_count(&self) -> usize {
        self.tasks.len()
    }

    pub fn lock_count(&self) -> usize {
        self.lock_count
    }

    #[inline]
    pub fn start(&self, task: TaskId) -> Cursor {
        Cursor(self.tasks[task.index()].first)
    }

    /// The step at the cursor, which moves past it.
    #[inline(always)]
    pub fn next(&self, cursor: &mut Cursor) -> Option<Step> {
        let mut rest = &self.bytes[cursor.0 as usize..];
        while let [BREAK, link @ ..] = rest {
            let offset = u32::from_le_bytes(*link.first_chunk()?);
            if offset == 0 {
                return None;
            }
            rest = &self.bytes[offset as usize..];
        }
        let step = packing::unpack(&mut rest);
        cursor.0 = (self.bytes.len() - rest.len()) as u32;
        step
    }

    pub fn steps(&self, task: TaskId) -> impl Iterator<Item = Step> {
        let mut cursor = self.start(task);
        std::iter::from_fn(move || self.next(&mut cursor))
    }

    /// Adds all of an update, or none of it if it is malformed or passes a limit.
    pub fn apply(&mut self, new: TasksUpdate) -> Result<(), crate::Inconsistent> {
        // A small file must not claim gigabytes by one high number. Each task has steps, but a
        // recorder may number locks and events that it never uses.
        const SPARE_TASKS: usize = 1 << 16;
        const SPARE_IDS: usize = 1 << 22;
        let extent = Extent::of(&new).filter(|it| {
            let bytes = self.bytes.len() + it.bytes;
            it.sites <= self.sites.len() + new.sites.len()
                && it.tasks <= SPARE_TASKS + bytes
                && it.locks.max(it.events) <= SPARE_IDS + 16 * bytes
                && it.tasks.max(it.locks).max(it.events) <= MAX_IDS as usize
                && it.bytes <= MAX_STEP_BYTES - self.bytes.len()
        });
        let extent = extent.ok_or(crate::Inconsistent("tasks"))?;
        self.measured = new.measured.or(self.measured);
        self.approximations.extend(new.approximations);
        self.sites.extend(new.sites);
        for (site, more) in new.mixes {
            let sums = self.mixes.entry(site).or_default().iter_mut();
            sums.zip(more).for_each(|(sum, more)| *sum = sum.saturating_add(more));
        }
        self.lock_count = self.lock_count.max(extent.locks);
        self.tasks.resize(self.tasks.len().max(extent.tasks), Ends::default());
        self.signals_needed.resize(self.signals_needed.len().max(extent.events), 1);
        for (event, signals) in new.signals_needed {
            self.signals_needed[event.index()] = signals;
        }
        self.bytes.reserve(extent.bytes);
        new.steps.visit(|_| (), |task, stretch| self.append(task, stretch));
        Ok(())
    }

    fn append(&mut self, task: TaskId, stretch: &[u8]) {
        let (ends, start) = (&mut self.tasks[task.index()], self.bytes.len() as u32);
        match ends.last as usize {
            0 => ends.first = start,
            link => self.bytes[link + 1..][..4].copy_from_slice(&start.to_le_bytes()),
        }
        self.bytes.extend_from_slice(stretch);
        ends.last = self.bytes.len() as u32;
        self.bytes.extend_from_slice(&LAST_LINK);
    }

    /// The one update that makes this graph from an empty one.
    pub fn as_update(&self) -> TasksUpdate {
        let mut steps = StepLog::default();
        for task in (0..self.tasks.len() as u32).map(TaskId) {
            self.steps(task).for_each(|step| steps.push(task, step.site, step.action));
        }
        let events = (0..).map(EventId).zip(self.signals_needed.iter().copied());
        TasksUpdate {
            measured: self.measured,
            approximations: self.approximations.clone(),
            sites: self.sites[1..].to_vec(),
            mixes: self.mixes.iter().map(|(&site, &mix)| (site, mix)).collect(),
            signals_needed: events.filter(|&(_, signals)| signals != 1).collect(),
            steps,
        }
    }
}
