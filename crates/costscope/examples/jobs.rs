//! Two phases on one rayon pool, with mimalloc. Each phase gets the costs of its own jobs.
//!
//!     cargo build --release -p costscope --example jobs
//!     costscope run --auto none --heap -o jobs.costscope -- target/release/examples/jobs
//!     costscope report jobs.costscope
//!     costscope heap jobs.costscope

use costscope::{Allocator, cost_centre, defer};
use mimalloc::MiMalloc;
use rayon::prelude::*;

#[global_allocator]
static ALLOCATOR: Allocator<MiMalloc> = Allocator::new(MiMalloc);

/// The Collatz sequence from a number down to 1.
#[cost_centre]
fn orbit(start: u64) -> Vec<u64> {
    let next = |&n: &u64| (n > 1).then(|| if n % 2 == 0 { n / 2 } else { 3 * n + 1 });
    std::iter::successors(Some(start), next).collect()
}

#[cost_centre]
fn keep_orbits(count: u64) -> Vec<Vec<u64>> {
    (1..=count).into_par_iter().map(defer::function(orbit)).collect()
}

#[cost_centre]
fn longest_orbit(count: u64) -> Option<usize> {
    (1..=count).into_par_iter().map(defer::function(|start| orbit(start).len())).max()
}

fn main() {
    let kept = keep_orbits(100_000);
    costscope::mark("orbits kept");
    costscope::census();
    println!("{} orbits kept", kept.len());
    drop(kept);
    println!("the longest of a million has {:?} steps", longest_orbit(1_000_000));
}
