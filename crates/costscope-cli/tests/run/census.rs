//! Live bytes and blocks under `--heap`, and when censuses are taken.

use crate::support::{Job, RECORDING, Recording, Sandbox, assert_contains, binary};
use costscope_model::{Bands, Breakdown, HeapFilter, Live, Occasion};

const AT_EXIT: &[&str] = &["--heap", "-i", "off"];
const WALKED_AT_EXIT: &[&str] = &["--retainers", "-i", "off"];

/// Gives a recording for each source of rows: the runtime's sums, and a walk of its table.
#[track_caller]
fn both_ways(source: &str, name: &str) -> [Recording; 2] {
    let sandbox = Sandbox::new();
    let program = sandbox.build(source, &[]);
    let without_core_dumps = ["sh", "-c", "ulimit -c 0; exec \"$@\"", "sh"];
    [AT_EXIT, WALKED_AT_EXIT].map(|options| {
        let recording = sandbox.profile_through(&without_core_dumps, options, &[&program, name]);
        assert_ne!(recording.run.status, 99, "{:?}", recording.run);
        for census in recording.censuses(Occasion::Exit) {
            assert_eq!(census.walk.is_some(), options == WALKED_AT_EXIT, "{:?}", recording.run);
        }
        recording
    })
}

#[track_caller]
fn assert_live_at_exit(name: &str, expected: &[(&str, u64, u64)]) {
    for recording in both_ways("live.c", name) {
        recording.assert_live(recording.exit_census(), name, expected);
    }
}

#[test]
fn every_c_entry_point_is_exact() {
    both_ways("live.c", "entry_points").iter().for_each(Recording::assert_live_entry_points);
}

#[test]
fn every_form_of_new_and_delete_is_exact() {
    both_ways("live_objects.cpp", "every_form").iter().for_each(Recording::assert_live_objects);
}

#[test]
fn realloc_gives_a_block_to_its_caller_unless_it_fails() {
    for recording in both_ways("live.c", "resizing") {
        recording.assert_live_after_resizing(recording.exit_census());
    }
}

#[test]
fn a_block_above_four_gibibytes_keeps_its_size() {
    assert_live_at_exit("huge", &[("huge_kept", (5 << 30) + 3, 1)]);
}

#[test]
fn a_free_on_another_thread_is_taken_from_the_allocating_stack() {
    assert_live_at_exit("foreign_frees", &[("produce", 400 * 48, 400)]);
}

#[test]
fn a_librarys_blocks_go_to_its_module() {
    let sandbox = Sandbox::new();
    let library = sandbox.build_as("libcache.so", "thread_cache.c", &["-shared", "-fPIC"]);
    let program = sandbox.build("live.c", &["-Wl,--no-as-needed", &library]);
    let recording = sandbox.profile(AT_EXIT, &[&program, "two_modules"]);
    let filter = HeapFilter { stacks: vec!["two_modules".parse().unwrap()], ..Default::default() };
    let bands = Bands::new(&recording.profile, Breakdown::Module, &filter).bands;
    let mut found: Vec<_> = bands.iter().map(|band| (&*band.label, band.last.bytes)).collect();
    found.sort_unstable();
    assert_eq!(found, [("live", 1000), ("thread_cache", 4321)]);
}

#[test]
fn blocks_that_outlive_thousands_of_threads_keep_their_stacks() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("live.c", &[]);
    let recording = sandbox.profile(&["--heap", "-i", "0.005"], &[&program, "churn"]);
    let found = ["bequeath", "hand_back"].map(|it| recording.live(recording.exit_census(), it));
    assert_eq!(found, [Live { bytes: 36_000, blocks: 1500 }, Live { bytes: 840, blocks: 15 }]);
    assert!(recording.live(recording.exit_census(), "churn").blocks >= 1515);
    // A sum that is read while a thread changes it must not wrap round.
    assert!(recording.profile.heap.censuses.iter().all(|census| census.total().bytes < 1 << 20));
}

#[test]
fn after_a_fork_each_process_has_the_old_blocks_and_its_own_changes() {
    for recording in both_ways("live.c", "forks") {
        let [child, parent] = recording.censuses(Occasion::Exit)[..] else { panic!("not two") };
        recording.assert_live(child, "forks", &[("before", 800, 8), ("in_child", 7, 1)]);
        recording.assert_live(parent, "forks", &[("before", 900, 9), ("in_parent", 9, 1)]);
    }
}

#[test]
fn exec_starts_with_an_empty_heap() {
    for recording in both_ways("live.c", "execs") {
        let censuses = recording.censuses(Occasion::Exit);
        let last = censuses.iter().max_by_key(|census| census.process).unwrap();
        recording.assert_live_after_resizing(last);
        assert_eq!(recording.live(last, "before"), Live::default());
    }
}

#[test]
fn a_program_that_never_calls_exit_has_its_last_census() {
    for name in ["killed", "crashes", "exits_at_once"] {
        assert_live_at_exit(name, &[("before", 1000, 10)]);
    }
}

#[test]
fn the_census_at_exit_comes_before_exit_handlers() {
    assert_live_at_exit("tidies_at_exit", &[("before", 1000, 10)]);
}

#[test]
fn the_peak_between_censuses_is_exact_for_one_thread() {
    for recording in both_ways("live.c", "spike") {
        let census = recording.exit_census();
        let peak = recording.profile.heap.peaks[&census.process];
        assert_eq!((census.total().bytes, peak.bytes, peak.tolerance), (0, 10_001_000, 0));
    }
}

#[test]
fn mapped_memory_is_resident_but_no_block() {
    for recording in both_ways("live.c", "maps") {
        let census = recording.exit_census();
        assert!(census.total().bytes < 1 << 20);
        assert!((60 << 20..90 << 20).contains(&census.resident.unwrap().bytes), "{census:?}");
        assert_contains(
            &recording.run.stderr,
            &["MiB mapping", "own mappings, most of them made in maps"],
        );
    }
}

fn start_stepping(sandbox: &Sandbox, options: &[&str]) -> Job {
    let job = sandbox.start_recording(options, &[&sandbox.build("live.c", &[]), "steps"]);
    job.expect_line("ready");
    job
}

fn step(job: &mut Job) {
    job.send("\n");
    job.expect_line("stepped");
}

fn so_far(sandbox: &Sandbox) -> Recording {
    Recording::read(&sandbox.path(RECORDING), Default::default())
}

#[test]
fn timed_censuses_follow_the_heap() {
    let sandbox = Sandbox::new();
    let mut job = start_stepping(&sandbox, &["--heap"]);
    step(&mut job);
    job.wait_until("a timed census with the block", || {
        let recording = so_far(&sandbox);
        recording.censuses(Occasion::Timer).iter().any(|it| recording.live(it, "step").blocks == 1)
    });
    step(&mut job);
    let recording = sandbox.finish_recording(job);
    recording.assert_live(recording.exit_census(), "steps", &[("step", 2000, 2)]);
}

#[test]
fn a_census_on_request_is_in_the_file_at_once_and_off_takes_no_others() {
    for options in [AT_EXIT, WALKED_AT_EXIT] {
        let sandbox = Sandbox::new();
        let mut job = start_stepping(&sandbox, options);
        let mut target = RECORDING.to_owned();
        for steps in 1..=3 {
            step(&mut job);
            sandbox.output_of(&[binary(), "census", &target]);
            let recording = so_far(&sandbox);
            let census = recording.profile.heap.censuses.last().unwrap();
            assert_eq!(recording.live(census, "step"), Live { bytes: 1000 * steps, blocks: steps });
            assert_eq!(census.walk.is_some(), options == WALKED_AT_EXIT);
            let program = recording.profile.processes[census.process.index()].pid;
            target = if steps == 1 { job.id() } else { program }.to_string();
        }
        let censuses = sandbox.finish_recording(job).profile.heap.censuses;
        let occasions: Vec<_> = censuses.iter().map(|census| census.occasion).collect();
        assert_eq!(occasions, [&[Occasion::Request; 3][..], &[Occasion::Exit]].concat());
    }
}

#[test]
fn census_says_why_it_cannot_be_taken() {
    let sandbox = Sandbox::new();
    let assert_refused = |target: &str, why: &str| {
        let run = sandbox.costscope(&["census", target]);
        assert_eq!(run.status, 1, "{run:?}");
        assert_contains(&run.stderr, &[target, why]);
    };
    let job = start_stepping(&sandbox, &[]);
    assert_refused(RECORDING, "--heap");
    assert_eq!(sandbox.finish_recording(job).profile.heap.censuses, []);
    assert_refused(RECORDING, "not being recorded");
    assert_refused("missing.costscope", "there is no file");
    let unrecorded = Job::start(sandbox.command(&["./live", "steps"]));
    assert_refused(&unrecorded.id().to_string(), "not being recorded");
}
