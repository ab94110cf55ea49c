//! What a recording must not change in a program, and must not lose of it.

use crate::support::{Recording, Sandbox, assert_contains, scenario};
use costscope_model::{CaveatKind, Occasion, Profile};

const OFTEN: &[&str] = &["--retainers", "-i", "0.005"];

fn record(options: &[&str], name: &str) -> Recording {
    let sandbox = Sandbox::new();
    sandbox.record(options, &[&sandbox.build("bystanders.c", &[]), name])
}

#[test]
fn a_read_with_a_low_water_mark_is_left_alone_and_named() {
    let recording = record(OFTEN, "low_water_mark");
    assert_eq!(recording.run.status, 0, "{:?}", recording.run);
    assert_contains(
        &recording.run.stderr,
        &["In the largest census", "thread bystanders was in read"],
    );
    assert!(!recording.run.stderr.contains("census at exit"));
}

#[test]
fn a_timeout_runs_on_during_a_stop() {
    let recording = record(OFTEN, "timeout_runs_on");
    let added: f64 = recording.run.stdout.lines().next().unwrap().parse().unwrap();
    let walks = recording.censuses(Occasion::Timer).into_iter().filter_map(|it| it.walk.as_ref());
    let (complete, paused_us) = walks.fold((0, 0), |(complete, paused), walk| {
        (complete + u32::from(walk.threads_not_stopped == 0), paused + walk.pause_us)
    });
    assert!(complete >= 3, "{:?}", recording.run);
    assert!((-1e-4..paused_us as f64 / 2e6).contains(&added), "{added} s, of {paused_us} µs");
}

#[test]
fn a_subreaper_reaps_only_its_own() {
    let sandbox = Sandbox::new();
    sandbox.build_for_all_modes("bystanders.c", &[]);
    sandbox.assert_unnoticed(&["reaps_orphans"]);
    let recording = sandbox.profile(OFTEN, &["./plain", "reaps_orphans"]);
    let walked = recording.censuses(Occasion::Exit).into_iter().filter(|it| it.walk.is_some());
    assert_eq!(walked.map(|census| recording.live(census, "leaks").bytes).sum::<u64>(), 2 * 77);
}

#[test]
fn any_number_of_mappings_hold_their_blocks() {
    let recording = record(&["--retainers", "-i", "off"], "many_mappings");
    let census = recording.exit_census();
    assert_eq!(recording.live(census, "holds").blocks, 150);
    assert_eq!(recording.leaks(census), [""; 0]);
}

#[test]
fn a_function_whose_bytes_are_read_is_left_alone() {
    for flags in [&[][..], &["-no-pie", "-fno-pie"], &["-fno-plt"]] {
        let sandbox = Sandbox::new();
        let recording =
            sandbox.profile(&[], &[&sandbox.build("bystanders.c", flags), "reads_its_code"]);
        recording.assert_entries("reads_its_code", &[("leaf", 1)]);
        assert_contains(
            &sandbox.report(&["--unpatched"]),
            &["reads its code as data", "read_in_a_loop"],
        );
    }
}

#[test]
fn a_crash_comes_with_the_way_to_rule_patching_out() {
    assert_contains(&record(&["-q"], "crash").run.stderr, &["died of SIGSEGV", "--auto none"]);
    assert!(!record(&["--auto", "none"], "crash").run.stderr.contains("died of"));
}

#[test]
fn cpu_time_that_went_unseen_is_told() {
    let recording = scenario("bystanders.c", "raw_task");
    let unseen = recording.profile.caveats.iter().find(|it| it.kind == CaveatKind::UnseenTime);
    let seconds: f64 = unseen.unwrap().text.split(' ').next().unwrap().parse().unwrap();
    assert!((0.5..0.8).contains(&seconds), "{unseen:?}");
}

#[test]
fn a_heap_that_stands_still_is_walked_once_unless_an_interval_is_given() {
    let paced = record(&["--retainers"], "idle");
    let walks =
        |it: &Recording| it.censuses(Occasion::Timer).iter().filter(|it| it.walk.is_some()).count();
    assert!((1..=2).contains(&walks(&paced)) && paced.censuses(Occasion::Timer).len() > 3);
    assert_eq!(paced.profile.notes(), [""; 0]);
    assert!(walks(&record(&["--retainers", "-i", "0.1"], "idle")) > 3);
}

#[test]
fn recursion_is_cut_on_stacks_of_any_depth() {
    const DEPTH: usize = 1500;
    let sandbox = Sandbox::new();
    let declared: String = (0..=DEPTH).map(|n| format!("void f{n}(int);")).collect();
    let function = |n: usize| {
        // Each of the two ways down goes back to a function far above, three times.
        let (next, back) = (n + 1, n / 3);
        let body = if n < DEPTH {
            format!("if (way) f{next}(way); if (way && {n} % 500 == 499) f{back}(0);")
        } else {
            String::new()
        };
        format!("__attribute__((noinline)) void f{n}(int way) {{ leaf(); {body} }}\n")
    };
    let source: String = (0..=DEPTH).map(function).collect();
    let main = "void other(void) { f100(1); }\nint main(void) { f0(1), other(); }";
    std::fs::write(sandbox.path("deep.c"), declared + "void leaf(void) {}" + &source + main)
        .unwrap();
    sandbox.output_of(&["cc", "deep.c", "-o", "deep"]);
    let recording = sandbox.profile(&[], &["./deep"]);
    // A call that is cut back adds no stack for `leaf` to the recording.
    let Profile { calls, centres, .. } = &recording.profile;
    let leaves = calls.iter().filter(|call| centres[call.centre.index()].label == "leaf");
    assert_eq!(leaves.count(), 2 * (DEPTH + 1) - 100);
    assert_eq!(recording.entries("f498;f499"), 4);
    assert_eq!(recording.entries("f165;f166"), 4);
}
