//! A thread's state, from its creation to some time after its end.
//!
//! Nothing is torn down by the thread itself, so its thread-local destructors are counted like any
//! other code. Threads that create threads clear away those that have gone.

use crate::arch::{self, Entry, local};
use crate::arena::Arena;
use crate::frames::ShadowFrame;
use crate::memory::{AtomicRef, Pool, Scratch};
use crate::process::{self, Process};
use crate::stacks::ShadowStacks;
use crate::tree::{self, Tree};
use crate::{annotations, heap, sys, tasks, ticks};
use core::cell::Cell;
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, Release};
use costscope_wire::{BlockKind, Mapping, Node, PAGE, ROOT, Trouble};

static THREADS: AtomicRef<Thread> = AtomicRef::none();
/// How many threads to create before the next look for dead ones. This keeps the cost per thread
/// constant.
static UNTIL_REAPING: AtomicUsize = AtomicUsize::new(0);
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// How many threads this process has, counting those that have ended but are not yet cleared away.
pub fn count() -> usize {
    COUNT.load(Relaxed)
}

/// The program's own start routine for a thread.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Routine {
    pub function: usize,
    pub argument: usize,
}

/// Which thread started this one, and from which of its nodes.
#[derive(Clone, Copy, Default)]
struct Origin {
    thread: u64,
    node: u32,
    /// The number of the deferred stack that the thread was started from.
    stack: u32,
}

/// The runtime's state for one thread. No other thread uses it while that thread lives.
pub struct Thread {
    pub pool: &'static Pool,
    pub exec_environment: Scratch,
    counting: Cell<Option<Counting>>,
    routine: Routine,
    stack_len: usize,
    origin: Origin,
    timer: Cell<Option<u32>>,
    timer_start_ns: Cell<u64>,
    /// The CPU time that the thread's timer has counted and no tick has reported yet.
    pub unreported_ns: Cell<u64>,
    /// In a trace: the number of the thread's last fork.
    pub last_fork: Cell<u32>,
    /// In a trace: whether the thread failed to get a ring.
    pub has_no_room: Cell<bool>,
    pub stopwatch: tasks::Stopwatch,
    next: AtomicRef<Thread>,
}

#[derive(Clone, Copy)]
pub struct Counting {
    pub tree: &'static Tree,
    pub stacks: &'static ShadowStacks,
    pub pool: &'static Pool,
}

impl Counting {
    /// As [`ShadowStacks::caller`], and distrusts scopes once the thread gets its first foreign
    /// stack.
    pub fn caller(self, entry: Entry, by_tail_call: bool) -> Option<&'static ShadowFrame> {
        let had_foreign = self.stacks.has_foreign();
        let caller = self.stacks.caller(entry, by_tail_call, self.pool);
        if self.stacks.has_foreign() && !had_foreign {
            annotations::distrust_scopes(self.tree);
        }
        caller
    }

    pub fn room_above(self, frame: &'static ShadowFrame) -> Option<&'static ShadowFrame> {
        frame.above().or_else(|| sys::without_signals(|| frame.grow(self.pool))?.above())
    }

    /// The node that has called a hooked function, or jumped to it.
    pub fn node_calling(self, entry: Entry) -> Option<&'static Node> {
        let top = &local().top;
        let frame = top.get()?.jumping_to(entry).or_else(|| self.stacks.running(entry.caller()))?;
        // Dropping the dead frames now saves finding them dead again.
        if frame.stack()?.is_current() {
            top.set(Some(frame));
        }
        frame.node()
    }
}

/// The calling thread's state, which is made or renewed if this is a thread or a fork that we missed.
pub fn current() -> Option<&'static Thread> {
    let process = process::get()?;
    match local().thread.get() {
        Some(thread) if !process.has_forked() => Some(thread),
        _ => adopt(process),
    }
}

#[cold]
fn adopt(process: &'static Process) -> Option<&'static Thread> {
    if process.has_forked() {
        process::forked();
    }
    // glibc keeps the descriptor at the top of the stack, so at least this much stack lies below it.
    const SMALLEST_STACK: usize = 16 << 10;
    sys::without_signals(|| {
        if local().thread.get().is_none() {
            Thread::new(Routine::default(), SMALLEST_STACK, Origin::default())?.begin();
        }
        local().thread.get()
    })
}

pub fn begin_main(own_stack: Range<usize>) {
    if let Some(thread) = Thread::new(Routine::default(), 0, Origin::default()) {
        thread.start(own_stack);
    }
}

impl Thread {
    fn new(routine: Routine, stack_len: usize, origin: Origin) -> Option<&'static Self> {
        let thread = Pool::create().and_then(|pool| {
            pool.place(Self {
                pool,
                exec_environment: Scratch::default(),
                counting: Cell::new(None),
                routine,
                stack_len,
                origin,
                timer: Cell::new(None),
                timer_start_ns: Cell::new(0),
                unreported_ns: Cell::new(0),
                last_fork: Cell::new(0),
                has_no_room: Cell::new(false),
                stopwatch: tasks::Stopwatch::default(),
                next: AtomicRef::none(),
            })
        });
        process::or_out_of_memory(thread)
    }

    pub fn counting(&self) -> Option<Counting> {
        self.counting.get()
    }

    /// The number of the deferred stack that the thread's own stacks hang under.
    pub fn base_stack(&self) -> u32 {
        self.origin.stack
    }

    /// Prepares the state of a thread that this one is about to create.
    pub fn prepare_child(
        &self,
        routine: Routine,
        stack_len: usize,
        entry: Entry,
    ) -> Option<&'static Self> {
        if UNTIL_REAPING.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err() {
            sys::without_signals(reap);
        }
        let counting = self.counting()?;
        let node = counting.node_calling(entry)?;
        let origin = Origin {
            thread: counting.tree.offset,
            node: counting.tree.index(node),
            stack: annotations::stack_for_thread(self, node).unwrap_or(0),
        };
        let child = Self::new(routine, stack_len, origin)?;
        heap::mappings::add(child.argument_range(), Mapping::THREAD_ARGUMENT);
        Some(child)
    }

    /// The address range of the start routine's argument. Until the thread runs, that word may be
    /// all that holds the argument's block.
    fn argument_range(&self) -> Range<u64> {
        let start = &raw const self.routine.argument as u64;
        start..start + size_of::<usize>() as u64
    }

    /// Runs first on a new thread: starts counting, and gives the program's own start routine.
    pub fn begin(&'static self) -> Routine {
        let top = arch::thread_pointer();
        sys::without_signals(|| self.start((top + PAGE).saturating_sub(self.stack_len)..top));
        let routine = core::hint::black_box(self.routine);
        heap::mappings::remove(self.argument_range());
        routine
    }

    fn start(&'static self, own_stack: Range<usize>) {
        // A signal handler may have run before this, and made the thread a state of its own.
        if let Some(timer) = local().thread.get().and_then(|adopted| adopted.timer.take()) {
            sys::delete_timer(timer);
        }
        local().thread.set(Some(self));
        local().ring_writer.set(None);
        let counting = process::get().and_then(|process| {
            let tree = self.new_tree(process.arena)?;
            let stacks =
                self.pool.place(ShadowStacks::new(self.pool, own_stack, tree.node(ROOT)?)?)?;
            self.announce(process, tree, self.origin);
            Some(Counting { tree, stacks, pool: self.pool })
        });
        self.counting.set(process::or_out_of_memory(counting));
    }

    fn new_tree(&self, arena: Arena) -> Option<&'static Tree> {
        self.pool.place(Tree::new(arena, self.pool)?)
    }

    fn announce(&'static self, process: &Process, tree: &Tree, origin: Origin) {
        let (session, shared) = (process.arena.session, tree.shared);
        shared.link.kind.store(BlockKind::Thread as u32, Relaxed);
        shared.process.store(process.offset(), Relaxed);
        shared.origin_thread.store(origin.thread, Relaxed);
        shared.origin_node.store(origin.node, Relaxed);
        shared.tid.store(sys::tid(), Relaxed);
        shared.fork.store(self.last_fork.take(), Relaxed);
        shared.tally.thread_pointer.store(arch::thread_pointer() as u64, Relaxed);
        local().tally.set(Some(&shared.tally));
        note_name(tree);
        session.announced.push(tree.offset, &shared.link);
        THREADS.push(self, &self.next);
        let is_first = COUNT.fetch_add(1, Relaxed) == 0;

        let interval_ns = session.timer_ns.load(Relaxed);
        self.timer_start_ns.set(sys::now_ns(sys::Clock::ThreadCpu));
        self.timer.set((interval_ns > 0).then(|| ticks::start(interval_ns)).flatten());
        if self.timer.get().is_none() && interval_ns > 0 {
            session.report(Trouble::NoTimer);
        }
        tasks::begin(process, self, tree, is_first);
    }

    /// Whether the calling task is this thread. A child of `vfork` has its parent's state, but not
    /// its clock or its end.
    pub fn is_the_caller(&self) -> bool {
        self.counting().is_some_and(|counting| counting.tree.shared.tid.load(Relaxed) == sys::tid())
    }

    /// Notes what ticks may have missed, as the thread or its process image is about to end.
    pub fn sign_off(&self) {
        if let Some(Counting { tree, .. }) = self.counting().filter(|_| self.is_the_caller()) {
            heap::pool(&tree.shared.tally);
            let used = sys::now_ns(sys::Clock::ThreadCpu).saturating_sub(self.timer_start_ns.get());
            tree.shared.cpu_ns.store(used, Relaxed);
            note_name(tree);
        }
    }

    /// In a child of `fork`: gives the thread a new tree, and moves its open frames there.
    fn move_to_child(&'static self, process: &Process) -> Option<()> {
        let old = self.counting.take()?;
        let tree = self.new_tree(process.arena)?;
        let copies: &[Cell<Option<&Node>>] = self.pool.zeroed(old.tree.len() as usize)?;
        let copy_of = |node: &Node| copies.get(old.tree.index(node) as usize).and_then(Cell::get);
        let root = tree.node(ROOT)?;
        for frame in old.stacks.all_frames() {
            let node = frame.node()?;
            // If this fork was missed and the parent has long gone, its nodes are zeros, as is a root.
            // Copy the path from the top down: always the oldest ancestor that has no copy yet.
            while let Some(missing) =
                core::iter::successors(Some(node), |node| old.tree.parent(node))
                    .take_while(|node| node.parent.load(Relaxed) != 0 && copy_of(node).is_none())
                    .last()
            {
                let parent = old.tree.parent(missing).and_then(copy_of).unwrap_or(root);
                let copy =
                    tree::target(tree.call(parent, missing.function.load(Relaxed), self.pool)?);
                copies.get(old.tree.index(missing) as usize)?.set(Some(copy));
            }
            frame.set_node(copy_of(node).unwrap_or(root));
        }
        self.announce(process, tree, Origin { thread: old.tree.offset, ..Origin::default() });
        self.counting.set(Some(Counting { tree, ..old }));
        Some(())
    }
}

pub fn note_name(tree: &Tree) {
    tree.shared.name.set(sys::thread_name().into_iter().take_while(|&byte| byte != 0));
}

/// Forgets every thread but the caller, which is the only one left in the child of a `fork`.
pub fn forked(process: &Process) {
    THREADS.set(None);
    COUNT.store(0, Relaxed);
    if let Some(thread) = local().thread.get() {
        process::or_out_of_memory(thread.move_to_child(process));
    }
}

fn reap() {
    let (mut next, mut alive) = (THREADS.take(), 0);
    while let Some(thread) = next {
        next = thread.next.get();
        match thread.counting() {
            Some(Counting { tree, .. }) if sys::thread_is_gone(tree.shared.tid.load(Relaxed)) => {
                if let Some(timer) = thread.timer.get() {
                    sys::delete_timer(timer);
                }
                heap::pool(&tree.shared.tally);
                tree.shared.retired.store(1, Release);
                thread.pool.release();
                COUNT.fetch_sub(1, Relaxed);
            }
            _ => {
                THREADS.push(thread, &thread.next);
                alive += 1;
            }
        }
    }
    UNTIL_REAPING.store(alive, Relaxed);
}
