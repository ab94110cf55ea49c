//! Builds the programs in `tests/programs`, and runs them with and without the profiler.

pub mod annotated;
mod attaching;
pub mod bands;
mod heap;
pub mod inspection;
mod job;
pub mod json;
mod known;
pub mod modes;
mod recording;
pub mod resident;
mod samples;
pub mod spare;
pub mod tasks;
pub mod trace;
pub mod transcript;

pub use job::{Finished, Job, wait_until};
pub use recording::Recording;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

/// The binary under test. `TEST_COSTSCOPE` gives the absolute path of another, such as a release build.
pub fn binary() -> &'static str {
    static CHOSEN: OnceLock<Option<String>> = OnceLock::new();
    let chosen = CHOSEN.get_or_init(|| std::env::var("TEST_COSTSCOPE").ok());
    chosen.as_deref().unwrap_or(env!("CARGO_BIN_EXE_costscope"))
}

pub const RECORDING: &str = "out.costscope";

pub fn source_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(name)
}

/// Profiles one scenario of a program, and checks that it behaves as it does when run plain.
#[track_caller]
pub fn scenario(source: &str, name: &str) -> Recording {
    let sandbox = Sandbox::new();
    let recording = sandbox.profile(&[], &[&sandbox.build(source, &[]), name]);
    assert_eq!(recording.run.status, 0, "{:?}", recording.run);
    recording
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is missing from:\n{text}");
    }
}

/// A temporary folder that commands run in.
pub struct Sandbox(tempfile::TempDir);

impl Sandbox {
    pub fn new() -> Self {
        // Whatever the umask: `preload-path` avoids a folder that the group can change.
        let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o755);
        Self(tempfile::Builder::new().permissions(permissions).tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(words[0]);
        // A recording that cannot be written where it was asked for goes to TMPDIR.
        command.args(&words[1..]).current_dir(&self.0).env("TMPDIR", self.0.path());
        command
    }

    #[track_caller]
    pub fn run(&self, words: &[&str]) -> Finished {
        Job::start(self.command(words)).finish()
    }

    /// Runs a command that must succeed, and gives its standard output.
    #[track_caller]
    pub fn output_of(&self, words: &[&str]) -> String {
        let finished = self.run(words);
        assert_eq!(finished.status, 0, "{words:?} failed:\n{}", finished.stderr);
        finished.stdout
    }

    /// Gives the command that runs the program. `TEST_CC`, `TEST_CXX` and `TEST_RUSTC` choose
    /// the compilers.
    #[track_caller]
    pub fn build(&self, source: &str, flags: &[&str]) -> String {
        self.build_as(source.split('.').next().unwrap(), source, flags)
    }

    #[track_caller]
    pub fn build_as(&self, output: &str, source: &str, flags: &[&str]) -> String {
        let (variable, usual) = match source.rsplit('.').next() {
            Some("rs") => ("TEST_RUSTC", "rustc"),
            Some("cpp") => ("TEST_CXX", "c++"),
            _ => ("TEST_CC", "cc"),
        };
        self.build_with(&std::env::var(variable).unwrap_or(usual.into()), output, source, flags)
    }

    #[track_caller]
    pub fn build_with(&self, compiler: &str, output: &str, source: &str, flags: &[&str]) -> String {
        // Without built-ins and sibling calls, each call in the source is a call in the program.
        let native = ["-O2", "-g", "-pthread", "-fno-builtin", "-fno-optimize-sibling-calls"];
        let language: &[&str] = match source.rsplit('.').next() {
            Some("rs") => &["-Copt-level=2", "-Cdebuginfo=2", "--edition=2021"],
            Some("cpp") => &[&native[..], &["-std=c++17", "-ldl"]].concat(),
            _ => &[&native[..], &["-ldl", "-lrt"]].concat(),
        };
        let path = source_path(source);
        let start = [compiler, path.to_str().unwrap(), "-o", output];
        self.output_of(&[&start, language, flags].concat());
        format!("./{output}")
    }

    #[track_caller]
    pub fn costscope(&self, arguments: &[&str]) -> Finished {
        self.run(&[&[binary()], arguments].concat())
    }

    #[track_caller]
    pub fn report(&self, options: &[&str]) -> String {
        self.output_of(&[&[binary(), "report", RECORDING], options].concat())
    }

    #[track_caller]
    pub fn why(&self, options: &[&str]) -> Finished {
        let finished = self.costscope(&[&["why", RECORDING], options].concat());
        assert_eq!(finished.status, 0, "{finished:?}");
        finished
    }

    #[track_caller]
    pub fn export(&self, format: &str, options: &[&str]) -> String {
        self.output_of(&[&[binary(), "export", RECORDING, "--to", format], options].concat())
    }

    /// The names of the processes that run a program in the sandbox, as keepers and snapshots do.
    pub fn processes(&self) -> Vec<String> {
        let folder = self.path("").canonicalize().unwrap();
        let all = std::fs::read_dir("/proc").unwrap().filter_map(|entry| Some(entry.ok()?.path()));
        all.filter(|path| path.join("exe").read_link().is_ok_and(|it| it.starts_with(&folder)))
            .filter_map(|path| std::fs::read_to_string(path.join("comm")).ok())
            .collect()
    }

    pub fn start_recording(&self, options: &[&str], command: &[&str]) -> Job {
        Job::start(self.command(&recorder(options, command)))
    }

    #[track_caller]
    pub fn finish_recording(&self, job: Job) -> Recording {
        let run = job.finish();
        Recording::read(&self.path(RECORDING), run)
    }

    /// Records a program whose output may differ from run to run.
    #[track_caller]
    pub fn record(&self, options: &[&str], command: &[&str]) -> Recording {
        self.finish_recording(self.start_recording(options, command))
    }

    /// Records a program, and checks that its output and status are those of a plain run.
    #[track_caller]
    pub fn profile(&self, options: &[&str], command: &[&str]) -> Recording {
        self.profile_through(&[], options, command)
    }

    /// As `profile`, with both runs started by a `launcher` that sets up what they inherit.
    #[track_caller]
    pub fn profile_through(
        &self,
        launcher: &[&str],
        options: &[&str],
        command: &[&str],
    ) -> Recording {
        let plain = self.run(&[launcher, command].concat());
        let run = self.run(&[launcher, &recorder(options, command)].concat());
        assert_eq!(run.status, plain.status, "{command:?} ended differently:\n{}", run.stderr);
        assert_eq!(run.stdout, plain.stdout, "{command:?} printed differently:\n{}", run.stderr);
        let recording = Recording::read(&self.path(RECORDING), run);
        assert_eq!(recording.profile.exit.map(|exit| exit.status().into()), Some(plain.status));
        recording
    }
}

fn recorder<'a>(options: &[&'a str], command: &[&'a str]) -> Vec<&'a str> {
    [&[binary(), "run", "-o", RECORDING], options, &["--"], command].concat()
}
