//! What cannot be profiled or written, where setting it up takes a tool or root.

use crate::support::modes::MODES;
use crate::support::{Recording, Sandbox, assert_contains, binary, source_path};

#[track_caller]
fn assert_refused(sandbox: &Sandbox, program: &str, message: &[&str]) {
    let run = sandbox.costscope(&["run", program]);
    assert_eq!((run.status, &*run.stdout), (1, ""), "{}", run.stderr);
    assert_contains(&run.stderr, message);
}

fn build_go(sandbox: &Sandbox, flags: &[&str]) {
    let cache = format!("GOCACHE={}", sandbox.path("cache").display());
    let source = source_path("hello.go");
    let start = ["env", &cache, "go", "build", "-o", "hello"];
    sandbox.output_of(&[&start, flags, &[source.to_str().unwrap()]].concat());
}

#[test]
#[ignore = "needs go"]
fn a_go_program_is_refused_and_left_alone_as_a_child() {
    let sandbox = Sandbox::new();
    for flags in
        [&[][..], &["-ldflags=-s -w"], &["-buildmode=pie"], &["-ldflags=-linkmode=external"]]
    {
        build_go(&sandbox, flags);
        assert_refused(&sandbox, "./hello", &["Go program", "pprof"]);
        let recording = sandbox.profile(&[], &["sh", "-c", "./hello 2>&1; echo $?"]);
        assert_eq!(recording.run.stdout, "hello\n0\n");
        assert_contains(&recording.run.stderr, &["Go program"]);
    }
}

#[test]
#[ignore = "needs root, and a temporary folder that honours setuid"]
fn a_setuid_program_is_refused_and_the_remedy_works() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_app(&[]);
    sandbox.output_of(&["sh", "-c", "chown 65534 app && chmod u+s app && cp app copy"]);
    assert_refused(&sandbox, &program, &["setuid", "copy"]);
    sandbox.profile(&[], &["./copy"]).assert_app_counts();
}

#[test]
#[ignore = "needs unshare, and the right to mount a tmpfs in a namespace"]
fn on_a_really_full_disk_the_program_goes_on() {
    let sandbox = Sandbox::new();
    sandbox.build_app(&[]);
    // The disk fills while the program runs, and the recording needs more than its first page.
    let script = r#"mkdir small && mount -t tmpfs -o size=64k tmpfs small &&
        "$0" run --auto=all --include=libc -o small/out -- sh -c 'cat /dev/zero >small/filler 2>&-; ./app'"#;
    let run = sandbox.run(&["unshare", "--map-root-user", "--mount", "sh", "-c", script, binary()]);
    assert_eq!((run.status, &*run.stdout), (0, "done\n"), "{}", run.stderr);
    assert_contains(&run.stderr, &["small/out", "No space left"]);
    let elsewhere =
        run.stderr.trim_end().rsplit_once("costscope report --own ").unwrap().1.to_owned();
    assert_eq!(Recording::read(elsewhere.as_ref(), run).entries("main;parse;token"), 120);
}

#[test]
#[ignore = "needs unshare, and the right to mount a tmpfs in a namespace"]
fn in_every_mode_what_fitted_on_a_full_disk_opens_and_says_that_it_is_partial() {
    /// Enough for a recording three times the size of the disk.
    const ROUNDS: &str = "400";
    let sandbox = Sandbox::new();
    sandbox.build_for_all_modes("stress.c", &[]);
    sandbox.build_as("libfirst.so", "library.c", &["-shared", "-fPIC"]);
    sandbox.output_of(&["cp", "libfirst.so", "libsecond.so"]);
    let plain = sandbox.output_of(&["./plain", "1", ROUNDS]);
    let script = r#"mkdir -p small && mount -t tmpfs -o size=4k tmpfs small &&
        ln -sf small/out out.costscope && "$@" && cp small/out cut"#;
    for mode in MODES {
        let start = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"];
        let run =
            sandbox.run(&[&start[..], &mode.recorder(), &[mode.program(), "1", ROUNDS]].concat());
        assert_eq!((run.status, &run.stdout), (0, &plain), "{mode:?}: {}", run.stderr);
        assert_contains(&run.stderr, &["No space left"]);
        let report = sandbox.costscope(&["report", "cut"]);
        assert_eq!(report.status, 0, "{mode:?}: {report:?}");
        let text = (report.stdout + &report.stderr).to_lowercase();
        assert!(text.contains("partial") || text.contains("could not be written"), "{text}");
    }
}

#[test]
#[ignore = "needs root, and setpriv"]
fn another_user_can_reach_neither_the_shared_memory_nor_the_runtime() {
    let sandbox = Sandbox::new();
    let script = r#"for file in /proc/$PPID/fd/*; do
            case $(readlink "$file") in /memfd:costscope-*)
                head -c 1 "$file" >/dev/null && echo ours
                setpriv --reuid=65534 --regid=65534 --clear-groups head -c 1 "$file" 2>&1 | grep -o denied
            esac
        done"#;
    let recording = sandbox.record(&[], &["env", "LC_ALL=C", "sh", "-c", script]);
    // The runtime is open once more if a waiting stack has been unwound through it.
    let files = recording.run.stdout.matches("ours").count().max(2);
    assert_eq!(recording.run.stdout, "ours\ndenied\n".repeat(files));
}

#[test]
#[ignore = "needs root"]
fn nothing_is_unpacked_below_another_users_folder() {
    let sandbox = Sandbox::new();
    sandbox.output_of(&["install", "-d", "-o", "65534", "theirs", "costscope-0"]);
    let home = format!("HOME={}", sandbox.path("theirs").display());
    let run =
        sandbox.run(&["env", "-u", "XDG_CACHE_HOME", &home, binary(), "preload-path", "fast"]);
    assert_eq!((run.status, &*run.stdout), (1, ""));
    assert_contains(&run.stderr, &["another user can change", "theirs"]);
}
