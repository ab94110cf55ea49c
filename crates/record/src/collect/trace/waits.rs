//! The reason of a wait in a trace.

use costscope_inspect::FutexWait;
use costscope_model::WaitReason;
use costscope_wire::Blocking;

/// `number` is a [`Blocking`]'s, and `of_caller` gives the symbol of the function that has waited.
pub fn reason(number: u16, of_caller: impl FnOnce() -> Option<String>) -> WaitReason {
    let by_name = || FutexWait::reason_by_name(&of_caller()?);
    match Blocking::ALL.get(usize::from(number)) {
        Some(Blocking::Futex) => by_name().unwrap_or(WaitReason::Condition),
        Some(Blocking::ContendedFutex) => by_name().unwrap_or(WaitReason::Lock),
        Some(Blocking::Lock) => WaitReason::Lock,
        Some(Blocking::Condition) => WaitReason::Condition,
        Some(Blocking::Sleep) => WaitReason::Sleep,
        Some(Blocking::File) => WaitReason::File,
        Some(Blocking::Pipe) => WaitReason::Pipe,
        Some(Blocking::Socket) => WaitReason::Socket,
        Some(Blocking::Terminal) => WaitReason::Terminal,
        Some(Blocking::Events) => WaitReason::Events,
        Some(Blocking::Child) => WaitReason::Child,
        Some(Blocking::Join) => WaitReason::Join,
        Some(Blocking::Signal) => WaitReason::Signal,
        _ => WaitReason::Other,
    }
}
