//! Exported traces, as LTTng would have recorded them and as other people's readers see them.

#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]

mod babeltrace;
mod ctf;
mod lttng;
mod perfetto;

use costscope_workloads::{self as workloads, Words, output_of, text};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use tempfile::TempDir;

const HOOKS: &str = "-finstrument-functions";
/// Each fits the 15 bytes of a thread's name.
const AWKWARD_NAMES: [&str; 4] = ["say \"hi\"", "back\\slash\\", "two\nlines\t", "größe-線"];

static COSTSCOPE: LazyLock<PathBuf> =
    LazyLock::new(|| workloads::workspace_program("costscope").unwrap());

/// A folder for programs and their traces.
struct Scene {
    folder: PathBuf,
    _root: TempDir,
}

impl Scene {
    fn new(name: &str) -> Self {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().canonicalize().unwrap().join(name);
        std::fs::create_dir(&folder).unwrap();
        Self { folder, _root: root }
    }

    #[track_caller]
    fn run(&self, program: &Path, arguments: &[&str]) -> String {
        output_of(Command::new(program).args(arguments).current_dir(&self.folder)).unwrap()
    }

    fn library(&self, name: &str, work: &str, flags: &[&str]) -> String {
        let names = [format!("-DWORK={work}"), format!("-DSTEP={name}_step")];
        let flags = [&[HOOKS, "-shared", "-fPIC", &names[0], &names[1]], flags].concat();
        workloads::compile_as(&format!("lib{name}.so"), "traced_library.c", &flags, &self.folder)
            .unwrap()
    }

    /// `traced.c`, with these threads, and the plugins `first` and `other` built with these flags.
    fn program(&self, threads: &[&str], [first, other]: [&[&str]; 2]) -> Words {
        let linked = self.library("linked", "linked_work", &[]);
        let objcopy = |arguments: &[&str]| self.run("objcopy".as_ref(), arguments);
        objcopy(&["--only-keep-debug", &linked, "linked.debug"]);
        objcopy(&["--strip-debug", "--add-gnu-debuglink=linked.debug", &linked]);
        let flags = [HOOKS, &linked, "-ldl"];
        let mut words =
            vec![workloads::compile_as("traced", "traced.c", &flags, &self.folder).unwrap()];
        words.extend(threads.iter().chain(&["--"]).map(|&word| word.to_owned()));
        words.push(self.library("first", "plugin_work", first));
        words.push(self.library("other", "plugin_work", other));
        words
    }

    /// Gives the program's output.
    #[track_caller]
    fn trace(&self, options: &[&str], program: &[String]) -> String {
        let program: Vec<_> = program.iter().map(String::as_str).collect();
        self.run(&COSTSCOPE, &[&["trace", "-o", "trace"], options, &["--"], &program].concat())
    }

    #[track_caller]
    fn export(&self, format: &str) -> PathBuf {
        let output = self.folder.join(format);
        self.run(&COSTSCOPE, &["export", "trace", "--to", format, "-o", &text(&output)]);
        output
    }
}

/// Names the first line that differs, where `assert_eq` would print thousands.
#[track_caller]
fn assert_same_lines(what: &str, found: &[String], expected: &[String]) {
    for line in 0..found.len().max(expected.len()) {
        assert_eq!(found.get(line), expected.get(line), "line {line} of {what}");
    }
}
