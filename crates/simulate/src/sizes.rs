//! How large the tasks of each spawn site are. A task's size is its own work, without its children's.

use crate::{Program, SiteName};
use costscope_model::tasks::{Action, Origin};
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SiteSizes {
    #[serde(flatten)]
    pub place: SiteName,
    pub tasks: u64,
    /// How many of the tasks are mandatory threads.
    pub threads: u64,
    pub total_s: f64,
    pub mean_s: f64,
    pub min_s: f64,
    pub median_s: f64,
    pub max_s: f64,
    /// Whether the mean is less than it costs to run a task on another processor.
    pub too_small: bool,
    /// The tasks by size, without the empty buckets.
    pub histogram: Vec<SizeBucket>,
}

/// The tasks of at least 2^`log2_ns` nanoseconds, and less than twice that. Bucket 0 also takes all
/// smaller tasks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct SizeBucket {
    pub log2_ns: u32,
    pub tasks: u64,
    pub work_s: f64,
}

/// The cycles that it costs to run a task on another processor: a steal, a new thread, the wake of
/// whoever waits for the task, and the fetch of its result.
pub fn break_even(program: &Program) -> u64 {
    let it = &program.machine.costs;
    let message = it.mpacktime + it.latency + it.munpacktime;
    3 * message + it.threadcreatetime + it.threadqueuetime + it.lunblocktime
}

/// The task sizes of each spawn site, with the most work first.
pub fn sizes(program: &Program) -> Vec<SiteSizes> {
    let mut sites = vec![(0, Vec::new()); program.graph.sites.len()];
    let is_recorded = program.graph.measured.is_some_and(|it| it.origin == Origin::Program);
    for (task, birth) in program.tasks().zip(&program.births).skip(1).filter(|it| it.1.is_spawned) {
        let (mut cycles, mut site) = (0u64, birth.site);
        for step in program.graph.steps(task) {
            match step.action {
                Action::Work(work) => {
                    cycles = cycles.saturating_add(program.cycles(task, step.site, &work))
                }
                // A process has no command line until after its spawn, so its end has that for a site.
                Action::End if is_recorded && birth.is_mandatory && step.site.0 != 0 => {
                    site = step.site
                }
                _ => {}
            }
        }
        let (threads, sizes) = &mut sites[site.index()];
        *threads += u64::from(birth.is_mandatory);
        sizes.push(cycles);
    }
    let spawning = sites.into_iter().enumerate().filter(|(_, (_, sizes))| !sizes.is_empty());
    let mut rows: Vec<_> =
        spawning.map(|(site, (threads, sizes))| row(program, site, threads, sizes)).collect();
    rows.sort_by(|a, b| b.total_s.total_cmp(&a.total_s));
    rows
}

fn row(program: &Program, site: usize, threads: u64, mut sizes: Vec<u64>) -> SiteSizes {
    let machine = program.machine;
    let seconds =
        |sizes: &[u64]| machine.seconds(sizes.iter().copied().fold(0, u64::saturating_add));
    let log2_ns = |cycles: u64| ((cycles as f64 / machine.clock_ghz + 0.5) as u64).max(1).ilog2();
    sizes.sort_unstable();
    let (mut histogram, mut rest) = (Vec::new(), &sizes[..]);
    while let Some(&least) = rest.first() {
        let bucket;
        (bucket, rest) = rest.split_at(rest.partition_point(|&it| log2_ns(it) == log2_ns(least)));
        let (tasks, work_s) = (bucket.len() as u64, seconds(bucket));
        histogram.push(SizeBucket { log2_ns: log2_ns(least), tasks, work_s });
    }
    let (total_s, last) = (seconds(&sizes), sizes.len() - 1);
    let mean_s = total_s / sizes.len() as f64;
    SiteSizes {
        place: SiteName::of(program.graph, site),
        tasks: sizes.len() as u64,
        threads,
        total_s,
        mean_s,
        min_s: machine.seconds(sizes[0]),
        median_s: machine.seconds(sizes[last / 2]),
        max_s: machine.seconds(sizes[last]),
        too_small: mean_s < machine.seconds(break_even(program)),
        histogram,
    }
}
