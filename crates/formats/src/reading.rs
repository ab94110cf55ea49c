//! What the readers of all formats share: their errors, and reading a whole file within a limit.

use crate::recording;
use std::io::{self, Read};

/// The largest text file that is accepted, since text is read whole.
pub const MAX_TEXT_BYTES: u64 = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Recording(#[from] recording::Error),
    #[error(
        "it is not a costscope recording, one of GHC's .prof, .hp or .eventlog files, a JSON task graph or a report of Cargo's timings"
    )]
    Unknown,
    #[error("it is larger than the limit of {} MiB for a text file", .0 >> 20)]
    TooLarge(u64),
    #[error("it is not in UTF-8; save it in that encoding")]
    Encoding,
    #[error(
        "it is empty; record it again, and check that the disk has room. GHC fills a .prof file only as the program exits"
    )]
    Empty,
    #[error("its lines end in CR alone; save it with LF or CRLF")]
    LineEnds,
    #[error("a trace cannot be read while it is compressed; unpack it with gunzip")]
    CompressedTrace,
    #[error("{0}")]
    Invalid(String),
}

pub(crate) fn read_bytes(reader: impl Read, max_bytes: u64) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    if reader.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 > max_bytes {
        return Err(Error::TooLarge(max_bytes));
    }
    Ok(bytes)
}

/// Reads UTF-8 text, and drops its byte-order mark.
pub fn read_text(reader: impl Read, max_bytes: u64) -> Result<String, Error> {
    let text = String::from_utf8(read_bytes(reader, max_bytes)?).or(Err(Error::Encoding))?;
    Ok(text.strip_prefix('\u{feff}').map(String::from).unwrap_or(text))
}
