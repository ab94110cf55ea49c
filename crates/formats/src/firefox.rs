//! The Firefox Profiler's processed format: a track for each thread, with one measure.

use crate::Export;
use costscope_model::{CallId, CentreKind, Measure, Placement, ThreadId, Tree};
use fxprof_processed_profile::{
    CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo, MarkerTiming,
    Profile as File, ReferenceTimestamp, SamplingInterval, StackHandle, StaticSchemaMarker,
    StaticSchemaMarkerField, StringHandle, ThreadHandle, Timestamp, WeightType,
};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use std::io::{self, Write};

/// A weight has 31 bits, so a large amount takes many samples.
const MAX_AMOUNT: u64 = 1 << 50;

/// What comes before a centre's index in the name that it has at first.
const STAND_IN: &str = "\0centre ";

/// Which of the profile's rows to write. The tree has no focus, since that would move its nodes.
pub struct Part<'a> {
    pub placement: &'a Placement,
    pub threads: &'a [ThreadId],
    /// For each node, whether it lies within the focus.
    pub is_within_focus: &'a [bool],
}

struct Mark(StringHandle);

impl StaticSchemaMarker for Mark {
    const UNIQUE_MARKER_TYPE_NAME: &'static str = "Mark";
    const FIELDS: &'static [StaticSchemaMarkerField] = &[];

    fn name(&self, _: &mut File) -> StringHandle {
        self.0
    }

    fn category(&self, _: &mut File) -> CategoryHandle {
        CategoryHandle::OTHER
    }

    fn string_field_value(&self, _: u32) -> StringHandle {
        self.0
    }

    fn number_field_value(&self, _: u32) -> f64 {
        0.0
    }
}

/// The samples in order, each as its thread, time in milliseconds, node and amount.
fn samples(export: &Export, part: &Part) -> Vec<(ThreadId, u64, usize, u64)> {
    let Export { profile, tree, measure, .. } = *export;
    let is_overhead = |call: CallId| {
        profile.centres[profile.calls[call.index()].centre.index()].kind == CentreKind::Overhead
    };
    let node = |thread, call| part.placement.node(thread, call);
    let ticks = profile.ticks.sorted().into_iter().filter(|it| !is_overhead(it.site.call));
    let ticks =
        ticks.map(|it| (it.site.thread, it.time_ms, node(it.site.thread, it.site.call), it.count));
    // The file counts these in ticks too. They have no time of their own.
    let waits = profile.judged_waits().map(|(wait, us)| {
        let ticks = (us as f64 * 1e3 / profile.run.tick_ns.max(1) as f64).round() as u64;
        (wait.thread, 0, part.placement.wait(&wait), ticks)
    });
    let mut samples: Vec<_> = match measure {
        Measure::Wait => waits.collect(),
        Measure::Wall if !tree.accuracy.is_timed => ticks.chain(waits).collect(),
        Measure::Time | Measure::Wall => ticks.collect(),
        // The heap belongs to no thread.
        Measure::Live => {
            let rows = part.threads.first().into_iter().flat_map(|&thread| {
                tree.nodes.iter().enumerate().map(move |(at, it)| (thread, 0, at, it.live.bytes))
            });
            rows.collect()
        }
        _ => {
            let rows = profile.sorted_counts().into_iter().map(|(thread, call, counts)| {
                let amount = match measure {
                    Measure::Entries => counts.entries,
                    Measure::Blocks => counts.blocks,
                    _ => counts.bytes,
                };
                (thread, 0, node(thread, call), amount)
            });
            rows.collect()
        }
    };
    samples.retain(|&(_, _, node, amount)| amount > 0 && part.is_within_focus[node]);
    samples.sort_unstable();
    samples
}

struct Writer<'a> {
    export: &'a Export<'a>,
    file: File,
    /// The frame of each centre.
    frames: Vec<FrameInfo>,
    stacks: FxHashMap<(ThreadHandle, usize), StackHandle>,
}

impl Writer<'_> {
    fn stack(&mut self, thread: ThreadHandle, node: usize) -> Option<StackHandle> {
        let (tree, nodes) = (self.export.tree, &self.export.tree.nodes);
        let outwards = std::iter::successors(Some(node), |&it| tree.caller(it));
        let new: Vec<_> =
            outwards.clone().take_while(|&it| !self.stacks.contains_key(&(thread, it))).collect();
        let mut stack = outwards.clone().nth(new.len()).map(|known| self.stacks[&(thread, known)]);
        for node in new.into_iter().rev() {
            let frame = self.file.intern_frame(thread, self.frames[nodes[node].centre].clone());
            let pushed = self.file.intern_stack(thread, stack, frame);
            self.stacks.insert((thread, node), pushed);
            stack = Some(pushed);
        }
        stack
    }

    fn add_threads(&mut self, threads: &[ThreadId]) -> FxHashMap<ThreadId, ThreadHandle> {
        let (profile, start) = (self.export.profile, Timestamp::from_nanos_since_reference(0));
        let mut processes = FxHashMap::default();
        let add = |&id: &ThreadId| {
            let thread = &profile.threads[id.index()];
            let (process, is_main) = (
                &profile.processes[thread.process.index()],
                !processes.contains_key(&thread.process),
            );
            let new = || self.file.add_process(process.name(), process.pid, start);
            let process = *processes.entry(thread.process).or_insert_with(new);
            let handle = self.file.add_thread(process, thread.tid, start, is_main);
            self.file.set_thread_name(handle, &thread.name);
            if matches!(self.export.measure, Measure::Bytes | Measure::Live) {
                self.file.set_thread_samples_weight_type(handle, WeightType::Bytes);
            }
            (id, handle)
        };
        threads.iter().map(add).collect()
    }
}

pub fn write(export: &Export, part: &Part, out: &mut impl Write) -> io::Result<()> {
    let (profile, samples) = (export.profile, samples(export, part));
    if samples.iter().map(|it| it.3).fold(0, u64::saturating_add) > MAX_AMOUNT {
        return Err(io::Error::other("the amounts are too large for this format, unlike pprof's"));
    }
    let tick_ns = if export.measure.is_duration() { profile.run.tick_ns } else { 0 };
    let mut file = File::new(
        &format!("{}: {}", profile.run.program_name(), export.title(export.measure)),
        ReferenceTimestamp::from_millis_since_unix_epoch(profile.run.start_unix_ms as f64),
        SamplingInterval::from_nanos(if tick_ns > 0 { tick_ns } else { 1_000_000 }),
    );
    file.set_symbolicated(true);
    let categories = [("Cost centre", CategoryColor::Blue), ("Inlined", CategoryColor::LightBlue)];
    let categories = categories.map(|(name, colour)| file.add_category(name, colour).into());
    let frame = |centre: usize| {
        let function = &export.tree.centres[export.tree.function_of(centre)];
        FrameInfo {
            frame: Frame::Label(file.intern_string(&format!("{STAND_IN}{centre}"))),
            category_pair: categories[usize::from(function.kind == CentreKind::Inlined)],
            flags: FrameFlags::empty(),
        }
    };
    let frames = (0..export.tree.centres.len()).map(frame).collect();
    let mut writer = Writer { export, file, frames, stacks: FxHashMap::default() };
    let threads = writer.add_threads(part.threads);

    // The ticks of one bucket follow each other, since their order is not known.
    let mut clocks_ns = FxHashMap::<_, u64>::default();
    for (thread, time_ms, node, mut amount) in samples {
        let Some(&thread) = threads.get(&thread) else { continue };
        let (stack, clock_ns) = (writer.stack(thread, node), clocks_ns.entry(thread).or_default());
        while let weight @ 1.. = amount.min(i32::MAX as u64) {
            let spent_ns = weight.saturating_mul(tick_ns);
            *clock_ns = time_ms.saturating_mul(1_000_000).max(*clock_ns).saturating_add(spent_ns);
            let time = Timestamp::from_nanos_since_reference(*clock_ns);
            writer.file.add_sample(
                thread,
                time,
                stack,
                CpuDelta::from_nanos(spent_ns),
                weight as i32,
            );
            amount -= weight;
        }
    }
    for mark in profile.marks_where(|mark| threads.contains_key(&mark.thread)) {
        let time = MarkerTiming::Instant(Timestamp::from_nanos_since_reference(mark.time_ns));
        let text = writer.file.intern_string(&mark.text);
        writer.file.add_marker(threads[&mark.thread], time, Mark(text));
    }
    let (mut json, names) = (serde_json::to_value(&writer.file)?, export.names());
    for thread in json["threads"].as_array_mut().into_iter().flatten() {
        describe_frames(thread, export.tree, &names);
    }
    Ok(serde_json::to_writer(out, &json)?)
}

/// Gives a thread's frames their names and lines, which the crate has no way to say. So far each
/// has a function of its own, whose name stands in for a centre.
fn describe_frames(thread: &mut Value, tree: &Tree, names: &[String]) -> Option<()> {
    let (mut functions, mut files) = (FxHashMap::default(), FxHashMap::default());
    for frame in 0..thread["frameTable"]["length"].as_u64()? as usize {
        let own = thread["frameTable"]["func"][frame].as_u64()? as usize;
        let name = thread["funcTable"]["name"][own].as_u64()? as usize;
        let centre: usize =
            thread["stringArray"][name].as_str()?.strip_prefix(STAND_IN)?.parse().ok()?;
        let function = tree.function_of(centre);
        thread["stringArray"][name] = json!(names[function]);
        thread["frameTable"]["func"][frame] = json!(*functions.entry(function).or_insert(own));
        thread["frameTable"]["line"][frame] =
            json!(tree.centres[centre].source.as_ref().map(|it| it.line));
        if let Some(source) = &tree.centres[function].source {
            let strings = thread["stringArray"].as_array_mut()?;
            let file = *files.entry(&source.file).or_insert_with(|| {
                strings.push(json!(source.file));
                strings.len() - 1
            });
            thread["funcTable"]["fileName"][own] = json!(file);
            thread["funcTable"]["lineNumber"][own] = json!(source.line);
        }
    }
    Some(())
}
