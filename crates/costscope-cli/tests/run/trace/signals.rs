//! A handler's calls lie inside the call that it interrupted, even if that was in a hook.

use super::built;
use crate::support::Sandbox;
use crate::support::trace::{TINY_BUFFER, Traced};
use costscope_model::Event;

/// Where the handlers' stack is, seen from the calls that they interrupt.
const STACKS: [&str; 3] = ["same", "above", "below"];

#[test]
fn handlers_nest_and_jump_out_on_any_stack() {
    let (sandbox, program) = built("signals.c", &[]);
    let escape = "raises(jumping_handler(escapes!)!)! after";
    for stack in STACKS {
        for (name, calls) in [
            ("raised", "raises(handler(step) leaf)*2 after"),
            ("nested", "raises(outer_handler(handler(step) step) leaf)"),
            ("jumps_out", &format!("{escape} {escape}")),
        ] {
            let traced = sandbox.trace(&[], &[&program, name, stack]);
            traced.assert_calls(&[&format!("main({name}({calls}))")]);
        }
    }
}

/// The entries of each stack below the scenario. An alarm may come inside `leaf` or between two
/// calls of it, so that is taken out of the handlers' stacks.
fn entries_below(sandbox: &Sandbox, name: &str) -> Vec<(String, u64)> {
    let mut entries = std::collections::BTreeMap::new();
    for (stack, count) in sandbox.folded("entries", &[]) {
        if stack != "main" && stack != format!("main;{name}") {
            let stack = stack.replace(&format!("main;{name};"), "").replace("leaf;", "");
            *entries.entry(stack).or_default() += count;
        }
    }
    entries.into_iter().collect()
}

#[track_caller]
fn trace_alarms(sandbox: &Sandbox, options: &[&str], command: &[&str]) -> Traced {
    let traced = sandbox.finish_tracing(sandbox.start_tracing(options, command));
    assert_eq!(traced.run.status, 0, "{:?}", traced.run);
    traced
}

#[track_caller]
fn assert_alarms_are_exact(name: &str, options: &[&str], alarms: u64, steps: u64) {
    let (sandbox, program) = built("signals.c", &[]);
    for stack in STACKS {
        let traced = trace_alarms(&sandbox, options, &[&program, name, stack]);
        let leaves = traced.run.stdout.lines().next().unwrap().parse().unwrap();
        let expected = [("leaf", leaves), ("on_alarm", alarms), ("on_alarm;step", alarms * steps)];
        let expected = expected.into_iter().filter(|&(_, count)| count > 0);
        let expected: Vec<_> = expected.map(|(stack, count)| (stack.into(), count)).collect();
        assert_eq!(entries_below(&sandbox, name), expected, "{stack}");
        let odd = traced.events().find(|event| !matches!(event, Event::Enter(_) | Event::Return));
        assert_eq!(odd, None, "{stack}");
    }
}

#[test]
fn a_fast_timer_leaves_both_counts_exact() {
    assert_alarms_are_exact("timer", &[], 500, 2);
}

#[test]
fn a_handler_may_make_more_calls_than_the_buffer_holds() {
    assert_alarms_are_exact("long_handler", TINY_BUFFER, 40, 5000);
}

#[test]
fn drops_add_up_when_handlers_interrupt_the_dropping() {
    let (sandbox, program) = built("signals.c", &[]);
    let options = [TINY_BUFFER, &["--drop"]].concat();
    for (name, alarms, steps) in [("timer", 500, 2), ("long_handler", 40, 5000)] {
        let traced = trace_alarms(&sandbox, &options, &[&program, name]);
        let leaves: u64 = traced.run.stdout.lines().next().unwrap().parse().unwrap();
        let events = traced.events().map(|event| match event {
            Event::Enter(_) | Event::Return => 1,
            Event::Lost(events) => events,
            _ => panic!("only whole calls may be lost, but there is {event:?}"),
        });
        assert_eq!(events.sum::<u64>(), 2 * (2 + leaves + alarms * (1 + steps)), "{name}");
    }
}

#[test]
fn a_handler_may_jump_out_of_a_hook_again_and_again() {
    let (sandbox, program) = built("signals.c", &[]);
    for stack in STACKS {
        trace_alarms(&sandbox, TINY_BUFFER, &[&program, "timer_jumps", stack]);
        let mut entries = entries_below(&sandbox, "timer_jumps");
        entries.retain(|(stack, _)| stack != "spins;leaf");
        let stacks = ["after", "spins", "spins;jumps_on_alarm", "spins;jumps_on_alarm;escapes"];
        assert_eq!(entries, stacks.map(|stack| (stack.into(), 300)), "{stack}");
    }
}
