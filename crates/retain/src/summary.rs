//! From the graph to a census's rows: blocks that lie alike share a path, and small paths are dropped.

use crate::Snapshot;
use crate::blocks::{Facts, Gathered};
use crate::graph::{self, Edge, MANY, Spanning};
use crate::layout::{KindId, Layouts, Rank, Recipe};
use crate::memo::Memo;
use crate::register::Register;
use crate::walk::{Found, is_guessed, label_of};
use costscope_model::{
    CallId, Holding, Live, Path, PathId, Retainer, RetainerId, RetainerKind, RetainerSet, Row,
    SetId, TypeId, Walk,
};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// The most paths that a walk tells apart.
const MAX_CLASSES: usize = 100_000;
const MAX_PATH_LEN: u8 = 48;
/// The most paths that a census keeps.
const MAX_KEPT: usize = 1000;
/// The most paths that a recording names.
const MAX_NAMED: usize = 1 << 20;

/// The blocks at the end of one path. Class 0 stands above the roots.
#[derive(Clone, Copy)]
struct Class {
    parent: u32,
    depth: u8,
    /// For a root, its number. Otherwise the label of the path's last step, which leads to `kind`.
    label: u32,
    kind: KindId,
    is_guessed: bool,
}

/// A class, with two facts about one of its blocks in the high bits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Member(u32);

impl Member {
    /// Set if some step on the way to the block was a guess.
    const GUESSED: u32 = 1 << 31;
    /// Set if the block lies beyond the end of its class's path.
    const BEYOND: u32 = 1 << 30;

    fn class(self) -> usize {
        (self.0 & !(Self::GUESSED | Self::BEYOND)) as usize
    }

    fn has(self, flag: u32) -> bool {
        self.0 & flag != 0
    }
}

struct Classes<'a> {
    layouts: &'a Layouts,
    all: Vec<Class>,
    distinct: FxHashMap<(u32, u32, KindId, bool), u32>,
}

impl Classes<'_> {
    fn step(&mut self, from: Member, edge_label: u32, kind: KindId) -> Member {
        let is_guessed = is_guessed(edge_label);
        let (parent, label) = (from.class() as u32, label_of(edge_label));
        let flags = from.0 & Member::GUESSED | if is_guessed { Member::GUESSED } else { 0 };
        // A type that is on the path already means recursion. An unknown type may be any.
        let ancestors =
            std::iter::successors(Some(parent), |&it| Some(self.all[it as usize].parent));
        let mut ancestors = ancestors
            .take_while(|&class| self.all[class as usize].depth > 1)
            .take(if kind == KindId::UNKNOWN { 1 } else { usize::MAX });
        let layouts = self.layouts;
        let identity =
            |kind| (layouts.name(kind), matches!(layouts.recipe(kind), Recipe::Object { .. }));
        let depth = self.all[parent as usize].depth + 1;
        let class = match ancestors
            .find(|&it| identity(self.all[it as usize].kind) == identity(kind))
        {
            Some(class) => class,
            None if from.has(Member::BEYOND)
                || depth > MAX_PATH_LEN
                || self.all.len() > MAX_CLASSES =>
            {
                parent | Member::BEYOND
            }
            None => *self.distinct.entry((parent, label, kind, is_guessed)).or_insert_with(|| {
                self.all.push(Class { parent, depth, label, kind, is_guessed });
                self.all.len() as u32 - 1
            }),
        };
        Member(class | flags)
    }
}

fn classify(graph: &Spanning, blocks: &Gathered, layouts: &Layouts) -> (Vec<Member>, Vec<Class>) {
    let top = Class { parent: 0, depth: 0, label: 0, kind: KindId::UNKNOWN, is_guessed: false };
    let mut classes = Classes { layouts, all: vec![top], distinct: Default::default() };
    let (mut members, mut steps) = (Vec::with_capacity(graph.tree.len()), Memo::default());
    members.push(Member(0));
    for root in 0..(graph.tree.len() - blocks.facts.len() - 1) as u32 {
        classes.all.push(Class { depth: 1, label: root, ..top });
        members.push(Member(1 + root));
    }
    for (edge, block) in graph.tree[members.len()..].iter().zip(&blocks.facts) {
        let from: Member = members[edge.from as usize];
        members.push(steps.get([from.0, edge.label, block.kind.0], || {
            classes.step(from, edge.label, block.kind)
        }));
    }
    (members, classes.all)
}

/// Each position's retainer set, and each set as the recording has it.
fn hold(
    graph: &Spanning,
    (blocks, roots): (&Gathered, &[Retainer]),
    snapshot: &Snapshot,
    layouts: &Layouts,
    max_members: usize,
    register: &mut Register,
) -> (Vec<u32>, Vec<RetainerSet>) {
    let roots: Vec<u32> = roots.iter().map(|root| register.retainers.add(root)).collect();
    let roles: Vec<_> =
        (0..layouts.kind_count() as u32).map(|kind| layouts.role(KindId(kind))).collect();
    let (mut inline, mut whole) =
        (FxHashMap::default(), FxHashMap::<(KindId, CallId), u32>::default());
    let vias: Vec<_> = layouts.labels.values().map(|label| label.via.as_ref()).collect();
    let (sets, members) = graph::retainer_sets(graph, max_members, |from, label| {
        if let Some(via) = vias[label_of(label) as usize] {
            return Some(*inline.entry(label).or_insert_with(|| register.retainers.add(via)));
        }
        let Some(block) = (from as usize).checked_sub(1 + roots.len()) else {
            return Some(roots[from as usize - 1]);
        };
        let Facts { kind, call, .. } = blocks.facts[block];
        let role = roles[kind.0 as usize]?;
        Some(*whole.entry((kind, call)).or_insert_with(|| {
            let is_mutable = role.kind == RetainerKind::Mutable;
            let detail = if is_mutable { snapshot.stacks.allocator(call) } else { String::new() };
            register.retainers.add(&Retainer { detail, ..role.clone() })
        }))
    });
    let named = |(members, set): (Vec<u32>, u32)| match set {
        MANY => RetainerSet::Many,
        _ => RetainerSet::Members(members.into_iter().map(RetainerId).collect()),
    };
    (sets, members.into_iter().zip(0..).map(named).collect())
}

/// The bytes and blocks that each class's blocks dominate. A block under two of them counts once.
fn retained(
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

/// Gives the largest classes their paths. Returns each class's nearest path, and whether that is
/// its own.
fn name_paths(
    classes: &[Class],
    own: &[u64],
    roots: &[Retainer],
    layouts: &Layouts,
    register: &mut Register,
) -> Vec<(Option<PathId>, bool)> {
    let mut below = own.to_vec();
    (1..classes.len())
        .rev()
        .for_each(|class| below[classes[class].parent as usize] += below[class]);
    let mut sizes = below.clone();
    sizes.sort_unstable_by(|a, b| b.cmp(a));
    let least = sizes.get(MAX_KEPT).map_or(0, |&size| size + 1);
    let mut paths = vec![(None, false)];
    for (class, &bytes) in classes.iter().zip(&below).skip(1) {
        let (parent, is_parent_own) = paths[class.parent as usize];
        let path = match parent {
            None => {
                Some(Path::Root(RetainerId(register.retainers.add(&roots[class.label as usize]))))
            }
            Some(parent) => (is_parent_own && bytes >= least).then(|| Path::Step {
                parent,
                field: layouts.labels[class.label].field.clone(),
                block_type: TypeId(register.types.add(&layouts.name(class.kind).to_owned())),
                guessed: class.is_guessed,
            }),
        };
        let has_room = parent.is_none() || register.paths.values().len() < MAX_NAMED;
        let id = path.and_then(|path| {
            if has_room { Some(register.paths.add(&path)) } else { register.paths.find(&path) }
        });
        paths.push((id.map(PathId).or(parent), id.is_some()));
    }
    paths
}

/// The blocks of one class, set, kind and stack. Unreached blocks have no class or set.
type Group = (Option<(Member, u32)>, KindId, CallId);

fn group(blocks: &Gathered, holder: impl Fn(usize) -> Option<(Member, u32)>) -> Vec<(Group, Live)> {
    let (mut indices, mut groups) = (Memo::default(), Vec::new());
    for (block, &Facts { kind, call, .. }) in blocks.facts.iter().enumerate() {
        let (Member(member), set) = holder(block).unwrap_or((Member(0), 0));
        let index = indices.get([member, set, kind.0, call.0], || {
            groups.push(((holder(block), kind, call), Live::default()));
            groups.len() - 1
        });
        groups[index].1 += Live { bytes: blocks.size(block), blocks: 1 };
    }
    groups
}

pub fn summarise(
    Found { blocks, roots, edges }: Found,
    snapshot: &Snapshot,
    layouts: &Layouts,
    max_members: usize,
    register: &mut Register,
) -> (Vec<Row>, Walk) {
    let (first_block, best): (_, Vec<Rank>) =
        (1 + roots.len(), blocks.all.iter().map(|it| it.reached).collect());
    let (len, blocks) = (blocks.len(), blocks.into_facts());
    let shortfall = |edge: &Edge| crate::walk::shortfall(edge.label, best[edge.to as usize]);
    let graph = Spanning::new(len + roots.len(), len as u32, edges, shortfall);
    let unreached =
        (0..).zip(&best).filter(|&(_, &rank)| rank == Rank::None).map(|(block, _)| block);
    let mut groups = group(&blocks.gather(unreached), |_| None);
    let reached = blocks.gather(graph.tree[first_block..].iter().map(|edge| edge.to));
    drop((blocks, best));

    let (sets, named_sets) =
        hold(&graph, (&reached, &roots), snapshot, layouts, max_members, register);
    let (members, classes) = classify(&graph, &reached, layouts);
    groups.extend(group(&reached, |block| {
        Some((members[first_block + block], sets[first_block + block]))
    }));
    groups.sort_unstable_by_key(|&((holder, kind, call), _)| {
        (holder.map(|(member, set)| (set, member.0)), kind, call)
    });

    // Dominators need the most room of all, so everything else goes first.
    drop(sets);
    let (Spanning { tree, others }, size) = (graph, reached.into_sizes());
    let mut parents: Vec<_> = tree.into_iter().map(|edge| edge.from).collect();
    parents.shrink_to_fit();
    let size = |position: usize| position.checked_sub(first_block).map(&size);
    let retained = retained(graph::dominators(parents, others), &members, size, classes.len());

    let mut own = vec![0u64; classes.len()];
    let mut walk = Walk { threads_not_stopped: snapshot.threads_not_stopped, ..Walk::default() };
    for ((member, _), live) in groups.iter().filter_map(|(key, live)| Some((key.0?, live))) {
        own[member.class()] = own[member.class()].saturating_add(live.bytes).min(1 << 44);
        walk.guessed_bytes += if member.has(Member::GUESSED) { live.bytes } else { 0 };
    }
    let paths = name_paths(&classes, &own, &roots, layouts, register);
    let mut by_path = BTreeMap::<PathId, Live>::new();
    for (&(path, is_own), live) in paths.iter().zip(retained) {
        path.filter(|_| is_own)
            .into_iter()
            .for_each(|path| *by_path.entry(path).or_default() += live);
    }
    walk.retained = by_path.into_iter().collect();

    let unheld =
        if walk.threads_not_stopped == 0 { RetainerSet::Unreachable } else { RetainerSet::Unknown };
    let mut rows = BTreeMap::<(Holding, CallId), Live>::new();
    for ((holder, kind, call), live) in groups {
        let (path, is_own) = holder.map_or((None, true), |(member, _)| paths[member.class()]);
        let holding = Holding {
            block_type: TypeId(register.types.add(&layouts.name(kind).to_owned())),
            set: SetId(
                register.sets.add(holder.map_or(&unheld, |(_, set)| &named_sets[set as usize])),
            ),
            path,
            beyond: !is_own || holder.is_some_and(|(member, _)| member.has(Member::BEYOND)),
        };
        *rows.entry((holding, call)).or_default() += live;
    }
    let rows =
        rows.into_iter().map(|((holding, call), live)| Row { call, holding: Some(holding), live });
    (rows.collect(), walk)
}
