//! Blocks that lie alike form a class, and each class has one path.

use super::preference::Preferences;
use crate::blocks::Gathered;
use crate::graph::{Edge, Spanning};
use crate::layout::{KindId, Layouts, Rank, Recipe};
use crate::marks::Marks;
use crate::memo::Memo;
use crate::walk::{label_of, rank_of};
use costscope_model::{BlockType, Live};
use rustc_hash::FxHashMap;

/// The most paths that a walk tells apart.
const MAX_CLASSES: usize = 100_000;
const MAX_PATH_LEN: u8 = 48;
/// How many `void *` on one path may each start a container of their own.
const MAX_OPAQUE: u8 = 3;

/// The blocks at the end of one path. Class 0 stands above the roots.
#[derive(Clone, Copy)]
pub struct Class {
    pub parent: u32,
    root: u32,
    depth: u8,
    /// For a root, its number. Otherwise the label of the path's last step, which leads to `kind`.
    pub label: u32,
    pub kind: KindId,
    pub is_guessed: bool,
    /// How many `void *` lie on the path, up to `MAX_OPAQUE`.
    opaque: u8,
}

/// A class, with facts about one of its blocks in the high bits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Member(pub u32);

impl Member {
    /// Set if some step on the way to the block was a guess, or has a rival.
    pub const GUESSED: u32 = 1 << 31;
    /// Set if the block lies beyond the end of its class's path.
    pub const BEYOND: u32 = 1 << 30;
    /// Set if the way to the block starts with a word that is likely stale.
    pub const DOUBTFUL: u32 = 1 << 29;

    pub fn class(self) -> usize {
        (self.0 % Self::DOUBTFUL) as usize
    }

    pub fn has(self, flag: u32) -> bool {
        self.0 & flag != 0
    }
}

/// Another way to blocks of `class`: from those of class `from`, by the step with this label.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rival {
    pub class: u32,
    pub from: u32,
    pub label: u32,
    pub is_guessed: bool,
}

pub struct Classes<'a> {
    layouts: &'a Layouts,
    pub all: Vec<Class>,
    /// A class goes by what its path shows, so that no two have the same.
    distinct: FxHashMap<(u32, &'a str, &'a BlockType, bool), u32>,
    /// The class of each position.
    pub members: Vec<Member>,
    /// The rivals, each with its number of edges.
    pub rivals: FxHashMap<Rival, u64>,
}

impl<'a> Classes<'a> {
    pub fn new(graph: &Spanning, blocks: &Gathered, layouts: &'a Layouts) -> Self {
        let (kind, roots) = (KindId::UNKNOWN, (graph.tree.len() - blocks.facts.len() - 1) as u32);
        let top =
            Class { parent: 0, root: 0, depth: 0, label: 0, kind, is_guessed: false, opaque: 0 };
        let root = |root| Class { root, depth: 1, label: root - 1, ..top };
        let all = [top].into_iter().chain((1..=roots).map(root)).collect();
        let mut members = Vec::with_capacity(graph.tree.len());
        members.extend((0..=roots).map(Member));
        let mut classes = Self {
            layouts,
            all,
            distinct: Default::default(),
            members,
            rivals: Default::default(),
        };
        let mut steps = Memo::default();
        for (edge, block) in graph.tree[1 + roots as usize..].iter().zip(&blocks.facts) {
            let from = classes.members[edge.from as usize];
            let member = steps.get([from.0, edge.label, block.kind.0], || {
                classes.step(from, edge.label, block.kind)
            });
            classes.members.push(member);
        }
        classes
    }

    /// A class and those above it, short of its root.
    fn ancestors(&self, class: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(class), |&it| Some(self.all[it as usize].parent))
            .take_while(|&class| self.all[class as usize].depth > 1)
    }

    /// The class on a path that a block of this kind falls back to, as the path would be recursive.
    fn recursion(&self, parent: u32, kind: KindId, opaque: u8) -> Option<u32> {
        let layouts = self.layouts;
        let identity = |kind| {
            (
                layouts.block_type(kind),
                matches!(layouts.recipe(kind), Recipe::Object { .. } | Recipe::Part { .. }),
            )
        };
        // An unknown type may be any, and a container in a `void *` is not the one around it.
        let is_in_reach = |&(distance, class): &(usize, u32)| {
            distance == 0 || kind != KindId::UNKNOWN && self.all[class as usize].opaque == opaque
        };
        let mut ancestors = self.ancestors(parent).enumerate().take_while(is_in_reach);
        ancestors.find(|it| identity(self.all[it.1 as usize].kind) == identity(kind)).map(|it| it.1)
    }

    fn step(&mut self, from: Member, edge_label: u32, kind: KindId) -> Member {
        let (rank, label, parent) =
            (rank_of(edge_label), label_of(edge_label), from.class() as u32);
        let (layouts, above, is_guessed) = (self.layouts, self.all[from.class()], rank.is_guess());
        let mut flags = from.0 & (Member::GUESSED | Member::DOUBTFUL);
        flags |= if is_guessed || layouts.block_type(kind).is_guess { Member::GUESSED } else { 0 };
        flags |= if rank == Rank::Doubtful { Member::DOUBTFUL } else { 0 };
        let opaque = MAX_OPAQUE.min(above.opaque + u8::from(layouts.labels[label].is_opaque));
        let key = (parent, &*layouts.labels[label].field, layouts.block_type(kind), is_guessed);
        let class = match self.recursion(parent, kind, opaque) {
            Some(class) => class,
            None if from.has(Member::BEYOND)
                || above.depth == MAX_PATH_LEN
                || self.all.len() > MAX_CLASSES =>
            {
                parent | Member::BEYOND
            }
            None => *self.distinct.entry(key).or_insert_with(|| {
                self.all.push(Class {
                    parent,
                    depth: above.depth + 1,
                    label,
                    kind,
                    is_guessed,
                    opaque,
                    ..above
                });
                self.all.len() as u32 - 1
            }),
        };
        Member(class | flags)
    }

    /// Whether an edge is another way to its class, and not a link within it or back up to it.
    fn is_rival(&self, Rival { class, from, label, .. }: Rival) -> bool {
        let field = |label: u32| &self.layouts.labels[label].field;
        let (own, other) = (self.all[class as usize], self.all[from as usize]);
        let is_same_way = own.parent == from && field(own.label) == field(label);
        // As with the array of buckets beside a container's own links.
        let is_same_container =
            other.depth > 1 && own.parent == other.parent && field(own.label) == field(other.label);
        !is_same_way && !is_same_container && !self.ancestors(from).any(|it| it == class)
    }

    /// Finds the pointers that compete with the tree's, where neither is an owner. Their blocks, and all
    /// below those, are guesses, unless the rival is under the same root and no better than the tree's.
    pub fn find_rivals(&mut self, graph: &Spanning, preferences: &Preferences) {
        let (mut contested, mut verdicts) = (Marks::default(), Memo::default());
        for &Edge { from, to, label } in &graph.others {
            let chosen = graph.tree[to as usize];
            let (rank, chosen_rank) = (rank_of(label), rank_of(chosen.label));
            let [class, source] = [to, from].map(|it| self.members[it as usize].class() as u32);
            let rival =
                Rival { class, from: source, label: label_of(label), is_guessed: rank.is_guess() };
            let is_rescan = from == chosen.from && rival.label == 0;
            if rank.max(chosen_rank) < Rank::Pointer
                || is_rescan
                || from == to
                || !verdicts.get([class, source, rival.label], || self.is_rival(rival))
            {
                continue;
            }
            let is_near = self.all[class as usize].root == self.all[source as usize].root;
            if is_near && preferences.is_shortcut(rival.label)
                || rival.label == 0 && preferences.is_second_name(chosen.from, from)
            {
                continue;
            }
            *self.rivals.entry(rival).or_default() += 1;
            if !is_near
                || rank == Rank::Unproven
                || chosen_rank != Rank::Pointer && !rank.is_guess()
            {
                contested.add(to);
            }
        }
        for (position, edge) in (0..).zip(&graph.tree).take_while(|_| !contested.is_empty()) {
            if contested.has(position) || self.members[edge.from as usize].has(Member::GUESSED) {
                self.members[position as usize].0 |= Member::GUESSED;
            }
        }
    }
}

/// The bytes and blocks that each class's blocks dominate. A block under two of them counts once.
pub fn retained(
    dominators: Vec<u32>,
    members: &[Member],
    sizes: impl Fn(usize) -> Option<u64>,
    classes: usize,
) -> Vec<Live> {
    // A block adds its size to the classes of all its dominators. Few distinct lists of classes
    // occur.
    let (mut lists, mut extended) = (vec![(0u32, 0usize, Live::default())], Memo::default());
    let mut list_of = dominators;
    for position in 1..list_of.len() {
        let (above, class) = (list_of[list_of[position] as usize], members[position].class());
        let list = extended.get([above, class as u32], || {
            let outer = std::iter::successors(Some(above), |&list| Some(lists[list as usize].0));
            if outer.take_while(|&list| list != 0).any(|list| lists[list as usize].1 == class) {
                return above;
            }
            lists.push((above, class, Live::default()));
            lists.len() as u32 - 1
        });
        list_of[position] = list;
        lists[list as usize].2 +=
            sizes(position).map_or(Live::default(), |bytes| Live { bytes, blocks: 1 });
    }
    let mut retained = vec![Live::default(); classes];
    while let Some((above, class, live)) = lists.pop() {
        retained[class] += live;
        lists.get_mut(above as usize).into_iter().for_each(|above| above.2 += live);
    }
    retained
}
