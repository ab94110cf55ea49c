//! Runs of `programs/resident.c`, and the parts of their RSS.

use super::{RECORDING, Recording, Sandbox, json::list};
use std::collections::BTreeMap;

pub const MIB: u64 = 1 << 20;

pub struct Scenario {
    pub sandbox: Sandbox,
    pub recording: Recording,
}

impl Scenario {
    #[track_caller]
    pub fn run(name: &str, options: &[&str], flags: &[&str]) -> Self {
        let sandbox = Sandbox::new();
        let recording =
            sandbox.record(options, &[&sandbox.build("resident.c", flags), name, "rss"]);
        assert_eq!((recording.run.status, &recording.profile.notes()[..]), (0, &[][..]));
        Self { sandbox, recording }
    }

    /// A figure that the program has printed.
    #[track_caller]
    pub fn printed(&self, name: &str) -> u64 {
        let mut lines = self.recording.run.stdout.lines().filter_map(|line| line.split_once('\t'));
        lines.find(|line| line.0 == name).unwrap().1.parse().unwrap()
    }

    pub fn text(&self, command: &str, options: &[&str]) -> String {
        self.sandbox.text(&[&[command, RECORDING], options].concat())
    }

    /// The last size of each band of `--by rss`. The bands must add up at every census, and at the last
    /// to what the program itself has read.
    #[track_caller]
    pub fn bands(&self) -> BTreeMap<String, u64> {
        let heap = self.sandbox.json(&["heap", RECORDING, "--by", "rss"]);
        for sample in list(&heap["samples"]) {
            assert_eq!(sample["bytes"], sample["rss_bytes"]);
        }
        let band = |it: &serde_json::Value| {
            (it["label"].as_str().unwrap().to_owned(), it["final_bytes"].as_u64().unwrap())
        };
        let bands: BTreeMap<_, _> = list(&heap["bands"]).iter().map(band).collect();
        // The way out of the program brings in some more pages of code.
        let (found, printed) = (bands.values().sum::<u64>(), self.printed("rss"));
        assert!(found.abs_diff(printed) <= (printed / 33).max(MIB / 2), "{found} for {printed}");
        bands
    }
}

pub fn starting_with(bands: &BTreeMap<String, u64>, start: &str) -> u64 {
    bands.iter().filter(|band| band.0.starts_with(start)).map(|band| band.1).sum()
}

#[track_caller]
pub fn assert_near(found: u64, expected: u64, percent: u64) {
    assert!(
        found.abs_diff(expected) * 100 <= expected * percent,
        "{found} is not within {percent}% of {expected}"
    );
}
