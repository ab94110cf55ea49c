//! The bytes that containers hold and do not use.

use crate::support::{RECORDING, Sandbox, assert_contains, spare};

#[test]
fn rusts_containers_have_their_spare_bytes_and_the_largest_waste_is_listed() {
    let sandbox = Sandbox::new();
    spare::assert_as_printed(&sandbox, &sandbox.build("spare.rs", &[]));
    let listed = [
        "(666 B in use)",
        "Spare capacity: 8.1 MiB",
        "8.1 MiB  static spare::SEEN: HashMap<u64, [u64; 7]>, 666 B in use of 8.1 MiB",
    ];
    assert_contains(&sandbox.why(&[]).stdout, &listed);
    assert_contains(
        &sandbox.text(&["heap", RECORDING]),
        &["spare capacity, most of it in static spare::SEEN: call `shrink_to_fit`"],
    );
}

#[test]
fn those_of_cpp_and_a_counted_array_have_theirs() {
    let sandbox = Sandbox::new();
    spare::assert_as_printed(&sandbox, &sandbox.build("spare.cpp", &[]));
}
