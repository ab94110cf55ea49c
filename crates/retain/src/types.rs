//! The types of all of a program's files, and fields found by name.

use crate::Module;
use costscope_binary::{DebugInfo, Die, Form, Image, Record, Type};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

/// How deep to look into a type. Only damaged DWARF has one that holds itself.
pub const DEEPEST: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TypeRef {
    pub file: u32,
    pub die: Die,
}

pub struct Known {
    pub id: TypeRef,
    pub what: Type,
}

/// A type's description. It has its definition, if any file does, and an array has its size.
pub type Ty = Rc<Known>;

impl std::ops::Deref for Known {
    type Target = Type;

    fn deref(&self) -> &Type {
        &self.what
    }
}

impl Known {
    pub fn record(&self) -> Option<&Record> {
        if let Form::Record(record) = &self.form { Some(record) } else { None }
    }

    /// The type's path without arguments, and without the namespaces that only version libstdc++.
    pub fn head(&self) -> String {
        let head = self.name.split('<').next().unwrap_or_default();
        let is_whole = crate::layout::names::arguments_end(&self.name);
        if is_whole { head.replace("__cxx11::", "") } else { String::new() }
    }
}

#[derive(Default)]
pub struct Types {
    images: BTreeMap<u32, Rc<Image>>,
    known: FxHashMap<TypeRef, Ty>,
}

impl Types {
    pub fn add(&mut self, module: &Module) {
        self.images.entry(module.file).or_insert_with(|| module.image.clone());
    }

    /// The record with this qualified name, from `file` if that has it.
    pub fn definition(&mut self, file: u32, segments: &[impl AsRef<str>]) -> Option<Ty> {
        let find = |(&file, image): (&u32, &Rc<Image>)| {
            Some(TypeRef { file, die: image.debug.as_ref()?.definition(segments)? })
        };
        let id = self.images.get_key_value(&file).into_iter().chain(&self.images).find_map(find)?;
        Some(self.get(id))
    }

    fn debug(&self, file: u32) -> Option<&DebugInfo> {
        self.images.get(&file)?.debug.as_ref()
    }

    pub fn get(&mut self, id: TypeRef) -> Ty {
        if let Some(known) = self.known.get(&id) {
            return known.clone();
        }
        self.known.insert(id, Rc::new(Known { id, what: Type::default() }));
        let mut what = self.debug(id.file).and_then(|it| it.read_type(id.die)).unwrap_or_default();
        let mut defined = None;
        match &what.form {
            Form::Declared(segments) => defined = self.definition(id.file, segments),
            &Form::Array { element, len } => {
                let element = self.get(TypeRef { die: element, ..id });
                what.size = element.size.saturating_mul(len.unwrap_or(0));
            }
            _ => {}
        }
        let known = defined.unwrap_or_else(|| Rc::new(Known { id, what }));
        self.known.insert(id, known.clone());
        known
    }

    /// A type that `outer` refers to.
    pub fn inner(&mut self, outer: &Known, die: Die) -> Ty {
        self.get(TypeRef { die, ..outer.id })
    }

    pub fn argument(&mut self, outer: &Known, name: &str) -> Option<Ty> {
        let &(_, die) = outer.record()?.arguments.iter().find(|(own, _)| own == name)?;
        Some(self.inner(outer, die))
    }

    pub fn pointee(&mut self, pointer: &Known) -> Option<Ty> {
        let Form::Pointer { to, .. } = pointer.form else { return None };
        Some(self.inner(pointer, to?))
    }

    /// The offset and type of the shallowest field, at any depth, that `is_wanted` by name and type.
    pub fn search(
        &mut self,
        outer: &Ty,
        is_wanted: impl Fn(&str, &Known) -> bool,
    ) -> Option<(u64, Ty)> {
        const MAX_RECORDS: usize = 500;
        let mut pending = VecDeque::from([(0u64, outer.clone())]);
        for _ in 0..MAX_RECORDS {
            let (at, outer) = pending.pop_front()?;
            for field in outer.record().iter().flat_map(|record| &record.fields) {
                let found = (at.wrapping_add(field.offset), self.inner(&outer, field.of_type));
                if is_wanted(&field.name, &found.1) {
                    return Some(found);
                }
                pending.push_back(found);
            }
        }
        None
    }

    /// Follows field names, each at any depth within the one before.
    pub fn field(&mut self, outer: &Ty, path: &[&str]) -> Option<(u64, Ty)> {
        path.iter().try_fold((0u64, outer.clone()), |(at, outer), name| {
            let (offset, inner) = self.search(&outer, |own, _| own == *name)?;
            Some((at.wrapping_add(offset), inner))
        })
    }

    pub fn align(&mut self, ty: &Ty) -> u64 {
        self.align_within(ty, 8).clamp(1, 1 << 30)
    }

    fn align_within(&mut self, ty: &Ty, depth: usize) -> u64 {
        let parts: Vec<Die> = match &ty.form {
            _ if ty.align != 0 || depth == 0 => return ty.align,
            Form::Record(record) => record.fields.iter().map(|field| field.of_type).collect(),
            &Form::Array { element, .. } => vec![element],
            _ => return if ty.size.is_power_of_two() { ty.size.min(16) } else { 8 },
        };
        let align = |die| {
            let part = self.inner(ty, die);
            self.align_within(&part, depth - 1)
        };
        parts.into_iter().map(align).max().unwrap_or(1)
    }
}
