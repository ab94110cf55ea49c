//! A part of the program that is imagined faster.

use crate::Error;
use costscope_model::Pattern;
use costscope_model::tasks::{TaskGraph, TaskSite};
use std::fmt;
use std::str::FromStr;

#[derive(Clone, Debug)]
pub struct WhatIf {
    pub site: Pattern,
    pub factor: f64,
}

impl WhatIf {
    fn matches(&self, site: &TaskSite) -> bool {
        // A crate's label is its name, and then its version.
        let first_word = site.label.split(' ').next().unwrap_or_default();
        self.site.matches_path(&site.label)
            || self.site.matches_whole(first_word)
            || site.source.as_ref().is_some_and(|source| {
                self.site.matches_file(&source.to_string()) || self.site.matches_file(&source.file)
            })
    }

    /// For each site, whether the change applies to it.
    pub(crate) fn sites(&self, graph: &TaskGraph) -> Result<Vec<bool>, Error> {
        let chosen: Vec<_> = graph.sites.iter().map(|site| self.matches(site)).collect();
        if chosen.contains(&true) {
            return Ok(chosen);
        }
        let examples: Vec<_> =
            graph.sites.iter().rev().take(3).map(|site| format!("{:?}", site.label)).collect();
        Err(Error::NoSuchSite { pattern: self.site.to_string(), examples: examples.join(", ") })
    }
}

impl FromStr for WhatIf {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (site, factor) = text.rsplit_once('=').ok_or("write SITE=FACTOR, such as parse=2x")?;
        let factor = factor.trim().trim_end_matches(['x', 'X', '×']).parse().ok();
        let factor = factor.filter(|factor| (0.001..=1e9).contains(factor));
        let factor = factor
            .ok_or("give a factor from 0.001x to 1e9x, with a decimal point, such as 1.5x")?;
        Ok(Self { site: Pattern::new(site.trim()), factor })
    }
}

impl fmt::Display for WhatIf {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}={}x", self.site, self.factor)
    }
}
