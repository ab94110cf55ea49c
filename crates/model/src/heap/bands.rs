//! The heap over time, broken down one way and summed over processes.

use super::sorter::Sorter;
use super::{Census, HeapFilter, Live, Occasion, Resident};
use crate::{ProcessId, Profile};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Breakdown {
    CostCentre,
    Module,
    Type,
    Retainer,
    /// All that is resident, and not only live blocks. GHC's files lack this.
    Rss,
    /// Only GHC's files have `Description` and the breakdowns after it.
    Description,
    ClosureType,
    InfoTable,
    Biography,
    Era,
    /// One band, of what was live after each major collection.
    Whole,
}

impl Breakdown {
    pub fn name(self) -> &'static str {
        match self {
            Self::CostCentre => "cost centre",
            Self::Module => "module",
            Self::Type => "type",
            Self::Retainer => "retainer",
            Self::Rss => "rss",
            Self::Description => "description",
            Self::ClosureType => "closure type",
            Self::InfoTable => "info table",
            Self::Biography => "biography",
            Self::Era => "era",
            Self::Whole => "total",
        }
    }

    /// The option of GHC's runtime that records this breakdown.
    pub fn ghc_flag(self) -> &'static str {
        match self {
            Self::CostCentre => "-hc",
            Self::Module => "-hm",
            Self::Type => "-hy",
            Self::Retainer => "-hr",
            Self::Description => "-hd",
            Self::ClosureType => "-hT",
            Self::InfoTable => "-hi",
            Self::Biography => "-hb",
            Self::Era => "-he",
            Self::Whole | Self::Rss => "-l",
        }
    }

    pub fn needs_walk(self) -> bool {
        matches!(self, Self::Type | Self::Retainer)
    }

    fn is_in(self, census: &Census) -> bool {
        if self == Self::Rss {
            !census.parts.is_empty()
        } else {
            !self.needs_walk() || census.walk.is_some()
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Band {
    /// The id of the band's stack or retainer set. A set's is the same in every report on the recording.
    pub id: Option<u32>,
    pub label: String,
    /// A one-word form of the label, where that differs by more than its spaces.
    pub compact: Option<String>,
    /// The stacks in one of GHC's retainer sets, if they are known.
    pub members: Vec<String>,
    /// The mean of the band's bytes and that of their squares, if taken over more censuses than the
    /// samples.
    pub moments: Option<[f64; 2]>,
    /// The band's size at the sample where it was largest.
    pub peak: Live,
    /// The band's size summed over each process's first census, and over each one's last.
    pub first: Live,
    pub last: Live,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub time_ms: u64,
    /// Microseconds to add to `time_ms`, since GHC's censuses can be less than a millisecond apart.
    pub extra_us: u16,
    /// The size of each band, in order of band. An absent band is empty.
    pub bands: Vec<(usize, Live)>,
    pub resident: Option<Resident>,
    /// Whether a walk of the heap made the sample.
    pub is_walked: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Bands {
    pub by: Breakdown,
    pub bands: Vec<Band>,
    /// The samples, in order of time.
    pub samples: Vec<Sample>,
    /// The program's own marks, each with its time in milliseconds, in order.
    pub marks: Vec<(u64, String)>,
}

impl Sample {
    pub(crate) fn at(time_us: u64, bands: Vec<(usize, Live)>) -> Self {
        let (time_ms, extra_us) = (time_us / 1000, (time_us % 1000) as u16);
        Self { time_ms, extra_us, bands, resident: None, is_walked: false }
    }

    pub fn exact_ms(&self) -> f64 {
        self.time_ms as f64 + f64::from(self.extra_us) / 1000.0
    }

    pub fn total(&self) -> Live {
        self.bands.iter().map(|&(_, live)| live).sum()
    }

    pub fn bytes_of(&self, band: usize) -> u64 {
        self.bands
            .binary_search_by_key(&band, |&(band, _)| band)
            .map_or(0, |at| self.bands[at].1.bytes)
    }
}

/// A process's latest census, which counts until the process has the next.
struct Current {
    bands: BTreeMap<usize, Live>,
    resident: Option<Resident>,
    until_ms: Option<u64>,
}

impl Profile {
    /// The breakdowns that the file has, the one that says most first.
    pub fn breakdowns(&self) -> Vec<Breakdown> {
        use Breakdown::*;
        if let Some(heap) = self.ghc_heap() {
            return heap.breakdowns(self);
        }
        let has = |by: &Breakdown| self.heap.censuses.iter().any(|census| by.is_in(census));
        let is_known = |by: &Breakdown| !self.is_inspection() || !matches!(by, CostCentre | Module);
        [Retainer, Type, CostCentre, Module, Rss].into_iter().filter(has).filter(is_known).collect()
    }

    /// The censuses that can answer for this filter, in order of time. A process's peak is among them
    /// if no other comes within a hundredth of it.
    pub fn censuses(&self, filter: &HeapFilter, needs_walk: bool) -> Vec<&Census> {
        let fits = |census: &&Census| {
            filter.has_process(census.process)
                && (census.walk.is_some() || !needs_walk && !filter.needs_walk())
        };
        let mut censuses: Vec<_> = self.heap.censuses.iter().filter(fits).collect();
        let mut peaks: BTreeMap<_, _> = self
            .heap
            .at_peak
            .values()
            .filter(fits)
            .map(|it| (it.process, (it, it.total().bytes)))
            .collect();
        for census in &censuses {
            let is_near = |&(_, peak): &(_, u64)| census.total().bytes >= peak - peak / 100;
            if peaks.get(&census.process).is_some_and(is_near) {
                peaks.remove(&census.process);
            }
        }
        censuses.extend(peaks.into_values().map(|it| it.0));
        censuses.sort_by_key(|it| (it.time_ms, it.occasion != Occasion::Peak, it.number));
        censuses
    }

    /// The censuses that a breakdown has its samples from.
    pub fn censuses_by(&self, by: Breakdown, filter: &HeapFilter) -> Vec<&Census> {
        let mut censuses = self.censuses(filter, by.needs_walk());
        censuses.retain(|census| by.is_in(census));
        censuses
    }
}

impl Bands {
    pub fn new(profile: &Profile, by: Breakdown, filter: &HeapFilter) -> Self {
        /// The censuses of one round come within this time.
        const ROUND_MS: u64 = 50;
        if let Some(heap) = profile.ghc_heap() {
            return heap.bands(profile, by, filter);
        }
        let censuses = profile.censuses_by(by, filter);
        let taken = censuses.iter().enumerate().filter(|it| it.1.occasion != Occasion::Peak);
        let last: FxHashMap<_, _> = taken.map(|(at, it)| (it.process, at)).collect();
        let marks = profile
            .marks_where(|it| filter.has_process(profile.threads[it.thread.index()].process));
        let marks = marks.into_iter().map(|it| (it.time_ns / 1_000_000, it.text.clone())).collect();
        let mut all = Self { by, bands: Vec::new(), samples: Vec::new(), marks };
        let (mut sorter, mut current) =
            (Sorter::new(profile, by, filter), BTreeMap::<ProcessId, Current>::new());
        for (at, census) in censuses.iter().enumerate() {
            let bands = sorter.sort(census, &mut all.bands);
            current.retain(|_, it| it.until_ms.is_none_or(|until| census.time_ms < until));
            // A peak counts for no longer than its own moment.
            if census.occasion == Occasion::Peak {
                let earlier = current
                    .insert(census.process, Current { bands, resident: None, until_ms: None });
                all.add_sample(census, &current);
                current.remove(&census.process);
                current.extend(earlier.map(|it| (census.process, it)));
                continue;
            }
            let (is_first, is_last) =
                (!current.contains_key(&census.process), last[&census.process] == at);
            for (&band, &live) in &bands {
                all.bands[band].first += if is_first { live } else { Live::default() };
                all.bands[band].last += if is_last { live } else { Live::default() };
            }
            let stay_ms = if census.occasion == Occasion::Exit { 0 } else { ROUND_MS };
            let until_ms = is_last.then(|| census.time_ms.saturating_add(stay_ms));
            current.insert(census.process, Current { bands, resident: census.resident, until_ms });
            all.add_sample(census, &current);
        }
        all
    }

    /// The bands of one process's samples.
    pub(crate) fn of_samples(
        profile: &Profile,
        by: Breakdown,
        mut bands: Vec<Band>,
        samples: Vec<Sample>,
    ) -> Self {
        for &(band, live) in samples.iter().flat_map(|sample| &sample.bands) {
            bands[band].peak.bytes = bands[band].peak.bytes.max(live.bytes);
        }
        samples
            .first()
            .iter()
            .flat_map(|it| &it.bands)
            .for_each(|&(band, live)| bands[band].first = live);
        samples
            .last()
            .iter()
            .flat_map(|it| &it.bands)
            .for_each(|&(band, live)| bands[band].last = live);
        let marks = profile.marks_where(|_| true).into_iter();
        let marks = marks.map(|it| (it.time_ns / 1_000_000, it.text.clone())).collect();
        Self { by, bands, samples, marks }
    }

    /// For each band, the mean of its bytes over the censuses, and their standard deviation.
    pub fn spreads(&self) -> Vec<(f64, f64)> {
        let mut moments = vec![[0.0; 2]; self.bands.len()];
        let share = 1.0 / self.samples.len() as f64;
        for &(band, live) in self.samples.iter().flat_map(|sample| &sample.bands) {
            moments[band][0] += share * live.bytes as f64;
            moments[band][1] += share * (live.bytes as f64).powi(2);
        }
        let moments = self.bands.iter().zip(moments).map(|(band, own)| band.moments.unwrap_or(own));
        moments.map(|[mean, square]| (mean, (square - mean * mean).max(0.0).sqrt())).collect()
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
            extra_us: 0,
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

    /// The sample with the most bytes. Of equal ones, the latest.
    pub fn largest(&self) -> Option<&Sample> {
        self.samples.iter().max_by_key(|sample| sample.total().bytes)
    }
}
