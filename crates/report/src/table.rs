//! Tables of numbers followed by names.

use crate::fit::shorten;
use costscope_formats::ghc::prof::Names;
use costscope_model::{Accuracy, CentreKind, CostCentre, Costs, naming};
use costscope_text::{display_width, padding, printable, with_commas};
use std::collections::BTreeMap;
use std::io::{self, Write};

/// What marks a count that `--light` made a lower bound.
pub const INEXACT: &str = ">=";

/// What marks an amount that was worked out from a rounded percentage.
pub const ROUNDED: &str = "~";

const GAP: &str = "  ";

/// One huge name should not pad every other row.
pub const WIDEST_PADDING: usize = 80;

/// Gives a cell's text for a width that is too small for all of it.
type Narrower = Box<dyn Fn(usize) -> String>;

pub struct Table {
    /// The cells of each row. The first row has the headings.
    rows: Vec<Vec<String>>,
    /// How many columns hold numbers. The rest hold text.
    numbers: usize,
    /// The column of numbers that the rows are sorted by.
    sort_column: Option<usize>,
    /// What follows each row, if there is room.
    remarks: Vec<String>,
    accuracy: Accuracy,
    /// By row, how its label is narrowed, if not as a name is.
    narrowers: BTreeMap<usize, Narrower>,
}

impl Table {
    pub fn new(numbers: &[&str], texts: &[&str]) -> Self {
        Self {
            rows: vec![numbers.iter().chain(texts).map(|&heading| heading.into()).collect()],
            numbers: numbers.len(),
            sort_column: None,
            remarks: vec![String::new()],
            accuracy: Accuracy::default(),
            narrowers: BTreeMap::new(),
        }
    }

    /// Names the column of numbers that a narrow table drops last.
    pub fn sorted_by(self, sort_column: Option<usize>) -> Self {
        Self { sort_column, ..self }
    }

    /// Leaves out the columns of what a profile does not have.
    pub fn of_profile(self, accuracy: Accuracy) -> Self {
        Self { accuracy, ..self }
    }

    fn is_measured(&self, column: usize) -> bool {
        match &*self.rows[0][column] {
            "%alloc" | "inh.%alloc" | "bytes" => !self.accuracy.lacks_bytes,
            "entries" | "calls" | "recursive" => !self.accuracy.lacks_entries,
            "waits" => self.accuracy.has_waits,
            "blocks" => !self.accuracy.lacks_blocks,
            _ => true,
        }
    }

    pub fn push(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().map(|cell| printable(&cell).into_owned()).collect());
        self.remarks.push(String::new());
    }

    /// Adds a remark to the last row.
    pub fn remark(&mut self, text: &str) {
        self.remarks.pop();
        self.remarks.push(printable(text).into_owned());
    }

    /// Says how the label of the last row is narrowed.
    pub fn narrow_by(&mut self, narrower: impl Fn(usize) -> String + 'static) {
        self.narrowers.insert(self.rows.len() - 1, Box::new(narrower));
    }

    pub fn write(&self, out: &mut impl Write, limit: Option<usize>) -> io::Result<()> {
        let widest_remark = self.remarks.iter().map(|it| display_width(it) + GAP.len()).max();
        let for_remarks = widest_remark.filter(|&it| it > GAP.len()).unwrap_or(0);
        let widths = self.widths(limit.map(|limit| limit - for_remarks.min(limit / 4)));
        for (index, (row, remark)) in self.rows.iter().zip(&self.remarks).enumerate() {
            let shown = row.iter().zip(&widths).enumerate().filter(|&(_, (_, &width))| width > 0);
            let cells = shown.map(|(column, (cell, &width))| {
                if column < self.numbers {
                    padding(cell, width) + cell
                } else {
                    let is_wide_label = column == self.numbers && display_width(cell) > width;
                    let narrower = self.narrowers.get(&index).filter(|_| is_wide_label);
                    let text = narrower.map_or_else(|| shorten(cell, width), |it| it(width));
                    format!("{text}{}", padding(&text, width.min(limit.unwrap_or(WIDEST_PADDING))))
                }
            });
            writeln!(out, "{}", with_remark(&cells.collect::<Vec<_>>().join(GAP), remark, limit))?;
        }
        Ok(())
    }

    /// The first text column is the label. To fit a `limit`, text is narrowed, then the other text
    /// columns are dropped, and then the numbers from the left, the sort column last.
    fn widths(&self, limit: Option<usize>) -> Vec<usize> {
        const NARROWEST: usize = 16;
        let widest = |column: usize| {
            let cells = self.rows.iter().map(|row| display_width(&row[column]));
            cells.max().filter(|_| self.is_measured(column)).unwrap_or(0)
        };
        let mut widths: Vec<_> = (0..self.rows[0].len()).map(widest).collect();
        let Some(limit) = limit else { return widths };
        let label = self.numbers;
        let taken = |widths: &[usize]| {
            widths.iter().filter(|&&width| width > 0).map(|width| width + GAP.len()).sum::<usize>()
                - GAP.len()
        };
        let numbers = (0..label).filter(|&it| Some(it) != self.sort_column).chain(self.sort_column);
        for column in (label + 1..widths.len()).rev().chain(numbers) {
            let narrowest: Vec<_> = widths
                .iter()
                .enumerate()
                .map(|(column, &width)| if column < label { width } else { width.min(NARROWEST) })
                .collect();
            if taken(&narrowest) > limit {
                widths[column] = 0;
            }
        }
        widths.iter_mut().for_each(|width| *width = limit.min(*width));
        while taken(&widths) > limit {
            // The label gets twice the share of any other column.
            let narrowable = (label..widths.len()).filter(|&column| widths[column] > NARROWEST);
            let Some(column) =
                narrowable.max_by_key(|&column| widths[column] << usize::from(column != label))
            else {
                break;
            };
            widths[column] -= 1;
        }
        widths
    }
}

/// A row, and as much of a remark as a `limit` on its width leaves room for.
pub fn with_remark(row: &str, remark: &str, limit: Option<usize>) -> String {
    let room =
        limit.map_or(usize::MAX, |limit| limit.saturating_sub(display_width(row) + GAP.len()));
    let fewer = remark.rmatch_indices(", ").map(|(at, _)| format!("{}, …)", &remark[..at]));
    let first = remark.split_once(", ").map(|it| format!("{})", it.0));
    let fitting =
        [remark.into()].into_iter().chain(fewer).chain(first).find(|it| display_width(it) <= room);
    format!("{row}{GAP}{}", fitting.unwrap_or_default()).trim_end().into()
}

/// Says which libraries have a fair part of a function's `own` costs, as in `(in serde_json, malloc)`.
pub fn went_into(libraries: Option<&Vec<(&str, Costs)>>, own: Costs, total: Costs) -> String {
    const MOST: usize = 3;
    let weight = |costs: Costs| {
        let (time, alloc) = costs.percent_of(total);
        time + alloc
    };
    let is_fair_part = |costs: Costs| {
        let (time, alloc) = costs.percent_of(own);
        time.max(alloc) >= 10.0 && weight(costs) >= weight(own) / 20.0
    };
    let mut libraries: Vec<_> =
        libraries.into_iter().flatten().filter(|it| is_fair_part(it.1)).collect();
    libraries.sort_by(|a, b| weight(b.1).total_cmp(&weight(a.1)));
    let names: Vec<_> = libraries.iter().take(MOST).map(|it| shorten(it.0, 40)).collect();
    if names.is_empty() { String::new() } else { format!("(in {})", names.join(", ")) }
}

/// What goes before the size of a change.
pub fn sign(from: u64, to: u64) -> &'static str {
    ["-", "", "+"][(to.cmp(&from) as i8 + 1) as usize]
}

pub fn percentages(costs: Costs, total: Costs) -> [String; 2] {
    let (time, alloc) = costs.percent_of(total);
    [time, alloc].map(|percent| format!("{percent:.1}"))
}

/// A count of calls, or a dash for code whose calls are not counted.
pub fn entries(centre: &CostCentre, count: u64) -> String {
    match centre.kind {
        CentreKind::Function => {
            format!("{}{}", if centre.throttled { INEXACT } else { "" }, with_commas(count))
        }
        _ => "-".into(),
    }
}

/// A label for people, which says if the function is inlined.
pub fn marked_label(centre: &CostCentre) -> String {
    let mark = match centre.kind {
        CentreKind::Inlined => naming::INLINED,
        _ if centre.is_inlined => naming::PARTLY_INLINED,
        _ => "",
    };
    printable(&naming::readable(centre)).into_owned() + mark
}

/// The label, and the source position or failing that the module.
pub fn label_and_place(centre: &CostCentre) -> [String; 2] {
    let Names { module, source, .. } = Names::of(centre);
    [marked_label(centre), if centre.source.is_some() { source } else { module }]
}
