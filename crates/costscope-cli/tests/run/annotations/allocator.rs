//! The wrapper for a global allocator.

use crate::support::Sandbox;
use costscope_model::{Live, Occasion};

#[track_caller]
fn assert_seen(inner: &str) {
    let sandbox = Sandbox::new();
    let program = sandbox.build_annotated("allocator.rs", &["--cfg", inner]);
    let expected = [
        ("outer", 1, 0),
        ("outer;boxed", 10, 480),
        ("outer;zeroed", 1, 4096),
        ("outer;small", 1, 10),
        ("outer;grown", 1, 2048),
    ];
    sandbox.assert_centres(&[&program], &expected);
    let recording = sandbox.profile(&["--retainers", "--auto=none"], &[&program]);
    assert_eq!(recording.profile.notes(), [""; 0]);
    let census = recording.censuses(Occasion::Request)[0];
    recording.assert_live(census, "outer", &[("zeroed", 4096, 1), ("grown", 2048, 1)]);
    let held = recording.live_in(census, "outer", "static allocator::KEPT");
    assert_eq!(held, Live { bytes: 6144, blocks: 2 });
}

#[test]
fn mimalloc() {
    assert_seen("mimalloc");
}

#[test]
fn an_allocator_that_is_seen_anyway_counts_once() {
    assert_seen("system");
}

#[test]
fn an_allocator_of_the_programs_own() {
    assert_seen("bump");
}
