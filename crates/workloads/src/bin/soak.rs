//! How memory and the file grow over ten minutes. The programs mostly sleep, so all run at once.
//! See docs/recording.md.

use anyhow::{Context, ensure};
use costscope_workloads::{self as workloads, RECORDING_MODES};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const MINUTES: [u64; 3] = [2, 6, 10];

struct Run {
    name: String,
    recorder: Child,
    file: PathBuf,
    /// For each of `MINUTES`, the bytes in the program, the shared memory, the recorder and the
    /// file.
    sizes: Vec<[u64; 4]>,
}

/// The bytes of a process's own pages and page tables, without the code and memory that it shares.
fn private_bytes(pid: &str) -> anyhow::Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let kib = |field| {
        let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
        anyhow::Ok(line.context("a process has ended early")?.trim().parse::<u64>()?)
    };
    Ok(1024 * (kib("RssAnon:")? + kib("VmPTE:")?))
}

impl Run {
    fn measure(&mut self) -> anyhow::Result<()> {
        let pid = self.recorder.id().to_string();
        let program = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"))?;
        let is_arena = |path: &PathBuf| {
            path.read_link().is_ok_and(|it| workloads::text(&it).contains("costscope-arena"))
        };
        let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd"))?.flatten();
        let arena = descriptors.map(|it| it.path()).find(is_arena).context("there is no arena")?;
        self.sizes.push([
            private_bytes(program.trim())?,
            512 * arena.metadata()?.blocks(),
            private_bytes(&pid)?,
            self.file.metadata()?.len(),
        ]);
        Ok(())
    }
}

fn main() -> anyhow::Result<()> {
    let (costscope, directory) = (&workloads::chosen_costscope()?, tempfile::tempdir()?);
    let directory = directory.path();
    let plain = workloads::compile("steady.c", directory)?;
    let hooked =
        workloads::compile_as("hooked", "steady.c", &["-finstrument-functions"], directory)?;
    let mut runs = Vec::new();
    for (kind, arguments) in [("", &[][..]), (", starting threads", &["starts"])] {
        for mode in RECORDING_MODES {
            let file = directory.join(format!("{}.costscope", runs.len()));
            let mut command = Command::new(costscope);
            command.args(mode).args(["-q", "-o"]).arg(&file);
            command.arg(if mode == ["trace"] { &hooked } else { &plain }).args(arguments);
            let recorder = command.stdin(Stdio::piped()).spawn()?;
            runs.push(Run {
                name: format!("`{}`{kind}", mode.join(" ")),
                recorder,
                file,
                sizes: vec![],
            });
        }
    }
    let start = Instant::now();
    for minute in MINUTES {
        std::thread::sleep(Duration::from_secs(60 * minute).saturating_sub(start.elapsed()));
        runs.iter_mut().try_for_each(Run::measure)?;
    }
    println!(
        "| MiB after {MINUTES:?} minutes | Program | Shared | Recorder | File |\n|---|---|---|---|---|"
    );
    for Run { name, mut recorder, sizes, .. } in runs {
        ensure!(recorder.wait()?.success(), "{name} failed");
        let cells = [0, 1, 2, 3].map(|column| {
            let mib = |row: &[u64; 4]| format!("{:.1}", row[column] as f64 / f64::from(1 << 20));
            sizes.iter().map(mib).collect::<Vec<_>>().join(", ")
        });
        println!("| {name} | {} |", cells.join(" | "));
    }
    Ok(())
}
