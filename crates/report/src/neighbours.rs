//! The callers or callees of a function, including the edges that the recursion rule cuts.

use crate::fit::shorten;
use crate::table::{Table, entries, label_and_place, percentages};
use crate::{Layout, Sort};
use costscope_model::{Costs, Tree};
use costscope_text::{display_width, printable, with_commas};
use rustc_hash::FxHashMap;
use std::io::{self, Write};

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Callers,
    Callees,
}

#[derive(Clone, Copy, Default)]
struct Neighbour {
    calls: u64,
    recursive: u64,
    inherited: Costs,
}

pub fn write_neighbours(
    tree: &Tree,
    subjects: &[usize],
    (direction, heading): (Direction, &str),
    layout: &Layout,
    out: &mut impl Write,
) -> io::Result<()> {
    let orient = |caller, callee| {
        if direction == Direction::Callers { (callee, caller) } else { (caller, callee) }
    };
    let mut neighbours: FxHashMap<usize, FxHashMap<usize, Neighbour>> =
        subjects.iter().map(|&subject| (subject, FxHashMap::default())).collect();
    for edge in &tree.edges {
        let (subject, other) = orient(edge.caller, edge.callee);
        if let Some(found) = neighbours.get_mut(&subject) {
            found.insert(
                other,
                Neighbour {
                    calls: edge.calls,
                    recursive: edge.recursive,
                    inherited: Costs::default(),
                },
            );
        }
    }
    let outermost = tree.outermost();
    for (index, node) in tree.nodes.iter().enumerate().skip(1) {
        let (subject, other) = orient(tree.nodes[node.parent].centre, node.centre);
        if let Some(found) =
            neighbours.get_mut(&subject).filter(|_| outermost[orient(node.parent, index).0])
        {
            found.entry(other).or_default().inherited += node.inherited;
        }
    }
    let (sums, mut subjects) = (tree.by_centre(), subjects.to_vec());
    let sort = layout.sort.unwrap_or(Sort::Time);
    subjects.sort_by_cached_key(|&centre| {
        sort.key(sums[centre].0, sums[centre].1, &tree.centres[centre].label)
    });
    subjects.iter().try_for_each(|subject| {
        write_one(tree, *subject, &neighbours[subject], (direction, heading), layout, out)
    })
}

fn write_one(
    tree: &Tree,
    subject: usize,
    neighbours: &FxHashMap<usize, Neighbour>,
    (direction, heading): (Direction, &str),
    layout: &Layout,
    out: &mut impl Write,
) -> io::Result<()> {
    let centre = &tree.centres[subject];
    let [label, place] = label_and_place(centre);
    let words = heading.len() + " of  ()".len();
    let room = layout.width.map_or(usize::MAX, |width| width.saturating_sub(words));
    let label = shorten(&label, room - room / 3);
    let place = shorten(&place, room.saturating_sub(display_width(&label)));
    writeln!(out, "{heading} of {label} ({place})")?;
    for other in &centre.folded {
        writeln!(out, "  same code: {}", shorten(&printable(other), room))?;
    }
    let mut rows: Vec<_> = neighbours.iter().collect();
    let sort = layout.sort.unwrap_or(Sort::Time);
    rows.sort_by_cached_key(|&(&other, found)| {
        (sort.key(found.calls, found.inherited, &tree.centres[other].label), other)
    });
    let mut table =
        Table::new(&["calls", "recursive", "inh.%time", "inh.%alloc"], &["COST CENTRE", "SRC"])
            .of_profile(tree.accuracy);
    for (&other, found) in rows {
        let callee = if direction == Direction::Callers { centre } else { &tree.centres[other] };
        let counts = [entries(callee, found.calls), with_commas(found.recursive)];
        table.push(
            counts
                .into_iter()
                .chain(percentages(found.inherited, tree.total))
                .chain(label_and_place(&tree.centres[other])),
        );
    }
    writeln!(out)?;
    table.write(out, layout.width)?;
    writeln!(out)
}
