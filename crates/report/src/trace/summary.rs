//! The few lines that end a trace.

use crate::summary::write_ending;
use crate::table::{Table, label_and_place};
use bytesize::ByteSize;
use costscope_model::Profile;
use costscope_text::{counted, with_commas};
use std::cmp::Reverse;
use std::io::{self, Write};

/// Writes the trace's size, and the most called functions, which its cost and size come from.
/// `calls` is by site.
pub fn write_trace_summary(
    profile: &Profile,
    calls: &[u64],
    file_len: u64,
    width: usize,
    out: &mut impl Write,
) -> io::Result<()> {
    const ROWS: usize = 5;
    write_ending(profile, out)?;
    writeln!(
        out,
        "  {} in {}",
        counted(profile.trace.events() as usize, "event"),
        ByteSize(file_len)
    )?;
    let mut rows: Vec<_> = profile.centres.iter().map(|centre| (0, centre)).collect();
    for (site, count) in profile.trace.sites.iter().zip(calls) {
        rows[site.centre.index()].0 += count;
    }
    rows.retain(|&(count, _)| count > 0);
    rows.sort_by_key(|&(count, centre)| (Reverse(count), &centre.label));
    let mut table = Table::new(&["  calls"], &["MOST CALLED", "SRC"]);
    for &(count, centre) in rows.iter().take(ROWS) {
        table
            .push([format!("  {}", with_commas(count))].into_iter().chain(label_and_place(centre)));
    }
    if rows.is_empty() {
        Ok(())
    } else {
        writeln!(out).and_then(|()| table.write(out, Some(width)))
    }
}
