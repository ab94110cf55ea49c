//! The report that `+RTS -p`, `-P` and `-pa` write, with the lines that `-hr` puts around it.

use super::builder::{Builder, check_stack_count, costs};
use super::lines::LineReader;
use super::rounding::{self, Shares};
use super::rows::Columns;
use super::{invalid, json, sets};
use crate::reading::{Error, MAX_TEXT_BYTES, read_bytes};
use costscope_model::{CallId, CaveatKind, CentreId, Profile};
use rustc_hash::FxHashSet;
use std::io::{BufRead, Read};

pub const TITLE: &str = "Time and Allocation Profiling Report";
/// How the lines begin that `-hr` adds.
pub const RETAINER_LINES: [&str; 4] = [
    "Retainer Profiling:",
    "Retainer sets created",
    "Max auxiliary stack",
    "Average number of visits",
];

struct StackRow {
    depth: Option<usize>,
    centre: CentreId,
    entries: u64,
    individual: [f32; 2],
    inherited: [f32; 2],
    amounts: [u64; 2],
}

#[derive(Clone, Copy, Default)]
enum Section {
    #[default]
    Start,
    Header,
    Table(Columns),
    /// What follows the tree, from this line on.
    Rest(u64),
}

#[derive(Default)]
struct Reader {
    builder: Builder,
    part: Section,
    /// The report's total ticks, and the length of one.
    time: Option<(u64, u64)>,
    bytes: Option<u64>,
    has_amounts: bool,
    has_retainer_lines: bool,
    stacks: Vec<StackRow>,
    ids: FxHashSet<u64>,
}

pub fn read(input: impl BufRead) -> Result<Profile, Error> {
    let (mut lines, mut reader) = (LineReader::new(input), Reader::default());
    while let Some(line) = lines.next()? {
        if matches!(reader.part, Section::Start) && line.starts_with(b"{") {
            let first = line.to_vec();
            return json::read(&read_bytes(first.chain(lines.reader), MAX_TEXT_BYTES)?);
        }
        let line = String::from_utf8_lossy(line).into_owned();
        reader.hear(&line, lines.number)?;
    }
    reader.finish()
}

/// From `0.69 secs (686 ticks @ 1000 us, 2 processors)`: the ticks, their length and the processors.
fn total_time(line: &str) -> Option<(u64, u64, u32)> {
    let words: Vec<_> =
        line.split_once('(')?.1.split([' ', ',', ')']).filter(|it| !it.is_empty()).collect();
    let [ticks, "ticks", "@", length, unit, ref rest @ ..] = words[..] else { return None };
    let unit_ns = match unit {
        "us" => 1000,
        "ms" => 1_000_000,
        _ => return None,
    };
    let processors = rest.first().map_or(Some(1), |it| it.parse().ok())?;
    Some((ticks.parse().ok()?, length.parse::<u64>().ok()?.checked_mul(unit_ns)?, processors))
}

fn total_bytes(line: &str) -> Option<u64> {
    let digits = line.split_once("bytes")?.0.chars().filter(char::is_ascii_digit);
    digits.collect::<String>().parse().ok()
}

impl Reader {
    fn hear(&mut self, line: &str, number: u64) -> Result<(), Error> {
        let words = line.trim_start();
        if let Some(set) = sets::parse(line) {
            self.builder.file.retainer_sets.push(set);
            return Ok(());
        } else if RETAINER_LINES.iter().any(|start| words.starts_with(start)) {
            self.has_retainer_lines = true;
            return Ok(());
        }
        let unreadable = || {
            Error::Invalid(format!(
                "line {number} is not as GHC writes it; copy or record the file again"
            ))
        };
        match self.part {
            Section::Start => {
                if let Some((date, _)) = words.split_once(TITLE) {
                    self.builder.set_date(date);
                    self.part = Section::Header;
                }
            }
            Section::Header if words.starts_with("total time") => {
                let (ticks, tick_ns, processors) = total_time(words).ok_or_else(unreadable)?;
                (self.time, self.builder.file.processors) =
                    (Some((ticks, tick_ns)), processors.max(1));
            }
            Section::Header if words.starts_with("total alloc") => {
                self.bytes = Some(total_bytes(words).ok_or_else(unreadable)?);
            }
            Section::Header | Section::Table(_)
                if self.stacks.is_empty() && words.starts_with("COST CENTRE") =>
            {
                let columns = Columns::of_heading(line).ok_or_else(unreadable)?;
                (self.part, self.has_amounts) = (Section::Table(columns), columns.has_amounts);
            }
            Section::Header if self.builder.profile.run.command.is_empty() => {
                self.builder.set_command(words.split_whitespace());
            }
            Section::Table(columns) if columns.is_tree() => {
                if !self.add_stack(columns, line) {
                    self.part = Section::Rest(number);
                }
                check_stack_count(self.stacks.len())?;
            }
            Section::Table(columns) => self.add_summary_row(columns, line),
            Section::Header | Section::Rest(_) => {}
        }
        Ok(())
    }

    fn total(&self) -> [u64; 2] {
        [self.time.map_or(0, |time| time.0), self.bytes.unwrap_or(0)]
    }

    fn add_summary_row(&mut self, columns: Columns, line: &str) {
        let Some(row) = columns.row(line) else { return };
        let nearest = [0, 1].map(|at| rounding::nearest(row.individual[at], self.total()[at]));
        let amounts = if self.has_amounts { row.amounts } else { nearest };
        let centre = self.builder.centre(row.label, row.module, row.source);
        self.builder.file.summary.push((centre, costs(amounts)));
    }

    /// Adds a row of the tree. Says whether the line is one, and no leftover of another report.
    fn add_stack(&mut self, columns: Columns, line: &str) -> bool {
        let row = columns.row(line).filter(|row| (row.depth == Some(0)) == self.stacks.is_empty());
        let Some(row) = row.filter(|row| self.ids.insert(row.id)) else { return false };
        self.builder.file.stack_numbers.push(row.id);
        self.stacks.push(StackRow {
            depth: row.depth,
            centre: self.builder.centre(row.label, row.module, row.source),
            entries: row.entries,
            individual: row.individual,
            inherited: row.inherited,
            amounts: row.amounts,
        });
        true
    }

    fn finish(mut self) -> Result<Profile, Error> {
        let (Some((_, tick_ns)), Some(_), false) = (self.time, self.bytes, self.stacks.is_empty())
        else {
            return match self.part {
                Section::Start if !self.builder.file.retainer_sets.is_empty() => {
                    Ok(self.builder.finish())
                }
                Section::Start if self.has_retainer_lines => {
                    self.builder.caveat(CaveatKind::Hint, "The file has neither a report nor retainer sets. GHC writes those as the program exits, and sets only for a plain -hr. The censuses are in the run's .hp file.");
                    Ok(self.builder.finish())
                }
                Section::Rest(line) => invalid(format!(
                    "line {line} should be the row of MAIN; copy or record the file again"
                )),
                _ => invalid(
                    "its totals or its tree cannot be found, as when it is cut off, or pasted with colour codes or no-break spaces; use the file as GHC wrote it",
                ),
            };
        };
        let (parents, total) = (parents(&self.stacks), self.total());
        let [(ticks, has_all_ticks), (bytes, has_all_bytes)] =
            [0, 1].map(|at| self.amounts(&parents, at));
        self.builder.set_totals(costs(total), tick_ns);
        for (index, stack) in self.stacks.iter().enumerate() {
            if index > 0 {
                self.builder.add_call(CallId(parents[index] as u32), stack.centre)?;
            }
            let own = costs([ticks[index], bytes[index]]);
            self.builder.charge(CallId(index as u32), stack.entries, own);
        }
        self.builder.profile.stated_accuracy.is_rounded = !self.has_amounts;
        if !(has_all_ticks && has_all_bytes) {
            self.builder
                .mark_partial("its rows add up to less than its totals, so some are missing.");
        }
        if let Section::Rest(line) = self.part {
            self.builder.caveat(
                CaveatKind::Omitted,
                format!("From line {line} on, the file is not part of the tree. That was ignored."),
            );
        }
        if self.stacks.iter().any(|stack| stack.depth.is_none()) {
            self.builder.caveat(CaveatKind::InexactStacks, "A cost centre with an empty label shows no indent, so its place in the tree was inferred.");
        }
        Ok(self.builder.finish())
    }

    /// Each stack's ticks or bytes, and whether they add up to the total.
    fn amounts(&self, parents: &[usize], at: usize) -> (Vec<u64>, bool) {
        let total = self.total()[at];
        if self.has_amounts {
            let amounts: Vec<_> = self.stacks.iter().map(|stack| stack.amounts[at]).collect();
            let is_whole = amounts.iter().copied().fold(0, u64::saturating_add) >= total;
            return (amounts, is_whole);
        }
        let shares = self.stacks.iter().zip(parents).map(|(stack, &parent)| Shares {
            parent,
            individual: stack.individual[at],
            inherited: stack.inherited[at],
        });
        rounding::amounts(&shares.collect::<Vec<_>>(), total)
    }
}

/// A stack that is open, with the inherited percentages that its rows so far leave unexplained.
struct OpenStack {
    index: usize,
    depth: usize,
    unexplained: [f32; 2],
}

fn parents(stacks: &[StackRow]) -> Vec<usize> {
    let (mut parents, mut open) = (Vec::new(), Vec::<OpenStack>::new());
    for (index, stack) in stacks.iter().enumerate() {
        let depth = stack.depth.unwrap_or_else(|| {
            let least = stacks.get(index + 1).and_then(|next| next.depth).map_or(1, |it| it - 1);
            infer_depth(stack, &open, least.max(1))
        });
        open.truncate(open.partition_point(|it| it.depth < depth));
        parents.push(open.last().map_or(0, |parent| parent.index));
        if let Some(parent) = open.last_mut() {
            parent.unexplained = [0, 1].map(|at| parent.unexplained[at] - stack.inherited[at]);
        }
        let unexplained = [0, 1].map(|at| stack.inherited[at] - stack.individual[at]);
        open.push(OpenStack { index, depth, unexplained });
    }
    parents
}

/// A row's depth: under the deepest open stack that still has room for what the row inherits.
fn infer_depth(stack: &StackRow, open: &[OpenStack], least: usize) -> usize {
    const ROUNDING: f32 = 0.15;
    let has_room =
        |it: &&OpenStack| (0..2).all(|at| it.unexplained[at] + ROUNDING >= stack.inherited[at]);
    open.iter().rfind(has_room).map_or(1, |parent| parent.depth + 1).max(least)
}
