//! The facts about an ELF file that are not about one function.

use object::read::elf::{Dyn, ElfFile64, FileHeader, ProgramHeader};
use object::{
    LittleEndian as Le, Object, ObjectSection, ObjectSegment, ObjectSymbol, ObjectSymbolTable,
    RelocationFlags, RelocationTarget, SectionKind, elf,
};
use rustc_hash::FxHashMap;
use std::ops::Range;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not an ELF file")]
    NotElf,
    #[error("it is not an x86-64 program")]
    OtherProcessor,
    #[error("its ELF structure is damaged: {0}")]
    Damaged(#[from] object::Error),
}

/// How a program gets its libraries, which decides whether another can be preloaded.
#[derive(Debug, PartialEq)]
pub enum Linkage {
    Glibc,
    OtherLoader(String),
    Static,
}

pub struct Elf<'a> {
    pub(crate) file: ElfFile64<'a, Le>,
    /// The sections of code, without the PLT, in order of address and without overlaps.
    pub(crate) code: Vec<(u64, &'a [u8])>,
    pub(crate) plt: Vec<Range<u64>>,
}

impl<'a> Elf<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self, Error> {
        match data {
            [0x7f, b'E', b'L', b'F', 2, 1, ..] => {}
            [0x7f, b'E', b'L', b'F', ..] => return Err(Error::OtherProcessor),
            _ => return Err(Error::NotElf),
        }
        let file = ElfFile64::<Le>::parse(data)?;
        if file.elf_header().e_machine(Le) != elf::EM_X86_64 {
            return Err(Error::OtherProcessor);
        }
        // The loader ignores sections, so a program runs even if they are wrong. Only those that
        // it maps are believed, with room above for any displacement.
        let is_mapped = |start: u64, len: u64| {
            const HIGHEST: u64 = u64::MAX - (1 << 32);
            let Some(end @ ..HIGHEST) = start.checked_add(len) else { return false };
            file.segments().any(|it| it.address() <= start && end - it.address() <= it.size())
        };
        let (mut code, mut plt) = (Vec::new(), Vec::new());
        for section in file.sections().filter(|section| section.kind() == SectionKind::Text) {
            if section.name().is_ok_and(|name| name.starts_with(".plt") || name == ".iplt") {
                plt.push(section.address()..section.address().saturating_add(section.size()));
            } else if section.size() > 0 && is_mapped(section.address(), section.size()) {
                code.push((section.address(), section.data()?));
            }
        }
        code.sort_unstable_by_key(|&(address, _)| address);
        code.dedup_by(|later, first| later.0 - first.0 < first.1.len() as u64);
        Ok(Self { file, code, plt })
    }

    pub fn build_id(&self) -> &'a [u8] {
        self.file.build_id().ok().flatten().unwrap_or_default()
    }

    pub(crate) fn exports(&self, name: &str) -> bool {
        self.exported(name).is_some()
    }

    pub fn code_len(&self) -> usize {
        self.code.iter().map(|(_, code)| code.len()).sum()
    }

    /// The file's bytes apart from its DWARF, which can be most of them and has no part in a plan.
    pub fn without_dwarf(&self) -> Vec<&'a [u8]> {
        let dwarf = self
            .file
            .sections()
            .filter(|it| it.name().is_ok_and(|name| name.starts_with(".debug_")));
        let (data, mut parts, mut start) = (self.file.data(), Vec::new(), 0);
        for (offset, len) in dwarf.filter_map(|section| section.file_range()) {
            let end = offset.saturating_add(len) as usize;
            if let Some(before) = data.get(start..offset as usize).filter(|_| end <= data.len()) {
                parts.push(before);
                start = end;
            }
        }
        parts.push(&data[start..]);
        parts
    }

    /// The addresses that its segments span. The kernel leaves a loader's gaps free for other files, and an
    /// older one has 2 MiB before its data, so there the span ends.
    pub fn span(&self) -> Range<u64> {
        const WIDE_GAP: u64 = 1 << 20;
        let segments =
            self.file.segments().map(|it| it.address()..it.address().saturating_add(it.size()));
        let mut segments: Vec<_> = segments.collect();
        segments.sort_unstable_by_key(|it| it.start);
        let is_loader = crate::Role::of(self) == crate::Role::Loader;
        let join = |all: Range<u64>, next: Range<u64>| match next.start.saturating_sub(all.end) {
            WIDE_GAP.. if is_loader => all,
            _ => all.start..all.end.max(next.end),
        };
        segments.into_iter().reduce(join).unwrap_or(0..0)
    }

    pub(crate) fn entry_point(&self) -> u64 {
        self.file.entry()
    }

    pub(crate) fn dynamic_address(&self) -> u64 {
        let mut headers = self.file.elf_program_headers().iter();
        headers
            .find(|header| header.p_type(Le) == elf::PT_DYNAMIC)
            .map_or(0, |header| header.p_vaddr(Le))
    }

    fn dynamic_tags(&self) -> impl Iterator<Item = &'a elf::Dyn64<Le>> {
        let data = self.file.data();
        self.file
            .elf_program_headers()
            .iter()
            .filter_map(move |header| header.dynamic(Le, data).ok()?)
            .flatten()
    }

    /// The name that other files know this library by.
    pub fn soname(&self) -> Option<&'a str> {
        let table = self.file.elf_dynamic_table().ok()?;
        let entry = table.iter().find(|entry| entry.tag == elf::DT_SONAME)?;
        str::from_utf8(table.string(entry).ok()?).ok()
    }

    pub fn linkage(&self) -> Linkage {
        let mut headers = self.file.elf_program_headers().iter();
        let loader = headers.find_map(|header| header.interpreter(Le, self.file.data()).ok()?);
        let is_glibc = |name: &str| name.contains("ld-linux") || name.contains("ld-lsb");
        match loader.map(String::from_utf8_lossy) {
            Some(loader) if is_glibc(&loader) => Linkage::Glibc,
            Some(loader) => Linkage::OtherLoader(loader.into()),
            None if self.soname().is_some_and(is_glibc) => Linkage::Glibc,
            None => Linkage::Static,
        }
    }

    pub fn is_go(&self) -> bool {
        [".go.buildinfo", ".gopclntab", ".note.go.buildid"]
            .iter()
            .any(|name| self.file.section_by_name(name).is_some())
    }

    pub fn has_code_from_clang(&self) -> bool {
        let compilers = self.file.section_by_name(".comment").and_then(|it| it.data().ok());
        memchr::memmem::find(compilers.unwrap_or_default(), b"clang version").is_some()
    }

    pub fn is_position_independent(&self) -> bool {
        self.file.elf_header().e_type(Le) == elf::ET_DYN
    }

    /// The name and CRC of its separate debug file.
    pub fn debug_link(&self) -> Option<(&'a [u8], u32)> {
        self.file.gnu_debuglink().ok().flatten()
    }

    pub fn has_dwarf(&self) -> bool {
        self.file.section_by_name(".debug_info").is_some_and(|section| section.size() > 0)
    }

    pub(crate) fn has_symbol_table(&self) -> bool {
        self.file.symbol_table().is_some()
    }

    /// Whether the file has an allocator linked in, and no symbols for it.
    pub fn has_stripped_allocator(&self) -> bool {
        let exports = |name| {
            self.file.dynamic_symbols().any(|it| it.is_definition() && it.name() == Ok(name))
        };
        !self.has_symbol_table()
            && crate::allocators::marked_in(self.constants()).is_some()
            && !exports("malloc")
    }

    /// Whether the loader writes into the code.
    pub(crate) fn has_text_relocations(&self) -> bool {
        const DF_TEXTREL: u64 = 4;
        self.dynamic_tags().any(|entry| {
            entry.d_tag(Le) == elf::DT_TEXTREL
                || (entry.d_tag(Le) == elf::DT_FLAGS && entry.d_val(Le) & DF_TEXTREL != 0)
        })
    }

    /// The segments that are readable and executable, and not writable.
    pub(crate) fn plain_code(&self) -> Vec<Range<u64>> {
        let segments = self.file.segments().filter(|segment| {
            let access = segment.permissions();
            access.readable() && access.executable() && !access.writable()
        });
        segments
            .map(|segment| segment.address()..segment.address().saturating_add(segment.size()))
            .collect()
    }

    /// The code from `address` to the end of its section.
    pub(crate) fn code_from(&self, address: u64) -> &'a [u8] {
        let section = self.code.partition_point(|&(start, _)| start <= address).checked_sub(1);
        section
            .and_then(|index| self.code[index].1.get((address - self.code[index].0) as usize..))
            .unwrap_or_default()
    }

    /// The file's bytes from `address` to the end of its segment.
    pub(crate) fn data_from(&self, address: u64) -> &'a [u8] {
        let rest = |segment: object::read::elf::ElfSegment64<'a, '_, Le>| {
            let rest =
                segment.data().ok()?.get(address.checked_sub(segment.address())? as usize..)?;
            (!rest.is_empty()).then_some(rest)
        };
        self.file.segments().find_map(rest).unwrap_or_default()
    }

    pub(crate) fn constants(&self) -> &'a [u8] {
        self.file
            .section_by_name(".rodata")
            .and_then(|section| section.data().ok())
            .unwrap_or_default()
    }

    /// The crates from a registry or from git whose files the messages of panics name.
    pub fn packages(&self) -> Vec<String> {
        const MAX_PATH_LEN: usize = 160;
        let (constants, mut names) = (self.constants(), std::collections::BTreeSet::new());
        for folder in ["/registry/src/", "/git/checkouts/"] {
            for at in memchr::memmem::find_iter(constants, folder) {
                let path =
                    String::from_utf8_lossy(&constants[at..constants.len().min(at + MAX_PATH_LEN)]);
                names.extend(costscope_model::package_of(&path).map(|it| it.0.replace('-', "_")));
            }
        }
        names.into_iter().collect()
    }

    pub(crate) fn has_symbol(&self, name: &str) -> bool {
        self.file.symbol_by_name(name).is_some()
    }

    /// Each GOT entry through which a symbol of another file is reached, with its name.
    pub(crate) fn imports(&self) -> impl Iterator<Item = (u64, &'a str)> {
        let name = |relocation: &object::Relocation| match relocation.target() {
            RelocationTarget::Symbol(index) => {
                self.file.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name().ok()
            }
            _ => None,
        };
        let relocations = self.file.dynamic_relocations().into_iter().flatten();
        relocations.filter_map(move |(at, relocation)| Some((at, name(&relocation)?)))
    }

    /// The address of the dynamic symbol by which a function is imported, and those of its GOT entries.
    pub(crate) fn import_of(&self, name: &str) -> [Option<u64>; 3] {
        const SYMBOL_LEN: u64 = 24;
        let mut symbols = self.file.dynamic_symbols();
        let Some(symbol) = symbols.find(|it| it.is_undefined() && it.name() == Ok(name)) else {
            return [None; 3];
        };
        let table = self.file.section_by_name(".dynsym").map(|it| it.address());
        let mut slots = self.imports().filter(|it| it.1 == name).map(|(slot, _)| slot);
        [table.map(|it| it + SYMBOL_LEN * symbol.index().0 as u64), slots.next(), slots.next()]
    }

    /// The function that a PLT entry stands for. A fixed-address executable takes that for its address.
    pub fn imported_at(&self, address: u64) -> Option<&'a str> {
        let slot = crate::arch::plt_slot(self, address)?;
        self.imports().find(|&(at, _)| at == slot).map(|(_, name)| name)
    }

    /// Each word that the loader sets to an address in this file, with that address.
    pub(crate) fn local_pointers(&self) -> impl Iterator<Item = (u64, u64)> {
        let relative = RelocationFlags::Elf { r_type: elf::R_X86_64_RELATIVE };
        (self.file.dynamic_relocations().into_iter().flatten())
            .filter(move |(_, relocation)| relocation.flags() == relative)
            .map(|(at, relocation)| (at, relocation.addend() as u64))
    }

    /// Those of them that are in the GOT, and so never change. Rust calls through these.
    pub(crate) fn local_got_entries(&self) -> FxHashMap<u64, u64> {
        let Some(got) = self.file.section_by_name(".got") else { return FxHashMap::default() };
        self.local_pointers()
            .filter(|(at, _)| at.wrapping_sub(got.address()) < got.size())
            .collect()
    }
}
