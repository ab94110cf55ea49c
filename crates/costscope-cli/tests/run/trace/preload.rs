//! Tracing with `LD_PRELOAD` alone.

use super::NESTING;
use crate::support::{Finished, Job, RECORDING, Sandbox, assert_contains, binary};
use costscope_model::Exit;
use std::fs::{self, File, FileTimes, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

const OUTPUT: (&str, &str) = ("COSTSCOPE_OUTPUT", RECORDING);

struct Preloading {
    sandbox: Sandbox,
    library: String,
}

fn unpack(sandbox: &Sandbox, kind: &str) -> String {
    let mut command = sandbox.command(&[binary(), "preload-path", kind]);
    command.env("XDG_CACHE_HOME", sandbox.path("cache"));
    let run = Job::start(command).finish();
    assert_eq!((run.status, &*run.stderr), (0, ""));
    assert!(run.stdout.starts_with(sandbox.path("cache/costscope/").to_str().unwrap()), "{run:?}");
    run.stdout.trim_end().into()
}

impl Preloading {
    fn new(source: &str) -> Self {
        let sandbox = Sandbox::new();
        sandbox.build_traced(source, &[]);
        Self { library: unpack(&sandbox, "fast"), sandbox }
    }

    fn start(&self, variables: &[(&str, &str)], words: &[&str]) -> Job {
        let mut command = self.sandbox.command(words);
        command.env_remove("COSTSCOPE_OUTPUT").env_remove("COSTSCOPE_OPTIONS");
        command.env("LD_PRELOAD", &self.library).envs(variables.iter().copied());
        Job::start(command)
    }

    /// Checks that the output and status are those of a plain run.
    #[track_caller]
    fn run(&self, variables: &[(&str, &str)], words: &[&str]) -> Finished {
        let (plain, run) = (self.sandbox.run(words), self.start(variables, words).finish());
        assert_eq!((run.status, &run.stdout), (plain.status, &plain.stdout), "{}", run.stderr);
        run
    }

    /// Runs a script in a shell that is not traced. A `Job` would wait for the recorder too, since
    /// that holds its standard error.
    #[track_caller]
    fn script(&self, script: &str) -> String {
        self.sandbox.output_of(&["sh", "-c", script, "sh", &self.library, binary()])
    }

    fn traces(&self) -> Vec<String> {
        let names = fs::read_dir(self.sandbox.path("")).unwrap();
        let names = names.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.filter(|name| name.contains(".costscope")).collect()
    }
}

#[test]
fn both_kinds_write_to_the_default_name_or_the_chosen_one() {
    let mut it = Preloading::new("calls.c");
    let calls = format!("main(nesting({NESTING}))");
    let job = it.start(&[], &["./calls", "nesting"]);
    let name = format!("calls.{}.costscope", job.id());
    let fast = it.sandbox.read_trace(&name, job.finish());
    fast.assert_calls(&[&calls]);
    assert_eq!((fast.run.status, &*fast.run.stdout), (0, "nesting done\n"));
    assert_contains(&fast.run.stderr, &[&format!("costscope report {name}")]);
    assert!(fast.profile.trace.sites.iter().all(|site| site.caller.is_none()));
    assert_eq!(it.traces(), [name]);

    assert_eq!(unpack(&it.sandbox, "fast"), it.library);
    it.library = unpack(&it.sandbox, "verbose");
    fs::write(it.sandbox.path(RECORDING), [&b"\x89costscope\r\n"[..], &[b'x'; 100_000]].concat())
        .unwrap();
    let verbose = it.sandbox.read_trace(RECORDING, it.run(&[OUTPUT], &["./calls", "nesting"]));
    verbose.assert_calls(&[&calls]);
    assert_eq!((&*verbose.run.stderr, &*verbose.profile.notes()), ("", &[][..]));
    assert!(verbose.profile.trace.sites.iter().all(|site| site.caller.is_some()));
}

#[test]
fn a_descriptor_that_is_named_as_the_output_is_the_programs() {
    let it = Preloading::new("calls.c");
    let start = "COSTSCOPE_OUTPUT=/dev/fd/3 LD_PRELOAD=$1 ./calls nesting 3>out.costscope";
    let folded = it.script(&format!("{start}; $2 export out.costscope --to folded --by entries"));
    assert_contains(&folded, &["main;nesting 1\n"]);
}

#[test]
fn options_are_taken_and_bad_settings_leave_the_program_untraced() {
    let it = Preloading::new("calls.c");
    let command = ["./calls", "nesting"];
    for (variable, value, message) in [
        ("COSTSCOPE_OPTIONS", "--nope", "unexpected argument '--nope'"),
        ("COSTSCOPE_OPTIONS", "--buffer 0", "from 0.125 to 1024"),
        ("COSTSCOPE_OPTIONS", "--exclude 'leaf", "unclosed quote"),
        ("COSTSCOPE_OUTPUT", "missing/out.costscope", "Cannot write missing/out.costscope"),
    ] {
        let run = it.run(&[(variable, value)], &command);
        assert_contains(&run.stderr, &[variable, message, "untraced"]);
        assert_eq!(it.traces(), [""; 0]);
    }
    let run =
        it.run(&[OUTPUT, ("COSTSCOPE_OPTIONS", "--exclude 'in*' --exclude=\"leaf\"")], &command);
    it.sandbox.read_trace(RECORDING, run).assert_calls(&["main(nesting(outer(after)*2))"]);

    fs::remove_file(std::path::Path::new(&it.library).with_file_name("costscope")).unwrap();
    assert_contains(&it.run(&[], &command).stderr, &["not traced", "costscope preload-path"]);
}

#[test]
fn the_trace_can_be_read_as_soon_as_the_program_is_gone() {
    let it = Preloading::new("endings.c");
    let start = "COSTSCOPE_OUTPUT=out.costscope LD_PRELOAD=$1 ./endings ends";
    for (ending, status) in [("exit", 43), ("_exit", 42)] {
        it.script(&format!("{start} {ending}; cp out.costscope copy"));
        let traced = it.sandbox.read_trace("copy", Finished::default());
        assert_eq!(traced.profile.exit, Some(Exit::Code(status)));
        assert_eq!(
            (traced.entries("after"), traced.entries("farewell")),
            (1, (status - 42).into())
        );
    }
    for ending in ["kill", "segfault"] {
        let report = it.script(&format!("{start} {ending}; $2 report out.costscope"));
        assert_contains(&report, &["(Final)", " after "]);
        let traced = it.sandbox.read_trace(RECORDING, Finished::default());
        traced.assert_calls(&["main(ends(work(leaf*1000) last(after)?)?)?"]);
    }
    // This recorder is not the program's parent, so it cannot learn the signal.
    assert_contains(
        &it.sandbox.refusal(&["diff", "copy", RECORDING, "--fail-above=entries=900%"]),
        &["OLD exited with status 42, and NEW was killed by a signal."],
    );
    // With the variable exported, the reader gets the library too.
    let folded = it.script(
        "export COSTSCOPE_OUTPUT=out.costscope LD_PRELOAD=$1; ./endings ends exit
         $2 export out.costscope --to folded --by entries",
    );
    assert_contains(&folded, &["main;ends;last;farewell;leaf 1\n"]);
}

#[test]
fn a_second_trace_does_not_take_the_file_of_a_running_one() {
    let it = Preloading::new("endings.c");
    let first = it.start(&[OUTPUT], &["./endings", "in_steps"]);
    first.expect_line("ready");
    let second = it.start(&[OUTPUT], &["./endings", "ends"]);
    let name = format!("{RECORDING}.{}", second.id());
    let second = it.sandbox.read_trace(&name, second.finish());
    second.assert_calls(&["main(ends(work(leaf*1000) last(after)))"]);
    assert_contains(&second.run.stderr, &[&name]);
    assert_eq!(it.sandbox.finish_tracing(first).entries("leaf"), 101_000);
}

/// This recorder is no ancestor of the program.
#[test]
fn save_finds_the_recorder_from_the_programs_id() {
    let it = Preloading::new("endings.c");
    let job = it.start(&[OUTPUT, ("COSTSCOPE_OPTIONS", "--flight 1")], &["./endings", "in_steps"]);
    job.expect_line("ready");
    it.sandbox.output_of(&[binary(), "save", &job.id().to_string()]);
    let saved = it.sandbox.read_trace(RECORDING, Finished::default());
    saved.assert_calls(&["main(in_steps(work(leaf*1000))?)?"]);
    job.finish();
}

#[test]
fn children_share_the_trace_and_the_recorder_stays_out_of_sight() {
    let it = Preloading::new("processes.c");
    let traced = |words: &[&str]| it.sandbox.read_trace(RECORDING, it.run(&[OUTPUT], words));
    traced(&["./processes", "looks_around"]).assert_calls(&["main(looks_around)"]);
    let image = "main(image(leaf))";
    traced(&["sh", "-c", "./processes image; ./processes spawns; exec ./processes execs"])
        .assert_calls(&[
            image,
            "main(spawns(after))",
            image,
            "main(execs(leaf replaces!)!)!",
            image,
        ]);
    traced(&["./processes", "daemonises"]).assert_calls(&[
        "main(daemonises(forks(splits(leaf) after)))",
        "^main(^daemonises(^forks(^splits in_child(leaf*3))?)?)?",
    ]);
    assert_eq!(it.traces(), [RECORDING]);

    let before = fs::read(it.sandbox.path(RECORDING)).unwrap();
    for variables in [&[OUTPUT][..], &[]] {
        let run = it.run(variables, &["sh", "-c", "echo no hooks; exit 3"]);
        assert_contains(&run.stderr, &["no hooks", "-finstrument-functions"]);
    }
    assert_eq!(it.traces(), [RECORDING]);
    assert!(fs::read(it.sandbox.path(RECORDING)).unwrap() == before, "the old trace was touched");
}

#[test]
fn nothing_is_unpacked_where_another_user_could_swap_it() {
    let sandbox = Sandbox::new();
    for (cache, mode, is_safe) in [("open", 0o777, false), ("sticky", 0o1777, true)] {
        let cache = sandbox.path(cache);
        fs::create_dir(&cache).unwrap();
        fs::set_permissions(&cache, Permissions::from_mode(mode)).unwrap();
        let mut command = sandbox.command(&[binary(), "preload-path", "fast"]);
        command.env("XDG_CACHE_HOME", &cache).env_remove("HOME");
        let run = Job::start(command).finish();
        assert_eq!(
            (run.status, Path::new(&run.stdout).starts_with(cache)),
            (0, is_safe),
            "{run:?}"
        );
    }
}

#[test]
fn a_damaged_library_is_unpacked_again() {
    let sandbox = Sandbox::new();
    let library = unpack(&sandbox, "fast");
    let sound = fs::read(&library).unwrap();
    fs::write(&library, vec![0; sound.len()]).unwrap();
    assert!(fs::read(unpack(&sandbox, "fast")).unwrap() == sound);
}

#[test]
fn builds_that_are_long_out_of_use_are_removed() {
    let it = Preloading::new("endings.c");
    let (ours, home) =
        (Path::new(&it.library).parent().unwrap(), it.sandbox.path("cache/costscope"));
    let age = |folder: &Path, days: u64| {
        let then = SystemTime::now() - Duration::from_secs(days * 24 * 3600);
        for path in [&folder.join("costscope"), folder] {
            let times = FileTimes::new().set_accessed(then).set_modified(then);
            File::open(path).unwrap().set_times(times).unwrap();
        }
    };
    for (name, days) in [("old", 31), ("recent", 29)] {
        fs::create_dir(home.join(name)).unwrap();
        fs::write(home.join(name).join("costscope"), "").unwrap();
        age(&home.join(name), days);
    }
    let job = it.start(&[], &["sh", "-c", "echo ready; read line"]);
    job.expect_line("ready");
    fs::rename(ours, home.join("running")).unwrap();
    age(&home.join("running"), 31);
    unpack(&it.sandbox, "fast");
    assert_eq!(["old", "recent", "running"].map(|it| home.join(it).exists()), [false, true, true]);
    job.finish();
}
