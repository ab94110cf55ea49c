//! The types of libstdc++ and libc++ that hide the type of what they hold, and C's locks and atomics.
//! The containers are described in `containers/cpp.toml`.
//!
//! Each rule finds its fields by name. If one is missing, the rule gives nothing, and the type is
//! taken as a plain struct with raw pointers.

use super::compile::{Compiler, Spot};
use super::names::{arguments, short_type};
use super::{KindId, Layouts, Number, Rank, Reach, Recipe, Step, Trust, Used};
use crate::types::{Ty, TypeRef};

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

impl Layouts {
    /// The name, header and value of the block that `make_shared` makes.
    pub(super) fn cpp_wrapper(&mut self, ty: &Ty) -> Option<(String, u64, TypeRef)> {
        let field = match &*ty.head() {
            "std::_Sp_counted_ptr_inplace" => "_M_storage",
            "std::__shared_ptr_emplace" => "__storage_",
            _ => return None,
        };
        let (header, storage) = self.types.field(ty, &[field])?;
        let value =
            self.types.argument(ty, "_Tp").or_else(|| self.types.argument(&storage, "_Tp"))?;
        Some((format!("std::shared_ptr<{}>", value.name), header, value.id))
    }
}

impl Compiler<'_> {
    /// Compiles a type by a rule for C++ or C. Gives `None` if the general rules are still to apply.
    pub(super) fn cpp_library(&mut self, ty: &Ty, spot: &mut Spot) -> Option<()> {
        let head = ty.head();
        let has_alias = |names: &[&str]| ty.aliases.iter().any(|alias| names.contains(&&**alias));
        self.is_mutable |= LOCKS.contains(&&*head) || has_alias(&LOCKS);
        let may_be_address = has_alias(&["uintptr_t", "intptr_t", "_Atomic"])
            || head == "std::atomic" && ty.name.contains("unsigned") && !ty.name.contains('*');
        if may_be_address && !ty.is_pointer() && ty.size == 8 {
            self.scan(spot, ty.size);
            return Some(());
        }
        let name = head.strip_prefix("std::").or_else(|| head.strip_prefix("__gnu_cxx::"))?;
        match name {
            "shared_ptr" | "weak_ptr" | "__shared_ptr" | "__weak_ptr" => {
                self.shared(ty, spot, name.contains("weak"))
            }
            "function" => self.erased(ty, spot, ["_M_functor", "_M_manager"]),
            "any" => [["_M_storage", "_M_manager"], ["__s", "__h"], ["__s_", "__h_"]]
                .into_iter()
                .find_map(|fields| self.erased(ty, spot, fields)),
            "variant" => self
                .variant(ty, spot, ["_M_index", "_M_u", "_M_first", "_M_storage", "_M_rest"])
                .or_else(|| {
                    self.variant(ty, spot, ["__index", "__data", "__head", "__value", "__tail"])
                }),
            "__aligned_membuf" | "__aligned_buffer" => {
                let value = self.types().argument(ty, "_Tp")?;
                self.value(&value, &spot.shifted(0).doubted(Trust::Unproven));
                Some(())
            }
            "__future_base::_Task_state" => {
                self.thunk = Some(short_type(&ty.name));
                None
            }
            _ => None,
        }
    }

    fn shared(&mut self, ty: &Ty, spot: &Spot, is_weak: bool) -> Option<()> {
        /// Each library's fields, and its count of owners. That follows the vtable's address, and
        /// only the library's own debug file may say so.
        const LIBRARIES: [([&str; 2], Used); 2] = [
            (["_M_ptr", "_M_pi"], Used { field: Number { at: 8, len: 4 }, plus: 0 }),
            (["__ptr_", "__cntrl_"], Used { field: Number { at: 8, len: 8 }, plus: 1 }),
        ];
        let ((value_at, value), (at, _), owners) =
            LIBRARIES.into_iter().find_map(|([value, control], owners)| {
                Some((
                    self.types().field(ty, &[value])?,
                    self.types().field(ty, &[control])?,
                    owners,
                ))
            })?;
        let name = format!("std::shared_ptr<{}>", arguments(&ty.name).first()?);
        let mut pointer = if is_weak {
            let kind = self.layouts.kind(&name, Recipe::Bytes);
            self.pointer(&spot.shifted(at), Rank::Borrow, kind, Reach::Weak)
        } else {
            let recipe = match self.types().pointee(&value) {
                Some(value) => Recipe::Object { ty: value.id, header: 0, trust: Trust::Sure },
                None => Recipe::Scanned,
            };
            let (kind, value) = (self.layouts.kind(&name, recipe), value_at.wrapping_sub(at));
            self.pointer(&spot.shifted(at), Rank::Owner, kind, Reach::Control { value })
        };
        pointer.owners = Some(owners);
        self.steps.push(Step::Follow { at: spot.at.wrapping_add(at), pointer });
        if !is_weak {
            self.loose(&value, &spot.shifted(value_at), Rank::Borrow);
        }
        Some(())
    }

    fn erased(&mut self, ty: &Ty, spot: &Spot, [storage, manager]: [&str; 2]) -> Option<()> {
        let (at, storage) = self.types().field(ty, &[storage])?;
        let manager = self.types().field(ty, &[manager])?.0.wrapping_sub(at);
        self.follow(
            &spot.shifted(at),
            Rank::Owner,
            KindId::UNKNOWN,
            Reach::Erased { manager, len: storage.size },
        );
        Some(())
    }

    /// Compiles a `std::variant`, whose alternatives are nested unions of a first and the rest.
    fn variant(&mut self, ty: &Ty, spot: &Spot, names: [&str; 5]) -> Option<()> {
        let [index, union, first, value, others] = names;
        let (index_at, index) = self.types().field(ty, &[index])?;
        let (at, mut rest) = self.types().field(ty, &[union])?;
        let mut cases = Vec::new();
        for number in 0..arguments(&ty.name).len() as u64 {
            let (_, stored) = self.types().field(&rest, &[first, value])?;
            let is_buffer = stored.head() == "__gnu_cxx::__aligned_membuf";
            let value = if is_buffer { self.types().argument(&stored, "_Tp")? } else { stored };
            cases.push((number, self.nested(|this| this.value(&value, &spot.shifted(at)))));
            rest = self.types().field(&rest, &[others])?.1;
        }
        self.choose(
            Number { at: spot.at.wrapping_add(index_at), len: index.size },
            cases,
            Vec::new(),
        );
        Some(())
    }
}
