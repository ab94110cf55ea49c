//! The program's own signals and handlers.

use crate::support::{Sandbox, assert_contains, scenario};

#[track_caller]
fn assert_storm_is_counted(name: &str) {
    let sandbox = Sandbox::new();
    let recording = sandbox.record(&[], &[&sandbox.build("signals.c", &[]), name]);
    assert_eq!(recording.run.status, 0, "{:?}", recording.run);
    let mut numbers = recording.run.stdout.split_whitespace().map(|word| word.parse().unwrap());
    let (calls, signals): (u64, u64) = (numbers.next().unwrap(), numbers.next().unwrap());
    assert_eq!(recording.entries("handler"), signals, "{:?}", recording.profile.notes());
    assert_eq!(recording.entries("handler;in_handler"), signals);
    assert_eq!(recording.entries(&format!("main;{name};work")), calls);
    assert_eq!(recording.entries(&format!("main;{name};work;leaf")), calls);
    assert_eq!(recording.allocated("work"), (8 * calls, calls));
    assert_eq!(recording.allocated("handler"), (0, 0));
}

#[test]
fn a_storm_of_signals_loses_no_entry() {
    assert_storm_is_counted("storm");
}

#[test]
fn a_storm_on_an_alternate_stack_loses_no_entry() {
    assert_storm_is_counted("storm_on_spare_stack");
}

#[test]
fn a_storm_on_an_alternate_stack_that_is_a_local_array_loses_no_entry() {
    assert_storm_is_counted("storm_on_local_stack");
}

#[test]
fn a_handler_hangs_under_what_it_interrupted() {
    scenario("signals.c", "raised").assert_entries(
        "raised",
        &[
            ("raiser", 100),
            ("raiser;handler", 100),
            ("raiser;handler;in_handler", 100),
            ("after", 100),
        ],
    );
}

#[test]
fn siglongjmp_leaves_an_alternate_stack() {
    let recording = scenario("signals.c", "jumps_from_spare_stack");
    assert_eq!(recording.entries("jumping_handler;in_handler"), 100);
    assert_eq!(recording.entries("main;jumps_from_spare_stack;raiser"), 100);
    assert_eq!(recording.entries("main;jumps_from_spare_stack;after"), 100);
}

#[test]
fn counting_goes_on_after_handlers_jump_out_of_the_profiler() {
    let recording = scenario("signals.c", "storm_of_jumps");
    assert!(recording.entries("jumping_handler;in_handler") >= 2000);
    assert_eq!(recording.entries("main;storm_of_jumps;work;leaf"), 1000);
    assert_eq!(recording.allocated("work"), (8000, 1000));
    recording.assert_spun("spin");
}

#[test]
fn sigprof_stays_the_programs() {
    let recording = scenario("signals.c", "own_sigprof");
    assert!(recording.entries("handler;in_handler") > 0);
    recording.assert_spun("spin");
}

#[test]
fn real_time_handlers_get_their_own_signals_and_no_ticks() {
    let recording = scenario("signals.c", "own_realtime_handlers");
    assert_eq!(recording.entries("own_realtime_handlers;handler;in_handler"), 31);
    recording.assert_spun("spin");
}

#[test]
fn resetting_every_disposition_does_not_let_a_tick_kill() {
    scenario("signals.c", "reset_dispositions").assert_spun("spin");
}

#[test]
fn blocked_signals_stay_pending_and_ticks_never_do() {
    scenario("signals.c", "blocked_signals").assert_spun("spin");
}

#[test]
fn an_unhandled_sigrtmax_still_kills() {
    let sandbox = Sandbox::new();
    let recording = sandbox.profile(&[], &[&sandbox.build("signals.c", &[]), "fatal_sigrtmax"]);
    assert_eq!(recording.run.status, 128 + 64);
    assert_contains(&recording.run.stderr, &["killed by signal 64"]);
}

#[test]
fn ticks_do_not_interrupt_blocking_calls() {
    scenario("signals.c", "blocking_calls").assert_spun("spinner");
}

#[test]
fn sigwait_and_signalfd_never_get_a_tick() {
    scenario("signals.c", "dedicated_thread").assert_spun("waiter");
}

#[test]
fn a_handler_that_blocks_every_signal_is_sampled() {
    scenario("signals.c", "handler_that_blocks_all").assert_spun("busy_handler");
}

#[test]
fn the_programs_own_timer_may_use_sigrtmax() {
    let recording = scenario("signals.c", "own_timer_on_sigrtmax");
    assert_eq!(recording.entries("handler;in_handler"), 1);
    recording.assert_spun("spin");
}

#[test]
fn a_displaced_instruction_may_fault_and_be_resumed() {
    let recording = scenario("signals.c", "handled_faults");
    let tails = ["handled_faults;store", "repair;leaf", "handled_faults;after"];
    assert_eq!(tails.map(|tail| recording.entries(tail)), [10; 3]);
}
