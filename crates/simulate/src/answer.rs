//! All that is found out about a graph, as plain data. Times are in seconds.

use crate::span::{Span, span};
use crate::{
    Error, MAX_PROCESSORS, Outcome, Program, SiteSizes, Statistics, Watchers, WhatIf, caveats,
    simulate, sizes,
};
use costscope_model::simulation::Machine;
use costscope_model::tasks::{TaskGraph, UNSEEN_LOCKS};
use serde::Serialize;

#[derive(Clone, Debug, Default)]
pub struct Question {
    pub machine: Machine,
    /// The processor counts to simulate. 0 is Light mode.
    pub processors: Vec<u32>,
    pub seed: u64,
    pub what_ifs: Vec<WhatIf>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Answer {
    pub work_s: f64,
    pub span_s: f64,
    pub parallelism: f64,
    pub tasks: u64,
    pub machine: String,
    pub clock_ghz: f64,
    pub seed: u64,
    /// The wall time of the real run, if the graph was recorded.
    pub measured_s: Option<f64>,
    pub measured_cores: Option<u32>,
    /// The simulated time on one processor, which each speed-up is measured against.
    pub one_processor_s: f64,
    /// A prediction for each processor count, in the order asked for.
    pub runs: Vec<Prediction>,
    /// The sites on the critical path, with the longest time first.
    pub critical_path: Vec<PathRow>,
    /// What it costs to run a task on another processor.
    pub break_even_s: f64,
    pub task_sizes: Vec<SiteSizes>,
    pub what_if: Vec<WhatIfRow>,
    /// Why the graph, or its replay, is only approximate.
    pub approximations: Vec<String>,
    /// What the prediction cannot know.
    pub unknowns: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SiteName {
    pub site: String,
    /// The site's source position, as `FILE:LINE`.
    pub source: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Prediction {
    /// The number of processors asked for, or 0 in Light mode.
    pub procs: u32,
    /// The same as `procs`, except in Light mode, where it is the most processors in use at once.
    pub procs_used: u32,
    pub time_s: f64,
    pub cycles: u64,
    pub speedup: f64,
    /// Whether the graph lacks contended locks, so that the true speed-up may be far less.
    pub is_upper_bound: bool,
    pub efficiency: f64,
    /// The least and most time that any greedy schedule takes, with no locks, sleeps or costs.
    pub bounds_s: [f64; 2],
    #[serde(flatten)]
    pub shares: Shares,
    /// The sites of contended locks, with the longest wait first.
    pub locks: Vec<LockRow>,
    pub statistics: Statistics,
}

/// How a run's time was spent, summed over the processors.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Shares {
    pub working_s: f64,
    pub idle_s: f64,
    pub locks_s: f64,
    pub communication_s: f64,
    pub overhead_s: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LockRow {
    #[serde(flatten)]
    pub place: SiteName,
    pub taken: u64,
    pub contended: u64,
    /// The time spent waiting for the site's locks, summed over the threads.
    pub waited_s: f64,
    pub held_s: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PathRow {
    #[serde(flatten)]
    pub place: SiteName,
    pub time_s: f64,
    /// The part of `time_s` that is spent asleep.
    pub sleep_s: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WhatIfRow {
    pub change: String,
    pub work_s: f64,
    pub span_s: f64,
    /// The run time with the change, for each of the answer's runs.
    pub time_s: Vec<f64>,
}

impl SiteName {
    pub(crate) fn of(graph: &TaskGraph, site: usize) -> Self {
        let site = &graph.sites[site];
        Self { site: site.label.clone(), source: site.source.as_ref().map(ToString::to_string) }
    }
}

/// `over / under`, or 1 if `under` is 0: a run that takes no time is as fast as another.
fn ratio(over: u64, under: u64) -> f64 {
    if under == 0 { 1.0 } else { over as f64 / under as f64 }
}

fn run(program: &Program, question: &Question, count: u32) -> Result<Outcome, Error> {
    simulate(program, count.into(), question.seed, Watchers::default())
}

pub fn answer(graph: &TaskGraph, question: &Question) -> Result<Answer, Error> {
    if let Some(&count) = question.processors.iter().find(|&&count| count > MAX_PROCESSORS) {
        return Err(Error::TooManyProcessors(count));
    }
    question.what_ifs.iter().try_for_each(|it| it.sites(graph).map(drop))?;
    let machine = &question.machine;
    let program = Program::new(graph, machine, &[])?;
    let outcome = |&count| (count != 1).then(|| run(&program, question, count)).transpose();
    let analyse = || Ok((span(&program)?, run(&program, question, 1)?, sizes::sizes(&program)));
    // The runs and the analysis take about equally long. More threads would each need a run's
    // memory.
    let (outcomes, analysis) = std::thread::scope(|scope| {
        let analysis = scope.spawn(analyse);
        let outcomes: Result<Vec<_>, _> = question.processors.iter().map(outcome).collect();
        (outcomes, analysis.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let (span, alone, task_sizes) = analysis?;
    let outcomes: Vec<_> =
        outcomes?.into_iter().map(|it| it.unwrap_or_else(|| alone.clone())).collect();
    let mut approximations = caveats::approximations(&program, &question.processors, &outcomes);
    let unlimited = || run(&program, question, 0).ok();
    approximations.extend(caveats::cap_of_threads(&program, &outcomes, alone.cycles, unlimited));
    let singly = question.what_ifs.chunks(1);
    let together = (question.what_ifs.len() > 1).then_some(&question.what_ifs[..]);
    let what_if = singly.chain(together).map(|changes| what_if(graph, question, changes));
    Ok(Answer {
        work_s: machine.seconds(program.work),
        span_s: machine.seconds(span.cycles),
        parallelism: ratio(program.work, span.cycles),
        tasks: program.births.iter().filter(|birth| birth.is_spawned).count() as u64,
        machine: machine.name.clone(),
        clock_ghz: machine.clock_ghz,
        seed: question.seed,
        measured_s: graph.measured.map(|it| it.wall_ns as f64 / 1e9),
        measured_cores: graph.measured.map(|it| it.cores),
        one_processor_s: machine.seconds(alone.cycles),
        critical_path: critical_path(&program, &span),
        break_even_s: machine.seconds(sizes::break_even(&program)),
        task_sizes,
        what_if: what_if.collect::<Result<_, _>>()?,
        approximations,
        unknowns: caveats::unknowns(&program),
        runs: (question.processors.iter().zip(outcomes))
            .map(|(&procs, outcome)| {
                prediction(&program, procs, outcome, alone.cycles, span.cycles)
            })
            .collect(),
    })
}

fn prediction(program: &Program, procs: u32, it: Outcome, alone: u64, span: u64) -> Prediction {
    let machine = program.machine;
    let seconds = |cycles: u128| cycles as f64 * machine.seconds(1);
    let locks = it.locks.iter().enumerate().filter(|(_, lock)| lock.contended > 0);
    let mut locks: Vec<_> = locks
        .map(|(site, lock)| LockRow {
            place: SiteName::of(program.graph, site),
            taken: lock.taken,
            contended: lock.contended,
            waited_s: seconds(lock.waited),
            held_s: seconds(lock.held),
        })
        .collect();
    locks.sort_by(|a, b| b.waited_s.total_cmp(&a.waited_s));
    let shared_s = if procs == 0 { 0.0 } else { machine.seconds(program.work) / f64::from(procs) };
    let (span_s, speedup) = (machine.seconds(span), ratio(alone, it.cycles));
    Prediction {
        procs,
        procs_used: it.processors,
        time_s: machine.seconds(it.cycles),
        cycles: it.cycles,
        speedup,
        is_upper_bound: procs != 1
            && program.graph.approximations.iter().any(|it| it == UNSEEN_LOCKS),
        efficiency: speedup / f64::from(it.processors),
        bounds_s: [shared_s.max(span_s), shared_s + span_s],
        shares: Shares {
            working_s: seconds(it.working),
            idle_s: seconds(it.idle),
            locks_s: seconds(it.locked_out),
            communication_s: seconds(it.communication),
            overhead_s: seconds(it.overhead),
        },
        locks,
        statistics: it.statistics,
    }
}

fn critical_path(program: &Program, span: &Span) -> Vec<PathRow> {
    let sites = span.sites.iter().enumerate().filter(|(_, it)| it.work + it.sleep > 0);
    let mut rows: Vec<_> = sites
        .map(|(site, it)| PathRow {
            place: SiteName::of(program.graph, site),
            time_s: program.machine.seconds(it.work + it.sleep),
            sleep_s: program.machine.seconds(it.sleep),
        })
        .collect();
    rows.sort_by(|a, b| b.time_s.total_cmp(&a.time_s));
    rows
}

fn what_if(graph: &TaskGraph, question: &Question, changes: &[WhatIf]) -> Result<WhatIfRow, Error> {
    let machine = &question.machine;
    let program = Program::new(graph, machine, changes)?;
    let time = |&count| Ok(machine.seconds(run(&program, question, count)?.cycles));
    Ok(WhatIfRow {
        change: changes.iter().map(WhatIf::to_string).collect::<Vec<_>>().join(" and "),
        work_s: machine.seconds(program.work),
        span_s: machine.seconds(span(&program)?.cycles),
        time_s: question.processors.iter().map(time).collect::<Result<_, _>>()?,
    })
}
