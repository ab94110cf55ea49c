//! What sampling costs, how long attaching pauses a process, and whether servers bear it.

use crate::{median_and_range, ratio};
use anyhow::Context;
use costscope_workloads::servers::{SERVERS, pause_ms};
use costscope_workloads::{self as workloads, Words, output_of, text};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

const ROUNDS: usize = 11;

/// The share of the ticks whose stacks reach their thread's start.
fn whole_percent(costscope: &str, program: &[String], file: &str) -> anyhow::Result<f64> {
    output_of(Command::new(costscope).args(["run", "--sample", "-o", file]).args(program))?;
    let folded = output_of(Command::new(costscope).args(["export", file, "--to", "folded"]))?;
    let sum = |is_counted: fn(&str) -> bool| {
        let stacks = folded.lines().filter_map(|it| it.rsplit_once(' '));
        stacks.filter(|it| is_counted(it.0)).filter_map(|it| it.1.parse::<f64>().ok()).sum::<f64>()
    };
    Ok(100.0 * sum(|it| !it.contains("[incomplete]")) / sum(|_| true))
}

pub fn print_sampling(
    costscope: &str,
    programs: &[(&str, Words)],
    directory: &Path,
) -> anyhow::Result<()> {
    let perf = ["perf", "record", "--no-bpf-event", "-F", "1000", "--call-graph", "dwarf"];
    println!("| Wall time over the plain run | `run --sample` | `perf` | Whole stacks |");
    println!("|---|---|---|---|");
    for (name, program) in programs {
        println!(
            "| {name} | {} | {} | {:.1}% |",
            ratio(ROUNDS, &[costscope, "run", "--sample"], program)?,
            ratio(ROUNDS, &perf, program)?,
            whole_percent(costscope, program, &text(&directory.join("samples")))?
        );
    }
    Ok(())
}

/// Each program waits for its input meanwhile.
fn print_pauses(costscope: &str, directory: &Path) -> anyhow::Result<()> {
    let (cargo, rustc) = (workloads::cargo()?, workloads::rust_tool("rustc")?);
    println!("| Program | Functions patched | Pause, ms |\n|---|---|---|");
    for (name, words) in [
        ("gdb", &["gdb", "-q", "-nx"][..]),
        ("cargo", &[&cargo, "--config", "/dev/stdin", "version"]),
        ("rustc", &[&rustc, "-"]),
    ] {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(directory).stdin(Stdio::piped());
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        std::thread::sleep(Duration::from_secs(1));
        let attach = |_| {
            let mut command = Command::new(costscope);
            command.args(["attach", &child.id().to_string(), "--count", "-d", "0", "-o", "out"]);
            Ok(String::from_utf8(command.current_dir(directory).output()?.stderr)?)
        };
        let said = (0..ROUNDS).map(attach).collect::<anyhow::Result<Vec<_>>>();
        child.kill().and_then(|()| child.wait())?;
        let said = said?;
        let patched = said[0].lines().find_map(|it| it.split_once(" functions patched"));
        let pauses = said.iter().map(|it| pause_ms(it).with_context(|| it.clone()));
        let pauses = median_and_range(pauses.collect::<anyhow::Result<Vec<_>>>()?);
        println!("| {name} | {} | {pauses} |", patched.unwrap_or_default().0.trim());
    }
    Ok(())
}

pub fn print(costscope: &str, directory: &Path) -> anyhow::Result<()> {
    print_pauses(costscope, directory)?;
    println!("\n| 1,000 attaches to | Killed | Requests | Pause, ms |\n|---|---|---|---|");
    for (name, start) in SERVERS {
        let directory = tempfile::tempdir()?;
        let soaked = start(directory.path())?.soak(costscope.as_ref(), 1000)?;
        let pauses = median_and_range(soaked.pauses);
        println!("| {name} | {} | {} | {pauses} |", soaked.kills, soaked.requests);
    }
    Ok(())
}
