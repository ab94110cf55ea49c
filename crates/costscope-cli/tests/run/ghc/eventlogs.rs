//! Eventlogs: real ones, and small ones whose figures can be checked by hand.

use super::log::{Log, figures, of_thread, stops};
use crate::support::json::{by_stack, censuses, list, sample};
use crate::support::{Sandbox, assert_contains};
use serde_json::json;

/// Thread 1 works for 10 ms, starts thread 2, and works for 20 more. It waits on an MVar until thread 2
/// has worked for 60 ms on the other capability, and ends with 10 ms. One collection takes 3 ms.
fn two_threads() -> Log {
    let second = [
        of_thread(1, 10, 2),
        of_thread(8, 70, 1),
        stops(70, 2, 5),
        (9, 81, vec![]),
        (22, 84, vec![]),
        (10, 99, vec![]),
    ];
    let first = [
        of_thread(0, 0, 1),
        of_thread(1, 0, 1),
        of_thread(0, 10, 2),
        (900, 11, b"from a newer runtime".into()),
        stops(30, 1, 7),
        of_thread(1, 70, 1),
        stops(80, 1, 5),
        (9, 82, vec![]),
        figures(86, 1),
        (10, 85, vec![]),
    ];
    let global = [
        (30, 0, b"\0\0\0\0./app\0a b\0+RTS\0-l\0".into()),
        (31, 0, b"\0\0\0\0TOKEN=hush-hush\0".into()),
    ];
    Log::default().block(1, &second).block(0, &first).block(0xffff, &global)
}

#[test]
fn threads_and_collections_add_up_across_blocks() {
    let sandbox = Sandbox::new();
    let report = sandbox.json(&["report", sandbox.write("log", two_threads().bytes())]);
    let log = &report["eventlog"];
    assert_eq!((&report["command"], &report["partial"]), (&json!(["./app", "a b"]), &json!(false)));
    let old = json!({"generation": 1, "collections": 1, "parallel": 1, "pause_s": 0.003, "longest_s": 0.003, "copied_bytes": 4096});
    assert_eq!(log["generations"], json!([old]));
    assert_eq!(
        log["threads"],
        json!([{"id": 2, "label": "", "running_s": 0.06}, {"id": 1, "label": "", "running_s": 0.04}])
    );
    assert_eq!(log["capabilities"][1]["gc_s"], 0.003, "a helper logs its end late");
    assert_eq!(log["stops"], json!({"MVar": 1, "finished": 2}));
    sandbox.assert_reports("ghc/eventlog_threads", &["report log"]);
}

#[test]
fn wake_ups_make_an_approximate_graph() {
    let sandbox = Sandbox::new();
    let file = sandbox.write("log", two_threads().bytes());
    let answer = sandbox.json(&["sim", file, "--machine=ideal", "--procs=1,2"]);
    let seconds = [&answer["work_s"], &answer["span_s"], &answer["runs"][1]["time_s"]];
    assert_eq!(seconds.map(|it| (it.as_f64().unwrap() * 1e3).round()), [100.0, 80.0, 80.0]);
    Sandbox::with_samples()
        .assert_reports("ghc/eventlog_sim", &["sim pipe-N2-l.eventlog --procs 1,2,4"]);
    assert_contains(&sandbox.refusal(&["sim", &sample("leak-hc-l.eventlog")]), &["+RTS -ls"]);
}

#[test]
fn the_environment_reaches_no_output() {
    let sandbox = Sandbox::new();
    let file = sandbox.write("log", two_threads().bytes());
    let profile = costscope_formats::input::open(
        &sandbox.path(file),
        costscope_formats::input::Purpose::Simulation,
    );
    // Every output is made from the profile.
    let all = format!("{:?}", profile.unwrap());
    assert!(all.contains("./app") && !all.contains("hush") && !all.contains("TOKEN"));
}

#[test]
fn info_tables_get_their_provenance_even_if_it_comes_last() {
    let band = |label: &str, bytes: u64| {
        (164, 5, [&[0][..], &bytes.to_be_bytes(), label.as_bytes(), &[0]].concat())
    };
    let table = [&0x409f78u64.to_be_bytes()[..], b"sat_info\x0021\0[Int]\0go\0Main\0T.hs:5:1-30\0"]
        .concat();
    let events = [
        (162, 5, vec![0; 8]),
        band("0x409f78", 48),
        band("0x1", 16),
        (165, 5, vec![0; 8]),
        (169, 6, table),
    ];
    let sandbox = Sandbox::new();
    let heap = sandbox
        .json(&["heap", sandbox.write("log", Log::default().block(0xffff, &events).bytes())]);
    assert_eq!(
        json!(censuses(&heap)),
        json!([{"sat_info :: [Int] in Main.go at T.hs:5:1-30": 48, "0x1": 16}])
    );
    assert_contains(&heap["notes"].to_string(), &["without -finfo-table-map"]);
}

#[test]
fn an_info_table_is_read_whatever_length_it_declares() {
    let sandbox = Sandbox::new();
    // The type's length, the bytes of a later GHC's fields, and by how much the declared length is too long.
    for (type_len, added, excess) in [(3, 0, 1), (65_530, 0, 0), (65_530, 0, 1), (3, 4, 0)] {
        let of_type = "T".repeat(type_len);
        let strings = format!("go_info\x0021\0{of_type}\0go\0Main\0T.hs:5:1\0");
        let table = [&1u64.to_be_bytes()[..], strings.as_bytes(), &vec![7; added]].concat();
        let band = [&[0][..], &48u64.to_be_bytes(), b"0x1\0"].concat();
        let census = [(162, 5, vec![0; 8]), (164, 5, band), (165, 5, vec![0; 8])];
        let table = [(169, 1, table)];
        // The first table comes before another event, and the second before the end of the file.
        let mut bytes =
            Log::default().block(0xffff, &[&table[..], &census, &table].concat()).bytes();
        let places = bytes.windows(7).enumerate().filter(|it| it.1 == b"go_info");
        for at in places.map(|it| it.0).collect::<Vec<_>>() {
            bytes[at - 9] += excess;
        }
        let heap = sandbox.json(&["heap", sandbox.write("log", bytes)]);
        let label = format!("go_info :: {of_type} in Main.go at T.hs:5:1");
        assert!(json!(censuses(&heap)) == json!([{label: 48}]), "{type_len} {added} {excess}");
        assert_eq!(heap["partial"], false, "{type_len} {added} {excess}");
    }
}

#[test]
fn the_earliest_texts_are_kept_and_the_rest_get_a_caveat() {
    let texts = |times: std::ops::Range<u64>| -> Vec<_> {
        times.flat_map(|ms| [19, 58].map(|id| (id, ms, ms.to_string().into()))).collect()
    };
    let rest = [(19, 0, vec![b'x'; 1001]), (210, 0, vec![])];
    let log = Log::default().block(0, &texts(100..25_000)).block(1, &texts(1..100)).block(2, &rest);
    let sandbox = Sandbox::new();
    let report =
        sandbox.json(&["report", sandbox.write("log", log.block(1024, &[(9, 0, vec![])]).bytes())]);
    let (marks, messages) = (list(&report["marks"]), list(&report["eventlog"]["messages"]));
    assert_eq!((marks.len(), messages.len()), (10_000, 1000));
    assert_eq!(
        [&marks[0], &marks[9999], &messages[999]].map(|it| &it["text"]),
        ["1", "10000", "999"]
    );
    assert_contains(
        &report["caveats"].to_string(),
        &[
            "first 10,000 of the file's 24,999 markers",
            "first 1,000 of the file's 25,000 messages",
            "messages are cut at 1,000 bytes",
            "capabilities past the first 1,024",
            "ticky counters are not read",
        ],
    );
}

#[test]
fn time_samples_give_the_ticks_of_the_same_runs_report() {
    let sandbox = Sandbox::new();
    let [log, report] = ["eventlog", "prof"]
        .map(|it| sandbox.json(&["report", &sample(&format!("nfib-p-l.{it}"))]));
    assert_eq!(by_stack(&log, "/individual/ticks"), by_stack(&report, "/individual/ticks"));
    assert_eq!((&log["total"]["ticks"], &log["total"]["bytes"]), (&json!(818), &json!(null)));
    Sandbox::with_samples()
        .assert_reports("ghc/eventlog_ticks", &["report nfib-p-l.eventlog --all"]);
}

#[test]
fn the_report_sums_up_collections_and_sparks() {
    Sandbox::with_samples()
        .assert_reports("ghc/eventlog_sparks", &["report sparks-N2-lf.eventlog"]);
}

#[test]
fn a_cut_or_damaged_log_gives_what_it_has() {
    let (sandbox, file) = (Sandbox::new(), sample("leak-hc-l.eventlog"));
    let (bytes, whole) = (std::fs::read(&file).unwrap(), censuses(&sandbox.json(&["heap", &file])));
    let cut = sandbox.json(&["heap", sandbox.write("cut", &bytes[..bytes.len() - 300])]);
    let found = censuses(&cut);
    assert!(
        cut["partial"] == true
            && (1..whole.len()).contains(&found.len())
            && whole.starts_with(&found)
    );

    sandbox.output_of(&["gzip", "-k", "cut"]);
    let packed = std::fs::read(sandbox.path("cut.gz")).unwrap();
    assert_eq!(
        sandbox.json(&["report", sandbox.write("cut.gz", &packed[..packed.len() - 50])])["partial"],
        true
    );

    let mut damaged = two_threads().bytes();
    damaged.splice(damaged.len() - 2.., *b"garbage");
    let report = sandbox.json(&["report", sandbox.write("damaged", damaged)]);
    assert_contains(&report["notes"].to_string(), &["damaged at byte"]);
    assert_eq!(list(&report["eventlog"]["threads"]).len(), 2);
    assert_contains(&sandbox.text(&["report", "damaged"]), &["idle or not logged"]);
    assert_contains(
        &sandbox.refusal(&["report", sandbox.write("stub", &bytes[..500])]),
        &["inside its header"],
    );
}
