//! RSS, the peak and lifetimes beside the figures of allocators and of other profilers.

use crate::allocators::{SHARED_JEMALLOC, SHARED_MIMALLOC, STATIC_JEMALLOC};
use crate::support::json::list;
use crate::support::resident::{Scenario, assert_near, starting_with};
use crate::support::{RECORDING, Sandbox, assert_contains, spare};
use costscope_model::{HeapFilter, Moment};

const AT_EXIT: &[&str] = &["--heap", "-i", "off"];

#[test]
#[ignore = "needs libjemalloc-dev"]
fn jemallocs_free_space_is_what_it_says() {
    for flags in [SHARED_JEMALLOC, STATIC_JEMALLOC] {
        let run = Scenario::run("free_space", AT_EXIT, flags);
        let bands = run.bands();
        // The least is the free space in its slabs. The most takes all its own records for resident too.
        let [least, most] = ["least", "most"].map(|name| run.printed(name));
        assert!(
            (least..most).contains(&starting_with(&bands, "allocator free")),
            "{least}: {bands:#?}"
        );
        assert_near(starting_with(&bands, "allocator free, pinned"), least, 35);
        assert!(starting_with(&bands, "mapping") < 100_000, "{bands:#?}");
        assert!(bands["allocator free (jemalloc)"] > 0);
    }
}

#[test]
#[ignore = "needs libmimalloc-dev"]
fn mimallocs_memory_is_its_own_and_within_what_it_has_committed() {
    let run = Scenario::run("free_space", AT_EXIT, SHARED_MIMALLOC);
    let bands = run.bands();
    let own = starting_with(&bands, "allocator free") + bands["heap"];
    assert!(own > run.printed("rss") / 4 * 3 && own <= run.printed("committed"), "{bands:#?}");
    assert!(starting_with(&bands, "mapping") < 100_000, "{bands:#?}");
    assert_contains(&run.text("heap", &[]), &["free space that mimalloc keeps"]);
}

#[test]
#[ignore = "needs valgrind"]
fn the_peak_is_massifs() {
    for name in ["short_peak", "tiny_peak", "peak_on_a_thread"] {
        let Scenario { sandbox, recording } = Scenario::run(name, AT_EXIT, &[]);
        sandbox.output_of(&[
            "valgrind",
            "--tool=massif",
            "--peak-inaccuracy=0",
            "--massif-out-file=massif",
            "./resident",
            name,
        ]);
        let theirs = std::fs::read_to_string(sandbox.path("massif")).unwrap();
        let peak = theirs
            .lines()
            .filter_map(|line| line.strip_prefix("mem_heap_B=")?.parse().ok())
            .max()
            .unwrap();
        assert_near(
            recording.profile.censuses_at(Moment::Largest, &HeapFilter::default())[0].total().bytes,
            peak,
            1,
        );
    }
}

#[test]
#[ignore = "needs heaptrack and perl"]
fn short_lived_blocks_are_heaptracks_temporary_ones() {
    let sandbox = Sandbox::new();
    let perl = [
        "perl",
        "-e",
        "my %all; for my $n (1..30000) { my @parts = split /,/, join ',', map { $_ x ($n % 50) } 1..5; $all{$n % 999} = qq(@parts) }",
    ];
    // heaptrack does not count a block if another is freed first, as often happens in perl.
    let planted = [&*sandbox.build("resident.c", &[]), "lifetimes"];
    for (command, most) in [(&planted[..], 1.01), (&perl, 1.5)] {
        sandbox.profile(AT_EXIT, command);
        let sites = sandbox.json(&["heap", RECORDING, "--lifetimes"]);
        let ours: u64 =
            list(&sites["sites"]).iter().map(|it| it["short_lived_blocks"].as_u64().unwrap()).sum();
        let run = sandbox.run(&[&["heaptrack", "-o", "theirs"], command].concat());
        let line =
            run.stderr.lines().find_map(|line| line.trim().strip_prefix("temporary allocations:"));
        let theirs: f64 = line.unwrap().trim().parse().unwrap();
        assert!((0.99..most).contains(&(ours as f64 / theirs)), "{ours} for {theirs}");
    }
}

#[test]
#[ignore = "needs clang and libc++"]
fn spare_bytes_are_right_with_clang() {
    for library in ["-stdlib=libstdc++", "-stdlib=libc++"] {
        let sandbox = Sandbox::new();
        spare::assert_as_printed(
            &sandbox,
            &sandbox.build_with("clang++", "spare", "spare.cpp", &[library]),
        );
    }
}
