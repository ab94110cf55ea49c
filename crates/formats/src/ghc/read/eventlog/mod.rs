//! The log that `+RTS -l` writes, read in one pass and in bounded space.

mod collections;
mod graph;
mod kinds;
mod samples;
mod scheduler;
mod stream;

use super::bands::{Bands, name_by_text};
use super::builder::Builder;
use super::text;
use super::texts::{Markers, Messages, short_text};
use crate::reading::Error;
use costscope_model::{Breakdown, CaveatKind, Mark, ProcessId, Profile, Runtime, Thread};
use costscope_text::with_commas;
use graph::ThreadEvents;
use kinds::*;
use samples::Samples;
use scheduler::{MAX_CAPABILITIES, Scheduler};
use std::io::Read;
use stream::{Ending, Event, Stream};

/// What a program can be asked to log, and no report shows.
const UNREAD: [(u16, &str); 3] = [
    (BINARY_MESSAGE, "binary messages"),
    (NONMOVING_CENSUS, "censuses of the non-moving heap's segments"),
    (TICKY_COUNTER, "ticky counters"),
];

#[derive(Default)]
struct Reader {
    builder: Builder,
    scheduler: Scheduler,
    samples: Samples,
    markers: Markers,
    messages: Messages,
}

/// Reads an eventlog. With `with_tasks`, the profile gets the graph of threads, whose size is not
/// bounded.
pub fn read(input: impl Read, with_tasks: bool) -> Result<Profile, Error> {
    let (mut stream, mut reader) = (Stream::open(input)?, Reader::default());
    let declares = |id| stream.descriptions.contains_key(&id);
    let has_shifted_stops =
        declares(MARKER) && !declares(MARKER + 1) && !declares(HEAP_PROFILE_BEGINS);
    let has_census_ends = declares(CENSUS_ENDS);
    reader.scheduler.has_gc_figures = declares(GC_FIGURES);
    reader.scheduler.has_shifted_stops = has_shifted_stops;
    let (mut counts, mut end_ns) = (vec![0u64; 1 << 16], 0);
    let mut thread_events = with_tasks.then(ThreadEvents::default);
    let ending = stream.for_each(|event| {
        counts[usize::from(event.id)] += 1;
        end_ns = end_ns.max(event.time_ns);
        match event.id {
            HEAP_PROFILE_BEGINS..=INFO_TABLE => {
                return reader.samples.hear(&mut reader.builder, event);
            }
            MESSAGE | MARKER | RUNTIME_NAME | ARGUMENTS | PID | PARENT_PID | WALL_CLOCK => {
                reader.hear(event)
            }
            _ => reader.scheduler.hear(event),
        };
        thread_events.as_mut().map_or(Ok(()), |it| it.hear(event, has_shifted_stops))
    })?;

    let runtime = &mut reader.scheduler.runtime;
    (runtime.end_ns, runtime.markers, runtime.messages) =
        (end_ns, reader.markers.count, reader.messages.count);
    let types =
        stream.descriptions.into_iter().map(|(id, name)| (id, (name, counts[usize::from(id)])));
    runtime.events = types.filter(|&(id, (_, count))| count > 0 && id != BLOCK).collect();
    if matches!(ending, Ending::Whole) && !has_census_ends {
        reader.samples.end_census();
    }
    reader.builder.profile.tasks = thread_events.unwrap_or_default().into_graph()?;
    reader.finish(&ending)
}

impl Reader {
    fn hear(&mut self, Event { id, time_ns, capability, mut fields }: Event) -> Option<()> {
        let (profile, runtime) = (&mut self.builder.profile, &mut self.scheduler.runtime);
        match id {
            MESSAGE => self.messages.add(time_ns, 0, fields.0),
            MARKER => {
                let at = capability.and_then(|it| self.scheduler.reach(it)).unwrap_or(0);
                self.markers.add(time_ns, at as u32, fields.0);
            }
            RUNTIME_NAME => runtime.name = short_text(fields.skip(4)?.string()),
            ARGUMENTS => {
                let words = fields.skip(4)?.0;
                let words = words.strip_suffix(&[0]).unwrap_or(words).split(|&byte| byte == 0);
                self.builder.set_command(words.map(text));
            }
            PID => profile.processes[0].pid = fields.skip(4)?.u32()?,
            PARENT_PID => profile.processes[0].parent_pid = fields.skip(4)?.u32()?,
            WALL_CLOCK => {
                let (seconds, ns) = (fields.skip(4)?.u64()?, fields.u32()?);
                let start_ns =
                    i128::from(seconds) * 1_000_000_000 + i128::from(ns) - i128::from(time_ns);
                profile.run.start_unix_ms = (start_ns / 1_000_000).try_into().ok()?;
            }
            _ => {}
        }
        Some(())
    }

    fn finish(self, ending: &Ending) -> Result<Profile, Error> {
        let Self { mut builder, mut scheduler, samples, markers, messages } = self;
        let dropped = if samples.has_open_census() {
            " Its half-written last census was left out."
        } else {
            ""
        };
        match ending {
            Ending::Whole => {}
            Ending::CutOff => builder.mark_partial(&format!(
                "the program is still running or was killed, or the file was cut off. Each capability may lack its latest events.{dropped}"
            )),
            Ending::Damaged(offset) => builder.mark_partial(&format!(
                "it is damaged at byte {offset}, and the rest was ignored.{dropped}"
            )),
        }
        scheduler.reach(samples.last_capability);
        samples.finish(&mut builder)?;
        let mut runtime = scheduler.finish();
        add_omissions(&mut builder, &scheduler, &runtime);
        builder.profile.marks = markers.finish(&mut builder, "markers").map(Mark::from).collect();
        let messages = messages.finish(&mut builder, "messages");
        runtime.first_messages = messages.map(|it| (it.time_ns, it.text)).collect();
        if builder.file.heap.is_none() {
            add_live_as_heap(&mut builder, &runtime)?;
        }
        let profile = &mut builder.profile;
        if !runtime.events.contains_key(&TIME_SAMPLE) {
            profile.run.tick_ns = 0;
        } else if profile.run.tick_ns == 0 {
            profile.run.tick_ns = 1_000_000;
            let text = "The log does not say how long a tick is, so 1 ms is assumed.";
            profile.caveats.add(CaveatKind::AssumedTick.says(text));
        }
        let thread =
            |tid| Thread { process: ProcessId(0), tid, name: format!("cap {tid}"), origin: None };
        profile.threads = (0..runtime.capabilities.len() as u32).map(thread).collect();
        profile.elapsed_ms = runtime.end_ns.div_ceil(1_000_000);
        builder.file.processors = runtime.capabilities.len() as u32;
        builder.file.runtime = Some(runtime);
        Ok(builder.finish())
    }
}

/// Adds a caveat for each part of the log that the figures lack.
fn add_omissions(builder: &mut Builder, scheduler: &Scheduler, runtime: &Runtime) {
    let mut omit = |text: String| builder.caveat(CaveatKind::Omitted, text);
    if scheduler.has_dropped_threads {
        omit("There are too many threads to follow each, so the times of single threads are lower bounds.".into());
    }
    if scheduler.has_dropped_capabilities {
        let most = with_commas(MAX_CAPABILITIES.into());
        omit(format!("The events of capabilities past the first {most} were skipped."));
    }
    // The time with no thread running is in doubt only within the waits.
    let doubt_ns = scheduler.collections.doubt_ns.min(runtime.sync.total_ns);
    if runtime.stopped.is_some_and(|it| doubt_ns > it.total_ns / 100) {
        let ms = with_commas(doubt_ns.div_ceil(1_000_000));
        omit(format!(
            "A capability wrote its events long after the others, so the time for which no thread ran may be off by up to {ms} ms. +RTS --eventlog-flush-interval=1 keeps them together."
        ));
    }
    if runtime.live.is_thinned() || runtime.heap_size.is_thinned() {
        omit("The log has too many readings of the heap's size to keep each, so each stretch of time has its largest.".into());
    }
    for (_, what) in UNREAD.iter().filter(|(id, _)| runtime.events.contains_key(id)) {
        omit(format!("The log's {what} are not read. `ghc-events show` prints them."));
    }
}

/// Without censuses, what the major collections left is all that is known of the heap.
fn add_live_as_heap(builder: &mut Builder, runtime: &Runtime) -> Result<(), Error> {
    let mut bands = Bands::default();
    bands.by = Some(Breakdown::Whole);
    for (time_ns, bytes) in runtime.live.sorted() {
        bands.add_row(b"live", bytes)?;
        bands.end_census(time_ns / 1000);
    }
    bands.finish(builder, name_by_text)
}
