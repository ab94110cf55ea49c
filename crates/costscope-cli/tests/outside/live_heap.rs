//! Censuses of heaps that jemalloc and mimalloc manage.

use crate::support::Sandbox;
use costscope_model::Live;

#[track_caller]
fn assert_exact_with(flags: &[&str]) {
    let sandbox = Sandbox::new();
    let (c, cpp) = (sandbox.build("live.c", flags), sandbox.build("live_objects.cpp", flags));
    for mode in ["--heap", "--retainers"] {
        let profile = |program, name| sandbox.profile(&[mode, "-i", "off"], &[program, name]);
        profile(&c, "entry_points").assert_live_entry_points();
        profile(&cpp, "every_form").assert_live_objects();
        let recording = profile(&c, "resizing");
        recording.assert_live_after_resizing(recording.exit_census());
        let recording = profile(&c, "foreign_frees");
        let left = recording.live(recording.exit_census(), "produce");
        assert_eq!(left, Live { bytes: 400 * 48, blocks: 400 });

        let recording = profile(&c, "words");
        let census = recording.exit_census();
        let expected = [("linked", 8000, 1000), ("lost", 8000, 1000), ("alternate", 4000, 500)];
        recording.assert_live(census, "words", &expected);
        if mode == "--retainers" {
            let sets =
                [("linked", "static chain"), ("alternate", "static held"), ("lost", "UNREACHABLE")];
            let found = sets.map(|(label, set)| recording.live_in(census, label, set).blocks);
            // A stale word, or one of the allocator's own, may seem to hold a few.
            assert!(found[0] > 990 && found[1] > 490 && found[2] > 990, "{found:?}");
            assert!(recording.leaks(census).iter().all(|stack| stack.starts_with("lost/")));
        }
    }
}

#[test]
#[ignore = "needs libjemalloc-dev"]
fn shared_jemalloc() {
    assert_exact_with(crate::allocators::SHARED_JEMALLOC);
}

#[test]
#[ignore = "needs libjemalloc-dev"]
fn static_jemalloc() {
    assert_exact_with(crate::allocators::STATIC_JEMALLOC);
}

#[test]
#[ignore = "needs libmimalloc-dev"]
fn shared_mimalloc() {
    assert_exact_with(crate::allocators::SHARED_MIMALLOC);
}
