//! Whatever the program writes over the shared memory, the recorder ends with a file that opens.

use crate::support::modes::{MODES, Mode, seeds};
use crate::support::{RECORDING, Recording, Sandbox, assert_contains, wait_until};
use costscope_model::Exit;

#[track_caller]
fn record(sandbox: &Sandbox, mode: Mode, seed: &str) -> Recording {
    println!("{mode:?}, seed {seed}");
    let run = sandbox.run(&[&mode.recorder()[..], &[mode.program(), seed]].concat());
    assert!(!run.stderr.contains("panicked") && !run.stderr.contains("was dropped"), "{run:?}");
    let recording = Recording::read(&sandbox.path(RECORDING), run);
    // The runtime lives in the program, and may crash on what it finds.
    let exit = recording.profile.exit.expect("the recording is complete");
    assert!(matches!(exit, Exit::Code(7) | Exit::Signal(4 | 7 | 11)), "{:?}", recording.run);
    assert_eq!(recording.run.status, i32::from(exit.status()));
    let reader = match mode {
        Mode::Run | Mode::Light | Mode::Trace => "report",
        Mode::Heap | Mode::Retainers => "heap",
        Mode::Tasks => "sim",
    };
    // It may refuse a recording from which what it needs has been wiped.
    let read = sandbox.costscope(&[reader, RECORDING]);
    assert!(read.status == 0 || read.status == 1 && reader != "report", "{read:?}");
    recording
}

#[test]
fn stray_writes_neither_crash_nor_hang_the_recorder() {
    let sandbox = Sandbox::new();
    sandbox.build_for_all_modes("scribbles.c", &[]);
    for seed in seeds(2) {
        MODES.into_iter().for_each(|mode| drop(record(&sandbox, mode, &seed.to_string())));
    }
    wait_until("the helpers to end", || sandbox.processes().is_empty());
}

#[test]
fn memory_that_was_wiped_is_noted() {
    let sandbox = Sandbox::new();
    sandbox.build_for_all_modes("scribbles.c", &[]);
    for (mode, filling) in MODES.into_iter().flat_map(|mode| [(mode, "zeros"), (mode, "ones")]) {
        let recording = record(&sandbox, mode, filling);
        assert_contains(&recording.profile.notes().join("\n"), &["wrote over memory"]);
        assert!(recording.profile.elapsed_ms < 90_000);
    }
}
