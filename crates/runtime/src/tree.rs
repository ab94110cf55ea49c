//! A thread's cost-centre stacks: nodes in the arena, and private hash buckets to find them.
//!
//! A signal handler may add a node while another is being added. At worst both add the same one, or
//! the handler's drops out of its bucket and is added again. The recorder sums such twins.

#![allow(unsafe_code)]

use crate::annotations::Translations;
use crate::arena::{Arena, Block};
use crate::deep_stack::DeepStack;
use crate::memory::Pool;
use crate::sys::HUGE_PAGE;
use crate::{arch, heap, modules, process, sys};
use core::cell::Cell;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use costscope_wire::{
    self as wire, CHUNKS, MAX_NODES_BY_SITE, Node, PAGE, ROOT, THREAD_LEN, Trouble, chunk_nodes,
    locate_node, scope_key,
};

/// Beyond this many stacks (1 GiB), new ones hang directly under the root. Entries stay exact.
const MAX_NODES: u32 = 1 << 24;
/// Each node that a lookup passes may be a cache miss, so buckets are sparse.
const BUCKETS_PER_NODE: usize = 4;

/// Added to [`Node::up`] if that node becomes current instead: the ancestor that a recursive call cuts
/// the stack back to, or a sibling that the node shares its stack with.
const REDIRECTS: u64 = 1;
const TAIL_CALL: u64 = Node::TAIL_CALL;
const FLAGS: u64 = REDIRECTS | TAIL_CALL;

/// The bits of an edge's hash that, XORed with its parent's `buckets`, give the child's bucket.
///
/// So the edge alone tells the nodes in a bucket apart, nothing is ever rehashed, and nodes that were
/// made together, and are used together, share cache lines and pages.
pub const HASH: u32 = 0x3f8;
/// The bits of the hash that the site has a say in. They are few, so that a function's calls from
/// all sites can be found.
pub const SITE_HASH: u32 = 0x38;
const _: () = assert!((HASH as usize) < PAGE);

/// What leads from a node to one of its children.
#[derive(Clone, Copy)]
pub struct Edge {
    pub function: u32,
    pub site: u32,
    is_tail_call: bool,
}

impl Edge {
    /// The site of every indirect tail call, whose own is not known.
    pub const INDIRECT_SITE: usize = 1;

    pub fn call(function: u32, return_address: usize) -> Self {
        Self { function, site: return_address as u32, is_tail_call: false }
    }

    /// To something other than the callee of the call that returns to this address.
    pub fn beyond(function: u32, return_address: usize) -> Self {
        Self::tail_call(function, !return_address)
    }

    pub fn without_site(function: u32) -> Self {
        Self::call(function, 0)
    }

    pub fn tail_call(function: u32, stub: usize) -> Self {
        Self { function, site: stub as u32, is_tail_call: true }
    }

    pub fn indirect_tail_call(function: u32) -> Self {
        Self::tail_call(function, Self::INDIRECT_SITE)
    }

    pub fn of(node: &Node) -> Self {
        Self {
            function: node.function.load(Relaxed),
            site: node.site.load(Relaxed),
            is_tail_call: is_tail_call(node),
        }
    }

    #[inline(always)]
    pub fn hash(self) -> u32 {
        (self.function ^ self.site << 3 & SITE_HASH) & HASH
    }
}

/// The number of buckets in a window. While the heap is tracked, each window is followed by another
/// with its nodes' allocation sites.
const WINDOW_BUCKETS: usize = HASH as usize / size_of::<usize>() + 1;

fn windows_per_node() -> usize {
    1 + usize::from(heap::is_tracked())
}

/// The word that holds the id of a node's allocation site.
#[inline]
pub fn site_of(node: &Node) -> Option<&'static AtomicU64> {
    let buckets = node.buckets.load(Relaxed) as *const AtomicU64;
    // SAFETY: a tracked heap means that the second window is there.
    (heap::is_tracked() && !buckets.is_null()).then(|| unsafe { &*buckets.add(WINDOW_BUCKETS) })
}

#[derive(Clone, Copy, Default)]
struct Chunk {
    nodes: &'static [Node],
    /// The hash buckets for the nodes' children. A child of `fork` finds them empty, which sends
    /// its first call down the slow path.
    buckets: &'static [AtomicU64],
}

pub struct Tree {
    arena: Arena,
    pool: &'static Pool,
    pub offset: u64,
    pub shared: &'static wire::Thread,
    chunks: [Cell<Chunk>; CHUNKS],
    deep: DeepStack,
    pub translations: Translations,
}

fn node_at(address: u64) -> Option<&'static Node> {
    // SAFETY: buckets, `next` and `up` hold 0 or the address of a node, which stays mapped.
    unsafe { (address as *const Node).as_ref() }
}

#[inline(always)]
fn bucket(parent: &Node, edge: Edge) -> &'static AtomicU64 {
    // SAFETY: a chunk's buckets are whole pages, and the window lies within one.
    unsafe { &*((parent.buckets.load(Relaxed) ^ u64::from(edge.hash())) as *const AtomicU64) }
}

fn address<T>(item: &T) -> usize {
    core::ptr::from_ref(item) as usize
}

fn up(node: &Node) -> Option<&'static Node> {
    node_at(node.up.load(Relaxed) & !FLAGS)
}

/// The node that a call through `node` makes current.
#[inline(always)]
pub fn target(node: &'static Node) -> &'static Node {
    if node.up.load(Relaxed) & REDIRECTS == 0 { node } else { up(node).unwrap_or(node) }
}

pub fn is_tail_call(node: &Node) -> bool {
    node.up.load(Relaxed) & TAIL_CALL != 0
}

/// The node of the call that a chain of tail calls began with, as far as recursion has left that known.
#[inline(always)]
pub fn before_tail_calls(node: &'static Node) -> &'static Node {
    stack(node).find(|node| !is_tail_call(node)).unwrap_or(node)
}

/// A node and the nodes that it was called from.
pub fn stack(node: &'static Node) -> impl Iterator<Item = &'static Node> {
    core::iter::successors(Some(node), |node| up(node))
}

#[inline(always)]
fn known_call(parent: &Node, edge: Edge) -> Option<&'static Node> {
    let is_it = |node: &&Node| {
        node.site.load(Relaxed) == edge.site && node.function.load(Relaxed) == edge.function
    };
    chain(bucket(parent, edge)).find(is_it)
}

#[inline(always)]
fn chain(bucket: &AtomicU64) -> impl Iterator<Item = &'static Node> {
    let first = node_at(bucket.load(Acquire));
    core::iter::successors(first, |node| node_at(node.next.load(Relaxed)))
}

/// Puts a node last in its bucket: the stacks that came first tend to be the hot ones.
fn link(bucket: &AtomicU64, node: &Node) {
    let end = chain(bucket).last().map_or(bucket, |last| &last.next);
    end.store(address(node) as u64, Release);
}

impl Tree {
    /// The size of the block that a tree starts in.
    pub const FIRST_BLOCK_LEN: usize = THREAD_LEN + chunk_nodes(0) * size_of::<Node>();

    /// Makes a tree with only a root.
    pub fn new(arena: Arena, block: Block, pool: &'static Pool) -> Option<Self> {
        pool.adopt(block.address, block.len);
        let (chunks, deep, translations) = Default::default();
        let tree = Self {
            arena,
            pool,
            offset: block.offset,
            shared: block.head()?,
            chunks,
            deep,
            translations,
        };
        tree.set_chunk(0, block, THREAD_LEN, pool)?;
        tree.shared.node_count.store(ROOT, Relaxed);
        tree.new_node()?;
        Some(tree)
    }

    fn block(arena: Arena, pool: &Pool, len: usize) -> Option<Block> {
        let block = if len >= HUGE_PAGE { arena.take_aligned(len) } else { arena.take(len) };
        block.inspect(|block| pool.adopt(block.address, block.len))
    }

    fn set_chunk(&self, chunk: usize, block: Block, at: usize, pool: &Pool) -> Option<()> {
        let buckets =
            pool.wiped_on_fork(windows_per_node() * BUCKETS_PER_NODE * chunk_nodes(chunk))?;
        self.chunks[chunk].set(Chunk { nodes: block.slice(at, chunk_nodes(chunk))?, buckets });
        self.shared.shadow.chunks[chunk].store((block.address + at) as u64, Relaxed);
        self.shared.chunks[chunk].store(block.offset + at as u64, Release);
        Some(())
    }

    pub fn len(&self) -> u32 {
        self.shared.node_count.load(Relaxed)
    }

    pub fn node(&self, index: u32) -> Option<&'static Node> {
        let (chunk, place) = locate_node(index);
        self.chunks.get(chunk)?.get().nodes.get(place)
    }

    /// The index of a node. A node of another tree, as a frame may hold for a moment after `fork`,
    /// counts as the root.
    pub fn index(&self, node: &Node) -> u32 {
        let mut first = 0;
        for nodes in self.chunks.iter().map(|chunk| chunk.get().nodes) {
            let place = address(node).wrapping_sub(nodes.as_ptr() as usize) / size_of::<Node>();
            if place < nodes.len() {
                return (first + place) as u32;
            }
            first += nodes.len();
        }
        ROOT
    }

    pub fn parent(&self, node: &Node) -> Option<&'static Node> {
        let parent = node.parent.load(Relaxed);
        (parent >= ROOT).then(|| self.node(parent))?
    }

    /// The node that counts the calls along `edge` from `parent`.
    #[inline(always)]
    pub fn call(&self, parent: &'static Node, edge: Edge) -> Option<&'static Node> {
        self.call_at(parent, edge, None)
    }

    /// As [`Self::call`], with the address that the call returns to in the parent's code.
    #[inline(always)]
    pub fn call_at(
        &self,
        parent: &'static Node,
        edge: Edge,
        call_site: Option<usize>,
    ) -> Option<&'static Node> {
        known_call(parent, edge)
            .or_else(|| self.add(parent, edge, &|| call_site.and_then(modules::place)))
    }

    /// A node that stands for `parent` while it is in the call of unpatched code that returns to this
    /// address. That gives the code's allocations, ticks and callbacks a call site.
    #[inline(always)]
    pub fn detour(&self, parent: &'static Node, return_address: usize) -> &'static Node {
        known_call(parent, Edge::beyond(scope_key::RESUMED, return_address))
            .or_else(|| {
                (self.len() < MAX_NODES_BY_SITE).then(|| self.add_detour(parent, return_address))?
            })
            .unwrap_or(parent)
    }

    #[cold]
    fn add_detour(&self, parent: &'static Node, return_address: usize) -> Option<&'static Node> {
        let edge = Edge::beyond(scope_key::RESUMED, return_address);
        arch::on_own_stack(|| self.add(parent, edge, &|| modules::place(return_address)))
    }

    /// The child of `parent` that stands for the same call as `node`, which is another tree's.
    pub fn copy(&self, parent: &'static Node, node: &Node) -> Option<&'static Node> {
        let edge = Edge::of(node);
        known_call(parent, edge)
            .or_else(|| self.add(parent, edge, &|| Some(node.place.load(Relaxed))))
    }

    #[cold]
    fn add(
        &self,
        parent: &'static Node,
        edge: Edge,
        place: &dyn Fn() -> Option<u32>,
    ) -> Option<&'static Node> {
        let (parent_index, function) = (self.index(parent), edge.function);
        if self.len() >= MAX_NODES && parent_index != ROOT {
            process::report(Trouble::TooManyStacks);
            return self.call(self.node(ROOT)?, edge);
        }
        let keeps_site = self.len() < MAX_NODES_BY_SITE;
        let is_same_function = |node: &&Node| node.function.load(Relaxed) == function;
        let sibling = || {
            let buckets = (0..=SITE_HASH >> 3).map(|site| bucket(parent, Edge { site, ..edge }));
            let is_sibling = |node: &&Node| {
                node.parent.load(Relaxed) == parent_index && node.place.load(Relaxed) == 0
            };
            buckets.flat_map(chain).filter(is_same_function).find(is_sibling).map(target)
        };
        // GHC's rule: calling a function that is on the stack already cuts the stack back to that
        // function.
        let target = (function != scope_key::RESUMED)
            .then(|| {
                (!keeps_site)
                    .then(sibling)
                    .flatten()
                    .or_else(|| self.deep.find(parent, function, self.pool))
            })
            .flatten();
        let node = self.new_node()?;
        // With its target's buckets, this node can stand in a cell in place of the target. That
        // saves each entry a load.
        target.inspect(|target| node.buckets.store(target.buckets.load(Relaxed), Relaxed));
        let up = target
            .map_or(address(self.node(parent_index)?) as u64, |it| address(it) as u64 + REDIRECTS);
        node.up.store(up + if edge.is_tail_call { TAIL_CALL } else { 0 }, Relaxed);
        node.function.store(function, Relaxed);
        node.site.store(edge.site, Relaxed);
        node.place.store(keeps_site.then(place).flatten().unwrap_or(0), Relaxed);
        node.parent.store(parent_index, Release);
        link(bucket(parent, edge), node);
        Some(node)
    }

    /// Maps room for the first stacks now, since a seccomp filter may forbid that later.
    pub fn reserve(&self) {
        const RESERVED_NODES: u32 = 30_000;
        (0..=locate_node(self.len() + RESERVED_NODES).0).for_each(|chunk| self.map_chunk(chunk));
    }

    fn map_chunk(&self, chunk: usize) {
        let is_missing =
            || self.chunks.get(chunk).is_some_and(|chunk| chunk.get().nodes.is_empty());
        if is_missing() {
            sys::without_signals(|| {
                let (len, pool) = (chunk_nodes(chunk) * size_of::<Node>(), self.pool);
                is_missing()
                    .then(|| self.set_chunk(chunk, Self::block(self.arena, pool, len)?, 0, pool))
            });
        }
    }

    fn new_node(&self) -> Option<&'static Node> {
        let (chunk, place) = locate_node(self.shared.node_count.fetch_add(1, Relaxed));
        self.map_chunk(chunk);
        let Chunk { nodes, buckets } = self.chunks.get(chunk)?.get();
        let node = nodes.get(place)?;
        if size_of_val(nodes) >= HUGE_PAGE && address(node).is_multiple_of(HUGE_PAGE) {
            // The kernel makes no huge page of a mere hole.
            node.next.store(0, Relaxed);
            // SAFETY: changes no contents.
            unsafe { sys::advise(address(node), HUGE_PAGE, sys::Advice::Collapse) };
        }
        let bucket = BUCKETS_PER_NODE * place;
        let window = bucket / WINDOW_BUCKETS * windows_per_node();
        let bucket = buckets.get(window * WINDOW_BUCKETS + bucket % WINDOW_BUCKETS)?;
        node.buckets.store(address(bucket) as u64, Relaxed);
        Some(node)
    }
}
