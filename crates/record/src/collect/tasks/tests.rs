use super::builder::GraphBuilder;
use costscope_model::tasks::{Access, Action, Amount, TaskGraph};
use costscope_model::{Profile, Run, TaskId, Update};
use costscope_wire::TaskEventKind::{self, *};
use costscope_wire::{IN_LOCK, TaskEvent};

const MAIN: u32 = 1;
const MUTEX: u64 = 0x100;
const CONDITION: u64 = 0x200;

/// The events of one process, in the order in which they happen.
struct Scenario(GraphBuilder);

impl Scenario {
    /// The process has started `MAIN`, and that has started these other threads.
    fn with_threads(others: &[u32]) -> Self {
        let mut scenario = Self(GraphBuilder::default());
        scenario.at(MAIN, ProcessStart, [10, 1]);
        for &thread in others {
            let token = thread.into();
            scenario.at(MAIN, Creating, [token, 0]).at(thread, ThreadStart, [token, token]);
        }
        scenario
    }

    fn event(thread: u32, kind: TaskEventKind, [object, value]: [u64; 2]) -> TaskEvent {
        let (site, work_ns, bytes, blocks, extra) = Default::default();
        TaskEvent { kind, process: 1, thread, site, work_ns, bytes, blocks, object, value, extra }
    }

    fn at(&mut self, thread: u32, kind: TaskEventKind, arguments: [u64; 2]) -> &mut Self {
        self.0.add(Self::event(thread, kind, arguments));
        self
    }

    fn works(&mut self, thread: u32, work_ns: u64) -> &mut Self {
        self.0.add(TaskEvent { work_ns, ..Self::event(thread, Progress, [0, 0]) });
        self
    }

    fn graph(&mut self) -> TaskGraph {
        self.0.finish(true);
        let mut profile = Profile::new(Run::default());
        profile.apply(Update { tasks: self.0.log.take(), ..Update::default() }).unwrap();
        profile.tasks
    }

    /// Each task's steps, as words.
    fn tasks(&mut self) -> Vec<String> {
        let graph = self.graph();
        let word = |action| match action {
            Action::Work(work) => match work.amount {
                Amount::Time(ns) => format!("work{ns}"),
                other => panic!("{other:?}"),
            },
            Action::Spawn(spawn) => format!("spawn{}", spawn.task.0),
            Action::Join(task) => format!("join{}", task.0),
            Action::Lock(lock, Access::Exclusive) => format!("lock{}", lock.0),
            Action::Lock(lock, Access::Shared) => format!("share{}", lock.0),
            Action::Unlock(lock) => format!("unlock{}", lock.0),
            Action::Signal(event) => format!("signal{}", event.0),
            Action::Wait(event) => format!("wait{}", event.0),
            Action::Needs(event) => format!("needs{}", event.0),
            Action::Sleep(ns) => format!("sleep{ns}"),
            Action::End => "end".into(),
        };
        let steps =
            |task| Vec::from_iter(graph.steps(TaskId(task)).map(|it| word(it.action))).join(" ");
        (0..graph.task_count() as u32).map(steps).collect()
    }
}

#[test]
fn work_between_two_steps_is_one_step() {
    let mut scenario = Scenario::with_threads(&[2]);
    scenario.works(2, 3).works(MAIN, 10).works(2, 4).at(2, ThreadEnd, [0, 0]);
    scenario.at(MAIN, Joined, [2, 0]).works(MAIN, 5);
    assert_eq!(scenario.tasks(), ["spawn1 work10 join1 work5 end", "work7 end"]);
}

#[test]
fn a_thread_that_ended_unjoined_is_still_waited_for() {
    let mut scenario = Scenario::with_threads(&[2]);
    scenario.works(2, 7).at(2, ThreadEnd, [0, 0]);
    assert_eq!(scenario.tasks(), ["spawn1 join1 end", "work7 end"]);
}

#[test]
fn each_address_is_one_lock() {
    let mut scenario = Scenario::with_threads(&[2]);
    scenario.at(MAIN, Locked, [MUTEX, 0]).works(MAIN, 2).at(MAIN, Unlocking, [MUTEX, 0]);
    scenario.at(2, Locked, [MUTEX + 8, 0]).at(2, LockedShared, [MUTEX, 0]);
    scenario.at(2, Unlocking, [MUTEX, 0]).at(2, Unlocking, [MUTEX + 8, 0]);
    assert_eq!(
        scenario.tasks(),
        ["spawn1 lock0 work2 unlock0 end", "lock1 share0 unlock0 unlock1"]
    );
}

#[test]
fn a_wait_on_a_condition_leaves_its_mutex_and_follows_the_signal() {
    let mut scenario = Scenario::with_threads(&[2]);
    scenario.at(MAIN, Locked, [MUTEX, 0]).at(MAIN, Waiting, [CONDITION, MUTEX]);
    scenario.works(2, 9).at(2, Waking, [CONDITION, 1]);
    scenario.at(MAIN, Woken, [0, 0]).at(MAIN, Unlocking, [MUTEX, 0]);
    assert_eq!(scenario.tasks(), ["spawn1 lock0 unlock0 wait0 lock0 unlock0 end", "work9 signal0"]);
}

#[test]
fn a_parent_waits_for_its_ended_children_without_the_mutex_that_they_need() {
    let mut scenario = Scenario::with_threads(&[2, 3]);
    scenario.at(MAIN, Locked, [MUTEX, 0]).at(MAIN, Waiting, [CONDITION, MUTEX]);
    scenario.at(2, Locked, [MUTEX, 0]).at(2, Unlocking, [MUTEX, 0]).at(2, ThreadEnd, [0, 0]);
    scenario.at(3, Waking, [CONDITION, 1]).at(MAIN, Woken, [0, 0]).at(MAIN, Unlocking, [MUTEX, 0]);
    let main = scenario.tasks().remove(0);
    assert!(main.contains("unlock0 wait1 join1 lock0 unlock0"), "{main}");
}

#[test]
fn a_wake_that_finds_no_waiter_is_no_step() {
    let mut scenario = Scenario::with_threads(&[]);
    scenario.works(MAIN, 1).at(MAIN, Waking, [CONDITION, 1]).works(MAIN, 2);
    assert_eq!(scenario.tasks(), ["work3 end"]);
}

#[test]
fn timeouts_are_sleep_unless_a_wake_ends_the_polling() {
    let polled = |is_woken| {
        let mut scenario = Scenario::with_threads(&[2]);
        for _ in 0..2 {
            scenario.at(MAIN, Waiting, [CONDITION, 0]).at(MAIN, TimedOut, [0, 50]);
        }
        if is_woken {
            scenario.at(MAIN, Waiting, [CONDITION, 0]).at(2, Waking, [CONDITION, 1]);
            scenario.at(MAIN, Woken, [0, 0]);
        }
        scenario.at(MAIN, ProcessEnd, [0, 0]).tasks().remove(0)
    };
    assert_eq!([false, true].map(polled), ["spawn1 sleep100 end", "spawn1 wait0 end"]);
}

#[test]
fn each_round_of_a_barrier_is_an_event_that_all_signal() {
    let mut scenario = Scenario::with_threads(&[2]);
    scenario.at(MAIN, NewBarrier, [0x300, 2]);
    for thread in [MAIN, 2, 2, MAIN] {
        scenario.at(thread, Arriving, [0x300, 0]);
    }
    let rounds = "signal0 wait0 signal1 wait1";
    assert_eq!(scenario.tasks(), [&format!("spawn1 {rounds} end"), rounds]);
}

#[test]
fn a_semaphore_is_a_lock_if_its_taker_gives_it_back_and_else_a_signal() {
    let mut scenario = Scenario::with_threads(&[2]);
    scenario.at(MAIN, NewSemaphore, [0x400, 1]).at(MAIN, NewSemaphore, [0x500, 0]);
    scenario.at(2, Acquired, [0x400, 0]).at(2, Posting, [0x400, 0]);
    scenario.at(2, Posting, [0x500, 0]).at(MAIN, Acquired, [0x500, 0]);
    assert_eq!(scenario.tasks(), ["spawn1 wait0 end", "lock0 unlock0 signal0"]);
}

#[test]
fn a_spark_has_the_work_of_whichever_thread_runs_it() {
    let mut scenario = Scenario::with_threads(&[2]);
    scenario.at(MAIN, Spark, [7, 0]).works(2, 1).at(2, Enter, [7, 0]).works(2, 20);
    scenario.at(2, Finish, [7, 0]).at(MAIN, Join, [7, 0]);
    assert_eq!(scenario.tasks(), ["spawn1 spawn2 join2 end", "work1", "work20 end"]);
}

#[test]
fn a_long_wait_inside_an_unseen_lock_makes_the_graph_approximate() {
    let mut scenario = Scenario::with_threads(&[]);
    scenario.0.add(TaskEvent { site: IN_LOCK, ..Scenario::event(MAIN, Waiting, [MUTEX, 0]) });
    scenario.at(MAIN, Woken, [0, 5_000_000]);
    let graph = scenario.graph();
    assert_eq!((graph.lock_count(), graph.approximations.len()), (0, 1));
}
