//! The language that types are compiled into.

use super::KindId;
use costscope_model::Retainer;

/// How strong a claim an edge makes, strongest first. Only a block's best edges hold it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Owner,
    /// An owner that may be left over: in a union, a future's state or a block of doubtful type.
    MaybeOwner,
    /// An owner on a stack. DWARF still has a variable that has been moved from.
    LocalOwner,
    /// A raw pointer, which may or may not own.
    Pointer,
    /// A reference or a view, or a weak pointer to a dead value.
    Borrow,
    /// A word that is the address of a block.
    Guess,
    /// A word that points inside a block, or has a tag. Numbers do that far more often by chance.
    InteriorGuess,
    /// A `Guess` or an `InteriorGuess` on a stack, where most stale words are.
    StackGuess,
    None,
}

impl Rank {
    pub fn is_guess(self) -> bool {
        self >= Self::Guess
    }
}

#[derive(Default)]
pub struct Shape {
    /// Where the first value lies in the block.
    pub header: u64,
    /// The size of one value.
    pub size: u64,
    pub steps: Vec<Step>,
    /// Whether every word of the block is to be scanned as well.
    pub is_scanned: bool,
    /// Whether the values are numbers that may hide pointers, to be scanned if blocks seem to have
    /// leaked.
    pub is_last_resort: bool,
    pub arrangement: Arrangement,
    /// Whether the block's first word may tell a more exact type.
    pub is_polymorphic: bool,
    /// The retainer that such a block is, if any. A mutable retainer has yet to get its allocator.
    pub role: Option<Retainer>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Arrangement {
    #[default]
    InOrder,
    /// The values lie backwards from a hash table's control bytes.
    Table,
    /// One value and its links.
    Node,
    /// The buckets that lead to a hash table's nodes.
    Index,
}

/// One step in finding a value's pointers. Each `at` is an offset in the value.
pub enum Step {
    Follow {
        at: u64,
        pointer: Pointer,
    },
    Scan {
        at: u64,
        len: u64,
        label: u32,
    },
    /// Runs `steps` on each item of an array. `used` says how many of the `count` items are in use.
    Repeat {
        at: u64,
        stride: u64,
        count: u64,
        used: Option<Used>,
        steps: Vec<Step>,
    },
    Choose {
        tag: Number,
        cases: Vec<(u64, Vec<Step>)>,
        otherwise: Vec<Step>,
    },
}

/// An unsigned integer field: its offset, and its length in bytes.
#[derive(Clone, Copy)]
pub struct Number {
    pub at: u64,
    pub len: u64,
}

#[derive(Clone, Copy)]
pub struct Used {
    pub field: Number,
    pub plus: u64,
}

#[derive(Clone, Copy)]
pub struct Pointer {
    pub label: u32,
    pub rank: Rank,
    pub kind: KindId,
    pub reach: Reach,
    /// Where the target block counts its owners, if it can have several.
    pub owners: Option<Number>,
}

/// How much of its block a pointer accounts for. Other fields are given by offset from the pointer.
#[derive(Clone, Copy)]
pub enum Reach {
    /// The pointer says nothing of its block's size or contents.
    Opaque,
    /// The whole block, as bytes, however many.
    Whole,
    /// One value, which fills the block.
    One,
    /// A container's link to its first node, or to itself.
    FirstNode,
    /// A link to another node, or back to the container.
    NextNode,
    /// As many values as the block has room for.
    Filled,
    /// One value of the pointer's kind or of `larger`, told apart by the block's size.
    Either {
        larger: KindId,
    },
    /// As for a C pointer: a value, an array, a prefix, a base class or a part.
    Loose,
    /// The first `len` values. Without a `capacity`, the block has no spare room.
    Slice {
        len: u64,
        capacity: Option<u64>,
    },
    Range {
        end: u64,
        storage_end: u64,
    },
    Ring {
        head: u64,
        len: u64,
        capacity: u64,
    },
    /// A `Vec` that has become an iterator, and has only what lies from `next` to `end`.
    Remainder {
        next: u64,
        end: u64,
        capacity: u64,
    },
    /// The next item of a `Drain`. Its `Vec` counts neither the items up to `end` nor the tail.
    Drained {
        end: u64,
        tail_start: u64,
        tail_len: u64,
    },
    /// The control bytes of a hash table.
    Table,
    /// A trait object. The kind's type is the dynamically sized one.
    Dynamic {
        vtable: u64,
    },
    /// A tokio task. Its header has a vtable's address at `vtable`, and that has `poll`'s at
    /// `poll`.
    Task {
        vtable: u64,
        poll: u64,
    },
    /// A `shared_ptr`'s control block. The kind is for when the value lies in it.
    Control {
        value: u64,
    },
    /// A block that lives on only for its weak pointers.
    Weak,
    /// The storage of a `std::function` or `std::any`.
    Erased {
        manager: u64,
    },
    /// A deque's map. `start` and `finish` have the offsets of an end's item and map slot pointers.
    Deque {
        map: KindId,
        start: [u64; 2],
        finish: [u64; 2],
    },
}
