//! The frame, axes and legend of a chart. Places are shares of the plot, from its lower left.

use super::time;
use crate::fit::shorten;
use crate::svg::{begin, escaped, round_ticks};
use std::io::{self, Write};

const WIDTH: f64 = 1170.0;
const LEFT: f64 = 240.0;
const RIGHT: f64 = 1120.0;
const TOP: f64 = 50.0;
const BELOW: f64 = 90.0;

pub const GREEN: &str = "#117733";
pub const AMBER: &str = "#ddaa33";
pub const CYAN: &str = "#88ccee";
pub const RED: &str = "#cc3311";
pub const BLUE: &str = "#332288";
pub const CRIMSON: &str = "#882255";
pub const GREY: &str = "#999999";

/// In the order of `ThreadState::ALL`.
pub const STATES: [(&str, &str); 5] = [
    ("running", GREEN),
    ("runnable", AMBER),
    ("fetching", CYAN),
    ("blocked", RED),
    ("migrating", BLUE),
];

pub struct Canvas<'a, W> {
    height: f64,
    out: &'a mut W,
}

impl<'a, W: Write> Canvas<'a, W> {
    pub fn new(title: &str, height: f64, out: &'a mut W) -> io::Result<Self> {
        begin(title, [WIDTH, TOP + height + BELOW], out)?;
        Ok(Self { height, out })
    }

    fn place(&self, (x, y): (f64, f64)) -> (f64, f64) {
        (LEFT + (RIGHT - LEFT) * x, TOP + self.height * (1.0 - y))
    }

    fn points(&self, points: impl IntoIterator<Item = (f64, f64)>) -> String {
        points
            .into_iter()
            .map(|it| self.place(it))
            .map(|(x, y)| format!("{x:.1},{y:.1} "))
            .collect()
    }

    pub fn area(
        &mut self,
        outline: impl IntoIterator<Item = (f64, f64)>,
        colour: &str,
    ) -> io::Result<()> {
        writeln!(self.out, r#"<polygon points="{}" fill="{colour}"/>"#, self.points(outline))
    }

    pub fn line(
        &mut self,
        points: impl IntoIterator<Item = (f64, f64)>,
        colour: &str,
    ) -> io::Result<()> {
        let points = self.points(points);
        writeln!(
            self.out,
            r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>"#
        )
    }

    pub fn dot(&mut self, at: (f64, f64), colour: &str, tip: &str) -> io::Result<()> {
        let ((x, y), tip) = (self.place(at), escaped(tip));
        writeln!(
            self.out,
            r#"<circle cx="{x:.1}" cy="{y:.1}" r="4" fill="{colour}"><title>{tip}</title></circle>"#
        )
    }

    pub fn bar(&mut self, x: [f64; 2], y: [f64; 2], colour: &str, opacity: f64) -> io::Result<()> {
        let ((left, bottom), (right, top)) = (self.place((x[0], y[0])), self.place((x[1], y[1])));
        let (width, height) = (right - left, bottom - top);
        writeln!(
            self.out,
            r#"<rect x="{left:.1}" y="{top:.1}" width="{width:.1}" height="{height:.1}" fill="{colour}" opacity="{opacity:.2}"/>"#
        )
    }

    pub fn row_label(&mut self, y: f64, label: &str) -> io::Result<()> {
        let ((x, y), label) = (self.place((0.0, y)), escaped(&shorten(label, 38)));
        writeln!(
            self.out,
            r#"<text x="{x}" y="{y:.1}" dx="-8" dy="4" text-anchor="end" font-size="11">{label}</text>"#
        )
    }

    pub fn count_axis(&mut self, top: f64) -> io::Result<()> {
        round_ticks(top).try_for_each(|count| {
            let y = self.place((0.0, count / top)).1;
            writeln!(self.out, r##"<path d="M{LEFT},{y:.1}H{RIGHT}" stroke="#0002"/>"##)?;
            self.row_label(count / top, &count.to_string())
        })
    }

    pub fn column_label(&mut self, x: f64, label: &str) -> io::Result<()> {
        let (x, y) = self.place((x, 0.0));
        writeln!(
            self.out,
            r##"<path d="M{x:.1},{y}v5" stroke="#000"/><text x="{x:.1}" y="{y}" dy="20" text-anchor="middle">{label}</text>"##
        )
    }

    pub fn time_axis(&mut self, seconds: f64) -> io::Result<()> {
        let end_ns = (seconds * 1e9).max(1.0);
        round_ticks(end_ns).try_for_each(|ns| self.column_label(ns / end_ns, &time(ns / 1e9)))
    }

    pub fn finish(self, legend: &[(&str, &str)]) -> io::Result<()> {
        const LETTER: f64 = 7.0;
        let (bottom, mut x) = (TOP + self.height, LEFT);
        writeln!(
            self.out,
            r##"<path d="M{LEFT},{TOP}V{bottom}H{RIGHT}" fill="none" stroke="#000"/>"##
        )?;
        for (label, colour) in legend {
            let y = bottom + 50.0;
            writeln!(
                self.out,
                r#"<rect x="{x}" y="{y}" width="13" height="13" fill="{colour}"/><text x="{x}" y="{y}" dx="19" dy="11">{label}</text>"#
            )?;
            x += 45.0 + LETTER * label.len() as f64;
        }
        writeln!(self.out, "</svg>")
    }
}
