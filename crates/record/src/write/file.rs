//! What the files of profiles and traces share.

use crate::outcome::Tell;
use costscope_formats::recording;
use costscope_model::{Profile, Update};
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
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

/// Locks the file against other recorders, and says whether none has it.
pub fn claim(file: &File) -> bool {
    !file.metadata().is_ok_and(|it| it.is_file())
        || flock(file, FlockOperation::NonBlockingLockExclusive) != Err(Errno::WOULDBLOCK)
}

/// Opens and claims the file. One that exists stays as it is for now. If another recorder has it,
/// the error is of the kind `ResourceBusy`.
pub fn open_file(path: &Path, program: &Path, is_forced: bool) -> io::Result<File> {
    if program.metadata().is_ok_and(|program| leads_to(path, &program)) {
        return Err(io::Error::other("it is the program itself"));
    }
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    // A recorder that rewrites its file gives up the old one, which is then no longer at the path.
    if !claim(&file) || !leads_to(path, &file.metadata()?) {
        Err(io::Error::new(io::ErrorKind::ResourceBusy, "another costscope is recording to it"))
    } else if is_forced || recording::may_replace(path) {
        Ok(file)
    } else {
        Err(io::Error::other("it is no recording, so only --force replaces it"))
    }
}
