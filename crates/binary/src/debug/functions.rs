//! What DWARF says of the inside of a function.

use super::index::is_record;
use super::{DebugInfo, Die, Entry, Location};
use costscope_model::FileAddr;
use gimli::{UnitOffset, constants as dw};
use std::ops::Range;

/// A variable or parameter.
pub struct Local {
    /// The innermost function that the local belongs to, which may have been inlined.
    pub function: Die,
    pub name: String,
    pub of_type: Die,
    /// Where the local is, for each range of the code.
    pub locations: Vec<(Range<u64>, Location)>,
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
    pub(super) fn descend(
        &self,
        function: Die,
        mut visit: impl FnMut(Die, &Entry) -> bool,
    ) -> Option<()> {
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

    /// Whether a block or an inlined function has any code that `is_wanted`.
    fn covers(&self, die: Die, entry: &Entry, is_wanted: impl Fn(&Range<u64>) -> bool) -> bool {
        let mut ranges = self.unit(die).die_ranges(entry).ok();
        let mut ranges = std::iter::from_fn(|| ranges.as_mut()?.next().ok()?).peekable();
        let is_bare_block = entry.tag() == dw::DW_TAG_lexical_block && ranges.peek().is_none();
        is_bare_block || ranges.any(|range| is_wanted(&(range.begin..range.end)))
    }

    fn locations(&self, die: Die, entry: &Entry, name: gimli::DwAt) -> Vec<(Range<u64>, Location)> {
        let Some(value) = entry.attr_value(name) else { return Vec::new() };
        if let Some(expression) = value.exprloc_value() {
            return vec![(0..u64::MAX, Location { expression, die })];
        }
        let mut list = self.unit(die).attr_locations(value).ok().flatten();
        std::iter::from_fn(|| list.as_mut()?.next().ok()?)
            .map(|it| (it.range.begin..it.range.end, Location { expression: it.data, die }))
            .collect()
    }

    pub fn frame_base(&self, function: Die, address: u64) -> Option<Location> {
        let all = self.locations(function, &self.entry(function)?, dw::DW_AT_frame_base);
        all.into_iter().find(|(range, _)| range.contains(&address)).map(|it| it.1)
    }

    /// The locals whose scope has code that `is_wanted`, in order of declaration. Each has only its
    /// locations in such code.
    pub fn locals(&self, function: Die, is_wanted: impl Fn(&Range<u64>) -> bool) -> Vec<Local> {
        let (mut locals, mut functions) = (Vec::new(), vec![(0, function)]);
        self.descend(function, |die, entry| {
            while functions.pop_if(|(depth, _)| *depth >= entry.depth()).is_some() {}
            match entry.tag() {
                dw::DW_TAG_variable | dw::DW_TAG_formal_parameter => {
                    let mut locations = self.locations(die, entry, dw::DW_AT_location);
                    let encoding = self.unit(die).encoding();
                    locations.retain(|(range, it)| is_wanted(range) && !it.is_static(encoding));
                    let local = || {
                        Some(Local {
                            function: functions.last()?.1,
                            name: self.name(die).unwrap_or_default().into_owned(),
                            of_type: self.type_of(die)?,
                            locations,
                        })
                    };
                    locals.extend(local());
                    false
                }
                dw::DW_TAG_lexical_block => self.covers(die, entry, &is_wanted),
                dw::DW_TAG_inlined_subroutine if self.covers(die, entry, &is_wanted) => {
                    functions.push((entry.depth(), die));
                    true
                }
                _ => false,
            }
        });
        locals
    }

    /// The functions that are inlined at an address, innermost first, and then `function` itself.
    pub fn functions_at(&self, function: Die, address: u64) -> Vec<Die> {
        let mut found = vec![function];
        self.descend(function, |die, entry| {
            let is_inlined = entry.tag() == dw::DW_TAG_inlined_subroutine;
            let enters = (is_inlined || entry.tag() == dw::DW_TAG_lexical_block)
                && self.covers(die, entry, |range| range.contains(&address));
            found.extend((enters && is_inlined).then_some(die));
            enters
        });
        found.reverse();
        found
    }

    /// What a function's result points to, if it is a pointer.
    pub fn returned_pointee(&self, function: Die) -> Option<Option<Die>> {
        self.pointee(self.type_of(function)?)
    }

    /// What a function's first parameter points to, if it is a pointer.
    pub fn first_pointee(&self, function: Die) -> Option<Option<Die>> {
        let mut children = self.origins(function).flat_map(|(die, _)| self.children(die));
        let (first, _) = children.find(|(_, it)| it.tag() == dw::DW_TAG_formal_parameter)?;
        self.pointee(self.type_of(first)?)
    }

    /// Whether a function's unit describes types, and not only lines.
    pub fn has_types(&self, function: Die) -> bool {
        self.units[function.unit as usize].has_types
    }
}
