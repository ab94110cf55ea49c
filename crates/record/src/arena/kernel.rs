//! What an older kernel lacks.

use costscope_model::{Caveat, CaveatKind};
use rustix::io::Errno;
use rustix::mm::{Advice, madvise};

/// The first kernel whose CPU timers wait for a thread to leave its system call.
const LEAST_FOR_TICKS: Version = Version(5, 9);

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
struct Version(u32, u32);

impl Version {
    fn parse(release: &str) -> Option<Self> {
        let mut numbers = release.split(|letter: char| !letter.is_ascii_digit()).map(str::parse);
        Some(Self(numbers.next()?.ok()?, numbers.next()?.ok()?))
    }

    fn running() -> Self {
        Self::parse(&release()).unwrap_or(LEAST_FOR_TICKS)
    }
}

impl std::fmt::Display for Version {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}.{}", self.0, self.1)
    }
}

fn release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

/// Whether no tick can cut a system call short. A distribution may have brought that to an older kernel.
pub fn has_safe_ticks() -> bool {
    let says_so = |path: String| {
        let config = std::fs::read_to_string(path).unwrap_or_default();
        config.lines().any(|line| line == "CONFIG_POSIX_CPU_TIMERS_TASK_WORK=y")
    };
    let configs =
        [format!("/boot/config-{}", release()), format!("/lib/modules/{}/config", release())];
    Version::running() >= LEAST_FOR_TICKS || configs.into_iter().any(says_so)
}

/// Whether the kernel has `MADV_WIPEONFORK`, by which the runtime tells a child from its parent.
#[allow(unsafe_code)]
pub fn can_wipe_on_fork() -> bool {
    memmap2::MmapMut::map_anon(1).map_or(true, |mut page| {
        // SAFETY: the page is ours, and is never read.
        unsafe {
            madvise(page.as_mut_ptr().cast(), 1, Advice::LinuxWipeOnFork) != Err(Errno::INVAL)
        }
    })
}

pub fn no_ticks() -> Caveat {
    CaveatKind::NoTimer.says(format!(
        "Time is not sampled. On Linux {} a tick could cut a system call short; that needs {LEAST_FOR_TICKS} or later.",
        Version::running()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_has_its_first_two_numbers() {
        let all = ["4.18.0-553.el8_10.x86_64", "5.10.0-34-amd64", "6.1-rc1"].map(Version::parse);
        assert_eq!(all, [Version(4, 18), Version(5, 10), Version(6, 1)].map(Some));
        assert!(Version(4, 18) < LEAST_FOR_TICKS && Version(5, 10) > LEAST_FOR_TICKS);
    }
}
