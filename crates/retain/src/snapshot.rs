//! What a walk starts from.

use crate::Memory;
use costscope_binary::{Image, Machine, Registers, Unwound};
use costscope_model::{Bias, CallId, FileAddr, ProcessAddr, Retainer, naming};
use std::ops::Range;
use std::rc::Rc;

pub struct Snapshot<'a> {
    pub memory: &'a dyn Memory,
    /// The loaded modules, with the executable first.
    pub modules: Vec<Module>,
    /// The process's threads, oldest first.
    pub threads: Vec<Thread>,
    /// Memory outside modules and threads that may point to blocks.
    pub regions: Vec<Region>,
    /// What the program has mapped for itself, in order of address.
    pub mappings: Vec<Mapped>,
    /// Words that the kernel keeps for the program, and will give back to it.
    pub kernel_words: &'a [(Retainer, Vec<u64>)],
    pub stacks: &'a dyn AllocationStacks,
    /// How many threads have unknown registers, or were in the middle of `realloc`.
    pub threads_not_stopped: u32,
}

#[derive(Clone)]
pub struct Module {
    /// The module's file number in the recording.
    pub file: u32,
    pub image: Rc<Image>,
    pub bias: Bias,
    /// Whether this module is the profiler's own library, which holds no blocks.
    pub is_ours: bool,
}

#[derive(Default)]
pub struct Thread {
    pub name: String,
    pub registers: Registers,
    /// The contents of the thread's vector registers, as words.
    pub vector_words: Vec<u64>,
    /// Whether the thread is in a system call, when the red zone and vector registers are stale.
    pub is_waiting: bool,
    /// Whether the thread is in a `futex` call. In the profiler's own code, it then waits for the
    /// recorder.
    pub is_in_futex: bool,
    /// The block that the thread is about to free. Only the profiler's frames may have it by now.
    pub freeing: Option<u64>,
    /// Whether some of the thread's registers are unknown. Its frames may then be misread.
    pub is_incomplete: bool,
    /// The whole of the thread's own stack. The thread may be running on another.
    pub stack: Range<u64>,
    /// The mapping that the stack pointer lies in.
    pub running_on: Range<u64>,
    /// Where each module's thread-local storage starts, by the module's index.
    pub storage: Vec<Option<u64>>,
}

pub struct FoundFrame {
    /// The file's number, and its own address of the instruction that is running. Generated code has none.
    pub code: Option<(u32, FileAddr)>,
    /// Whether the frame was found by scanning, and not by the unwind tables.
    pub is_guess: bool,
}

pub struct Region {
    pub holder: Retainer,
    pub range: Range<u64>,
}

pub struct Mapped {
    pub range: Range<u64>,
    pub call: CallId,
    /// The root that the mapping is for the blocks which it points to.
    pub holder: Retainer,
}

/// One function on an allocating stack.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Level {
    pub file: u32,
    pub function: FileAddr,
    /// Where the function's call returns to. A tail call has no such address.
    pub site: Option<FileAddr>,
}

/// The cost-centre stacks that allocated the blocks.
pub trait AllocationStacks {
    /// The innermost functions on the stack, innermost first.
    fn levels(&self, call: CallId) -> Vec<Level>;
    /// The label of the cost centre to name as the allocator, past this many levels of wrappers.
    fn allocator(&self, call: CallId, wrappers: usize) -> String;
}

impl Module {
    /// Turns an address in the process into the file's own address, if it lies in this module.
    pub fn own_address(&self, address: ProcessAddr) -> Option<FileAddr> {
        Some(address.in_file(self.bias)).filter(|own| self.image.span.contains(&own.0))
    }

    /// Unwinds the frame that has these registers, and runs at one of the file's own addresses.
    pub fn unwind(
        &self,
        own: FileAddr,
        registers: &Registers,
        memory: &dyn Memory,
    ) -> Option<Unwound> {
        let read = &|address| memory.word(address);
        let machine = Machine { registers, read, ..Machine::at_rest(self.bias.0, None) };
        self.image.unwinder().step(own.0, &machine)
    }

    /// The name of the function or object at one of the file's own addresses, or else the file's
    /// name.
    pub fn label_at(&self, own: FileAddr) -> String {
        let symbols = self.image.symbols_at(own).iter().map(|symbol| symbol.name);
        let best = symbols.min_by_key(|name| (name.starts_with("__"), name.len()));
        best.map_or_else(|| format!("[{}]", self.image.name), naming::label)
    }
}

impl Snapshot<'_> {
    /// The module that an address lies in, and the file's own address there.
    pub fn locate(&self, address: ProcessAddr) -> Option<(&Module, FileAddr)> {
        self.modules.iter().find_map(|module| Some((module, module.own_address(address)?)))
    }
}
