//! A file as a walk of the heap needs it: where its data lies, and what that is called.

use crate::dwarf::keep;
use crate::{DebugFile, DebugInfo, Elf, Role, Unwinder};
use costscope_model::FileAddr;
use memmap2::Mmap;
use object::read::elf::ProgramHeader;
use object::{LittleEndian as Le, Object, ObjectSymbol, SymbolKind, elf};
use rustc_hash::FxHashMap;
use std::cell::OnceCell;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Symbol {
    pub start: u64,
    pub len: u64,
    pub name: &'static str,
}

/// A file's data, symbols and types. Addresses are the file's own.
pub struct Image {
    pub name: String,
    pub role: Role,
    pub span: Range<u64>,
    /// The data that the program can change.
    pub writable: Vec<Range<u64>>,
    pub thread_storage_len: u64,
    /// How far below the thread pointer that storage starts, if this is the executable.
    pub thread_storage_offset: u64,
    /// The bytes between each segment of code and the end of its last page, which nothing uses.
    pub after_code: Vec<Range<u64>>,
    /// Functions and data, in order of address.
    pub symbols: Vec<Symbol>,
    /// Thread-local variables, in order of offset.
    pub thread_symbols: Vec<Symbol>,
    pub debug: Option<DebugInfo>,
    pub(crate) elf: Elf<'static>,
    /// The name of the import in each slot of the GOT.
    pub(crate) imports: OnceCell<FxHashMap<u64, &'static str>>,
    unwinder: OnceCell<Unwinder>,
}

impl Image {
    /// `separate` is the file's debug file, if it has one.
    pub fn open(name: String, data: Mmap, separate: Option<DebugFile>) -> Option<Self> {
        Some(Self::new(name, keep(data)?, separate.and_then(|file| keep(file.data))))
    }

    pub fn new(name: String, elf: Elf<'static>, separate: Option<Elf<'static>>) -> Self {
        let (mut symbols, mut thread_symbols) = (Vec::new(), Vec::new());
        let more = separate.iter().flat_map(|separate| separate.file.symbols());
        for symbol in elf.file.symbols().chain(elf.file.dynamic_symbols()).chain(more) {
            let (Ok(name), len @ 1..) = (symbol.name(), symbol.size()) else { continue };
            let found = Symbol { start: symbol.address(), len, name };
            match symbol.kind() {
                _ if symbol.is_undefined() => {}
                SymbolKind::Tls => thread_symbols.push(found),
                SymbolKind::Text | SymbolKind::Data => symbols.push(found),
                _ => {}
            }
        }
        for symbols in [&mut symbols, &mut thread_symbols] {
            symbols.sort_unstable();
            symbols.dedup();
        }
        let segments = |kind| {
            let headers = elf.file.elf_program_headers().iter();
            headers.filter(move |header| header.p_type(Le) == kind).map(|header| {
                let start = header.p_vaddr(Le);
                (start..start.saturating_add(header.p_memsz(Le)), header.p_flags(Le))
            })
        };
        // A static C library allocates before it makes some of its data constant.
        let is_static = elf.soname().is_none()
            && segments(elf::PT_INTERP).next().is_none()
            && elf.entry_point() != 0
            && elf.imports().next().is_none();
        let fixed = segments(elf::PT_GNU_RELRO)
            .next()
            .filter(|_| !is_static)
            .map_or(0..0, |(range, _)| range);
        let writable = segments(elf::PT_LOAD).filter(|(_, flags)| flags.contains(elf::PF_W));
        let writable = writable.map(|(range, _)| {
            if fixed.contains(&range.start) { fixed.end.min(range.end)..range.end } else { range }
        });
        let storage = elf.file.elf_program_headers().iter().find(|it| it.p_type(Le) == elf::PT_TLS);
        let thread_storage_offset = storage.map_or(0, |it| {
            let end = it.p_vaddr(Le).wrapping_add(it.p_memsz(Le));
            it.p_memsz(Le).wrapping_add(end.wrapping_neg() % it.p_align(Le).max(1))
        });
        let code = segments(elf::PT_LOAD).filter(|(_, flags)| flags.contains(elf::PF_X));
        let after_code =
            code.filter_map(|(it, _)| Some(it.end..it.end.checked_next_multiple_of(4096)?));
        Self {
            name,
            thread_storage_offset,
            after_code: after_code.collect(),
            role: Role::of(&elf),
            span: elf.span(),
            writable: writable.collect(),
            thread_storage_len: segments(elf::PT_TLS).map(|(it, _)| it.end - it.start).sum(),
            symbols,
            thread_symbols,
            debug: None,
            elf,
            imports: OnceCell::new(),
            unwinder: OnceCell::new(),
        }
    }

    pub fn with_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    pub fn unwinder(&self) -> &Unwinder {
        self.unwinder.get_or_init(|| Unwinder::new(&self.elf))
    }

    /// The names of the function or object that holds an address.
    pub fn symbols_at(&self, FileAddr(address): FileAddr) -> &[Symbol] {
        let before = &self.symbols[..self.symbols.partition_point(|it| it.start <= address)];
        match before.last().filter(|last| address - last.start < last.len) {
            Some(last) => &before[before.partition_point(|it| it.start < last.start)..],
            None => &[],
        }
    }

    /// The bytes that the file has for a named object.
    pub fn constant(&self, name: &str) -> Option<&'static [u8]> {
        let symbol = self.symbols.iter().find(|symbol| symbol.name == name)?;
        self.elf.data_from(symbol.start).get(..symbol.len as usize)
    }

    /// The allocator whose messages the file has.
    pub fn marked_allocator(&self) -> Option<&'static str> {
        crate::allocators::marked_in(self.elf.constants())
    }

    /// The file's bytes from an address on, unless the program can change them.
    pub fn constants_from(&self, FileAddr(address): FileAddr) -> &'static [u8] {
        let is_constant = self.writable.iter().all(|it| !it.contains(&address));
        if is_constant { self.elf.data_from(address) } else { &[] }
    }

    /// The file's own address for an offset in its code.
    pub fn address_of_offset(&self, offset: u64) -> Option<FileAddr> {
        let mut code = self
            .elf
            .file
            .elf_program_headers()
            .iter()
            .filter(|it| it.p_type(Le) == elf::PT_LOAD && it.p_flags(Le).contains(elf::PF_X));
        code.find_map(|it| {
            let inside =
                offset.checked_sub(it.p_offset(Le)).filter(|&inside| inside < it.p_filesz(Le))?;
            Some(FileAddr(it.p_vaddr(Le).wrapping_add(inside)))
        })
    }

    /// The least distance from the stack pointer up to the frame pointer, at an address in a function that has one.
    pub fn frame_len(&self, FileAddr(address): FileAddr) -> u64 {
        const MAX_PROLOGUE_LEN: u64 = 1024;
        self.unwinder().start_of(address).map_or(0, |start| {
            let (code, len) =
                (self.elf.code_from(start), (address + 1 - start).min(MAX_PROLOGUE_LEN));
            crate::arch::frame_len(code.get(..len as usize).unwrap_or(code), start)
        })
    }

    /// Whether a call may end just before an address.
    pub fn follows_call(&self, FileAddr(address): FileAddr) -> bool {
        self.elf
            .code_from(address.wrapping_sub(7))
            .first_chunk()
            .is_some_and(crate::arch::ends_with_call)
    }
}
