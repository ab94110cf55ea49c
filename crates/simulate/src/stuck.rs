//! Follows who waits for whom, once nothing can go on.

use crate::{Error, Program};
use costscope_model::tasks::{Action, Cursor, Step};
use costscope_model::{EventId, LockId, TaskId};
use rustc_hash::FxHashSet;

pub enum Position {
    Unspawned,
    /// Before the step that the task cannot pass.
    At(Cursor),
    Ended,
}

pub trait Standstill {
    fn position(&self, task: TaskId) -> Position;
    fn holder(&self, lock: LockId) -> Option<TaskId>;
}

/// What a recording must be let past, for main to go on.
pub enum Obstacle {
    Event(EventId),
    Unspawned(TaskId),
}

fn step_at(program: &Program, mut cursor: Cursor) -> Option<Step> {
    program.graph.next(&mut cursor)
}

/// The obstacle at the end of the joins from main, or `None` if they lead in a circle.
pub fn obstacle(program: &Program, state: &impl Standstill) -> Option<Obstacle> {
    let (mut task, mut seen) = (TaskId::MAIN, FxHashSet::default());
    while seen.insert(task) {
        let Position::At(cursor) = state.position(task) else {
            return Some(Obstacle::Unspawned(task));
        };
        match step_at(program, cursor)?.action {
            Action::Join(other) => task = other,
            Action::Wait(event) | Action::Needs(event) => return Some(Obstacle::Event(event)),
            _ => break,
        }
    }
    None
}

fn signaller(program: &Program, state: &impl Standstill, event: EventId) -> Option<TaskId> {
    program.tasks().find(|&task| {
        let mut cursor = match state.position(task) {
            Position::Unspawned => program.graph.start(task),
            Position::At(cursor) => cursor,
            Position::Ended => return false,
        };
        let mut steps = std::iter::from_fn(|| program.graph.next(&mut cursor));
        steps.any(|step| step.action == Action::Signal(event))
    })
}

/// Says why `task` cannot go on.
pub fn explain(program: &Program, state: &impl Standstill, mut task: TaskId) -> Error {
    const MAX_LINKS: usize = 12;
    let (mut seen, mut links, mut has_lock) = (Vec::new(), Vec::new(), false);
    let dead_end = |links: Vec<String>, why: &str| Error::Deadlock(links.join("; ") + why);
    while !seen.contains(&task) && seen.len() < MAX_LINKS {
        seen.push(task);
        let step = match state.position(task) {
            Position::At(cursor) => step_at(program, cursor),
            Position::Ended => None,
            Position::Unspawned => {
                let parent = program.births[task.index()].parent;
                let (child, by) = (program.task_name(task), program.task_name(parent));
                links.push(format!("{child} is yet to be spawned by {by}"));
                task = parent;
                continue;
            }
        };
        let Some(Step { site, action }) = step else {
            return dead_end(links, ", which has ended; unlock it before that");
        };
        let at = program.task_at(task, site);
        let (what, next) = match action {
            Action::Join(other) => (format!("joins {}", program.task_name(other)), Some(other)),
            Action::Lock(lock, _) => {
                has_lock = true;
                let holder = state.holder(lock);
                let by = holder.map_or("readers".into(), |it| program.task_name(it));
                (format!("wants {}, held by {by}", program.lock_name(lock)), holder)
            }
            Action::Wait(event) | Action::Needs(event) => {
                let waits = format!("waits for {}", program.event_name(event));
                if let Some((_, lacking)) = program.starved.iter().find(|it| it.0 == event) {
                    links.push(format!("{at} {waits}, which lacks {lacking} of its signals"));
                    return dead_end(links, "; add them, or lower its count");
                }
                let from = signaller(program, state, event);
                let by = from.map(|it| format!(" from {}", program.task_name(it)));
                (waits + &by.unwrap_or_default(), from)
            }
            _ => ("cannot go on".into(), None),
        };
        links.push(format!("{at} {what}"));
        let Some(next) = next else { break };
        task = next;
    }
    match seen.iter().position(|&it| it == task) {
        Some(start) => drop(links.drain(..start)),
        None => links.push("and so on".into()),
    }
    if has_lock {
        dead_end(links, "; take locks in one order, and hold none while waiting")
    } else {
        Error::Cycle(links.join("; "))
    }
}
