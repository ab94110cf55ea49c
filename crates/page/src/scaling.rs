//! The scaling view's data: the answer of `sim`, and the activity of its runs.

use crate::{Error, Page};
use costscope_model::simulation::Entry;
use costscope_model::tasks::TaskGraph;
use costscope_simulate::{
    Answer, Prediction, Program, Question, TimelineBuilder, Watchers, simulate,
};
use serde::Serialize;

#[derive(Serialize)]
struct Scaling {
    answer: Answer,
    /// The activity of each of the answer's runs.
    activities: Vec<Option<Activity>>,
}

/// What threads and processors did, as means over equal parts of the run.
#[derive(Serialize)]
struct Activity {
    /// The numbers of threads that are running, runnable, fetching, blocked and migrating.
    threads: [Vec<f32>; 5],
    sparks: Vec<f32>,
    /// The share of time in which each of the first processors was busy.
    processors: Vec<Vec<f32>>,
}

fn rounded(series: &[f64]) -> Vec<f32> {
    series.iter().map(|mean| ((mean * 100.0).round() / 100.0) as f32).collect()
}

/// The activity of a run, which is simulated again since it kept no log.
fn watch(program: &Program, question: &Question, run: &Prediction) -> Result<Activity, Error> {
    let mut builder = TimelineBuilder::new(run.cycles, run.procs_used);
    let mut log = |entry: &Entry| builder.add(entry);
    let watchers = Watchers { log: Some(&mut log), ..Watchers::default() };
    simulate(program, run.procs.into(), question.seed, watchers)?;
    let timeline = builder.finish(&question.machine);
    Ok(Activity {
        threads: timeline.activity.threads.each_ref().map(|series| rounded(series)),
        sparks: rounded(&timeline.activity.sparks),
        processors: timeline.strips.iter().map(|strip| rounded(&strip.running)).collect(),
    })
}

impl Page {
    pub fn add_scaling(&mut self, graph: &TaskGraph, question: &Question) -> Result<(), Error> {
        /// With more tasks than this, only the last run is repeated for its activity.
        const FEW_TASKS: usize = 1_000_000;
        if graph.is_empty() {
            return Ok(());
        }
        let answer = costscope_simulate::answer(graph, question)?;
        let program = Program::new(graph, &question.machine, &[])?;
        let activities = answer.runs.iter().enumerate().map(|(index, run)| {
            let is_watched = graph.task_count() <= FEW_TASKS || index + 1 == answer.runs.len();
            is_watched.then(|| watch(&program, question, run)).transpose()
        });
        let activities = activities.collect::<Result<_, _>>()?;
        Ok(self.add("scaling", &Scaling { answer, activities })?)
    }
}
