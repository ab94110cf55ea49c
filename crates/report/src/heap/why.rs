//! `why`: the paths from the roots to what is held, and what each root retains.

use super::overview::{largest_walked, shares};
use super::{NoHeap, Sizes, seconds};
use crate::fit::shorten;
use crate::summary::counted;
use costscope_formats::printable;
use costscope_model::{
    Census, HeapFilter, HeapNames, Holding, Live, Path, PathId, Pattern, Profile, RetainerSet,
    SetId, Sieve, Stacks,
};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CensusChoice {
    Largest,
    First,
    Last,
    Number(u64),
    /// The nearest to this time.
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
    pub most_roots: usize,
    pub most_paths: usize,
    pub sizes: Sizes,
    pub width: Option<usize>,
}

/// The blocks of a census that lie alike and come from one stack.
type Amounts = BTreeMap<(Holding, u32), Live>;

/// The blocks at one path, or the unreached ones of one type and stack.
#[derive(Default)]
struct Line {
    live: Live,
    stacks: BTreeMap<u32, u64>,
    sets: BTreeMap<SetId, u64>,
}

/// A root, or else the set of what no root reaches.
type Group = Result<PathId, SetId>;

fn choose<'a>(
    profile: &'a Profile,
    filter: &HeapFilter,
    choice: CensusChoice,
) -> Result<&'a Census, NoHeap> {
    let largest = largest_walked(profile, filter);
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

fn amounts(census: &Census, sieve: &mut Sieve) -> Amounts {
    let mut amounts = Amounts::new();
    for (row, holding) in census.rows.iter().filter_map(|row| Some((row, row.holding?))) {
        if let Some(stack) = sieve.pass(row) {
            *amounts.entry((holding, stack)).or_default() += row.live;
        }
    }
    amounts
}

/// Takes off what was there before. Blocks that several roots share can change their path,
/// so what is left over comes off others of the same set, type and stack.
fn subtract(later: &mut Amounts, earlier: Amounts) {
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
    stacks: &Stacks,
) -> bool {
    let on_path = |(_, step): (_, &Path)| match step {
        Path::Root(retainer) => names.retainers[retainer.index()].matches(pattern),
        Path::Step { field, block_type, .. } => {
            field
                .split(['.', '[', ' ', '{', '}'])
                .any(|name| !name.is_empty() && pattern.matches_whole(name))
                || pattern.matches_type(&names.types[block_type.index()])
        }
    };
    names.set_matches(&names.sets[holding.set.index()], pattern)
        || pattern.matches_type(&names.types[holding.block_type.index()])
        || pattern.matches_path(&stacks.top(stack).label)
        || holding.path.is_some_and(|path| names.steps(path).any(on_path))
}

fn largest_first<K: Copy + Ord>(amounts: &BTreeMap<K, u64>) -> Vec<K> {
    let mut keys: Vec<K> = amounts.keys().copied().collect();
    keys.sort_by_key(|key| Reverse(amounts[key]));
    keys
}

struct Answer<'a> {
    names: &'a HeapNames,
    stacks: &'a Stacks<'a>,
    question: &'a Question,
    retained: BTreeMap<PathId, Live>,
    retained_before: Option<BTreeMap<PathId, Live>>,
    /// All that each root's paths lead to.
    reached: BTreeMap<PathId, u64>,
}

pub fn write_why(
    profile: &Profile,
    filter: &HeapFilter,
    question: &Question,
    out: &mut impl Write,
) -> Result<(), NoHeap> {
    let census = choose(profile, filter, question.census.unwrap_or(CensusChoice::Largest))?;
    let own = HeapFilter { processes: Some(vec![census.process]), ..filter.clone() };
    let earlier = question.since.map(|choice| choose(profile, &own, choice)).transpose()?;
    let (names, mut sieve) = (&profile.heap.names, Sieve::new(profile, filter));
    let root_of = |holding: Holding| -> Group {
        holding.path.and_then(|path| names.steps(path).last()).map(|it| it.0).ok_or(holding.set)
    };
    let mut shown = amounts(census, &mut sieve);
    let mut reached = BTreeMap::new();
    for (root, row) in census.rows.iter().filter_map(|row| Some((root_of(row.holding?).ok()?, row)))
    {
        let sum: &mut u64 = reached.entry(root).or_default();
        *sum = sum.saturating_add(row.live.bytes);
    }
    if let Some(pattern) = &question.pattern {
        let all = std::mem::take(&mut shown);
        let passing = |is_match: &dyn Fn(Holding, u32) -> bool| -> Amounts {
            all.iter()
                .filter(|((holding, stack), _)| is_match(*holding, *stack))
                .map(|(key, live)| (*key, *live))
                .collect()
        };
        shown = passing(&|holding, stack| matches(pattern, holding, stack, names, &sieve.stacks));
        if shown.is_empty() {
            shown = passing(&|_, stack| {
                sieve.stacks.centres(stack).any(|centre| pattern.matches_centre(centre))
            });
        }
        if shown.is_empty() {
            return Err(NoHeap::NoMatch(pattern.to_string()));
        }
    }
    earlier.inspect(|earlier| subtract(&mut shown, amounts(earlier, &mut sieve)));
    write_heading(profile, census, earlier, question, out)?;

    let mut groups = BTreeMap::<Group, BTreeMap<_, Line>>::new();
    for (&(holding, stack), &live) in &shown {
        let key = (
            holding.path,
            holding.beyond,
            holding.block_type,
            holding.path.is_none().then_some(stack),
        );
        let line = groups.entry(root_of(holding)).or_default().entry(key).or_default();
        line.live += live;
        for sum in
            [line.stacks.entry(stack).or_default(), line.sets.entry(holding.set).or_default()]
        {
            *sum = sum.saturating_add(live.bytes);
        }
    }
    let retained = |census: &Census| {
        census.walk.iter().flat_map(|walk| walk.retained.iter().copied()).collect()
    };
    let answer = Answer {
        names,
        stacks: &sieve.stacks,
        question,
        retained: retained(census),
        retained_before: earlier.map(retained),
        reached,
    };
    let mut groups: Vec<(Group, Live, Vec<_>)> = groups
        .into_iter()
        .map(|(group, lines)| {
            (group, lines.values().map(|it| it.live).sum(), lines.into_iter().collect())
        })
        .collect();
    groups.sort_by_key(|(_, live, _)| Reverse(live.bytes));
    let total: Live = shown.values().copied().sum();
    // A leak is worth knowing of, however small.
    let is_listed = |rank, group: &Group, live: &Live| {
        group.is_err()
            || rank < question.most_roots
                && (question.most_roots == usize::MAX || live.bytes >= total.bytes / 1000)
    };
    let (mut left_out, mut rest) = (0, Live::default());
    for (rank, (group, live, mut lines)) in groups.into_iter().enumerate() {
        if !is_listed(rank, &group, &live) {
            left_out += 1;
            rest += live;
            continue;
        }
        writeln!(out, "\n{}", printable(&answer.group_heading(group, live)))?;
        lines.sort_by_key(|(_, line)| Reverse(line.live.bytes));
        let is_notable =
            |line: &Line| question.most_paths == usize::MAX || line.live.bytes >= live.bytes / 200;
        let count =
            lines.iter().take(question.most_paths).take_while(|(_, line)| is_notable(line)).count();
        for ((path, beyond, block_type, _), line) in &lines[..count] {
            answer.write_line(*path, *beyond, &names.types[block_type.index()], line, out)?;
        }
        if count < lines.len() {
            let rest = lines[count..].iter().map(|(_, line)| line.live).sum();
            writeln!(
                out,
                "  and {} at {}",
                answer.amount(rest),
                counted(lines.len() - count, "smaller place")
            )?;
        }
    }
    if left_out > 0 {
        writeln!(
            out,
            "\n{} under {}; --all lists them.",
            answer.amount(rest),
            counted(left_out, "smaller root")
        )?;
    } else if shown.is_empty() {
        writeln!(out, "\nNothing {}.", if earlier.is_some() { "has grown" } else { "is live" })?;
    }
    Ok(())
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
    writeln!(
        out,
        "{name}{pid}, census {} at {at}{which}: {}",
        census.number,
        question.sizes.with_blocks(total)
    )?;
    writeln!(out, "  {}", shares(census).unwrap_or_default())?;
    earlier.map_or(Ok(()), |earlier| {
        let change = question.sizes.change(earlier.total().bytes, total.bytes);
        writeln!(
            out,
            "  {change} since census {} at {}. This is what grew:",
            earlier.number,
            seconds(earlier.time_ms)
        )
    })
}

impl Answer<'_> {
    fn amount(&self, live: Live) -> String {
        format!(
            "{}{}",
            if self.retained_before.is_some() { "+" } else { "" },
            self.question.sizes.with_blocks(live)
        )
    }

    fn name(&self, name: &str) -> String {
        self.question
            .width
            .map_or_else(|| name.into(), |width| shorten(name, (2 * width / 3).max(40)))
    }

    fn group_heading(&self, group: Group, shown: Live) -> String {
        let sizes = self.question.sizes;
        let root = match group {
            Ok(root) => root,
            Err(set) if self.names.sets[set.index()] == RetainerSet::Unreachable => {
                return format!(
                    "UNREACHABLE: {} that nothing points to, or only a cycle does",
                    self.amount(shown)
                );
            }
            Err(_) => {
                return format!(
                    "UNKNOWN: {} that no known root reaches; the roots are incomplete",
                    self.amount(shown)
                );
            }
        };
        let retained = self.retained.get(&root).copied().unwrap_or_default();
        let change = self.retained_before.as_ref().map_or(String::new(), |before| {
            format!(
                " ({})",
                sizes.change(before.get(&root).map_or(0, |it| it.bytes), retained.bytes)
            )
        });
        let shared = match self
            .reached
            .get(&root)
            .map_or(0, |reached| reached.saturating_sub(retained.bytes))
        {
            0 => String::new(),
            shared => format!(", and shares {} with other roots", sizes.of(shared)),
        };
        format!(
            "{} retains {}{change}{shared}",
            self.names.path_label(root),
            sizes.with_blocks(retained)
        )
    }

    fn write_line(
        &self,
        path: Option<PathId>,
        beyond: bool,
        block_type: &str,
        line: &Line,
        out: &mut impl Write,
    ) -> io::Result<()> {
        const MOST_NAMES: usize = 3;
        let (block_type, amount, stacks) =
            (self.name(block_type), self.amount(line.live), largest_first(&line.stacks));
        let Some(path) = path else {
            let stack: Vec<_> = stacks
                .iter()
                .flat_map(|&stack| self.stacks.centres(stack))
                .map(|it| self.name(&it.label))
                .collect();
            let shown = if self.question.width.is_some() {
                stack.len().min(MOST_NAMES + 1)
            } else {
                stack.len()
            };
            let stack = stack[..shown].join("/") + if shown < stack.len() { "/…" } else { "" };
            return writeln!(
                out,
                "  {}",
                printable(&format!("{block_type}, {amount}, allocated in {stack}"))
            );
        };
        let mut allocators: Vec<String> = Vec::new();
        for label in stacks.iter().map(|&stack| self.name(&self.stacks.top(stack).label)) {
            allocators.extend((!allocators.contains(&label)).then_some(label));
        }
        let more = if allocators.len() > MOST_NAMES { " and others" } else { "" };
        allocators.truncate(MOST_NAMES);
        let place = self.names.path_label(path) + if beyond { " …" } else { "" };
        let text = format!(
            "{place}: {block_type}, {amount}, allocated in {}{more}",
            allocators.join(", ")
        );
        writeln!(out, "  {}", printable(&text))?;

        let Some((root_path, &Path::Root(root))) = self.names.steps(path).last() else {
            return Ok(());
        };
        let retained =
            self.retained.get(&path).filter(|_| !beyond && self.retained_before.is_none());
        let is_news =
            |it: &&Live| it.bytes > line.live.bytes && Some(*it) != self.retained.get(&root_path);
        if let Some(&retained) = retained.filter(is_news) {
            writeln!(out, "      these retain {}", self.question.sizes.with_blocks(retained))?;
        }
        let is_root = |set: &SetId| self.names.sets[set.index()].members() == [root];
        let sets = largest_first(&line.sets);
        for set in sets.iter().take(MOST_NAMES).filter(|set| !is_root(set)) {
            let part = if sets.len() > 1 {
                format!("{} ", self.question.sizes.of(line.sets[set]))
            } else {
                String::new()
            };
            writeln!(out, "      {part}held by {}", printable(&self.names.set_label(*set)))?;
        }
        Ok(())
    }
}
