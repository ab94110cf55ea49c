//! `costscope view` as a command. What its pages show is tested in a browser, in `crates/page/tests`.

#![cfg(unix)]

use std::fs;
use std::process::Command;
use tempfile::TempDir;

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        fs::write(folder.0.path().join("sort"), include_str!("sim/sort.json")).unwrap();
        folder
    }

    /// Standard output, and then standard error.
    fn view(&self, words: &str, variables: &[(&str, &str)], status: i32) -> String {
        let mut command = Command::new(env!("CARGO_BIN_EXE_costscope"));
        command.arg("view").args(words.split(' ')).current_dir(&self.0);
        let output = command.env_clear().envs(variables.iter().copied()).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(status), "{words}: {text}");
        text
    }
}

#[test]
fn the_page_is_named_after_the_file_and_its_path_is_printed() {
    let folder = Folder::new();
    let path = folder.0.path().canonicalize().unwrap().join("sort.html");
    assert_eq!(folder.view("sort --no-open", &[], 0), format!("{}\n", path.display()));
    let page = fs::read_to_string(path).unwrap();
    assert!(page.contains(r#"id="data-scaling""#) && !page.contains(r#"id="data-heap""#));
    assert_eq!(folder.view("sort -o -", &[], 0), page);
}

#[cfg(target_os = "linux")]
#[test]
fn a_browser_is_started_only_with_a_display_and_unless_told_not_to() {
    let folder = Folder::new();
    // There is no browser on this path, so an attempt shows as its complaint.
    let [path, display] = [("PATH", "/nonexistent"), ("DISPLAY", "none")];
    let complains =
        |words, variables: &[_]| folder.view(words, variables, 0).contains("set BROWSER");
    assert!(complains("sort", &[path, display]));
    assert!(!complains("sort", &[path]));
    assert!(!complains("sort --no-open", &[path, display]));

    assert!(
        Command::new("mkfifo").arg("opened").current_dir(&folder.0).status().unwrap().success()
    );
    let browser = ("BROWSER", "missing:/bin/sh -c 'echo \"$0\" >opened'");
    let printed = folder.view("sort", &[path, display, browser], 0);
    assert!(!printed.contains("set BROWSER"), "{printed}");
    assert_eq!(fs::read_to_string(folder.0.path().join("opened")).unwrap(), printed);
}

#[test]
fn mistakes_are_told_with_their_remedies_and_leave_no_page() {
    let folder = Folder::new();
    for (words, remedy) in [
        ("missing", "check the path"),
        ("sort -o ./sort", "is the input itself; choose another name with -o"),
        ("sort -o missing/page.html", "choose another place with -o"),
        ("sort --since 1s", "--since and --until cannot cut it"),
        ("sort sort", "holds only a task graph"),
    ] {
        let text = folder.view(words, &[], 1);
        assert!(text.contains(remedy), "{words}: {text}");
    }
    assert_eq!(folder.0.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_hard_link_to_the_input_is_not_written_over() {
    let folder = Folder::new();
    fs::hard_link(folder.0.path().join("sort"), folder.0.path().join("link")).unwrap();
    assert!(folder.view("sort -o link", &[], 1).contains("is the input itself"));
}
