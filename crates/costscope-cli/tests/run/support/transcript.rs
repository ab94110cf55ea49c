//! Whole reports, compared with the `insta` snapshots in `tests/expected`.
//!
//! A missing or changed snapshot fails its test. To accept a change, run the test with
//! `INSTA_UPDATE=always`, and read the difference in Git.

use super::binary;
use std::path::Path;
use std::process::Command;

/// What a user would see of `costscope LINE` for each line. Every command must exit with `status`.
#[track_caller]
pub fn transcript(folder: &Path, status: i32, lines: &[&str]) -> String {
    let mut parts = Vec::new();
    for line in lines {
        let mut command = Command::new(binary());
        // The user's time zone, width and colours must not reach a snapshot.
        command.env_clear().env("TZ", "UTC0").current_dir(folder);
        let output = command.args(shlex::split(line).unwrap()).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        assert_eq!(output.status.code(), Some(status), "{line}: {stderr}");
        assert!(status == 0 || stdout.is_empty(), "{line} failed, but printed:\n{stdout}");
        let stderr: String =
            stderr.lines().map(|it| format!("2> {it}").trim_end().to_owned() + "\n").collect();
        parts.push(format!("{}\n{stdout}{stderr}", format!("$ costscope {line}").trim_end()));
    }
    parts.join("\n")
}

/// Compares `text` with `tests/expected/NAME.snap`. A name is a folder and a file, such as `heap/why`.
#[track_caller]
pub fn assert_snapshot(name: &str, text: &str) {
    let (folder, file) = name.split_once('/').unwrap();
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/expected").join(folder),
    );
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(|| insta::assert_snapshot!(file, text));
}
