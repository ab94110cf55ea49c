//! `why`: which census, and which of its blocks, a question is about.

mod answer;
mod json;
mod outline;

pub use json::write_why_json;

use super::ghc::Holders;
use super::overview::{largest_walked, peak_makers, shares};
use super::{NoHeap, Sizes, seconds};
use answer::Answer;
use costscope_model::{
    Census, HeapFilter, HeapNames, Holding, Live, MergedStacks, Path, Pattern, Profile,
    RetainerSet, Row, Sieve, Usage,
};
use costscope_text::printable;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::str::FromStr;

/// How many holders are listed, unless all are asked for.
pub(super) const MAX_ROOTS: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CensusChoice {
    Largest,
    First,
    Last,
    Number(u64),
    /// The census nearest to this time.
    AtMs(u64),
}

impl FromStr for CensusChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let time =
            || text.strip_suffix('s')?.trim().parse::<f64>().ok().filter(|seconds| *seconds >= 0.0);
        match text {
            "largest" => Some(Self::Largest),
            "first" => Some(Self::First),
            "last" | "exit" => Some(Self::Last),
            _ => text.parse().ok().map(Self::Number).or_else(|| Some(Self::AtMs((1000.0 * time()?) as u64))),
        }
        .ok_or("give largest, first, last, a census's number, or a time with a decimal point, such as 2.5s")
    }
}

pub struct Question {
    pub pattern: Option<Pattern>,
    pub census: Option<CensusChoice>,
    /// Show what has grown since this census.
    pub since: Option<CensusChoice>,
    /// Whether small roots and branches are left out.
    pub is_limited: bool,
    pub sizes: Sizes,
    pub width: Option<usize>,
}

/// Where blocks were allocated: a stack's number, and the file and line in its top function.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Origin<'a> {
    stack: u32,
    line: Option<(&'a str, u32)>,
}

/// The blocks of a census that lie alike and have one origin.
type LiveByHolding<'a> = BTreeMap<(Holding, Origin<'a>), Live>;

fn choose<'a>(
    profile: &'a Profile,
    filter: &HeapFilter,
    choice: CensusChoice,
) -> Result<&'a Census, NoHeap> {
    choose_beside(profile, filter, choice, largest_walked(profile, filter))
}

/// The census that a choice means, given which one counts as the largest.
pub(super) fn choose_beside<'a>(
    profile: &'a Profile,
    filter: &HeapFilter,
    choice: CensusChoice,
    largest: Option<&'a Census>,
) -> Result<&'a Census, NoHeap> {
    let all = profile.censuses(filter, true).into_iter();
    // Of several processes, the largest is meant.
    let mut same =
        all.clone().filter(|census| Some(census.process) == largest.map(|it| it.process));
    match choice {
        CensusChoice::Largest => largest,
        CensusChoice::First => same.next(),
        CensusChoice::Last => same.next_back(),
        CensusChoice::Number(number) => all.into_iter().find(|census| census.number == number),
        CensusChoice::AtMs(time_ms) => same.min_by_key(|census| census.time_ms.abs_diff(time_ms)),
    }
    .ok_or_else(|| {
        NoHeap::NoSuchCensus(if let CensusChoice::Number(it) = choice {
            it.to_string()
        } else {
            "of that process".into()
        })
    })
}

/// Some rows that pass, each under its key.
fn keyed<'a, 'b>(
    rows: &'b [Row],
    sieve: &mut Sieve<'a>,
) -> impl Iterator<Item = ((Holding, Origin<'a>), &'b Row)> {
    rows.iter().filter_map(|row| {
        let (holding, stack) = (row.holding?, sieve.pass(row)?);
        let line = sieve.stacks.line(row.call).map(|it| (&*it.file, it.line));
        Some(((holding, Origin { stack, line }), row))
    })
}

fn mappings_of(census: &Census) -> &[Row] {
    census.walk.as_ref().map_or(&[], |walk| &walk.mappings)
}

/// A census's blocks and mappings.
fn amounts<'a>(census: &Census, sieve: &mut Sieve<'a>) -> LiveByHolding<'a> {
    let mut amounts = LiveByHolding::new();
    for rows in [&census.rows, mappings_of(census)] {
        keyed(rows, sieve).for_each(|(key, row)| *amounts.entry(key).or_default() += row.live);
    }
    amounts
}

/// Takes off what was there before. Blocks that several roots share can change their path,
/// so what is left over comes off others of the same set, type and stack.
fn subtract<'a>(later: &mut LiveByHolding<'a>, earlier: LiveByHolding<'a>) {
    fn take(from: &mut Live, amount: &mut Live) {
        let (bytes, blocks) = (from.bytes.min(amount.bytes), from.blocks.min(amount.blocks));
        for side in [from, amount] {
            *side = Live { bytes: side.bytes - bytes, blocks: side.blocks - blocks };
        }
    }
    let mut left = BTreeMap::<_, Live>::new();
    for ((holding, stack), mut live) in earlier {
        later.entry((holding, stack)).and_modify(|now| take(now, &mut live));
        *left.entry((holding.set, holding.block_type, stack)).or_default() += live;
    }
    for (&(holding, stack), now) in later.iter_mut() {
        left.entry((holding.set, holding.block_type, stack)).and_modify(|left| take(now, left));
    }
    later.retain(|_, live| live.bytes > 0);
}

fn matches(
    pattern: &Pattern,
    holding: Holding,
    stack: u32,
    names: &HeapNames,
    stacks: &MergedStacks,
) -> bool {
    let on_path = |(_, step): (_, &Path)| match step {
        Path::Root(retainer) => names.retainers[retainer.index()].matches(pattern),
        Path::Step { field, block_type, .. } => {
            field
                .split(['.', '[', ' ', '{', '}'])
                .any(|name| !name.is_empty() && pattern.matches_whole(name))
                || pattern.matches_type(&names.types[block_type.index()].name)
        }
    };
    names.set_matches(&names.sets[holding.set.index()], pattern)
        || pattern.matches_type(&names.types[holding.block_type.index()].name)
        || pattern.matches_path(&stacks.top(stack).label)
        || holding.path.is_some_and(|path| names.steps(path).any(on_path))
}

/// Whether a path has a part of one in it, such as `static app .cache` or `.entries[*] .body`. Spaces
/// and question marks do not matter.
fn has_branch(path: &str, part: &str) -> bool {
    let [path, part] = [path, part].map(|it| it.replace([' ', '?'], ""));
    let is_in_word = |rest: &str| rest.starts_with(|it: char| it.is_alphanumeric() || it == '_');
    path.match_indices(&part).any(|(at, _)| !is_in_word(&path[at + part.len()..]))
}

/// What to say when a question is about no blocks.
fn nothing(profile: &Profile, filter: &HeapFilter, question: &Question, census: &Census) -> String {
    let (sets, patterns) =
        (&profile.heap.names.sets, filter.retainers.iter().chain(&question.pattern));
    let in_set = |set: RetainerSet| -> Live {
        let rows = census
            .rows
            .iter()
            .filter(|row| row.holding.is_some_and(|it| sets[it.set.index()] == set));
        rows.map(|row| row.live).sum()
    };
    let others = HeapFilter { retainers: Vec::new(), ..filter.clone() };
    let is_about_leaks = patterns.into_iter().any(is_about_leaks) && !others.picks_rows();
    let doubtful = [
        (RetainerSet::ProbablyUnreachable, "probably leaked"),
        (RetainerSet::Unknown, "lack a known root"),
    ];
    let doubtful =
        doubtful.into_iter().map(|(set, why)| (in_set(set.clone()), why, set.special_name()));
    match doubtful.into_iter().find(|it| it.0.blocks > 0) {
        _ if question.since.is_some() => "Nothing has grown.".into(),
        Some((live, why, Some(name))) if is_about_leaks => {
            format!(
                "Nothing has surely leaked, but {} {why}: see --retainer {name}.",
                question.sizes.with_blocks(live)
            )
        }
        _ if is_about_leaks && in_set(RetainerSet::Unreachable).blocks == 0 => {
            "Nothing has leaked.".into()
        }
        _ if census.rows.is_empty() => "Nothing is live.".into(),
        _ => "No live block passes the filters.".into(),
    }
}

fn is_about_leaks(pattern: &Pattern) -> bool {
    pattern.is_specific()
        && RetainerSet::Unreachable.special_name().is_some_and(|it| pattern.matches_whole(it))
}

/// The blocks that a question is about.
struct Subject<'a> {
    census: &'a Census,
    earlier: Option<&'a Census>,
    stacks: MergedStacks<'a>,
    amounts: LiveByHolding<'a>,
    mappings: LiveByHolding<'a>,
    /// Empty if only growth is asked for.
    usages: BTreeMap<(Holding, Origin<'a>), Usage>,
}

impl<'a> Subject<'a> {
    fn usage(&self, key: &(Holding, Origin<'a>)) -> Usage {
        self.usages.get(key).copied().unwrap_or_default()
    }
}

pub fn write_why(
    profile: &Profile,
    filter: &HeapFilter,
    question: &Question,
    out: &mut impl Write,
) -> Result<(), NoHeap> {
    if let Some(heap) = profile.ghc_heap() {
        return Ok(Holders::new(profile, heap, filter, question)?.write(profile, question, out)?);
    }
    let subject = subject(profile, filter, question)?;
    write_heading(profile, subject.census, subject.earlier, question, out)?;
    if subject.amounts.is_empty() && subject.mappings.is_empty() {
        return Ok(writeln!(out, "\n{}", nothing(profile, filter, question, subject.census))?);
    }
    Ok(Answer::new(profile, question, &subject).write(out)?)
}

fn subject<'a>(
    profile: &'a Profile,
    filter: &'a HeapFilter,
    question: &Question,
) -> Result<Subject<'a>, NoHeap> {
    let census = choose(profile, filter, question.census.unwrap_or(CensusChoice::Largest))?;
    let own = HeapFilter { processes: Some(vec![census.process]), ..filter.clone() };
    let earlier = question.since.map(|choice| choose(profile, &own, choice)).transpose()?;
    let (names, mut sieve) = (&profile.heap.names, Sieve::new(profile, filter));
    let mut shown = amounts(census, &mut sieve);
    if let Some(pattern) = &question.pattern {
        let all = std::mem::take(&mut shown);
        let passing = |is_match: &dyn Fn(Holding, u32) -> bool| -> LiveByHolding<'a> {
            all.iter()
                .filter(|((holding, origin), _)| is_match(*holding, origin.stack))
                .map(|(key, live)| (*key, *live))
                .collect()
        };
        let part = pattern.to_string();
        if part.contains(['.', '[', '{']) {
            shown = passing(&|it, _| {
                it.path.is_some_and(|path| has_branch(&names.path_label(path), &part))
            });
        }
        if shown.is_empty() {
            shown =
                passing(&|holding, stack| matches(pattern, holding, stack, names, &sieve.stacks));
        }
        if shown.is_empty() {
            shown = passing(&|_, stack| {
                sieve.stacks.centres(stack).any(|centre| pattern.matches_centre(centre))
            });
        }
        if shown.is_empty() && !is_about_leaks(pattern) {
            return Err(NoHeap::NoMatch(pattern.to_string()));
        }
    }
    earlier.inspect(|earlier| subtract(&mut shown, amounts(earlier, &mut sieve)));
    let mapped: BTreeSet<_> = keyed(mappings_of(census), &mut sieve).map(|it| it.0).collect();
    let (mappings, amounts) = shown.into_iter().partition(|(key, _)| mapped.contains(key));
    let mut usages = BTreeMap::<_, Usage>::new();
    for (key, row) in keyed(&census.rows, &mut sieve).take_while(|_| earlier.is_none()) {
        *usages.entry(key).or_default() += row.usage;
    }
    Ok(Subject { census, earlier, stacks: sieve.stacks, amounts, mappings, usages })
}

fn write_heading(
    profile: &Profile,
    census: &Census,
    earlier: Option<&Census>,
    question: &Question,
    out: &mut impl Write,
) -> io::Result<()> {
    let process = &profile.processes[census.process.index()];
    let which = if question.census.is_none_or(|choice| choice == CensusChoice::Largest) {
        " (the largest)"
    } else {
        ""
    };
    let (name, at, total) = (printable(process.name()), seconds(census.time_ms), census.total());
    let pid =
        if profile.processes.len() > 1 { format!(" ({})", process.pid) } else { String::new() };
    let moment = match profile.is_inspection() {
        true => format!(" ({}), inspected", process.pid),
        false => format!("{pid}, census {} at {at}{which}", census.number),
    };
    writeln!(out, "{name}{moment}: {}", question.sizes.with_blocks(total))?;
    shares(census, &profile.heap.names).map_or(Ok(()), |it| writeln!(out, "  {it}"))?;
    let peak = profile
        .heap
        .at_peak
        .get(&census.process)
        .filter(|_| question.census.is_none() && earlier.is_none());
    if let Some(peak) = peak.filter(|it| it.total().bytes - it.total().bytes / 20 > total.bytes) {
        let (size, at) = (question.sizes.of(peak.total().bytes), seconds(peak.time_ms));
        writeln!(
            out,
            "  The peak was {size} at {at}: {}.",
            printable(&peak_makers(profile, peak, question.sizes))
        )?;
        writeln!(out, "  No walk came near it, so the holders below are from another moment.")?;
    }
    earlier.map_or(Ok(()), |earlier| {
        let change = question.sizes.change(earlier.total().bytes, total.bytes);
        writeln!(
            out,
            "  {change} since census {} at {}. Only growth is listed.",
            earlier.number,
            seconds(earlier.time_ms)
        )
    })
}
