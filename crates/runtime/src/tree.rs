//! A thread's cost-centre stacks: nodes in the arena, and a private hash table to find them.
//!
//! A signal handler may add a node while another is being added. At worst both add the same one,
//! and the recorder sums the twins.

#![allow(unsafe_code)]

use crate::arch::local;
use crate::arena::{Arena, Block};
use crate::memory::Pool;
use crate::{modules, process, sys};
use core::cell::Cell;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use costscope_wire::{
    self as wire, CHUNKS, Node, ROOT, THREAD_LEN, Trouble, chunk_nodes, locate_node,
};

/// Beyond this many stacks (1 GiB), new ones hang directly under the root. Entries stay exact.
const MOST_NODES: u32 = 1 << 24;
const FIRST_BUCKETS: usize = 1024;

/// The bits of a function's key that go into the hash. With few of them, a node's children lie near
/// those of the nodes that were made with it, and which are used with it. A full hash misses the cache.
pub const WINDOW: u32 = 0x1f8;

pub struct Tree {
    arena: Arena,
    pub offset: u64,
    pub shared: &'static wire::Thread,
    chunks: [Cell<&'static [Node]>; CHUNKS],
    table: Cell<&'static [AtomicUsize]>,
}

fn node_at(address: u64) -> Option<&'static Node> {
    // SAFETY: buckets, `next` and `target` hold 0 or the address of a node, which stays mapped.
    unsafe { (address as *const Node).as_ref() }
}

fn address(node: &Node) -> usize {
    core::ptr::from_ref(node) as usize
}

pub fn index(node: &Node) -> u32 {
    (node.tag.load(Relaxed) >> 32) as u32
}

/// The node that a call through `node` makes current.
pub fn target(node: &'static Node) -> &'static Node {
    node_at(node.target.load(Relaxed)).unwrap_or(node)
}

/// The parent's index and the function's key.
pub fn origin(node: &Node) -> (u32, u32) {
    wire::split_key(node.key.load(Relaxed))
}

impl Tree {
    /// Makes a tree with only a root, and points the calling thread's entry routine to it.
    pub fn new(arena: Arena, pool: &Pool) -> Option<Self> {
        let block = Self::block(arena, pool, THREAD_LEN + chunk_nodes(0) * size_of::<Node>())?;
        let tree = Self {
            arena,
            offset: block.offset,
            shared: block.head()?,
            chunks: [const { Cell::new(&[] as &[Node]) }; CHUNKS],
            table: Cell::new(&[]),
        };
        tree.chunks[0].set(block.slice(THREAD_LEN, chunk_nodes(0))?);
        tree.shared.chunks[0].store(block.offset + THREAD_LEN as u64, Relaxed);
        tree.shared.node_count.store(ROOT + 1, Relaxed);
        tree.node(ROOT)?.tag.store(wire::tag(ROOT), Relaxed);
        tree.rehash(FIRST_BUCKETS, pool)?;
        Some(tree)
    }

    fn block(arena: Arena, pool: &Pool, len: usize) -> Option<Block> {
        arena.take(len).inspect(|block| pool.adopt(block.address, block.len))
    }

    pub fn len(&self) -> u32 {
        self.shared.node_count.load(Relaxed)
    }

    pub fn node(&self, index: u32) -> Option<&'static Node> {
        let (chunk, place) = locate_node(index);
        self.chunks.get(chunk)?.get().get(place)
    }

    fn bucket(table: &[AtomicUsize], key: u64) -> &AtomicUsize {
        let (parent, function) = wire::split_key(key);
        let offset = wire::tag(parent) as u32 ^ (function & WINDOW);
        &table[(offset as usize / size_of::<usize>()) & (table.len() - 1)]
    }

    /// The node that counts calls of `function` from `parent`.
    pub fn call(&self, parent: &'static Node, function: u32, pool: &Pool) -> Option<&'static Node> {
        let key = parent.tag.load(Relaxed) ^ u64::from(function);
        let mut next = Self::bucket(self.table.get(), key).load(Acquire) as u64;
        while let Some(node) = node_at(next) {
            if node.key.load(Relaxed) == key {
                return Some(node);
            }
            next = node.next.load(Relaxed);
        }
        self.add(parent, function, pool)
    }

    #[cold]
    fn add(&self, parent: &'static Node, function: u32, pool: &Pool) -> Option<&'static Node> {
        if self.len() >= MOST_NODES && index(parent) != ROOT {
            process::report(Trouble::TooManyStacks);
            return self.call(self.node(ROOT)?, function, pool);
        }
        let index = self.shared.node_count.fetch_add(1, Relaxed);
        if self.node(index).is_none() || index as usize > self.table.get().len() / 2 {
            sys::without_signals(|| self.make_room(index, pool))?;
        }
        let node = self.node(index)?;
        node.tag.store(wire::tag(index), Relaxed);
        modules::set_bounds(node, function);
        // GHC's rule: a function that is on the stack already cuts the stack back to there.
        let mut ancestors = core::iter::successors(Some(parent), |node| self.parent(node));
        let target = ancestors.find(|node| self::index(node) != ROOT && origin(node).1 == function);
        node.target.store(address(target.unwrap_or(node)) as u64, Relaxed);
        node.key.store(parent.tag.load(Relaxed) ^ u64::from(function), Release);
        Self::link(self.table.get(), node);
        Some(node)
    }

    pub fn parent(&self, node: &Node) -> Option<&'static Node> {
        let parent = origin(node).0;
        (ROOT..index(node)).contains(&parent).then(|| self.node(parent))?
    }

    fn link(table: &[AtomicUsize], node: &Node) {
        let _ =
            Self::bucket(table, node.key.load(Relaxed)).fetch_update(Release, Relaxed, |head| {
                // A rehash in a signal handler may have linked it already; linking again would loop.
                let mut chain = core::iter::successors(node_at(head as u64), |node| {
                    node_at(node.next.load(Relaxed))
                });
                if chain.any(|linked| core::ptr::eq(linked, node)) {
                    return None;
                }
                node.next.store(head as u64, Relaxed);
                Some(address(node))
            });
    }

    fn make_room(&self, index: u32, pool: &Pool) -> Option<()> {
        let chunk = locate_node(index).0;
        if self.chunks.get(chunk)?.get().is_empty() {
            let block = Self::block(self.arena, pool, chunk_nodes(chunk) * size_of::<Node>())?;
            self.chunks[chunk].set(block.slice(0, chunk_nodes(chunk))?);
            self.shared.chunks[chunk].store(block.offset, Release);
        }
        let buckets = self.table.get().len();
        if index as usize > buckets / 2 {
            self.rehash(4 * buckets, pool)?;
        }
        Some(())
    }

    /// A child of `fork` gets an empty table, which sends its first call down the slow path.
    /// The old table stays mapped, for a lookup that a signal handler interrupted.
    fn rehash(&self, buckets: usize, pool: &Pool) -> Option<()> {
        let table: &[AtomicUsize] = pool.wiped_on_fork(buckets)?;
        let nodes = (ROOT + 1..self.len()).filter_map(|index| self.node(index));
        for node in nodes.filter(|node| node.key.load(Relaxed) != 0) {
            let head = Self::bucket(table, node.key.load(Relaxed)).swap(address(node), Relaxed);
            node.next.store(head as u64, Relaxed);
        }
        self.table.set(table);
        local().table.store(table.as_ptr() as usize, Relaxed);
        local().mask.store((buckets - 1) * size_of::<usize>(), Relaxed);
        Some(())
    }
}
