//! The table of each view.

use crate::scene::Scene;
use bytesize::ByteSize;
use costscope_model::{Costs, Measure};
use costscope_report::label_and_place;
use costscope_text::with_commas;
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum View {
    Functions,
    /// The callers and callees of the function with this id.
    Neighbours(String),
    Tree,
    Threads,
    Heap,
    Waits,
    Caveats,
}

#[derive(Clone, Default)]
pub struct Row {
    /// What the row is known by from one scene to the next.
    pub id: String,
    /// Each figure, and its text.
    pub figures: Vec<(f64, String)>,
    pub name: String,
    pub place: String,
    pub depth: usize,
    /// Whether the rows under this one are shown, if it has any.
    pub is_open: Option<bool>,
}

pub struct Table {
    pub headings: Vec<&'static str>,
    /// The headings of the name and the place.
    pub titles: [&'static str; 2],
    pub rows: Vec<Row>,
}

/// How the user wants a table.
#[derive(Clone, Default)]
pub struct Choices {
    pub sort: usize,
    /// In lower case.
    pub search: String,
    /// The branches that the user has opened or closed.
    pub opened: FxHashMap<String, bool>,
}

impl Choices {
    fn finds(&self, row: &Row) -> bool {
        [&row.name, &row.place].iter().any(|it| it.to_lowercase().contains(self.search.trim()))
    }

    fn order(&self, a: &Row, b: &Row) -> std::cmp::Ordering {
        let key = |row: &Row| row.figures.get(self.sort).map_or(0.0, |it| it.0);
        let last = |row: &Row| row.figures.last().map_or(0.0, |it| it.0);
        key(b)
            .total_cmp(&key(a))
            .then(last(b).total_cmp(&last(a)))
            .then_with(|| a.name.cmp(&b.name))
    }

    fn list(&self, rows: impl Iterator<Item = Row>) -> Vec<Row> {
        let mut rows = Vec::from_iter(rows.filter(|it| self.finds(it)));
        rows.sort_by(|a, b| self.order(a, b));
        rows
    }

    /// The visible rows under node 0, each of which comes after its parent. A branch starts open if it
    /// `is_large`. A search shows just the ways to what it finds.
    fn outline(
        &self,
        children: &[Vec<usize>],
        row: impl Fn(usize) -> Row,
        is_large: impl Fn(usize) -> bool,
    ) -> Vec<Row> {
        const MAX_ROWS: usize = 20_000;
        let (mut leads_on, mut found) = (FxHashSet::default(), FxHashSet::default());
        for node in (1..children.len()).rev().filter(|_| !self.search.is_empty()) {
            leads_on.extend(children[node].iter().any(|it| found.contains(it)).then_some(node));
            if leads_on.contains(&node) || self.finds(&row(node)) {
                found.insert(node);
            }
        }
        let under = |node: usize, above: &Row, is_filtered: bool| {
            let shown = children[node].iter().filter(|it| !is_filtered || found.contains(it));
            let mut rows = Vec::from_iter(shown.map(|&child| {
                let own = row(child);
                // A whole path would make a deep tree quadratic.
                let id = std::hash::BuildHasher::hash_one(
                    &rustc_hash::FxBuildHasher,
                    (&above.id, &own.id),
                );
                (
                    child,
                    Row { id: id.to_string(), depth: above.depth + usize::from(node > 0), ..own },
                )
            }));
            rows.sort_by(|a, b| self.order(&b.1, &a.1));
            rows
        };
        let (mut rows, mut pending) =
            (Vec::new(), under(0, &Row::default(), !self.search.is_empty()));
        while let Some((node, mut row)) = pending.pop().filter(|_| rows.len() < MAX_ROWS) {
            let usual =
                if self.search.is_empty() { is_large(node) } else { leads_on.contains(&node) };
            row.is_open =
                (!children[node].is_empty()).then(|| *self.opened.get(&row.id).unwrap_or(&usual));
            if row.is_open == Some(true) {
                pending.extend(under(node, &row, leads_on.contains(&node)));
            }
            rows.push(row);
        }
        rows
    }
}

impl Scene {
    fn has_time(&self) -> bool {
        self.tick_seconds > 0.0
    }

    fn rate(&self, amount: u64) -> f64 {
        amount as f64 / if self.is_live { self.seconds.max(1e-3) } else { 1.0 }
    }

    fn time(&self, us: u64) -> (f64, String) {
        let us = self.rate(us);
        (
            us,
            if us < 500.0 {
                "-".into()
            } else {
                format!("{} ms", with_commas((us / 1e3).round() as u64))
            },
        )
    }

    fn share(&self, costs: Costs) -> (f64, String) {
        let share = costs.percent_of(self.tree.total).0;
        (share, format!("{share:.1}"))
    }

    /// The headings of some shares of time, and of the calls and bytes where those are counted.
    fn headings(&self, shares: &[&'static str]) -> Vec<&'static str> {
        let counts = if self.is_live { ["calls/s", "alloc/s"] } else { ["calls", "alloc"] };
        let times = if self.is_live { ["wait/s", "wall/s"] } else { ["wait", "wall"] };
        self.measured(shares.to_vec(), counts, times)
    }

    fn measured<T>(&self, mut shares: Vec<T>, [calls, bytes]: [T; 2], times: [T; 2]) -> Vec<T> {
        shares.retain(|_| self.has_time());
        shares.extend((!self.tree.accuracy.lacks_entries).then_some(calls));
        shares.extend((!self.tree.accuracy.lacks_bytes).then_some(bytes));
        shares.extend(times.into_iter().filter(|_| self.tree.has_waits));
        shares
    }

    fn figures(
        &self,
        shares: Vec<(f64, String)>,
        entries: u64,
        costs: Costs,
    ) -> Vec<(f64, String)> {
        let [calls, bytes] = [entries, costs[Measure::Bytes]].map(|it| self.rate(it));
        let text =
            |amount: f64, text: String| (amount, if amount == 0.0 { "-".into() } else { text });
        self.measured(
            shares,
            [
                text(calls, with_commas(calls.round() as u64)),
                text(bytes, ByteSize(bytes as u64).to_string()),
            ],
            [Measure::Wait, Measure::Wall].map(|it| self.time(costs[it])),
        )
    }

    fn function(&self, centre: usize, figures: Vec<(f64, String)>) -> Row {
        let [name, place] = label_and_place(&self.tree.centres[centre]);
        Row { id: format!("{name}\n{place}"), figures, name, place, ..Row::default() }
    }

    fn functions(&self, choices: &Choices) -> Table {
        let all =
            self.tree.by_centre().into_iter().zip(self.tree.inherited_by_centre()).enumerate();
        let all = all.filter(|&(centre, ((entries, own), all))| {
            own != Costs::default() || centre > 0 && (entries > 0 || all != own)
        });
        let rows = all.map(|(centre, ((entries, own), all))| {
            self.function(
                centre,
                self.figures(vec![self.share(own), self.share(all)], entries, own),
            )
        });
        Table {
            headings: self.headings(&["own %", "total %"]),
            titles: ["FUNCTION", "SOURCE"],
            rows: choices.list(rows),
        }
    }

    fn neighbours(&self, id: &str, choices: &Choices) -> Table {
        let (tree, outermost) = (&self.tree, self.tree.outermost());
        let centre = (0..tree.centres.len()).find(|&it| self.function(it, Vec::new()).id == id);
        let mut sums: [FxHashMap<usize, (u64, Costs)>; 3] = Default::default();
        for (index, node) in tree.nodes.iter().enumerate().skip(1) {
            let caller = tree.nodes[node.parent].centre;
            let (is_it, is_callee) = (Some(node.centre) == centre, Some(caller) == centre);
            let places = [
                is_it.then_some(caller),
                is_it.then_some(node.centre),
                is_callee.then_some(node.centre),
            ];
            for (sums, key) in sums.iter_mut().zip(places).filter_map(|it| Some((it.0, it.1?))) {
                let sum = sums.entry(key).or_default();
                sum.0 = sum.0.saturating_add(node.entries);
                sum.1 += if outermost[index] || !is_it { node.inherited } else { Costs::default() };
            }
        }
        let marked = sums.into_iter().zip([("caller  ", 0), ("", 1), ("callee  ", 2)]).flat_map(
            |(sums, (mark, depth))| {
                let row = |(centre, (entries, costs))| {
                    let row = self
                        .function(centre, self.figures(vec![self.share(costs)], entries, costs));
                    Row { name: format!("{mark}{}", row.name), depth, ..row }
                };
                choices.list(sums.into_iter().map(row))
            },
        );
        Table {
            headings: self.headings(&["total %"]),
            titles: ["CALLERS AND CALLEES", "SOURCE"],
            rows: marked.collect(),
        }
    }

    fn stacks(&self, choices: &Choices) -> Table {
        let nodes = &self.tree.nodes;
        let mut children = vec![Vec::new(); nodes.len()];
        (1..nodes.len()).for_each(|node| children[nodes[node].parent].push(node));
        let row = |node: usize| {
            let node = &nodes[node];
            let shares = vec![self.share(node.inherited), self.share(node.individual)];
            self.function(node.centre, self.figures(shares, node.entries, node.inherited))
        };
        let is_large = |node: usize| {
            let (time, bytes) = nodes[node].inherited.percent_of(self.tree.total);
            (if self.tree.total[Measure::Time] > 0 { time } else { bytes }) >= 20.0
        };
        Table {
            headings: self.headings(&["total %", "own %"]),
            titles: ["STACK", "SOURCE"],
            rows: choices.outline(&children, row, is_large),
        }
    }

    /// In percent of one core.
    pub(crate) fn load(&self, costs: Costs) -> f64 {
        100.0 * costs[Measure::Time] as f64 * self.tick_seconds / self.seconds.max(1e-3)
    }

    fn thread_table(&self, choices: &Choices) -> Table {
        let rows = self.threads.iter().map(|it| Row {
            id: format!("{} {}", it.tid, it.process),
            figures: self.figures(
                vec![(self.load(it.costs), format!("{:.1}", self.load(it.costs)))],
                it.entries,
                it.costs,
            ),
            name: format!("{} {}", it.name, it.tid),
            place: it.process.clone(),
            ..Row::default()
        });
        Table {
            headings: self.headings(&["CPU %"]),
            titles: ["THREAD", "PROCESS"],
            rows: choices.list(rows),
        }
    }

    fn heap(&self, choices: &Choices) -> Table {
        let all = &self.holders;
        let row = |index: usize| {
            let (live, growth) = (all[index].live, all[index].growth);
            let change = match growth.abs().round() as u64 {
                0 => "-".into(),
                bytes => format!("{}{}", if growth < 0.0 { '-' } else { '+' }, ByteSize(bytes)),
            };
            let figures = vec![
                (live.bytes as f64, ByteSize(live.bytes).to_string()),
                (growth, change),
                (live.blocks as f64, with_commas(live.blocks)),
            ];
            Row {
                id: all[index].label.clone(),
                figures,
                name: all[index].label.clone(),
                ..Row::default()
            }
        };
        let is_large = |index: usize| match choices.sort {
            1 => all[index].growth > 0.0 && all[index].growth >= all[0].growth / 4.0,
            _ => all[index].live.bytes >= all[0].live.bytes / 4,
        };
        let children = Vec::from_iter(all.iter().map(|it| it.children.clone()));
        let rows =
            if all.is_empty() { Vec::new() } else { choices.outline(&children, row, is_large) };
        Table {
            headings: vec!["live", "growth/s", "blocks"],
            titles: [if self.has_holders { "HOLDER" } else { "ALLOCATED BY, AND ITS CALLERS" }, ""],
            rows,
        }
    }

    fn wait_table(&self, choices: &Choices) -> Table {
        let rows = self.waits.iter().map(|it| Row {
            id: format!("{} {}", it.text, it.is_idle),
            figures: [!it.is_idle, it.is_idle]
                .map(|is_it| self.time(if is_it { it.us } else { 0 }))
                .into(),
            name: it.text.clone(),
            place: it.source.clone(),
            ..Row::default()
        });
        let headings = if self.is_live { vec!["wait/s", "idle/s"] } else { vec!["wait", "idle"] };
        Table { headings, titles: ["REASON     FUNCTION", "SOURCE"], rows: choices.list(rows) }
    }

    pub(crate) fn table(&self, view: &View, choices: &Choices) -> Table {
        match view {
            View::Functions => self.functions(choices),
            View::Neighbours(id) => self.neighbours(id, choices),
            View::Tree => self.stacks(choices),
            View::Threads => self.thread_table(choices),
            View::Heap => self.heap(choices),
            View::Waits => self.wait_table(choices),
            View::Caveats => Table { headings: Vec::new(), titles: [""; 2], rows: Vec::new() },
        }
    }
}
