//! The executable and libraries that a process has loaded, and their files.

use crate::options::{Error, Options, Step, User};
use crate::proc::{Backing, Mapping};
use crate::ranges::Ranges;
use crate::{LoadedModule, paths};
use costscope_binary::{BinaryFile, Elf, Image, Role};
use costscope_model::{Bias, Caveat, CaveatKind, naming};
use costscope_retain::{Memory, Module};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as Le, elf};
use rustc_hash::{FxHashMap, FxHashSet};
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

const PAGE: u64 = 4096;
const MAX_MODULES: usize = 10_000;

/// What the first page of a module says.
struct Header {
    page: Vec<u8>,
    build_id: Vec<u8>,
    first_address: u64,
    /// The last address that has writable data from the file.
    last_data: Option<u64>,
}

impl Header {
    fn parse(page: Vec<u8>) -> Option<Self> {
        let header = elf::FileHeader64::<Le>::parse(&*page)
            .ok()
            .filter(|it| it.e_machine(Le) == elf::EM_X86_64)?;
        let segments = header.program_headers(Le, &*page).ok()?;
        let mut notes = segments
            .iter()
            .filter_map(|it| it.notes(Le, &*page).ok()?)
            .flatten()
            .map_while(Result::ok);
        let id = notes
            .find(|it| it.name() == elf::ELF_NOTE_GNU && it.n_type(Le) == elf::NT_GNU_BUILD_ID);
        let mut loaded = segments.iter().filter(|it| it.p_type(Le) == elf::PT_LOAD);
        let is_data = |it: &&elf::ProgramHeader64<Le>| {
            it.p_flags(Le).contains(elf::PF_W) && it.p_filesz(Le) > 0
        };
        let last_data = loaded
            .clone()
            .rfind(is_data)
            .map(|it| it.p_vaddr(Le).wrapping_add(it.p_filesz(Le) - 1));
        let (build_id, first_address) = (
            id.map_or(Vec::new(), |it| it.desc().into()),
            loaded.next()?.p_vaddr(Le) & !(PAGE - 1),
        );
        Some(Self { page, build_id, first_address, last_data })
    }

    fn in_memory(memory: &dyn Memory, address: u64) -> Option<Self> {
        let mut page = vec![0; PAGE as usize];
        (memory.read(address, &mut page) == page.len()).then(|| Self::parse(page))?
    }

    fn in_file(file: &File) -> Option<Self> {
        let mut page = vec![0; PAGE as usize];
        std::os::unix::fs::FileExt::read_at(file, &mut page, 0).ok()?;
        Self::parse(page)
    }

    /// Files without a build id are told apart by their headers, which have the size of each segment.
    fn is_of_same_file(&self, other: &Self) -> bool {
        if self.build_id.is_empty() {
            self.page[64..] == other.page[64..]
        } else {
            self.build_id == other.build_id
        }
    }

    /// An image with no symbols, which still tells where the module's data lies.
    fn image(mut self, name: String) -> Option<Image> {
        // The offset of the table of sections, their number, and which one has their names.
        [40..48, 60..64].into_iter().for_each(|field| self.page[field].fill(0));
        let is_libc = ["libc.", "libc-", "libpthread"].iter().any(|it| name.starts_with(it));
        let image = Image::new(name, Elf::parse(self.page.leak()).ok()?, None);
        Some(if is_libc { image.with_role(Role::Libc) } else { image })
    }
}

/// The unused ends of the pages of code of the module that starts at an address, by its header alone.
pub fn code_ends(memory: &dyn Memory, start: u64) -> Vec<Range<u64>> {
    let ends = |header: Header| {
        let segments = elf::FileHeader64::<Le>::parse(&*header.page)
            .ok()?
            .program_headers(Le, &*header.page)
            .ok()?;
        let code = segments
            .iter()
            .filter(|it| it.p_type(Le) == elf::PT_LOAD && it.p_flags(Le).contains(elf::PF_X));
        let ends = code.map(|it| {
            it.p_vaddr(Le)
                .wrapping_add(it.p_memsz(Le))
                .wrapping_add(start)
                .wrapping_sub(header.first_address)
        });
        ends.map(|end| Some(end..end.checked_next_multiple_of(PAGE)?)).collect()
    };
    Header::in_memory(memory, start).and_then(ends).unwrap_or_default()
}

pub struct Modules<'a> {
    options: &'a Options,
    user: &'a dyn User,
    /// The process, if it is running.
    pid: Option<u32>,
    /// An address in the executable.
    entry: u64,
    /// The executable comes first. A module's file number is its index in `files`.
    pub loaded: Vec<LoadedModule>,
    pub files: Vec<Option<BinaryFile>>,
    known: FxHashMap<(u64, PathBuf), Module>,
    pub caveats: Vec<Caveat>,
}

fn hex(id: &[u8]) -> String {
    if id.is_empty() { "none".into() } else { id.iter().map(|it| format!("{it:02x}")).collect() }
}

/// A mapped file's path, without the kernel's mark for one that has been deleted or replaced.
pub fn path_of(mapping: &Mapping) -> Option<&Path> {
    let Backing::Path(path) = &mapping.backing else { return None };
    Some(path.to_str().and_then(|it| it.strip_suffix(" (deleted)")).map_or(path, Path::new))
}

impl<'a> Modules<'a> {
    pub fn new(options: &'a Options, user: &'a dyn User, pid: Option<u32>, entry: u64) -> Self {
        let (loaded, files, known, caveats) = Default::default();
        Self { options, user, pid, entry, loaded, files, known, caveats }
    }

    fn root(&self) -> Option<PathBuf> {
        self.options.sysroot.clone().or_else(|| paths::other_root(self.pid?))
    }

    /// The places where a mapped file may be, best first.
    fn places(&self, path: &Path, mapping: &Mapping, is_executable: bool) -> Vec<PathBuf> {
        if let Some(given) = self.options.executable.as_ref().filter(|_| is_executable) {
            return vec![given.clone()];
        }
        let mut places = Vec::from_iter(self.root().map(|root| paths::inside(&root, path)));
        places.push(path.into());
        // These lead to the file even if it has been replaced. The last needs root.
        if let Some(pid) = self.pid {
            places.extend(is_executable.then(|| format!("/proc/{pid}/exe").into()));
            places.push(
                format!("/proc/{pid}/map_files/{:x}-{:x}", mapping.range.start, mapping.range.end)
                    .into(),
            );
        }
        places
    }

    /// The file that is mapped, with its header, or else what is wrong.
    fn find(
        &self,
        path: &Path,
        places: Vec<PathBuf>,
        seen: Option<&Header>,
    ) -> Result<(PathBuf, File, Header), String> {
        let mut wrong = None;
        // Opening a pipe or a device could wait for ever.
        for place in places.into_iter().filter(|it| it.is_file()) {
            let Some((header, file)) =
                File::open(&place).ok().and_then(|it| Some((Header::in_file(&it)?, it)))
            else {
                wrong.get_or_insert(format!(
                    "{} cannot be read as a program or library",
                    place.display()
                ));
                continue;
            };
            let Some(seen) = seen.filter(|it| !it.is_of_same_file(&header)) else {
                return Ok((place, file, header));
            };
            let [found, wanted] = [&header, seen].map(|it| hex(&it.build_id));
            wrong.get_or_insert(format!(
                "{} is another build than the process had (build id {found}, not {wanted})",
                place.display()
            ));
        }
        Err(wrong.unwrap_or_else(|| {
            format!(
                "{} is missing",
                self.options
                    .executable
                    .as_deref()
                    .filter(|it| !it.exists())
                    .unwrap_or(path)
                    .display()
            )
        }))
    }

    fn add(&mut self, image: Image, file: Option<BinaryFile>, bias: u64) -> Module {
        self.files.push(file);
        Module {
            file: self.files.len() as u32 - 1,
            image: Rc::new(image),
            bias: Bias(bias),
            is_ours: false,
        }
    }

    /// Gives nothing for a file that is no module, or is only mapped as data.
    fn open(
        &mut self,
        memory: &dyn Memory,
        all: &[Mapping],
        mapping: &Mapping,
        is_executable: bool,
    ) -> Result<Option<Module>, Error> {
        let (start, Some(path)) = (mapping.range.start, path_of(mapping)) else { return Ok(None) };
        let seen = Header::in_memory(memory, start);
        let is_loaded = |header: &Header| {
            let data = header
                .last_data
                .map(|it| it.wrapping_add(start).wrapping_sub(header.first_address));
            let holder = data.and_then(|at| {
                all.get(all.partition_point(|it| it.range.end <= at))
                    .filter(|it| it.range.contains(&at))
            });
            is_executable
                || holder.is_some_and(|it| it.backing == mapping.backing && it.range.start > start)
        };
        if seen.as_ref().map_or(memory.word(start).is_some() && !is_executable, |it| !is_loaded(it))
        {
            return Ok(None);
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        match (self.find(path, self.places(path, mapping, is_executable), seen.as_ref()), seen) {
            (Ok((place, file, header)), seen) if is_loaded(&header) => {
                let data = costscope_binary::map(&file)?;
                let name =
                    Elf::parse(&data).ok().and_then(|it| it.soname()).map_or(name, String::from);
                self.user.progress(Step::Reading(&name));
                if seen.is_none() {
                    self.caveats.push(CaveatKind::StaleSource.says("The core has no build ids, so nothing shows that the files here are those that the process had."));
                }
                let directories = paths::debug_directories(
                    &self.options.debug_directories,
                    self.root().as_deref(),
                    path,
                );
                let place = if place.starts_with("/proc") { path.into() } else { place };
                let (file, bias) = (
                    BinaryFile::new(name.clone(), place, file, &directories)?,
                    start.wrapping_sub(header.first_address),
                );
                Ok(file
                    .image()
                    .or_else(|| header.image(name))
                    .map(|image| self.add(image, Some(file), bias)))
            }
            (Err(why), _) if is_executable => Err(Error::Executable(why)),
            (Err(why), Some(seen)) => {
                self.caveats.push(CaveatKind::StaleSource.says(format!("{why}, so its variables and functions have no names. Give the right file with --sysroot.")));
                let bias = start.wrapping_sub(seen.first_address);
                Ok(seen.image(name).map(|image| self.add(image, None, bias)))
            }
            _ => Ok(None),
        }
    }

    /// The kernel's own library, in which a thread may be reading the clock.
    fn open_vdso(&mut self, memory: &dyn Memory, mapping: &Mapping) -> Option<Module> {
        let mut bytes = vec![0; (mapping.range.end - mapping.range.start).min(16 * PAGE) as usize];
        memory.read(mapping.range.start, &mut bytes);
        let image = Image::new("linux-vdso.so.1".into(), Elf::parse(bytes.leak()).ok()?, None);
        Some(self.add(image, None, mapping.range.start))
    }

    /// Lists the modules that are mapped now. Those of an earlier call are not read again.
    pub fn load(&mut self, memory: &dyn Memory, mappings: &[Mapping]) -> Result<(), Error> {
        let holder = mappings.iter().position(|it| it.range.contains(&self.entry));
        let same = holder.into_iter().flat_map(|last| {
            mappings[..=last]
                .iter()
                .rev()
                .take_while(move |it| it.backing == mappings[last].backing)
        });
        let executable = same
            .filter(|it| it.offset == 0)
            .last()
            .ok_or(Error::Executable("is not among its mappings".into()))?;
        let mut modules: Vec<Module> = Vec::new();
        for mapping in
            [executable].into_iter().chain(mappings).filter(|it| it.offset == 0 && !it.is_shared)
        {
            let start = costscope_model::ProcessAddr(mapping.range.start);
            if modules.len() >= MAX_MODULES
                || modules
                    .first()
                    .into_iter()
                    .chain(modules.last())
                    .any(|it| it.own_address(start).is_some())
            {
                continue;
            }
            let key = (start.0, path_of(mapping).unwrap_or(Path::new("")).to_owned());
            let module = match self.known.get(&key) {
                Some(known) => Some(known.clone()),
                None if mapping.backing == Backing::Vdso => self.open_vdso(memory, mapping),
                None => self.open(memory, mappings, mapping, modules.is_empty())?,
            };
            if modules.is_empty() && module.is_none() {
                return Err(Error::OtherProcessor);
            }
            self.known.extend(module.clone().map(|it| (key, it)));
            modules.extend(module);
        }
        let link_maps = link_maps(memory, &modules);
        let loaded = |module: Module| LoadedModule {
            link_map: link_maps.get(&module.bias.0).copied().unwrap_or(0),
            module,
            is_allocator: false,
        };
        self.loaded = modules.into_iter().map(loaded).collect();
        Ok(())
    }
}

/// The code of allocators, as far as names tell. The C library's has few, so it counts as a whole or not at all.
pub fn allocator_code(modules: &[LoadedModule], with_libc: bool) -> Ranges {
    const PREFIXES: [&str; 5] = ["arena_", "extent_", "cache_bin_", "large_", "malloc_default"];
    let of_module = |(index, module): (usize, &Module)| {
        let (image, bias) = (&module.image, module.bias.0);
        let (mark, is_library) = (image.marked_allocator(), index > 0);
        let is_allocators = |name: &str| {
            naming::is_allocator(name)
                || mark.is_some() && PREFIXES.iter().any(|it| name.starts_with(it))
        };
        let own = match image.role {
            Role::Libc if with_libc => vec![image.span.clone()],
            Role::Program if is_library && mark.is_some_and(|it| image.name.contains(it)) => {
                vec![image.span.clone()]
            }
            Role::Program if with_libc || mark.is_some() => image
                .symbols
                .iter()
                .filter(|it| is_allocators(it.name))
                .map(|it| it.start..it.start.saturating_add(it.len))
                .collect(),
            _ => Vec::new(),
        };
        own.into_iter().map(move |it| it.start.wrapping_add(bias)..it.end.wrapping_add(bias))
    };
    modules.iter().map(|it| &it.module).enumerate().flat_map(of_module).collect()
}

/// The loader's record of each module, by the module's bias.
fn link_maps(memory: &dyn Memory, modules: &[Module]) -> FxHashMap<u64, u64> {
    let loaders = modules.iter().filter(|it| it.image.role == Role::Loader);
    let list = loaders.into_iter().find_map(|it| {
        Some(
            it.image.symbols.iter().find(|it| it.name == "_r_debug")?.start.wrapping_add(it.bias.0),
        )
    });
    let (first, mut seen) =
        (list.and_then(|it| memory.word(it.wrapping_add(8))), FxHashSet::default());
    let records =
        std::iter::successors(first, |it| memory.word(it.wrapping_add(24))).take(MAX_MODULES);
    records
        .take_while(|&it| seen.insert(it))
        .filter_map(|it| Some((memory.word(it)?, it)))
        .collect()
}
