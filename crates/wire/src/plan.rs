//! How to patch one module. The recorder writes a plan once per file; any process may apply it.
//!
//! A [`Header`] is followed by its arrays. Module addresses are offsets from [`Header::low`].

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Header {
    /// The start of the module's segments, before loading.
    pub low: u64,
    /// The end of the module's segments, before loading.
    pub high: u64,
    /// The address of the module's dynamic section, to check that the loaded module is this file.
    pub dynamic: u64,
    /// The whole plan's length in bytes.
    pub len: u64,
    pub file: u32,
    /// The key of `functions[0]`. Each next function's is [`KEY_STEP`] more.
    pub first_key: u32,
    /// The [`place`](crate::Node::place) of the module's first byte.
    pub first_place: u32,
    /// How many bytes to keep free after the stubs, for those of hot call sites.
    pub site_room: u32,
    /// Nonzero if the module's code runs on stacks too small for a signal, as Go's does.
    pub needs_signal_stack: u32,
    /// In a trace: the entry and exit hook that the module defines, [`NONE`] for the C library's, or 0.
    pub own_hooks: [u32; 2],
    /// In a trace, for each hook that the module imports: its dynamic symbol and its GOT entries, or 0.
    pub hook_imports: [[u32; 3]; 2],
    /// In gcc's OpenMP runtime: `omp_get_num_threads`.
    pub team_size_getter: u32,
    /// In the library that has `pthread_create`: `pthread_attr_getstacksize`.
    pub stack_len_getter: u32,
    pub functions: Array,
    pub edits: Array,
    /// The start and end of the edits in each segment that has any.
    pub spans: Array,
    /// The stubs' code. The first [`HEAD_LEN`] bytes are left for the runtime's routines.
    pub stubs: Array,
    /// Where the stubs have a 32-bit displacement that was computed as if they lay at `low`.
    pub fixups: Array,
    /// The [`Counterpart`]s of the stubs, in order.
    pub counterparts: Array,
    /// The starts of the functions that a trace's [`Filter`](crate::Filter) names, in order.
    pub listed: Array,
    /// The offsets of the module's sockets.
    pub sockets: Array,
}

/// `len` items at `offset` bytes from the start of the plan.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Array {
    pub offset: u32,
    pub len: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default, Debug)]
pub struct Function {
    pub start: u32,
    pub len: u32,
    /// The index of the function that this range is a part of, or its own.
    pub whole: u32,
    /// The offset of its counter in the stubs, or 0 if it is no cost centre.
    pub counter: u32,
    /// How many bytes after the counter are its first instructions, if they run the same anywhere.
    /// Otherwise 0, or [`NONE`] if the stub must be reached through the function's own first bytes.
    pub movable_len: u32,
    /// The edit of its first bytes, or [`NONE`].
    pub edit: u32,
    /// Nonzero if undoing that edit while the program runs is safe.
    pub is_undoable: u32,
}

/// Bytes to replace in the module's code.
#[repr(C)]
#[derive(Clone, Copy, Default, Debug)]
pub struct Edit {
    pub at: u32,
    /// Unless [`NONE`], the last four new bytes are a displacement to this offset in the stubs.
    pub stub: u32,
    pub len: u32,
    /// The number of its [`Step`].
    pub step: u16,
    /// How many bytes of instructions from `at` on have a copy in the stubs, and where that starts.
    pub moved: u16,
    pub copy: u32,
    pub old: [u8; MAX_EDIT],
    pub new: [u8; MAX_EDIT],
}

numbered! {
    /// The kinds of edit. Made in this order, they leave valid code after each.
    Step {
        /// A jump over a run of instructions that has moved.
        Run,
        /// A jump in padding or in such a run's place, for a short branch to go through.
        Island,
        Branch,
        /// The first bytes of a function.
        Entry,
    }
}

/// The place in the module that a stretch of the stubs stands for. It ends where the next one starts.
#[repr(C)]
#[derive(Clone, Copy, Default, Debug)]
pub struct Counterpart {
    pub stub: u32,
    pub original: u32,
    /// How many bytes stand for `original` itself. The rest are copies of the code from there on.
    pub lead: u16,
    /// How far the stack pointer is below where the module's own code would have it.
    pub pushed: u16,
}

impl Counterpart {
    /// The offset in the module, and the bytes pushed, for an offset in the stubs.
    pub fn find(all: &[Self], stub: u32) -> Option<(u32, u16)> {
        let found = all.get(all.partition_point(|it| it.stub <= stub).checked_sub(1)?)?;
        Some((found.original + (stub - found.stub).saturating_sub(found.lead.into()), found.pushed))
    }
}

/// The longest edit: four bytes of other instructions, then the longest instruction, rounded up.
pub const MAX_EDIT: usize = 20;
pub const NONE: u32 = u32::MAX;

/// The gap between keys: the size of a hash bucket. It also leaves three bits for a [`Call`].
pub const KEY_STEP: u32 = 8;

/// Why a stub calls the runtime: the low bits of the word that it passes.
#[derive(Clone, Copy)]
pub enum Call {
    Enter,
    EnterByTailCall,
    /// In a trace, the calls that have this return slot end.
    Return,
    Hook,
    Allocated,
    Resizing,
    /// The runtime's own code wants to run on its own stack.
    Run,
}

/// The offset of the entry routine in the stubs' head. The other routines' offsets follow.
pub const ENTER: u32 = 0;
pub const ENTER_BY_TAIL_CALL: u32 = 352;
pub const CALL_RUNTIME: u32 = 416;
pub const WRAP_ALLOCATOR: u32 = 424;
pub const BEFORE_FREE: u32 = 432;
pub const WATCH: u32 = 440;
pub const TRACE: u32 = 512;
pub const HEAD_LEN: u32 = 896;

/// The length of a *counter*: a no-op, and then the instructions that pass a key to an entry routine.
pub const COUNTER_LEN: u8 = 19;
/// The length of the no-op, which the runtime may replace by a jump.
pub const SKIP_LEN: usize = 5;
/// How far after the counter of a direct tail call lies the offset of the jump's end in the module.
pub const TAIL_SITE_AT: usize = 5;
/// The bytes that the stub of a lock's instruction pushes: the red zone, the flags and two registers.
pub const LOCK_TAP_PUSHES: u16 = 152;
/// The room for the stub of one hot call site.
pub const SITE_STUB_LEN: usize = 192;

numbered! {
    /// A function of the C library, the loader or an allocator that the runtime must hear of before it runs.
    Hook {
        ModulesChanged,
        ThreadCreate,
        ThreadEnd,
        ProcessEnd,
        Execve,
        Execveat,
        Fexecve,
        MakeContext,
        Clone,
        Free,
        Exit,
        Unmap,
        EpollWait,
        Fork,
        Vfork,
        LongJump,
        /// `_Unwind_SetIP`, with the address of `_Unwind_GetCFA` in `rax`.
        Landing,
        Catch,
        Protect,
        EpollPwait,
        Sigsuspend,
        Ppoll,
        Pselect,
        Select,
        EpollPwait2,
        /// A function that only wakes the futex in its first argument.
        Wake,
        /// The function `syscall`.
        AnySystemCall,
        /// This and the next two are no functions, but the atomic instructions of Rust's locks. The
        /// arguments are the lock and the instruction's end, and the stub has pushed [`LOCK_TAP_PUSHES`].
        Locked,
        LockedShared,
        Unlocking,
        /// No function, but a `syscall` instruction with a [`SystemCall`]'s number. The runtime
        /// leaves 0 in `rcx` if it has answered the call.
        SystemCall,
    }
}

/// A system call that the runtime must hear of however the program makes it, with its number.
#[derive(Clone, Copy, PartialEq)]
pub enum SystemCall {
    SignalAction = 13,
    SocketOption = 54,
    Execve = 59,
    SignalStack = 131,
    Prctl = 157,
    Seccomp = 317,
    Execveat = 322,
}

impl SystemCall {
    pub const ALL: [Self; 7] = [
        Self::SignalAction,
        Self::SocketOption,
        Self::Execve,
        Self::SignalStack,
        Self::Prctl,
        Self::Seccomp,
        Self::Execveat,
    ];

    pub fn from_number(number: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|&call| call as u32 == number)
    }
}

numbered! {
    /// Where an allocating function takes the size, and how it tells of failure.
    Allocator {
        /// `f(size, ...)`, as `malloc`
        SizeFirst,
        /// `f(_, size, ...)`, as `memalign`
        SizeSecond,
        /// `calloc(count, size)`
        Calloc,
        /// `f(_, count, size)`, as `mi_heap_calloc`
        CallocOnHeap,
        /// `posix_memalign(&block, _, size)`, which returns 0 on success
        PosixMemalign,
        /// `realloc(block, size, ...)`
        Realloc,
        /// `reallocarray(block, count, size)`
        Reallocarray,
        /// `f(_, block, size, ...)`, as `mi_heap_realloc`
        ReallocOnHeap,
        /// `f(_, block, count, size, ...)`, as `mi_heap_reallocn`
        ReallocarrayOnHeap,
        /// Any function that returns a new C string, as `strdup`
        Text,
        /// A function that may allocate, with arguments that are not known. It is not counted.
        Unknown,
        /// `__rust_realloc(block, _, _, size)`
        RustRealloc,
        /// `mmap` and `mremap`, which give no block and are not counted
        Map,
        Remap,
    }
}

impl Allocator {
    /// Added to an allocator's number if its callers may rely on registers that the ABI does not keep.
    pub const KEEP_REGISTERS: u32 = 0x100;
    /// Added to an allocator's number if its blocks go into the table of live blocks.
    pub const TRACKS: u32 = 0x200;
    /// Added besides [`Self::TRACKS`] if the allocator gets a block that it may free.
    pub const RESIZES: u32 = 0x400;
    /// Added if the allocator's blocks start at least 32 bytes apart, as glibc's do.
    pub const SPACED: u32 = 0x800;
    /// What [`Self::Unknown`] has added for each step of its bit in `Session::unknown_allocators`.
    pub const NUMBER_STEP: u32 = 0x1_0000;

    /// The argument with the block that the allocator may free.
    pub fn resized(self) -> Option<usize> {
        match self {
            Self::Realloc | Self::Reallocarray | Self::RustRealloc => Some(0),
            Self::ReallocOnHeap | Self::ReallocarrayOnHeap => Some(1),
            _ => None,
        }
    }

    /// The bytes that a call asks for.
    pub fn size(self, &[first, second, third, fourth]: &[u64; 4]) -> Option<u64> {
        match self {
            Self::SizeFirst => Some(first),
            Self::SizeSecond | Self::Realloc => Some(second),
            Self::PosixMemalign | Self::ReallocOnHeap => Some(third),
            Self::ReallocarrayOnHeap => third.checked_mul(fourth),
            Self::RustRealloc => Some(fourth),
            Self::Calloc => first.checked_mul(second),
            Self::Reallocarray | Self::CallocOnHeap => second.checked_mul(third),
            Self::Text | Self::Unknown | Self::Map | Self::Remap => None,
        }
    }

    pub fn has_succeeded(self, result: u64) -> bool {
        if self == Self::PosixMemalign { result as u32 == 0 } else { result != 0 }
    }
}
