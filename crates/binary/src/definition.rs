//! What DWARF says of a function's definition, whichever units that is spread over.

use crate::dwarf::Bytes;
use gimli::{
    AttributeValue, DebugInfoOffset, Dwarf, Unit, UnitHeader, UnitOffset, UnitRef, constants as dw,
};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;

#[derive(Default)]
pub struct Definition {
    /// The name without a path. Unlike Rust's older symbols, it has the generic arguments.
    pub name: String,
    /// The file and line, which line tables alone do not give.
    pub position: Option<(PathBuf, u32)>,
    pub returns_void_pointer: bool,
}

#[derive(Clone, Copy)]
pub struct Die<'a> {
    pub unit: UnitRef<'a, Bytes>,
    pub offset: UnitOffset,
}

/// Each function, type and namespace of a unit in order, with the one that it lies in.
type Scopes = Vec<(UnitOffset, Option<UnitOffset>)>;

/// The address of a file's `.debug_info`, and a unit's place in that.
type UnitKey = (usize, usize);

/// Follows references between entries.
#[derive(Default)]
pub struct Definitions {
    headers: RefCell<FxHashMap<usize, Vec<UnitHeader<Bytes>>>>,
    units: RefCell<FxHashMap<UnitKey, Option<&'static Unit<Bytes>>>>,
    scopes: RefCell<FxHashMap<UnitKey, Rc<Scopes>>>,
}

fn identity(dwarf: &Dwarf<Bytes>) -> usize {
    gimli::Section::reader(&dwarf.debug_info).as_ptr() as usize
}

impl Die<'_> {
    fn attribute(self, name: gimli::DwAt) -> Option<AttributeValue<Bytes>> {
        self.unit.entry(self.offset).ok()?.attr_value(name)
    }

    fn tag(self) -> Option<gimli::DwTag> {
        Some(self.unit.entry(self.offset).ok()?.tag())
    }

    fn text(self, value: AttributeValue<Bytes>) -> Option<String> {
        Some(self.unit.attr_string(value).ok()?.to_string_lossy().into_owned())
    }

    /// The same for the entries of all copies of one function that a unit has, and for no others.
    pub fn origin(self) -> [usize; 3] {
        let origin = match self.attribute(dw::DW_AT_abstract_origin) {
            Some(AttributeValue::UnitRef(offset)) => offset.0,
            Some(
                AttributeValue::DebugInfoRef(offset) | AttributeValue::DebugInfoRefSup(offset),
            ) => !offset.0,
            _ => self.offset.0,
        };
        [identity(self.unit.dwarf), self.unit.header.offset().0, origin]
    }
}

impl Definitions {
    fn at<'a>(&self, dwarf: &'a Dwarf<Bytes>, offset: DebugInfoOffset) -> Option<Die<'a>> {
        let mut headers = self.headers.borrow_mut();
        let headers = headers.entry(identity(dwarf)).or_insert_with(|| {
            let mut units = dwarf.units();
            std::iter::from_fn(|| units.next().ok()?).collect()
        });
        let index = headers.partition_point(|it| it.offset().0 <= offset.0).checked_sub(1)?;
        // Like the sections, a unit is never freed.
        let parse = || Some(&*Box::leak(Box::new(dwarf.unit(headers[index]).ok()?)));
        let unit =
            (*self.units.borrow_mut().entry((identity(dwarf), index)).or_insert_with(parse))?;
        Some(Die { unit: unit.unit_ref(dwarf), offset: offset.to_unit_offset(&unit.header)? })
    }

    fn follow<'a>(&self, die: Die<'a>, name: gimli::DwAt) -> Option<Die<'a>> {
        match die.attribute(name)? {
            AttributeValue::UnitRef(offset) => Some(Die { offset, ..die }),
            AttributeValue::DebugInfoRef(offset) => self.at(die.unit.dwarf, offset),
            AttributeValue::DebugInfoRefSup(offset) => self.at(die.unit.dwarf.sup()?, offset),
            _ => None,
        }
    }

    /// An entry and those that it stands for. Each leaves out what a later one has the same.
    fn chain<'a>(&self, die: Die<'a>) -> Vec<Die<'a>> {
        const MAX_LEN: usize = 8;
        let next = |&die: &Die<'a>| {
            self.follow(die, dw::DW_AT_abstract_origin)
                .or_else(|| self.follow(die, dw::DW_AT_specification))
        };
        std::iter::successors(Some(die), next).take(MAX_LEN).collect()
    }

    fn name(&self, die: Die) -> Option<String> {
        self.chain(die).into_iter().find_map(|it| it.text(it.attribute(dw::DW_AT_name)?))
    }

    pub fn of(&self, function: Die) -> Definition {
        let chain = self.chain(function);
        let find = |name| chain.iter().find_map(|&die| Some((die, die.attribute(name)?)));
        let position = || {
            let line = find(dw::DW_AT_decl_line)?.1.udata_value()?.try_into().ok()?;
            let (die, AttributeValue::FileIndex(index)) = find(dw::DW_AT_decl_file)? else {
                return None;
            };
            let header = die.unit.line_program.as_ref()?.header();
            let file = header.file(index)?;
            // After link-time optimisation, the definition may be in another crate's unit.
            let built_in = die.unit.comp_dir.map(|it| it.to_string_lossy().into_owned());
            let directory = file.directory(header).and_then(|it| die.text(it));
            let directory = directory.filter(|it| Some(it) != built_in.as_ref());
            let parts = built_in.into_iter().chain(directory).chain([die.text(file.path_name())?]);
            Some((parts.collect(), line))
        };
        let returned = chain.iter().find_map(|&die| self.follow(die, dw::DW_AT_type));
        Definition {
            name: find(dw::DW_AT_name).and_then(|(die, name)| die.text(name)).unwrap_or_default(),
            position: position(),
            returns_void_pointer: returned.is_some_and(|it| {
                it.tag() == Some(dw::DW_TAG_pointer_type) && it.attribute(dw::DW_AT_type).is_none()
            }),
        }
    }

    /// The path of a C++ function that has no symbol, as gcc's lambdas and local functions have not.
    pub fn path(&self, function: Die) -> Vec<String> {
        const MAX_LEN: usize = 32;
        let (mut path, mut die) = (Vec::new(), function);
        while path.len() < MAX_LEN {
            let is_in_lambda = path.last().is_some_and(|it: &String| it.starts_with("operator()"));
            path.push(match self.name(die).filter(|name| !name.starts_with("<lambda")) {
                Some(name) => name,
                None if die.tag() == Some(dw::DW_TAG_namespace) => "(anonymous namespace)".into(),
                None if is_in_lambda => "{lambda}".into(),
                None => "{unnamed type}".into(),
            });
            let Some(outer) = self.outer(die) else { break };
            die = outer;
        }
        path.reverse();
        path
    }

    fn outer<'a>(&self, die: Die<'a>) -> Option<Die<'a>> {
        let declaration = self.chain(die).pop()?;
        let scopes = self.scopes(declaration.unit);
        let at = scopes.binary_search_by_key(&declaration.offset, |it| it.0).ok()?;
        Some(Die { offset: scopes[at].1?, ..declaration })
    }

    fn scopes(&self, unit: UnitRef<Bytes>) -> Rc<Scopes> {
        let key = (identity(unit.dwarf), unit.header.offset().0);
        let read = || {
            let mut scopes = Vec::new();
            let _ = read_scopes(unit, &mut scopes);
            scopes.into()
        };
        self.scopes.borrow_mut().entry(key).or_insert_with(read).clone()
    }
}

fn read_scopes(unit: UnitRef<Bytes>, scopes: &mut Scopes) -> gimli::Result<()> {
    let (mut entries, mut open) = (unit.entries_raw(None)?, Vec::new());
    while !entries.is_empty() {
        let (offset, depth) = (entries.next_offset(), entries.next_depth());
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        entries.skip_attributes(abbreviation.attributes())?;
        while open.pop_if(|&mut (outer, _)| outer >= depth).is_some() {}
        if let dw::DW_TAG_subprogram
        | dw::DW_TAG_namespace
        | dw::DW_TAG_structure_type
        | dw::DW_TAG_class_type
        | dw::DW_TAG_union_type = abbreviation.tag()
        {
            scopes.push((offset, open.last().map(|&(_, outer)| outer)));
            open.push((depth, offset));
        }
    }
    Ok(())
}
