//! The machine code that stubs call, and the doors from it into Rust.

#![allow(unsafe_code)]

use super::{Allocation, Entry, Local, Registers, local, local_offset};
use crate::frames::ShadowFrame;
use crate::thread::{self, Thread};
use crate::{allocation, events, heap};
use core::mem::offset_of;
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::Node;
use costscope_wire::plan::{self, Allocator, Call, Hook};

core::arch::global_asm!(
    include_str!("x86_64.s"),
    TOP = const offset_of!(Local, top),
    ALLOCATION = const offset_of!(Local, allocation),
    FRAME = const size_of::<ShadowFrame>(),
    SLOT = const ShadowFrame::SLOT,
    RETURN = const ShadowFrame::RETURN_ADDRESS,
    NODE = const ShadowFrame::NODE,
    STACK = const ShadowFrame::STACK,
    NODE_LEN = const size_of::<Node>(),
    FUNCTION = const offset_of!(Node, function),
    ENTRIES = const offset_of!(Node, entries),
    WINDOW = const crate::tree::WINDOW,
    BUCKETS = const offset_of!(Node, buckets),
    LOCAL_HOLE = const LOCAL_HOLE,
    KEY_HOLE = const KEY_HOLE,
    WINDOW_HOLE = const WINDOW_HOLE,
    ENTER_HOLE = const ENTER_HOLE,
    INLINE_COLD_LEN = const plan::INLINE_COLD_LEN,
    INLINE_LEAF_LEN = const plan::INLINE_LEAF_LEN,
    ENTER_LEAF = const plan::ENTER_LEAF,
    INLINE_LEN = const plan::INLINE_LEN,
    START = const offset_of!(Node, start),
    LEN = const offset_of!(Node, len),
    ENTER_BY_TAIL_CALL = const plan::ENTER_BY_TAIL_CALL,
    CALL_RUNTIME = const plan::CALL_RUNTIME,
    WRAP_ALLOCATOR = const plan::WRAP_ALLOCATOR,
    HEAD_LEN = const plan::HEAD_LEN,
    TAIL_CALL = const Call::EnterByTailCall as u32,
    ALLOCATED = const Call::Allocated as u32,
    KEEP_REGISTERS = const Allocator::KEEP_REGISTERS,
    RESIZING = const Call::Resizing as u32,
    RESIZES = const Allocator::RESIZES,
    BEFORE_FREE = const plan::BEFORE_FREE,
    WATCH = const plan::WATCH,
    before_watched = sym crate::tasks::watched::before,
    after_watched = sym crate::tasks::watched::after,
    freeing = sym freeing,
    dispatch = sym dispatch,
    allocated = sym allocated,
    allocation_unwound = sym allocation_unwound,
    begin_thread = sym begin_thread,
    start = sym crate::glibc::start,
);

// Only the real library defines the builtins: a test binary has them from the standard library.
#[cfg(panic = "abort")]
core::arch::global_asm!(include_str!("builtins.s"));

/// Aborts. The runtime is not meant to panic, and unwinding into the program would be worse.
#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: raises SIGILL.
    unsafe { core::arch::asm!("ud2", options(noreturn)) }
}

const _: () = assert!(size_of::<Local>() == 48 && size_of::<Allocation>() == 112);
const _: () = assert!(offset_of!(Allocation, retired) == 56);
const _: () = assert!(offset_of!(Node, next) == 0 && plan::ENTER == 0);

/// A hole (a 32-bit field in a routine, filled in when that is copied) for the offset of
/// [`Local::top`].
const LOCAL_HOLE: u16 = 0;
/// A hole for a function's key.
const KEY_HOLE: u16 = 1;
/// A hole for the bits of a function's key that pick its hash bucket.
const WINDOW_HOLE: u16 = 2;
/// A hole for the distance to the entry routine.
const ENTER_HOLE: u16 = 3;

#[allow(improper_ctypes, reason = "the assembly knows a frame by its offsets")]
unsafe extern "C" {
    safe static costscope_head: [u8; plan::HEAD_LEN as usize];
    safe static costscope_inline: [u8; plan::INLINE_LEN as usize];
    safe static costscope_inline_leaf: [u8; plan::INLINE_LEAF_LEN as usize];
    /// The offset and kind of each hole in the head.
    safe static costscope_head_holes: [[u16; 2]; 6];
    safe static costscope_inline_leaf_holes: [[u16; 2]; 6];
    safe static costscope_inline_holes: [[u16; 2]; 6];
    safe static costscope_no_frame: ShadowFrame;
    safe static costscope_allocator_returned: u8;
    safe static costscope_thread_start: u8;
    safe static __ehdr_start: u8;
    safe static _end: u8;
}

/// How far a frame's stored slot, the entry routine's stack pointer, lies below the return slot.
pub const SLOT_BIAS: usize = size_of::<usize>();

/// Writes the routines that each module's stubs start with. A near copy can be called directly.
pub fn write_head(stubs: &mut [u8]) {
    instantiate(stubs, 0, &costscope_head, &costscope_head_holes, 0);
}

/// Writes the inline counting code for the function with `key` into the room that the plan has
/// left.
pub fn write_inline(stubs: &mut [u8], function: &plan::Function, key: u32) {
    let at = (function.counters[0] - plan::INLINE_COLD_LEN) as usize;
    if function.is_leaf != 0 {
        instantiate(stubs, at, &costscope_inline_leaf, &costscope_inline_leaf_holes, key);
    } else {
        instantiate(stubs, at, &costscope_inline, &costscope_inline_holes, key);
    }
}

fn instantiate(stubs: &mut [u8], at: usize, routine: &[u8], holes: &[[u16; 2]], key: u32) {
    let code = &mut stubs[at..][..routine.len()];
    code.copy_from_slice(routine);
    for &[hole, kind] in holes {
        let hole = usize::from(hole);
        let value = match kind {
            KEY_HOLE => key,
            WINDOW_HOLE => key & crate::tree::WINDOW,
            ENTER_HOLE => plan::ENTER.wrapping_sub((at + hole + 4) as u32),
            _ => (local_offset() as u32).wrapping_add(offset_of!(Local, top) as u32),
        };
        code[hole..][..4].copy_from_slice(&value.to_le_bytes());
    }
}

pub fn add_to_displacement(code: &mut [u8], at: usize, amount: i32) {
    if let Some(field) = code.get_mut(at..).and_then(|rest| rest.first_chunk_mut()) {
        *field = i32::from_le_bytes(*field).wrapping_add(amount).to_le_bytes();
    }
}

/// A top frame that sends every entry and allocation down the slow path.
pub fn no_frame() -> &'static ShadowFrame {
    &costscope_no_frame
}

pub fn is_runtime_code(address: usize) -> bool {
    (&raw const __ehdr_start as usize..&raw const _end as usize).contains(&address)
}

/// A start routine for `pthread_create` that takes a prepared [`Thread`], and leaves no frame behind.
pub fn thread_start() -> usize {
    &raw const costscope_thread_start as usize
}

extern "C" fn begin_thread(thread: &'static Thread) -> thread::Routine {
    thread.begin()
}

/// Handles a stub's call into the runtime. `word` is what the stub passed, and `slot` is where the
/// function's return address lies.
extern "C" fn dispatch(word: usize, registers: &mut Registers, slot: *mut usize) {
    const ENTER: u32 = Call::Enter as u32;
    const TAIL_CALL: u32 = Call::EnterByTailCall as u32;
    const HOOK: u32 = Call::Hook as u32;
    const RESIZING: u32 = Call::Resizing as u32;
    // SAFETY: the slot is on the stack.
    let entry = Entry { slot: slot as usize, return_address: unsafe { *slot } };
    let call = word as u32 % plan::KEY_STEP;
    let key = word as u32 - call;
    match call {
        ENTER | TAIL_CALL => {
            events::entered(key, entry, call == TAIL_CALL);
        }
        HOOK => {
            if let Some(&hook) = Hook::ALL.get((key / plan::KEY_STEP) as usize) {
                events::hooked(hook, entry, registers);
            }
        }
        // SAFETY: the wrapper calls with its record on top of the stack.
        RESIZING => allocation::resizing(unsafe { &mut *slot.cast() }),
        // SAFETY: the wrapper calls with its record on top of the stack.
        _ => allocated(unsafe { &*slot.cast() }),
    }
}

extern "C" fn allocated(call: &Allocation) {
    local().allocation.store(call.outer().map_or(0, |_| call.outer), Relaxed);
    if let Some(&allocator) = Allocator::ALL.get(usize::from(call.allocator as u8)) {
        allocation::finished(call, allocator);
    }
}

extern "C" fn freeing(address: u64) {
    heap::retire(address);
}

impl Allocation {
    pub fn has(&self, flag: u32) -> bool {
        self.allocator as u32 & flag != 0
    }

    pub fn entry(&self) -> Entry {
        Entry { slot: &raw const self.return_address as usize, return_address: self.return_address }
    }

    /// The address of the block that a successful call gave.
    pub fn block(&self, allocator: Allocator) -> u64 {
        match allocator {
            // SAFETY: `posix_memalign` has just written the address through its first argument.
            Allocator::PosixMemalign => unsafe {
                (self.arguments[0] as *const u64).read_unaligned()
            },
            _ => self.result,
        }
    }

    /// The allocation that this one runs inside. A `longjmp` can leave a stale `outer` behind, so
    /// it is trusted only while the wrapper's return address lies below it.
    pub fn outer(&self) -> Option<&Self> {
        const DEEPEST_ALLOCATOR: usize = 64 << 10;
        let distance = self.outer.wrapping_sub(core::ptr::from_ref(self) as usize);
        // SAFETY: the address is a little way up the stack that is in use, where a wrapper has been.
        unsafe {
            let is_running = (1..DEEPEST_ALLOCATOR).contains(&distance)
                && (self.outer as *const usize).sub(1).read_volatile()
                    == &raw const costscope_allocator_returned as usize;
            is_running.then(|| &*(self.outer as *const Self))
        }
    }
}

/// The allocator wrapper's personality routine, which ends the allocation as `std::bad_alloc`
/// passes.
extern "C" fn allocation_unwound(_version: i32, actions: i32) -> i32 {
    const CLEANUP_PHASE: i32 = 2;
    const CONTINUE_UNWIND: i32 = 8;
    if actions & CLEANUP_PHASE != 0 {
        local().allocation.store(0, Relaxed);
    }
    CONTINUE_UNWIND
}
