//! The longest chain of dependences. Locks are no part of it, since their order is not fixed.

use crate::stuck::{self, Obstacle, Position, Standstill};
use crate::waiters::{Links, Waiters};
use crate::{Error, Program};
use costscope_model::tasks::{Action, Cursor, Step};
use costscope_model::{EventId, LockId, TaskId};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Default)]
pub struct OnPath {
    pub work: u64,
    pub sleep: u64,
}

pub struct Span {
    pub cycles: u64,
    /// What each site adds to the critical path.
    pub sites: Vec<OnPath>,
}

/// A point in a task, and the hop by which the longest chain to it last entered that task.
#[derive(Clone, Copy)]
struct Point {
    task: TaskId,
    cursor: Cursor,
    hop: u32,
}

#[derive(Clone, Copy)]
struct Hop {
    from: Point,
    to: Cursor,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Unspawned,
    Started,
    Ended,
}

#[derive(Clone, Copy)]
struct Task {
    time: u64,
    cursor: Cursor,
    hop: u32,
    joiners: Waiters,
    stage: Stage,
}

#[derive(Clone, Default)]
struct Event {
    lacking: u32,
    /// The time and origin of the latest of the signals that the event needed.
    latest: Option<(u64, Point)>,
    waiters: Waiters,
}

struct Walk<'a> {
    program: &'a Program<'a>,
    tasks: Vec<Task>,
    events: Vec<Event>,
    links: Links,
    /// The links from task to task that longest chains have taken. Hop 0 is main's start.
    hops: Vec<Hop>,
    ready: Vec<TaskId>,
    /// Signals of events that have more than they need, to be taken in order of time.
    contested: BTreeMap<(u64, usize), (EventId, Point)>,
    is_contested: Vec<bool>,
    signals_seen: usize,
}

pub fn span(program: &Program) -> Result<Span, Error> {
    let graph = program.graph;
    let task = |task| Task {
        time: 0,
        cursor: graph.start(task),
        hop: 0,
        joiners: Waiters::default(),
        stage: if task == TaskId::MAIN { Stage::Started } else { Stage::Unspawned },
    };
    let event = |&lacking| Event { lacking, ..Event::default() };
    let start = Point { task: TaskId::MAIN, cursor: graph.start(TaskId::MAIN), hop: 0 };
    let mut is_contested = vec![false; graph.signals_needed.len()];
    program.oversignalled.iter().for_each(|event| is_contested[event.index()] = true);
    let mut walk = Walk {
        program,
        tasks: program.tasks().map(task).collect(),
        events: graph.signals_needed.iter().map(event).collect(),
        links: Links::new(graph.task_count()),
        hops: vec![Hop { from: start, to: start.cursor }],
        ready: vec![TaskId::MAIN],
        contested: BTreeMap::new(),
        is_contested,
        signals_seen: 0,
    };
    walk.run();
    if program.is_recorded() { walk.force_to_the_end() } else { walk.refuse_the_stuck() }?;
    Ok(walk.critical_path())
}

impl Standstill for Walk<'_> {
    fn position(&self, task: TaskId) -> Position {
        match self.tasks[task.index()] {
            Task { stage: Stage::Unspawned, .. } => Position::Unspawned,
            Task { stage: Stage::Ended, .. } => Position::Ended,
            Task { cursor, .. } => Position::At(cursor),
        }
    }

    fn holder(&self, _: LockId) -> Option<TaskId> {
        None
    }
}

impl Walk<'_> {
    fn run(&mut self) {
        loop {
            while let Some(task) = self.ready.pop() {
                self.advance(task);
            }
            let Some(((time, _), (event, point))) = self.contested.pop_first() else { return };
            self.signal(event, time, point);
        }
    }

    fn point(&self, task: TaskId) -> (u64, Point) {
        let Task { time, cursor, hop, .. } = self.tasks[task.index()];
        (time, Point { task, cursor, hop })
    }

    fn follow(&mut self, task: TaskId, (time, from): (u64, Point)) {
        let task = &mut self.tasks[task.index()];
        if time > task.time {
            (task.time, task.hop) = (time, self.hops.len() as u32);
            self.hops.push(Hop { from, to: task.cursor });
        }
    }

    fn advance(&mut self, task: TaskId) {
        let (program, index) = (self.program, task.index());
        loop {
            let (cursor, mut next) = (self.tasks[index].cursor, self.tasks[index].cursor);
            let Some(Step { site, action }) = program.graph.next(&mut next) else { break };
            match action {
                Action::Work(work) => self.tasks[index].time += program.cycles(task, site, &work),
                Action::Sleep(ns) => self.tasks[index].time += program.prices.sleep(ns),
                Action::Spawn(spawn) if program.is_birth(spawn.task, cursor) => {
                    if self.tasks[spawn.task.index()].stage == Stage::Unspawned {
                        self.tasks[spawn.task.index()].stage = Stage::Started;
                        self.follow(spawn.task, self.point(task));
                        self.ready.push(spawn.task);
                    }
                }
                Action::Join(other) if self.tasks[other.index()].stage == Stage::Ended => {
                    self.follow(task, self.point(other))
                }
                Action::Join(other) => {
                    return self.links.push_back(&mut self.tasks[other.index()].joiners, task);
                }
                Action::Signal(event) => {
                    let (time, point) = self.point(task);
                    if self.is_contested[event.index()] {
                        self.signals_seen += 1;
                        self.contested.insert((time, self.signals_seen), (event, point));
                    } else {
                        self.signal(event, time, point);
                    }
                }
                Action::Wait(event) | Action::Needs(event) => {
                    let event = &mut self.events[event.index()];
                    if event.lacking > 0 {
                        return self.links.push_back(&mut event.waiters, task);
                    } else if let Some(latest) = event.latest {
                        self.follow(task, latest);
                    }
                }
                Action::End => break,
                Action::Spawn(_) | Action::Lock(..) | Action::Unlock(_) => {}
            }
            self.tasks[index].cursor = next;
        }
        self.end(task);
    }

    fn end(&mut self, task: TaskId) {
        let task = &mut self.tasks[task.index()];
        task.stage = Stage::Ended;
        self.ready.extend(std::iter::from_fn(|| self.links.pop(&mut task.joiners)));
    }

    fn signal(&mut self, id: EventId, time: u64, point: Point) {
        let event = &mut self.events[id.index()];
        if event.lacking > 0 && event.latest.is_none_or(|(latest, _)| time > latest) {
            event.latest = Some((time, point));
        }
        self.count(id, 1);
    }

    fn count(&mut self, event: EventId, signals: u32) {
        let event = &mut self.events[event.index()];
        event.lacking = event.lacking.saturating_sub(signals);
        if event.lacking == 0 {
            self.ready.extend(std::iter::from_fn(|| self.links.pop(&mut event.waiters)));
        }
    }

    fn force_to_the_end(&mut self) -> Result<(), Error> {
        if self.tasks[0].stage != Stage::Ended {
            self.program.starved.iter().for_each(|&(event, lacking)| self.count(event, lacking));
            self.run();
        }
        while self.tasks[0].stage != Stage::Ended {
            match stuck::obstacle(self.program, self) {
                Some(Obstacle::Event(event)) => self.count(event, u32::MAX),
                Some(Obstacle::Unspawned(task)) => self.end(task),
                None => return Err(stuck::explain(self.program, self, TaskId::MAIN)),
            }
            self.run();
        }
        Ok(())
    }

    /// Fails if any task cannot end. But a thread may wait for ever beside main, as a pool's worker
    /// does.
    fn refuse_the_stuck(&self) -> Result<(), Error> {
        let program = self.program;
        let is_parked = |task: TaskId| {
            let (birth, Task { mut cursor, stage, .. }) =
                (program.births[task.index()], self.tasks[task.index()]);
            let is_starved =
                |event| program.starved.binary_search_by_key(&event, |it| it.0).is_ok();
            let step = program.graph.next(&mut cursor).map(|step| step.action);
            task != TaskId::MAIN
                && birth.is_mandatory
                && stage == Stage::Started
                && matches!(step, Some(Action::Wait(event)) if is_starved(event))
        };
        let is_stuck =
            |&task: &TaskId| self.tasks[task.index()].stage != Stage::Ended && !is_parked(task);
        program
            .tasks()
            .find(is_stuck)
            .map_or(Ok(()), |task| Err(stuck::explain(program, self, task)))
    }

    fn critical_path(&self) -> Span {
        let program = self.program;
        let latest = || program.tasks().max_by_key(|task| self.tasks[task.index()].time);
        let last = program.is_main_cut_off.then(latest).flatten().unwrap_or(TaskId::MAIN);
        let (cycles, mut point) = self.point(last);
        let mut sites = vec![OnPath::default(); program.graph.sites.len()];
        loop {
            let hop = self.hops[point.hop as usize];
            // With no hop, nothing that took time came before the task's start.
            let mut cursor = if point.hop == 0 { program.graph.start(point.task) } else { hop.to };
            while cursor != point.cursor
                && let Some(Step { site, action }) = program.graph.next(&mut cursor)
            {
                let sum = &mut sites[site.index()];
                match action {
                    Action::Work(work) => sum.work += program.cycles(point.task, site, &work),
                    Action::Sleep(ns) => sum.sleep += program.prices.sleep(ns),
                    _ => {}
                }
            }
            if point.hop == 0 {
                return Span { cycles, sites };
            }
            point = hop.from;
        }
    }
}
