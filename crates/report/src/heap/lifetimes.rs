//! `heap --lifetimes`: each allocating stack's blocks, their sizes, and their ages when freed.

use super::HeapLayout;
use super::table::fitted;
use crate::table::Table;
use costscope_model::{
    BUCKETS, Band, Breakdown, HeapFilter, Lifetimes, Live, Moment, Profile, Row, Sieve,
};
use costscope_text::{counted, printable, with_commas};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

pub struct LifetimeRow {
    pub stack: u32,
    pub lifetimes: Lifetimes,
    /// What the stack had live at each process's last census.
    pub left: Live,
}

/// The stacks that pass, those with the most blocks first.
pub fn lifetime_rows(
    profile: &Profile,
    filter: &HeapFilter,
    sieve: &mut Sieve,
) -> Vec<LifetimeRow> {
    let mut sums = BTreeMap::<u32, (Lifetimes, Live)>::new();
    for (&(_, call), &lifetimes) in
        profile.heap.lifetimes.iter().filter(|it| filter.has_process(it.0.0))
    {
        sieve
            .pass(&Row::unwalked(call, Live::default()))
            .inspect(|&stack| sums.entry(stack).or_default().0 += lifetimes);
    }
    for row in profile.censuses_at(Moment::Last, filter).into_iter().flat_map(|it| &it.rows) {
        sieve
            .pass(row)
            .and_then(|stack| sums.get_mut(&stack))
            .into_iter()
            .for_each(|sum| sum.1 += row.live);
    }
    let rows =
        sums.into_iter().map(|(stack, (lifetimes, left))| LifetimeRow { stack, lifetimes, left });
    let mut rows: Vec<_> = rows.filter(|it| it.lifetimes.blocks() > 0).collect();
    rows.sort_by_key(|it| Reverse((it.lifetimes.blocks(), it.lifetimes.bytes)));
    rows
}

pub fn age_bound(bucket: usize) -> String {
    const LIMITS: [&str; BUCKETS] = [
        "<1 us", "<10 us", "<100 us", "<1 ms", "<10 ms", "<100 ms", "<1 s", "<10 s", "<100 s",
        "100 s+",
    ];
    LIMITS[bucket].into()
}

pub fn write_lifetimes(
    profile: &Profile,
    filter: &HeapFilter,
    layout: &HeapLayout,
    out: &mut impl Write,
) -> io::Result<()> {
    /// What the columns before the label take, about.
    const NUMBERS_WIDTH: usize = 96;
    let (mut sieve, sizes) = (Sieve::new(profile, filter), layout.sizes);
    let (mut rows, mut total) = (lifetime_rows(profile, filter, &mut sieve), Lifetimes::default());
    rows.iter().for_each(|row| total += row.lifetimes);
    let (program, blocks) =
        (printable(profile.run.program_name()), counted(total.blocks() as usize, "block"));
    writeln!(out, "{program}: the lifetimes of {blocks}, from {}", counted(rows.len(), "stack"))?;
    writeln!(
        out,
        "  {} were short-lived: freed before their thread allocated again",
        with_commas(total.short_lived)
    )?;
    writeln!(out, "  realloc copied {} as it grew them\n", sizes.of(total.copied))?;

    let (all, most) = (rows.len(), layout.max_bands.unwrap_or(usize::MAX));
    // A stack that copies much may have few blocks.
    let mut rank = 0..;
    rows.retain(|it| rank.next() < Some(most) || it.lifetimes.copied > total.copied / 10);
    let headings =
        ["blocks", "short-lived", "left", "bytes", "sizes", "median", "age", "90%", "copied"];
    let mut table = Table::new(&headings, &["ALLOCATING STACK"]).sorted_by(Some(0));
    for &LifetimeRow { stack, lifetimes, left } in &rows {
        let (Lifetimes { bytes, short_lived, copied, size_range: [least, most], .. }, dash) =
            (lifetimes, || "-".to_owned());
        let median = lifetimes.size_at(0.5).filter(|_| least < most);
        let band = Band { label: sieve.stacks.label(stack), ..Band::default() };
        let room =
            layout.width.map_or(usize::MAX, |width| width.saturating_sub(NUMBERS_WIDTH).max(32));
        table.push([
            with_commas(lifetimes.blocks()),
            with_commas(short_lived),
            with_commas(left.blocks),
            sizes.of(bytes),
            if least < most {
                format!("{}..{}", sizes.of(least), sizes.of(most))
            } else {
                sizes.of(most)
            },
            median.map_or_else(dash, |it| format!("<={}", sizes.of(it))),
            lifetimes.age_bucket_at(0.5).map_or_else(dash, age_bound),
            lifetimes.age_bucket_at(0.9).map_or_else(dash, age_bound),
            if copied > 0 { sizes.of(copied) } else { dash() },
            fitted(&band, Breakdown::CostCentre, room),
        ]);
    }
    table.write(out, layout.width)?;
    if rows.len() < all {
        writeln!(out, "\n--all lists {}.", counted(all - rows.len(), "more stack"))?;
    }
    writeln!(
        out,
        "\nLeft are those live at the last census. Ages are of a sample, when freed: the median, and nine in ten."
    )
}
