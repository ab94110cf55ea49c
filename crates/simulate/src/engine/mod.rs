//! The discrete-event simulation.
//!
//! Whatever touches a processor first calls `settle`, which accounts for its time up to now, and
//! last `plan`, which sets its next turn. So work is interrupted exactly when a message arrives.

mod agenda;
mod checks;
mod fetching;
mod locks;
mod pool;
mod roles;
mod sparks;
mod standstill;
mod state;
mod stealing;
mod steps;
mod threads;

use crate::program::MAX_CYCLES;
use crate::waiters::{Links, Waiters};
use crate::{DebugFlag, DebugFlags, Error, EventKind, LockUse, Outcome, Program};
use agenda::{Agenda, Event, Message};
use costscope_model::simulation::{CycleCosts, Entry, EntryKind, Machine};
use costscope_model::{LockId, TaskId};
use locks::Lock;
use pool::Pool;
use roles::{Role, Roles};
use state::{Doing, Pe, Processor, Slot, Stage, Task, Thread};
use std::collections::VecDeque;
use std::fmt;
use std::num::NonZero;
use threads::Arrival;

pub const MAX_PROCESSORS: u32 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Processors {
    Count(NonZero<u32>),
    /// Light mode: as many processors as can be used.
    Unlimited,
}

/// Converts a count of processors. As in GranSim, 0 is Light mode.
impl From<u32> for Processors {
    fn from(count: u32) -> Self {
        NonZero::new(count).map_or(Self::Unlimited, Self::Count)
    }
}

/// The callbacks that are told what happens in a run.
#[derive(Default)]
pub struct Watchers<'a> {
    pub log: Option<&'a mut dyn FnMut(&Entry)>,
    pub debug: DebugFlags,
    pub debug_line: Option<&'a mut dyn FnMut(fmt::Arguments)>,
}

struct Engine<'a, 'w> {
    program: &'a Program<'a>,
    machine: Machine,
    costs: CycleCosts,
    is_light: bool,
    watchers: Watchers<'w>,
    random: fastrand::Rng,
    now: u64,
    agenda: Agenda,
    processors: Vec<Processor>,
    roles: Roles,
    threads: Vec<Thread>,
    free_slots: Vec<Slot>,
    tasks: Vec<Task>,
    links: Links,
    /// For each event, how many signals it lacks and which tasks wait for it.
    events: Vec<(u32, Waiters)>,
    locks: Vec<Lock>,
    /// Every lock that has waiters, and some that once had.
    contended: Vec<LockId>,
    lock_waiters: usize,
    shared_pool: Pool,
    dropped: Vec<TaskId>,
    /// Threads that wait for the operating system to give them any processor.
    os_queue: VecDeque<Slot>,
    is_preemption_due: bool,
    last_preempted: Pe,
    last_placed: Pe,
    has_fed_starved_events: bool,
    is_over: bool,
    checks_made: u64,
    outcome: Outcome,
}

/// Simulates one run of a program. The same seed gives the same run.
pub fn simulate(
    program: &Program,
    processors: Processors,
    seed: u64,
    watchers: Watchers,
) -> Result<Outcome, Error> {
    let (machine, count) = match processors {
        Processors::Count(count) => (program.machine.clone(), count.get()),
        Processors::Unlimited => (program.machine.light(), 1),
    };
    if count > MAX_PROCESSORS {
        return Err(Error::TooManyProcessors(count));
    }
    let graph = program.graph;
    let task = |task| Task {
        cursor: graph.start(task),
        stage: Stage::Unspawned,
        was_stolen: false,
        pe: Pe(0),
        home: Pe(0),
        thread: Slot(0),
        caller: task,
        joiners: Waiters::default(),
    };
    let mut engine = Engine {
        program,
        costs: machine.costs,
        machine,
        is_light: processors == Processors::Unlimited,
        watchers,
        random: fastrand::Rng::with_seed(seed),
        now: 0,
        agenda: Agenda::new(),
        processors: Vec::new(),
        roles: Roles::default(),
        threads: Vec::new(),
        free_slots: Vec::new(),
        tasks: program.tasks().map(task).collect(),
        links: Links::new(graph.task_count()),
        events: graph.signals_needed.iter().map(|&it| (it, Waiters::default())).collect(),
        locks: vec![Lock::default(); graph.lock_count()],
        contended: Vec::new(),
        lock_waiters: 0,
        shared_pool: Pool::default(),
        dropped: Vec::new(),
        os_queue: VecDeque::new(),
        is_preemption_due: false,
        last_preempted: Pe(0),
        last_placed: Pe(0),
        has_fed_starved_events: false,
        is_over: false,
        checks_made: 0,
        outcome: Outcome {
            locks: vec![LockUse::default(); graph.sites.len()],
            ..Outcome::default()
        },
    };
    (0..count).for_each(|_| _ = engine.add_processor());
    // Idle processors are taken from the end, and the low numbers should go first.
    (1..count).rev().for_each(|pe| engine.plan(Pe(pe)));
    engine.start_main();
    engine.run()?;
    Ok(engine.finish())
}

impl Engine<'_, '_> {
    fn run(&mut self) -> Result<(), Error> {
        while !self.is_over {
            let Some((time, event)) = self.agenda.next() else {
                self.break_standstill()?;
                self.balance();
                continue;
            };
            if time > 2 * MAX_CYCLES {
                return Err(Error::TooLong(String::new()));
            }
            if self.lock_waiters > 0 {
                let wanted = self.lock_waiters.min(self.roles.members(Role::Idle).len());
                self.outcome.locked_out += wanted as u128 * u128::from(time - self.now);
            }
            self.now = time;
            self.trace(DebugFlag::EventTrace, format_args!("{event:?}"));
            match event {
                Event::Continue(pe) => {
                    self.count(EventKind::ContinueThread);
                    self.continue_thread(pe);
                }
                Event::FindWork(pe) => self.find_work(pe),
                Event::Message(message) => self.deliver(message),
            }
            if !self.is_over {
                self.balance();
            }
            if !self.watchers.debug.is_empty() {
                self.check(event)?;
            }
        }
        Ok(())
    }

    fn deliver(&mut self, message: Message) {
        self.count(message.kind());
        match message {
            Message::Start(thread) => self.make_ready(thread, Arrival::Start),
            Message::Unblock(thread) | Message::Resume(thread) => self.unblock(thread),
            Message::Spark { task, to, is_stolen } => self.receive_spark(task, to, is_stolen),
            Message::Thread { thread, to } => self.receive_thread(thread, to),
            Message::Fetch { request, owner } => self.serve_fetch(request, owner),
            Message::Reply { request, from } => self.receive_reply(request, from),
            Message::StealRequest { thief, victim } => self.serve_steal(thief, victim),
            Message::Refusal { thief } => self.receive_refusal(thief),
            Message::Preempt => self.preempt(),
        }
    }

    fn add_processor(&mut self) -> Pe {
        self.processors.push(Processor::default());
        self.roles.add_processor();
        self.agenda.make_room(self.processors.len());
        self.outcome.statistics.threads_by_processor.push(0);
        self.outcome.statistics.sparks_by_processor.push(0);
        Pe(self.processors.len() as u32 - 1)
    }

    #[inline]
    fn at(&mut self, pe: Pe) -> &mut Processor {
        &mut self.processors[pe.index()]
    }

    #[inline]
    fn thread(&mut self, thread: Slot) -> &mut Thread {
        &mut self.threads[thread.index()]
    }

    #[inline]
    fn task(&mut self, task: TaskId) -> &mut Task {
        &mut self.tasks[task.index()]
    }

    #[inline]
    fn clock(&self, pe: Pe) -> u64 {
        self.processors[pe.index()].clock.max(self.now)
    }

    #[inline]
    fn settle(&mut self, pe: Pe) {
        let processor = &mut self.processors[pe.index()];
        let (start, Some(cycles @ 1..)) = (processor.clock, self.now.checked_sub(processor.clock))
        else {
            return;
        };
        processor.clock = self.now;
        match processor.running {
            Some(slot) if !processor.is_stalled => {
                let thread = &mut self.threads[slot.index()];
                thread.remaining -= cycles;
                thread.summary.run_time += cycles;
                processor.working += cycles;
                processor.stint += cycles;
                if let Some(log) = &mut self.watchers.log {
                    let (task, site) = (thread.task, self.program.births[thread.task.index()].site);
                    let what = EntryKind::Work { task, site, cycles };
                    log(&Entry { processor: pe.0, time: start, thread: thread.number, what });
                }
            }
            _ if processor.steals + processor.fetches > 0 => processor.communication += cycles,
            _ => {}
        }
    }

    #[inline]
    fn plan(&mut self, pe: Pe) {
        let (it, machine) = (&self.processors[pe.index()], &self.machine);
        let turn = match it.running {
            Some(_) if it.is_stalled => None,
            Some(thread) => {
                let mut cycles = self.threads[thread.index()].remaining;
                if machine.fair && it.queue.len > 0 {
                    cycles =
                        cycles.min(it.stint.max(1).next_multiple_of(machine.time_slice) - it.stint);
                }
                Some((it.clock + cycles, true))
            }
            None => it.is_looking.then_some((it.clock, false)),
        };
        self.agenda.set_turn(pe, turn);
        let is_idle = it.running.is_none() && !it.is_looking;
        let limit = if machine.steal_requests {
            machine.outstanding_steals.max(1)
        } else {
            machine.outstanding_steals
        };
        let may_steal = is_idle && !self.is_light && (limit == 0 || u64::from(it.steals) < limit);
        let strategy_allows = |least| it.fetches == 0 || machine.fetch_strategy >= least;
        // A processor with nothing running keeps one spark or thread for itself.
        let kept = u32::from(it.running.is_none());
        let roles = [
            is_idle,
            may_steal && strategy_allows(3),
            may_steal && strategy_allows(4) && machine.migrates(),
            it.sparks.movable > 0 && it.sparks.len > kept,
            it.queue.movable > 0 && it.queue.len > kept,
        ];
        self.roles.set(pe, roles);
    }

    #[inline]
    fn pay_overhead(&mut self, pe: Pe, cycles: u64) {
        self.at(pe).clock += cycles;
        self.at(pe).overhead += cycles;
    }

    #[inline]
    fn pay_communication(&mut self, pe: Pe, cycles: u64) {
        self.at(pe).clock += cycles;
        self.at(pe).communication += cycles;
    }

    /// Sends a message: the sender packs it, it leaves once both processors have caught up, and the
    /// sender tidies.
    fn send(&mut self, (from, to): (Pe, Pe), packs: u64, delay: u64, message: Message) {
        self.pay_communication(from, packs * self.costs.mpacktime);
        self.agenda.send(self.clock(from).max(self.clock(to)) + delay, message);
        self.pay_communication(from, self.costs.mtidytime);
    }

    #[inline]
    fn count(&mut self, kind: EventKind) {
        self.outcome.statistics.events[kind as usize] += 1;
    }

    #[inline]
    fn log(&mut self, pe: Pe, thread: Option<Slot>, what: EntryKind) {
        if let Some(log) = &mut self.watchers.log {
            let time = self.processors[pe.index()].clock.max(self.now);
            let thread = thread.map_or(0, |slot| self.threads[slot.index()].number);
            log(&Entry { processor: pe.0, time, thread, what });
        }
    }

    #[inline(always)]
    fn trace(&mut self, flag: DebugFlag, line: fmt::Arguments) {
        if self.watchers.debug.has(flag)
            && let Some(debug_line) = &mut self.watchers.debug_line
        {
            debug_line(format_args!("{} [{}]: {line}", flag.name(), self.now));
        }
    }

    fn finish(mut self) -> Outcome {
        let (cycles, count) = (self.now, self.processors.len() as u32);
        (0..count).for_each(|pe| self.settle(Pe(pe)));
        for slot in (0..self.threads.len() as u32).map(Slot) {
            if !matches!(self.thread(slot).doing, Doing::Ended | Doing::Starting) {
                self.log_end(slot);
            }
        }
        self.trace_summary();
        let mut outcome = Outcome { cycles, processors: count, ..self.outcome };
        for it in &self.processors {
            // A cost that is still being paid when the run ends counts only up to the end.
            let communication = it.communication.min(cycles - it.working);
            let overhead = it.overhead.min(cycles - it.working - communication);
            outcome.working += u128::from(it.working);
            outcome.communication += u128::from(communication);
            outcome.overhead += u128::from(overhead);
            outcome.idle += u128::from(cycles - it.working - communication - overhead);
        }
        outcome.locked_out = outcome.locked_out.min(outcome.idle);
        outcome.idle -= outcome.locked_out;
        outcome
    }
}
