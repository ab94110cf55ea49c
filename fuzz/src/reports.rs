//! The reports and exports of a profile. Each may refuse it, so their errors are dropped.

use crate::simulation;
use costscope_formats::ghc::prof::Detail;
use costscope_formats::{Export, callgrind, firefox, folded, ghc, pprof, recording, speedscope};
use costscope_model::{
    Bands, HeapFilter, Lens, Measure, Merger, Moment, OwnRules, Pattern, Profile, Tree,
};
use costscope_page::{Page, StackOptions};
use costscope_report::diff::{self, DiffLayout};
use costscope_report::{
    self as report, Choice, Direction, HeapLayout, Layering, Layout, Order, Question, Report,
    Sizes, View,
};
use std::io;

const WIDTHS: [Option<usize>; 2] = [None, Some(60)];

/// Writes a profile's reports. They take far longer than reading, so under the fuzzer the input
/// picks one kind.
pub fn of(profile: &Profile, input: &[u8]) {
    let kinds = [text, exports, heap, page, diff_and_merge, scaling, own_code];
    if cfg!(feature = "libfuzzer") {
        kinds[crc32fast::hash(input) as usize % kinds.len()](profile);
    } else {
        kinds.iter().for_each(|write| write(profile));
    }
}

fn scaling(profile: &Profile) {
    if !profile.tasks.is_empty() {
        simulation::on_usual_machines(&profile.tasks);
    }
}

fn own_lens() -> Lens {
    Lens { inlined: true, lines: false, own: Some(OwnRules::default()), instances: true }
}

fn own_code(profile: &Profile) {
    let (by_line, out) = (Lens { lines: true, ..own_lens() }, &mut io::sink());
    _ = report::write_run_summary(profile, 60, out);
    exports(&profile.through(&by_line));
    heap(&profile.through(&own_lens()));
    let (choice, layout) = (Choice::default(), Layout { width: Some(60), ..Layout::default() });
    let sources = &|_: &_| Some(("one\n\ttwo\n".into(), true));
    let report = Report {
        profile,
        times: None,
        choice,
        lens: own_lens(),
        wait_lens: by_line.clone(),
        line_lens: by_line,
        sources,
        layout,
    };
    for view in [View::Overview, View::Lines, View::Waits, View::Json { with_lines: true }] {
        _ = report.write(&view, out);
    }
}

fn text(profile: &Profile) {
    let Ok(tree) = Choice::default().tree(profile, false) else { return };
    let out = &mut io::sink();
    report::all_caveats(profile, &tree);
    _ = report::json::write_report(profile, (&tree, None), (profile, &[]), &[], out);
    _ = report::write_unpatched(profile, out);
    for width in WIDTHS {
        _ = report::write_threads(profile, width, out);
        _ = report::write_runtime(profile, width, out);
        _ = report::write_heap_appendix(profile, &HeapFilter::default(), width, out);
        if !profile.has_costs() {
            continue;
        }
        let layout = &Layout { width, detail: Detail::Amounts, ..Layout::default() };
        _ = report::write_cost_centres(profile, &tree, layout, out);
        _ = report::write_functions(&tree, layout, out);
        if let Ok(centres) = report::matching_centres(&tree, &Pattern::new("*a*")) {
            _ = report::write_neighbours(&tree, &centres, (Direction::Callers, ""), layout, out);
            _ = report::write_neighbours(&tree, &centres, (Direction::Callees, ""), layout, out);
        }
    }
}

fn exports(profile: &Profile) {
    let choice = Choice { live: Some(Moment::Largest), ..Choice::default() };
    let (Ok(options), Ok(threads)) = (choice.options(profile, false), choice.threads(profile))
    else {
        return;
    };
    let ((tree, placement), out) = (Tree::placed(profile, &options), &mut io::sink());
    if profile.measures(Measure::Time) {
        _ = ghc::prof::write(profile, &tree, Detail::Everything, out);
        _ = ghc::json::write(profile, &tree, out);
    }
    let Ok(focus) = choice.focused_centres(&tree) else { return };
    let is_within_focus = &tree.within(&focus);
    let part = &firefox::Part { placement: &placement, threads: &threads, is_within_focus };
    for measure in Measure::ALL.into_iter().filter(|&it| profile.measures(it)) {
        let export = &Export { profile, tree: &tree, measure, caveats: &[] };
        _ = folded::write(&tree, |node| measure.of(node), out);
        _ = pprof::write(export, out);
        _ = speedscope::write(export, out);
        _ = callgrind::write(export, out);
        _ = firefox::write(export, part, out);
    }
}

fn heap(profile: &Profile) {
    let (filter, sizes, out) = (&HeapFilter::default(), Sizes::Rounded, &mut io::sink());
    report::heap_caveats(profile, filter);
    for by in profile.breakdowns().to_vec() {
        if report::check_heap(profile, filter, by).is_err() {
            continue;
        }
        let bands = &Bands::new(profile, by, filter);
        let layout = &HeapLayout { sizes, width: Some(60), max_bands: Some(4) };
        let layering = &Layering {
            max_bands: Some(4),
            threshold_percent: 1.0,
            order: Order::Deviation,
            is_reversed: false,
        };
        _ = report::write_bands(profile, bands, filter, layout, out);
        _ = report::write_censuses(profile, filter, sizes, None, out);
        _ = report::json::write_heap(profile, bands, filter, out);
        _ = report::write_svg(profile, bands, layering, true, out);
        _ = ghc::hp::write(profile, bands, Some(9), out);
        _ = report::write_lifetimes(profile, filter, layout, out);
        _ = report::json::write_lifetimes(profile, filter, out);
    }
    if report::check_heap(profile, filter, costscope_model::Breakdown::Retainer).is_ok() {
        for since in [None, "first".parse().ok()] {
            let (is_limited, width) = (true, Some(60));
            let question =
                &Question { pattern: None, census: None, since, is_limited, sizes, width };
            _ = report::write_why(profile, filter, question, out);
            _ = report::write_why_json(profile, filter, question, out);
        }
    }
}

pub fn stack_options() -> StackOptions<'static> {
    StackOptions {
        choice: Choice::default(),
        max_stacks: 8,
        lens: Lens { inlined: true, ..Lens::default() },
        own: Some(OwnRules::default()),
        sources: None,
    }
}

fn page(profile: &Profile) {
    let mut page = Page::new("app", profile);
    _ = page.add_cost_centres(profile, &stack_options(), None);
    _ = page.add_heap(profile, &HeapFilter::default());
    _ = page.add_eventlog(profile);
}

/// Merges and compares a profile with itself. The sum must be a recording that opens whole.
fn diff_and_merge(profile: &Profile) {
    let mut merger = Merger::default();
    let is_merged = merger.add(profile).and_then(|()| merger.add(profile)).is_ok();
    let Some(sum) = merger.finish().filter(|_| is_merged) else { return };
    let mut bytes = Vec::new();
    recording::write_whole(&sum, Vec::new(), &mut bytes).unwrap();
    let read = recording::read(&bytes[..]).unwrap();
    assert_eq!(read.calls, sum.calls, "{:?}", read.caveats);

    let (both, out) = ([profile, &sum], &mut io::sink());
    let Ok(comparison) = Choice::default().compare(both, &own_lens(), Moment::Largest) else {
        return;
    };
    if !comparison.measures.is_empty() {
        let layout = DiffLayout { top: 10, sizes: Sizes::Rounded, width: Some(60) };
        _ = diff::write_text(&comparison, &comparison, &layout, out);
        _ = diff::write_json(&comparison, &[], &diff::caveats(both, &comparison), out);
        _ = Page::diff(["old", "new"], both, &comparison, 8);
    }
}
