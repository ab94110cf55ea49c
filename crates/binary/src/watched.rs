//! The functions by which tasks start, lock, wait and count cores.

use crate::hooks::{Interest, matching};
use crate::{Elf, Functions, Hooks, Role, arch};
use costscope_wire::Watched;
use std::borrow::Cow;

impl Hooks {
    pub fn watch_tasks(&mut self, elf: &Elf, functions: &Functions, role: Role) {
        // LLVM's OpenMP runtime has gcc's entry points too.
        let has = |name| functions.named(name).is_some();
        let classify = match role {
            Role::Libc => of_libc,
            _ if has("GOMP_parallel") && !has("__kmpc_fork_call") => {
                self.team_size_getter = functions.named("omp_get_num_threads").map(|it| it.start);
                of_gomp
            }
            _ => of_openmp,
        };
        self.by_function
            .extend(matching(functions, &|symbol| classify(symbol).map(Interest::Watch)));
        if role == Role::Libc {
            let direct = matching(functions, &|symbol| of_older_libc(symbol).map(Interest::Watch));
            self.by_function.extend(direct.into_iter().filter(|&(index, _)| {
                arch::has_system_call(elf, functions.all[index].start..functions.all[index].end())
            }));
            self.watch_input_and_output(functions);
        } else {
            self.watch_rust_locks(elf, functions);
        }
    }
}

/// Before glibc 2.31, these made system calls of their own.
fn of_older_libc(symbol: &str) -> Option<Watched> {
    match symbol {
        "nanosleep" | "thrd_sleep" => Some(Watched::RelativeSleep),
        "waitpid" => Some(Watched::Wait4),
        "wait" => Some(Watched::Wait),
        _ => None,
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

fn of_gomp(symbol: &str) -> Option<Watched> {
    let is_dynamic = ["dynamic", "guided", "runtime"].iter().any(|kind| symbol.contains(kind));
    let is_in_order = symbol.contains("ordered") || symbol.contains("doacross");
    let name = symbol.strip_prefix("GOMP_").or_else(|| symbol.strip_prefix("omp_"))?;
    Some(match name.strip_suffix("_cancel").unwrap_or(name) {
        "parallel" | "parallel_sections" => Watched::GompRegion,
        "parallel_reductions" => Watched::GompReducingRegion,
        "task" => Watched::GompTask,
        "taskloop" | "taskloop_ull" => Watched::GompTaskLoop,
        "taskwait_depend" => Watched::GompDependences,
        "barrier" | "loop_end" | "sections_end" => Watched::GompBarrier,
        "taskwait" => Watched::GompTaskWait,
        "taskgroup_start" => Watched::GompGroupStart,
        "taskgroup_end" => Watched::GompGroupEnd,
        "sections_start" | "sections2_start" | "sections_next" => Watched::GompSection,
        "critical_name_start" | "set_lock" | "set_nest_lock" => Watched::GompLock,
        "test_lock" | "test_nest_lock" => Watched::GompTryLock,
        "critical_name_end" | "unset_lock" | "unset_nest_lock" => Watched::GompUnlock,
        "critical_start" => Watched::GompCritical,
        "critical_end" => Watched::GompCriticalEnd,
        "atomic_start" => Watched::GompAtomic,
        "atomic_end" => Watched::GompAtomicEnd,
        "single_copy_start" | "single_copy_end" | "ordered_start" => Watched::GompWait,
        // Those that end in `_start` are from before gcc 4.9, and leave the region to their caller.
        _ if name.starts_with("parallel_loop_") && !name.ends_with("_start") => Watched::GompRegion,
        _ if name.starts_with("loop_") && is_dynamic && !is_in_order => Watched::GompChunk,
        _ => return None,
    })
}
