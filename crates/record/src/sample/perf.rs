//! Samples from perf events. The kernel copies each stack, and no thread is stopped.

use super::event::{self, Event, Source};
use super::ring::{Attributes, Ring, Settings, Timer};
use crate::arena::monotonic_ns;
use crate::stacks::{Files, Task};
use costscope_binary::Registers;
use costscope_inspect::proc;
use rustc_hash::FxHashSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

pub struct Perf {
    attributes: Attributes,
    pub has_kernel: bool,
    /// Each processor's number, and its ring.
    rings: Vec<(usize, Ring)>,
    timers: Vec<Timer>,
    files: Files,
    processes: FxHashSet<u32>,
    /// Events that are too young to be in order, as each ring is read at another moment.
    pending: Vec<(u64, Event)>,
}

fn word(body: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*body.get(at..)?.first_chunk()?))
}

fn halves(body: &[u8], at: usize) -> Option<[u32; 2]> {
    word(body, at).map(|it| [it as u32, (it >> 32) as u32])
}

fn text(body: &[u8], at: usize) -> Option<&OsStr> {
    body.get(at..)?.split(|&it| it == 0).next().map(OsStr::from_bytes)
}

fn sample(body: &[u8]) -> Option<(u64, Event)> {
    /// Where a sample has each of DWARF's registers.
    const ORDER: [usize; 17] = [0, 3, 2, 1, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16, 8];
    const ABI_64: u64 = 2;
    const STACK: usize = 24 + 8 * ORDER.len();
    let ([pid, tid], time) = (halves(body, 0)?, word(body, 8)?);
    (word(body, 16)? == ABI_64).then_some(())?;
    let registers: Registers = ORDER.map(|it| word(body, 24 + 8 * it));
    let room = word(body, STACK)? as usize;
    let stack = body
        .get(STACK + 8..)?
        .get(..word(body, STACK + 8 + room).unwrap_or(0).min(room as u64) as usize)?;
    Some((
        time,
        Event::Sample {
            task: Task { pid, tid },
            ticks: 1,
            registers: registers.into(),
            stack: stack.into(),
            is_stack_whole: stack.len() < room,
        },
    ))
}

/// The events of one record. All but a sample end with their time.
fn events(kind: u32, flags: u16, body: &[u8], files: &mut Files) -> Option<Vec<(u64, Event)>> {
    const IS_EXEC: u16 = 1 << 13;
    let ([pid, second], time) = (halves(body, 0)?, word(body, body.len() - 8)?);
    let events = match kind {
        2 => vec![Event::Lost(word(body, 8)?)],
        3 => {
            let name = text(body, 8)?.to_string_lossy().into_owned();
            let began = (flags & IS_EXEC != 0).then(|| match event::began(pid) {
                // The process may have gone, or gone on to yet another program.
                Event::Began { parent, .. } if proc::stat(pid).is_none_or(|it| it.comm != name) => {
                    Event::Began { pid, parent, command: vec![name.clone()] }
                }
                began => began,
            });
            began.into_iter().chain([Event::Named(Task { pid, tid: second }, name)]).collect()
        }
        4 => vec![Event::Ended(Task { pid, tid: halves(body, 8)?[0] })],
        7 => {
            let [tid, parent] = halves(body, 8)?;
            vec![Event::Started {
                task: Task { pid, tid },
                parent: Task { pid: second, tid: parent },
            }]
        }
        9 => return Some(vec![sample(body)?]),
        10 => {
            let [start, len, offset, inode] = [8, 16, 24, 40].map(|it| word(body, it));
            vec![Event::Mapped(
                pid,
                files.mapped(
                    pid,
                    start?..start?.checked_add(len?)?,
                    (text(body, 64)?.as_ref(), inode?),
                    offset?,
                ),
            )]
        }
        _ => return None,
    };
    Some(events.into_iter().map(|it| (time, it)).collect())
}

impl Perf {
    /// Follows one thread with the largest rings that are allowed.
    fn open(tid: u32, period: Duration, from_exec: bool, files: Files) -> io::Result<Self> {
        const LEAST_RING: usize = 256 << 10;
        const ALL_RINGS: usize = 16 << 20;
        let online = std::fs::read_to_string("/sys/devices/system/cpu/possible").ok();
        let last =
            online.and_then(|it| it.trim().rsplit([',', '-']).next()?.parse().ok()).unwrap_or(1023);
        let (mut has_kernel, mut len) = (
            true,
            (ALL_RINGS / (last + 1usize).next_power_of_two()).clamp(2 * LEAST_RING, 4 << 20),
        );
        loop {
            let stack_len = (len / 16).min(63 << 10) as u32;
            let attributes = Attributes::new(&Settings {
                period_ns: period.as_nanos() as u64,
                stack_len,
                has_kernel,
                from_exec,
            });
            let is_online = |it: &(usize, io::Result<Timer>)| {
                it.0 == 0
                    || !matches!(&it.1, Err(it) if [Some(libc::ENODEV), Some(libc::EINVAL)].contains(&it.raw_os_error()))
            };
            let timers =
                (0..=last).map(|it| (it, Timer::open(&attributes, tid, it))).filter(is_online);
            let timers = match timers
                .map(|(processor, timer)| Ok((processor, timer?)))
                .collect::<io::Result<Vec<_>>>()
            {
                Err(_) if std::mem::take(&mut has_kernel) => continue,
                timers => timers?,
            };
            match timers
                .iter()
                .map(|(processor, timer)| Ok((*processor, Ring::new(timer, len)?)))
                .collect()
            {
                Err(_) if len > LEAST_RING => len /= 2,
                rings => {
                    let (timers, (processes, pending)) =
                        (timers.into_iter().map(|it| it.1).collect(), Default::default());
                    let rings: io::Result<_> = rings;
                    return Ok(Self {
                        attributes,
                        has_kernel,
                        rings: rings?,
                        timers,
                        files,
                        processes,
                        pending,
                    });
                }
            }
        }
    }

    fn follow(&mut self, tid: u32) -> io::Result<()> {
        for (processor, ring) in &self.rings {
            match Timer::open(&self.attributes, tid, *processor) {
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => break,
                timer => self.timers.push(timer.and_then(|it| it.write_to(ring).map(|()| it))?),
            }
        }
        Ok(())
    }

    /// Follows a process from its next `exec` on.
    pub fn from_exec(pid: u32, period: Duration, files: Files) -> io::Result<Self> {
        Ok(Self { processes: [pid].into_iter().collect(), ..Self::open(pid, period, true, files)? })
    }

    pub fn attach(pid: u32, period: Duration, files: Files) -> io::Result<Self> {
        let (first, _) = proc::memory(pid).ok_or(io::ErrorKind::NotFound)?;
        let (mut perf, mut followed) =
            (Self::open(first, period, false, files)?, FxHashSet::from_iter([first]));
        // A thread that a followed one has started is followed too, and must not be twice.
        for _ in 0..2 {
            let threads = proc::threads(pid);
            perf.read_rings();
            followed.extend(perf.pending.iter().filter_map(|it| {
                if let Event::Started { task, .. } = it.1 { Some(task.tid) } else { None }
            }));
            threads
                .into_iter()
                .filter(|&tid| followed.insert(tid))
                .try_for_each(|tid| perf.follow(tid))?;
        }
        let mapped = perf.files.already_mapped(pid, proc::mappings(first)?.iter());
        let names = followed.into_iter().filter_map(|tid| event::named(Task { pid, tid }));
        perf.pending.splice(
            ..0,
            [event::began(pid)]
                .into_iter()
                .chain(mapped.into_iter().map(|it| Event::Mapped(pid, it)))
                .chain(names)
                .map(|it| (0, it)),
        );
        perf.processes.insert(pid);
        Ok(perf)
    }

    fn read_rings(&mut self) {
        let first = self.pending.len();
        for (_, ring) in &mut self.rings {
            ring.drain(|kind, flags, body| {
                self.pending
                    .extend(events(kind, flags, body, &mut self.files).into_iter().flatten())
            });
        }
        let started = self.pending[first..].iter().filter_map(|it| {
            if let Event::Started { task, .. } = it.1 { Some(task.pid) } else { None }
        });
        self.processes.extend(started);
    }
}

impl Source for Perf {
    fn take(&mut self, is_last: bool) -> Vec<(u64, Event)> {
        const EVERY: Duration = Duration::from_millis(8);
        std::thread::sleep(if is_last { Duration::ZERO } else { EVERY });
        let settled = if is_last { u64::MAX } else { monotonic_ns() };
        self.read_rings();
        self.pending.sort_by_key(|it| it.0);
        self.pending.drain(..self.pending.partition_point(|it| it.0 < settled)).collect()
    }

    fn has_processes(&mut self) -> bool {
        self.processes.retain(|&pid| proc::is_running(pid));
        self.read_rings();
        !self.processes.is_empty()
    }

    fn cpu_ns(&self) -> u64 {
        self.timers.iter().map(Timer::cpu_ns).sum()
    }
}
