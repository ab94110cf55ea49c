//! `heap`: each band's peak, final size and growth.

use super::chart::{self, FILLS, OTHER_FILL};
use super::{Sizes, band_title, seconds, title, write_heap_overview, write_verdict};
use crate::fit::shorten_paths;
use crate::table::Table;
use costscope_model::{Band, Bands, Breakdown, HeapFilter, Live, Profile};
use costscope_text::{counted, display_width, with_commas};
use std::io::{self, Write};

#[derive(Clone, Copy, Debug, Default)]
pub struct HeapLayout {
    pub sizes: Sizes,
    pub width: Option<usize>,
    /// The most bands to list. The rest are summed as `OTHER`.
    pub max_bands: Option<usize>,
}

impl HeapLayout {
    /// A terminal gets only the largest bands, unless `shows_all`.
    pub fn new(sizes: Sizes, width: Option<usize>, shows_all: bool) -> Self {
        const BANDS_ON_TERMINAL: usize = 20;
        Self { sizes, width, max_bands: width.filter(|_| !shows_all).map(|_| BANDS_ON_TERMINAL) }
    }
}

/// The bands to list, largest first, and one for the rest if there are more than `most` in all.
fn largest(bands: &Bands, most: usize) -> (Vec<usize>, Option<Band>) {
    let mut listed = bands.ranked();
    let rest = (listed.len() > most).then(|| listed.split_off(most.saturating_sub(1)));
    (listed, rest.map(|rest| other(bands, &rest)))
}

/// What these bands come to together.
pub(super) fn other(bands: &Bands, rest: &[usize]) -> Band {
    let mut is_other = vec![false; bands.bands.len()];
    rest.iter().for_each(|&band| is_other[band] = true);
    let sums = bands
        .samples
        .iter()
        .map(|it| it.bands.iter().filter(|(band, _)| is_other[*band]).map(|it| it.1).sum::<Live>());
    Band {
        label: format!("OTHER ({})", counted(rest.len(), "band")),
        peak: sums.max_by_key(|live| live.bytes).unwrap_or_default(),
        first: rest.iter().map(|&band| bands.bands[band].first).sum(),
        last: rest.iter().map(|&band| bands.bands[band].last).sum(),
        ..Band::default()
    }
}

/// A band's title in `room` columns. A stack loses its outer end, where another name would lose its
/// front.
pub(super) fn fitted(band: &Band, by: Breakdown, room: usize) -> String {
    let title = band_title(band);
    if display_width(&title) <= room {
        return title;
    }
    let separator = match by {
        Breakdown::CostCentre | Breakdown::Rss => "/",
        Breakdown::Retainer => ", ",
        _ => return shorten_paths(&title, room),
    };
    let id = title.strip_suffix(&band.label).unwrap_or_default();
    let room = room.saturating_sub(id.len());
    let parts = costscope_model::naming::split_outside(&band.label, separator);
    let mut shown =
        shorten_paths(parts[0], room.saturating_sub(if parts.len() > 1 { 3 } else { 0 }).max(1));
    for part in parts[1..].iter().map(|part| shorten_paths(part, room / 2)) {
        if display_width(&shown) + display_width(&part) + 2 * separator.len() >= room {
            return format!("{id}{shown}{separator}…");
        }
        shown = format!("{shown}{separator}{part}");
    }
    format!("{id}{shown}")
}

pub fn write_bands(
    profile: &Profile,
    bands: &Bands,
    filter: &HeapFilter,
    layout: &HeapLayout,
    out: &mut impl Write,
) -> io::Result<()> {
    /// What the columns before the label take.
    const NUMBERS_WIDTH: usize = 50;
    let heading = match bands.by {
        Breakdown::CostCentre => "ALLOCATING STACK".into(),
        Breakdown::Retainer => "RETAINER SET".into(),
        Breakdown::Rss => "PART OF RSS".into(),
        other => other.name().to_uppercase(),
    };
    let censuses =
        counted(profile.ghc_heap().map_or(bands.samples.len(), |it| it.count as usize), "census");
    writeln!(out, "{}, {censuses} in {}", title(profile, bands.by), seconds(profile.elapsed_ms))?;
    write_heap_overview(profile, filter, layout.sizes, out)?;
    if filter.picks_rows() {
        let largest = bands.largest().map(|sample| sample.total()).unwrap_or_default();
        writeln!(out, "  chosen   at most {}", layout.sizes.with_blocks(largest))?;
    } else {
        write_verdict(profile, filter, layout.width, out)?;
    }
    writeln!(out)?;
    if bands.bands.is_empty() {
        let hint = if filter.picks_rows() {
            " that match. A pattern matches whole names, so try it between stars"
        } else {
            ""
        };
        return writeln!(out, "There are no live blocks{hint}.");
    }

    let (listed, other) = largest(bands, layout.max_bands.unwrap_or(usize::MAX));
    let count = listed.len();
    chart::write(bands, &listed[..count.min(FILLS.len())], layout.width, out)?;
    let has_blocks = !profile.accuracy().lacks_blocks;
    let has_members = bands.bands.iter().any(|band| !band.members.is_empty());
    let mut table = Table::new(
        &[
            "peak",
            if bands.by == Breakdown::Rss {
                "count"
            } else if has_blocks {
                "in blocks"
            } else {
                ""
            },
            "final",
            "growth",
            "",
        ],
        &[&heading, if has_members { "MEMBERS" } else { "" }],
    );
    for (rank, band) in listed.iter().map(|&band| &bands.bands[band]).chain(&other).enumerate() {
        let fill = FILLS.get(rank).filter(|_| rank < count).unwrap_or(&OTHER_FILL);
        let has_chart = bands.samples.len() > 1;
        table.push([
            layout.sizes.of(band.peak.bytes),
            if has_blocks && (band.peak.blocks > 0 || bands.by != Breakdown::Rss) {
                with_commas(band.peak.blocks)
            } else {
                String::new()
            },
            layout.sizes.of(band.last.bytes),
            if has_chart {
                layout.sizes.change(band.first.bytes, band.last.bytes)
            } else {
                "-".into()
            },
            if has_chart { fill.to_string() } else { String::new() },
            fitted(
                band,
                bands.by,
                layout
                    .width
                    .map_or(usize::MAX, |width| width.saturating_sub(NUMBERS_WIDTH).max(24)),
            ),
            super::ghc::members(band),
        ]);
    }
    table.write(out, layout.width)
}
