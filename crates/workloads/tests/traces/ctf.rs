//! What `babeltrace2` must make of exports that LTTng's traces are no model for.

use crate::{AWKWARD_NAMES, COSTSCOPE, HOOKS, Scene, babeltrace};
use costscope_workloads as workloads;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

#[test]
#[ignore = "needs babeltrace2"]
fn awkward_names_come_through() {
    let scene = Scene::new(&AWKWARD_NAMES.concat());
    let program = scene.program(&AWKWARD_NAMES, [&[], &[]]);
    scene.trace(&[], &program);
    let events = babeltrace::events(&scene.export("ctf"));

    let calls = || events.iter().filter(|event| event.is_call());
    let names: BTreeSet<_> = calls().map(|event| event.text("procname")).collect();
    assert_eq!(names, AWKWARD_NAMES.into_iter().chain(["traced"]).collect());
    let paths: BTreeSet<_> = events.iter().filter_map(|event| event.get("path")).collect();
    assert!(
        paths.contains(&*program[0]) && paths.contains(&**program.last().unwrap()),
        "{paths:?}"
    );
    assert!(calls().all(|event| !event.function().is_empty()));
}

/// LTTng tells of a library only after its constructors, and leaves stale names in the reader.
#[test]
#[ignore = "needs babeltrace2"]
fn a_library_in_the_place_of_another_has_its_own_names_from_its_constructor_on() {
    let scene = Scene::new("programs");
    scene.trace(&[], &scene.program(&[], [&["-DCONSTRUCTOR"]; 2]));
    let events = babeltrace::events(&scene.export("ctf"));

    let entries = || events.iter().filter(|event| event.is_entry());
    let address_of =
        |name| entries().find(|event| event.function() == name).expect(name).number("ip");
    assert_eq!(address_of("first_step"), address_of("other_step"));
    let names = entries().map(|event| event.function()).skip_while(|&name| name != "run_plugin");
    let expected = ["first_step", "other_step"].map(|step| {
        ["run_plugin", "set_up", step, "plugin_work", step, step, "add", "tear_down", step]
    });
    assert_eq!(Vec::from_iter(names), expected.concat());
}

#[test]
#[ignore = "needs babeltrace2"]
fn every_dropped_event_shows_as_discarded() {
    const CALLS: usize = 1_000_000;
    let scene = Scene::new("programs");
    let program = workloads::compile_as("flood", "flood.c", &[HOOKS], &scene.folder).unwrap();
    let mut command = Command::new(&*COSTSCOPE);
    command.args(["trace", "-q", "--drop", "-o", "trace", &program, &CALLS.to_string()]);
    command.current_dir(&scene.folder).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut recorder = command.spawn().unwrap();
    let (id, mut input) = (Pid::from_child(&recorder), recorder.stdin.take().unwrap());
    let mut lines = BufReader::new(recorder.stdout.take().unwrap()).lines().map(Result::unwrap);

    // With the recorder stopped, the ring overflows however fast the machine is.
    assert_eq!(lines.next().as_deref(), Some("ready"));
    kill_process(id, Signal::STOP).unwrap();
    waitpid(Some(id), WaitOptions::UNTRACED).unwrap();
    writeln!(input).unwrap();
    let done = lines.next();
    kill_process(id, Signal::CONT).unwrap();
    drop(input);
    assert!(recorder.wait().unwrap().success());
    assert_eq!(done.as_deref(), Some("done"));

    let (text, warnings) = babeltrace::run(&["--no-delta"], &scene.export("ctf"));
    let count = |name| text.matches(name).count();
    let (entries, exits) = (count(":func_entry:"), count(":func_exit:"));
    let discarded = warnings.lines().map(|line| {
        let rest = line.strip_prefix("WARNING: Tracer discarded ");
        let count = rest.and_then(|rest| rest.split_once(" event")).expect(line).0;
        count.parse::<usize>().unwrap()
    });
    let discarded: usize = discarded.sum();
    assert!(discarded > 0);
    assert_eq!(entries, exits);
    assert_eq!(entries + exits + discarded, 2 * (CALLS + 1), "{warnings}");
}
