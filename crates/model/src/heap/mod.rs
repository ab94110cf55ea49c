//! Censuses of the live heap, and the names that they share.

mod awaits;
mod bands;
mod filter;
mod holders;
mod lifetimes;
mod moment;
mod resident;
mod shares;
mod sorter;
mod stacks;
mod thinning;
mod tree;

pub use awaits::{
    AwaitLink, AwaitPoint, Awaits, TaskAmounts, TaskGroup, TaskKey, TaskKind, TaskState,
    fold_siblings,
};
pub use bands::{Band, Bands, Breakdown, Sample};
pub use filter::{HeapFilter, Sieve};
pub use holders::{BlockType, Path, Retainer, RetainerKind, RetainerSet, push_field};
pub use lifetimes::{BUCKETS, Lifetimes, Usage};
pub use moment::Moment;
pub use resident::{Part, PartKind};
pub use shares::Shares;
pub use stacks::MergedStacks;
pub use tree::{Branch, HolderTree, field_segments};

use crate::{CallId, PathId, ProcessId, SetId, TypeId};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Heap {
    pub names: HeapNames,
    /// The censuses in the order that they were finished.
    pub censuses: Vec<Census>,
    pub peaks: BTreeMap<ProcessId, Peak>,
    /// What each process had live at its peak. These are numbered after the other censuses.
    pub at_peak: BTreeMap<ProcessId, Census>,
    pub lifetimes: BTreeMap<(ProcessId, CallId), Lifetimes>,
    /// Unless 0, of a process's timed censuses only the largest in each such span is kept.
    pub spacing_ms: u64,
}

/// The tables that censuses refer to. Rows are only ever added, so an id means the same in every census.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HeapNames {
    pub types: Vec<BlockType>,
    pub retainers: Vec<Retainer>,
    /// Every set that has held bytes.
    pub sets: Vec<RetainerSet>,
    pub paths: Vec<Path>,
    pub points: Vec<AwaitPoint>,
}

/// The heap's part of an [`Update`](crate::Update).
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HeapUpdate {
    pub names: HeapNames,
    /// One at a peak replaces the process's earlier such.
    pub censuses: Vec<Census>,
    /// Each process's peak, which replaces an earlier one.
    pub peaks: Vec<(ProcessId, Peak)>,
    /// What to add to the lifetimes so far.
    pub lifetimes: Vec<(ProcessId, CallId, Lifetimes)>,
    /// The least spacing of censuses from now on.
    pub spacing_ms: u64,
}

/// The most that one process had live at any moment, between censuses too.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Peak {
    pub bytes: u64,
    /// How far off the peak can be, since threads pool their sums only now and then. 0 for one thread.
    pub tolerance: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Live {
    pub bytes: u64,
    pub blocks: u64,
}

impl std::ops::AddAssign for Live {
    fn add_assign(&mut self, more: Self) {
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.blocks = self.blocks.saturating_add(more.blocks);
    }
}

impl std::iter::Sum for Live {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum += part);
        sum
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Occasion {
    Timer,
    Request,
    /// A census taken as the process called `exit`, before any destructor ran, or once it was killed.
    Exit,
    /// A census that the process waited for, as it began to come down from a new high.
    High,
    /// What the runtime kept of the process's peak. This has stacks only.
    Peak,
}

/// The live blocks of one process at one moment.
#[derive(Clone, Debug, PartialEq)]
pub struct Census {
    /// The census's place in the recording, from 0. Thinning leaves gaps.
    pub number: u64,
    pub process: ProcessId,
    /// Wall time since the recording began.
    pub time_ms: u64,
    pub occasion: Occasion,
    /// The process's resident memory, or `None` if the process had gone.
    pub resident: Option<Resident>,
    /// What the resident memory is made of. Empty if that was not measured.
    pub parts: Vec<Part>,
    /// The groups of live blocks. Each block is in exactly one.
    pub rows: Vec<Row>,
    /// What a walk found. Present if, and only if, the rows have their `holding`.
    pub walk: Option<Walk>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Resident {
    pub bytes: u64,
    /// The resident bytes that are the profiler's table of live blocks.
    pub table_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row {
    /// The allocating stack, which goes on into the stack that started the thread.
    pub call: CallId,
    pub holding: Option<Holding>,
    pub live: Live,
    pub usage: Usage,
}

impl Row {
    /// A row of a census that has no walk.
    pub fn unwalked(call: CallId, live: Live) -> Self {
        Self { call, holding: None, live, usage: Usage::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Holding {
    pub block_type: TypeId,
    pub set: SetId,
    /// The best path to the blocks. Missing if nothing reaches them.
    pub path: Option<PathId>,
    /// Whether the blocks lie further on than `path`, at a place too small to be recorded.
    pub beyond: bool,
    /// Whether the way to the blocks is in doubt, even if no step of `path` says so. Another may
    /// compete with it, or a guess may lie in a recursive part.
    pub is_guess: bool,
}

/// What a walk of the heap adds to a census.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Walk {
    /// The threads whose registers could not be read. If any, nothing is called unreachable.
    pub threads_not_stopped: u32,
    /// For each recorded path, what its blocks dominate, themselves included. For a root, what it does.
    pub retained: Vec<(PathId, Live)>,
    /// Pairs of a path, and another that leads to some of its blocks.
    pub rivals: Vec<(PathId, PathId)>,
    /// Who points to the program's own mappings, whose bytes are those that are resident.
    pub mappings: Vec<Row>,
    /// The file that allocated most of what is in doubt, if its debug info has no types.
    pub undescribed: Option<Undescribed>,
    /// Where the tasks are suspended. Missing from the recordings of earlier releases.
    pub awaits: Option<Awaits>,
    /// How long the program stood still.
    pub pause_us: u64,
    pub walk_us: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Undescribed {
    pub file: String,
    pub has_lines: bool,
}

impl Walk {
    /// For each path that has rivals, their labels. Paths that differ only in their types read alike.
    pub fn other_paths(&self, names: &HeapNames) -> BTreeMap<PathId, BTreeSet<String>> {
        let mut all = BTreeMap::<_, BTreeSet<_>>::new();
        for &(path, rival) in &self.rivals {
            let label = names.path_label(rival);
            if label != names.path_label(path) {
                all.entry(path).or_default().insert(label);
            }
        }
        all
    }
}

impl Census {
    /// A census that has only its stacks.
    pub fn plain(process: ProcessId, time_ms: u64, occasion: Occasion, rows: Vec<Row>) -> Self {
        Self {
            number: 0,
            process,
            time_ms,
            occasion,
            resident: None,
            parts: Vec::new(),
            rows,
            walk: None,
        }
    }

    fn calls_mut(&mut self) -> impl Iterator<Item = &mut CallId> {
        let rows =
            self.rows.iter_mut().chain(self.walk.iter_mut().flat_map(|walk| &mut walk.mappings));
        rows.map(|row| &mut row.call).chain(self.parts.iter_mut().flat_map(|part| &mut part.call))
    }

    pub fn total(&self) -> Live {
        self.rows.iter().map(|row| row.live).sum()
    }

    /// The retainer sets that hold the census's bytes, in order of id.
    pub fn sets(&self) -> Vec<SetId> {
        let mut sets: Vec<_> = self.rows.iter().filter_map(|row| Some(row.holding?.set)).collect();
        sets.sort_unstable();
        sets.dedup();
        sets
    }
}

impl HeapNames {
    pub fn append(&mut self, more: Self) {
        self.types.extend(more.types);
        self.retainers.extend(more.retainers);
        self.sets.extend(more.sets);
        self.paths.extend(more.paths);
        self.points.extend(more.points);
    }
}

impl Heap {
    pub(crate) fn apply(&mut self, update: HeapUpdate) {
        self.names.append(update.names);
        self.peaks.extend(update.peaks);
        self.spacing_ms = self.spacing_ms.max(update.spacing_ms);
        for (process, call, lifetimes) in update.lifetimes {
            *self.lifetimes.entry((process, call)).or_default() += lifetimes;
        }
        if !update.censuses.is_empty() {
            let (at_peak, taken): (Vec<_>, Vec<_>) =
                update.censuses.into_iter().partition(|it| it.occasion == Occasion::Peak);
            self.at_peak.extend(at_peak.into_iter().map(|census| (census.process, census)));
            self.censuses.extend(taken);
            self.thin();
            let next =
                self.censuses.iter().map(|it| it.number.saturating_add(1)).max().unwrap_or(0);
            (self.at_peak.values_mut().zip(0..))
                .for_each(|(it, rank)| it.number = next.saturating_add(rank));
        }
    }

    /// Puts other calls in place of all that the heap refers to.
    pub(crate) fn map_calls(&mut self, mut other: impl FnMut(CallId) -> CallId) {
        let censuses = self.censuses.iter_mut().chain(self.at_peak.values_mut());
        censuses.flat_map(Census::calls_mut).for_each(|call| *call = other(*call));
        for ((process, call), lifetimes) in std::mem::take(&mut self.lifetimes) {
            *self.lifetimes.entry((process, other(call))).or_default() += lifetimes;
        }
    }

    /// Whether all that the update refers to will be there.
    pub(crate) fn accepts(
        &self,
        update: &HeapUpdate,
        has_call: impl Fn(CallId) -> bool,
        has_process: impl Fn(ProcessId) -> bool,
    ) -> bool {
        let (old, new) = (&self.names, &update.names);
        let has_type = |id: TypeId| id.index() < old.types.len() + new.types.len();
        let has_path = |id: PathId| id.index() < old.paths.len() + new.paths.len();
        let retainers = old.retainers.len() + new.retainers.len();
        let is_whole = |holding: Holding| {
            has_type(holding.block_type)
                && holding.set.index() < old.sets.len() + new.sets.len()
                && holding.path.is_none_or(has_path)
        };
        let accepts_census = |Census { process, rows, walk, parts, occasion, .. }: &Census| {
            has_process(*process)
                && (*occasion != Occasion::Peak || walk.is_none())
                && (walk.iter().flat_map(|walk| &walk.awaits).flat_map(|it| &it.groups))
                    .all(|group| group.is_whole(old.points.len() + new.points.len()))
                && parts.iter().flat_map(|part| part.call).all(&has_call)
                && walk.iter().flat_map(|walk| &walk.retained).all(|&(path, _)| has_path(path))
                && (walk.iter().flat_map(|walk| &walk.rivals))
                    .all(|&(path, rival)| has_path(path) && has_path(rival))
                && rows.iter().chain(walk.iter().flat_map(|walk| &walk.mappings)).all(|row| {
                    has_call(row.call)
                        && row.holding.is_some() == walk.is_some()
                        && row.holding.is_none_or(is_whole)
                })
        };
        new.sets.iter().flat_map(RetainerSet::members).all(|member| member.index() < retainers)
            && new.paths.iter().zip(old.paths.len()..).all(|(path, own)| match *path {
                Path::Root(retainer) => retainer.index() < retainers,
                Path::Step { parent, block_type, .. } => {
                    parent.index() < own && has_type(block_type)
                }
            })
            && update.censuses.iter().all(accepts_census)
            && update
                .lifetimes
                .iter()
                .all(|&(process, call, _)| has_process(process) && has_call(call))
            && update.peaks.iter().all(|&(process, _)| has_process(process))
    }

    pub(crate) fn as_update(&self) -> HeapUpdate {
        HeapUpdate {
            names: self.names.clone(),
            censuses: self.censuses.iter().chain(self.at_peak.values()).cloned().collect(),
            lifetimes: self
                .lifetimes
                .iter()
                .map(|(&(process, call), &it)| (process, call, it))
                .collect(),
            peaks: self.peaks.iter().map(|(&process, &peak)| (process, peak)).collect(),
            spacing_ms: self.spacing_ms,
        }
    }
}
