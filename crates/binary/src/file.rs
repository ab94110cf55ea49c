//! An executable or library on disk, with the separate files that hold its debug info.

use crate::functions::named_functions;
use crate::{DebugFile, DebugInfo, Elf, Function, Image, Role, Symboliser, map};
use memmap2::Mmap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::OnceLock;

/// Tells files apart, and a file from what it was before a rebuild.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Identity([u64; 3], [i64; 2]);

impl Identity {
    pub fn of(metadata: &Metadata) -> Self {
        Self(
            [metadata.dev(), metadata.ino(), metadata.len()],
            [metadata.mtime(), metadata.mtime_nsec()],
        )
    }
}

pub struct BinaryFile {
    /// The name that the program knows the file by.
    pub name: String,
    pub path: PathBuf,
    pub identity: Identity,
    file: File,
    /// More places to look for separate debug files.
    debug_directories: Vec<PathBuf>,
    /// The separate debug file is kept open, since it may lie in a mount namespace that ends.
    separate: OnceLock<Option<(PathBuf, File)>>,
    fetched_functions: OnceLock<Vec<Function>>,
}

impl BinaryFile {
    pub fn new(
        name: String,
        path: PathBuf,
        file: File,
        debug_directories: &[PathBuf],
    ) -> io::Result<Self> {
        let identity = Identity::of(&file.metadata()?);
        let (separate, fetched_functions) = Default::default();
        let debug_directories = debug_directories.into();
        Ok(Self { name, path, identity, file, debug_directories, separate, fetched_functions })
    }

    pub fn is_unchanged(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| Identity::of(&metadata) == self.identity)
    }

    /// The file's bytes, unless it has been written to since it was opened.
    pub fn map(&self) -> io::Result<Mmap> {
        if self.is_unchanged() { map(&self.file) } else { Err(io::Error::other("it has changed")) }
    }

    /// Looks something up in the file, if it can still be read.
    pub fn with_elf<T>(&self, look: impl FnOnce(&Elf) -> Option<T>) -> Option<T> {
        look(&Elf::parse(&self.map().ok()?).ok()?)
    }

    fn separate(&self, elf: &Elf) -> Option<DebugFile> {
        let found = self.separate.get_or_init(|| {
            let DebugFile { path, .. } = DebugFile::find(elf, &self.path, &self.debug_directories)?;
            File::open(&path).ok().map(|file| (path, file))
        });
        let (path, file) = found.as_ref()?;
        DebugFile::of(path.clone(), file)
    }

    /// The symbols and DWARF that `elf`, which is this file, lacks, as far as this machine has them.
    pub fn debug_file(&self, elf: &Elf) -> Option<DebugFile> {
        self.separate(elf).or_else(|| DebugFile::packed_in(elf, &self.path))
    }

    /// As [`Self::debug_file`], but a server may be asked.
    pub fn best_debug_file(&self, elf: &Elf) -> Option<DebugFile> {
        let fetch = || (!elf.has_dwarf()).then(|| DebugFile::fetch(elf.build_id(), &self.path))?;
        self.separate(elf).or_else(fetch).or_else(|| self.debug_file(elf))
    }

    /// The function at an address, by symbols that had to be fetched, and so were too late for the plan.
    pub fn fetched_function(&self, start: u64) -> Option<&Function> {
        let read = |elf: &Elf| {
            let is_missing = !elf.has_symbol_table() && self.separate(elf).is_none();
            let file = is_missing.then(|| DebugFile::fetch(elf.build_id(), &self.path))??;
            Some(named_functions(&Elf::parse(&file.data).ok()?))
        };
        let all = self.fetched_functions.get_or_init(|| self.with_elf(read).unwrap_or_default());
        all.get(all.binary_search_by_key(&start, |it| it.start).ok()?)
    }

    /// The file that has this one's DWARF: itself, or a separate one.
    pub(crate) fn dwarf_holder(&self) -> Option<DebugFile> {
        self.with_elf(|elf| match elf.has_dwarf() {
            true => DebugFile::of(self.path.clone(), &self.file),
            false => self.best_debug_file(elf),
        })
    }

    pub fn symboliser(&self) -> Option<Symboliser> {
        Symboliser::open(self.dwarf_holder()?, &self.path, &self.debug_directories)
    }

    pub fn image(&self) -> Option<Image> {
        let data = self.map().ok()?;
        let elf = Elf::parse(&data).ok()?;
        let is_own = Role::of(&elf) == Role::Program;
        let separate = if is_own { self.best_debug_file(&elf) } else { self.debug_file(&elf) };
        let mut image = Image::open(self.name.clone(), data, separate)?;
        // The C library's DWARF takes long to read, and its few blocks are named well by symbols.
        if is_own {
            let open = |holder| DebugInfo::open(holder, &self.path, &self.debug_directories);
            image.debug = self.dwarf_holder().and_then(open);
        }
        Some(image)
    }
}
