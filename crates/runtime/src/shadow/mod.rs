//! The shadow: for each word of a thread's stacks, a cell. A cost centre's node lies in the cell of its return slot.
//!
//! Nothing runs when a function returns, and nothing is cleared. The unwind tables say where the slots
//! of the live frames are, so the cells of dead ones are never asked for.

#![allow(unsafe_code)]

mod gap;
mod owner;
mod rebuild;
mod scan;

pub use owner::Start;

use crate::arch::{self, WORD, local};
use crate::attached;
use crate::memory::{AtomicRef, Pool, Spares};
use crate::sys::{self, Advice};
use core::cell::Cell;
use core::mem::offset_of;
use core::ops::Range;
use core::sync::atomic::Ordering::Release;
use costscope_wire::{Node, PAGE, ShadowView};

pub type NodeCell = AtomicRef<Node>;

/// The most that one window covers. Calls across the end of a window are slow, but all address space
/// counts against the limit for `mlockall`, which is usually 8 MiB.
const PIECE: usize = 1 << 20;

/// How far above its first frame the window over a thread's own stack ends.
const HEADROOM: usize = 4 * PAGE;

static OWN_WINDOWS: Spares = Spares::new(
    PIECE + Window::OVERHANG,
    &[Advice::NoHugePages],
    PIECE - HEADROOM - PAGE..PIECE - HEADROOM + PAGE,
);
/// A child of `fork` rebuilds what it needs of these, which is quicker than copying them all.
static OTHER_WINDOWS: Spares =
    Spares::new(PIECE + Window::OVERHANG, &[Advice::WipeOnFork, Advice::NoHugePages], 0..0);

/// The shadow of one range of addresses. It never changes, so a signal handler may switch the thread
/// to another window while a stub is using this one.
#[repr(C)]
pub struct Window {
    low: usize,
    high: usize,
    /// What to add to an address to get its cell's.
    distance: usize,
}

/// The window of a thread that has none yet, which sends every entry down the slow path.
pub static NO_WINDOW: Window = Window { low: usize::MAX, high: 0, distance: 0 };

impl Window {
    /// How far above its range a window has cells that stay empty, so a stub need not check its caller's slot.
    pub const OVERHANG: usize = 16 << 10;
    pub const LOW: usize = offset_of!(Self, low);
    pub const HIGH: usize = offset_of!(Self, high);
    pub const DISTANCE: usize = offset_of!(Self, distance);

    fn new(range: Range<usize>, pool: &Pool, spares: &'static Spares) -> Option<&'static Self> {
        let cells: &[NodeCell] = pool.recycled((range.len() + Self::OVERHANG) / WORD, spares)?;
        let distance = (cells.as_ptr() as usize).wrapping_sub(range.start);
        pool.place(Self { low: range.start, high: range.end, distance })
    }

    #[inline(always)]
    pub fn cell(&self, slot: usize) -> Option<&'static NodeCell> {
        // SAFETY: a window has a cell for each word of its range, which lives as long as the thread.
        (self.low..self.high).contains(&slot).then(|| unsafe {
            &*((slot / WORD * WORD).wrapping_add(self.distance) as *const NodeCell)
        })
    }
}

pub struct Shadow {
    /// The window over the top of the thread's own stack.
    own: &'static Window,
    own_stack: Range<usize>,
    /// The windows over fibers, signal stacks and the depths of the own stack, in order of address.
    others: Cell<&'static [Cell<Option<&'static Window>>]>,
    others_len: Cell<usize>,
    /// The node of the code on the own stack that runs under no cost centre.
    base: &'static NodeCell,
    gap: gap::Gap,
    /// Whether any cell but the base has been written.
    is_used: Cell<bool>,
    pool: &'static Pool,
}

impl Shadow {
    /// Makes the calling thread's shadow.
    pub fn new(pool: &'static Pool, own_stack: Range<usize>, root: &'static Node) -> Option<Self> {
        // Thread-local storage of any size lies between the stack's end and its first frame.
        let (sp, is_late) = (arch::program_sp(), attached::is_on());
        let is_shallow = !own_stack.contains(&sp) || own_stack.end - sp < PIECE / 4 * 3;
        // A thread that was running already has frames above this one.
        let top = if is_late && is_shallow { own_stack.end } else { sp };
        let high = (top + HEADROOM) / PAGE * PAGE;
        let len = PIECE.min(own_stack.len() + 2 * HEADROOM).next_multiple_of(PAGE);
        let range = high.saturating_sub(len)..high;
        let own = Window::new(range, pool, &OWN_WINDOWS)?;
        local().window.set(Some(own));
        // The range stays empty until the last store, in case of a signal.
        let [low, high, distance] = &local().own_window;
        high.store(0, Release);
        distance.store(own.distance, Release);
        low.store(own.low, Release);
        high.store(own.high, Release);
        let base = pool.place(AtomicRef::none())?;
        base.set(Some(root));
        let ((others, others_len), is_used) = (Default::default(), Cell::new(is_late));
        Some(Self { own, own_stack, others, others_len, base, gap: gap::Gap::new(), is_used, pool })
    }

    /// Lets the recorder find the cells.
    pub fn show(&self, view: &ShadowView) {
        let Window { low, high, distance } = *self.own;
        view.window
            .iter()
            .zip([low, high, distance])
            .for_each(|(cell, it)| cell.store(it as u64, Release));
        view.base.store(core::ptr::from_ref(self.base) as u64, Release);
    }

    pub fn own_stack(&self) -> Range<usize> {
        self.own_stack.clone()
    }

    fn others(&self) -> &'static [Cell<Option<&'static Window>>] {
        let all = self.others.get();
        all.get(..self.others_len.get()).unwrap_or(all)
    }

    fn index_among_others(&self, slot: usize) -> usize {
        self.others().partition_point(|window| window.get().is_some_and(|it| it.high <= slot))
    }

    fn known_window(&self, slot: usize) -> Option<&'static Window> {
        let other = || self.others().get(self.index_among_others(slot))?.get();
        let covers = |window: &&Window| window.cell(slot).is_some();
        Some(self.own).filter(covers).or_else(|| other().filter(covers))
    }

    fn window(&self, slot: usize) -> Option<&'static Window> {
        self.known_window(slot).or_else(|| self.add_window(slot))
    }

    #[cold]
    fn add_window(&self, slot: usize) -> Option<&'static Window> {
        let (low, own) = (slot / PIECE * PIECE, self.own);
        let high = low.checked_add(PIECE)?;
        let range = if slot < own.low { low..high.min(own.low) } else { low.max(own.high)..high };
        let add = || {
            let window = Window::new(range.clone(), self.pool, &OTHER_WINDOWS)?;
            let old = self.others();
            if old.len() == self.others.get().len() {
                let grown: &[Cell<_>] = self.pool.zeroed((2 * old.len()).max(16))?;
                grown.iter().zip(old).for_each(|(new, old)| new.set(old.get()));
                self.others.set(grown);
            }
            let (index, mut moved) = (self.index_among_others(slot), Some(window));
            self.others_len.set(old.len() + 1);
            self.others().get(index..)?.iter().for_each(|cell| moved = cell.replace(moved));
            Some(window)
        };
        sys::without_signals(|| self.known_window(slot).or_else(add))
    }

    #[inline(always)]
    fn known_cell(&self, slot: usize) -> Option<&'static NodeCell> {
        self.own.cell(slot).or_else(|| self.known_window(slot)?.cell(slot))
    }

    #[inline(always)]
    fn cell(&self, slot: usize) -> Option<&'static NodeCell> {
        self.own.cell(slot).or_else(|| self.window(slot)?.cell(slot))
    }

    pub fn is_in_own_window(&self, slot: usize) -> bool {
        self.own.cell(slot).is_some()
    }

    /// The node that a function which is about to make a tail call has in its slot.
    pub fn node_in(&self, slot: usize) -> Option<&'static Node> {
        self.known_cell(slot)?.get()
    }

    /// Gives the function that is being entered its node, and lets the stubs serve its stack.
    pub fn enter(&self, slot: usize, node: &'static Node) -> Option<()> {
        let window = self.window(slot)?;
        self.is_used.set(true);
        self.gap.end_at(slot);
        window.cell(slot)?.set(Some(node));
        local().window.set(Some(window));
        Some(())
    }

    /// The cells that may be live, and that a `fork` keeps.
    pub fn kept_by_fork(&self) -> impl Iterator<Item = &'static NodeCell> {
        let sp = arch::program_sp();
        let low = if self.own.cell(sp).is_some() { sp } else { self.own.low };
        (low..self.own.high).step_by(WORD).filter_map(|slot| self.own.cell(slot)).chain([self.base])
    }

    /// Whether both cells shadow the thread's own stack, and `inner` the newer frame.
    pub fn is_below(&self, inner: &NodeCell, outer: &NodeCell) -> bool {
        let slot =
            |cell: &NodeCell| (core::ptr::from_ref(cell) as usize).wrapping_sub(self.own.distance);
        let is_own = |cell| self.own.cell(slot(cell)).is_some();
        is_own(inner)
            && (core::ptr::eq(outer, self.base) || is_own(outer) && slot(inner) < slot(outer))
    }
}
