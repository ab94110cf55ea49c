//! Retainers in other compilers' code and in real programs, and exports that other tools must accept.

use crate::support::{RECORDING, Sandbox, assert_contains, bands, binary, source_path};
use costscope_model::{Breakdown, HeapFilter};

const AT_EXIT: [&str; 3] = ["--retainers", "-i", "off"];

#[test]
#[ignore = "needs clang, lld and libc++"]
fn every_band_is_right_with_clang() {
    for (compiler, source, flags) in [
        ("clang", "holders.c", &["-O2"][..]),
        ("clang++", "holders.cpp", &["-O0"]),
        ("clang++", "holders.cpp", &["-O0", "-stdlib=libc++"]),
        ("clang++", "holders.cpp", &["-std=c++20", "-stdlib=libc++"]),
        (
            "clang++",
            "holders.cpp",
            &["-std=c++20", "-fuse-ld=lld", "-Wl,--gc-sections", "-fdata-sections"],
        ),
    ] {
        let sandbox = Sandbox::new();
        let program = sandbox.build_with(compiler, "holders", source, flags);
        bands::assert_as_printed(&sandbox.profile(&AT_EXIT, &[&program]));
    }
}

#[test]
#[ignore = "needs clang, Abseil, Boost and Protocol Buffers"]
fn the_containers_of_common_libraries_have_certain_holders() {
    let (sandbox, folder) = (Sandbox::new(), source_path("holders"));
    sandbox.output_of(&["protoc", "-I", folder.to_str().unwrap(), "--cpp_out=.", "order.proto"]);
    let libraries = sandbox.output_of(&[
        "pkg-config",
        "--libs",
        "protobuf",
        "absl_flat_hash_map",
        "absl_btree",
    ]);
    // clang only declares the types that libprotobuf instantiates, and names no type at `new Timer{}`.
    for (compiler, level, percent) in [("c++", "-O2", 97), ("clang++", "-O0", 75)] {
        let flags: Vec<_> =
            [level, "-I.", "order.pb.cc"].into_iter().chain(libraries.split_whitespace()).collect();
        let recording = sandbox.profile(
            &AT_EXIT,
            &[&sandbox.build_with(compiler, "libraries", "holders/libraries.cpp", &flags)],
        );
        bands::assert_as_printed(&recording);
        let shares = recording.exit_census().shares(&recording.profile.heap.names).unwrap();
        assert!(shares.typed.min(shares.certain) > shares.total / 100 * percent, "{shares:?}");
    }
}

#[test]
#[ignore = "needs hp2ps, from the package ghc"]
fn hp2ps_draws_every_breakdown() {
    for (source, retainer) in [("holders.rs", "holders::SORTED"), ("holders.cpp", "deque")] {
        let sandbox = Sandbox::new();
        let program = sandbox.build(source, &[]);
        sandbox.profile(&["--retainers", "-i", "0.002"], &[&program, "a \"größe\" b"]);
        for (by, band) in [
            ("cost-centre", "make"),
            ("module", "holders"),
            ("type", "untyped"),
            ("retainer", retainer),
        ] {
            for length in ["25", "1000"] {
                sandbox.export("hp", &["--by", by, "-L", length, "-o", "heap.hp"]);
                sandbox.output_of(&["hp2ps", "-c", "-m0", "-t0", "-M", "heap.hp"]);
                let picture = std::fs::read(sandbox.path("heap.ps")).unwrap();
                assert_contains(&String::from_utf8_lossy(&picture), &[band, "showpage"]);
            }
        }
    }
}

/// The share of the last census that is called unreachable, and what `why` says.
fn leaked_share_and_why(command: &[&str]) -> (f64, String) {
    let sandbox = Sandbox::new();
    let recording = sandbox.profile(&["--retainers", "-i", "0.05"], command);
    let sets = bands::last(&recording, Breakdown::Retainer, &HeapFilter::default());
    let total: u64 = sets.values().map(|live| live.bytes).sum();
    let leaked = sets.get("UNREACHABLE").map_or(0, |live| live.bytes);
    (leaked as f64 / total as f64, sandbox.output_of(&[binary(), "why", RECORDING]))
}

#[test]
#[ignore = "needs python3"]
fn what_only_pythons_own_pools_hold_has_not_leaked() {
    let script = "import os; kept = [bytes(2000 + n) for n in range(5000)]; print(len(kept), flush=True); os._exit(0)";
    let (leaked, why) = leaked_share_and_why(&["python3", "-c", script]);
    assert!(leaked < 0.01, "{why}");
    assert_contains(&why, &["mapping "]);
}

#[test]
#[ignore = "needs perl"]
fn perls_globals_hold_its_heap() {
    let script = r#"use POSIX; $| = 1; our %kept = map { $_ => "x" x 1000 } 1..20000; print "built\n"; POSIX::_exit(0)"#;
    let (leaked, why) = leaked_share_and_why(&["perl", "-e", script]);
    assert!(leaked < 0.01, "{why}");
    assert_contains(&why, &["allocated in Perl_safesysmalloc"]);
}
