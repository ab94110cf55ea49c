//! Inlined functions and lines, as heaptrack finds them and as pprof reads them.

use crate::support::json::list;
use crate::support::{RECORDING, Sandbox, assert_contains};
use std::collections::BTreeMap;

const LEDGER: &str = "../../../workloads/programs/ledger.cpp";

/// From heaptrack's data, the bytes that were allocated under each line of `ledger.cpp`.
fn heaptracks_lines(data: &str) -> BTreeMap<u64, u64> {
    let (mut strings, mut lines_at, mut traces, mut kinds) =
        (vec![""], vec![vec![]], vec![(0, 0)], vec![]);
    let mut counts = BTreeMap::<usize, u64>::new();
    for (tag, rest) in data.lines().filter_map(|line| line.split_once(' ')) {
        let numbers =
            || Vec::from_iter(rest.split(' ').map(|it| usize::from_str_radix(it, 16).unwrap()));
        match tag {
            "s" => strings.push(rest),
            // An address and its module, and then the function, file and line of each frame.
            "i" => {
                let numbers = numbers();
                let own = numbers[2..]
                    .chunks_exact(3)
                    .filter(|it| strings[it[1]].ends_with("ledger.cpp"));
                lines_at.push(own.map(|it| it[2] as u64).collect());
            }
            "t" => traces.push((numbers()[0], numbers()[1])),
            "a" => kinds.push((numbers()[0] as u64, numbers()[1])),
            "+" => *counts.entry(numbers()[0]).or_default() += 1,
            _ => {}
        }
    }
    let mut bytes = BTreeMap::new();
    for (kind, count) in counts {
        let (size, trace) = kinds[kind];
        let outwards = std::iter::successors(Some(trace), |&it| (it != 0).then(|| traces[it].1));
        if let Some(&line) = outwards.flat_map(|it| &lines_at[traces[it].0]).next() {
            *bytes.entry(line).or_default() += size * count;
        }
    }
    bytes
}

#[test]
#[ignore = "needs heaptrack"]
fn the_bytes_of_each_own_line_equal_heaptracks() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_as("ledger", LEDGER, &["-O3"]);
    sandbox.profile(&[], &[&program, "5000"]);
    let report = sandbox.json(&["report", RECORDING, "--own", "--lines"]);
    let mut ours = BTreeMap::new();
    for line in list(&report["lines"]).iter().filter(|it| it["individual"]["bytes"] != 0) {
        *ours.entry(line["line"].as_u64().unwrap()).or_default() +=
            line["individual"]["bytes"].as_u64().unwrap();
    }
    let is_inlined =
        |it: &&serde_json::Value| it["inlined"] == true && it["individual"]["bytes"] != 0;
    assert!(
        ours.len() > 5 && list(&report["functions"]).iter().filter(is_inlined).count() > 1,
        "{ours:?}"
    );

    sandbox.output_of(&["heaptrack", "-o", "theirs", &program, "5000"]);
    assert_eq!(ours, heaptracks_lines(&sandbox.output_of(&["sh", "-c", "zstd -dc theirs.*"])));
}

#[test]
#[ignore = "needs go"]
fn pprof_reads_inlined_functions_and_lines() {
    let sandbox = Sandbox::new();
    sandbox.profile(&[], &[&sandbox.build("inlined.rs", &[])]);
    sandbox.export("pprof", &["--own", "--by=alloc", "-o", "out.pb.gz"]);
    let table =
        sandbox.output_of(&["go", "tool", "pprof", "-top", "-lines", "-unit=B", "out.pb.gz"]);
    let line = include_str!("../programs/inlined.rs")
        .lines()
        .position(|it| it.ends_with("// allocates"))
        .unwrap()
        + 1;
    let row = table.lines().find(|it| it.contains("Page::render")).unwrap();
    assert_contains(row, &["50000B", &format!("inlined.rs:{line} (inline)")]);
}
