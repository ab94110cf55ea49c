//! The options of a walk of the heap, which `run` and `inspect` share.

use costscope_formats::input::read_text;
use costscope_model::Pattern;
use costscope_record::{Descriptions, RetainerOptions};
use std::fs::File;
use std::path::{Path, PathBuf};

#[derive(clap::Args, Default)]
#[group(skip)]
pub struct Walking {
    /// A retainer set with more members than this is MANY [default: 8]
    #[arg(short = 'R', long = "max-set", value_name = "N", value_parser = clap::value_parser!(u8).range(1..), help_heading = "Heap")]
    pub max_members: Option<u8>,
    /// Make matching types retainers too, to look inside one big band
    #[arg(long, value_name = "PAT", help_heading = "Heap")]
    retainer: Vec<Pattern>,
    /// A file that describes containers of your own, so that what they hold is certain
    #[arg(long, value_name = "FILE", help_heading = "Heap")]
    describe: Vec<PathBuf>,
}

fn descriptions_in(path: &Path) -> anyhow::Result<Descriptions> {
    const MAX_BYTES: u64 = 1 << 20;
    let read = || read_text(File::open(path)?, MAX_BYTES)?.parse().map_err(anyhow::Error::msg);
    read().map_err(|error| {
        anyhow::anyhow!("cannot read the descriptions in {}: {error}", path.display())
    })
}

impl Walking {
    pub fn asks_for_a_walk(&self) -> bool {
        !self.retainer.is_empty() || !self.describe.is_empty()
    }

    pub fn options(&self) -> anyhow::Result<RetainerOptions> {
        const USUAL_MEMBERS: u8 = 8;
        Ok(RetainerOptions {
            max_members: self.max_members.unwrap_or(USUAL_MEMBERS).into(),
            chosen: self.retainer.clone(),
            descriptions: self
                .describe
                .iter()
                .map(|path| descriptions_in(path))
                .collect::<anyhow::Result<_>>()?,
        })
    }
}
