//! The ids that the recorder knows a process by. In a PID namespace of its own, the process has others.

use crate::arena::Arena;
use crate::sys;
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::BlockKind;

#[derive(Clone, Copy, Default)]
pub struct Identity {
    /// 0 if it is not known.
    pub pid: u32,
    pub parent_pid: u32,
    /// Whether the process is in another namespace than the recorder.
    pub is_nested: bool,
}

impl Identity {
    fn own() -> Self {
        Self { pid: sys::pid(), parent_pid: sys::parent_pid(), is_nested: false }
    }

    pub fn of_caller(arena: Arena) -> Self {
        let (own, namespace) = (Self::own(), sys::inode(c"/proc/self/ns/pid"));
        if [namespace.unwrap_or(0), 0].contains(&arena.session.pid_namespace.load(Relaxed)) {
            // A seccomp filter may forbid `getpid`.
            let pid = if own.pid == 0 { sys::pid_in_proc().unwrap_or(0) } else { own.pid };
            return Self { pid, ..own };
        }
        let answer = arena.ask(BlockKind::IdentityRequest, own.pid, &[], 0).unwrap_or(0);
        let pid = answer as u32;
        Self { pid, parent_pid: (answer >> 32) as u32, is_nested: pid != own.pid }
    }

    /// The identity of a child of `fork`, whose parent has this one.
    pub fn of_child(self, arena: Arena) -> Self {
        // The first process of a namespace has no parent there.
        let own = Self::own();
        let is_beside = own.parent_pid != 0 && sys::pid_in_proc().is_none_or(|pid| pid == own.pid);
        if is_beside && !self.is_nested { own } else { Self::of_caller(arena) }
    }
}
