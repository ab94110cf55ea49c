//! A trace's events come back as they were written, through any window, gap or damage.

use costscope_formats::recording::{self, ChunkWriter, Player, Sealed};
use costscope_model::{
    CentreId, Event, Exit, Profile, Step, ThreadId, Trace, TraceSite, TraceSiteId, TracedAddress,
    Update, WHOLE_TRACE, Window,
};
use proptest::prelude::*;
use std::io::Cursor;

/// Made from samples/version-2.c.
const VERSION_2: &[u8] = include_bytes!("samples/version-2.costscope");

type Events = Vec<(u64, Event)>;

fn play(file: &[u8], thread: u32, window: Window) -> (Profile, Events, usize) {
    let profile = recording::read_seeking(Cursor::new(file)).unwrap();
    assert_eq!(recording::read(file).unwrap(), profile);
    let (mut player, mut events) =
        (Player::new(Cursor::new(file), &profile.trace, window), Vec::new());
    let hear = |time_ns, event| {
        events.push((time_ns, event));
        Ok(())
    };
    player.play(ThreadId(thread), hear).unwrap();
    (profile, events, player.damaged())
}

fn outline(profile: &Profile, events: &Events) -> String {
    let label = |site: TraceSiteId| {
        &profile.centres[profile.trace.sites[site.index()].centre.index()].label
    };
    let texts = events.iter().map(|&(_, event)| match event {
        Event::Enter(site) => format!("{}(", label(site)),
        Event::Resume(site) => format!("^{}(", label(site)),
        Event::Return => ")".into(),
        Event::Unwind => ")!".into(),
        Event::Inferred => ")~".into(),
        _ => ")?".into(),
    });
    texts.collect()
}

#[test]
fn version_2_of_patched_functions_opens_whole() {
    let (profile, events, damaged) =
        play(include_bytes!("samples/version-2-waits.costscope"), 0, WHOLE_TRACE);
    assert_eq!(
        (&*outline(&profile, &events), damaged),
        ("main(take([wait: lock]())~[wait: join]())", 0)
    );
}

#[test]
fn version_2_opens_whole() {
    let (profile, events, damaged) = play(VERSION_2, 0, WHOLE_TRACE);
    assert_eq!((profile.exit, &profile.notes()[..], damaged), (Some(Exit::Code(3)), &[][..], 0));
    assert_eq!(
        outline(&profile, &events),
        format!("main(jumps()!naps(){}quits()?)?", "leaf()".repeat(100))
    );
    assert!((1_200_000_000..1_300_000_000).contains(&(events[4].0 - events[3].0)));
    assert_eq!(outline(&profile, &play(VERSION_2, 1, WHOLE_TRACE).1), "^main(leaf())");
    assert_eq!((profile.trace.events(), profile.trace.chunks.len()), (209, 3));

    let in_sample =
        |place: TracedAddress| profile.binaries[place.binary.unwrap().index()].name == "sample";
    assert!(
        profile.trace.sites[1..]
            .iter()
            .all(|it| in_sample(it.function) && in_sample(it.caller.unwrap()))
    );
    assert_eq!(profile.trace.loads.len(), 2 * profile.binaries.len());
}

const SITES: u32 = 70_000;

/// The sample's tables, with enough sites that some need the long code, and these chunks.
fn file_of(chunks: &[Sealed]) -> Vec<u8> {
    static START: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| {
        let profile = recording::read(VERSION_2).unwrap();
        let mut update = Update { exit: None, ..profile.as_update() };
        let site = TraceSite {
            centre: CentreId(1),
            function: TracedAddress { binary: None, address: 0 },
            caller: None,
        };
        (update.trace.sites, update.trace.chunks) = (vec![site; SITES as usize], Vec::new());
        [
            recording::encode_trace_start(&profile.run).unwrap(),
            recording::encode_update(&update).unwrap(),
        ]
        .concat()
    });
    let trace =
        Trace { chunks: chunks.iter().map(|sealed| sealed.chunk).collect(), ..Trace::default() };
    let listing = recording::encode_update(&Update { trace, ..Update::default() }).unwrap();
    let frames = chunks.iter().flat_map(|sealed| recording::encode_chunk(sealed).unwrap());
    START.iter().copied().chain(listing).chain(frames).collect()
}

/// Calls that nest, and the chunks that hold them.
fn trace() -> impl Strategy<Value = (Events, Vec<(u64, Event, bool)>)> {
    let gap = prop_oneof![0..3u64, 250..260u64, Just(1 << 40)];
    let site = prop_oneof![0..3u32, 65_527..65_533u32].prop_map(TraceSiteId);
    prop::collection::vec((gap, site, 0..10, prop::bool::weighted(0.2)), 1..60).prop_map(
        |choices| {
            let (mut time_ns, mut open, mut steps) = (0, Vec::new(), Vec::new());
            for (gap, site, kind, seals) in choices {
                let event = match kind {
                    0 => Event::Resume(site),
                    1 => Event::Lost(gap.max(1)),
                    2 if !open.is_empty() => Event::Unwind,
                    3 if !open.is_empty() => Event::Cut,
                    4 if !open.is_empty() => {
                        [Event::Inferred, Event::Suspend(site.0), Event::Finish(u32::MAX - site.0)]
                            [gap as usize % 3]
                    }
                    5..7 if !open.is_empty() => Event::Return,
                    _ => Event::Enter(site),
                };
                time_ns += gap;
                event.apply_to(&mut open);
                steps.push((time_ns, event, seals));
            }
            steps.extend(open.iter().map(|_| (time_ns, Event::Return, false)));
            (steps.iter().map(|&(time_ns, event, _)| (time_ns, event)).collect(), steps)
        },
    )
}

fn chunks_of(steps: &[(u64, Event, bool)]) -> Vec<Sealed> {
    let (mut writer, mut open, mut chunks) =
        (ChunkWriter::new(ThreadId(0)), Vec::new(), Vec::new());
    for &(time_ns, event, seals) in steps {
        match event {
            Event::Enter(site) => writer.add_steps(&[time_ns], &[Step::enter(site)]),
            Event::Return => writer.add_steps(&[time_ns], &[Step::RETURN]),
            _ => writer.add(time_ns, event),
        }
        event.apply_to(&mut open);
        chunks.extend(seals.then(|| writer.seal(open.clone())).flatten());
    }
    chunks.extend(writer.seal(open));
    chunks
}

fn nests(events: &Events) -> bool {
    let mut open = Vec::new();
    let has_entry = |&(_, event): &(u64, Event)| {
        let is_orphan =
            open.is_empty() && matches!(event, Event::Return | Event::Unwind | Event::Cut);
        event.apply_to(&mut open);
        !is_orphan
    };
    events.iter().all(has_entry)
        && open.is_empty()
        && events.is_sorted_by_key(|&(time_ns, _)| time_ns)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn events_come_back_as_they_were_written((events, steps) in trace()) {
        prop_assert_eq!(play(&file_of(&chunks_of(&steps)), 0, WHOLE_TRACE).1, events);
    }

    #[test]
    fn a_window_has_its_events_inside_the_calls_that_are_open((events, steps) in trace(), ends: [prop::sample::Index; 2]) {
        let mut ends = ends.map(|end| end.get(&events).0);
        ends.sort_unstable();
        let (window, mut open) = (ends[0]..=ends[1], Vec::new());
        events.iter().take_while(|it| it.0 < ends[0]).for_each(|it| it.1.apply_to(&mut open));
        let mut expected: Events = open.iter().map(|&site| (ends[0], Event::Resume(site))).collect();
        for &(time_ns, event) in events.iter().filter(|it| window.contains(&it.0)) {
            event.apply_to(&mut open);
            expected.push((time_ns, event));
        }
        expected.extend(open.iter().map(|_| (ends[1], Event::Cut)));
        prop_assert_eq!(play(&file_of(&chunks_of(&steps)), 0, window).1, expected);
    }

    /// A checksum does not vouch for the writer.
    #[test]
    fn calls_nest_whatever_chunks_are_missing_or_wrong((_, steps) in trace(), which: prop::sample::Index, fault in 0..4) {
        let mut chunks = chunks_of(&steps);
        let index = which.index(chunks.len());
        match fault {
            0 => drop(chunks.remove(index)),
            1 => chunks.swap(0, index),
            2 => chunks[index].chunk.end_ns = chunks[index].chunk.start_ns,
            _ => {
                chunks.swap(0, index);
                (0..).zip(&mut chunks).for_each(|(number, sealed)| sealed.chunk.number = number);
            }
        }
        prop_assert!(nests(&play(&file_of(&chunks), 0, WHOLE_TRACE).1));
    }
}
