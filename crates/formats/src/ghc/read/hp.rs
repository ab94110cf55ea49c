//! The heap profile that `+RTS -h` writes.

use super::bands::{Bands, name_by_text};
use super::builder::Builder;
use super::lines::LineReader;
use super::texts::Markers;
use super::{decimal, invalid, text};
use crate::reading::Error;
use costscope_model::{Breakdown, Mark, Profile};
use std::io::BufRead;

#[derive(Default)]
struct Reader {
    builder: Builder,
    bands: Bands,
    marks: Markers,
    /// The time of the sample that has begun.
    open_us: Option<u64>,
    has_sample: bool,
    /// An empty sample, which is no census if it is the last.
    empty_us: Option<u64>,
    /// How many lines could not be read, and the first one's number.
    bad_lines: Option<(u64, u64)>,
    latest_bad_line: u64,
}

pub fn read(input: impl BufRead) -> Result<Profile, Error> {
    let (mut lines, mut reader, mut last_line) = (LineReader::new(input), Reader::default(), 0);
    while let Some(line) = lines.next()? {
        let is_read = reader.hear(line.trim_ascii_start())?;
        last_line = lines.number;
        if !is_read {
            reader.bad_lines.get_or_insert((0, last_line)).0 += 1;
            (reader.open_us, reader.latest_bad_line) = (None, last_line);
        }
    }
    reader.finish(last_line)
}

fn microseconds(word: &[u8]) -> Option<u64> {
    decimal(str::from_utf8(word).ok()?).map(|seconds| (seconds * 1e6).round() as u64)
}

fn quoted(value: &[u8]) -> String {
    let value = value.strip_prefix(b"\"").unwrap_or(value);
    text(value.strip_suffix(b"\"").unwrap_or(value)).replace("\"\"", "\"")
}

fn is_gap(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

/// Parses a band's label and bytes. A label may hold spaces, and even be a keyword.
fn band_row(line: &[u8]) -> Option<(&[u8], u64)> {
    let (label, digits) = line.split_at(line.iter().rposition(is_gap).map_or(0, |at| at + 1));
    let bytes = digits.iter().try_fold(0u64, |sum, &digit| {
        sum.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into())
    })?;
    let is_keyword = matches!(label, b"END_SAMPLE " | b"BEGIN_SAMPLE ");
    (!is_keyword).then_some((label.trim_ascii_end(), bytes))
}

/// The breakdown of the last `-h` option that names one. An option with more text is a filter.
fn breakdown(options: &[String]) -> Option<Breakdown> {
    use Breakdown::*;
    let all =
        [CostCentre, Module, Type, Retainer, Description, ClosureType, InfoTable, Biography, Era];
    let named =
        |option: &String| all.into_iter().find(|by| by.ghc_flag().eq_ignore_ascii_case(option));
    options.iter().rev().filter(|option| option.starts_with("-h")).find_map(named)
}

impl Reader {
    /// Takes in a line, and says whether it could be read.
    fn hear(&mut self, line: &[u8]) -> Result<bool, Error> {
        if self.open_us.is_some()
            && let Some((label, bytes)) = band_row(line)
        {
            return self.bands.add_row(label, bytes).map(|()| true);
        }
        let (keyword, value) = line.split_at(line.iter().position(is_gap).unwrap_or(line.len()));
        let value = value.trim_ascii_start();
        match (keyword, microseconds(value)) {
            (b"JOB", _) if !self.has_sample => {
                self.builder.set_command(quoted(value).split_whitespace());
                self.bands.set_options(&self.builder.profile.run.options);
                self.bands.by = breakdown(&self.builder.profile.run.options);
            }
            (b"DATE", _) => self.builder.set_date(&quoted(value)),
            (b"SAMPLE_UNIT" | b"VALUE_UNIT", _) => {
                let unit = quoted(value);
                if !["seconds", "bytes"].iter().any(|known| known.starts_with(&unit)) {
                    return invalid(format!(
                        "its unit is {unit:?}, and only seconds and bytes are known"
                    ));
                }
            }
            (b"BEGIN_SAMPLE", Some(time_us)) => {
                self.bands.open.clear();
                self.open_us = Some(time_us);
            }
            (b"END_SAMPLE", Some(_)) => self.end_sample(),
            (b"MARK", Some(time_us)) => self.marks.add(time_us.saturating_mul(1000), 0, keyword),
            // The rest of a sample that was dropped.
            _ => return Ok(self.bad_lines.is_some() && band_row(line).is_some()),
        }
        Ok(true)
    }

    fn end_sample(&mut self) {
        let Some(time_us) = self.open_us.take() else { return };
        let is_first = !std::mem::replace(&mut self.has_sample, true);
        let rows = std::mem::take(&mut self.bands.open);
        self.empty_us.take().into_iter().for_each(|earlier_us| self.bands.end_census(earlier_us));
        self.bands.open = rows;
        if !self.bands.open.is_empty() {
            self.bands.end_census(time_us);
        } else if !is_first {
            self.empty_us = Some(time_us);
        }
        let elapsed_ms = &mut self.builder.profile.elapsed_ms;
        *elapsed_ms = time_us.div_ceil(1000).max(*elapsed_ms);
    }

    fn finish(mut self, last_line: u64) -> Result<Profile, Error> {
        let is_half_written = self.open_us.is_some() || self.latest_bad_line == last_line;
        let damage = self.bad_lines.filter(|&(_, first)| first != last_line);
        if self.bands.count() == 0 {
            return invalid(match damage {
                Some((_, line)) => format!("line {line} is not as GHC writes it, and no census could be read; record it again"),
                None if self.empty_us.is_some() => "it has no census, as the program ended too soon; record with a shorter interval, such as +RTS -i0.01".into(),
                None if self.bands.by == Some(Breakdown::Biography) => "it has no census, since with -hb GHC writes them all as the program exits; let the program end".into(),
                None => "it ends before its first census; let the program run for longer".into(),
            });
        }
        if let Some((count, first)) = damage {
            self.builder.mark_partial(&format!("{count} of its lines cannot be read, the first being line {first}. Their censuses were left out."));
        } else if self.empty_us.is_none() || is_half_written {
            let dropped =
                if is_half_written { " Its half-written last census was left out." } else { "" };
            self.builder
                .mark_partial(&format!("the program is still running, or was killed.{dropped}"));
        }
        self.builder.profile.marks =
            self.marks.finish(&mut self.builder, "marks").map(Mark::from).collect();
        self.bands.finish(&mut self.builder, name_by_text)?;
        Ok(self.builder.finish())
    }
}
