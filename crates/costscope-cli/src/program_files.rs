//! The binaries and sources that a recording names, as they are on this machine now.

use costscope_binary::{DebugFile, Elf, Position, Sources};
use costscope_model::{Binary, Profile, Source};
use costscope_page::{Changed, Frame, ProgramFiles, Text};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

pub struct OnDisk<'a> {
    debug_directories: &'a [PathBuf],
    /// When the recording ended, since the epoch.
    end: Duration,
}

/// Opening a pipe or a device could wait for ever.
fn open_regular(path: &Path) -> Option<File> {
    path.is_file().then(|| File::open(path).ok())?
}

impl<'a> OnDisk<'a> {
    pub fn new(profile: &Profile, debug_directories: &'a [PathBuf]) -> Self {
        let end_ms = (profile.run.start_unix_ms.max(0) as u64).saturating_add(profile.elapsed_ms);
        Self { debug_directories, end: Duration::from_millis(end_ms) }
    }

    fn is_newer(&self, file: &File) -> bool {
        let modified = file.metadata().and_then(|it| it.modified()).ok();
        let since_epoch = modified.and_then(|it| it.duration_since(SystemTime::UNIX_EPOCH).ok());
        since_epoch.is_some_and(|it| it > self.end)
    }

    fn sources(&self, binary: &Binary) -> Result<Option<Sources>, Changed> {
        let path = Path::new(&binary.path);
        let file = open_regular(path).ok_or(Changed)?;
        let data = costscope_binary::map(&file).or(Err(Changed))?;
        let elf = Elf::parse(&data).or(Err(Changed))?;
        if elf.build_id() != binary.build_id || binary.build_id.is_empty() && self.is_newer(&file) {
            return Err(Changed);
        }
        let holder = if elf.has_dwarf() {
            Some(DebugFile { path: path.into(), data })
        } else {
            DebugFile::find(&elf, path, self.debug_directories)
        };
        Ok(holder.and_then(|holder| Sources::open(holder, path, self.debug_directories)))
    }
}

impl ProgramFiles for OnDisk<'_> {
    fn frames(&self, binary: &Binary, addresses: &[u64]) -> Result<Vec<Vec<Frame>>, Changed> {
        let sources = self.sources(binary)?;
        let frame = |Position { symbol, directory, file, line }| Frame {
            symbol,
            source: Source { directory, file, line },
        };
        let frames = |&address| {
            let positions = sources.as_ref().and_then(|it| it.lines(address));
            positions.into_iter().flatten().map(frame).collect()
        };
        Ok(addresses.iter().map(frames).collect())
    }

    fn text(&self, path: &Path) -> Option<Text> {
        let file = open_regular(path)?;
        Some(Text { is_newer_than_recording: self.is_newer(&file), reader: Box::new(file) })
    }
}
