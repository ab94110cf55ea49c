//! The caveats of a report: the file's own, and those that follow from its data.

use crate::heap::largest_walked;
use crate::table::{INEXACT, ROUNDED};
use costscope_model::{
    CaveatKind, Caveats, Census, CentreKind, CostCentre, HeapFilter, Measure, Occasion, Profile,
    Tree,
};
use costscope_text::{counted, printable, with_commas};

/// The file's own caveats, and the one on throttled functions. These bear on its totals.
pub fn total_caveats(profile: &Profile) -> Caveats {
    let mut caveats = profile.caveats.clone();
    let throttled = profile.centres.iter().filter(|centre| centre.throttled).count();
    if throttled > 0 {
        caveats.add(CaveatKind::Throttled.says(format!(
            "--light stopped counting {}. Their entries are not exact: they are lower bounds, marked {INEXACT} or [throttled]. \
             Their later allocation and callees are charged to their callers.",
            counted(throttled, "hot function")
        )));
    }
    caveats
}

/// The caveats of every report on a tree of stacks.
pub fn stack_caveats(profile: &Profile, tree: &Tree) -> Caveats {
    let mut caveats = total_caveats(profile);
    if tree.accuracy.is_rounded {
        caveats.add(CaveatKind::Rounded.says(format!("The report has only percentages, so the ticks and bytes of its rows are estimates, marked {ROUNDED} in tables. +RTS -P gives them exactly.")));
    }
    let is_hidden = |centre: &CostCentre| centre.kind == CentreKind::Overhead;
    if profile.ghc.is_some()
        && tree.centres.iter().any(is_hidden)
        && !tree.nodes.iter().any(|it| is_hidden(&tree.centres[it.centre]))
    {
        caveats.add(CaveatKind::GhcRuntime.says(
            "As with +RTS -p, the ticks of GC, IDLE and SYSTEM are left out. `report --all` includes them.",
        ));
    }
    let shared = tree.centres.iter().zip(tree.by_centre()).filter(|(centre, (_, costs))| {
        !centre.folded.is_empty() && costs.stands_out_in(tree.total)
    });
    if let Some((CostCentre { label, .. }, _)) =
        shared.max_by_key(|(_, (_, costs))| costs[Measure::Time])
    {
        caveats.add(CaveatKind::FoldedFunctions.says(format!(
            "Some functions share their code, and so their counts, with others: {} is one. `report --callers` names the others.",
            printable(&crate::fit::shorten(label, 60))
        )));
    }
    caveats
}

/// The caveats of every report on the censuses that `filter` picks.
pub fn heap_caveats(profile: &Profile, filter: &HeapFilter) -> Caveats {
    let mut caveats = profile.caveats.clone();
    let at_exit =
        profile.censuses(filter, true).into_iter().filter(|it| it.occasion == Occasion::Exit);
    let mut shown = largest_walked(profile, filter).into_iter().chain(at_exit);
    // The recorder's own caveat names the thread.
    if shown.any(|census| census.walk.as_ref().is_some_and(|walk| walk.threads_not_stopped > 0))
        && !caveats.iter().any(|caveat| caveat.kind == CaveatKind::IncompleteRoots)
    {
        caveats.add(CaveatKind::IncompleteRoots.says(
            "In the largest census or the one at exit the roots are incomplete: a thread could not be stopped, or a library could not be read. \
             So what no known root reaches is UNKNOWN, not a leak.",
        ));
    }
    let is_much_guessed = |census: &Census| {
        census
            .walk
            .as_ref()
            .is_some_and(|walk| walk.guessed_bytes > (census.total().bytes / 4).max(256 << 10))
    };
    if largest_walked(profile, filter).is_some_and(is_much_guessed) {
        caveats.add(CaveatKind::GuessedHolders.says(
            "Much of the heap was found by scanning words, so those holders are guesses. For types and field names, build with debug info \
             (-g, or `debug = true` in Cargo's profile), or give its folder with --debug-dir. Less optimisation keeps more locals.",
        ));
    }
    if profile.heap.spacing_ms > 0 {
        caveats.add(CaveatKind::ThinnedCensuses.says(format!(
            "To keep the recording small, only the largest timed census in each {} ms was kept.",
            with_commas(profile.heap.spacing_ms)
        )));
    }
    caveats
}

/// The caveats of a report that shows both the stacks and the whole heap.
pub fn all_caveats(profile: &Profile, tree: &Tree) -> Caveats {
    let of_heap = heap_caveats(profile, &HeapFilter::default());
    stack_caveats(profile, tree).into_iter().chain(of_heap).collect()
}
