//! `awaits`: which census a question is about, and how its places have filled up over time.

mod json;
mod outline;
mod rows;
mod text;

pub use outline::{TaskOutline, task_outliner};

use super::why::choose_beside;
use super::{CensusChoice, NoHeap};
use costscope_model::{
    Awaits, CaveatKind, Caveats, Census, HeapFilter, Mode, Pattern, Profile, TaskState,
};
use rows::{Row, Rows};
use std::cmp::Reverse;
use std::collections::BTreeMap;

const DEBUG_INFO: &str = "build it with full debug info (`debug = true` in Cargo's profile, or -g), or give that info's folder with --debug-dir, and record again";

#[derive(Debug, thiserror::Error)]
pub enum NoTasks {
    #[error(
        "tasks are found by a walk of the heap, and this file has none; use `costscope inspect PID`, or record with `costscope run --retainers -- PROGRAM`"
    )]
    NoWalk,
    #[error("this recording is from a release that did not look for tasks; record it again")]
    Older,
    #[error("the program's debug info has no types, so its tasks cannot be found; {DEBUG_INFO}")]
    NoTypes,
    #[error(
        "no function or type in that census's chains of awaits matches `{0}`; a pattern matches whole names, so try `*{0}*`"
    )]
    NoMatch(String),
    #[error(transparent)]
    NoHeap(#[from] NoHeap),
}

pub struct AwaitsQuestion {
    pub pattern: Option<Pattern>,
    pub census: Option<CensusChoice>,
    /// Whether small rows, and the futures inside libraries, are shown too.
    pub is_whole: bool,
}

/// The number of tasks at one place, in each census.
struct Trend {
    /// One of the rows that have this place.
    row: Row,
    tasks: Vec<u64>,
}

pub struct TaskReport<'a> {
    profile: &'a Profile,
    question: &'a AwaitsQuestion,
    census: &'a Census,
    rows: Vec<Row>,
    /// The censuses of the same process, in order of time.
    censuses: Vec<&'a Census>,
    /// The places, from the one that has grown most.
    trends: Vec<Trend>,
}

fn awaits_of(census: &Census) -> Option<&Awaits> {
    census.walk.as_ref()?.awaits.as_ref()
}

fn trends(censuses: &[&Census], maker: &Rows) -> Vec<Trend> {
    let mut all = BTreeMap::new();
    for (index, census) in censuses.iter().enumerate() {
        for row in awaits_of(census).map(|it| maker.of(&it.groups)).unwrap_or_default() {
            let (key, tasks) = (row.place(), row.group.amounts.tasks);
            let trend =
                all.entry(key).or_insert_with(|| Trend { row, tasks: vec![0; censuses.len()] });
            trend.tasks[index] = trend.tasks[index].saturating_add(tasks);
        }
    }
    let mut all = Vec::from_iter(all.into_values());
    all.sort_by_key(|it| Reverse(it.rise()));
    all
}

impl Trend {
    /// How far the number has risen above the first, at most. A program often ends with no tasks.
    fn rise(&self) -> u64 {
        self.tasks.iter().max().zip(self.tasks.first()).map_or(0, |(most, first)| most - first)
    }
}

impl<'a> TaskReport<'a> {
    pub fn new(
        profile: &'a Profile,
        filter: &HeapFilter,
        question: &'a AwaitsQuestion,
    ) -> Result<Self, NoTasks> {
        let mut censuses = profile.censuses(filter, true);
        if censuses.is_empty() {
            return Err(match profile.run.mode {
                Mode::Retainers => NoHeap::NoneTaken("retainer census").into(),
                _ => NoTasks::NoWalk,
            });
        }
        let maker = Rows::new(profile, question);
        let tasks = |census: &&Census| {
            let groups = awaits_of(census).into_iter().flat_map(|it| &it.groups);
            let tasks =
                groups.filter(|it| maker.is_wanted(it)).map(|it| u128::from(it.amounts.tasks));
            (tasks.sum::<u128>(), census.total().bytes)
        };
        let largest = censuses.iter().copied().max_by_key(tasks);
        let choice = question.census.unwrap_or(CensusChoice::Largest);
        let census = choose_beside(profile, filter, choice, largest)?;
        let awaits = awaits_of(census).ok_or(NoTasks::Older)?;
        let rows = maker.of(&awaits.groups);
        match &question.pattern {
            _ if awaits.groups.is_empty() && awaits.lacks_types => return Err(NoTasks::NoTypes),
            Some(pattern) if rows.is_empty() => return Err(NoTasks::NoMatch(pattern.to_string())),
            _ => {}
        }
        censuses.retain(|it| it.process == census.process);
        let trends = trends(&censuses, &maker);
        Ok(Self { profile, question, census, rows, censuses, trends })
    }

    pub fn caveats(&self) -> Caveats {
        let mut caveats = self.profile.caveats.clone();
        if awaits_of(self.census).is_some_and(|it| it.lacks_types)
            || self.rows.iter().any(|it| it.group.state == TaskState::Unknown)
        {
            caveats.add(CaveatKind::NoHolders.says(format!(
                "Debug info is missing for some of the program's tasks. To see where they are, {DEBUG_INFO}. Dependencies need it too."
            )));
        }
        caveats
    }
}
