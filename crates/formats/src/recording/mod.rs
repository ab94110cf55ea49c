//! Our own recording: a header, then frames that each hold one checkpoint. See docs/recording-format.md.

mod await_tables;
mod centre_rows;
mod events;
mod heap_tables;
mod line_tables;
mod migration;
mod payload;
mod player;
mod simulated;
mod tables;
mod task_tables;
mod trace_tables;
mod wait_tables;

pub use events::{ChunkWriter, Sealed};
pub use player::Player;
pub use simulated::SimulatedTrace;

use costscope_model::{CaveatKind, Inconsistent, Period, Periods, Profile, Run, Update};
use std::io::{self, BufReader, Read, Seek};
use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe::{CParameter, ParamSwitch};

const MAGIC: &[u8; 12] = b"\x89costscope\r\n";
/// The format's newest version. Only traces have it, so that older readers still open the other
/// recordings.
const VERSION: u32 = 2;
const PROFILE_VERSION: u32 = 1;
const FRAME_HEAD: u64 = 8;

/// The most that one frame may hold once decompressed.
const MAX_FRAME_LEN: u64 = 2 << 30;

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
    start(run, PROFILE_VERSION)
}

pub fn encode_trace_start(run: &Run) -> io::Result<Vec<u8>> {
    start(run, VERSION)
}

fn start(run: &Run, version: u32) -> io::Result<Vec<u8>> {
    Ok([&MAGIC[..], &version.to_le_bytes(), &frame(&tables::encode_run(run)?)?].concat())
}

/// The bytes to append, in order, after the checkpoint that lists the chunks.
pub fn encode_chunk(sealed: &Sealed) -> io::Result<Vec<u8>> {
    // Looking for repeats in the times would take most of the recorder's work, and save little.
    let huffman_only = [
        CParameter::TargetLength(1 << 17),
        CParameter::LiteralCompressionMode(ParamSwitch::Enable),
    ];
    Ok([frame(&sealed.calls)?, frame_with(&sealed.times, &huffman_only)?].concat())
}

/// The bytes to append for a checkpoint.
pub fn encode_update(update: &Update) -> io::Result<Vec<u8>> {
    frame(&tables::encode_update(update)?)
}

/// A whole recording, with a checkpoint for each of the profile's `periods`, or else with one.
pub fn write_whole(
    profile: &Profile,
    periods: Vec<Period>,
    out: &mut impl io::Write,
) -> io::Result<()> {
    let (mut update, bucket_ms) = (profile.as_update(), profile.ticks.bucket_ms());
    out.write_all(&encode_start(&profile.run)?)?;
    if periods.is_empty() {
        return out.write_all(&encode_update(&update)?);
    }
    let count = periods.len();
    for (number, Period { end_ms, counts, ticks, waits, .. }) in (1..).zip(periods) {
        // The first checkpoint has all rows but the costs.
        let (rows, exit) = (std::mem::take(&mut update), profile.exit.filter(|_| number == count));
        out.write_all(&encode_update(&Update {
            elapsed_ms: end_ms,
            bucket_ms,
            counts,
            ticks,
            waits,
            exit,
            ..rows
        })?)?;
    }
    Ok(())
}

fn frame(payload: &[u8]) -> io::Result<Vec<u8>> {
    frame_with(payload, &[])
}

fn frame_with(payload: &[u8], parameters: &[CParameter]) -> io::Result<Vec<u8>> {
    const FASTEST: i32 = 1;
    if payload.len() as u64 > MAX_FRAME_LEN {
        return Err(io::Error::other(Damage::TooLarge));
    }
    let mut compressor = Compressor::new(FASTEST)?;
    parameters.iter().try_for_each(|&parameter| compressor.set_parameter(parameter))?;
    let packed = compressor.compress(payload)?;
    Ok([&(packed.len() as u32).to_le_bytes()[..], &crc32fast::hash(&packed).to_le_bytes(), &packed]
        .concat())
}

fn take(input: &mut impl Read, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(len).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Decompresses frames. It keeps its buffers, since a trace has thousands of frames.
#[derive(Default)]
struct FrameReader {
    decompressor: Decompressor<'static>,
    packed: Vec<u8>,
    payload: Vec<u8>,
}

impl FrameReader {
    /// The next frame's payload, or nothing at the end of the file.
    fn next(&mut self, input: &mut impl Read) -> io::Result<Option<Result<&[u8], Damage>>> {
        let head = take(input, FRAME_HEAD)?;
        let ([len, checksum], []) = head.as_chunks() else {
            return Ok((!head.is_empty()).then_some(Err(Damage::CutOff)));
        };
        let len = u32::from_le_bytes(*len);
        self.packed.clear();
        Ok(Some(if len as usize > zstd::zstd_safe::compress_bound(MAX_FRAME_LEN as usize) {
            Err(Damage::TooLarge)
        } else if input.take(len.into()).read_to_end(&mut self.packed)? < len as usize {
            Err(Damage::CutOff)
        } else if crc32fast::hash(&self.packed) != u32::from_le_bytes(*checksum) {
            Err(Damage::Checksum)
        } else {
            self.unpack()
        }))
    }

    fn unpack(&mut self) -> Result<&[u8], Damage> {
        let len = zstd::zstd_safe::get_frame_content_size(&self.packed);
        let len = len.ok().flatten().ok_or(Damage::Undecodable)?;
        self.payload.clear();
        if len > MAX_FRAME_LEN || self.payload.try_reserve(len as usize).is_err() {
            return Err(Damage::TooLarge);
        }
        let unpacked = self.decompressor.decompress_to_buffer(&self.packed, &mut self.payload);
        unpacked.map(|_| &self.payload[..]).or(Err(Damage::Undecodable))
    }
}

/// A reader that counts the bytes that have been read or passed over.
struct Input<R, S> {
    reader: R,
    position: u64,
    /// Passes over this many bytes, and says whether they were all there.
    skip: S,
}

impl<R: Read, S> Read for Input<R, S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer).inspect(|&len| self.position += len as u64)
    }
}

impl<R: Read, S: Fn(&mut R, u64) -> io::Result<bool>> Input<R, S> {
    /// Skips a frame, and says whether all of it was there.
    fn pass_frame(&mut self) -> io::Result<bool> {
        let head = take(self, FRAME_HEAD)?;
        let len = head.first_chunk().map_or(0, |&len| u32::from_le_bytes(len).into());
        self.position += len;
        Ok(len > 0 && (self.skip)(&mut self.reader, len)?)
    }

    /// Notes where the frames of a checkpoint's chunks lie, and drops the chunks that are cut off.
    fn pass_chunks(&mut self, update: &mut Update) -> io::Result<Result<(), Damage>> {
        for index in 0..update.trace.chunks.len() {
            update.trace.chunks[index].offset = self.position;
            if !(self.pass_frame()? && self.pass_frame()?) {
                update.trace.chunks.truncate(index);
                return Ok(Err(Damage::CutOff));
            }
        }
        Ok(Ok(()))
    }
}

/// Reads every whole checkpoint. If anything is missing, the profile's first caveat says so.
/// A trace's events are left for a [`Player`].
pub fn read(reader: impl Read) -> Result<Profile, Error> {
    read_periods(reader, None)
}

/// As [`read`], and also adds each checkpoint's costs to `periods`.
pub fn read_periods<R: Read>(reader: R, periods: Option<&mut Periods>) -> Result<Profile, Error> {
    let skip = |reader: &mut R, len| Ok(io::copy(&mut reader.take(len), &mut io::sink())? == len);
    read_input(Input { reader, position: 0, skip }, periods)
}

/// As [`read`], but seeks past the events.
pub fn read_seeking<R: Read + Seek>(reader: R) -> Result<Profile, Error> {
    let skip = |reader: &mut BufReader<R>, len| {
        reader.seek_relative(len as i64 - 1)?;
        Ok(reader.read(&mut [0])? == 1)
    };
    read_input(Input { reader: BufReader::new(reader), position: 0, skip }, None)
}

/// Whether a command that writes a recording may put it in this file's place without being forced.
pub fn may_replace(path: &std::path::Path) -> bool {
    let mut head = Vec::new();
    let mut read = || std::fs::File::open(path)?.take(MAGIC.len() as u64).read_to_end(&mut head);
    !path.is_file() || read().is_ok() && MAGIC.starts_with(&head)
}

fn read_input<R: Read>(
    mut input: Input<R, impl Fn(&mut R, u64) -> io::Result<bool>>,
    mut periods: Option<&mut Periods>,
) -> Result<Profile, Error> {
    let head = take(&mut input, MAGIC.len() as u64 + 4)?;
    if !head.iter().zip(MAGIC).all(|(found, expected)| found == expected) {
        return Err(Error::NotARecording);
    }
    let version = head
        .get(MAGIC.len()..)
        .and_then(|bytes| bytes.try_into().ok())
        .ok_or(Error::NoCheckpoint)?;
    match u32::from_le_bytes(version) {
        PROFILE_VERSION | VERSION => {}
        0 => return Err(Error::NotARecording),
        newer => return Err(Error::TooNew(newer)),
    }
    let mut frames = FrameReader::default();
    let (run, states_mode) = match frames.next(&mut input)? {
        None | Some(Err(Damage::CutOff)) => return Err(Error::NoCheckpoint),
        Some(payload) => payload.and_then(tables::decode_run).map_err(Error::Damaged)?,
    };
    let mut profile = Profile::new(run);
    let mut damage = None;
    while damage.is_none()
        && let Some(payload) = frames.next(&mut input)?
    {
        damage = match payload.and_then(tables::decode_update) {
            Ok(mut update) => {
                let passed = input.pass_chunks(&mut update)?;
                if let Some(periods) = periods.as_mut().filter(|_| profile.check(&update).is_ok()) {
                    periods.add(&update);
                }
                profile.apply(update).map_err(Damage::from).and(passed).err()
            }
            Err(damage) => Some(damage),
        };
    }
    if !states_mode {
        migration::complete(&mut profile);
    }
    let seconds = profile.elapsed_ms as f64 / 1000.0;
    let partial = |why: String| {
        let text = format!("This recording is partial: {why}. It covers the first {seconds:.1} s.");
        CaveatKind::Truncated.says(text)
    };
    profile.caveats.add_first(match (profile.exit, damage) {
        (Some(_), None) => return Ok(profile),
        (Some(_), Some(_)) => CaveatKind::Omitted
            .says("The file goes on after the end of the recording. The rest is ignored."),
        (None, Some(damage)) => partial(format!("the file is damaged ({damage})")),
        (None, None) => {
            partial("the recorder is still running, was killed or could not write".into())
        }
    });
    Ok(profile)
}
