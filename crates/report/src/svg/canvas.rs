//! A chart's title, plot and axes. Points are shares of the plot, from its lower left.

use super::Element;
use std::io::{self, Write};

/// The size of a chart and the edges of its plot, in pixels from the upper left.
#[derive(Clone, Copy)]
pub struct Frame {
    pub width: f64,
    pub height: f64,
    pub left: f64,
    pub right: f64,
    pub bottom: f64,
    /// The font size of the labels left of the plot.
    pub row_font: u8,
}

impl Frame {
    /// The upper edge of every plot, which leaves room for the title.
    pub const TOP: f64 = 50.0;

    /// The pixel at which a point lies.
    pub fn place(&self, (x, y): (f64, f64)) -> (f64, f64) {
        (self.left + (self.right - self.left) * x, self.bottom - (self.bottom - Self::TOP) * y)
    }

    /// A `polygon` or `polyline` through these points.
    pub fn shape(
        &self,
        name: &'static str,
        points: impl IntoIterator<Item = (f64, f64)>,
    ) -> Element {
        let pixels = points.into_iter().map(|point| self.place(point));
        Element::new(name)
            .set("points", pixels.map(|(x, y)| format!("{x:.1},{y:.1} ")).collect::<String>())
    }
}

pub struct Canvas<'a, W> {
    pub frame: Frame,
    out: &'a mut W,
}

impl<'a, W: Write> Canvas<'a, W> {
    /// Opens the `svg` element, and writes the title on a white ground.
    pub fn new(title: &str, frame: Frame, out: &'a mut W) -> io::Result<Self> {
        let Frame { width, height, .. } = frame;
        let svg = Element::new("svg")
            .set("xmlns", "http://www.w3.org/2000/svg")
            .set("viewBox", format!("0 0 {width} {height}"))
            .set("width", width)
            .set("height", height)
            .set("font-family", "sans-serif")
            .set("font-size", 13);
        writeln!(out, "{}", svg.tip(title).opening())?;
        let mut canvas = Self { frame, out };
        canvas.draw(
            Element::new("rect").set("width", "100%").set("height", "100%").set("fill", "#fff"),
        )?;
        canvas.draw(Element::label(20.0, 28.0, title).set("font-size", 16))?;
        Ok(canvas)
    }

    pub fn draw(&mut self, element: Element) -> io::Result<()> {
        writeln!(self.out, "{element}")
    }

    /// Draws elements that share one tip.
    pub fn group(
        &mut self,
        tip: &str,
        elements: impl IntoIterator<Item = Element>,
    ) -> io::Result<()> {
        writeln!(self.out, "{}", Element::new("g").tip(tip).opening())?;
        elements.into_iter().try_for_each(|element| self.draw(element))?;
        writeln!(self.out, "</g>")
    }

    pub fn area(
        &mut self,
        outline: impl IntoIterator<Item = (f64, f64)>,
        colour: &str,
    ) -> io::Result<()> {
        self.draw(self.frame.shape("polygon", outline).set("fill", colour))
    }

    pub fn line(
        &mut self,
        points: impl IntoIterator<Item = (f64, f64)>,
        colour: &str,
    ) -> io::Result<()> {
        let line = self.frame.shape("polyline", points).set("fill", "none");
        self.draw(line.set("stroke", colour).set("stroke-width", 2))
    }

    pub fn dot(&mut self, at: (f64, f64), colour: &str, tip: &str) -> io::Result<()> {
        let (x, y) = self.frame.place(at);
        let circle = Element::new("circle").pixels("cx", x).pixels("cy", y).set("r", 4);
        self.draw(circle.set("fill", colour).tip(tip))
    }

    pub fn bar(&mut self, x: [f64; 2], y: [f64; 2], colour: &str, opacity: f64) -> io::Result<()> {
        let (left, bottom) = self.frame.place((x[0], y[0]));
        let (right, top) = self.frame.place((x[1], y[1]));
        let bar = Element::new("rect")
            .at(left, top)
            .pixels("width", right - left)
            .pixels("height", bottom - top);
        self.draw(bar.set("fill", colour).set("opacity", format!("{opacity:.2}")))
    }

    pub fn row_label(&mut self, y: f64, label: &str) -> io::Result<()> {
        let (x, y) = self.frame.place((0.0, y));
        let label = Element::label(x - 8.0, y + 4.0, label).set("text-anchor", "end");
        self.draw(label.set("font-size", self.frame.row_font))
    }

    /// Draws a faint line across the plot, with a label on its left.
    pub fn grid_line(&mut self, y: f64, label: &str) -> io::Result<()> {
        let (left, level) = self.frame.place((0.0, y));
        self.draw(Element::stroke(format!("M{left},{level:.1}H{}", self.frame.right), "#0002"))?;
        self.row_label(y, label)
    }

    /// Draws a tick under the plot, with a label below it.
    pub fn column_label(&mut self, x: f64, label: &str) -> io::Result<()> {
        let (x, y) = self.frame.place((x, 0.0));
        self.draw(Element::stroke(format!("M{x:.1},{y}v5"), "#000"))?;
        self.draw(Element::label(x, y + 20.0, label).set("text-anchor", "middle"))
    }

    /// Draws the two axes over all else, and ends the file.
    pub fn finish(mut self) -> io::Result<()> {
        let Frame { left, right, bottom, .. } = self.frame;
        self.draw(Element::stroke(format!("M{left},{}V{bottom}H{right}", Frame::TOP), "#000"))?;
        writeln!(self.out, "</svg>")
    }
}
