//! Where DWARF says that a function is defined.

use crate::{DebugFile, Elf};
use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{AttributeValue, Dwarf, DwarfPackage, EndianSlice, LittleEndian, UnitOffset, UnitRef};
use memmap2::Mmap;
use object::{Object, ObjectSection};
use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Debug sections are read for as long as the recording lasts, so they are never freed.
type Bytes = EndianSlice<'static, LittleEndian>;

#[derive(Debug, PartialEq)]
pub struct Position {
    /// The symbol, as DWARF has it.
    pub symbol: Option<String>,
    /// Where the compiler ran. `file` is relative to it if it lies below.
    pub directory: String,
    pub file: String,
    pub line: u32,
}

pub struct Sources {
    context: Context<Bytes>,
    package: Option<DwarfPackage<Bytes>>,
    /// Where else to look for `.dwo` files.
    directories: Vec<PathBuf>,
}

fn keep(data: Mmap) -> Option<Elf<'static>> {
    Elf::parse(Box::leak(Box::new(data))).ok()
}

fn section(elf: &Elf<'static>, name: Option<&str>) -> gimli::Result<Bytes> {
    let data = match name.and_then(|name| elf.file.section_by_name(name)?.uncompressed_data().ok())
    {
        Some(Cow::Borrowed(data)) => data,
        Some(Cow::Owned(data)) => data.leak(),
        None => &[],
    };
    Ok(EndianSlice::new(data, LittleEndian))
}

/// Location lists are large, and say nothing about functions.
fn load(
    elf: &Elf<'static>,
    name: impl Fn(gimli::SectionId) -> Option<&'static str>,
) -> Option<Dwarf<Bytes>> {
    use gimli::SectionId::{DebugLoc, DebugLocLists};
    Dwarf::load(|id| section(elf, name(id).filter(|_| !matches!(id, DebugLoc | DebugLocLists))))
        .ok()
}

impl Sources {
    /// Reads the DWARF in `holder`, which is the file at `path` or its separate debug file.
    pub fn open(holder: DebugFile, path: &Path, directories: &[PathBuf]) -> Option<Self> {
        let elf = keep(holder.data).filter(Elf::has_dwarf)?;
        let mut dwarf = load(&elf, |id| Some(id.name()))?;
        if let Some(supplement) =
            DebugFile::supplement(&elf, &holder.path, directories).and_then(|file| keep(file.data))
        {
            dwarf.set_sup(load(&supplement, |id| Some(id.name()))?);
        }
        let directories: Vec<_> =
            directories.iter().cloned().chain(path.parent().map(Path::to_owned)).collect();
        let mut package_name = path.file_name()?.to_owned();
        package_name.push(".dwp");
        let packages = directories.iter().map(|directory| directory.join(&package_name)).collect();
        let package = DebugFile::first_of(packages, |_, _| true)
            .and_then(|file| keep(file.data))
            .and_then(|elf| {
                DwarfPackage::load(
                    |id| section(&elf, id.dwo_name()),
                    EndianSlice::new(&[], LittleEndian),
                )
                .ok()
            });
        Some(Self { context: Context::from_dwarf(dwarf).ok()?, package, directories })
    }

    fn finish<L: LookupContinuation<Buf = Bytes>>(&self, mut lookup: LookupResult<L>) -> L::Output {
        loop {
            match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.split_unit(&load).map(Arc::new));
                }
            }
        }
    }

    fn split_unit(&self, wanted: &SplitDwarfLoad<Bytes>) -> Option<Dwarf<Bytes>> {
        if let Some(unit) = self
            .package
            .as_ref()
            .and_then(|package| package.find_cu(wanted.dwo_id, &wanted.parent).ok()?)
        {
            return Some(unit);
        }
        let name = PathBuf::from(&*wanted.path?.to_string_lossy());
        let built =
            Path::new(&*wanted.comp_dir.map(|path| path.to_string_lossy()).unwrap_or_default())
                .join(&name);
        let moved =
            self.directories.iter().filter_map(|directory| Some(directory.join(name.file_name()?)));
        [built].into_iter().chain(moved).find_map(|path| {
            let elf = keep(DebugFile::first_of(vec![path], |_, _| true)?.data)?;
            let mut dwarf = load(&elf, |id| id.dwo_name())?;
            let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
            dwarf.make_dwo(&wanted.parent);
            (unit.dwo_id == Some(wanted.dwo_id)).then_some(dwarf)
        })
    }

    /// The definition of the function that starts at `address`.
    pub fn function(&self, address: u64) -> Option<Position> {
        let unit = self.finish(self.context.find_dwarf_and_unit(address))?;
        let mut frames = self.finish(self.context.find_frames(address)).ok()?;
        // The first instruction may belong to an inlined callee. The function itself comes last.
        let outermost = std::iter::from_fn(|| frames.next().ok()?).last()?;
        let (file, line) =
            outermost.dw_die_offset.and_then(|entry| declaration(unit, entry)).or_else(|| {
                let location = outermost.location.as_ref()?;
                Some((location.file?.into(), location.line?))
            })?;
        let directory =
            unit.comp_dir.map(|path| path.to_string_lossy().into_owned()).unwrap_or_default();
        let file: PathBuf = file.strip_prefix(&directory).unwrap_or(&file).components().collect();
        let symbol =
            outermost.function.map(|function| function.name.to_string_lossy().into_owned());
        Some(Position { symbol, directory, file: file.to_string_lossy().into_owned(), line })
    }
}

/// A definition's file and line. It leaves out those that it shares with the declaration that it refers to.
fn declaration(unit: UnitRef<Bytes>, definition: UnitOffset) -> Option<(PathBuf, u32)> {
    const LONGEST_CHAIN: usize = 8;
    let chain = std::iter::successors(unit.entry(definition).ok(), |entry| {
        match entry
            .attr_value(gimli::DW_AT_abstract_origin)
            .or_else(|| entry.attr_value(gimli::DW_AT_specification))?
        {
            AttributeValue::UnitRef(offset) => unit.entry(offset).ok(),
            _ => None,
        }
    });
    let entries: Vec<_> = chain.take(LONGEST_CHAIN).collect();
    let attribute = |name| entries.iter().find_map(|entry| entry.attr_value(name));
    let line = attribute(gimli::DW_AT_decl_line)?.udata_value()?;
    let AttributeValue::FileIndex(index) = attribute(gimli::DW_AT_decl_file)? else { return None };
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let text =
        |value| unit.attr_string(value).ok().map(|text| PathBuf::from(&*text.to_string_lossy()));
    let directory = file.directory(header).and_then(text).unwrap_or_default();
    Some((directory.join(text(file.path_name())?), line.try_into().ok()?))
}
