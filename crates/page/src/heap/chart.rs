//! One breakdown of the heap over time.

use costscope_model::{Bands, Live, ProcessId};
use costscope_text::with_commas;
use serde::Serialize;

const MAX_BANDS: usize = 120;
const MAX_SAMPLES: usize = 2000;

#[derive(Serialize)]
pub struct Chart {
    by: String,
    /// The chart's process, or `None` for the sum of all processes.
    process: Option<u32>,
    time_ms: Vec<f64>,
    /// The number of the census that made each sample.
    census: Vec<Option<u64>>,
    resident: Vec<Option<u64>>,
    /// The bands, highest peak first, and then the rest as one.
    bands: Vec<Band>,
    marks: Vec<(u64, String)>,
    /// How many samples there were, before any were left out.
    samples: usize,
}

#[derive(Default, Serialize)]
struct Band {
    label: String,
    id: Option<u32>,
    members: Vec<String>,
    is_rest: bool,
    peak: u64,
    peak_blocks: u64,
    first: u64,
    last: u64,
    bytes: Vec<u64>,
}

/// The samples to embed: the first, the last, and the largest of each stretch.
fn kept_samples(bands: &Bands) -> Vec<usize> {
    let all = Vec::from_iter(0..bands.samples.len());
    let stretches = all.chunks(all.len().div_ceil(MAX_SAMPLES));
    let largest =
        stretches.filter_map(|it| it.iter().max_by_key(|&&at| bands.samples[at].total().bytes));
    let mut kept: Vec<_> =
        all.first().into_iter().chain(largest).chain(all.last()).copied().collect();
    kept.dedup();
    kept
}

impl Chart {
    pub fn new(bands: &Bands, process: Option<ProcessId>, censuses: &[u64]) -> Option<Self> {
        if bands.samples.is_empty() {
            return None;
        }
        let (ranked, kept) = (bands.ranked(), kept_samples(bands));
        let (mut shown, mut slots) = (Vec::<Band>::new(), vec![0; ranked.len()]);
        for (rank, &index) in ranked.iter().enumerate() {
            let band = &bands.bands[index];
            if rank < MAX_BANDS {
                let (label, members) = (band.label.clone(), band.members.clone());
                // The peak of one of GHC's bands may have been at a census that was not kept.
                let peak = band.peak.bytes;
                shown.push(Band { label, id: band.id, members, peak, ..Band::default() });
            } else if rank == MAX_BANDS {
                let label = format!("{} smaller bands", with_commas((ranked.len() - rank) as u64));
                shown.push(Band { label, is_rest: true, ..Band::default() });
            }
            slots[index] = rank.min(MAX_BANDS);
            let Band { first, last, .. } = &mut shown[slots[index]];
            (*first, *last) =
                (first.saturating_add(band.first.bytes), last.saturating_add(band.last.bytes));
        }
        for (at, sample) in bands.samples.iter().enumerate() {
            let mut sums = vec![Live::default(); shown.len()];
            sample.bands.iter().for_each(|&(band, live)| sums[slots[band]] += live);
            let is_kept = kept.binary_search(&at).is_ok();
            for (band, live) in shown.iter_mut().zip(sums) {
                band.bytes.extend(is_kept.then_some(live.bytes));
                if live.bytes >= band.peak {
                    (band.peak, band.peak_blocks) = (live.bytes, live.blocks);
                }
            }
        }
        let samples = kept.iter().map(|&at| &bands.samples[at]);
        Some(Self {
            by: bands.by.name().replace(' ', "-"),
            process: process.map(|it| it.0),
            time_ms: samples.clone().map(|it| it.exact_ms()).collect(),
            census: kept.iter().map(|&at| censuses.get(at).copied()).collect(),
            resident: samples.map(|it| it.resident.map(|it| it.bytes)).collect(),
            bands: shown,
            marks: bands.marks.clone(),
            samples: bands.samples.len(),
        })
    }
}
