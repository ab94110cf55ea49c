//! What `sim` does with a task graph.

use costscope_formats::ghc::gr;
use costscope_formats::recording::SimulatedTrace;
use costscope_model::simulation::{Entry, Machine};
use costscope_model::tasks::{Action, TaskGraph};
use costscope_model::{Run, TaskId};
use costscope_report::scaling;
use costscope_simulate::{Program, Question, TimelineBuilder, Watchers, answer, simulate};
use std::io;

pub fn on_usual_machines(graph: &TaskGraph) {
    on(graph, Machine::default());
    on(graph, Machine::named("gransim").unwrap());
}

pub fn on(graph: &TaskGraph, machine: Machine) {
    // Each packet is an event, so moving data near the limit takes longer than the fuzzer waits.
    const MOST_DATA: u64 = 1 << 20;
    let mut steps = (0..graph.task_count() as u32).flat_map(|it| graph.steps(TaskId(it)));
    if steps.any(|it| matches!(it.action, Action::Spawn(it) if it.data_bytes > MOST_DATA)) {
        return drop(Program::new(graph, &machine, &[]));
    }
    let question = Question { machine, processors: vec![0, 3], seed: 0, what_ifs: Vec::new() };
    let Ok(answer) = answer(graph, &question) else { return };
    let (machine, last, out) = (&question.machine, &answer.runs[1], &mut io::sink());
    serde_json::to_writer(&mut *out, &answer).unwrap();
    scaling::write_answer("app", &answer, 10, Some(80), out).unwrap();
    scaling::write_statistics(last, out).unwrap();

    let mut timeline = TimelineBuilder::new(last.cycles, last.procs_used);
    let mut trace =
        SimulatedTrace::new(&Run::default(), graph, machine, last.procs_used, io::sink()).unwrap();
    let mut log = |entry: &Entry| {
        gr::write_entry(entry, gr::Detail { events: true, sparks: true, heap: true }, out).unwrap();
        trace.add(entry).unwrap();
        timeline.add(entry);
    };
    let watchers = Watchers { log: Some(&mut log), debug: Default::default(), debug_line: None };
    let program = Program::new(graph, machine, &[]).unwrap();
    simulate(&program, last.procs.into(), question.seed, watchers).unwrap();
    trace.finish(last.cycles).unwrap();

    let timeline = timeline.finish(machine);
    scaling::write_speedup_chart("app", &answer, out).unwrap();
    scaling::write_granularity_chart("app", &answer, out).unwrap();
    scaling::write_activity_chart("app", &timeline, out).unwrap();
    scaling::write_processor_chart("app", &timeline, out).unwrap();
    scaling::write_thread_chart("app", &timeline, &graph.sites, out).unwrap();
}
