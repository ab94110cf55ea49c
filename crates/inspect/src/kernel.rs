//! Words that a program has handed to the kernel, which may be its only pointers to some blocks.

use costscope_model::{Retainer, RetainerKind};
use std::fs;
use std::path::Path;

/// The user's word in each entry of an epoll set: `tfd: 5 events: 19 data: 55e0c0a012a0 pos:0 …`.
fn epoll_words(fdinfo: &str) -> impl Iterator<Item = u64> {
    let entries = fdinfo.lines().filter(|line| line.starts_with("tfd:"));
    entries.filter_map(|line| hexadecimal(line.split_once("data:")?.1))
}

/// The value that each POSIX timer sends: `signal: 14/000055e0c0a012a0`.
fn timer_words(timers: &str) -> impl Iterator<Item = u64> {
    timers.lines().filter_map(|line| hexadecimal(line.strip_prefix("signal:")?.split_once('/')?.1))
}

fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text.split_whitespace().next()?, 16).ok()
}

pub fn kernel_words(pid: u32) -> Vec<(Retainer, Vec<u64>)> {
    let process = Path::new("/proc").join(pid.to_string());
    let read = |path| fs::read_to_string(process.join(path)).unwrap_or_default();
    let descriptors = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
    let sets = descriptors.filter(|it| {
        it.path().read_link().is_ok_and(|to| to.as_os_str() == "anon_inode:[eventpoll]")
    });
    let infos: Vec<_> = sets.map(|it| read(Path::new("fdinfo").join(it.file_name()))).collect();
    vec![
        (
            Retainer::new(RetainerKind::Kernel, "epoll"),
            infos.iter().flat_map(|it| epoll_words(it)).collect(),
        ),
        (
            Retainer::new(RetainerKind::Kernel, "timer"),
            timer_words(&read("timers".into())).collect(),
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_words_are_found_among_the_kernels() {
        let fdinfo =
            "pos:\t0\ntfd:        5 events:       19 data:     55e0c0a012a0  pos:0 ino:1 sdev:e\n";
        assert_eq!(epoll_words(fdinfo).collect::<Vec<_>>(), [0x55e0_c0a0_12a0]);
        let timers = "ID: 0\nsignal: 14/00007f0000001000\nnotify: signal/pid.7\nClockID: 0\n";
        assert_eq!(timer_words(timers).collect::<Vec<_>>(), [0x7f00_0000_1000]);
    }
}
