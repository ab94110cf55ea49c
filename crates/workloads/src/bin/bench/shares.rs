//! Whether our own overhead bends the shares of time: each of the hottest functions, beside `perf` on the plain run.

use anyhow::Context;
use costscope_model::naming;
use costscope_workloads::{Words, output_of, text};
use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

const RUNS: usize = 5;
const KERNEL_DIGITS: usize = 16;
const HOTTEST: usize = 10;

type Shares = BTreeMap<String, f64>;

/// One name for each of glibc's functions. They have several, and each tool picks its own.
fn canonical(label: &str) -> String {
    let name = label.trim_start_matches('_').trim_start_matches("GI_").trim_start_matches('_');
    let variants = ["_avx", "_sse", "_evex", "_erms"].into_iter().filter_map(|it| name.find(it));
    match name[..variants.min().unwrap_or(name.len())].trim_start_matches("libc_") {
        "cfree" => "free",
        "memmove" => "memcpy",
        "bcmp" => "memcmp",
        other => other,
    }
    .into()
}

/// Adds `perf`'s samples of one run. As in costscope, time in the kernel goes to the function that
/// entered it.
fn add_perfs(shares: &mut Shares, program: &[String], file: &str) -> anyhow::Result<()> {
    let record = ["record", "-q", "--no-bpf-event", "-g", "-e", "cpu-clock", "-o", file];
    output_of(Command::new("perf").args(record).args(program))?;
    let script = ["script", "--no-demangle", "--no-inline", "-F", "ip,sym", "-i", file];
    for sample in output_of(Command::new("perf").args(script))?.split("\n\n") {
        let mut frames = sample.lines().filter_map(|line| line.trim().split_once(' '));
        if let Some((_, symbol)) = frames.find(|(address, _)| address.len() < KERNEL_DIGITS) {
            *shares.entry(canonical(&naming::label(symbol))).or_default() += 1.0;
        }
    }
    Ok(())
}

fn add_ours(
    shares: &mut Shares,
    run: &[&str],
    program: &[String],
    file: &str,
) -> anyhow::Result<()> {
    output_of(Command::new(run[0]).args(&run[1..]).args(["-o", file]).args(program))?;
    let report = output_of(Command::new(run[0]).args(["report", "--json", file]))?;
    let report: serde_json::Value = serde_json::from_str(&report)?;
    for function in report["functions"].as_array().context("the report has no functions")? {
        let label = canonical(function["label"].as_str().unwrap_or_default());
        *shares.entry(label).or_default() +=
            function["individual"]["ticks"].as_f64().unwrap_or(0.0);
    }
    Ok(())
}

/// `run` is the command that records.
pub fn print(run: &[&str], programs: &[(&str, Words)], directory: &Path) -> anyhow::Result<()> {
    let [data, file] = ["perf.data", "shares.costscope"].map(|it| text(&directory.join(it)));
    println!("| Workload | `perf` | Ours | Difference | Function |\n|---|---|---|---|---|");
    for (name, program) in programs {
        let [mut perfs, mut ours] = [Shares::new(), Shares::new()];
        for _ in 0..RUNS {
            add_perfs(&mut perfs, program, &data)?;
            add_ours(&mut ours, run, program, &file)?;
        }
        for shares in [&mut perfs, &mut ours] {
            let total: f64 = shares.values().sum();
            shares.values_mut().for_each(|share| *share *= 100.0 / total);
        }
        let mut hottest: Vec<_> = perfs.into_iter().collect();
        hottest.sort_by(|one, other| other.1.total_cmp(&one.1));
        for (label, theirs) in hottest.into_iter().take(HOTTEST) {
            let own = ours.get(&label).copied().unwrap_or(0.0);
            println!("| {name} | {theirs:.1} | {own:.1} | {:+.1} | {label:.70} |", own - theirs);
        }
    }
    Ok(())
}
