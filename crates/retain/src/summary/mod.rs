//! From the graph to a census's rows: blocks that lie alike share a path, and small paths are dropped.

mod classes;
mod mappings;
mod paths;
mod preference;
mod tasks;

use crate::Snapshot;
use crate::blocks::{Facts, Gathered};
use crate::graph::{self, Edge, MANY, Spanning};
use crate::layout::{KindId, Layouts, Rank};
use crate::marks::Marks;
use crate::memo::Memo;
use crate::register::Register;
use crate::walk::{Found, Knowledge, label_of, rank_of, shortfall};
use classes::{Classes, Member};
use costscope_model::{
    CallId, Holding, Live, Path, Retainer, RetainerId, RetainerKind, RetainerSet, Row, SetId,
    TypeId, Undescribed, Usage, Walk,
};
use paths::Paths;
use preference::Preferences;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// The blocks of one class, set, kind and stack. Unreached blocks have no class or set.
type Group = (Option<(Member, u32)>, KindId, CallId);

/// What is known of each block besides its facts, by the block's own number.
struct Usages {
    spare: Vec<u64>,
    is_dated: Marks,
    ages: Vec<(u32, Usage)>,
}

impl Usages {
    #[inline]
    fn add_to(&self, sum: &mut Usage, block: u32) {
        sum.spare_bytes += self.spare[block as usize];
        if self.is_dated.has(block) {
            *sum += self.ages[self.ages.partition_point(|it| it.0 < block)].1;
        }
    }
}

/// `numbers` has each block's own number.
fn group(
    (blocks, numbers): (&Gathered, impl Iterator<Item = u32>),
    usages: &Usages,
    holder: impl Fn(usize) -> Option<(Member, u32)>,
) -> Vec<(Group, Live, Usage)> {
    let (mut indices, mut groups) = (Memo::default(), Vec::new());
    for ((block, &Facts { kind, call, .. }), number) in blocks.facts.iter().enumerate().zip(numbers)
    {
        let (Member(member), set) = holder(block).unwrap_or((Member(0), 0));
        let index = indices.get([member, set, kind.0, call.0], || {
            groups.push(((holder(block), kind, call), Live::default(), Usage::default()));
            groups.len() - 1
        });
        groups[index].1 += Live { bytes: blocks.size(block), blocks: 1 };
        usages.add_to(&mut groups[index].2, number);
    }
    groups
}

pub struct Summariser<'a> {
    pub snapshot: &'a Snapshot<'a>,
    pub knowledge: &'a mut Knowledge,
    pub register: &'a mut Register,
    pub max_members: usize,
}

/// The row for a group, given each class's path and each set.
fn holding(
    (holder, kind, _): Group,
    (paths, sets): (&Paths, &[RetainerSet]),
    has_all_roots: bool,
    layouts: &Layouts,
    register: &mut Register,
) -> Holding {
    let has = |flag| holder.is_some_and(|(member, _)| member.has(flag));
    let (mut path, is_own) =
        holder.map_or((None, true), |(member, _)| paths.of_classes[member.class()]);
    let set = match holder {
        Some((_, set)) if !has(Member::DOUBTFUL) => sets[set as usize].clone(),
        Some(_) if has_all_roots => RetainerSet::ProbablyUnreachable,
        None if has_all_roots => RetainerSet::Unreachable,
        _ => RetainerSet::Unknown,
    };
    path = path.filter(|_| set != RetainerSet::Unknown);
    // Many guesses say less than the best of them.
    let parent = |path: &&Path| {
        if let Path::Step { parent, .. } = path { Some(&register.paths[parent.0]) } else { None }
    };
    let way = || std::iter::successors(path.map(|it| &register.paths[it.0]), parent);
    let is_guessed =
        set == RetainerSet::Many && way().any(|it| matches!(it, Path::Step { guessed: true, .. }));
    let set = match is_guessed.then(|| way().last()) {
        Some(Some(&Path::Root(root))) => RetainerSet::Members(vec![root]),
        _ => set,
    };
    Holding {
        block_type: TypeId(register.types.add(layouts.block_type(kind))),
        set: SetId(register.sets.number(set)),
        path,
        beyond: path.is_some() && (!is_own || has(Member::BEYOND)),
        is_guess: has(Member::GUESSED),
    }
}

impl Summariser<'_> {
    /// Each position's retainer set, and each set as the recording has it.
    fn hold(
        &mut self,
        graph: &Spanning,
        blocks: &Gathered,
        roots: &[Retainer],
    ) -> (Vec<u32>, Vec<RetainerSet>) {
        let (Knowledge { layouts, sites, .. }, retainers) =
            (&mut *self.knowledge, &mut self.register.retainers);
        let roots: Vec<u32> = roots.iter().map(|root| retainers.add(root)).collect();
        let roles: Vec<_> =
            (0..layouts.kind_count() as u32).map(|it| layouts.role(KindId(it)).cloned()).collect();
        let vias: Vec<_> = layouts.labels.values().map(|label| label.via.clone()).collect();
        let (mut inline, mut whole) =
            (FxHashMap::default(), FxHashMap::<(KindId, CallId), u32>::default());
        // What only a guess leads to is no retainer.
        let mut guessed = Marks::default();
        for (position, edge) in (0..).zip(&graph.tree) {
            if rank_of(edge.label).is_guess() || guessed.has(edge.from) {
                guessed.add(position);
            }
        }
        let (sets, members) = graph::retainer_sets(graph, self.max_members, |from, label| {
            if guessed.has(from) {
                return None;
            } else if let Some(via) = &vias[label_of(label) as usize] {
                return Some(*inline.entry(label).or_insert_with(|| retainers.add(via)));
            }
            let Some(block) = (from as usize).checked_sub(1 + roots.len()) else {
                return Some(roots[from as usize - 1]);
            };
            let Facts { kind, call, .. } = blocks.facts[block];
            let role = roles[kind.0 as usize].as_ref()?;
            Some(*whole.entry((kind, call)).or_insert_with(|| {
                let mut retainer = role.clone();
                if role.kind == RetainerKind::Mutable {
                    let wrappers = sites.of(call, self.snapshot, layouts).wrappers;
                    retainer.detail = self.snapshot.stacks.allocator(call, wrappers);
                }
                retainers.number(retainer)
            }))
        });
        let named = |(members, set): (Vec<u32>, u32)| match set {
            MANY => RetainerSet::Many,
            _ => RetainerSet::Members(members.into_iter().map(RetainerId).collect()),
        };
        (sets, members.into_iter().zip(0..).map(named).collect())
    }

    /// The file without types that has allocated most of what is guessed, if there is one.
    fn undescribed(&mut self, groups: &[(Group, Live, Usage)]) -> Option<Undescribed> {
        let Knowledge { layouts, sites, .. } = &mut *self.knowledge;
        let mut files = BTreeMap::<_, Live>::new();
        for &((holder, _, call), live, _) in groups {
            if holder.is_some_and(|(member, _)| member.has(Member::GUESSED)) {
                *files
                    .entry(sites.of(call, self.snapshot, layouts).undescribed.clone())
                    .or_default() += live;
            }
        }
        files.into_iter().max_by_key(|(_, live)| live.bytes)?.0
    }

    pub fn summarise(mut self, found: Found) -> (Vec<Row>, Walk) {
        let Found { mut blocks, roots, edges, spare, pointed, tasks } = found;
        let mut usages =
            Usages { spare, is_dated: Marks::default(), ages: std::mem::take(&mut blocks.ages) };
        usages.ages.iter().for_each(|it| usages.is_dated.add(it.0));
        let (first_block, best): (_, Vec<Rank>) =
            (1 + roots.len(), blocks.all.iter().map(|it| it.reached).collect());
        let (len, blocks) = (blocks.len(), blocks.into_facts());
        let shortfall = |edge: &Edge| shortfall(edge.label, best[edge.to as usize]);
        let mut graph = Spanning::new(len + roots.len(), len as u32, edges, shortfall);
        let unreached =
            (0..).zip(&best).filter(|&(_, &rank)| rank == Rank::None).map(|(block, _)| block);
        let mut groups = group((&blocks.gather(unreached.clone()), unreached), &usages, |_| None);
        let preferences = Preferences::new(&roots, &self.knowledge.layouts);
        graph.prefer(|from, label| {
            let kind = blocks.facts.get(from as usize).map(|it| it.kind);
            preferences.cost(kind.ok_or((from as usize).wrapping_sub(len)), label)
        });
        let numbers = graph.tree[first_block..].iter().map(|edge| edge.to);
        let reached = blocks.gather(numbers.clone());
        drop((blocks, best));

        let (sets, named_sets) = self.hold(&graph, &reached, &roots);
        let layouts = &self.knowledge.layouts;
        let mut classes = Classes::new(&graph, &reached, layouts);
        classes.find_rivals(&graph, &preferences);
        let members = &classes.members;
        groups.extend(group((&reached, numbers), &usages, |block| {
            Some((members[first_block + block], sets[first_block + block]))
        }));
        groups.sort_unstable_by_key(|&((holder, kind, call), ..)| {
            (holder.map(|(member, set)| (set, member)), kind, call)
        });

        // Dominators need the most room of all, so everything else goes first.
        let sources = mappings::sources(&pointed, &graph, members);
        drop((sets, usages));
        let task_groups = tasks::groups_by_position(&tasks, &graph.tree, len);
        let (Spanning { tree, others }, size) = (graph, reached.into_sizes());
        let mut parents: Vec<_> = tree.into_iter().map(|edge| edge.from).collect();
        parents.shrink_to_fit();
        let size = |position: usize| {
            position
                .checked_sub(first_block)
                .filter(|_| !members[position].has(Member::DOUBTFUL))
                .map(&size)
        };
        let dominators = graph::dominators(parents, others);
        let held = tasks::held(task_groups, tasks.groups.len(), &dominators, size);
        let points = (&self.knowledge.awaits.points, &mut self.register.points);
        let awaits = Some(tasks::finish(tasks, &held, points));
        let retained = classes::retained(dominators, members, size, classes.all.len());

        let mut own = vec![0u64; classes.all.len()];
        for ((member, _), live) in groups.iter().filter_map(|(key, live, _)| Some((key.0?, live))) {
            own[member.class()] = own[member.class()].saturating_add(live.bytes).min(1 << 44);
        }
        let mapped = mappings::resident(self.snapshot, sources);
        for (member, bytes) in mapped.iter().filter_map(|it| Some((it.source?.0, it.bytes))) {
            own[member.class()] = own[member.class()].saturating_add(bytes).min(1 << 44);
        }
        let paths = Paths::new(&classes, &own, &roots, layouts, self.register);
        let named =
            paths.of_classes.iter().zip(retained).filter(|(path, live)| path.1 && live.blocks > 0);
        let mut retained: Vec<_> = named.filter_map(|(path, live)| Some((path.0?, live))).collect();
        retained.sort_unstable_by_key(|it| it.0);

        let (threads_not_stopped, mut rows) =
            (self.snapshot.threads_not_stopped, BTreeMap::<_, (Live, Usage)>::new());
        for &(group, live, usage) in &groups {
            let holding = holding(
                group,
                (&paths, &named_sets),
                threads_not_stopped == 0,
                layouts,
                self.register,
            );
            let sums = rows.entry((holding, group.2)).or_default();
            sums.0 += live;
            sums.1 += usage;
        }
        let rows = rows.into_iter().map(|((holding, call), (live, usage))| Row {
            call,
            holding: Some(holding),
            live,
            usage,
        });
        let mappings = mappings::rows(&mapped, &paths, layouts, self.register);
        let (rivals, undescribed) = (paths.rivals, self.undescribed(&groups));
        (
            rows.collect(),
            Walk {
                threads_not_stopped,
                retained,
                rivals,
                mappings,
                undescribed,
                awaits,
                ..Walk::default()
            },
        )
    }
}
