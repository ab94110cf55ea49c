//! The `attach` that `top` runs for a process.

use anyhow::{Context, bail};
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};

const NAME: &str = "top.costscope";

/// Dropping this ends the recording, and waits until the process has been left.
pub struct Recorder {
    child: Child,
    folder: tempfile::TempDir,
    pub messages: Receiver<String>,
}

impl Recorder {
    /// Returns once the process is being recorded.
    pub fn start(pid: u32, options: &[&str]) -> anyhow::Result<Self> {
        let folder = tempfile::Builder::new().prefix("costscope.").tempdir();
        let folder =
            folder.context("cannot make a temporary folder; set TMPDIR to one of your own")?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["attach", &pid.to_string(), "--quiet", "--with-parent"]).args(options);
        command.arg("-o").arg(folder.path().join(NAME)).process_group(0);
        let mut child = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn()?;
        let (lines, (sender, messages)) =
            (child.stderr.take().map(|it| BufReader::new(it).lines()), mpsc::channel());
        std::thread::spawn(move || {
            let mut lines = lines.into_iter().flatten().map_while(Result::ok);
            lines.try_for_each(|it| sender.send(it.trim_start_matches("costscope: ").to_owned()))
        });
        let (recorder, mut said) = (Self { child, folder, messages }, Vec::new());
        for message in &recorder.messages {
            if message.ends_with("until Ctrl-C.") {
                said.iter().for_each(|it: &String| crate::tell(it));
                return Ok(recorder);
            }
            said.push(message);
        }
        bail!("{}", said.join("\n"))
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join(NAME)
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(
            rustix::process::Pid::from_child(&self.child),
            rustix::process::Signal::INT,
        );
        let _ = self.child.wait();
        // What the recording lacks has been on the screen.
        self.messages.iter().filter(|it| !it.starts_with("note: ")).for_each(|it| crate::tell(&it));
    }
}
