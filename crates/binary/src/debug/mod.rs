//! What DWARF says of a program's data: its types, its statics, and the locals of a frame.

mod functions;
mod futures;
mod index;
mod location;
mod sources;
mod templates;
mod types;

pub use functions::Local;
pub(crate) use location::evaluate;
pub use location::{Location, Machine, Piece, Storage};
pub use types::{Field, Form, Record, Type, Variants};

use crate::DebugFile;
use crate::dwarf::{self, Bytes};
use gimli::{AttributeValue, DwAt, Dwarf, UnitOffset, UnitRef, UnitType};
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

type Entry = gimli::DebuggingInformationEntry<Bytes>;

/// How far to follow references that a damaged file could make into a loop.
const MAX_CHAIN_LEN: usize = 32;

/// An entry in one file's DWARF.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Die {
    unit: u32,
    offset: u32,
}

struct Unit {
    dwarf: &'static Dwarf<Bytes>,
    unit: gimli::Unit<Bytes>,
    /// The namespaces, records and functions, in order of offset.
    scopes: Vec<Scope>,
    /// The minor version of the Rust compiler that wrote the unit, if one did.
    rust: Option<u32>,
    /// The unit that has the lines of this one, if this one is split off.
    skeleton: Option<u32>,
    has_types: bool,
    /// Whether the names of its templates may lack their arguments.
    has_bare_templates: bool,
}

struct Scope {
    span: Range<u32>,
    parent: Option<u32>,
}

pub struct Static {
    die: Die,
    pub location: Location,
}

#[derive(Default)]
pub struct DebugInfo {
    units: Vec<Unit>,
    /// The units that lie in each `.debug_info` section, in order of offset.
    sections: FxHashMap<*const Dwarf<Bytes>, Vec<u32>>,
    by_signature: FxHashMap<u64, Die>,
    /// The records' definitions, by the hash of the qualified name.
    definitions: FxHashMap<u64, Die>,
    /// The whole names of records whose own lack their arguments.
    spellings: RefCell<FxHashMap<Die, Option<&'static str>>>,
    /// The aliases outside any namespace, by the hash of the name.
    aliases: FxHashMap<u64, Die>,
    /// A closure's body, by the hash of the name of the function that defines it.
    closures: FxHashMap<u64, Die>,
    /// The bodies of closures and futures, by the hash of their own names.
    bodies: FxHashMap<u64, Die>,
    /// The functions that are called `poll`, and those of futures by the hash of the type's name.
    polls: Vec<Die>,
    futures: OnceCell<FxHashMap<u64, Die>>,
    /// Each function's address ranges, in order of address.
    functions: Vec<(Range<u64>, Die)>,
    pub statics: Vec<Static>,
}

impl DebugInfo {
    /// Reads the DWARF in `holder`, which is the file at `path` or its separate debug file.
    pub fn open(holder: DebugFile, path: &Path, directories: &[PathBuf]) -> Option<Self> {
        let (dwarf, split) = dwarf::open(holder, path, directories, true)?;
        let dwarf: &'static Dwarf<Bytes> = Box::leak(Box::new(dwarf));
        let mut info = Self::default();
        dwarf.sup().into_iter().for_each(|supplement| info.add_units(supplement, None));
        info.add_units(dwarf, None);
        for index in 0..info.units.len() {
            let skeleton = info.units[index].unit.unit_ref(info.units[index].dwarf);
            let name = skeleton.dwo_name().ok().flatten();
            let name = name.and_then(|name| skeleton.attr_string(name).ok());
            if let Some(found) =
                skeleton.dwo_id.and_then(|id| split.find(id, dwarf, name, skeleton.comp_dir))
            {
                info.add_units(Box::leak(Box::new(found)), Some(index));
            }
        }
        let unhashed =
            Vec::from_iter((0..info.units.len() as u32).flat_map(|unit| info.index(unit)));
        for die in unhashed {
            let hash = index::hash_of(&info.segments(die));
            info.definitions.entry(hash).or_insert(die);
        }
        info.functions.sort_unstable_by_key(|(range, _)| range.start);
        Some(info)
    }

    fn add_units(&mut self, dwarf: &'static Dwarf<Bytes>, skeleton: Option<usize>) {
        let (mut units, mut type_units) = (dwarf.units(), dwarf.type_units());
        let headers = std::iter::from_fn(|| units.next().ok()?)
            .chain(std::iter::from_fn(|| type_units.next().ok()?));
        // All of Rust's units share one table of abbreviations.
        let mut tables: FxHashMap<usize, Option<Arc<gimli::Abbreviations>>> = FxHashMap::default();
        for header in headers.filter(|header| u32::try_from(header.length_including_self()).is_ok())
        {
            let table = tables.entry(header.debug_abbrev_offset().0);
            let table = table.or_insert_with(|| dwarf.abbreviations(&header).ok()).clone();
            let Some(Ok(mut unit)) =
                table.map(|table| gimli::Unit::new_with_abbreviations(dwarf, header, table))
            else {
                continue;
            };
            unit.line_program = None;
            skeleton.inspect(|&index| unit.copy_relocated_attributes(&self.units[index].unit));
            let index = self.units.len() as u32;
            if let UnitType::Type { type_signature, type_offset }
            | UnitType::SplitType { type_signature, type_offset } = header.type_()
            {
                let die = Die { unit: index, offset: type_offset.0 as u32 };
                self.by_signature.insert(type_signature.0, die);
            }
            if header.debug_info_offset().is_some() {
                self.sections.entry(dwarf).or_default().push(index);
            }
            let rust = rust_version(unit.unit_ref(dwarf));
            self.units.push(Unit {
                dwarf,
                unit,
                scopes: Vec::new(),
                rust,
                skeleton: skeleton.map(|index| index as u32),
                has_types: false,
                has_bare_templates: false,
            });
        }
    }

    fn unit(&self, die: Die) -> UnitRef<'_, Bytes> {
        let Unit { dwarf, unit, .. } = &self.units[die.unit as usize];
        unit.unit_ref(dwarf)
    }

    fn entry(&self, die: Die) -> Option<Entry> {
        self.unit(die).entry(UnitOffset(die.offset as usize)).ok()
    }

    /// Each child of an entry.
    fn children(&self, die: Die) -> Vec<(Die, Entry)> {
        let unit = self.unit(die);
        let mut found = Vec::new();
        if let Ok(mut tree) = unit.entries_tree(Some(UnitOffset(die.offset as usize)))
            && let Ok(root) = tree.root()
        {
            let mut children = root.children();
            while let Ok(Some(child)) = children.next() {
                let entry = child.entry();
                found.push((Die { offset: entry.offset().0 as u32, ..die }, entry.clone()));
            }
        }
        found
    }

    /// The entry that attribute `name` refers to. `entry` is the entry at `die`.
    fn reference(&self, die: Die, entry: &Entry, name: DwAt) -> Option<Die> {
        let own = self.units[die.unit as usize].dwarf;
        let (dwarf, offset) = match entry.attr_value(name)? {
            AttributeValue::UnitRef(offset) => return Some(Die { offset: offset.0 as u32, ..die }),
            AttributeValue::DebugTypesRef(key) => return self.by_signature.get(&key.0).copied(),
            AttributeValue::DebugInfoRef(offset) => (own, offset),
            AttributeValue::DebugInfoRefSup(offset) => (own.sup()?, offset),
            _ => return None,
        };
        let units = self.sections.get(&std::ptr::from_ref(dwarf))?;
        let header = |unit: u32| &self.units[unit as usize].unit.header;
        let after = units.partition_point(|&unit| header(unit).offset().0 <= offset.0);
        let unit = units[after.checked_sub(1)?];
        Some(Die { unit, offset: offset.to_unit_offset(header(unit))?.0 as u32 })
    }

    /// An entry, then the entries that it takes its other attributes from.
    fn origins(&self, die: Die) -> impl Iterator<Item = (Die, Entry)> {
        let with_entry = |die| Some((die, self.entry(die)?));
        std::iter::successors(with_entry(die), move |(die, entry)| {
            let origin = self.reference(*die, entry, gimli::DW_AT_abstract_origin);
            with_entry(origin.or_else(|| self.reference(*die, entry, gimli::DW_AT_specification))?)
        })
        .take(MAX_CHAIN_LEN)
    }

    fn text(&self, die: Die, entry: &Entry, name: DwAt) -> Option<Cow<'static, str>> {
        Some(self.unit(die).attr_string(entry.attr_value(name)?).ok()?.to_string_lossy())
    }

    fn name(&self, die: Die) -> Option<Cow<'static, str>> {
        self.origins(die).find_map(|(die, entry)| {
            match self.text(die, &entry, gimli::DW_AT_name)? {
                Cow::Borrowed(name)
                    if self.units[die.unit as usize].has_bare_templates
                        && index::is_record(entry.tag())
                        && !name.contains('<') =>
                {
                    Some(self.with_arguments(die, name).unwrap_or(name).into())
                }
                name => Some(name),
            }
        })
    }

    /// The type of a variable, or the one that a function returns.
    fn type_of(&self, die: Die) -> Option<Die> {
        self.origins(die).find_map(|(die, entry)| self.reference(die, &entry, gimli::DW_AT_type))
    }

    /// The namespace, record or function that an entry is declared in.
    fn parent(&self, die: Die) -> Option<Die> {
        let (die, _) = self.origins(die).last()?;
        let scopes = &self.units[die.unit as usize].scopes;
        let before =
            scopes.partition_point(|scope| scope.span.start < die.offset).checked_sub(1)?;
        std::iter::successors(Some(&scopes[before]), |scope| Some(&scopes[scope.parent? as usize]))
            .find(|scope| scope.span.contains(&die.offset))
            .map(|scope| Die { offset: scope.span.start, ..die })
    }

    /// The names of an entry's scopes and its own, outermost first.
    fn segments(&self, die: Die) -> Vec<Cow<'static, str>> {
        let scopes = std::iter::successors(Some(die), |&die| self.parent(die)).take(MAX_CHAIN_LEN);
        let mut names: Vec<_> = scopes.map(|die| self.name(die).unwrap_or_default()).collect();
        names.reverse();
        names
    }

    fn qualified_name(&self, die: Die) -> String {
        let mut segments = self.segments(die);
        segments.retain(|segment| !segment.is_empty());
        segments.join("::")
    }

    /// The mangled name of a function or static or, failing that, its qualified one.
    pub fn symbol(&self, die: Die) -> String {
        let mangled = self.origins(die).find_map(|(die, entry)| {
            self.text(die, &entry, gimli::DW_AT_linkage_name)
                .or_else(|| self.text(die, &entry, gimli::DW_AT_MIPS_linkage_name))
        });
        mangled.map_or_else(|| self.qualified_name(die), Cow::into_owned)
    }

    /// The symbol and type of a static.
    pub fn describe(&self, variable: &Static) -> Option<(String, Die)> {
        Some((self.symbol(variable.die), self.type_of(variable.die)?))
    }

    pub fn alias(&self, name: &str) -> Option<Die> {
        self.aliases.get(&index::hash_of(&[name])).copied()
    }

    /// The record with this qualified name.
    pub fn definition(&self, segments: &[impl AsRef<str>]) -> Option<Die> {
        self.definitions.get(&index::hash_of(segments)).copied()
    }
}

fn rust_version(unit: UnitRef<Bytes>) -> Option<u32> {
    let root = unit.entry(unit.header.root_offset()).ok()?;
    let language = root.attr_value(gimli::DW_AT_language)?;
    let minor = || {
        let producer = unit.attr_string(root.attr_value(gimli::DW_AT_producer)?).ok()?;
        producer.to_string().ok()?.split_once("rustc version 1.")?.1.split('.').next()?.parse().ok()
    };
    (language == AttributeValue::Language(gimli::DW_LANG_Rust)).then(|| minor().unwrap_or(u32::MAX))
}
