//! `why` on real programs that are filled with known data.

#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]

use costscope_workloads::holders::{Holdings, PROGRAMS, Row, Subject};
use costscope_workloads::{self as workloads, output_of};
use std::process::Command;

/// The holders of a program of [`PROGRAMS`], after the checks that hold for all. `inspect` must agree with them.
fn checked(name: &str) -> Holdings {
    let directory = tempfile::tempdir().unwrap();
    let known = PROGRAMS.iter().find(|it| it.name == name).unwrap();
    let subject: Subject = (known.build)(directory.path()).unwrap();
    let holdings = subject.holdings(&workloads::workspace_program("costscope").unwrap()).unwrap();
    assert!(holdings.share(|it| known.is_expected(it)) > 0.9, "{}", holdings.text);
    // valgrind takes a pointer in a dead slot for a live one, so a program prints what it leaks that way.
    let hidden = holdings.output.lines().find_map(|line| line.strip_prefix("UNREACHABLE\t"));
    assert_eq!(
        holdings.bytes(|it| it.retainer_set == "UNREACHABLE"),
        subject.lost_by_valgrind().unwrap() + 1024 * hidden.map_or(0, |kib| kib.parse().unwrap())
    );
    let blocks = |it: &Holdings| it.rows.iter().map(|row| row.blocks).sum::<u64>();
    let leaked = |it: &Holdings| {
        it.rows
            .iter()
            .filter(|row| row.retainer_set == "UNREACHABLE")
            .map(|row| row.blocks)
            .sum::<u64>()
    };
    for found in subject.inspections(&workloads::workspace_program("costscope").unwrap()).unwrap() {
        // Random seeds and the environment make two runs differ a little.
        assert!(
            blocks(&found).abs_diff(blocks(&holdings)) <= blocks(&holdings) / 2000,
            "{}",
            found.text
        );
        assert!(found.share(|it| known.is_expected(it)) > 0.9, "{}", found.text);
        assert_eq!(leaked(&found), leaked(&holdings), "{}", found.text);
    }
    holdings
}

/// Every certain holding of a type lies on one of these paths, and together they have this many blocks.
#[track_caller]
fn assert_type(holdings: &Holdings, name: &str, ends: &[&str], blocks: std::ops::Range<u64>) {
    let rows = holdings.rows.iter().filter(|it| it.r#type == name);
    let is_right = |path: &str| ends.iter().any(|end| path.ends_with(end));
    let wrong: Vec<_> = rows.clone().filter(|it| it.certain && !is_right(it.path())).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
    let count = rows.map(|it| it.blocks).sum();
    assert!(blocks.contains(&count), "{count} of {name}:\n{}", holdings.text);
}

#[test]
#[ignore = "builds SQLite, and needs valgrind"]
fn sqlite_has_its_pages_in_the_cache_and_its_records_in_the_sorter() {
    let holdings = checked("SQLite");
    let pages = holdings.output.trim().parse::<u64>().unwrap() / 4096;
    assert_type(&holdings, "PgHdr1", &[".apHash[*]", ".pFree"], pages - 20..pages + 2);
    assert_type(&holdings, "SorterRecord", &[], 200_000..200_001);
    assert_type(&holdings, "sqlite3_mutex", &["mutex"], 0..4);
}

#[test]
#[ignore = "builds Redis from Debian's source, and needs valgrind"]
fn redis_has_each_kind_of_value_under_its_keys() {
    let holdings = checked("Redis");
    assert_type(&holdings, "zskiplistNode", &[], 20_004..20_005);
    assert_type(&holdings, "quicklist", &[], 10..11);
    let in_keys = |name: &'static str, end: &'static str| {
        let is_wanted = move |it: &&Row| {
            it.r#type == name
                && it.path().starts_with("static server .db[*]")
                && it.path().ends_with(end)
        };
        holdings.rows.iter().filter(is_wanted).map(|it| it.blocks).sum::<u64>()
    };
    let entries =
        [".dict .ht_table[*][*]", ".expires .ht_table[*][*]"].map(|end| in_keys("dictEntry", end));
    // The sorted sets have tables of their own, by the same name.
    assert_eq!(entries, [100_039 + 20_000, 10_000], "{}", holdings.text);
    assert_eq!(in_keys("redisObject", ".v.val ?"), 100_039);
}

#[test]
#[ignore = "builds Lua, and needs valgrind"]
fn luas_tables_hold_their_strings_and_closures() {
    let holdings = checked("Lua");
    assert!(holdings.share(|it| it.certain) > 0.99, "{}", holdings.text);
    assert_eq!(
        holdings.bytes(|it| it.path().contains(".allgc") || it.path().contains(".strt[")),
        0
    );
    assert_type(&holdings, "LClosure", &["[*]", ".stack"], 20_001..20_002);
    assert_type(&holdings, "UpVal", &[".upvals[*]"], 20_001..20_002);
}

#[test]
#[ignore = "builds tokio and other crates with debug info, and needs valgrind"]
fn each_container_of_a_tokio_service_has_just_what_was_put_there() {
    let holdings = checked("tokio service");
    let places = holdings.output.lines().filter_map(|line| line.split_once('\t'));
    for (place, kib) in places.filter(|it| it.0 != "UNREACHABLE") {
        let is_there = |it: &Row| it.path().contains(place) || it.retainer_set == place;
        let is_payload =
            |it: &Row| it.bytes / it.blocks >= 1024 && it.bytes / it.blocks % 1024 <= 16;
        let found = holdings.rows.iter().filter(|it| is_there(it) && is_payload(it) && it.certain);
        let payloads = found.filter(|it| it.blocks > 8 || it.r#type == "String");
        let found: u64 = payloads.map(|it| it.bytes / it.blocks / 1024 * it.blocks).sum();
        assert_eq!(found.to_string(), kib, "{place}:\n{}", holdings.text);
    }
    let slices = holdings.rows.iter().filter(|it| it.path().contains(".slices[*]"));
    assert_eq!(slices.filter_map(|it| it.spare_bytes).sum::<u64>(), 256 * (6 * 1024 - 100));
    assert!(holdings.text.contains("\nstack shop::main "), "{}", holdings.text);
    assert_eq!(
        holdings.bytes(|it| it.path().contains(".app") && !it.path().contains("{main} .app")),
        0
    );
}

#[test]
#[ignore = "builds tokio with debug info"]
fn the_cache_and_the_stuck_tasks_of_the_tutorial_are_named() {
    let directory = tempfile::tempdir().unwrap();
    let costscope = || {
        let mut command = Command::new(workloads::workspace_program("costscope").unwrap());
        command.current_dir(&directory);
        command
    };
    let service = workloads::cache_service().unwrap();
    output_of(costscope().args(["run", "--retainers", "-o", "out", "--"]).arg(service)).unwrap();
    let why = output_of(costscope().args(["why", "out", "--census", "last"])).unwrap();
    let holders: Vec<_> = why.split("\n\n").skip(1).collect();
    assert!(holders[0].starts_with("static cache_service::CACHE retains 80.0 MiB"), "{why}");
    let bodies =
        ".body: Vec<u8>, 78.1 MiB in 20,000 blocks, allocated in cache_service::parse_body";
    assert!(holders[0].contains(bodies), "{why}");
    assert!(holders[1].starts_with("tasks of tokio retains 8."), "{why}");
    assert!(holders[1].contains("{audit} .record: Vec<u8>"), "{why}");
    assert!(why.contains("100.0% typed") && !why.contains("UNREACHABLE"), "{why}");
}
