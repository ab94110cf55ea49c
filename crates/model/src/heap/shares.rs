//! How much of a census is known, how much is guessed, and whether its figures agree.

use super::{Census, HeapNames, Live, Path};
use crate::PathId;
use rustc_hash::FxHashMap;

/// Bytes. What is neither `typed` nor of a `guessed_type` is untyped, and what is neither `certain`
/// nor `guessed` has no holder.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Shares {
    pub total: u64,
    pub typed: u64,
    pub guessed_type: u64,
    pub certain: u64,
    pub guessed: u64,
}

impl Census {
    pub fn shares(&self, names: &HeapNames) -> Option<Shares> {
        self.walk.as_ref()?;
        let mut shares = Shares::default();
        for (row, holding) in self.rows.iter().filter_map(|row| Some((row, row.holding?))) {
            let block_type = &names.types[holding.block_type.index()];
            let (is_held, is_certain) =
                (names.sets[holding.set.index()].is_held(), names.is_certain(holding));
            for (sum, counts) in [
                (&mut shares.total, true),
                (&mut shares.typed, block_type.is_known()),
                (&mut shares.guessed_type, block_type.is_guess),
                (&mut shares.certain, is_held && is_certain),
                (&mut shares.guessed, is_held && !is_certain),
            ] {
                *sum = sum.saturating_add(if counts { row.live.bytes } else { 0 });
            }
        }
        Some(shares)
    }

    /// Says which of a walk's figures cannot be right, if any: a root retains at most what its paths
    /// lead to, and nothing retains more than the heap has.
    pub fn contradiction(&self, names: &HeapNames) -> Option<String> {
        let (shares, total) = (self.shares(names)?, self.total());
        let parts = [[shares.typed, shares.guessed_type], [shares.certain, shares.guessed]];
        if shares.total != total.bytes
            || parts.iter().any(|[a, b]| a.saturating_add(*b) > total.bytes)
        {
            return Some(format!("{shares:?} do not add up to {total:?}"));
        }
        let mut reached = FxHashMap::<PathId, Live>::default();
        for (holding, live) in self.rows.iter().filter_map(|row| Some((row.holding?, row.live))) {
            match (names.sets[holding.set.index()].is_held(), holding.path) {
                (true, None) => return Some(format!("{holding:?} has a holder and no path")),
                (true, Some(path)) => {
                    *reached.entry(names.steps(path).last()?.0).or_default() += live
                }
                (false, _) => {}
            }
        }
        self.walk.as_ref()?.retained.iter().find_map(|&(path, live)| {
            let is_root = matches!(names.paths[path.index()], Path::Root(_));
            let most =
                if is_root { reached.get(&path).copied().unwrap_or_default() } else { total };
            (live.bytes > most.bytes || live.blocks > most.blocks)
                .then(|| format!("{} retains {live:?}, of {most:?}", names.path_label(path)))
        })
    }
}
