//! One shadow stack for each machine stack that a thread runs on: its own, fibers' and signal stacks.
//!
//! Nobody tells us of a switch, and another stack may be unmapped at any time. So a foreign stack is
//! recognised by nearness, and only the page under the stack pointer is ever read.

use crate::arch::{self, Entry, StackPoint, local};
use crate::frames::ShadowFrame;
use crate::memory::{AtomicRef, Pool};
use crate::{glibc, process, sys};
use core::cell::Cell;
use core::ops::Range;
use costscope_wire::{Node, PAGE, Trouble};

/// How much stack unpatched code may use between two cost centres on a foreign stack.
const NEAR: usize = 4096;
const MAX_FOREIGN: usize = 1 << 16;

pub struct ShadowStack {
    pub under: AtomicRef<Node>,
    /// The newest frame when the thread last left this stack.
    saved_top: AtomicRef<ShadowFrame>,
    /// The return slot of the stack's first frame.
    high: Cell<usize>,
    /// The stack's lowest address, which is known only for a signal stack.
    low: Cell<Option<usize>>,
}

impl ShadowStack {
    fn new(pool: &Pool, frames: usize, high: usize, node: &'static Node) -> Option<&'static Self> {
        let stack = pool.place(Self {
            under: AtomicRef::none(),
            saved_top: AtomicRef::none(),
            high: Cell::new(high),
            low: Cell::new(None),
        })?;
        stack.saved_top.set(Some(ShadowFrame::base(pool, frames, stack, node)?));
        Some(stack)
    }

    pub fn is_current(&self) -> bool {
        local()
            .top
            .get()
            .and_then(ShadowFrame::stack)
            .is_some_and(|stack| core::ptr::eq(stack, self))
    }

    /// Where the stack's top frame is kept while the stack is in use. A signal handler returns
    /// unseen, and what it interrupted may be in the same function, so the entry routine must never
    /// see a signal stack's frames.
    pub fn top_in_use(&self) -> &AtomicRef<ShadowFrame> {
        if self.low.get().is_some() { &self.saved_top } else { &local().top }
    }

    pub fn set_top(&self, frame: &'static ShadowFrame) {
        if self.is_current() { &local().top } else { &self.saved_top }.set(Some(frame));
    }

    fn top(&self) -> Option<&'static ShadowFrame> {
        if self.is_current() { local().top.get() } else { self.saved_top.get() }
    }
}

pub struct ShadowStacks {
    own: &'static ShadowStack,
    own_range: Range<usize>,
    /// The shadow stacks of fibers and signal stacks, sorted by `high`.
    foreign: Cell<&'static [Cell<Option<&'static ShadowStack>>]>,
    foreign_len: Cell<usize>,
    /// Fingerprints of recent stack points on the thread's own stack at which the top frame was
    /// live.
    vouched: [Cell<usize>; 64],
}

impl ShadowStacks {
    /// Makes the calling thread's shadow stacks and switches to them.
    pub fn new(pool: &Pool, own_range: Range<usize>, root: &'static Node) -> Option<Self> {
        let own = ShadowStack::new(pool, 64, own_range.end, root)?;
        local().top.set(own.saved_top.get());
        Some(Self {
            own,
            own_range,
            foreign: Cell::new(&[]),
            foreign_len: Cell::new(0),
            vouched: [const { Cell::new(0) }; 64],
        })
    }

    pub fn own_range(&self) -> Range<usize> {
        self.own_range.clone()
    }

    pub fn has_foreign(&self) -> bool {
        self.foreign_len.get() > 0
    }

    fn foreign(&self) -> &'static [Cell<Option<&'static ShadowStack>>] {
        let all = self.foreign.get();
        all.get(..self.foreign_len.get()).unwrap_or(all)
    }

    fn foreign_index(&self, sp: usize) -> usize {
        self.foreign()
            .partition_point(|stack| stack.get().is_some_and(|stack| stack.high.get() < sp))
    }

    pub fn all_frames(&self) -> impl Iterator<Item = &'static ShadowFrame> {
        let stacks = self.foreign().iter().filter_map(Cell::get).chain([self.own]);
        stacks.filter_map(ShadowStack::top).flat_map(ShadowFrame::downwards)
    }

    /// The newest live frame at `point` on the thread's own stack. Callbacks and allocations from
    /// unpatched code come again and again from the same depth and address under the same frame,
    /// whose ancestors need checking only the first time.
    fn live_on_own(&self, top: &'static ShadowFrame, point: StackPoint) -> &'static ShadowFrame {
        let top = top.reaching(point.sp);
        let node = top.node().map_or(0, |node| core::ptr::from_ref(node) as usize);
        let mixed =
            top.slot() ^ node.rotate_left(16) ^ point.sp.rotate_left(32) ^ point.pc.rotate_left(48);
        let fingerprint = mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let vouched = &self.vouched[fingerprint >> (usize::BITS - self.vouched.len().ilog2())];
        if vouched.get() == fingerprint && top.is_intact(&self.own_range) {
            return top;
        }
        let live = top.live_at(point, &self.own_range);
        if core::ptr::eq(live, top) {
            vouched.set(fingerprint);
        }
        live
    }

    /// The newest live frame at `point`, if the point is on a known stack.
    fn find(&self, point: StackPoint) -> Option<&'static ShadowFrame> {
        let own = if self.own_range.contains(&point.sp) { self.own.top() } else { None };
        let own = own.map(|top| self.live_on_own(top, point));
        if self.foreign_len.get() == 0 || own.is_some_and(|frame| frame.runs(point.pc)) {
            return own;
        }
        let foreign = || {
            let stack = self.foreign().get(self.foreign_index(point.sp - 1))?.get()?;
            if stack.low.get().is_some_and(|low| point.sp < low) {
                return None;
            }
            let page = point.sp..(point.sp + 1).next_multiple_of(PAGE) - size_of::<usize>() + 1;
            let frame = stack.top()?.live_at(point, &page);
            // A fiber's stack can be an array on the thread's own, so there nearness proves nothing.
            let near = own.is_none() && frame.slot().min(stack.high.get()) < point.sp + NEAR;
            (near || frame.runs(point.pc)).then_some(frame)
        };
        foreign().or(own)
    }

    /// The frame at which the thread left its own stack, as far as the return slots tell.
    fn own_live(&self) -> Option<&'static ShadowFrame> {
        Some(self.own.top()?.live_at(StackPoint { sp: 0, pc: usize::MAX }, &self.own_range))
    }

    /// The frame that is running at `point`. Switches no stack and drops no frame.
    pub fn running(&self, point: StackPoint) -> Option<&'static ShadowFrame> {
        self.find(point).or_else(|| self.own_live())
    }

    /// The frame that is making a call or, in the same slot, a tail call. The thread switches to
    /// that frame's shadow stack, a new one if need be.
    pub fn caller(
        &self,
        entry: Entry,
        by_tail_call: bool,
        pool: &Pool,
    ) -> Option<&'static ShadowFrame> {
        let jumping =
            || self.find(StackPoint { sp: entry.slot, pc: usize::MAX })?.jumping_to(entry);
        let frame = if by_tail_call && let Some(frame) = jumping() {
            frame
        } else if let Some(context) = entry.signal_context() {
            let point = context.interrupted();
            if context.on_alternate_stack(entry.slot) == context.on_alternate_stack(point.sp)
                && let Some(frame) = self.find(point)
            {
                frame
            } else {
                let low = context.on_alternate_stack(entry.slot).then(|| context.alternate_stack());
                self.begin(low, entry.slot, self.running(point)?.node()?, pool)?
            }
        } else if entry.return_address != glibc::context_return()
            && let Some(frame) = self.find(entry.caller())
        {
            frame
        } else {
            process::report(Trouble::Fibers);
            self.begin(None, entry.slot, self.own_live()?.node()?, pool)?
        };
        let (stack, left) = (frame.stack()?, local().top.get()?);
        if !stack.is_current() {
            left.stack().inspect(|left_stack| left_stack.saved_top.set(Some(left)));
            local().top.set(Some(arch::no_frame()));
        }
        stack.top_in_use().set(Some(frame));
        Some(frame)
    }

    /// Starts a foreign stack afresh under `node`, and returns its base.
    #[cold]
    fn begin(
        &self,
        low: Option<usize>,
        high: usize,
        node: &'static Node,
        pool: &Pool,
    ) -> Option<&'static ShadowFrame> {
        let at = |index: usize| self.foreign().get(index).and_then(Cell::get);
        let stack = match at(self.foreign_index(high)) {
            Some(same) if same.high.get() == high => same,
            _ => sys::without_signals(|| {
                let (index, len) = (self.foreign_index(high), self.foreign_len.get());
                if len == MAX_FOREIGN {
                    // Taking over a neighbour keeps the order.
                    return at(index.min(len - 1)).inspect(|stack| stack.high.set(high));
                }
                let stack = ShadowStack::new(pool, 8, high, node)?;
                self.insert(index, stack, pool).map(|()| stack)
            })?,
        };
        stack.low.set(low);
        let base = stack.top()?.bottom();
        base.set_node(node);
        Some(base)
    }

    fn insert(&self, index: usize, stack: &'static ShadowStack, pool: &Pool) -> Option<()> {
        let old = self.foreign();
        if old.len() == self.foreign.get().len() {
            let grown: &[Cell<_>] = pool.zeroed((2 * old.len()).max(16))?;
            grown.iter().zip(old).for_each(|(new, old)| new.set(old.get()));
            self.foreign.set(grown);
        }
        self.foreign_len.set(old.len() + 1);
        let mut moved = Some(stack);
        self.foreign().get(index..)?.iter().for_each(|cell| moved = cell.replace(moved));
        Some(())
    }
}
