//! Recording tasks on one core, and questions about the graph and its prediction.

use super::{RECORDING, Recording, Sandbox, binary};
use costscope_model::TaskId;
use costscope_model::tasks::{Access, Action, Step};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// 60 ms by itself, and 640 ms that can be shared evenly.
pub const SERIAL_AND_SHARED: [f64; 2] = [700.0, 60.0 + 640.0 / 16.0];
/// A fifth of the work is inside one lock.
pub const HOT_LOCK: [f64; 2] = [640.0, 128.0];
/// 48 rounds, in which one thread works for 2 ms and fifteen for 0.5, or half as many of twice the length.
pub const UNEVEN_BARRIERS: [f64; 2] = [48.0 * 9.5, 48.0 * 2.0];

/// Of sixteen threads that the program does not join. Each is joined as the process ends, if it has ended.
/// The fifteen that did not wake the parent are also joined at that wake, if they have ended by then.
pub const INFERRED_JOINS: RangeInclusive<usize> = 16..=31;

/// The kinds of step that make up a graph's structure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Threads,
    Sparks,
    ThreadJoins,
    SparkJoins,
    Sections,
    SharedSections,
    Signals,
    Waits,
    Needs,
    Sleeps,
}

impl Part {
    fn of(action: Action, threads: &[TaskId]) -> Option<Self> {
        Some(match action {
            Action::Spawn(spawn) if spawn.is_mandatory => Self::Threads,
            Action::Spawn(_) => Self::Sparks,
            Action::Join(task) if threads.contains(&task) => Self::ThreadJoins,
            Action::Join(_) => Self::SparkJoins,
            Action::Lock(_, Access::Exclusive) => Self::Sections,
            Action::Lock(_, Access::Shared) => Self::SharedSections,
            Action::Signal(_) => Self::Signals,
            Action::Wait(_) => Self::Waits,
            Action::Needs(_) => Self::Needs,
            Action::Sleep(_) => Self::Sleeps,
            Action::Work(_) | Action::Unlock(_) | Action::End => return None,
        })
    }
}

/// How many steps of each kind a graph has. It has none of a kind that is not named.
#[derive(Clone, Debug, Default)]
pub struct Shape(BTreeMap<Part, RangeInclusive<usize>>);

impl Shape {
    /// Threads or processes, each of which is joined.
    pub fn threads(count: usize) -> Self {
        Self::default().with(Part::Threads, count).with(Part::ThreadJoins, count)
    }

    /// Sparks, each of which is joined.
    pub fn sparks(count: usize) -> Self {
        Self::default().with(Part::Sparks, count).with(Part::SparkJoins, count)
    }

    pub fn with(self, part: Part, count: usize) -> Self {
        self.with_any(part, count..=count)
    }

    /// For a count that is up to the scheduler or to a library. It replaces an earlier one.
    pub fn with_any(mut self, part: Part, counts: RangeInclusive<usize>) -> Self {
        self.0.insert(part, counts);
        self
    }

    /// Allows `more` steps of a kind than so far.
    pub fn with_up_to(self, part: Part, more: usize) -> Self {
        let (least, most) = self.0.get(&part).map_or((0, 0), |it| (*it.start(), *it.end()));
        self.with_any(part, least..=most + more)
    }

    /// The program's own sections, beside the few that Rust's library or libomp enters to start and park threads.
    pub fn with_library_sections_and(self, own: usize) -> Self {
        self.with_any(Part::Sections, own..=own + 160).with_any(Part::SharedSections, 0..=4)
    }

    /// Arrivals at barriers, each of which signals and then waits.
    pub fn with_arrivals(self, count: usize) -> Self {
        self.with(Part::Signals, count).with(Part::Waits, count)
    }
}

/// A prediction is judged by the median of this many recordings.
const RECORDINGS: usize = 5;

/// Whether the median is within a tenth of `right`. Gives nothing while the recordings to come could change that.
fn median_is_near(so_far: &[f64], right: f64) -> Option<bool> {
    let is_majority = |holds: &dyn Fn(f64) -> bool| {
        so_far.iter().filter(|&&ms| holds(ms)).count() > RECORDINGS / 2
    };
    let (low, high) = (0.9 * right, 1.1 * right);
    if is_majority(&|ms| ms <= low) || is_majority(&|ms| ms >= high) {
        return Some(false);
    }
    (is_majority(&|ms| ms > low) && is_majority(&|ms| ms < high)).then_some(true)
}

#[test]
fn a_median_is_judged_only_once_it_is_decided() {
    let verdict = |so_far: &[f64]| median_is_near(so_far, 100.0);
    assert_eq!(verdict(&[100.0, 100.0]), None);
    assert_eq!(verdict(&[100.0, 109.0, 91.0]), Some(true));
    assert_eq!(verdict(&[100.0, 111.0, 100.0, 111.0]), None);
    assert_eq!(verdict(&[100.0, 111.0, 100.0, 111.0, 111.0]), Some(false));
    assert_eq!(verdict(&[89.0, 89.0, 89.0]), Some(false));
    assert_eq!(verdict(&[89.0, 111.0, 89.0, 111.0, 100.0]), Some(true));
}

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
            ["taskset", "-c", &core, binary(), "tasks", "--cores=16", "-o", RECORDING, "--"];
        Recording::read(&self.path(RECORDING), self.run(&[&tasks, command].concat()))
    }

    /// Every recording must have the `shape`, and their median the times. Gives all the recordings.
    ///
    /// The programs measure out their work by the CPU clock, so the times are not the machine's speed. But on
    /// a virtual machine that clock can jump, and then a program has done other work than it meant to.
    #[track_caller]
    pub fn assert_prediction(
        &self,
        command: &[&str],
        shape: &Shape,
        on_1_and_16_ms: [f64; 2],
    ) -> Vec<Recording> {
        let sim = ["sim", RECORDING, "--procs=1,16"];
        let (mut recordings, mut predicted) = (Vec::new(), [Vec::new(), Vec::new()]);
        let verdicts = loop {
            let recording = self.record_tasks(command);
            assert_eq!(recording.run.status, 0, "{command:?}: {:?}", recording.run);
            recording.assert_shape(shape);
            recordings.push(recording);
            let answer = self.json(&sim);
            for (run, times) in predicted.iter_mut().enumerate() {
                times.push(1000.0 * answer["runs"][run]["time_s"].as_f64().unwrap());
            }
            let verdicts = [0, 1].map(|run| median_is_near(&predicted[run], on_1_and_16_ms[run]));
            if !verdicts.contains(&None) {
                break verdicts;
            }
        };
        assert!(
            verdicts == [Some(true); 2],
            "{command:?} takes {on_1_and_16_ms:?} ms, not {predicted:.1?}. The last one:\n{}",
            self.text(&sim)
        );
        recordings
    }
}

impl Recording {
    pub fn steps(&self) -> impl Iterator<Item = Step> {
        let graph = &self.profile.tasks;
        (0..graph.task_count() as u32).flat_map(|task| graph.steps(TaskId(task)))
    }

    /// Besides the counts of `shape`, each task but the first has one spawn, and each section an end.
    #[track_caller]
    pub fn assert_shape(&self, shape: &Shape) {
        use Part::*;
        let thread = |step: Step| match step.action {
            Action::Spawn(spawn) if spawn.is_mandatory => Some(spawn.task),
            _ => None,
        };
        let threads: Vec<_> = self.steps().filter_map(thread).collect();
        let mut found = BTreeMap::<Part, usize>::new();
        for part in self.steps().filter_map(|step| Part::of(step.action, &threads)) {
            *found.entry(part).or_default() += 1;
        }
        let count = |part| found.get(&part).copied().unwrap_or(0);
        let context = format!("{:?} has {found:?}", self.profile.run.command);
        for &part in found.keys().chain(shape.0.keys()) {
            let expected = shape.0.get(&part).unwrap_or(&(0..=0));
            assert!(
                expected.contains(&count(part)),
                "{part:?} should be {expected:?}, but {context}"
            );
        }
        assert_eq!(
            self.profile.tasks.task_count(),
            1 + count(Threads) + count(Sparks),
            "{context}"
        );
        let unlocks = self.steps().filter(|it| matches!(it.action, Action::Unlock(_))).count();
        assert_eq!(unlocks, count(Sections) + count(SharedSections), "{context}");
    }

    /// How often the lock that is taken most was taken.
    pub fn sections_of_hottest_lock(&self) -> usize {
        let mut sections = BTreeMap::<usize, usize>::new();
        for step in self.steps() {
            if let Action::Lock(lock, _) = step.action {
                *sections.entry(lock.index()).or_default() += 1;
            }
        }
        sections.into_values().max().unwrap_or(0)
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
