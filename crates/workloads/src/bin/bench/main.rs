//! Prints what costscope and its peers cost, as ratios to the plain run. See docs/performance.md.

mod attach;
mod ghc;
mod heap;
mod inspect;
mod machine;
mod scopes;
mod shares;
mod sim;
mod start;
mod tasks;
mod trace;

use anyhow::{Context, ensure};
use costscope_workloads::{self as workloads, Words};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;
use wait4::Wait4;

/// Each round runs the plain program and the profiled one back to back, so that both meet the same noise.
const ROUNDS: usize = 21;
/// For runs of several seconds.
const LONG_ROUNDS: usize = 5;

#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    /// The peak resident memory of the largest process.
    peak_mib: f64,
    succeeded: bool,
}

/// Measures one run, in a folder of its own, since some peers leave gigabytes behind.
fn try_measure(tool: &[&str], program: &[String]) -> anyhow::Result<Cost> {
    let directory = tempfile::tempdir()?;
    let words: Vec<_> = tool.iter().copied().chain(program.iter().map(String::as_str)).collect();
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).current_dir(&directory).stdout(Stdio::null()).stderr(Stdio::null());
    let start = Instant::now();
    let used = command
        .spawn()
        .with_context(|| format!("cannot run {}; install it, or pass --no-peers", words[0]))?
        .wait4()?;
    Ok(Cost {
        succeeded: used.status.success(),
        seconds: start.elapsed().as_secs_f64(),
        peak_mib: used.rusage.maxrss as f64 / f64::from(1 << 20),
    })
}

fn measure(tool: &[&str], program: &[String]) -> anyhow::Result<Cost> {
    let cost = try_measure(tool, program)?;
    ensure!(cost.succeeded, "{tool:?} {program:?} failed");
    Ok(cost)
}

/// A peer's time over the plain run's. Peers take many seconds, so they run once. One that fails
/// has cost at least its time so far.
fn peer_ratio(tool: &[&str], program: &[String]) -> anyhow::Result<String> {
    let (plain, cost) = (plain_seconds(program)?, try_measure(tool, program)?);
    Ok(format!("{:.1}{}", cost.seconds / plain, if cost.succeeded { "" } else { ", then failed" }))
}

fn plain_seconds(program: &[String]) -> anyhow::Result<f64> {
    Ok(rounds(3, &[], program, |first, second| (first + second) / 2.0)?[1])
}

/// The least, the median and the greatest of some figures.
fn spread(figures: impl IntoIterator<Item = f64>) -> [f64; 3] {
    let mut figures: Vec<_> = figures.into_iter().collect();
    figures.sort_by(f64::total_cmp);
    [0, figures.len() / 2, figures.len() - 1].map(|index| figures[index])
}

fn median_and_range(figures: impl IntoIterator<Item = f64>) -> String {
    let [least, median, greatest] = spread(figures);
    format!("{median:.2} ({least:.2} to {greatest:.2})")
}

/// The spread of `compare(plain, profiled)`.
fn rounds(
    count: usize,
    tool: &[&str],
    program: &[String],
    compare: fn(f64, f64) -> f64,
) -> anyhow::Result<[f64; 3]> {
    let round = |_| Ok(compare(measure(&[], program)?.seconds, measure(tool, program)?.seconds));
    Ok(spread((0..count).map(round).collect::<anyhow::Result<Vec<_>>>()?))
}

fn ratio(count: usize, tool: &[&str], program: &[String]) -> anyhow::Result<String> {
    Ok(median_and_range(rounds(count, tool, program, |plain, profiled| profiled / plain)?))
}

fn print_ratios(
    costscope: &str,
    programs: &[(&str, Words)],
    short: &[(&str, Words)],
    with_peers: bool,
) -> anyhow::Result<()> {
    let ours: [(&str, &[&str]); 2] = [
        ("costscope run", &[costscope, "run"]),
        ("costscope run --light", &[costscope, "run", "--light"]),
    ];
    let peers: [(&str, &[&str]); 5] = [
        ("perf record", &["perf", "record", "--no-bpf-event"]),
        (
            "perf record --call-graph dwarf",
            &["perf", "record", "--no-bpf-event", "--call-graph", "dwarf"],
        ),
        ("uftrace -P .", &["uftrace", "record", "-P", "."]),
        ("callgrind", &["valgrind", "--tool=callgrind"]),
        ("heaptrack", &["heaptrack"]),
    ];
    let print_row = |name: &str,
                     programs: &[(&str, Words)],
                     cell: &dyn Fn(&[String]) -> anyhow::Result<String>| {
        let cells = programs
            .iter()
            .map(|(_, program)| cell(program))
            .collect::<anyhow::Result<Vec<_>>>()?;
        println!("| {name} | {} |", cells.join(" | "));
        anyhow::Ok(())
    };
    let names: Vec<_> = programs.iter().map(|&(name, _)| name).collect();
    println!(
        "| Wall time over the plain run | {} |\n|---{}|",
        names.join(" | "),
        "|---".repeat(names.len())
    );
    print_row("plain, in seconds", programs, &|program| {
        Ok(format!("{:.2}", plain_seconds(program)?))
    })?;
    for (name, tool) in ours {
        print_row(name, programs, &|program| ratio(LONG_ROUNDS, tool, program))?;
    }
    peers
        .into_iter()
        .filter(|_| with_peers)
        .try_for_each(|(name, tool)| print_row(name, short, &|program| peer_ratio(tool, program)))
}

/// Lua, running its script several times over.
fn repeated(lua: &[String], repeats: u32, directory: &Path) -> anyhow::Result<Words> {
    let script = directory.join("repeat.lua");
    std::fs::write(
        &script,
        format!("for _ = 1, {repeats} do dofile([==[{}]==]) collectgarbage() end", lua[1]),
    )?;
    Ok(vec![lua[0].clone(), workloads::text(&script)])
}

fn print_memory(costscope: &str, programs: &[(&str, Words)]) -> anyhow::Result<()> {
    println!("\n| Peak MiB of the largest process | Plain | Profiled |\n|---|---|---|");
    for (name, program) in programs {
        // `time` runs under the recorder, so its figure leaves the recorder out.
        let peak = |tool: &[&str]| -> anyhow::Result<f64> {
            let report = tempfile::NamedTempFile::new()?;
            let time = ["time", "-f", "%M", "-o", &workloads::text(report.path())];
            measure(&[tool, &time].concat(), program)?;
            Ok(std::fs::read_to_string(report.path())?.trim().parse::<f64>()? / 1024.0)
        };
        println!("| {name} | {:.0} | {:.0} |", peak(&[])?, peak(&[costscope, "run"])?);
    }
    Ok(())
}

fn main() -> anyhow::Result<()> {
    ensure!(!cfg!(debug_assertions), "run the benchmark with --release");
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let has = |flag: &str| arguments.iter().any(|argument| argument == flag);
    const PARTS: &str = "--heap | --holders | --rss | --inspect | --sample | --attach | --trace | --patched | --scopes | --sim | --tasks | --ghc | --shares | --start";
    let is_known = |flag: &String| flag == "--no-peers" || PARTS.split(" | ").any(|it| it == flag);
    ensure!(arguments.iter().all(is_known), "usage: bench [{PARTS}] [--no-peers]");
    let (directory, with_peers) = (tempfile::tempdir()?, !has("--no-peers"));
    let built =
        |name| anyhow::Ok(workloads::workspace_program(name)?.to_string_lossy().into_owned());
    let costscope = built("costscope")?;
    if has("--holders") {
        return heap::print_holders(&costscope, directory.path());
    } else if has("--inspect") {
        return inspect::print(&costscope, directory.path(), with_peers);
    } else if has("--attach") {
        return attach::print(&costscope, directory.path());
    } else if has("--rss") {
        return heap::print_rss(&costscope, directory.path());
    } else if has("--heap") {
        heap::print_churn(&costscope, directory.path(), with_peers)?;
        return heap::print_walks(&costscope, directory.path());
    }
    if has("--patched") {
        return trace::print_patched(&costscope, directory.path(), with_peers);
    }
    if has("--trace") {
        return trace::print(&costscope, directory.path(), with_peers);
    }
    if has("--sim") {
        machine::print()?;
        return sim::print(&costscope, directory.path());
    }
    if has("--ghc") {
        return ghc::print(&costscope, directory.path());
    }
    if has("--tasks") {
        return tasks::print(&costscope, &built("spark-jobs")?, directory.path());
    }
    if has("--scopes") {
        return scopes::print(&costscope, &built("scope-loop")?, directory.path());
    }
    if has("--start") {
        return start::print(&costscope, directory.path());
    }
    let (lua, sqlite) = (workloads::lua(directory.path())?, workloads::sqlite(directory.path())?);
    let (rust, cpp) = (vec![built("access-log")?], workloads::cpp(directory.path())?);
    // The sizes make each workload run for two seconds or more.
    let sized = |program: &Words, size: u32| [&program[..], &[size.to_string()]].concat();
    let programs = [
        ("Lua", repeated(&lua, 8, directory.path())?),
        ("SQLite", sized(&sqlite, 700_000)),
        ("Rust", sized(&rust, 1_200_000)),
        ("C++", sized(&cpp, 900_000)),
    ];
    // Some peers would need minutes and tens of gigabytes for those.
    let short = [("Lua", lua), ("SQLite", sqlite), ("Rust", rust), ("C++", cpp)];
    if has("--shares") {
        let run = [&*costscope, "run", "--sample"];
        return shares::print(
            &run[..2 + usize::from(has("--sample"))],
            &programs,
            directory.path(),
        );
    } else if has("--sample") {
        return attach::print_sampling(&costscope, &programs, directory.path());
    }
    print_ratios(&costscope, &programs, &short, with_peers)?;

    let gxx =
        ["c++", "-O2", "-std=c++17", "-c", &workloads::source("ledger.cpp")].map(String::from);
    println!(
        "\nCompiling the C++ workload, over the plain run: {}",
        ratio(LONG_ROUNDS, &[&costscope, "run"], &gxx)?
    );
    let library = workloads::text(&workloads::package("regex-syntax")?.join("src/lib.rs"));
    let rustc = [
        &workloads::rust_tool("rustc")?,
        "--edition=2021",
        "--crate-type=lib",
        "--emit=metadata",
        &library,
    ];
    let compilers = [("g++", gxx.to_vec()), ("rustc", rustc.map(String::from).to_vec())];
    print_memory(&costscope, &[&programs[..], &compilers].concat())
}
