//! The finished files of a recording that is cut every so often.

use crate::options::Rotation;
use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};

pub struct Cuts {
    rotation: Rotation,
    /// When the current file starts, since the recording did.
    pub origin_ms: u64,
    kept: VecDeque<PathBuf>,
}

/// `app.costscope` becomes `app.1767225600.costscope`.
fn dated(path: &Path, unix_ms: i64) -> PathBuf {
    let mut name = path
        .file_stem()
        .filter(|_| path.extension().is_some_and(|it| it == "costscope"))
        .or(path.file_name())
        .unwrap_or_default()
        .to_owned();
    name.push(format!(".{}.costscope", unix_ms / 1000));
    path.with_file_name(name)
}

impl Cuts {
    pub fn new(rotation: Rotation) -> Self {
        Self { rotation, origin_ms: 0, kept: VecDeque::new() }
    }

    /// Whether a checkpoint at this time since the recording's start is the last of its file.
    pub fn is_due(&self, elapsed_ms: u64) -> bool {
        let every_ms = self.rotation.every.as_millis() as u64;
        elapsed_ms / every_ms > self.origin_ms / every_ms && elapsed_ms >= self.origin_ms + 1000
    }

    /// Gives a finished file the name of its start, and deletes the oldest of ours if there are too many.
    pub fn put_away(&mut self, path: &Path, start_unix_ms: i64) -> io::Result<PathBuf> {
        let new = dated(path, start_unix_ms);
        if !path.symlink_metadata()?.is_file() || new.exists() {
            return Err(io::Error::other(format!(
                "it is no plain file, or {} exists",
                new.display()
            )));
        }
        std::fs::rename(path, &new)?;
        self.kept.push_back(new.clone());
        let surplus = self.kept.len().saturating_sub(self.rotation.keep);
        // Whoever collects the files may have taken them already.
        self.kept.drain(..surplus).for_each(|it| _ = std::fs::remove_file(it));
        Ok(new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn late_cuts_keep_the_beat_and_names_keep_their_stem() {
        let mut cuts = Cuts::new(Rotation { every: Duration::from_secs(10), keep: 1 });
        cuts.origin_ms = 12_500;
        assert_eq!([19_999, 20_000].map(|it| cuts.is_due(it)), [false, true]);
        let names = ["a/x.7.costscope", "x.7"].map(|it| dated(it.as_ref(), 5999));
        assert_eq!(names, ["a/x.7.5.costscope", "x.7.5.costscope"].map(PathBuf::from));
    }
}
