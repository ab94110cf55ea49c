//! A thread's state, from its creation to some time after its end.
//!
//! Nothing is torn down by the thread itself, so its thread-local destructors are counted like any
//! other code. Threads that create threads clear away those that have gone.

use crate::arch::{self, Entry, WorkStack, local};
use crate::memory::{AtomicRef, Pool, Scratch};
use crate::process::{self, Process};
use crate::shadow::{NodeCell, Shadow, Start};
use crate::tree::{self, Tree};
use crate::{annotations, attached, heap, sandbox, signals, sys, tasks, ticks};
use core::cell::Cell;
use core::ops::Range;
use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};
use costscope_wire::{BlockKind, Chain, Maker, Node, PAGE, ROOT, Trouble};

static THREADS: AtomicRef<Thread> = AtomicRef::none();
/// How many threads to create before the next look for dead ones. This keeps the cost per thread
/// constant.
static UNTIL_REAPING: AtomicUsize = AtomicUsize::new(0);
static COUNT: AtomicUsize = AtomicUsize::new(0);
static HAS_CREATED: AtomicBool = AtomicBool::new(false);

/// Whether the process is sure to have no thread but the caller.
pub fn is_alone() -> bool {
    count() == 1 && !HAS_CREATED.load(Relaxed)
}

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
    /// The seccomp filters of the thread that created this one.
    filters: Chain,
    timer: Cell<Option<u32>>,
    timer_start_ns: Cell<u64>,
    /// The CPU time that the thread's timer has counted and no tick has reported yet.
    pub unreported_ns: Cell<u64>,
    /// In a trace: the number of the thread's last fork.
    pub last_fork: Cell<u32>,
    /// In a trace: whether the thread failed to get a ring.
    pub has_no_room: Cell<bool>,
    pub stopwatch: tasks::Stopwatch,
    pub is_in_gomp: Cell<bool>,
    pub scopes: annotations::OpenScopes,
    next: AtomicRef<Thread>,
}

#[derive(Clone, Copy)]
pub struct Counting {
    pub tree: &'static Tree,
    pub shadow: &'static Shadow,
}

impl Counting {
    /// The cell and node of the cost centre that has called a hooked function, or jumped to it.
    #[inline(always)]
    pub fn calling(self, entry: Entry) -> Option<Caller> {
        let quick = self.shadow.quick_owner(entry.caller()).and_then(|(cell, return_address)| {
            Some(Caller { cell, node: tree::target(cell.get()?), return_address })
        });
        quick.or_else(|| self.calling_by_unwinding(entry))
    }

    #[inline(never)]
    fn calling_by_unwinding(self, entry: Entry) -> Option<Caller> {
        arch::on_own_stack(|| {
            let owner = self.shadow.owner(entry.caller(), Start::Unpatched, self.tree)?;
            let (node, return_address) = (owner.node(self.tree)?, owner.return_address());
            Some(Caller { cell: owner.cell, node, return_address })
        })
    }
}

/// The cost centre that has called unpatched code.
pub struct Caller {
    pub cell: &'static NodeCell,
    pub node: &'static Node,
    pub return_address: Option<usize>,
}

/// The calling thread's state, which is made or renewed if this is a thread or a fork that we missed.
#[inline(always)]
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
            let thread = Thread::new(Routine::default(), SMALLEST_STACK, Origin::default())?;
            match attached::is_on() {
                true => thread.start(attached::threads::adopt()),
                false => _ = thread.begin(),
            }
        }
        local().thread.get()
    })
}

/// The addresses that the first thread's stack may come to have.
pub fn first_stack(top: usize) -> Range<usize> {
    // The kernel keeps at least 128 MiB free for the stack, and programs do raise their limit.
    top - sys::stack_limit().clamp(128 << 20, 1 << 40).min(top)..top
}

/// Notes that the process has other threads, and now and then clears away those that have gone.
pub fn note_creation() {
    HAS_CREATED.store(true, Relaxed);
    if UNTIL_REAPING.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err() {
        sys::without_signals(reap);
    }
}

/// Call this while no other thread runs. A fork that we missed has its parent's list, and no timers.
pub fn stop_all_timers() {
    let first = THREADS.get().filter(|_| process::get().is_some_and(|it| !it.has_forked()));
    core::iter::successors(first, |it| it.next.get()).for_each(Thread::stop_timer);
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
                filters: sandbox::chain(),
                timer: Cell::new(None),
                timer_start_ns: Cell::new(0),
                unreported_ns: Cell::new(0),
                last_fork: Cell::new(0),
                has_no_room: Cell::new(false),
                stopwatch: tasks::Stopwatch::default(),
                is_in_gomp: Cell::new(false),
                scopes: Default::default(),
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
        note_creation();
        // A recorder that leaves could not tell that a thread is on its way to our start routine.
        let counting = self.counting().filter(|_| !attached::is_on())?;
        let node = counting.calling(entry)?.node;
        let origin = Origin {
            thread: counting.tree.offset,
            node: counting.tree.index(node),
            stack: annotations::stack_for_thread(self, node).unwrap_or(0),
        };
        let child = Self::new(routine, stack_len, origin)?;
        heap::mappings::add(child.argument_range(), Maker::THREAD_ARGUMENT);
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
        sandbox::inherit(self.filters);
        let top = arch::thread_pointer();
        let own_stack = (top + PAGE).saturating_sub(self.stack_len)..top;
        sys::without_signals(|| self.start(own_stack));
        let routine = core::hint::black_box(self.routine);
        heap::mappings::remove(self.argument_range());
        routine
    }

    fn start(&'static self, own_stack: Range<usize>) {
        // A signal handler may have run before this, and made the thread a state of its own.
        local().thread.get().inspect(|adopted| adopted.stop_timer());
        let work = local().work_stack.get().or_else(|| WorkStack::create(self.pool));
        local().work_stack.set(work.inspect(|work| signals::register(work)));
        local().thread.set(Some(self));
        local().ring_writer.set(None);
        let counting = process::get().and_then(|process| {
            let tree = self.new_tree(process)?;
            let shadow = self.pool.place(Shadow::new(self.pool, own_stack, tree.node(ROOT)?)?)?;
            shadow.show(&tree.shared.shadow);
            self.announce(process, tree, self.origin);
            Some(Counting { tree, shadow })
        });
        self.counting.set(process::or_out_of_memory(counting));
    }

    pub fn start_timer(&self) {
        let interval_ns = process::get().map_or(0, |it| it.arena.session.timer_ns.load(Relaxed));
        self.timer.set((interval_ns > 0).then(|| ticks::start(interval_ns)).flatten());
        if self.timer.get().is_none() && interval_ns > 0 {
            process::report(Trouble::NoTimer);
        }
    }

    pub fn stop_timer(&self) {
        if let Some(timer) = self.timer.take() {
            sys::delete_timer(timer);
        }
    }

    fn new_tree(&self, process: &Process) -> Option<&'static Tree> {
        let (arena, len) = (process.arena, Tree::FIRST_BLOCK_LEN);
        let has_threads = HAS_CREATED.load(Relaxed);
        let block =
            if has_threads { process.thread_blocks.take(arena, len) } else { arena.take(len) };
        self.pool.place(Tree::new(arena, block?, self.pool)?)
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
        let work_stack = local().work_stack.get().map_or(0, |work| work.range().end);
        shared.tally.work_stack.store(work_stack as u64, Relaxed);
        local().tally.set(Some(&shared.tally));
        note_name(tree);
        session.announced.push(tree.offset, &shared.link);
        THREADS.push(self, &self.next);
        let is_first = COUNT.fetch_add(1, Relaxed) == 0;

        self.timer_start_ns.set(sys::now_ns(sys::Clock::ThreadCpu));
        session.start_up_ns.fetch_add(self.timer_start_ns.get(), Relaxed);
        self.start_timer();
        tasks::begin(process, self, tree, is_first);
    }

    /// Whether the calling task is this thread. A child of `vfork` has its parent's state, but not
    /// its clock or its end.
    pub fn is_the_caller(&self) -> bool {
        let own = self.counting().map(|counting| counting.tree.shared.tid.load(Relaxed));
        own.is_some_and(|own| [0, own].contains(&sys::tid()))
    }

    /// Notes what ticks may have missed, as the thread or its process image is about to end.
    pub fn sign_off(&self) {
        if let Some(Counting { tree, .. }) = self.counting().filter(|_| self.is_the_caller()) {
            heap::pool(&tree.shared.tally);
            let used = sys::now_ns(sys::Clock::ThreadCpu).saturating_sub(self.timer_start_ns.get());
            tree.shared.cpu_ns.fetch_max(used, Relaxed);
            note_name(tree);
        }
    }

    /// In a child of `fork`: gives the thread a new tree, and moves its frames and scopes there.
    fn move_to_child(&'static self, process: &Process) -> Option<()> {
        let old = self.counting.take()?;
        let tree = self.new_tree(process)?;
        let copies: &[Cell<Option<&Node>>] = self.pool.zeroed(old.tree.len() as usize)?;
        let copy_of = |node: &Node| copies.get(old.tree.index(node) as usize).and_then(Cell::get);
        copies.get(ROOT as usize)?.set(tree.node(ROOT));
        // If this fork was missed and the parent has long gone, its nodes are zeros, and get no copy.
        let copy = |node: &'static Node| {
            let path = || core::iter::successors(Some(node), |node| old.tree.parent(node));
            // Copy the path from the top down: always the oldest ancestor that has no copy yet.
            while let Some(missing) = path().take_while(|node| copy_of(node).is_none()).last() {
                let parent = tree::target(copy_of(old.tree.parent(missing)?)?);
                copies
                    .get(old.tree.index(missing) as usize)?
                    .set(Some(tree.copy(parent, missing)?));
            }
            copy_of(node)
        };
        for cell in old.shadow.kept_by_fork() {
            cell.get().inspect(|node| cell.set(copy(node)));
        }
        self.scopes.translate(copy);
        old.shadow.show(&tree.shared.shadow);
        self.announce(process, tree, Origin { thread: old.tree.offset, ..Origin::default() });
        self.counting.set(Some(Counting { tree, ..old }));
        Some(())
    }
}

pub fn note_name(tree: &Tree) {
    if let Some(name) = sys::thread_name() {
        tree.shared.name.set(name.into_iter().take_while(|&byte| byte != 0));
    }
}

/// Forgets every thread but the caller, which is the only one left in the child of a `fork`.
pub fn forked(process: &Process) {
    THREADS.set(None);
    COUNT.store(0, Relaxed);
    HAS_CREATED.store(false, Relaxed);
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
                thread.stop_timer();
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
