//! What a traced program tells the recorder: a ring of events for each thread, and its modules.

use crate::{Link, PAGE};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

/// Marks where a preloadable library is to get its recorder's path and first argument.
pub const RECORDER_MARK: [u8; 24] = *b"\0<the recorder's path>\0\0";
pub const RECORDER_ROOM: usize = 4200;
/// The subcommand by which a library that was preloaded without a launcher starts its recorder.
pub const PRELOADED_COMMAND: &core::ffi::CStr = c"trace-preloaded";

/// The part of the [`Session`](crate::Session) that only a trace uses.
#[repr(C)]
pub struct Tracing {
    /// The number of slots in a ring: a power of two, or 0 if the recording is not a trace.
    pub ring_len: AtomicU32,
    /// Nonzero if times are the cycle counter's, and not `CLOCK_MONOTONIC`'s.
    pub counts_cycles: AtomicU32,
    /// Nonzero if a thread with a full ring drops calls instead of waiting.
    pub drops: AtomicU32,
    /// The trace's [`Filter`], as a number.
    pub filter: AtomicU32,
    /// A futex that changes when a ring is half full.
    pub bell: AtomicU32,
    /// How many rings have been opened so far.
    pub rings: AtomicU32,
    /// The number of the last fork.
    pub forks: AtomicU32,
    /// Zero until the recorder has been asked to open its file.
    pub has_begun: AtomicU32,
}

/// What a trace does with a plan's [`listed`](crate::plan::Header::listed) functions.
#[derive(Clone, Copy, PartialEq)]
pub enum Filter {
    Off,
    SkipListed,
    OnlyListed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RawKind {
    Enter,
    Exit,
    /// A `longjmp` to the frame at `slot`.
    Jump,
    /// An exception has reached the frame at `slot`, for a clean-up or a handler.
    Landing,
    /// The frame at `slot` starts a `catch` block at `call_site`.
    Catch,
    /// The thread forks. `function` is the fork's number.
    Fork,
    /// Events were dropped. `function` is how many the thread has dropped so far.
    Lost,
    /// A scope opens. `function` is its key, and `call_site` a token with the address of `slot`.
    Open,
    /// Deferred work that has run before resumes. The fields are as for `Open`.
    Reopen,
    /// The scope with the token in `call_site` ends.
    Close,
    /// The scope with the token in `call_site` stops, and is to resume later.
    Suspend,
    /// A patched function is entered. `function` is its key, and `slot` the word below its return slot.
    /// This and the next two are in the order of [`Call`](crate::plan::Call).
    Call,
    /// As `Call`, by a jump from another patched function.
    TailCall,
    /// The patched functions that have this `slot` return, or have just returned.
    Return,
    /// The thread has been off the CPU, in a call with this `call_site` and `slot`. `function` is for
    /// how long by the trace's clock, and `reach` the [`Blocking`].
    Wait,
    /// What a damaged slot reads as.
    Nothing,
}

numbered! {
    /// What a function of the C library may wait for.
    Blocking {
        Lock,
        Condition,
        Sleep,
        File,
        Pipe,
        Socket,
        Terminal,
        Events,
        Child,
        Join,
        Signal,
        /// The function `syscall`. If it waits on a futex, only its caller's name tells what that is.
        Futex,
        /// A futex with the value of a contended mutex.
        ContendedFutex,
        /// Whatever the descriptor in the first argument is.
        Descriptor,
        Poll,
        Select,
    }
}

impl Blocking {
    /// What a stub adds to the number, to tell it from a [`Watched`](crate::Watched).
    pub const BASE: u32 = 0x100;
}

/// An event as the program saw it. Nothing says that entries and exits match.
#[derive(Clone, Copy, Debug)]
pub struct RawEvent {
    pub time: u64,
    pub kind: RawKind,
    pub function: u64,
    pub call_site: u64,
    /// Where the return address of the hook lay, as would that of any call from the same frame.
    pub slot: u64,
    /// How far the hook's return address is beyond `function`, up to [`Self::FAR`].
    pub reach: u16,
}

impl RawEvent {
    pub const FAR: u16 = u16::MAX - 1;
    /// The reach of an exit hook that was jumped to, and so has the function's own return slot.
    pub const TAIL_CALL: u16 = u16::MAX;

    /// The reach of an `Open` or `Reopen` of deferred work, which has the work's number for a `slot`.
    pub const DEFERRED: u16 = 1;

    /// Whether this and a later event are the two ends of one call.
    pub fn is_ended_by(&self, later: &Self) -> bool {
        use RawKind::*;
        match (self.kind, later.kind) {
            (Enter, Exit) => self.function == later.function,
            (Call, Return) => self.slot == later.slot,
            (Open | Reopen, Close | Suspend) => self.call_site == later.call_site,
            _ => false,
        }
    }
}

#[repr(C, align(32))]
pub struct Slot([AtomicU64; 4]);

impl Slot {
    pub const KIND_SHIFT: u32 = 56;
    const REACH_SHIFT: u32 = 48;

    #[inline]
    pub fn set(&self, event: &RawEvent) {
        self.0[0].store(event.time, Relaxed);
        self.0[1].store(event.function | (event.kind as u64) << Self::KIND_SHIFT, Relaxed);
        self.0[2].store(event.call_site, Relaxed);
        self.0[3].store(event.slot | u64::from(event.reach) << Self::REACH_SHIFT, Relaxed);
    }

    #[inline]
    pub fn get(&self) -> RawEvent {
        use RawKind::*;
        let [time, function, call_site, slot] = self.0.each_ref().map(|word| word.load(Relaxed));
        RawEvent {
            time,
            kind: match function >> Self::KIND_SHIFT {
                0 => Enter,
                1 => Exit,
                2 => Jump,
                3 => Landing,
                4 => Catch,
                5 => Fork,
                6 => Lost,
                7 => Open,
                8 => Reopen,
                9 => Close,
                10 => Suspend,
                11 => Call,
                12 => TailCall,
                13 => Return,
                14 => Wait,
                _ => Nothing,
            },
            function: function % (1 << Self::KIND_SHIFT),
            call_site,
            slot: slot % (1 << Self::REACH_SHIFT),
            reach: (slot >> Self::REACH_SHIFT) as u16,
        }
    }
}

/// Keeps what one side writes off the cache lines that the other writes.
#[repr(C, align(128))]
pub struct Apart<T>(pub T);

/// The head of one thread's ring. Event number `n` lies in slot `n % len`.
///
/// At [`RING_HEAD_LEN`] follow the slots, and then a byte for each, which is set if it is void.
#[repr(C)]
pub struct Ring {
    /// Twice the number of events written, plus one while the next is being written.
    pub state: Apart<AtomicU64>,
    pub read: Apart<AtomicU64>,
    pub len: AtomicU32,
    /// A futex that is 1 while the thread waits for room.
    pub is_waiting: AtomicU32,
    /// Nonzero once any slot has been void.
    pub has_voids: AtomicU32,
    pub backlog_len: AtomicU32,
    /// The bounds of the thread's own stack.
    pub stack: [AtomicU64; 2],
    pub waited_ns: AtomicU64,
    pub lost: AtomicU64,
    /// The events that found the ring full, less the whole calls among them, which are dropped.
    pub backlog: [Slot; BACKLOG],
}

pub const BACKLOG: usize = 1000;
pub const RING_HEAD_LEN: usize = 8 * PAGE;
pub const MIN_RING_LEN: u32 = 1 << 12;
pub const MAX_RING_LEN: u32 = 1 << 25;

pub const fn ring_bytes(len: usize) -> usize {
    RING_HEAD_LEN + len * (size_of::<Slot>() + 1)
}

const _: () = assert!(size_of::<Ring>() <= RING_HEAD_LEN && size_of::<Slot>() == 32);

/// All modules that a process has from `time` on. A longer list goes on in further blocks.
#[repr(C)]
pub struct Modules {
    pub link: Link,
    /// The offset of the [`Process`](crate::Process) that has the modules.
    pub process: AtomicU64,
    pub time: AtomicU64,
    pub len: AtomicU32,
    pub is_last: AtomicU32,
    /// The plan's file number and the load bias of each module.
    pub loaded: [[AtomicU64; 2]; 250],
}

const _: () = assert!(size_of::<Modules>() <= PAGE);
