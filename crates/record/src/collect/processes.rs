//! The one table of the program's processes and threads, each under its offset in the arena.

use super::profile_builder::ProfileBuilder;
use super::tree_reader::TreeReader;
use crate::arena::{Arena, ArenaOffset, text_of};
use crate::stacks::Task;
use costscope_inspect::proc;
use costscope_model::{CallId, Process, ProcessId, Thread, ThreadId};
use costscope_wire::{self as wire, PAGE, THREAD_LEN};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::process::{Pid, test_kill_process};
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

/// How long the blocks of the dead are kept, for children that have yet to read or refer to them.
const GRACE: Duration = Duration::from_millis(500);

/// A process, from one `fork` or `exec` up to the next `exec` or its end.
pub struct ProcessEntry<'a> {
    pub shared: &'a wire::Process,
    pub id: ProcessId,
    /// 0 if the id is unknown. Such a process counts as running until the recording ends.
    pub pid: u32,
    /// The process that this one is a fork of.
    pub parent: Option<ArenaOffset>,
    /// The entry that had the same id until this one began.
    pub predecessor: Option<ArenaOffset>,
    command: Vec<String>,
    pub has_ended: bool,
    pub is_paused: bool,
    /// How many of its threads have not ended.
    pub live_threads: usize,
}

pub struct ThreadEntry<'a> {
    pub shared: &'a wire::Thread,
    pub id: ThreadId,
    pub process: ArenaOffset,
    /// The thread that started this one, or that this one is a fork of.
    pub starter: Option<ArenaOffset>,
    /// The starter's stack at the time, unless this thread is a fork.
    pub started_from: Option<CallId>,
    origin: Option<(ThreadId, CallId)>,
    name: String,
    pub tree: TreeReader<'a>,
    pub has_ended: bool,
    /// While the thread's process is paused, what the thread counts is read and dropped.
    pub is_paused: bool,
}

impl ThreadEntry<'_> {
    pub fn read_name(&mut self, builder: &mut ProfileBuilder) {
        let name = text_of(&self.shared.name);
        if name != self.name {
            builder.rename(self.id, name.clone());
            self.name = name;
        }
    }
}

pub struct ProcessTable<'a> {
    arena: &'a Arena,
    pub processes: FxHashMap<ArenaOffset, ProcessEntry<'a>>,
    /// In order of offset, so a fork's parent comes before its child.
    pub threads: BTreeMap<ArenaOffset, ThreadEntry<'a>>,
    /// By process id, the entry that has not ended.
    latest: FxHashMap<u32, ArenaOffset>,
    /// The ids of processes that are about to run a program with the runtime in it.
    executing: Receiver<u32>,
    /// The ids that have come from `executing`, and whose programs have not announced themselves.
    expected: FxHashSet<u32>,
    /// The threads that have been seen only from outside, by their own ids.
    blockless: FxHashMap<(ProcessId, u32), ThreadId>,
    forks_seen: u32,
    /// The processes and threads that have ended, oldest first.
    dead: VecDeque<(Instant, ArenaOffset)>,
    pub has_paused: bool,
    pub has_resumed: bool,
}

/// A wrong yes would free memory that is in use. `/proc` can hide a process, and `kill` cannot see
/// one if `/proc` is that of another PID namespace, so both must agree.
fn is_gone(pid: u32) -> bool {
    Pid::from_raw(pid as i32 & i32::MAX)
        .is_some_and(|pid| test_kill_process(pid) == Err(rustix::io::Errno::SRCH))
        && !std::path::Path::new(&format!("/proc/{pid}")).exists()
}

impl<'a> ProcessTable<'a> {
    pub fn new(arena: &'a Arena, executing: Receiver<u32>) -> Self {
        Self {
            arena,
            processes: FxHashMap::default(),
            threads: BTreeMap::new(),
            latest: FxHashMap::default(),
            executing,
            expected: FxHashSet::default(),
            blockless: FxHashMap::default(),
            forks_seen: 0,
            dead: VecDeque::new(),
            has_paused: false,
            has_resumed: false,
        }
    }

    /// The runtime announces no block twice.
    fn new_block<T: wire::Plain>(&self, offset: ArenaOffset) -> Option<&'a T> {
        let is_known = self.processes.contains_key(&offset) || self.threads.contains_key(&offset);
        self.arena.get(offset).filter(|_| self.arena.check(!is_known))
    }

    pub fn add_process(
        &mut self,
        offset: ArenaOffset,
        builder: &mut ProfileBuilder,
    ) -> Option<&ProcessEntry<'a>> {
        let shared: &wire::Process = self.new_block(offset)?;
        let (pid, parent) =
            (shared.pid.load(Relaxed), ArenaOffset::load(&shared.forked_from).some());
        let command: Vec<String> = if let Some(parent) = parent {
            self.forks_seen = self.forks_seen.wrapping_add(1);
            self.processes.get(&parent).map(|parent| parent.command.clone()).unwrap_or_default()
        } else {
            self.expected.remove(&pid);
            text_of(&shared.command).split_terminator('\0').map(String::from).collect()
        };
        let parent_pid = shared.parent_pid.load(Relaxed);
        let entry = ProcessEntry {
            shared,
            id: builder.add_process(Process { pid, parent_pid, command: command.clone() }),
            pid,
            parent,
            predecessor: (pid != 0).then(|| self.latest.insert(pid, offset)).flatten(),
            command,
            has_ended: false,
            is_paused: shared.began_paused.load(Relaxed) != 0,
            live_threads: 0,
        };
        Some(self.processes.entry(offset).or_insert(entry))
    }

    /// After an attach, a thread gets its block only once it runs counted code, and some only ever wait.
    pub fn blockless_thread(
        &mut self,
        Task { pid, tid }: Task,
        own_tid: u32,
        builder: &mut ProfileBuilder,
    ) -> Option<ThreadId> {
        let process = self.processes.values().filter(|it| it.pid == pid).map(|it| it.id).max()?;
        Some(*self.blockless.entry((process, own_tid)).or_insert_with(|| {
            let name =
                proc::stat(format!("{pid}/task/{tid}")).map(|it| it.comm).unwrap_or_default();
            builder.add_thread(Thread { process, tid: own_tid, name, origin: None })
        }))
    }

    pub fn add_thread(&mut self, offset: ArenaOffset, builder: &mut ProfileBuilder) -> Option<()> {
        let shared: &wire::Thread = self.new_block(offset)?;
        let process = ArenaOffset::load(&shared.process);
        let owner = self.processes.get_mut(&process)?;
        owner.live_threads += 1;
        let (starter, node) =
            (ArenaOffset::load(&shared.origin_thread), shared.origin_node.load(Relaxed));
        let origin = self.threads.get_mut(&starter).and_then(|starter| match node {
            0 => starter.origin,
            _ => Some((starter.id, starter.tree.call_of(node, builder))),
        });
        let (tid, name) = (shared.tid.load(Relaxed), text_of(&shared.name));
        let id = self.blockless.remove(&(owner.id, tid)).unwrap_or_else(|| {
            builder.add_thread(Thread { process: owner.id, tid, name: name.clone(), origin })
        });
        let entry = ThreadEntry {
            shared,
            id,
            process,
            starter: starter.some(),
            started_from: origin.filter(|_| node != 0).map(|(_, call)| call),
            origin,
            name,
            tree: TreeReader::new(self.arena, shared),
            has_ended: false,
            is_paused: owner.is_paused,
        };
        self.threads.insert(offset, entry);
        Some(())
    }

    pub fn live_threads(&mut self) -> impl Iterator<Item = (ArenaOffset, &mut ThreadEntry<'a>)> {
        self.threads.iter_mut().filter(|(_, it)| !it.has_ended).map(|(&offset, it)| (offset, it))
    }

    pub fn live_threads_of(
        &mut self,
        process: ArenaOffset,
    ) -> impl Iterator<Item = (ArenaOffset, &mut ThreadEntry<'a>)> {
        self.live_threads().filter(move |(_, thread)| thread.process == process)
    }

    /// The processes that the kernel no longer has, and that have not been ended here.
    pub fn gone_processes(&mut self) -> Vec<ArenaOffset> {
        self.expected.extend(self.executing.try_iter());
        self.expected.retain(|&pid| !is_gone(pid));
        self.latest.iter().filter(|&(&pid, _)| is_gone(pid)).map(|(_, &offset)| offset).collect()
    }

    /// The threads that will count no more, and that have not been ended here.
    pub fn finished_threads(&self) -> Vec<ArenaOffset> {
        let is_finished = |thread: &ThreadEntry| {
            thread.shared.retired.load(Acquire) != 0
                || self.processes.get(&thread.process).is_none_or(|process| process.has_ended)
        };
        let finished = self.threads.iter().filter(|(_, it)| !it.has_ended && is_finished(it));
        finished.map(|(&offset, _)| offset).collect()
    }

    pub fn end_process(&mut self, offset: ArenaOffset) {
        if let Some(process) = self.processes.get_mut(&offset).filter(|it| !it.has_ended) {
            process.has_ended = true;
            if self.latest.get(&process.pid) == Some(&offset) {
                self.latest.remove(&process.pid);
            }
            self.dead.push_back((Instant::now(), offset));
        }
    }

    pub fn end_thread(&mut self, offset: ArenaOffset) {
        if let Some(thread) = self.threads.get_mut(&offset) {
            thread.has_ended = true;
            self.processes.entry(thread.process).and_modify(|it| it.live_threads -= 1);
            self.dead.push_back((Instant::now(), offset));
        }
    }

    pub fn set_paused(&mut self, process: ArenaOffset, is_paused: bool) {
        self.processes.entry(process).and_modify(|it| it.is_paused = is_paused);
        self.live_threads_of(process).for_each(|(_, thread)| thread.is_paused = is_paused);
        (self.has_paused, self.has_resumed) = (true, self.has_resumed || !is_paused);
    }

    /// Whether `--paused` has kept every process from recording.
    pub fn is_all_paused(&self) -> bool {
        self.arena.settings.begins_paused && !self.has_resumed
    }

    /// The next process or thread that has been dead for long enough to be freed.
    pub fn take_expired(&mut self) -> Option<ArenaOffset> {
        self.dead.front().filter(|(since, _)| since.elapsed() > GRACE)?;
        self.dead.pop_front().map(|(_, offset)| offset)
    }

    pub fn free(&mut self, offset: ArenaOffset) {
        if let Some(thread) = self.threads.remove(&offset) {
            thread.tree.free();
            self.arena.free(offset, THREAD_LEN);
        } else if self.processes.remove(&offset).is_some() {
            self.arena.free(offset, PAGE);
        }
    }

    /// How many processes still run, some time `after` the program itself has ended. The one with
    /// the id `held` only waits for the recorder, and does not count.
    pub fn still_running(&mut self, after: Duration, held: Option<u32>) -> usize {
        /// A fork that failed is never announced.
        const MAX_FORK_TIME: Duration = Duration::from_millis(500);
        let session = self.arena.session();
        let is_forking =
            session.forks_begun.load(Relaxed) > self.forks_seen && after < MAX_FORK_TIME;
        let pids: FxHashSet<_> = self.latest.keys().chain(&self.expected).copied().collect();
        let running =
            pids.into_iter().filter(|&pid| Some(pid) != held && proc::is_running(pid)).count();
        // Whatever a process did just before it went has been announced or sent by now.
        let executing: Vec<_> = self.executing.try_iter().collect();
        let has_news = !session.announced.is_empty() || !executing.is_empty();
        self.expected.extend(executing);
        running.max(usize::from(is_forking || has_news))
    }
}
