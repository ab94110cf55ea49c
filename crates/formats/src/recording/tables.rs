//! The rows of a recording, spelled out apart from the model so that the model can change.

use super::centre_rows::{centre, centre_row, code, code_row};
use super::payload::{Tables, number_of};
use super::{Damage, heap_tables, line_tables, migration, task_tables, trace_tables, wait_tables};
use costscope_model::{
    Accuracy, Backtrace, Binary, BinaryId, Call, CallId, CallSiteId, Caveat, CaveatKind, CentreId,
    CodeAddress, Counts, Exit, FileAddr, LeftAlone, Mark, Measure, Mode, Process, ProcessId, Run,
    Source, StackFrame, Symbol, Thread, ThreadId, Tick, TickSite, Update,
};
use serde::Serialize;
use std::io;

const RUN: u32 = 1;
const PROGRESS: u32 = 2;
const EXIT: u32 = 3;
const CAVEAT_TEXTS: u32 = 4;
const BINARIES: u32 = 5;
const CENTRES: u32 = 6;
const THROTTLED: u32 = 7;
const CALLS: u32 = 8;
const PROCESSES: u32 = 9;
const THREADS: u32 = 10;
const RENAMED: u32 = 11;
const COUNTS: u32 = 12;
const TICKS: u32 = 13;
const MARKS: u32 = 26;
const SPANS: u32 = 27;
const ACCURACY: u32 = 28;
const CAVEAT_KINDS: u32 = 29;
const MODE: u32 = 36;
const CALL_SITES: u32 = 37;
const SITES_OF_CALLS: u32 = 38;
const BACKTRACES: u32 = 52;

type SymbolRow = (u64, String);
type BinaryRow = (String, String, Vec<u8>, Vec<SymbolRow>, Vec<(String, Vec<SymbolRow>)>);
type FrameRow = (String, String, Option<(String, String, u32)>, bool, bool);
type ThreadRow = (u32, u32, String, Option<(u32, u32)>);

const MODES: [Mode; 6] =
    [Mode::Profile, Mode::Heap, Mode::Retainers, Mode::Trace, Mode::Tasks, Mode::Inspection];

pub fn encode_run(run: &Run) -> io::Result<Vec<u8>> {
    let mut tables = Tables::default();
    tables.put(RUN, [(&run.command, &run.options, run.start_unix_ms, run.tick_ns)])?;
    tables.put(MODE, [(number_of(&MODES, &run.mode), run.sample_ns)])?;
    tables.encode()
}

/// Gives the run, and whether the file states its mode. The first release's files do not.
pub fn decode_run(payload: &[u8]) -> Result<(Run, bool), Damage> {
    let tables = Tables::decode(payload)?;
    let stated = tables.get(MODE, |row: (u8, u64)| row)?.pop();
    let (mode, sample_ns) = stated.unwrap_or_default();
    let mode = MODES.get(usize::from(mode)).copied().unwrap_or_default();
    let run = |(command, options, start_unix_ms, tick_ns)| Run {
        command,
        options,
        start_unix_ms,
        mode,
        tick_ns,
        sample_ns,
    };
    Ok((tables.get(RUN, run)?.pop().ok_or(Damage::Undecodable)?, stated.is_some()))
}

fn decode_caveats(tables: &Tables) -> Result<Vec<Caveat>, Damage> {
    let mut kinds = tables.get(CAVEAT_KINDS, |row: (String, Vec<String>)| row)?.into_iter();
    tables.get(CAVEAT_TEXTS, |text| match kinds.next() {
        Some((kind, measures)) => Caveat {
            kind: CaveatKind::named(&kind),
            measures: measures.iter().filter_map(|name| Measure::named(name)).collect(),
            text,
        },
        None => migration::caveat(text),
    })
}

fn frame_row(frame: &StackFrame) -> impl Serialize {
    let source = frame.source.as_ref().map(|it| (&it.directory, &it.file, it.line));
    (&frame.function, &frame.file, source, frame.is_inlined, frame.is_guess)
}

fn frame((function, file, source, is_inlined, is_guess): FrameRow) -> StackFrame {
    let source = source.map(|(directory, file, line)| Source { directory, file, line });
    StackFrame { function, file, source, is_inlined, is_guess }
}

fn symbol_rows(symbols: &[Symbol]) -> Vec<(u64, &str)> {
    symbols.iter().map(|symbol| (symbol.address.0, &*symbol.name)).collect()
}

fn symbols(rows: Vec<SymbolRow>) -> Vec<Symbol> {
    rows.into_iter().map(|(address, name)| Symbol { address: FileAddr(address), name }).collect()
}

pub fn encode_update(update: &Update) -> io::Result<Vec<u8>> {
    let mut tables = Tables::default();
    tables.put(PROGRESS, [(update.elapsed_ms, update.bucket_ms)])?;
    let exit = update.exit.map(|exit| match exit {
        Exit::Code(code) => (false, code),
        Exit::Signal(signal) => (true, signal),
    });
    tables.put(EXIT, exit)?;
    tables.put(CAVEAT_TEXTS, update.caveats.iter().map(|it| &it.text))?;
    tables
        .put(CAVEAT_KINDS, update.caveats.iter().map(|it| (it.kind.name(), it.measures.names())))?;
    let binaries = update.binaries.iter().map(|binary| {
        let left_alone: Vec<_> = binary
            .left_alone
            .iter()
            .map(|group| (&group.reason, symbol_rows(&group.functions)))
            .collect();
        (&binary.name, &binary.path, &binary.build_id, symbol_rows(&binary.patched), left_alone)
    });
    tables.put(BINARIES, binaries)?;
    tables.put(CENTRES, update.centres.iter().map(centre_row))?;
    let spans = (0u32..).zip(&update.centres).filter_map(|(at, it)| Some((at, it.span.as_ref()?)));
    tables.put(SPANS, spans)?;
    let accuracy = Some(update.accuracy).filter(|&it| it != Accuracy::default()).map(|it| {
        (
            it.is_rounded,
            it.is_timed,
            it.is_truncated,
            it.lacks_entries,
            it.lacks_bytes,
            it.lacks_blocks,
        )
    });
    tables.put(ACCURACY, accuracy)?;
    tables.put(THROTTLED, update.throttled.iter().map(|centre| centre.0))?;
    tables.put(CALL_SITES, update.call_sites.iter().map(|site| (site.binary.0, site.address.0)))?;
    if update.calls.iter().any(|call| call.site != CallSiteId::UNKNOWN) {
        tables.put(SITES_OF_CALLS, update.calls.iter().map(|call| call.site.0))?;
    }
    tables.put(CALLS, update.calls.iter().map(|call| (call.parent.0, call.centre.0)))?;
    tables.put(
        PROCESSES,
        update.processes.iter().map(|process| (process.pid, process.parent_pid, &process.command)),
    )?;
    let threads = update.threads.iter().map(|thread| {
        (
            thread.process.0,
            thread.tid,
            &thread.name,
            thread.origin.map(|(thread, call)| (thread.0, call.0)),
        )
    });
    tables.put(THREADS, threads)?;
    tables.put(RENAMED, update.renamed.iter().map(|(thread, name)| (thread.0, name)))?;
    let counts = update.counts.iter().map(|(thread, call, counts)| {
        (thread.0, call.0, counts.entries, counts.bytes, counts.blocks)
    });
    tables.put(COUNTS, counts)?;
    let ticks = update.ticks.iter().map(|Tick { site, time_ms, count }| {
        (site.thread.0, site.call.0, code_row(site.code), time_ms, count)
    });
    tables.put(TICKS, ticks)?;
    tables.put(MARKS, update.marks.iter().map(|mark| (mark.thread.0, mark.time_ns, &mark.text)))?;
    let backtraces = update
        .backtraces
        .iter()
        .map(|it| (it.thread.0, &it.state, Vec::from_iter(it.frames.iter().map(frame_row))));
    tables.put(BACKTRACES, backtraces)?;
    wait_tables::encode(&mut tables, update)?;
    line_tables::encode(&mut tables, update)?;
    heap_tables::encode(&mut tables, &update.heap)?;
    trace_tables::encode(&mut tables, &update.trace)?;
    task_tables::encode(&mut tables, &update.tasks)?;
    tables.encode()
}

pub fn decode_update(payload: &[u8]) -> Result<Update, Damage> {
    let tables = Tables::decode(payload)?;
    let (elapsed_ms, bucket_ms) = tables.get(PROGRESS, |row| row)?.pop().unwrap_or_default();
    let accuracy =
        |(is_rounded, is_timed, is_truncated, lacks_entries, lacks_bytes, lacks_blocks)| Accuracy {
            is_rounded,
            is_timed,
            is_truncated,
            lacks_entries,
            lacks_bytes,
            lacks_blocks,
            has_waits: false,
        };
    let mut update = Update {
        accuracy: tables.get(ACCURACY, accuracy)?.pop().unwrap_or_default(),
        elapsed_ms,
        bucket_ms,
        exit: tables
            .get(
                EXIT,
                |(killed, number)| if killed { Exit::Signal(number) } else { Exit::Code(number) },
            )?
            .pop(),
        caveats: decode_caveats(&tables)?,
        binaries: tables.get(
            BINARIES,
            |(name, path, build_id, patched, left_alone): BinaryRow| {
                let left_alone = left_alone
                    .into_iter()
                    .map(|(reason, rows)| LeftAlone { reason, functions: symbols(rows) });
                Binary {
                    name,
                    path,
                    build_id,
                    patched: symbols(patched),
                    left_alone: left_alone.collect(),
                    packages: Vec::new(),
                }
            },
        )?,
        centres: tables.get(CENTRES, centre)?,
        throttled: tables.get(THROTTLED, CentreId)?,
        call_sites: tables.get(CALL_SITES, |(binary, address)| CodeAddress {
            binary: BinaryId(binary),
            address: FileAddr(address),
        })?,
        calls: tables.get(CALLS, |(parent, centre)| Call::new(CallId(parent), CentreId(centre)))?,
        processes: tables.get(PROCESSES, |(pid, parent_pid, command)| Process {
            pid,
            parent_pid,
            command,
        })?,
        threads: tables.get(THREADS, |(process, tid, name, origin): ThreadRow| {
            let origin = origin.map(|(thread, call)| (ThreadId(thread), CallId(call)));
            Thread { process: ProcessId(process), tid, name, origin }
        })?,
        renamed: tables.get(RENAMED, |(thread, name)| (ThreadId(thread), name))?,
        counts: tables.get(COUNTS, |(thread, call, entries, bytes, blocks)| {
            (ThreadId(thread), CallId(call), Counts { entries, bytes, blocks })
        })?,
        ticks: tables.get(TICKS, |(thread, call, address, time_ms, count)| Tick {
            site: TickSite { thread: ThreadId(thread), call: CallId(call), code: code(address) },
            time_ms,
            count,
        })?,
        marks: tables.get(MARKS, |(thread, time_ns, text)| Mark {
            thread: ThreadId(thread),
            time_ns,
            text,
        })?,
        backtraces: tables.get(
            BACKTRACES,
            |(thread, state, frames): (u32, String, Vec<FrameRow>)| Backtrace {
                thread: ThreadId(thread),
                state,
                frames: frames.into_iter().map(frame).collect(),
            },
        )?,
        heap: heap_tables::decode(&tables)?,
        trace: trace_tables::decode(&tables)?,
        tasks: task_tables::decode(&tables)?,
        ..Update::default()
    };
    wait_tables::decode(&tables, &mut update)?;
    line_tables::decode(&tables, &mut update)?;
    update
        .calls
        .iter_mut()
        .zip(tables.get(SITES_OF_CALLS, CallSiteId)?)
        .for_each(|(call, site)| call.site = site);
    for (at, span) in tables.get(SPANS, |row: (u32, String)| row)? {
        update.centres.get_mut(at as usize).ok_or(Damage::Undecodable)?.span = Some(span);
    }
    Ok(update)
}
