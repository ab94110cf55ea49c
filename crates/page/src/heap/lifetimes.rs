//! All the blocks of the run, by allocating stack: the rows of `heap --lifetimes`.

use costscope_model::{HeapFilter, Profile, Sieve, naming};
use costscope_report::{age_bound, lifetime_rows};
use serde::Serialize;

const MAX_ROWS: usize = 1000;

#[derive(Serialize)]
pub struct Site {
    /// The functions, innermost first.
    stack: Vec<String>,
    blocks: u64,
    short_lived: u64,
    left: u64,
    bytes: u64,
    copied: u64,
    /// The median age when freed, as its bucket and that bucket's bound.
    age: Option<(usize, String)>,
}

#[derive(Serialize)]
pub struct Lifetimes {
    blocks: u64,
    /// The number of stacks, before any were left out.
    stacks: usize,
    sites: Vec<Site>,
}

impl Lifetimes {
    pub fn new(profile: &Profile, filter: &HeapFilter) -> Option<Self> {
        let mut sieve = Sieve::new(profile, filter);
        let (rows, mut total) =
            (lifetime_rows(profile, filter, &mut sieve), costscope_model::Lifetimes::default());
        rows.iter().for_each(|row| total += row.lifetimes);
        // A stack that copies much may have few blocks.
        let kept = rows
            .iter()
            .enumerate()
            .filter(|(rank, row)| *rank < MAX_ROWS || row.lifetimes.copied > total.copied / 100);
        let sites = kept.map(|(_, row)| Site {
            stack: sieve.stacks.centres(row.stack).map(naming::readable).collect(),
            blocks: row.lifetimes.blocks(),
            short_lived: row.lifetimes.short_lived,
            left: row.left.blocks,
            bytes: row.lifetimes.bytes,
            copied: row.lifetimes.copied,
            age: row.lifetimes.age_bucket_at(0.5).map(|it| (it, age_bound(it))),
        });
        (!rows.is_empty()).then(|| Self {
            blocks: total.blocks(),
            stacks: rows.len(),
            sites: sites.collect(),
        })
    }
}
