//! Everything that a recording holds. It grows by [`Update`]s, both while recording and while reading.

use crate::tasks::{TaskGraph, TasksUpdate};
use crate::{
    Accuracy, Backtrace, Binary, CallId, CallSiteId, Caveat, Caveats, CentreId, CentreKind,
    CodeAddress, CostCentre, Deadlock, Ghc, Heap, HeapUpdate, Lines, ProcessId, ThreadId, Tick,
    Ticks, Trace, Waits,
};
use rustc_hash::FxHashMap;
use std::fmt;

/// All that is known of a run. Every id in it is valid, and refers to an earlier row when it is
/// into the same table.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub run: Run,
    pub elapsed_ms: u64,
    /// How the program ended, or `None` if the recording was cut short.
    pub exit: Option<Exit>,
    /// What was not seen, or only estimated.
    pub caveats: Caveats,
    pub binaries: Vec<Binary>,
    pub centres: Vec<CostCentre>,
    /// The return address of each call site, from id 1 on.
    pub call_sites: Vec<CodeAddress>,
    pub lines: Lines,
    pub calls: Vec<Call>,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub counts: FxHashMap<(ThreadId, CallId), Counts>,
    pub ticks: Ticks,
    pub waits: Waits,
    pub deadlocks: Vec<Deadlock>,
    pub marks: Vec<Mark>,
    pub backtraces: Vec<Backtrace>,
    pub heap: Heap,
    pub trace: Trace,
    pub tasks: TaskGraph,
    /// The accuracy that the file states. [`Profile::accuracy`] gives the whole.
    pub stated_accuracy: Accuracy,
    /// What only GHC's files have, if the profile was read from one. A recording does not keep it.
    pub ghc: Option<Box<Ghc>>,
    /// Whether a [`Lens`](crate::Lens) has left only own code on the stacks.
    pub is_own_code: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// The profiler's options that shaped the recording.
    pub options: Vec<String>,
    pub start_unix_ms: i64,
    pub mode: Mode,
    /// The CPU time that one tick stands for, or 0 if time was not sampled.
    pub tick_ns: u64,
    /// The CPU time between samples, if that is more than a tick: the kernel looks at a CPU timer
    /// only on its own tick, and then delivers all that are due at once.
    pub sample_ns: u64,
}

/// What a recording was asked to hold.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    /// Entries, allocation and time. GHC's files and merged profiles have this mode too.
    #[default]
    Profile,
    /// A profile with censuses of the heap.
    Heap,
    /// A profile with censuses that find each block's holders.
    Retainers,
    Trace,
    Tasks,
    /// One census of a process that was not recorded, so that its blocks have no stacks.
    Inspection,
}

impl Run {
    pub fn program_name(&self) -> &str {
        program_name(&self.command)
    }

    pub fn seconds(&self, ticks: u64) -> f64 {
        ticks as f64 * self.tick_ns as f64 / 1e9
    }
}

fn program_name(command: &[String]) -> &str {
    command.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Code(u8),
    /// The signal that killed the program. 0 if it is not known, as to a recorder that is not the
    /// program's parent.
    Signal(u8),
}

impl Exit {
    /// The exit status as a shell gives it.
    pub fn status(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal.saturating_add(128),
        }
    }
}

/// What the program did, to follow its name.
impl fmt::Display for Exit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Code(code) => write!(out, "exited with status {code}"),
            Self::Signal(0) => write!(out, "was killed by a signal"),
            Self::Signal(signal) => write!(out, "was killed by signal {signal}"),
        }
    }
}

/// A centre pushed on the stack that `parent` stands for, within one thread.
///
/// The centre may be on that stack already. Such a call is an edge that the recursion rule cuts.
/// So a call of `MAIN` leads back to the root of all threads, as deferred work does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub parent: CallId,
    pub centre: CentreId,
    /// Where the parent's code made the call. Reports merge the calls that differ only in this.
    pub site: CallSiteId,
}

impl Call {
    /// A call whose site is not known.
    pub fn new(parent: CallId, centre: CentreId) -> Self {
        Self { parent, centre, site: CallSiteId::UNKNOWN }
    }
}

/// One process image: a process that calls `exec` has several.
#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub pid: u32,
    pub parent_pid: u32,
    pub command: Vec<String>,
}

impl Process {
    pub fn name(&self) -> &str {
        program_name(&self.command)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Thread {
    pub process: ProcessId,
    pub tid: u32,
    pub name: String,
    /// The thread that started this one, and that thread's stack at the time.
    pub origin: Option<(ThreadId, CallId)>,
}

/// A moment that the program has named.
#[derive(Clone, Debug, PartialEq)]
pub struct Mark {
    pub thread: ThreadId,
    /// Wall time since the recording began.
    pub time_ns: u64,
    pub text: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub entries: u64,
    pub bytes: u64,
    pub blocks: u64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        self.entries = self.entries.saturating_add(more.entries);
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.blocks = self.blocks.saturating_add(more.blocks);
    }
}

/// Sorts rows of counts, and leaves one for each thread and call. Rows come nearly in order, so
/// sorting is quicker than a hash table would be.
pub fn sum_counts(rows: &mut Vec<(ThreadId, CallId, Counts)>) {
    rows.sort_by_key(|&(thread, call, _)| (thread, call));
    rows.dedup_by(|later, first| {
        let is_same = (later.0, later.1) == (first.0, first.1);
        if is_same {
            first.2 += later.2;
        }
        is_same
    });
}

/// New rows for a profile's tables, and amounts to add to its counts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Update {
    pub elapsed_ms: u64,
    pub exit: Option<Exit>,
    pub caveats: Vec<Caveat>,
    pub binaries: Vec<Binary>,
    pub centres: Vec<CostCentre>,
    pub throttled: Vec<CentreId>,
    pub wrappers: Vec<CentreId>,
    /// The return address of each call site, from id 1 on.
    pub call_sites: Vec<CodeAddress>,
    pub lines: Lines,
    pub calls: Vec<Call>,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub renamed: Vec<(ThreadId, String)>,
    pub counts: Vec<(ThreadId, CallId, Counts)>,
    /// The least width of a time bucket from now on.
    pub bucket_ms: u64,
    pub ticks: Vec<Tick>,
    pub waits: Waits,
    pub deadlocks: Vec<Deadlock>,
    pub marks: Vec<Mark>,
    pub backtraces: Vec<Backtrace>,
    pub heap: HeapUpdate,
    pub trace: Trace,
    pub tasks: TasksUpdate,
    pub accuracy: Accuracy,
}

#[derive(Debug, thiserror::Error, PartialEq)]
#[error("one of its {0} refers to something that it does not hold")]
pub struct Inconsistent(pub(crate) &'static str);

impl Profile {
    pub fn new(run: Run) -> Self {
        Self {
            run,
            elapsed_ms: 0,
            exit: None,
            caveats: Caveats::default(),
            binaries: Vec::new(),
            centres: vec![CostCentre::new(CentreKind::BuiltIn, "MAIN", "MAIN")],
            call_sites: Vec::new(),
            lines: Lines::default(),
            calls: vec![Call::new(CallId::ROOT, CentreId::MAIN)],
            processes: Vec::new(),
            threads: Vec::new(),
            counts: FxHashMap::default(),
            ticks: Ticks::default(),
            waits: Waits::default(),
            deadlocks: Vec::new(),
            marks: Vec::new(),
            backtraces: Vec::new(),
            heap: Heap::default(),
            trace: Trace::default(),
            tasks: TaskGraph::default(),
            stated_accuracy: Accuracy::default(),
            ghc: None,
            is_own_code: false,
        }
    }

    /// The text of each caveat.
    pub fn notes(&self) -> Vec<String> {
        self.caveats.texts()
    }

    /// The address that a call returns to in the cost centre that made it, if that is known.
    pub fn return_address(&self, call: CallId) -> Option<CodeAddress> {
        self.call_sites.get(self.calls[call.index()].site.index().checked_sub(1)?).copied()
    }

    /// Whether a call is of its parent's own centre. Apart from a recursion's entries, it holds the
    /// bytes and ticks of what the centre called from that site, where that is no cost centre.
    pub fn is_spot(&self, call: CallId) -> bool {
        let Call { parent, centre, .. } = self.calls[call.index()];
        call != CallId::ROOT && self.calls[parent.index()].centre == centre
    }

    pub fn is_inspection(&self) -> bool {
        self.run.mode == Mode::Inspection
    }

    pub fn is_trace(&self) -> bool {
        self.trace.setting.is_some()
    }

    /// The marks that `is_chosen` picks, in order of time.
    pub fn marks_where(&self, is_chosen: impl Fn(&Mark) -> bool) -> Vec<&Mark> {
        let mut marks: Vec<_> = self.marks.iter().filter(|mark| is_chosen(mark)).collect();
        marks.sort_by_key(|mark| mark.time_ns);
        marks
    }

    /// Adds all of an update, or none of it.
    pub fn apply(&mut self, update: Update) -> Result<(), Inconsistent> {
        self.check(&update)?;
        // Applying the tasks is the last thing that can fail.
        self.tasks.apply(update.tasks)?;
        self.elapsed_ms = self.elapsed_ms.max(update.elapsed_ms);
        self.exit = self.exit.or(update.exit);
        self.stated_accuracy = self.stated_accuracy | update.accuracy;
        self.caveats.extend(update.caveats);
        self.binaries.extend(update.binaries);
        self.centres.extend(update.centres);
        self.call_sites.extend(update.call_sites);
        self.lines.append(update.lines);
        self.calls.extend(update.calls);
        self.processes.extend(update.processes);
        self.threads.extend(update.threads);
        for centre in update.throttled {
            self.centres[centre.index()].throttled = true;
        }
        for centre in update.wrappers {
            self.centres[centre.index()].is_wrapper = true;
        }
        for (thread, name) in update.renamed {
            self.threads[thread.index()].name = name;
        }
        for (thread, call, counts) in update.counts {
            *self.counts.entry((thread, call)).or_default() += counts;
        }
        self.ticks.widen_to(update.bucket_ms);
        update.ticks.into_iter().for_each(|tick| self.ticks.add(tick));
        self.waits.extend(update.waits.iter());
        self.deadlocks.extend(update.deadlocks);
        self.marks.extend(update.marks);
        self.backtraces.extend(update.backtraces);
        self.heap.apply(update.heap);
        self.trace.apply(update.trace);
        Ok(())
    }

    /// Whether all that an update refers to will be there.
    pub fn check(&self, new: &Update) -> Result<(), Inconsistent> {
        let binaries = self.binaries.len() + new.binaries.len();
        let code = |code: Option<CodeAddress>| code.is_none_or(|it| it.binary.index() < binaries);
        let centre = |id: CentreId| id.index() < self.centres.len() + new.centres.len();
        let call = |id: CallId| id.index() < self.calls.len() + new.calls.len();
        let process = |id: ProcessId| id.index() < self.processes.len() + new.processes.len();
        let thread = |id: ThreadId| id.index() < self.threads.len() + new.threads.len();
        let mut new_calls = new.calls.iter().zip(self.calls.len()..);
        let mut new_threads = new.threads.iter().zip(self.threads.len()..);
        let verdicts = [
            (
                "cost centres",
                new.centres.iter().all(|row| code(row.code))
                    && new.throttled.iter().chain(&new.wrappers).copied().all(centre),
            ),
            (
                "call sites",
                new.call_sites.iter().all(|&site| code(Some(site)))
                    && new.calls.iter().all(|row| {
                        row.site.index() <= self.call_sites.len() + new.call_sites.len()
                    }),
            ),
            ("lines", self.lines.accepts(&new.lines, code)),
            ("stacks", new_calls.all(|(row, own)| row.parent.index() < own && centre(row.centre))),
            (
                "threads",
                new_threads.all(|(row, own)| {
                    process(row.process)
                        && row
                            .origin
                            .is_none_or(|(parent, from)| parent.index() < own && call(from))
                }) && new.renamed.iter().all(|row| thread(row.0)),
            ),
            ("counts", new.counts.iter().all(|row| thread(row.0) && call(row.1))),
            (
                "ticks",
                new.ticks.iter().all(|Tick { site, .. }| {
                    thread(site.thread) && call(site.call) && code(site.code)
                }),
            ),
            (
                "waits",
                new.waits.iter().flat_map(|it| it.0.stacks()).all(|it| thread(it.0) && call(it.1))
                    && new
                        .deadlocks
                        .iter()
                        .flat_map(|it| &it.members)
                        .all(|it| thread(it.0) && call(it.1)),
            ),
            ("marks", new.marks.iter().all(|mark| thread(mark.thread))),
            ("backtraces", new.backtraces.iter().all(|it| thread(it.thread))),
            ("censuses", self.heap.accepts(&new.heap, call, process)),
            ("traced calls", self.trace.accepts(&new.trace, binaries, centre, process, thread)),
        ];
        verdicts
            .into_iter()
            .find(|(_, valid)| !valid)
            .map_or(Ok(()), |(table, _)| Err(Inconsistent(table)))
    }

    /// The counts in order of thread, then call.
    pub fn sorted_counts(&self) -> Vec<(ThreadId, CallId, Counts)> {
        let mut counts: Vec<_> =
            self.counts.iter().map(|(&(thread, call), &counts)| (thread, call, counts)).collect();
        counts.sort_unstable_by_key(|&(thread, call, _)| (thread, call));
        counts
    }

    /// The one update that makes this profile from a new one.
    pub fn as_update(&self) -> Update {
        let centres = |has: fn(&CostCentre) -> bool| {
            (0..).map(CentreId).zip(&self.centres).filter(|it| has(it.1)).map(|it| it.0).collect()
        };
        Update {
            elapsed_ms: self.elapsed_ms,
            exit: self.exit,
            caveats: self.caveats.to_vec(),
            binaries: self.binaries.clone(),
            centres: self.centres[1..].to_vec(),
            throttled: centres(|it| it.throttled),
            wrappers: centres(|it| it.is_wrapper),
            call_sites: self.call_sites.clone(),
            lines: self.lines.clone(),
            calls: self.calls[1..].to_vec(),
            processes: self.processes.clone(),
            threads: self.threads.clone(),
            renamed: Vec::new(),
            counts: self.sorted_counts(),
            bucket_ms: self.ticks.bucket_ms(),
            ticks: self.ticks.sorted(),
            waits: self.waits.clone(),
            deadlocks: self.deadlocks.clone(),
            marks: self.marks.clone(),
            backtraces: self.backtraces.clone(),
            heap: self.heap.as_update(),
            trace: self.trace.clone(),
            tasks: self.tasks.as_update(),
            accuracy: self.stated_accuracy,
        }
    }
}
