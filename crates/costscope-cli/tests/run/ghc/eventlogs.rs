//! Eventlogs: real ones, and small ones whose figures can be checked by hand.

use crate::support::json::{by_stack, censuses, list, sample};
use crate::support::{Sandbox, assert_contains};
use serde_json::json;
use std::collections::BTreeMap;

const VARIABLE: [u16; 7] = [19, 30, 31, 44, 164, 169, 900];

/// Declares each type with the size of its first payload.
#[derive(Default)]
struct Log {
    sizes: BTreeMap<u16, u16>,
    data: Vec<u8>,
}

type Event = (u16, u64, Vec<u8>);

impl Log {
    /// Times are in milliseconds.
    fn block(mut self, capability: u16, events: &[Event]) -> Self {
        let body: Vec<_> = events.iter().flat_map(|event| self.encode(event)).collect();
        let marker =
            [&(24 + body.len() as u32).to_be_bytes()[..], &[0; 8], &capability.to_be_bytes()];
        let marker = self.encode(&(18, 0, marker.concat()));
        self.data.extend([marker, body].concat());
        self
    }

    fn encode(&mut self, (id, ms, payload): &Event) -> Vec<u8> {
        let (len, is_variable) = (payload.len() as u16, VARIABLE.contains(id));
        self.sizes.entry(*id).or_insert(if is_variable { 0xffff } else { len });
        let len = &len.to_be_bytes()[..if is_variable { 2 } else { 0 }];
        [&id.to_be_bytes(), &(ms * 1_000_000).to_be_bytes()[..], len, payload].concat()
    }

    fn bytes(&self) -> Vec<u8> {
        let record = |(id, size): (&u16, &u16)| {
            [&b"etb\0"[..], &id.to_be_bytes(), &size.to_be_bytes(), b"\0\0\0\x01?\0\0\0\x02++ete\0"]
                .concat()
        };
        let types: Vec<_> = self.sizes.iter().flat_map(record).collect();
        [&b"hdrbhetb"[..], &types, b"hetehdredatb", &self.data, b"\xff\xff"].concat()
    }
}

fn of_thread(id: u16, ms: u64, thread: u32) -> Event {
    (id, ms, thread.to_be_bytes().into())
}

fn stops(ms: u64, thread: u32, status: u16) -> Event {
    (2, ms, [&thread.to_be_bytes()[..], &status.to_be_bytes(), &[0; 4]].concat())
}

/// Thread 1 works for 10 ms, starts thread 2, and works for 20 more. It waits on an MVar until thread 2
/// has worked for 60 ms on the other capability, and ends with 10 ms. One collection takes 3 ms.
fn two_threads() -> Log {
    let figures =
        [&[0; 4][..], &1u16.to_be_bytes(), &4096u64.to_be_bytes(), &[0; 16], &2u32.to_be_bytes()];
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
        (53, 86, figures.concat()),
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
    assert_contains(
        &sandbox.refusal(&["report", sandbox.write("stub", &bytes[..500])]),
        &["inside its header"],
    );
}
