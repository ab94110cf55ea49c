//! The one pass over all entries, which finds scopes, definitions, functions and statics.

use super::templates::is_parameter;
use super::{DebugInfo, Die, Entry, Location, Scope, Static};
use gimli::{DwTag, constants as dw};
use std::hash::BuildHasher;

fn extend_hash(scope: u64, name: &[u8]) -> u64 {
    // Anonymous namespaces are no part of a name.
    if name.is_empty() { scope } else { rustc_hash::FxBuildHasher.hash_one((scope, name)) }
}

pub(super) fn hash_of(segments: &[impl AsRef<str>]) -> u64 {
    segments.iter().fold(0, |hash, name| extend_hash(hash, name.as_ref().as_bytes()))
}

pub(super) fn is_record(tag: DwTag) -> bool {
    matches!(tag, dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type)
}

/// A scope that the pass is inside.
struct Open {
    index: u32,
    depth: isize,
    hash: u64,
    /// Whether to keep the scope. Most functions declare nothing that needs their name, and are
    /// dropped.
    is_needed: bool,
    /// Whether the scope is a record whose name has no arguments.
    is_bare: bool,
}

/// What the pass finds in one unit.
#[derive(Default)]
struct Found {
    scopes: Vec<Scope>,
    /// The records' definitions, each with the hash of its name.
    records: Vec<(u64, Die)>,
    has_types: bool,
    has_bare_templates: bool,
}

impl DebugInfo {
    /// Returns the definitions whose whole names can be known only once all units are indexed.
    pub(super) fn index(&mut self, number: u32) -> Vec<Die> {
        let mut found = Found::default();
        // A damaged unit gives what comes before the damage.
        let _ = self.index_into(number, &mut found);
        let unit = &mut self.units[number as usize];
        found.scopes.shrink_to_fit();
        (unit.scopes, unit.has_types) = (found.scopes, found.has_types);
        unit.has_bare_templates = found.has_bare_templates && unit.rust.is_none();
        if unit.has_bare_templates {
            return found.records.into_iter().map(|it| it.1).collect();
        }
        found
            .records
            .into_iter()
            .for_each(|(hash, die)| _ = self.definitions.entry(hash).or_insert(die));
        Vec::new()
    }

    fn index_into(&mut self, number: u32, found: &mut Found) -> gimli::Result<()> {
        let Found { scopes, records, has_types, has_bare_templates } = found;
        let super::Unit { dwarf, unit, .. } = &self.units[number as usize];
        let unit = unit.unit_ref(dwarf);
        let (mut entries, mut entry) = (unit.entries_raw(None)?, Entry::null());
        let mut open: Vec<Open> = Vec::new();
        while !entries.is_empty() {
            let (offset, depth) = (entries.next_offset().0 as u32, entries.next_depth());
            while let Some(closed) = open.pop_if(|scope| scope.depth >= depth) {
                scopes[closed.index as usize].span.end = offset;
                if !closed.is_needed && closed.index as usize + 1 == scopes.len() {
                    scopes.pop();
                }
            }
            let mut whole = entries.clone();
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            let tag = abbreviation.tag();
            *has_types |= tag == dw::DW_TAG_formal_parameter || is_record(tag);
            *has_bare_templates |= is_parameter(tag)
                && open.last().is_some_and(|it| it.is_bare && it.depth + 1 == depth);
            let is_scope =
                is_record(tag) || matches!(tag, dw::DW_TAG_namespace | dw::DW_TAG_subprogram);
            let is_alias = tag == dw::DW_TAG_typedef && open.is_empty();
            if !is_scope && !is_alias && tag != dw::DW_TAG_variable {
                entries.skip_attributes(abbreviation.attributes())?;
                continue;
            }
            whole.read_entry(&mut entry)?;
            entries = whole;

            let die = Die { unit: number, offset };
            if tag == dw::DW_TAG_variable {
                let location = entry.attr(dw::DW_AT_location).and_then(|it| it.exprloc_value());
                let location = location.map(|expression| Location { expression, die });
                if let Some(location) = location.filter(|it| it.is_static(unit.encoding())) {
                    self.statics.push(Static { die, location });
                    open.last_mut().into_iter().for_each(|scope| scope.is_needed = true);
                }
                continue;
            }
            let name = entry.attr_value(dw::DW_AT_name).and_then(|it| unit.attr_string(it).ok());
            let name = name.map_or(&[][..], |name| name.slice());
            let outer = open.last().map_or(0, |scope| scope.hash);
            let hash = extend_hash(outer, name);
            if is_alias {
                self.aliases.entry(hash).or_insert(die);
            } else if tag == dw::DW_TAG_subprogram {
                if name.starts_with(b"{") {
                    self.closures.entry(outer).or_insert(die);
                    self.bodies.entry(hash).or_insert(die);
                } else if name == b"poll" || name.starts_with(b"poll<") {
                    self.polls.push(die);
                }
                let mut ranges = unit.die_ranges(&entry).ok();
                let ranges = std::iter::from_fn(|| ranges.as_mut()?.next().ok()?);
                // The linker leaves the functions that it drops at address 0.
                let kept = ranges.filter(|range| range.begin != 0);
                self.functions.extend(kept.map(|range| (range.begin..range.end, die)));
            } else if is_record(tag) && !name.is_empty() && entry.has_attr(dw::DW_AT_byte_size) {
                records.push((hash, die));
            }
            if tag != dw::DW_TAG_subprogram {
                open.last_mut().into_iter().for_each(|scope| scope.is_needed = true);
            }
            if entry.has_children() {
                let (index, parent) = (scopes.len() as u32, open.last().map(|scope| scope.index));
                scopes.push(Scope { span: offset..u32::MAX, parent });
                let is_bare = is_record(tag) && !name.is_empty() && !name.ends_with(b">");
                open.push(Open {
                    index,
                    depth,
                    hash,
                    is_needed: tag != dw::DW_TAG_subprogram,
                    is_bare,
                });
            }
        }
        Ok(())
    }
}
