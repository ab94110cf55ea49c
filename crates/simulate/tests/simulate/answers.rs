//! The answer for a graph: work, span, what-ifs, task sizes and caveats.

use crate::support::{graph, machine, recorded, run};
use costscope_model::simulation::Machine;
use costscope_simulate::{Answer, DebugFlags, Question, ThreadState, TimelineBuilder, answer};

const FORK: &str = "main: work 100 site=setup, spark a site=fork, spark b site=fork, work 1, join a, join b, sleep 50 site=flush; \
    a: work 300; b: work 400, work 200 site=tail source=src/b.c:7";

fn ask(text: &str, processors: &[u32], what_ifs: &[&str]) -> Answer {
    let what_ifs = what_ifs.iter().map(|it| it.parse().unwrap()).collect();
    let question =
        Question { machine: Machine::ideal(), processors: processors.into(), seed: 0, what_ifs };
    answer(&graph(text), &question).unwrap()
}

fn ns(seconds: f64) -> u64 {
    (seconds * 1e9).round() as u64
}

#[test]
fn work_span_and_the_critical_path() {
    let it = ask(FORK, &[4, 1], &[]);
    assert_eq!((ns(it.work_s), ns(it.span_s)), (1001, 750));
    let path: Vec<_> = it
        .critical_path
        .iter()
        .map(|it| (&*it.place.site, ns(it.time_s), ns(it.sleep_s)))
        .collect();
    assert_eq!(path, [("b", 400, 0), ("tail", 200, 0), ("setup", 100, 0), ("flush", 50, 50)]);
    let runs: Vec<_> =
        it.runs.iter().map(|it| (it.procs, it.cycles, ns(it.shares.idle_s))).collect();
    assert_eq!(runs, [(4, 750, 3000 - 1001), (1, 1051, 50)]);
    assert_eq!((it.runs[0].speedup, it.runs[0].efficiency), (1051.0 / 750.0, 1051.0 / 3000.0));
}

#[test]
fn an_event_fires_on_its_earliest_signals() {
    for order in ["spark a, spark b", "spark b, spark a"] {
        let text =
            format!("main: {order}, wait e, work 1; a: work 10, signal e; b: work 99, signal e");
        assert_eq!(ns(ask(&text, &[], &[]).span_s), 11);
    }
}

#[test]
fn what_if_speeds_up_a_site_and_the_tasks_spawned_there() {
    let it = ask(FORK, &[4], &["a=10x", "b.c:7=2x", "fork=2x"]);
    let times: Vec<_> = it.what_if.iter().map(|it| ns(it.time_s[0])).collect();
    assert_eq!(times, [750, 650, 450, 100 + 200 + 50 + 50]);
    let question =
        Question { what_ifs: vec!["nowhere=2x".parse().unwrap()], ..Question::default() };
    assert!(
        answer(&graph(FORK), &question)
            .unwrap_err()
            .to_string()
            .contains("no site matches \"nowhere\"")
    );
}

#[test]
fn tasks_that_cost_more_to_move_than_to_run_are_flagged() {
    let sizes = |settings| {
        let question = Question { machine: machine(settings), ..Question::default() };
        answer(&graph(FORK), &question).unwrap().task_sizes.remove(0)
    };
    let it = sizes("latency=149");
    assert_eq!(
        (it.tasks, ns(it.min_s), ns(it.mean_s), ns(it.max_s), it.too_small),
        (2, 300, 450, 600, false)
    );
    assert_eq!(
        it.histogram.iter().map(|it| (it.log2_ns, it.tasks)).collect::<Vec<_>>(),
        [(8, 1), (9, 1)]
    );
    assert!(sizes("latency=151").too_small);
}

#[test]
fn a_program_of_threads_is_not_trusted_beyond_the_cores_it_believed_in() {
    let notes = |text, count| {
        let question = Question { processors: vec![count], ..Question::default() };
        answer(&recorded(graph(text)), &question).unwrap().approximations.concat()
    };
    assert!(notes("main: thread a, join a; a: work 1", 16).contains("--cores 16"));
    assert_eq!(
        notes("main: thread a, join a; a: work 1", 2)
            + &notes("main: spark a, join a; a: work 1", 16),
        ""
    );
}

#[test]
fn the_timeline_holds_the_time_in_each_state() {
    let run = run("main: spark a, work 110, join a; a: work 440", 2, "");
    let mut builder = TimelineBuilder::new(run.outcome.cycles, 2);
    run.log.iter().for_each(|entry| builder.add(entry));
    let timeline = builder.finish(&machine(""));
    let area = |series: &[f64]| (440.0 * series.iter().sum::<f64>() / series.len() as f64).round();
    assert_eq!(
        timeline.activity.threads.each_ref().map(|it| area(it)),
        [550.0, 0.0, 0.0, 330.0, 0.0]
    );
    assert_eq!(
        (area(&timeline.strips[0].running), area(&timeline.strips[1].running)),
        (110.0, 440.0)
    );
    let main = &timeline.lives[0].states;
    assert_eq!(
        (main[0], main[main.len() / 2]),
        (Some(ThreadState::Running), Some(ThreadState::Blocked))
    );
}

#[test]
fn each_debug_flag_has_a_name_a_letter_and_a_bit() {
    let parse = |text: &str| text.parse::<DebugFlags>();
    assert_eq!(parse("event_trace,checkLight,blockOnFetch_sanity"), parse("17409"));
    assert_eq!(parse("e,:,t"), parse("17409"));
    assert_eq!(parse("32767"), Ok(DebugFlags::ALL));
    assert!(parse("32768").is_err() && parse("nonsense").is_err() && parse("").is_err());
    let debug =
        run("main: spark a data_bytes=8, work 9, join a; a: work 1", 2, "spark_priorities=highest")
            .debug;
    let names = "event_trace event_stats bq pack checkSparkQ randomSteal findWork pri checkLight sortedQ blockOnFetch packBuffer blockOnFetch_sanity";
    for name in names.split(' ') {
        assert!(debug.lines().any(|line| line.starts_with(&format!("{name} ["))), "{name}");
    }
}
