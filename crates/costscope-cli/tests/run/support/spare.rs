//! Checks the output of `programs/spare.*` against a walk.

use super::json::list;
use super::{RECORDING, Sandbox};

#[track_caller]
pub fn assert_as_printed(sandbox: &Sandbox, program: &str) {
    let recording = sandbox.profile(&["--retainers", "-i", "off"], &[program]);
    let why = sandbox.json(&["why", RECORDING]);
    assert!(recording.run.stdout.lines().count() > 3);
    for (name, expected) in recording.run.stdout.lines().filter_map(|line| line.split_once('\t')) {
        let own = list(&why["holdings"])
            .iter()
            .filter(|it| it["retainer_set"].as_str().unwrap().ends_with(name));
        let spare: Option<u64> =
            own.map(|it| it["spare_bytes"].as_u64().unwrap()).reduce(|a, b| a + b);
        assert_eq!(spare, expected.parse().ok(), "{name}:\n{}", sandbox.why(&["--all"]).stdout);
    }
}
