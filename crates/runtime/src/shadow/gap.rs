//! A stretch of a thread's own stack that is known to hold no cost centre's frame.
//!
//! It spares deep recursion in unpatched code a walk over the whole stack at each allocation. Only the slow
//! path can enter a cost centre from such code, so the gap hears of every frame that might end it.

use super::owner::Owner;
use crate::arch::Frame;
use core::cell::Cell;
use costscope_wire::Node;

const FINGERPRINTS: usize = 64;

/// The cost centre's frame above a gap, and what shows that it is still in the same call.
#[derive(Clone, Copy)]
pub struct Roof {
    pub owner: Owner,
    pub node: &'static Node,
    /// The highest slot that was seen to be live, and the return address in it.
    pub witness: (usize, usize),
}

pub struct Gap {
    /// The lowest stack pointer in the gap, or nothing if no gap is known.
    low: Cell<Option<usize>>,
    /// Nothing if the gap reaches the top of the stack.
    roof: Cell<Option<Roof>>,
    /// Odd while the roof is being changed, so that a signal handler uses no mix of two.
    version: Cell<u32>,
    /// Fingerprints of frames from which unwinding has led to a roof, each mixed with that roof.
    confirmed: [Cell<usize>; FINGERPRINTS],
}

impl Gap {
    pub const fn new() -> Self {
        Self {
            low: Cell::new(None),
            roof: Cell::new(None),
            version: Cell::new(0),
            confirmed: [const { Cell::new(0) }; FINGERPRINTS],
        }
    }

    fn set(&self, roof: Option<Roof>) {
        if self.version.get().is_multiple_of(2) {
            self.advance();
            self.roof.set(roof);
            self.low.set(Some(0));
            self.advance();
        }
    }

    #[inline(always)]
    fn fingerprint(&self, frame: Frame, roof: Option<Roof>) -> (&Cell<usize>, usize) {
        let roof = roof
            .map_or(0, |it| core::ptr::from_ref(it.node) as usize ^ it.witness.0.rotate_left(16));
        let mixed = (roof ^ frame.sp.rotate_left(32) ^ frame.pc.rotate_left(48))
            .wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (&self.confirmed[mixed >> (usize::BITS - self.confirmed.len().ilog2())], mixed)
    }

    /// Notes that there is no cost centre between the running `frame` and `roof`.
    pub fn confirm(&self, frame: Frame, roof: Option<Roof>) {
        let (cell, fingerprint) = self.fingerprint(frame, roof);
        cell.set(fingerprint);
        self.set(roof);
    }

    /// Callbacks and allocations come again and again from the same depth and address. A roof that
    /// has been confirmed from there needs no unwinding.
    #[inline(always)]
    pub fn is_confirmed(&self, frame: Frame, roof: Option<Roof>) -> bool {
        let (cell, fingerprint) = self.fingerprint(frame, roof);
        cell.get() == fingerprint
    }

    fn advance(&self) {
        fence();
        self.version.set(self.version.get().wrapping_add(1));
        fence();
    }

    /// Notes that a cost centre has been entered with this return slot.
    pub fn end_at(&self, slot: usize) {
        self.low.set(self.low.get().map(|low| low.max(slot + 1)));
    }

    /// The roof of the gap, if `sp` is in the gap.
    #[inline(always)]
    pub fn above(&self, sp: usize) -> Option<Option<Roof>> {
        let version = self.version.get();
        fence();
        let (low, roof) = (self.low.get()?, self.roof.get());
        fence();
        let is_whole = version.is_multiple_of(2) && version == self.version.get();
        (is_whole && sp >= low && roof.is_none_or(|roof| sp <= roof.witness.0)).then_some(roof)
    }
}

fn fence() {
    core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::SeqCst);
}
