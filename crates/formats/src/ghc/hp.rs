//! The heap profile that `+RTS -h` writes, and hp2ps reads.

use costscope_model::{Band, Bands, Breakdown, Profile};
use costscope_text::printable;
use std::collections::BTreeMap;
use std::io::{self, Write};

const KEYWORDS: [&str; 7] =
    ["JOB", "DATE", "SAMPLE_UNIT", "VALUE_UNIT", "MARK", "BEGIN_SAMPLE", "END_SAMPLE"];

fn cut(text: &str, len: usize) -> &str {
    &text[..(0..=len.min(text.len())).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0)]
}

/// A band's label in a `.hp` file. `limit` is GHC's `-L`, in bytes.
fn label(band: &Band, by: Breakdown, limit: Option<usize>) -> String {
    // hp2ps ends a label at a space.
    let text = printable(band.compact.as_ref().unwrap_or(&band.label)).replace(", ", ",");
    let text = text.replace(char::is_whitespace, "_");
    let is_special = ["MAIN", "MANY", "UNREACHABLE", "UNKNOWN"].contains(&&*text);
    let id = band.id.filter(|_| !is_special).map_or(String::new(), |id| format!("({id})"));
    let label = match limit.filter(|_| !is_special) {
        Some(limit) if by == Breakdown::Retainer => cut(&(id + &text), limit).to_owned(),
        Some(limit) if text.len() > limit => {
            format!("{id}{}...", cut(&text, limit.saturating_sub(4)))
        }
        _ => id + &text,
    };
    let is_misread = KEYWORDS.contains(&&*label)
        || label.chars().next().is_none_or(|it| it.is_ascii_digit() || it == '"');
    if is_misread { format!("_{label}") } else { label }
}

pub fn write(
    profile: &Profile,
    bands: &Bands,
    limit: Option<usize>,
    out: &mut impl Write,
) -> io::Result<()> {
    let flag = bands.by.ghc_flag();
    let arguments: String =
        profile.run.command.iter().skip(1).map(|word| format!(" {word}")).collect();
    let job = format!("{}{arguments} +RTS {flag}", profile.run.program_name());
    writeln!(out, "JOB \"{}\"", printable(&job).replace('"', "\"\""))?;
    writeln!(out, "DATE \"{}\"", super::time_after(profile, 0))?;
    writeln!(out, "SAMPLE_UNIT \"seconds\"\nVALUE_UNIT \"bytes\"")?;

    let exactly = |ms: u64, extra_us: u16| format!("{}.{:03}{extra_us:03}", ms / 1000, ms % 1000);
    let seconds = |time_ms| exactly(time_ms, 0);
    let labels: Vec<_> = bands.bands.iter().map(|band| label(band, bands.by, limit)).collect();
    writeln!(out, "BEGIN_SAMPLE {0}\nEND_SAMPLE {0}", seconds(0))?;
    let (mut end_ms, mut marks) = (0, bands.marks.iter().peekable());
    for sample in &bands.samples {
        while let Some((time_ms, _)) = marks.next_if(|mark| mark.0 <= sample.time_ms) {
            writeln!(out, "MARK {}", seconds(*time_ms))?;
        }
        let time = exactly(sample.time_ms, sample.extra_us);
        if sample.is_walked && bands.marks.is_empty() {
            writeln!(out, "MARK {time}")?;
        }
        // Labels that were cut may have become the same.
        let mut sums = BTreeMap::<&str, u64>::new();
        for &(band, live) in &sample.bands {
            let sum = sums.entry(&labels[band]).or_default();
            *sum = sum.saturating_add(live.bytes);
        }
        writeln!(out, "BEGIN_SAMPLE {time}")?;
        sums.into_iter().try_for_each(|(label, bytes)| writeln!(out, "{label}\t{bytes}"))?;
        writeln!(out, "END_SAMPLE {time}")?;
        end_ms = sample.time_ms.saturating_add(1);
    }
    for &(time_ms, _) in marks {
        writeln!(out, "MARK {}", seconds(time_ms))?;
        end_ms = end_ms.max(time_ms);
    }
    if profile.exit.is_some() {
        writeln!(out, "BEGIN_SAMPLE {0}\nEND_SAMPLE {0}", seconds(end_ms.max(profile.elapsed_ms)))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_after_the_last_census_is_written() {
        let samples = "BEGIN_SAMPLE 0.000000\nEND_SAMPLE 0.000000\nMARK 0.500000\n\
            BEGIN_SAMPLE 1.000000\nTHUNK\t8\nEND_SAMPLE 1.000000\nMARK 1.500000\n\
            BEGIN_SAMPLE 2.000000\nEND_SAMPLE 2.000000\n";
        let profile = crate::ghc::read::hp::read(samples.as_bytes()).unwrap();
        let bands = Bands::new(&profile, Breakdown::ClosureType, &Default::default());
        let mut out = Vec::new();
        write(&profile, &bands, None, &mut out).unwrap();
        let text = String::from_utf8(out).unwrap();
        assert!(text.ends_with(samples), "{text}");
    }

    #[test]
    fn labels_are_one_word_that_hp2ps_takes_for_a_label() {
        let labelled = |id, text: &str, by, limit| {
            label(&Band { id, label: text.into(), ..Band::default() }, by, limit)
        };
        assert_eq!(
            labelled(None, "HashMap<u8, dyn A>", Breakdown::Type, None),
            "HashMap<u8,dyn_A>"
        );
        assert_eq!(labelled(None, "DATE", Breakdown::Type, None), "_DATE");
        assert_eq!(labelled(None, "7zip", Breakdown::Module, None), "_7zip");
        assert_eq!(
            labelled(Some(12), "größe/outer/main", Breakdown::CostCentre, Some(9)),
            "(12)grö..."
        );
        assert_eq!(
            labelled(Some(3), "holdLeft,holdRight", Breakdown::Retainer, Some(10)),
            "(3)holdLef"
        );
        assert_eq!(labelled(Some(3), "UNREACHABLE", Breakdown::Retainer, Some(10)), "UNREACHABLE");
    }
}
