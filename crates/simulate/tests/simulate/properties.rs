//! Properties that hold for any graph.

use crate::support::{machine, try_run};
use costscope_model::simulation::{MACHINE_NAMES, Machine};
use costscope_model::tasks::{Access, Action, Spawn, TaskGraph, TasksUpdate, Work};
use costscope_model::{EventId, LockId, TaskId, TaskSiteId};
use costscope_simulate::{Question, answer};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// Grows a graph in the order of one serial run, so that it has no cycle. Its work and span are
/// worked out on the way, apart from the simulator.
struct Grower {
    random: fastrand::Rng,
    is_plain: bool,
    update: TasksUpdate,
    /// When each task ends, or `None` while it is still being grown.
    ends: Vec<Option<u64>>,
    /// When each event fires.
    fired: Vec<u64>,
    work: u64,
}

impl Grower {
    fn push(&mut self, task: TaskId, action: Action) {
        self.update.steps.push(task, TaskSiteId::MAIN, action);
    }

    fn work(&mut self, task: TaskId) -> u64 {
        let ns = [0, 1, 10, 3000, 2_500_000][self.random.usize(..5)] * self.random.u64(1..4);
        self.push(task, Action::Work(Work::time(ns)));
        self.work += ns;
        ns
    }

    fn grow(&mut self, task: TaskId, mut time: u64, depth: u32) {
        for _ in 0..self.random.u32(1..12) {
            let (event, other) =
                (self.random.usize(..=self.fired.len()), self.random.usize(..self.ends.len()));
            match self.random.u32(..9) {
                0..3 if depth < 3 => {
                    let child = TaskId(self.ends.len() as u32);
                    let spawn = Spawn {
                        task: child,
                        is_mandatory: self.random.u8(..4) == 0,
                        is_local: !self.is_plain && self.random.u8(..5) == 0,
                        priority: self.random.u32(..4),
                        data_bytes: self.random.u64(..3) * 50,
                        processor: (!self.is_plain && self.random.u8(..5) == 0)
                            .then_some(other as u32),
                    };
                    self.push(task, Action::Spawn(spawn));
                    self.ends.push(None);
                    self.grow(child, time, depth + 1);
                }
                3 if self.ends[other].is_some() => {
                    self.push(task, Action::Join(TaskId(other as u32)));
                    time = time.max(self.ends[other].unwrap());
                }
                4 if event < self.fired.len() => {
                    self.push(task, Action::Needs(EventId(event as u32)));
                    time = time.max(self.fired[event]);
                }
                5 => {
                    self.push(task, Action::Signal(EventId(self.fired.len() as u32)));
                    self.fired.push(time);
                }
                6 if !self.is_plain => {
                    let lock = LockId(self.random.u32(..2));
                    let access =
                        if self.random.bool() { Access::Shared } else { Access::Exclusive };
                    self.push(task, Action::Lock(lock, access));
                    time += self.work(task);
                    self.push(task, Action::Sleep(5));
                    self.push(task, Action::Unlock(lock));
                }
                _ => time += self.work(task),
            }
        }
        if task == TaskId::MAIN {
            (1..self.ends.len() as u32)
                .for_each(|other| self.push(task, Action::Join(TaskId(other))));
            time = self.ends.iter().flatten().fold(time, |time, &end| time.max(end));
        }
        self.push(task, Action::End);
        self.ends[task.index()] = Some(time);
    }
}

/// A random graph, with its work and span. A plain graph has no locks, sleeps or placed tasks.
fn random_graph(seed: u64, is_plain: bool) -> (TaskGraph, u64, u64) {
    let (random, update) = (fastrand::Rng::with_seed(seed), TasksUpdate::default());
    let mut grower =
        Grower { random, is_plain, update, ends: vec![None], fired: Vec::new(), work: 0 };
    grower.grow(TaskId::MAIN, 0, 0);
    let mut graph = TaskGraph::default();
    graph.apply(grower.update).unwrap();
    (graph, grower.work, grower.ends[0].unwrap())
}

const SETTINGS: &str = "spark_order=newest spark_order=shared eager_threads=true os_threads=true os_threads=false \
    fair=true migration=true threads_first=true outstanding_steals=0 outstanding_steals=3 earliest_victim=true \
    steal_requests=true asynchronous_fetch=true fetch_strategy=0 fetch_strategy=1 fetch_strategy=3 fetch_strategy=4 \
    bulk_fetch=true packet_thunks=2 spark_priorities=highest spark_priorities=random priority_scheduling=true \
    priority_cutoff=1 priority_last_resort=2 prefer_local_data=true mpacktime=3 mtidytime=900 munpacktime=7";

fn any_machine() -> impl Strategy<Value = Machine> {
    let settings =
        prop::sample::subsequence(SETTINGS.split_whitespace().collect::<Vec<_>>(), 0..12);
    (prop::sample::select(&MACHINE_NAMES[..4]), settings).prop_map(|(name, settings)| {
        let mut machine =
            Machine { clock_ghz: 1.0, time_slice: 500_000, ..Machine::named(name).unwrap() };
        for (field, value) in settings.iter().map(|it| it.split_once('=').unwrap()) {
            machine.set(field, value).unwrap();
        }
        machine
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 500, ..Config::default() })]

    #[test]
    fn the_ideal_machine_keeps_the_greedy_bounds(seed: u64, processors in 1..20u64) {
        let (graph, work, span) = random_graph(seed, true);
        let processor_counts = vec![processors as u32, 0];
        let question = Question { machine: Machine::ideal(), processors: processor_counts, seed, what_ifs: Vec::new() };
        let answer = answer(&graph, &question).unwrap();
        let seconds = |cycles| machine("").seconds(cycles);
        prop_assert_eq!((answer.work_s, answer.span_s), (seconds(work), seconds(span)));
        let on_path: f64 = answer.critical_path.iter().map(|it| it.time_s).sum();
        prop_assert_eq!((on_path * 1e9).round() as u64, span);
        let time = answer.runs[0].cycles;
        prop_assert!(work <= time * processors && span <= time);
        prop_assert!(time * processors <= work + span * processors);
        prop_assert_eq!(answer.runs[1].cycles, span);
    }

    #[test]
    fn any_machine_does_all_the_work_and_repeats_itself(seed: u64, machine in any_machine(), processors in 0..7u32) {
        let (graph, work, span) = random_graph(seed, false);
        let run = try_run(&graph, &machine, processors, seed).unwrap();
        prop_assert_eq!(run.outcome.working, work.into());
        prop_assert!(run.outcome.cycles >= span);
        let again = try_run(&graph, &machine, processors, seed).unwrap();
        prop_assert!(run.outcome == again.outcome && run.log == again.log);
    }
}
