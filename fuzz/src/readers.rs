//! The readers of other tools' files. What they accept goes on into the reports.

use crate::{reports, simulation};
use costscope_formats::ghc::read as ghc;
use costscope_formats::input::{self, Error, Purpose};
use costscope_formats::{cargo_timings, machine, task_json};
use costscope_model::simulation::Machine;
use costscope_model::tasks::TaskGraph;
use std::io::Write;

/// Reads a file as each command does: tells its kind from the content, and unpacks gzip.
pub fn any_file(bytes: &[u8]) {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    input::open(file.path(), Purpose::Simulation).iter().for_each(|it| reports::of(it, bytes));
}

pub fn ghc_prof(bytes: &[u8]) {
    ghc::prof::read(bytes).iter().for_each(|it| reports::of(it, bytes));
}

pub fn ghc_json(bytes: &[u8]) {
    ghc::json::read(bytes).iter().for_each(|it| reports::of(it, bytes));
}

/// Reads a `.hp` file and, after a zero byte, the `.prof` file that lists its retainer sets.
pub fn ghc_hp(bytes: &[u8]) {
    let mut files = bytes.splitn(2, |&byte| byte == 0);
    let Ok(mut profile) = ghc::hp::read(files.next().unwrap_or_default()) else { return };
    if ghc::sets::are_wanted(&profile) {
        let sets = ghc::sets::read(files.next().unwrap_or_default());
        ghc::sets::attach(&mut profile, sets.unwrap_or_default());
    }
    reports::of(&profile, bytes);
}

pub fn ghc_eventlog(bytes: &[u8]) {
    ghc::eventlog::read(bytes, true).iter().for_each(|it| reports::of(it, bytes));
}

fn simulate(bytes: &[u8], read: fn(&str) -> Result<TaskGraph, Error>) {
    if let Ok(Ok(graph)) = str::from_utf8(bytes).map(read) {
        simulation::on_usual_machines(&graph);
    }
}

pub fn task_json(bytes: &[u8]) {
    simulate(bytes, task_json::read);
}

pub fn cargo_timings(bytes: &[u8]) {
    simulate(bytes, cargo_timings::read_html);
    simulate(bytes, cargo_timings::read_json);
}

/// Reads a machine's description. One that was read must also survive `--print-machine`, and run a
/// graph.
pub fn machine(bytes: &[u8]) {
    let Ok(read) = machine::read(bytes, Machine::default()) else { return };
    let mut printed = Vec::new();
    machine::write(&read, &mut printed).unwrap();
    let again = machine::read(&printed[..], Machine::default()).unwrap();
    assert_eq!(again.settings(), read.settings());
    let graph = task_json::read(include_str!("../seeds/task_json/every-step.json")).unwrap();
    simulation::on(&graph, read);
}
