//! Threads, signals, forks, libraries and censuses at once, to the end or to a kill at any moment.

use crate::support::modes::{MODES, Mode, seeds};
use crate::support::{Finished, Job, RECORDING, Recording, Sandbox, assert_contains, wait_until};
use costscope_model::Exit;
use rustix::process::{Pid, Signal, kill_process};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

const FUNCTIONS: [&str; 4] = ["counted", "handled", "library_work", "allocate"];
const STEPS: &str = "60";

struct Stress(Sandbox);

impl Stress {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        sandbox.build_for_all_modes("stress.c", &[]);
        for library in ["libfirst.so", "libsecond.so"] {
            sandbox.build_as(library, "library.c", &["-shared", "-fPIC", "-finstrument-functions"]);
        }
        Self(sandbox)
    }

    fn plain_output(&self, seed: u64) -> String {
        self.0.output_of(&["./plain", &seed.to_string(), STEPS]).replace("started\n", "")
    }

    fn start(&self, mode: Mode, seed: u64, steps: &str, launcher: &[&str]) -> Job {
        println!("{mode:?}, seed {seed}");
        let program = [mode.program(), &seed.to_string(), steps];
        let job = Job::start(self.0.command(&[launcher, &mode.recorder(), &program].concat()));
        job.expect_line("started");
        job
    }

    /// The program's own counts of `FUNCTIONS`, and its id.
    fn truth(&self) -> Vec<u64> {
        let bytes = std::fs::read(self.0.path("entries")).unwrap();
        bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect()
    }

    /// For each function that the mode counts, its entries by the recording and by the program.
    fn entries(&self, mode: Mode, recording: &Recording) -> Vec<(u64, u64)> {
        let recorded = match mode {
            Mode::Light | Mode::Tasks => return Vec::new(),
            Mode::Trace => {
                let traced = self.0.read_trace(RECORDING, Finished::default());
                FUNCTIONS.map(|function| traced.entries(function))
            }
            _ => FUNCTIONS.map(|function| recording.entries(function)),
        };
        recorded.into_iter().zip(self.truth()).collect()
    }

    /// Nothing that the recorder or the runtime made may stay: no process, and no other file.
    fn assert_tidy(&self) {
        wait_until("every process to end", || self.0.processes().is_empty());
        let files = self.0.path("").read_dir().unwrap().map(|it| it.unwrap().file_name());
        let mut files: Vec<_> = files.collect();
        files.sort();
        assert_eq!(files, ["entries", "hooked", "libfirst.so", "libsecond.so", RECORDING, "plain"]);
    }
}

fn wait_for_a_random_moment(mode: Mode, seed: u64) {
    let mut hasher = DefaultHasher::new();
    (mode as u8, seed).hash(&mut hasher);
    std::thread::sleep(Duration::from_micros(hasher.finish() % 300_000));
}

#[test]
fn output_and_entries_are_exact() {
    let stress = Stress::new();
    for seed in seeds(1) {
        let plain = stress.plain_output(seed);
        for mode in MODES {
            let recording = stress.0.finish_recording(stress.start(mode, seed, STEPS, &[]));
            let run = &recording.run;
            assert_eq!((run.status, &run.stdout), (0, &plain), "{}", run.stderr);
            assert!(!run.stderr.contains("wrote over"), "{}", run.stderr);
            let entries = stress.entries(mode, &recording);
            assert!(entries.iter().all(|(recorded, truth)| recorded == truth), "{entries:?}");
            stress.assert_tidy();
        }
    }
}

#[test]
fn a_program_that_is_killed_at_any_moment_loses_no_entry() {
    /// Each thread may be between its entry and the program's count of it.
    const UNDER_WAY: u64 = 16;
    let stress = Stress::new();
    for (seed, mode) in seeds(1).flat_map(|seed| MODES.map(|mode| (seed, mode))) {
        let job = stress.start(mode, seed, "1000000", &[]);
        wait_for_a_random_moment(mode, seed);
        let program = Pid::from_raw(stress.truth()[FUNCTIONS.len()] as i32).unwrap();
        kill_process(program, Signal::KILL).unwrap();
        let recording = stress.0.finish_recording(job);
        let run = &recording.run;
        assert_eq!((run.status, recording.profile.exit), (137, Some(Exit::Signal(9))), "{run:?}");
        assert!(!run.stderr.contains("wrote over"), "{}", run.stderr);
        let entries = stress.entries(mode, &recording);
        let is_whole = |&(recorded, truth)| (truth..=truth + UNDER_WAY).contains(&recorded);
        assert!(entries.iter().all(is_whole), "{entries:?}\n{}", run.stderr);
        stress.assert_tidy();
    }
}

#[test]
fn a_recorder_that_is_killed_at_any_moment_spares_the_program_and_leaves_a_partial_file() {
    let stress = Stress::new();
    for seed in seeds(1) {
        let plain = stress.plain_output(seed);
        for mode in MODES {
            // A recorder that dies during a snapshot cannot see the threads back into their calls.
            let launcher: &[_] =
                if mode == Mode::Retainers { &["env", "WAITS_MAY_FAIL=1"] } else { &[] };
            let job = stress.start(mode, seed, STEPS, launcher);
            wait_for_a_random_moment(mode, seed);
            job.signal(Signal::KILL);
            let recording = stress.0.finish_recording(job);
            assert_eq!(recording.run.stdout, plain, "{}", recording.run.stderr);
            let entries = stress.entries(mode, &recording);
            assert!(entries.iter().all(|(recorded, truth)| recorded <= truth), "{entries:?}");
            let reader = if recording.profile.tasks.is_empty() { "report" } else { "sim" };
            let report = stress.0.costscope(&[reader, RECORDING]);
            assert_eq!(report.status, 0, "{report:?}");
            assert_contains(&(report.stdout + &report.stderr).to_lowercase(), &["partial"]);
            stress.assert_tidy();
        }
    }
}
