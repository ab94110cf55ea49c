//! The censuses of a `.hp` file or an eventlog, which come in one breakdown.

use crate::{
    Band, Bands, Breakdown, CallId, HeapFilter, Live, Pattern, Profile, Row, Sample, Sieve,
};
use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq)]
pub struct GhcHeap {
    pub by: Breakdown,
    pub bands: Vec<GhcBand>,
    /// The censuses in order of time. Of a long series, only the first, the last and the largest of
    /// each stretch.
    pub censuses: Vec<GhcCensus>,
    /// How many censuses the file has, kept or not.
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GhcBand {
    /// GHC's number for the stack or the retainer set.
    pub id: Option<u32>,
    pub label: String,
    /// A retainer set's stacks, if they are known.
    pub members: Vec<String>,
    /// The stack that allocated the band or, in another breakdown, a centre with the band's label.
    pub call: CallId,
    /// The band's most bytes. Like the sums, it is over all of the file's censuses.
    pub peak: u64,
    pub sum: f64,
    pub sum_of_squares: f64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GhcCensus {
    /// The census's place among those of the file, from 0.
    pub number: u64,
    pub time_us: u64,
    /// Bands and their bytes, each band once.
    pub rows: Vec<(u32, u64)>,
}

impl GhcCensus {
    pub fn total(&self) -> u64 {
        self.rows.iter().fold(0, |sum, row| sum.saturating_add(row.1))
    }
}

fn live(bytes: u64) -> Live {
    Live { bytes, blocks: 0 }
}

impl GhcBand {
    fn has_retainer(&self, pattern: &Pattern) -> bool {
        let stacks = self.members.iter().filter_map(|stack| stack.split(',').next());
        stacks.chain(self.label.split(',')).any(|name| pattern.matches_whole(name))
    }

    fn has_type(&self, pattern: &Pattern) -> bool {
        let unqualified = self.label.match_indices(['.', ':']).map(|(at, _)| &self.label[at + 1..]);
        pattern.matches_type(&self.label)
            || unqualified.into_iter().any(|name| pattern.matches_whole(name))
    }
}

impl GhcHeap {
    /// The file's own breakdown, and by module if its stacks name their modules.
    pub fn breakdowns(&self, profile: &Profile) -> Vec<Breakdown> {
        let has_modules = self.by == Breakdown::CostCentre && profile.ghc_runtime().is_some();
        [self.by].into_iter().chain(has_modules.then_some(Breakdown::Module)).collect()
    }

    /// Whether the bands say what the filter asks about.
    pub fn can_filter(&self, profile: &Profile, filter: &HeapFilter) -> bool {
        use Breakdown::*;
        let asked = [
            (&filter.centres, self.by == CostCentre),
            (&filter.stacks, self.by == CostCentre),
            (&filter.modules, self.breakdowns(profile).contains(&Module)),
            (&filter.types, matches!(self.by, Type | Description | ClosureType | InfoTable)),
            (&filter.retainers, self.by == Retainer),
        ];
        asked.iter().all(|(patterns, is_known)| patterns.is_empty() || *is_known)
    }

    /// For each band, whether the filter lets it pass.
    fn passing(&self, profile: &Profile, filter: &HeapFilter) -> Vec<bool> {
        let filter = HeapFilter { with_containers: true, ..filter.clone() };
        let mut sieve = Sieve::new(profile, &filter);
        let passes = |band: &GhcBand| {
            let row = Row::unwalked(band.call, Live::default());
            (filter.types.is_empty() || filter.types.iter().any(|it| band.has_type(it)))
                && (filter.retainers.is_empty()
                    || filter.retainers.iter().any(|it| band.has_retainer(it)))
                && (!filter.picks_rows() || sieve.pass(&row).is_some())
        };
        self.bands.iter().map(passes).collect()
    }

    pub(crate) fn bands(&self, profile: &Profile, by: Breakdown, filter: &HeapFilter) -> Bands {
        let (mut bands, mut modules) = (Vec::new(), BTreeMap::new());
        let mut shown = vec![None; self.bands.len()];
        let passing = self.bands.iter().zip(self.passing(profile, filter));
        for (shown, (band, _)) in shown.iter_mut().zip(passing).filter(|(_, (_, passes))| *passes) {
            let mut add = |band| {
                bands.push(band);
                bands.len() - 1
            };
            *shown = Some(if by == self.by {
                add(Band {
                    id: band.id,
                    label: band.label.clone(),
                    members: band.members.clone(),
                    peak: live(band.peak),
                    moments: Some([band.sum, band.sum_of_squares].map(|it| it / self.count as f64)),
                    ..Band::default()
                })
            } else {
                let centre = profile.calls[band.call.index()].centre;
                let module = &profile.centres[centre.index()].module;
                let new = || add(Band { label: module.clone(), ..Band::default() });
                *modules.entry(module).or_insert_with(new)
            });
        }
        let sample = |census: &GhcCensus| {
            let rows = census.rows.iter();
            let rows = rows.filter_map(|&(band, bytes)| Some((shown[band as usize]?, live(bytes))));
            let mut rows: Vec<_> = rows.collect();
            rows.sort_unstable_by_key(|row| row.0);
            rows.dedup_by(|next, kept| {
                kept.1 += if next.0 == kept.0 { next.1 } else { Live::default() };
                next.0 == kept.0
            });
            Sample::at(census.time_us, rows)
        };
        Bands::of_samples(profile, by, bands, self.censuses.iter().map(sample).collect())
    }
}
