//! Shadow frames: one for each call of a cost centre that may still be running.
//!
//! Nothing runs when a function returns. A frame is found to be dead later, from the machine stack.
//!
//! A scope's frame has a token in place of a return address. It has the slot of the frame below, and so
//! dies with the function that opened it, unless it *floats*: then only closing it ends it.

#![allow(unsafe_code)]

use crate::arch::{Entry, SLOT_BIAS, StackPoint, no_frame};
use crate::memory::{AtomicRef, Pool, Zeroed};
use crate::stacks::ShadowStack;
use core::mem::offset_of;
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use costscope_wire::{Node, TOKEN_BIT};

/// One frame of a shadow stack. Frames lie in an array that starts with a *base* frame, which never
/// dies, and ends with a frame that has no `stack`. The base keeps the array's length in place of a
/// return address, and a node that matches no call: a call that pops a whole stack must have come
/// from another stack.
#[repr(C)]
pub struct ShadowFrame {
    slot: AtomicUsize,
    return_address: AtomicUsize,
    node: AtomicRef<Node>,
    stack: AtomicRef<ShadowStack>,
}

// SAFETY: a zeroed frame holds only integers and null pointers.
unsafe impl Zeroed for ShadowFrame {}

const BASE_SLOT: usize = usize::MAX;
const FLOATING_SLOT: usize = BASE_SLOT - 1;

/// How far down to look for a dead ancestor, which bounds the cost of a callback in deep recursion.
const ANCESTORS_CHECKED: usize = 256;

impl ShadowFrame {
    pub const SLOT: usize = offset_of!(Self, slot);
    pub const RETURN_ADDRESS: usize = offset_of!(Self, return_address);
    pub const NODE: usize = offset_of!(Self, node);
    pub const STACK: usize = offset_of!(Self, stack);

    fn array(pool: &Pool, len: usize, stack: &'static ShadowStack) -> Option<&'static [Self]> {
        let frames: &[Self] = pool.zeroed(len)?;
        frames[..len - 1].iter().for_each(|frame| frame.stack.set(Some(stack)));
        frames[0].slot.store(BASE_SLOT, Relaxed);
        frames[0].return_address.store(len, Relaxed);
        frames[0].node.set(no_frame().node.get());
        Some(frames)
    }

    /// Makes an array of `len` frames and returns its base.
    pub fn base(
        pool: &Pool,
        len: usize,
        stack: &'static ShadowStack,
        node: &'static Node,
    ) -> Option<&'static Self> {
        let base = &Self::array(pool, len, stack)?[0];
        base.set_node(node);
        Some(base)
    }

    /// Copies the frames up to this one to a larger array, and returns this one's copy. The old
    /// array stays usable, for an entry that a signal handler interrupted.
    pub fn grow(&'static self, pool: &Pool) -> Option<&'static Self> {
        let len = self.bottom().return_address.load(Relaxed);
        let frames = Self::array(pool, 2 * len, self.stack()?)?;
        let depth = self.downwards().count() - 1;
        for (new, old) in frames[..=depth].iter().rev().zip(self.downwards()) {
            if !old.is_base() {
                new.slot.store(old.slot.load(Relaxed), Relaxed);
                new.return_address.store(old.return_address.load(Relaxed), Relaxed);
                new.node.set(old.node.get());
            }
        }
        frames.get(depth)
    }

    pub fn is_base(&self) -> bool {
        self.slot.load(Relaxed) == BASE_SLOT
    }

    /// Where the frame's return address lies on the machine stack.
    pub fn slot(&self) -> usize {
        self.slot.load(Relaxed).saturating_add(SLOT_BIAS)
    }

    /// The cell that holds the frame's node. For a base, that is the node which its stack hangs
    /// under.
    fn node_cell(&self) -> Option<&AtomicRef<Node>> {
        if self.is_base() { self.stack().map(|stack| &stack.under) } else { Some(&self.node) }
    }

    pub fn node(&self) -> Option<&'static Node> {
        self.call().map(crate::tree::target)
    }

    /// The frame's node as stored: for a recursive call, this may be the node that counts the call
    /// rather than its target.
    pub fn call(&self) -> Option<&'static Node> {
        self.node_cell()?.get()
    }

    pub fn set_node(&self, node: &'static Node) {
        self.node_cell().inspect(|cell| cell.set(Some(node)));
    }

    pub fn stack(&self) -> Option<&'static ShadowStack> {
        self.stack.get()
    }

    #[inline]
    pub fn below(&'static self) -> Option<&'static Self> {
        // SAFETY: every frame but a base has one before it in its array.
        (!self.is_base()).then(|| unsafe { &*core::ptr::from_ref(self).sub(1) })
    }

    /// The frame above this one, unless the array is full.
    pub fn above(&'static self) -> Option<&'static Self> {
        self.stack()?;
        // SAFETY: every frame with a stack has one after it in its array.
        let above = unsafe { &*core::ptr::from_ref(self).add(1) };
        above.stack().map(|_| above)
    }

    /// This frame and its ancestors, down to the base.
    pub fn downwards(&'static self) -> impl Iterator<Item = &'static Self> {
        core::iter::successors(Some(self), |frame| frame.below())
    }

    pub fn bottom(&'static self) -> &'static Self {
        self.downwards().last().unwrap_or(self)
    }

    /// Fills the frame in and makes it the top. As in the entry routine, the slot is written first
    /// and checked last, in case a signal handler uses the frame in between.
    pub fn open(&'static self, entry: Entry, node: &'static Node, top: &AtomicRef<Self>) {
        loop {
            self.slot.store(entry.slot - SLOT_BIAS, Release);
            self.return_address.store(entry.return_address, Release);
            self.node.set(Some(node));
            top.set(Some(self));
            if self.slot.load(Acquire) == entry.slot - SLOT_BIAS {
                return;
            }
        }
    }

    /// As [`Self::open`], for a scope that the frame below this one opens.
    #[inline(always)]
    pub fn open_scope(
        &'static self,
        (token, floats): (u64, bool),
        node: &'static Node,
        top: &AtomicRef<Self>,
    ) {
        // SAFETY: a frame that is opened comes from `above`.
        let below = unsafe { &*core::ptr::from_ref(self).sub(1) };
        let slot = if floats { FLOATING_SLOT } else { below.slot.load(Relaxed).min(FLOATING_SLOT) };
        loop {
            self.return_address.store(token as usize, Release);
            self.slot.store(slot, Release);
            self.node.set(Some(node));
            top.set(Some(self));
            if self.return_address.load(Acquire) == token as usize {
                return;
            }
        }
    }

    #[inline]
    pub fn token(&self) -> Option<u64> {
        Some(self.return_address.load(Relaxed) as u64).filter(|word| word & TOKEN_BIT != 0)
    }

    /// The frame below the scope that has `token`, searching from this frame down.
    #[inline]
    pub fn outside_scope(&'static self, token: u64) -> Option<&'static Self> {
        self.downwards().find(|frame| frame.return_address.load(Relaxed) == token as usize)?.below()
    }

    /// The frame, from this one down, whose function has jumped to the one being entered.
    pub fn jumping_to(&'static self, entry: Entry) -> Option<&'static Self> {
        let frame = self.reaching(entry.slot);
        (frame.slot() == entry.slot && frame.return_address.load(Relaxed) == entry.return_address)
            .then_some(frame)
    }

    /// The frame that has called or jumped to the function being entered, if that takes no search.
    #[inline]
    pub fn surely_calling(&'static self, entry: Entry) -> Option<&'static Self> {
        if self.is_base() {
            return self.stack().map(|_| self);
        }
        let frame = self.reaching(entry.slot);
        if frame.slot() == entry.slot && frame.return_address.load(Relaxed) == entry.return_address
        {
            return Some(frame);
        }
        // Any other frame with this slot is that of the caller's previous call.
        Some(frame.reaching(entry.slot + 1)).filter(|frame| frame.runs(entry.return_address))
    }

    /// Whether `address` lies in this frame's function.
    pub fn runs(&self, address: usize) -> bool {
        self.node.get().is_some_and(|node| crate::tree::runs(node, address))
    }

    /// The newest frame whose slot is not below `sp`.
    pub fn reaching(&'static self, sp: usize) -> &'static Self {
        let mut frame = self;
        while frame.slot.load(Relaxed) < sp.saturating_sub(SLOT_BIAS) {
            // SAFETY: no slot is above a base's, and every other frame has one before it.
            frame = unsafe { &*core::ptr::from_ref(frame).sub(1) };
        }
        frame
    }

    /// Whether the frame's slot still holds its return address. Only slots in `readable` are known
    /// to be mapped, and others get the benefit of the doubt.
    pub fn is_intact(&self, readable: &Range<usize>) -> bool {
        let slot = self.slot();
        !readable.contains(&slot)
            || self.token().is_some()
            // SAFETY: the caller vouches for the range, and a slot was once part of the stack.
            || unsafe { (slot as *const usize).read_unaligned() } == self.return_address.load(Relaxed)
    }

    /// The newest frame that is live at `point`.
    ///
    /// A dead frame's slot often survives inside the frames of unpatched code, while its parent's
    /// is overwritten. So a frame counts only if its ancestors do, or if its own code is running.
    pub fn live_at(&'static self, point: StackPoint, readable: &Range<usize>) -> &'static Self {
        let mut live = self.reaching(point.sp);
        // `innermost` is `frame` or, if that has scopes open, the last of its scopes.
        let (mut frame, mut innermost) = (live, live);
        for _ in 0..ANCESTORS_CHECKED {
            let floats = frame.slot.load(Relaxed) == FLOATING_SLOT;
            let Some(below) = frame.below().filter(|_| !floats) else { break };
            if frame.token().is_none() {
                if !frame.is_intact(readable) {
                    live = below;
                } else if frame.runs(point.pc) {
                    return innermost;
                }
                innermost = below;
            }
            frame = below;
        }
        live
    }
}
