//! Our own recording: a header, then frames that each hold one checkpoint. See docs/recording-format.md.

mod heap_tables;
mod tables;

use costscope_model::{Inconsistent, Profile, Run, Update};
use std::io::{self, Read};

const MAGIC: &[u8; 12] = b"\x89costscope\r\n";
const VERSION: u32 = 1;

/// The most that one frame may hold once decompressed.
const LONGEST_FRAME: u64 = 2 << 30;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not a costscope recording; make one with `costscope run -- PROGRAM`")]
    NotARecording,
    #[error(
        "it is empty or cut off before its first checkpoint; record it again, and check that the disk has room"
    )]
    NoCheckpoint,
    #[error(
        "it has format version {0}, and this costscope reads up to version {VERSION}; upgrade costscope"
    )]
    TooNew(u32),
    #[error("it is damaged from the start: {0}; copy or record it again")]
    Damaged(Damage),
}

/// Why reading stopped before the end of the file.
#[derive(Debug, thiserror::Error)]
pub enum Damage {
    #[error("it ends in the middle of a checkpoint")]
    CutOff,
    #[error("a checksum is wrong")]
    Checksum,
    #[error("a checkpoint is larger than the limit of 2 GiB")]
    TooLarge,
    #[error("a checkpoint cannot be decoded")]
    Undecodable,
    #[error(transparent)]
    Inconsistent(#[from] Inconsistent),
}

/// The bytes that a recording starts with.
pub fn encode_start(run: &Run) -> io::Result<Vec<u8>> {
    Ok([&MAGIC[..], &VERSION.to_le_bytes(), &frame(&tables::encode_run(run)?)?].concat())
}

/// The bytes to append for a checkpoint.
pub fn encode_update(update: &Update) -> io::Result<Vec<u8>> {
    frame(&tables::encode_update(update)?)
}

fn frame(payload: &[u8]) -> io::Result<Vec<u8>> {
    const FASTEST: i32 = 1;
    if payload.len() as u64 > LONGEST_FRAME {
        return Err(io::Error::other(Damage::TooLarge));
    }
    let packed = zstd::bulk::compress(payload, FASTEST)?;
    Ok([&(packed.len() as u32).to_le_bytes()[..], &crc32fast::hash(&packed).to_le_bytes(), &packed]
        .concat())
}

fn take(input: &mut impl Read, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(len).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The next frame's payload, or nothing at the end of the file.
fn next_frame(input: &mut impl Read) -> io::Result<Option<Result<Vec<u8>, Damage>>> {
    let head = take(input, 8)?;
    let ([len, checksum], []) = head.as_chunks() else {
        return Ok((!head.is_empty()).then_some(Err(Damage::CutOff)));
    };
    let len = u32::from_le_bytes(*len);
    let packed = take(input, len.into())?;
    Ok(Some(if packed.len() < len as usize {
        Err(Damage::CutOff)
    } else if crc32fast::hash(&packed) != u32::from_le_bytes(*checksum) {
        Err(Damage::Checksum)
    } else {
        match zstd::zstd_safe::get_frame_content_size(&packed) {
            Ok(Some(len @ ..=LONGEST_FRAME)) => {
                zstd::bulk::decompress(&packed, len as usize).or(Err(Damage::Undecodable))
            }
            Ok(Some(_)) => Err(Damage::TooLarge),
            _ => Err(Damage::Undecodable),
        }
    }))
}

/// Reads every whole checkpoint. If anything is missing, the profile's first note says so.
pub fn read(mut input: impl Read) -> Result<Profile, Error> {
    let head = take(&mut input, MAGIC.len() as u64 + 4)?;
    if !head.iter().zip(MAGIC).all(|(found, expected)| found == expected) {
        return Err(Error::NotARecording);
    }
    let version = head
        .get(MAGIC.len()..)
        .and_then(|bytes| bytes.try_into().ok())
        .ok_or(Error::NoCheckpoint)?;
    match u32::from_le_bytes(version) {
        VERSION => {}
        0 => return Err(Error::NotARecording),
        newer => return Err(Error::TooNew(newer)),
    }
    let run = match next_frame(&mut input)? {
        None | Some(Err(Damage::CutOff)) => return Err(Error::NoCheckpoint),
        Some(payload) => {
            payload.and_then(|payload| tables::decode_run(&payload)).map_err(Error::Damaged)?
        }
    };
    let mut profile = Profile::new(run);
    let mut damage = None;
    while damage.is_none()
        && let Some(payload) = next_frame(&mut input)?
    {
        damage =
            payload.and_then(|payload| Ok(profile.apply(tables::decode_update(&payload)?)?)).err();
    }
    let seconds = profile.elapsed_ms as f64 / 1000.0;
    let note = match (profile.exit, damage) {
        (Some(_), None) => return Ok(profile),
        (Some(_), Some(_)) => {
            "The file goes on after the end of the recording. The rest is ignored.".into()
        }
        (None, Some(damage)) => format!(
            "This recording is partial: the file is damaged ({damage}). It covers the first {seconds:.1} s."
        ),
        (None, None) => format!(
            "This recording is partial: the recorder is still running, was killed or could not write. It covers the first {seconds:.1} s."
        ),
    };
    profile.notes.insert(0, note);
    Ok(profile)
}
