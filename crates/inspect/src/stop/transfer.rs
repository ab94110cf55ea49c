//! Finishes a `write` or the like, if a stop has come in the middle of it.

use super::blocked::Blocked;
use super::detour::{Argument::Value, Detour};
use super::ptrace::Stop;
use costscope_retain::Memory;

/// The most pieces that a detour has room for.
const MAX_PIECES: usize = 10;

/// What is left of some pieces, each an address and a length, after their first `done` bytes.
fn rest(pieces: &[[u64; 2]], mut done: u64) -> Vec<[u64; 2]> {
    let cut = pieces.iter().map(|&[start, len]| {
        let gone = len.min(done);
        done -= gone;
        [start.wrapping_add(gone), len - gone]
    });
    cut.filter(|it| it[1] > 0).collect()
}

fn metadata(tid: u32, fd: u64) -> Option<std::fs::Metadata> {
    std::fs::metadata(format!("/proc/{tid}/fd/{}", fd as i32)).ok()
}

/// Whether a descriptor is for `/dev/zero`, `/dev/urandom` or the like, which fill any buffer.
fn is_endless_device(tid: u32, fd: u64) -> bool {
    use std::os::unix::fs::{FileTypeExt, MetadataExt};
    metadata(tid, fd).is_some_and(|it| {
        it.file_type().is_char_device()
            && [5, 7, 8, 9].map(|minor| rustix::fs::makedev(1, minor)).contains(&it.rdev())
    })
}

/// The detour that makes the thread's call again with other arguments.
fn simply(stop: &Stop, room: u64, arguments: [u64; 4]) -> Option<Detour> {
    let mut detour = Detour::new(room, stop.general, &[]);
    detour.call(stop.call()?, &arguments.map(Value));
    detour.finish_with_sum()
}

/// Whether a transfer on this descriptor waits until it is whole, unless a signal comes.
fn is_blocking_stream(tid: u32, fd: u64) -> Option<bool> {
    let info = std::fs::read_to_string(format!("/proc/{tid}/fdinfo/{}", fd as i32)).ok()?;
    let flags =
        i32::from_str_radix(info.lines().find_map(|it| it.strip_prefix("flags:"))?.trim(), 8)
            .ok()?;
    Some(flags & libc::O_NONBLOCK == 0 && !metadata(tid, fd)?.is_file())
}

/// The detour that does the rest of the thread's call, if that was cut short.
#[allow(non_upper_case_globals, reason = "these are libc's names")]
pub fn remainder(stop: &Stop, memory: &dyn Memory, room: u64) -> Option<Detour> {
    use libc::{
        MSG_DONTWAIT, MSG_PEEK, MSG_WAITALL, SYS_getrandom, SYS_read, SYS_readv, SYS_recvfrom,
        SYS_sendfile, SYS_sendmsg, SYS_sendto, SYS_write, SYS_writev,
    };
    let Blocked { number, arguments: [fd, second, third, fourth, ..], .. } = stop.blocked();
    let done =
        u64::try_from(stop.general.rax as i64).ok().filter(|&it| it > 0 && stop.signal == 0)?;
    let list = |address: u64, count: u64| {
        memory.words(address, 2 * count.min(1024) as usize).as_chunks().0.to_vec()
    };
    let (pieces, flags) = match number {
        SYS_write => (vec![[second, third]], 0),
        SYS_sendto => (vec![[second, third]], fourth),
        SYS_recvfrom if fourth as i32 & (MSG_WAITALL | MSG_PEEK) == MSG_WAITALL => {
            (vec![[second, third]], fourth)
        }
        SYS_read if is_endless_device(stop.tid, fd) => (vec![[second, third]], 0),
        SYS_readv if is_endless_device(stop.tid, fd) => (list(second, third), 0),
        SYS_getrandom => {
            return simply(
                stop,
                room,
                [fd + done, second.checked_sub(done).filter(|&it| it > 0)?, third, fourth],
            );
        }
        // The kernel has moved the offset on.
        SYS_sendfile
            if metadata(stop.tid, second)?.is_file()
                && (metadata(stop.tid, fd)?.is_file() || is_blocking_stream(stop.tid, fd)?) =>
        {
            return simply(
                stop,
                room,
                [fd, second, third, fourth.checked_sub(done).filter(|&it| it > 0)?],
            );
        }
        SYS_writev => (list(second, third), 0),
        SYS_sendmsg => (list(memory.word(second + 16)?, memory.word(second + 24)?), third),
        _ => return None,
    };
    let mut pieces = rest(&pieces, done);
    pieces.truncate(MAX_PIECES);
    let (&[start, len], count) = (pieces.first()?, pieces.len() as u64);
    (flags as i32 & MSG_DONTWAIT == 0 && is_blocking_stream(stop.tid, fd)?).then_some(())?;
    let (data, arguments) = match number {
        SYS_readv | SYS_writev => (pieces.concat(), [fd, room, count, fourth]),
        // A `msghdr` with no address, and none of the control data that has gone already.
        SYS_sendmsg => (
            [&[0, 0, room + 56, count, 0, 0, 0], &pieces.concat()[..]].concat(),
            [fd, room, flags, fourth],
        ),
        _ => (Vec::new(), [fd, start, len, fourth]),
    };
    let mut detour = Detour::new(room, stop.general, &data);
    detour.call(number, &arguments.map(Value));
    detour.finish_with_sum()
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_was_written_comes_off_the_first_pieces() {
        assert_eq!(super::rest(&[[100, 4], [200, 0], [300, 8], [400, 2]], 6), [[302, 6], [400, 2]]);
    }
}
