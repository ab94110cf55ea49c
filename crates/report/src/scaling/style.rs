//! The colours, frame, scales and legend that the charts of a simulation share.

use super::time;
use crate::svg::{Canvas, Element, Frame, round_ticks};
use std::io::{self, Write};

pub const GREEN: &str = "#117733";
pub const AMBER: &str = "#ddaa33";
pub const CYAN: &str = "#88ccee";
pub const RED: &str = "#cc3311";
pub const BLUE: &str = "#332288";
pub const CRIMSON: &str = "#882255";
pub const GREY: &str = "#999999";

/// Each state's name and colour, in the order of `ThreadState::ALL`.
pub const STATES: [(&str, &str); 5] = [
    ("running", GREEN),
    ("runnable", AMBER),
    ("fetching", CYAN),
    ("blocked", RED),
    ("migrating", BLUE),
];

/// The frame of a chart whose plot is this many pixels high.
pub fn frame(plot_height: f64) -> Frame {
    let bottom = Frame::TOP + plot_height;
    Frame { width: 1170.0, height: bottom + 90.0, left: 240.0, right: 1120.0, bottom, row_font: 11 }
}

pub fn count_axis(canvas: &mut Canvas<impl Write>, top: f64) -> io::Result<()> {
    round_ticks(top).try_for_each(|count| canvas.grid_line(count / top, &count.to_string()))
}

pub fn time_axis(canvas: &mut Canvas<impl Write>, seconds: f64) -> io::Result<()> {
    let end_ns = (seconds * 1e9).max(1.0);
    round_ticks(end_ns).try_for_each(|ns| canvas.column_label(ns / end_ns, &time(ns / 1e9)))
}

/// Ends a chart with one row of labels and their colours.
pub fn finish(mut canvas: Canvas<impl Write>, legend: &[(&str, &str)]) -> io::Result<()> {
    const LETTER: f64 = 7.0;
    let (mut x, y) = (canvas.frame.left, canvas.frame.bottom + 61.0);
    for (label, colour) in legend {
        canvas.draw(Element::swatch(x, y).set("fill", colour))?;
        canvas.draw(Element::label(x + 19.0, y, label))?;
        x += 45.0 + LETTER * label.len() as f64;
    }
    canvas.finish()
}
