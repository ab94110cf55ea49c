//! SVG elements as text. Every value and all content is escaped here.

use costscope_text::printable;
use std::fmt::{self, Display};

#[derive(Clone)]
pub struct Element {
    name: &'static str,
    attributes: String,
    content: String,
}

impl Element {
    pub fn new(name: &'static str) -> Self {
        Self { name, attributes: String::new(), content: String::new() }
    }

    pub fn label(x: f64, y: f64, text: &str) -> Self {
        Self::new("text").at(x, y).text(text)
    }

    /// An unfilled path. `outline` is in the syntax of the `d` attribute.
    pub fn stroke(outline: String, colour: &str) -> Self {
        Self::new("path").set("d", outline).set("fill", "none").set("stroke", colour)
    }

    /// The square that shows a colour in a legend, beside text whose baseline is at `y`.
    pub fn swatch(x: f64, y: f64) -> Self {
        Self::new("rect").at(x, y - 11.0).set("width", 13).set("height", 13)
    }

    pub fn set(mut self, name: &str, value: impl Display) -> Self {
        self.attributes += &format!(r#" {name}="{}""#, escaped(&value.to_string()));
        self
    }

    /// Sets a length, to a tenth of a pixel.
    pub fn pixels(self, name: &str, length: f64) -> Self {
        self.set(name, (length * 10.0).round() / 10.0)
    }

    pub fn at(self, x: f64, y: f64) -> Self {
        self.pixels("x", x).pixels("y", y)
    }

    pub fn text(mut self, text: &str) -> Self {
        self.content += &escaped(text);
        self
    }

    /// Adds the text that a browser shows under the pointer.
    pub fn tip(mut self, text: &str) -> Self {
        self.content += &Self::new("title").text(text).to_string();
        self
    }

    /// The start tag and the content so far, for an element whose children are written later.
    pub(super) fn opening(&self) -> String {
        format!("<{}{}>{}", self.name, self.attributes, self.content)
    }
}

impl Display for Element {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.content.is_empty() {
            write!(out, "<{}{}/>", self.name, self.attributes)
        } else {
            write!(out, "{}</{}>", self.opening(), self.name)
        }
    }
}

fn escaped(text: &str) -> String {
    // XML has no way to write these two code points.
    html_escape::encode_quoted_attribute(&printable(text))
        .replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
