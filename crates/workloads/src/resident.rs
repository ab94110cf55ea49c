//! Real programs after a burst of load, and what `heap --by rss` says of them.

use crate::holders::{Subject, tokio_service};
use crate::{output_of, source, text};
use serde::Deserialize;
use std::path::Path;
use std::process::Command;

pub struct Burst {
    pub name: &'static str,
    /// The program prints its RSS as it exits.
    build: fn(&Path) -> anyhow::Result<Subject>,
}

pub const BURSTS: [Burst; 3] = [
    Burst { name: "Redis", build: redis },
    Burst { name: "python3", build: python },
    Burst { name: "tokio service", build: |directory| tokio_service(directory, "burst") },
];

#[derive(Debug, Deserialize)]
pub struct Band {
    pub label: String,
    pub final_bytes: u64,
}

#[derive(Debug, Deserialize)]
pub struct Explanation {
    pub bands: Vec<Band>,
    pub verdict: String,
    /// The RSS that the program has read from the kernel.
    #[serde(skip)]
    pub rss: u64,
}

impl Explanation {
    /// The share of the program's own figure that these bands had at exit.
    pub fn share(&self, is_wanted: impl Fn(&str) -> bool) -> f64 {
        let bands = self.bands.iter().filter(|band| is_wanted(&band.label));
        bands.map(|band| band.final_bytes).sum::<u64>() as f64 / self.rss as f64
    }

    pub fn explained(&self) -> f64 {
        self.share(|label| !label.contains("[unknown]") && label != "allocator free")
    }
}

impl Burst {
    pub fn explain(&self, costscope: &Path, directory: &Path) -> anyhow::Result<Explanation> {
        let file = text(&directory.join("burst.costscope"));
        let subject = (self.build)(directory)?;
        let printed = subject.run_under(&[&text(costscope), "run", "--heap", "-o", &file, "--"])?;
        let json = output_of(Command::new(costscope).args(["heap", &file, "--by=rss", "--json"]))?;
        Ok(Explanation { rss: printed.trim().parse()?, ..serde_json::from_str(&json)? })
    }
}

/// Debian's build, which has jemalloc. The name that its one binary is started by makes it a server.
fn redis(directory: &Path) -> anyhow::Result<Subject> {
    std::fs::copy("/usr/bin/redis-check-rdb", directory.join("redis-server"))?;
    Ok(Subject::redis(directory, "./redis-server", "thin"))
}

fn python(directory: &Path) -> anyhow::Result<Subject> {
    Ok(Subject::new(directory, vec!["/usr/bin/python3".into(), source("burst.py")]))
}
