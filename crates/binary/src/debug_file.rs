//! Finding the separate file that holds a stripped file's symbols and DWARF.

use crate::{Elf, map};
use memmap2::Mmap;
use object::Object;
use std::fs::File;
use std::path::{Path, PathBuf};

const SYSTEM_DIRECTORY: &str = "/usr/lib/debug";

pub struct DebugFile {
    pub path: PathBuf,
    pub data: Mmap,
}

impl DebugFile {
    /// Looks by build id and by debug link, as gdb does, first in `directories`.
    pub fn find(elf: &Elf, path: &Path, directories: &[PathBuf]) -> Option<Self> {
        if elf.has_dwarf() && elf.has_symbol_table() {
            return None;
        }
        let link = elf.debug_link();
        let mut candidates = by_build_id(elf.build_id(), directories);
        let linked_name = link.and_then(|(name, _)| str::from_utf8(name).ok());
        if let Some((name, home)) = linked_name.zip(path.parent()) {
            let mirrored = Path::new(SYSTEM_DIRECTORY).join(home.strip_prefix("/").unwrap_or(home));
            let places =
                directories.iter().cloned().chain([home.into(), home.join(".debug"), mirrored]);
            candidates
                .extend(places.map(|place| place.join(name)).filter(|candidate| candidate != path));
        }
        Self::first_of(candidates, |data, found| match elf.build_id() {
            [] => link.is_some_and(|(_, checksum)| checksum == crc32fast::hash(data)),
            id => id == found.build_id(),
        })
    }

    /// The file with this build id and with DWARF or, failing that, with symbols. It may be at `path`,
    /// in the usual places, or directly in one of `directories`.
    pub(crate) fn with_build_id(id: &[u8], path: &Path, directories: &[PathBuf]) -> Option<Self> {
        let listed =
            directories.iter().flat_map(|it| it.read_dir().into_iter().flatten().flatten());
        let mut candidates = by_build_id(id, directories);
        candidates.extend(listed.map(|entry| entry.path()).chain([path.into()]));
        let with = |has: fn(&Elf) -> bool| {
            Self::first_of(candidates.clone(), |_, it| it.build_id() == id && has(it))
        };
        with(|it| it.has_dwarf()).or_else(|| with(|it| it.has_symbol_table()))
    }

    /// The file that `dwz` moved shared DWARF into.
    pub(crate) fn supplement(elf: &Elf, path: &Path, directories: &[PathBuf]) -> Option<Self> {
        let (name, id) = elf.file.gnu_debugaltlink().ok()??;
        let mut candidates = by_build_id(id, directories);
        candidates.push(path.parent()?.join(str::from_utf8(name).ok()?));
        Self::first_of(candidates, |_, found| found.build_id() == id)
    }

    pub(crate) fn first_of(
        candidates: Vec<PathBuf>,
        fits: impl Fn(&[u8], &Elf) -> bool,
    ) -> Option<Self> {
        // Opening a pipe or a device could wait for ever.
        candidates.into_iter().filter(|path| path.is_file()).find_map(|path| {
            let data = map(&File::open(&path).ok()?).ok()?;
            fits(&data, &Elf::parse(&data).ok()?).then_some(Self { path, data })
        })
    }
}

fn by_build_id(id: &[u8], directories: &[PathBuf]) -> Vec<PathBuf> {
    let Some((first, rest)) = id.split_first() else { return Vec::new() };
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    let roots = directories.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_DIRECTORY)]);
    roots.map(|root| root.join(format!(".build-id/{first:02x}/{rest}.debug"))).collect()
}
