//! A thread's *work stack*, where the slow path and the ticks run. The program's own may be tiny.
//!
//! It is also the signal stack that the kernel knows. A signal of the program's that comes during
//! *work* is deferred to its end, so no handler meets the runtime's frames or misses a register.

#![allow(unsafe_code)]

use super::{Frame, Registers, SignalFrame, WORD, local};
use crate::memory::{Pool, Spares, Zeroed};
use crate::signals;
use core::cell::{Cell, UnsafeCell};
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use costscope_wire::plan::Call;
use costscope_wire::{PAGE, WORK_STACK_LEN};

/// The room below the stack for a deferred signal's frame. With AMX, one takes 12 KiB.
const DEFERRED_LEN: usize = 16 << 10;

/// What lies above the stack's top.
#[repr(C)]
pub struct WorkStack {
    /// The program's registers during work. The stack pointer is also the lock: 0 while no one works.
    registers: UnsafeCell<Registers>,
    /// The address of a deferred signal's frame, or 0.
    deferred: Cell<usize>,
    pub signals: signals::ThreadSignals,
}

#[repr(C)]
struct Mapped([AtomicU64; (DEFERRED_LEN + WORK_STACK_LEN - 512) / WORD], WorkStack);

// SAFETY: integers, and a flag.
unsafe impl Zeroed for Mapped {}

unsafe extern "C" {
    safe static costscope_call_runtime: u8;
    safe static costscope_entering_work: u8;
    safe static costscope_working: u8;
    safe static costscope_leaving_work: u8;
    safe static costscope_left_work: u8;
    safe static costscope_call_runtime_end: u8;
}

fn between(start: &u8, end: &u8) -> Range<usize> {
    core::ptr::from_ref(start) as usize..core::ptr::from_ref(end) as usize
}

/// Whether `pc` is on the way into or out of work, with the stub's return address on top of the stack.
pub(super) fn is_around_work(pc: usize) -> bool {
    between(&costscope_call_runtime, &costscope_working).contains(&pc)
        || between(&costscope_left_work, &costscope_call_runtime_end).contains(&pc)
}

impl WorkStack {
    pub(super) const DEFERRED: usize = core::mem::offset_of!(Self, deferred);

    pub fn create(pool: &Pool) -> Option<&'static Self> {
        const LEN: usize = DEFERRED_LEN + WORK_STACK_LEN;
        static SPARES: Spares = Spares::new(LEN, &[], LEN - PAGE..LEN);
        Some(&pool.recycled::<Mapped>(1, &SPARES)?.first()?.1)
    }

    pub fn range(&self) -> Range<usize> {
        let top = core::ptr::from_ref(self) as usize;
        top - WORK_STACK_LEN..top
    }

    fn holds(&self, sp: usize) -> bool {
        self.range().end.wrapping_sub(sp) < WORK_STACK_LEN
    }

    fn word(&self, offset: usize) -> *mut usize {
        self.registers.get().wrapping_byte_add(offset).cast()
    }

    fn saved_sp(&self) -> usize {
        // SAFETY: the registers' first word, which only this thread writes.
        unsafe { self.word(0).read_volatile() }
    }

    fn unlock(&self) {
        // SAFETY: as above.
        unsafe { self.word(0).write_volatile(0) }
    }

    /// The frame that has called the runtime, if code with this stack pointer is at work.
    pub fn caller(&self, sp: usize) -> Option<Frame> {
        let saved = Some(self.saved_sp()).filter(|&saved| saved != 0 && self.holds(sp))?;
        // SAFETY: during work the registers are saved, and the stack pointer leads to a return address.
        let (pc, frame_pointer) = unsafe {
            let frame_pointer = self.word(core::mem::offset_of!(Registers, frame_pointer));
            ((saved as *const usize).read_unaligned(), frame_pointer.read_volatile())
        };
        Some(Frame { pc, sp: saved + WORD, frame_pointer, is_interrupted: true })
    }

    /// Takes a signal's context out of work, if that has not yet begun or is as good as over.
    pub fn settle(&self, frame: &mut SignalFrame) {
        let Frame { pc, sp, .. } = frame.context.interrupted();
        if between(&costscope_entering_work, &costscope_working).contains(&pc) {
            if self.saved_sp() == sp {
                self.unlock();
            }
            // SAFETY: the routine's first two instructions have put these registers in the red zone.
            let [rcx, rax] = unsafe { ((sp - 3 * WORD) as *const [usize; 2]).read_unaligned() };
            frame.context.set_scratch(rax, rcx);
            frame.context.go_to(&raw const costscope_call_runtime as usize, sp);
        } else if between(&costscope_leaving_work, &costscope_left_work).contains(&pc) {
            self.finish(frame);
        }
    }

    /// Gives a signal's context the state that work ends with, and frees the stack.
    fn finish(&self, frame: &mut SignalFrame) {
        // SAFETY: `dispatch` has returned, so nothing else refers to the registers.
        let registers = unsafe { &*self.registers.get() };
        frame.load(registers);
        frame.context.go_to(&raw const costscope_call_runtime_end as usize - 1, registers.sp);
        self.unlock();
    }

    /// Keeps a signal's frame until work ends, if there is room. The caller must block all signals
    /// until then.
    pub fn defer(&self, frame: &SignalFrame) -> Option<()> {
        let top = self.range().start;
        (frame.place_below(top) > top - DEFERRED_LEN / 8 * 7).then(|| {
            // SAFETY: the room below the stack is for this alone, and no other signal is deferred.
            self.deferred.set(core::ptr::from_mut(unsafe { frame.copy_below(top) }) as usize);
        })
    }

    /// Ends work, and gives the deferred signal's frame as if the signal had come just now.
    pub fn take_deferred(&self) -> Option<&'static mut SignalFrame> {
        // SAFETY: the word is 0, or the address of the copy that `defer` made.
        let frame = unsafe { (self.deferred.take() as *mut SignalFrame).as_mut() }?;
        self.finish(frame);
        Some(frame)
    }
}

/// The stack pointer that the program has, or 0 if that is not known.
pub fn program_sp() -> usize {
    let marker = 0u8;
    let sp = &raw const marker as usize;
    local().work_stack.get().filter(|stack| stack.holds(sp)).map_or(sp, WorkStack::saved_sp)
}

/// Runs `work` on the work stack. This is for code that may need more than a few hundred bytes.
#[inline]
pub fn on_own_stack<T>(work: impl FnOnce() -> T) -> T {
    let (mut work, mut result) = (Some(work), None);
    let mut run: &mut dyn FnMut() = &mut || result = work.take().map(|work| work());
    // SAFETY: the routine keeps every register but the flags, and calls `run` once.
    unsafe {
        core::arch::asm!(
            "mov qword ptr [rsp - 16], {run}",
            "call costscope_call_runtime",
            run = const Call::Run as u32,
            in("rdi") &raw mut run,
        );
        result.unwrap_unchecked()
    }
}
