//! The caveats of a report: the file's own, and those that follow from its data.

use crate::heap::largest_walked;
use crate::table::{INEXACT, ROUNDED};
use costscope_model::{
    Caveat, CaveatKind, Caveats, Census, CentreKind, CostCentre, HeapFilter, Measure, Occasion,
    Profile, Tree, Undescribed,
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

/// What would make a census's holders certain, if many are guesses.
fn advice_on_guesses(profile: &Profile, census: &Census) -> Option<Caveat> {
    let shares = census.shares(&profile.heap.names)?;
    (shares.guessed > (shares.total / 4).max(256 << 10)).then_some(())?;
    let advice = match &census.walk.as_ref()?.undescribed {
        Some(Undescribed { file, has_lines: true }) => format!(
            "The debug info of {file} has lines but no types. For types and field names, make it full: -g2, or `debug = true` in Cargo's profile."
        ),
        Some(Undescribed { file, .. }) => format!(
            "For types and field names in {file}, build with debug info (-g, or `debug = true` in Cargo's profile), or give its folder with --debug-dir."
        ),
        None => "Their pointers lie in unions, integers or raw storage, or compete with others, so that types cannot tell which are live. \
                 `--describe FILE`, for `run` or `inspect`, takes a description of such a container."
            .into(),
    };
    Some(CaveatKind::GuessedHolders.says(format!("Many holders are guesses. {advice}")))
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
    caveats.extend(largest_walked(profile, filter).and_then(|it| advice_on_guesses(profile, it)));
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
