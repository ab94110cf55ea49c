//! Reports on the files that are kept in the repository, which are the same on every machine.

use super::Sandbox;
use super::transcript::{assert_snapshot, transcript};
use std::path::Path;

const FOLDERS: [&str; 3] =
    ["../formats/tests/samples", "tests/samples/ghc", "tests/samples/recordings"];

impl Sandbox {
    /// Holds a copy of every sample, so that a report names no folder.
    pub fn with_samples() -> Self {
        let sandbox = Self::new();
        for folder in FOLDERS {
            for file in Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).read_dir().unwrap() {
                let file = file.unwrap();
                std::fs::copy(file.path(), sandbox.path("").join(file.file_name())).unwrap();
            }
        }
        sandbox
    }

    /// Each `costscope LINE` succeeds, and all that they print is the snapshot `name`.
    #[track_caller]
    pub fn assert_reports(&self, name: &str, lines: &[&str]) {
        assert_snapshot(name, &transcript(&self.path(""), 0, lines));
    }

    /// Each `costscope LINE` exits with `status`, and their messages are the snapshot `name`.
    #[track_caller]
    pub fn assert_refusals(&self, name: &str, status: i32, lines: &[&str]) {
        assert_snapshot(name, &transcript(&self.path(""), status, lines));
    }
}
