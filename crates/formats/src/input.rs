//! Tells a file's kind from its content, and reads it.

use crate::{cargo_timings, recording, task_json};
use costscope_model::tasks::TaskGraph;
use costscope_model::{Exit, Profile, Run};
use serde::de::IgnoredAny;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};

/// Text is read whole.
pub const MOST_TEXT_BYTES: u64 = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Recording(#[from] recording::Error),
    #[error("it is not a costscope recording, a JSON task graph or a report of Cargo's timings")]
    Unknown,
    #[error("it is larger than the limit of {} MiB for a text file", .0 >> 20)]
    TooLarge(u64),
    #[error("it is not in UTF-8; save it in that encoding")]
    Encoding,
    #[error("{0}")]
    Invalid(String),
}

enum Kind {
    Recording,
    Json,
    Html,
}

fn kind(head: &[u8]) -> Result<Kind, Error> {
    let text = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head);
    match text.trim_ascii_start() {
        [b'{', ..] => Ok(Kind::Json),
        [b'<', ..] => Ok(Kind::Html),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Err(Error::Encoding),
        _ => Ok(Kind::Recording),
    }
}

/// Without a byte-order mark.
pub fn read_text(reader: impl Read, most_bytes: u64) -> Result<String, Error> {
    let mut bytes = Vec::new();
    if reader.take(most_bytes + 1).read_to_end(&mut bytes)? as u64 > most_bytes {
        return Err(Error::TooLarge(most_bytes));
    }
    let text = String::from_utf8(bytes).or(Err(Error::Encoding))?;
    Ok(text.strip_prefix('\u{feff}').map(String::from).unwrap_or(text))
}

/// The file may be a pipe.
pub fn read(file: File) -> Result<Profile, Error> {
    let about = file.metadata()?;
    let mut reader = BufReader::new(file);
    let read_graph = match kind(reader.fill_buf()?)? {
        Kind::Json => json,
        Kind::Html => cargo_timings::read_html,
        Kind::Recording => {
            let profile = if about.is_file() {
                reader.rewind()?;
                recording::read_seeking(reader.into_inner())
            } else {
                recording::read(reader)
            };
            return profile.map_err(|error| match error {
                recording::Error::NotARecording => Error::Unknown,
                other => other.into(),
            });
        }
    };
    if about.len() > MOST_TEXT_BYTES {
        return Err(Error::TooLarge(MOST_TEXT_BYTES));
    }
    let tasks = read_graph(&read_text(reader, MOST_TEXT_BYTES)?)?;
    Ok(Profile { tasks, exit: Some(Exit::Code(0)), ..Profile::new(Run::default()) })
}

fn json(text: &str) -> Result<TaskGraph, Error> {
    task_json::read(text).or_else(|error| {
        match serde_json::from_str::<BTreeMap<String, IgnoredAny>>(text) {
            Ok(fields) if fields.contains_key("tasks") => Err(error),
            Ok(fields) if fields.contains_key("units") => cargo_timings::read_json(text),
            Ok(_) => Err(Error::Invalid(format!(
                "it is not a costscope recording, and as a task graph it lacks \"tasks\": {error}"
            ))),
            Err(_) => Err(error),
        }
    })
}
