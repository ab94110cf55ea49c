//! What differs between systems: start-up code, manglings, kernels and containers.

use crate::support::{RECORDING, Recording, Sandbox, assert_contains, binary, json::list};
use costscope_model::CaveatKind;
use std::collections::BTreeSet;

const AT_EXIT: &[&str] = &["--retainers", "-i", "off"];
const PIDFD_GETFD: &str = "438";

#[test]
fn constructors_are_counted_and_neither_they_nor_the_entry_point_are_above_main() {
    let sandbox = Sandbox::new();
    sandbox.build_as("libwork.so", "systems/constructor.c", &["-DLIBRARY", "-shared", "-fPIC"]);
    let program =
        sandbox.build_as("app", "systems/constructor.c", &["-L.", "-lwork", "-Wl,-rpath,$ORIGIN"]);
    assert_eq!(sandbox.profile(&[], &[&program]).profile.notes(), [""; 0]);
    assert_eq!(
        sandbox.export("folded", &["--by", "alloc"]),
        "MAIN;construct;set_up 7\nMAIN;main;work 100\n"
    );
    assert!(!sandbox.export("folded", &["--by", "entries"]).contains("_start"));
}

#[test]
fn a_rust_function_has_one_label_and_module_under_either_mangling() {
    let sandbox = Sandbox::new();
    let functions = |flags: &[&str], file: &str| {
        let program = sandbox.build_as("names", "systems/names.rs", flags);
        sandbox.output_of(&[binary(), "run", "--heap", "-o", file, &program]);
        let report = sandbox.json(&["report", file]);
        let called = list(&report["functions"]).iter().filter(|it| it["entries"] != 0);
        BTreeSet::from_iter(
            called.map(|it| format!("{} {}", it["label"], it["module"]).replace('"', "")),
        )
    };
    let [usual, v0] = [functions(&[], "usual"), functions(&["-Csymbol-mangling-version=v0"], "v0")];
    let own = |all: &BTreeSet<String>| {
        Vec::from_iter(all.iter().filter(|it| it.contains("names::")).cloned())
    };
    assert_eq!(own(&usual), own(&v0));
    assert_contains(
        &own(&v0).join("\n"),
        &[
            "names::parse::Lexer::next names::parse",
            "names::parse::Stack::push names::parse",
            "<names::parse::Lexer as core::ops::drop::Drop>::drop names::parse",
            "<u8 as names::show::Show>::width names::show",
            "names::show::Show::show names::show",
            "names::elsewhere::<impl names::parse::Lexer>::count names::elsewhere",
            "names::elsewhere::<impl names::show::Show for names::parse::Lexer>::width::Inner::get",
        ],
    );
    for file in ["usual", "v0"] {
        for pattern in [
            "Lexer::next",
            "<names::parse::Lexer>::next",
            "Stack<Item,_>::push",
            "<names::parse::Stack<u8, 1>>::push",
        ] {
            assert_contains(
                &sandbox.text(&["report", file, "--callers", pattern]),
                &["names::main"],
            );
        }
        let heap = sandbox.json(&["heap", file, "--by", "module"]);
        let band = list(&heap["bands"]).iter().find(|it| it["label"] == "names::parse").unwrap();
        assert!(band["final_bytes"].as_u64().unwrap() > 900_000, "{heap}");
    }
    let diff = sandbox.json(&["diff", "usual", "v0"]);
    let moved =
        list(&diff["functions"]).iter().filter(|it| it["entries"]["old"] != it["entries"]["new"]);
    assert_eq!(
        Vec::from_iter(moved.filter(|it| it["label"].to_string().contains("names::"))),
        [&diff; 0]
    );
}

#[test]
fn an_unknown_entry_point_has_a_caveat_unless_it_goes_through_a_known_one() {
    let sandbox = Sandbox::new();
    let library = ["-shared", "-fPIC", "-Wl,-soname,liboddalloc.so"];
    sandbox.build_as("liboddalloc.so", "systems/odd_allocator.c", &library);
    let program = sandbox.build_as(
        "app",
        "systems/odd_allocator.c",
        &["-DUSER", "-L.", "-loddalloc", "-Wl,-rpath,$ORIGIN"],
    );
    assert_eq!(sandbox.profile(&[], &[&program]).profile.notes(), [""; 0]);
    assert_contains(&sandbox.export("folded", &["--by", "alloc"]), &["pool_alloc_checked 100"]);
    let notes = sandbox.profile(&[], &[&program, "fast"]).profile.notes().join("\n");
    assert_contains(&notes, &["calls pool_alloc_fast in liboddalloc.so", "lower bound"]);
    assert!(!notes.contains("checked"), "{notes}");
}

fn server_through(launcher: &[&str], options: &[&str], mode: &str) -> (Sandbox, Recording) {
    let sandbox = Sandbox::new();
    sandbox.build_as("refuse", "systems/refuse.c", &[]);
    let server = sandbox.build_as("server", "systems/server.c", &[]);
    let recording = sandbox.profile_through(launcher, options, &[&server, mode]);
    assert_eq!(recording.run.status, 0, "{:?}", recording.run);
    (sandbox, recording)
}

#[track_caller]
fn assert_whole(sandbox: &Sandbox, recording: &Recording) {
    assert_eq!(recording.profile.notes(), [""; 0]);
    let why = sandbox.why(&["--process", "server"]).stdout;
    assert_contains(
        &why,
        &["UNREACHABLE: 1000.0 KiB in 100 blocks", "leak (server.c", "static held"],
    );
}

#[test]
fn a_server_has_complete_roots_where_its_descriptors_cannot_be_copied() {
    const PIDFD_OPEN: &str = "434";
    for (call, mode) in [(PIDFD_GETFD, "plain"), (PIDFD_GETFD, "other"), (PIDFD_OPEN, "plain")] {
        let (sandbox, recording) = server_through(&["./refuse", call], AT_EXIT, mode);
        assert_whole(&sandbox, &recording);
    }
}

#[test]
fn a_refusal_has_its_true_cause_and_what_lifts_it() {
    const PTRACE: &str = "101";
    for (call, mode, cause) in
        [(PIDFD_GETFD, "read", "pidfd_getfd"), (PTRACE, "plain", "seccomp filter refuses ptrace")]
    {
        let (_, recording) = server_through(&["./refuse", call], AT_EXIT, mode);
        assert_contains(&recording.profile.notes().join("\n"), &[cause, "--cap-add SYS_PTRACE"]);
    }
}

#[test]
fn a_kernel_whose_ticks_could_cut_a_call_short_gets_none() {
    let (sandbox, recording) =
        server_through(&["setarch", "x86_64", "--uname-2.6"], AT_EXIT, "plain");
    assert_eq!(
        Vec::from_iter(recording.profile.caveats.iter().map(|it| it.kind)),
        [CaveatKind::NoTimer]
    );
    assert!(recording.profile.ticks.sorted().iter().all(|it| it.site.code.is_none()));
    assert_contains(&recording.run.stderr, &["5.9 or later"]);
    assert_contains(&sandbox.why(&[]).stdout, &["UNREACHABLE: 1000.0 KiB"]);
}

#[test]
#[ignore = "needs Linux 6.3"]
fn code_that_the_system_keeps_from_changing_is_not_said_to_be_patched() {
    let (sandbox, recording) = server_through(&["./refuse", "-1"], &[], "plain");
    assert_contains(&recording.run.stderr, &["  0 functions patched", "MemoryDenyWriteExecute"]);
    assert_contains(&sandbox.report(&["--unpatched"]), &["the system refused", "leak"]);
}

#[test]
#[ignore = "needs user namespaces and setpriv"]
fn a_process_that_cannot_be_read_is_said_to_be_undumpable() {
    let launcher =
        ["unshare", "-Ur", "setpriv", "--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace"];
    let (_, recording) = server_through(&launcher, AT_EXIT, "undumpable");
    assert_contains(&recording.profile.notes().join("\n"), &["not dumpable", "CAP_SYS_PTRACE"]);
}

#[test]
#[ignore = "needs user namespaces"]
fn a_program_in_namespaces_of_its_own_is_recorded_with_its_symbols() {
    // The program and its debug file exist only in the new mount namespace, behind an absolute link.
    const HIDDEN: &str = "mount -t tmpfs none hidden && cp stripped hidden/server && cp server.debug hidden \
        && ln -s $PWD/hidden hidden/link && hidden/link/server; exit $?";
    let sandbox = Sandbox::new();
    sandbox.build_as("server", "systems/server.c", &[]);
    let split = "mkdir hidden && objcopy --only-keep-debug server server.debug && objcopy -S --add-gnu-debuglink=server.debug server stripped";
    sandbox.output_of(&["sh", "-c", split]);
    for command in [
        &["-Urm", "sh", "-c", HIDDEN][..],
        &["-Urpf", "./server"],
        &["-Urpf", "--mount-proc", "./server"],
        &["-Urpf", "--mount-proc", "sh", "-c", HIDDEN],
    ] {
        let recording = sandbox.profile(AT_EXIT, &[&["unshare"], command].concat());
        assert_whole(&sandbox, &recording);
        let server = recording.profile.processes.iter().find(|it| it.name() == "server").unwrap();
        assert!(server.pid > 2 && server.parent_pid > 2, "{server:?}");
        assert_contains(
            &sandbox.text(&["report", RECORDING, "--lines", "--focus", "leak"]),
            &["malloc(10240)"],
        );
    }
}
