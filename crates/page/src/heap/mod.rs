//! The heap view's data: a chart for each breakdown, and the censuses that explain them.

mod censuses;
mod chart;
mod lifetimes;

use crate::Page;
use censuses::{Censuses, Spare};
use chart::Chart;
use costscope_model::{Bands, Breakdown, CaveatKind, HeapFilter, ProcessId, Profile};
use costscope_report::TaskOutline;
use lifetimes::Lifetimes;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;

const MAX_PROCESSES: usize = 24;

#[derive(Serialize)]
struct Heap<'a> {
    charts: Vec<Chart>,
    /// The labels of the processes with censuses, by id.
    processes: BTreeMap<u32, String>,
    /// The most that one process had live, between censuses too, and how far off that can be.
    peak: Option<[u64; 2]>,
    verdict: Option<String>,
    spare: Option<Spare>,
    /// The number of the census with the most async tasks, and where those wait.
    tasks: Option<(u64, &'a [TaskOutline])>,
    lifetimes: Option<Lifetimes>,
}

/// The processes with censuses, largest first.
fn processes(profile: &Profile, filter: &HeapFilter) -> Vec<ProcessId> {
    let mut largest = BTreeMap::<ProcessId, u64>::new();
    for census in profile.censuses(filter, false) {
        let bytes = largest.entry(census.process).or_default();
        *bytes = census.total().bytes.max(*bytes);
    }
    let mut processes: Vec<_> = largest.keys().copied().collect();
    processes.sort_by_key(|process| Reverse(largest[process]));
    processes
}

fn charts(profile: &Profile, filter: &HeapFilter, process: Option<ProcessId>) -> Vec<Chart> {
    let chart = |by: Breakdown| {
        let censuses = profile.censuses_by(by, filter);
        let numbers: Vec<_> = censuses.iter().map(|it| it.number).collect();
        Chart::new(&Bands::new(profile, by, filter), process, &numbers)
    };
    let offered =
        profile.breakdowns().into_iter().filter(|&by| by != Breakdown::Rss || !filter.picks_rows());
    offered.filter_map(chart).collect()
}

impl Page {
    pub fn add_heap(&mut self, profile: &Profile, filter: &HeapFilter) -> io::Result<()> {
        let (mut all, processes) = (charts(profile, filter, None), processes(profile, filter));
        if all.is_empty() {
            return Ok(());
        }
        self.overview.caveats.extend(costscope_report::heap_caveats(profile, filter));
        for &process in processes.iter().take(MAX_PROCESSES).filter(|_| processes.len() > 1) {
            let filter = HeapFilter { processes: Some(vec![process]), ..filter.clone() };
            all.extend(charts(profile, &filter, Some(process)));
        }
        if processes.len() > MAX_PROCESSES {
            self.add_caveat(CaveatKind::Omitted.says(format!(
                "Only the {MAX_PROCESSES} largest processes have heap charts of their own. `costscope view` takes --process for another."
            )));
        }
        let label = |id: &ProcessId| {
            let process = &profile.processes[id.index()];
            (id.0, format!("{} ({})", process.name(), process.pid))
        };
        let peaks = processes.iter().filter_map(|process| profile.heap.peaks.get(process));
        let peak = peaks.map(|it| [it.bytes, it.tolerance]).max().filter(|_| !filter.picks_rows());
        let censuses = (!processes.is_empty())
            .then(|| Censuses::new(profile, filter, &mut self.overview.caveats));
        self.add(
            "heap",
            &Heap {
                charts: all,
                processes: processes.iter().map(label).collect(),
                peak,
                verdict: costscope_report::verdict(profile, filter),
                spare: censuses.as_ref().and_then(Censuses::most_spare),
                tasks: censuses.as_ref().and_then(Censuses::most_tasks),
                lifetimes: Lifetimes::new(profile, filter),
            },
        )?;
        censuses.map_or(Ok(()), |it| self.add("censuses", &it))
    }
}
