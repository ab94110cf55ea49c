//! `heap --lifetimes`, and the ages of what each holder keeps.

use crate::support::json::list;
use crate::support::resident::Scenario;
use crate::support::{RECORDING, assert_contains};
use serde_json::{Value, json};

fn sites(run: &Scenario, file: &str) -> Vec<Value> {
    list(&run.sandbox.json(&["heap", file, "--lifetimes"])["sites"]).to_vec()
}

#[track_caller]
fn site<'a>(sites: &'a [Value], function: &str) -> &'a Value {
    sites.iter().find(|it| it["stack"][0] == function).unwrap()
}

#[test]
fn each_stack_has_its_counts_sizes_ages_and_copies() {
    let run = Scenario::run("lifetimes", &["--heap"], &[]);
    let sites = sites(&run, RECORDING);
    let figures = |name| {
        Value::from_iter(
            ["blocks", "short_lived_blocks", "final_blocks", "least_bytes", "most_bytes"]
                .map(|it| site(&sites, name)[it].clone()),
        )
    };
    assert_eq!(figures("at_once"), json!([5000, 5000, 0, 10, 99]));
    assert_eq!(figures("overlapping"), json!([5000, 0, 1, 300, 300]));
    assert_eq!(figures("parse"), json!([3000, 1, 0, 100, 100]));
    let sizes = json!([{"up_to_bytes": 16, "blocks": 392}, {"up_to_bytes": 64, "blocks": 2683}, {"up_to_bytes": 256, "blocks": 1925}]);
    assert_eq!(site(&sites, "at_once")["sizes"], sizes);
    // Each has slept for 0.15 s, and a busy machine can only add to that.
    let ages = list(&site(&sites, "parse")["ages"]);
    assert!(
        !ages.is_empty() && ages.iter().all(|it| it["under_s"].as_f64().is_none_or(|it| it >= 1.0)),
        "{ages:?}"
    );
    assert!(run.printed("copied") > 100_000);
    assert_eq!(site(&sites, "growing")["copied_bytes"], run.printed("copied"));
    assert_eq!(site(&sites, "remapped")["copied_bytes"], 0);

    assert_contains(&run.text("heap", &["--lifetimes"]), &["10 B..99 B", "at_once/lifetimes/main"]);
    let by_blocks = run.text("report", &["--functions", "--sort", "blocks"]);
    assert!(
        by_blocks.find("overlapping") < by_blocks.find("parse")
            && by_blocks.find("parse") < by_blocks.find("remapped"),
        "{by_blocks}"
    );
}

#[test]
fn lifetimes_add_up_in_a_merge() {
    let run = Scenario::run("at_once", &["--heap"], &[]);
    run.sandbox.text(&["merge", RECORDING, RECORDING, "-o", "sum"]);
    assert_eq!(site(&sites(&run, "sum"), "at_once")["short_lived_blocks"], 10_000);
}

#[test]
fn a_holder_has_the_age_of_its_blocks() {
    let run = Scenario::run("ages", &["--retainers", "-i", "off"], &[]);
    let why = run.sandbox.json(&["why", RECORDING]);
    let [old, new] = ["static old_blocks", "static new_blocks"].map(|set| {
        list(&why["holdings"]).iter().find(|it| it["retainer_set"] == set).unwrap()["mean_age_s"]
            .as_f64()
            .unwrap()
    });
    assert!(old - new > 0.39 && old <= why["elapsed_s"].as_f64().unwrap(), "{old} and {new}");
    assert_contains(&run.text("why", &["old_blocks"]), &[" ago"]);
}
