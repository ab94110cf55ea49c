//! Runs real programs plain and under each recording mode, and fails if any behaves differently.
//! See docs/recording.md.

use anyhow::{Context, bail, ensure};
use costscope_workloads::{self as workloads, RECORDING_MODES, output_of, text};
use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

/// Each job in `programs/real/jobs.sh`, its exit status, and a process that must be in its
/// recording.
const JOBS: [(&str, i32, &str); 32] = [
    ("redis", 0, "redis-server"),
    ("nginx", 0, "nginx"),
    ("python", 0, "python3"),
    ("perl", 0, "perl"),
    ("ruby", 0, "ruby"),
    ("bash", 124, "timeout"),
    ("lua_with_hooks", 0, "lua"),
    ("luajit", 0, "luajit"),
    ("node", 0, "node"),
    ("java", 0, "java"),
    ("gcc", 0, "cc1plus"),
    ("clang", 0, "ld.lld"),
    ("rustc", 0, "rustc"),
    ("ghc", 0, "Main"),
    ("cargo_test", 0, "rayon_core"),
    ("make", 0, "cc1"),
    ("git", 0, "git"),
    ("sqlite", 1, "sqlite3"),
    ("gdb", 0, "gdb"),
    ("qemu_img", 0, "qemu-img"),
    ("openssl", 0, "openssl"),
    ("xz", 0, "xz"),
    ("zstd", 0, "zstd"),
    ("sort", 0, "sort"),
    ("jq", 0, "jq"),
    ("jemalloc", 0, "python3"),
    ("ordinary_user", 0, "python3"),
    ("cpython_tests", 0, "python3"),
    ("glib_tests", 0, "spawn-multithreaded"),
    ("nix_tests", 0, "test-"),
    ("signal_hook_tests", 0, "iterator-"),
    ("seccompiler_tests", 0, "integration_tests-"),
];

const RECORDING: &str = "out.costscope";

/// A folder with copies of costscope and the programs. Any user can read it, unlike some checkouts.
struct Stage(tempfile::TempDir);

struct Outcome {
    status: Option<i32>,
    /// What the job printed, on both of its streams.
    printed: String,
    /// What costscope said.
    notes: String,
    folder: tempfile::TempDir,
}

fn copy(from: impl AsRef<Path>, to: &Path) -> anyhow::Result<()> {
    output_of(Command::new("cp").arg("-r").arg(from.as_ref()).arg(to)).map(drop)
}

impl Stage {
    fn new(costscope: &Path) -> anyhow::Result<Self> {
        let stage =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir()?;
        copy(costscope, &stage.path().join("costscope"))?;
        copy(workloads::source(""), &stage.path().join("programs"))?;
        Ok(Self(stage))
    }

    fn build_for(&self, job: &str) -> anyhow::Result<()> {
        let built = self.0.path();
        match job {
            "lua_with_hooks" => {
                workloads::lua_with_flags(&["-O1", "-finstrument-functions"], built)?;
            }
            "java" => {
                let source = workloads::source("real/Traps.java");
                output_of(Command::new("javac").arg(source).arg("-d").arg(built))?;
            }
            "rustc" => copy(workloads::package("strsim")?, &built.join("strsim"))?,
            "cargo_test" => {
                let project = built.join("rayon-core");
                copy(workloads::package("rayon-core")?, &project)?;
                let build = ["test", "--lib", "--no-run"];
                output_of(Command::new("cargo").args(build).current_dir(project))?;
            }
            "nix_tests" => self.build_tests("nix", "0.30.1")?,
            "signal_hook_tests" => self.build_tests("signal-hook", "0.3.18")?,
            "seccompiler_tests" => self.build_tests("seccompiler", "0.5.0")?,
            _ => {}
        }
        Ok(())
    }

    /// Fetches a crate that is no dependency of ours, and builds its tests.
    fn build_tests(&self, name: &str, version: &str) -> anyhow::Result<()> {
        let cargo = |folder: &Path, words: &[&str]| {
            output_of(Command::new("cargo").args(words).current_dir(folder))
        };
        let (holder, project) = (tempfile::tempdir()?, self.0.path().join(name));
        cargo(holder.path(), &["init", "--lib", "--vcs=none", "--name=holder"])?;
        cargo(holder.path(), &["add", &format!("{name}@={version}")])?;
        cargo(holder.path(), &["vendor"])?;
        copy(holder.path().join("vendor").join(name), &project)?;
        let lints = "--config=build.rustflags=['--cap-lints=allow']";
        cargo(&project, &[lints, "test", "--tests", "--all-features", "--no-run"]).map(drop)
    }

    /// Runs a job under a recording `mode`, or plain if that is empty.
    fn run(&self, job: &str, mode: &[&str]) -> anyhow::Result<Outcome> {
        const NOBODY: u32 = 65534;
        let (stage, folder) = (self.0.path(), tempfile::tempdir()?);
        // A hang ends the whole process group.
        let mut command = Command::new("timeout");
        command.args(["--signal=KILL", "900"]);
        if job == "ordinary_user" && rustix::process::geteuid().is_root() {
            std::os::unix::fs::chown(&folder, Some(NOBODY), Some(NOBODY))?;
            command.args(["setpriv", "--clear-groups"]);
            command.args([format!("--reuid={NOBODY}"), format!("--regid={NOBODY}")]);
        }
        if !mode.is_empty() {
            command.arg(stage.join("costscope")).args(mode).args(["-q", "-o", RECORDING, "--"]);
        }
        command.arg("bash").arg(stage.join("programs/real/jobs.sh")).arg(job);
        // With pipes, a server that a failed job has left behind would hold up the run.
        let [printed, notes] = ["printed", "notes"].map(|name| stage.join(name));
        command.stdin(Stdio::null()).stdout(File::create(&printed)?).stderr(File::create(&notes)?);
        let status = command.env("BUILT", stage).current_dir(&folder).status()?.code();
        let read = |path| anyhow::Ok(String::from_utf8_lossy(&std::fs::read(path)?).into_owned());
        Ok(Outcome { status, printed: read(printed)?, notes: read(notes)?, folder })
    }
}

fn compare(plain: &Outcome, recorded: &Outcome, process: &str) -> anyhow::Result<()> {
    let Outcome { status, printed, folder, .. } = recorded;
    ensure!(*status == plain.status, "it ended with {status:?}, after printing:\n{printed}");
    if *printed != plain.printed {
        let lines = printed.lines().zip(plain.printed.lines());
        let rest: Vec<_> = lines.skip_while(|(ours, theirs)| ours == theirs).take(5).collect();
        bail!("it printed something else; these lines are (recorded, plain):\n{rest:#?}");
    }
    let profile = costscope_formats::recording::read(File::open(folder.path().join(RECORDING))?)?;
    ensure!(profile.exit.is_some(), "the recording is partial");
    let is_damaged = profile.notes().iter().any(|note| note.contains("wrote over memory"));
    ensure!(!is_damaged, "the recorder found impossible values in the shared memory");
    let is_recorded = profile.processes.iter().any(|it| it.name().starts_with(process));
    ensure!(is_recorded, "{process} is not in the recording");
    Ok(())
}

fn main() -> anyhow::Result<()> {
    let chosen: Vec<_> = std::env::args().skip(1).collect();
    let names = JOBS.map(|(name, ..)| name);
    let is_known = |name: &String| names.contains(&&**name);
    ensure!(chosen.iter().all(is_known), "usage: unnoticed [{}]...", names.join(" | "));
    let costscope = workloads::chosen_costscope()?;
    let (stage, mut differences, mut tests) = (Stage::new(&costscope)?, 0, 0);
    for (job, status, process) in JOBS {
        if !chosen.is_empty() && !chosen.iter().any(|name| name == job) {
            continue;
        }
        stage.build_for(job).with_context(|| format!("cannot prepare {job}"))?;
        let plain = stage.run(job, &[])?;
        ensure!(
            plain.status == Some(status) && !plain.printed.is_empty(),
            "{job} fails by itself; docs/recording.md lists the packages that it needs:\n{}",
            plain.printed
        );
        tests += plain
            .printed
            .lines()
            .filter(|line| line.starts_with("test ") && line.ends_with(" ok"))
            .count();
        for mode in RECORDING_MODES {
            let start = std::time::Instant::now();
            let recorded = stage.run(job, mode)?;
            print!("{job:15} {:16} {:5.1} s  ", mode.join(" "), start.elapsed().as_secs_f64());
            match compare(&plain, &recorded, process) {
                Ok(()) => print!("same\n{}", recorded.notes),
                Err(why) => {
                    differences += 1;
                    let folder = text(&recorded.folder.keep());
                    println!("DIFFERENT: {why}\n{}Its files are in {folder}", recorded.notes);
                }
            }
        }
    }
    println!("{tests} tests of other projects passed in the plain runs, and were compared.");
    ensure!(differences == 0, "{differences} runs differed from the plain one");
    Ok(())
}
