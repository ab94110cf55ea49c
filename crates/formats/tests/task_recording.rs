//! A task graph in a recording: it grows by checkpoints, and stays readable.

use costscope_formats::recording;
use costscope_model::tasks::{
    Access, Action, Amount, MAX_IDS, Measured, Origin, Spawn, StepLog, TaskGraph, TaskSite,
    TasksUpdate, Work,
};
use costscope_model::{EventId, Exit, LockId, Run, Source, TaskId, TaskSiteId, Update};
use proptest::prelude::*;

/// Holds [`checkpoints`].
const SAMPLE: &[u8] = include_bytes!("samples/version-1-tasks.costscope");

const MEASURED: Measured =
    Measured { origin: Origin::Program, wall_ns: 9_000_000, cores: 1, believed_cores: 16 };

/// Every kind of step, with the tasks taking turns.
fn steps() -> Vec<(u32, Action)> {
    let (lock, event) = (LockId(2), EventId(1));
    let spark = Spawn::spark(TaskId(2));
    let placed =
        Spawn { is_local: true, priority: 7, data_bytes: 4096, processor: Some(0), ..spark };
    let counts = Amount::Counts([1, 2, 3, 4, 500]);
    vec![
        (2, Action::Needs(event)),
        (0, Action::Work(Work { allocations: 3, bytes: 300, ..Work::time(5_000_000) })),
        (0, Action::Spawn(Spawn::thread(TaskId(1)))),
        (1, Action::Lock(lock, Access::Exclusive)),
        (0, Action::Spawn(placed)),
        (0, Action::Spawn(Spawn::spark(TaskId(3)))),
        (1, Action::Work(Work::time(3_000_000))),
        (1, Action::Unlock(lock)),
        (1, Action::Signal(event)),
        (0, Action::Signal(event)),
        (2, Action::Lock(lock, Access::Shared)),
        (2, Action::Work(Work { amount: counts, allocations: 1, bytes: 8 })),
        (2, Action::Unlock(lock)),
        (2, Action::End),
        (1, Action::Sleep(1_000_000)),
        (1, Action::End),
        (3, Action::End),
        (0, Action::Wait(event)),
        (0, Action::Join(TaskId(1))),
        (0, Action::Join(TaskId(2))),
        (0, Action::Join(TaskId(3))),
        (0, Action::End),
    ]
}

fn checkpoints() -> [TasksUpdate; 2] {
    let log = |steps: &[(u32, Action)]| {
        let mut log = StepLog::default();
        steps.iter().for_each(|&(task, action)| log.push(TaskId(task), TaskSiteId(1), action));
        log
    };
    let source = Some(Source { directory: "/src".into(), file: "a.c".into(), line: 7 });
    let first = TasksUpdate {
        sites: vec![TaskSite { label: "größe".into(), source }],
        mixes: vec![(None, [5, 1, 2, 1, 0])],
        steps: log(&steps()[..7]),
        ..TasksUpdate::default()
    };
    let second = TasksUpdate {
        measured: Some(MEASURED),
        approximations: vec!["A reason.".into()],
        sites: Vec::new(),
        mixes: vec![(None, [1; 5]), (Some(TaskSiteId(1)), [0, 0, 0, 0, 9])],
        signals_needed: vec![(EventId(1), 2)],
        steps: log(&steps()[7..]),
    };
    [first, second]
}

fn file_of(checkpoints: impl IntoIterator<Item = TasksUpdate>) -> Vec<u8> {
    let updates = checkpoints.into_iter().map(|tasks| Update { tasks, ..Update::default() });
    let updates = updates.chain([Update { exit: Some(Exit::Code(0)), ..Update::default() }]);
    let start = recording::encode_start(&Run { command: vec!["sample".into()], ..Run::default() });
    let frames = updates.flat_map(|update| recording::encode_update(&update).unwrap());
    start.unwrap().into_iter().chain(frames).collect()
}

fn assert_is_whole(file: &[u8]) -> TaskGraph {
    let graph = recording::read(file).unwrap().tasks;
    for task in 0..4 {
        let expected = steps().into_iter().filter(|step| step.0 == task).map(|step| step.1);
        assert!(graph.steps(TaskId(task)).map(|step| step.action).eq(expected), "task {task}");
    }
    assert_eq!((graph.task_count(), graph.lock_count()), (4, 3));
    assert_eq!((graph.measured, &graph.signals_needed[..]), (Some(MEASURED), &[1, 2][..]));
    assert_eq!(graph.sites[1].to_string(), "größe (a.c:7)");
    assert_eq!(graph.mixes.values().collect::<Vec<_>>(), [&[6, 2, 3, 2, 1], &[0, 0, 0, 0, 9]]);
    assert_eq!(graph.approximations, ["A reason."]);
    graph
}

#[test]
fn the_sample_opens_whole_and_is_written_back_the_same() {
    assert_is_whole(&file_of(checkpoints()));
    assert_is_whole(&file_of([assert_is_whole(SAMPLE).as_update()]));
}

#[test]
fn a_missing_site_or_a_number_past_the_limit_spoils_only_its_checkpoint() {
    for (site, task) in [(2, 0), (1, MAX_IDS), (1, MAX_IDS - 1)] {
        let [first, mut second] = checkpoints();
        second.steps.push(TaskId(0), TaskSiteId(site), Action::Join(TaskId(task)));
        let profile = recording::read(&file_of([first, second])[..]).unwrap();
        assert!(profile.notes()[0].contains("one of its tasks"), "{:?}", profile.notes());
        assert_eq!((profile.tasks.steps(TaskId(0)).count(), profile.tasks.measured), (4, None));
    }
}

proptest! {
    #[test]
    fn changed_steps_are_refused_or_have_valid_sites(at: prop::sample::Index, byte in 0..20u8) {
        let [mut update, _] = checkpoints();
        let mut bytes = update.steps.as_bytes().to_vec();
        *at.get_mut(&mut bytes) = byte;
        update.steps = StepLog::from_bytes(bytes);
        let mut graph = TaskGraph::default();
        prop_assert_eq!(graph.apply(update).is_err(), graph.is_empty());
        let mut steps = (0..graph.task_count() as u32).flat_map(|task| graph.steps(TaskId(task)));
        prop_assert!(steps.all(|step| step.site.index() < graph.sites.len()));
    }
}
