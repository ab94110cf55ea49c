//! Why the kernel keeps us from tracing or reading a process, and what lifts that.

use crate::proc;
use procfs_core::process::Status;
use std::os::unix::fs::MetadataExt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    /// The process has a tracer already.
    Traced(u32),
    Seccomp,
    /// Yama's `ptrace_scope`.
    Yama(u8),
    OtherUser,
    NotDumpable,
    /// The process has capabilities that we lack.
    MorePrivileged,
    SecurityModule,
}

/// What the kernel's checks depend on.
#[derive(Clone, Copy, Default)]
struct Facts {
    tracer: u32,
    is_call_filtered: bool,
    scope: u8,
    may_trace_any: bool,
    is_other_user: bool,
    is_undumpable: bool,
    has_more_capabilities: bool,
}

impl Facts {
    fn of(pid: u32) -> Option<Self> {
        const CAP_SYS_PTRACE: u64 = 1 << 19;
        let [ours, theirs] =
            ["self".into(), pid.to_string()].map(|it| proc::read::<Status>(it, "status"));
        let (ours, theirs) = (ours.ok()?, theirs.ok()?);
        let scope =
            std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        let is_ours = |tracer: u32| proc::threads(std::process::id()).contains(&tracer);
        Some(Self {
            tracer: Some(theirs.tracerpid as u32).filter(|&it| !is_ours(it)).unwrap_or(0),
            is_call_filtered: crate::stop::is_ptrace_filtered(),
            scope: scope.trim().parse().unwrap_or(0),
            may_trace_any: ours.capeff & CAP_SYS_PTRACE != 0,
            is_other_user: [theirs.ruid, theirs.euid, theirs.suid] != [ours.euid; 3]
                || [theirs.rgid, theirs.egid, theirs.sgid] != [ours.egid; 3],
            // The files of such a process are root's. If so is the process, only their links tell.
            is_undumpable: std::fs::metadata(format!("/proc/{pid}/mem")).ok()?.uid() != theirs.euid
                || std::fs::read_link(format!("/proc/{pid}/exe")).is_err(),
            has_more_capabilities: theirs.capprm & !ours.capeff != 0,
        })
    }

    /// The cause that must be lifted first. `is_attach` tells ptrace from reading memory.
    fn refusal(self, is_attach: bool) -> Refusal {
        match self {
            Self { is_call_filtered: true, .. } if is_attach => Refusal::Seccomp,
            Self { scope: 3, .. } => Refusal::Yama(3),
            Self { tracer: 1.., .. } if is_attach => Refusal::Traced(self.tracer),
            Self { may_trace_any: true, .. } => Refusal::SecurityModule,
            Self { is_other_user: true, .. } => Refusal::OtherUser,
            Self { has_more_capabilities: true, .. } => Refusal::MorePrivileged,
            Self { is_undumpable: true, .. } => Refusal::NotDumpable,
            Self { scope: 1.., .. } => Refusal::Yama(self.scope),
            _ => Refusal::SecurityModule,
        }
    }
}

impl Refusal {
    pub fn of_tracing(tid: u32) -> Self {
        Facts::of(tid).unwrap_or_default().refusal(true)
    }

    pub fn of_reading(pid: u32) -> Self {
        Facts::of(pid).unwrap_or_default().refusal(false)
    }
}

impl std::fmt::Display for Refusal {
    /// Gives the cause, and the remedy in brackets.
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        const CAPABILITY: &str =
            "give costscope CAP_SYS_PTRACE: with sudo, or in Docker with --cap-add SYS_PTRACE";
        match self {
            Self::Traced(tracer) => {
                write!(out, "process {tracer} is tracing it (end that debugger)")
            }
            Self::Seccomp => {
                write!(out, "a seccomp filter refuses ptrace (in Docker, use --cap-add SYS_PTRACE)")
            }
            Self::Yama(3) => write!(
                out,
                "kernel.yama.ptrace_scope is 3, which binds root too (set it to 1, and reboot)"
            ),
            Self::Yama(scope) => write!(
                out,
                "kernel.yama.ptrace_scope is {scope} (set it to {}, or {CAPABILITY})",
                scope - 1
            ),
            Self::OtherUser => write!(out, "it runs as another user or group ({CAPABILITY})"),
            Self::NotDumpable => write!(
                out,
                "it is not dumpable, as after PR_SET_DUMPABLE or a change of user ({CAPABILITY})"
            ),
            Self::MorePrivileged => {
                write!(out, "it has capabilities that costscope lacks ({CAPABILITY})")
            }
            Self::SecurityModule => write!(
                out,
                "a security module refuses it (see SELinux's deny_ptrace, or AppArmor's log)"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_yamas_levels_binds_whom_the_kernel_says() {
        let at = |scope, may_trace_any| {
            Facts { scope, may_trace_any, ..Facts::default() }.refusal(false)
        };
        assert_eq!([1, 2, 3].map(|it| at(it, false)), [1, 2, 3].map(Refusal::Yama));
        assert_eq!([2, 3].map(|it| at(it, true)), [Refusal::SecurityModule, Refusal::Yama(3)]);
    }

    #[test]
    fn yamas_usual_level_is_not_blamed_for_another_cause() {
        let usual = Facts { scope: 1, ..Facts::default() };
        assert_eq!(Facts { is_undumpable: true, ..usual }.refusal(false), Refusal::NotDumpable);
        let debugged = Facts { tracer: 7, is_other_user: true, ..usual };
        assert_eq!(
            [true, false].map(|it| debugged.refusal(it)),
            [Refusal::Traced(7), Refusal::OtherUser]
        );
    }
}
