//! Which function of one profile is which of another. Their labels may differ between two builds.

use crate::naming::{self, rust};
use crate::{CostCentre, Side};
use rustc_hash::{FxHashMap, FxHashSet};

/// For each side and centre, the label that it goes by in both, and its module where the label is not enough.
pub(crate) fn identities<'a>(sides: &[Side<'a>; 2]) -> [Vec<(String, Option<&'a str>)>; 2] {
    let whole_labels = whole_labels(sides);
    let label = |centre: &CostCentre| {
        let whole =
            centre.source.as_ref().and_then(|it| whole_labels.get(&(&*it.file, &*centre.label)));
        let label = whole.copied().unwrap_or(&centre.label);
        // An earlier release has left the generics in.
        if centre.is_rust() { rust::plain(label) } else { label.clone() }
    };
    let mut labels =
        sides.each_ref().map(|side| Vec::from_iter(side.tree.centres.iter().map(label)));
    join_blanket_impls(&mut labels);
    let mut ambiguous = FxHashSet::default();
    for (side, labels) in sides.iter().zip(&labels) {
        let mut modules = FxHashMap::default();
        for index in side.tree.nodes.iter().map(|node| node.centre) {
            let module = &side.tree.centres[index].module;
            if *modules.entry(&labels[index]).or_insert(module) != module {
                ambiguous.insert(labels[index].clone());
            }
        }
    }
    [0, 1].map(|at| {
        let all = std::mem::take(&mut labels[at]).into_iter().zip(&sides[at].tree.centres);
        let identity = |(label, centre): (String, &'a CostCentre)| {
            let module = ambiguous.contains(&label).then_some(&*centre.module);
            (label, module)
        };
        all.map(identity).collect()
    })
}

/// Where one mangling has `<T as Trait>::f`, the other cannot always tell that from `<u8 as Trait>::f`.
fn join_blanket_impls(labels: &mut [Vec<String>; 2]) {
    for [own, other] in [[0, 1], [1, 0]] {
        let theirs = FxHashSet::from_iter(labels[other].iter().cloned());
        for label in labels[own].iter_mut().filter(|it| !theirs.contains(*it)) {
            if let Some(blanket) =
                rust::blanket_forms(label).into_iter().find(|it| theirs.contains(it))
            {
                *label = blanket;
            }
        }
    }
}

/// Line tables give an inlined function no path. This is its label where the other build has not inlined it.
fn whole_labels<'a>(sides: &[Side<'a>; 2]) -> FxHashMap<(&'a str, &'a str), &'a String> {
    let key = |it: &'a CostCentre| Some((&*it.source.as_ref()?.file, naming::brief(&it.label)));
    let mut labels = FxHashMap::default();
    for [own, other] in [[0, 1], [1, 0]].map(|order| order.map(|at| &sides[at].tree.centres)) {
        let [in_own, in_other] =
            [own, other].map(|all| FxHashSet::from_iter(all.iter().map(|it| &it.label)));
        let inlined = own.iter().filter(|it| it.is_inlined && !in_other.contains(&it.label));
        let inlined: FxHashMap<_, _> =
            inlined.filter_map(|it| Some((key(it)?, &*it.label))).collect();
        let gone = other
            .iter()
            .filter(|it| !inlined.is_empty() && !it.is_inlined && !in_own.contains(&it.label));
        for (key, centre) in gone.filter_map(|it| Some((key(it)?, it))) {
            labels.extend(inlined.get(&key).map(|&bare| ((key.0, bare), &centre.label)));
        }
    }
    labels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_joins_the_blanket_impl_unless_both_sides_have_it() {
        let mut labels = [
            ["<T as app::Show>::show", "<u8 as app::Show>::show"],
            ["<u16 as app::Show>::show", "<u8 as app::Show>::show"],
        ]
        .map(|all| all.map(String::from).to_vec());
        join_blanket_impls(&mut labels);
        assert_eq!(labels[0], labels[1]);
        assert_ne!(labels[0][0], labels[0][1]);
    }
}
