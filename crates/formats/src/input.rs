//! Tells a file's kind from its content, and reads it.

pub use crate::reading::{Error, MAX_TEXT_BYTES, read_text};

use crate::ghc::read as ghc;
use crate::reading::read_bytes;
use crate::{cargo_timings, recording, task_json};
use costscope_model::tasks::TaskGraph;
use costscope_model::{Exit, Periods, Profile, Run};
use serde::de::IgnoredAny;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read, Seek};
use std::path::Path;

/// What a file is read for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Reports,
    /// For `sim`, an eventlog gives its graph of threads too.
    Simulation,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Recording,
    Gzip,
    Eventlog,
    HeapProfile,
    Report,
    Json,
    Html,
}

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

fn kind(head: &[u8]) -> Result<Kind, Error> {
    let has = |text: &str| memchr::memmem::find(head, text.as_bytes()).is_some();
    Ok(match head.trim_ascii_start() {
        [] => return Err(Error::Empty),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => return Err(Error::Encoding),
        [0x89, ..] => Kind::Recording,
        [0x1f, 0x8b, ..] => Kind::Gzip,
        [b'h', b'd', b'r', b'b', ..] => Kind::Eventlog,
        [b'{', ..] => Kind::Json,
        [b'<', ..] => Kind::Html,
        _ if has("\r") && !has("\n") && (has("JOB") || has(ghc::prof::TITLE)) => {
            return Err(Error::LineEnds);
        }
        [b'J', b'O', b'B', b' ' | b'\t', ..] => Kind::HeapProfile,
        [b'S', b'E', b'T', b' ', ..] => Kind::Report,
        _ if has(ghc::prof::TITLE) || ghc::prof::RETAINER_LINES.into_iter().any(has) => {
            Kind::Report
        }
        _ => return Err(Error::Unknown),
    })
}

/// A compressed file that was cut off ends there, as a plain one does.
struct UpToTheCut<R>(R);

impl<R: Read> Read for UpToTheCut<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(0),
            read => read,
        }
    }
}

/// Tells the input's kind from its head, and gives a reader of the whole input.
fn sniff<'a>(mut input: impl Read + 'a) -> Result<(Kind, Box<dyn BufRead + 'a>), Error> {
    const HEAD_BYTES: u64 = 4096;
    const BUFFER_BYTES: usize = 1 << 16;
    let mut head = Vec::new();
    (&mut input).take(HEAD_BYTES).read_to_end(&mut head)?;
    let head = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&head).to_vec();
    Ok((
        kind(&head)?,
        Box::new(BufReader::with_capacity(BUFFER_BYTES, Cursor::new(head).chain(input))),
    ))
}

/// As [`sniff`], and also says whether it was compressed.
fn unpacked<'a>(input: impl Read + 'a) -> Result<(Kind, Box<dyn BufRead + 'a>, bool), Error> {
    let (kind, input) = sniff(input)?;
    let is_packed = kind == Kind::Gzip;
    let (kind, input) = match is_packed {
        true => sniff(UpToTheCut(flate2::bufread::MultiGzDecoder::new(input)))?,
        false => (kind, input),
    };
    Ok((kind, input, is_packed))
}

/// Reads a file of any known kind, which may be a pipe. Retainer bands get their members from the
/// `.prof` file beside it.
pub fn open(path: &Path, purpose: Purpose) -> Result<Profile, Error> {
    let mut profile = read(&File::open(path)?, purpose)?;
    if ghc::sets::are_wanted(&profile) {
        let plain = if path.extension().is_some_and(|it| it == "gz") {
            path.with_extension("")
        } else {
            path.into()
        };
        let beside = ["prof", "prof.gz"]
            .into_iter()
            .find_map(|it| File::open(plain.with_extension(it)).ok());
        let sets = beside.and_then(|file| ghc::sets::read(unpacked(file).ok()?.1).ok());
        ghc::sets::attach(&mut profile, sets.unwrap_or_default());
    }
    Ok(profile)
}

/// Reads a recording with the costs of each checkpoint. Gives nothing for a file of another kind.
pub fn open_periods(path: &Path) -> Result<Option<(Profile, Periods)>, Error> {
    const MAX_ROWS: usize = 1 << 23;
    let (kind, input, is_packed) = unpacked(File::open(path)?)?;
    if kind != Kind::Recording {
        return Ok(None);
    }
    let mut periods = Periods::new(MAX_ROWS);
    match recording::read_periods(input, Some(&mut periods))? {
        profile if is_packed && profile.is_trace() => Err(Error::CompressedTrace),
        profile => Ok(Some((profile, periods))),
    }
}

fn read(mut file: &File, purpose: Purpose) -> Result<Profile, Error> {
    let (about, (kind, input, is_packed)) = (file.metadata()?, unpacked(file)?);
    let graph =
        |tasks| Profile { tasks, exit: Some(Exit::Code(0)), ..Profile::new(Run::default()) };
    match kind {
        Kind::Recording => {
            let profile = if about.is_file() && !is_packed {
                file.rewind()?;
                recording::read_seeking(file)
            } else {
                recording::read(input)
            };
            match profile {
                Ok(profile) if is_packed && profile.is_trace() => Err(Error::CompressedTrace),
                Err(recording::Error::NotARecording) => Err(Error::Unknown),
                other => Ok(other?),
            }
        }
        Kind::Gzip => Err(Error::Unknown),
        Kind::Eventlog => ghc::eventlog::read(input, purpose == Purpose::Simulation),
        Kind::HeapProfile => ghc::hp::read(input),
        Kind::Report => ghc::prof::read(input),
        Kind::Json | Kind::Html if about.len() > MAX_TEXT_BYTES => {
            Err(Error::TooLarge(MAX_TEXT_BYTES))
        }
        Kind::Html => cargo_timings::read_html(&read_text(input, MAX_TEXT_BYTES)?).map(graph),
        Kind::Json => match read_bytes(input, MAX_TEXT_BYTES)? {
            bytes if ghc::json::is_one(&bytes) => ghc::json::read(&bytes),
            bytes => json(str::from_utf8(&bytes).or(Err(Error::Encoding))?).map(graph),
        },
    }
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
