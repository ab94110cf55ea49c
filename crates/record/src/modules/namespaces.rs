//! Answers to processes that are in namespaces of their own.

use crate::arena::{Arena, ArenaOffset};
use costscope_inspect::{namespaces, proc};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, geteuid, pidfd_getfd, pidfd_open};
use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::unix::fs::MetadataExt;

/// The ids of the process that has made a request, and of its parent. It has `own_id` in its namespace,
/// and it alone has the request mapped.
pub fn identify(arena: &Arena, request: ArenaOffset, own_id: u32) -> Option<u64> {
    let inode = arena.files()[1].metadata().ok()?.ino();
    let is_asker = |pid: &u32| {
        let mut all = proc::mappings(pid).into_iter().flatten();
        all.any(|it| {
            it.inode == inode && request.0.wrapping_sub(it.offset) < it.range.end - it.range.start
        })
    };
    let pid = namespaces::processes_with_id(own_id).find(is_asker)?;
    Some((proc::stat(pid)?.ppid as u64) << 32 | u64::from(pid))
}

/// Sends the runtime and the arena through a socket of a process. Whoever has the arena can change the code
/// of all that is recorded, so another user's program does not get it.
pub fn hand_over(arena: &Arena, pid: u32, socket: i32) -> Option<()> {
    (proc::user(pid)? == geteuid().as_raw()).then_some(())?;
    let process = pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok()?;
    let socket = pidfd_getfd(process, socket, PidfdGetfdFlags::empty()).ok()?;
    let files = arena.files().map(std::os::fd::AsFd::as_fd);
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut room);
    control.push(SendAncillaryMessage::ScmRights(&files));
    sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::DONTWAIT).ok().map(drop)
}
