//! The text of `why`: a paragraph for each holder, and a line for each place under it.

use super::{LiveByHolding, Question};
use crate::fit::shorten_paths;
use costscope_model::{
    Census, HeapNames, Holding, Live, MergedStacks, Path, PathId, RetainerSet, SetId, TypeId,
    naming,
};
use costscope_text::{counted, printable};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

const MAX_NAMES: usize = 3;

/// A root heads what it mostly has to itself. What it shares goes by retainer set, as does what no
/// root reaches.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Holder {
    Root(PathId),
    Set(SetId),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Reached { path: PathId, beyond: bool },
    Unreached { stack: u32 },
}

#[derive(Default)]
struct Line {
    live: Live,
    stacks: BTreeMap<u32, u64>,
    sets: BTreeMap<SetId, u64>,
}

type LinesByPlace = BTreeMap<(Reach, TypeId), Line>;

pub struct Answer<'a> {
    names: &'a HeapNames,
    stacks: &'a MergedStacks<'a>,
    question: &'a Question,
    retained: BTreeMap<PathId, Live>,
    retained_before: Option<BTreeMap<PathId, Live>>,
    /// All that each root's paths lead to.
    reached: BTreeMap<PathId, Live>,
    /// What lies at each path itself.
    own: BTreeMap<PathId, Live>,
}

fn largest_first<K: Copy + Ord>(amounts: &BTreeMap<K, u64>) -> Vec<K> {
    let mut keys: Vec<K> = amounts.keys().copied().collect();
    keys.sort_by_key(|key| Reverse(amounts[key]));
    keys
}

fn root_of(names: &HeapNames, path: PathId) -> PathId {
    names.steps(path).last().map_or(path, |(root, _)| root)
}

impl<'a> Answer<'a> {
    pub fn new(
        names: &'a HeapNames,
        stacks: &'a MergedStacks,
        question: &'a Question,
        census: &Census,
        earlier: Option<&Census>,
    ) -> Self {
        let retained = |census: &Census| {
            census.walk.iter().flat_map(|it| it.retained.iter().copied()).collect()
        };
        let (mut reached, mut own) = (BTreeMap::new(), BTreeMap::new());
        for row in &census.rows {
            if let Some(Holding { path: Some(path), beyond, .. }) = row.holding {
                *reached.entry(root_of(names, path)).or_default() += row.live;
                *own.entry(path).or_default() += if beyond { Live::default() } else { row.live };
            }
        }
        Self {
            names,
            stacks,
            question,
            retained: retained(census),
            retained_before: earlier.map(retained),
            reached,
            own,
        }
    }

    fn retained(&self, path: PathId) -> Live {
        self.retained.get(&path).copied().unwrap_or_default()
    }

    fn shared(&self, root: PathId) -> u64 {
        self.reached.get(&root).map_or(0, |all| all.bytes.saturating_sub(self.retained(root).bytes))
    }

    fn is_only(&self, set: SetId, root: PathId) -> bool {
        matches!(self.names.paths[root.index()], Path::Root(own) if self.names.sets[set.index()].members() == [own])
    }

    fn holder(&self, Holding { path, set, .. }: Holding) -> Holder {
        let is_head = |&root: &PathId| {
            self.shared(root) <= self.retained(root).bytes || self.is_only(set, root)
        };
        path.map(|path| root_of(self.names, path))
            .filter(is_head)
            .map_or(Holder::Set(set), Holder::Root)
    }

    pub fn write(&self, amounts: &LiveByHolding, out: &mut impl Write) -> io::Result<()> {
        let mut holders = BTreeMap::<Holder, LinesByPlace>::new();
        for (&(holding, stack), &live) in amounts {
            let place = holding.path.map_or(Reach::Unreached { stack }, |path| Reach::Reached {
                path,
                beyond: holding.beyond,
            });
            let line = holders
                .entry(self.holder(holding))
                .or_default()
                .entry((place, holding.block_type))
                .or_default();
            line.live += live;
            for sum in
                [line.stacks.entry(stack).or_default(), line.sets.entry(holding.set).or_default()]
            {
                *sum = sum.saturating_add(live.bytes);
            }
        }
        let sum = |lines: &LinesByPlace| lines.values().map(|line| line.live).sum::<Live>();
        let mut holders: Vec<_> =
            holders.iter().map(|(&holder, lines)| (holder, sum(lines), lines)).collect();
        holders.sort_by_key(|(_, live, _)| Reverse(live.bytes));
        let (total, mut left_out) = (amounts.values().copied().sum::<Live>(), Vec::new());
        for (rank, (holder, live, lines)) in holders.into_iter().enumerate() {
            // A leak is worth knowing of, however small.
            let is_leak = matches!(holder, Holder::Set(set) if self.names.sets[set.index()] == RetainerSet::Unreachable);
            if is_leak
                || self
                    .question
                    .limits
                    .is_none_or(|(most, _)| rank < most && live.bytes >= total.bytes / 1000)
            {
                self.write_holder(holder, live, lines, out)?;
            } else {
                left_out.push(live);
            }
        }
        if !left_out.is_empty() {
            let (rest, holders) =
                (left_out.iter().copied().sum(), counted(left_out.len(), "smaller holder"));
            writeln!(out, "\n{} under {holders}; --all lists them.", self.amount(rest))?;
        } else if amounts.is_empty() {
            writeln!(
                out,
                "\nNothing {}.",
                if self.retained_before.is_some() { "has grown" } else { "is live" }
            )?;
        }
        Ok(())
    }

    fn amount(&self, live: Live) -> String {
        format!(
            "{}{}",
            if self.retained_before.is_some() { "+" } else { "" },
            self.question.sizes.with_blocks(live)
        )
    }

    fn name(&self, name: &str) -> String {
        shorten_paths(name, self.question.width.map_or(usize::MAX, |width| (2 * width / 3).max(40)))
    }

    fn heading(&self, holder: Holder, shown: Live) -> String {
        let (sizes, amount) = (self.question.sizes, self.amount(shown));
        match holder {
            Holder::Set(set) => match &self.names.sets[set.index()] {
                RetainerSet::Unreachable => {
                    format!("UNREACHABLE: {amount} that nothing points to, or only a cycle does")
                }
                RetainerSet::Unknown => format!("UNKNOWN: {amount} that no known root reaches"),
                RetainerSet::Many => format!("MANY retainers share {amount}"),
                RetainerSet::Members(one) if one.len() == 1 => {
                    format!("{} holds {amount}", self.name(&self.names.set_label(set)))
                }
                RetainerSet::Members(_) => format!("{} share {amount}", self.names.set_label(set)),
            },
            Holder::Root(root) => {
                let retained = self.retained(root);
                let change = self.retained_before.as_ref().map_or(String::new(), |before| {
                    format!(
                        " ({})",
                        sizes.change(before.get(&root).map_or(0, |it| it.bytes), retained.bytes)
                    )
                });
                let shared = match self.shared(root) {
                    0 => String::new(),
                    shared => format!(", and shares {} with other roots", sizes.of(shared)),
                };
                format!(
                    "{} retains {}{change}{shared}",
                    self.names.path_label(root),
                    sizes.with_blocks(retained)
                )
            }
        }
    }

    fn write_holder(
        &self,
        holder: Holder,
        live: Live,
        lines: &LinesByPlace,
        out: &mut impl Write,
    ) -> io::Result<()> {
        writeln!(out, "\n{}", printable(&self.heading(holder, live)))?;
        let mut lines: Vec<_> = lines.iter().collect();
        lines.sort_by_key(|(_, line)| Reverse(line.live.bytes));
        let notable = |(_, most)| {
            lines
                .iter()
                .take(most)
                .take_while(|(_, line)| line.live.bytes >= live.bytes / 200)
                .count()
        };
        let count = self.question.limits.map_or(lines.len(), notable);
        // One more line takes no more room than a line that says it was left out.
        let (listed, rest) =
            lines.split_at(if count + 1 == lines.len() { count + 1 } else { count });
        for &(&(place, block_type), line) in listed {
            let what = format!(
                "{}, {}",
                self.name(&self.names.types[block_type.index()]),
                self.amount(line.live)
            );
            match place {
                Reach::Unreached { stack } => writeln!(
                    out,
                    "  {}",
                    printable(&format!("{what}, allocated in {}", self.stack(stack)))
                )?,
                Reach::Reached { path, beyond } => {
                    let place = self.names.path_label(path) + if beyond { " …" } else { "" };
                    writeln!(
                        out,
                        "  {}",
                        printable(&format!(
                            "{place}: {what}, allocated in {}",
                            self.allocators(line)
                        ))
                    )?;
                    self.write_details(holder, Some(path).filter(|_| !beyond), line, out)?;
                }
            }
        }
        if !rest.is_empty() {
            let live = rest.iter().map(|(_, line)| line.live).sum();
            writeln!(
                out,
                "  and {} at {}",
                self.amount(live),
                counted(rest.len(), "smaller place")
            )?;
        }
        Ok(())
    }

    fn stack(&self, stack: u32) -> String {
        let labels: Vec<_> =
            self.stacks.centres(stack).map(|centre| self.name(&naming::readable(centre))).collect();
        let shown = self.question.width.map_or(labels.len(), |_| labels.len().min(MAX_NAMES + 1));
        labels[..shown].join("/") + if shown < labels.len() { "/…" } else { "" }
    }

    fn allocators(&self, line: &Line) -> String {
        let mut labels: Vec<String> = Vec::new();
        for label in largest_first(&line.stacks)
            .into_iter()
            .map(|stack| self.name(&naming::readable(self.stacks.top(stack))))
        {
            if labels.len() == MAX_NAMES && !labels.contains(&label) {
                return labels.join(", ") + " and others";
            }
            labels.extend((!labels.contains(&label)).then_some(label));
        }
        labels.join(", ")
    }

    /// What the line's blocks retain and who holds them, where the heading does not say that already.
    fn write_details(
        &self,
        holder: Holder,
        path: Option<PathId>,
        line: &Line,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let sizes = self.question.sizes;
        if let Some(path) = path
            .filter(|path| self.retained_before.is_none() && self.own.get(path) == Some(&line.live))
            && let retained = self.retained(path)
            && retained.bytes > line.live.bytes
            && retained != self.retained(root_of(self.names, path))
        {
            writeln!(out, "      these retain {}", sizes.with_blocks(retained))?;
        }
        let Holder::Root(root) = holder else { return Ok(()) };
        for set in largest_first(&line.sets)
            .into_iter()
            .take(MAX_NAMES)
            .filter(|&set| !self.is_only(set, root))
        {
            let part = if line.sets.len() > 1 {
                format!("{} ", sizes.of(line.sets[&set]))
            } else {
                String::new()
            };
            writeln!(
                out,
                "      {part}held by {}",
                printable(&self.name(&self.names.set_label(set)))
            )?;
        }
        Ok(())
    }
}
