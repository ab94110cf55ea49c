//! What `costscope sim` writes besides its answer. It repeats the last run for that, and watches it.

use crate::output::{cannot_write, is_same_file};
use anyhow::ensure;
use costscope_formats::ghc::gr;
use costscope_formats::recording::SimulatedTrace;
use costscope_model::simulation::Entry;
use costscope_model::{Profile, Run};
use costscope_report::scaling;
use costscope_simulate::{
    Answer, DebugFlags, Prediction, Program, Question, Timeline, TimelineBuilder, Watchers,
    simulate,
};
use std::fmt;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Events {
    End,
    All,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Of the last run in --procs")]
pub struct Files {
    /// Write five charts to this folder: speedup, activity, processors, threads and granularity
    #[arg(long, value_name = "DIR")]
    svg: Option<PathBuf>,
    /// Write the run as a trace, for `costscope export --to perfetto`
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Write GranSim's .gr profile
    #[arg(long, value_name = "FILE")]
    gr: Option<PathBuf>,
    /// Which events it has: only each thread's END line, or all
    #[arg(long, value_name = "WHICH", default_value = "all", requires = "gr")]
    gr_events: Events,
    /// Add what happens to each spark
    #[arg(long, requires = "gr")]
    gr_sparks: bool,
    /// Add allocations
    #[arg(long, requires = "gr")]
    gr_heap: bool,
    /// Print GranSim's global statistics on stderr
    #[arg(long)]
    stats: bool,
    /// Turn on GranSim's traces and checks, by name, letter or sum of bits, or `all`
    #[arg(long, value_name = "NAME,...")]
    debug: Option<DebugFlags>,
}

/// A file that is written bit by bit, until the first error.
struct Sink<'a, T> {
    flag: &'a str,
    path: &'a Path,
    writer: io::Result<T>,
}

impl<'a, T> Sink<'a, T> {
    fn create(
        flag: &'a str,
        path: &'a Path,
        start: impl FnOnce(BufWriter<File>) -> io::Result<T>,
    ) -> anyhow::Result<Self> {
        let writer = File::create(path).map(BufWriter::new).and_then(start);
        Ok(Self {
            flag,
            path,
            writer: Ok(writer.map_err(|error| cannot_write(flag, path, &error))?),
        })
    }

    fn add(&mut self, write: impl FnOnce(&mut T) -> io::Result<()>) {
        if let Ok(Err(error)) = self.writer.as_mut().map(write) {
            self.writer = Err(error);
        }
    }

    fn finish(self, finish: impl FnOnce(T) -> io::Result<()>) -> anyhow::Result<()> {
        self.writer.and_then(finish).map_err(|error| cannot_write(self.flag, self.path, &error))
    }
}

impl Files {
    pub fn refuse_to_overwrite(&self, input: &Path) -> anyhow::Result<()> {
        for path in self.gr.iter().chain(&self.trace) {
            let name = path.display();
            ensure!(!is_same_file(path, input), "{name} is the input itself; choose another name");
        }
        if let (Some(gr), Some(trace)) = (&self.gr, &self.trace) {
            ensure!(!is_same_file(gr, trace), "--gr and --trace name the same file");
        }
        Ok(())
    }

    pub fn write(
        &self,
        profile: &Profile,
        question: &Question,
        answer: &Answer,
    ) -> anyhow::Result<()> {
        let Some(last) = answer.runs.last() else { return Ok(()) };
        let is_watched = self.gr.is_some() || self.trace.is_some() || self.svg.is_some();
        if (is_watched || self.debug.is_some())
            && let Some((timeline, folder)) =
                self.watch(profile, question, last)?.zip(self.svg.as_ref())
        {
            write_charts(folder, profile, answer, &timeline)?;
        }
        // A closed stderr must not cost the answer.
        if self.stats {
            let _ = scaling::write_statistics(last, &mut io::stderr());
        } else if self.gr.is_some() {
            let _ = scaling::write_totals(last, &mut io::stderr());
        }
        Ok(())
    }

    fn watch(
        &self,
        profile: &Profile,
        question: &Question,
        last: &Prediction,
    ) -> anyhow::Result<Option<Timeline>> {
        let (graph, machine) = (&profile.tasks, &question.machine);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let run = Run { start_unix_ms: now.as_millis() as i64, ..profile.run.clone() };
        let detail = gr::Detail {
            events: self.gr_events == Events::All,
            sparks: self.gr_sparks,
            heap: self.gr_heap,
        };
        let start_gr = |mut out| {
            let machine = if last.procs == 0 { machine.light() } else { machine.clone() };
            gr::write_header(&run, &machine, last.procs, &mut out).map(|()| out)
        };
        let start_trace = |out| SimulatedTrace::new(&run, graph, machine, last.procs_used, out);
        let mut gr =
            self.gr.as_ref().map(|path| Sink::create("--gr", path, start_gr)).transpose()?;
        let mut trace = self
            .trace
            .as_ref()
            .map(|path| Sink::create("--trace", path, start_trace))
            .transpose()?;
        let mut timeline =
            self.svg.as_ref().map(|_| TimelineBuilder::new(last.cycles, last.procs_used));
        let mut log = |entry: &Entry| {
            gr.iter_mut().for_each(|sink| sink.add(|out| gr::write_entry(entry, detail, out)));
            trace.iter_mut().for_each(|sink| sink.add(|trace| trace.add(entry)));
            timeline.iter_mut().for_each(|timeline| timeline.add(entry));
        };
        let mut stderr = BufWriter::new(io::stderr());
        let mut debug_line = |line: fmt::Arguments| drop(writeln!(stderr, "{line}"));
        let watchers = Watchers {
            log: Some(&mut log),
            debug: self.debug.unwrap_or_default(),
            debug_line: Some(&mut debug_line),
        };
        simulate(&Program::new(graph, machine, &[])?, last.procs.into(), question.seed, watchers)?;
        gr.map(|sink| sink.finish(|mut out| out.flush())).transpose()?;
        trace.map(|sink| sink.finish(|trace| trace.finish(last.cycles))).transpose()?;
        Ok(timeline.map(|timeline| timeline.finish(machine)))
    }
}

fn write_charts(
    folder: &Path,
    profile: &Profile,
    answer: &Answer,
    timeline: &Timeline,
) -> anyhow::Result<()> {
    std::fs::create_dir_all(folder).map_err(|error| cannot_write("--svg", folder, &error))?;
    let (title, sites) = (profile.run.program_name(), &profile.tasks.sites);
    let chart = |name: &str, draw: &dyn Fn(&mut Vec<u8>) -> io::Result<()>| {
        let (path, mut svg) = (folder.join(name), Vec::new());
        draw(&mut svg)
            .and_then(|()| std::fs::write(&path, svg))
            .map_err(|it| cannot_write("--svg", &path, &it))
    };
    chart("speedup.svg", &|out| scaling::write_speedup_chart(title, answer, out))?;
    chart("activity.svg", &|out| scaling::write_activity_chart(title, timeline, out))?;
    chart("processors.svg", &|out| scaling::write_processor_chart(title, timeline, out))?;
    chart("threads.svg", &|out| scaling::write_thread_chart(title, timeline, sites, out))?;
    chart("granularity.svg", &|out| scaling::write_granularity_chart(title, answer, out))
}
