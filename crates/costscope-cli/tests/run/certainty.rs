//! Which holdings are certain and which are guesses, and how surely a block has leaked.

use crate::support::{Recording, Sandbox, assert_contains, bands, source_path};
use std::sync::LazyLock;

const AT_EXIT: [&str; 3] = ["--retainers", "-i", "off"];

/// Builds of `holders/structures.c`, without and with optimisation. They outlive the sandbox.
static PROGRAMS: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
    let (sandbox, table) = (Sandbox::new(), source_path("holders/table.c"));
    ["-O0", "-O2"].map(|level| {
        sandbox.build_as("structures", "holders/structures.c", &[level, table.to_str().unwrap()]);
        std::fs::read(sandbox.path("structures")).unwrap()
    })
});

fn record(program: &[u8], scenario: &str, options: &[&str]) -> (Sandbox, Recording) {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("built"), program).unwrap();
    // A file that a thread of the tests has open for writing could not be run.
    sandbox.output_of(&["install", "built", "structures"]);
    let recording = sandbox.profile(&[&AT_EXIT, options].concat(), &["./structures", scenario]);
    assert_eq!(recording.run.status, 0);
    (sandbox, recording)
}

#[track_caller]
fn assert_holdings(scenario: &str, expected: &[&str]) -> (Sandbox, Recording) {
    let [_, optimised] = PROGRAMS.each_ref().map(|program| {
        let recorded = record(program, scenario, &[]);
        assert_eq!(bands::holdings(&recorded.1, scenario), expected);
        recorded
    });
    optimised
}

#[test]
fn a_record_of_the_same_size_nearby_types_no_block() {
    let (sandbox, _) =
        assert_holdings("text_beside_a_record", &["static names[*]: untyped, 1600 B in 100"]);
    assert_contains(&sandbox.why(&[]).stdout, &["  0.0% typed, 100.0% untyped;"]);
    assert_contains(&sandbox.why(&["--retainer", "UNREACHABLE"]).stdout, &["Nothing has leaked."]);
}

#[test]
fn a_block_keeps_its_type_behind_a_wrappers_header() {
    assert_holdings(
        "size_headers",
        &[
            "static database .pages[*] .data: char[], 2400 B in 100",
            "static database .pages[*]: page, 2400 B in 100",
            "static database .spare .data: char[], 24 B in 1",
            "static database .spare: page, 24 B in 1",
            "static database: database, 816 B in 1",
        ],
    );
}

#[test]
fn an_intrusive_list_or_tree_is_one_step_to_whole_objects() {
    assert_holdings(
        "intrusive",
        &[
            "static jobs .next .body: char[], 100000 B in 100",
            "static jobs .next: job, 6400 B in 100",
            "static tree .name: char[], 3100 B in 31",
            "static tree: timer, 992 B in 31",
        ],
    );
}

#[test]
fn a_doubly_linked_list_lies_under_its_head() {
    assert_holdings("both_ends", &["static queue .head: item, 1600 B in 100"]);
    assert_holdings("ends_in_statics", &["static head: item, 1600 B in 100"]);
}

#[test]
fn a_record_goes_by_its_own_pointer_and_not_by_one_to_its_text() {
    assert_holdings("key_in_value", &["static pair .value: named, 24 B in 1"]);
}

#[test]
fn a_type_is_found_in_the_file_that_defines_it_and_behind_a_void_pointer() {
    assert_holdings(
        "opaque",
        &[
            "static tables .entries: entry*[], 80 B in 1",
            "static tables .entries[*] .value .entries: entry*[], 800 B in 10",
            "static tables .entries[*] .value .entries[*] .value: untyped, 100000 B in 100",
            "static tables .entries[*] .value .entries[*]: entry, 1600 B in 100",
            "static tables .entries[*] .value: table, 160 B in 10",
            "static tables .entries[*]: entry, 160 B in 10",
            "static tables: table, 16 B in 1",
        ],
    );
}

#[test]
fn a_slot_that_may_be_stale_is_named_with_its_rival() {
    let (sandbox, _) = assert_holdings(
        "stale_slot",
        &[
            "static free_lists[*] .items: char[] (guess), 5000 B in 1",
            "static free_lists[*]: list (guess), 16 B in 1",
            "static keys: keys, 64 B in 1",
        ],
    );
    let both = ["shared by static free_lists, static keys", "or by way of static keys .indices ?"];
    assert_contains(&sandbox.why(&[]).stdout, &both);
}

#[test]
fn a_slot_past_its_count_holds_only_what_nothing_else_does() {
    assert_holdings(
        "counted_slots",
        &[
            "static keys .indices ? .items: char[] (guess), 2000 B in 1",
            "static keys .indices ?: list (guess), 16 B in 1",
            "static keys: keys, 64 B in 1",
            "static pool .stack[*] .items: char[], 1000 B in 1",
            "static pool .stack[*]: list, 16 B in 1",
            "static row .cells[*] .items: char[], 500 B in 2",
            "static row .cells[*]: list, 32 B in 2",
            "static row: row, 32 B in 1",
            "static vector .lists ? .items: char[] (guess), 4000 B in 1",
            "static vector .lists ?: list (guess), 16 B in 1",
            "static vector .lists: list*[], 32 B in 1",
            "static vector .lists[*] .items: char[], 3000 B in 1",
            "static vector .lists[*]: list, 16 B in 1",
        ],
    );
}

#[test]
fn a_guess_takes_nothing_from_a_certain_holder() {
    let held =
        ["static owner .list .items: char[], 1000 B in 1", "static owner .list: list, 16 B in 1"];
    let (sandbox, _) = assert_holdings("stale_copies", &held);
    assert_contains(
        &sandbox.why(&["--bytes"]).stdout,
        &["static owner retains 1,016 B in 2 blocks\n"],
    );
}

#[test]
fn a_static_keeps_the_block_that_was_made_for_it() {
    assert_holdings(
        "borrowed_static",
        &[
            "static client: client, 8 B in 1",
            "static shared .items: char[], 1000 B in 1",
            "static shared: list, 16 B in 1",
        ],
    );
}

#[test]
fn what_an_integer_or_the_kernel_may_hold_has_not_leaked() {
    assert_holdings(
        "integers",
        &[
            "static cookie .next ?: untyped (guess), 3000 B in 1",
            "static cookie: cookie, 8 B in 1",
            "static nan_boxed ?: untyped (guess), 2000 B in 1",
            "static packed .address ?: untyped (guess), 1000 B in 1",
        ],
    );
    assert_holdings("in_the_kernel", &["kernel epoll ?: untyped (guess), 10000 B in 10"]);
}

#[test]
fn what_only_a_stale_word_on_a_stack_reaches_has_probably_leaked() {
    let (sandbox, _) =
        assert_holdings("stale_stack", &["PROBABLY_UNREACHABLE: untyped (guess), 7000 B in 1"]);
    let why = sandbox.why(&[]);
    assert_contains(&why.stdout, &["probably leaked", "with a word in stack idle (line)"]);
    assert!(!why.stdout.contains("retains") && why.stderr.is_empty(), "{why:?}");
    assert_contains(
        &sandbox.why(&["UNREACHABLE"]).stdout,
        &["Nothing has surely leaked, but 6.8 KiB"],
    );
}

#[test]
fn a_register_that_exit_does_not_need_hides_no_leak() {
    assert_holdings("last_leak", &["UNREACHABLE: untyped, 8000 B in 1"]);
}

#[test]
fn a_description_makes_a_container_of_the_users_certain() {
    let [_, program] = &*PROGRAMS;
    let guessed = bands::holdings(&record(program, "own_container", &[]).1, "own_container");
    assert!(
        guessed.iter().all(|it| it.starts_with("static ring .slots ?") && it.contains("(guess)")),
        "{guessed:?}"
    );

    let folder = Sandbox::new();
    let description = r#"
        [[container]]
        type = "ring"
        [[container.parts]]
        owns = "cast(slots & ~1, void)"
        contents = "bytes"
        [[container.parts]]
        owns = "cast(u64((slots & ~1) + 8 * (head + @i & mask)), list)"
        repeat = "tail - head"
        name = "[*]"

        [[struct]]
        type = "list"
        parts = [{ owns = "contents" }]

        [[struct]]
        type = "lost"
        parts = []
    "#;
    let file = folder.path("ring.toml");
    std::fs::write(&file, description.replace('\n', "\r\n")).unwrap();
    let (_sandbox, recording) =
        record(program, "own_container", &["--describe", file.to_str().unwrap()]);
    assert_eq!(
        bands::holdings(&recording, "own_container"),
        [
            "UNREACHABLE: char[], 4000 B in 1",
            "UNREACHABLE: list, 16 B in 1",
            "static ring: ring, 32 B in 1",
            "static ring[*] .items: char[], 3000 B in 2",
            "static ring[*]: list, 32 B in 2",
        ]
    );
    assert_contains(
        &recording.run.stderr,
        &[
            "The description of list was not used: in list, there is no field `contents`",
            "The description of lost was not used: no type in the heap has that name",
        ],
    );
}

#[test]
fn a_bad_description_is_refused_before_the_program_starts() {
    let sandbox = Sandbox::new();
    std::fs::write(
        sandbox.path("bad.toml"),
        "[[container]]\ntype = 'A'\nparts = [{ owns = 'p[' }]",
    )
    .unwrap();
    for (file, cause) in [("bad.toml", "line 3"), ("missing.toml", "No such file")] {
        let run = sandbox.costscope(&["run", "--describe", file, "--", "echo", "started"]);
        assert!(run.status != 0 && run.stdout.is_empty(), "{run:?}");
        assert_contains(&run.stderr, &[file, cause]);
    }
}

#[test]
fn a_block_that_only_its_end_leads_to_is_held_by_a_guess() {
    let run = crate::support::resident::Scenario::run("ends", &["--retainers", "-i", "off"], &[]);
    let why = run.text("why", &[]);
    assert_contains(
        &why,
        &["static stack_end retains 3.9 KiB", "static hidden_end retains 5.9 KiB"],
    );
    assert!(!why.contains("UNREACHABLE"), "{why}");
}
