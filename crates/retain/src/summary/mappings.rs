//! The rows for the program's own mappings.

use super::classes::Member;
use super::paths::Paths;
use crate::graph::Spanning;
use crate::layout::Layouts;
use crate::register::Register;
use crate::walk::Pointed;
use crate::{Mapped, Snapshot};
use costscope_model::{
    BlockType, Holding, Live, Path, PathId, RetainerId, RetainerSet, Row, SetId, TypeId,
};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A mapping's pointer, after the class of the block or root that has it.
type Source = Option<(Member, Pointed)>;

pub struct Resident<'a> {
    mapping: &'a Mapped,
    pub source: Source,
    pub bytes: u64,
}

pub fn sources(pointed: &[Option<Pointed>], graph: &Spanning, members: &[Member]) -> Vec<Source> {
    let mut found: FxHashMap<u32, Option<Member>> =
        pointed.iter().flatten().map(|it| (it.from, None)).collect();
    for (edge, &member) in
        graph.tree.iter().zip(members).skip(1).take(if found.is_empty() { 0 } else { usize::MAX })
    {
        found.entry(edge.to).and_modify(|it| *it = Some(member));
    }
    pointed.iter().map(|&it| Some((found[&it?.from]?, it?))).collect()
}

/// The mappings that have pages.
pub fn resident<'a>(snapshot: &'a Snapshot, sources: Vec<Source>) -> Vec<Resident<'a>> {
    let bytes = |it: &Mapped| {
        snapshot.memory.touched(it.range.clone()).iter().map(|it| it.end - it.start).sum()
    };
    let all = snapshot.mappings.iter().zip(sources);
    all.map(|(mapping, source)| Resident { mapping, source, bytes: bytes(mapping) })
        .filter(|it| it.bytes > 0)
        .collect()
}

pub fn rows(
    mappings: &[Resident],
    paths: &Paths,
    layouts: &Layouts,
    register: &mut Register,
) -> Vec<Row> {
    let mut sums = BTreeMap::<_, Live>::new();
    for &Resident { mapping, source, bytes } in mappings {
        let block_type = TypeId(register.types.number(BlockType::known("[mapping]")));
        let held = source.and_then(|(member, Pointed { label, rank, .. })| {
            let (parent, is_own) = paths.of_classes[member.class()];
            let (field, guessed) = (layouts.labels[label].field.clone(), rank.is_guess());
            let beyond = !is_own || member.has(Member::BEYOND);
            let step = Path::Step { parent: parent?, field, block_type, guessed };
            let path = if beyond { parent? } else { PathId(register.paths.number(step)) };
            Some((path, beyond, guessed || member.has(Member::GUESSED)))
        });
        // One that nothing points to is its own root.
        let (path, beyond, is_guess) = held.unwrap_or_else(|| {
            (
                PathId(
                    register
                        .paths
                        .number(Path::Root(RetainerId(register.retainers.add(&mapping.holder)))),
                ),
                false,
                true,
            )
        });
        let mut step = path;
        let root = loop {
            match register.paths[step.0] {
                Path::Root(root) => break root,
                Path::Step { parent, .. } => step = parent,
            }
        };
        let set = SetId(register.sets.number(RetainerSet::Members(vec![root])));
        let holding = Holding { block_type, set, path: Some(path), beyond, is_guess };
        *sums.entry((holding, mapping.call)).or_default() += Live { bytes, blocks: 1 };
    }
    sums.into_iter()
        .map(|((holding, call), live)| Row { holding: Some(holding), ..Row::unwalked(call, live) })
        .collect()
}
