//! The module table: every file that the program has loaded, with its analysis.

use costscope_binary::{Analysis, BinaryFile, Functions};
use costscope_model::{BinaryId, CodeAddress, FileAddr};
use costscope_wire::plan::KEY_STEP;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub struct Module {
    pub file: BinaryFile,
    pub analysis: Analysis,
}

impl Module {
    pub fn functions(&self) -> &Functions {
        &self.analysis.functions
    }

    /// The places that return addresses in the module's cost centres can have.
    fn places(&self) -> Range<u32> {
        let Analysis { plan, functions, span, .. } = &self.analysis;
        let last = functions.all.last().filter(|_| !plan.counted.is_empty());
        let len = last.map_or(0, |last| (last.end() - span.start + 1) as u32);
        plan.header.first_place..plan.header.first_place.saturating_add(len)
    }

    pub fn place_of(&self, FileAddr(address): FileAddr) -> Option<u32> {
        let offset = u32::try_from(address.checked_sub(self.analysis.span.start)?).ok()?;
        self.places().start.checked_add(offset).filter(|it| self.places().contains(it))
    }

    /// The key by which the runtime's nodes name the function at this index.
    pub fn key(&self, index: usize) -> u32 {
        self.analysis.plan.header.first_key + index as u32 * KEY_STEP
    }
}

/// A module's position is its [`BinaryId`]. Modules are only ever added.
#[derive(Default)]
pub struct ModuleTable(Mutex<Vec<Arc<Module>>>);

impl ModuleTable {
    fn lock(&self) -> MutexGuard<'_, Vec<Arc<Module>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, id: BinaryId) -> Option<Arc<Module>> {
        self.lock().get(id.index()).cloned()
    }

    /// The modules from position `first` on.
    pub fn from(&self, first: usize) -> Vec<Arc<Module>> {
        self.lock()[first..].to_vec()
    }

    /// The next module's id, and the first of enough keys for its functions.
    pub(super) fn next_numbers(&self, functions: usize) -> io::Result<(BinaryId, u32)> {
        let modules = self.lock();
        let first_key =
            modules.last().map_or(KEY_STEP, |last| last.key(last.functions().all.len()));
        if first_key as usize + functions * KEY_STEP as usize > i32::MAX as usize {
            return Err(io::Error::other(
                "the recording has reached its limit of 268 million functions",
            ));
        }
        Ok((BinaryId(modules.len() as u32), first_key))
    }

    /// The first [place](costscope_wire::Node::place) of the next module. Past 4 GiB of code, calls have none.
    pub(super) fn next_place(&self) -> u32 {
        self.lock().last().map_or(1, |last| last.places().end)
    }

    pub(super) fn push(&self, module: Module) {
        self.lock().push(Arc::new(module));
    }
}

/// One thread's copy of the table, which takes the lock only for a module that it has not seen.
pub struct ModuleView<'a> {
    table: &'a ModuleTable,
    known: Vec<Arc<Module>>,
}

impl<'a> ModuleView<'a> {
    pub fn new(table: &'a ModuleTable) -> Self {
        Self { table, known: Vec::new() }
    }

    /// Catches up with the table, and returns the modules that are new.
    pub fn refresh(&mut self) -> &[Arc<Module>] {
        let first = self.known.len();
        self.known.extend(self.table.from(first));
        &self.known[first..]
    }

    /// A module that the last refresh has seen.
    pub fn known(&self, id: BinaryId) -> Option<&Module> {
        self.known.get(id.index()).map(|module| &**module)
    }

    pub fn get(&mut self, id: BinaryId) -> Option<&Module> {
        if id.index() >= self.known.len() {
            self.refresh();
        }
        self.known(id)
    }

    /// The address that a node's place stands for.
    pub fn code_at(&mut self, place: u32) -> Option<CodeAddress> {
        if self.known.last().is_none_or(|last| last.places().end <= place) {
            self.refresh();
        }
        let id = self.known.partition_point(|module| module.places().end <= place);
        let module = self.known.get(id)?;
        let offset = place.checked_sub(module.places().start)?;
        Some(CodeAddress {
            binary: BinaryId(id as u32),
            address: FileAddr(module.analysis.span.start + u64::from(offset)),
        })
    }

    /// The module and index of the function that has this key.
    pub fn function_with_key(&mut self, key: u32) -> Option<(BinaryId, usize)> {
        let find = |modules: &[Arc<Module>]| {
            let id = modules.partition_point(|module| module.key(0) <= key).checked_sub(1)?;
            let index = ((key - modules[id].key(0)) / KEY_STEP) as usize;
            (index < modules[id].functions().all.len()).then_some((BinaryId(id as u32), index))
        };
        find(&self.known).or_else(|| {
            self.refresh();
            find(&self.known)
        })
    }
}
