//! Who holds the memory, in programs where one function allocates all of it.

use crate::support::{RECORDING, Recording, Sandbox, assert_contains, bands};
use costscope_model::Breakdown;

const AT_EXIT: [&str; 3] = ["--retainers", "-i", "off"];

fn record(source: &str, flags: &[&str], options: &[&str]) -> (Sandbox, Recording) {
    let sandbox = Sandbox::new();
    let name = source.rsplit('/').next().and_then(|it| it.split('.').next()).unwrap();
    let recording =
        sandbox.profile(&[&AT_EXIT, options].concat(), &[&sandbox.build_as(name, source, flags)]);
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
        ("holders::stuck (async)", 1),
    ] {
        assert_eq!(types.get(name).map(|live| live.blocks), Some(blocks), "{name} in {types:?}");
    }
    let holdings = bands::holdings(&recording, "make");
    for holding in [
        "static holders::CACHE[*] .body: Vec<u8>, 92160 B in 90",
        "static holders::HALVES .left.0[*]: Vec<u8>, 10240 B in 1",
        "static holders::TREE .children[*] .payload: Vec<u8>, 20480 B in 10",
        "static holders::SHAPES[*] .Full.0: Vec<u8>, 9216 B in 1",
        "static holders::FUTURES[*] {stuck} .local: Vec<u8>, 12288 B in 1",
        "static holders::LINKED[*]: Vec<u8>, 20480 B in 3",
    ] {
        assert!(holdings.iter().any(|it| it == holding), "{holding} in {holdings:#?}");
    }
    let guesses: Vec<_> = holdings.iter().filter(|it| it.contains("(guess)")).collect();
    assert!(matches!(guesses[..], [integer] if integer.ends_with("4096 B in 1")), "{guesses:?}");
    assert_contains(
        &sandbox.why(&["--all"]).stdout,
        &[
            "static holders::HALVES retains 24.0 KiB in 3 blocks",
            "shared by static holders::FIRST, static holders::SECOND",
            "300.0 KiB  Vec<u8>, 2 blocks, allocated in holders::make (holders.rs:21)/holders::cycle/holders::main",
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
    let why = sandbox.why(&[]);
    assert_contains(&why.stdout, &["  0.0% typed", "?: untyped (guess), 102.3 KiB in 200 blocks"]);
    assert_contains(&why.stderr, &["build with debug info"]);

    let stripped =
        bands::last(&record("holders.c", &["-s"], &[]).1, Breakdown::Retainer, &Default::default());
    // 281 KiB of payloads, and the nodes.
    assert!((281..291).contains(&(stripped["static [holders]"].bytes >> 10)), "{stripped:?}");
}

#[test]
fn futures_have_their_locals_however_they_are_nested_or_pinned() {
    for flags in
        [["-Copt-level=0", "-Csymbol-mangling-version=v0"], ["-Copt-level=3", "-Cdebuginfo=2"]]
    {
        let (sandbox, recording) = record("holders/futures.rs", &flags, &[]);
        let holdings = bands::holdings(&recording, "make");
        let ends = [
            " {serve} .requests[*]: Vec<u8>, 5000 B in 2",
            "(nested) {both} .kept: Vec<u8>, 9000 B in 9",
        ];
        assert!(
            holdings.len() == 2
                && ends.iter().all(|end| holdings.iter().any(|it| it.ends_with(end))),
            "{holdings:#?}"
        );
        let why = sandbox.why(&[]).stdout;
        assert!(why.lines().all(|line| line.len() < 300), "{why}");
    }
}

/// The lines under the first root, without what follows their types.
fn outline(why: &str) -> Vec<&str> {
    let lines =
        why.split("\n\n").nth(1).unwrap().lines().skip(1).filter(|it| !it.contains("shared by"));
    lines.map(|line| line.split([':', ',']).next().unwrap().trim_start()).collect()
}

#[test]
fn why_is_a_tree_with_a_total_for_each_field_and_any_branch_can_be_opened() {
    let (sandbox, _) = record("holders/service.rs", &[], &[]);
    let why = sandbox.why(&[]).stdout;
    assert_contains(&why, &["\nstack service::main (app) shares 5.6 MiB"]);
    assert_eq!(
        outline(&why),
        [
            "5.6 MiB  Arc<service",
            "3.8 MiB    .caches",
            "2.5 MiB      .pages[*]",
            "1.3 MiB      .images[*]",
            "1.9 MiB    .queue[*]",
        ]
    );
    for path in ["stack service::main (app) .notes", ".notes[*]"] {
        assert_eq!(outline(&sandbox.why(&[path]).stdout), ["7.8 KiB  .notes[*]", "6.2 KiB    [*]"]);
    }
    assert_eq!(sandbox.costscope(&["why", RECORDING, ".note"]).status, 1);

    let folded = sandbox.export("folded", &["--by", "retainer"]);
    let pages = "stack service::main (app);Arc<service::App>;.caches;.pages;HashMap<u64, Vec<u8>>;[*];Vec<u8> 2621440\n";
    assert_contains(&folded, &[pages]);
    let json: serde_json::Value = serde_json::from_str(&sandbox.why(&["--json"]).stdout).unwrap();
    let bytes = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
    let roots = json["tree"].as_array().unwrap().iter().filter(|it| it["parent"].is_null());
    let sums = [
        folded.lines().map(bytes).sum(),
        roots.map(|it| it["bytes"].as_u64().unwrap()).sum::<u64>(),
    ];
    assert_eq!(sums.map(Some), [json["census"]["bytes"].as_u64(); 2]);
}

#[test]
fn with_only_lines_each_holder_has_its_root_and_the_line_and_type_of_its_allocation() {
    let (sandbox, recording) = record("holders/service.rs", &["-Cdebuginfo=line-tables-only"], &[]);
    let sets = bands::last(&recording, Breakdown::Retainer, &Default::default());
    assert!(!sets.contains_key("MANY"), "{sets:?}");
    let why = sandbox.why(&["--width", "0"]);
    assert_contains(
        &why.stdout,
        &[
            "static service::LOG retains 641.5 KiB",
            "Vec<u8> (guess), 640.0 KiB in 64 blocks, allocated in service::fill (service.rs:32)",
            "Vec<u8> (guess), 2.5 MiB in 64 blocks, allocated in service::fill (service.rs:28)",
            // Eleven threads share the rest, and any of them may be guessed.
            "stack service::",
        ],
    );
    assert_contains(&why.stderr, &["The debug info of service has lines but no types"]);
}

#[test]
fn a_program_with_types_is_not_told_to_build_with_them() {
    let why = record("holders.c", &[], &[]).0.why(&["--json"]).stdout;
    assert!(why.contains(r#""certain":false"#) && !why.contains("debug info"), "{why}");
}
