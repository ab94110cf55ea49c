//! A process does not notice its inspections, even those that are killed.

use crate::support::{Finished, Job, RECORDING, Sandbox, assert_contains, binary, wait_until};
use rustix::process::Signal;
use std::time::{Duration, Instant};

/// Inspects again and again, for longer than the programs' timeouts.
fn expose(sandbox: &Sandbox, job: &Job) -> String {
    let (started, mut messages) = (Instant::now(), Vec::new());
    while messages.len() < 8 || started.elapsed() < Duration::from_millis(700) {
        let finished =
            sandbox.costscope(&["inspect", &job.id().to_string(), "-o", RECORDING, "--pause"]);
        messages.push(finished.stderr);
        if finished.status != 0 {
            break;
        }
    }
    messages.concat()
}

#[track_caller]
fn assert_unharmed(sandbox: &Sandbox, job: Job, messages: &str) {
    let finished = job.finish();
    assert_eq!(finished.status, 0, "{finished:?}");
    assert!(!messages.contains("cannot inspect"), "{messages}");
    wait_until("the snapshots to end", || sandbox.processes().is_empty());
}

#[track_caller]
fn undisturbed(scenario: &str) -> String {
    let sandbox = Sandbox::new();
    let job = sandbox.start_ready(&[
        &sandbox.build_inspected("traceable", &[]),
        &sandbox.build("undisturbed.c", &[]),
        scenario,
    ]);
    let messages = expose(&sandbox, &job);
    assert_unharmed(&sandbox, job, &messages);
    messages
}

#[track_caller]
fn wary(settings: &[&str]) -> String {
    let sandbox = Sandbox::new();
    let job = sandbox.start_ready(&[&[&*sandbox.build_inspected("wary", &[])], settings].concat());
    let messages = expose(&sandbox, &job);
    if settings.contains(&"spin") {
        job.signal(Signal::ALARM);
    }
    assert_unharmed(&sandbox, job, &messages);
    messages
}

#[test]
fn waits_go_on_and_end_on_time() {
    for scenario in ["restartable_waits", "endless_waits", "brief_waits", "many_sleepers"] {
        assert_contains(&undisturbed(scenario), &["stood still"]);
    }
}

#[test]
fn waits_that_would_start_afresh_are_left_alone() {
    assert_contains(&undisturbed("fragile_waits"), &["which a stop would have disturbed"]);
}

#[test]
fn transfers_are_not_cut_short() {
    for scenario in ["full_pipe", "busy_pipe", "busy_socket"] {
        undisturbed(scenario);
    }
    wary(&["pieces"]);
    wary(&["devices"]);
}

#[test]
fn no_signal_is_lost_and_a_closed_pipe_is_closed() {
    for scenario in ["queued_signals", "end_of_file", "alone"] {
        undisturbed(scenario);
    }
}

#[test]
fn a_process_gets_no_child_or_signal_and_keeps_its_registers() {
    for settings in [&[][..], &["subreaper"], &["spin"]] {
        assert!(!wary(settings).contains("not forked"));
    }
}

#[test]
fn no_call_is_made_that_a_filter_punishes() {
    assert_contains(&wary(&["no_clone"]), &["its seccomp filter might punish a fork"]);
    wary(&["no_restart"]);
}

#[test]
fn a_long_pause_needs_leave() {
    let sandbox = Sandbox::new();
    let job = sandbox.start_ready(&[&sandbox.build_inspected("wary", &[]), "large", "no_clone"]);
    let refused = sandbox.costscope(&["inspect", &job.id().to_string(), "-o", RECORDING]);
    assert_contains(&refused.stderr, &["must stand still for about", "--pause allows it"]);
    assert_eq!((refused.status, sandbox.path(RECORDING).exists()), (1, false));
    assert_contains(
        &sandbox.inspect(job.id(), &["--pause"]).stdout,
        &["static hoard retains 200.0 MiB"],
    );
    assert_unharmed(&sandbox, job, "");
}

#[test]
fn a_process_that_replaces_itself_meanwhile_goes_on() {
    let sandbox = Sandbox::new();
    let (program, launcher) =
        (sandbox.build("restarts.c", &[]), sandbox.build_inspected("traceable", &[]));
    let job = Job::start(sandbox.command(&[&launcher, &program, "300"]));
    while sandbox.processes().iter().any(|it| it == "restarts\n" || it == "traceable\n") {
        let finished = sandbox.costscope(&["inspect", &job.id().to_string(), "-o", RECORDING]);
        assert!(
            finished.status <= 1 && !finished.stderr.contains("no unused room"),
            "{finished:?}"
        );
    }
    assert_eq!(job.finish().status, 0);
}

#[test]
fn a_stopped_process_stays_stopped() {
    let sandbox = Sandbox::new();
    let (job, amounts) = sandbox.start_churn(&[&sandbox.build_inspected("churn", &[])]);
    let is_stopped =
        || std::fs::read_to_string(format!("/proc/{}/stat", job.id())).unwrap().contains(") T ");
    job.signal(Signal::STOP);
    wait_until("the stop", is_stopped);
    sandbox.assert_churn(amounts, &sandbox.inspect(job.id(), &[]));
    wait_until("the stop to hold", is_stopped);
    job.signal(Signal::CONT);
    assert_unharmed(&sandbox, job, "");
}

#[test]
fn a_process_runs_on_if_we_are_killed_at_any_step() {
    for setting in [&[][..], &["spin"]] {
        let sandbox = Sandbox::new();
        let preload = format!(
            "LD_PRELOAD={}",
            sandbox.build_with("cc", "dies", "inspected/dies_in_ptrace.c", &["-shared", "-fPIC"])
        );
        let job =
            sandbox.start_ready(&[&[&*sandbox.build_inspected("wary", &[])], setting].concat());
        let inspect = |step: u32| {
            sandbox.run(&[
                "env",
                &preload,
                &format!("DIE_AT={step}"),
                binary(),
                "inspect",
                &job.id().to_string(),
                "-o",
                RECORDING,
            ])
        };
        // While a killed run's detour is under way, the next run may have no room to fork, and ends sooner.
        let took_all_steps =
            |it: &Finished| it.status != 128 + 9 && !it.stderr.contains("no unused room");
        let (steps, last) =
            (1..500).map(|step| (step, inspect(step))).find(|it| took_all_steps(&it.1)).unwrap();
        assert!(steps > 40 && last.status == 0, "{steps}: {last:?}");
        if !setting.is_empty() {
            job.signal(Signal::ALARM);
        }
        assert_unharmed(&sandbox, job, "");
    }
}
