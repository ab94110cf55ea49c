//! A bound on the length of a text report's lines, whatever is in them.

use crate::fit::cut_middle;
use std::io::{self, Write};

const MAX_LINE_LEN: usize = 900;

/// Passes text on, with the middle cut out of each line that is too long for anyone to read.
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
        let long = (self.line.len() > MAX_LINE_LEN).then(|| String::from_utf8_lossy(&self.line));
        let written = match long.filter(|it| costscope_text::display_width(it) > MAX_LINE_LEN) {
            Some(text) => self.out.write_all(cut_middle(&text, MAX_LINE_LEN).as_bytes()),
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
