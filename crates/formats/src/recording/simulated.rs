//! A simulated run as a trace: a thread for each processor, and a call for each stint of a task.

use super::{ChunkWriter, encode_chunk, encode_trace_start, encode_update};
use crate::counted;
use costscope_model::simulation::{Entry, Happening, Machine};
use costscope_model::tasks::{TaskGraph, TaskSite};
use costscope_model::{
    CentreId, CentreKind, CostCentre, Event, Exit, Place, Process, ProcessId, Run, Setting, Site,
    SiteId, TaskId, Thread, ThreadId, Trace, Update,
};
use std::io::{self, Write};

struct Lane {
    chunks: ChunkWriter,
    /// The task whose call is open, and the cycle up to which it has worked.
    open: Option<(TaskId, u64)>,
}

pub struct SimulatedTrace<W> {
    out: W,
    lanes: Vec<Lane>,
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
        let site = |centre| Site {
            centre: CentreId(centre),
            function: Place { binary: None, address: centre.into() },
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
            notes: vec![format!(
                "This run was simulated, on {} of the machine {}. An entry is one unbroken stint of a task.",
                counted(processors as usize, "processor"),
                machine.name
            )],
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
        let lane = |number| Lane { chunks: ChunkWriter::new(ThreadId(number)), open: None };
        Ok(Self { out, lanes: (0..processors).map(lane).collect(), clock_ghz: machine.clock_ghz })
    }

    fn ns(&self, cycles: u64) -> u64 {
        (cycles as f64 / self.clock_ghz).round() as u64
    }

    pub fn add(&mut self, entry: &Entry) -> io::Result<()> {
        let Happening::Work { task, site, cycles } = entry.what else { return Ok(()) };
        let (lane, start_ns) = (entry.processor as usize, self.ns(entry.time));
        if self.lanes[lane].open != Some((task, entry.time)) {
            self.close(lane);
            if self.lanes[lane].chunks.is_full() {
                self.seal(lane)?;
            }
            self.lanes[lane].chunks.add(start_ns, Event::Enter(SiteId(site.0)));
        }
        self.lanes[lane].open = Some((task, entry.time + cycles));
        Ok(())
    }

    fn close(&mut self, lane: usize) {
        if let Some((_, end)) = self.lanes[lane].open.take() {
            let end_ns = self.ns(end);
            self.lanes[lane].chunks.add(end_ns, Event::Return);
        }
    }

    fn seal(&mut self, lane: usize) -> io::Result<()> {
        let Some(sealed) = self.lanes[lane].chunks.seal(Vec::new()) else { return Ok(()) };
        let trace = Trace { chunks: vec![sealed.chunk], ..Trace::default() };
        self.out.write_all(&encode_update(&Update { trace, ..Update::default() })?)?;
        self.out.write_all(&encode_chunk(&sealed)?)
    }

    pub fn finish(mut self, cycles: u64) -> io::Result<()> {
        for lane in 0..self.lanes.len() {
            self.close(lane);
            self.seal(lane)?;
        }
        let (elapsed_ms, exit) = (self.ns(cycles) / 1_000_000, Some(Exit::Code(0)));
        self.out.write_all(&encode_update(&Update { elapsed_ms, exit, ..Update::default() })?)?;
        self.out.flush()
    }
}
