//! Processes that have ids of their own.

use crate::proc;
use procfs_core::process::Status;
use std::fmt::Display;

/// The id that a task has in its own PID namespace. `task` is a process's id, or `PID/task/TID`.
pub fn own_id(task: impl Display) -> Option<u32> {
    Some(*proc::read::<Status>(task, "status").ok()?.nspid?.last()? as u32)
}

fn is_nested(pid: u32) -> bool {
    proc::read::<Status>(pid, "status").is_ok_and(|it| it.nspid.is_some_and(|ids| ids.len() > 1))
}

/// The threads of a process, each with its own id and then with ours for it.
pub fn threads(pid: u32) -> Vec<(u32, u32)> {
    let is_nested = is_nested(pid);
    let own = |tid| if is_nested { own_id(format!("{pid}/task/{tid}")) } else { Some(tid) };
    proc::threads(pid).into_iter().filter_map(|tid| Some((own(tid)?, tid))).collect()
}

/// The processes that have this id in their own namespace, youngest first.
pub fn processes_with_id(id: u32) -> impl Iterator<Item = u32> {
    let mut all = proc::numbers_in("/proc");
    all.sort_unstable();
    all.into_iter().rev().filter(move |&pid| own_id(pid) == Some(id))
}

/// Our id for the process that `neighbour` knows by this one.
pub fn resolve(neighbour: u32, id: u32) -> Option<u32> {
    let namespace = |pid: u32| std::fs::read_link(format!("/proc/{pid}/ns/pid")).ok();
    if !is_nested(neighbour) {
        return Some(id);
    }
    let wanted = namespace(neighbour)?;
    processes_with_id(id).find(|&pid| namespace(pid).as_ref() == Some(&wanted))
}
