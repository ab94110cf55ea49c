//! A running process, and the commands to the runtime in it.

use crate::stacks::{Files, Frame, Space, Unwinder};
use costscope_binary::{Registers, STACK_POINTER};
use costscope_inspect::proc::{self, Mapping};
use costscope_inspect::stop::{NoFork, Standstill};
use costscope_inspect::{NEVER, Obstacle, ProcessMemory, Refusal, StackReader};
use costscope_retain::Memory;
use costscope_wire::{Command, Foothold, Outcome};
use std::mem::offset_of;
use std::time::{Duration, Instant};

/// Why a step has not been taken.
pub enum Hitch {
    /// The process has ended, or runs another program.
    Gone,
    /// Another moment may be better. The text goes on from "since".
    Later(String),
    Final(String),
}

impl From<NoFork> for Hitch {
    fn from(why: NoFork) -> Self {
        match why {
            NoFork::Seccomp => Self::Final("its seccomp filter might punish the calls that this takes. Only root can read a filter to tell".into()),
            NoFork::Failed(libc::ESRCH) | NoFork::Signalled => Self::Later("its threads keep ending or getting signals".into()),
            NoFork::Failed(error) => Self::Final(format!("a call that this takes has failed in it: {}", std::io::Error::from_raw_os_error(error))),
            _ => Self::Later("none of its threads is in a state to make a call for us".into()),
        }
    }
}

/// Tries a step until it works, for a few seconds.
pub fn persist<T>(mut step: impl FnMut(u32) -> Result<T, Hitch>) -> Result<T, Hitch> {
    const PATIENCE: Duration = Duration::from_secs(5);
    let (started, mut round) = (Instant::now(), 0);
    loop {
        match step(round) {
            Err(Hitch::Later(_)) if started.elapsed() < PATIENCE => {}
            outcome => return outcome,
        }
        std::thread::sleep(Duration::from_millis(1 << round.min(8)));
        round += 1;
    }
}

pub struct Guest {
    pub pid: u32,
    /// A thread that is alive.
    pub tid: u32,
    pub memory: ProcessMemory<'static>,
    /// An address in the program that the process ran at first.
    landmark: u64,
}

impl Guest {
    pub fn open(pid: u32) -> Result<Self, Hitch> {
        let (tid, _) = proc::memory(pid).ok_or(Hitch::Gone)?;
        let refused = |_| match proc::memory(pid) {
            Some(_) => Hitch::Final(Refusal::of_reading(tid).to_string()),
            None => Hitch::Gone,
        };
        let memory = ProcessMemory::open(tid, &NEVER).map_err(refused)?;
        let landmark = proc::landmark(&proc::mappings(tid).map_err(refused)?).ok_or(Hitch::Gone)?;
        Ok(Self { pid, tid, memory, landmark })
    }

    pub fn is_there(&self) -> bool {
        self.memory.has_lasted(self.landmark)
    }

    pub fn mappings(&self) -> Result<Vec<Mapping>, Hitch> {
        let mappings = proc::memory(self.pid).and_then(|it| proc::mappings(it.0).ok());
        mappings.filter(|_| self.is_there()).ok_or(Hitch::Gone)
    }

    /// Checks that no thread has been refused to us and, if `needs_all`, that each stands still.
    pub fn check(&self, still: &Standstill, needs_all: bool) -> Result<(), Hitch> {
        match still.missing() {
            _ if still.threads().is_empty() || !self.is_there() => Err(Hitch::Gone),
            Some((_, Obstacle::Refused(why))) => Err(Hitch::Final(why.to_string())),
            Some((name, why)) if needs_all => Err(Hitch::Later(format!("its thread {name} {why}"))),
            _ => Ok(()),
        }
    }
}

/// The way in to a runtime.
pub struct Door<'a> {
    pub guest: &'a Guest,
    pub foothold: u64,
    /// Whether the runtime's session is ours, so that it can see our death.
    pub is_own: bool,
}

impl Door<'_> {
    pub fn field(&self, offset: usize) -> Result<u64, Hitch> {
        self.guest.memory.word(self.foothold + offset as u64).ok_or(Hitch::Gone)
    }

    /// Has a thread, or any, carry out a command, and gives the words that it leaves.
    pub fn command(
        &self,
        still: &mut Standstill,
        tid: Option<u32>,
        command: Command,
        words: &[u64],
    ) -> Result<Vec<u64>, Hitch> {
        let at = |offset: usize| self.foothold + offset as u64;
        let is_long = matches!(
            command,
            Command::Begin | Command::Patch | Command::Join | Command::Unpatch | Command::Finish
        );
        let waits = (is_long && self.is_own).then_some(at(offset_of!(Foothold, waits)));
        let (door, mut left) = (self.field(offset_of!(Foothold, door))?, Vec::new());
        for some in words.chunks(Foothold::MAX_WORDS).chain(words.is_empty().then_some(words)) {
            let head = [waits.map_or(0, |_| 2), command as u64, some.len() as u64];
            still
                .write(at(offset_of!(Foothold, waits)), &[&head, some].concat())
                .ok_or(Hitch::Gone)?;
            still.call(tid, door, waits)?;
            match Outcome::from_number(self.field(offset_of!(Foothold, command))? as u32) {
                Some(Outcome::Done) => {}
                Some(Outcome::Busy) => return Err(Hitch::Later("it is loading a library".into())),
                Some(Outcome::Overwritten) => return Err(Hitch::Final("something else has changed its code, as a debugger's breakpoint or a uprobe does".into())),
                _ => return Err(Hitch::Final("its C library's code cannot be changed. That differs from its file, or the system forbids writing to code, as systemd's MemoryDenyWriteExecute= and SELinux can".into())),
            }
            left.extend(self.guest.memory.words(at(offset_of!(Foothold, words)), some.len()));
        }
        Ok(left)
    }

    /// Takes each thread to where a command says that it should go on. A frame that a signal has
    /// interrupted cannot be moved.
    pub fn move_threads(
        &self,
        still: &mut Standstill,
        command: Command,
        stacks: &[Vec<Frame>],
    ) -> Result<(), Hitch> {
        let tids = Vec::from_iter(still.threads().iter().map(|it| it.tid));
        let places =
            Vec::from_iter(tids.into_iter().filter_map(|tid| Some((tid, still.places(tid)?))));
        let outer = stacks.iter().flat_map(|it| it.iter().skip(1)).filter(|it| it.is_interrupted);
        let outer = Vec::from_iter(outer.map(|it| it.pc));
        let mut old =
            Vec::from_iter(places.iter().flat_map(|it| it.1).chain(outer.iter().copied()));
        old.sort_unstable();
        old.dedup();
        let new = self.command(still, None, command, &old)?;
        let moved =
            |pc: u64| old.binary_search(&pc).ok().and_then(|it| new.get(it)).map_or(pc, |&it| it);
        if outer.iter().any(|&pc| moved(pc) != pc) {
            return Err(Hitch::Later("a signal handler of its does not return".into()));
        }
        for (tid, [next, _]) in places.into_iter().filter(|it| it.1.map(moved) != it.1) {
            still.move_to(tid, moved(next)).ok_or(Hitch::Gone)?;
        }
        Ok(())
    }
}

/// Unwinds the stacks of stopped threads.
#[derive(Default)]
pub struct Stacks {
    files: Files,
    unwinder: Unwinder,
    space: Space,
}

impl Stacks {
    /// Reads the files now, so that a pause holds none of that.
    pub fn prepare(&mut self, guest: &Guest, mappings: &[Mapping]) {
        self.space = self.unwinder.space(self.files.already_mapped(guest.tid, mappings.iter()));
        self.unwinder.open_all();
    }

    pub fn frames(&mut self, guest: &Guest, registers: &Registers) -> Vec<Frame> {
        let stack = StackReader::new(&guest.memory);
        let frames = registers[STACK_POINTER]
            .map(|_| self.unwinder.unwind(&self.space, *registers, &|it| stack.word(it)));
        frames.map(|it| it.frames).unwrap_or_default()
    }

    pub fn of_all(&mut self, guest: &Guest, still: &Standstill) -> Vec<Vec<Frame>> {
        still.threads().iter().map(|it| self.frames(guest, &it.registers)).collect()
    }
}
