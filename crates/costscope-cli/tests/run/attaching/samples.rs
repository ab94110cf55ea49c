//! Whole stacks from samples alone, by perf events where those are allowed, and by stops.

use crate::support::{RECORDING, Recording, Sandbox, assert_contains};
use costscope_model::Measure;

/// The launchers that leave perf events as they are, and that forbid them.
fn launchers(sandbox: &Sandbox) -> [String; 2] {
    ["env".into(), sandbox.build_attached("no_perf", &[])]
}

#[track_caller]
fn assert_spinner(sandbox: &Sandbox, recording: &Recording) {
    for label in ["direct", "compare", "on_signal", "deep", "in_thread", "in_child"] {
        recording.assert_spun(label);
    }
    assert!(recording.seconds("asleep") < 0.03 && recording.seconds("[incomplete]") < 0.1);
    assert!(!recording.profile.measures(Measure::Entries));
    let folded = sandbox.export("folded", &["--own", "--inlined"]);
    for stack in ["direct;inlined;spin", "compare;spin", "on_signal;spin", "in_child;spin"] {
        // A static program has the C library's frames in between.
        let is_it =
            |it: &str| it.starts_with("MAIN;main;work;") && it.contains(&format!(";{stack} "));
        assert!(folded.lines().any(is_it), "{stack}: {folded}");
    }
    assert_contains(&folded, &["MAIN;in_thread;spin "]);
    assert!(recording.profile.threads.iter().any(|it| it.name == "worker"));
}

#[test]
fn a_run_has_whole_stacks_without_frame_pointers() {
    for flags in [&["-fomit-frame-pointer"][..], &["-static"]] {
        let sandbox = Sandbox::new();
        let program = sandbox.build_attached("spinner", flags);
        for launcher in launchers(&sandbox) {
            let recording = sandbox.profile_through(&[&launcher], &["--sample"], &[&program]);
            assert_spinner(&sandbox, &recording);
        }
    }
}

#[test]
fn an_untouched_buffer_does_not_cut_a_stack() {
    let sandbox = Sandbox::new();
    let recording = sandbox.profile(&["--sample"], &[&sandbox.build_attached("sparse", &[])]);
    assert!(recording.seconds("send_reply") > 0.3);
    // Only the first samples lack the outer frames.
    let note = recording.profile.caveats.iter().find(|it| it.text.contains("too deep to copy"));
    let percent = note.map_or(0.0, |it| it.text.split('%').next().unwrap().parse().unwrap());
    assert!(percent < 70.0, "{note:?}");
}

#[test]
fn an_attach_has_the_same_and_leaves_out_the_past() {
    let sandbox = Sandbox::new();
    let mut job = sandbox.start_ready(&[&sandbox.build_attached("spinner", &[]), "serve"]);
    for launcher in launchers(&sandbox) {
        let recorder = sandbox.attach(&[&launcher], &job, &[]);
        job.send("work\n");
        job.expect_line("done");
        assert_spinner(&sandbox, &sandbox.detach(recorder));
    }
    assert_eq!(job.finish().status, 0);
}

#[test]
fn an_attach_ends_with_its_time_or_its_process() {
    let sandbox = Sandbox::new();
    let job = sandbox.start_ready(&[&sandbox.build_attached("spinner", &[]), "serve"]);
    let brief = sandbox.attach(&[], &job, &["-d", "0.05"]).finish();
    assert_eq!(brief.status, 0, "{brief:?}");
    assert_contains(&brief.stderr, &["There are no samples"]);
    let recorder = sandbox.attach(&[], &job, &[]);
    job.finish();
    assert_eq!(sandbox.finish_recording(recorder).run.status, 0);
}

#[test]
fn stops_cut_no_call_short() {
    let sandbox = Sandbox::new();
    let (launcher, program) =
        (sandbox.build_attached("no_perf", &[]), sandbox.build_inspected("wary", &[]));
    for setting in ["pieces", "devices"] {
        let job = sandbox.start_ready(&[&program, setting]);
        let recording =
            sandbox.finish_recording(sandbox.attach(&[&launcher], &job, &["-d", "0.7"]));
        assert!(recording.tree.total[Measure::Time] > 0);
        let finished = job.finish();
        assert_eq!(finished.status, 0, "{finished:?}");
    }
}

#[test]
fn the_gate_knows_that_only_time_is_there() {
    let sandbox = Sandbox::new();
    sandbox.record(&["--sample"], &[&sandbox.build("busy.c", &[]), "spins"]);
    let gate = |limit| sandbox.costscope(&["diff", RECORDING, RECORDING, "--fail-above", limit]);
    assert_eq!(gate("time=5%").status, 0);
    for limit in ["entries=1%", "alloc=1%"] {
        assert_ne!(gate(limit).status, 0, "{limit}");
    }
}

#[test]
fn what_is_no_process_is_refused() {
    let sandbox = Sandbox::new();
    assert_contains(&sandbox.refusal(&["attach", "4194305"]), &["no such process"]);
    let refused = sandbox.costscope(&["run", "--sample", "-V", "0", "true"]);
    assert_contains(&refused.stderr, &["there would be no samples"]);
}
