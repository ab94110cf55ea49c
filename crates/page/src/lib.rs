//! A profile as one HTML file: the data of each view, and the ES modules in `web` that draw it.
//!
//! `web/schema.js` describes the data as the modules see it.

mod columns;
mod diff;
mod heap;
mod html;
mod lines;
mod overview;
mod scaling;
mod stacks;
mod timeline;

pub use stacks::StackOptions;
pub use timeline::Traced;

use costscope_model::{Caveat, Profile};
use overview::Overview;
use serde::Serialize;
use std::io::{self, Write};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    NoMatch(#[from] costscope_report::NoMatch),
    #[error("cannot simulate its task graph: {0}")]
    Simulation(#[from] costscope_simulate::Error),
}

/// An HTML page in the making. Each `add_` method adds a view, unless the profile has no data for it.
pub struct Page {
    overview: Overview,
    /// The views' data, packed, so that the browser unpacks only the sections that are looked at.
    sections: Vec<(&'static str, String)>,
}

impl Page {
    /// A page with only an overview. `file` is the profile's name, as the page's commands should give it.
    pub fn new(file: &str, profile: &Profile) -> Self {
        Self { overview: Overview::new(file, profile), sections: Vec::new() }
    }

    /// Tells the reader of something that was not seen, or only estimated.
    pub fn add_caveat(&mut self, caveat: Caveat) {
        self.overview.caveats.add(caveat);
    }

    fn add(&mut self, name: &'static str, data: &impl Serialize) -> io::Result<()> {
        self.sections.push((name, html::pack(data)?));
        Ok(())
    }

    pub fn write(mut self, out: &mut impl Write) -> io::Result<()> {
        self.sections.push(("overview", html::pack(&self.overview)?));
        html::write(&self.overview.program, &self.sections, out)
    }
}
