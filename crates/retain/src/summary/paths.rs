//! Names the largest classes by their paths.

use super::classes::{Classes, Rival};
use crate::layout::Layouts;
use crate::register::Register;
use costscope_model::{Path, PathId, Retainer, RetainerId, TypeId};
use std::cmp::Reverse;

/// The most paths that a census keeps.
const MAX_KEPT: usize = 1000;
/// The most paths that a recording names.
const MAX_NAMED: usize = 1 << 20;
const MAX_RIVALS: usize = 2;

pub struct Paths {
    /// Each class's nearest path, and whether that is its own.
    pub of_classes: Vec<(Option<PathId>, bool)>,
    pub rivals: Vec<(PathId, PathId)>,
}

fn name(path: &Path, register: &mut Register) -> Option<PathId> {
    let has_room = matches!(path, Path::Root(_)) || register.paths.values().len() < MAX_NAMED;
    if has_room { Some(register.paths.add(path)) } else { register.paths.find(path) }.map(PathId)
}

impl Paths {
    /// `own` has the bytes of each class.
    pub fn new(
        classes: &Classes,
        own: &[u64],
        roots: &[Retainer],
        layouts: &Layouts,
        register: &mut Register,
    ) -> Self {
        let (all, mut below) = (&classes.all, own.to_vec());
        (1..all.len()).rev().for_each(|class| below[all[class].parent as usize] += below[class]);
        let mut sizes = below.clone();
        sizes.sort_unstable_by(|a, b| b.cmp(a));
        let least = sizes.get(MAX_KEPT).map_or(0, |&size| size + 1);
        let step = |parent, label: u32, class: u32, guessed, register: &mut Register| {
            let block_type =
                TypeId(register.types.add(layouts.block_type(all[class as usize].kind)));
            name(
                &Path::Step {
                    parent,
                    field: layouts.labels[label].field.clone(),
                    block_type,
                    guessed,
                },
                register,
            )
        };
        let mut paths = vec![(None, false)];
        for (index, class) in (0..).zip(all).skip(1) {
            let (parent, is_parent_own) = paths[class.parent as usize];
            let path = match parent {
                None => name(
                    &Path::Root(RetainerId(register.retainers.add(&roots[class.label as usize]))),
                    register,
                ),
                Some(_) if !is_parent_own || below[index as usize] < least => None,
                Some(parent) => step(parent, class.label, index, class.is_guessed, register),
            };
            paths.push((path.or(parent), path.is_some()));
        }
        let mut rivals: Vec<_> =
            classes.rivals.iter().map(|(&rival, &edges)| (rival, edges)).collect();
        rivals.sort_unstable_by_key(|&(rival, edges)| (rival.class, Reverse(edges), rival));
        let commonest = rivals
            .chunk_by(|a, b| a.0.class == b.0.class)
            .flat_map(|it| it.iter().take(MAX_RIVALS));
        let rivals = commonest.filter_map(|&(Rival { class, from, label, is_guessed }, _)| {
            let [own, parent] =
                [class, from].map(|it| paths[it as usize].0.filter(|_| paths[it as usize].1));
            Some((own?, step(parent?, label, class, is_guessed, register)?))
        });
        Self { rivals: rivals.collect(), of_classes: paths }
    }
}
