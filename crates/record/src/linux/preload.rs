//! The libraries for `LD_PRELOAD`, unpacked beside a copy of the recorder that they start.
//!
//! The two share memory whose layout changes with every build. So each build has a folder of its own,
//! and a path that was given out keeps working after an upgrade.

use super::arena::TRACER;
use costscope_wire::{RECORDER_MARK, RECORDER_ROOM};
use rustix::fs::StatVfsMountFlags;
use std::fs::{DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub const LIBRARY_PREFIX: &str = "libcostscope-trace-";

/// `kind` is what the library passes to its recorder.
pub fn unpack(kind: &str) -> io::Result<PathBuf> {
    let recorder = costscope_binary::map(&File::open("/proc/self/exe")?)?;
    let build = format!("{}-{:08x}", env!("CARGO_PKG_VERSION"), crc32fast::hash(&recorder));
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
    let homes = [
        variable("XDG_CACHE_HOME").map(|cache| cache.join("costscope")),
        variable("HOME").map(|home| home.join(".cache/costscope")),
        Some(
            std::path::absolute(std::env::temp_dir())?
                .join(format!("costscope-{}", rustix::process::geteuid().as_raw())),
        ),
    ];
    let mut first_error = None;
    for home in homes.into_iter().flatten() {
        match claim(&home).and_then(|()| unpack_in(&home.join(&build), &recorder, kind)) {
            Ok(path) => return Ok(path),
            Err(error) => _ = first_error.get_or_insert(format!("{}: {error}", home.display())),
        }
    }
    Err(io::Error::other(first_error.unwrap_or_default()))
}

/// Whoever can write there decides what runs inside the program.
fn claim(home: &Path) -> io::Result<()> {
    if home.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte)) {
        return Err(io::Error::other(
            "LD_PRELOAD cannot take a path with a space, colon or dollar sign",
        ));
    }
    DirBuilder::new().recursive(true).mode(0o755).create(home)?;
    let metadata = home.symlink_metadata()?;
    if metadata.uid() != rustix::process::geteuid().as_raw() || home.metadata()?.mode() & 0o022 != 0
    {
        return Err(io::Error::other("another user can change it"));
    } else if rustix::fs::statvfs(home)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other("programs cannot be run from there"));
    }
    Ok(())
}

fn unpack_in(folder: &Path, recorder: &[u8], kind: &str) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    let (recorder_path, library_path) =
        (folder.join("costscope"), folder.join(format!("{LIBRARY_PREFIX}{kind}.so")));
    let text = [recorder_path.as_os_str().as_bytes(), b"\0", kind.as_bytes(), b"\0"].concat();
    let mark = memchr::memmem::find(TRACER, &RECORDER_MARK).filter(|_| text.len() <= RECORDER_ROOM);
    let mut library = TRACER.to_vec();
    library[mark.ok_or(io::ErrorKind::InvalidFilename)?..][..text.len()].copy_from_slice(&text);
    for (path, contents) in [(&recorder_path, recorder), (&library_path, &library)] {
        if !path.metadata().is_ok_and(|metadata| metadata.len() == contents.len() as u64) {
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(contents)?;
            file.as_file().set_permissions(Permissions::from_mode(0o755))?;
            file.into_temp_path().persist(path)?;
        }
    }
    Ok(library_path)
}
