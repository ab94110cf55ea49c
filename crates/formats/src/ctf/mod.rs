//! A trace in CTF 1.8, as LTTng's cyg-profile libraries would have recorded it.

mod metadata;
mod modules;
mod stream;

use crate::recording::Player;
use costscope_model::{Event, Load, Profile, Setting, ThreadId, TracedAddress};
use metadata::Kind;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, Write};
use stream::{Context, Stream};

const METADATA: &str = "metadata";
const STREAM: &str = "channel0_";

/// Whether an export writes files of this name.
pub fn is_own_file(name: &str) -> bool {
    name == METADATA
        || name.strip_prefix(STREAM).is_some_and(|number| number.parse::<u32>().is_ok())
}

/// Writes a CTF trace. `create` opens a file in the trace's folder.
pub fn write<W: Write>(
    profile: &Profile,
    player: &mut Player,
    threads: &[ThreadId],
    create: impl Fn(&str) -> io::Result<W>,
) -> io::Result<()> {
    let setting = &profile.trace.setting.clone().unwrap_or_default();
    let uuid = uuid(setting, threads, player);
    let mut text = Vec::new();
    metadata::write(profile, setting, &uuid, &mut text)?;
    create(METADATA)?.write_all(&text)?;
    let open = |number: usize| {
        io::Result::Ok(Stream::new(
            create(&format!("{STREAM}{number}"))?,
            uuid,
            number as u64,
            setting.monotonic_ns,
        ))
    };

    let mut chosen = vec![false; profile.processes.len()];
    for &thread in threads.iter().filter(|&&thread| !player.chunks(thread).is_empty()) {
        chosen[profile.threads[thread.index()].process.index()] = true;
    }
    modules::write(profile, &chosen, *player.window().end(), &mut open(0)?)?;
    let mut loads = profile.trace.loads.clone();
    loads.retain(|load| !load.is_unload);
    loads.sort_by_key(|load| load.process);
    for (number, members) in (1..).zip(threads_by_stream(player, threads)) {
        let mut stream = open(number)?;
        for thread in members {
            write_thread(profile, player, thread, &loads, &mut stream)?;
        }
        stream.end_packet()?;
    }
    Ok(())
}

/// The trace's id. babeltrace2 takes folders with the same id for parts of one trace.
fn uuid(setting: &Setting, threads: &[ThreadId], player: &Player) -> [u8; 16] {
    use std::hash::BuildHasher;
    let choice = rustc_hash::FxBuildHasher.hash_one((&setting.hostname, threads, player.window()));
    (u128::from(setting.unix_ns) << 64 | u128::from(choice)).to_be_bytes()
}

/// Groups threads into streams. Readers keep every stream open, so threads that never run at the
/// same time share one.
fn threads_by_stream(player: &Player, threads: &[ThreadId]) -> Vec<Vec<ThreadId>> {
    let span = |&thread: &ThreadId| {
        let chunks = player.chunks(thread);
        Some((chunks.first()?.start_ns, chunks.last()?.end_ns, thread))
    };
    let mut spans: Vec<_> = threads.iter().filter_map(span).collect();
    spans.sort_unstable();
    let (mut streams, mut ends) = (Vec::<Vec<_>>::new(), BinaryHeap::new());
    for (start_ns, end_ns, thread) in spans {
        let is_free = ends.peek().is_some_and(|&Reverse((free_ns, _))| free_ns <= start_ns);
        let stream =
            is_free.then(|| ends.pop()).flatten().map_or(streams.len(), |Reverse((_, it))| it);
        streams.resize(streams.len().max(stream + 1), Vec::new());
        streams[stream].push(thread);
        ends.push(Reverse((end_ns, stream)));
    }
    streams
}

/// How many of the calls that a forked child inherits are still open at its end. Those are left out,
/// as LTTng leaves them out. The others need an entry to go with their exit.
fn never_left(profile: &Profile, player: &mut Player, id: ThreadId) -> io::Result<usize> {
    let (thread, first) = (&profile.threads[id.index()], player.chunks(id)[0]);
    let is_first_thread = profile.processes[thread.process.index()].pid == thread.tid;
    if first.number > 0 || first.start_ns < *player.window().start() || !is_first_thread {
        return Ok(0);
    }
    let (mut depth, mut inherited, mut has_begun) = (0, 0, false);
    let played = player.play(id, |_, event| {
        has_begun |= !matches!(event, Event::Resume(_));
        match event {
            Event::Enter(_) | Event::Resume(_) => depth += 1,
            Event::Lost(_) => {}
            _ => depth -= 1,
        }
        if !has_begun {
            inherited = depth;
        } else if matches!(event, Event::Return | Event::Unwind | Event::Inferred) {
            inherited = inherited.min(depth);
        }
        if inherited == 0 { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) }
    });
    if inherited == 0 { Ok(0) } else { played.map(|()| inherited) }
}

fn write_thread(
    profile: &Profile,
    player: &mut Player,
    id: ThreadId,
    loads: &[Load],
    stream: &mut Stream<impl Write>,
) -> io::Result<()> {
    let (thread, trace) = (&profile.threads[id.index()], &profile.trace);
    let context =
        Context::new(profile.processes[thread.process.index()].pid, thread.tid, &thread.name);
    let loads = loads[loads.partition_point(|load| load.process < thread.process)..].iter();
    let mut loads = loads.take_while(|load| load.process == thread.process).peekable();
    let mut biases = vec![0; trace.layouts.len()];
    let is_verbose = trace.setting.as_ref().is_some_and(|setting| setting.has_call_sites);
    let put = |stream: &mut Stream<_>, time_ns, kind, call: Option<[u64; 2]>| {
        let Some([function, caller]) = call else { return Ok(()) };
        let fields = [&function.to_le_bytes()[..], &caller.to_le_bytes()];
        let len = if is_verbose { 2 } else { usize::from(matches!(kind, Kind::Entry)) };
        stream.event(time_ns, kind, &context, function, &fields[..len])
    };
    let mut hidden = never_left(profile, player, id)?;
    // Calls that are cut get an exit only if the thread goes on. At its end they never returned.
    let (mut open, mut cut) = (Vec::new(), Vec::new());
    player.play(id, |time_ns, event| {
        if event != Event::Cut {
            cut.drain(..).try_for_each(|(time_ns, call)| put(stream, time_ns, Kind::Exit, call))?;
        }
        match event {
            Event::Enter(site) | Event::Resume(site) => {
                while let Some(load) = loads.next_if(|load| load.time_ns <= time_ns) {
                    biases[load.binary.index()] = load.bias;
                }
                let address = |TracedAddress { binary, address }| {
                    address.wrapping_add(binary.map_or(0, |binary| biases[binary.index()]))
                };
                let site = &trace.sites[site.index()];
                // LTTng's events have only an address, which a wait lacks.
                let is_wait = profile.centres[site.centre.index()].as_wait().is_some();
                let call = (hidden == 0 && !is_wait)
                    .then(|| [address(site.function), site.caller.map_or(0, address)]);
                hidden = hidden.saturating_sub(1);
                open.push(call);
                put(stream, time_ns, Kind::Entry, call)
            }
            Event::Cut => {
                cut.push((time_ns, open.pop().flatten()));
                Ok(())
            }
            Event::Lost(events) => stream.discard(time_ns, events),
            _ => put(stream, time_ns, Kind::Exit, open.pop().flatten()),
        }
    })
}
