//! What all threads of the recorder share.

use super::scopes::ScopeTable;
use super::selection::Selector;
use super::table::ModuleTable;
use super::task_sites::TaskSiteTable;
use crate::arena::Arena;
use crate::caveats::CaveatSink;
use crate::options::Options;
use costscope_inspect::proc::CpuTime;
use costscope_model::BinaryId;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

pub struct Context<'a> {
    pub options: &'a Options,
    pub arena: &'a Arena,
    pub caveats: CaveatSink,
    pub selector: Selector<'a>,
    pub modules: ModuleTable,
    pub scopes: ScopeTable,
    pub task_sites: TaskSiteTable,
    /// The CPU time of this process's children before the program was one.
    pub charged_before: CpuTime,
    /// The id of the module whose debug info is being read, if it is one.
    reading: AtomicU32,
}

impl<'a> Context<'a> {
    pub fn new(options: &'a Options, arena: &'a Arena) -> Self {
        let (caveats, modules, scopes, task_sites) = Default::default();
        let selector = Selector::new(&options.selection, options.mode.mode());
        let charged_before = CpuTime::of_children();
        Self {
            options,
            arena,
            caveats,
            selector,
            modules,
            scopes,
            task_sites,
            charged_before,
            reading: u32::MAX.into(),
        }
    }

    pub fn set_reading(&self, binary: Option<BinaryId>) {
        self.reading.store(binary.map_or(u32::MAX, |it| it.0), Relaxed);
    }

    /// The name of the module whose debug info is being read.
    pub fn reading(&self) -> Option<String> {
        Some(self.modules.get(BinaryId(self.reading.load(Relaxed)))?.file.name.clone())
    }
}
