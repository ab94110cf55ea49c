//! The machine code that stubs call, and the doors from it into Rust.

#![allow(unsafe_code)]

use super::{Allocation, Entry, Local, Parked, Registers, WorkStack, local, local_offset, number};
use crate::image::Image;
use crate::shadow::{self, Window};
use crate::thread::{self, Thread};
use crate::trace::{self, RingWriter};
use crate::unwind::{Rule, jumps, rule};
use crate::{allocation, entries, heap, hooks, signals, tree};
use core::mem::offset_of;
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::plan::{self, Allocator, Call, Hook};
use costscope_wire::{Node, RawKind, Ring, Slot, WORK_STACK_LEN};

core::arch::global_asm!(
    include_str!("x86_64.s"),
    WINDOW = const offset_of!(Local, window),
    COUNTDOWN = const offset_of!(Local, countdown),
    ALLOCATION = const offset_of!(Local, allocation),
    WORK_STACK = const offset_of!(Local, work_stack),
    WORK_STACK_LEN = const WORK_STACK_LEN,
    REGISTERS_LEN = const size_of::<Registers>(),
    DEFERRED = const WorkStack::DEFERRED,
    PARKED_LEN = const size_of::<Parked>(),
    ACTIONS_LEN = const size_of::<signals::Actions>(),
    RT_SIGRETURN = const number::RT_SIGRETURN,
    LOW = const Window::LOW,
    HIGH = const Window::HIGH,
    DISTANCE = const Window::DISTANCE,
    SET_BITS = const rule::SET_BITS,
    TAG_SHIFT = const rule::TAG_SHIFT,
    FAST_BIT = const Rule::FAST.ilog2(),
    FROM_FRAME_POINTER = const Rule::FROM_FRAME_POINTER,
    OFFSET = const Rule::OFFSET,
    JUMP_BITS = const jumps::OFFSET_BITS,
    INDIRECT_SITE = const tree::Edge::INDIRECT_SITE,
    NODE_LEN = const size_of::<Node>(),
    FUNCTION = const offset_of!(Node, function),
    SITE = const offset_of!(Node, site),
    ENTRIES = const offset_of!(Node, entries),
    BUCKETS = const offset_of!(Node, buckets),
    HASH = const tree::HASH,
    SITE_HASH = const tree::SITE_HASH,
    KEY_STEP = const plan::KEY_STEP,
    ENTER_BY_TAIL_CALL = const plan::ENTER_BY_TAIL_CALL,
    CALL_RUNTIME = const plan::CALL_RUNTIME,
    WRAP_ALLOCATOR = const plan::WRAP_ALLOCATOR,
    HEAD_LEN = const plan::HEAD_LEN,
    ALLOCATED = const Call::Allocated as u32,
    KEEP_REGISTERS = const Allocator::KEEP_REGISTERS,
    RESIZING = const Call::Resizing as u32,
    RESIZES = const Allocator::RESIZES,
    BEFORE_FREE = const plan::BEFORE_FREE,
    WATCH = const plan::WATCH,
    TRACE = const plan::TRACE,
    RING_WRITER = const offset_of!(Local, ring_writer),
    RING = const RingWriter::RING,
    LIMIT = const RingWriter::LIMIT,
    SAME_PROCESS = const RingWriter::SAME_PROCESS,
    COUNTS_CYCLES = const RingWriter::COUNTS_CYCLES,
    SLOT_MASK = const RingWriter::SLOT_MASK,
    FIRST_SLOT = const RingWriter::FIRST_SLOT,
    PINS = const RingWriter::PINS,
    MAX_PINS = const RingWriter::MAX_PINS,
    CALL_KIND = const RawKind::Call as u32,
    last_cycle = sym super::x86_64::LAST_CYCLE,
    before_watched = sym crate::tasks::watched::before,
    after_watched = sym crate::tasks::watched::after,
    rules = sym rule::CACHE,
    jumps = sym jumps::JUMPS,
    no_window = sym shadow::NO_WINDOW,
    actions = sym signals::ACTIONS,
    chained = sym signals::chained,
    on_signal = sym signals::on_signal,
    deliver_deferred = sym signals::deliver_deferred,
    returning = sym signals::returning,
    freeing = sym freeing,
    dispatch = sym dispatch,
    allocated = sym allocated,
    allocation_unwound = sym allocation_unwound,
    begin_thread = sym begin_thread,
    obey = sym crate::attached::obey,
    start = sym crate::start::start,
    relocated = sym crate::first::relocated,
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

const _: () = assert!(size_of::<Local>() == 88 && size_of::<Allocation>() == 112);
const _: () = assert!(offset_of!(Allocation, retired) == 56);
const _: () = assert!(offset_of!(Node, next) == 0 && plan::ENTER == 0);
const _: () = assert!(offset_of!(Ring, state) == 0 && Slot::KIND_SHIFT == 56);

unsafe extern "C" {
    safe static costscope_head: [u8; plan::HEAD_LEN as usize];
    /// Where the head has an offset in [`Local`].
    safe static costscope_head_holes: [u16; 3];
    safe static costscope_allocator_returned: u8;
    safe static costscope_watched_returned: u8;
    safe static costscope_thread_start: u8;
    safe static __ehdr_start: u8;
    safe static _end: u8;
}

/// Writes the routines that each module's stubs start with. A near copy can be called directly.
pub fn write_head(stubs: &mut [u8]) {
    stubs[..costscope_head.len()].copy_from_slice(&costscope_head);
    for hole in costscope_head_holes {
        add_to_displacement(stubs, hole.into(), local_offset() as i32);
    }
}

pub fn add_to_displacement(code: &mut [u8], at: usize, amount: i32) {
    if let Some(field) = code.get_mut(at..).and_then(|rest| rest.first_chunk_mut()) {
        *field = i32::from_le_bytes(*field).wrapping_add(amount).to_le_bytes();
    }
}

pub fn runtime_image() -> Image {
    let start = &raw const __ehdr_start as usize;
    // SAFETY: the library starts with its ELF header, and is linked at address 0.
    unsafe { Image::at(start, start) }
}

pub fn is_runtime_code(address: usize) -> bool {
    (&raw const __ehdr_start as usize..&raw const _end as usize).contains(&address)
}

/// Whether a return address is that of a watched function. The wrapper's frame has a frame pointer.
pub fn returns_to_watch(address: usize) -> bool {
    address == &raw const costscope_watched_returned as usize
}

/// A start routine for `pthread_create` that takes a prepared [`Thread`], and leaves no frame behind.
pub fn thread_start() -> usize {
    &raw const costscope_thread_start as usize
}

extern "C" fn begin_thread(thread: &'static Thread) -> thread::Routine {
    thread.begin()
}

/// Handles a call into the runtime.
extern "C" fn dispatch(registers: &mut Registers) {
    const ENTER: u32 = Call::Enter as u32;
    const TAIL_CALL: u32 = Call::EnterByTailCall as u32;
    const RETURN: u32 = Call::Return as u32;
    const HOOK: u32 = Call::Hook as u32;
    const RESIZING: u32 = Call::Resizing as u32;
    const RUN: u32 = Call::Run as u32;
    let slot = (registers.sp as *mut usize).wrapping_add(1);
    // SAFETY: the word that the stub passed, the address in the stub that this call returns to and
    // the function's return slot lie in a row on the stack.
    let [word, stub, return_address] = unsafe { slot.sub(2).cast::<[usize; 3]>().read_unaligned() };
    let entry =
        Entry { slot: slot as usize, return_address, frame_pointer: registers.frame_pointer };
    let call = word as u32 % plan::KEY_STEP;
    let key = word as u32 - call;
    match call {
        ENTER if trace::is_on() => trace::patched(RawKind::Call, key, entry),
        TAIL_CALL if trace::is_on() => trace::patched(RawKind::TailCall, key, entry),
        RETURN => trace::patched(RawKind::Return, 0, entry),
        ENTER | TAIL_CALL => entries::entered(key, entry, (call == TAIL_CALL).then_some(stub)),
        HOOK => {
            if let Some(&hook) = Hook::ALL.get((key / plan::KEY_STEP) as usize) {
                hooks::hooked(hook, entry, registers);
            }
        }
        // SAFETY: only `on_own_stack` makes this call, and passes its closure.
        RUN => unsafe { (*(registers.arguments[0] as *mut &mut dyn FnMut()))() },
        // SAFETY: the wrapper calls with its record on top of the stack.
        RESIZING => allocation::resizing(unsafe { &mut *slot.cast() }),
        // SAFETY: the wrapper calls with its record on top of the stack.
        _ => allocated(unsafe { &*slot.cast() }),
    }
}

extern "C" fn allocated(call: &Allocation) {
    local().allocation.store(call.outer().map_or(0, |_| call.outer), Relaxed);
    if let Some(allocator) = call.kind() {
        allocation::finished(call, allocator);
    }
}

extern "C" fn freeing(address: u64) {
    heap::freeing(address);
}

impl Allocation {
    pub fn kind(&self) -> Option<Allocator> {
        Allocator::ALL.get(usize::from(self.allocator as u8)).copied()
    }

    pub fn flags(&self) -> u32 {
        self.allocator as u32
    }

    pub fn has(&self, flag: u32) -> bool {
        self.flags() & flag != 0
    }

    /// The size of the block that an [`Allocator::Text`] gave.
    pub fn text_size(&self) -> Option<u64> {
        // SAFETY: the function has just returned a C string.
        let text =
            (self.result != 0).then(|| unsafe { core::ffi::CStr::from_ptr(self.result as _) });
        Some(text?.count_bytes() as u64 + 1)
    }

    pub fn entry(&self) -> Entry {
        let Self { return_address, frame_pointer, .. } = *self;
        Entry { slot: &raw const self.return_address as usize, return_address, frame_pointer }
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
