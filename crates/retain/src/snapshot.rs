//! What a walk starts from.

use crate::Memory;
use costscope_binary::{Image, Registers};
use costscope_model::{CallId, Retainer, naming};
use std::ops::Range;
use std::rc::Rc;

pub struct Snapshot<'a> {
    pub memory: &'a dyn Memory,
    /// The executable comes first.
    pub modules: Vec<Module>,
    /// Oldest first.
    pub threads: Vec<Thread>,
    /// Other memory that may hold blocks.
    pub regions: Vec<Region>,
    pub stacks: &'a dyn AllocationStacks,
    /// The threads whose registers are unknown, or that were in the middle of `realloc`.
    pub threads_not_stopped: u32,
}

#[derive(Clone)]
pub struct Module {
    /// Its number in the recording.
    pub file: u32,
    pub image: Rc<Image>,
    pub bias: u64,
    /// The profiler's own library, which holds nothing.
    pub is_ours: bool,
}

#[derive(Default)]
pub struct Thread {
    pub name: String,
    pub registers: Registers,
    /// The words of its vector registers.
    pub vector_words: Vec<u64>,
    /// Whether it is in a system call, when the red zone and vector registers are stale.
    pub is_waiting: bool,
    /// Whether that call is `futex`. In the profiler's own code, it then waits for the recorder.
    pub is_in_futex: bool,
    /// All of its own stack. It may be running on another.
    pub stack: Range<u64>,
    /// The mapping that the stack pointer lies in.
    pub running_on: Range<u64>,
    /// Where each module's thread-local storage starts, by the module's index.
    pub storage: Vec<Option<u64>>,
}

pub struct Region {
    pub holder: Retainer,
    pub range: Range<u64>,
}

/// The cost-centre stacks that allocated the blocks.
pub trait AllocationStacks {
    /// Each function's file number and address there, innermost first.
    fn functions(&self, call: CallId) -> Vec<(u32, u64)>;
    /// The label of the cost centre to name as the allocator.
    fn allocator(&self, call: CallId) -> String;
}

impl Module {
    /// The file's own address for one in the process, if that lies in this module.
    pub fn own_address(&self, address: u64) -> Option<u64> {
        Some(address.wrapping_sub(self.bias)).filter(|own| self.image.span.contains(own))
    }

    /// The name of the function or object at one of the file's own addresses, or else the file's.
    pub fn label_at(&self, own: u64) -> String {
        let symbols = self.image.symbols_at(own).iter().map(|symbol| symbol.name);
        let best = symbols.min_by_key(|name| (name.starts_with("__"), name.len()));
        best.map_or_else(|| format!("[{}]", self.image.name), naming::label)
    }
}

impl Snapshot<'_> {
    /// The module that an address lies in, and the file's own address there.
    pub fn locate(&self, address: u64) -> Option<(&Module, u64)> {
        self.modules.iter().find_map(|module| Some((module, module.own_address(address)?)))
    }
}
