//! What a cost centre by hand costs, beside a scope of `tracing` and of `puffin`.

use crate::{median_and_range, spread};
use costscope_workloads::output_of;
use std::path::Path;
use std::process::Command;

const ROUNDS: usize = 11;

pub fn print(costscope: &str, program: &str, directory: &Path) -> anyhow::Result<()> {
    let rows: [(&str, &[&str]); 9] = [
        ("`scc!`, not profiled", &[program, "costscope"]),
        ("`tracing`, no subscriber", &[program, "tracing-off"]),
        ("`puffin`, off", &[program, "puffin-off"]),
        ("`scc!` under `run`", &[costscope, "run", program, "costscope"]),
        (
            "`scc!` under `run --auto none`",
            &[costscope, "run", "--auto=none", program, "costscope"],
        ),
        ("`scc!` under `trace`", &[costscope, "trace", program, "costscope"]),
        (
            "a span with our layer, `run --auto none`",
            &[costscope, "run", "--auto=none", program, "layer"],
        ),
        ("`tracing`, with a bare registry", &[program, "tracing"]),
        ("`puffin`, recording", &[program, "puffin"]),
    ];
    let measure = |(_, words): &(&str, &[&str])| {
        let output = output_of(Command::new(words[0]).args(&words[1..]).current_dir(directory))?;
        Ok(output.trim().parse::<f64>()?)
    };
    let round = |_| rows.iter().map(measure).collect::<anyhow::Result<Vec<_>>>();
    let rounds = (0..ROUNDS).map(round).collect::<anyhow::Result<Vec<_>>>()?;
    println!("| One scope | Nanoseconds | Over `tracing` | Over `puffin` |\n|---|---|---|---|");
    for (row, (name, _)) in rows.iter().enumerate() {
        let over = |peer: usize| spread(rounds.iter().map(|round| round[row] / round[peer]))[1];
        let time = median_and_range(rounds.iter().map(|round| round[row]));
        println!("| {name} | {time} | {:.2} | {:.2} |", over(rows.len() - 2), over(rows.len() - 1));
    }
    Ok(())
}
