//! What code inside a process can tell of a thread, and `ptrace` cannot.

use crate::ThreadState;
use costscope_binary::{PROGRAM_COUNTER, STACK_POINTER};
use costscope_retain::Memory;
use costscope_wire::Impatience;

pub trait ThreadHints: Sync {
    fn tid(&self) -> u32;
    fn thread_pointer(&self) -> u64;
    /// Whether the thread is inside `realloc`, when what the block holds would seem to have leaked.
    fn is_resizing(&self) -> bool;
    /// The block that the thread is about to free, while it waits for the profiler.
    fn freeing(&self) -> Option<u64>;
    fn impatience(&self) -> Impatience;
    fn latest_timed_wait(&self) -> TimedWait;
    /// Where the program's registers are, if code with this stack pointer is a profiler's own.
    fn saved_registers(&self, sp: u64) -> Option<SavedRegisters>;
}

/// Words in memory, one for each register, which the vector registers follow. The stack pointer is
/// 0 if nothing is saved, and otherwise leads to where the program goes on.
pub struct SavedRegisters {
    pub address: u64,
    /// The DWARF number of each word's register.
    pub numbers: &'static [usize],
}

/// A call of `epoll_wait`, `select` or `ppoll` with a timeout.
pub struct TimedWait {
    /// When the call is to end, by `CLOCK_MONOTONIC`.
    pub end_ns: u64,
    /// The address of the call's return address.
    pub slot: u64,
    pub return_address: u64,
}

impl SavedRegisters {
    /// Gives a thread's state the registers that the program has.
    pub fn load(self, memory: &dyn Memory, state: &mut ThreadState) -> Option<()> {
        const VECTOR_WORDS: usize = 32;
        let word = |index: usize| memory.word(self.address + 8 * index as u64);
        // The profiler waits only where the program makes a call, so what a call kills is stale.
        state.call = state.call.filter(|&call| call == libc::SYS_futex);
        (state.registers, state.waits_for_profiler) = (Default::default(), state.call.is_some());
        let mut registers = state.registers;
        for (index, &number) in self.numbers.iter().enumerate() {
            registers[number] = word(index);
        }
        let sp = registers[STACK_POINTER].filter(|&sp| sp != 0)?;
        registers[PROGRAM_COUNTER] = memory.word(sp);
        registers[STACK_POINTER] = Some(sp + 8);
        state.registers = registers;
        state.vector_words = (self.numbers.len()..).take(VECTOR_WORDS).filter_map(word).collect();
        Some(())
    }
}
