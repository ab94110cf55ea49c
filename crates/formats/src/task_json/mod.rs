//! A task graph as JSON, written by hand or by another tool. See docs/scaling.md.

mod schema;

use crate::reading::Error;
use costscope_model::tasks::{Action, Names, Spawn, TaskGraph, TaskSite, TasksUpdate};
use costscope_model::{EventId, LockId, TaskId, TaskSiteId};
use rustc_hash::FxHashMap;
use schema::{Graph, Position, Task};
use std::hash::Hash;

/// Numbers things in the order that they first come.
struct Numbering<T> {
    numbers: FxHashMap<T, u32>,
    listed: Vec<T>,
}

impl<T: Clone + Eq + Hash> Numbering<T> {
    fn new() -> Self {
        Self { numbers: FxHashMap::default(), listed: Vec::new() }
    }

    fn number(&mut self, thing: T) -> u32 {
        *self.numbers.entry(thing).or_insert_with_key(|thing| {
            self.listed.push(thing.clone());
            self.listed.len() as u32 - 1
        })
    }
}

impl Numbering<&str> {
    fn names(self) -> Vec<String> {
        self.listed.into_iter().map(String::from).collect()
    }
}

fn site(label: &str, source: Option<&Position>) -> TaskSite {
    TaskSite { label: label.into(), source: source.map(|it| (*it.0).clone()) }
}

fn label(task: &Task) -> &str {
    task.site.as_ref().unwrap_or(&task.name)
}

pub fn read(text: &str) -> Result<TaskGraph, Error> {
    let written: Graph = serde_json::from_str(text).map_err(|it| Error::Invalid(it.to_string()))?;
    let (mut tasks, mut locks, mut events) = (Numbering::new(), Numbering::new(), Numbering::new());
    for (number, Task { name, .. }) in (0..).zip(&written.tasks) {
        if tasks.number(name.as_str()) != number {
            return Err(Error::Invalid(format!("two tasks are named {name:?}; rename one")));
        }
    }
    if written.tasks.is_empty() {
        return Err(Error::Invalid("its list of tasks is empty; the first is main".into()));
    }
    let (mut graph, mut update, mut sites) =
        (TaskGraph::default(), TasksUpdate::default(), Numbering::new());
    sites.number(graph.sites[0].clone());
    for (id, task) in (0..).map(TaskId).zip(&written.tasks) {
        for (step, place) in task.steps.iter().zip(1..) {
            let name = step.name.as_str();
            let other = || {
                tasks.numbers.get(name).map(|&number| TaskId(number)).ok_or_else(|| {
                    let task = &task.name;
                    Error::Invalid(format!(
                        "step {place} of task {task:?}: no task is named {name:?}"
                    ))
                })
            };
            let action = match step.action {
                Action::Spawn(spawn) => Action::Spawn(Spawn { task: other()?, ..spawn }),
                Action::Join(_) => Action::Join(other()?),
                Action::Lock(_, access) => Action::Lock(LockId(locks.number(name)), access),
                Action::Unlock(_) => Action::Unlock(LockId(locks.number(name))),
                Action::Signal(_) => Action::Signal(EventId(events.number(name))),
                Action::Wait(_) => Action::Wait(EventId(events.number(name))),
                Action::Needs(_) => Action::Needs(EventId(events.number(name))),
                unnamed => unnamed,
            };
            let owner =
                if let Action::Spawn(it) = action { &written.tasks[it.task.index()] } else { task };
            let (label, source) = match (&step.site, action) {
                (Some(label), _) => (label.as_str(), None),
                (None, Action::Lock(..)) => (name, None),
                (None, _) => (label(owner), owner.source.as_ref()),
            };
            let site = sites.number(site(label, step.source.as_ref().or(source)));
            update.steps.push(id, TaskSiteId(site), action);
        }
        update.steps.push(id, TaskSiteId::MAIN, Action::End);
    }
    for (name, &signals) in &written.events {
        let unused =
            || Error::Invalid(format!("no step names the event {name:?}; check its spelling"));
        let &event = events.numbers.get(name.as_str()).ok_or_else(unused)?;
        update.signals_needed.push((EventId(event), signals));
    }
    update.sites = sites.listed.split_off(1);
    graph.apply(update).map_err(|error| Error::Invalid(error.to_string()))?;
    graph.names = Names { tasks: tasks.names(), locks: locks.names(), events: events.names() };
    Ok(graph)
}
