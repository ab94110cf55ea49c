//! From addresses in a process, at a time, to the trace's sites.

use crate::linux::collect::ledger::{Centre, Ledger};
use costscope_binary::{self as binary, Elf};
use costscope_model::{BinaryId, Load, ProcessId, TraceSite, TraceSiteId, TracedAddress};
use costscope_wire::{RawEvent, RawKind};
use rustc_hash::FxHashMap;
use std::ops::Range;

struct Mapping {
    binary: BinaryId,
    bias: u64,
    addresses: Range<u64>,
    times_ns: Range<u64>,
}

/// The modules of one process over time.
pub struct AddressSpace {
    process: ProcessId,
    mappings: Vec<Mapping>,
    /// The last change that has been forgotten.
    floor_ns: u64,
    pub start_ns: u64,
}

/// A stretch of time in which a process's addresses keep their meaning.
#[derive(Clone, Copy, Default)]
pub struct Epoch {
    /// With the process, the time of the last unloading.
    id: u64,
    pub until_ns: u64,
}

impl AddressSpace {
    pub fn new(process: ProcessId) -> Self {
        Self { process, mappings: Vec::new(), floor_ns: 0, start_ns: 0 }
    }

    /// `loaded` is all that the process has from now on, as file numbers and biases.
    pub fn change(&mut self, time_ns: u64, loaded: &[(u32, u64)], ledger: &mut Ledger) {
        /// Far longer than an event waits in a ring.
        const MEMORY_NS: u64 = 10_000_000_000;
        if self.mappings.is_empty() {
            self.start_ns = time_ns;
        }
        let is_forgotten = |it: &mut Mapping| it.times_ns.end.saturating_add(MEMORY_NS) < time_ns;
        let forgotten = self.mappings.extract_if(.., is_forgotten).map(|it| it.times_ns.end);
        self.floor_ns = forgotten.fold(self.floor_ns, u64::max);

        let process = self.process;
        let mut new: Vec<_> = loaded.iter().map(|&(file, bias)| (BinaryId(file), bias)).collect();
        for mapping in self.mappings.iter_mut().filter(|it| it.times_ns.end == u64::MAX) {
            let (binary, bias) = (mapping.binary, mapping.bias);
            if new.extract_if(.., |it| *it == (binary, bias)).count() == 0 {
                mapping.times_ns.end = time_ns;
                ledger.trace().loads.push(Load { process, time_ns, binary, bias, is_unload: true });
            }
        }
        for (binary, bias) in new.into_iter().rev() {
            let Some(module) = ledger.module(binary) else { continue };
            let addresses =
                module.layout.low.wrapping_add(bias)..module.layout.high.wrapping_add(bias);
            self.mappings.push(Mapping { binary, bias, addresses, times_ns: time_ns..u64::MAX });
            ledger.trace().loads.push(Load { process, time_ns, binary, bias, is_unload: false });
        }
    }

    #[cold]
    pub fn epoch(&self, time_ns: u64) -> Epoch {
        let unloads = self.mappings.iter().map(|mapping| mapping.times_ns.end);
        let since_ns = unloads.clone().filter(|&at| at <= time_ns).fold(self.floor_ns, u64::max);
        let until_ns = unloads.filter(|&at| at > time_ns).fold(u64::MAX, u64::min);
        Epoch { id: since_ns.wrapping_add(u64::from(self.process.0 + 1).reverse_bits()), until_ns }
    }

    /// Of the modules that have been at this address, the first that was not gone by then.
    fn place(&self, address: u64, time_ns: u64) -> TracedAddress {
        let found = self
            .mappings
            .iter()
            .find(|it| it.addresses.contains(&address) && time_ns < it.times_ns.end);
        TracedAddress {
            binary: found.map(|it| it.binary),
            address: address.wrapping_sub(found.map_or(0, |it| it.bias)),
        }
    }
}

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Cached {
    function: u64,
    call_site: u64,
    epoch: u64,
    site: u32,
    code_len: u16,
    /// The entries that are not in `calls` yet.
    uncounted: u16,
}

const CACHE_LEN: usize = 1 << 13;

pub struct Sites {
    /// All ones if call sites are kept, else zero.
    call_site_mask: u64,
    cache: Box<[Cached; CACHE_LEN]>,
    ids: FxHashMap<(TracedAddress, Option<TracedAddress>), (TraceSiteId, u16)>,
    catches: FxHashMap<TracedAddress, Option<usize>>,
    scopes: FxHashMap<u32, TraceSiteId>,
    /// By site, without what the cache has yet to add.
    calls: Vec<i64>,
}

impl Sites {
    pub fn new(has_call_sites: bool) -> Self {
        Self {
            call_site_mask: if has_call_sites { u64::MAX } else { 0 },
            cache: Box::new([Cached::default(); CACHE_LEN]),
            ids: FxHashMap::default(),
            catches: FxHashMap::default(),
            scopes: FxHashMap::default(),
            calls: Vec::new(),
        }
    }

    #[inline(always)]
    fn key(&self, entry: &RawEvent) -> (usize, u64) {
        let is_call = entry.kind == RawKind::Enter;
        let call_site = if is_call { entry.call_site & self.call_site_mask } else { 0 };
        let hash = entry.function.wrapping_add(call_site << 3).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((hash >> (u64::BITS - CACHE_LEN.ilog2())) as usize, call_site)
    }

    /// Counts an entry, and gives its site and the length of its function, if those are at hand.
    #[inline(always)]
    pub fn enter_known(&mut self, entry: &RawEvent, epoch: Epoch) -> Option<(TraceSiteId, u32)> {
        let (index, call_site) = self.key(entry);
        let found = &mut self.cache[index];
        if (found.function, found.call_site, found.epoch) != (entry.function, call_site, epoch.id) {
            return None;
        }
        found.uncounted = found.uncounted.checked_add((entry.kind != RawKind::Reopen).into())?;
        Some((TraceSiteId(found.site), found.code_len.into()))
    }

    pub fn enter(
        &mut self,
        entry: &RawEvent,
        (space, epoch, time_ns): (&AddressSpace, Epoch, u64),
        ledger: &mut Ledger,
    ) -> (TraceSiteId, u32) {
        self.enter_known(entry, epoch).unwrap_or_else(|| {
            let (function, (index, call_site)) = (entry.function, self.key(entry));
            let (site, code_len) = match entry.kind {
                RawKind::Enter => self.find(function, call_site, space, time_ns, ledger),
                _ => (self.find_scope(function as u32, ledger), 0),
            };
            let new = Cached {
                function,
                call_site,
                epoch: epoch.id,
                site: site.0,
                code_len,
                uncounted: (entry.kind != RawKind::Reopen).into(),
            };
            let old = std::mem::replace(&mut self.cache[index], new);
            self.calls[old.site as usize] += i64::from(old.uncounted);
            (site, code_len.into())
        })
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    /// The entries of each site, whether or not they were kept.
    pub fn calls(&self) -> Vec<u64> {
        let mut calls = self.calls.clone();
        let counted = self.cache.iter().filter(|cached| cached.uncounted > 0);
        counted.for_each(|cached| calls[cached.site as usize] += i64::from(cached.uncounted));
        calls.into_iter().map(|calls| calls as u64).collect()
    }

    pub fn discount(&mut self, site: TraceSiteId, entries: u64) {
        self.calls[site.index()] -= entries as i64;
    }

    /// A scope has no address of its own, so it gets one in the code that opens it.
    fn find_scope(&mut self, key: u32, ledger: &mut Ledger) -> TraceSiteId {
        *self.scopes.entry(key).or_insert_with(|| {
            let function = ledger
                .scope(key)
                .map_or(TracedAddress { binary: None, address: 0 }, |it| it.opener);
            let centre = ledger.centre(Centre::Scope(key));
            ledger.trace().sites.push(TraceSite { centre, function, caller: None });
            self.calls.push(0);
            TraceSiteId(self.calls.len() as u32 - 1)
        })
    }

    fn find(
        &mut self,
        function: u64,
        call_site: u64,
        space: &AddressSpace,
        time_ns: u64,
        ledger: &mut Ledger,
    ) -> (TraceSiteId, u16) {
        let function = space.place(function, time_ns);
        let caller = (self.call_site_mask != 0).then(|| space.place(call_site, time_ns));
        *self.ids.entry((function, caller)).or_insert_with(|| {
            let code_len = code_around(function, ledger).map(|code| code.end - function.address);
            let code_len = code_len.and_then(|len| len.try_into().ok()).unwrap_or(u16::MAX);
            let centre = ledger.centre(Centre::Traced(function));
            ledger.trace().sites.push(TraceSite { centre, function, caller });
            self.calls.push(0);
            (TraceSiteId(self.calls.len() as u32 - 1), code_len)
        })
    }

    pub fn open_in_catch(
        &mut self,
        address: u64,
        space: &AddressSpace,
        time_ns: u64,
        ledger: &mut Ledger,
    ) -> Option<usize> {
        let place = space.place(address, time_ns);
        *self.catches.entry(place).or_insert_with(|| {
            let code = code_around(place, ledger)?;
            let opened = &ledger.module(place.binary?)?.opened;
            let data = binary::map(&opened.file).ok().filter(|_| opened.is_unchanged())?;
            let elf = Elf::parse(&data).ok().filter(Elf::has_code_from_clang)?;
            binary::open_calls(&elf, code, place.address)
        })
    }
}

fn code_around(place: TracedAddress, ledger: &mut Ledger) -> Option<Range<u64>> {
    let functions = &ledger.module(place.binary?)?.functions;
    let function = &functions.all[functions.containing(place.address)?];
    Some(function.start..function.end())
}
