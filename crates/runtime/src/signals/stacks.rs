//! The program's signal stacks. The kernel knows a thread's work stack in their place.

#![allow(unsafe_code)]

use crate::arch::{self, SignalStack, WorkStack, local, number};
use crate::sys;
use crate::thread::Thread;

const SS_ONSTACK: u32 = 1;
const SS_DISABLE: u32 = 2;
const SS_AUTODISARM: u32 = 1 << 31;
/// No flag of the kernel's. It keeps a return from a signal from making a stack the thread's.
const SPOILT: u32 = 1 << 30;

impl SignalStack {
    pub const NONE: Self = Self { start: 0, flags: SS_DISABLE, len: 0 };

    pub fn top(self) -> Option<usize> {
        (self.len != 0).then_some(self.start.wrapping_add(self.len))
    }

    /// Whether the kernel takes a thread with this stack pointer to be on the stack.
    pub fn holds(self, sp: usize) -> bool {
        !self.disarms() && sp.wrapping_sub(self.start).wrapping_sub(1) < self.len
    }

    /// Whether the stack stops being the thread's while a handler runs.
    pub fn disarms(self) -> bool {
        self.flags & SS_AUTODISARM != 0
    }

    pub fn spoilt(self) -> Self {
        Self { flags: self.flags | SPOILT, ..self }
    }

    pub fn unspoilt(self) -> Option<Self> {
        (self.flags & SPOILT != 0).then_some(Self { flags: self.flags & !SPOILT, ..self })
    }
}

/// Makes the work stack the calling thread's signal stack. One that the thread has stays the program's.
pub fn register(work: &WorkStack) {
    let ours = SignalStack { start: work.range().start, flags: 0, len: work.range().len() };
    // SAFETY: the work stack lives as long as the thread, and has room for any signal's frame.
    if let Some(old) = unsafe { sys::set_signal_stack(&ours) } {
        work.signals.is_registered.set(true);
        if old.start != ours.start {
            work.signals.stack.set(old);
        }
    }
}

/// Gives the kernel the program's signal stack again, if the one that it has lies in memory that `is_ours`.
pub fn unregister(is_ours: fn(core::ops::Range<usize>) -> bool) -> Option<()> {
    let stack = sys::signal_stack()?;
    let top = stack.top().filter(|&top| is_ours(stack.start..top + size_of::<WorkStack>()))?;
    // SAFETY: a signal stack of ours is a work stack, and the one that it has replaced is the program's to keep.
    unsafe { sys::set_signal_stack(&(*(top as *const WorkStack)).signals.stack.get()) }.map(drop)
}

/// Answers the program's `sigaltstack`, unless the call can only fail or the kernel has its stack.
pub fn set_stack(thread: &Thread, arguments: [usize; 6]) -> Option<isize> {
    const EPERM: isize = 1;
    const ENOMEM: isize = 12;
    const EINVAL: isize = 22;
    const MIN_LEN: usize = 2048;
    let [new, old, ..] = arguments;
    let signals = &local().work_stack.get()?.signals;
    (signals.is_registered.get() && thread.is_the_caller()).then_some(())?;
    let new: Option<SignalStack> = if new == 0 { None } else { Some(sys::read_checked(new)?) };
    let (current, mut query) = (signals.stack.get(), arguments);
    let is_on_it = current.holds(arch::program_sp());
    query[0] = 0;
    // SAFETY: the kernel checks `old`, and a filter has its say.
    let result = unsafe { sys::try_call(number::SIGALTSTACK, query) }?;
    if result == 0 && old != 0 {
        let mode = if current.len == 0 { SS_DISABLE } else { SS_ONSTACK * u32::from(is_on_it) };
        let shown = SignalStack { flags: current.flags & SS_AUTODISARM | mode, ..current };
        // SAFETY: the kernel has just written a stack there.
        unsafe { (old as *mut SignalStack).write_unaligned(shown) };
    }
    let Some(new) = new else { return Some(result) };
    signals.stack.set(match new.flags & !SS_AUTODISARM {
        _ if is_on_it => return Some(-EPERM),
        SS_DISABLE => SignalStack { flags: new.flags, ..SignalStack::NONE },
        0 | SS_ONSTACK if new.len < MIN_LEN => return Some(-ENOMEM),
        0 | SS_ONSTACK => new,
        _ => return Some(-EINVAL),
    });
    Some(result)
}
