//! A file's functions, from its symbols and its unwind tables.

use crate::{Elf, arch};
use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindContext, UnwindSection};
use object::{Object, ObjectSection, ObjectSymbol, SymbolFlags, SymbolKind, elf};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::cell::LazyCell;
use std::ops::Range;

/// A range of code: a function, or a part that the compiler moved out of one.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Function {
    pub start: u64,
    pub len: u32,
    /// The symbols, with the best name first. Several mean aliases, or identical functions folded into one.
    pub symbols: Vec<Box<str>>,
    pub exported: bool,
    /// The index of the function that this range is a part of.
    pub part_of: Option<usize>,
    pub(crate) unwind: Option<Unwind>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Unwind {
    /// Whether the range begins as a call leaves things: the return address on top, and nothing saved.
    pub begins_at_entry: bool,
    /// The start of the range that the table lists just before. gcc lists a cold part after its function.
    pub previous: u64,
}

impl Function {
    pub fn end(&self) -> u64 {
        self.start + u64::from(self.len)
    }

    /// The best symbol, which is empty if the function has none.
    pub fn symbol(&self) -> &str {
        self.symbols.first().map_or("", |symbol| symbol)
    }
}

/// A file's functions, in order of address and without overlaps.
#[derive(Serialize, Deserialize)]
pub struct Functions {
    pub all: Vec<Function>,
    plt: Vec<Range<u64>>,
}

struct Symbol<'a> {
    start: u64,
    len: u64,
    name: &'a str,
    exported: bool,
    global: bool,
    /// The address is that of a resolver, which picks one of several implementations.
    indirect: bool,
}

impl Functions {
    /// `debug` is the file's separate debug file, if it has one.
    pub fn read(elf: &Elf, debug: Option<&Elf>) -> Self {
        let (mut all, mut symbols) = std::thread::scope(|scope| {
            let ranges = scope.spawn(|| unwind_ranges(elf));
            let mut symbols = symbols(elf, debug);
            symbols.sort_unstable_by_key(|symbol| symbol.start);
            (ranges.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), symbols)
        });
        all.extend(group_aliases(&mut symbols));
        let mut functions = Self { all: disjoint(all, elf), plt: elf.plt.clone() };
        functions.join_cold_parts(elf);
        functions.name_implementations(elf, &mut symbols);
        functions
    }

    pub fn containing(&self, address: u64) -> Option<usize> {
        let index =
            self.all.partition_point(|function| function.start <= address).checked_sub(1)?;
        (address < self.all[index].end()).then_some(index)
    }

    pub fn named(&self, symbol: &str) -> Option<&Function> {
        self.all.iter().find(|function| function.symbols.iter().any(|own| **own == *symbol))
    }

    pub(crate) fn starting_at(&self, address: u64) -> Option<usize> {
        self.all.binary_search_by_key(&address, |function| function.start).ok()
    }

    /// The function itself, or the one that it is a part of.
    pub fn whole(&self, index: usize) -> usize {
        self.all[index].part_of.unwrap_or(index)
    }

    pub fn is_in_plt(&self, address: u64) -> bool {
        self.plt.iter().any(|plt| plt.contains(&address))
    }

    pub(crate) fn listed_before(&self, index: usize) -> Option<usize> {
        self.starting_at(self.all[index].unwind?.previous).map(|previous| self.whole(previous))
    }

    fn join_cold_parts(&mut self, elf: &Elf) {
        let by_symbol = LazyCell::new(|| {
            self.all
                .iter()
                .enumerate()
                .map(|(index, function)| (function.symbol(), index))
                .collect::<FxHashMap<_, _>>()
        });
        let owner = |index: usize| {
            let (function, listed_before) = (&self.all[index], self.listed_before(index));
            let owner = if function.symbols.is_empty() {
                let mid_frame = function.unwind.is_some_and(|unwind| !unwind.begins_at_entry);
                (mid_frame && function.start != elf.entry_point()).then_some(listed_before)?
            } else {
                // Static functions can share a name, so the table's order comes first.
                let name = name_of_whole(function.symbol())?;
                listed_before
                    .filter(|&owner| self.all[owner].symbol() == name)
                    .or_else(|| by_symbol.get(name).copied())
            };
            Some(owner.unwrap_or(index))
        };
        let owners: Vec<_> = (0..self.all.len()).map(owner).collect();
        for (index, &owner) in owners.iter().enumerate() {
            // A function's second part is listed after its first.
            self.all[index].part_of = owner.map(|owner| owners[owner].unwrap_or(owner));
        }
    }

    /// Calls `__memmove_avx_unaligned_erms`, which has no symbol in a stripped libc, `memcpy`.
    fn name_implementations(&mut self, elf: &Elf, symbols: &mut Vec<Symbol>) {
        symbols
            .retain(|symbol| symbol.indirect && symbol.exported && !symbol.name.starts_with('_'));
        // An implementation keeps the name that it gets last: the shortest, but for BSD's old names.
        let is_obsolete = |name| ["bcmp", "index", "rindex", "bcopy", "bzero"].contains(&name);
        symbols
            .sort_by_key(|symbol| std::cmp::Reverse((is_obsolete(symbol.name), symbol.name.len())));
        for symbol in symbols {
            let Some(resolver) = self.starting_at(symbol.start) else { continue };
            let code = &elf.code_from(symbol.start)[..self.all[resolver].len as usize];
            for address in arch::addresses_used(code, symbol.start) {
                if let Some(index) =
                    self.starting_at(address).filter(|&index| !self.all[index].exported)
                {
                    self.all[index].symbols = vec![symbol.name.into()];
                }
            }
            // Under the function's own name, the resolver would add to its entries.
            self.all[resolver].symbols = vec![format!("{}.resolver", symbol.name).into()];
        }
    }
}

/// The functions that a file's symbols name, in order of address. The file need not have their code.
pub(crate) fn named_functions(elf: &Elf) -> Vec<Function> {
    let mut symbols = symbols(elf, None);
    symbols.sort_unstable_by_key(|symbol| symbol.start);
    group_aliases(&mut symbols).collect()
}

/// A function for each address among symbols that are in order of address.
fn group_aliases(symbols: &mut [Symbol]) -> impl Iterator<Item = Function> {
    symbols.chunk_by_mut(|a, b| a.start == b.start).map(|aliases| {
        aliases.sort_unstable_by_key(|symbol| {
            let underscores = symbol.name.bytes().take_while(|&byte| byte == b'_').count();
            (!symbol.exported, underscores, !symbol.global, symbol.name.len(), symbol.name)
        });
        let mut names: Vec<Box<str>> = Vec::with_capacity(1);
        for symbol in &*aliases {
            // The two symbol tables repeat each other. Folded functions can have thousands of names.
            if !names.iter().take(16).any(|name| **name == *symbol.name) {
                names.push(symbol.name.into());
            }
        }
        let len = aliases.iter().map(|symbol| symbol.len).max().unwrap_or(0);
        Function {
            start: aliases[0].start,
            len: len.try_into().unwrap_or(u32::MAX),
            symbols: names,
            exported: aliases.iter().any(|symbol| symbol.exported),
            ..Function::default()
        }
    })
}

/// The function that a symbol such as `f.cold`, `f.cold.1` or `f.warm` names a part of.
fn name_of_whole(symbol: &str) -> Option<&str> {
    let unnumbered =
        symbol.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
    [".cold", ".warm", ".__part", ".eh"].iter().find_map(|suffix| unnumbered.strip_suffix(suffix))
}

fn symbols<'a>(elf: &Elf<'a>, debug: Option<&Elf<'a>>) -> Vec<Symbol<'a>> {
    let own = elf.file.symbols().chain(debug.into_iter().flat_map(|debug| debug.file.symbols()));
    let all = own
        .map(|symbol| (symbol, false))
        .chain(elf.file.dynamic_symbols().map(|symbol| (symbol, true)));
    let code =
        all.filter(|(symbol, _)| symbol.kind() == SymbolKind::Text && !symbol.is_undefined());
    code.filter_map(|(symbol, exported)| {
        let indirect = matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. } if st_info.st_type() == elf::STT_GNU_IFUNC);
        let name = symbol.name().ok().filter(|name| !name.is_empty())?;
        Some(Symbol { start: symbol.address(), len: symbol.size(), name, exported, global: symbol.is_global(), indirect })
    })
    .collect()
}

fn unwind_ranges(elf: &Elf) -> Vec<Function> {
    let Some(section) = elf.file.section_by_name(".eh_frame") else { return Vec::new() };
    let table = EhFrame::new(section.data().unwrap_or_default(), LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let (mut entries, mut context) = (table.entries(&bases), UnwindContext::new());
    let (mut ranges, mut previous) = (Vec::new(), 0);
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(entry) = entry else { continue };
        let Ok(entry) = entry.parse(EhFrame::cie_from_offset) else { continue };
        let start = entry.initial_address();
        let first_row = entry.unwind_info_for_address(&table, &bases, &mut context, start);
        let unwind =
            Some(Unwind { begins_at_entry: first_row.is_ok_and(arch::is_entry_state), previous });
        ranges.push(Function {
            start,
            len: entry.len().try_into().unwrap_or(u32::MAX),
            unwind,
            ..Function::default()
        });
        previous = start;
    }
    ranges
}

/// Joins the symbol and the unwind range at each address, and cuts each short at the next.
fn disjoint(mut all: Vec<Function>, elf: &Elf) -> Vec<Function> {
    // The stable sort is quick on the two sorted runs that this mostly is.
    all.sort_by_key(|function| function.start);
    all.dedup_by(|later, first| {
        let same = later.start == first.start;
        if same {
            first.len = first.len.max(later.len);
            first.exported |= later.exported;
            first.symbols.append(&mut later.symbols);
        }
        same
    });
    all.retain_mut(|function| {
        function.len =
            function.len.min(elf.code_from(function.start).len().try_into().unwrap_or(u32::MAX));
        function.len > 0
    });
    for index in 1..all.len() {
        let room = all[index].start - all[index - 1].start;
        all[index - 1].len = u64::from(all[index - 1].len).min(room) as u32;
    }
    all
}
