//! Recognises the functions that only get a block for their callers.

use crate::arch::{self, Arguments, Leeway, Transfer};
use crate::{Elf, Function, Functions, Symboliser, allocators};
use costscope_model::{FileAddr, naming};
use costscope_wire::plan::Allocator;
use rustc_hash::FxHashMap;

/// What a function got a block from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Supplier {
    /// Code that is no cost centre, which may be an allocator.
    Uncounted,
    /// A wrapper that takes the size in these arguments.
    Wrapper(Arguments),
}

pub struct WrapperFinder<'a> {
    elf: Elf<'a>,
    functions: &'a Functions,
    symboliser: Option<&'a Symboliser>,
    /// The arguments with the size, by the GOT entry of each imported allocator.
    imports: FxHashMap<u64, Arguments>,
}

fn sizes_of(symbol: &str) -> Option<Arguments> {
    Some(match allocators::allocator(symbol) {
        None => ["strdup", "strndup"].contains(&symbol).then_some(0b1)?,
        Some(Allocator::SizeFirst) => 0b1,
        Some(Allocator::SizeSecond | Allocator::Realloc) => 0b10,
        Some(Allocator::Text) => 0b1,
        Some(Allocator::Calloc) => 0b11,
        Some(Allocator::CallocOnHeap | Allocator::Reallocarray) => 0b110,
        Some(_) => return None,
    })
}

impl<'a> WrapperFinder<'a> {
    pub fn new(elf: Elf<'a>, functions: &'a Functions, symboliser: Option<&'a Symboliser>) -> Self {
        let imports =
            elf.imports().filter_map(|(slot, name)| Some((slot, sizes_of(name)?))).collect();
        Self { elf, functions, symboliser, imports }
    }

    /// Whether a function returns what it got from `supplier`. The call returns to `site`, or with
    /// none is a tail call.
    pub fn passes_on(
        &self,
        function: &Function,
        site: Option<u64>,
        supplier: Supplier,
    ) -> Option<Supplier> {
        const MAX_LEN: usize = 2048;
        let code = self
            .elf
            .code_from(function.start)
            .get(..function.len as usize)
            .filter(|it| it.len() <= MAX_LEN)?;
        // A name can vouch for what the code does not show, such as a call through a table of methods.
        let is_named = naming::sounds_like_allocator(&naming::label(function.symbol()));
        let sizes = |transfer: Transfer| match supplier {
            _ if site.map_or(transfer.is_call, |site| site != transfer.end) => 0,
            Supplier::Wrapper(sizes) => sizes,
            Supplier::Uncounted => {
                self.allocator_at(&transfer).unwrap_or(if is_named { 0b11 } else { 0 })
            }
        };
        let frames = self.symboliser.map(|it| (it, it.frames(FileAddr(function.start))));
        let definition = frames.and_then(|(it, frames)| Some(it.definition(frames.last()?)));
        let leeway = Leeway {
            may_fill: is_named,
            may_keep: definition.is_some_and(|it| it.returns_void_pointer),
        };
        arch::wrapped_sizes((code, function.start), leeway, sizes).map(Supplier::Wrapper)
    }

    fn allocator_at(&self, transfer: &Transfer) -> Option<Arguments> {
        let slot = transfer.slot.or_else(|| arch::plt_slot(&self.elf, transfer.target?));
        slot.and_then(|slot| self.imports.get(&slot).copied()).or_else(|| {
            let callee = &self.functions.all[self.functions.starting_at(transfer.target?)?];
            callee.symbols.iter().find_map(|symbol| sizes_of(symbol))
        })
    }
}
