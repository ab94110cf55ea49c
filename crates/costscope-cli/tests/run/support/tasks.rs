//! Recording tasks on one core, and questions about the graph and its prediction.

use super::{COSTSCOPE, RECORDING, Recording, Sandbox};
use costscope_model::TaskId;
use costscope_model::tasks::{Action, Step};

/// 60 ms by itself, and 640 ms that can be shared evenly.
pub const SERIAL_AND_SHARED: [f64; 2] = [700.0, 60.0 + 640.0 / 16.0];
/// A fifth of the work is inside one lock.
pub const HOT_LOCK: [f64; 2] = [640.0, 128.0];
/// 48 rounds, in which one thread works for 2 ms and fifteen for 0.5.
pub const UNEVEN_BARRIERS: [f64; 2] = [48.0 * 9.5, 48.0 * 2.0];

impl Sandbox {
    /// The program gets one core, and believes in sixteen.
    #[track_caller]
    pub fn record_tasks(&self, command: &[&str]) -> Recording {
        let allowed = rustix::thread::sched_getaffinity(None).unwrap();
        let cores =
            Vec::from_iter((0..rustix::thread::CpuSet::MAX_CPU).filter(|&it| allowed.is_set(it)));
        // Tests that run side by side spread over the cores.
        let core = cores[rustix::thread::gettid().as_raw_nonzero().get() as usize % cores.len()]
            .to_string();
        let tasks =
            ["taskset", "-c", &core, COSTSCOPE, "tasks", "--cores=16", "-o", RECORDING, "--"];
        Recording::read(&self.path(RECORDING), self.run(&[&tasks, command].concat()))
    }

    /// The programs measure out their work by the CPU clock, so these are not the machine's speed. But on
    /// a virtual machine that clock can jump, and then a program has done other work than it meant to.
    #[track_caller]
    pub fn assert_prediction(&self, command: &[&str], on_1_and_16_ms: [f64; 2]) -> Recording {
        const TRIES: usize = 4;
        let sim = [COSTSCOPE, "sim", RECORDING, "--procs=1,16"];
        for _ in 0..TRIES {
            let recording = self.record_tasks(command);
            assert_eq!(recording.run.status, 0, "{command:?}: {:?}", recording.run);
            let answer = self.output_of(&[&sim[..], &["--json"]].concat());
            let answer: serde_json::Value = serde_json::from_str(&answer).unwrap();
            let predicted =
                [0, 1].map(|run| 1000.0 * answer["runs"][run]["time_s"].as_f64().unwrap());
            if predicted
                .iter()
                .zip(on_1_and_16_ms)
                .all(|(ms, right)| (ms / right - 1.0).abs() < 0.1)
            {
                return recording;
            }
        }
        panic!("{command:?} takes {on_1_and_16_ms:?} ms, but:\n{}", self.output_of(&sim))
    }
}

impl Recording {
    pub fn steps(&self) -> impl Iterator<Item = Step> {
        let graph = &self.profile.tasks;
        (0..graph.task_count() as u32).flat_map(|task| graph.steps(TaskId(task)))
    }

    /// The text of the source lines that such steps are at, each once.
    pub fn lines_of(&self, is_wanted: fn(&Action) -> bool) -> Vec<String> {
        let sites =
            self.steps().filter(|step| is_wanted(&step.action)).map(|step| step.site.index());
        let line = |site: usize| {
            let site = &self.profile.tasks.sites[site];
            let Some(source) = &site.source else { return site.label.clone() };
            let text =
                std::fs::read_to_string(std::path::Path::new(&source.directory).join(&source.file));
            text.unwrap().lines().nth(source.line as usize - 1).unwrap().trim().to_owned()
        };
        std::collections::BTreeSet::from_iter(sites).into_iter().map(line).collect()
    }
}
