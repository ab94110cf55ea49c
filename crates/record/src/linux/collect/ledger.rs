//! The ids of centres and stacks across all threads, and what has changed since the last checkpoint.

use super::Batch;
use crate::linux::annotated::Scope;
use crate::linux::catalogue::{Catalogue, Module};
use costscope_model::{
    BinaryId, Call, CallId, CentreId, CodeAddress, Counts, HeapUpdate, Mark, Process, ProcessId,
    Thread, ThreadId, Tick, TickSite, Trace, TracedAddress, Update,
};
use costscope_wire::plan::KEY_STEP;
use costscope_wire::{IN_HOST, IN_NO_FILE, IN_RUNTIME, IN_STUBS, scope_key};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A cost centre that has no name yet.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Centre {
    Main,
    /// By its index in the file.
    Function(BinaryId, usize),
    /// As a hook gave it.
    Traced(TracedAddress),
    /// An annotation, by its key.
    Scope(u32),
    /// Code in a file that belongs to no known function.
    Unnamed(BinaryId),
    /// Code in no file, as a JIT makes.
    Generated,
    /// CPU time that no tick reported: a thread's last moments, or time with ticks held back.
    Unsampled,
    Overhead,
}

pub struct Checkpoint {
    /// Complete but for its binaries, centres and notes.
    pub update: Update,
    pub centres: Vec<Centre>,
    /// How many requests from outside this answers, with the checkpoints before it.
    pub requests_done: u32,
    pub batch: Batch,
}

struct CentreRow {
    centre: Centre,
    is_allocation_shim: bool,
    entries: u64,
}

pub struct Ledger<'a> {
    catalogue: &'a Catalogue<'a>,
    modules: Vec<Arc<Module>>,
    centres: Vec<CentreRow>,
    centre_ids: FxHashMap<Centre, CentreId>,
    /// By key. Each new node asks, and this table is small enough to stay in the cache.
    function_centres: FxHashMap<u32, CentreId>,
    calls: Vec<Call>,
    call_ids: FxHashMap<Call, CallId>,
    /// By the stack that a thread hangs under, and a stack within the thread.
    joined: FxHashMap<(CallId, CallId), CallId>,
    /// Whether any call leads back to `MAIN`.
    has_deferred_work: bool,
    processes: u32,
    threads: u32,
    tick_ns: u64,
    /// Unsampled time too short for a tick, carried on so that many short threads add up.
    unsampled_ns: u64,
    pending: Update,
    pending_centres: Vec<Centre>,
    /// How many of the pending counts were left when they were last summed.
    summed_counts: usize,
}

impl<'a> Ledger<'a> {
    pub fn new(catalogue: &'a Catalogue, tick_ns: u64) -> Self {
        Self {
            catalogue,
            modules: Vec::new(),
            centres: vec![CentreRow {
                centre: Centre::Main,
                is_allocation_shim: false,
                entries: 0,
            }],
            centre_ids: FxHashMap::from_iter([(Centre::Main, CentreId::MAIN)]),
            calls: vec![Call { parent: CallId::ROOT, centre: CentreId::MAIN }],
            function_centres: FxHashMap::default(),
            call_ids: FxHashMap::default(),
            joined: FxHashMap::default(),
            has_deferred_work: false,
            processes: 0,
            threads: 0,
            tick_ns,
            unsampled_ns: 0,
            pending: Update::default(),
            pending_centres: Vec::new(),
            summed_counts: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.processes == 0
    }

    pub fn has_entries(&self) -> bool {
        self.centres.iter().any(|row| row.entries > 0)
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
        self.catalogue.scope(key)
    }

    pub fn module(&mut self, binary: BinaryId) -> Option<&Module> {
        if binary.index() >= self.modules.len() {
            self.catalogue.refresh(&mut self.modules);
        }
        self.modules.get(binary.index()).map(|module| &**module)
    }

    pub fn centre(&mut self, centre: Centre) -> CentreId {
        *self.centre_ids.entry(centre).or_insert_with(|| {
            let is_allocation_shim = matches!(centre, Centre::Function(binary, index) if self.modules[binary.index()].allocation_shims.contains(&index));
            self.centres.push(CentreRow { centre, is_allocation_shim, entries: 0 });
            self.pending_centres.push(centre);
            CentreId(self.centres.len() as u32 - 1)
        })
    }

    fn call(&mut self, parent: CallId, centre: Centre) -> CallId {
        let centre = self.centre(centre);
        self.call_id(Call { parent, centre })
    }

    fn call_id(&mut self, call: Call) -> CallId {
        *self.call_ids.entry(call).or_insert_with(|| {
            self.calls.push(call);
            self.pending.calls.push(call);
            CallId(self.calls.len() as u32 - 1)
        })
    }

    /// The call that a node with this key counts, if the key is a real one.
    pub fn node_call(&mut self, parent: CallId, key: u32) -> Option<CallId> {
        match key {
            _ if self.centre_of(parent).centre == Centre::Overhead => Some(parent),
            scope_key::RESUMED => Some(parent),
            scope_key::OVERHEAD => Some(self.call(CallId::ROOT, Centre::Overhead)),
            scope_key::MAIN => {
                self.has_deferred_work = true;
                Some(self.call(parent, Centre::Main))
            }
            _ if scope_key::is_scope(key) => {
                self.scope(key).map(|_| self.call(parent, Centre::Scope(key)))
            }
            _ => self.function_centre(key).map(|centre| self.call_id(Call { parent, centre })),
        }
    }

    fn function_centre(&mut self, key: u32) -> Option<CentreId> {
        if let Some(&centre) = self.function_centres.get(&key) {
            return Some(centre);
        }
        let find = |modules: &[Arc<Module>]| {
            let file = modules.partition_point(|module| module.first_key <= key).checked_sub(1)?;
            let index = ((key - modules[file].first_key) / KEY_STEP) as usize;
            (index < modules[file].functions.all.len())
                .then_some(Centre::Function(BinaryId(file as u32), index))
        };
        let centre = find(&self.modules).or_else(|| {
            self.catalogue.refresh(&mut self.modules);
            find(&self.modules)
        })?;
        let centre = self.centre(centre);
        self.function_centres.insert(key, centre);
        Some(centre)
    }

    fn centre_of(&mut self, call: CallId) -> &mut CentreRow {
        &mut self.centres[self.calls[call.index()].centre.index()]
    }

    /// The stack that is charged for what `call` allocates.
    pub fn payer(&mut self, mut call: CallId) -> CallId {
        while self.centre_of(call).is_allocation_shim {
            call = self.calls[call.index()].parent;
        }
        call
    }

    /// A thread's stack, pushed on the one that started the thread, with the recursion rule.
    pub fn join(&mut self, base: CallId, mut call: CallId) -> CallId {
        if base == CallId::ROOT && !self.has_deferred_work {
            return call;
        }
        let mut unjoined = Vec::new();
        let mut whole = loop {
            match self.joined.get(&(base, call)) {
                Some(&whole) => break whole,
                None if call == CallId::ROOT => break base,
                None => unjoined.push(call),
            }
            call = self.calls[call.index()].parent;
        };
        for call in unjoined.into_iter().rev() {
            let centre = self.calls[call.index()].centre;
            let stack =
                std::iter::successors(Some(whole), |it| Some(self.calls[it.index()].parent));
            let mut stack = stack.take_while(|&outer| outer != CallId::ROOT);
            let cut = stack.find(|outer| self.calls[outer.index()].centre == centre);
            let cut = cut.or((centre == CentreId::MAIN).then_some(CallId::ROOT));
            whole = cut.unwrap_or_else(|| self.call_id(Call { parent: whole, centre }));
            self.joined.insert((base, call), whole);
        }
        whole
    }

    /// The parent and centre of each call from `first` on.
    pub fn calls_from(&self, first: usize) -> Vec<(CallId, Centre)> {
        let calls = self.calls[first..].iter();
        calls.map(|call| (call.parent, self.centres[call.centre.index()].centre)).collect()
    }

    pub fn heap(&mut self) -> &mut HeapUpdate {
        &mut self.pending.heap
    }

    pub fn trace(&mut self) -> &mut Trace {
        &mut self.pending.trace
    }

    pub fn count(&mut self, thread: ThreadId, call: CallId, counts: Counts) {
        let row = self.centre_of(call);
        if row.centre == Centre::Overhead {
            return;
        }
        row.entries = row.entries.saturating_add(counts.entries);
        let payer = self.payer(call);
        let entries = Counts { entries: counts.entries, ..Counts::default() };
        let parts = [(thread, call, entries), (thread, payer, Counts { entries: 0, ..counts })];
        self.pending.counts.extend(parts.into_iter().filter(|it| it.2 != Counts::default()));
        // `--light` reads the counts many times for each checkpoint.
        if self.pending.counts.len() > (2 * self.summed_counts).max(self.calls.len() + 1024) {
            self.sum_counts();
        }
    }

    /// Each reading is nearly in order already, so this is quicker than a hash table would be.
    fn sum_counts(&mut self) {
        let counts = &mut self.pending.counts;
        counts.sort_by_key(|&(thread, call, _)| (thread, call));
        counts.dedup_by(|later, first| {
            let is_same = (later.0, later.1) == (first.0, first.1);
            if is_same {
                first.2 += later.2;
            }
            is_same
        });
        self.summed_counts = counts.len();
    }

    /// The centre whose code a tick was in and, if that is in a file, the address there.
    /// No centre means that the code belongs to the current call, as a PLT and the host of a scope do.
    fn locate(&mut self, file: u32, address: u64) -> (Option<Centre>, Option<CodeAddress>) {
        let binary = BinaryId(file & !(IN_STUBS | IN_HOST));
        let module =
            if matches!(file, IN_RUNTIME | IN_NO_FILE) { None } else { self.module(binary) };
        let Some(Module { functions, stub_ranges, hosts, .. }) = module else {
            return (
                Some(if file == IN_RUNTIME { Centre::Overhead } else { Centre::Generated }),
                None,
            );
        };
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
                _ => return (Some(Centre::Overhead), None),
            }
        };
        let centre = match functions.containing(address) {
            _ if file & IN_HOST != 0 => None,
            Some(index) if hosts.get(functions.whole(index)) == Some(&true) => None,
            Some(index) => Some(Centre::Function(binary, functions.whole(index))),
            None => (!functions.is_in_plt(address)).then_some(Centre::Unnamed(binary)),
        };
        (centre, Some(CodeAddress { binary, address }))
    }

    /// Adds ticks that came while `call` was current. Those in other code go to a leaf under it.
    pub fn tick(
        &mut self,
        thread: ThreadId,
        call: CallId,
        (file, address): (u32, u64),
        time_ms: u64,
        count: u64,
    ) {
        let (centre, code) = self.locate(file, address);
        let call = match centre {
            _ if self.centre_of(call).centre == Centre::Overhead => call,
            Some(Centre::Overhead) => self.call(CallId::ROOT, Centre::Overhead),
            Some(centre) if centre != self.centre_of(call).centre => self.call(call, centre),
            _ => call,
        };
        self.pending.ticks.push(Tick { site: TickSite { thread, call, code }, time_ms, count });
    }

    /// Accounts for the part of a thread's CPU time that its `ticks` do not cover.
    pub fn settle_time(&mut self, thread: ThreadId, cpu_ns: u64, ticks: u64, time_ms: u64) {
        self.unsampled_ns = self
            .unsampled_ns
            .saturating_add(cpu_ns.saturating_sub(ticks.saturating_mul(self.tick_ns)));
        if let Some(count @ 1..) = self.unsampled_ns.checked_div(self.tick_ns) {
            self.unsampled_ns %= self.tick_ns;
            let call = self.call(CallId::ROOT, Centre::Unsampled);
            self.pending.ticks.push(Tick {
                site: TickSite { thread, call, code: None },
                time_ms,
                count,
            });
        }
    }

    /// The entries of each centre so far, in order of id.
    pub fn entries(&self) -> impl Iterator<Item = u64> {
        self.centres.iter().map(|row| row.entries)
    }

    /// Marks a function as throttled, and returns its key.
    pub fn throttle(&mut self, centre: CentreId) -> Option<u32> {
        let Centre::Function(binary, index) = self.centres[centre.index()].centre else {
            return None;
        };
        self.pending.throttled.push(centre);
        Some(self.modules[binary.index()].first_key + index as u32 * KEY_STEP)
    }

    pub fn take(&mut self, elapsed_ms: u64) -> Checkpoint {
        self.sum_counts();
        self.summed_counts = 0;
        let mut update = Update { elapsed_ms, ..std::mem::take(&mut self.pending) };
        update.ticks.sort_unstable();
        let centres = std::mem::take(&mut self.pending_centres);
        Checkpoint { update, centres, requests_done: 0, batch: Batch::default() }
    }
}
