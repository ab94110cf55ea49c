//! Compares predictions with real builds, and with published curves of speed-up.

use costscope_formats::input;
use costscope_model::simulation::{Machine, SparkOrder};
use costscope_model::tasks::{Action, Amount, Spawn, TaskGraph, TasksUpdate, Work};
use costscope_model::{TaskId, TaskSiteId};
use costscope_simulate::{Program, Question, Watchers, answer, simulate};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

fn corpus(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/corpus/tasks").join(name)
}

#[test]
#[ignore = "needs ../shared/corpus"]
fn builds_replay_within_three_percent() {
    for name in ["swim-j12.json", "hawktracer-j4.json"] {
        let graph = input::open(&corpus(name), input::Purpose::Simulation).unwrap().tasks;
        let machine = Machine { spark_order: SparkOrder::Shared, ..Machine::default() };
        let processors = vec![graph.measured.unwrap().cores];
        let it = answer(&graph, &Question { machine, processors, ..Question::default() }).unwrap();
        let (predicted, measured) = (it.runs[0].time_s, it.measured_s.unwrap());
        let error = 100.0 * (predicted / measured - 1.0);
        println!("| {name} | {measured:.1} s | {predicted:.1} s | {error:+.1}% |");
        assert!(error.abs() < 3.0);
    }
}

/// How many calls `fib(n)` makes, counting itself.
fn calls(n: u32) -> u64 {
    (0..n).fold((1, 1), |(this, next), _| (next, this + next + 1)).0
}

/// The `n` from which down a call of `fib` becomes one step, with all its allocations. Unmerged,
/// fib(40) has 166 million tasks.
const MERGED_FROM: u32 = 18;

fn push_fib(update: &mut TasksUpdate, tasks: &mut u32, task: TaskId, n: u32, cycles_a_call: f64) {
    let made = if n <= MERGED_FROM { calls(n) } else { 1 };
    let amount = Amount::Counts([(made as f64 * cycles_a_call).round() as u64, 0, 0, 0, 0]);
    let allocations = if n <= MERGED_FROM { made / 2 } else { 1 };
    update.steps.push(task, TaskSiteId::MAIN, Action::Work(Work { amount, allocations, bytes: 0 }));
    if n > MERGED_FROM {
        let child = TaskId(std::mem::replace(tasks, *tasks + 1));
        update.steps.push(task, TaskSiteId::MAIN, Action::Spawn(Spawn::spark(child)));
        push_fib(update, tasks, child, n - 1, cycles_a_call);
        update.steps.push(child, TaskSiteId::MAIN, Action::End);
        push_fib(update, tasks, task, n - 2, cycles_a_call);
        update.steps.push(task, TaskSiteId::MAIN, Action::Join(child));
    }
}

/// A spark is free in the model, so a runtime's cost for each task is fitted as one allocation.
#[test]
#[ignore = "needs ../shared/corpus"]
fn costs_fitted_at_two_threads_predict_the_fib_curves() {
    let mut curves = BTreeMap::<String, BTreeMap<u32, f64>>::new();
    for line in fs::read_to_string(corpus("libfork-fib.csv")).unwrap().lines().skip(1) {
        let [_, name, numbers] = line.split('"').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let numbers: Vec<f64> = numbers[1..].split(',').map(|it| it.parse().unwrap()).collect();
        curves.entry(name.into()).or_default().insert(numbers[0] as u32, numbers[2] / 1e3);
    }
    let mut machine = Machine::default();
    let serial_cycles = curves.remove("fib_serial").unwrap()[&1] * machine.clock_ghz * 1e9;
    let (mut graph, mut update) = (TaskGraph::default(), TasksUpdate::default());
    push_fib(&mut update, &mut 1, TaskId::MAIN, 40, serial_cycles / calls(40) as f64);
    update.steps.push(TaskId::MAIN, TaskSiteId::MAIN, Action::End);
    graph.apply(update).unwrap();
    let mut time = |cost, threads: u32| {
        machine.costs.heapalloc_cost = cost;
        let program = Program::new(&graph, &machine, &[]).unwrap();
        machine.seconds(simulate(&program, threads.into(), 0, Watchers::default()).unwrap().cycles)
    };
    let (free, dear) = (time(0, 2), time(1000, 2));
    assert_eq!(curves.len(), 6);
    for (name, curve) in curves {
        let cost = (1000.0 * (curve[&2] - free) / (dear - free)).round() as u64;
        let error =
            |(&threads, measured): (&u32, &f64)| 100.0 * (time(cost, threads) / measured - 1.0);
        let errors: Vec<_> = curve.iter().map(error).collect();
        let cells: Vec<_> = errors.iter().map(|error| format!("{error:+.0}%")).collect();
        println!("| {name} | {cost} | {} |", cells.join(" | "));
        assert!(errors[1].abs() < 1.0 && errors[2].abs() < 10.0, "{name}");
    }
}
