//! Waiting for the program, and passing on the signals that were meant for it.
//!
//! A signal sent to the whole process group, as by Ctrl-C, reaches the program by itself. One sent to
//! the recorder alone, as by `kill`, must be passed on. The two look alike, so a *witness* process
//! idles in the group: what it gets too was sent to the group.

#![allow(unsafe_code)]

use super::launch::{fork, open_descriptors};
use costscope_inspect::stop::SEIZING;
use costscope_model::Exit;
use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, c_int};
use rustix::process::{Pid, WaitOptions, waitpid};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// `SIGCHLD`, and all signals that would end the recorder and that a process might send.
fn awaited() -> Vec<c_int> {
    use libc::{SIGABRT, SIGALRM, SIGIO, SIGPROF, SIGPWR, SIGUSR1, SIGUSR2, SIGVTALRM};
    let named = [
        SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGABRT, SIGALRM, SIGIO, SIGPROF, SIGPWR,
        SIGUSR1, SIGUSR2, SIGVTALRM,
    ];
    named.into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX()).collect()
}

pub struct Signals {
    witness: UnixStream,
}

fn set_of(signals: &[c_int]) -> libc::sigset_t {
    // SAFETY: a signal set is plain data, and all zeros is the empty one.
    unsafe {
        let mut set = std::mem::zeroed();
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

/// Takes one of these blocked signals, and gives it with its sender.
fn take(signals: &[c_int], patience: Duration) -> Option<(c_int, i32)> {
    let timeout = libc::timespec {
        tv_sec: patience.as_secs() as i64,
        tv_nsec: patience.subsec_nanos().into(),
    };
    // SAFETY: the arguments are valid, and the kernel fills in or clears the sender.
    unsafe {
        let mut information = std::mem::zeroed();
        let signal = libc::sigtimedwait(&set_of(signals), &mut information, &timeout);
        (signal > 0).then(|| (signal, information.si_pid()))
    }
}

/// Blocks the awaited signals, in this thread and in those that start later.
pub fn block_awaited() {
    let set = set_of(&awaited());
    // SAFETY: the set is valid.
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut()) };
}

/// Leaves the session of the program that has started this recorder, so that what ends the program
/// leaves the recorder time to finish.
pub fn detach() {
    block_awaited();
    let _ = rustix::process::setsid();
}

impl Signals {
    pub fn take_over() -> io::Result<Self> {
        block_awaited();
        let (witness, its_end) = UnixStream::pair()?;
        witness.set_read_timeout(Some(Duration::from_secs(1)))?;
        // The witness gets a short-lived parent, so that the program is the recorder's only child.
        let parent = fork(|| drop(fork(|| act_as_witness(&its_end))))?;
        waitpid(Pid::from_raw(parent), WaitOptions::empty())?;
        Ok(Self { witness })
    }

    fn was_sent_to_group(&self, signal: c_int) -> bool {
        let mut answer = [0];
        let asked = (&self.witness)
            .write_all(&[signal as u8])
            .and_then(|()| (&self.witness).read_exact(&mut answer));
        let to_group = asked.is_ok() && answer == [1];
        if to_group && signal < libc::SIGRTMIN() {
            // `timeout` signals its child and then the group, so a second copy may be waiting here.
            take(&[signal], Duration::ZERO);
        }
        to_group
    }

    pub fn wait_for(&self, pid: i32) -> Exit {
        let awaited = awaited();
        loop {
            let unseized = SEIZING.lock();
            let change = waitpid(Pid::from_raw(pid), WaitOptions::NOHANG | WaitOptions::UNTRACED);
            drop(unseized);
            match change {
                Ok(None) => {}
                Ok(Some((_, status))) if status.stopped() => {
                    stop_with(pid, status.stopping_signal())
                }
                Ok(Some((_, status))) => match status.terminating_signal() {
                    Some(signal) => return Exit::Signal(signal as u8),
                    None => return Exit::Code(status.exit_status().unwrap_or(1) as u8),
                },
                Err(_) => return Exit::Code(1),
            }
            if let Some((signal, sender)) = take(&awaited, Duration::from_secs(60))
                && signal != SIGCHLD
                && !self.was_sent_to_group(signal)
                && sender != pid
            {
                // SAFETY: the child has not been reaped, so the id is still its own.
                unsafe { libc::kill(pid, signal) };
            }
        }
    }
}

/// Waits a moment for a request to stop.
pub fn is_interrupted() -> bool {
    take(&[SIGINT, SIGTERM, SIGHUP, SIGQUIT], Duration::from_millis(1)).is_some()
}

/// A program that suspends itself on Ctrl-Z expects its shell to notice, and the shell watches us.
fn stop_with(pid: i32, signal: Option<c_int>) {
    if let Some(signal @ (libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU)) = signal {
        // SAFETY: these calls stop this process until it is continued, and then continue its own child.
        unsafe {
            libc::raise(signal);
            libc::kill(pid, libc::SIGCONT);
        }
    }
}

/// Answers whether each signal that the recorder names has come here too, until the recorder is gone.
fn act_as_witness(mut recorder: &UnixStream) {
    const PATIENCE: Duration = Duration::from_millis(20);
    // Under the recorder's name, `pkill costscope` would look like a signal to the group.
    let _ = rustix::thread::set_name(c"signal-witness");
    for fd in open_descriptors().into_iter().filter(|&fd| fd != recorder.as_raw_fd()) {
        // SAFETY: this process uses no other descriptor, and ends without dropping their owners.
        unsafe { libc::close(fd) };
    }
    let mut signal = [0];
    while recorder.read_exact(&mut signal).is_ok() {
        let _ = recorder.write_all(&[take(&[signal[0].into()], PATIENCE).is_some().into()]);
    }
}
