//! The stacked chart as SVG.

use super::layers::{Layering, Layers};
use super::table::fitted;
use super::{Sizes, band_title, seconds, title};
use crate::svg::{Canvas, Element, Frame, round_ticks, ticks};
use costscope_model::{Bands, Profile, Sample};
use std::io::{self, Write};
use std::ops::RangeInclusive;

/// Paul Tol's "muted" scheme, which colour-blind people can tell apart. Grey is for the rest.
const COLOURS: [&str; 9] = [
    "#332288", "#88ccee", "#44aa99", "#ddcc77", "#cc6677", "#117733", "#aa4499", "#999933",
    "#882255",
];
const OTHER_COLOUR: &str = "#bbbbbb";

const LEFT: f64 = 90.0;
const RIGHT: f64 = 970.0;
const TOP: f64 = Frame::TOP;
const BOTTOM: f64 = 430.0;
const LEGEND_TOP: f64 = 480.0;
const LEGEND_ROW: f64 = 20.0;
const LEGEND_LETTERS: usize = 110;

/// The time and the bytes at the far ends of the axes.
struct Scale {
    end_ms: f64,
    top_bytes: f64,
}

impl Scale {
    fn x(&self, time_ms: f64) -> f64 {
        LEFT + (RIGHT - LEFT) * time_ms / self.end_ms
    }

    fn point(&self, &(time_ms, bytes): &(f64, u64)) -> (f64, f64) {
        (time_ms / self.end_ms, bytes as f64 / self.top_bytes)
    }

    fn draw_axes(&self, canvas: &mut Canvas<impl Write>) -> io::Result<()> {
        for bytes in ticks(self.top_bytes, (0..64).map(|power| 2f64.powi(power))) {
            canvas.grid_line(bytes / self.top_bytes, &Sizes::Rounded.of(bytes as u64))?;
        }
        round_ticks(self.end_ms).try_for_each(|time_ms| {
            canvas.column_label(time_ms / self.end_ms, &format!("{} s", time_ms / 1000.0))
        })
    }
}

/// The samples to draw. Of those that fall within half a pixel, only the largest can be seen.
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

/// Draws the bands as a stacked chart, with a line for RSS if `with_resident`.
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
    // Far above the heap, the line of RSS would flatten the bands.
    if residents.iter().any(|&(_, bytes)| bytes / 4 > top) {
        residents.clear();
    }
    let top = residents.iter().map(|&(_, bytes)| bytes).fold(top, u64::max);
    let end_ms = bands.samples.last().map_or(0.0, Sample::exact_ms).max(1.0);
    let scale = Scale { end_ms, top_bytes: 1.04 * top.max(1) as f64 };

    let rows = listed.len() + usize::from(other.is_some()) + usize::from(!residents.is_empty());
    let height = LEGEND_TOP + LEGEND_ROW * rows as f64;
    let frame =
        Frame { width: 1000.0, height, left: LEFT, right: RIGHT, bottom: BOTTOM, row_font: 13 };
    let mut canvas = Canvas::new(&title(profile, bands.by), frame, out)?;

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
        let opacity = if (rank / COLOURS.len()).is_multiple_of(2) { 1.0 } else { 0.55 };
        let paint = |shape: Element| shape.set("fill", colour).set("fill-opacity", opacity);
        let (peak, mut tip) = (Sizes::Rounded.of(band.peak.bytes), band_title(band));
        if !band.members.is_empty() {
            tip = format!("{tip} = {}", super::ghc::members(band));
        }
        let areas = stretches(&floor, &roof).into_iter().map(|stretch| {
            let outline = roof[stretch.clone()].iter().chain(floor[stretch].iter().rev());
            paint(frame.shape("polygon", outline.map(|it| scale.point(it))))
        });
        let y = LEGEND_TOP + LEGEND_ROW * rank as f64;
        let legend = [
            paint(Element::swatch(LEFT, y)),
            Element::label(LEFT - 8.0, y, &peak).set("text-anchor", "end"),
            Element::label(LEFT + 20.0, y, &fitted(band, bands.by, LEGEND_LETTERS)),
        ];
        canvas.group(&format!("{tip}: at most {peak}"), areas.chain(legend))?;
        floor = roof;
    }
    if !residents.is_empty() {
        let y = height - LEGEND_ROW;
        let line = frame.shape("polyline", residents.iter().map(|it| scale.point(it)));
        let key = Element::stroke(format!("M{LEFT},{}h13", y - 4.0), "#000");
        for line in [line.set("fill", "none").set("stroke", "#000"), key] {
            canvas.draw(line.set("stroke-dasharray", "5 3"))?;
        }
        canvas.draw(Element::label(LEFT + 20.0, y, "RSS"))?;
    }
    for sample in bands.samples.iter().filter(|sample| sample.is_walked) {
        let tick =
            Element::stroke(format!("M{:.1},{TOP}v-5", scale.x(sample.time_ms as f64)), "#888");
        canvas.draw(tick.tip(&format!("retainer census at {}", seconds(sample.time_ms))))?;
    }
    draw_marks(&scale, &bands.marks, &mut canvas)?;
    scale.draw_axes(&mut canvas)?;
    canvas.finish()
}

/// Draws the program's marks. One that would cover the one before gets no line, and one that is
/// near it no text.
fn draw_marks(
    scale: &Scale,
    marks: &[(u64, String)],
    canvas: &mut Canvas<impl Write>,
) -> io::Result<()> {
    const LINE_ROOM: f64 = 2.0;
    const TEXT_ROOM: f64 = 14.0;
    let (mut last_line, mut last_text) = (0.0, 0.0);
    for (time_ms, text) in marks {
        let x = scale.x(*time_ms as f64).min(RIGHT);
        if x < last_line + LINE_ROOM {
            continue;
        }
        last_line = x;
        let line = Element::stroke(format!("M{x:.1},{TOP}V{BOTTOM}"), "#000");
        let tip = format!("{text} at {}", seconds(*time_ms));
        canvas.draw(line.set("stroke-dasharray", "2 3").tip(&tip))?;
        if x >= last_text + TEXT_ROOM {
            last_text = x;
            let label = Element::new("text")
                .set("transform", format!("translate({:.1},{TOP}) rotate(90)", x + 3.0))
                .set("font-size", 11)
                .set("stroke", "#fff")
                .set("stroke-width", 3)
                .set("paint-order", "stroke");
            canvas.draw(label.text(&crate::fit::shorten(text, 50)))?;
        }
    }
    Ok(())
}
