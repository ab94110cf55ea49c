//! Counting by call site: the sites in a recording, and the stubs that hot ones get.

use crate::support::{Recording, Sandbox};
use costscope_model::{CallId, CaveatKind};

const OFTEN: u64 = 200_000;

#[track_caller]
fn scenario(flags: &[&str], options: &[&str], name: &str) -> Recording {
    let sandbox = Sandbox::new();
    let library = sandbox.build_as("libwork.so", "library.c", &["-shared", "-fPIC"]);
    let flags = [flags, &["-foptimize-sibling-calls", &library]].concat();
    let recording = sandbox.profile(options, &[&sandbox.build("sites.c", &flags), name]);
    assert_eq!(recording.run.status, 0, "{:?}", recording.run);
    recording
}

/// The calls of a function, each with the return addresses of itself and of its parent.
fn sites_of(Recording { profile, .. }: &Recording, label: &str) -> Vec<[u64; 2]> {
    let address = |call| profile.return_address(call).map_or(0, |it| it.address.0);
    let calls = (0..).map(CallId).zip(&profile.calls);
    let calls = calls.filter(|(_, call)| profile.centres[call.centre.index()].label == label);
    calls.map(|(id, call)| [address(id), address(call.parent)]).collect()
}

#[test]
fn a_recording_has_the_return_address_of_each_call_and_a_report_merges_them() {
    let recording = scenario(&["-no-pie"], &[], "two_sites");
    let printed = recording
        .run
        .stdout
        .lines()
        .filter_map(|it| u64::from_str_radix(it.strip_prefix("0x")?, 16).ok());
    let sites = sites_of(&recording, "tell_site");
    assert_eq!(Vec::from_iter(sites.iter().map(|it| it[0])), Vec::from_iter(printed));
    let [first, second, third] = [0, 1, 2].map(|index| sites[index]);
    assert!(first[1] < second[1] && second[1] < third[0], "{sites:x?}");
    recording
        .assert_entries("two_sites", &[("middle", 2), ("middle;tell_site", 2), ("tell_site", 1)]);
}

#[test]
fn a_callback_has_the_site_of_the_call_that_led_to_it() {
    let recording = scenario(&[], &[], "two_sorts");
    let start = recording.centre("two_sorts").code.unwrap().address.0;
    let [[first, _], [second, _]] = sites_of(&recording, "compare")[..] else { panic!() };
    assert!(
        start < first && first < second && second < start + 200,
        "{start:x} {first:x} {second:x}"
    );
}

/// Checks every stack under `busy`, which has run this many times.
#[track_caller]
fn assert_busy(recording: &Recording, runs: u64) {
    let in_halves = [
        ("", 2),
        (";variable_frame", 2),
        (";variable_frame;leaf", 2),
        (";large_frame", 2),
        (";large_frame;leaf", 2),
        (";many_arguments", 2),
        (";many_arguments;leaf", 2),
        (";jumps", 2),
        (";jumps;leaf", 2),
        (";jumps_through_pointer", 2),
        (";jumps_through_pointer;leaf", 1),
        (";jumps_through_pointer;after", 1),
        (";leaf", 1),
        (";after", 1),
        (";library_work", 2),
        (";library_work;library_helper", 4),
    ];
    let mut expected = Vec::new();
    for caller in ["first", "second"] {
        expected.push((caller.to_owned(), runs * OFTEN));
        expected.extend(in_halves.map(|(path, halves)| {
            (format!("{caller};every_kind{path}"), runs * halves * OFTEN / 2)
        }));
    }
    recording.assert_entries(
        "busy",
        &Vec::from_iter(expected.iter().map(|(path, count)| (&**path, *count))),
    );
}

#[test]
fn hot_calls_of_every_kind_keep_their_stacks() {
    let builds: [&[&str]; 5] = [
        &[],
        &["-fno-omit-frame-pointer", "-fcf-protection=full"],
        &["-fno-plt", "-Wl,-z,now"],
        &["-no-pie"],
        &["-fno-asynchronous-unwind-tables"],
    ];
    for flags in builds {
        assert_busy(&scenario(flags, &[], "alone"), 1);
    }
}

#[test]
fn a_site_may_get_its_stub_while_other_threads_run_it() {
    assert_busy(&scenario(&[], &[], "in_threads"), 4);
}

#[test]
fn a_fibers_stacks_are_exact() {
    let recording = scenario(&[], &[], "then_on_a_fiber");
    assert_busy(&recording, 2);
    assert_eq!(recording.entries("MAIN;on_fiber;busy;first"), OFTEN);
    assert_eq!(recording.profile.notes(), [""; 0]);
}

#[test]
fn a_fiber_that_moves_to_another_thread_is_noted() {
    let recording = crate::support::scenario("fibers.c", "migrating");
    assert!(recording.profile.caveats.to_vec().iter().any(|it| it.kind == CaveatKind::Fibers));
}

#[test]
fn a_program_may_replace_a_function_that_has_become_hot() {
    let recording = scenario(&[], &[], "replaced_function");
    assert_eq!(recording.entries("ask;answer"), OFTEN);
    assert_busy(&recording, 1);
}

#[test]
fn a_seccomp_filter_may_forbid_changing_code() {
    assert_busy(&scenario(&[], &[], "sandboxed"), 1);
}

#[test]
fn a_small_program_can_still_lock_all_its_memory() {
    assert_eq!(scenario(&[], &[], "fits_usual_lock_limit").entries("leaf"), OFTEN);
}

#[test]
fn deep_recursion_in_unpatched_code_is_charged_to_its_caller() {
    let each = |caller| [(caller, 5_500_000, 100_000)];
    let payers = [("dives;payer", 50, 50), ("dives_again;payer", 50, 50)];
    scenario(&[], &["--exclude", "sinks"], "deep")
        .assert_allocation("deep", &[&each("dives")[..], &each("dives_again"), &payers].concat());
}

#[test]
fn a_callback_from_code_with_no_unwind_table_hangs_under_that_codes_caller() {
    scenario(&[], &[], "through_generated_code").assert_allocation(
        "through_generated_code",
        &[("one_user;payer", 1000, 1000), ("other_user;payer", 1000, 1000)],
    );
}
