//! What all threads of the recorder share.

use super::scopes::ScopeTable;
use super::selection::Selector;
use super::table::ModuleTable;
use super::task_sites::TaskSiteTable;
use crate::arena::Arena;
use crate::caveats::CaveatSink;
use crate::options::Options;
use costscope_inspect::proc::CpuTime;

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
}

impl<'a> Context<'a> {
    pub fn new(options: &'a Options, arena: &'a Arena) -> Self {
        let (caveats, modules, scopes, task_sites) = Default::default();
        let selector = Selector::new(&options.selection, options.mode.mode());
        let charged_before = CpuTime::of_children();
        Self { options, arena, caveats, selector, modules, scopes, task_sites, charged_before }
    }
}
