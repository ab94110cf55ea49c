//! `costscope sim` on files that were written by hand.

#[path = "../run/support/transcript.rs"]
mod transcript;

use serde_json::Value;
use std::fs;
use std::process::Command;
use tempfile::TempDir;
use transcript::{assert_snapshot, transcript};

fn binary() -> &'static str {
    env!("CARGO_BIN_EXE_costscope")
}
const SORT: &str = include_str!("sort.json");

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("sort", SORT);
        folder.write("timings", include_str!("timings.html"));
        folder
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.0.path().join(name)).unwrap()).into_owned()
    }

    /// Standard output, and then standard error.
    fn run(&self, words: &str, status: i32) -> String {
        let mut command = Command::new(binary());
        let output = command.args(words.split(' ')).current_dir(&self.0).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(status), "{words}: {text}");
        text
    }

    /// Each `costscope LINE` succeeds, and all that they print is the snapshot `name`.
    #[track_caller]
    fn assert_reports(&self, name: &str, lines: &[&str]) {
        assert_snapshot(name, &transcript(self.0.path(), 0, lines));
    }

    /// Each `costscope LINE` exits with `status`, and their messages are the snapshot `name`.
    #[track_caller]
    fn assert_refusals(&self, name: &str, status: i32, lines: &[&str]) {
        assert_snapshot(name, &transcript(self.0.path(), status, lines));
    }

    fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.run(&format!("sim --json {words}"), 0)).unwrap()
    }
}

fn assert_contains(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in:\n{text}"));
}

fn column(answer: &Value, field: &str) -> Vec<f64> {
    answer["runs"].as_array().unwrap().iter().map(|run| run[field].as_f64().unwrap()).collect()
}

#[test]
fn the_json_has_the_runs_in_the_order_asked_for() {
    let folder = Folder::new();
    let answer = folder.json("sort --machine ideal --procs 16,1,light");
    assert_eq!((&answer["work_s"], &answer["span_s"]), (&0.102.into(), &0.057.into()));
    assert_eq!(column(&answer, "procs"), [16.0, 1.0, 0.0]);
    assert_eq!(column(&answer, "time_s"), [0.06, 0.102, 0.06]);
    assert_eq!(column(&folder.json("sort"), "procs"), [1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0]);
}

#[test]
fn the_text_says_what_stops_it_scaling() {
    Folder::new().assert_reports(
        "sim/ideal",
        &["sim sort --machine ideal --procs 2 --what-if main.c:12=2x"],
    );
    Folder::new().assert_reports("sim/slow_network", &["sim sort --set latency=1e8"]);
}

#[test]
fn the_json_has_all_of_the_answer() {
    Folder::new().assert_reports("sim/json", &["sim sort --machine ideal --procs 2 --json"]);
}

#[test]
fn a_run_that_mostly_waited_gets_a_warning() {
    const WARNING: &str = "The run took over twice as long as all its work";
    let folder = Folder::new();
    folder.write("late", folder.read("timings").replace(r#""start": 6.5"#, r#""start": 30.5"#));
    assert_contains(&folder.run("sim late", 0), &[WARNING]);
    assert!(!folder.run("sim timings", 0).contains(WARNING));
}

#[test]
fn a_build_is_pipelined_on_its_metadata() {
    let folder = Folder::new();
    let answer = folder.json("timings --machine ideal --what-if parser=5x");
    assert_eq!((&answer["work_s"], &answer["measured_s"]), (&11.0.into(), &8.0.into()));
    assert_eq!(column(&answer, "procs")[..4], [1.0, 2.0, 3.0, 4.0]);
    assert_eq!(column(&answer, "time_s")[..3], [11.0, 8.0, 8.0]);
    assert_eq!(answer["critical_path"][0]["site"], "parser v0.2.0");
    assert_eq!(answer["what_if"][0]["time_s"][1], 4.0);
    folder.assert_reports(
        "sim/build",
        &["sim timings --machine ideal --procs 1,2,4 --what-if parser=5x"],
    );
}

#[test]
fn a_machine_file_is_read_in_any_order_and_printed_back() {
    let folder = Folder::new();
    folder.write(
        "slow",
        "\u{feff}gunblocktime = 7\r\n\r\nlatency = 4_000 # far\r\nbase = 'gransim'\r\n",
    );
    let printed = folder.run("sim --print-machine --machine slow --set fair=true", 0);
    assert_snapshot("sim/machine", &printed);
    folder.write("printed", &printed);
    assert_eq!(folder.run("sim --print-machine --machine printed", 0), printed);
}

#[test]
fn the_gr_profile_has_gransims_layout() {
    let folder = Folder::new();
    let graph = r#"{"tasks": [
        {"name": "main", "steps": [{"work": "500ns"}, {"spark": "a"}, {"work": "3.5us"}, {"join": "a"}]},
        {"name": "a", "steps": [{"work": "6.4us", "allocations": 2, "bytes": 768}]}]}"#;
    folder.write("demo", graph);
    let command = "sim demo --machine gransim --procs 2 --gr out";
    folder.assert_reports("sim/stats", &[&format!("{command} --gr-sparks --gr-heap --stats")]);
    let undated = |text: &str| {
        text.lines().filter(|it| !it.starts_with("Start time: ")).collect::<Vec<_>>().join("\n")
    };
    assert_eq!(undated(&folder.read("out")), undated(include_str!("demo.gr")));
    folder.run(&format!("{command} --gr-events end"), 0);
    let events = folder
        .read("out")
        .lines()
        .filter(|it| it.starts_with("PE "))
        .map(|it| it.contains("END"))
        .collect::<Vec<_>>();
    assert_eq!(events, [true, true]);
    folder.run("sim demo --procs 0 --gr out", 0);
    assert_contains(&folder.read("out"), &["GrAnSim-Light\nPEs infinite", "Latency 0 "]);
}

#[test]
fn the_simulated_run_is_a_trace_that_exports() {
    let folder = Folder::new();
    folder.run("sim sort --machine ideal --procs 2 --trace run", 0);
    folder.assert_reports("sim/replay", &["replay run"]);
    folder.run("export run --to perfetto -o perfetto", 0);
    assert_contains(&folder.read("perfetto"), &["processor 0", "processor 1", "sort"]);
    assert_contains(&folder.run("sim run", 1), &["holds no task graph", "costscope tasks"]);
}

#[test]
fn names_stay_text_in_the_charts() {
    let folder = Folder::new();
    folder.write("<b>", SORT.replace("\"sort\"", r#""<script>&\u0007""#));
    folder.run("sim <b> --procs 1,2 --svg charts", 0);
    for name in ["speedup", "activity", "processors", "threads", "granularity"] {
        let svg = folder.read(&format!("charts/{name}.svg"));
        assert_contains(&svg, &["&lt;b&gt;", "#", "</svg>"]);
        assert!(
            !["<b>", "<script", "\u{7}", "NaN", "inf"].iter().any(|it| svg.contains(it)),
            "{svg}"
        );
    }
    assert_contains(&folder.read("charts/threads.svg"), &["&lt;script&gt;&amp;"]);
    assert_contains(&folder.read("charts/activity.svg"), &["average parallelism 1.7"]);
}

#[test]
fn a_graph_reads_the_same_as_windows_saves_it() {
    let folder = Folder::new();
    folder.write("saved", format!("\u{feff}\r\n{}\r\n", SORT.replace('\n', "\r\n")));
    assert_eq!(folder.json("saved"), folder.json("sort"));
    folder.write(
        "wide",
        SORT.encode_utf16()
            .fold(vec![0xff, 0xfe], |all, it| [all, it.to_le_bytes().into()].concat()),
    );
    assert_contains(&folder.run("sim wide", 1), &["UTF-8"]);
}

#[test]
fn a_bad_graph_is_refused_with_its_place() {
    let cases = [
        (r#""work": "40ms""#, r#""wrok": "40ms""#),
        (r#""40ms""#, "-1"),
        (r#""40ms""#, r#""1,5ms""#),
        (r#""40ms""#, r#""1s", "sleep": 1"#),
        (r#""40ms""#, r#""1s", "priority": 1"#),
        (r#"{"join": "left"}"#, r#"{"join": "lfet"}"#),
        (r#""name": "right""#, r#""name": "left""#),
        (r#"{"work": "40ms"}"#, r#"{"join": "main"}"#),
    ];
    let folder = Folder::new();
    let messages = cases.map(|(good, bad)| {
        folder.write("bad", SORT.replace(good, bad));
        format!("With {bad} for {good}:\n{}", transcript(folder.0.path(), 1, &["sim bad"]))
    });
    assert_snapshot("sim/bad_graphs", &messages.join("\n"));
    fs::File::options()
        .append(true)
        .open(folder.0.path().join("bad"))
        .unwrap()
        .set_len(1 << 30)
        .unwrap();
    assert_contains(&folder.run("sim bad", 1), &["limit of 256 MiB"]);
}

#[test]
fn a_bad_request_is_refused_with_the_remedy() {
    let folder = Folder::new();
    folder.write("typo", "latency = 1\nlatncy = 2\n");
    folder.write("negative", "\n\nmpacktime = -2\n");
    folder.write("comma", "clock_ghz = 2,6\n");
    folder.write("thousand", "latency = 1.000\n");
    folder.assert_refusals(
        "sim/refusals",
        1,
        &[
            "sim sort --machine typo",
            "sim sort --machine negative",
            "sim sort --machine comma",
            "sim sort --machine thousand",
            "sim sort --machine cray",
            "sim sort --what-if srot=2x",
            "sim sort --gr sort",
            "sim sort --gr out --trace ./out",
            "sim sort --gr no/folder",
            "sim typo",
            "report sort",
            "heap timings",
        ],
    );
    folder.assert_refusals(
        "sim/usage_errors",
        2,
        &[
            "sim sort --set latency=-1",
            "sim sort --set clock_ghz=2,6",
            "sim sort --set latency",
            "sim sort --procs 1000000",
            "sim sort --what-if sort=0x",
            "sim sort --debug nonsense",
        ],
    );
}
