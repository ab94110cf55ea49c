//! The log that `+RTS -l` writes, read in one pass and in bounded space.

mod graph;
mod kinds;
mod samples;
mod scheduler;
mod stream;

use super::bands::{Bands, name_by_text};
use super::builder::Builder;
use super::text;
use crate::input::Error;
use costscope_model::{Breakdown, CaveatKind, Mark, ProcessId, Profile, Runtime, Thread, ThreadId};
use graph::ThreadEvents;
use kinds::*;
use samples::Samples;
use scheduler::Scheduler;
use std::io::Read;
use stream::{Ending, Event, Stream};

const MAX_MARKERS: usize = 10_000;
const MAX_MESSAGES: usize = 1000;

fn short_text(bytes: &[u8]) -> String {
    const LONGEST: usize = 1000;
    text(&bytes[..bytes.len().min(LONGEST)])
}

#[derive(Default)]
struct Reader {
    builder: Builder,
    scheduler: Scheduler,
    samples: Samples,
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
        (end_ns, counts[usize::from(MARKER)], counts[usize::from(MESSAGE)]);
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
            MESSAGE if runtime.first_messages.len() < MAX_MESSAGES => {
                runtime.first_messages.push((time_ns, short_text(fields.0)));
            }
            MARKER if profile.marks.len() < MAX_MARKERS => {
                let at = capability.and_then(|it| self.scheduler.reach(it)).unwrap_or(0);
                profile.marks.push(Mark {
                    thread: ThreadId(at as u32),
                    time_ns,
                    text: short_text(fields.0),
                });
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
        let Self { mut builder, mut scheduler, samples } = self;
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
        if scheduler.has_dropped_threads {
            builder.caveat(CaveatKind::Omitted, "There are too many threads to follow each, so the times of single threads are lower bounds.");
        }
        scheduler.reach(samples.last_capability);
        samples.finish(&mut builder)?;
        let mut runtime = scheduler.finish();
        runtime.first_messages.sort_by_key(|message| message.0);
        if builder.file.heap.is_none() {
            add_live_as_heap(&mut builder, &runtime)?;
        }
        if runtime.markers > MAX_MARKERS as u64 {
            builder.caveat(
                CaveatKind::Omitted,
                format!("Only {MAX_MARKERS} of the log's {} markers are kept.", runtime.markers),
            );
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
