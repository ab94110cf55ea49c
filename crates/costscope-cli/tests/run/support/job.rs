//! A child in a process group of its own, which cannot hang the tests or outlive them.

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(90);

#[derive(Clone, Debug, Default)]
pub struct Finished {
    /// As a shell gives it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

pub struct Job {
    child: Child,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
    reaped: bool,
}

fn lines_of(pipe: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
        while pipe.read_until(b'\n', &mut line).is_ok_and(|len| len > 0) {
            let _ = sender.send(String::from_utf8_lossy(&line).into_owned());
            line.clear();
        }
    });
    receiver
}

/// Gives nothing once the pipe is closed.
fn next_line(lines: &Receiver<String>) -> Option<String> {
    let line = lines.recv_timeout(PATIENCE);
    assert_ne!(line, Err(RecvTimeoutError::Timeout), "the command hangs");
    line.ok()
}

/// For a state that nothing announces, such as the content of a file.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

impl Job {
    #[track_caller]
    pub fn start(mut command: Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = match command.process_group(0).spawn() {
            Ok(child) => child,
            Err(error) => panic!("cannot start {:?}: {error}", command.get_program()),
        };
        let stdout = lines_of(child.stdout.take().unwrap());
        let stderr = lines_of(child.stderr.take().unwrap());
        Self { child, stdout, stderr, reaped: false }
    }

    /// Takes the next line of standard output.
    #[track_caller]
    pub fn expect_line(&self, expected: &str) {
        assert_eq!(next_line(&self.stdout).as_deref().map(str::trim_end), Some(expected));
    }

    /// Takes the lines of standard error up to one that has `part`.
    #[track_caller]
    pub fn expect_message(&self, part: &str) {
        let mut seen = String::new();
        while !seen.contains(part) {
            seen += &next_line(&self.stderr).unwrap_or_else(|| panic!("no `{part}` in:\n{seen}"));
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn send(&mut self, input: &str) {
        self.child.stdin.as_ref().unwrap().write_all(input.as_bytes()).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn signal_group(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, holds: impl FnMut() -> bool) {
        wait_until(what, holds);
    }

    /// Closes standard input, and waits until every process has closed the output.
    pub fn finish(mut self) -> Finished {
        drop(self.child.stdin.take());
        let [stdout, stderr] = [&self.stdout, &self.stderr]
            .map(|lines| std::iter::from_fn(|| next_line(lines)).collect());
        let status = self.child.wait().unwrap();
        self.reaped = true;
        let status = status.code().unwrap_or_else(|| 128 + status.signal().unwrap());
        Finished { status, stdout, stderr }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // Until the child is reaped, the group's id cannot be anyone else's.
        if !self.reaped {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}
