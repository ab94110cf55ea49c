use super::*;
use crate::{
    Binary, BinaryId, Call, CallSiteId, CentreId, CentreKind, CodeAddress, CostCentre, FileAddr,
    LineBuilder, Measure, Position, Process, ProcessId, Run, Source, SourceFile, Thread, ThreadId,
    Tree, TreeOptions,
};

/// A function in `app.c`, or in a package or the standard library if its label starts with `json` or `std`.
fn function(kind: CentreKind, label: &str) -> CostCentre {
    let file = match label {
        _ if label.starts_with("json") => "/usr/include/json/json.h",
        _ if label.starts_with("std") => "/usr/include/c++/12/vector",
        _ => "app.c",
    };
    CostCentre {
        source: Some(Source { directory: "/app".into(), file: file.into(), line: 1 }),
        code: Some(CodeAddress { binary: BinaryId(0), address: FileAddr(0) }),
        is_wrapper: label.contains("wrap"),
        is_async: label.contains("{{closure}}"),
        ..CostCentre::new(kind, label, "m")
    }
}

/// A profile of stacks that are each entered once, and allocate their bytes. In `main:3+step:7 parse:9`,
/// line 3 of `main` inlines `step`, whose line 7 calls `parse`, which allocates at line 9.
fn profile(stacks: &[(&str, u64)]) -> Profile {
    let (mut profile, mut lines, thread) =
        (Profile::new(Run::default()), LineBuilder::default(), ThreadId(0));
    profile.binaries.push(Binary {
        name: "app".into(),
        path: "/app/app".into(),
        ..Binary::default()
    });
    profile.processes.push(Process { pid: 1, parent_pid: 0, command: vec![] });
    profile.threads.push(Thread {
        process: ProcessId(0),
        tid: 1,
        name: "app".into(),
        origin: None,
    });
    let file =
        lines.file(SourceFile { directory: "/app".into(), file: "app.c".into(), checksum: None });
    for &(stack, bytes) in stacks {
        let mut call = Call::new(CallId::ROOT, CentreId::MAIN);
        for level in stack.split(' ') {
            let frames: Vec<_> = level.split('+').map(|it| it.rsplit_once(':').unwrap()).collect();
            let known = profile.centres.iter().position(|it| it.label == frames[0].0);
            call.centre = CentreId(known.unwrap_or(profile.centres.len()) as u32);
            profile
                .centres
                .extend(known.is_none().then(|| function(CentreKind::Function, frames[0].0)));
            profile.calls.push(call);
            let position = frames.iter().fold(None, |outer, &(label, line)| {
                let inlined =
                    outer.map(|outer| (lines.inlined(function(CentreKind::Inlined, label)), outer));
                Some(lines.position(Position { file, line: line.parse().unwrap(), inlined }))
            });
            let site =
                CodeAddress { binary: BinaryId(0), address: FileAddr(profile.calls.len() as u64) };
            lines.add(site.of_call(), position.unwrap());
            profile.call_sites.push(site);
            (call.parent, call.site) = (
                CallId(profile.calls.len() as u32 - 1),
                CallSiteId(profile.call_sites.len() as u32),
            );
        }
        profile.counts.insert((thread, call.parent), Counts { entries: 1, ..Counts::default() });
        profile.counts.insert(
            (thread, CallId(profile.calls.len() as u32)),
            Counts { bytes, blocks: 1, entries: 0 },
        );
        profile.calls.push(call);
    }
    profile.lines = lines.take();
    profile
}

/// Each stack that has bytes, with them and with what it went into.
fn seen(stacks: &[(&str, u64)], lens: &Lens) -> Vec<String> {
    let tree = Tree::new(&profile(stacks).through(lens), &TreeOptions::default());
    let libraries = tree.libraries_by(|node| node);
    let name = |centre: usize| match &tree.centres[centre] {
        CostCentre { kind: CentreKind::Line(_), source, .. } => {
            format!(":{}", source.as_ref().unwrap().line)
        }
        other => other.label.clone(),
    };
    let row = |(index, bytes): (usize, u64)| {
        let mut stack: Vec<_> = tree.stack(index).map(name).collect();
        stack.reverse();
        let inside = libraries.get(&index).into_iter().flatten().map(|it| format!(" in {}", it.0));
        format!("{} = {bytes}{}", stack[1..].join(" "), inside.collect::<String>())
    };
    tree.nodes
        .iter()
        .map(|it| it.individual[Measure::Bytes])
        .enumerate()
        .filter(|it| it.1 > 0)
        .map(row)
        .collect()
}

fn inlined() -> Lens {
    Lens { inlined: true, ..Lens::default() }
}

fn own(rules: OwnRules) -> Lens {
    Lens { own: Some(rules), ..inlined() }
}

#[test]
fn each_level_gets_its_inlined_functions_and_lines() {
    let stacks = &[("main:3+step:7 parse:9+push:2", 10), ("main:4 parse:8", 5)];
    assert_eq!(seen(stacks, &Lens::default()), ["main parse = 15"]);
    assert_eq!(seen(stacks, &inlined()), ["main step parse push = 10", "main parse = 5"]);
    assert_eq!(
        seen(stacks, &Lens { lines: true, ..inlined() }),
        ["main :3 step :7 parse :9 push :2 = 10", "main :4 parse :8 = 5"]
    );
}

#[test]
fn the_recursion_rule_cuts_calls_but_not_what_is_inlined_twice() {
    assert_eq!(seen(&[("main:1+map:1 rank:1+map:1", 1)], &inlined()), ["main map rank map = 1"]);
    assert_eq!(seen(&[("even:1+step:1 odd:1 even:2", 1)], &inlined()), ["even = 1"]);
}

#[test]
fn library_code_is_charged_to_the_nearest_own_caller_which_keeps_its_name() {
    let stacks = &[
        ("main:1 std_run:1+render:1 json_write:1 std_grow:1", 8),
        ("main:1 std_run:1+render:2+std_push:1 std_grow:1", 4),
        ("main:2+std_new:1", 2),
        ("std_start:1", 1),
    ];
    assert_eq!(
        seen(stacks, &own(OwnRules::default())),
        ["main = 2", "main render = 12 in json in std_push", "[std_start] = 1"]
    );
    let rules = OwnRules {
        own: vec![Pattern::new("json_*")],
        libraries: vec![Pattern::new("render")],
        ..OwnRules::default()
    };
    assert_eq!(seen(&stacks[..1], &own(rules)), ["main json_write = 8 in std_grow"]);
    assert_eq!(seen(&stacks[3..], &own(OwnRules::default())), ["std_start = 1"]);
}

#[test]
fn a_wrapper_is_charged_to_its_caller_and_an_inlined_one_only_where_it_allocates() {
    let stacks = &[
        ("main:1 wrap:1+step:1", 8),
        ("main:2+wrap_inline:1", 4),
        ("main:3+wrap_paper:1 fold:1", 2),
    ];
    assert_eq!(
        seen(stacks, &own(OwnRules::default())),
        ["main = 12 in wrap in wrap_inline", "main wrap_paper fold = 2"]
    );
    let rules = OwnRules { allocators: vec![Pattern::new("fold")], ..OwnRules::default() };
    assert_eq!(seen(&stacks[2..], &own(rules)), ["main = 2 in wrap_paper"]);
}

#[test]
fn what_a_question_is_about_stays_in_sight() {
    let (stacks, asked) = (&[("main:1+step:1 std_push:1 std_grow:1", 1)], |it| [Pattern::new(it)]);
    let lens = own(OwnRules::default()).showing(&asked("std_grow"), &profile(stacks));
    assert_eq!(seen(stacks, &lens), ["main step std_grow = 1"]);
    assert!(Lens::default().showing(&asked("step"), &profile(stacks)).inlined);
    assert!(!Lens::default().showing(&asked("main"), &profile(stacks)).inlined);
}

#[test]
fn an_async_function_and_its_own_block_have_one_row() {
    let stacks =
        [("run::{{closure}}:1+json_poll:2+run::{{closure}}::{{closure}}:5+get::{{closure}}:9", 8)];
    let lens = Lens { lines: true, ..own(OwnRules::default()) };
    assert_eq!(seen(&stacks, &lens), ["run::{{closure}} :5 get::{{closure}} :9 = 8"]);
}
