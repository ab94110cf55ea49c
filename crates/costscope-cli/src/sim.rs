//! `costscope sim`

use crate::sim_files::Files;
use crate::{caveats, reading, style, usage_error};
use anyhow::{anyhow, ensure};
use costscope_formats::input::Purpose;
use costscope_formats::machine;
use costscope_model::Profile;
use costscope_model::simulation::{MACHINE_NAMES, Machine, SparkOrder};
use costscope_model::tasks::{Origin, TaskGraph};
use costscope_report::scaling;
use costscope_simulate::{MAX_PROCESSORS, Question, WhatIf};
use costscope_text::printable;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

const LADDER: [u32; 7] = [1, 2, 4, 8, 16, 32, 64];

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  costscope sim app.costscope --procs 2,16,64
  costscope sim app.costscope --what-if parse=2x --svg charts
  costscope sim graph.json --machine gransim --set latency=400 --procs 8 --gr app.gr
  costscope sim target/cargo-timings/cargo-timing.html")]
pub struct Arguments {
    /// A recording made by `costscope tasks`, a report of `cargo build --timings`, GHC's eventlog, or a JSON task graph
    #[arg(required_unless_present = "print_machine")]
    file: Option<PathBuf>,
    /// Show what it would gain if a site, given by label or FILE:LINE, were this much faster
    #[arg(long, value_name = "SITE=2x")]
    what_if: Vec<WhatIf>,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    /// Show this many rows in each list
    #[arg(long, value_name = "N", default_value = "10")]
    top: usize,
    #[command(flatten)]
    simulation: Simulation,
    /// Print all fields of the machine as a TOML file, and stop
    #[arg(long, help_heading = "Machine")]
    print_machine: bool,
    #[command(flatten)]
    files: Files,
}

/// What a task graph is run on.
#[derive(clap::Args)]
#[group(skip)]
pub struct Simulation {
    /// The numbers of processors; `light` or 0 means as many as can be used [default: 1,2,4,8,16,32,64]
    #[arg(long, short, value_name = "N,...", value_delimiter = ',', value_parser = processors)]
    procs: Vec<u32>,
    /// shared-memory, gransim, ideal, cluster, bonzo, boring, or a TOML file [default: shared-memory]
    #[arg(long, short, value_name = "NAME|FILE", help_heading = "Machine")]
    machine: Option<PathBuf>,
    /// Change a field of the machine, such as latency=400; later ones win
    #[arg(long, value_name = "FIELD=VALUE", help_heading = "Machine")]
    set: Vec<String>,
    /// For the random choices, such as whom to steal from
    #[arg(long, value_name = "N", default_value = "0", help_heading = "Machine")]
    seed: u64,
}

fn processors(text: &str) -> Result<u32, String> {
    let count = if text.trim() == "light" { Some(0) } else { text.trim().parse().ok() };
    count.filter(|&count| count <= MAX_PROCESSORS).ok_or(format!(
        "give whole numbers up to the limit of {MAX_PROCESSORS}, or light, such as 1,2,16"
    ))
}

impl Simulation {
    pub fn has_counts(&self) -> bool {
        !self.procs.is_empty()
    }

    pub fn machine(&self) -> anyhow::Result<Machine> {
        let named = self.machine.as_ref().and_then(|name| Machine::named(name.to_str()?));
        let mut machine = match (named, &self.machine) {
            (Some(machine), _) => machine,
            (None, None) => Machine::default(),
            (None, Some(path)) => {
                let name = path.display().to_string();
                let file = File::open(path).map_err(|error| {
                    let names = MACHINE_NAMES.join(", ");
                    anyhow!("cannot read the machine {name}: {error}; give a TOML file, or one of {names}")
                })?;
                let read = machine::read(file, Machine::default());
                let read =
                    read.map_err(|error| anyhow!("cannot read the machine {name}: {error}"))?;
                Machine { name, ..read }
            }
        };
        for setting in &self.set {
            let refuse = |why: &str| usage_error(&format!("--set {}: {why}", printable(setting)));
            let (field, value) = setting
                .split_once('=')
                .ok_or_else(|| refuse("write FIELD=VALUE, such as latency=400"))?;
            machine.set(field.trim(), value).map_err(|error| refuse(&error.to_string()))?;
        }
        Ok(machine)
    }

    /// The numbers of processors to simulate. A build is also replayed with the jobs that it had.
    fn processors(&self, build_jobs: Option<u32>) -> Vec<u32> {
        if !self.procs.is_empty() {
            return self.procs.clone();
        }
        let jobs =
            build_jobs.filter(|jobs| (1..=MAX_PROCESSORS).contains(jobs) && !LADDER.contains(jobs));
        let mut counts: Vec<_> = LADDER.into_iter().chain(jobs).collect();
        counts.sort_unstable();
        counts
    }

    pub fn question(&self, mut machine: Machine, graph: &TaskGraph) -> Question {
        let build = graph.measured.filter(|it| it.origin == Origin::Build);
        // Cargo keeps its units in one queue, on whatever machine.
        if build.is_some() && !self.set.iter().any(|it| it.contains("spark_order")) {
            machine.spark_order = SparkOrder::Shared;
        }
        let processors = self.processors(build.map(|it| it.cores));
        Question { machine, processors, seed: self.seed, what_ifs: Vec::new() }
    }
}

pub fn sim(arguments: Arguments) -> anyhow::Result<()> {
    let out = &mut BufWriter::new(io::stdout().lock());
    let machine = arguments.simulation.machine()?;
    let Some(path) = arguments.file.as_deref().filter(|_| !arguments.print_machine) else {
        machine::write(&machine, out)?;
        return Ok(out.flush()?);
    };
    arguments.files.refuse_to_overwrite(path)?;
    let mut profile = reading::read_any(path, Purpose::Simulation)?;
    if profile.tasks.is_empty() {
        caveats::tell_all(&profile.caveats);
    }
    ensure!(
        !profile.tasks.is_empty(),
        "{} holds no task graph; record one with `costscope tasks -- PROGRAM`, or log a Haskell program's threads with +RTS -ls",
        path.display()
    );
    if profile.run.command.is_empty() {
        profile.run.command.push(path.display().to_string());
    }
    let Profile { tasks: graph, run, .. } = &profile;
    let question = Question {
        what_ifs: arguments.what_if.clone(),
        ..arguments.simulation.question(machine, graph)
    };
    let answer = costscope_simulate::answer(graph, &question)
        .map_err(|error| anyhow!("cannot simulate {}: {error}", path.display()))?;
    arguments.files.write(&profile, &question, &answer)?;
    if arguments.json {
        costscope_report::json::write_answer(&profile, &answer, out)?;
    } else {
        scaling::write_answer(run.program_name(), &answer, arguments.top, style::width(None), out)?;
    }
    out.flush()?;
    caveats::tell_all(&profile.caveats);
    Ok(())
}
