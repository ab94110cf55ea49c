//! `costscope export`

use crate::reading;
use anyhow::{anyhow, ensure};
use costscope_formats::{folded, ghc};
use costscope_model::{Node, Profile, Tree};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// GHC's .prof text (+RTS -p, or with -P or --all those reports)
    GhcProf,
    /// GHC's JSON (+RTS -pj), which has the overhead and every cost centre
    GhcJson,
    /// One line for each stack, for flame graph tools
    Folded,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Weight {
    /// Ticks
    Time,
    /// Bytes
    Alloc,
    Blocks,
    Entries,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// The format to write
    #[arg(long, value_name = "FORMAT")]
    to: Format,
    /// Where to write it [default: standard output]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// What the numbers in folded stacks are
    #[arg(long, value_name = "WHAT", default_value = "time")]
    by: Weight,
    #[command(flatten)]
    input: reading::Arguments,
}

pub fn export(arguments: Arguments) -> anyhow::Result<()> {
    let profile = arguments.input.profile()?;
    let tree = arguments.input.tree(&profile, arguments.to == Format::GhcJson)?;
    match arguments.output.as_deref().filter(|&path| path != Path::new("-")) {
        None => write(&arguments, &profile, &tree, io::stdout().lock())?,
        Some(path) => {
            let is_input = path.canonicalize().is_ok_and(|path| {
                arguments.input.file.canonicalize().is_ok_and(|input| input == path)
            });
            ensure!(
                !is_input,
                "{} is the recording itself; choose another name with -o",
                path.display()
            );
            File::create(path).and_then(|file| write(&arguments, &profile, &tree, file)).map_err(
                |error| {
                    anyhow!(
                        "cannot write {}: {error}; choose another place with -o",
                        path.display()
                    )
                },
            )?;
        }
    }
    reading::tell_notes(&profile, &tree);
    Ok(())
}

fn write(arguments: &Arguments, profile: &Profile, tree: &Tree, out: impl Write) -> io::Result<()> {
    let out = &mut BufWriter::new(out);
    let weight = |node: &Node| match arguments.by {
        Weight::Time => node.individual.ticks,
        Weight::Alloc => node.individual.bytes,
        Weight::Blocks => node.individual.blocks,
        Weight::Entries => node.entries,
    };
    match arguments.to {
        Format::GhcProf => ghc::prof::write(profile, tree, arguments.input.detail(), out),
        Format::GhcJson => ghc::json::write(profile, tree, out),
        Format::Folded => folded::write(tree, weight, out),
    }?;
    out.flush()
}
