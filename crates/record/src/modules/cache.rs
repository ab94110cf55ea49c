//! The analyses of large files, kept in the user's cache folder from one recording to the next.
//!
//! An entry is a checksum and a payload, in a file named by its key. It is put in place by a rename,
//! so recordings that run at once need no lock. Any failure only means that the work is done again.

use crate::start::cache_folder;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fs::{DirBuilder, File};
use std::hash::Hash;
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use twox_hash::XxHash3_128;

const MAX_BYTES: u64 = 512 << 20;

/// A hash of all that an entry depends on.
#[derive(Clone, Copy)]
pub struct Key(u128);

impl Key {
    pub fn new<'a>(settings: impl Hash, contents: impl Iterator<Item = &'a [u8]>) -> Self {
        let (mut hasher, mut short) = (XxHash3_128::new(), std::hash::DefaultHasher::new());
        settings.hash(&mut short);
        hasher.write(&std::hash::Hasher::finish(&short).to_le_bytes());
        contents.for_each(|bytes| hasher.write(bytes));
        Self(hasher.finish_128())
    }

    /// The checksum depends on the key, so an entry under a wrong name counts as damaged.
    fn checksum(self, payload: &[u8]) -> [u8; 16] {
        (XxHash3_128::oneshot(payload) ^ self.0).to_le_bytes()
    }
}

pub struct Cache {
    folder: PathBuf,
    max_bytes: u64,
}

impl Cache {
    /// The user's cache, unless no folder is safe to keep it in.
    pub fn of_user() -> Option<Self> {
        let open = |home: PathBuf| Self::open(cache_folder::claim(&home)?.join("plans"), MAX_BYTES);
        cache_folder::candidates().find_map(|home| open(home).ok())
    }

    fn open(folder: PathBuf, max_bytes: u64) -> io::Result<Self> {
        const OTHERS: u32 = 0o077;
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let metadata = folder.symlink_metadata()?;
        if metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & OTHERS != 0 {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(Self { folder, max_bytes })
    }

    fn path(&self, key: Key) -> PathBuf {
        self.folder.join(format!("{:032x}", key.0))
    }

    /// The value that is kept under `key`, which `make` makes if there is none or it is damaged.
    pub fn get_or_make<T: Serialize + DeserializeOwned>(
        &self,
        key: Key,
        make: impl FnOnce() -> T,
    ) -> T {
        self.load(key).unwrap_or_else(|| {
            let value = make();
            let _ = self.store(key, &value);
            value
        })
    }

    fn load<T: DeserializeOwned>(&self, key: Key) -> Option<T> {
        let path = self.path(key);
        path.metadata().ok().filter(|it| it.is_file() && it.len() <= self.max_bytes)?;
        let entry = std::fs::read(&path).ok()?;
        let (_, payload) = entry.split_first_chunk().filter(|it| *it.0 == key.checksum(it.1))?;
        let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
        postcard::from_bytes(payload).ok()
    }

    fn store(&self, key: Key, value: &impl Serialize) -> io::Result<()> {
        let payload = postcard::to_stdvec(value).map_err(io::Error::other)?;
        let checksum = key.checksum(&payload);
        let room = self.max_bytes.checked_sub((checksum.len() + payload.len()) as u64);
        remove_oldest(&self.folder, room.ok_or(io::ErrorKind::FileTooLarge)?)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&checksum)?;
        file.write_all(&payload)?;
        Ok(file.into_temp_path().persist(self.path(key))?)
    }
}

/// Removes the files that were used longest ago, until the rest take at most `room` bytes.
fn remove_oldest(folder: &Path, room: u64) -> io::Result<()> {
    let described = |entry: std::fs::DirEntry| {
        let metadata = entry.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len(), entry.path()))
    };
    let mut files: Vec<_> = folder.read_dir()?.flatten().filter_map(described).collect();
    files.sort_unstable();
    let mut kept = 0;
    for (_, len, path) in files.into_iter().rev() {
        kept += len;
        if kept > room {
            let _ = std::fs::remove_file(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::PermissionsExt;
    use std::time::Duration;

    fn key(contents: &str) -> Key {
        Key::new((), [contents.as_bytes()].into_iter())
    }

    fn cache(max_bytes: u64) -> (tempfile::TempDir, Cache) {
        let home = tempfile::tempdir().unwrap();
        let cache = Cache::open(home.path().join("plans"), max_bytes).unwrap();
        (home, cache)
    }

    #[test]
    fn a_value_is_made_once_for_each_key() {
        let (_home, cache) = cache(1000);
        let with_setting = Key::new(1, [&b"a"[..]].into_iter());
        let keys = [key("a"), key("b"), with_setting, key("a")];
        let got: Vec<u32> =
            keys.into_iter().zip(1..).map(|(key, n)| cache.get_or_make(key, || n)).collect();
        assert_eq!(got, [1, 2, 3, 1]);
    }

    #[test]
    fn a_damaged_entry_is_made_again() {
        let (_home, cache) = cache(1000);
        let path = cache.path(key("a"));
        cache.get_or_make(key("b"), || 7u32);
        cache.get_or_make(key("a"), || 1u32);
        let whole = std::fs::read(&path).unwrap();
        let flipped = (0..whole.len()).map(|at| {
            let mut entry = whole.clone();
            entry[at] ^= 4;
            entry
        });
        let cut = (0..whole.len()).map(|len| whole[..len].to_vec());
        for damaged in flipped.chain(cut).chain([std::fs::read(cache.path(key("b"))).unwrap()]) {
            std::fs::write(&path, damaged).unwrap();
            assert_eq!(cache.get_or_make(key("a"), || 2u32), 2);
            assert_eq!(cache.load(key("a")), Some(2u32));
        }
    }

    #[test]
    fn the_entry_that_was_used_longest_ago_makes_room() {
        let (_home, cache) = cache(250);
        let value = || vec![0u8; 100];
        for (name, age) in [("old but used", 20), ("unused", 10)] {
            cache.get_or_make(key(name), value);
            let then = SystemTime::now() - Duration::from_secs(age);
            File::open(cache.path(key(name))).unwrap().set_modified(then).unwrap();
        }
        cache.get_or_make(key("old but used"), value);
        cache.get_or_make(key("new"), value);
        cache.get_or_make(key("too large"), || vec![0u8; 300]);
        let is_kept =
            ["old but used", "unused", "new", "too large"].map(|it| cache.path(key(it)).exists());
        assert_eq!(is_kept, [true, false, true, false]);
    }

    #[test]
    fn a_folder_that_others_can_enter_is_not_used() {
        let (_home, cache) = cache(1000);
        std::fs::set_permissions(&cache.folder, PermissionsExt::from_mode(0o750)).unwrap();
        assert!(Cache::open(cache.folder, 1000).is_err());
    }
}
