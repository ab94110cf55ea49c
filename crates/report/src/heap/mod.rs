//! Reports on the live heap.

mod awaits;
mod chart;
mod ghc;
mod layers;
mod lifetimes;
mod overview;
mod svg;
mod table;
mod verdict;
mod why;

pub use awaits::{AwaitsQuestion, NoTasks, TaskOutline, TaskReport, task_outliner};
pub use layers::{Layering, Order};
pub use lifetimes::{age_bound, lifetime_rows, write_lifetimes};
pub(crate) use overview::largest_walked;
pub use overview::{write_censuses, write_heap_appendix, write_heap_overview};
pub use svg::write_svg;
pub use table::{HeapLayout, write_bands};
pub use verdict::{verdict, write_verdict};
pub use why::{CensusChoice, Question, write_why, write_why_json};

use bytesize::ByteSize;
use costscope_model::{
    Breakdown, CostCentre, HeapFilter, Live, MergedStacks, Mode, Profile, Row, naming,
};
use costscope_text::{counted, printable, with_commas};
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Debug, thiserror::Error)]
pub enum NoHeap {
    #[error("this recording has no census of the heap; record with `costscope run {0} -- PROGRAM`")]
    NoCensus(&'static str),
    #[error(
        "types and holders need a walk of the heap, and this recording has none; record with `costscope run --retainers -- PROGRAM`"
    )]
    NoWalk,
    #[error(
        "this recording has no {0} yet, or could take none; see its notes, and `costscope census` if it is still running"
    )]
    NoneTaken(&'static str),
    #[error("there is no retainer census {0}; `heap --censuses` lists them")]
    NoSuchCensus(String),
    #[error(
        "no holder, field, type or allocating function in that census matches `{0}`; a pattern matches whole names, so try `*{0}*`"
    )]
    NoMatch(String),
    #[error(
        "this file has no census of the heap; run the program with +RTS {0}, and open its .hp or .eventlog file"
    )]
    NoGhcCensus(&'static str),
    #[error("this file has the heap only by {}; run the program with +RTS {} for that", .has.name(), .wanted.ghc_flag())]
    OtherBreakdown { has: Breakdown, wanted: Breakdown },
    #[error("this file has the heap only by {}, so it cannot be filtered that way; GHC can filter as it records, as in +RTS -hy -hcparse", .0.name())]
    Unfilterable(Breakdown),
    #[error("only GHC's files have the heap by {}; choose cost-centre, module, type, retainer or rss", .0.name())]
    OnlyGhc(Breakdown),
    #[error(
        "this file does not have {0}; record with `costscope run --heap -- PROGRAM`, and see its notes if you did"
    )]
    Lacks(&'static str),
    #[error(
        "an inspection does not know where blocks were allocated; go by type, retainer or rss, or record with `costscope run --retainers -- PROGRAM`"
    )]
    NoStacks,
    #[error("RSS is more than blocks, so of the filters only --process goes with --by rss")]
    FilteredRss,
    #[error(
        "a block that was freed has no type or holder, so --type and --retainer do not go with --lifetimes"
    )]
    FilteredLifetimes,
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// The breakdown that says most, of those that the file has.
pub fn usual_breakdown(profile: &Profile) -> Breakdown {
    profile.breakdowns().first().copied().unwrap_or(Breakdown::CostCentre)
}

/// Checks that the file can give this breakdown. The error says why not.
pub fn check_heap(profile: &Profile, filter: &HeapFilter, by: Breakdown) -> Result<(), NoHeap> {
    use Breakdown::*;
    if by == Rss {
        return match profile.censuses_by(by, filter)[..] {
            _ if filter.picks_rows() => Err(NoHeap::FilteredRss),
            [] => Err(NoHeap::Lacks("the parts of RSS")),
            _ => Ok(()),
        };
    } else if profile.ghc.is_some() {
        return ghc::check(profile, filter, by);
    } else if !matches!(by, CostCentre | Module | Type | Retainer) {
        return Err(NoHeap::OnlyGhc(by));
    } else if profile.is_inspection()
        && (matches!(by, CostCentre | Module) || filter.needs_stacks())
    {
        return Err(NoHeap::NoStacks);
    }
    let needs_walk = by.needs_walk() || filter.needs_walk();
    match profile.run.mode {
        _ if !profile.censuses(filter, needs_walk).is_empty() => Ok(()),
        Mode::Profile | Mode::Trace | Mode::Tasks => {
            Err(NoHeap::NoCensus(if needs_walk { "--retainers" } else { "--heap" }))
        }
        Mode::Heap if needs_walk => Err(NoHeap::NoWalk),
        _ => Err(NoHeap::NoneTaken(if needs_walk { "retainer census" } else { "census" })),
    }
}

/// Checks that the file can give lifetimes.
pub fn check_lifetimes(profile: &Profile, filter: &HeapFilter) -> Result<(), NoHeap> {
    if filter.needs_walk() {
        Err(NoHeap::FilteredLifetimes)
    } else if profile.heap.lifetimes.is_empty() {
        Err(NoHeap::Lacks("the lifetimes of blocks"))
    } else {
        Ok(())
    }
}

/// The sum for each key, largest first.
fn sums<K: Ord>(amounts: impl Iterator<Item = (K, Live)>) -> Vec<(K, Live)> {
    let mut sums = BTreeMap::<K, Live>::new();
    amounts.for_each(|(key, live)| *sums.entry(key).or_default() += live);
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, live)| Reverse(live.bytes));
    sums
}

/// A function without its generic arguments, so that its instances count as one.
fn function_name(centre: &CostCentre) -> String {
    naming::without_arguments(&naming::readable(centre), 0).replace("::<…>", "")
}

/// What each function has allocated of some rows, largest first.
fn by_function<'a>(
    rows: impl Iterator<Item = &'a Row>,
    stacks: &mut MergedStacks,
) -> Vec<(String, Live)> {
    let numbered = sums(rows.map(|row| (stacks.number(row.call), row.live)));
    sums(numbered.into_iter().map(|(stack, live)| (function_name(stacks.top(stack)), live)))
}

/// How to write numbers of bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Sizes {
    #[default]
    Rounded,
    Exact,
}

impl Sizes {
    pub(crate) fn of(self, bytes: u64) -> String {
        match self {
            Self::Rounded => ByteSize(bytes).to_string(),
            Self::Exact => format!("{} B", with_commas(bytes)),
        }
    }

    fn change(self, from: u64, to: u64) -> String {
        let sign = crate::table::sign(from, to);
        format!("{sign}{}", self.of(from.abs_diff(to)))
    }

    /// A size with its number of blocks, except for GHC's files, which count none.
    fn with_blocks(self, live: Live) -> String {
        if live.blocks == 0 && live.bytes > 0 {
            return self.of(live.bytes);
        }
        format!("{} in {}", self.of(live.bytes), counted(live.blocks as usize, "block"))
    }
}

fn seconds(time_ms: u64) -> String {
    format!("{:.2} s", time_ms as f64 / 1000.0)
}

fn age(age_ms: u64) -> String {
    match age_ms {
        ..1000 => format!("{age_ms} ms"),
        1000..120_000 => format!("{:.1} s", age_ms as f64 / 1e3),
        120_000..7_200_000 => format!("{} min", age_ms / 60_000),
        _ => format!("{:.1} h", age_ms as f64 / 3.6e6),
    }
}

fn title(profile: &Profile, by: Breakdown) -> String {
    let program = printable(profile.run.program_name());
    match by {
        Breakdown::Whole => format!("{program}: the live heap after each major collection"),
        Breakdown::Rss => format!("{program}: resident memory"),
        _ => format!("{program}: the live heap by {}", by.name()),
    }
}

/// A band's name after its id, if it has one.
fn band_title(band: &costscope_model::Band) -> String {
    band.id
        .filter(|&id| id != 0)
        .map_or_else(|| band.label.clone(), |id| format!("({id}) {}", band.label))
}
