//! The lines of a text file of any size.

use super::invalid;
use crate::reading::Error;
use std::io::{BufRead, Read};

const LONGEST: u64 = 64 << 20;

pub struct LineReader<R> {
    pub reader: R,
    line: Vec<u8>,
    /// The number of the latest line, from 1.
    pub number: u64,
}

impl<R: BufRead> LineReader<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, line: Vec::new(), number: 0 }
    }

    /// The next line that is not blank, without the space at its end.
    pub fn next(&mut self) -> Result<Option<&[u8]>, Error> {
        loop {
            self.line.clear();
            self.number += 1;
            match (&mut self.reader).take(LONGEST).read_until(b'\n', &mut self.line)? as u64 {
                0 => return Ok(None),
                LONGEST => {
                    return invalid(format!(
                        "line {} is longer than the limit of 64 MiB",
                        self.number
                    ));
                }
                _ if self.line.trim_ascii_end().is_empty() => {}
                _ => return Ok(Some(self.line.trim_ascii_end())),
            }
        }
    }
}
