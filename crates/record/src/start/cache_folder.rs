//! The user's cache folder, for the libraries to preload and for plans.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

/// The places that the folder may have, the best first.
pub fn candidates() -> impl Iterator<Item = PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
    let temporary = format!("costscope-{}", rustix::process::geteuid().as_raw());
    let places = [
        variable("XDG_CACHE_HOME").map(|cache| cache.join("costscope")),
        variable("HOME").map(|home| home.join(".cache/costscope")),
        std::path::absolute(std::env::temp_dir().join(temporary)).ok(),
    ];
    places.into_iter().flatten()
}

/// Makes the folder, and gives its path without links. Whoever can write there, or can rename a
/// folder on the way there, decides what runs inside the program.
pub fn claim(home: &Path) -> io::Result<PathBuf> {
    const OTHERS_WRITE: u32 = 0o022;
    const STICKY: u32 = 0o1000;
    let user = rustix::process::geteuid().as_raw();
    // In a user namespace, root has another id.
    let trusted = [user, 0, Path::new("/").metadata()?.uid()];
    let refusal =
        |folder: &Path| io::Error::other(format!("another user can change {}", folder.display()));
    // Under `sudo`, `HOME` may be another user's, who must not be left with a cache owned by root.
    let existing = home.ancestors().find_map(|folder| Some((folder, folder.metadata().ok()?)));
    if let Some((folder, _)) = existing.filter(|(_, it)| !trusted.contains(&it.uid())) {
        return Err(refusal(folder));
    }
    DirBuilder::new().recursive(true).mode(0o755).create(home)?;
    let is_ours = home.symlink_metadata()?.uid() == user;
    let home = home.canonicalize()?;
    for folder in home.ancestors() {
        let (metadata, is_home) = (folder.metadata()?, folder == home);
        let is_open =
            metadata.mode() & OTHERS_WRITE != 0 && (is_home || metadata.mode() & STICKY == 0);
        if is_open || !is_ours || !trusted.contains(&metadata.uid()) {
            return Err(refusal(folder));
        }
    }
    Ok(home)
}
