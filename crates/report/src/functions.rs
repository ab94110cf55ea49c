//! One row for each cost centre, summed over its stacks.

use crate::cost_centres::FEW_ROWS;
use crate::table::{ROUNDED, Table, entries, label_and_place, percentages, went_into};
use crate::{Layout, Sort};
use costscope_formats::ghc::prof::Detail;
use costscope_model::{Costs, Measure, Tree};
use costscope_text::with_commas;
use std::io::{self, Write};

pub fn write_functions(tree: &Tree, layout: &Layout, out: &mut impl Write) -> io::Result<()> {
    let inherited = tree.inherited_by_centre();
    let everything = layout.detail == Detail::Everything;
    let mut rows: Vec<_> = tree.by_centre().into_iter().enumerate().collect();
    rows.retain(|&(centre, (entries, _))| {
        everything || entries > 0 || inherited[centre] != Costs::default()
    });
    let sort = layout.sort.unwrap_or(Sort::Time);
    rows.sort_by_cached_key(|&(centre, (entries, costs))| {
        sort.key(entries, costs, &tree.centres[centre].label)
    });
    let all = rows.len();
    prune_rows(&mut rows, layout, |&(centre, _)| {
        let (time, alloc) = inherited[centre].percent_of(tree.total);
        time.max(alloc)
    });

    let has_amounts = layout.detail != Detail::Percentages || layout.blocks;
    let amounts = if has_amounts { 3 } else { 0 };
    let mark = if tree.accuracy.is_rounded { ROUNDED } else { "" };
    let headings =
        ["%time", "%alloc", "inh.%time", "inh.%alloc", "entries", "ticks", "bytes", "blocks"];
    let sort_column = match sort {
        Sort::Time => Some(0),
        Sort::Alloc => Some(1),
        Sort::Entries => Some(4),
        Sort::Blocks => Some(7).filter(|_| amounts == 3),
        Sort::Name => None,
    };
    let mut table = Table::new(&headings[..5 + amounts], &["COST CENTRE", "SRC"])
        .sorted_by(sort_column)
        .of_profile(tree.accuracy);
    let libraries = tree.libraries_by(|node| tree.nodes[node].centre);
    for &(index, (count, costs)) in &rows {
        let centre = &tree.centres[index];
        let shares = percentages(costs, tree.total)
            .into_iter()
            .chain(percentages(inherited[index], tree.total));
        let amounts = [costs[Measure::Time], costs[Measure::Bytes], costs[Measure::Blocks]]
            .map(|it| format!("{mark}{}", with_commas(it)))
            .into_iter()
            .take(amounts);
        table.push(
            shares.chain([entries(centre, count)]).chain(amounts).chain(label_and_place(centre)),
        );
        table.remark(&went_into(libraries.get(&index), costs, tree.total));
    }
    table.write(out, layout.width)?;
    write_pruned(rows.len(), all, out)
}

pub(crate) fn prune_rows<Row>(rows: &mut Vec<Row>, layout: &Layout, percent: impl Fn(&Row) -> f64) {
    match layout.min_percent {
        Some(least) => rows.retain(|row| percent(row) >= least),
        None if layout.width.is_some() && layout.detail != Detail::Everything => {
            rows.truncate(FEW_ROWS)
        }
        None => {}
    }
}

pub(crate) fn write_pruned(shown: usize, all: usize, out: &mut impl Write) -> io::Result<()> {
    if shown < all {
        writeln!(
            out,
            "\nPruned {} of {all} cost centres; --min-percent 0 shows them.",
            all - shown
        )?;
    }
    Ok(())
}
