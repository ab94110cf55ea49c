//! `costscope merge`

use crate::part::Part;
use crate::reading::GHC_TICK_NS;
use crate::{caveats, output, seeing, tell};
use anyhow::{Context, anyhow};
use costscope_formats::recording;
use costscope_model::Merger;
use std::path::{Path, PathBuf};
use std::{fs, io};

#[derive(clap::Args)]
#[command(after_help = "\
The files are read one at a time. OUT may be among them, to keep a running sum.

Examples:
  costscope merge host-*.costscope -o fleet.costscope
  costscope merge run1.prof run2.prof -o both.costscope")]
pub struct Arguments {
    /// Recordings, or GHC's files
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The recording to write
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Replace OUT even if it is no recording
    #[arg(long)]
    force: bool,
    /// A folder with the debug files of binaries that were recorded without them
    #[arg(long = "debug-dir", value_name = "DIR")]
    debug_directories: Vec<PathBuf>,
}

/// Replaces a file only once the new one is whole, since the old one may be the sum so far.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if !path.is_file() {
        return fs::write(path, bytes);
    }
    let path = path.canonicalize()?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    io::Write::write_all(&mut file, bytes)?;
    file.as_file().set_permissions(path.metadata()?.permissions())?;
    Ok(file.persist(path).map(drop)?)
}

pub fn merge(
    Arguments { files, output, force, debug_directories }: Arguments,
) -> anyhow::Result<()> {
    if !force && !recording::may_replace(&output) {
        let error = io::Error::other("it is no recording, so only --force replaces it");
        return Err(output::cannot_write("-o", &output, &error));
    }
    let mut merger = Merger::default();
    for file in &files {
        let mut profile = Part::default().of(file).read_stacks(GHC_TICK_NS)?;
        if !debug_directories.is_empty() {
            seeing::add_debug_info(&mut profile, &debug_directories);
        }
        merger
            .add(&profile)
            .map_err(|error| anyhow!("cannot merge {}: {error}", file.display()))?;
    }
    let sum = merger.finish().context("give at least one file")?;
    let mut bytes = Vec::new();
    recording::write_whole(&sum, Vec::new(), &mut bytes)?;
    replace(&output, &bytes).map_err(|error| output::cannot_write("-o", &output, &error))?;
    caveats::tell_all(&sum.caveats);
    let name = costscope_report::quoted(&output.to_string_lossy());
    tell(&format!(
        "wrote the sum of {} to {name}",
        costscope_text::counted(files.len(), "profile")
    ));
    Ok(())
}
