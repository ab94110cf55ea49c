//! What recording tasks costs, and how well a recording on one core predicts two.

use crate::{measure, median_and_range, plain_seconds, ratio, rounds, spread};
use anyhow::Context;
use costscope_workloads::{self as workloads, output_of, text};
use std::path::Path;
use std::process::Command;

const ROUNDS: usize = 11;

fn words(all: &[&str]) -> Vec<String> {
    all.iter().map(|&word| word.into()).collect()
}

fn predicted_speed_up(costscope: &str, program: &[String], file: &str) -> anyhow::Result<f64> {
    measure(&["taskset", "-c", "0", costscope, "tasks", "--cores=2", "-o", file], program)?;
    let answer = output_of(Command::new(costscope).args(["sim", file, "--procs=1,2", "--json"]))?;
    let answer: serde_json::Value = serde_json::from_str(&answer)?;
    let time = |run: usize| answer["runs"][run]["time_s"].as_f64().context("sim gave no time");
    Ok(time(0)? / time(1)?)
}

pub fn print(costscope: &str, jobs: &str, directory: &Path) -> anyhow::Result<()> {
    const TRIAL_STEPS: f64 = 5000.0;
    let on_one_core = |steps: f64| words(&["taskset", "-c", "0", jobs, &format!("{steps:.0}")]);
    // 20,000 tasks of 50 µs take a second.
    let steps = TRIAL_STEPS / plain_seconds(&on_one_core(TRIAL_STEPS))?;
    let tool = [costscope, "tasks"];
    let [_, one_core, _] = rounds(
        ROUNDS,
        &["taskset", "-c", "0", costscope, "tasks"],
        &on_one_core(steps),
        |plain, ours| ours / plain,
    )?;
    let all_cores = ratio(ROUNDS, &tool, &on_one_core(steps)[3..])?;
    println!(
        "Recording tasks of 50 µs, over the plain run: {one_core:.2} on one core, {all_cores} on all\n"
    );

    let (input, file) = (workloads::cargo()?, text(&directory.join("tasks.costscope")));
    let programs = [
        ("pigz -p2", words(&["pigz", "-p2", "-c", &input])),
        ("zstd -T2", words(&["zstd", "-T2", "-9", "-B2M", "-c", &input])),
        ("xz -T2", words(&["xz", "-T2", "-0", "-c", &input])),
        ("rayon", words(&["env", "RAYON_NUM_THREADS=2", jobs])),
    ];
    println!("| Speed-up on two cores | Measured | Predicted | Error |\n|---|---|---|---|");
    for (name, program) in programs {
        let on = |cores| anyhow::Ok(measure(&["taskset", "-c", cores], &program)?.seconds);
        let pair = |_| Ok((on("0")? / on("0,1")?, predicted_speed_up(costscope, &program, &file)?));
        let pairs = (0..ROUNDS / 2).map(pair).collect::<anyhow::Result<Vec<(f64, f64)>>>()?;
        let (measured, predicted): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        let error = 100.0 * (spread(predicted.clone())[1] / spread(measured.clone())[1] - 1.0);
        println!(
            "| {name} | {} | {} | {error:+.0}% |",
            median_and_range(measured),
            median_and_range(predicted)
        );
    }
    Ok(())
}
