//! Perfetto's schema must find in an export what `babeltrace2` finds in the CTF of the same trace.

use crate::{AWKWARD_NAMES, Scene, assert_same_lines, babeltrace};
use costscope_workloads::{self as workloads, text};

/// The process, the thread, its name, the time, and the function if this is an entry.
type Edge = (u64, u64, String, u64, Option<String>);

/// Grouped by thread. The two formats count time from different points.
fn lines(mut edges: Vec<Edge>) -> Vec<String> {
    let start = edges.iter().map(|edge| edge.3).min().unwrap();
    edges.sort_by_key(|edge| (edge.0, edge.1));
    let line = |(pid, tid, thread, time, function): Edge| {
        format!("{pid} {tid} {thread:?} {} {function:?}", time - start)
    };
    edges.into_iter().map(line).collect()
}

/// A child's track shows the calls that were open at its `fork`. LTTng has no events for them.
fn remove_inherited(edges: &mut Vec<Edge>) {
    let child =
        edges.iter().filter(|edge| edge.4.as_deref() == Some("main")).max_by_key(|edge| edge.3);
    let child = child.unwrap().0;
    for name in ["main", "run_child"] {
        let first = edges.remove(edges.iter().position(|edge| edge.0 == child).unwrap());
        let last = edges.remove(edges.iter().rposition(|edge| edge.0 == child).unwrap());
        assert_eq!((first.4.as_deref(), last.4), (Some(name), None));
    }
}

#[test]
#[ignore = "needs babeltrace2, and the package perfetto from PyPI"]
fn slices_have_the_threads_names_and_times_of_the_calls() {
    for options in [&[][..], &["--call-sites"]] {
        let scene = Scene::new("programs");
        scene.trace(options, &scene.program(&AWKWARD_NAMES, [&[], &[]]));
        let arguments = [&*workloads::source("read_perfetto.py"), &text(&scene.export("perfetto"))];
        let slices = scene.run("python3".as_ref(), &arguments);
        let mut slices: Vec<Edge> =
            slices.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let is_fibonacci = |edge: &&Edge| edge.4.as_deref() == Some("fibonacci");
        // Of 4 in the main thread, 5 in the child, and 12 to 15 in the others.
        assert_eq!(slices.iter().filter(is_fibonacci).count(), 9 + 15 + 465 + 753 + 1219 + 1973);
        remove_inherited(&mut slices);

        let events = babeltrace::events(&scene.export("ctf"));
        let calls = events.iter().filter(|event| event.is_call()).map(|event| {
            let (pid, tid) = (event.number("vpid"), event.number("vtid"));
            let function = event.is_entry().then(|| event.function().to_owned());
            (pid, tid, event.text("procname").to_owned(), event.nanoseconds, function)
        });
        assert_same_lines("the slices", &lines(slices), &lines(calls.collect()));
    }
}
