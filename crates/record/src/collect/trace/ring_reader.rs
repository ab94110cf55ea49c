//! The reading end of one thread's ring: its events are balanced, named, filtered and packed.

use super::address_space::{AddressSpace, Epoch};
use super::balance::{Balancer, Batch, ForeignStack, Program};
use super::sites::TraceSites;
use super::waits;
use crate::arena::{Arena, ArenaOffset, Clock, Span};
use crate::collect::profile_builder::ProfileBuilder;
use costscope_formats::recording::{ChunkWriter, Sealed};
use costscope_model::{CallFilter, Event, ProcessAddr, Step, TraceSiteId};
use costscope_wire::{
    self as wire, MAX_RING_LEN, RING_HEAD_LEN, RawEvent, RawKind, Ring, Slot, ring_bytes,
};
use rustc_hash::FxHashMap;
use rustix::thread::futex;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

/// What all threads' events draw on.
pub struct Common {
    pub sites: TraceSites,
    /// The open calls at each fork whose child has yet to appear, by the fork's number.
    pub forks: BTreeMap<u32, Balancer>,
    pub sealed: Vec<Sealed>,
    pub ignores_hooks: bool,
}

pub struct Surroundings<'a, 'b> {
    pub common: &'a mut Common,
    pub clock: &'a mut Clock,
    pub space: &'a AddressSpace,
    pub process: &'a wire::Process,
    pub builder: &'a mut ProfileBuilder<'b>,
}

#[derive(Clone, Copy)]
pub struct SharedRing<'a> {
    offset: ArenaOffset,
    pub head: &'a Ring,
    slots: &'a [Slot],
    voids: &'a [AtomicU8],
}

impl<'a> SharedRing<'a> {
    pub fn open(arena: &'a Arena, offset: ArenaOffset) -> Option<Self> {
        let head: &Ring = arena.get(offset)?;
        let len = Some(head.len.load(Relaxed))
            .filter(|&len| len.is_power_of_two() && len <= MAX_RING_LEN)?;
        let slots: &[Slot] = arena.slice(offset + RING_HEAD_LEN, len as usize)?;
        let voids = arena.slice(offset + (RING_HEAD_LEN + size_of_val(slots)), len as usize)?;
        Some(Self { offset, head, slots, voids })
    }
}

pub struct RingReader<'a> {
    pub ring: SharedRing<'a>,
    read: u64,
    pub balancer: Balancer,
    packer: Packer,
    pub lost: u64,
}

struct Packer {
    filter: Option<CallFilter>,
    /// The open calls that have passed the filter.
    passed: Vec<TraceSiteId>,
    writer: ChunkWriter,
    epoch: Epoch,
    is_paused: bool,
    /// By site, the entries that came during pauses.
    skipped: FxHashMap<TraceSiteId, u64>,
}

/// One event on its way through.
struct Passing<'a, 'b, 'c> {
    time_ns: u64,
    packer: &'a mut Packer,
    around: &'a mut Surroundings<'b, 'c>,
}

impl Passing<'_, '_, '_> {
    /// Puts in a wait that lasts from now until `end_ns`.
    fn wait(&mut self, event: &RawEvent, end_ns: u64) {
        let Surroundings { common, space, builder, .. } = self.around;
        let reason = waits::reason(event.reach, || {
            let place = space.locate(ProcessAddr(event.call_site), end_ns);
            let functions = builder.module(place.binary?)?.functions();
            Some(functions.all[functions.containing(place.address)?].symbol().into())
        });
        self.packer.add(self.time_ns, Event::Enter(common.sites.enter_wait(reason, builder)));
        self.packer.add(end_ns, Event::Return);
    }
}

impl Program for Passing<'_, '_, '_> {
    fn site(&mut self, entry: &RawEvent) -> (TraceSiteId, u32) {
        let Surroundings { common, space, builder, .. } = self.around;
        if self.time_ns >= self.packer.epoch.until_ns {
            self.packer.epoch = space.epoch(self.time_ns);
        }
        common.sites.enter(entry, (space, self.packer.epoch, self.time_ns), builder)
    }

    fn begins(&self, call_site: u64) -> Option<ForeignStack> {
        let wire::Process { signal_return, context_return, .. } = self.around.process;
        let known = [(signal_return, ForeignStack::Signal), (context_return, ForeignStack::Fiber)];
        known
            .into_iter()
            .find(|(address, _)| address.load(Acquire) == call_site)
            .map(|(_, stack)| stack)
    }

    fn is_main(&mut self, entry: &RawEvent) -> bool {
        let builder = &mut *self.around.builder;
        builder.function_with_key(entry.function as u32).is_some_and(|(binary, index)| {
            builder.module(binary).is_some_and(|it| it.functions().all[index].symbol() == "main")
        })
    }

    fn open_in_catch(&mut self, address: u64) -> Option<usize> {
        let Surroundings { common, space, builder, .. } = self.around;
        common.sites.open_in_catch(address, space, self.time_ns, builder)
    }

    fn emit(&mut self, event: Event) {
        self.packer.add(self.time_ns, event);
    }
}

impl Packer {
    #[inline]
    fn add(&mut self, time_ns: u64, event: Event) {
        if self.is_paused {
            if let Event::Enter(site) = event {
                *self.skipped.entry(site).or_default() += 1;
            }
            return;
        }
        let Some(filter) = &mut self.filter else { return self.writer.add(time_ns, event) };
        for &(time_ns, event) in filter.pass(time_ns, event) {
            self.writer.add(time_ns, event);
            event.apply_to(&mut self.passed);
        }
    }

    fn add_steps(&mut self, times_ns: &[u64], steps: &[Step]) {
        if self.filter.is_none() && !self.is_paused {
            return self.writer.add_steps(times_ns, steps);
        }
        times_ns.iter().zip(steps).for_each(|(&time_ns, &step)| self.add(time_ns, step.into()));
    }
}

impl<'a> RingReader<'a> {
    /// `inherited` has the calls that were open in the parent of a fork.
    pub fn new(
        ring: SharedRing<'a>,
        writer: ChunkWriter,
        (filter, is_paused): (Option<CallFilter>, bool),
        inherited: Option<Balancer>,
        around: &mut Surroundings,
    ) -> Self {
        let [low, high] = ring.head.stack.each_ref().map(|bound| bound.load(Relaxed) % (1 << 62));
        let balancer = inherited.unwrap_or_else(|| Balancer::new(low..high));
        let (passed, epoch, skipped) = Default::default();
        let mut packer = Packer { filter, passed, writer, epoch, is_paused, skipped };
        // The calls resume after the child's modules, which readers must hear of first.
        let mut passing =
            Passing { time_ns: around.space.start_ns + 1, packer: &mut packer, around };
        balancer.open().for_each(|site| passing.emit(Event::Resume(site)));
        Self { ring, read: 0, balancer, packer, lost: 0 }
    }

    /// A pause cuts the open calls, and its end goes on with those that are open then.
    pub fn set_paused(&mut self, is_paused: bool, now_ns: u64) {
        if std::mem::replace(&mut self.packer.is_paused, false) != is_paused {
            let event = |site| if is_paused { Event::Cut } else { Event::Resume(site) };
            self.balancer.open().for_each(|site| self.packer.add(now_ns, event(site)));
        }
        self.packer.is_paused = is_paused;
    }

    /// How many events wait in the ring.
    pub fn unread(&self) -> u64 {
        (self.ring.head.state.0.load(Acquire) / 2).saturating_sub(self.read).min(self.len())
    }

    pub fn len(&self) -> u64 {
        self.ring.slots.len() as u64
    }

    pub fn drain(&mut self, count: u64, around: &mut Surroundings) {
        /// The thread gets its room back in steps of this many events.
        const STEP: u64 = 2048;
        let (SharedRing { head, slots, voids, .. }, end) = (self.ring, self.read + count);
        let has_voids = head.has_voids.load(Relaxed) != 0;
        self.packer.epoch = Epoch::default();
        while self.read < end {
            let start = (self.read % self.len()) as usize;
            let mut len = (end - self.read).min(STEP).min(self.len() - start as u64) as usize;
            let is_void = |void: &AtomicU8| void.load(Relaxed) != 0;
            let void = has_voids.then(|| voids[start..][..len].iter().position(is_void)).flatten();
            self.take_all(&slots[start..][..void.unwrap_or(len)], around);
            if let Some(void) = void {
                voids[start + void].store(0, Relaxed);
                len = void + 1;
            }
            self.read += len as u64;
            head.read.0.store(self.read, SeqCst);
            // Waking the thread for every step would only have it wait again.
            let has_room = self.read == end || end - self.read <= self.len() / 2;
            if has_room && head.is_waiting.load(SeqCst) != 0 {
                head.is_waiting.store(0, Relaxed);
                let _ = futex::wake(&head.is_waiting, futex::Flags::empty(), 1);
            }
            if self.packer.writer.is_full() {
                around.common.sealed.extend(self.seal());
            }
        }
    }

    fn take_all(&mut self, mut slots: &[Slot], around: &mut Surroundings) {
        let (mut batch, mut span) = (Batch::EMPTY, Span::default());
        while !slots.is_empty() {
            let (epoch, sites) = (self.packer.epoch, &mut around.common.sites);
            let events = slots.iter().map(Slot::get).map_while(|event| {
                Some((span.convert(event.time).filter(|&ns| ns < epoch.until_ns)?, event))
            });
            let taken = self.balancer.take_usual(
                events,
                |entry| sites.enter_known(entry, epoch),
                &mut batch,
            );
            let (times_ns, steps) = batch.contents();
            self.packer.add_steps(times_ns, steps);
            slots = &slots[taken..];
            if let Some(unusual) = slots.split_off_first().map(Slot::get) {
                let time_ns = span.convert(unusual.time).or_else(|| {
                    span = around.clock.span(unusual.time);
                    span.convert(unusual.time)
                });
                self.take_one(&unusual, time_ns.unwrap_or_default(), around);
            }
        }
    }

    #[inline(never)]
    fn take_one(&mut self, event: &RawEvent, time_ns: u64, around: &mut Surroundings) {
        /// A fork that fails has no child to take its calls.
        const MAX_FORKS: usize = 4096;
        let mut passing = Passing { time_ns, packer: &mut self.packer, around };
        match event.kind {
            RawKind::Nothing => {}
            RawKind::Enter | RawKind::Exit if passing.around.common.ignores_hooks => {}
            RawKind::Wait => {
                let start = event.time.saturating_sub(event.function);
                passing.time_ns = passing.around.clock.convert(start);
                if self.balancer.begin_wait(event, &mut passing) {
                    passing.wait(event, time_ns);
                }
            }
            RawKind::Lost => report_loss(&mut self.lost, event.function, &mut passing),
            RawKind::Fork => {
                let forks = &mut around.common.forks;
                forks.insert(event.function as u32, self.balancer.clone());
                if forks.len() > MAX_FORKS {
                    forks.pop_first();
                }
            }
            _ => self.balancer.take(event, &mut passing),
        }
    }

    pub fn has_news(&self) -> bool {
        !self.packer.writer.is_empty()
    }

    /// Ends the chunk. With `is_saved`, even a quiet thread gets one, to show how long it has waited.
    pub fn flush(&mut self, now_ns: u64, is_saved: bool) -> Option<Sealed> {
        let Packer { filter, passed, writer, .. } = &mut self.packer;
        for &(time_ns, event) in filter.iter_mut().flat_map(|filter| filter.release(now_ns)) {
            writer.add(time_ns, event);
            event.apply_to(passed);
        }
        if is_saved && self.open().next().is_some() {
            self.packer.writer.wait_until(now_ns);
        }
        self.seal()
    }

    /// The open calls that are in the trace.
    fn open(&self) -> impl Iterator<Item = TraceSiteId> {
        let unfiltered =
            (self.packer.filter.is_none() && !self.packer.is_paused).then(|| self.balancer.open());
        unfiltered.into_iter().flatten().chain(self.packer.passed.iter().copied())
    }

    fn seal(&mut self) -> Option<Sealed> {
        let open = self.open().collect();
        self.packer.writer.seal(open)
    }

    /// Closes the calls that are open, once the ring is drained.
    pub fn end(&mut self, time_ns: u64, how: Event, around: &mut Surroundings) {
        let head = self.ring.head;
        let backlog = head.backlog.get(..head.backlog_len.load(Acquire) as usize);
        self.take_all(backlog.unwrap_or_default(), around);
        let mut passing = Passing { time_ns: 0, packer: &mut self.packer, around };
        report_loss(&mut self.lost, head.lost.load(Relaxed), &mut passing);
        passing.time_ns = time_ns;
        self.balancer.close_all(how, &mut passing);
        around.common.sealed.extend(self.seal());
        self.packer.skipped.drain().for_each(|(site, n)| around.common.sites.discount(site, n));
    }

    pub fn free(self, arena: &Arena) {
        arena.free(self.ring.offset, ring_bytes(self.ring.slots.len()));
    }
}

fn report_loss(reported: &mut u64, total: u64, passing: &mut Passing) {
    if total > *reported {
        passing.emit(Event::Lost(total - std::mem::replace(reported, total)));
    }
}
