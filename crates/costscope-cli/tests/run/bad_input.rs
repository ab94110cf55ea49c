//! Closed pipes, and input that is larger than the memory allowed.

use crate::support::json::sample;
use crate::support::{Finished, Sandbox, assert_contains, binary};
use std::fs::{self, File};
use std::io::{self, Write};

fn recording(name: &str) -> String {
    format!("{}/../formats/tests/samples/{name}.costscope", env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn a_closed_pipe_ends_each_command_quietly() {
    let sandbox = Sandbox::new();
    let [profile, heap, trace, tasks] =
        &["version-1", "version-1-heap", "version-2", "version-1-tasks"].map(recording);
    let eventlog = &sample("pipe-N2-l.eventlog");
    let mut commands = vec![
        vec!["--help"],
        vec!["completions", "bash"],
        vec!["preload-path", "fast"],
        vec!["report", eventlog],
        vec!["sim", "--print-machine"],
        vec!["sim", tasks, "--gr", "/dev/stdout"],
        vec!["sim", tasks, "--trace", "/dev/stdout"],
        vec!["view", profile, "--no-open"],
        vec!["view", profile, "-o", "-"],
        vec!["merge", profile, "-o", "/dev/stdout"],
        vec!["export", profile, "--to", "folded", "-o", "/dev/stdout"],
        vec!["export", trace, "--to", "perfetto"],
    ];
    for format in [
        "ghc-prof",
        "ghc-json",
        "folded",
        "pprof",
        "firefox",
        "speedscope",
        "callgrind",
        "hp",
        "svg",
    ] {
        commands.push(vec!["export", heap, "--to", format]);
    }
    let with_json: [&[&str]; 6] = [
        &["report", profile],
        &["replay", trace],
        &["heap", heap],
        &["why", heap],
        &["sim", tasks],
        &["diff", profile, heap],
    ];
    for words in with_json {
        commands.extend([words.to_vec(), [words, &["--json"]].concat()]);
    }
    for words in commands {
        let mut command = sandbox.command(&[&[binary()], &words[..]].concat());
        let output = command.env("XDG_CACHE_HOME", sandbox.path("cache"));
        let output = output.stdout(closed_pipe()).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !said.contains("pipe"), "{words:?}: {said}");
    }
}

#[test]
fn a_closed_pipe_for_our_own_words_is_no_failure() {
    let (sandbox, tasks) = (Sandbox::new(), &recording("version-1-tasks"));
    let commands: [&[&str]; 4] = [
        &["run", "--", "true"],
        &["tasks", "--", "true"],
        &["sim", tasks, "--stats", "--debug", "all"],
        &["diff", &recording("version-1"), &recording("version-1-heap")],
    ];
    for words in commands {
        let mut command = sandbox.command(&[&[binary()], words].concat());
        let status = command.stdout(closed_pipe()).stderr(closed_pipe()).status().unwrap();
        assert!(status.success(), "{words:?}: {status}");
    }
}

/// A pipe that `head` has left.
fn closed_pipe() -> io::PipeWriter {
    io::pipe().unwrap().1
}

fn under_cap(sandbox: &Sandbox, mebibytes: u32, words: &[&str]) -> Finished {
    let script = format!("ulimit -v {}; exec \"$@\"", mebibytes << 10);
    sandbox.run(&[&["sh", "-c", &script, "sh", binary()], words].concat())
}

#[test]
fn huge_files_are_refused_within_two_gibibytes() {
    let starts: [(&[u8], &str); 7] = [
        (b"\0", "not a costscope recording"),
        (b"{", "limit of 256 MiB"),
        (b"<html>", "limit of 256 MiB"),
        (b"JOB \"app\"\n", "limit of 64 MiB"),
        (b"Time and Allocation Profiling Report\n", "limit of 64 MiB"),
        (b"hdrbhetb", "eventlog"),
        (b"\x89costscope\r\n\x01\0\0\0\xff\xff\xff\xff", "limit of 2 GiB"),
    ];
    let sandbox = Sandbox::new();
    for (start, reason) in starts {
        let mut file = File::create(sandbox.path("huge")).unwrap();
        // The rest is a hole, which takes no room.
        file.write_all(start).and_then(|()| file.set_len(8 << 30)).unwrap();
        let refused = under_cap(&sandbox, 2048, &["report", "huge"]);
        assert_contains(&refused.stderr, &["cannot read huge", reason]);
        assert_eq!(refused.status, 1);
    }
}

#[test]
fn running_out_of_memory_is_an_error_with_a_remedy() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("large"), "{").unwrap();
    File::options().append(true).open(sandbox.path("large")).unwrap().set_len(250 << 20).unwrap();
    let refused = under_cap(&sandbox, 200, &["sim", "large"]);
    assert_contains(&refused.stderr, &["out of memory", "raise `ulimit -v`"]);
    assert_eq!(refused.status, 1);
}
