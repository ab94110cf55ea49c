//! How long `costscope sim` takes on 64 processors, and how much memory.

use crate::measure;
use costscope_formats::recording;
use costscope_model::tasks::{Action, Spawn, Work};
use costscope_model::{EventId, Exit, Run, TaskId, TaskSiteId, Update};
use costscope_text::with_commas;
use costscope_workloads::text;
use std::fs::File;
use std::io::Write;
use std::path::Path;

const TASKS_IN_A_CHECKPOINT: u32 = 100_000;
const ALL_DONE: EventId = EventId(0);

/// Pushes the steps of one task, given its number and the count of all.
type Shape = fn(u32, u32, &mut dyn FnMut(Action));

/// A step of work that takes from 1 to 100 microseconds.
fn work(task: u32, step: u32) -> Action {
    let hash = (u64::from(task) * 4 + u64::from(step)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    Action::Work(Work::time(1000 + hash % 99_000))
}

fn tree(task: u32, tasks: u32, push: &mut dyn FnMut(Action)) {
    let children = (2 * task + 1..=2 * task + 2).filter(|&child| child < tasks).map(TaskId);
    push(work(task, 0));
    children.clone().for_each(|child| push(Action::Spawn(Spawn::spark(child))));
    for (child, step) in children.rev().zip(1..) {
        push(Action::Join(child));
        push(work(task, step));
    }
}

/// A graph in which every task is stolen from main.
fn flat(task: u32, tasks: u32, push: &mut dyn FnMut(Action)) {
    if task > 0 {
        push(work(task, 0));
        return push(Action::Signal(ALL_DONE));
    }
    for child in 1..tasks {
        push(Action::Work(Work::time(100)));
        push(Action::Spawn(Spawn::spark(TaskId(child))));
    }
    push(Action::Wait(ALL_DONE));
}

fn record(shape: Shape, tasks: u32, path: &Path) -> anyhow::Result<()> {
    let (mut file, mut update) = (File::create(path)?, Update::default());
    file.write_all(&recording::encode_start(&Run::default())?)?;
    update.tasks.signals_needed.push((ALL_DONE, tasks - 1));
    for task in 0..tasks {
        let mut push = |action| update.tasks.steps.push(TaskId(task), TaskSiteId::MAIN, action);
        shape(task, tasks, &mut push);
        push(Action::End);
        if task % TASKS_IN_A_CHECKPOINT == 0 {
            file.write_all(&recording::encode_update(&std::mem::take(&mut update))?)?;
        }
    }
    Ok(file
        .write_all(&recording::encode_update(&Update { exit: Some(Exit::Code(0)), ..update })?)?)
}

pub fn print(costscope: &str, directory: &Path) -> anyhow::Result<()> {
    let path = directory.join("tasks.costscope");
    println!(
        "\n| Graph | Tasks | Seconds | Nanoseconds a task | Peak MiB |\n|---|---|---|---|---|"
    );
    for (name, shape) in [("tree", tree as Shape), ("flat", flat)] {
        for tasks in [100_000, 1_000_000, 10_000_000] {
            record(shape, tasks, &path)?;
            let cost = measure(&[costscope, "sim", "--procs=64"], &[text(&path)])?;
            let (count, each) = (with_commas(tasks.into()), cost.seconds * 1e9 / f64::from(tasks));
            println!(
                "| {name} | {count} | {:.2} | {each:.0} | {:.0} |",
                cost.seconds, cost.peak_mib
            );
        }
    }
    Ok(())
}
