//! What the kernel puts on a stack for a signal's handler, and how to move it and enter the handler.

#![allow(unsafe_code)]

use super::{Frame, Registers, WORD, number};
use core::arch::asm;
use core::mem::offset_of;
use costscope_wire::SAVED_REGISTERS;

/// The bytes below the stack pointer that the ABI keeps from signals.
pub const RED_ZONE: usize = 128;

unsafe extern "C" {
    safe static costscope_on_signal: u8;
    safe static costscope_parked: u8;
    safe static costscope_signal_return: u8;
}

/// The handler that the kernel is given in place of each of the program's.
pub fn signal_wrapper() -> usize {
    &raw const costscope_on_signal as usize
}

/// A return address for a handler, from which `signals::returning` runs first.
pub fn mending_return() -> usize {
    &raw const costscope_signal_return as usize
}

/// The kernel's `stack_t`.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq)]
pub struct SignalStack {
    pub start: usize,
    pub flags: u32,
    pub len: usize,
}

/// The kernel's `siginfo_t`.
#[repr(C)]
pub struct SignalInfo {
    pub signal: u32,
    errno: i32,
    pub code: i32,
    /// The address of a fault.
    pub address: usize,
    rest: [usize; 13],
}

impl SignalInfo {
    /// How many more times a timer has expired.
    pub fn overruns(&self) -> u32 {
        (self.address >> 32) as u32
    }
}

/// The kernel's `ucontext_t`.
#[repr(C)]
#[derive(Clone, Default)]
pub struct SignalContext {
    flags_and_link: [usize; 2],
    pub stack: SignalStack,
    registers: [usize; 23],
    vector_state: usize,
    /// Words that the kernel neither fills in nor reads.
    pub spare: [usize; 8],
    pub mask: u64,
}

#[repr(C)]
pub struct SignalFrame {
    pub return_address: usize,
    pub context: SignalContext,
    pub info: SignalInfo,
}

const _: () = assert!(size_of::<SignalFrame>() == 440);

/// What lies at the stack pointer of a parked thread.
#[repr(C)]
pub struct Parked {
    /// Where in its stub the thread goes on.
    resume: usize,
    /// The place in the module, plus one: unwinders take it for a return address.
    shown_pc: usize,
    shown_sp: usize,
    red_zone: [u8; RED_ZONE],
}

impl Parked {
    /// Where the place that a frame stands for is kept, if the frame is parked.
    pub fn words_of(frame: Frame) -> Option<[usize; 2]> {
        let offsets = [offset_of!(Self, shown_pc), offset_of!(Self, shown_sp)];
        (frame.pc == &raw const costscope_parked as usize).then(|| offsets.map(|it| frame.sp + it))
    }
}

impl SignalContext {
    /// The DWARF number of each of the first registers.
    const DWARF: [usize; 16] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7];
    const RDI: usize = 8;
    const RSI: usize = 9;
    const FRAME_POINTER: usize = 10;
    const RDX: usize = 12;
    const RAX: usize = 13;
    const RCX: usize = 14;
    const SP: usize = 15;
    const PC: usize = 16;
    const FLAGS: usize = 17;
    const SEGMENTS: usize = 18;

    /// Where a context has the interrupted frame's `pc`, `sp` and `frame_pointer`.
    pub const FRAME_OFFSETS: [usize; 3] = {
        let first = offset_of!(Self, registers);
        [first + Self::PC * WORD, first + Self::SP * WORD, first + Self::FRAME_POINTER * WORD]
    };

    pub fn interrupted(&self) -> Frame {
        let [pc, sp, frame_pointer] =
            [Self::PC, Self::SP, Self::FRAME_POINTER].map(|it| self.registers[it]);
        Frame { pc, sp, frame_pointer, is_interrupted: true }
    }

    /// A context with nothing but a stack, for `makecontext`.
    pub fn for_stack(stack: &mut [usize]) -> Self {
        let (start, len) = (stack.as_mut_ptr() as usize, size_of_val(stack));
        Self { stack: SignalStack { start, flags: 0, len }, ..Self::default() }
    }

    pub fn go_to(&mut self, pc: usize, sp: usize) {
        (self.registers[Self::PC], self.registers[Self::SP]) = (pc, sp);
    }

    pub(super) fn rax(&self) -> usize {
        self.registers[Self::RAX]
    }

    pub(super) fn set_scratch(&mut self, rax: usize, rcx: usize) {
        (self.registers[Self::RAX], self.registers[Self::RCX]) = (rax, rcx);
    }

    /// The result of the system call that the thread has just made, which left its `pc` in `rcx`.
    pub fn system_call_result(&self) -> Option<isize> {
        (self.registers[Self::RCX] == self.registers[Self::PC]).then_some(self.rax() as isize)
    }

    /// Moves a thread from a stub to an instruction that leads back there, and that has unwind
    /// information to say that it is at `shown`. The signal's frame must be on another stack.
    pub fn park(&mut self, shown: Frame) {
        let Frame { pc, sp, .. } = self.interrupted();
        let place = sp - size_of::<Parked>();
        // SAFETY: the words lie below the red zone, where the kernel would have put the frame.
        unsafe { (place as *mut [usize; 3]).write_unaligned([pc, shown.pc + 1, shown.sp]) };
        self.go_to(&raw const costscope_parked as usize, place);
    }
}

impl SignalFrame {
    const LEGACY_STATE_LEN: usize = 512;

    /// The length of the floating-point and vector state, which lies above the frame.
    fn state_len(&self) -> usize {
        const MAGIC_AND_LEN: usize = 464;
        const IS_EXTENDED: u32 = 0x4650_5853;
        // SAFETY: the kernel always saves that state for a 64-bit thread.
        let [magic, len] =
            unsafe { *((self.context.vector_state + MAGIC_AND_LEN) as *const [u32; 2]) };
        if magic == IS_EXTENDED { len as usize } else { Self::LEGACY_STATE_LEN }
    }

    fn state_below(&self, top: usize) -> usize {
        top.wrapping_sub(self.state_len()) & !63
    }

    /// Where the kernel would put this frame on a stack whose free part ends at `top`.
    pub fn place_below(&self, top: usize) -> usize {
        (self.state_below(top).wrapping_sub(size_of::<Self>()) & !15).wrapping_sub(WORD)
    }

    /// # Safety
    /// Nothing may be using the memory between `top` and [`Self::place_below`] it.
    pub unsafe fn copy_below(&self, top: usize) -> &'static mut Self {
        let (state, copy) = (self.state_below(top), self.place_below(top) as *mut Self);
        // SAFETY: the caller's promise. If the memory is not there, the program dies of `SIGSEGV`, as
        // it would by the kernel's hand.
        unsafe {
            (state as *mut u8)
                .copy_from_nonoverlapping(self.context.vector_state as _, self.state_len());
            copy.copy_from_nonoverlapping(self, 1);
            (*copy).context.vector_state = state;
            &mut *copy
        }
    }

    /// Puts the saved registers in place of the context's own.
    pub(super) fn load(&mut self, saved: &Registers) {
        const VECTORS: usize = 160;
        const HAS_VECTORS: u8 = 2;
        // SAFETY: `Registers` starts with these words.
        let words = unsafe { &*core::ptr::from_ref(saved).cast::<[usize; 16]>() };
        for (register, number) in self.context.registers.iter_mut().zip(SignalContext::DWARF) {
            let found = SAVED_REGISTERS.iter().zip(words).find(|&(&it, _)| it == number);
            *register = found.map_or(0, |(_, &word)| word);
        }
        let state = self.context.vector_state;
        // SAFETY: both fields are part of the state, the second of its extended form.
        unsafe {
            *((state + VECTORS) as *mut [u128; 16]) = saved.vectors;
            if self.state_len() > Self::LEGACY_STATE_LEN {
                *((state + Self::LEGACY_STATE_LEN) as *mut u8) |= HAS_VECTORS;
            }
        }
    }

    /// Enters a handler on this frame as the kernel does, by returning from a signal into it. That
    /// sets the mask and the stack at one stroke. `stack` must be one that the kernel will not take.
    pub fn enter(&mut self, handler: usize, mask: u64, stack: SignalStack) -> ! {
        const TRAP_DIRECTION_RESUME: usize = 0x1_0500;
        const USER_SEGMENTS: usize = 0x2b << 48 | 0x33;
        let mut entry = SignalContext { stack, vector_state: 0, mask, ..self.context.clone() };
        entry.go_to(handler, &raw mut *self as usize);
        entry.registers[SignalContext::RDI] = self.info.signal as usize;
        entry.registers[SignalContext::RSI] = &raw mut self.info as usize;
        entry.registers[SignalContext::RDX] = &raw mut self.context as usize;
        entry.registers[SignalContext::RAX] = 0;
        entry.registers[SignalContext::FLAGS] &= !TRAP_DIRECTION_RESUME;
        entry.registers[SignalContext::SEGMENTS] = USER_SEGMENTS;
        // SAFETY: the context is whole, and the runtime's frames own nothing that must be dropped.
        unsafe {
            asm!("mov rsp, {}", "syscall", in(reg) &entry, in("rax") number::RT_SIGRETURN, options(noreturn))
        }
    }

    /// Enters a handler with no system call, and so with all signals still blocked.
    pub fn jump_to(&mut self, handler: usize) -> ! {
        // SAFETY: as above.
        unsafe {
            asm!(
                "mov rsp, {}", "jmp {}", in(reg) &raw mut *self, in(reg) handler,
                in("rdi") self.info.signal, in("rsi") &raw mut self.info, in("rdx") &raw mut self.context,
                options(noreturn),
            )
        }
    }
}
