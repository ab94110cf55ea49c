//! Loading a file's DWARF, wherever its parts lie.

use crate::{DebugFile, Elf};
use gimli::{Dwarf, DwarfPackage, DwoId, EndianSlice, LittleEndian, SectionId};
use memmap2::Mmap;
use object::{Object, ObjectSection};
use std::borrow::Cow;
use std::path::{Path, PathBuf};

/// Debug sections are read for as long as the recording lasts, so they are never freed.
pub(crate) type Bytes = EndianSlice<'static, LittleEndian>;

/// Where the units of a build with split DWARF are.
pub(crate) struct SplitUnits {
    package: Option<DwarfPackage<Bytes>>,
    /// Where else to look for `.dwo` files.
    directories: Vec<PathBuf>,
    with_locations: bool,
}

pub(crate) fn keep(data: Mmap) -> Option<Elf<'static>> {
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

fn load(
    elf: &Elf<'static>,
    with_locations: bool,
    name: impl Fn(SectionId) -> Option<&'static str>,
) -> Option<Dwarf<Bytes>> {
    let is_wanted =
        |id| with_locations || !matches!(id, SectionId::DebugLoc | SectionId::DebugLocLists);
    Dwarf::load(|id| section(elf, name(id).filter(|_| is_wanted(id)))).ok()
}

/// Reads the DWARF in `holder`, which is the file at `path` or its separate debug file. Location
/// lists are large, and say nothing about functions.
pub(crate) fn open(
    holder: DebugFile,
    path: &Path,
    directories: &[PathBuf],
    with_locations: bool,
) -> Option<(Dwarf<Bytes>, SplitUnits)> {
    let elf = keep(holder.data).filter(Elf::has_dwarf)?;
    let mut dwarf = load(&elf, with_locations, |id| Some(id.name()))?;
    if let Some(supplement) =
        DebugFile::supplement(&elf, &holder.path, directories).and_then(|file| keep(file.data))
    {
        dwarf.set_sup(load(&supplement, with_locations, |id| Some(id.name()))?);
    }
    let directories: Vec<_> =
        directories.iter().cloned().chain(path.parent().map(Path::to_owned)).collect();
    let mut package_name = path.file_name()?.to_owned();
    package_name.push(".dwp");
    let packages = directories.iter().map(|directory| directory.join(&package_name)).collect();
    let package = DebugFile::first_of(packages, |_, _| true)
        .and_then(|file| keep(file.data))
        .and_then(|elf| {
            let empty = EndianSlice::new(&[], LittleEndian);
            DwarfPackage::load(|id| section(&elf, id.dwo_name()), empty).ok()
        });
    Some((dwarf, SplitUnits { package, directories, with_locations }))
}

impl SplitUnits {
    /// `name` is the `.dwo` file's, and `built_in` the folder that the compiler ran in.
    pub fn find(
        &self,
        id: DwoId,
        parent: &Dwarf<Bytes>,
        name: Option<Bytes>,
        built_in: Option<Bytes>,
    ) -> Option<Dwarf<Bytes>> {
        if let Some(unit) = self.package.as_ref().and_then(|all| all.find_cu(id, parent).ok()?) {
            return Some(unit);
        }
        let name = PathBuf::from(&*name?.to_string_lossy());
        let built = Path::new(&*built_in.map(|path| path.to_string_lossy()).unwrap_or_default())
            .join(&name);
        let moved =
            self.directories.iter().filter_map(|directory| Some(directory.join(name.file_name()?)));
        [built].into_iter().chain(moved).find_map(|path| {
            let elf = keep(DebugFile::first_of(vec![path], |_, _| true)?.data)?;
            let mut dwarf = load(&elf, self.with_locations, |id| id.dwo_name())?;
            let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
            dwarf.make_dwo(parent);
            (unit.dwo_id == Some(id)).then_some(dwarf)
        })
    }
}
