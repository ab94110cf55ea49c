//! `attach --count`, `--heap` and `--retainers`: exact figures, and nothing left behind.

use crate::support::{Job, RECORDING, Recording, Sandbox, assert_contains, binary, wait_until};
use costscope_model::{Measure, Node};
use rustix::process::Signal;
use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;

const REQUEST: [(&str, u64); 4] = [
    ("serve;request", 1),
    ("serve;request;overreach", 1),
    ("serve;request;step", 100_000),
    ("serve;request;keep", 50),
];

fn start(sandbox: &Sandbox, arguments: &[&str]) -> Job {
    let program = sandbox.build_as("server", "attached/busy_server.cpp", &[]);
    sandbox.start_ready(&[&[&*program], arguments].concat())
}

fn request(job: &mut Job) {
    job.send("work\n");
    job.expect_line("done");
}

/// The process has no mapping of ours, and each file's code as the file has it, up to the last page's padding.
#[track_caller]
fn assert_left(job: &Job) {
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", job.id())).unwrap();
    let memory = std::fs::File::open(format!("/proc/{}/mem", job.id())).unwrap();
    assert!(!maps.contains("memfd:"), "{maps}");
    for line in maps.lines().filter(|it| it.contains(" r-xp ") && !it.contains('[')) {
        let words = Vec::from_iter(line.split([' ', '-']).filter(|it| !it.is_empty()));
        let [start, end, offset] = [0, 1, 4].map(|it| u64::from_str_radix(words[it], 16).unwrap());
        assert!(line.contains('/'), "stubs are left: {line}");
        let file = std::fs::read(&line[line.find('/').unwrap()..]).unwrap();
        let mut code = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut code, start).unwrap();
        let own = &file[offset as usize..][..code.len()];
        // In an older linker's files, the next segment's data follows the padding in the same page.
        let last_page = own.len() - 4096;
        let padding = own[last_page..].windows(128).position(|it| it == [0; 128]);
        let len = padding.map_or(own.len(), |it| last_page + it);
        let len = own[..len].iter().rposition(|&it| it != 0).map_or(0, |it| it + 1);
        assert!(code[..len] == own[..len], "{line}");
    }
}

#[test]
fn counts_are_exact_under_the_stack_that_was_open() {
    let sandbox = Sandbox::new();
    let mut job = start(&sandbox, &[]);
    for _ in 0..2 {
        let recorder = sandbox.attach(&[], &job, &["--count"]);
        request(&mut job);
        let recording = sandbox.detach(recorder);
        recording.assert_entries("main", &REQUEST);
        assert_eq!(recording.allocated("keep"), (50_000, 50));
        assert_left(&job);
    }
    assert_eq!(job.finish().status, 0);
}

#[test]
fn old_blocks_have_holders_and_new_ones_their_stacks_too() {
    for option in ["--heap", "--retainers"] {
        let sandbox = Sandbox::new();
        let mut job = start(&sandbox, &[]);
        let recorder = sandbox.attach(&[], &job, &[option, "-i", "off"]);
        request(&mut job);
        let recording = sandbox.detach(recorder);
        let census = recording.profile.heap.censuses.last().unwrap();
        assert_eq!(recording.live(census, "keep").bytes, 50_000);
        assert!(recording.live(census, "BEFORE_ATTACH").blocks > 50);
        if option == "--retainers" {
            assert_eq!(sandbox.roots_of(RECORDING)["static kept"][1], 101);
        }
        assert_left(&job);
    }
}

#[test]
fn a_busy_process_outlives_a_kill_at_any_step_and_the_next_attach_cleans_up() {
    let sandbox = Sandbox::new();
    let mut job = start(&sandbox, &["busy"]);
    let dies =
        sandbox.build_with("cc", "dies", "inspected/dies_in_ptrace.c", &["-shared", "-fPIC"]);
    let (preload, pid) = (format!("LD_PRELOAD={dies}"), job.id().to_string());
    let attach = [binary(), "attach", &pid, "--count", "-q", "-d", "0.01", "-o", RECORDING];
    for step in (1..400).step_by(13) {
        let finished =
            sandbox.run(&[&["env", &preload, &format!("DIE_AT={step}")], &attach[..]].concat());
        assert!([0, 128 + 9].contains(&finished.status), "{step}: {finished:?}");
        request(&mut job);
    }
    sandbox.output_of(&attach);
    assert_left(&job);
    assert_eq!(job.finish().status, 0);
}

#[test]
fn a_second_attach_is_refused_while_the_first_lives() {
    let sandbox = Sandbox::new();
    let job = start(&sandbox, &[]);
    let (first, pid) = (sandbox.attach(&[], &job, &["--count"]), job.id().to_string());
    assert_contains(&sandbox.refusal(&["attach", &pid, "--count"]), &["is attached to it already"]);
    first.signal(Signal::KILL);
    first.finish();
    assert_contains(
        &sandbox.costscope(&["attach", &pid, "-d", "0"]).stderr,
        &["has been taken out"],
    );
    assert_left(&job);
}

#[test]
fn a_process_that_exits_has_its_last_census() {
    let sandbox = Sandbox::new();
    let job = start(&sandbox, &[]);
    let recorder = sandbox.attach(&[], &job, &["--heap", "-i", "off"]);
    assert_eq!(job.finish().status, 0);
    let recording = sandbox.finish_recording(recorder);
    assert!(recording.exit_census().total().blocks > 50);
}

#[test]
fn a_long_recording_keeps_its_last_files() {
    let sandbox = Sandbox::new();
    let job = start(&sandbox, &["busy"]);
    let recorder = sandbox.attach(&[], &job, &["--count", "--every", "1", "--keep", "1"]);
    let finished = || {
        let names = sandbox
            .path("")
            .read_dir()
            .unwrap()
            .map(|it| it.unwrap().file_name().into_string().unwrap());
        Vec::from_iter(names.filter(|it| it.starts_with("out.") && it != RECORDING))
    };
    wait_until("a cut", || !finished().is_empty());
    let first = finished();
    recorder.signal(Signal::INT);
    let run = recorder.finish();
    assert_eq!(run.status, 0, "{run:?}");
    let [last] = &finished()[..] else { panic!("{:?}", finished()) };
    assert!(*last > first[0] && !sandbox.path(RECORDING).exists(), "{first:?}, {last}: {run:?}");
    assert!(!sandbox.costscope(&["report", last]).stderr.contains("partial"));
}

#[test]
fn the_counts_of_a_request_are_those_of_a_run() {
    let sandbox = Sandbox::new();
    let mut job = start(&sandbox, &[]);
    let recorder = sandbox.attach(&[], &job, &["--count"]);
    request(&mut job);
    let attached = sandbox.detach(recorder);
    let mut job = sandbox.start_recording(&[], &["./server"]);
    job.send("work\n");
    let launched = sandbox.finish_recording(job);
    let counts = |recording: &Recording| {
        let stacks = recording.below("serve").into_iter().filter(|it| it.0.starts_with("request"));
        let row = |(path, node): (String, &Node)| {
            (
                path,
                (node.entries, node.individual[Measure::Bytes], node.individual[Measure::Blocks]),
            )
        };
        BTreeMap::from_iter(stacks.map(row).filter(|it| it.1 != (0, 0, 0)))
    };
    assert_eq!(counts(&attached), counts(&launched));
    assert_eq!(counts(&attached).len(), REQUEST.len());
}

#[test]
#[ignore = "needs user namespaces"]
fn a_process_in_a_container_is_recorded_from_outside() {
    // The program exists only in the new mount namespace.
    const HIDDEN: &str = "mount -t tmpfs none hidden && cp server hidden && exec hidden/server";
    let sandbox = Sandbox::new();
    sandbox.build_as("server", "attached/busy_server.cpp", &[]);
    std::fs::create_dir(sandbox.path("hidden")).unwrap();
    let mut job = sandbox.start_ready(&["unshare", "-Urpf", "--mount-proc", "sh", "-c", HIDDEN]);
    let inner = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", job.id())).unwrap();
    for option in ["--count", "--retainers", "-q"] {
        let words = [binary(), "attach", inner.trim(), option, "-o", RECORDING];
        let recorder = Job::start(sandbox.command(&words));
        recorder.expect_message("Ctrl-C");
        let requests = if option == "-q" { 500 } else { 1 };
        (0..requests).for_each(|_| request(&mut job));
        let recording = sandbox.detach(recorder);
        match option {
            "-q" => assert!(recording.seconds("request") > 0.0),
            _ => recording.assert_entries("main", &REQUEST),
        }
    }
    assert_eq!(job.finish().status, 0);
}
