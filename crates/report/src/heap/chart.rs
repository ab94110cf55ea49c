//! The stacked chart, in a few lines of text.

use super::{Sizes, seconds};
use crate::fit::shorten;
use costscope_model::{Bands, Sample};
use costscope_text::{counted, printable};
use std::io::{self, Write};

/// The fills of the largest bands, from the bottom up. They differ without colour.
pub const FILLS: [char; 5] = ['█', '▒', '▓', '░', '#'];
pub const OTHER_FILL: char = '·';

const HEIGHT: usize = 8;
const WIDEST: usize = 64;
const MARGIN: usize = 12;

/// Draws the chart. `ranked` are the bands that have a fill of their own.
pub fn write(
    bands: &Bands,
    ranked: &[usize],
    width: Option<usize>,
    out: &mut impl Write,
) -> io::Result<()> {
    let ([_, .., last], Some(top @ 1..)) =
        (&bands.samples[..], bands.largest().map(|it| it.total().bytes))
    else {
        return Ok(());
    };
    let columns = width.map_or(WIDEST, |width| width.saturating_sub(MARGIN + 2).clamp(8, WIDEST));
    let column_at = |time_ms: u64| {
        let share = u128::from(time_ms.min(last.time_ms)) * (columns as u128 - 1);
        (share / u128::from(last.time_ms.max(1))) as usize
    };
    // A column shows the largest sample in its span or, without one, the sample before.
    let mut shown: Vec<Option<&Sample>> = vec![None; columns];
    let mut latest = shown.clone();
    for sample in &bands.samples {
        let column = column_at(sample.time_ms);
        shown[column] = shown[column].into_iter().chain([sample]).max_by_key(|it| it.total().bytes);
        latest[column..].fill(Some(sample));
    }
    for row in (0..HEIGHT).rev() {
        let level = ((row as f64 + 0.5) / HEIGHT as f64 * top as f64) as u64;
        let fill = |sample: &Sample| {
            let mut tops = ranked.iter().scan(0u64, |sum, &band| {
                *sum = sum.saturating_add(sample.bytes_of(band));
                Some(*sum)
            });
            let other = if sample.total().bytes > level { OTHER_FILL } else { ' ' };
            tops.position(|top| top > level)
                .and_then(|index| FILLS.get(index))
                .copied()
                .unwrap_or(other)
        };
        let cells: String = shown
            .iter()
            .zip(&latest)
            .map(|(own, before)| own.or(*before).map_or(' ', fill))
            .collect();
        let scale = if row == HEIGHT - 1 { Sizes::Rounded.of(top) } else { String::new() };
        writeln!(out, "{scale:>MARGIN$} │{}", cells.trim_end())?;
    }
    let (mut axis, named) = (vec!['─'; columns], Vec::from_iter(bands.marks.iter().zip('a'..='z')));
    bands.marks.iter().for_each(|&(time_ms, _)| axis[column_at(time_ms)] = '┴');
    named.iter().rev().for_each(|&(&(time_ms, _), letter)| axis[column_at(time_ms)] = letter);
    writeln!(out, "{:>MARGIN$} └{}", 0, String::from_iter(axis))?;
    writeln!(out, "{:MARGIN$}  0 s{:>rest$}", "", seconds(last.time_ms), rest = columns - 3)?;
    for ((time_ms, text), letter) in &named {
        let text = shorten(&printable(text), columns.saturating_sub(10).max(WIDEST / 4));
        writeln!(out, "{letter:>MARGIN$}  {}  {text}", seconds(*time_ms))?;
    }
    if let more @ 1.. = bands.marks.len() - named.len() {
        writeln!(out, "{:>MARGIN$}  {}", '┴', counted(more, "more mark"))?;
    }
    writeln!(out)
}
