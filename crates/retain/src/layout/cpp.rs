//! The types of libstdc++, and C's locks and atomics.
//!
//! Each rule finds its fields by name. If one is missing, the rule gives nothing, and the type is
//! taken as a plain struct with raw pointers.

use super::compile::{Compiler, Spot};
use super::names::{arguments, short_type};
use super::{Items, KindId, Layouts, Number, Rank, Reach, Recipe, Step, Trust};
use crate::types::{Known, Ty, TypeRef};
use costscope_binary::Form;

const LOCKS: [&str; 14] = [
    "_Atomic",
    "pthread_mutex_t",
    "pthread_rwlock_t",
    "pthread_spinlock_t",
    "pthread_cond_t",
    "mtx_t",
    "sem_t",
    "std::atomic",
    "std::atomic_flag",
    "std::mutex",
    "std::recursive_mutex",
    "std::timed_mutex",
    "std::shared_mutex",
    "std::condition_variable",
];

const VIEWS: [&str; 14] = [
    "std::basic_string_view",
    "std::span",
    "std::initializer_list",
    "std::reference_wrapper",
    "std::unique_lock",
    "__gnu_cxx::__normal_iterator",
    "std::_List_iterator",
    "std::_List_const_iterator",
    "std::_Fwd_list_iterator",
    "std::_Rb_tree_iterator",
    "std::_Rb_tree_const_iterator",
    "std::_Deque_iterator",
    "std::__detail::_Node_iterator",
    "std::__detail::_Node_const_iterator",
];

/// The field names by which one of libstdc++'s node-based containers is walked.
struct Linked {
    /// The path of fields to the link to the first node.
    first: &'static [&'static str],
    links: &'static [&'static str],
    /// The path of fields to the template that has the value's type as an argument.
    generic: &'static [&'static str],
    /// The name of the parameter of `generic` that is the value's type.
    value: &'static str,
}

const LIST: Linked =
    Linked { first: &["_M_node", "_M_next"], links: &["_M_next"], generic: &[], value: "_Tp" };
const FORWARD_LIST: Linked = Linked { first: &["_M_head", "_M_next"], ..LIST };
const TREE: Linked = Linked {
    first: &["_M_header", "_M_parent"],
    links: &["_M_left", "_M_right"],
    generic: &["_M_t"],
    value: "_Val",
};
const HASH_TABLE: Linked = Linked {
    first: &["_M_before_begin", "_M_nxt"],
    links: &["_M_nxt"],
    generic: &["_M_h"],
    value: "_Value",
};

fn is_pointer(ty: &Known) -> bool {
    matches!(ty.form, Form::Pointer { .. })
}

impl Layouts {
    /// The name, header and value of the block that `make_shared` makes.
    pub(super) fn cpp_wrapper(&mut self, ty: &Ty) -> Option<(String, u64, TypeRef)> {
        (ty.head() == "std::_Sp_counted_ptr_inplace").then_some(())?;
        let (header, storage) = self.types.field(ty, &["_M_storage"])?;
        let value =
            self.types.argument(ty, "_Tp").or_else(|| self.types.argument(&storage, "_Tp"))?;
        Some((format!("std::shared_ptr<{}>", value.name), header, value.id))
    }
}

impl Compiler<'_> {
    /// Compiles a type by a rule for libstdc++ or C. Gives `None` if the general rules are still to
    /// apply.
    pub(super) fn cpp_library(&mut self, ty: &Ty, spot: &mut Spot) -> Option<()> {
        let head = ty.head();
        let has_alias = |names: &[&str]| ty.aliases.iter().any(|alias| names.contains(&&**alias));
        self.is_mutable |= LOCKS.contains(&&*head) || has_alias(&LOCKS);
        let may_be_address = has_alias(&["uintptr_t", "intptr_t", "_Atomic"])
            || head == "std::atomic" && ty.name.contains("unsigned") && !ty.name.contains('*');
        if may_be_address && !is_pointer(ty) && ty.size == 8 {
            self.scan(spot, ty.size);
            return Some(());
        }
        if VIEWS.contains(&&*head) {
            let (at, _) = self.types().search(ty, |_, inner| is_pointer(inner))?;
            self.follow(&spot.shifted(at), Rank::Borrow, KindId::UNKNOWN, Reach::Opaque);
            return Some(());
        }
        let name = head.strip_prefix("std::").or_else(|| head.strip_prefix("__gnu_cxx::"))?;
        match name {
            "basic_string" => self.string(ty, spot),
            "vector" => self.cpp_vector(ty, spot),
            "deque" => self.deque(ty, spot),
            "list" => self.nodes(ty, spot, &LIST).map(drop),
            "forward_list" => self.nodes(ty, spot, &FORWARD_LIST).map(drop),
            "map" | "multimap" | "set" | "multiset" => self.nodes(ty, spot, &TREE).map(drop),
            "unordered_map" | "unordered_multimap" | "unordered_set" | "unordered_multiset" => {
                let (buckets, _) = self.types().field(ty, &["_M_buckets"])?;
                let node = self.nodes(ty, spot, &HASH_TABLE)?;
                let kind = self.layouts.kind(&ty.name, Recipe::Index { node });
                self.follow(&spot.shifted(buckets), Rank::Owner, kind, Reach::Filled);
                Some(())
            }
            "unique_ptr" => self.owner(ty, spot, "_M_head_impl"),
            "_Sp_counted_ptr" | "_Sp_counted_deleter" => self.owner(ty, spot, "_M_ptr"),
            "__shared_ptr" | "__weak_ptr" => self.shared(ty, spot, name == "__weak_ptr"),
            "function" => self.erased(ty, spot, "_M_functor"),
            "any" => self.erased(ty, spot, "_M_storage"),
            "optional" => self.optional(ty, spot),
            "variant" => self.variant(ty, spot),
            "__aligned_membuf" | "__aligned_buffer" => {
                let value = self.types().argument(ty, "_Tp")?;
                self.value(&value, &spot.shifted(0).doubtful());
                Some(())
            }
            "__future_base::_Task_state" => {
                self.thunk = Some(short_type(&ty.name));
                None
            }
            _ => None,
        }
    }

    fn bytes(&mut self, name: &str, spot: &Spot) -> Option<()> {
        let kind = self.layouts.kind(name, Recipe::Bytes);
        self.follow(spot, Rank::Owner, kind, Reach::Whole);
        Some(())
    }

    fn string(&mut self, ty: &Ty, spot: &Spot) -> Option<()> {
        // clang leaves the definition to libstdc++'s own debug file. Its ABI has the pointer first.
        let is_declared = matches!(ty.form, Form::Declared(_));
        let at = if is_declared { 0 } else { self.types().field(ty, &["_M_p"])?.0 };
        self.bytes(&ty.name, &spot.shifted(at))
    }

    fn cpp_vector(&mut self, ty: &Ty, spot: &Spot) -> Option<()> {
        let (at, start) = self.types().field(ty, &["_M_start"])?;
        let Some(element) = self.types().pointee(&start) else {
            let (bits, _) = self.types().field(&start, &["_M_p"])?;
            return self.bytes(&ty.name, &spot.shifted(at.wrapping_add(bits)));
        };
        let end = self.types().field(ty, &["_M_finish"])?.0.wrapping_sub(at);
        let storage_end = self.types().field(ty, &["_M_end_of_storage"])?.0.wrapping_sub(at);
        let kind = self.sized_buffer(ty, &element);
        self.follow(&spot.shifted(at), Rank::Owner, kind, Reach::Range { end, storage_end });
        Some(())
    }

    fn sized_buffer(&mut self, container: &Ty, element: &Ty) -> KindId {
        match element.size {
            0 => self.layouts.kind(&container.name, Recipe::Scanned),
            _ => self.buffer(&container.name, element, 0),
        }
    }

    fn deque(&mut self, ty: &Ty, spot: &Spot) -> Option<()> {
        let (at, _) = self.types().field(ty, &["_M_map"])?;
        let mut end = |end| {
            let mut part = |part| Some(self.types().field(ty, &[end, part])?.0.wrapping_sub(at));
            Some([part("_M_cur")?, part("_M_node")?])
        };
        let (start, finish) = (end("_M_start")?, end("_M_finish")?);
        let (_, item) = self.types().field(ty, &["_M_start", "_M_cur"])?;
        let element = self.types().pointee(&item)?;
        let (kind, map) =
            (self.sized_buffer(ty, &element), self.layouts.kind(&ty.name, Recipe::Bytes));
        self.follow(&spot.shifted(at), Rank::Owner, kind, Reach::Deque { map, start, finish });
        Some(())
    }

    /// Compiles a node-based container, and returns its nodes' kind. A node is its links, then the
    /// value.
    fn nodes(&mut self, ty: &Ty, spot: &Spot, names: &Linked) -> Option<KindId> {
        let (at, first) = self.types().field(ty, names.first)?;
        let (_, generic) = self.types().field(ty, names.generic)?;
        let (base, value) =
            (self.types().pointee(&first)?, self.types().argument(&generic, names.value)?);
        let links = names.links.iter().map(|link| Some(self.types().field(&base, &[link])?.0));
        let links = links.collect::<Option<_>>().filter(|_| value.size > 0)?;
        let header = base.size.checked_next_multiple_of(self.types().align(&value))?;
        let are = if ty.head().ends_with("map") { Items::Entries } else { Items::Plain };
        let kind = self.layouts.kind(&ty.name, Recipe::Node { ty: value.id, header, links, are });
        self.follow(&spot.shifted(at), Rank::Owner, kind, Reach::FirstNode);
        Some(kind)
    }

    fn owner(&mut self, ty: &Ty, spot: &Spot, field: &str) -> Option<()> {
        // A deleter can be a pointer too, but to a function.
        let is_wanted = |name: &str, inner: &Known| name == field && is_pointer(inner);
        let (at, pointer) = self.types().search(ty, is_wanted)?;
        let steps = self.steps.len();
        self.loose(&pointer, &spot.shifted(at), Rank::Owner);
        (self.steps.len() > steps).then_some(())
    }

    fn shared(&mut self, ty: &Ty, spot: &Spot, is_weak: bool) -> Option<()> {
        /// Where a control block has its use count: after the vtable's address. This is for when
        /// only libstdc++'s own debug file has the definition.
        const USE_COUNT: Number = Number { at: 8, len: 4 };
        let (value_at, value) = self.types().field(ty, &["_M_ptr"])?;
        let (at, control) = self.types().field(ty, &["_M_pi"])?;
        let control = self.types().pointee(&control)?;
        let count = self.types().field(&control, &["_M_use_count"]);
        let name = format!("std::shared_ptr<{}>", arguments(&ty.name).first()?);
        let mut pointer = if is_weak {
            let kind = self.layouts.kind(&name, Recipe::Bytes);
            self.pointer(&spot.shifted(at), Rank::Borrow, kind, Reach::Weak)
        } else {
            let recipe = match self.types().pointee(&value) {
                Some(value) => Recipe::Object { ty: value.id, header: 0, trust: Trust::Doubtful },
                None => Recipe::Scanned,
            };
            let (kind, value) = (self.layouts.kind(&name, recipe), value_at.wrapping_sub(at));
            self.pointer(&spot.shifted(at), Rank::Owner, kind, Reach::Control { value })
        };
        pointer.owners =
            Some(count.map_or(USE_COUNT, |(at, count)| Number { at, len: count.size }));
        self.steps.push(Step::Follow { at: spot.at.wrapping_add(at), pointer });
        if !is_weak {
            self.loose(&value, &spot.shifted(value_at), Rank::Borrow);
        }
        Some(())
    }

    fn erased(&mut self, ty: &Ty, spot: &Spot, storage: &str) -> Option<()> {
        let (at, _) = self.types().field(ty, &[storage])?;
        let manager = self.types().field(ty, &["_M_manager"])?.0.wrapping_sub(at);
        self.follow(&spot.shifted(at), Rank::Owner, KindId::UNKNOWN, Reach::Erased { manager });
        Some(())
    }

    fn optional(&mut self, ty: &Ty, spot: &Spot) -> Option<()> {
        let (flag, _) = self.types().field(ty, &["_M_engaged"])?;
        let (at, value) = self.types().field(ty, &["_M_value"])?;
        let steps = self.nested(|this| this.value(&value, &spot.shifted(at)));
        self.choose(
            Number { at: spot.at.wrapping_add(flag), len: 1 },
            vec![(1, steps)],
            Vec::new(),
        );
        Some(())
    }

    /// Compiles a `std::variant`, whose alternatives are nested unions of a `_M_first` and a
    /// `_M_rest`.
    fn variant(&mut self, ty: &Ty, spot: &Spot) -> Option<()> {
        let (index_at, index) = self.types().field(ty, &["_M_index"])?;
        let (at, mut rest) = self.types().field(ty, &["_M_u"])?;
        let mut cases = Vec::new();
        for number in 0..arguments(&ty.name).len() as u64 {
            let (_, stored) = self.types().field(&rest, &["_M_first", "_M_storage"])?;
            let is_buffer = stored.head() == "__gnu_cxx::__aligned_membuf";
            let value = if is_buffer { self.types().argument(&stored, "_Tp")? } else { stored };
            cases.push((number, self.nested(|this| this.value(&value, &spot.shifted(at)))));
            rest = self.types().field(&rest, &["_M_rest"])?.1;
        }
        self.choose(
            Number { at: spot.at.wrapping_add(index_at), len: index.size },
            cases,
            Vec::new(),
        );
        Some(())
    }
}
