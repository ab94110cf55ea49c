//! The binaries and sources that a recording names, as they are on this machine now.

use crate::{BinaryFile, Symboliser};
use costscope_model::{Binary, Profile};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

pub struct RecordedFiles<'a> {
    debug_directories: &'a [PathBuf],
    /// When the recording ended, since the epoch.
    end: Duration,
}

/// A binary is gone, or is no longer the one that ran.
pub struct Changed;

pub struct SourceFile {
    pub file: File,
    pub is_newer_than_recording: bool,
}

impl<'a> RecordedFiles<'a> {
    pub fn new(profile: &Profile, debug_directories: &'a [PathBuf]) -> Self {
        let end_ms = (profile.run.start_unix_ms.max(0) as u64).saturating_add(profile.elapsed_ms);
        Self { debug_directories, end: Duration::from_millis(end_ms) }
    }

    /// The symboliser of a binary, which is missing if the binary has no debug info.
    pub fn symboliser(&self, binary: &Binary) -> Result<Option<Symboliser>, Changed> {
        let path = Path::new(&binary.path);
        let SourceFile { file, is_newer_than_recording } = self.open(path).ok_or(Changed)?;
        let file = BinaryFile::new(binary.name.clone(), path.into(), file, self.debug_directories);
        let file = file.or(Err(Changed))?;
        let has_build_id = file.with_elf(|elf| Some(elf.build_id() == binary.build_id));
        if has_build_id != Some(true) || binary.build_id.is_empty() && is_newer_than_recording {
            return Err(Changed);
        }
        Ok(file.symboliser())
    }

    pub fn open(&self, path: &Path) -> Option<SourceFile> {
        // Opening a pipe or a device could wait for ever.
        let file = path.is_file().then(|| File::open(path).ok())??;
        let modified = file.metadata().and_then(|it| it.modified()).ok();
        let since_epoch = modified.and_then(|it| it.duration_since(SystemTime::UNIX_EPOCH).ok());
        Some(SourceFile {
            file,
            is_newer_than_recording: since_epoch.is_some_and(|it| it > self.end),
        })
    }
}
