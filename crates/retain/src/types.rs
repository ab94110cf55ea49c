//! The types of all of a program's files, and fields found by name.

use crate::Module;
use crate::descriptions::Descriptions;
use crate::layout::names;
use costscope_binary::{DebugInfo, Die, Field, Form, Image, Record, Type};
use costscope_model::naming::split_outside;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

/// How deep to look into a type. Only damaged DWARF has one that holds itself.
pub const DEEPEST: usize = 100;
/// How many of a type's parts a search looks at.
const MAX_RECORDS: usize = 500;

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

    pub fn is_pointer(&self) -> bool {
        matches!(self.form, Form::Pointer { .. })
    }

    /// The type's path without arguments. Empty for a type inside a template.
    pub fn path(&self) -> &str {
        let head = self.name.split('<').next().unwrap_or_default();
        if names::arguments_end(&self.name) { head } else { "" }
    }

    /// The type's path without the namespaces that only give a library's version.
    pub fn head(&self) -> String {
        names::without_versions(self.path())
    }

    /// A record's fields, and those that stand for its variants.
    fn members(&self) -> impl Iterator<Item = &Field> {
        let cases = self.record().and_then(|it| it.variants.as_ref()).map(|it| &it.cases);
        let fields = self.record().into_iter().flat_map(|record| &record.fields);
        fields.chain(cases.into_iter().flatten().map(|(_, field)| field))
    }
}

pub struct Types {
    pub descriptions: Rc<Descriptions>,
    images: BTreeMap<u32, Rc<Image>>,
    known: FxHashMap<TypeRef, Ty>,
}

impl Types {
    pub fn new(descriptions: Rc<Descriptions>) -> Self {
        Self { descriptions, images: BTreeMap::new(), known: FxHashMap::default() }
    }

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

    /// The record or alias that a user would call by this name.
    pub fn named(&mut self, file: u32, name: &str) -> Option<Ty> {
        let alias = self.debug(file).and_then(|debug| debug.alias(name));
        self.definition(file, &split_outside(name, "::"))
            .or_else(|| Some(self.get(TypeRef { file, die: alias? })))
    }

    /// The label of the function that defines closures at this path in DWARF.
    pub fn definer(&self, path: &str) -> Option<String> {
        let segments = split_outside(path, "::");
        let symbol =
            self.images.values().find_map(|it| it.debug.as_ref()?.closure_in(&segments))?;
        Some(names::definer(&symbol))
    }

    pub fn debug(&self, file: u32) -> Option<&DebugInfo> {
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
            Form::Declared(segments) => {
                defined = self.definition(id.file, segments);
                let path = what.name.split('<').next().unwrap_or_default();
                let described = self.descriptions.0.iter().filter(|it| it.matches(path));
                what.size = described.filter_map(|it| it.size).next().unwrap_or(0);
            }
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
        let mut pending = VecDeque::from([(0u64, outer.clone())]);
        for _ in 0..MAX_RECORDS {
            let (at, outer) = pending.pop_front()?;
            for field in outer.members() {
                let found = (at.wrapping_add(field.offset), self.inner(&outer, field.of_type));
                if is_wanted(&field.name, &found.1) {
                    return Some(found);
                }
                pending.push_back(found);
            }
        }
        None
    }

    /// The offset and type of the first value in `outer`, in order of fields, that is no record
    /// and `is_wanted`.
    pub fn first_leaf(
        &mut self,
        outer: &Ty,
        is_wanted: impl Fn(&mut Self, &Ty) -> bool,
    ) -> Option<(u64, Ty)> {
        let mut pending = vec![(0u64, outer.clone())];
        for _ in 0..MAX_RECORDS {
            let (at, ty) = pending.pop()?;
            if ty.record().is_none() && is_wanted(self, &ty) {
                return Some((at, ty));
            }
            let inner = |it: &Field| (at.wrapping_add(it.offset), self.inner(&ty, it.of_type));
            let members: Vec<_> = ty.members().map(inner).collect();
            pending.extend(members.into_iter().rev());
        }
        None
    }

    /// Whether a value of type `outer` has one of type `inner` at an offset.
    pub fn has_at(&mut self, outer: TypeRef, offset: u64, inner: TypeRef) -> bool {
        let (inner, mut pending) = (self.get(inner), vec![(offset, self.get(outer))]);
        for _ in 0..MAX_RECORDS {
            let Some((offset, ty)) = pending.pop() else { break };
            if offset == 0 && ty.name == inner.name {
                return true;
            } else if let Form::Array { element, .. } = ty.form {
                let element = self.inner(&ty, element);
                pending.push((offset % element.size.max(1), element));
            }
            for field in ty.members() {
                let part = self.inner(&ty, field.of_type);
                pending.extend(
                    offset.checked_sub(field.offset).filter(|&it| it < part.size).zip(Some(part)),
                );
            }
        }
        false
    }

    /// Whether a type is a pointer to anything but a function.
    pub fn points_to_data(&mut self, ty: &Ty) -> bool {
        let is_function = |to: Ty| matches!(to.form, Form::Plain) && to.size == 0;
        ty.is_pointer() && !self.pointee(ty).is_some_and(is_function)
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
