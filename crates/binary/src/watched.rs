//! The functions by which tasks start, lock, wait and count cores.

use crate::hooks::{Interest, matching};
use crate::{Elf, Functions, Hooks, Role};
use costscope_wire::Watched;
use std::borrow::Cow;

impl Hooks {
    pub fn watch_tasks(&mut self, functions: &Functions, role: Role) {
        let classify = if role == Role::Libc { of_libc } else { of_openmp };
        self.by_function
            .extend(matching(functions, &|symbol| classify(symbol).map(Interest::Watch)));
    }
}

/// glibc builds C11's threads, its other sleeps and waits, and `sysconf` on these.
fn of_libc(symbol: &str) -> Option<Watched> {
    let way = ["_try", "_timed", "_clock"].into_iter().find(|way| symbol.contains(way));
    let plain = way.map_or(Cow::from(symbol), |way| symbol.replace(way, "_").into());
    Some(match &*plain {
        "pthread_mutex_lock" | "pthread_spin_lock" | "pthread_rwlock_wrlock" => Watched::Lock,
        "pthread_rwlock_rdlock" => Watched::LockShared,
        "pthread_mutex_unlock" | "pthread_spin_unlock" | "pthread_rwlock_unlock" => Watched::Unlock,
        "pthread_cond_wait" => Watched::ConditionWait,
        "pthread_cond_signal" => Watched::Signal,
        "pthread_cond_broadcast" => Watched::Broadcast,
        "pthread_barrier_init" => Watched::BarrierInit,
        "pthread_barrier_wait" => Watched::BarrierWait,
        "sem_init" => Watched::SemaphoreInit,
        "sem_wait" => Watched::SemaphoreWait,
        "sem_post" => Watched::SemaphorePost,
        "pthread_join" | "pthread_join_np" => Watched::Join,
        "clock_nanosleep" => Watched::Sleep,
        "sched_yield" => Watched::Yield,
        "syscall" => Watched::Syscall,
        "fork" | "vfork" | "posix_spawn" | "posix_spawnp" => Watched::Fork,
        "wait4" => Watched::Wait4,
        "waitid" => Watched::WaitId,
        "sched_getaffinity" | "pthread_getaffinity_np" => Watched::GetAffinity,
        "sched_setaffinity" | "pthread_setaffinity_np" | "pthread_attr_setaffinity_np" => {
            Watched::SetAffinity
        }
        "get_nprocs" => Watched::OnlineCores,
        "get_nprocs_conf" => Watched::ConfiguredCores,
        _ => return None,
    })
}

fn of_openmp(symbol: &str) -> Option<Watched> {
    match symbol.strip_prefix("__kmpc_dispatch_next_") {
        Some("4" | "4u" | "8" | "8u") => Some(Watched::NextChunk),
        _ => (symbol == "ompt_start_tool").then_some(Watched::StartTool),
    }
}

impl<'a> Elf<'a> {
    /// What it needs of an OpenMP runtime, if it is built for gcc's.
    pub fn gnu_openmp_imports(&self) -> Vec<&'a str> {
        let names = self.imports().map(|(_, name)| name);
        let names: Vec<_> =
            names.filter(|it| it.starts_with("GOMP_") || it.starts_with("omp_")).collect();
        if names.iter().any(|name| name.starts_with("GOMP_")) { names } else { Vec::new() }
    }
}
