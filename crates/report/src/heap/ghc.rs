//! What differs for GHC's censuses, which have bands and no blocks or paths.

use super::{CensusChoice, NoHeap, Question, Sizes, band_title, seconds};
use crate::table::Table;
use costscope_model::{Band, Bands, Breakdown, GhcHeap, HeapFilter, Profile};
use costscope_text::printable;
use std::cmp::Reverse;
use std::io::{self, Write};

pub fn check(profile: &Profile, filter: &HeapFilter, wanted: Breakdown) -> Result<(), NoHeap> {
    match profile.ghc_heap() {
        None => Err(NoHeap::NoGhcCensus(wanted.ghc_flag())),
        Some(heap) if !heap.breakdowns(profile).contains(&wanted) => {
            Err(NoHeap::OtherBreakdown { has: heap.by, wanted })
        }
        Some(heap) if !heap.can_filter(profile, filter) => Err(NoHeap::Unfilterable(heap.by)),
        Some(_) => Ok(()),
    }
}

pub fn write_censuses(
    heap: &GhcHeap,
    sizes: Sizes,
    width: Option<usize>,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut table = Table::new(&["census", "time", "live", "bands"], &[""]);
    for census in &heap.censuses {
        table.push([
            census.number.to_string(),
            format!("{:.6} s", census.time_us as f64 / 1e6),
            sizes.of(census.total()),
            census.rows.len().to_string(),
            String::new(),
        ]);
    }
    table.write(out, width)
}

/// A set's stacks, as GHC lists them.
pub fn members(band: &Band) -> String {
    let members: Vec<_> = band.members.iter().map(|stack| format!("<{stack}>")).collect();
    members.join(", ")
}

/// The answer to `why`: the retainer sets of one census.
pub struct Holders<'a> {
    pub heap: &'a GhcHeap,
    /// The indices of the census, and of the one that growth is counted from.
    pub census: usize,
    pub earlier: Option<usize>,
    /// The retainer sets with their bytes, largest first.
    pub sets: Vec<(Band, u64)>,
}

fn choose(heap: &GhcHeap, choice: CensusChoice) -> Result<usize, NoHeap> {
    let all = heap.censuses.iter().enumerate();
    let found = match choice {
        CensusChoice::Largest => all.max_by_key(|(_, it)| it.total()),
        CensusChoice::First => all.min_by_key(|(at, _)| *at),
        CensusChoice::Last => all.max_by_key(|(at, _)| *at),
        CensusChoice::Number(number) => all.into_iter().find(|(_, it)| it.number == number),
        CensusChoice::AtMs(time_ms) => {
            all.min_by_key(|(_, it)| it.time_us.abs_diff(time_ms.saturating_mul(1000)))
        }
    };
    found.map(|it| it.0).ok_or_else(|| NoHeap::NoSuchCensus("of that number".into()))
}

impl<'a> Holders<'a> {
    pub fn new(
        profile: &Profile,
        heap: &'a GhcHeap,
        filter: &HeapFilter,
        question: &Question,
    ) -> Result<Self, NoHeap> {
        let census = choose(heap, question.census.unwrap_or(CensusChoice::Largest))?;
        let earlier = question.since.map(|choice| choose(heap, choice)).transpose()?;
        let mut filter = filter.clone();
        filter.retainers.extend(question.pattern.clone());
        let Bands { bands, samples, .. } = Bands::new(profile, Breakdown::Retainer, &filter);
        if let Some(pattern) = question.pattern.as_ref().filter(|_| bands.is_empty()) {
            return Err(NoHeap::NoMatch(pattern.to_string()));
        }
        let sets = bands.into_iter().enumerate().map(|(at, band)| {
            let before = earlier.map_or(0, |earlier| samples[earlier].bytes_of(at));
            (band, samples[census].bytes_of(at).saturating_sub(before))
        });
        let mut sets: Vec<_> = sets.filter(|&(_, bytes)| bytes > 0).collect();
        sets.sort_by_key(|&(_, bytes)| Reverse(bytes));
        Ok(Self { heap, census, earlier, sets })
    }

    pub fn write(
        &self,
        profile: &Profile,
        question: &Question,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let (census, sizes) = (&self.heap.censuses[self.census], question.sizes);
        let (name, at) = (printable(profile.run.program_name()), seconds(census.time_us / 1000));
        writeln!(out, "{name}, census {} at {at}: {}", census.number, sizes.of(census.total()))?;
        if let Some(earlier) = self.earlier.map(|at| &self.heap.censuses[at]) {
            let change = sizes.change(earlier.total(), census.total());
            writeln!(out, "  {change} since census {}. Only growth is listed.", earlier.number)?;
        }
        let most = if question.is_limited { super::why::MAX_ROOTS } else { usize::MAX };
        let sign = if self.earlier.is_some() { "+" } else { "" };
        for (band, bytes) in self.sets.iter().take(most) {
            writeln!(out, "\n{} holds {sign}{}", printable(&band_title(band)), sizes.of(*bytes))?;
            for stack in &band.members {
                let stack =
                    if stack.is_empty() { "MAIN".into() } else { stack.replace(',', " < ") };
                writeln!(out, "  a retainer allocated in {}", printable(&stack))?;
            }
        }
        if let Some(rest @ [_, ..]) = self.sets.get(most..) {
            let bytes = rest.iter().map(|it| it.1).fold(0, u64::saturating_add);
            writeln!(
                out,
                "\n{sign}{} under {} smaller sets; --all lists them.",
                sizes.of(bytes),
                rest.len()
            )?;
        }
        Ok(())
    }
}
