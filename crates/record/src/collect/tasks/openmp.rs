//! OpenMP's teams, tasks and chunks, all as sparks. OpenMP's own threads then have nothing left to do.

use super::log::StepLog;
use super::runner::{Now, RunState, Runner, RunningTask};
use super::sparks::Sparks;
use costscope_model::tasks::{Action, Spawn};
use costscope_model::{EventId, TaskId, TaskSiteId};
use costscope_wire::TaskEventKind;
use rustc_hash::FxHashMap;

struct Team {
    parent: RunningTask,
    site: TaskSiteId,
    size: u32,
    members: Vec<u32>,
    /// The tasks that stand for a `taskloop`. They spawn its tasks as those are seen, and end with the team.
    loops: Vec<u32>,
    /// An event for each barrier, which counts the members, and the tasks and chunks that they made before it.
    phases: Vec<EventId>,
}

/// The tasks that last wrote an address and that have read it since, by the events of their ends.
#[derive(Default)]
struct Uses {
    writer: Option<EventId>,
    readers: Vec<EventId>,
}

/// What a member or an explicit task passes on to its children, and knows of them.
#[derive(Default)]
struct Family {
    team: u32,
    phase: usize,
    groups: Vec<EventId>,
    children: Vec<TaskId>,
    uses: FxHashMap<u64, Uses>,
}

/// The teams, and the families of their members and tasks, by key.
#[derive(Default)]
pub struct OpenMp {
    teams: FxHashMap<u32, Team>,
    families: FxHashMap<u32, Family>,
}

impl OpenMp {
    pub fn add(&mut self, now: &Now, runner: &mut Runner, sparks: &mut Sparks, log: &mut StepLog) {
        let (key, value) = (now.event.object as u32, now.event.value as u32);
        match now.event.kind {
            TaskEventKind::TeamStart => {
                let (parent, phases) = (*runner.top(), vec![log.new_event()]);
                self.teams.insert(
                    key,
                    Team {
                        parent,
                        site: now.site,
                        size: 0,
                        members: Vec::new(),
                        loops: Vec::new(),
                        phases,
                    },
                );
                runner.top().mode = RunState::Idle;
            }
            TaskEventKind::MemberStart => {
                let Some(team) = self.teams.get_mut(&value) else { return };
                let now = Now { task: team.parent.task, site: team.site, ..*now };
                runner.nested.push(sparks.spawn(key, &now, Spawn::spark, [None; 3], log));
                team.members.push(key);
                team.size = now.event.extra;
                self.families.insert(key, Family { team: value, ..Family::default() });
            }
            TaskEventKind::MemberEnd => leave(runner, key),
            TaskEventKind::TeamEnd => _ = self.end_team(key, runner, sparks, log),
            TaskEventKind::OpenTask => _ = self.create(now, runner, sparks, log),
            TaskEventKind::OpenLoop => {
                let team = self.create(now, runner, sparks, log).and(self.families.get(&key));
                team.and_then(|it| self.teams.get_mut(&it.team))
                    .into_iter()
                    .for_each(|it| it.loops.push(key));
            }
            TaskEventKind::LoopTask => _ = self.add_to_loop(key, value, now, sparks, log),
            TaskEventKind::Depends => _ = self.depend(now, runner.top().key, sparks, log),
            TaskEventKind::Switch => self.switch(now, runner, sparks, log),
            TaskEventKind::ChunkStart => {
                let top = *runner.top();
                let Some(phase) = self.phase_of(top.key, log) else { return };
                let task = log.new_task();
                log.push(top.task, now.site, Action::Spawn(Spawn::spark(task)));
                log.expect(phase);
                runner.nested.push(RunningTask { task, site: now.site, is_chunk: true, ..top });
            }
            TaskEventKind::ChunkEnd => self.end_chunk(runner, log),
            TaskEventKind::WaitEnd if self.families.contains_key(&runner.top().key) => {
                runner.top().mode = RunState::Working
            }
            TaskEventKind::WaitEnd => {}
            _ => _ = self.synchronise(now, runner, log),
        }
    }

    fn phase_of(&mut self, key: u32, log: &mut StepLog) -> Option<EventId> {
        let family = self.families.get(&key)?;
        let phases = &mut self.teams.get_mut(&family.team)?.phases;
        phases.resize_with(phases.len().max(family.phase + 1), || log.new_event());
        Some(phases[family.phase])
    }

    fn end_chunk(&mut self, runner: &mut Runner, log: &mut StepLog) {
        if let Some(chunk) = runner.nested.pop_if(|top| top.is_chunk) {
            let signal = self.phase_of(chunk.key, log).map(Action::Signal);
            signal
                .into_iter()
                .chain([Action::End])
                .for_each(|action| log.push(chunk.task, chunk.site, action));
        }
    }

    fn end_team(
        &mut self,
        key: u32,
        runner: &mut Runner,
        sparks: &mut Sparks,
        log: &mut StepLog,
    ) -> Option<()> {
        let Team { parent, site, members, loops, phases, .. } = self.teams.remove(&key)?;
        for key in loops {
            let Some((maker, family)) = sparks.get_mut(key).zip(self.families.remove(&key)) else {
                continue;
            };
            let RunningTask { task, site, .. } = maker.running;
            family.children.into_iter().rev().for_each(|it| log.push(task, site, Action::Join(it)));
            sparks.finish(key, log);
        }
        log.approximate(match members.len() {
            1 => "An OpenMP team had one thread, so its loops were not split. Record with --cores N.",
            _ => "OpenMP's tasks and dynamic loops may use any number of cores here, but its static loops only as many as its teams had threads.",
        });
        for member in members {
            leave(runner, member);
            sparks.finish(member, log);
            sparks.join(member, parent.task, site, log);
            self.families.remove(&member);
        }
        log.wait(parent.task, site, *phases.last()?);
        runner.top().mode = parent.mode;
        Some(())
    }

    /// Outside a team, a task is a plain call.
    fn create(
        &mut self,
        now: &Now,
        runner: &mut Runner,
        sparks: &mut Sparks,
        log: &mut StepLog,
    ) -> Option<()> {
        let (key, phase) = (now.event.object as u32, self.phase_of(runner.top().key, log)?);
        let parent = self.families.get_mut(&runner.top().key)?;
        let group = parent.groups.last().copied();
        let child = sparks.spawn(key, now, Spawn::spark, [Some(phase), group, None], log);
        // A team of one defers nothing, whatever the program allows.
        let has_peers = self.teams.get(&parent.team)?.size > 1;
        if now.event.value != 0 && has_peers {
            log.push(now.task, now.site, Action::Join(child.task));
        } else {
            parent.children.push(child.task);
        }
        let family = Family {
            team: parent.team,
            phase: parent.phase,
            groups: Vec::from_iter(group),
            ..Family::default()
        };
        self.families.insert(key, family);
        Some(())
    }

    fn add_to_loop(
        &mut self,
        key: u32,
        of_loop: u32,
        now: &Now,
        sparks: &mut Sparks,
        log: &mut StepLog,
    ) -> Option<()> {
        let (maker, phase) = (sparks.get_mut(of_loop)?.running, self.phase_of(of_loop, log)?);
        let parent = self.families.get_mut(&of_loop)?;
        let now = Now { task: maker.task, site: maker.site, ..*now };
        parent
            .children
            .push(sparks.spawn(key, &now, Spawn::spark, [Some(phase), None, None], log).task);
        let Family { team, phase, .. } = *parent;
        let groups = parent.groups.clone();
        self.families.insert(key, Family { team, phase, groups, ..Family::default() });
        Some(())
    }

    fn depend(
        &mut self,
        now: &Now,
        parent: u32,
        sparks: &mut Sparks,
        log: &mut StepLog,
    ) -> Option<()> {
        let spark = sparks.get_mut(now.event.extra).filter(|_| now.event.extra != parent)?;
        let end = *spark.signals[2].get_or_insert_with(|| {
            let event = log.new_event();
            log.expect(event)
        });
        let uses = self.families.get_mut(&parent)?.uses.entry(now.event.object).or_default();
        let earlier = if now.event.value != 0 {
            uses.readers.push(end);
            Vec::from_iter(uses.writer)
        } else {
            uses.readers.drain(..).chain(uses.writer.replace(end)).collect()
        };
        let earlier = earlier.into_iter().filter(|&event| event != end);
        earlier.for_each(|event| {
            log.push(spark.running.task, spark.running.site, Action::Needs(event))
        });
        Some(())
    }

    fn switch(&mut self, now: &Now, runner: &mut Runner, sparks: &mut Sparks, log: &mut StepLog) {
        let (prior, next) = (now.event.object as u32, now.event.value as u32);
        let goes_back = runner.nested.iter().rev().nth(1).is_some_and(|below| {
            below.key == next && runner.nested.last().is_some_and(|top| top.key != next)
        });
        if now.event.extra != 0 {
            leave(runner, prior);
            sparks.finish(prior, log);
            self.families.remove(&prior);
        } else if goes_back {
            runner.nested.pop();
        } else if let Some(spark) = sparks.get_mut(next).filter(|_| runner.top().key != next) {
            runner.nested.push(spark.running);
        }
    }

    fn synchronise(&mut self, now: &Now, runner: &mut Runner, log: &mut StepLog) -> Option<()> {
        if now.event.kind == TaskEventKind::AtBarrier {
            self.end_chunk(runner, log);
        }
        let RunningTask { task, key, .. } = *runner.top();
        let phase = self.phase_of(key, log)?;
        let family = self.families.get_mut(&key)?;
        match now.event.kind {
            TaskEventKind::GroupStart => {
                family.groups.push(log.new_event());
                return None;
            }
            TaskEventKind::AtGroupEnd => {
                family.groups.pop().into_iter().for_each(|it| log.wait(task, now.site, it))
            }
            TaskEventKind::AtTaskWait => {
                family
                    .children
                    .drain(..)
                    .rev()
                    .for_each(|child| log.push(task, now.site, Action::Join(child)));
            }
            _ => {
                log.signal(task, now.site, phase);
                log.wait(task, now.site, phase);
                *family = Family {
                    team: family.team,
                    phase: family.phase + 1,
                    groups: std::mem::take(&mut family.groups),
                    ..Family::default()
                };
            }
        }
        runner.top().mode = RunState::Idle;
        Some(())
    }
}

fn leave(runner: &mut Runner, key: u32) {
    if let Some(depth) =
        runner.nested.iter().rposition(|running| running.key == key && !running.is_chunk)
    {
        runner.nested.truncate(depth);
    }
}
