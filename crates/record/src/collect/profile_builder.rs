//! The profile builder: the ids of centres and stacks across all threads, and the rows
//! that have been added since the last checkpoint.

use super::checkpoint::{CentreKey, Checkpoint};
use crate::modules::{Module, ModuleTable, ModuleView, Scope, ScopeTable};
use costscope_model::recursion::{Cutter, StackTable};
use costscope_model::{
    BinaryId, Call, CallId, CallSiteId, CentreId, CodeAddress, Counts, FileAddr, HeapUpdate, Mark,
    Process, ProcessId, Thread, ThreadId, Tick, TickSite, Trace, Update,
};
use costscope_wire::{IN_HOST, IN_NO_FILE, IN_RUNTIME, IN_STUBS, scope_key};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A stack, and the site from which its top centre has called code that is no cost centre.
#[derive(Clone, Copy)]
pub struct Spot {
    pub call: CallId,
    pub site: CallSiteId,
}

/// A call, for a thread that has none of the profile's other tables.
#[derive(Clone, Copy)]
pub struct CallRow {
    pub parent: CallId,
    pub centre: CentreKey,
    pub site: Option<CodeAddress>,
}

struct CentreTotals {
    centre: CentreKey,
    is_allocation_shim: bool,
    entries: u64,
}

pub struct ProfileBuilder<'a> {
    modules: ModuleView<'a>,
    scopes: &'a ScopeTable,
    centres: Vec<CentreTotals>,
    centre_ids: FxHashMap<CentreKey, CentreId>,
    /// The centre of each function, by key. Each new node asks, and this table is small enough to stay in the cache.
    function_centres: FxHashMap<u32, CentreId>,
    calls: Vec<Call>,
    call_ids: FxHashMap<Call, CallId>,
    /// The id of each call site, by its place.
    site_ids: FxHashMap<u32, CallSiteId>,
    sites: Vec<CodeAddress>,
    /// Whole stacks, by the stack that a thread hangs under and a stack within the thread.
    joined: FxHashMap<(CallId, CallId), CallId>,
    cutter: Cutter<CallId, CentreId>,
    /// Whether any call leads back to `MAIN`.
    has_deferred_work: bool,
    processes: u32,
    threads: u32,
    pending: Update,
    pending_centres: Vec<CentreKey>,
    /// How many of the pending counts were left when they were last summed.
    summed_counts: usize,
}

impl<'a> ProfileBuilder<'a> {
    pub fn new(modules: &'a ModuleTable, scopes: &'a ScopeTable) -> Self {
        Self {
            modules: ModuleView::new(modules),
            scopes,
            centres: vec![CentreTotals {
                centre: CentreKey::Main,
                is_allocation_shim: false,
                entries: 0,
            }],
            centre_ids: FxHashMap::from_iter([(CentreKey::Main, CentreId::MAIN)]),
            calls: vec![Call::new(CallId::ROOT, CentreId::MAIN)],
            site_ids: FxHashMap::default(),
            sites: Vec::new(),
            function_centres: FxHashMap::default(),
            call_ids: FxHashMap::default(),
            joined: FxHashMap::default(),
            cutter: Cutter::default(),
            has_deferred_work: false,
            processes: 0,
            threads: 0,
            pending: Update::default(),
            pending_centres: Vec::new(),
            summed_counts: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.processes == 0
    }

    pub fn add_process(&mut self, process: Process) -> ProcessId {
        self.pending.processes.push(process);
        self.processes += 1;
        ProcessId(self.processes - 1)
    }

    pub fn add_thread(&mut self, thread: Thread) -> ThreadId {
        self.pending.threads.push(thread);
        self.threads += 1;
        ThreadId(self.threads - 1)
    }

    pub fn rename(&mut self, thread: ThreadId, name: String) {
        self.pending.renamed.push((thread, name));
    }

    pub fn add_mark(&mut self, mark: Mark) {
        self.pending.marks.push(mark);
    }

    pub fn scope(&self, key: u32) -> Option<Arc<Scope>> {
        self.scopes.get(key)
    }

    pub fn module(&mut self, binary: BinaryId) -> Option<&Module> {
        self.modules.get(binary)
    }

    pub fn centre(&mut self, centre: CentreKey) -> CentreId {
        *self.centre_ids.entry(centre).or_insert_with(|| {
            let is_allocation_shim = matches!(centre, CentreKey::Function(binary, index) if self.modules.known(binary).is_some_and(|it| it.analysis.allocation_shims.contains(&index)));
            self.centres.push(CentreTotals { centre, is_allocation_shim, entries: 0 });
            self.pending_centres.push(centre);
            CentreId(self.centres.len() as u32 - 1)
        })
    }

    fn child(&mut self, parent: CallId, centre: CentreKey) -> CallId {
        let centre = self.centre(centre);
        self.call_id(Call::new(parent, centre))
    }

    fn call_id(&mut self, call: Call) -> CallId {
        *self.call_ids.entry(call).or_insert_with(|| {
            self.calls.push(call);
            self.pending.calls.push(call);
            CallId(self.calls.len() as u32 - 1)
        })
    }

    /// The call that a node with this key and place counts, if the key is a real one.
    pub fn node_call(&mut self, parent: CallId, key: u32, place: u32) -> Option<CallId> {
        match key {
            _ if self.centre_of(parent).centre == CentreKey::Overhead => Some(parent),
            scope_key::RESUMED => Some(parent),
            scope_key::OVERHEAD => Some(self.child(CallId::ROOT, CentreKey::Overhead)),
            scope_key::MAIN => {
                self.has_deferred_work = true;
                Some(self.child(parent, CentreKey::Main))
            }
            _ if scope_key::is_scope(key) => {
                self.scope(key).map(|_| self.child(parent, CentreKey::Scope(key)))
            }
            _ => {
                let (centre, site) = (self.function_centre(key)?, self.site(place));
                Some(self.call_id(Call {
                    parent,
                    centre,
                    site: site.unwrap_or(CallSiteId::UNKNOWN),
                }))
            }
        }
    }

    pub fn site(&mut self, place: u32) -> Option<CallSiteId> {
        if place == 0 || self.site_ids.contains_key(&place) {
            return self.site_ids.get(&place).copied();
        }
        self.sites.push(self.modules.code_at(place)?);
        self.pending.call_sites.extend(self.sites.last());
        let id = CallSiteId(self.site_ids.len() as u32 + 1);
        self.site_ids.insert(place, id);
        Some(id)
    }

    pub fn site_at(&mut self, code: CodeAddress) -> Option<CallSiteId> {
        let place = self.modules.get(code.binary)?.place_of(code.address)?;
        self.site(place)
    }

    pub fn function_with_key(&mut self, key: u32) -> Option<(BinaryId, usize)> {
        self.modules.function_with_key(key)
    }

    pub fn is_overhead(&self, call: CallId) -> bool {
        matches!(
            self.centres[self.calls[call.index()].centre.index()].centre,
            CentreKey::Overhead | CentreKey::Unsampled
        )
    }

    /// The stack that a call leads to, by the recursion rule.
    pub fn pushed(&mut self, parent: CallId, centre: CentreKey, site: CallSiteId) -> CallId {
        let centre = self.centre(centre);
        self.cut_or_add(Call { parent, centre, site })
    }

    fn cut_or_add(&mut self, call: Call) -> CallId {
        let split =
            |call: CallId| (self.calls[call.index()].parent, self.calls[call.index()].centre);
        self.cutter.cut_back(call.parent, call.centre, split).unwrap_or_else(|| self.call_id(call))
    }

    fn function_centre(&mut self, key: u32) -> Option<CentreId> {
        if let Some(&centre) = self.function_centres.get(&key) {
            return Some(centre);
        }
        let (binary, index) = self.modules.function_with_key(key)?;
        let centre = self.centre(CentreKey::Function(binary, index));
        self.function_centres.insert(key, centre);
        Some(centre)
    }

    fn centre_of(&mut self, call: CallId) -> &mut CentreTotals {
        &mut self.centres[self.calls[call.index()].centre.index()]
    }

    /// The spot that is charged for what is allocated at `spot`.
    pub fn payer(&mut self, mut spot: Spot) -> Spot {
        while self.centre_of(spot.call).is_allocation_shim {
            let Call { parent, site, .. } = self.calls[spot.call.index()];
            spot = Spot { call: parent, site };
        }
        spot
    }

    /// The call that holds a spot's costs: see [`Profile::is_spot`](costscope_model::Profile::is_spot).
    pub fn call_at(&mut self, Spot { call, site }: Spot) -> CallId {
        let centre = self.calls[call.index()].centre;
        if site == CallSiteId::UNKNOWN || centre == CentreId::MAIN {
            return call;
        }
        self.call_id(Call { parent: call, centre, site })
    }

    /// A thread's stack, pushed on the one that started the thread, with the recursion rule.
    pub fn whole_stack(&mut self, base: CallId, call: CallId) -> CallId {
        if base == CallId::ROOT && !self.has_deferred_work { call } else { self.join(base, call) }
    }

    /// Each call from `first` on.
    pub fn calls_from(&self, first: usize) -> Vec<CallRow> {
        let row = |call: &Call| CallRow {
            parent: call.parent,
            centre: self.centres[call.centre.index()].centre,
            site: call.site.index().checked_sub(1).map(|site| self.sites[site]),
        };
        self.calls[first..].iter().map(row).collect()
    }

    pub fn heap(&mut self) -> &mut HeapUpdate {
        &mut self.pending.heap
    }

    pub fn trace(&mut self) -> &mut Trace {
        &mut self.pending.trace
    }

    pub fn count(&mut self, thread: ThreadId, spot: Spot, counts: Counts) {
        let row = self.centre_of(spot.call);
        if row.centre == CentreKey::Overhead {
            return;
        }
        row.entries = row.entries.saturating_add(counts.entries);
        let entries = Counts { entries: counts.entries, ..Counts::default() };
        if counts.entries > 0 {
            self.pending.counts.push((thread, spot.call, entries));
        }
        if counts != entries {
            let payer = self.payer(spot);
            let payer = self.call_at(payer);
            self.pending.counts.push((thread, payer, Counts { entries: 0, ..counts }));
        }
        // `--light` reads the counts many times for each checkpoint.
        if self.pending.counts.len() > (2 * self.summed_counts).max(self.calls.len() + 1024) {
            self.sum_counts();
        }
    }

    fn sum_counts(&mut self) {
        let counts = &mut self.pending.counts;
        costscope_model::sum_counts(counts);
        self.summed_counts = counts.len();
    }

    /// The centre whose code a tick was in and, if that is in a file, the address there.
    /// No centre means that the code belongs to the current call, as a PLT and the host of a scope do.
    fn locate(&mut self, file: u32, address: u64) -> (Option<CentreKey>, Option<CodeAddress>) {
        let binary = BinaryId(file & !(IN_STUBS | IN_HOST));
        let module =
            if matches!(file, IN_RUNTIME | IN_NO_FILE) { None } else { self.module(binary) };
        let Some(Module { analysis, .. }) = module else {
            return (
                Some(if file == IN_RUNTIME { CentreKey::Overhead } else { CentreKey::Generated }),
                None,
            );
        };
        let (functions, stub_ranges, hosts) =
            (&analysis.functions, &analysis.plan.stub_ranges, &analysis.hosts);
        let address = if file & IN_STUBS == 0 {
            address
        } else {
            // The instructions that were moved into a stub are still the function's own.
            match stub_ranges
                .get(stub_ranges.partition_point(|stub| u64::from(stub.end) <= address))
            {
                Some(stub) if address >= stub.displaced.into() => {
                    functions.all[stub.function].start
                }
                _ => return (Some(CentreKey::Overhead), None),
            }
        };
        let centre = match functions.containing(address) {
            _ if file & IN_HOST != 0 => None,
            Some(index) if hosts.get(functions.whole(index)) == Some(&true) => None,
            Some(index) => Some(CentreKey::Function(binary, functions.whole(index))),
            None => (!functions.is_in_plt(address)).then_some(CentreKey::Unnamed(binary)),
        };
        (centre, Some(CodeAddress { binary, address: FileAddr(address) }))
    }

    /// Adds ticks that came while a spot was current. Ticks in other code go to a leaf under it.
    pub fn tick(
        &mut self,
        thread: ThreadId,
        spot @ Spot { call, site }: Spot,
        (file, address): (u32, u64),
        time_ms: u64,
        count: u64,
    ) {
        let (centre, code) = self.locate(file, address);
        let call = match centre {
            _ if self.centre_of(call).centre == CentreKey::Overhead => call,
            Some(CentreKey::Overhead) => self.child(CallId::ROOT, CentreKey::Overhead),
            Some(centre) if centre != self.centre_of(call).centre => {
                let centre = self.centre(centre);
                self.call_id(Call { parent: call, centre, site })
            }
            Some(_) => call,
            None => self.call_at(spot),
        };
        self.pending.ticks.push(Tick { site: TickSite { thread, call, code }, time_ms, count });
    }

    pub fn before_attach(&mut self) -> CallId {
        self.child(CallId::ROOT, CentreKey::Earlier)
    }

    /// Adds ticks for CPU time that no sample covered.
    pub fn add_unsampled(&mut self, thread: ThreadId, time_ms: u64, count: u64) {
        let call = self.child(CallId::ROOT, CentreKey::Unsampled);
        self.pending.ticks.push(Tick {
            site: TickSite { thread, call, code: None },
            time_ms,
            count,
        });
    }

    /// The entries of each centre so far, in order of id.
    pub fn entries(&self) -> impl Iterator<Item = u64> {
        self.centres.iter().map(|row| row.entries)
    }

    /// Marks a function as throttled, and returns its key.
    pub fn throttle(&mut self, centre: CentreId) -> Option<u32> {
        let CentreKey::Function(binary, index) = self.centres[centre.index()].centre else {
            return None;
        };
        self.pending.throttled.push(centre);
        Some(self.modules.known(binary)?.key(index))
    }

    pub fn take(&mut self, elapsed_ms: u64) -> Checkpoint {
        self.sum_counts();
        self.summed_counts = 0;
        let mut update = Update { elapsed_ms, ..std::mem::take(&mut self.pending) };
        update.ticks.sort_unstable();
        let centres = std::mem::take(&mut self.pending_centres);
        Checkpoint { update, centres, ..Checkpoint::default() }
    }
}

impl StackTable for ProfileBuilder<'_> {
    type Stack = CallId;

    fn call(&self, call: CallId) -> Call {
        self.calls[call.index()]
    }

    fn push(&mut self, parent: CallId, call: CallId) -> CallId {
        self.cut_or_add(Call { parent, ..self.call(call) })
    }

    fn joined(&mut self) -> &mut FxHashMap<(CallId, CallId), CallId> {
        &mut self.joined
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The stack of these centres, outermost first. A number stands for a module's unnamed code.
    fn stack(builder: &mut ProfileBuilder, centres: &[u32]) -> CallId {
        let push = |parent, &id| builder.child(parent, CentreKey::Unnamed(BinaryId(id)));
        centres.iter().fold(CallId::ROOT, push)
    }

    #[test]
    fn a_threads_stack_is_cut_back_into_the_one_that_started_it() {
        let (modules, scopes) = Default::default();
        let builder = &mut ProfileBuilder::new(&modules, &scopes);
        let (base, own) = (stack(builder, &[1, 2, 3]), stack(builder, &[4, 2, 5]));
        assert_eq!(builder.whole_stack(base, own), stack(builder, &[1, 2, 5]));
    }

    #[test]
    fn a_checkpoint_has_one_row_for_each_thread_and_stack_and_none_for_overhead() {
        let (modules, scopes) = Default::default();
        let builder = &mut ProfileBuilder::new(&modules, &scopes);
        let (call, counts) = (stack(builder, &[1]), Counts { entries: 2, bytes: 30, blocks: 1 });
        let overhead = builder.node_call(call, scope_key::OVERHEAD, 0).unwrap();
        for (thread, call) in [(1, call), (0, call), (1, overhead), (1, call)] {
            builder.count(ThreadId(thread), Spot { call, site: CallSiteId::UNKNOWN }, counts);
        }
        let twice = Counts { entries: 4, bytes: 60, blocks: 2 };
        assert_eq!(
            builder.take(0).update.counts,
            [(ThreadId(0), call, counts), (ThreadId(1), call, twice)]
        );
        assert_eq!(builder.take(0).update, Update::default());
    }
}
