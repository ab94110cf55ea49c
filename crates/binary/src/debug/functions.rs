//! What DWARF says of the inside of a function.

use super::index::is_record;
use super::{DebugInfo, Die, Entry, Location};
use costscope_model::FileAddr;
use gimli::{UnitOffset, constants as dw};

/// A variable or parameter that has a location at some address in the code.
pub struct Local {
    /// The innermost function that the local belongs to, which may have been inlined.
    pub function: Die,
    pub name: String,
    pub of_type: Die,
    pub location: Location,
    pub frame_base: Option<Location>,
}

/// The types that a function has pointers to. What it allocates is likely among them.
#[derive(Default)]
pub struct Pointees {
    /// The pointees of what the function returns, or what a function inlined into it returns.
    pub returned: Vec<Die>,
    pub held: Vec<Die>,
    pub returns_void_pointer: bool,
}

impl DebugInfo {
    pub fn function_at(&self, FileAddr(address): FileAddr) -> Option<Die> {
        let after = self.functions.partition_point(|(range, _)| range.start <= address);
        let (range, die) = &self.functions[after.checked_sub(1)?];
        range.contains(&address).then_some(*die)
    }

    /// A function's name without its path, with any generic arguments.
    pub fn function_name(&self, function: Die) -> Option<String> {
        self.name(function).map(String::from)
    }

    pub fn class_of(&self, method: Die) -> Option<Die> {
        self.parent(method).filter(|&die| self.entry(die).is_some_and(|it| is_record(it.tag())))
    }

    /// Visits the entries inside a function in order. `visit` says whether to go into one.
    fn descend(&self, function: Die, mut visit: impl FnMut(Die, &Entry) -> bool) -> Option<()> {
        let unit = self.unit(function);
        let mut entries = unit.entries_raw(Some(UnitOffset(function.offset as usize))).ok()?;
        let (mut entry, mut skipped) = (Entry::null(), isize::MAX);
        entries.read_entry(&mut entry).ok()?;
        while entries.next_depth() > 0 {
            if entries.read_entry(&mut entry).ok()? && entry.depth() <= skipped {
                let enters = visit(Die { offset: entry.offset().0 as u32, ..function }, &entry);
                skipped = if enters { isize::MAX } else { entry.depth() };
            }
        }
        Some(())
    }

    fn covers(&self, die: Die, entry: &Entry, address: u64) -> bool {
        let mut ranges = self.unit(die).die_ranges(entry).ok();
        let mut ranges = std::iter::from_fn(|| ranges.as_mut()?.next().ok()?).peekable();
        let is_bare_block = entry.tag() == dw::DW_TAG_lexical_block && ranges.peek().is_none();
        is_bare_block || ranges.any(|range| (range.begin..range.end).contains(&address))
    }

    fn location(&self, die: Die, entry: &Entry, name: gimli::DwAt, at: u64) -> Option<Location> {
        let value = entry.attr_value(name)?;
        let expression = value.exprloc_value().or_else(|| {
            let mut list = self.unit(die).attr_locations(value).ok()??;
            std::iter::from_fn(|| list.next().ok()?)
                .find(|item| (item.range.begin..item.range.end).contains(&at))
                .map(|item| item.data)
        })?;
        Some(Location { expression, die })
    }

    /// The locals in scope at an address, the latest declared first.
    pub fn locals_at(&self, address: u64) -> Vec<Local> {
        let Some(function) = self.function_at(FileAddr(address)) else { return Vec::new() };
        let frame_base = (self.entry(function))
            .and_then(|entry| self.location(function, &entry, dw::DW_AT_frame_base, address));
        let (mut locals, mut functions) = (Vec::new(), vec![(0, function)]);
        self.descend(function, |die, entry| {
            while functions.pop_if(|(depth, _)| *depth >= entry.depth()).is_some() {}
            match entry.tag() {
                dw::DW_TAG_variable | dw::DW_TAG_formal_parameter => {
                    let local = || {
                        let location = self.location(die, entry, dw::DW_AT_location, address)?;
                        (!location.is_static(self.unit(die).encoding())).then_some(Local {
                            function: functions.last()?.1,
                            name: self.name(die).unwrap_or_default().into_owned(),
                            of_type: self.type_of(die)?,
                            location,
                            frame_base,
                        })
                    };
                    locals.extend(local());
                    false
                }
                dw::DW_TAG_lexical_block => self.covers(die, entry, address),
                dw::DW_TAG_inlined_subroutine if self.covers(die, entry, address) => {
                    functions.push((entry.depth(), die));
                    true
                }
                _ => false,
            }
        });
        locals.reverse();
        locals
    }

    pub fn pointees(&self, function: Die) -> Pointees {
        let pointee = |die| self.pointee(self.type_of(die)?);
        let mut found = Pointees {
            returned: pointee(function).flatten().into_iter().collect(),
            held: Vec::new(),
            returns_void_pointer: pointee(function) == Some(None),
        };
        self.descend(function, |die, entry| {
            match entry.tag() {
                dw::DW_TAG_inlined_subroutine => found.returned.extend(pointee(die).flatten()),
                dw::DW_TAG_variable | dw::DW_TAG_formal_parameter => {
                    found.held.extend(pointee(die).flatten());
                }
                _ => {}
            }
            matches!(entry.tag(), dw::DW_TAG_inlined_subroutine | dw::DW_TAG_lexical_block)
        });
        found
    }
}
