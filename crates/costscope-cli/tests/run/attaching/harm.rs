//! A process does not notice that it is patched and restored, again and again.

use crate::support::{Job, RECORDING, Sandbox, assert_contains, binary, wait_until};
use rustix::process::Signal;
use std::time::{Duration, Instant};

/// Attaches for longer than the programs' timeouts, and gives all messages.
fn expose(sandbox: &Sandbox, job: &Job) -> String {
    let (started, mut messages, pid) = (Instant::now(), Vec::new(), job.id().to_string());
    while messages.len() < 3 || started.elapsed() < Duration::from_millis(500) {
        let words = ["attach", &pid, "--count", "-q", "-d", "0.02", "-o", RECORDING];
        messages.push(sandbox.costscope(&words).stderr);
    }
    messages.concat()
}

#[track_caller]
fn assert_unharmed(job: Job, messages: &str) {
    let finished = job.finish();
    assert_eq!(finished.status, 0, "{finished:?}\n{messages}");
    assert!(!messages.contains("cannot attach") && !messages.contains("stays in"), "{messages}");
}

#[test]
fn no_wait_transfer_or_signal_is_cut_short() {
    let sandbox = Sandbox::new();
    let (launcher, program) =
        (sandbox.build_inspected("traceable", &[]), sandbox.build("undisturbed.c", &[]));
    for scenario in [
        "restartable_waits",
        "endless_waits",
        "brief_waits",
        "many_sleepers",
        "full_pipe",
        "busy_pipe",
        "busy_socket",
        "queued_signals",
    ] {
        let job = sandbox.start_ready(&[&launcher, &program, scenario]);
        let messages = format!("{scenario}: {}", expose(&sandbox, &job));
        assert_unharmed(job, &messages);
    }
}

#[test]
fn a_process_keeps_its_registers_and_its_filters_are_obeyed() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_inspected("wary", &[]);
    for setting in ["spin", "pieces", "subreaper"] {
        let job = sandbox.start_ready(&[&program, setting]);
        let messages = format!("{setting}: {}", expose(&sandbox, &job));
        if setting == "spin" {
            job.signal(Signal::ALARM);
        }
        assert_unharmed(job, &messages);
    }
    // Only root can read a filter, so anyone else is refused.
    for setting in ["no_clone", "no_restart"] {
        let job = sandbox.start_ready(&[&program, setting]);
        expose(&sandbox, &job);
        assert_unharmed(job, "");
    }
}

#[test]
fn a_process_that_replaces_itself_goes_on_and_its_recording_is_whole() {
    let sandbox = Sandbox::new();
    let (program, launcher) =
        (sandbox.build("restarts.c", &[]), sandbox.build_inspected("traceable", &[]));
    let job = Job::start(sandbox.command(&[&launcher, &program, "300"]));
    while sandbox.processes().iter().any(|it| it == "restarts\n" || it == "traceable\n") {
        let words = ["attach", &job.id().to_string(), "--count", "-q", "-o", RECORDING];
        let finished = sandbox.costscope(&words);
        assert!(finished.status <= 1, "{finished:?}");
        if finished.status == 0 {
            assert!(!sandbox.costscope(&["report", RECORDING]).stdout.contains("Partial"));
        }
    }
    assert_eq!(job.finish().status, 0);
}

#[test]
fn a_stopped_process_stays_stopped() {
    let sandbox = Sandbox::new();
    let (job, _) = sandbox.start_churn(&[&sandbox.build_inspected("churn", &[])]);
    let is_stopped =
        || std::fs::read_to_string(format!("/proc/{}/stat", job.id())).unwrap().contains(") T ");
    job.signal(Signal::STOP);
    wait_until("the stop", is_stopped);
    expose(&sandbox, &job);
    wait_until("the stop to hold", is_stopped);
    job.signal(Signal::CONT);
    assert_unharmed(job, "");
}

#[test]
#[ignore = "needs gdb"]
fn a_process_with_a_debugger_is_refused() {
    let sandbox = Sandbox::new();
    let job = sandbox.start_ready(&[&sandbox.build_inspected("wary", &[])]);
    let attach = format!("shell {} attach {} --count -d 0", binary(), job.id());
    let gdb = sandbox.run(&["gdb", "-batch", "-p", &job.id().to_string(), "-ex", &attach]);
    assert_contains(&gdb.stderr, &["cannot attach", "debugger"]);
}
