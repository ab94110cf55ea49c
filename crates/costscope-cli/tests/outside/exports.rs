//! Exports, as the tools that they are meant for read them.

use crate::support::json::{list, row, sample};
use crate::support::{RECORDING, Sandbox, assert_contains};
use serde_json::Value;

const NODE_MODULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/readers/node_modules");

/// Holds a recording in which `parse` has 1,000 entries, and has allocated 100,000 bytes that stay live.
fn recorded() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.profile(&["--heap", "-i", "off"], &[&sandbox.build("versions.c", &[])]);
    sandbox
}

/// The words of the row that ends with this name.
#[track_caller]
fn row_of<'a>(table: &'a str, name: &str) -> Vec<&'a str> {
    let line = table
        .lines()
        .find(|line| line.ends_with(name))
        .unwrap_or_else(|| panic!("no {name} in {table}"));
    line.split_whitespace().collect()
}

#[test]
#[ignore = "needs go"]
fn pprof_reads_every_measure() {
    let sandbox = recorded();
    let own_and_all = |file: &str, measure: &str, unit: &str, name: &str| {
        sandbox.text(&["export", file, "--to=pprof", "-o", "out.pb.gz"]);
        let table = sandbox.output_of(&[
            "go",
            "tool",
            "pprof",
            "-top",
            "-nodefraction=0",
            "-sample_index",
            measure,
            "-unit",
            unit,
            "out.pb.gz",
        ]);
        let row = row_of(&table, name);
        format!("{} {}", row[0], row[3])
    };
    assert_eq!(own_and_all(RECORDING, "entries", "minimum", " main"), "1 1501");
    assert_eq!(own_and_all(RECORDING, "alloc_objects", "minimum", " parse"), "1000 1000");
    assert_eq!(own_and_all(RECORDING, "alloc_space", "B", " main"), "0 100000B");
    assert_eq!(own_and_all(RECORDING, "inuse_space", "B", " parse"), "100000B 100000B");
    assert_eq!(own_and_all(&sample("nfib-bigP.prof"), "cpu", "ms", " größe"), "59ms 81ms");
}

#[test]
#[ignore = "needs valgrind"]
fn callgrind_annotate_reads_costs_and_calls() {
    let sandbox = Sandbox::new();
    sandbox.text(&["export", &sample("nfib-bigP.prof"), "--to=callgrind", "-o", "out"]);
    let annotate = |option| {
        let finished = sandbox.run(&[
            "callgrind_annotate",
            "--auto=no",
            "--threshold=100",
            "--show-percs=no",
            option,
            "out",
        ]);
        assert_eq!((finished.status, &*finished.stderr), (0, ""));
        finished.stdout
    };
    assert_eq!(
        row_of(&annotate("--inclusive=no"), ":größe")[..3],
        ["59,000,000", "1", "55,200,016"]
    );
    assert_eq!(
        row_of(&annotate("--inclusive=yes"), ":größe")[..3],
        ["81,000,000", "300,001", "127,555,816"]
    );
    assert_contains(&annotate("--tree=caller"), &["Nfib.hs:large (18,454,929x)"]);
}

#[test]
#[ignore = "needs `npm ci` in tests/readers"]
fn speedscopes_schema_accepts_every_measure() {
    let sandbox = recorded();
    let file: Value = serde_json::from_str(&sandbox.export("speedscope", &["--by=alloc"])).unwrap();
    sandbox.write("out.json", file.to_string());
    let check = r#"
        const [modules] = process.argv.slice(1);
        const schema = require(`${modules}/speedscope/dist/release/file-format-schema.json`);
        const accepts = new (require(`${modules}/ajv`))({strict: false}).compile(schema);
        console.log(accepts(require("./out.json")), accepts.errors, accepts({profiles: 1}));"#;
    assert_eq!(sandbox.output_of(&["node", "-e", check, NODE_MODULES]), "true null false\n");
    let bytes = &file["profiles"][0];
    let top = list(&bytes["samples"][0]).last().unwrap().as_u64().unwrap() as usize;
    assert_eq!(
        (&file["shared"]["frames"][top]["name"], &bytes["weights"][0]),
        (&"parse".into(), &100_000.into())
    );
    assert_eq!(list(&file["profiles"]).len(), 5);
}

#[test]
#[ignore = "needs `npm ci` in tests/readers"]
fn the_firefox_profiler_reads_time_and_bytes() {
    let sandbox = Sandbox::new();
    let own_and_all = |file: &str, options: &[&str]| {
        sandbox.text(
            &[&["export", &sample(file), "--to=firefox", "-o", "out.json"], options].concat(),
        );
        let script = r#"export PROFILER_CLI_SESSION_DIR=$PWD/session
            "$0" load out.json >&2 && "$0" thread functions --json; "$0" stop >&2"#;
        let table =
            sandbox.output_of(&["sh", "-c", script, &format!("{NODE_MODULES}/.bin/profiler-cli")]);
        let table: Value = serde_json::from_str(&table.replace("\"name\":", "\"label\":")).unwrap();
        ["selfSamples", "totalSamples"]
            .map(|it| row(&table["functions"], "größe")[it].as_u64().unwrap())
    };
    assert_eq!(own_and_all("nfib-bigP.prof", &[]), [59, 81]);
    assert_eq!(own_and_all("nfib-bigP.prof", &["--by=alloc", "--focus=leaf"]), [0, 72_355_800]);
    assert_eq!(own_and_all("nfib-p-l.eventlog", &[]), [113, 155]);
}
