//! A stopped thread that makes calls for us, as far as its seccomp filters allow.

use super::detour::{Argument, Argument::Value, DETOUR_LEN, Detour, SCRATCH};
use super::ptrace::{self, Stop};
use crate::proc;
use costscope_retain::Memory;
use costscope_wire::{Attempt, Chain, Filters};
use procfs_core::process::Status;

/// Why a process has no snapshot, or has not made some other call for us.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NoFork {
    Seccomp,
    /// The bytes that a snapshot could come to need, and those that are free.
    Memory(u64, u64),
    Uninherited,
    NoThread,
    NoRoom,
    /// A signal came just then. Another try is likely to work.
    Signalled,
    Failed(i32),
}

impl std::fmt::Display for NoFork {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let size = |bytes: u64| format!("{} MiB", bytes >> 20);
        match *self {
            Self::Seccomp => write!(out, "its seccomp filter might punish a fork"),
            Self::Memory(needed, free) => write!(
                out,
                "a fork could come to need {}, and only {} is free for it",
                size(needed),
                size(free)
            ),
            Self::Uninherited => {
                write!(out, "some of its memory would not pass to a fork unchanged")
            }
            Self::NoThread => write!(out, "none of its threads can be stopped to fork"),
            Self::NoRoom => write!(out, "its code has no unused room for the call of fork"),
            Self::Signalled => write!(out, "signals keep arriving"),
            Self::Failed(error) => {
                write!(out, "its fork failed: {}", std::io::Error::from_raw_os_error(error))
            }
        }
    }
}

/// What a thread's seccomp filters let through.
pub(super) struct Policy(Box<Filters>, Chain);

/// Whether a thread seems to have only the filters that everything in our container has. Those are
/// taken to allow our calls, as they are under `run`.
fn has_our_filters(tid: u32) -> bool {
    let facts = |task: &str| {
        let status = std::fs::read_to_string(format!("/proc/{task}/status")).ok()?;
        let count = status.lines().find(|it| it.starts_with("Seccomp_filters:"))?.to_owned();
        let group = std::fs::read(format!("/proc/{task}/cgroup")).ok()?;
        Some((count, group, std::fs::read_link(format!("/proc/{task}/ns/mnt")).ok()?))
    };
    let ours = facts("self");
    ours.is_some() && [tid, 1].iter().all(|it| facts(&it.to_string()) == ours)
}

impl Policy {
    /// A thread's filters, unless they are not known.
    pub fn filters(stop: &Stop) -> Option<Vec<Vec<u64>>> {
        match proc::read::<Status>(stop.tid, "status").ok()?.seccomp {
            None | Some(0) => Some(Vec::new()),
            Some(2) => stop.filters().or_else(|| has_our_filters(stop.tid).then(Vec::new)),
            _ => None,
        }
    }

    pub fn of(stop: &Stop) -> Self {
        let filters = Box::<Filters>::default();
        let chain = Self::filters(stop).map_or(Chain::UNKNOWN, |all| {
            all.into_iter().fold(Chain::EMPTY, |older, it| filters.add(older, it.into_iter()))
        });
        Self(filters, chain)
    }

    pub fn allows(&self, number: i64, pc: u64, arguments: [u64; 6]) -> bool {
        self.0.allow(
            self.1,
            &Attempt::new(number as usize, pc as usize, &arguments.map(|it| it as usize)),
        )
    }

    pub fn allows_all(&self, detour: &Detour) -> bool {
        detour.calls.iter().all(|it| self.allows(it.number, it.pc, it.arguments))
    }
}

pub(super) struct Helper<'a> {
    pub stop: &'a mut Stop,
    pub memory: &'a dyn Memory,
    /// The address of its detours.
    pub room: u64,
    /// Whether a signal that is pending already is to wait, so that frequent ones cannot keep us from our work.
    pub holds_signals: bool,
}

const GONE: NoFork = NoFork::Failed(libc::ESRCH);

impl Helper<'_> {
    /// Where the `data` of a detour lies.
    pub fn data_address(&self) -> u64 {
        self.room + 8
    }

    /// Has the thread make some calls with its signals blocked. `watch` sees each stop meanwhile.
    pub fn run(
        &mut self,
        add: impl FnOnce(&mut Detour),
        watch: impl FnMut(&Stop),
    ) -> Result<(), NoFork> {
        self.run_with(&[], None, add, watch)
    }

    /// As `run`. From its first call until the word at `waits` is 1, the thread runs with no stops.
    pub fn run_with(
        &mut self,
        data: &[u64],
        mut waits: Option<u64>,
        add: impl FnOnce(&mut Detour),
        mut watch: impl FnMut(&Stop),
    ) -> Result<(), NoFork> {
        let (original, tid) = (self.stop.general, self.stop.tid);
        let own_mask = self.holds_signals.then(|| self.stop.signal_mask()).flatten();
        let data = [&[own_mask.unwrap_or(u64::MAX)], data].concat();
        let (mut detour, how) =
            (Detour::new(self.room, original, &data), Value(libc::SIG_SETMASK as u64));
        let mask = own_mask.map_or(Argument::Stack(SCRATCH[0]), |_| Value(self.room));
        if own_mask.is_none() {
            detour.call(libc::SYS_rt_sigprocmask, &[how, Value(self.room), mask, Value(8)]);
        }
        let masked_from = detour.here();
        add(&mut detour);
        detour.call(libc::SYS_rt_sigprocmask, &[how, mask, Value(0), Value(8)]);
        let (end, detour) = (detour.here(), detour.finish().ok_or(NoFork::NoRoom)?);
        Policy::of(self.stop).allows_all(&detour).then_some(()).ok_or(NoFork::Seccomp)?;
        let mut unused = [0; DETOUR_LEN as usize];
        self.memory.read(self.room, &mut unused);
        detour.divert(self.stop).ok_or(NoFork::NoRoom)?;
        own_mask.inspect(|_| self.stop.block_signals());
        let outcome = loop {
            self.stop.clone().step();
            *self.stop = Stop::await_next(tid).ok_or(GONE)?;
            let is_unmasked =
                own_mask.is_none() && (detour.entry..masked_from).contains(&self.stop.general.rip);
            if self.stop.signal != 0 && is_unmasked {
                break Err(NoFork::Signalled);
            } else if self.stop.is_leaving_call() && self.stop.general.rip == end {
                // Only at a stop like the first one does the kernel restart the thread's own call.
                ptrace::interrupt(tid);
                self.stop.clone().go_on();
                *self.stop = Stop::await_next(tid).ok_or(GONE)?;
                break Ok(());
            } else if let Some(word) = waits.take_if(|_| self.stop.is_leaving_call()) {
                self.run_freely(word).ok_or(GONE)?;
            }
            watch(self.stop);
        };
        self.stop
            .set_registers(original)
            .and_then(|()| self.stop.write_bytes(self.room, &unused))
            .ok_or(GONE)?;
        outcome
    }

    fn run_freely(&mut self, waits: u64) -> Option<()> {
        let tid = self.stop.tid;
        if self.memory.word(waits)? != 1 {
            self.stop.clone().go_on();
            while self.memory.word(waits)? != 1 {
                Stop::poll(tid).into_iter().for_each(Stop::go_on);
                std::thread::sleep(std::time::Duration::from_micros(30));
            }
            ptrace::interrupt(tid);
            *self.stop = Stop::await_next(tid)?;
        }
        self.stop.write_bytes(waits, &[0; 8])
    }
}
