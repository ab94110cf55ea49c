//! From addresses in a process, at a time, to the trace's sites.

use super::address_space::{AddressSpace, Epoch};
use crate::collect::checkpoint::CentreKey;
use crate::collect::profile_builder::ProfileBuilder;
use costscope_model::{ProcessAddr, TraceSite, TraceSiteId, TracedAddress, WaitReason};
use costscope_wire::{RawEvent, RawKind};
use rustc_hash::FxHashMap;
use std::ops::Range;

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

const NOWHERE: TracedAddress = TracedAddress { binary: None, address: 0 };
const CACHE_LEN: usize = 1 << 13;

pub struct TraceSites {
    /// All ones if call sites are kept, else zero.
    call_site_mask: u64,
    cache: Box<[Cached; CACHE_LEN]>,
    ids: FxHashMap<(TracedAddress, Option<TracedAddress>), (TraceSiteId, u16)>,
    catches: FxHashMap<TracedAddress, Option<usize>>,
    scopes: FxHashMap<u32, TraceSiteId>,
    waits: FxHashMap<WaitReason, TraceSiteId>,
    /// The entries of each site, without what the cache has yet to add.
    calls: Vec<i64>,
}

impl TraceSites {
    pub fn new(has_call_sites: bool) -> Self {
        Self {
            call_site_mask: if has_call_sites { u64::MAX } else { 0 },
            cache: Box::new([Cached::default(); CACHE_LEN]),
            ids: FxHashMap::default(),
            catches: FxHashMap::default(),
            scopes: FxHashMap::default(),
            waits: FxHashMap::default(),
            calls: Vec::new(),
        }
    }

    #[inline(always)]
    fn key(&self, entry: &RawEvent) -> (usize, u64) {
        let is_call = !matches!(entry.kind, RawKind::Open | RawKind::Reopen);
        let call_site = if is_call { entry.call_site & self.call_site_mask } else { 0 };
        let hash = entry.function.wrapping_add(call_site << 3).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((hash >> (u64::BITS - CACHE_LEN.ilog2())) as usize, call_site)
    }

    /// Counts an entry, and gives its site and the length of its function, if the cache has them.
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
        builder: &mut ProfileBuilder,
    ) -> (TraceSiteId, u32) {
        self.enter_known(entry, epoch).unwrap_or_else(|| {
            let (function, (index, call_site)) = (entry.function, self.key(entry));
            let (site, code_len) = match entry.kind {
                RawKind::Enter => {
                    let function = space.locate(ProcessAddr(function), time_ns);
                    self.find(function, call_site, space, time_ns, builder)
                }
                RawKind::Call | RawKind::TailCall => {
                    let function = start_of(function as u32, builder).unwrap_or(NOWHERE);
                    self.find(function, call_site, space, time_ns, builder)
                }
                _ => (self.find_scope(function as u32, builder), 0),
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
    fn find_scope(&mut self, key: u32, builder: &mut ProfileBuilder) -> TraceSiteId {
        *self.scopes.entry(key).or_insert_with(|| {
            let function = builder.scope(key).map_or(NOWHERE, |it| it.opener);
            add_site(CentreKey::Scope(key), function, None, &mut self.calls, builder)
        })
    }

    /// Counts a wait, and gives its site.
    pub fn enter_wait(&mut self, reason: WaitReason, builder: &mut ProfileBuilder) -> TraceSiteId {
        let site = *self.waits.entry(reason).or_insert_with(|| {
            add_site(CentreKey::Wait(reason), NOWHERE, None, &mut self.calls, builder)
        });
        self.calls[site.index()] += 1;
        site
    }

    fn find(
        &mut self,
        function: TracedAddress,
        call_site: u64,
        space: &AddressSpace,
        time_ns: u64,
        builder: &mut ProfileBuilder,
    ) -> (TraceSiteId, u16) {
        let caller =
            (self.call_site_mask != 0).then(|| space.locate(ProcessAddr(call_site), time_ns));
        *self.ids.entry((function, caller)).or_insert_with(|| {
            let code_len = code_around(function, builder).map(|code| code.end - function.address);
            let code_len = code_len.and_then(|len| len.try_into().ok()).unwrap_or(u16::MAX);
            let centre = CentreKey::Traced(function);
            (add_site(centre, function, caller, &mut self.calls, builder), code_len)
        })
    }

    pub fn open_in_catch(
        &mut self,
        address: u64,
        space: &AddressSpace,
        time_ns: u64,
        builder: &mut ProfileBuilder,
    ) -> Option<usize> {
        let place = space.locate(ProcessAddr(address), time_ns);
        *self.catches.entry(place).or_insert_with(|| {
            let code = code_around(place, builder)?;
            builder.module(place.binary?)?.file.with_elf(|elf| {
                elf.has_code_from_clang()
                    .then(|| costscope_binary::open_calls(elf, code, place.address))?
            })
        })
    }
}

fn add_site(
    centre: CentreKey,
    function: TracedAddress,
    caller: Option<TracedAddress>,
    calls: &mut Vec<i64>,
    builder: &mut ProfileBuilder,
) -> TraceSiteId {
    let centre = builder.centre(centre);
    builder.trace().sites.push(TraceSite { centre, function, caller });
    calls.push(0);
    TraceSiteId(calls.len() as u32 - 1)
}

fn start_of(key: u32, builder: &mut ProfileBuilder) -> Option<TracedAddress> {
    let (binary, index) = builder.function_with_key(key)?;
    let address = builder.module(binary)?.functions().all[index].start;
    Some(TracedAddress { binary: Some(binary), address })
}

fn code_around(place: TracedAddress, builder: &mut ProfileBuilder) -> Option<Range<u64>> {
    let functions = builder.module(place.binary?)?.functions();
    let function = &functions.all[functions.containing(place.address)?];
    Some(function.start..function.end())
}
