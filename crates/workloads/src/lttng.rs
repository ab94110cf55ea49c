//! Traces programs with the real LTTng, through a session daemon of our own.

use crate::{output_of, text};
use anyhow::{Context, ensure};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use tempfile::TempDir;

pub const FAST: &str = "liblttng-ust-cyg-profile-fast.so.1";
pub const VERBOSE: &str = "liblttng-ust-cyg-profile.so.1";

/// The user to run LTTng as in place of root, for whom it ignores `LTTNG_HOME` and takes over the
/// whole machine's sockets.
const NOBODY: u32 = 65534;
/// The system daemon's socket. Every traced program registers there too, and nothing turns that
/// off.
const SYSTEM_SOCKET: &str = "/var/run/lttng/client-lttng-sessiond";
/// How long to wait for the daemon. Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

fn command_in(home: &Path, program: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(home).env("LTTNG_HOME", home).env("HOME", home).stdin(Stdio::null());
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

/// A daemon with one session. Dropping it ends the daemon and deletes the trace.
pub struct Session {
    daemon: Child,
    home: TempDir,
}

impl Session {
    /// Records every event of user space, on a channel that waits and so loses nothing.
    pub fn start(contexts: &[&str]) -> anyhow::Result<Self> {
        let session = Self::start_daemon()?;
        session.lttng(&["create", "--output", &text(&session.folder())])?;
        let buffers = ["--subbuf-size=4M", "--num-subbuf=4", "--blocking-timeout=inf"];
        session.lttng(&[&["enable-channel", "--userspace", "calls"][..], &buffers].concat())?;
        for context in contexts {
            session.lttng(&["add-context", "--userspace", "--channel=calls", "--type", context])?;
        }
        session.lttng(&["enable-event", "--userspace", "--channel=calls", "--all"])?;
        session.lttng(&["start"])?;
        Ok(session)
    }

    fn start_daemon() -> anyhow::Result<Self> {
        ensure!(
            !Path::new(SYSTEM_SOCKET).exists(),
            "the system's lttng-sessiond would see the traced programs; stop that service first"
        );
        let home = tempfile::tempdir()?;
        if geteuid().is_root() {
            std::os::unix::fs::chown(&home, Some(NOBODY), Some(NOBODY))?;
        }
        let daemon = command_in(home.path(), "lttng-sessiond")
            .args(["--no-kernel", "--quiet"])
            .spawn()
            .context("cannot run lttng-sessiond; install lttng-tools")?;
        let (mut session, start) = (Self { daemon, home }, Instant::now());
        while let Err(error) = session.lttng(&["list"]) {
            if session.daemon.try_wait()?.is_some() || start.elapsed() > PATIENCE {
                return Err(error.context("lttng-sessiond did not start"));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(session)
    }

    fn lttng(&self, arguments: &[&str]) -> anyhow::Result<String> {
        // Without the flag, the client would start a daemon that nobody ends.
        output_of(command_in(self.home.path(), "lttng").arg("--no-sessiond").args(arguments))
    }

    fn folder(&self) -> PathBuf {
        self.home.path().join("trace")
    }

    /// Runs a program with these libraries preloaded, and gives its output. Any user must be able
    /// to read its files.
    pub fn run(&self, libraries: &[&str], program: &[String]) -> anyhow::Result<String> {
        let mut command = command_in(self.home.path(), &program[0]);
        command.args(&program[1..]).env("LD_PRELOAD", libraries.join(":"));
        // By default, a program that has waited three seconds for the daemon runs untraced.
        command.env("LTTNG_UST_REGISTER_TIMEOUT", PATIENCE.as_millis().to_string());
        output_of(command.env("LTTNG_UST_ALLOW_BLOCKING", "1"))
    }

    /// Waits until every event is written, and gives the trace's folder.
    pub fn stop(&self) -> anyhow::Result<PathBuf> {
        self.lttng(&["stop"])?;
        Ok(self.folder())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SIGTERM lets the daemon end its consumer daemons too. Once it is reaped, its id is not
        // ours.
        if matches!(self.daemon.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&self.daemon), Signal::TERM);
            let _ = self.daemon.wait();
        }
    }
}
