//! The heap at one moment of each process, for what has no time axis.

use super::{Census, HeapFilter, Holding, Live, Occasion};
use crate::{Breakdown, CallId, GhcCensus, GhcHeap, Profile};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Moment {
    #[default]
    Largest,
    Last,
}

impl GhcHeap {
    pub fn census(&self, moment: Moment) -> Option<&GhcCensus> {
        match moment {
            Moment::Largest => self.censuses.iter().max_by_key(|census| census.total()),
            Moment::Last => self.censuses.last(),
        }
    }
}

impl Profile {
    /// One census of each process. Those that were walked are preferred.
    pub fn censuses_at(&self, moment: Moment, filter: &HeapFilter) -> Vec<&Census> {
        let mut chosen = BTreeMap::new();
        let may_be = |it: &&Census| moment == Moment::Largest || it.occasion != Occasion::Peak;
        for census in self.censuses(filter, false).into_iter().filter(may_be) {
            let bytes = if moment == Moment::Largest { census.total().bytes } else { 0 };
            let rank = (census.walk.is_some(), bytes);
            let best = chosen.entry(census.process).or_insert((rank, census));
            if rank >= best.0 {
                *best = (rank, census);
            }
        }
        chosen.into_values().map(|(_, census)| census).collect()
    }

    /// What each stack had allocated that was live at this moment. A call may come more than once.
    pub fn live_at(&self, moment: Moment, filter: &HeapFilter) -> Vec<(CallId, Live)> {
        let Some(heap) = self.ghc_heap() else {
            let rows = self.censuses_at(moment, filter).into_iter().flat_map(|it| &it.rows);
            return rows.map(|row| (row.call, row.live)).collect();
        };
        let rows = heap.census(moment).into_iter().flat_map(|census| &census.rows);
        let live = |bytes| Live { bytes, blocks: 0 };
        rows.map(|&(band, bytes)| (heap.bands[band as usize].call, live(bytes))).collect()
    }

    /// The bytes that each retainer set held at this moment, by the set's label.
    pub fn held_at(&self, moment: Moment, filter: &HeapFilter) -> BTreeMap<String, u64> {
        self.labelled(moment, filter, |holding| holding.set, |set| self.heap.names.set_label(set))
    }

    /// The bytes at the end of each path from a root, by the path and their type.
    pub fn placed_at(&self, moment: Moment, filter: &HeapFilter) -> BTreeMap<String, u64> {
        let names = &self.heap.names;
        let place = |it: Holding| (it.path.ok_or(it.set), it.block_type);
        self.labelled(moment, filter, place, |(path, block_type)| {
            let path = path.map_or_else(|set| names.set_label(set), |it| names.path_label(it));
            format!("{path}: {}", names.types[block_type.index()])
        })
    }

    fn labelled<K: Ord>(
        &self,
        moment: Moment,
        filter: &HeapFilter,
        key: impl Fn(Holding) -> K,
        label: impl Fn(K) -> String,
    ) -> BTreeMap<String, u64> {
        let mut by_key = BTreeMap::<_, Live>::new();
        for row in self.censuses_at(moment, filter).into_iter().flat_map(|census| &census.rows) {
            if let Some(holding) = row.holding {
                *by_key.entry(key(holding)).or_default() += row.live;
            }
        }
        let mut sums = BTreeMap::<String, u64>::new();
        for (key, live) in by_key {
            let sum = sums.entry(label(key)).or_default();
            *sum = sum.saturating_add(live.bytes);
        }
        sums
    }

    /// What the labels of the stacks with live bytes stand for.
    pub fn live_breakdown(&self) -> Breakdown {
        self.ghc_heap().map_or(Breakdown::CostCentre, |heap| heap.by)
    }
}
