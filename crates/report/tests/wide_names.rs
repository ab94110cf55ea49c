//! Tables line up, and fit their width, when names have wide letters or combining marks.

use costscope_formats::ghc::prof::{self, Detail};
use costscope_model::{
    Bands, Breakdown, Call, CallId, Census, CentreId, CentreKind, CostCentre, Counts, HeapFilter,
    Live, Occasion, Process, ProcessId, Profile, Row, Run, Thread, ThreadId, Tree, TreeOptions,
};
use costscope_report::{self as report, Direction, HeapLayout, Layout};
use costscope_text::display_width;

const MODULE: &str = "somewhere";

/// `MAIN` calls four functions, each of which holds some bytes.
fn profile() -> Profile {
    let command = vec!["解析器".repeat(20)];
    let mut profile = Profile::new(Run { command: command.clone(), ..Run::default() });
    let process = ProcessId(0);
    profile.processes.push(Process { pid: 1, parent_pid: 0, command });
    profile.threads.push(Thread { process, tid: 1, name: "worker".into(), origin: None });
    let mut rows = Vec::new();
    for (id, label) in (1..).zip(["plain", "解析🚀", "cafe\u{301}", &"長".repeat(70)]) {
        profile.centres.push(CostCentre::new(CentreKind::Function, label, MODULE));
        profile.calls.push(Call::new(CallId::ROOT, CentreId(id)));
        profile
            .counts
            .insert((ThreadId(0), CallId(id)), Counts { entries: 1, bytes: 8, blocks: 1 });
        rows.push(Row::unwalked(CallId(id), Live { bytes: 8, blocks: 1 }));
    }
    profile.heap.censuses.push(Census {
        number: 0,
        process,
        time_ms: 1,
        occasion: Occasion::Request,
        resident: None,
        parts: Vec::new(),
        rows,
        walk: None,
    });
    profile
}

fn text(write: impl FnOnce(&Profile, &Tree, &mut Vec<u8>) -> std::io::Result<()>) -> String {
    let (profile, mut out) = (profile(), Vec::new());
    write(&profile, &Tree::new(&profile, &TreeOptions::default()), &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

/// What comes before `cell` in each line that has it.
fn before<'a>(text: &'a str, cell: &str) -> Vec<&'a str> {
    text.lines().filter_map(|line| Some(line.split_once(cell)?.0)).collect()
}

fn assert_lined_up(text: &str, rows: usize) {
    let starts: Vec<_> = before(text, MODULE).into_iter().map(display_width).collect();
    assert_eq!(starts, vec![starts[0]; rows], "{text}");
    assert!(text.lines().all(|line| display_width(line) <= 100), "{text}");
}

fn layout() -> Layout {
    Layout { width: Some(100), ..Layout::default() }
}

#[test]
fn the_summary_and_the_tree_line_up() {
    let text = text(|profile, tree, out| report::write_cost_centres(profile, tree, &layout(), out));
    let (summary, tree) = text.split_once("\n\n\n").unwrap();
    assert_lined_up(summary, 4);
    assert_lined_up(tree, 4);
}

#[test]
fn functions_and_callees_line_up() {
    assert_lined_up(&text(|_, tree, out| report::write_functions(tree, &layout(), out)), 4);
    assert_lined_up(
        &text(|_, tree, out| {
            report::write_neighbours(tree, &[0], (Direction::Callees, "Callees"), &layout(), out)
        }),
        4,
    );
}

#[test]
fn threads_line_up() {
    let text = text(|profile, _, out| report::write_threads(profile, Some(100), out));
    let start = |cell| display_width(before(&text, cell)[0]);
    assert_eq!(start("THREAD"), start("worker"), "{text}");
}

#[test]
fn bands_fit_their_width() {
    let (all, layout) =
        (HeapFilter::default(), HeapLayout { width: Some(100), ..HeapLayout::default() });
    let text = text(|profile, _, out| {
        report::write_bands(
            profile,
            &Bands::new(profile, Breakdown::CostCentre, &all),
            &all,
            &layout,
            out,
        )
    });
    let row = text.lines().find(|line| line.contains('長')).unwrap();
    assert!(display_width(row) <= 100, "{text}");
}

#[test]
fn the_export_counts_code_points_as_ghc_does() {
    let text = text(|profile, tree, out| prof::write(profile, tree, Detail::Percentages, out));
    let starts: Vec<_> = before(&text, MODULE).iter().map(|it| it.chars().count()).collect();
    assert_eq!(starts[4..], [starts[4]; 4], "{text}");
}
