//! What the files of profiles and traces share.

use crate::outcome::Tell;
use costscope_model::{Profile, Update};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub fn leads_to(path: &Path, file: &Metadata) -> bool {
    path.metadata().is_ok_and(|found| (found.dev(), found.ino()) == (file.dev(), file.ino()))
}

/// Whether the file is gone and nothing has taken its place, as when the program cleans its folder.
pub fn was_removed(file: &File, path: &Path) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.nlink() == 0) && !path.exists()
}

pub fn apply(update: Update, profile: &mut Profile, tell: Tell) {
    if let Err(error) = profile.apply(update) {
        tell(&format!("A checkpoint was dropped: {error}."));
    }
}

/// Checks that the file can be written. A file that exists stays as it is for now.
pub fn open_file(path: &Path, program: &Path) -> io::Result<File> {
    if program.metadata().is_ok_and(|program| leads_to(path, &program)) {
        return Err(io::Error::other("it is the program itself"));
    }
    File::options().write(true).create(true).truncate(false).open(path)
}
