//! Compressed cores, as systemd and people keep them.

use super::file::is_core_header;
use crate::options::Error;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;

/// The most that a core may unpack to. Its holes take no room.
const MAX_BYTES: u64 = 16 << 40;

/// Reads what a file holds, if it is compressed.
fn unpacker(mut file: &File) -> io::Result<Option<Box<dyn Read + '_>>> {
    let mut magic = [0; 4];
    file.read_at(&mut magic, 0)?;
    file.rewind()?;
    Ok(Some(match magic {
        [0x28, 0xb5, 0x2f, 0xfd] => Box::new(zstd::Decoder::new(file)?),
        [0x04, 0x22, 0x4d, 0x18] => {
            Box::new(lz4_flex::frame::FrameDecoder::new(BufReader::new(file)))
        }
        [0xfd, b'7', b'z', b'X'] => Box::new(lzma_rust2::XzReader::new(BufReader::new(file), true)),
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(file)),
        _ => return Ok(None),
    }))
}

pub fn holds_core(file: &File) -> io::Result<bool> {
    let mut head = [0; 18];
    unpacker(file)?.unwrap_or(Box::new(file)).read_exact(&mut head)?;
    Ok(is_core_header(&head))
}

/// The core as a file that can be read anywhere. One that was cut off or damaged ends there.
pub fn unpacked(file: File, on_start: impl FnOnce()) -> Result<File, Error> {
    const PAGE: usize = 4096;
    let Some(mut input) = unpacker(&file)? else { return Ok(file.try_clone()?) };
    on_start();
    // `/tmp` is often in memory.
    let folder = std::env::var_os("TMPDIR").unwrap_or("/var/tmp".into());
    let failure = |error| Error::Unpack { folder: folder.clone().into(), error };
    let (out, mut len, mut bytes) =
        (tempfile::tempfile_in(&folder).map_err(failure)?, 0, Vec::new());
    loop {
        bytes.clear();
        let is_last = !matches!((&mut input).take(1 << 20).read_to_end(&mut bytes), Ok(1..));
        let is_empty = Vec::from_iter(bytes.chunks(PAGE).map(|it| it == &[0; PAGE][..it.len()]));
        let mut rest = &bytes[..];
        for pages in is_empty.chunk_by(|a, b| a == b) {
            let run;
            (run, rest) = rest.split_at(rest.len().min(pages.len() * PAGE));
            if !pages[0] {
                out.write_all_at(run, len).map_err(failure)?;
            }
            len += run.len() as u64;
        }
        if len > MAX_BYTES {
            return Err(Error::TooLarge(MAX_BYTES >> 40, "TiB"));
        } else if is_last {
            out.set_len(len).map_err(failure)?;
            return Ok(out);
        }
    }
}
