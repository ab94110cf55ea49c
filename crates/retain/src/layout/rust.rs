//! Rust's pointers and basic collections, and tokio's tasks. Other containers are described in
//! `containers/rust.toml`.
//!
//! Each rule finds its fields by name. If one is missing, the rule gives nothing, and the type is
//! taken as a plain struct with raw pointers.

use super::compile::{Compiler, Spot};
use super::names::{arguments, definer, last_segment, wrapped};
use super::{KindId, Layouts, Number, Rank, Reach, Recipe, Shape, Step, Trust, Used};
use crate::types::{DEEPEST, Known, Ty, TypeRef};
use costscope_binary::Form;
use costscope_model::{Retainer, RetainerKind};

/// The newtypes and collections that lend their name to the blocks inside.
const CONTAINERS: [&str; 10] = [
    "String",
    "OsString",
    "PathBuf",
    "CString",
    "HashMap",
    "HashSet",
    "HashTable",
    "BTreeMap",
    "BTreeSet",
    "BinaryHeap",
];

fn is_standard(ty: &Known) -> bool {
    ["std::", "core::", "alloc::", "hashbrown::"].iter().any(|path| ty.name.starts_with(path))
}

/// `&T`, `*const T` or `Box<T>`, whether one word or two.
fn is_pointer(ty: &Known) -> bool {
    matches!(ty.form, Form::Pointer { .. })
        || ["&", "*", "alloc::boxed::Box<"].iter().any(|start| ty.name.starts_with(start))
}

/// Whether a dynamically sized type, as spelled, is nothing but its items.
fn is_slice(spelled: &str) -> bool {
    spelled.starts_with('[') || matches!(last_segment(spelled), "str" | "Path" | "OsStr" | "CStr")
}

/// A pointer of one or two words.
struct Handle {
    at: u64,
    to: Option<Ty>,
    /// The offset of a slice's length from the pointer's address word.
    len: Option<u64>,
    /// The offset of a trait object's vtable from the pointer's address word.
    vtable: Option<u64>,
}

impl Layouts {
    /// The name, header and value of a block that has a library's type around the user's.
    pub(super) fn rust_wrapper(&mut self, ty: &Ty) -> Option<(String, u64, TypeRef)> {
        let name = wrapped(&ty.name)?;
        if name.starts_with("Task") {
            return Some((name, 0, ty.id));
        }
        let value = ty.record()?.fields.iter().find(|it| matches!(&*it.name, "value" | "data"))?;
        Some((name, value.offset, TypeRef { die: value.of_type, ..ty.id }))
    }

    /// The kind of a block whose dynamically sized type, that of `kind`, ends with `concrete`.
    pub fn with_tail(&mut self, kind: KindId, concrete: &Ty, trust: Trust) -> Option<KindId> {
        let &Recipe::Object { ty, header, .. } = self.recipe(kind) else { return None };
        let align = self.types.align(concrete);
        let mut outer = self.types.get(ty);
        let (mut at, name) = (header.next_multiple_of(align), self.name(kind).to_owned());
        for depth in 0..DEEPEST {
            if outer.name.trim_start_matches('(').starts_with("dyn ") {
                let name = name.replace(&super::names::short_type(&outer.name), &concrete.name);
                let (ty, header) = (concrete.id, at);
                let recipe = match depth {
                    0 => Recipe::Object { ty, header, trust },
                    _ => Recipe::Part { ty, header, trust },
                };
                return Some(self.kind(&name, recipe));
            }
            // Such as the `Mutex` of `Arc<Mutex<dyn Trait>>`. If the whole is described, use that.
            let spelled = outer.name.replacen(arguments(&outer.name).first()?, &concrete.name, 1);
            let segments = costscope_model::naming::split_outside(&spelled, "::");
            if let Some(whole) = self.types.definition(concrete.id.file, &segments) {
                let header = at.next_multiple_of(self.types.align(&whole));
                return Some(self.kind(&name, Recipe::Object { ty: whole.id, header, trust }));
            }
            let tail = outer.record()?.fields.last()?.clone();
            at = at.checked_add(tail.offset.checked_next_multiple_of(align)?)?;
            outer = self.types.inner(&outer, tail.of_type);
        }
        None
    }
}

impl Compiler<'_> {
    /// Compiles a type by a rule for Rust's libraries. Gives `None` if the general rules are still
    /// to apply.
    pub(super) fn rust_library(&mut self, ty: &Ty, spot: &mut Spot) -> Option<()> {
        if is_pointer(ty) {
            return self.rust_pointer(ty, spot);
        }
        let head = ty.head();
        let name = head.rsplit("::").next().filter(|_| is_standard(ty))?;
        if CONTAINERS.contains(&name) {
            spot.container.get_or_insert_with(|| ty.name.clone());
        }
        let container = spot.container.clone().unwrap_or_else(|| ty.name.clone());
        match name {
            "Vec" | "VecDeque" => self.vector(ty, spot, name, &container),
            "IntoIter" | "Drain" if head.starts_with("alloc::vec::") => {
                self.vector(ty, spot, name, &container)
            }
            "Rc" | "Arc" | "Weak" => self.counted(ty, spot, name == "Weak"),
            "RawTable" => {
                let (at, _) = self.types().field(ty, &["ctrl"])?;
                let ty = self.types().argument(ty, "T")?.id;
                let kind = self.layouts.kind(&container, Recipe::Buckets { ty });
                self.follow(&spot.shifted(at), Rank::Owner, kind, Reach::Table);
                Some(())
            }
            "NodeRef" if ty.name.contains("marker::Owned") => {
                let Handle { at, to, .. } = self.handle_in(ty, "node")?;
                self.btree_link(&container, &to?, &spot.shifted(at));
                Some(())
            }
            "LazyLock" => self.lazy_lock(ty, spot),
            "UnsafeCell" => {
                self.is_mutable = true;
                None
            }
            // Lock-free code keeps tagged pointers in atomic integers.
            "AtomicUsize" | "Atomic" if name == "AtomicUsize" || ty.name.ends_with("<usize>") => {
                self.is_mutable = true;
                self.scan(spot, ty.size);
                Some(())
            }
            _ => None,
        }
    }

    fn handle(&mut self, pointer: &Ty) -> Option<Handle> {
        if matches!(pointer.form, Form::Pointer { .. }) {
            return Some(Handle {
                at: 0,
                to: self.types().pointee(pointer),
                len: None,
                vtable: None,
            });
        }
        let field = |name| pointer.record()?.fields.iter().find(|field| field.name == name);
        let address = field("data_ptr").or_else(|| field("pointer"))?;
        let beside = |name| field(name).map(|other| other.offset.wrapping_sub(address.offset));
        let thin = self.types().inner(pointer, address.of_type);
        let to = self.types().pointee(&thin);
        Some(Handle { at: address.offset, to, len: beside("length"), vtable: beside("vtable") })
    }

    /// The pointer within a named field, whatever wraps it.
    fn handle_in(&mut self, ty: &Ty, name: &str) -> Option<Handle> {
        let (field_at, field) = self.types().field(ty, &[name])?;
        let (at, pointer) = self.types().search(&field, |_, inner| is_pointer(inner))?;
        let handle = self.handle(&pointer)?;
        Some(Handle { at: field_at.wrapping_add(at).wrapping_add(handle.at), ..handle })
    }

    fn rust_pointer(&mut self, ty: &Ty, spot: &Spot) -> Option<()> {
        let handle = self.handle(ty)?;
        let (rank, spelled) = match ty.name.as_bytes().first() {
            _ if ty.name.starts_with("alloc::boxed::Box<") => {
                (Rank::Owner, *arguments(&ty.name).first()?)
            }
            Some(b'&') => (Rank::Borrow, ty.name[1..].trim_start_matches("mut ")),
            Some(b'*') => (Rank::Pointer, ty.name.split_once(' ').map_or("", |(_, to)| to)),
            _ if ty.name.contains("fn(") && !ty.name.ends_with('*') => return Some(()),
            _ => return None,
        };
        let spot = spot.shifted(handle.at);
        if rank != Rank::Owner && handle.len.or(handle.vtable).is_none() {
            self.loose(ty, &spot, rank);
            return Some(());
        }
        let name = match handle.len {
            Some(_) if rank == Rank::Owner => spot.container.as_deref().unwrap_or(&ty.name),
            _ => spelled,
        };
        let (kind, reach) = self.pointee(&handle, handle.to.as_ref()?, name, spelled, 0);
        self.follow(&spot, rank, kind, reach);
        Some(())
    }

    /// The kind and reach of a pointer's target. `spelled` is how the pointer's type spells
    /// `value`, since DWARF has `[T]` as `T`.
    fn pointee(
        &mut self,
        handle: &Handle,
        value: &Ty,
        name: &str,
        spelled: &str,
        header: u64,
    ) -> (KindId, Reach) {
        let object = Recipe::Object { ty: value.id, header, trust: Trust::Sure };
        match (handle.len, handle.vtable) {
            (Some(_), _) if !is_slice(spelled) => {
                (self.layouts.kind(name, Recipe::Scanned), Reach::Opaque)
            }
            (Some(_), _) if !spelled.starts_with('[') => {
                (self.layouts.kind(name, Recipe::Bytes), Reach::Whole)
            }
            (Some(len), _) => {
                (self.buffer(name, value, header), Reach::Slice { len, capacity: None })
            }
            (_, Some(vtable)) => (self.layouts.kind(name, object), Reach::Dynamic { vtable }),
            _ if header == 0 => (self.layouts.object(value, Trust::Sure), Reach::One),
            _ => (self.layouts.kind(name, object), Reach::One),
        }
    }

    /// The offsets of the named fields, relative to the pointer at offset `at`.
    fn beside<const N: usize>(&mut self, ty: &Ty, at: u64, names: [&str; N]) -> Option<[u64; N]> {
        let offsets =
            names.iter().map(|name| Some(self.types().field(ty, &[name])?.0.wrapping_sub(at)));
        offsets.collect::<Option<Vec<_>>>()?.try_into().ok()
    }

    fn vector(&mut self, ty: &Ty, spot: &Spot, name: &str, container: &str) -> Option<()> {
        let at = self.handle_in(ty, if name == "Drain" { "ptr" } else { "buf" })?.at;
        let reach = match name {
            "Vec" => self
                .beside(ty, at, ["len", "cap"])
                .map(|[len, cap]| Reach::Slice { len, capacity: Some(cap) }),
            "VecDeque" => self
                .beside(ty, at, ["head", "len", "cap"])
                .map(|[head, len, capacity]| Reach::Ring { head, len, capacity }),
            "IntoIter" => self
                .beside(ty, at, ["ptr", "end", "cap"])
                .map(|[next, end, capacity]| Reach::Remainder { next, end, capacity }),
            _ => (self.beside(ty, at, ["end_or_len", "tail_start", "tail_len"]))
                .map(|[end, tail_start, tail_len]| Reach::Drained { end, tail_start, tail_len }),
        }?;
        let element = self.types().argument(ty, "T")?;
        let is_iterator = matches!(name, "IntoIter" | "Drain");
        let kind = self.buffer(
            &if is_iterator { format!("Vec<{}>", element.name) } else { container.into() },
            &element,
            0,
        );
        self.follow(
            &spot.shifted(at),
            if name == "Drain" { Rank::Borrow } else { Rank::Owner },
            kind,
            reach,
        );
        Some(())
    }

    fn counted(&mut self, ty: &Ty, spot: &Spot, is_weak: bool) -> Option<()> {
        let handle = self.handle_in(ty, "ptr")?;
        let inner = handle.to.clone()?;
        let (name, header, value) = self.layouts.rust_wrapper(&inner)?;
        let (strong, _) = self.types().field(&inner, &["strong"])?;
        let (value, spot) = (self.types().get(value), spot.shifted(handle.at));
        let mut pointer = if is_weak {
            let kind = self.layouts.kind(&name, Recipe::Bytes);
            self.pointer(&spot, Rank::Borrow, kind, Reach::Weak)
        } else {
            let spelled = *arguments(&inner.name).first()?;
            let (kind, reach) = self.pointee(&handle, &value, &name, spelled, header);
            self.pointer(&spot, Rank::Owner, kind, reach)
        };
        pointer.owners = Some(Used { field: Number { at: strong, len: 8 }, plus: 0 });
        self.steps.push(Step::Follow { at: spot.at, pointer });
        Some(())
    }

    fn btree_link(&mut self, name: &str, leaf: &Ty, spot: &Spot) {
        let [smaller, larger] = [false, true].map(|is_internal| {
            self.layouts.kind(name, Recipe::BTreeNode { leaf: leaf.id, is_internal })
        });
        self.follow(spot, Rank::Owner, smaller, Reach::Either { larger });
    }

    /// Compiles a node of a `BTreeMap`. An internal node is a leaf followed by its children.
    pub(super) fn btree_node(&mut self, name: &str, leaf: &Ty, is_internal: bool) -> Option<Shape> {
        let (at, len) = self.types().field(leaf, &["len"])?;
        let field = Number { at, len: len.size };
        let mut capacity = 0;
        let is_set = leaf.name.ends_with("SetValZST>");
        for (array, argument, segment) in
            [("keys", "K", if is_set { "[*]" } else { "[key]" }), ("vals", "V", "[*]")]
        {
            let (at, array) = self.types().field(leaf, &[array])?;
            let (Form::Array { len: Some(count), .. }, item) =
                (&array.form, self.types().argument(leaf, argument)?)
            else {
                return None;
            };
            let steps = self.nested(|this| this.value(&item, &Spot::default().item(segment)));
            let used = Some(Used { field, plus: 0 });
            capacity = *count;
            if !steps.is_empty() {
                self.steps.push(Step::Repeat {
                    at,
                    stride: item.size,
                    count: capacity,
                    used,
                    steps,
                });
            }
        }
        let children = if is_internal { capacity.saturating_add(1) } else { 0 };
        if is_internal {
            let steps = self.nested(|this| this.btree_link(name, leaf, &Spot::default()));
            let used = Some(Used { field, plus: 1 });
            self.steps.push(Step::Repeat {
                at: leaf.size,
                stride: 8,
                count: children,
                used,
                steps,
            });
        }
        Some(Shape {
            size: leaf.size.saturating_add(children.saturating_mul(8)),
            ..Shape::default()
        })
    }

    fn lazy_lock(&mut self, ty: &Ty, spot: &Spot) -> Option<()> {
        /// The release in which `Once` swapped the numbers of its first and last state.
        const ZERO_IS_COMPLETE_FROM: u32 = 90;
        let (at, state) = self.types().field(ty, &["once"]).filter(|(_, once)| once.size == 4)?;
        let (data, _) = self.types().field(ty, &["data"])?;
        let (value, function) = (self.types().argument(ty, "T")?, self.types().argument(ty, "F")?);
        let forced = self.nested(|this| this.value(&value, &spot.shifted(data)));

        // The cell is a thunk only until it is forced, so the block around it never counts as one.
        let (outer, mut inside) = (self.thunk.clone(), spot.shifted(data));
        let closure = function.record().and_then(|record| record.closure_of.as_deref());
        let thunk = closure.map(|symbol| Retainer::new(RetainerKind::Thunk, definer(symbol)));
        inside.label.via = thunk.or(inside.label.via);
        let unforced = self.nested(|this| this.value(&function, &inside));
        (self.thunk, self.is_mutable) = (outer, true);

        let incomplete = if ty.rust? >= ZERO_IS_COMPLETE_FROM { 3 } else { 0 };
        // While the cell is running or poisoned, it has neither. Bit 2 says that a thread waits.
        let empty = [1, 2, 5, 6].map(|state| (state, Vec::new()));
        let tag = Number { at: spot.at.wrapping_add(at), len: state.size };
        self.choose(tag, [(incomplete, unforced)].into_iter().chain(empty).collect(), forced);
        Some(())
    }

    /// The kind and reach of a pointer to a task's header, if `to` is one. The header hides the
    /// future's type, but the task's `poll` function still has it.
    pub(super) fn task_header(&mut self, to: &Ty) -> Option<(KindId, Reach)> {
        (to.name == "tokio::runtime::task::core::Header").then_some(())?;
        let (vtable, reference) = self.types().field(to, &["vtable"])?;
        let table = self.types().pointee(&reference)?;
        let (poll, _) = self.types().field(&table, &["poll"])?;
        Some((KindId::UNKNOWN, Reach::Task { vtable, poll }))
    }
}
