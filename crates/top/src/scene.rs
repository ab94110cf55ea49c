//! The figures of one moment.

use crate::holders::{self, Holder};
use costscope_model::WaitReason;
use costscope_model::{
    CaveatKind, Costs, Lens, Measure, Periods, Profile, Tree, TreeOptions, WithWaits,
};
use costscope_report::{Choice, WaitRow, wait_place, wait_rows};
use costscope_text::printable;

/// How far back a live view looks.
const WINDOW_MS: u64 = 5000;

pub struct ThreadCosts {
    pub name: String,
    pub tid: u32,
    pub process: String,
    pub entries: u64,
    pub costs: Costs,
}

pub struct Scene {
    pub program: String,
    /// Whether the costs are those of the last seconds, and shown as rates.
    pub is_live: bool,
    /// The wall time that the costs are of.
    pub seconds: f64,
    /// The CPU time that a tick stands for.
    pub tick_seconds: f64,
    pub is_own_code: bool,
    pub tree: Tree,
    pub threads: Vec<ThreadCosts>,
    /// The heap as a tree, whose first node stands above the roots. Empty without a census.
    pub holders: Vec<Holder>,
    /// Whether those are holders, and not the stacks that allocated.
    pub has_holders: bool,
    pub waits: Vec<WaitLine>,
    pub caveats: Vec<String>,
}

/// The waits for one reason at one place.
pub struct WaitLine {
    pub us: u64,
    pub is_idle: bool,
    pub text: String,
    pub source: String,
}

fn waits(profile: &Profile) -> Vec<WaitLine> {
    let rows = wait_rows(profile, &Choice::default(), 1).unwrap_or_default();
    let line = |row: &WaitRow| {
        let [function, source] = if row.reason == WaitReason::NoFreeCore {
            Default::default()
        } else {
            wait_place(&row.stack)
        };
        let holder = row.holders.first().filter(|it| !it.stack.is_empty());
        let holder = holder.map(|it| {
            format!(
                ", {}held by {}",
                if it.is_guess { "probably " } else { "" },
                wait_place(&it.stack)[0]
            )
        });
        let text = format!("{:10} {function}{}", row.reason.name(), holder.unwrap_or_default());
        WaitLine {
            us: row.us,
            is_idle: row.is_idle,
            text: printable(&text).into(),
            source: printable(&source).into(),
        }
    };
    rows.iter().map(line).collect()
}

fn threads(profile: &Profile) -> Vec<ThreadCosts> {
    let mut all = Vec::from_iter(profile.threads.iter().map(|thread| {
        let process = &profile.processes[thread.process.index()];
        let program = process.command.first().and_then(|it| it.rsplit('/').next());
        ThreadCosts {
            name: printable(&thread.name).into(),
            tid: thread.tid,
            process: format!("{} {}", printable(program.unwrap_or_default()), process.pid),
            entries: 0,
            costs: Costs::default(),
        }
    }));
    for (&(thread, _), counts) in &profile.counts {
        let thread = &mut all[thread.index()];
        thread.entries = thread.entries.saturating_add(counts.entries);
        thread.costs += Costs::of(Measure::Bytes, counts.bytes);
    }
    for tick in profile.ticks.sorted() {
        let wall_us = tick.count.saturating_mul(profile.run.tick_ns) / 1000;
        all[tick.site.thread.index()].costs +=
            Costs::of(Measure::Time, tick.count).with(Measure::Wall, wall_us);
    }
    for (wait, us) in profile.judged_waits() {
        all[wait.thread.index()].costs +=
            Costs::of(Measure::Wall, us).with(Measure::Wait, if wait.is_idle { 0 } else { us });
    }
    all
}

impl Scene {
    /// `periods` are given for a recording that is still being written.
    pub fn new(whole: &Profile, periods: Option<&Periods>, lens: &Lens) -> Self {
        let recent = periods.map(|periods| {
            let mut starts = periods.all.iter().map(|it| it.start_ms);
            let from = starts.rfind(|it| it + WINDOW_MS <= whole.elapsed_ms).unwrap_or(0);
            let mut recent = whole.clone();
            recent.restrict(periods, from..=u64::MAX);
            recent.elapsed_ms -= from;
            recent.heap = whole.heap.clone();
            (recent, from)
        });
        let (profile, from) = recent.as_ref().map_or((whole, 0), |it| (&it.0, it.1));
        let seen = profile.through(lens);
        let tree =
            Tree::new(&seen, &TreeOptions { waits: WithWaits::Busy, ..TreeOptions::default() });
        let caveats = costscope_report::all_caveats(whole, &tree);
        let caveats =
            caveats.iter().filter(|it| periods.is_none() || it.kind != CaveatKind::Truncated);
        Self {
            program: printable(whole.run.program_name()).into(),
            is_live: periods.is_some(),
            seconds: (whole.elapsed_ms - from) as f64 / 1e3,
            tick_seconds: whole.run.seconds(1),
            is_own_code: seen.is_own_code,
            caveats: caveats.map(|it| printable(&it.text).into()).collect(),
            threads: threads(profile)
                .into_iter()
                .filter(|it| {
                    periods.is_none()
                        || it.entries > 0
                        || it.costs.with(Measure::Wall, 0) != Costs::default()
                })
                .collect(),
            waits: waits(&seen),
            holders: holders::tree(&seen, periods.is_some()),
            has_holders: whole.heap.censuses.iter().any(|it| it.walk.is_some()),
            tree,
        }
    }
}
