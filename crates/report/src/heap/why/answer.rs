//! The text of `why`: a paragraph for each root, with a tree of what it holds.

use super::outline::{Item, Outliner};
use super::{MAX_ROOTS, Origin, Question, Subject};
use crate::fit::shorten_paths;
use crate::heap::{age, function_name, sums};
use costscope_model::{
    Branch, Census, CostCentre, HeapNames, HolderTree, Holding, Live, MergedStacks, Path, PathId,
    Profile, RetainerKind, RetainerSet, SetId, Usage, push_field,
};
use costscope_text::{counted, display_width, printable};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

const MAX_NAMES: usize = 3;
/// `--json` has whole names.
const MAX_NAME_LEN: usize = 120;
const SIZE_COLUMNS: usize = 10;
const MAX_LEAKS: usize = 6;
/// Less spare capacity than this gets no list of its own.
const MIN_WASTE: u64 = 64 << 10;
/// Younger blocks are not worth a word on their age.
const MIN_AGE_MS: u64 = 100;

pub struct Answer<'a> {
    names: &'a HeapNames,
    stacks: &'a MergedStacks<'a>,
    has_stacks: bool,
    question: &'a Question,
    census: &'a Census,
    earlier: Option<&'a Census>,
    rows: Vec<(Holding, Origin<'a>, Live)>,
    /// The usage of each row, unless only growth is shown.
    usages: Vec<Usage>,
    mappings: Vec<(Holding, Origin<'a>, Live)>,
    tree: HolderTree,
    other_paths: BTreeMap<PathId, BTreeSet<String>>,
}

fn retained(census: &Census, path: PathId) -> Live {
    let mut all = census.walk.iter().flat_map(|walk| &walk.retained);
    all.find(|it| it.0 == path).map_or(Live::default(), |it| it.1)
}

/// The path of the line that leaves most out, and how much that is.
fn most_folded(item: &Item, above: &str) -> (u64, String) {
    let mut path = above.to_owned();
    push_field(&mut path, item.label.replace(" ?", "").trim_start_matches('?'));
    let below = item.children.iter().map(|child| most_folded(child, &path)).max();
    let own = Some((item.rest.0.bytes, path)).filter(|_| !item.label.is_empty());
    own.max(below).unwrap_or_default()
}

impl<'a> Answer<'a> {
    pub fn new(profile: &'a Profile, question: &'a Question, subject: &'a Subject) -> Self {
        let (names, has_stacks) = (&profile.heap.names, !profile.is_inspection());
        let &Subject { census, earlier, ref stacks, ref amounts, ref mappings, .. } = subject;
        let usages = amounts.keys().map(|key| subject.usage(key)).collect();
        let [rows, mappings] = [amounts, mappings].map(|it| {
            Vec::from_iter(it.iter().map(|(&(holding, origin), &live)| (holding, origin, live)))
        });
        let tree = HolderTree::new(names, rows.iter().map(|row| (row.0, row.2)));
        let other_paths = census.walk.as_ref().map(|it| it.other_paths(names)).unwrap_or_default();
        Self {
            names,
            stacks,
            has_stacks,
            question,
            census,
            earlier,
            rows,
            usages,
            mappings,
            tree,
            other_paths,
        }
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let mapped = self.mappings.iter().map(|it| it.2).sum::<Live>().bytes;
        if mapped > self.tree.branches[0].total.bytes {
            self.write_mappings(out)?;
            self.write_roots(out)?;
        } else {
            self.write_roots(out)?;
            self.write_mappings(out)?;
        }
        self.write_waste(out)
    }

    /// The first few of some amounts, which are in order of size, as far as they matter beside the heap.
    fn notable_of<'b, K>(&self, all: &'b [(K, Live)]) -> &'b [(K, Live)] {
        let least = self.tree.branches[0].total.bytes / 100;
        let count = all.iter().take(MAX_LEAKS).take_while(|it| it.1.bytes >= least).count();
        if self.question.is_limited { &all[..count] } else { all }
    }

    fn place(&self, holding: Holding) -> String {
        let path =
            holding.path.map_or(self.names.set_label(holding.set), |it| self.names.path_label(it));
        path + if holding.beyond { " …" } else { "" }
    }

    fn write_mappings(&self, out: &mut impl Write) -> io::Result<()> {
        let all =
            sums(self.mappings.iter().map(|&(holding, origin, live)| ((holding, origin), live)));
        for (index, &((holding, origin), live)) in self.notable_of(&all).iter().enumerate() {
            if index == 0 {
                let total = self.size(all.iter().map(|it| it.1).sum::<Live>().bytes);
                writeln!(
                    out,
                    "\nThe program's own mappings have {total} resident, beside the heap"
                )?;
            }
            let (count, mark) = (
                counted(live.blocks as usize, "mapping"),
                if holding.is_guess { " (guess)" } else { "" },
            );
            let text = match holding.path.map(|it| &self.names.paths[it.index()]) {
                Some(Path::Root(root))
                    if self.names.retainers[root.index()].kind == RetainerKind::Mapping =>
                {
                    format!("{count} with no pointer found")
                }
                _ => format!("{}: {count}{mark}", self.place(holding)),
            };
            self.write_line(
                Some(live.bytes),
                0,
                &(text + &self.by_stack(", made in", origin)),
                out,
            )?;
        }
        Ok(())
    }

    /// Lists the containers with the most spare capacity.
    fn write_waste(&self, out: &mut impl Write) -> io::Result<()> {
        let all = || self.rows.iter().zip(&self.usages);
        let spare = all().filter(|it| it.1.spare_bytes > 0);
        let spare = sums(
            spare.map(|(row, it)| (row.0, Live { bytes: it.spare_bytes, blocks: row.2.blocks })),
        );
        let total = spare.iter().map(|it| it.1).sum::<Live>().bytes;
        let listed = self
            .notable_of(&spare)
            .iter()
            .take_while(|_| total >= MIN_WASTE || !self.question.is_limited);
        for (index, &(holding, live)) in listed.enumerate() {
            if index == 0 {
                writeln!(out, "\nSpare capacity: {} is held and not in use", self.size(total))?;
            }
            let held = self.rows.iter().filter(|it| it.0 == holding).map(|it| it.2).sum::<Live>();
            let (place, name, used) = (
                self.place(holding),
                self.type_name(holding),
                held.bytes.saturating_sub(live.bytes),
            );
            let text =
                format!("{place}: {name}, {} in use of {}", self.size(used), self.amount(held));
            self.write_line(Some(live.bytes), 0, &text, out)?;
        }
        Ok(())
    }

    fn write_roots(&self, out: &mut impl Write) -> io::Result<()> {
        let (top, is_limited) = (&self.tree.branches[0], self.question.is_limited);
        let is_guess =
            |path: &PathId| self.rows.iter().any(|it| it.0.path == Some(*path) && it.0.is_guess);
        let contested: Vec<_> = self.other_paths.keys().copied().filter(is_guess).collect();
        let (outliner, mut left_out, mut folded) =
            (Outliner::new(&self.tree, &contested, is_limited), Vec::new(), (0, String::new()));
        for (rank, &index) in top.children.iter().enumerate() {
            let root = &self.tree.branches[index];
            match (root.unheld, root.path) {
                // A leak is worth knowing of, however small.
                (Some(set), _) => self.write_unheld(set, index, out)?,
                (_, Some(path))
                    if !is_limited
                        || rank < MAX_ROOTS && root.total.bytes >= top.total.bytes / 1000 =>
                {
                    let outline = outliner.root(index);
                    writeln!(out, "\n{}", printable(&self.heading(path)))?;
                    self.write_children(&outline, (0, None), out)?;
                    folded = folded.max(most_folded(&outline, &root.label));
                }
                _ => left_out.push(root.total),
            }
        }
        if !left_out.is_empty() {
            let (rest, roots) =
                (left_out.iter().copied().sum(), counted(left_out.len(), "smaller root"));
            writeln!(out, "\n{} under {roots}; --all lists them.", self.amount(rest))?;
        }
        if folded.0 > top.total.bytes / 200 {
            let path = crate::quoted(&folded.1);
            writeln!(
                out,
                "\nTo open a branch, give its path as the pattern: {}",
                printable(&path)
            )?;
        }
        Ok(())
    }

    fn size(&self, bytes: u64) -> String {
        format!(
            "{}{}",
            if self.earlier.is_some() { "+" } else { "" },
            self.question.sizes.of(bytes)
        )
    }

    fn amount(&self, live: Live) -> String {
        format!("{} in {}", self.size(live.bytes), counted(live.blocks as usize, "block"))
    }

    fn name(&self, name: &str) -> String {
        shorten_paths(
            name,
            self.question.width.map_or(MAX_NAME_LEN, |width| (2 * width / 3).max(40)),
        )
    }

    fn function(&self, centre: &CostCentre) -> String {
        self.name(&function_name(centre))
    }

    fn type_name(&self, holding: Holding) -> String {
        self.name(&self.names.types[holding.block_type.index()].to_string())
    }

    fn heading(&self, root: PathId) -> String {
        let (names, sizes, own) = (self.names, self.question.sizes, retained(self.census, root));
        let is_below = |it: Holding| {
            names.sets[it.set.index()].is_held()
                && it.path.is_some_and(|path| names.steps(path).any(|step| step.0 == root))
        };
        let rows = self.census.rows.iter().filter(|row| row.holding.is_some_and(is_below));
        let (reached, label) = (rows.map(|row| row.live).sum::<Live>(), names.path_label(root));
        let change = self.earlier.map_or(String::new(), |earlier| {
            format!(" ({})", sizes.change(retained(earlier, root).bytes, own.bytes))
        });
        match reached.bytes.saturating_sub(own.bytes) {
            0 => format!("{label} retains {}{change}", sizes.with_blocks(own)),
            _ if own.blocks == 0 => {
                format!("{label} shares {} with other roots", sizes.with_blocks(reached))
            }
            shared => format!(
                "{label} retains {}{change}, and shares {} with other roots",
                sizes.with_blocks(own),
                sizes.of(shared)
            ),
        }
    }

    fn rows_of<'b>(
        &'b self,
        branch: &'b Branch,
    ) -> impl Iterator<Item = &'b (Holding, Origin<'a>, Live)> {
        branch.holdings.iter().map(|&index| &self.rows[index])
    }

    /// `held_by` is the retainer set that the lines above have named.
    fn write_children(
        &self,
        item: &Item,
        (depth, held_by): (usize, Option<SetId>),
        out: &mut impl Write,
    ) -> io::Result<()> {
        for child in &item.children {
            self.write_item(child, (depth, held_by), out)?;
        }
        let (rest, places) = item.rest;
        let is_notable = rest.bytes > item.total.bytes / 200;
        if is_notable {
            let text = format!(
                "… {} at {}",
                counted(rest.blocks as usize, "block"),
                counted(places, "smaller place")
            );
            self.write_line(Some(rest.bytes), depth, &text, out)?;
        }
        Ok(())
    }

    fn write_line(
        &self,
        bytes: Option<u64>,
        depth: usize,
        text: &str,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let width = self.size(self.tree.branches[0].total.bytes).len().max(SIZE_COLUMNS);
        let size = bytes.map_or(String::new(), |bytes| self.size(bytes));
        writeln!(out, " {size:>width$}  {}{}", "  ".repeat(depth), printable(text))
    }

    fn write_item(
        &self,
        item: &Item,
        (depth, mut held_by): (usize, Option<SetId>),
        out: &mut impl Write,
    ) -> io::Result<()> {
        let branch = &self.tree.branches[item.branch];
        let Some(&(first, ..)) = self.rows_of(branch).next() else {
            self.write_line(Some(item.total.bytes), depth, &item.label, out)?;
            return self.write_children(item, (depth + 1, held_by), out);
        };
        let guesses = self.rows_of(branch).filter(|row| !self.names.is_certain(row.0));
        let guessed = guesses.map(|row| row.2).sum::<Live>();
        let is_doubted = guessed.blocks > 0 && guessed.bytes >= branch.own.bytes / 4;
        let mark = match guessed {
            guessed if guessed.blocks == 0 => String::new(),
            guessed if guessed == branch.own => " (guess)".into(),
            guessed => format!(" (guess for {})", self.size(guessed.bytes)),
        };
        let usage = branch.holdings.iter().map(|&index| self.usages[index]).sum::<Usage>();
        let used = match usage.spare_bytes {
            spare if spare <= branch.own.bytes / 100 => String::new(),
            spare => format!(" ({} in use)", self.size(branch.own.bytes.saturating_sub(spare))),
        };
        let ages = match usage.mean_age_ms().filter(|_| usage.oldest_ms >= MIN_AGE_MS).map(age) {
            Some(mean) if mean == age(usage.oldest_ms) => format!(", {mean} ago"),
            Some(mean) => format!(", ~{mean} ago and up to {}", age(usage.oldest_ms)),
            None => String::new(),
        };
        let (own, colon) =
            (self.amount(branch.own) + &used, if item.label.is_empty() { "" } else { ": " });
        let what = format!("{}{colon}{}{mark}, {own}", item.label, self.type_name(first));
        let origin = format!("allocated in {}{ages}", self.allocators(branch));
        let columns = display_width(&what) + display_width(&origin) + 2 * depth + SIZE_COLUMNS + 5;
        if !self.has_stacks {
            self.write_line(Some(item.total.bytes), depth, &what, out)?;
        } else if self.question.width.is_none_or(|width| columns <= width) {
            self.write_line(Some(item.total.bytes), depth, &format!("{what}, {origin}"), out)?;
        } else {
            self.write_line(Some(item.total.bytes), depth, &what, out)?;
            self.write_line(None, depth + 2, &origin, out)?;
        }

        let sets = sums(self.rows_of(branch).map(|row| (row.0.set, row.2)));
        let notable = sets.iter().filter(|it| it.1.bytes >= branch.own.bytes / 4);
        for &(set, live) in notable.filter(|it| {
            Some(it.0) != held_by && self.names.sets[it.0.index()].members().len() != 1
        }) {
            let part =
                if sets.len() > 1 { format!("{} ", self.size(live.bytes)) } else { String::new() };
            self.write_line(
                None,
                depth + 2,
                &format!("{part}shared by {}", self.set_label(set)),
                out,
            )?;
        }
        held_by = sets.first().map(|it| it.0);
        let rivals = branch.path.and_then(|it| self.other_paths.get(&it)).filter(|_| is_doubted);
        for rival in rivals.into_iter().flatten() {
            self.write_line(None, depth + 2, &format!("or by way of {rival}"), out)?;
        }
        self.write_children(item, (depth + 1, held_by), out)
    }

    fn set_label(&self, set: SetId) -> String {
        let members = self.names.sets[set.index()].members().iter();
        let mut labels: Vec<_> =
            members.map(|it| self.name(&self.names.retainers[it.index()].to_string())).collect();
        labels.sort();
        if self.question.is_limited && labels.len() > MAX_NAMES + 1 {
            format!("{} and {} more", labels[..MAX_NAMES].join(", "), labels.len() - MAX_NAMES)
        } else if labels.is_empty() {
            format!("{} retainers", self.names.set_label(set))
        } else {
            labels.join(", ")
        }
    }

    fn write_unheld(&self, set: SetId, index: usize, out: &mut impl Write) -> io::Result<()> {
        let Branch { label, total, .. } = &self.tree.branches[index];
        let why = match self.names.sets[set.index()] {
            RetainerSet::Unreachable => "leaked. Nothing leads there from any root",
            RetainerSet::ProbablyUnreachable => {
                "probably leaked. Only words that seem stale lead there"
            }
            _ => "that no known root reaches. The roots are incomplete",
        };
        writeln!(out, "\n{label}: {} {why}", self.amount(*total))?;
        let rows = self.tree.below(index).flat_map(|branch| self.rows_of(branch));
        let root = |it: Holding| Some(self.names.steps(it.path?).last()?.0);
        let lines =
            sums(rows.map(|&(it, origin, live)| ((self.type_name(it), origin, root(it)), live)));
        let notable =
            lines.iter().take(MAX_LEAKS).take_while(|it| it.1.bytes >= total.bytes / 200).count();
        // One more line takes no more room than a line that says it was left out.
        let count = if self.question.is_limited && notable + 1 < lines.len() {
            notable
        } else {
            lines.len()
        };
        for ((name, origin, root), live) in &lines[..count] {
            let word = root.map_or(String::new(), |it| {
                format!(", with a word in {}", self.names.path_label(it))
            });
            let blocks = counted(live.blocks as usize, "block");
            self.write_line(
                Some(live.bytes),
                0,
                &format!("{name}, {blocks}{}{word}", self.by_stack(", allocated in", *origin)),
                out,
            )?;
        }
        if count < lines.len() {
            let rest: Live = lines[count..].iter().map(|it| it.1).sum();
            let text = format!(
                "… {} from {}",
                counted(rest.blocks as usize, "block"),
                counted(lines.len() - count, "other place")
            );
            self.write_line(Some(rest.bytes), 0, &text, out)?;
        }
        Ok(())
    }

    /// The function that allocated, with its line.
    fn allocator(&self, Origin { stack, line }: Origin) -> String {
        let place = line
            .map(|(file, line)| format!(" ({}:{line})", file.rsplit('/').next().unwrap_or(file)));
        self.function(self.stacks.top(stack)) + &place.unwrap_or_default()
    }

    /// Some words and the stack, unless no stacks were recorded.
    fn by_stack(&self, words: &str, origin: Origin) -> String {
        if self.has_stacks { format!("{words} {}", self.stack(origin)) } else { String::new() }
    }

    fn stack(&self, origin: Origin) -> String {
        let callers = self.stacks.centres(origin.stack).skip(1).map(|it| self.function(it));
        let labels: Vec<_> = [self.allocator(origin)].into_iter().chain(callers).collect();
        let shown = self.question.width.map_or(labels.len(), |_| labels.len().min(MAX_NAMES + 1));
        labels[..shown].join("/") + if shown < labels.len() { "/…" } else { "" }
    }

    /// The places that allocated most of a branch's blocks, each with its share if there are several.
    fn allocators(&self, branch: &Branch) -> String {
        let all = sums(self.rows_of(branch).map(|row| (self.allocator(row.1), row.2)));
        let notable = all.iter().take(MAX_NAMES).filter(|it| it.1.bytes >= all[0].1.bytes / 20);
        let mut labels: Vec<_> = notable.cloned().collect();
        if labels.len() > 1 {
            labels
                .iter_mut()
                .for_each(|(label, live)| *label += &format!(" for {}", self.size(live.bytes)));
        }
        let more = if labels.len() < all.len() { " and others" } else { "" };
        labels.into_iter().map(|it| it.0).collect::<Vec<_>>().join(", ") + more
    }
}
