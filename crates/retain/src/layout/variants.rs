//! The kinds of blocks in which a known type lies in some other way than alone.

use super::{Items, KindId, Layouts, Recipe, Trust};
use crate::types::TypeRef;
use costscope_model::BlockType;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Variant {
    /// One value at this offset, with more around it.
    Part(u64),
    /// An array from this offset on.
    Array(u64, Trust),
    /// As the kind, which is only a guess.
    Guess,
    Numbers,
}

impl Layouts {
    /// The type of a kind's values, and where the first lies.
    pub fn value_type(&self, kind: KindId) -> Option<(TypeRef, u64)> {
        match *self.recipe(kind) {
            Recipe::Object { ty, header, .. }
            | Recipe::Part { ty, header, .. }
            | Recipe::Elements { ty, header, .. } => Some((ty, header)),
            _ => None,
        }
    }

    /// The kind of a block that has values of others in it, and no known owner.
    pub fn guessed_arena(&mut self) -> KindId {
        self.kind_of(BlockType { name: "arena".into(), is_guess: true }, Recipe::Arena)
    }

    pub fn is_record(&mut self, kind: KindId) -> bool {
        self.value_type(kind).is_some_and(|(ty, _)| self.types.get(ty).record().is_some())
    }

    pub fn variant(&mut self, kind: KindId, variant: Variant) -> KindId {
        /// Pointers into a pool could ask for a new offset each.
        const MAX_VARIANTS: usize = 50_000;
        if let Some(&known) = self.variants.get(&(kind, variant)) {
            return known;
        } else if self.variants.len() > MAX_VARIANTS && matches!(variant, Variant::Part(65..)) {
            return KindId::UNKNOWN;
        }
        let (BlockType { mut name, is_guess }, mut recipe) = self.kinds[kind.0].clone();
        match (variant, &mut recipe) {
            (Variant::Numbers, _) => recipe = Recipe::Numbers(kind),
            (Variant::Part(at), &mut Recipe::Object { ty, header, trust }) => {
                recipe = Recipe::Part { ty, header: at.saturating_add(header), trust };
            }
            (Variant::Array(header, trust), &mut Recipe::Object { ty, .. }) => {
                name += "[]";
                recipe = Recipe::Elements { ty, header, trust, are: Items::Plain };
            }
            (Variant::Array(at, new), Recipe::Elements { header, trust, .. }) => {
                (*header, *trust) = (at, new)
            }
            (
                Variant::Guess,
                Recipe::Object { trust, .. }
                | Recipe::Part { trust, .. }
                | Recipe::Elements { trust, .. },
            ) => *trust = Trust::Guessed,
            (Variant::Array(..), Recipe::Bytes) => {}
            _ => recipe = Recipe::Scanned,
        }
        let is_guess = is_guess || variant == Variant::Guess && kind != KindId::UNKNOWN;
        let new = self.kind_of(BlockType { name, is_guess }, recipe);
        self.variants.insert((kind, variant), new);
        new
    }
}
