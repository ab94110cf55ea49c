//! The stacked chart as SVG.

use super::layers::{Layering, Layers};
use super::table::fitted;
use super::{Sizes, band_title, seconds, title};
use crate::svg::{begin, escaped, round_ticks, ticks};
use costscope_model::{Bands, Profile, Sample};
use std::io::{self, Write};
use std::ops::RangeInclusive;

/// Paul Tol's "muted" scheme, which colour-blind people can tell apart. Grey is for the rest.
const COLOURS: [&str; 9] = [
    "#332288", "#88ccee", "#44aa99", "#ddcc77", "#cc6677", "#117733", "#aa4499", "#999933",
    "#882255",
];
const OTHER_COLOUR: &str = "#bbbbbb";

const WIDTH: f64 = 1000.0;
const LEFT: f64 = 90.0;
const RIGHT: f64 = 970.0;
const TOP: f64 = 50.0;
const BOTTOM: f64 = 430.0;
const LEGEND_TOP: f64 = 480.0;
const LEGEND_ROW: f64 = 20.0;
const LEGEND_LETTERS: usize = 110;

struct Scale {
    end_ms: f64,
    top_bytes: f64,
}

impl Scale {
    fn x(&self, time_ms: f64) -> f64 {
        LEFT + (RIGHT - LEFT) * time_ms / self.end_ms
    }

    fn y(&self, bytes: f64) -> f64 {
        BOTTOM - (BOTTOM - TOP) * bytes / self.top_bytes
    }

    fn points(&self, points: impl Iterator<Item = (f64, u64)>) -> String {
        points
            .map(|(time_ms, bytes)| format!("{:.1},{:.1} ", self.x(time_ms), self.y(bytes as f64)))
            .collect()
    }

    fn write_axes(&self, out: &mut impl Write) -> io::Result<()> {
        for bytes in ticks(self.top_bytes, (0..64).map(|power| 2f64.powi(power))) {
            let (y, label) = (self.y(bytes), Sizes::Rounded.of(bytes as u64));
            writeln!(
                out,
                r##"<path d="M{LEFT},{y:.1}H{RIGHT}" stroke="#0002"/><text x="{}" y="{y:.1}" dy="4" text-anchor="end">{label}</text>"##,
                LEFT - 8.0
            )?;
        }
        for time_ms in round_ticks(self.end_ms) {
            let (x, label) = (self.x(time_ms), time_ms / 1000.0);
            writeln!(
                out,
                r##"<path d="M{x:.1},{BOTTOM}v5" stroke="#000"/><text x="{x:.1}" y="{}" text-anchor="middle">{label} s</text>"##,
                BOTTOM + 20.0
            )?;
        }
        writeln!(out, r##"<path d="M{LEFT},{TOP}V{BOTTOM}H{RIGHT}" fill="none" stroke="#000"/>"##)
    }
}

/// Of those that fall within half a pixel, only the largest can be seen.
fn visible<'a>(samples: &'a [Sample], scale: &Scale) -> Vec<&'a Sample> {
    let column = |sample: &Sample| (2.0 * scale.x(sample.exact_ms())) as u64;
    let columns = samples.chunk_by(|one, next| column(one) == column(next));
    columns.filter_map(|samples| samples.iter().max_by_key(|it| it.total().bytes)).collect()
}

/// Where a band has bytes, with the point on each side at which it has none.
fn stretches(floor: &[(f64, u64)], roof: &[(f64, u64)]) -> Vec<RangeInclusive<usize>> {
    let filled: Vec<_> = (0..roof.len()).filter(|&at| roof[at].1 > floor[at].1).collect();
    let runs = filled.chunk_by(|at, next| at + 2 >= *next);
    runs.map(|run| run[0].saturating_sub(1)..=(run[run.len() - 1] + 1).min(roof.len() - 1))
        .collect()
}

/// RSS is drawn if `with_resident`.
pub fn write_svg(
    profile: &Profile,
    bands: &Bands,
    layering: &Layering,
    with_resident: bool,
    out: &mut impl Write,
) -> io::Result<()> {
    let Layers { listed, other, is_top_down } = layering.layers(bands);
    let residents = bands
        .samples
        .iter()
        .filter(|_| with_resident)
        .filter_map(|it| Some((it.exact_ms(), it.resident?.bytes)));
    let mut residents: Vec<_> = residents.collect();
    let top = bands.largest().map_or(0, |sample| sample.total().bytes);
    // Far above the heap, the line would flatten it.
    if residents.iter().any(|&(_, bytes)| bytes / 4 > top) {
        residents.clear();
    }
    let top = residents.iter().map(|&(_, bytes)| bytes).fold(top, u64::max);
    let end_ms = bands.samples.last().map_or(0.0, Sample::exact_ms).max(1.0);
    let scale = Scale { end_ms, top_bytes: 1.04 * top.max(1) as f64 };

    let rows = listed.len() + usize::from(other.is_some()) + usize::from(!residents.is_empty());
    let height = LEGEND_TOP + LEGEND_ROW * rows as f64;
    begin(&title(profile, bands.by), [WIDTH, height], out)?;

    let samples = visible(&bands.samples, &scale);
    let times = [0.0].into_iter().chain(samples.iter().map(|it| it.exact_ms()));
    let mut floor: Vec<(f64, u64)> = times.map(|time| (time, 0)).collect();
    let mut layers: Vec<_> =
        listed.iter().map(|&band| &bands.bands[band]).chain(&other).enumerate().collect();
    if is_top_down {
        layers.reverse();
    }
    for (rank, band) in layers {
        let mut roof = floor.clone();
        for ((_, bytes), sample) in roof[1..].iter_mut().zip(&samples) {
            let rest = || {
                listed.iter().fold(sample.total().bytes, |rest, &it| {
                    rest.saturating_sub(sample.bytes_of(it))
                })
            };
            *bytes = bytes
                .saturating_add(listed.get(rank).map_or_else(rest, |&band| sample.bytes_of(band)));
        }
        let colour = if rank < listed.len() { COLOURS[rank % COLOURS.len()] } else { OTHER_COLOUR };
        let paint = format!(
            r#"fill="{colour}" fill-opacity="{}""#,
            if (rank / COLOURS.len()).is_multiple_of(2) { "1" } else { "0.55" }
        );
        let peak = Sizes::Rounded.of(band.peak.bytes);
        let (tip, label) =
            (escaped(&band_title(band)), escaped(&fitted(band, bands.by, LEGEND_LETTERS)));
        let tip = if band.members.is_empty() {
            tip
        } else {
            format!("{tip} = {}", escaped(&super::ghc::members(band)))
        };
        let y = LEGEND_TOP + LEGEND_ROW * rank as f64;
        writeln!(out, "<g><title>{tip}: at most {peak}</title>")?;
        for stretch in stretches(&floor, &roof) {
            let outline = roof[stretch.clone()].iter().chain(floor[stretch].iter().rev());
            writeln!(out, r#"<polygon points="{}" {paint}/>"#, scale.points(outline.copied()))?;
        }
        writeln!(
            out,
            r#"<rect x="{LEFT}" y="{}" width="13" height="13" {paint}/><text x="{}" y="{y}" text-anchor="end">{peak}</text><text x="{}" y="{y}">{label}</text></g>"#,
            y - 11.0,
            LEFT - 8.0,
            LEFT + 20.0
        )?;
        floor = roof;
    }
    if !residents.is_empty() {
        let (line, y) =
            (r##"fill="none" stroke="#000" stroke-dasharray="5 3""##, height - LEGEND_ROW);
        writeln!(out, r#"<polyline points="{}" {line}/>"#, scale.points(residents.into_iter()))?;
        writeln!(
            out,
            r#"<path d="M{LEFT},{}h13" {line}/><text x="{}" y="{y}">RSS</text>"#,
            y - 4.0,
            LEFT + 20.0
        )?;
    }
    for sample in bands.samples.iter().filter(|sample| sample.is_walked) {
        let (x, at) = (scale.x(sample.time_ms as f64), seconds(sample.time_ms));
        writeln!(
            out,
            r##"<path d="M{x:.1},{TOP}v-5" stroke="#888"><title>retainer census at {at}</title></path>"##
        )?;
    }
    write_marks(&scale, &bands.marks, out)?;
    scale.write_axes(out)?;
    writeln!(out, "</svg>")
}

/// A mark that would cover the one before gets no line, and one that is near it no text.
fn write_marks(scale: &Scale, marks: &[(u64, String)], out: &mut impl Write) -> io::Result<()> {
    const LINE_ROOM: f64 = 2.0;
    const TEXT_ROOM: f64 = 14.0;
    let (mut last_line, mut last_text) = (0.0, 0.0);
    for (time_ms, text) in marks {
        let x = scale.x(*time_ms as f64).min(RIGHT);
        if x < last_line + LINE_ROOM {
            continue;
        }
        last_line = x;
        writeln!(
            out,
            r##"<path d="M{x:.1},{TOP}V{BOTTOM}" stroke="#000" stroke-dasharray="2 3"><title>{} at {}</title></path>"##,
            escaped(text),
            seconds(*time_ms)
        )?;
        if x >= last_text + TEXT_ROOM {
            last_text = x;
            writeln!(
                out,
                r##"<text transform="translate({:.1},{TOP}) rotate(90)" font-size="11" stroke="#fff" stroke-width="3" paint-order="stroke">{}</text>"##,
                x + 3.0,
                escaped(&crate::fit::shorten(text, 50))
            )?;
        }
    }
    Ok(())
}
