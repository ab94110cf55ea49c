//! What all threads of the recorder share.

use super::scopes::ScopeTable;
use super::selection::Selector;
use super::table::ModuleTable;
use super::task_sites::TaskSiteTable;
use crate::arena::{Arena, ArenaOffset};
use crate::caveats::CaveatSink;
use crate::options::Options;
use costscope_binary::Identity;
use costscope_inspect::proc::CpuTime;
use costscope_model::BinaryId;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, OnceLock};

pub struct Context<'a> {
    pub options: &'a Options,
    pub arena: &'a Arena,
    pub caveats: CaveatSink,
    pub selector: Selector<'a>,
    pub modules: ModuleTable,
    pub scopes: ScopeTable,
    pub task_sites: TaskSiteTable,
    /// The process that was started or attached to.
    pub first_pid: OnceLock<u32>,
    /// The CPU time of this process's children before the program was one.
    pub charged_before: CpuTime,
    /// The CPU time that a process has used while we were attached.
    pub charged: OnceLock<CpuTime>,
    /// Set once an attach is to take no more timed censuses.
    pub is_leaving: AtomicBool,
    /// The modules that were planned before an attach, until the runtime asks for them.
    pub prepared: Mutex<Vec<Prepared>>,
    /// The ids of the processes that have had the runtime since an attach.
    pub processes: Mutex<Vec<u32>>,
    /// The id of the module whose debug info is being read, if it is one.
    pub reading: AtomicU32,
}

pub struct Prepared {
    pub span: Range<u64>,
    pub identity: Identity,
    pub plan: ArenaOffset,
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
            first_pid: options.attach.map_or_else(OnceLock::new, |it| it.pid.into()),
            charged_before,
            charged: OnceLock::new(),
            is_leaving: false.into(),
            prepared: Mutex::default(),
            processes: Mutex::default(),
            reading: u32::MAX.into(),
        }
    }

    pub fn take_processes(&self) -> Vec<u32> {
        self.processes.lock().map(|mut it| std::mem::take(&mut *it)).unwrap_or_default()
    }

    pub fn set_reading(&self, binary: Option<BinaryId>) {
        self.reading.store(binary.map_or(u32::MAX, |it| it.0), Relaxed);
    }

    /// The name of the module whose debug info is being read.
    pub fn reading(&self) -> Option<String> {
        Some(self.modules.get(BinaryId(self.reading.load(Relaxed)))?.file.name.clone())
    }
}
