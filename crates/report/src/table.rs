//! Tables of numbers followed by names.

use crate::fit::shorten;
use costscope_formats::ghc::prof::Names;
use costscope_model::{CentreKind, CostCentre, Costs};
use costscope_text::{display_width, padding, printable, with_commas};
use std::io::{self, Write};

/// What marks a count that `--light` made a lower bound.
pub const INEXACT: &str = ">=";

/// What marks an amount that was worked out from a rounded percentage.
pub const ROUNDED: &str = "~";

const GAP: &str = "  ";

pub struct Table {
    /// The cells of each row. The first row has the headings.
    rows: Vec<Vec<String>>,
    /// How many columns hold numbers. The rest hold text.
    numbers: usize,
    /// The column of numbers that the rows are sorted by.
    sort_column: Option<usize>,
}

impl Table {
    pub fn new(numbers: &[&str], texts: &[&str]) -> Self {
        Self {
            rows: vec![numbers.iter().chain(texts).map(|&heading| heading.into()).collect()],
            numbers: numbers.len(),
            sort_column: None,
        }
    }

    /// Names the column of numbers that a narrow table drops last.
    pub fn sorted_by(self, sort_column: Option<usize>) -> Self {
        Self { sort_column, ..self }
    }

    pub fn push(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().map(|cell| printable(&cell).into_owned()).collect());
    }

    pub fn write(&self, out: &mut impl Write, limit: Option<usize>) -> io::Result<()> {
        // One huge name should not pad every other row.
        const WIDEST_PADDING: usize = 80;
        let widths = self.widths(limit);
        for row in &self.rows {
            let shown = row.iter().zip(&widths).enumerate().filter(|&(_, (_, &width))| width > 0);
            let cells = shown.map(|(column, (cell, &width))| {
                if column < self.numbers {
                    padding(cell, width) + cell
                } else {
                    let text = shorten(cell, width);
                    format!("{text}{}", padding(&text, width.min(WIDEST_PADDING)))
                }
            });
            writeln!(out, "{}", cells.collect::<Vec<_>>().join(GAP).trim_end())?;
        }
        Ok(())
    }

    /// The first text column is the label. To fit a `limit`, text is narrowed, then the other text
    /// columns are dropped, and then the numbers from the left, the sort column last.
    fn widths(&self, limit: Option<usize>) -> Vec<usize> {
        const NARROWEST: usize = 16;
        let widest = |column: usize| {
            self.rows.iter().map(|row| display_width(&row[column])).max().unwrap_or(0)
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

/// The label, and the source position or failing that the module.
pub fn label_and_place(centre: &CostCentre) -> [String; 2] {
    let Names { label, module, source } = Names::of(centre);
    [label, if centre.source.is_some() { source } else { module }]
}
