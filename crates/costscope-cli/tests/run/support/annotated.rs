//! Building the programs in `tests/programs/annotated`, and questions about their cost centres.

use super::{Recording, Sandbox};
use costscope_model::Measure;
use serde_json::Value;
use std::collections::BTreeMap;
use std::process::Command;
use std::sync::LazyLock;

pub const CRATE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../costscope");
pub const ONLY_SCOPES: &[&str] = &["--auto", "none"];

/// The library that Cargo has built for each crate.
static LIBRARIES: LazyLock<BTreeMap<String, String>> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    // With `--examples`, Cargo picks the features that it does for tests, and so reuses their build.
    cargo.current_dir(CRATE).args(["build", "--workspace", "--examples", "--message-format=json"]);
    let output = cargo.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let library = |message: Value| {
        let (name, file) = (message["target"]["name"].as_str()?, message["filenames"][0].as_str()?);
        Some((name.to_owned(), file.to_owned()))
    };
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    messages.filter_map(|message| library(message.unwrap())).collect()
});

pub fn built(name: &str) -> &'static str {
    &LIBRARIES[name]
}

/// What `rustc` needs to find the `costscope` crate, and the others that the programs use.
pub fn rust_flags() -> Vec<String> {
    let crates = [
        "async_trait",
        "costscope",
        "mimalloc",
        "parking_lot",
        "rayon",
        "tokio",
        "tracing",
        "tracing_subscriber",
    ];
    let folder = std::path::Path::new(built("tokio")).parent().unwrap().display();
    let externs = crates.map(|name| format!("--extern={name}={}", built(name)));
    [&externs[..], &[format!("-Ldependency={folder}")]].concat()
}

impl Sandbox {
    #[track_caller]
    pub fn build_annotated(&self, source: &str, flags: &[&str]) -> String {
        let found = match source.ends_with(".rs") {
            true => rust_flags(),
            false => vec![format!("-I{CRATE}/include")],
        };
        let flags: Vec<_> = found.iter().map(String::as_str).chain(flags.iter().copied()).collect();
        let (output, _) = source.split_once('.').unwrap();
        let path = format!("annotated/{source}");
        if !source.ends_with(".rs") {
            return self.build_as(output, &path, &flags);
        }
        // Only the compiler that has built the crates can use them.
        let linker = format!("-Clinker={}", std::env::var("TEST_CC").unwrap_or("cc".into()));
        self.build_with("rustc", output, &path, &[&flags[..], &[&linker]].concat())
    }

    /// A program that is built once, for tests that each put it in a sandbox of their own.
    pub fn annotated_bytes(source: &str) -> Vec<u8> {
        let sandbox = Self::new();
        std::fs::read(sandbox.path(&sandbox.build_annotated(source, &[]))).unwrap()
    }

    pub fn with_program(name: &str, bytes: &[u8]) -> Self {
        let sandbox = Self::new();
        std::fs::write(sandbox.path("bytes"), bytes).unwrap();
        // A file that this process has had open for writing may be busy in a child of another test.
        sandbox.output_of(&["install", "bytes", name]);
        sandbox
    }

    /// A scenario has these cost centres, whether or not functions are counted around them.
    #[track_caller]
    pub fn assert_centres(&self, command: &[&str], expected: &[(&str, u64, u64)]) {
        for options in [ONLY_SCOPES, &[]] {
            let recording = self.profile(options, command);
            assert_eq!(recording.run.status, 0, "{:?}", recording.run);
            recording.assert_centres(expected);
        }
    }
}

/// In place of bytes that are not the test's own.
pub const ANY: u64 = u64::MAX;

impl Recording {
    /// Of the tree with only the labels that are named here, these are the stacks, with entries and bytes.
    #[track_caller]
    pub fn assert_centres(&self, expected: &[(&str, u64, u64)]) {
        let named: Vec<_> = expected.iter().flat_map(|row| row.0.split(';')).collect();
        let mut found = BTreeMap::<String, (u64, u64)>::new();
        for (path, node) in self.below("MAIN") {
            let labels: Vec<_> = path.split(';').filter(|label| named.contains(label)).collect();
            if let Some(last) = labels.last() {
                let (entries, bytes) = found.entry(labels.join(";")).or_default();
                *entries += if path.rsplit(';').next() == Some(last) { node.entries } else { 0 };
                *bytes += node.individual[Measure::Bytes];
            }
        }
        for (path, ..) in expected.iter().filter(|row| row.2 == ANY) {
            found.entry(path.to_string()).or_default().1 = ANY;
        }
        let expected =
            expected.iter().map(|&(path, entries, bytes)| (path.into(), (entries, bytes)));
        assert_eq!(found, expected.collect(), "{:?}", self.profile.run);
    }
}
