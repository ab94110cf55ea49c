//! One program, traced by LTTng and by costscope, must read the same in `babeltrace2`.

use crate::babeltrace::{self, Event};
use crate::{Scene, assert_same_lines};
use costscope_workloads::lttng;
use std::collections::{BTreeMap, BTreeSet};

/// Processes are numbered in the order that they appear in.
type Process = usize;

struct Module {
    path: String,
    start: u64,
    len: u64,
}

/// A trace without its times, ids and load addresses.
#[derive(Default)]
struct Comparable {
    /// By the thread's name.
    calls: BTreeMap<(Process, String), Vec<String>>,
    /// By the module's path. A state dump has no order, and may be repeated.
    dumps: BTreeMap<(Process, String), BTreeSet<String>>,
    loads: Vec<String>,
    /// The starts and ends of state dumps.
    brackets: BTreeSet<(Process, String)>,
}

fn module_at(modules: &[Module], address: u64) -> &Module {
    let holds = |module: &&Module| (module.start..=module.start + module.len).contains(&address);
    modules.iter().rev().find(holds).unwrap_or_else(|| panic!("no module holds {address:#x}"))
}

fn comparable_line(event: &Event, modules: &[Module]) -> String {
    event.line_with(|field| match field {
        "cpu_id" | "vpid" => Some("_".into()),
        // Other events come from somewhere inside the tracer, and often from a thread of its own.
        "vtid" | "ip" | "procname" | "bin" | "func" | "src" if !event.is_call() => Some("_".into()),
        "vtid" => Some(if event.text("vtid") == event.text("vpid") { "vpid" } else { "_" }.into()),
        "ip" | "addr" | "call_site" | "baddr" => {
            let module = module_at(modules, event.number(field));
            let offset = event.number(field) - module.start;
            // LTTng's own versions disagree about the base of `ip`.
            Some(if field == "ip" || event.text(field).starts_with("0x") {
                format!("{}+{offset:#x}", module.path)
            } else {
                format!("{}+{offset}", module.path)
            })
        }
        _ => None,
    })
}

impl Comparable {
    fn of(events: &[Event]) -> Self {
        let (mut trace, mut processes) = (Self::default(), BTreeMap::new());
        for event in events {
            let next = (processes.len(), Vec::new());
            let (process, modules) = processes.entry(event.number("vpid")).or_insert(next);
            let name = event.name();
            if name.ends_with(":bin_info") || name.ends_with(":load") {
                let (start, len) = (event.number("baddr"), event.number("memsz"));
                modules.push(Module { path: event.text("path").into(), start, len });
            }
            let line = || comparable_line(event, modules);
            if event.is_call() {
                let thread = (*process, event.text("procname").to_owned());
                trace.calls.entry(thread).or_default().push(line());
            } else if name.starts_with("lttng_ust_lib:") {
                trace.loads.push(line());
            } else if name.starts_with("lttng_ust_statedump:") && event.get("baddr").is_some() {
                let path = module_at(modules, event.number("baddr")).path.clone();
                trace.dumps.entry((*process, path)).or_default().insert(line());
            } else if name.ends_with(":start") || name.ends_with(":end") {
                trace.brackets.insert((*process, line()));
            }
        }
        assert_eq!(trace.calls.len(), babeltrace::threads(events).len(), "names and ids disagree");
        trace
    }
}

fn assert_same_as_lttng(library: &str, options: &[&str]) {
    let scene = Scene::new("programs");
    // `babeltrace2` misnames a function of LTTng's trace that lies just where an unloaded one did.
    let program = scene.program(&["one", "two", "three"], [&[], &["-falign-functions=1024"]]);
    let session = lttng::Session::start(&["vpid", "vtid", "ip", "procname"]).unwrap();
    let libraries = [library, "liblttng-ust-dl.so.1", "liblttng-ust-fork.so.1"];
    let output = session.run(&libraries, &program).unwrap();
    let theirs = Comparable::of(&babeltrace::events(&session.stop().unwrap()));
    assert_eq!(scene.trace(options, &program), output);
    let ours = Comparable::of(&babeltrace::events(&scene.export("ctf")));

    assert_eq!(theirs.calls.len(), 5, "the main thread, three more, and the child");
    assert_eq!(Vec::from_iter(ours.calls.keys()), Vec::from_iter(theirs.calls.keys()));
    for (thread, lines) in &theirs.calls {
        assert!(lines.iter().all(|line| !line.contains("src = \"\"")), "{lines:#?}");
        assert_same_lines(&format!("{thread:?}"), &ours.calls[thread], lines);
    }

    assert_eq!(theirs.loads.len(), 6, "a load, a build id and an unload for each plugin");
    assert_same_lines("loads and unloads", &ours.loads, &theirs.loads);
    assert_eq!(ours.brackets, theirs.brackets);
    for (module, lines) in &theirs.dumps {
        // Each tracer brings libraries of its own.
        let is_the_programs = module.1.starts_with(scene.folder.to_str().unwrap());
        if is_the_programs || ours.dumps.contains_key(module) {
            assert_eq!(ours.dumps.get(module), Some(lines), "{module:?}");
        }
    }
    let linked = (1, format!("{}/liblinked.so", scene.folder.display()));
    assert_eq!(theirs.dumps[&linked].len(), 3, "the module, its build id and its debug link");
}

#[test]
#[ignore = "needs lttng-tools, liblttng-ust1 and babeltrace2"]
fn the_fast_kind() {
    assert_same_as_lttng(lttng::FAST, &[]);
}

#[test]
#[ignore = "needs lttng-tools, liblttng-ust1 and babeltrace2"]
fn the_verbose_kind() {
    assert_same_as_lttng(lttng::VERBOSE, &["--call-sites"]);
}
