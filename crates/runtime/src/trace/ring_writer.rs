//! The writing end of a thread's ring.
//!
//! An event marks the ring as being written, fills its slot, and commits. Both steps are single
//! instructions that fail if a signal handler has recorded anything in between. A handler that finds
//! the mark makes that slot void and goes on after it. The interrupted code may still write there at
//! any time, so the slot is *pinned*: it stays void in every lap until that code has started over.

use super::waits::Waiting;
use crate::arch::swap_on_this_thread;
use crate::arena::Block;
use crate::memory::Pool;
use crate::process::Process;
use crate::sys;
use crate::thread::{self, Counting};
use core::cell::Cell;
use core::mem::offset_of;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, compiler_fence};
use costscope_wire::{
    Filter, MIN_RING_LEN, RING_HEAD_LEN, RawEvent, RawKind, Ring, Session, Slot, ring_bytes,
};

const NO_PIN: u64 = u64::MAX;

pub struct RingWriter {
    /// Whether events need no filter, and take their time from the cycle counter.
    pub is_plain: bool,
    counts_cycles: bool,
    /// The slots' address, and the bits of an offset in them, for the stubs' routine.
    first_slot: usize,
    slot_mask: usize,
    /// How often the thread had gone to sleep, when that was last asked.
    pub sleeps: AtomicU64,
    pub waiting: Cell<Option<Waiting>>,
    /// A word that is nonzero until a `fork` of any kind wipes it.
    same_process: &'static AtomicU32,
    /// The value of [`Ring::state`] from which an event must look for room first.
    limit: AtomicU64,
    ring: &'static Ring,
    slots: &'static [Slot],
    voids: &'static [AtomicU8],
    /// The numbers of the events that were interrupted. A handler that never returns leaves a pin
    /// behind, so the oldest pin makes way.
    pins: [AtomicU64; Self::MAX_PINS],
    may_be_lent: AtomicBool,
    is_deferring: AtomicBool,
    tid: u32,
    session: &'static Session,
    block: Block,
}

impl RingWriter {
    pub const MAX_PINS: usize = 16;
    pub const RING: usize = offset_of!(Self, ring);
    pub const LIMIT: usize = offset_of!(Self, limit);
    pub const SAME_PROCESS: usize = offset_of!(Self, same_process);
    pub const COUNTS_CYCLES: usize = offset_of!(Self, counts_cycles);
    pub const SLOT_MASK: usize = offset_of!(Self, slot_mask);
    pub const FIRST_SLOT: usize = offset_of!(Self, first_slot);
    pub const PINS: usize = offset_of!(Self, pins);

    /// Makes a ring for the calling thread. Call this with signals blocked.
    pub fn open(
        process: &'static Process,
        counting: Counting,
        pool: &Pool,
    ) -> Option<&'static Self> {
        /// Beyond this many threads, rings shrink as threads multiply.
        const FULL_RINGS: usize = 8;
        let (session, crowd) = (process.arena.session, thread::count() / FULL_RINGS);
        let tracing = &session.tracing;
        let len = tracing.ring_len.load(Relaxed) >> (crowd + 1).ilog2();
        let len = len.max(MIN_RING_LEN).next_power_of_two() as usize;
        let block = process.arena.take(ring_bytes(len))?;
        pool.adopt(block.address, block.len);
        // Page faults would lengthen one call in a hundred during the first lap. Taking them now costs
        // milliseconds, which a program with many short threads or processes should not pay each time.
        if (tracing.rings.fetch_add(1, Relaxed) as usize) < FULL_RINGS / 2 {
            block.populate();
        }
        let ring: &Ring = block.head()?;
        let counts_cycles = tracing.counts_cycles.load(Relaxed) != 0;
        let writer = pool.place(Self {
            is_plain: counts_cycles && tracing.filter.load(Relaxed) == Filter::Off as u32,
            counts_cycles,
            first_slot: block.address + RING_HEAD_LEN,
            slot_mask: (len - 1) * size_of::<Slot>(),
            sleeps: AtomicU64::new(sys::sleeps().unwrap_or(0)),
            waiting: Cell::new(None),
            same_process: process.same_process,
            limit: AtomicU64::new(0),
            ring,
            slots: block.slice(RING_HEAD_LEN, len)?,
            voids: block.slice(RING_HEAD_LEN + len * size_of::<Slot>(), len)?,
            pins: [const { AtomicU64::new(NO_PIN) }; Self::MAX_PINS],
            may_be_lent: AtomicBool::new(false),
            is_deferring: AtomicBool::new(false),
            tid: sys::tid(),
            session,
            block,
        })?;
        ring.len.store(len as u32, Relaxed);
        let stack = counting.shadow.own_stack();
        ring.stack[0].store(stack.start as u64, Relaxed);
        ring.stack[1].store(stack.end as u64, Relaxed);
        thread::note_name(counting.tree);
        counting.tree.shared.ring.store(block.offset, Release);
        Some(writer)
    }

    pub fn counts_cycles(&self) -> bool {
        self.counts_cycles
    }

    fn len(&self) -> u64 {
        self.slots.len() as u64
    }

    #[inline(always)]
    fn index(&self, number: u64) -> usize {
        (number & (self.len() - 1)) as usize
    }

    #[inline(always)]
    pub fn try_push(&self, event: RawEvent, clock: impl Fn() -> u64) -> bool {
        let cell = &self.ring.state.0;
        let state = cell.load(Relaxed);
        if state % 2 == 1
            || state >= self.limit.load(Relaxed)
            || self.same_process.load(Relaxed) == 0
        {
            return false;
        }
        let (time, Some(slot)) = (clock(), self.slots.get(self.index(state / 2))) else {
            return false;
        };
        if !swap_on_this_thread(cell, state, state + 1) {
            return false;
        }
        slot.set(&RawEvent { time, ..event });
        swap_on_this_thread(cell, state + 1, state + 2) || self.unpin(state / 2)
    }

    /// Releases an interrupted event's slot. Gives false, as the event has yet to be written.
    #[cold]
    fn unpin(&self, number: u64) -> bool {
        self.pins.iter().for_each(|pin| _ = swap_on_this_thread(pin, number, NO_PIN));
        false
    }

    pub fn now(&self) -> u64 {
        super::now(&self.session.tracing)
    }

    #[inline]
    pub fn push(&self, event: RawEvent) {
        while !self.try_push(event, || self.now()) && self.prepare_for(event) {}
    }

    /// Makes room, and says whether the event is still to be written.
    #[cold]
    fn prepare_for(&self, event: RawEvent) -> bool {
        if self.same_process.load(Relaxed) == 0 || !self.session.recorder_is_alive() {
            return false;
        }
        if self.may_be_lent.load(Relaxed) {
            if ![0, self.tid].contains(&sys::tid()) {
                return false;
            }
            self.may_be_lent.store(false, Relaxed);
        }
        let (ring, drops) = (self.ring, self.session.tracing.drops.load(Relaxed) != 0);
        if ring.state.0.load(Relaxed) % 2 == 1 {
            sys::without_signals(|| self.step_over_interrupted());
        }
        if drops
            && (ring.backlog_len.load(Relaxed) > 0
                || self.is_deferring.load(Relaxed)
                || self.room() == 0)
        {
            return !self.defer(event);
        }
        if self.room() == 0 {
            self.wait();
        }
        self.raise_limit();
        true
    }

    fn room(&self) -> u64 {
        let read = self.ring.read.0.load(Acquire);
        (read + self.len()).saturating_sub(self.ring.state.0.load(Relaxed) / 2).min(self.len())
    }

    fn ring_bell(&self) {
        self.session.tracing.bell.fetch_add(1, Release);
        sys::futex_wake(&self.session.tracing.bell);
    }

    fn wait(&self) {
        let start = sys::now_ns(sys::Clock::Monotonic);
        self.ring.is_waiting.store(1, SeqCst);
        self.ring_bell();
        if self.room() == 0 {
            sys::futex_wait(&self.ring.is_waiting, 1);
        }
        self.ring
            .waited_ns
            .fetch_add(sys::now_ns(sys::Clock::Monotonic).saturating_sub(start), Relaxed);
    }

    /// How many slots lie between an event's and the next pinned one.
    fn until_pin(&self, number: u64) -> u64 {
        let pins = self.pins.iter().map(|pin| pin.load(Relaxed)).filter(|&pin| pin != NO_PIN);
        pins.map(|pin| self.index(pin.wrapping_sub(number)) as u64).min().unwrap_or(NO_PIN)
    }

    /// Lets further events take the fast path, up to the next pin. A signal handler may run
    /// meanwhile: what it pins lies beyond what has been read, so the pin's next lap lies beyond
    /// the limit.
    fn raise_limit(&self) {
        let next = self.ring.state.0.load(Relaxed) / 2;
        let room = self.room();
        compiler_fence(SeqCst);
        if room > 0 && self.until_pin(next) == 0 {
            return sys::without_signals(|| self.step_over_pins());
        }
        if room < self.len() / 2 {
            self.ring_bell();
        }
        self.limit.store(2 * (next + room.min(self.len() / 8).min(self.until_pin(next))), Relaxed);
    }

    fn make_void(&self, number: u64) {
        self.voids[self.index(number)].store(1, Relaxed);
        self.ring.has_voids.store(1, Relaxed);
        self.ring.state.0.store(2 * (number + 1), Release);
    }

    fn step_over_interrupted(&self) {
        let state = self.ring.state.0.load(Relaxed);
        let free_or_oldest = self.pins.iter().min_by_key(|pin| pin.load(Relaxed).wrapping_add(1));
        if let Some(pin) = free_or_oldest.filter(|_| state % 2 == 1) {
            pin.store(state / 2, Relaxed);
            self.make_void(state / 2);
        }
    }

    fn step_over_pins(&self) {
        while let next = self.ring.state.0.load(Relaxed) / 2
            && self.until_pin(next) == 0
            && self.room() > 0
        {
            self.make_void(next);
        }
    }

    /// Puts the event in the backlog, unless the ring has room to take the backlog. An exit takes
    /// its own entry out again, so only whole calls are lost and the stack stays known.
    fn defer(&self, event: RawEvent) -> bool {
        let ring = self.ring;
        if self.is_deferring.swap(true, SeqCst) {
            ring.lost.fetch_add(1, Relaxed);
            return true;
        }
        let len = ring.backlog_len.load(Relaxed) as usize;
        let is_full = self.room() < self.len() / 2;
        let last = ring.backlog.get(len.wrapping_sub(1)).map(Slot::get);
        if !is_full {
            sys::without_signals(|| self.write_backlog());
        } else if last.is_some_and(|last| last.is_ended_by(&event)) {
            // An empty backlog would let the next event find the first free slot, and the ring full again.
            if len == 1 {
                ring.backlog[0].set(&RawEvent { kind: RawKind::Nothing, time: 0, ..event });
            }
            ring.backlog_len.store(len.max(2) as u32 - 1, Release);
            crate::arch::add_on_this_thread(&ring.lost, 2);
        } else if let Some(slot) = ring.backlog.get(len) {
            slot.set(&RawEvent { time: self.now(), ..event });
            ring.backlog_len.store(len as u32 + 1, Release);
        } else {
            crate::arch::add_on_this_thread(&ring.lost, 1);
        }
        if is_full {
            self.limit.store(0, Relaxed);
        }
        compiler_fence(SeqCst);
        self.is_deferring.store(false, Relaxed);
        is_full
    }

    fn write_backlog(&self) {
        let ring = self.ring;
        let len = ring.backlog_len.swap(0, Relaxed) as usize;
        let lost = ring.lost.load(Relaxed);
        let notice = RawEvent {
            time: 0,
            kind: RawKind::Lost,
            function: lost,
            call_site: 0,
            slot: 0,
            reach: 0,
        };
        for event in ring.backlog.iter().take(len).map(Slot::get).chain([notice]) {
            self.step_over_pins();
            let next = ring.state.0.load(Relaxed) / 2;
            self.slots[self.index(next)].set(&event);
            ring.state.0.store(2 * (next + 1), Release);
        }
    }

    /// Gives up on a deferral in progress: a signal handler that jumps away leaves it undone.
    pub fn forget_interrupted(&self) {
        self.is_deferring.store(false, Relaxed);
    }

    /// Makes the next events check which task they come from, until one is the thread's own again.
    pub fn suspect_borrower(&self) {
        self.may_be_lent.store(true, Relaxed);
        self.limit.store(0, Relaxed);
    }

    /// Cuts a child of `fork` off from the ring. A signal handler may have forked in the middle of
    /// an event, which then must reach neither the parent's ring nor unmapped memory.
    pub fn disown(&self) {
        self.limit.store(0, Relaxed);
        self.may_be_lent.store(true, Relaxed);
        self.block.make_private();
    }
}
