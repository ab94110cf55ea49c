//! The heap over time, broken down one way and summed over processes.

use super::{Census, HeapFilter, Live, Occasion, Resident, Sieve};
use crate::{ProcessId, Profile, SetId};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Breakdown {
    CostCentre,
    Module,
    Type,
    Retainer,
}

impl Breakdown {
    pub fn needs_walk(self) -> bool {
        matches!(self, Self::Type | Self::Retainer)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Band {
    /// That of a stack or a retainer set. A set's is the same in every report on the recording.
    pub id: Option<u32>,
    pub label: String,
    /// The label without spaces, where that differs by more than those.
    pub compact: Option<String>,
    /// At the sample where it was largest.
    pub peak: Live,
    /// Summed over each process's first census, and over each one's last.
    pub first: Live,
    pub last: Live,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub time_ms: u64,
    /// In order of band. An absent band is empty.
    pub bands: Vec<(usize, Live)>,
    pub resident: Option<Resident>,
    /// Whether a walk of the heap made it.
    pub is_walked: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Bands {
    pub by: Breakdown,
    pub bands: Vec<Band>,
    /// In order of time.
    pub samples: Vec<Sample>,
    /// The program's own, each with its time in milliseconds, in order.
    pub marks: Vec<(u64, String)>,
}

impl Sample {
    pub fn total(&self) -> Live {
        self.bands.iter().map(|&(_, live)| live).sum()
    }

    pub fn bytes_of(&self, band: usize) -> u64 {
        self.bands
            .binary_search_by_key(&band, |&(band, _)| band)
            .map_or(0, |at| self.bands[at].1.bytes)
    }
}

/// A process counts with its latest census until it has the next.
struct Current {
    bands: BTreeMap<usize, Live>,
    resident: Option<Resident>,
    until_ms: Option<u64>,
}

impl Profile {
    /// The censuses that can answer for this filter, in order of time.
    pub fn censuses(&self, filter: &HeapFilter, needs_walk: bool) -> Vec<&Census> {
        let fits = |census: &&Census| {
            filter.has_process(census.process)
                && (census.walk.is_some() || !needs_walk && !filter.needs_walk())
        };
        let mut censuses: Vec<_> = self.heap.censuses.iter().filter(fits).collect();
        censuses.sort_by_key(|census| (census.time_ms, census.number));
        censuses
    }
}

impl Bands {
    pub fn new(profile: &Profile, by: Breakdown, filter: &HeapFilter) -> Self {
        /// The censuses of one round come within this time.
        const ROUND_MS: u64 = 50;
        let censuses = profile.censuses(filter, by.needs_walk());
        let last: FxHashMap<_, _> =
            censuses.iter().enumerate().map(|(at, it)| (it.process, at)).collect();
        let (mut sieve, names) = (Sieve::new(profile, filter), &profile.heap.names);
        let marks = profile
            .marks_where(|it| filter.has_process(profile.threads[it.thread.index()].process));
        let marks = marks.into_iter().map(|it| (it.time_ns / 1_000_000, it.text.clone())).collect();
        let mut all = Self { by, bands: Vec::new(), samples: Vec::new(), marks };
        let (mut indices, mut current) =
            (FxHashMap::default(), BTreeMap::<ProcessId, Current>::new());
        for (at, census) in censuses.iter().enumerate() {
            let mut bands = BTreeMap::<usize, Live>::new();
            for row in &census.rows {
                let Some(stack) = sieve.pass(row) else { continue };
                let key = match (by, row.holding) {
                    (Breakdown::Module, _) => (0, &*sieve.stacks.top(stack).module),
                    (Breakdown::Type, Some(holding)) => {
                        (0, &*names.types[holding.block_type.index()])
                    }
                    (Breakdown::Retainer, Some(holding)) => (holding.set.0, ""),
                    _ => (stack, ""),
                };
                let band = *indices.entry(key).or_insert_with(|| {
                    let (id, label, compact) = match by {
                        Breakdown::CostCentre => (Some(stack), sieve.stacks.label(stack), None),
                        Breakdown::Retainer => {
                            let set = SetId(key.0);
                            (
                                Some(set.number()),
                                names.set_label(set),
                                Some(names.compact_set_label(set)),
                            )
                        }
                        Breakdown::Module | Breakdown::Type => (None, key.1.into(), None),
                    };
                    all.bands.push(Band { id, label, compact, ..Band::default() });
                    all.bands.len() - 1
                });
                *bands.entry(band).or_default() += row.live;
            }
            let (is_first, is_last) =
                (!current.contains_key(&census.process), last[&census.process] == at);
            for (&band, &live) in &bands {
                all.bands[band].first += if is_first { live } else { Live::default() };
                all.bands[band].last += if is_last { live } else { Live::default() };
            }
            current.retain(|_, it| it.until_ms.is_none_or(|until| census.time_ms < until));
            let stay_ms = if census.occasion == Occasion::Exit { 0 } else { ROUND_MS };
            let until_ms = is_last.then(|| census.time_ms.saturating_add(stay_ms));
            current.insert(census.process, Current { bands, resident: census.resident, until_ms });
            all.add_sample(census, &current);
        }
        all
    }

    fn add_sample(&mut self, census: &Census, current: &BTreeMap<ProcessId, Current>) {
        let mut bands = BTreeMap::<usize, Live>::new();
        for (&band, &live) in current.values().flat_map(|process| &process.bands) {
            *bands.entry(band).or_default() += live;
        }
        for (&band, &live) in &bands {
            let peak = &mut self.bands[band].peak;
            *peak = std::cmp::max_by_key(*peak, live, |it| it.bytes);
        }
        let resident =
            current.values().try_fold(Resident { bytes: 0, table_bytes: 0 }, |sum, it| {
                let Resident { bytes, table_bytes } = it.resident?;
                Some(Resident {
                    bytes: sum.bytes.saturating_add(bytes),
                    table_bytes: sum.table_bytes.saturating_add(table_bytes),
                })
            });
        let (time_ms, is_walked) = (census.time_ms, census.walk.is_some());
        self.samples.push(Sample {
            time_ms,
            bands: bands.into_iter().collect(),
            resident,
            is_walked,
        });
    }

    /// The bands' indices, highest peak first.
    pub fn ranked(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.bands.len()).collect();
        order.sort_by_key(|&band| {
            (std::cmp::Reverse(self.bands[band].peak.bytes), &self.bands[band].label)
        });
        order
    }

    /// Of equal ones, the latest.
    pub fn largest(&self) -> Option<&Sample> {
        self.samples.iter().max_by_key(|sample| sample.total().bytes)
    }
}
