//! How far an answer can be trusted.

use crate::{Outcome, Program};
use costscope_model::tasks::Origin;

fn has_only_threads(program: &Program) -> bool {
    let mut spawned = program.births.iter().skip(1).filter(|it| it.is_spawned).peekable();
    spawned.peek().is_some() && spawned.all(|it| it.is_mandatory)
}

/// Says so if a recorded program had too few threads to gain from the most processors that were asked for.
pub fn cap_of_threads(
    program: &Program,
    outcomes: &[Outcome],
    alone: u64,
    unlimited: impl FnOnce() -> Option<Outcome>,
) -> Option<String> {
    program
        .graph
        .measured
        .filter(|it| it.origin == Origin::Program && has_only_threads(program))?;
    let widest = outcomes.iter().max_by_key(|it| it.processors)?;
    let speedup = alone as f64 / widest.cycles.max(1) as f64;
    let most = (speedup < 0.75 * f64::from(widest.processors)).then(unlimited)??.processors;
    // The thread that starts the others is among them for a moment.
    ((2..widest.processors).contains(&most) && speedup > 0.6 * f64::from(most.saturating_sub(1))).then(|| format!(
        "The cap is the number of threads: the program never has more than {most} threads or processes at work at once. To see further, record it with more."
    ))
}

pub fn approximations(program: &Program, counts: &[u32], outcomes: &[Outcome]) -> Vec<String> {
    let graph = program.graph;
    let mut notes = graph.approximations.clone();
    let most = |of: fn(&Outcome) -> u64| outcomes.iter().map(of).max().unwrap_or(0);
    let tasks = || program.tasks().zip(&program.births).skip(1);
    if program.is_main_cut_off {
        notes.push(
            "The main thread is cut off, so the run is simulated only as far as it was recorded."
                .into(),
        );
    }
    let is_missing = |task| graph.steps(task).next().is_none();
    if let empty @ 1.. = tasks().filter(|&(task, it)| it.is_spawned && is_missing(task)).count() {
        notes.push(format!("Tasks that have no recorded steps, and so count as empty: {empty}."));
    }
    if let orphans @ 1.. = tasks().filter(|&(task, it)| !it.is_spawned && !is_missing(task)).count()
    {
        notes.push(format!(
            "Tasks that are left out, since their spawn was not recorded: {orphans}."
        ));
    }
    if let locks @ 1.. = most(|it| it.forced_locks) {
        notes.push(format!(
            "Taken in another order than the recorded one, the locks deadlocked. Waiters that were let through to go on: {locks}."
        ));
    }
    if let waits @ 1.. = most(|it| it.forced_waits) {
        notes.push(format!(
            "Waits and joins that nothing recorded would end, and that were ended once nothing else could run: {waits}."
        ));
    }
    let min_done = outcomes.iter().map(|it| it.working).min().unwrap_or(program.work.into());
    let undone = 100.0 * (1.0 - min_done as f64 / program.work as f64);
    if undone >= 1.0 {
        notes.push(format!(
            "Up to {undone:.0}% of the work is still undone when main ends, since nothing in the graph waits for it. If the program does wait, the times are too short."
        ));
    }
    if let Some(measured) = graph.measured.filter(|it| it.origin == Origin::Program)
        && counts.iter().any(|&count| count == 0 || count > measured.believed_cores)
        && has_only_threads(program)
    {
        let (believed, wanted) = (measured.believed_cores, counts.iter().max().unwrap_or(&0));
        notes.push(format!(
            "The program's parallelism is all in threads, and it took the number of cores to be {believed}. If it starts a thread for each core, the figures above {believed} are too low: record it with `costscope tasks --cores {}`.",
            if *wanted > believed { wanted.to_string() } else { "N".into() }
        ));
    }
    if program.prices.rescales_time() && program.has_timed_work {
        let mix = if graph.mixes.is_empty() { "an assumed" } else { "the sampled" };
        notes.push(format!(
            "The work is an estimate: its time was rescaled to this machine's instruction costs by {mix} mix of instructions."
        ));
    }
    notes
}

pub fn unknowns(program: &Program) -> Vec<String> {
    let hardware = "Work is taken to run as fast on many cores as on few. Memory bandwidth, shared caches, false sharing, SMT and lower clocks under load all slow it, and none is simulated.";
    let own = program.graph.measured.map(|it| match it.origin {
        Origin::Program => {
            "Contention in atomics, the allocator and the kernel is not seen, nor are waits for I/O outside a lock."
        }
        Origin::Build => {
            "Each unit counts as one job of its recorded length, though rustc may use several cores for it."
        }
    });
    [hardware].into_iter().chain(own).map(String::from).collect()
}
