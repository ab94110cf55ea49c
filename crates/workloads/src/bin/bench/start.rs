//! What it costs to start a large program, and a thread.

use crate::{measure, median_and_range, rounds};
use costscope_workloads as workloads;
use std::path::Path;

const ROUNDS: usize = 11;

fn added(plain: f64, profiled: f64) -> f64 {
    profiled - plain
}

pub fn print(costscope: &str, directory: &Path) -> anyhow::Result<()> {
    println!("| Seconds added to `--version` | First start | Later starts |\n|---|---|---|");
    for (name, program) in
        [("clang", "clang"), ("rustc", &*workloads::rust_tool("rustc")?), ("gdb", "gdb")]
    {
        let cache = format!("XDG_CACHE_HOME={}", directory.join(name).display());
        let (run, program) =
            (["env", &cache, costscope, "run"], [program.into(), "--version".into()]);
        measure(&[], &program)?;
        let first = rounds(1, &run, &program, added)?[1];
        println!(
            "| {name} | {first:.2} | {} |",
            median_and_range(rounds(ROUNDS, &run, &program, added)?)
        );
    }
    const THREADS: u32 = 20_000;
    let program = [workloads::compile("thread_starts.c", directory)?, THREADS.to_string()];
    let each = rounds(ROUNDS, &[costscope, "run"], &program, added)?
        .map(|it| it * 1e6 / f64::from(THREADS));
    println!("\nMicroseconds added to each thread: {}", median_and_range(each));
    Ok(())
}
