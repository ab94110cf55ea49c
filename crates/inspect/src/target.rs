//! What a survey of the heap is taken from.

use crate::ProcessMemory;
use crate::proc::{self, Mapping};
use costscope_binary::Registers;
use costscope_model::ProcessAddr;
use costscope_retain::{Blocks, Memory, Module};
use std::ops::Range;

/// A process at one moment.
pub trait Target {
    fn memory(&self) -> &dyn Memory;
    /// The mappings in order of address, unless the target is gone.
    fn mappings(&self) -> Option<Vec<Mapping>>;
    /// The threads, oldest first.
    fn threads(&self) -> &[ThreadState];
}

/// Whatever knows which memory a target has allocated.
pub trait BlockSource {
    fn blocks(&self, memory: &dyn Memory) -> Blocks;
    /// The anonymous memory that the program got from the kernel, and not from its allocator.
    fn own_mappings(&self, memory: &dyn Memory) -> Vec<OwnMapping>;
}

/// Memory outside the heap that may hold blocks.
pub enum OwnMapping {
    /// A result of `mmap`, with the return address of that call.
    Mapped { range: Range<u64>, caller: ProcessAddr },
    /// The argument of a thread that has yet to start.
    ThreadArgument(Range<u64>),
}

pub struct LoadedModule {
    pub module: Module,
    /// The address of the loader's `link_map` for the module.
    pub link_map: u64,
    /// Whether the module is an allocator, whose mappings hold no block alive.
    pub is_allocator: bool,
}

#[derive(Default)]
pub struct ThreadState {
    pub name: String,
    pub is_first: bool,
    pub thread_pointer: u64,
    pub registers: Registers,
    pub vector_words: Vec<u64>,
    /// The number of the system call that the thread is in.
    pub call: Option<i64>,
    /// Whether all that the thread holds can be found.
    pub is_complete: bool,
}

/// A process whose memory stands still: a fork of the program that never runs.
pub struct FrozenProcess<'a> {
    pub memory: ProcessMemory<'a>,
    /// The program's threads as they were at the fork.
    pub threads: &'a [ThreadState],
}

impl Target for FrozenProcess<'_> {
    fn memory(&self) -> &dyn Memory {
        &self.memory
    }

    fn mappings(&self) -> Option<Vec<Mapping>> {
        proc::mappings(self.memory.pid).ok()
    }

    fn threads(&self) -> &[ThreadState] {
        self.threads
    }
}
