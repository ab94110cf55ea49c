//! `heap`, `why`, and the heap's exports, on the three censuses of `programs/phases.c`.
//!
//! Snapshots are of the sample `phases.costscope`. The other tests record the program anew.

use crate::support::{RECORDING, Recording, Sandbox, assert_contains, binary};
use costscope_formats::recording::{encode_start, encode_update};
use costscope_model::Profile;
use std::sync::LazyLock;

fn record_phases(mode: &str) -> Vec<u8> {
    let sandbox = Sandbox::new();
    let mut job = sandbox.start_recording(&[mode, "-i", "off"], &[&sandbox.build("phases.c", &[])]);
    for _ in 0..2 {
        job.expect_line("ready");
        sandbox.take_census();
        job.send("\n");
    }
    assert_eq!(job.finish().status, 0);
    std::fs::read(sandbox.path(RECORDING)).unwrap()
}

fn holding(recording: &[u8]) -> Sandbox {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path(RECORDING), recording).unwrap();
    sandbox
}

fn phases() -> Sandbox {
    static FILE: LazyLock<Vec<u8>> = LazyLock::new(|| record_phases("--retainers"));
    holding(&FILE)
}

fn edited(edit: impl FnOnce(&mut Profile)) -> Sandbox {
    let mut profile = Recording::try_read(&phases().path(RECORDING)).unwrap();
    edit(&mut profile);
    let parts = [encode_start(&profile.run), encode_update(&profile.as_update())];
    holding(&parts.map(Result::unwrap).concat())
}

/// The words of a command line, with the recording after the first.
fn arguments(line: &str) -> Vec<&str> {
    let mut words: Vec<_> = line.split_whitespace().collect();
    words.insert(1, RECORDING);
    words
}

#[track_caller]
fn show(sandbox: &Sandbox, line: &str) -> String {
    sandbox.output_of(&[&[binary()], &arguments(line)[..]].concat())
}

#[track_caller]
fn assert_fails(sandbox: &Sandbox, line: &str, status: i32, advice: &str) {
    let run = sandbox.costscope(&arguments(line));
    assert_eq!((run.status, &*run.stdout), (status, ""), "{line}: {}", run.stderr);
    assert_contains(&run.stderr, &[advice]);
}

/// Each row as `peak blocks final growth label`, without units, shade or id.
#[track_caller]
fn bands(sandbox: &Sandbox, options: &str) -> Vec<String> {
    let text = show(sandbox, &format!("heap --bytes {options}"));
    let rows = text.lines().skip_while(|line| !line.contains(" growth ")).skip(1);
    let cells = |row: &str| {
        let mut cells: Vec<_> = row.split_whitespace().filter(|&cell| cell != "B").collect();
        cells.remove(4);
        cells.retain(|cell| !cell.starts_with('('));
        cells.join(" ")
    };
    rows.take_while(|row| !row.is_empty()).map(cells).collect()
}

const BY_STACK: [&str; 5] = [
    "1,000,000 20 0 0 enqueue/main",
    "400,000 40 400,000 +300,000 read_page/remember/main",
    "30,000 1 30,000 0 configure/main",
    "7,000 1 7,000 +7,000 forget/main",
    "640 40 640 +480 remember/main",
];

#[test]
fn each_breakdown_has_the_peak_final_size_and_growth() {
    let sandbox = phases();
    let by_retainer = [
        "1,000,000 20 0 0 static queue",
        "400,640 80 400,640 +300,480 static cache",
        "30,000 1 30,000 0 static settings",
        "7,000 1 7,000 +7,000 UNREACHABLE",
    ];
    assert_eq!(bands(&sandbox, "--by retainer"), by_retainer);
    assert_eq!(bands(&sandbox, ""), by_retainer);
    assert_eq!(bands(&sandbox, "--by cost-centre"), BY_STACK);
    assert_eq!(bands(&sandbox, "--by module"), ["1,230,320 61 437,640 +307,480 phases"]);
    assert_eq!(
        bands(&sandbox, "--by type")[..3],
        ["1,000,000 20 0 0 job", "400,000 40 400,000 +300,000 page", "30,000 1 30,000 0 settings"]
    );
}

#[test]
fn the_report_has_totals_a_chart_and_a_table() {
    Sandbox::with_samples().assert_reports(
        "heap/report",
        &[
            "heap phases.costscope",
            "heap phases.costscope --censuses",
            "heap phases.costscope --width 60 --bands 2",
        ],
    );
}

#[test]
fn the_report_of_each_breakdown() {
    Sandbox::with_samples().assert_reports(
        "heap/breakdowns",
        &[
            "heap phases.costscope --bytes --by cost-centre",
            "heap phases.costscope --bytes --by module",
            "heap phases.costscope --bytes --by type",
        ],
    );
}

#[test]
fn the_report_says_what_a_filter_chose() {
    Sandbox::with_samples().assert_reports(
        "heap/filters",
        &[
            "heap phases.costscope --by type --retainer cache",
            "heap phases.costscope --type missing",
        ],
    );
}

#[test]
fn the_first_version_of_the_format_has_the_same_reports() {
    Sandbox::with_samples().assert_reports(
        "heap/version_1",
        &["heap version-1-heap.costscope", "why version-1-heap.costscope"],
    );
}

#[test]
fn without_walks_the_bands_are_stacks_and_holders_need_retainers() {
    let sandbox = holding(&record_phases("--heap"));
    assert_eq!(bands(&sandbox, ""), BY_STACK);
    assert!(!show(&sandbox, "export --to hp").contains("MARK"));
    for line in ["why", "heap --by type", "heap --retainer cache", "export --to hp --by retainer"] {
        assert_fails(&sandbox, line, 1, "run --retainers");
    }
}

#[test]
fn one_filter_twice_means_or_and_different_filters_mean_and() {
    let sandbox = phases();
    let types = |filters: &str| {
        let rows = bands(&sandbox, &format!("--by type {filters}"));
        rows.iter().map(|row| row.rsplit(' ').next().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(types("--retainer cache"), "page entry");
    assert_eq!(types("--retainer cache --retainer queue"), "job page entry");
    assert_eq!(types("--retainer cache --cost-centre remember"), "entry");
    assert_eq!(types("--focus remember --module phases"), "page entry");
    assert_eq!(types("--focus remember --type p*"), "page");
    assert_eq!(types("--retainer queue --type page"), "");
    assert_eq!(types("--module elsewhere"), "");
    assert_eq!(bands(&sandbox, "--by cost-centre --retainer UNREACHABLE"), [BY_STACK[3]]);
}

#[test]
fn the_last_band_sums_those_that_are_left_out() {
    let rows = bands(&phases(), "--bands 2");
    assert!(
        rows.len() == 2 && rows[1].starts_with("437,640 82 437,640 +307,480 OTHER"),
        "{rows:?}"
    );
}

#[test]
fn the_list_of_censuses_has_totals_and_numbers_of_sets() {
    let text = show(&phases(), "heap --censuses --bytes");
    let cells = |row: &str| {
        let cells: Vec<_> = row.split_whitespace().collect();
        [0, 4, 6, 9, cells.len() - 1].map(|at| cells[at]).join(" ")
    };
    assert_eq!(
        text.lines().skip(1).map(cells).collect::<Vec<_>>(),
        ["0 130,160 21 2 request", "1 1,230,320 61 3 request", "2 437,640 82 3 exit"]
    );
}

#[test]
fn long_names_are_cut_only_to_fit_a_width() {
    let long = "long_name_".repeat(30);
    let sandbox = edited(|profile| {
        profile.heap.names.retainers.iter_mut().for_each(|retainer| retainer.name += &long);
    });
    assert_contains(&show(&sandbox, "heap"), &[&long]);
    assert_contains(&show(&sandbox, "why"), &[&long]);
    for width in [60, 80, 120] {
        let text = show(&sandbox, &format!("heap --width {width}"));
        // The summary above is prose, which a terminal wraps.
        let mut lines = text.lines().skip_while(|line| !line.contains('│'));
        assert!(lines.all(|line| line.chars().count() <= width), "{width}:\n{text}");
    }
    assert_contains(&show(&sandbox, "heap --width 1"), &["1.2 MiB"]);
}

#[test]
fn why_names_the_holders_of_the_largest_census_in_order() {
    let text = show(&phases(), "why --bytes");
    assert_eq!(
        text.lines().filter(|line| line.contains(" retains ")).collect::<Vec<_>>(),
        [
            "static queue retains 1,000,000 B in 20 blocks",
            "static cache retains 200,320 B in 40 blocks",
            "static settings retains 30,000 B in 1 block"
        ]
    );
}

#[test]
fn why_gives_the_path_from_each_holder() {
    Sandbox::with_samples().assert_reports(
        "heap/why",
        &["why phases.costscope", "why phases.costscope --bytes --census last"],
    );
}

#[test]
fn why_finds_a_holder_field_type_or_allocating_function() {
    Sandbox::with_samples().assert_reports(
        "heap/why_patterns",
        &[
            "why phases.costscope --bytes cache",
            "why phases.costscope --bytes body",
            "why phases.costscope --bytes page",
            "why phases.costscope --bytes read_page",
            "why phases.costscope --bytes 'read_*'",
        ],
    );
}

#[test]
fn why_takes_any_census() {
    Sandbox::with_samples().assert_reports(
        "heap/why_censuses",
        &[
            "why phases.costscope --bytes cache --census first",
            "why phases.costscope --bytes cache --census 0s",
            "why phases.costscope --bytes cache --census 1",
            "why phases.costscope --bytes cache --census last",
        ],
    );
}

#[test]
fn why_since_shows_only_what_grew() {
    Sandbox::with_samples().assert_reports(
        "heap/why_since",
        &[
            "why phases.costscope --bytes --since first --census last",
            "why phases.costscope --since last --census last",
        ],
    );
}

#[test]
fn a_pattern_or_census_that_is_not_there_is_explained() {
    Sandbox::with_samples().assert_refusals(
        "heap/why_refusals",
        1,
        &["why phases.costscope cach", "why phases.costscope --census 3"],
    );
}

/// The lines of each sample that has any.
fn samples(hp: &str) -> Vec<Vec<&str>> {
    let all = hp.split("BEGIN_SAMPLE").skip(1);
    let lines = all.map(|it| it.lines().filter(|line| line.contains('\t')).collect::<Vec<_>>());
    lines.filter(|lines| !lines.is_empty()).collect()
}

#[test]
fn a_set_has_one_id_in_every_census_and_report() {
    let sandbox = phases();
    let (report, hp) = (sandbox.report(&[]), sandbox.export("hp", &[]));
    let (samples, table) = (samples(&hp), show(&sandbox, "heap"));
    let sizes = [
        ("cache", [100_160, 200_320, 400_640]),
        ("settings", [30_000; 3]),
        ("queue", [0, 1_000_000, 0]),
    ];
    for (name, sizes) in sizes {
        let members = format!(" = {{<static {name}>}}");
        let id = report.lines().find_map(|it| it.strip_prefix("SET ")?.strip_suffix(&members));
        let id = id.expect(&report);
        assert_contains(&table, &[&format!("({id}) static {name}\n")]);
        let label = format!("({id}){name}\t");
        let found = samples.iter().map(|lines| {
            lines.iter().find_map(|it| it.strip_prefix(&label)?.parse().ok()).unwrap_or(0)
        });
        assert_eq!(found.collect::<Vec<u64>>(), sizes, "{hp}");
    }
    assert_eq!(hp.lines().filter(|line| line.starts_with("MARK ")).count(), 3);
}

#[test]
fn hp_takes_breakdowns_filters_and_a_label_length() {
    Sandbox::with_samples().assert_reports(
        "heap/hp",
        &[
            "export phases.costscope --to hp",
            "export phases.costscope --to hp --by type --retainer cache",
            "export phases.costscope --to hp --by cost-centre --type page",
            "export phases.costscope --to hp --by cost-centre --type page -L 10",
            "export phases.costscope --to hp -L 6",
        ],
    );
}

#[test]
fn names_stay_text_in_every_output() {
    const NAME: &str = "<b a=\"1\">&\x1b[2J\x07\nMARK 9\t";
    let sandbox = edited(|profile| {
        let names = &mut profile.heap.names;
        names.retainers.iter_mut().for_each(|retainer| retainer.name += NAME);
        names.types.iter_mut().for_each(|it| it.name += NAME);
        profile.run.command[0] += NAME;
    });
    let lines = ["heap", "heap --by type", "why", "report", "export --to hp", "export --to svg"];
    for line in lines {
        let text = show(&sandbox, line);
        assert_contains(&text, &["[2J"]);
        assert!(!text.contains(['\x1b', '\x07']) && !text.contains("\nMARK 9"), "{line}: {text:?}");
    }
    for by in ["type", "retainer"] {
        let svg = sandbox.export("svg", &["--by", by]);
        assert!(svg.contains("&lt;b a=") && !svg.contains("<b ") && svg.contains("&amp;"));
        let hp = sandbox.export("hp", &["--by", by]);
        assert!(samples(&hp).concat().iter().all(|it| it.split_whitespace().count() == 2), "{hp}");
    }
}

#[test]
fn the_chart_has_a_shape_and_a_legend_for_each_band() {
    let sandbox = phases();
    let svg = sandbox.export("svg", &[]);
    Sandbox::with_samples().assert_reports("heap/chart", &["export phases.costscope --to svg"]);
    assert_eq!(svg.matches("<polygon").count(), 4);
    assert_eq!(sandbox.export("svg", &["--bands", "2"]).matches("<polygon").count(), 2);
}

#[test]
fn a_recording_without_censuses_says_how_to_get_them() {
    Sandbox::with_samples().assert_refusals(
        "heap/no_censuses",
        1,
        &[
            "heap app.costscope",
            "heap app.costscope --censuses",
            "export app.costscope --to hp",
            "export app.costscope --to svg",
            "why app.costscope",
        ],
    );
}

#[test]
fn bad_options_are_usage_errors() {
    Sandbox::with_samples().assert_refusals(
        "heap/usage_errors",
        2,
        &[
            "heap phases.costscope --by colour",
            "heap phases.costscope --bands 0",
            "why phases.costscope --census soon",
            "export phases.costscope --to hp -L 0",
            "export phases.costscope --to hp --by time",
            "export phases.costscope --to folded --by type",
            "run -i 1 /bin/echo ran",
            "run --heap -i 0 /bin/echo ran",
            "run --heap -i nan /bin/echo ran",
            "run --heap -R 3 /bin/echo ran",
            "run --retainers -R 0 /bin/echo ran",
        ],
    );
}

#[test]
fn a_reader_that_stops_early_is_no_error() {
    // More than a pipe holds.
    let sandbox = edited(|profile| {
        profile.heap.names.retainers.iter_mut().for_each(|it| it.name += &"x".repeat(100_000));
    });
    let script = r#"{ "$0" "$@"; echo $? >&2; } | head -c 1"#;
    for line in ["heap", "why", "export --to hp", "export --to svg"] {
        let words = [&["sh", "-c", script, binary()], &arguments(line)[..]].concat();
        assert_eq!(sandbox.run(&words).stderr, "0\n", "{line}");
    }
}
