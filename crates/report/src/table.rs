//! Tables of numbers followed by names.

use crate::fit::shorten;
use costscope_formats::ghc::prof::Names;
use costscope_formats::{printable, with_commas};
use costscope_model::{CentreKind, CostCentre, Costs};
use std::io::{self, Write};

/// What marks a count that `--light` made a lower bound.
pub const INEXACT: &str = ">=";

pub struct Table {
    /// The headings come first.
    rows: Vec<Vec<String>>,
    /// How many columns hold numbers. The rest hold text.
    numbers: usize,
}

impl Table {
    pub fn new(numbers: &[&str], texts: &[&str]) -> Self {
        Self {
            rows: vec![numbers.iter().chain(texts).map(|&heading| heading.into()).collect()],
            numbers: numbers.len(),
        }
    }

    pub fn push(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().map(|cell| printable(&cell).into_owned()).collect());
    }

    /// With a `limit`, the widest text columns are narrowed until the table fits.
    pub fn write(&self, out: &mut impl Write, limit: Option<usize>) -> io::Result<()> {
        const GAP: &str = "  ";
        const NARROWEST: usize = 8;
        // One huge name should not pad every other row.
        const WIDEST_PADDING: usize = 80;
        let widest = |column: usize| {
            self.rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
        };
        let mut widths: Vec<_> = (0..self.rows[0].len()).map(widest).collect();
        if let Some(limit) = limit {
            widths.iter_mut().for_each(|width| *width = limit.min(*width));
            while widths.iter().map(|width| width + GAP.len()).sum::<usize>() > limit + GAP.len() {
                // The first text column, the label, gets twice the share of any other.
                let weight = |column| if column == self.numbers { 1 } else { 2 };
                let narrowable =
                    (self.numbers..widths.len()).filter(|&column| widths[column] > NARROWEST);
                let Some(column) = narrowable.max_by_key(|&column| widths[column] * weight(column))
                else {
                    break;
                };
                widths[column] -= 1;
            }
        }
        for row in &self.rows {
            let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
                if column < self.numbers {
                    format!("{cell:>width$}")
                } else {
                    format!("{:1$}", shorten(cell, width), width.min(WIDEST_PADDING))
                }
            });
            writeln!(out, "{}", cells.collect::<Vec<_>>().join(GAP).trim_end())?;
        }
        Ok(())
    }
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
