//! Finding the separate file that holds a stripped file's symbols and DWARF.

use crate::debuginfod::{self, hex};
use crate::{Elf, map};
use gimli::{EndianSlice, LittleEndian, Reader};
use memmap2::{Mmap, MmapMut};
use object::{Object, ObjectSection};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const SYSTEM_DIRECTORY: &str = "/usr/lib/debug";

pub struct DebugFile {
    pub path: PathBuf,
    pub data: Mmap,
    /// When the open file was written. Its path may be gone, or lead to a newer build by now.
    pub(crate) built: Option<SystemTime>,
}

impl DebugFile {
    pub fn of(path: PathBuf, file: &File) -> Option<Self> {
        let built = file.metadata().and_then(|it| it.modified()).ok();
        Some(Self { path, data: map(file).ok()?, built })
    }

    /// The folders that may have the debug file of the binary at `path`, by its link or by its build id.
    pub fn usual_directories(path: &Path) -> impl Iterator<Item = PathBuf> {
        let home = path.parent().unwrap_or(path);
        let mirrored = Path::new(SYSTEM_DIRECTORY).join(home.strip_prefix("/").unwrap_or(home));
        [home.into(), home.join(".debug"), mirrored, SYSTEM_DIRECTORY.into()].into_iter()
    }

    /// Looks by build id and by debug link, as gdb does, first in `directories`.
    pub fn find(elf: &Elf, path: &Path, directories: &[PathBuf]) -> Option<Self> {
        if elf.has_dwarf() && elf.has_symbol_table() {
            return None;
        }
        let link = elf.debug_link();
        let mut candidates = by_build_id(elf.build_id(), directories);
        let linked_name = link.and_then(|(name, _)| str::from_utf8(name).ok());
        if let Some(name) = linked_name {
            let places = directories.iter().cloned().chain(Self::usual_directories(path));
            candidates
                .extend(places.map(|place| place.join(name)).filter(|candidate| candidate != path));
        }
        Self::first_of(candidates, |data, found| match elf.build_id() {
            [] => link.is_some_and(|(_, checksum)| checksum == crc32fast::hash(data)),
            id => id == found.build_id(),
        })
    }

    /// The symbols that a stripped file has packed inside it, as Fedora's do.
    pub(crate) fn packed_in(elf: &Elf, path: &Path) -> Option<Self> {
        const MAX_LEN: u64 = 512 << 20;
        let packed = elf.file.section_by_name(".gnu_debugdata")?.data().ok()?;
        let mut bytes = Vec::new();
        lzma_rust2::XzReader::new(packed, false).take(MAX_LEN).read_to_end(&mut bytes).ok()?;
        let mut data = MmapMut::map_anon(bytes.len()).ok()?;
        data.copy_from_slice(&bytes);
        Some(Self { path: path.into(), data: data.make_read_only().ok()?, built: None })
    }

    /// Asks the user's debuginfod servers, if there are any. That can take long.
    pub(crate) fn fetch(id: &[u8], path: &Path) -> Option<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        Self::first_of(vec![debuginfod::fetch(id, &name)?], |_, found| found.build_id() == id)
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
        with(|it| it.has_dwarf())
            .or_else(|| Self::fetch(id, path))
            .or_else(|| with(|it| it.has_symbol_table()))
    }

    /// The file that `dwz` moved shared DWARF into.
    pub(crate) fn supplement(elf: &Elf, path: &Path, directories: &[PathBuf]) -> Option<Self> {
        let link = elf.file.gnu_debugaltlink().ok().flatten();
        let (name, id) = link.or_else(|| supplement_link(elf))?;
        let name = Path::new(str::from_utf8(name).ok()?);
        // A relative link starts from where the file really lies, and a package's may have been unpacked anywhere.
        let homes = [path.canonicalize().ok(), Some(path.into())].into_iter().flatten();
        let mut candidates = by_build_id(id, directories);
        candidates.extend(homes.filter_map(|it| Some(it.parent()?.join(name))));
        let tails = [name.strip_prefix(SYSTEM_DIRECTORY).ok(), name.file_name().map(Path::new)];
        candidates.extend(
            tails.iter().flatten().flat_map(|tail| directories.iter().map(move |it| it.join(tail))),
        );
        let fits = |_: &[u8], found: &Elf| match link {
            Some(_) => found.build_id() == id,
            None => supplement_link(found)
                .is_some_and(|(name, checksum)| name.is_empty() && checksum == id),
        };
        Self::first_of(candidates, fits).or_else(|| {
            Self::first_of(vec![debuginfod::fetch(id, &name.file_name()?.to_string_lossy())?], fits)
        })
    }

    pub(crate) fn first_of(
        candidates: Vec<PathBuf>,
        fits: impl Fn(&[u8], &Elf) -> bool,
    ) -> Option<Self> {
        // Opening a pipe or a device could wait for ever.
        candidates.into_iter().filter(|path| path.is_file()).find_map(|path| {
            let found = Self::of(path.clone(), &File::open(path).ok()?)?;
            fits(&found.data, &Elf::parse(&found.data).ok()?).then_some(found)
        })
    }
}

/// The file name and the checksum in DWARF 5's `.debug_sup`. In the supplement itself, the name is empty.
fn supplement_link<'a>(elf: &Elf<'a>) -> Option<(&'a [u8], &'a [u8])> {
    const VERSION_AND_FLAG: usize = 3;
    let section = elf.file.section_by_name(".debug_sup")?.data().ok()?;
    let mut rest = EndianSlice::new(section.get(VERSION_AND_FLAG..)?, LittleEndian);
    let name = rest.read_null_terminated_slice().ok()?;
    let len = rest.read_uleb128().ok()?;
    Some((name.slice(), rest.slice().get(..len as usize)?))
}

fn by_build_id(id: &[u8], directories: &[PathBuf]) -> Vec<PathBuf> {
    let Some((first, rest)) = id.split_first() else { return Vec::new() };
    let roots = directories.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_DIRECTORY)]);
    let paths = roots.map(|root| root.join(format!(".build-id/{first:02x}/{}.debug", hex(rest))));
    paths.chain(debuginfod::cached(id)).collect()
}
