//! Who holds the memory, in programs where one function allocates all of it.

use crate::support::{Recording, Sandbox, assert_contains, bands};
use costscope_model::Breakdown;

const AT_EXIT: [&str; 3] = ["--retainers", "-i", "off"];

fn record(source: &str, flags: &[&str], options: &[&str]) -> (Sandbox, Recording) {
    let sandbox = Sandbox::new();
    let recording =
        sandbox.profile(&[&AT_EXIT, options].concat(), &[&sandbox.build(source, flags)]);
    (sandbox, recording)
}

#[test]
fn every_band_is_right_in_c() {
    for level in ["-O0", "-O2"] {
        bands::assert_as_printed(&record("holders.c", &[level], &[]).1);
    }
}

#[test]
fn every_band_is_right_in_cpp() {
    for flags in [&["-O0"][..], &["-O2", "-std=c++20"]] {
        bands::assert_as_printed(&record("holders.cpp", flags, &[]).1);
    }
}

#[test]
fn every_band_is_right_however_dwarf_is_split() {
    for flags in
        [["-gsplit-dwarf", "-gdwarf-5"], ["-fdebug-types-section", "-gdwarf-4"], ["-gz", "-no-pie"]]
    {
        bands::assert_as_printed(&record("holders.cpp", &flags, &[]).1);
    }
}

#[test]
fn every_band_is_right_in_rust() {
    for level in ["-Copt-level=0", "-Copt-level=3"] {
        bands::assert_as_printed(&record("holders.rs", &[level], &[]).1);
    }
}

#[test]
fn locals_that_were_moved_from_hold_nothing() {
    for level in ["-Copt-level=0", "-Copt-level=3"] {
        bands::assert_as_printed(&record("moves.rs", &[level], &[]).1);
    }
}

#[test]
fn rust_blocks_have_their_types_and_why_has_their_paths() {
    let (sandbox, recording) = record("holders.rs", &[], &[]);
    let types = bands::last(&recording, Breakdown::Type, &Default::default());
    for (name, blocks) in [
        ("HashMap<u64, holders::Entry>", 1),
        ("Rc<holders::Ring>", 2),
        ("Box<str>", 1),
        ("VecDeque<Vec<u8>>", 1),
        ("Arc<Mutex<dyn holders::Store>>", 1),
        ("holders::stuck::{async_fn_env#0}", 1),
    ] {
        assert_eq!(types.get(name).map(|live| live.blocks), Some(blocks), "{name} in {types:?}");
    }
    assert_contains(
        &sandbox.costscope(&["why", crate::support::RECORDING, "--all"]).stdout,
        &[
            "static holders::CACHE[*] .body: Vec<u8>, 90.0 KiB in 90 blocks, allocated in holders::make",
            "static holders::HALVES retains 24.0 KiB in 3 blocks",
            "static holders::HALVES .left.0[*]: Vec<u8>, 10.0 KiB in 1 block",
            "static holders::TREE .children[*] .payload: Vec<u8>, 20.0 KiB in 10 blocks",
            "static holders::SHAPES[*] .Full.0: Vec<u8>, 9.0 KiB",
            "static holders::FUTURES[*] {stuck} .local: Vec<u8>, 12.0 KiB in 1 block",
            "static holders::FIRST, static holders::SECOND share 26.0 KiB in 2 blocks",
            "  Vec<u8>, 300.0 KiB in 2 blocks, allocated in holders::make/holders::cycle/holders::main",
        ],
    );
}

#[test]
fn cpp_blocks_have_their_dynamic_types() {
    let types =
        bands::last(&record("holders.cpp", &[], &[]).1, Breakdown::Type, &Default::default());
    for (name, blocks) in [
        ("Solid<int>", 1),
        ("Solid<char>", 1),
        ("Destructible[]", 1),
        ("std::map<std::string, Payload>", 13),
        ("std::unordered_map<int, std::vector<Payload>>", 71),
        ("std::shared_ptr<Ring>", 2),
        ("std::string", 15),
    ] {
        assert_eq!(types.get(name).map(|live| live.blocks), Some(blocks), "{name} in {types:?}");
    }
}

#[test]
fn a_chosen_type_splits_its_band_and_the_limit_decides_what_is_many() {
    let options = ["--retainer", "Left", "--retainer", "Entry", "--retainer", "Nothing", "-R", "9"];
    let recording = record("holders.rs", &[], &options).1;
    let payloads = bands::payloads(&recording);
    assert_eq!((payloads["type holders::Left"], payloads["static holders::HALVES"]), (10, 14));
    // CACHE, SORTED, OBJECTS, RAW, LOCKED_OBJECT and the local.
    assert_eq!(payloads["type holders::Entry"], 90 + 280 + 13 + 23 + 29 + 35);
    let crowd = payloads.iter().find(|(set, _)| set.contains("CROWD")).unwrap();
    assert_eq!((crowd.0.split(", ").count(), *crowd.1, payloads.get("MANY")), (9, 27, None));
    assert_contains(&recording.run.stderr, &["--retainer 'Nothing' matched no type"]);
    assert!(!recording.run.stderr.contains("'Left'"));

    assert_eq!(bands::payloads(&record("holders.c", &[], &["-R", "1"]).1)["MANY"], 19);
}

#[test]
fn without_debug_info_symbols_name_the_holders_and_the_report_says_how_to_get_more() {
    let (sandbox, recording) = record("holders.c", &["-g0"], &[]);
    let payloads = bands::payloads(&recording);
    for (holder, kib) in [
        ("static list", 100),
        ("static members", 12),
        ("static tagged", 17),
        ("static first, static second", 19),
        ("thread-local per_thread", 20),
        ("static guarded", 21),
        ("stack worker", 23),
        ("stack main", 24),
        ("UNREACHABLE", 306),
    ] {
        assert_eq!(payloads.get(holder), Some(&kib), "{holder} in {payloads:?}");
    }
    let why = sandbox.costscope(&["why", crate::support::RECORDING]);
    assert_contains(
        &why.stdout,
        &["0.0% typed", "static list ?: untyped, 102.3 KiB in 200 blocks"],
    );
    assert_contains(&why.stderr, &["build with debug info"]);

    let stripped =
        bands::last(&record("holders.c", &["-s"], &[]).1, Breakdown::Retainer, &Default::default());
    // 281 KiB of payloads, and the nodes.
    assert!((281..291).contains(&(stripped["static [holders]"].bytes >> 10)), "{stripped:?}");
}
