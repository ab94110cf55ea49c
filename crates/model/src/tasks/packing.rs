//! Steps as bytes, about five each, in memory as in a recording. See docs/recording-format.md.

use super::{Access, Action, Amount, Spawn, Step, Work};
use crate::{EventId, LockId, TaskId, TaskSiteId};
use prost::encoding::{decode_varint, encode_varint};

/// The code that, in a log, names the task whose steps follow, and in a graph leads to where a
/// task's steps go on.
pub(super) const BREAK: u8 = 0;
const TIME: u8 = 1;
const TIME_AND_HEAP: u8 = 2;
const COUNTS: u8 = 3;
const PLAIN_SPARK: u8 = 4;
const SPAWN: u8 = 5;
const JOIN: u8 = 6;
const LOCK: u8 = 7;
const LOCK_SHARED: u8 = 8;
const UNLOCK: u8 = 9;
const SIGNAL: u8 = 10;
const WAIT: u8 = 11;
const NEEDS: u8 = 12;
const SLEEP: u8 = 13;
const END: u8 = 14;

const MANDATORY: u64 = 1;
const LOCAL: u64 = 2;

fn put(bytes: &mut Vec<u8>, number: u64) {
    encode_varint(number, bytes);
}

#[inline(always)]
fn take(bytes: &mut &[u8]) -> Option<u64> {
    decode_varint(bytes).ok()
}

#[inline(always)]
fn take_id(bytes: &mut &[u8]) -> Option<u32> {
    take(bytes)?.try_into().ok()
}

fn pack(bytes: &mut Vec<u8>, Step { site, action }: Step) {
    let mut row = |code: u8, numbers: &[u64]| {
        bytes.push(code);
        put(bytes, site.0.into());
        numbers.iter().for_each(|&number| put(bytes, number));
    };
    match action {
        Action::Work(Work { amount, allocations, bytes }) => match amount {
            Amount::Time(ns) if allocations == 0 && bytes == 0 => row(TIME, &[ns]),
            Amount::Time(ns) => row(TIME_AND_HEAP, &[ns, allocations, bytes]),
            Amount::Counts(counts) => row(COUNTS, &[&counts[..], &[allocations, bytes]].concat()),
        },
        Action::Spawn(it) if it == Spawn::spark(it.task) => row(PLAIN_SPARK, &[it.task.0.into()]),
        Action::Spawn(it) => {
            let marks = u64::from(it.is_mandatory) * MANDATORY + u64::from(it.is_local) * LOCAL;
            let processor = it.processor.map_or(0, |number| u64::from(number) + 1);
            row(SPAWN, &[it.task.0.into(), marks, it.priority.into(), it.data_bytes, processor]);
        }
        Action::Join(task) => row(JOIN, &[task.0.into()]),
        Action::Lock(lock, Access::Exclusive) => row(LOCK, &[lock.0.into()]),
        Action::Lock(lock, Access::Shared) => row(LOCK_SHARED, &[lock.0.into()]),
        Action::Unlock(lock) => row(UNLOCK, &[lock.0.into()]),
        Action::Signal(event) => row(SIGNAL, &[event.0.into()]),
        Action::Wait(event) => row(WAIT, &[event.0.into()]),
        Action::Needs(event) => row(NEEDS, &[event.0.into()]),
        Action::Sleep(ns) => row(SLEEP, &[ns]),
        Action::End => row(END, &[]),
    }
}

#[inline(always)]
pub(super) fn unpack(bytes: &mut &[u8]) -> Option<Step> {
    let code = *bytes.split_off_first()?;
    let site = TaskSiteId(take_id(bytes)?);
    let with_heap = |amount, bytes: &mut &[u8]| {
        Some(Action::Work(Work { amount, allocations: take(bytes)?, bytes: take(bytes)? }))
    };
    let action = match code {
        TIME => Action::Work(Work::time(take(bytes)?)),
        TIME_AND_HEAP => with_heap(Amount::Time(take(bytes)?), bytes)?,
        COUNTS => {
            let counts = [take(bytes)?, take(bytes)?, take(bytes)?, take(bytes)?, take(bytes)?];
            with_heap(Amount::Counts(counts), bytes)?
        }
        PLAIN_SPARK => Action::Spawn(Spawn::spark(TaskId(take_id(bytes)?))),
        SPAWN => {
            let (task, marks) = (TaskId(take_id(bytes)?), take(bytes)?);
            Action::Spawn(Spawn {
                task,
                is_mandatory: marks & MANDATORY != 0,
                is_local: marks & LOCAL != 0,
                priority: take_id(bytes)?,
                data_bytes: take(bytes)?,
                processor: take(bytes)?.checked_sub(1).map(u32::try_from).transpose().ok()?,
            })
        }
        JOIN => Action::Join(TaskId(take_id(bytes)?)),
        LOCK => Action::Lock(LockId(take_id(bytes)?), Access::Exclusive),
        LOCK_SHARED => Action::Lock(LockId(take_id(bytes)?), Access::Shared),
        UNLOCK => Action::Unlock(LockId(take_id(bytes)?)),
        SIGNAL => Action::Signal(EventId(take_id(bytes)?)),
        WAIT => Action::Wait(EventId(take_id(bytes)?)),
        NEEDS => Action::Needs(EventId(take_id(bytes)?)),
        SLEEP => Action::Sleep(take(bytes)?),
        END => Action::End,
        _ => return None,
    };
    Some(Step { site, action })
}

/// Steps to append to tasks. Tasks may take turns in any order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StepLog {
    bytes: Vec<u8>,
    current: Option<TaskId>,
}

impl StepLog {
    pub fn push(&mut self, task: TaskId, site: TaskSiteId, action: Action) {
        if self.current.replace(task) != Some(task) {
            self.bytes.push(BREAK);
            put(&mut self.bytes, task.0.into());
        }
        pack(&mut self.bytes, Step { site, action });
    }

    /// A log of packed steps. The bytes are checked when the log is added to a graph.
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self { bytes, current: None }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Shows each step, and after each stretch of one task's steps its bytes. Fails if malformed.
    #[inline]
    pub(super) fn visit(
        &self,
        mut step: impl FnMut(Step),
        mut stretch: impl FnMut(TaskId, &[u8]),
    ) -> Option<()> {
        let mut rest = &self.bytes[..];
        while let Some(&code) = rest.split_off_first() {
            let task = TaskId(take_id(&mut rest).filter(|_| code == BREAK)?);
            let start = rest;
            while rest.first().is_some_and(|&code| code != BREAK) {
                step(unpack(&mut rest)?);
            }
            stretch(task, &start[..start.len() - rest.len()]);
        }
        Some(())
    }
}
