//! Other people's files, from GHC 7 on, and what ghc-events prints for the eventlogs among them.

use crate::support::Sandbox;
use crate::support::json::{censuses, list, prof_rows};
use serde_json::Value;
use std::path::Path;

fn shared(path: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../../shared")
        .join(path)
        .to_str()
        .unwrap()
        .into()
}

fn files(ends: &[&str]) -> Vec<String> {
    let found = Sandbox::new().output_of(&["find", "-L", &shared("corpus/ghc"), "-type", "f"]);
    let files: Vec<_> = found
        .lines()
        .filter(|it| ends.iter().any(|end| it.ends_with(end)))
        .map(String::from)
        .collect();
    assert!(files.len() > 10, "{files:?}");
    files
}

#[test]
#[ignore = "needs ../shared/corpus"]
fn every_file_opens_and_only_the_cut_one_is_partial() {
    let sandbox = Sandbox::new();
    for file in files(&[".prof", ".sample", ".json", ".hp", ".gz", ".eventlog"]) {
        sandbox.text(&["report", &file]);
        assert_eq!(
            sandbox.json(&["report", &file])["partial"],
            file.contains("testlog-part"),
            "{file}"
        );
    }
}

#[test]
#[ignore = "needs ../shared/corpus"]
fn every_report_keeps_its_rows_figures() {
    let sandbox = Sandbox::new();
    for file in files(&[".prof", ".sample"]) {
        let original = std::fs::read_to_string(&file).unwrap();
        let Some(heading) = original.lines().find(|line| line.contains(" entries ")) else {
            continue;
        };
        let detail = if original.contains("+RTS -pa") { "--all" } else { "-P" };
        let options = if heading.contains("ticks") { &[detail][..] } else { &[] };
        let written = sandbox.text(&[&["export", &file, "--to=ghc-prof"], options].concat());
        // Older reports have another order, and no column of sources.
        let [original, written] = [&original, &written].map(|text| {
            let rows =
                prof_rows(text).into_iter().skip_while(|row| !row.contains(&"entries")).skip(1);
            let numbers = if heading.contains("ticks") { 7 } else { 5 };
            let mut rows: Vec<_> =
                rows.map(|row| format!("{} {:?}", row[0], &row[row.len() - numbers..])).collect();
            rows.sort();
            rows
        });
        assert_eq!(original, written, "{file}");
    }
}

/// Each event's nanoseconds and text.
fn events(reference: &str) -> Vec<(u64, &str)> {
    let event = |line| {
        let (time, text) = str::split_once(line, ": ")?;
        let text =
            text.split_once(": ").filter(|it| it.0.starts_with("cap ")).map_or(text, |it| it.1);
        Some((time.parse().ok()?, text))
    };
    reference
        .lines()
        .skip_while(|line| !line.starts_with("Events:"))
        .filter_map(event)
        .filter(|it| !it.1.starts_with("event block"))
        .collect()
}

fn number_before(text: &str, word: &str) -> u64 {
    text.split_once(word)
        .unwrap()
        .0
        .split_whitespace()
        .next_back()
        .unwrap()
        .trim_end_matches(',')
        .parse()
        .unwrap()
}

fn nanoseconds(rows: &Value, field: &str) -> u64 {
    list(rows).iter().map(|row| (row[field].as_f64().unwrap() * 1e9).round() as u64).sum()
}

#[test]
#[ignore = "needs ../shared/corpus"]
fn events_agree_with_the_reference_dumps() {
    let sandbox = Sandbox::new();
    for file in files(&[".reference"]) {
        let reference = String::from_utf8_lossy(&std::fs::read(&file).unwrap()).into_owned();
        let (events, file) = (events(&reference), file.trim_end_matches(".reference"));
        let report = sandbox.json(&["report", file, "--all"]);
        let log = &report["eventlog"];
        let starting =
            |start: &'static str| events.iter().filter(move |it| it.1.starts_with(start));
        let sum = |rows: &Value, field: &str| {
            list(rows).iter().map(|row| row[field].as_u64().unwrap_or(0)).sum::<u64>()
        };
        let between = |start: &'static str, end: &'static str| {
            starting(end).map(|it| it.0).sum::<u64>() - starting(start).map(|it| it.0).sum::<u64>()
        };

        assert_eq!(sum(&log["events"], "count"), events.len() as u64, "{file}");
        assert_eq!(log["threads_created"], starting("creating thread").count(), "{file}");
        assert_eq!(
            nanoseconds(&log["capabilities"], "running_s"),
            between("running thread", "stopping thread"),
            "{file}"
        );
        if list(&log["capabilities"]).len() == 1 {
            assert_eq!(
                nanoseconds(&log["generations"], "pause_s"),
                between("starting GC", "finished GC"),
                "{file}"
            );
        }
        let collections = starting("GC stats").count().max(starting("requesting").count());
        assert_eq!(sum(&log["generations"], "collections"), collections as u64, "{file}");
        let copied = starting("GC stats").map(|it| number_before(it.1, " bytes copied"));
        assert_eq!(sum(&log["generations"], "copied_bytes"), copied.sum::<u64>(), "{file}");
        for (field, start) in [("live", "live data"), ("heap_size", "size of heap")] {
            let series = list(&log[field]).iter().map(|it| it["bytes"].as_u64().unwrap());
            assert!(series.eq(starting(start).map(|it| number_before(it.1, " bytes"))), "{file}");
        }
        let allocated = starting("allocated on heap").map(|it| number_before(it.1, " total bytes"));
        assert_eq!(log["allocated_bytes"], allocated.max().unwrap_or(0), "{file}");
        assert_eq!(
            report["total"]["ticks"].as_u64().unwrap_or(0),
            starting("cap no").count() as u64,
            "{file}"
        );
        for text in list(&log["messages"])
            .iter()
            .chain(list(&report["marks"]))
            .map(|it| it["text"].as_str().unwrap())
        {
            assert!(reference.contains(text), "{file}: {text}");
        }
        let bands: Vec<_> = starting("heap prof sample").collect();
        if !bands.is_empty() {
            let found = censuses(&sandbox.json(&["heap", file])).into_iter().flatten();
            let mut found: Vec<_> = found
                .map(|(label, bytes)| {
                    format!("heap prof sample 0, residency {bytes}, label {label}")
                })
                .collect();
            let mut bands: Vec<_> = bands.iter().map(|it| it.1).collect();
            found.sort();
            bands.sort();
            assert_eq!(found, bands, "{file}");
        }
    }
}

#[test]
#[ignore = "needs ../shared/corpus"]
fn no_time_is_longer_than_its_run() {
    let sandbox = Sandbox::new();
    for file in files(&[".eventlog"]) {
        let text = sandbox.text(&["report", &file]);
        let shares = text.split_whitespace().filter_map(|it| it.strip_suffix('%')?.parse().ok());
        assert!(shares.fold(0.0, f64::max) <= 100.0, "{file}: {text}");
    }
}

#[test]
#[ignore = "needs ../shared/corpus"]
fn a_parallel_runs_pauses_are_a_small_part_of_its_stops() {
    let file = shared("corpus/ghc/made-with-9.0.2/sparks-N2-l.eventlog");
    let log = &Sandbox::new().json(&["report", &file])["eventlog"];
    let waits = ["sync", "stopped"].map(|it| (log[it]["total_s"].as_f64().unwrap() * 1e9).round());
    // A separate script got these from all events, sorted by time.
    assert_eq!(nanoseconds(&log["generations"], "pause_s"), 12_963_283);
    assert_eq!(waits, [46_173_969.0, 48_671_453.0]);
}

#[test]
#[ignore = "needs ../shared/cases"]
fn info_tables_of_ghc_9_10_name_their_bands() {
    let heap = Sandbox::new().json(&["heap", &shared("cases/ghc/info-tables-9.10.3.eventlog")]);
    assert_eq!((&heap["partial"], &heap["by"]), (&false.into(), &"info-table".into()));
    let mut labels = censuses(&heap).into_iter().flatten().map(|(label, _)| label);
    assert!(labels.any(|it| it.contains(" in Main.") && it.contains("Leak.hs:")));
}
