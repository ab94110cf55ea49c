//! Opens each file of code once, as soon as a process maps it.

use costscope_binary::{BinaryFile, Elf, map};
use costscope_inspect::{NEVER, ProcessMemory, paths, proc};
use costscope_retain::Memory;
use rustc_hash::FxHashMap;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub const VDSO: &str = "[vdso]";

/// Code in a process: its addresses and, unless it was generated, its file and the offset there.
#[derive(Clone)]
pub struct Mapped {
    pub range: Range<u64>,
    pub file: Option<(Arc<BinaryFile>, u64)>,
}

#[derive(Default)]
pub struct Files {
    debug_directories: Vec<PathBuf>,
    known: FxHashMap<(PathBuf, u64), Option<Arc<BinaryFile>>>,
}

/// The kernel's own library is the same in each process.
fn vdso() -> Option<File> {
    let range = proc::mappings("self")
        .ok()?
        .into_iter()
        .find(|it| it.backing == proc::Backing::Vdso)?
        .range;
    let mut bytes = vec![0; (range.end - range.start) as usize];
    ProcessMemory::open(std::process::id(), &NEVER).ok()?.read(range.start, &mut bytes);
    let mut file =
        File::from(rustix::fs::memfd_create("vdso", rustix::fs::MemfdFlags::CLOEXEC).ok()?);
    file.write_all(&bytes).ok().map(|()| file)
}

/// The file that a process has mapped in a range, even if another has since taken its path.
pub fn open_mapped(
    pid: u32,
    range: &Range<u64>,
    (path, inode): (&Path, u64),
    debug_directories: &[PathBuf],
) -> Option<BinaryFile> {
    let replaced = path.to_str().and_then(|it| it.strip_suffix(" (deleted)")).map(Path::new);
    let (path, usual) = (replaced.unwrap_or(path), paths::reach(pid, replaced.unwrap_or(path)));
    let places = [
        usual.clone(),
        format!("/proc/{pid}/exe").into(),
        format!("/proc/{pid}/map_files/{:x}-{:x}", range.start, range.end).into(),
    ];
    let exact = places
        .into_iter()
        .find(|it| it.metadata().is_ok_and(|it| it.is_file() && it.ino() == inode));
    // A file system in layers may show another number than the mapping has.
    let file = match exact.or(Some(usual).filter(|it| replaced.is_none() && it.is_file())) {
        _ if path == Path::new(VDSO) => vdso()?,
        place => File::open(place?).ok()?,
    };
    let own_name = Elf::parse(&map(&file).ok()?).ok()?.soname().map(String::from);
    let name = own_name.or(Some(path.file_name()?.to_string_lossy().into_owned()))?;
    let directories =
        paths::debug_directories(debug_directories, paths::other_root(pid).as_deref(), path);
    BinaryFile::new(name, path.into(), file, &directories).ok()
}

impl Files {
    pub fn new(debug_directories: Vec<PathBuf>) -> Self {
        Self { debug_directories, known: FxHashMap::default() }
    }

    pub fn mapped(
        &mut self,
        pid: u32,
        range: Range<u64>,
        (path, inode): (&Path, u64),
        offset: u64,
    ) -> Mapped {
        let key = (path.to_owned(), inode);
        if !self.known.contains_key(&key) {
            self.known.insert(
                key.clone(),
                open_mapped(pid, &range, (path, inode), &self.debug_directories).map(Arc::new),
            );
        }
        Mapped { range, file: self.known[&key].clone().map(|it| (it, offset)) }
    }

    /// The code among some of a process's mappings.
    pub fn already_mapped<'a>(
        &mut self,
        pid: u32,
        mappings: impl Iterator<Item = &'a proc::Mapping>,
    ) -> Vec<Mapped> {
        let mapped = |mapping: &proc::Mapping| {
            let path = match &mapping.backing {
                proc::Backing::Path(path) => path,
                proc::Backing::Vdso => Path::new(VDSO),
                _ => Path::new(""),
            };
            self.mapped(pid, mapping.range.clone(), (path, mapping.inode), mapping.offset)
        };
        mappings.filter(|it| it.is_code).map(mapped).collect()
    }
}
