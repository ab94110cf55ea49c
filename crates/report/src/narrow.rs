//! A bound on the length of a text report's lines, whatever is in them.

use crate::fit::cut_middle;
use costscope_model::naming::without_arguments;
use std::io::{self, Write};

const MAX_LINE_LEN: usize = 900;

/// Passes text on, but a line that is too long for anyone to read loses its generic arguments or, if
/// that is not enough, its middle.
pub struct Narrow<W> {
    out: W,
    line: Vec<u8>,
}

impl<W> Narrow<W> {
    pub fn new(out: W) -> Self {
        Self { out, line: Vec::new() }
    }
}

impl<W: Write> Narrow<W> {
    fn write_line(&mut self) -> io::Result<()> {
        let fits = |text: &str| costscope_text::display_width(text) <= MAX_LINE_LEN;
        let long = (self.line.len() > MAX_LINE_LEN).then(|| String::from_utf8_lossy(&self.line));
        let written = match long.filter(|it| !fits(it)) {
            Some(text) => {
                let plainer =
                    (0..3).rev().map(|depth| without_arguments(&text, depth)).find(|it| fits(it));
                self.out.write_all(
                    plainer.unwrap_or_else(|| cut_middle(&text, MAX_LINE_LEN)).as_bytes(),
                )
            }
            None => self.out.write_all(&self.line),
        };
        self.line.clear();
        written
    }
}

impl<W: Write> Write for Narrow<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                self.write_line()?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.write_line().and_then(|()| self.out.flush())
    }
}
