//! The libraries for `LD_PRELOAD`, unpacked beside a copy of the recorder that they start.
//!
//! Library and recorder share memory whose layout changes with every build. So each build has a folder of its own,
//! and a path that was given out keeps working after an upgrade, until it has long been out of use.

use super::cache_folder;
use crate::arena::TRACER;
use costscope_wire::{RECORDER_MARK, RECORDER_ROOM};
use rustix::fs::{FlockOperation, StatVfsMountFlags, flock};
use std::fs::{DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

pub const LIBRARY_PREFIX: &str = "libcostscope-trace-";
const RECORDER: &str = "costscope";
const KEPT_UNUSED: Duration = Duration::from_secs(30 * 24 * 3600);

/// `kind` is what the library passes to its recorder.
pub fn unpack(kind: &str) -> io::Result<PathBuf> {
    let recorder = costscope_binary::map(&File::open("/proc/self/exe")?)?;
    let build = format!("{}-{:08x}", env!("CARGO_PKG_VERSION"), crc32fast::hash(&recorder));
    let mut first_error = None;
    for home in cache_folder::candidates() {
        let unpacked = claim(&home).and_then(|home| {
            let library = unpack_in(&home.join(&build), &recorder, kind)?;
            remove_unused_builds(&home);
            Ok(library)
        });
        match unpacked {
            Ok(path) => return Ok(path),
            Err(error) => _ = first_error.get_or_insert(format!("{}: {error}", home.display())),
        }
    }
    Err(io::Error::other(first_error.unwrap_or_default()))
}

/// Keeps a library's folder from being removed, until this guard is dropped and for a long time afterwards.
pub struct InUse(File);

impl InUse {
    pub fn mark(library: &Path) -> Option<Self> {
        let folder = File::open(library.canonicalize().ok()?.parent()?).ok()?;
        flock(&folder, FlockOperation::NonBlockingLockShared).ok()?;
        let _ = folder.set_modified(SystemTime::now());
        Some(Self(folder))
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        let _ = self.0.set_modified(SystemTime::now());
    }
}

fn remove_unused_builds(home: &Path) {
    let remove_if_unused = |path: PathBuf| -> io::Result<()> {
        // Another user cannot mark the folder, but running the recorder counts as reading it.
        let last_use =
            path.join(RECORDER).metadata()?.accessed()?.max(path.metadata()?.modified()?);
        if last_use.elapsed().is_ok_and(|unused| unused > KEPT_UNUSED) {
            let folder = File::open(&path)?;
            flock(&folder, FlockOperation::NonBlockingLockExclusive)?;
            std::fs::remove_dir_all(path)?;
        }
        Ok(())
    };
    home.read_dir().into_iter().flatten().flatten().for_each(|it| _ = remove_if_unused(it.path()));
}

/// Claims a cache folder from which libraries can be preloaded.
fn claim(home: &Path) -> io::Result<PathBuf> {
    let home = cache_folder::claim(home)?;
    if home.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte)) {
        return Err(io::Error::other(
            "LD_PRELOAD cannot take a path with a space, colon or dollar sign",
        ));
    } else if rustix::fs::statvfs(&home)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other("programs cannot be run from there"));
    }
    Ok(home)
}

fn unpack_in(folder: &Path, recorder: &[u8], kind: &str) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    let (recorder_path, library_path) =
        (folder.join(RECORDER), folder.join(format!("{LIBRARY_PREFIX}{kind}.so")));
    let text = [recorder_path.as_os_str().as_bytes(), b"\0", kind.as_bytes(), b"\0"].concat();
    let mark = memchr::memmem::find(TRACER, &RECORDER_MARK).filter(|_| text.len() <= RECORDER_ROOM);
    let mut library = TRACER.to_vec();
    library[mark.ok_or(io::ErrorKind::InvalidFilename)?..][..text.len()].copy_from_slice(&text);
    for (path, contents) in [(&recorder_path, recorder), (&library_path, &library)] {
        // A crash of the machine can leave a file of the right length and the wrong contents.
        if !std::fs::read(path).is_ok_and(|found| found == contents) {
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(contents)?;
            file.as_file().set_permissions(Permissions::from_mode(0o755))?;
            file.into_temp_path().persist(path)?;
        }
    }
    drop(InUse::mark(&library_path));
    Ok(library_path)
}
