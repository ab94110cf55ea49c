//! What recording and reading a function trace cost, beside the floor, LTTng and uftrace.

use crate::{measure, median_and_range, spread};
use anyhow::Context;
use costscope_workloads::{self as workloads, Words, lttng, output_of, text};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

const PEER_ROUNDS: usize = 3;
const HOOKS: &str = "-finstrument-functions";

struct Run {
    seconds: f64,
    bytes_written: u64,
}

fn bytes_under(path: &Path) -> anyhow::Result<u64> {
    if !path.is_dir() {
        return Ok(path.metadata()?.len());
    }
    path.read_dir()?.map(|entry| bytes_under(&entry?.path())).sum()
}

/// Runs a tool whose last word is to be followed by the path that it writes to.
fn record(tool: &[&str], output: &Path, program: &[String]) -> anyhow::Result<f64> {
    let (last, first) = tool.split_last().context("there is no tool")?;
    Ok(measure(&[first, &[&format!("{last}{}", output.display())]].concat(), program)?.seconds)
}

fn run_tool(tool: &[&str], program: &[String]) -> anyhow::Result<Run> {
    let folder = tempfile::tempdir()?;
    let seconds = record(tool, &folder.path().join("trace"), program)?;
    Ok(Run { seconds, bytes_written: bytes_under(folder.path())? })
}

/// Times a run under LTTng. Setting up the daemon and the session is not counted, but waiting for
/// the last events is.
fn run_lttng(library: &str, program: &[String]) -> anyhow::Result<Run> {
    let session = lttng::Session::start(&["vpid", "vtid"])?;
    let start = Instant::now();
    session.run(&[library], program)?;
    let folder = session.stop()?;
    Ok(Run { seconds: start.elapsed().as_secs_f64(), bytes_written: bytes_under(&folder)? })
}

struct Bench<'a> {
    costscope: &'a str,
    directory: &'a Path,
    with_peers: bool,
}

const UFTRACE: [&str; 5] = ["uftrace", "record", "--no-libcall", "--no-event", "--data="];

impl Bench<'_> {
    fn floor_library(&self, name: &str, flags: &[&str]) -> anyhow::Result<String> {
        let flags = [&["-shared", "-fPIC"], flags].concat();
        workloads::compile_as(name, "floor.c", &flags, self.directory)
    }

    /// How many events a program makes, as counted by hooks that share nothing with any of the
    /// tracers.
    fn events(&self, program: &[String]) -> anyhow::Result<f64> {
        let counter = self.floor_library("count.so", &["-DCOUNT"])?;
        let mut command = Command::new(&program[0]);
        let output = output_of(command.args(&program[1..]).env("LD_PRELOAD", counter))?;
        Ok(output.lines().last().context("nothing was counted")?.parse()?)
    }

    fn print_recording(&self, title: &str, program: &[String]) -> anyhow::Result<()> {
        let events = self.events(program)?;
        let floor = format!("LD_PRELOAD={}", self.floor_library("floor.so", &[])?);
        let floor = ["env", &floor];
        println!(
            "\n| {title}, {:.1} million events | Seconds | Over the floor | Bytes an event |",
            events / 1e6
        );
        println!("|---|---|---|---|");
        let print_row = |name: &str, count: usize, run: &dyn Fn() -> anyhow::Result<Run>| {
            let pair = |_| Ok((measure(&floor, program)?.seconds, run()?));
            let pairs = (0..count).map(pair).collect::<anyhow::Result<Vec<_>>>()?;
            let seconds = spread(pairs.iter().map(|(_, run)| run.seconds))[1];
            let ratio = median_and_range(pairs.iter().map(|(floor, run)| run.seconds / floor));
            let bytes = match spread(pairs.iter().map(|(_, run)| run.bytes_written as f64))[1] {
                0.0 => "-".to_owned(),
                bytes => format!("{:.2}", bytes / events),
            };
            println!("| {name} | {seconds:.2} | {ratio} | {bytes} |");
            anyhow::Ok(())
        };

        // The floor beside itself shows how much of the range is the machine's noise.
        for (name, tool) in [("plain, with empty hooks", &[][..]), ("the floor", &floor)] {
            let run = || Ok(Run { seconds: measure(tool, program)?.seconds, bytes_written: 0 });
            print_row(name, crate::ROUNDS, &run)?;
        }
        let library = output_of(Command::new(self.costscope).args(["preload-path", "fast"]))?;
        let preload = format!("LD_PRELOAD={}", library.trim_end());
        let ours: [(&str, &[&str]); 3] = [
            ("`costscope trace`", &[self.costscope, "trace", "-q", "--output="]),
            (
                "`costscope trace --call-sites`",
                &[self.costscope, "trace", "-q", "--call-sites", "--output="],
            ),
            ("costscope preloaded, fast", &["env", &preload, "COSTSCOPE_OUTPUT="]),
        ];
        for (name, tool) in ours {
            print_row(name, crate::ROUNDS, &|| run_tool(tool, program))?;
        }
        if self.with_peers {
            print_row("LTTng, fast", PEER_ROUNDS, &|| run_lttng(lttng::FAST, program))?;
            print_row("LTTng, verbose", PEER_ROUNDS, &|| run_lttng(lttng::VERBOSE, program))?;
            print_row("`uftrace record`", PEER_ROUNDS, &|| run_tool(&UFTRACE, program))?;
        }
        Ok(())
    }

    /// Compares the tracers on a build without hooks to the floor on one with them. Neither inlines, so both make the same calls.
    fn print_patching(&self, title: &str, [hooked, plain]: [Words; 2]) -> anyhow::Result<()> {
        let floor = format!("LD_PRELOAD={}", self.floor_library("floor.so", &[])?);
        let millions = self.events(&hooked)? / 1e6;
        println!(
            "\n| {title} without hooks, {millions:.1} million events | Seconds | Over the floor |\n|---|---|---|"
        );
        let ours = [self.costscope, "trace", "-q", "--output="];
        let theirs = [&UFTRACE[..4], &["-P", ".", "--data="]].concat();
        let tools = [
            ("`costscope trace`", &ours[..], crate::ROUNDS),
            ("`uftrace record -P .`", &theirs, PEER_ROUNDS),
        ];
        for (name, tool, rounds) in &tools[..1 + usize::from(self.with_peers)] {
            let pair = |_| {
                Ok((measure(&["env", &floor], &hooked)?.seconds, run_tool(tool, &plain)?.seconds))
            };
            match (0..*rounds).map(pair).collect::<anyhow::Result<Vec<_>>>() {
                Ok(pairs) => {
                    let ratio =
                        median_and_range(pairs.iter().map(|(floor, seconds)| seconds / floor));
                    println!(
                        "| {name} | {:.2} | {ratio} |",
                        spread(pairs.iter().map(|it| it.1))[1]
                    );
                }
                Err(_) if tool[0] == "uftrace" => println!("| {name} | fails | |"),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Gives the command that reports on a new trace of the program.
    fn trace_for_report(&self, program: &[String]) -> anyhow::Result<Words> {
        let file = self.directory.join("trace.costscope");
        record(&[self.costscope, "trace", "-q", "--output="], &file, program)?;
        Ok(vec![self.costscope.into(), "report".into(), text(&file)])
    }

    fn print_reading(&self, program: &[String]) -> anyhow::Result<()> {
        let report = self.trace_for_report(program)?;
        let ours = || Ok(measure(&[], &report)?.seconds);
        let all = (0..crate::ROUNDS).map(|_| ours()).collect::<anyhow::Result<Vec<_>>>()?;
        println!("\n`costscope report`, in seconds: {}", median_and_range(all));
        if self.with_peers {
            let folder = tempfile::tempdir()?;
            let data = folder.path().join("uftrace");
            record(&UFTRACE, &data, program)?;
            let theirs = || measure(&["uftrace", "report", "--data"], &[text(&data)]);
            let pair = |_| Ok((ours()?, theirs()?.seconds));
            let pairs = (0..PEER_ROUNDS).map(pair).collect::<anyhow::Result<Vec<_>>>()?;
            println!(
                "`uftrace report` takes {:.2} s, over costscope's: {}",
                spread(pairs.iter().map(|&(_, theirs)| theirs))[1],
                median_and_range(pairs.iter().map(|(ours, theirs)| theirs / ours))
            );
        }
        Ok(())
    }

    fn print_memory(&self, program: &[String]) -> anyhow::Result<()> {
        let peak = measure(&[], &self.trace_for_report(program)?)?.peak_mib;
        let millions = self.events(program)? / 1e6;
        println!(
            "Peak memory of `costscope report` on {millions:.1} million events: {peak:.1} MiB"
        );
        Ok(())
    }
}

pub fn print(costscope: &str, directory: &Path, with_peers: bool) -> anyhow::Result<()> {
    let bench = Bench { costscope, directory, with_peers };
    let lua = workloads::lua_with_flags(&["-O2", HOOKS], directory)?;
    // LTTng's user may not be able to read the checkout.
    let script = directory.join("calls.lua");
    std::fs::copy(workloads::source("calls.lua"), &script)?;
    let lua = vec![lua, text(&script)];
    let sorters = vec![workloads::compile_as("sorters", "sorters.c", &[HOOKS], directory)?];
    for (title, program) in [("Lua", &lua), ("Two threads in C", &sorters)] {
        bench.print_recording(title, program)?;
        bench.print_reading(program)?;
    }
    println!();
    bench.print_memory(&lua)?;
    bench.print_memory(&crate::repeated(&lua, 10, directory)?)
}

pub fn print_patched(costscope: &str, directory: &Path, with_peers: bool) -> anyhow::Result<()> {
    let bench = Bench { costscope, directory, with_peers };
    let folders = [tempfile::tempdir()?, tempfile::tempdir()?];
    let flags = [&["-O2", "-fno-inline", HOOKS][..], &["-O2", "-fno-inline"]];
    let both = |build: &dyn Fn(&[&str], &Path) -> anyhow::Result<Words>| {
        anyhow::Ok([build(flags[0], folders[0].path())?, build(flags[1], folders[1].path())?])
    };
    let script = workloads::source("calls.lua");
    bench.print_patching(
        "Lua",
        both(&|flags, folder| Ok(vec![workloads::lua_with_flags(flags, folder)?, script.clone()]))?,
    )?;
    bench.print_patching(
        "Two threads in C",
        both(&|flags, folder| {
            Ok(vec![workloads::compile_as("sorters", "sorters.c", flags, folder)?])
        })?,
    )
}
