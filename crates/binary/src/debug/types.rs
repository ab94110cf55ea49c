//! Types, with their aliases and qualifiers seen through.

use super::index::{hash_of, is_record};
use super::{DebugInfo, Die, Entry, MAX_CHAIN_LEN};
use gimli::{AttributeValue, DwAt, constants as dw};

#[derive(Clone, Debug, Default)]
pub struct Type {
    /// The type's name, with its path. An anonymous type goes by its alias.
    pub name: String,
    /// The aliases that led to the type, such as `uintptr_t`, and `_Atomic` if that qualifier did.
    pub aliases: Vec<String>,
    /// The minor version of the Rust compiler that described the type, if one did.
    pub rust: Option<u32>,
    pub size: u64,
    /// The type's alignment, or 0 if it is not stated.
    pub align: u64,
    pub form: Form,
}

#[derive(Clone, Debug, Default)]
pub enum Form {
    /// A function, or anything else that is neither a number nor points at data.
    Plain,
    Number,
    /// A pointer or reference. `to` is missing for `void`.
    Pointer {
        to: Option<Die>,
        is_reference: bool,
    },
    /// An array. `len` is missing for a flexible array.
    Array {
        element: Die,
        len: Option<u64>,
    },
    Record(Record),
    /// A record that is only declared here, with the segments of its name.
    Declared(Vec<String>),
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default)]
pub struct Record {
    pub fields: Vec<Field>,
    pub variants: Option<Variants>,
    /// The record's template or generic arguments that are types, by parameter, and the types and
    /// aliases that are declared in it.
    pub arguments: Vec<(String, Die)>,
    pub is_union: bool,
    pub is_polymorphic: bool,
    /// Whether the record has a virtual base. Its offset is not fixed, so it is not among the
    /// fields.
    pub has_virtual_base: bool,
    /// For a closure, lambda or future: the symbol of its body, or of the function that defines it.
    pub closure_of: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Field {
    /// The field's name, which is empty for a base class.
    pub name: String,
    pub offset: u64,
    pub of_type: Die,
    pub is_mutable: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Variants {
    pub discriminant: Option<Field>,
    /// Each case's discriminant value and its field. A case without a value takes all other values.
    pub cases: Vec<(Option<u64>, Field)>,
}

fn number(entry: &Entry, name: DwAt) -> Option<u64> {
    match entry.attr_value(name)? {
        // The discriminant of a 128-bit enum.
        AttributeValue::Block(bytes) => {
            bytes.slice().first_chunk().copied().map(u64::from_le_bytes)
        }
        AttributeValue::Sdata(value) => Some(value as u64),
        value => value.udata_value(),
    }
}

impl DebugInfo {
    /// The entry behind any aliases and qualifiers. Gives nothing for `void`.
    fn underlying(&self, mut die: Die, aliases: &mut Vec<String>) -> Option<(Die, Entry)> {
        for _ in 0..MAX_CHAIN_LEN {
            let entry = self.entry(die)?;
            let mut next = dw::DW_AT_type;
            match entry.tag() {
                dw::DW_TAG_typedef => aliases.push(self.qualified_name(die)),
                dw::DW_TAG_atomic_type => aliases.push("_Atomic".into()),
                dw::DW_TAG_const_type | dw::DW_TAG_volatile_type | dw::DW_TAG_restrict_type => {}
                _ if entry.has_attr(dw::DW_AT_signature) => next = dw::DW_AT_signature,
                _ => return Some((die, entry)),
            }
            die = self.reference(die, &entry, next)?;
        }
        None
    }

    pub(super) fn type_name(&self, die: Option<Die>, depth: usize) -> String {
        let mut aliases = Vec::new();
        let found = die.filter(|_| depth < MAX_CHAIN_LEN);
        let Some((die, entry)) = found.and_then(|die| self.underlying(die, &mut aliases)) else {
            return "void".into();
        };
        let inner = || self.type_name(self.reference(die, &entry, dw::DW_AT_type), depth + 1);
        match entry.tag() {
            _ if self.name(die).is_some() => self.qualified_name(die),
            dw::DW_TAG_pointer_type => format!("{}*", inner()),
            dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type => format!("{}&", inner()),
            dw::DW_TAG_array_type => format!("{}[]", inner()),
            _ => aliases.pop().unwrap_or_else(|| {
                let scope = self.qualified_name(die);
                format!("{scope}{}{{unnamed}}", if scope.is_empty() { "" } else { "::" })
            }),
        }
    }

    /// Describes a type. Gives nothing for `void`, or for a type that cannot be read.
    pub fn read_type(&self, named: Die) -> Option<Type> {
        let mut aliases = Vec::new();
        let (die, entry) = self.underlying(named, &mut aliases)?;
        let inner = self.reference(die, &entry, dw::DW_AT_type);
        let mut size = number(&entry, dw::DW_AT_byte_size);
        let form = match entry.tag() {
            tag @ (dw::DW_TAG_pointer_type
            | dw::DW_TAG_reference_type
            | dw::DW_TAG_rvalue_reference_type) => {
                size = size.or(Some(8));
                let to = inner.filter(|&to| self.underlying(to, &mut Vec::new()).is_some());
                Form::Pointer { to, is_reference: tag != dw::DW_TAG_pointer_type }
            }
            dw::DW_TAG_array_type => Form::Array { element: inner?, len: self.array_len(die) },
            tag if is_record(tag) && size.is_none() => {
                Form::Declared(self.segments(die).into_iter().map(String::from).collect())
            }
            tag if is_record(tag) => Form::Record(self.record(die, &entry)),
            dw::DW_TAG_base_type | dw::DW_TAG_enumeration_type => Form::Number,
            _ => Form::Plain,
        };
        Some(Type {
            name: self.type_name(Some(named), 0),
            aliases,
            rust: self.units[die.unit as usize].rust,
            size: size.unwrap_or(0),
            align: number(&entry, dw::DW_AT_alignment).unwrap_or(0),
            form,
        })
    }

    /// An array's length: the product of all its dimensions.
    pub(super) fn array_len(&self, die: Die) -> Option<u64> {
        self.children(die).iter().try_fold(1u64, |len, (_, dimension)| {
            let count = number(dimension, dw::DW_AT_count)
                .or_else(|| Some(number(dimension, dw::DW_AT_upper_bound)?.wrapping_add(1)))?;
            len.checked_mul(count)
        })
    }

    fn field(&self, die: Die, entry: &Entry) -> Option<Field> {
        /// A narrower bit field cannot hold an address.
        const ADDRESS_BITS: u64 = 47;
        let bits = number(entry, dw::DW_AT_bit_size);
        if [dw::DW_AT_declaration, dw::DW_AT_external].into_iter().any(|name| entry.has_attr(name))
            || bits.is_some_and(|bits| bits < ADDRESS_BITS)
        {
            return None;
        }
        // Before DWARF 4, a bit field's offset counts from the high end of its word.
        let from_top = number(entry, dw::DW_AT_bit_offset).zip(bits);
        let first_bit =
            from_top.map(|(above, bits)| 64u64.saturating_sub(above.saturating_add(bits)));
        let first_bit = first_bit.or(number(entry, dw::DW_AT_data_bit_offset)).unwrap_or(0);
        let offset = match entry.attr_value(dw::DW_AT_data_member_location) {
            None => 0,
            // DWARF 2 can give a field's offset only as an expression.
            Some(AttributeValue::Exprloc(mut expression)) => {
                match gimli::Operation::parse(&mut expression.0, self.unit(die).encoding()) {
                    Ok(gimli::Operation::PlusConstant { value }) => value,
                    _ => return None,
                }
            }
            Some(offset) => offset.udata_value()?,
        };
        Some(Field {
            name: self.text(die, entry, dw::DW_AT_name).unwrap_or_default().into_owned(),
            offset: offset.wrapping_add(first_bit / 8),
            of_type: self.reference(die, entry, dw::DW_AT_type)?,
            is_mutable: entry.has_attr(dw::DW_AT_mutable),
        })
    }

    /// The template or generic arguments of a record or function.
    pub fn arguments(&self, die: Die) -> Vec<(String, Die)> {
        let all = self.origins(die).flat_map(|(die, _)| self.children(die));
        all.filter_map(|(die, entry)| self.argument(die, &entry)).collect()
    }

    fn argument(&self, die: Die, entry: &Entry) -> Option<(String, Die)> {
        (entry.tag() == dw::DW_TAG_template_type_parameter).then(|| {
            let name = self.text(die, entry, dw::DW_AT_name).unwrap_or_default();
            Some((name.into_owned(), self.reference(die, entry, dw::DW_AT_type)?))
        })?
    }

    fn record(&self, die: Die, entry: &Entry) -> Record {
        let mut record = Record {
            is_union: entry.tag() == dw::DW_TAG_union_type,
            is_polymorphic: entry.has_attr(dw::DW_AT_containing_type),
            closure_of: self.closure_of(die),
            ..Record::default()
        };
        for (die, entry) in self.children(die) {
            match entry.tag() {
                dw::DW_TAG_inheritance if entry.has_attr(dw::DW_AT_virtuality) => {
                    record.has_virtual_base = true;
                }
                dw::DW_TAG_member | dw::DW_TAG_inheritance => {
                    record.fields.extend(self.field(die, &entry));
                }
                dw::DW_TAG_variant_part => record.variants = Some(self.variants(die, &entry)),
                tag if tag == dw::DW_TAG_typedef || is_record(tag) => {
                    let name = self.name(die);
                    record.arguments.extend(name.map(|name| (name.into_owned(), die)));
                }
                _ => record.arguments.extend(self.argument(die, &entry)),
            }
        }
        record
    }

    fn variants(&self, die: Die, entry: &Entry) -> Variants {
        let discriminant = self.reference(die, entry, dw::DW_AT_discr);
        let cases = self.children(die).into_iter();
        let cases = cases.filter(|(_, entry)| entry.tag() == dw::DW_TAG_variant);
        let case = |(die, entry): (Die, Entry)| {
            let (member, member_entry) = self.children(die).into_iter().next()?;
            Some((number(&entry, dw::DW_AT_discr_value), self.field(member, &member_entry)?))
        };
        Variants {
            discriminant: discriminant.and_then(|die| self.field(die, &self.entry(die)?)),
            cases: cases.filter_map(case).collect(),
        }
    }

    /// The symbol of a closure or future that a Rust function defines. It has the type where the
    /// function's path in DWARF has only `{impl#0}`.
    pub fn closure_in(&self, function: &[impl AsRef<str>]) -> Option<String> {
        self.closures.get(&hash_of(function)).map(|&body| self.symbol(body))
    }

    fn closure_of(&self, die: Die) -> Option<String> {
        let name = self.name(die).unwrap_or_default();
        if name.starts_with('{') && name.contains("_env#") {
            let scope = self.parent(die)?;
            let body = self.closure_in(&self.segments(scope));
            return Some(body.unwrap_or_else(|| self.qualified_name(scope)));
        }
        let scope = self.parent(die).filter(|_| name.is_empty() || name.starts_with("<lambda"))?;
        (self.entry(scope)?.tag() == dw::DW_TAG_subprogram).then(|| self.symbol(scope))
    }

    /// The type that a static is the vtable of, in Rust.
    pub fn implementor(&self, variable: &super::Static) -> Option<Die> {
        self.name(variable.die).filter(|name| name.ends_with("::{vtable}"))?;
        let table = self.type_of(variable.die)?;
        self.reference(table, &self.entry(table)?, dw::DW_AT_containing_type)
    }

    /// What a pointer or reference leads to, which is nothing for `void`. Rust's `Pin` is seen through.
    pub fn pointee(&self, die: Die) -> Option<Option<Die>> {
        let (mut die, mut entry) = self.underlying(die, &mut Vec::new())?;
        if self.name(die).is_some_and(|name| name.starts_with("Pin<")) {
            (die, entry) = self.underlying(self.arguments(die).first()?.1, &mut Vec::new())?;
        }
        let to = self.reference(die, &entry, dw::DW_AT_type);
        [dw::DW_TAG_pointer_type, dw::DW_TAG_reference_type]
            .contains(&entry.tag())
            .then(|| to.filter(|&to| self.underlying(to, &mut Vec::new()).is_some()))
    }
}
