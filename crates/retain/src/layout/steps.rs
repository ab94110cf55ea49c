//! The language that types are compiled into.

use super::{Formula, KindId};
use costscope_model::Retainer;

/// How strong a claim an edge makes, strongest first. Only a block's best edges hold it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Owner,
    /// An owner in a future's state, which keeps what it has moved on.
    MaybeOwner,
    /// An owner on a stack. DWARF still has a variable that has been moved from.
    LocalOwner,
    /// A raw pointer, which may or may not own.
    Pointer,
    /// A raw pointer in an array, where it may be left from an earlier item.
    Slot,
    /// No edge has this rank. It is that of the kind which a block gets when a raw pointer does not
    /// tell one.
    Unnamed,
    /// An owner in a slot that nothing proves live. From here on, an edge is a guess.
    Unproven,
    /// A reference or a view, or a weak pointer to a dead value.
    Borrow,
    /// A raw pointer that nothing proves live, as in a union.
    Member,
    /// A word that is the address of a block.
    Guess,
    /// A word that points inside a block, or has a tag. Numbers do that far more often by chance.
    InteriorGuess,
    /// A word on a stack, in a frame of the program's own or in one of a library's.
    StackGuess,
    LibraryGuess,
    /// A word in an array, past what seems to be its count.
    Spare,
    /// An integer, or a word that the kernel keeps.
    Number,
    /// A word that is more likely stale than not.
    Doubtful,
    None,
}

impl Rank {
    pub const ALL: [Self; Self::None as usize] = {
        use Rank::*;
        [
            Owner,
            MaybeOwner,
            LocalOwner,
            Pointer,
            Slot,
            Unnamed,
            Unproven,
            Borrow,
            Member,
            Guess,
            InteriorGuess,
            StackGuess,
            LibraryGuess,
            Spare,
            Number,
            Doubtful,
        ]
    };

    pub fn is_guess(self) -> bool {
        self >= Self::Unproven
    }

    /// Whether an edge of this rank holds a block whose best edge has rank `best`. Where neither of
    /// two pointers is sure to own, they compete.
    #[inline]
    pub fn counts_beside(self, best: Self) -> bool {
        self <= best
            || matches!(
                (self, best),
                (Self::Slot, Self::Pointer) | (Self::Member | Self::Guess, Self::Slot)
            )
            || self == Self::Unproven && best != Self::Owner
    }
}

#[derive(Default)]
pub struct Shape {
    /// Where the first value lies in the block.
    pub header: u64,
    /// The size of one value.
    pub size: u64,
    pub steps: Vec<Step>,
    pub scanned: Scanned,
    /// Whether the block may hide more pointers, and is to be scanned if blocks seem to have leaked.
    pub is_last_resort: bool,
    pub arrangement: Arrangement,
    /// Whether the block's first word may tell a more exact type.
    pub is_polymorphic: bool,
    /// Whether the value ends with an array that takes the rest of its block.
    pub is_flexible: bool,
    /// Whether the block has room for many values, of which some may be spare.
    pub is_buffer: bool,
    /// The retainer that such a block is, if any. A mutable retainer has yet to get its allocator.
    pub role: Option<Retainer>,
}

impl Shape {
    /// The offsets of the pointers that every value has.
    pub fn pointer_offsets(&self) -> impl Iterator<Item = u64> {
        self.steps
            .iter()
            .filter_map(|step| if let Step::Follow { at, .. } = step { Some(*at) } else { None })
    }

    /// Whether nothing in a value can show that it is one.
    pub fn is_bare(&self) -> bool {
        self.steps.iter().all(Step::is_text)
    }

    /// Whether a description says what a value leads to, which may lie after it in its block.
    pub fn is_described(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Described(_)))
    }

    pub fn has_more_than_links(&self) -> bool {
        self.steps.len() > 1 || self.scanned != Scanned::Nothing
    }
}

/// Which words of a block are taken as possible pointers.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Scanned {
    #[default]
    Nothing,
    /// Those before and after its value.
    Rest,
    All,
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
        /// Without a length, the scan goes on to the end of the block.
        len: Option<u64>,
        label: u32,
        /// Whether the words are those of an array of bytes, and so most likely text.
        is_text: bool,
    },
    /// An integer that may be an address. Only the last resort has such steps.
    Number {
        at: u64,
        label: u32,
    },
    /// The links of a doubly linked list, which lead to the struct at `at` in other blocks.
    Links {
        at: u64,
        links: [(u64, Pointer); 2],
    },
    /// A value whose steps are compiled apart, when they are needed.
    Enter {
        at: u64,
        kind: KindId,
        label: u32,
    },
    Described(Box<Plan>),
    /// Runs `steps` on each item of an array of C's. A flexible one has at least `count` items.
    Slots {
        at: u64,
        stride: u64,
        count: u64,
        is_flexible: bool,
        /// The field that seems to say how many are in use.
        used: Option<Number>,
        label: u32,
        steps: Vec<Step>,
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

/// One part of a description. Its addresses are found as the walk goes.
pub struct Plan {
    pub repeat: Option<Formula>,
    pub condition: Option<Formula>,
    pub address: Formula,
    /// The addresses that one address leads on to, `fanout` times each, short of `until`.
    pub next: Vec<Formula>,
    pub fanout: Option<Formula>,
    pub until: Option<Formula>,
    /// The root that the plan's edges leave, in place of the container.
    pub root: Option<Retainer>,
    pub action: Action,
}

/// What is done with each of a plan's addresses.
pub enum Action {
    Nothing,
    /// The address leads to bytes that are in use.
    Use(Extent),
    /// The address is that of values which count as part of the container.
    Hold {
        extent: Extent,
        stride: u64,
        steps: Vec<Step>,
    },
    /// The address is a pointer: to an array, if there is an extent. `in_arena` allows that it leads
    /// into a block that is not its own.
    Follow {
        pointer: Pointer,
        extent: Option<Extent>,
        in_arena: bool,
    },
}

/// Which items of an array are in use: the first `len`, less `skip`, and of those the `live` ones.
#[derive(Default)]
pub struct Extent {
    /// The first item's address, if that is not where the pointer leads.
    pub start: Option<Formula>,
    pub skip: Option<Formula>,
    pub len: Option<Formula>,
    pub capacity: Option<Formula>,
    pub live: Option<Formula>,
}

impl Step {
    /// Whether the step finds nothing but words in text.
    pub fn is_text(&self) -> bool {
        match self {
            Self::Repeat { steps, .. } | Self::Slots { steps, .. } => {
                steps.iter().all(Self::is_text)
            }
            _ => matches!(self, Self::Scan { is_text: true, .. }),
        }
    }

    /// Leaves only the steps that lead to numbers.
    pub fn keep_numbers(steps: &mut Vec<Self>) {
        let has_some = |steps: &mut Vec<Self>| {
            Self::keep_numbers(steps);
            !steps.is_empty()
        };
        steps.retain_mut(|step| match step {
            Self::Repeat { steps, .. } | Self::Slots { steps, .. } => has_some(steps),
            Self::Choose { cases, otherwise, .. } => {
                cases.iter_mut().fold(has_some(otherwise), |any, case| has_some(&mut case.1) | any)
            }
            Self::Described(plan) => {
                if let Action::Hold { steps, .. } = &mut plan.action {
                    has_some(steps)
                } else {
                    false
                }
            }
            _ => matches!(step, Self::Number { .. }),
        });
    }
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
    pub owners: Option<Used>,
}

/// How much of its block a pointer accounts for. Other fields are given by offset from the pointer.
#[derive(Clone, Copy)]
pub enum Reach {
    /// The pointer says nothing of its block's size or contents.
    Opaque,
    /// The whole block, as bytes, however many.
    Whole,
    /// The whole block, wherever in it the pointer leads.
    Anywhere,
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
    /// As for a C pointer: a value, an array, a prefix, a base class or a part. `used` is the
    /// field that seems to count an array's items.
    Loose {
        used: Option<Number>,
    },
    /// One of a union's pointers, which counts only if its block was allocated as that type.
    Alternative,
    /// The first `len` values. Without a `capacity`, the block has no spare room.
    Slice {
        len: u64,
        capacity: Option<u64>,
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
    /// The storage of a `std::function` or `std::any`, which has `len` bytes.
    Erased {
        manager: u64,
        len: u64,
    },
}
