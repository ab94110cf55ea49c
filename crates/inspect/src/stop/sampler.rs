//! Samples a thread's registers and stack by stopping it, for where perf events are forbidden.

use super::rooms::rooms;
use super::{Code, Pause, SEIZING};
use crate::proc::Mapping;
use crate::{Obstacle, ProcessMemory, Refusal};
use costscope_binary::{Registers, STACK_POINTER};
use costscope_retain::Memory;
use rustc_hash::FxHashMap;
use std::sync::PoisonError;

pub struct Sampler {
    pid: u32,
    memory: ProcessMemory<'static>,
    code: Code,
    /// An address in the program that the process ran at first.
    landmark: u64,
    /// By thread, the rooms of the detours that finish its transfers.
    rooms: FxHashMap<u32, Vec<u64>>,
}

impl Sampler {
    /// `tid` is any thread that is alive.
    pub fn new(pid: u32, tid: u32, mappings: &[Mapping]) -> Result<Self, Refusal> {
        let memory = ProcessMemory::open(tid, &crate::memory::NEVER)
            .map_err(|_| Refusal::of_reading(tid))?;
        let landmark = crate::proc::landmark(mappings).unwrap_or(0);
        Ok(Self {
            pid,
            code: Code::of(&memory, mappings),
            memory,
            landmark,
            rooms: FxHashMap::default(),
        })
    }

    /// Whether the process still runs the same program.
    pub fn is_current(&self) -> bool {
        self.memory.has_lasted(self.landmark)
    }

    /// A thread's registers and up to `len` bytes of its stack, unless it has ended or may not be disturbed.
    pub fn sample(
        &mut self,
        tid: u32,
        len: usize,
    ) -> Result<Option<(Registers, Vec<u8>)>, Refusal> {
        // A stop may cut a transfer short, which must then find room for its detour.
        if !self.rooms.is_empty() && rooms(&self.code.paddings, &self.memory, &[None]).is_empty() {
            return Ok(None);
        }
        let (mut stack, mut own_rooms) =
            (vec![0; len], self.rooms.remove(&tid).unwrap_or_default());
        let _seizing = SEIZING.lock().unwrap_or_else(PoisonError::into_inner);
        let mut pause = Pause::of_thread(self.pid, tid, &self.memory, &self.code, &mut own_rooms);
        self.rooms.extend((!own_rooms.is_empty()).then_some((tid, own_rooms)));
        let thread = pause.threads.pop();
        let sp = thread.as_ref().and_then(|it| it.registers[STACK_POINTER]);
        let len = sp.map_or(0, |sp| self.memory.read(sp, &mut stack));
        pause.release();
        stack.truncate(len);
        match thread {
            Some(crate::ThreadState { obstacle: Some(Obstacle::Refused(why)), .. }) => Err(why),
            thread => Ok(thread.filter(|it| it.obstacle.is_none()).map(|it| (it.registers, stack))),
        }
    }
}
