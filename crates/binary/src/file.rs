//! An executable or library on disk, with the separate files that hold its debug info.

use crate::{DebugFile, DebugInfo, Elf, Image, Role, Symboliser, map};
use memmap2::Mmap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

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
}

impl BinaryFile {
    pub fn new(
        name: String,
        path: PathBuf,
        file: File,
        debug_directories: &[PathBuf],
    ) -> io::Result<Self> {
        let identity = Identity::of(&file.metadata()?);
        Ok(Self { name, path, identity, file, debug_directories: debug_directories.into() })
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

    /// The separate file with the symbols and DWARF that `elf`, which is this file, lacks.
    pub fn debug_file(&self, elf: &Elf) -> Option<DebugFile> {
        DebugFile::find(elf, &self.path, &self.debug_directories)
    }

    /// The file that has this one's DWARF: itself, or a separate one.
    pub(crate) fn dwarf_holder(&self) -> Option<DebugFile> {
        let data = self.map().ok()?;
        let elf = Elf::parse(&data).ok()?;
        let separate = (!elf.has_dwarf()).then(|| self.debug_file(&elf));
        separate.unwrap_or(Some(DebugFile { path: self.path.clone(), data }))
    }

    pub fn symboliser(&self) -> Option<Symboliser> {
        Symboliser::open(self.dwarf_holder()?, &self.path, &self.debug_directories)
    }

    pub fn image(&self) -> Option<Image> {
        let data = self.map().ok()?;
        let separate = self.debug_file(&Elf::parse(&data).ok()?);
        let mut image = Image::open(self.name.clone(), data, separate)?;
        // The C library's DWARF takes long to read, and its few blocks are named well by symbols.
        if image.role == Role::Program {
            let open = |holder| DebugInfo::open(holder, &self.path, &self.debug_directories);
            image.debug = self.dwarf_holder().and_then(open);
        }
        Some(image)
    }
}
