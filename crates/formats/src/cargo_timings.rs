//! The report of `cargo build --timings`, as a task graph: a spark for each unit.

use crate::reading::Error;
use costscope_model::tasks::{
    Action, Measured, Origin, Spawn, TaskGraph, TaskSite, TasksUpdate, Work,
};
use costscope_model::{EventId, TaskId, TaskSiteId};
use costscope_text::counted;
use rustc_hash::FxHashMap;
use serde::Deserialize;

const MAX_SECONDS: f64 = 1e7;
const ALL_BUILT: EventId = EventId(0);

#[derive(Deserialize)]
struct Build {
    jobs: u32,
    units: Vec<Unit>,
}

#[derive(Deserialize)]
struct Unit {
    i: u64,
    name: String,
    #[serde(default)]
    version: String,
    #[serde(default)]
    target: String,
    start: f64,
    duration: f64,
    rmeta_time: Option<f64>,
    /// A unit's phases, which newer reports have in place of `rmeta_time`.
    sections: Option<Vec<(serde_json::Value, Section)>>,
    #[serde(alias = "unblocked_units")]
    unlocked_units: Vec<u64>,
    #[serde(default, alias = "unblocked_rmeta_units")]
    unlocked_rmeta_units: Vec<u64>,
}

#[derive(Deserialize)]
struct Section {
    end: f64,
}

impl Unit {
    fn label(&self) -> String {
        format!("{} v{} {}", self.name, self.version, self.target.trim()).trim_end().into()
    }

    /// The time at which the crates that need only this unit's metadata may start.
    fn metadata_time(&self) -> f64 {
        let frontend = self.sections.iter().flatten().next().map(|(_, section)| section.end);
        self.rmeta_time.or(frontend).unwrap_or(self.duration).clamp(0.0, self.duration)
    }
}

fn invalid(error: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("{error}; make the report again with `cargo build --timings`"))
}

pub fn read_html(page: &str) -> Result<TaskGraph, Error> {
    let after = |mark| page.split_once(mark).map(|(_, rest)| rest);
    let array = after("const UNIT_DATA =").ok_or(Error::Unknown)?;
    let units = Vec::deserialize(&mut serde_json::Deserializer::from_str(array));
    let units = units.map_err(|error| invalid(format!("in its UNIT_DATA: {error}")))?;
    let digits =
        after("(jobs=").and_then(|rest| rest.split(|it: char| !it.is_ascii_digit()).next());
    let jobs = digits.and_then(|digits| digits.parse().ok());
    graph(Build {
        jobs: jobs.ok_or_else(|| invalid("it does not give the number of jobs"))?,
        units,
    })
}

/// Reads a build's timings in the form `{"jobs": N, "units": UNIT_DATA}`.
pub fn read_json(text: &str) -> Result<TaskGraph, Error> {
    graph(serde_json::from_str(text).map_err(invalid)?)
}

/// The graph of a build. Unit n has task, site and event n + 1, and its event fires when it may start.
fn graph(Build { jobs, units }: Build) -> Result<TaskGraph, Error> {
    let is_timed =
        |it: &Unit| [it.start, it.duration].iter().all(|it| (0.0..MAX_SECONDS).contains(it));
    if let Some(unit) = units.iter().find(|unit| !is_timed(unit)) {
        return Err(invalid(format!(
            "{:?} has a time that is negative or over 1e7 s",
            unit.label()
        )));
    }
    let numbers: FxHashMap<_, u32> = units.iter().map(|unit| unit.i).zip(1..).collect();
    if numbers.len() < units.len() {
        return Err(invalid("two of its units have the same number"));
    } else if units.iter().all(|unit| unit.duration == 0.0) {
        return Err(invalid("nothing was compiled in this build, so run `cargo clean` first"));
    }
    let ns = |seconds: f64| (seconds * 1e9).round() as u64;
    let (mut update, mut blockers) = (TasksUpdate::default(), vec![0; units.len() + 1]);
    for (number, unit) in (1..).zip(&units) {
        let (task, site) = (TaskId(number), TaskSiteId(number));
        update.sites.push(TaskSite::named(unit.label()));
        update.steps.push(TaskId::MAIN, site, Action::Spawn(Spawn::spark(task)));
        update.steps.push(task, site, Action::Needs(EventId(number)));
        let metadata = ns(unit.metadata_time());
        let parts = [
            (metadata, &unit.unlocked_rmeta_units),
            (ns(unit.duration) - metadata, &unit.unlocked_units),
        ];
        for (time, unlocked) in parts {
            update.steps.push(task, site, Action::Work(Work::time(time)));
            // A report leaves out the units that were fresh.
            for &other in unlocked.iter().filter_map(|other| numbers.get(other)) {
                blockers[other as usize] += 1;
                update.steps.push(task, site, Action::Signal(EventId(other)));
            }
        }
        update.steps.push(task, site, Action::Signal(ALL_BUILT));
        update.steps.push(task, site, Action::End);
    }
    update.steps.push(TaskId::MAIN, TaskSiteId::MAIN, Action::Wait(ALL_BUILT));
    update.steps.push(TaskId::MAIN, TaskSiteId::MAIN, Action::End);
    blockers[ALL_BUILT.index()] = units.len() as u32;
    update.signals_needed = (0..).map(EventId).zip(blockers).collect();
    let first = units.iter().map(|unit| unit.start).fold(f64::MAX, f64::min);
    let last = units.iter().map(|unit| unit.start + unit.duration).fold(0.0, f64::max);
    let (origin, wall_ns) = (Origin::Build, ns(last - first));
    update.measured = Some(Measured { origin, wall_ns, cores: jobs, believed_cores: jobs });
    update.approximations.push(format!(
        "Cargo's report has only the dependency that each unit waited for last, so times for other than its {} may be too short, and so may the span.",
        counted(jobs as usize, "job")
    ));
    let mut graph = TaskGraph::default();
    graph.apply(update).map_err(invalid)?;
    let labels = || units.iter().map(Unit::label);
    graph.names.tasks = ["cargo".into()].into_iter().chain(labels()).collect();
    let starts = labels().map(|label| format!("start of {label}"));
    graph.names.events = ["end of the build".into()].into_iter().chain(starts).collect();
    Ok(graph)
}
