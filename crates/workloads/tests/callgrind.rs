//! Entries must equal callgrind's, which gets them by running every instruction in a simulator.

use costscope_workloads::{self as workloads, output_of};
use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::process::Command;

fn run(tool: &[&str], program: &[String], directory: &Path) -> String {
    let preload = directory.join("fixed_random.so");
    let mut compile = Command::new("cc");
    output_of(
        compile
            .args(["-shared", "-fPIC", &workloads::source("fixed_random.c"), "-o"])
            .arg(&preload),
    )
    .unwrap();
    let mut command = Command::new(tool[0]);
    output_of(
        command.args(&tool[1..]).args(program).current_dir(directory).env("LD_PRELOAD", preload),
    )
    .unwrap()
}

/// The name and number of calls of each function that callgrind saw called in `executable`, by address.
fn callgrind_calls(output: &str, executable: &Path) -> BTreeMap<u64, (String, u64)> {
    let mut calls: BTreeMap<u64, (String, u64)> = BTreeMap::new();
    let (mut object, mut callee_object, mut callee) = ("", None, "");
    for (key, value) in output.lines().filter_map(|line| line.split_once('=')) {
        match key {
            "ob" => object = value,
            "cob" => callee_object = Some(value),
            "cfn" => callee = value,
            "calls" if Path::new(callee_object.take().unwrap_or(object)) == executable => {
                let (count, address) = value.trim().split_once(" 0x").unwrap();
                let address = u64::from_str_radix(address, 16).unwrap();
                calls.entry(address).or_insert((callee.into(), 0)).1 +=
                    count.parse::<u64>().unwrap();
            }
            _ => {}
        }
    }
    // Callgrind also calls it a call when control moves to a cold part, a PLT or the start-up files.
    calls.retain(|_, (name, _)| {
        !name.starts_with("0x") && !name.ends_with(".cold") && name != "(below main)"
    });
    calls
}

/// Up to 1% may differ: addresses and the environment are not the same under the two tools.
fn assert_entries_agree(program: &[String], min_functions: usize) {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    let plain_format =
        ["--dump-instr=yes", "--dump-line=no", "--compress-strings=no", "--compress-pos=no"];
    let callgrind =
        [&["valgrind", "--tool=callgrind", "--callgrind-out-file=calls"][..], &plain_format]
            .concat();
    let costscope = workloads::workspace_program("costscope").unwrap();
    let simulated = run(&callgrind, program, directory);
    assert_eq!(
        run(&[costscope.to_str().unwrap(), "run", "-o", "profile"], program, directory),
        simulated
    );

    let executable = Path::new(&program[0]).canonicalize().unwrap();
    let expected =
        callgrind_calls(&std::fs::read_to_string(directory.join("calls")).unwrap(), &executable);
    let profile =
        costscope_formats::recording::read(File::open(directory.join("profile")).unwrap()).unwrap();
    let mut entries: BTreeMap<u64, u64> = BTreeMap::new();
    for (&(_, call), counts) in &profile.counts {
        let code = profile.centres[profile.calls[call.index()].centre.index()].code;
        if let Some(code) =
            code.filter(|code| Path::new(&profile.binaries[code.binary.index()].path) == executable)
        {
            *entries.entry(code.address.0).or_default() += counts.entries;
        }
    }
    let differing: Vec<_> = (expected
        .iter()
        .filter(|&(address, (_, calls))| entries.get(address) != Some(calls)))
    .map(|(address, (name, calls))| format!("{name}: {:?}, not {calls}", entries.get(address)))
    .collect();
    println!(
        "{} of {} functions agree. The others: {differing:#?}",
        expected.len() - differing.len(),
        expected.len()
    );
    assert!(expected.len() >= min_functions);
    assert!(100 * differing.len() <= expected.len());
}

#[test]
#[ignore = "needs valgrind"]
fn lua() {
    let directory = tempfile::tempdir().unwrap();
    assert_entries_agree(&workloads::lua(directory.path()).unwrap(), 250);
}

#[test]
#[ignore = "needs valgrind"]
fn cargo() {
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    let command = [&*workloads::cargo().unwrap(), "verify-project", "--manifest-path", manifest];
    assert_entries_agree(&command.map(String::from), 1000);
}

#[test]
#[ignore = "needs valgrind"]
fn cpp() {
    let directory = tempfile::tempdir().unwrap();
    let lines = "10000".to_owned();
    assert_entries_agree(&[workloads::cpp(directory.path()).unwrap(), vec![lines]].concat(), 50);
}
