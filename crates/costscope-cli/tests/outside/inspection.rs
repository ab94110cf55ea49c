//! `inspect` under other allocators and C libraries, in containers, and on core files.

use crate::support::{Job, RECORDING, Sandbox, assert_contains, binary, wait_until};
use std::os::unix::fs::FileExt;

const LIBRARIES: [&str; 2] = ["libjemalloc.so.2", "libmimalloc.so.2"];

fn gcore(sandbox: &Sandbox, job: &Job) {
    sandbox.output_of(&["gdb", "-batch", "-nx", "-p", &job.id().to_string(), "-ex", "gcore core"]);
}

/// Checks `churn.c` as it runs, and from a core.
#[track_caller]
fn churn(sandbox: &Sandbox, command: &[&str]) {
    let (job, amounts) = sandbox.start_churn(command);
    sandbox.assert_churn(amounts, &sandbox.inspect(job.id(), &[]));
    gcore(sandbox, &job);
    sandbox.assert_churn(amounts, &sandbox.inspect("core", &[]));
}

/// A sandbox with the core of `churn.c` from the kernel, or from gdb where the kernel sends cores elsewhere.
fn crashed(filter: &str) -> (Sandbox, [[u64; 2]; 2]) {
    let sandbox = Sandbox::new();
    let script = format!(
        "ulimit -c unlimited; echo {filter} > /proc/self/coredump_filter; exec {}",
        sandbox.build_inspected("churn", &[])
    );
    let (mut job, amounts) = sandbox.start_churn(&["sh", "-c", &script]);
    if std::fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap().trim() == "core" {
        let numbered = sandbox.path(&format!("core.{}", job.id()));
        job.send("a");
        assert_eq!(job.finish().status, 128 + 6);
        std::fs::rename(numbered, sandbox.path("core")).ok();
        assert_contains(&sandbox.inspect("core", &[]).stdout, &["churn: got SIGABRT"]);
    } else {
        gcore(&sandbox, &job);
    }
    (sandbox, amounts)
}

#[test]
#[ignore = "needs gdb, jemalloc and mimalloc"]
fn preloaded_allocators_have_their_blocks() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_inspected("churn", &[]);
    for library in [""].into_iter().chain(LIBRARIES) {
        // gdb would write out all of the gigabytes that mimalloc reserves.
        churn(
            &sandbox,
            &["env", &format!("LD_PRELOAD={library}"), "MIMALLOC_ARENA_RESERVE=0", &program],
        );
    }
}

#[test]
#[ignore = "needs jemalloc and mimalloc"]
fn busy_allocators_give_no_leak() {
    LIBRARIES.into_iter().for_each(|it| Sandbox::new().assert_no_leak_while_busy(it));
}

#[test]
#[ignore = "needs jemalloc"]
fn a_thread_is_inside_its_allocator_while_that_calls_the_c_library() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_inspected("odd_heaps", &[]);
    let preload = "LD_PRELOAD=libjemalloc.so.2";
    let job = sandbox.start_ready(&["env", preload, &program, "under_allocator"]);
    let call = || std::fs::read_to_string(format!("/proc/{}/syscall", job.id())).unwrap();
    wait_until("the call of pause", || call().starts_with("34 "));
    assert_contains(&sandbox.inspect(job.id(), &[]).stderr, &["inside its allocator"]);
}

#[test]
#[ignore = "needs jemalloc"]
fn blocks_in_jemallocs_explicit_caches_are_free() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_inspected("odd_heaps", &[]);
    let [without, with] = ["plain", "caches"].map(|shape| {
        let job = sandbox.start_ready(&["env", "LD_PRELOAD=libjemalloc.so.2", &program, shape]);
        sandbox.inspect(job.id(), &[]);
        sandbox.roots_of(RECORDING)
    });
    assert_eq!((&with, with["static kept"][1]), (&without, 100));
}

#[test]
#[ignore = "needs gdb"]
fn a_core_has_the_blocks_with_guard_pages() {
    let sandbox = Sandbox::new();
    gcore(&sandbox, &sandbox.start_ready(&[&sandbox.build_inspected("odd_heaps", &[]), "guards"]));
    assert!(!sandbox.inspect("core", &[]).stderr.contains("metadata"));
    assert_eq!(sandbox.roots_of(RECORDING)["static kept"][1], 100);
}

#[test]
#[ignore = "needs gdb and jemalloc"]
fn jemalloc_that_is_linked_in_has_its_blocks() {
    let sandbox = Sandbox::new();
    churn(&sandbox, &[&sandbox.build_inspected("churn", &["-l:libjemalloc_pic.a", "-lm"])]);
}

#[test]
#[ignore = "needs gdb, and builds mimalloc"]
fn the_rust_crates_mimalloc_has_its_blocks_in_either_version() {
    let sandbox = Sandbox::new();
    let metadata = sandbox.output_of(&[
        env!("CARGO"),
        "metadata",
        "--locked",
        "--format-version=1",
        "--manifest-path",
        env!("CARGO_MANIFEST_PATH"),
    ]);
    let metadata: serde_json::Value = serde_json::from_str(&metadata).unwrap();
    let package = metadata["packages"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["name"] == "libmimalloc-sys")
        .unwrap();
    for version in ["v2", "v3"] {
        let folder = package["manifest_path"]
            .as_str()
            .unwrap()
            .replace("Cargo.toml", &format!("c_src/mimalloc/{version}"));
        let (source, headers) = (format!("{folder}/src/static.c"), format!("-I{folder}/include"));
        let program = sandbox.build_inspected(
            "churn",
            &[&source, &headers, "-O1", "-DNDEBUG", "-DMI_MALLOC_OVERRIDE"],
        );
        churn(&sandbox, &["env", "MIMALLOC_ARENA_RESERVE=65536", &program]);
    }
}

#[test]
#[ignore = "needs gdb and musl"]
fn musl_programs_have_their_blocks() {
    for linkage in ["-static", "-pie"] {
        let sandbox = Sandbox::new();
        churn(
            &sandbox,
            &[&sandbox.build_with("musl-gcc", "churn", "inspected/churn.c", &[linkage, "-fPIC"])],
        );
    }
}

#[test]
#[ignore = "needs gdb, jemalloc and mimalloc"]
fn under_each_allocator_the_blocks_and_roots_are_those_of_a_run() {
    for (source, flags) in [("holders.cpp", &["-std=c++20"][..]), ("holders.rs", &[])] {
        let sandbox = Sandbox::new();
        let program = sandbox.build(source, flags);
        for library in LIBRARIES {
            let action = format!(
                "{} inspect $PPID -o {RECORDING} && gdb -batch -nx -p $PPID -ex 'gcore core'",
                binary()
            );
            sandbox.at_exit(&action, library, &[&program]);
            sandbox.assert_like_a_run(library, &program);
            sandbox.inspect("core", &[]);
            sandbox.assert_like_a_run(library, &program);
        }
    }
}

#[test]
#[ignore = "needs tcmalloc"]
fn an_unknown_allocator_is_named_and_its_memory_has_its_pointers() {
    let sandbox = Sandbox::new();
    let (job, _) = sandbox.start_churn(&[
        "env",
        "LD_PRELOAD=libtcmalloc_minimal.so.4",
        &sandbox.build_inspected("churn", &[]),
    ]);
    let answer = sandbox.inspect(job.id(), &[]);
    assert_contains(
        &answer.stderr,
        &["The blocks of tcmalloc in libtcmalloc_minimal.so.4 cannot be read"],
    );
    assert_contains(&answer.stdout, &["The program's own mappings have", "static kept", "(guess)"]);
}

#[test]
#[ignore = "needs gdb, zstd, lz4 and xz"]
fn a_core_is_read_however_it_is_compressed_and_by_every_report() {
    let (sandbox, amounts) = crashed("0x33");
    for packer in ["zstd", "lz4", "xz -0", "gzip -1"] {
        sandbox.output_of(&["sh", "-c", &format!("{packer} < core > packed")]);
        sandbox.assert_churn(amounts, &sandbox.inspect("packed", &[]));
    }
    for command in [
        &["why"][..],
        &["heap"],
        &["export", "--to", "folded", "--by", "retainer"],
        &["diff", "--all", RECORDING],
    ] {
        let output = sandbox.output_of(&[&[binary()], command, &["core"]].concat());
        assert!(
            output.contains("static kept") || command[0] == "diff" && output.contains("retained"),
            "{command:?}: {output}"
        );
    }
    sandbox.output_of(&[binary(), "view", "core", "-o", "page.html", "--no-open"]);
}

#[test]
#[ignore = "needs gdb"]
fn a_core_takes_only_the_files_that_its_process_had() {
    let (sandbox, amounts) = crashed("0x33");
    let root = sandbox
        .path("root")
        .join(sandbox.path("").canonicalize().unwrap().strip_prefix("/").unwrap());
    std::fs::create_dir_all(&root).unwrap();
    std::fs::rename(sandbox.path("churn"), root.join("churn")).unwrap();
    assert_contains(
        &sandbox.costscope(&["inspect", "core"]).stderr,
        &["/churn is missing", "--exe"],
    );
    sandbox.build_inspected("churn", &["-O1"]);
    assert_contains(
        &sandbox.costscope(&["why", "core"]).stderr,
        &["/churn is another build than the process had"],
    );
    sandbox.assert_churn(amounts, &sandbox.inspect("core", &["--sysroot", "root"]));
    sandbox.assert_churn(
        amounts,
        &sandbox.inspect("core", &["--exe", root.join("churn").to_str().unwrap()]),
    );
}

#[test]
#[ignore = "needs gdb"]
fn a_library_that_is_gone_still_holds_its_blocks() {
    let sandbox = Sandbox::new();
    let library = sandbox.build_as("libkeeper.so", "inspected/churn.c", &["-shared", "-fPIC"]);
    sandbox.output_of(&["cc", &library, "-o", "launcher"]);
    let (job, [kept, _]) = sandbox.start_churn(&["./launcher"]);
    gcore(&sandbox, &job);
    std::fs::remove_file(sandbox.path(&library)).unwrap();
    assert_contains(&sandbox.inspect("core", &[]).stderr, &["libkeeper.so is missing"]);
    let rows = sandbox
        .holdings_of(RECORDING)
        .into_iter()
        .filter(|it| it["retainer_set"] == "static [libkeeper.so]");
    assert_eq!(rows.map(|it| it["blocks"].as_u64().unwrap()).sum::<u64>(), kept[1]);
}

#[test]
#[ignore = "needs gdb"]
fn a_cut_or_filtered_core_calls_nothing_a_leak() {
    let (sandbox, _) = crashed("0x32");
    let answer = sandbox.inspect("core", &[]);
    assert_contains(&answer.stderr, &["The core lacks", "coredump_filter"]);
    let (sandbox, _) = crashed("0x33");
    let core = std::fs::File::options().write(true).open(sandbox.path("core")).unwrap();
    core.set_len(core.metadata().unwrap().len() / 2).unwrap();
    let answer = sandbox.costscope(&["inspect", "core"]);
    assert!(
        answer.stderr.contains("cut off") && !answer.stdout.contains("UNREACHABLE"),
        "{answer:?}"
    );
}

#[test]
#[ignore = "needs gdb, musl, jemalloc and mimalloc"]
fn a_core_with_wild_words_in_its_headers_and_metadata_gets_an_answer_or_an_error() {
    let rounds = std::env::var("TEST_ROUNDS").map_or(6, |it| it.parse().unwrap());
    for (compiler, library) in
        [("cc", ""), ("musl-gcc", ""), ("cc", LIBRARIES[0]), ("cc", LIBRARIES[1])]
    {
        let sandbox = Sandbox::new();
        let program = sandbox.build_with(compiler, "odd_heaps", "inspected/odd_heaps.c", &[]);
        gcore(&sandbox, &sandbox.start_ready(&["env", &format!("LD_PRELOAD={library}"), &program]));
        let whole = std::fs::read(sandbox.path("core")).unwrap();
        let words = whole.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it));
        let filled = Vec::from_iter(words.enumerate().filter(|it| it.1 != 0));
        let (core, mut state) =
            (std::fs::File::options().write(true).open(sandbox.path("core")).unwrap(), 1u64);
        let mut random = |limit: usize| {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1_442_695_040_888_963_407);
            (state >> 33) as usize % limit
        };
        let put = |index: usize, word: u64| {
            core.write_all_at(&word.to_le_bytes(), 8 * index as u64).unwrap()
        };
        for round in 0..rounds {
            let chosen = Vec::from_iter(
                (0..filled.len() >> (5 + round % 6)).map(|_| filled[random(filled.len())]),
            );
            for &(index, word) in &chosen {
                let wild = [
                    0,
                    u64::MAX,
                    !7,
                    word ^ 1 << random(64),
                    word.wrapping_add(4096),
                    filled[random(filled.len())].1,
                ];
                put(index, wild[random(wild.len())]);
            }
            let finished = sandbox.costscope(&["why", "core"]);
            assert!(
                finished.status <= 1 && !finished.stderr.contains("out of memory"),
                "{compiler} {library} {round}: {finished:?}"
            );
            chosen.into_iter().for_each(|(index, word)| put(index, word));
        }
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn the_first_process_of_a_container_is_read_through_its_own_root() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_inspected("wary", &[]);
    let script = format!(
        "mkdir inside && mount -t tmpfs none inside && mv {program} inside && exec inside/wary no_reboot"
    );
    let job = sandbox.start_ready(&[
        "unshare",
        "--map-root-user",
        "--mount",
        "--pid",
        "--fork",
        "sh",
        "-c",
        &script,
    ]);
    let first = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", job.id())).unwrap();
    let answer = sandbox.inspect(first.trim(), &[]);
    assert_contains(&answer.stdout, &["static hoard retains 1000 B", "(wary.c:"]);
    // Only root can read a filter, and so tell that it allows a fork.
    assert_eq!(
        answer.stderr.contains("not forked"),
        !rustix::process::geteuid().is_root(),
        "{answer:?}"
    );
    assert_eq!(job.finish().status, 0);
}
