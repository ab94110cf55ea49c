use costscope_formats::task_json;
use costscope_model::simulation::{Entry, EntryKind, Machine, ThreadSummary};
use costscope_model::tasks::{Measured, Origin, TaskGraph};
use costscope_simulate::{DebugFlags, Error, Outcome, Program, Watchers, simulate};
use serde_json::{Value, json};

/// Parses a graph from text like `main: spark a priority=3, work 10; a: work 5`, with times in
/// nanoseconds.
pub fn graph(text: &str) -> TaskGraph {
    let step = |step: &str| {
        let words: Vec<_> = step.split_whitespace().collect();
        let mut fields = match words[0] {
            "work" | "sleep" => json!({ words[0]: format!("{}ns", words[1]) }),
            "instructions" => json!({ words[0]: { words[1]: 100 } }),
            _ => json!({ words[0]: words[1] }),
        };
        for (field, value) in words[2..].iter().map(|word| word.split_once('=').unwrap()) {
            fields[field] = serde_json::from_str(value).unwrap_or(value.into());
        }
        fields
    };
    let task = |task: &str| {
        let (name, steps) = task.split_once(':').unwrap();
        json!({ "name": name.trim(), "steps": steps.split(',').map(step).collect::<Value>() })
    };
    task_json::read(&json!({ "tasks": text.split(';').map(task).collect::<Value>() }).to_string())
        .unwrap()
}

pub fn recorded(mut graph: TaskGraph) -> TaskGraph {
    graph.measured =
        Some(Measured { origin: Origin::Program, wall_ns: 0, cores: 1, believed_cores: 2 });
    graph
}

/// GranSim's machine with only the costs of work and those in `settings`, at a cycle a nanosecond.
pub fn machine(settings: &str) -> Machine {
    let mut machine = Machine { costs: Machine::gransim().costs.work_only(), ..Machine::gransim() };
    for (field, value) in settings.split_whitespace().map(|it| it.split_once('=').unwrap()) {
        machine.set(field, value).unwrap();
    }
    machine
}

pub struct Run {
    pub outcome: Outcome,
    pub log: Vec<Entry>,
    pub debug: String,
    names: Vec<String>,
}

/// Simulates a graph with every consistency check on.
pub fn try_run(
    graph: &TaskGraph,
    machine: &Machine,
    processors: u32,
    seed: u64,
) -> Result<Run, Error> {
    let (mut log, mut debug) = (Vec::new(), String::new());
    let watchers = Watchers {
        log: Some(&mut |entry| log.push(*entry)),
        debug: DebugFlags::ALL,
        debug_line: Some(&mut |line| debug += &format!("{line}\n")),
    };
    let outcome = simulate(&Program::new(graph, machine, &[])?, processors.into(), seed, watchers)?;
    Ok(Run { outcome, log, debug, names: graph.names.tasks.clone() })
}

pub fn run(text: &str, processors: u32, settings: &str) -> Run {
    try_run(&graph(text), &machine(settings), processors, 0).unwrap()
}

pub fn time(text: &str, processors: u32, settings: &str) -> u64 {
    run(text, processors, settings).outcome.cycles
}

impl Run {
    /// The tasks besides main, in the order that they first worked.
    pub fn order(&self) -> String {
        let mut names = Vec::new();
        for entry in &self.log {
            if let EntryKind::Work { task, .. } = entry.what
                && task.0 > 0
                && !names.contains(&self.names[task.index()])
            {
                names.push(self.names[task.index()].clone());
            }
        }
        names.join(" ")
    }

    /// The END line of the thread that was made for this task.
    pub fn end(&self, name: &str) -> (Entry, ThreadSummary) {
        let is_start = |it: &&Entry| matches!(it.what, EntryKind::Start { task, .. } if self.names[task.index()] == name);
        let thread = self.log.iter().find(is_start).unwrap().thread;
        let end = |it: &Entry| match it.what {
            EntryKind::End(summary) if it.thread == thread => Some((*it, summary)),
            _ => None,
        };
        self.log.iter().find_map(end).unwrap()
    }
}
