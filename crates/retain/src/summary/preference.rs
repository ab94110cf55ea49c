//! Which of several ways to a block a user would rather see: a short one, through the user's own types.

use crate::layout::conventions::is_shortcut;
use crate::layout::names::{is_plumbing, last_segment};
use crate::layout::{KindId, Layouts, Rank};
use crate::walk::{label_of, rank_of};
use costscope_model::{Retainer, RetainerKind};

/// What a step costs, and what is added if it leaves a library's root, or a task or closure; if it is a
/// guess; and if its field sounds like a way back. Each addition outweighs the length of most paths.
const STEP: u32 = 4;
const LIBRARY_ROOT: u32 = 48 * STEP;
const THUNK: u32 = 24 * STEP;
const GUESS: u32 = 96 * STEP;
const SHORTCUT: u32 = 1024 * STEP;

/// Whether a static sounds like a second way to a block, as `tail` is beside `head`.
fn is_second_name(root: &Retainer) -> bool {
    root.kind == RetainerKind::Static && is_shortcut(&format!(".{}", last_segment(&root.name)))
}

/// Of paths that are otherwise equal, a static's is best, and then one from `main`.
fn root_cost(root @ Retainer { kind, name, .. }: &Retainer) -> u32 {
    match kind {
        _ if is_plumbing(name) || name.starts_with('[') => LIBRARY_ROOT,
        RetainerKind::Tasks => LIBRARY_ROOT,
        RetainerKind::Stack if last_segment(name) == "main" => 1,
        RetainerKind::Stack => 2,
        _ if is_second_name(root) => 3,
        _ => 0,
    }
}

pub struct Preferences {
    shortcuts: Vec<bool>,
    second_names: Vec<bool>,
    roots: Vec<u32>,
    kinds: Vec<u32>,
}

impl Preferences {
    pub fn new(roots: &[Retainer], layouts: &Layouts) -> Self {
        let kind = |kind| match layouts.role(KindId(kind)) {
            Some(Retainer { kind: RetainerKind::Thunk, .. }) => THUNK,
            _ => 0,
        };
        Self {
            shortcuts: layouts.labels.values().map(|label| is_shortcut(&label.field)).collect(),
            second_names: roots.iter().map(is_second_name).collect(),
            roots: roots.iter().map(root_cost).collect(),
            kinds: (0..layouts.kind_count() as u32).map(kind).collect(),
        }
    }

    pub fn is_shortcut(&self, label: u32) -> bool {
        self.shortcuts[label as usize]
    }

    /// Whether two positions are roots, and the `second` sounds like a way to what the `first` has.
    pub fn is_second_name(&self, first: u32, second: u32) -> bool {
        let of = |position: u32| self.second_names.get((position as usize).wrapping_sub(1));
        (of(first), of(second)) == (Some(&false), Some(&true))
    }

    /// The cost of an edge from a block of some kind, or else from the root with this number.
    #[inline]
    pub fn cost(&self, from: Result<KindId, usize>, edge_label: u32) -> u32 {
        let source = from.map_or_else(|root| self.roots[root], |kind| self.kinds[kind.0 as usize]);
        let doubt = match rank_of(edge_label) {
            Rank::Slot => 1,
            rank if rank.is_guess() => GUESS,
            _ => 0,
        };
        STEP + source + doubt + if self.is_shortcut(label_of(edge_label)) { SHORTCUT } else { 0 }
    }
}
