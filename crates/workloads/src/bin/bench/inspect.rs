//! What `inspect` costs, beside gdb's `gcore`, which is how a running process's heap is otherwise got at.

use anyhow::Context;
use costscope_workloads::holders::at_exit;
use costscope_workloads::{self as workloads, output_of};
use std::path::Path;
use std::process::Command;

/// The seconds and the peak bytes of a command that is run on a heap of this shape and count.
fn cost(command: &str, program: &[&str], directory: &Path) -> anyhow::Result<[f64; 2]> {
    let mut run = Command::new(program[0]);
    run.args(&program[1..]).current_dir(directory).env("LD_PRELOAD", at_exit(directory)?);
    output_of(run.env("AT_EXIT", format!("env time -f '%e %M' -o cost {command}")))?;
    let text = std::fs::read_to_string(directory.join("cost"))?;
    let (seconds, kib) = text.trim().split_once(' ').context("time gave no figures")?;
    Ok([seconds.parse()?, 1024.0 * kib.parse::<f64>()?])
}

pub fn print(costscope: &str, directory: &Path, with_peers: bool) -> anyhow::Result<()> {
    let program = workloads::compile("objects.cpp", directory)?;
    println!(
        "| Heap | GiB | Blocks | Seconds | Over a tenth of it | Bytes a block | Pause, ms a GiB | gcore's pause over ours |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    let shapes =
        crate::heap::SHAPES.map(|it| (it, 10_000_000)).into_iter().chain([("kibibytes", 8 << 20)]);
    for (shape, count) in shapes {
        let run = |command: &str, count: u32| {
            cost(command, &[&program, shape, &count.to_string()], directory)
        };
        let inspect = format!("{costscope} inspect -q $PPID -o out");
        let ([small, _], [seconds, peak]) = (run(&inspect, count / 10)?, run(&inspect, count)?);
        let profile =
            costscope_formats::recording::read(std::fs::File::open(directory.join("out"))?)?;
        let census = &profile.heap.censuses[0];
        let gibs = census.resident.context("there is no RSS")?.bytes as f64 / f64::from(1 << 30);
        let (pause, blocks) = (
            census.walk.as_ref().context("there is no walk")?.pause_us as f64 / 1e3,
            census.total().blocks,
        );
        let peer = with_peers
            .then(|| run("gdb -batch -nx -p $PPID -ex 'gcore core'", count))
            .transpose()?;
        let peer = peer.map_or("-".into(), |it| format!("{:.0}", 1e3 * it[0] / pause));
        println!(
            "| {shape} | {gibs:.1} | {blocks} | {seconds:.1} | {:.1} | {:.0} | {:.0} | {peer} |",
            seconds / small,
            peak / blocks as f64,
            pause / gibs
        );
    }
    Ok(())
}
