//! A simulated run as a trace: a thread for each processor, and a call for each stint of a task.

use super::{ChunkWriter, encode_chunk, encode_trace_start, encode_update};
use costscope_model::simulation::{Entry, EntryKind, Machine};
use costscope_model::tasks::{TaskGraph, TaskSite};
use costscope_model::{
    CaveatKind, CentreId, CentreKind, CostCentre, Event, Exit, Process, ProcessId, Run, Setting,
    TaskId, Thread, ThreadId, Trace, TraceSite, TraceSiteId, TracedAddress, Update,
};
use costscope_text::counted;
use std::io::{self, Write};

struct Track {
    chunks: ChunkWriter,
    /// The task whose call is open, and the cycle up to which it has worked.
    open: Option<(TaskId, u64)>,
}

pub struct SimulatedTrace<W> {
    out: W,
    tracks: Vec<Track>,
    clock_ghz: f64,
}

impl<W: Write> SimulatedTrace<W> {
    pub fn new(
        run: &Run,
        graph: &TaskGraph,
        machine: &Machine,
        processors: u32,
        mut out: W,
    ) -> io::Result<Self> {
        const PID: u32 = 1;
        let centre = |site: &TaskSite| CostCentre {
            source: site.source.clone(),
            ..CostCentre::new(CentreKind::Function, &site.label, "simulated")
        };
        let site = |centre| TraceSite {
            centre: CentreId(centre),
            function: TracedAddress { binary: None, address: centre.into() },
            caller: None,
        };
        let thread = |number| Thread {
            process: ProcessId(0),
            tid: PID + number,
            name: format!("processor {number}"),
            origin: None,
        };
        let mut centres: Vec<_> = graph.sites.iter().map(centre).collect();
        centres[0].label = "main".into();
        let tables = Update {
            caveats: vec![CaveatKind::Hint.says(format!(
                "This run was simulated, on {} of the machine {}. An entry is one unbroken stint of a task.",
                counted(processors as usize, "processor"),
                machine.name
            ))],
            processes: vec![Process { pid: PID, parent_pid: 0, command: run.command.clone() }],
            threads: (0..processors).map(thread).collect(),
            trace: Trace {
                setting: Some(Setting::default()),
                sites: (1..=centres.len() as u32).map(site).collect(),
                ..Trace::default()
            },
            centres,
            ..Update::default()
        };
        out.write_all(&encode_trace_start(run)?)?;
        out.write_all(&encode_update(&tables)?)?;
        let track = |number| Track { chunks: ChunkWriter::new(ThreadId(number)), open: None };
        Ok(Self { out, tracks: (0..processors).map(track).collect(), clock_ghz: machine.clock_ghz })
    }

    fn ns(&self, cycles: u64) -> u64 {
        (cycles as f64 / self.clock_ghz).round() as u64
    }

    pub fn add(&mut self, entry: &Entry) -> io::Result<()> {
        let EntryKind::Work { task, site, cycles } = entry.what else { return Ok(()) };
        let (track, start_ns) = (entry.processor as usize, self.ns(entry.time));
        if self.tracks[track].open != Some((task, entry.time)) {
            self.close(track);
            if self.tracks[track].chunks.is_full() {
                self.seal(track)?;
            }
            self.tracks[track].chunks.add(start_ns, Event::Enter(TraceSiteId(site.0)));
        }
        self.tracks[track].open = Some((task, entry.time + cycles));
        Ok(())
    }

    fn close(&mut self, track: usize) {
        if let Some((_, end)) = self.tracks[track].open.take() {
            let end_ns = self.ns(end);
            self.tracks[track].chunks.add(end_ns, Event::Return);
        }
    }

    fn seal(&mut self, track: usize) -> io::Result<()> {
        let Some(sealed) = self.tracks[track].chunks.seal(Vec::new()) else { return Ok(()) };
        let trace = Trace { chunks: vec![sealed.chunk], ..Trace::default() };
        self.out.write_all(&encode_update(&Update { trace, ..Update::default() })?)?;
        self.out.write_all(&encode_chunk(&sealed)?)
    }

    pub fn finish(mut self, cycles: u64) -> io::Result<()> {
        for track in 0..self.tracks.len() {
            self.close(track);
            self.seal(track)?;
        }
        let (elapsed_ms, exit) = (self.ns(cycles) / 1_000_000, Some(Exit::Code(0)));
        self.out.write_all(&encode_update(&Update { elapsed_ms, exit, ..Update::default() })?)?;
        self.out.flush()
    }
}
