//! `costscope diff`

use crate::by::Census;
use crate::part::Part;
use crate::seeing::{Seeing, Usual};
use crate::style::Style;
use crate::{caveats, output, tell};
use costscope_model::Lens;
use costscope_report::diff::{self, DiffLayout, Limit};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

/// The exit code of a failed gate. It differs from those of failures and usage errors, so that a
/// script can tell.
const EXCEEDED: u8 = 3;

#[derive(clap::Args)]
#[command(
    mut_arg("file", |it| it.index(1).value_name("OLD").help("The profile to compare with: a recording, or one of GHC's files")),
    after_help = "\
Functions are matched by name, so the two may come from different builds. Exits with 3 if a limit is passed, and with 1 if either file lacks part of what a limit is on.

Examples:
  costscope diff old.costscope new.costscope
  costscope diff old.costscope new.costscope --fail-above entries=2%,alloc=5%
  costscope diff old.prof new.prof --focus parse"
)]
pub struct Arguments {
    #[command(flatten)]
    old: Part,
    /// The profile after the change
    #[arg(index = 2)]
    new: PathBuf,
    /// Fail if a total grew by more than this; the measures are entries, alloc, blocks, retained, time, wait and wall
    #[arg(long, value_name = "MEASURE=N%,...", value_delimiter = ',')]
    fail_above: Vec<Limit>,
    /// Which census of each process gives the retained bytes
    #[arg(long, value_name = "WHICH", default_value = "largest", help_heading = "Choosing")]
    census: Census,
    /// Show this many rows in each table
    #[arg(long, value_name = "N", default_value = "10", help_heading = "Layout")]
    top: usize,
    /// Show every row that changed
    #[arg(long, short, conflicts_with = "top", help_heading = "Layout")]
    all: bool,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    seeing: Seeing,
    /// Print every difference as JSON
    #[arg(long, help_heading = "Layout")]
    json: bool,
}

pub fn diff(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let profiles = arguments.old.read_both(&arguments.new, &arguments.seeing)?;
    let compare = |lens: &Lens| {
        arguments.old.compare((&profiles, &arguments.new), lens, arguments.census.into())
    };
    // Totals and limits are of all code, whatever the tables show.
    let whole = compare(&Lens::default())?;
    let lens = arguments.seeing.lens(if arguments.json { Usual::Counted } else { Usual::Own });
    let seen = (!lens.is_default()).then(|| compare(&lens)).transpose()?;
    let comparison = seen.as_ref().unwrap_or(&whole);
    let caveats = diff::caveats(profiles.each_ref(), &whole);
    let verdicts = arguments.fail_above.iter().map(|limit| limit.check(&whole, &caveats));
    let verdicts = verdicts.collect::<Result<Vec<_>, _>>()?;

    let out = &mut output::stdout(arguments.json || arguments.style.cuts_nothing());
    let layout = DiffLayout {
        top: if arguments.all { usize::MAX } else { arguments.top },
        sizes: arguments.style.sizes(),
        width: arguments.style.width(),
    };
    let written = match arguments.json {
        true => diff::write_json(comparison, &verdicts, &caveats, out),
        false => diff::write_text(&whole, comparison, &layout, out),
    };
    // A closed pipe must not turn a failing gate into a success.
    match written.and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => return Err(error.into()),
        _ => caveats::tell_all(&caveats),
    }
    verdicts.iter().for_each(|verdict| tell(&verdict.to_string()));
    Ok(if verdicts.iter().any(|it| it.is_exceeded) { EXCEEDED.into() } else { ExitCode::SUCCESS })
}
