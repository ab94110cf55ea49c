//! The recording format: released versions stay readable, and damage is contained.

use costscope_formats::recording::{self, Error};
use costscope_model::{
    Bands, Breakdown, CaveatKind, Exit, HeapFilter, Measure, Measures, Mode, Path, Profile, Tree,
    TreeOptions, Update,
};
use proptest::prelude::*;

/// Made from samples/version-1.c, which runs long enough for several checkpoints.
const VERSION_1: &[u8] = include_bytes!("samples/version-1.costscope");

/// Made from samples/version-1-heap.c.
const VERSION_1_HEAP: &[u8] = include_bytes!("samples/version-1-heap.costscope");

/// Made from samples/version-1-marks.c.
const VERSION_1_MARKS: &[u8] = include_bytes!("samples/version-1-marks.costscope");

#[track_caller]
fn assert_survives_rewriting(profile: &Profile) {
    let again = recording::read(&encode(profile, &profile.as_update())[..]).unwrap();
    assert_eq!(again.as_update(), profile.as_update());
}

#[test]
fn version_1_with_marks_and_deferred_work_opens_whole() {
    let profile = recording::read(VERSION_1_MARKS).unwrap();
    let [mark] = &profile.marks[..] else { panic!("{:?}", profile.marks) };
    assert_eq!((mark.thread.index(), &*mark.text), (1, "größe"));
    let tree = Tree::new(&profile, &TreeOptions::default());
    let is_phase = |node: &&costscope_model::Node| tree.centres[node.centre].label == "phase";
    let phases =
        tree.nodes.iter().filter(is_phase).map(|it| (it.entries, it.individual[Measure::Bytes]));
    assert_eq!(Vec::from_iter(phases), [(1, 100)]);
}

#[test]
fn version_1_with_lines_and_a_wrapper_opens_whole() {
    let profile =
        recording::read(&include_bytes!("samples/version-1-lines.costscope")[..]).unwrap();
    let own = Some(costscope_model::OwnRules::default());
    let lens = costscope_model::Lens { inlined: true, lines: true, own, instances: false };
    let tree = Tree::new(&profile.through(&lens), &TreeOptions::default());
    let allocating = tree.nodes.iter().filter(|it| it.individual[Measure::Bytes] > 0).map(|it| {
        let centre = &tree.centres[it.centre];
        format!("{} {} {}", centre.label, centre.position(), it.individual[Measure::Bytes])
    });
    assert_eq!(
        Vec::from_iter(allocating),
        ["main version-1-lines.c:19 20", "fill version-1-lines.c:14 300"]
    );
    assert_survives_rewriting(&profile);
}

#[test]
fn version_1_with_guesses_opens_whole() {
    let profile =
        recording::read(&include_bytes!("samples/version-1-guesses.costscope")[..]).unwrap();
    let (names, census) = (&profile.heap.names, &profile.heap.censuses[0]);
    let shares = census.shares(names).unwrap();
    assert_eq!((shares.typed, shares.guessed_type, shares.guessed), (16, 64, 580));
    let others = census.walk.as_ref().unwrap().other_paths(names);
    assert_eq!(Vec::from_iter(others.values().flatten()), ["static urgent"]);
    assert_survives_rewriting(&profile);
}

#[test]
fn version_1_with_rss_opens_whole() {
    let profile =
        recording::read(&include_bytes!("samples/version-1-resident.costscope")[..]).unwrap();
    let (heap, census) = (&profile.heap, &profile.heap.censuses[0]);
    assert_eq!(census.bytes_in(|kind| kind.is_resident()), census.resident.unwrap().bytes);
    assert_eq!(census.walk.as_ref().unwrap().mappings[0].live.bytes, 65536);
    assert_eq!(census.rows[0].usage.spare_bytes, 720);
    assert_eq!(heap.at_peak.values().next().unwrap().total().bytes, 500_000);
    assert_eq!(heap.lifetimes.values().map(|it| it.short_lived).sum::<u64>(), 10);
    assert_survives_rewriting(&profile);
}

#[test]
fn version_1_with_waits_opens_whole() {
    let profile =
        recording::read(&include_bytes!("samples/version-1-waits.costscope")[..]).unwrap();
    let held = profile.waits.iter().filter(|it| it.0.holder.is_some());
    let (wait, us) = held.max_by_key(|it| it.1).unwrap();

    assert!(wait.reason.name() == "lock" && us > 100_000, "{wait:?}");
    assert!(profile.accuracy().has_waits);
    assert_survives_rewriting(&profile);
}

#[test]
fn version_1_with_awaits_opens_whole() {
    let profile =
        recording::read(&include_bytes!("samples/version-1-awaits.costscope")[..]).unwrap();
    let walk = profile.heap.censuses[0].walk.as_ref().unwrap();
    let groups = &walk.awaits.as_ref().unwrap().groups;
    assert_eq!(Vec::from_iter(groups.iter().map(|it| it.amounts.tasks)), [3]);
    let again = recording::read(&encode(&profile, &profile.as_update())[..]).unwrap();
    assert_eq!(again, profile);
}

#[test]
fn version_1_of_an_inspection_opens_whole() {
    let profile =
        recording::read(&include_bytes!("samples/version-1-inspection.costscope")[..]).unwrap();
    let [backtrace] = &profile.backtraces[..] else { panic!("{:?}", profile.backtraces) };
    assert_eq!((profile.run.mode, &*backtrace.state), (Mode::Inspection, "in poll"));
    let main = backtrace.frames.iter().find(|it| it.function == "main").unwrap();
    assert_eq!((&*main.file, &*main.source.as_ref().unwrap().file), ("wary", "wary.c"));
    assert_eq!(profile.heap.censuses[0].total().bytes, 1000 + 4104);
    let again = recording::read(&encode(&profile, &profile.as_update())[..]).unwrap();
    assert_eq!(again, profile);
}

fn whole() -> Profile {
    recording::read(VERSION_1).unwrap()
}

fn encode(profile: &Profile, update: &Update) -> Vec<u8> {
    [recording::encode_start(&profile.run).unwrap(), recording::encode_update(update).unwrap()]
        .concat()
}

#[test]
fn version_1_opens_whole() {
    let profile = whole();
    assert_eq!((profile.exit, &profile.notes()[..]), (Some(Exit::Code(3)), &[][..]));
    assert_eq!(profile.run.command, ["./sample", "größe"]);
    assert_eq!((profile.processes.len(), profile.threads.len()), (2, 3));
    assert_eq!(profile.threads[1].name, "worker");
    let tree = Tree::new(&profile, &TreeOptions::default());
    let find = |label: &str| tree.centres.iter().position(|centre| centre.label == label).unwrap();
    let (entries, costs) = tree.by_centre()[find("keep")];
    assert_eq!((entries, costs[Measure::Bytes], costs[Measure::Blocks]), (111, 11_100, 111));
    assert_eq!(tree.centres[find("keep")].position(), "version-1.c:10");
    assert!(
        tree.edges
            .iter()
            .any(|edge| (edge.caller, edge.callee, edge.recursive)
                == (find("pong"), find("ping"), 50))
    );
    assert!(
        tree.nodes
            .iter()
            .any(|node| node.centre == find("spin") && node.inherited[Measure::Time] > 1000)
    );
}

#[test]
fn version_1_with_censuses_opens_whole_and_is_written_back_the_same() {
    let profile = recording::read(VERSION_1_HEAP).unwrap();
    assert_eq!((profile.exit, profile.heap.censuses.len()), (Some(Exit::Code(0)), 5));
    let bands = Bands::new(&profile, Breakdown::Retainer, &HeapFilter::default()).bands;
    let mut last: Vec<_> = bands.iter().map(|band| (&*band.label, band.last.bytes)).collect();
    last.sort();
    let shared = ("static cache, static newest", 20 * 1016);
    assert_eq!(
        last,
        [
            ("UNREACHABLE", 3000),
            ("mutable guarded from main", 1000),
            shared,
            ("static guarded", 48)
        ]
    );
    let (names, walk) = (&profile.heap.names, profile.heap.censuses[4].walk.as_ref().unwrap());
    let mut retained =
        walk.retained.iter().map(|&(path, live)| (names.path_label(path), live.bytes));
    assert!(retained.any(|row| row == ("static guarded .body".into(), 1000)));
    assert_eq!(profile.heap.peaks.values().map(|peak| peak.bytes).collect::<Vec<_>>(), [24_368]);
    let update = profile.as_update();
    assert_eq!(recording::read(&encode(&profile, &update)[..]).unwrap().as_update(), update);
}

#[test]
fn a_profile_written_as_one_checkpoint_reads_back_the_same() {
    let mut profile = whole();
    profile.centres[2].throttled = true;
    profile.caveats.add(CaveatKind::Fibers.says("a note").touching(Measures::HEAP));
    let read = recording::read(&encode(&profile, &profile.as_update())[..]).unwrap();
    assert_eq!(read.as_update(), profile.as_update());
    assert_eq!(read.run, profile.run);
}

#[test]
fn a_cut_off_file_gives_its_whole_checkpoints_and_says_so() {
    let mut checkpoints = Vec::new();
    for len in 0..VERSION_1.len() {
        match recording::read(&VERSION_1[..len]) {
            Ok(profile) => {
                assert!(profile.exit.is_none() && profile.notes()[0].contains("partial"), "{len}");
                checkpoints.push(profile.elapsed_ms);
            }
            Err(error) => {
                assert!(matches!(error, Error::NoCheckpoint) && checkpoints.is_empty(), "{len}")
            }
        }
    }
    checkpoints.dedup();
    assert!(checkpoints.len() >= 3 && checkpoints.is_sorted(), "{checkpoints:?}");
}

#[test]
fn no_changed_byte_goes_unnoticed() {
    for at in 0..VERSION_1.len() {
        let mut bytes = VERSION_1.to_vec();
        bytes[at] ^= 0x10;
        assert!(
            recording::read(&bytes[..])
                .map_or(true, |profile| profile.notes()[0].contains("damaged")),
            "{at}"
        );
    }
}

#[test]
fn other_files_and_newer_versions_are_refused() {
    assert!(matches!(recording::read(&b"JOB \"leak\"\n"[..]), Err(Error::NotARecording)));
    let newer = [&VERSION_1[..12], &[3], &VERSION_1[13..]].concat();
    assert!(matches!(recording::read(&newer[..]), Err(Error::TooNew(3))));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// A checksum does not vouch for the writer.
    #[test]
    fn wrong_ids_under_a_right_checksum_give_a_note_or_a_sound_tree(row: prop::sample::Index, field in 0..5, id in 0..40u32) {
        let profile = whole();
        let mut update = profile.as_update();
        match field {
            0 => row.get_mut(&mut update.calls).parent.0 = id,
            1 => row.get_mut(&mut update.calls).centre.0 = id,
            2 => row.get_mut(&mut update.counts).1.0 = id,
            3 => row.get_mut(&mut update.ticks).site.thread.0 = id,
            _ => row.get_mut(&mut update.threads).origin = Some((costscope_model::ThreadId(id % 4), costscope_model::CallId(id))),
        }
        let read = recording::read(&encode(&profile, &update)[..]).unwrap();
        let bytes = |profile| Tree::new(profile, &TreeOptions::default()).total[Measure::Bytes];
        prop_assert_eq!(bytes(&read), if read.notes().is_empty() { bytes(&profile) } else { 0 });
    }

    #[test]
    fn wrong_ids_in_a_census_give_a_note_or_sound_bands(row: prop::sample::Index, field in 0..6, id in 0..12u32) {
        let profile = recording::read(VERSION_1_HEAP).unwrap();
        let mut update = profile.as_update();
        let (blocks, path) = (row.get_mut(&mut update.heap.censuses[4].rows), row.get_mut(&mut update.heap.names.paths));
        match (field, blocks.holding.as_mut().unwrap(), path) {
            (0, ..) => blocks.call.0 = id,
            (1, holding, _) => holding.set.0 = id,
            (2, holding, _) => holding.block_type.0 = id,
            (3, holding, _) => holding.path = Some(costscope_model::PathId(id)),
            (_, _, Path::Root(retainer)) => retainer.0 = id,
            (_, _, Path::Step { parent, .. }) => parent.0 = id,
        }
        let read = recording::read(&encode(&profile, &update)[..]).unwrap();
        let paths = read.heap.censuses.iter().flat_map(|census| &census.rows).filter_map(|row| row.holding?.path);
        prop_assert!(paths.map(|path| read.heap.names.path_label(path)).all(|label| !label.is_empty()));
        for by in [Breakdown::CostCentre, Breakdown::Type, Breakdown::Retainer] {
            let bytes: u64 = Bands::new(&read, by, &HeapFilter::default()).bands.iter().map(|band| band.last.bytes).sum();
            prop_assert_eq!(bytes, if read.notes().is_empty() { 24_368 } else { 0 });
        }
    }
}

/// Both are made from samples/caveats.c. The first release stored only the text of a caveat.
const WITH_CAVEATS: [&[u8]; 2] = [
    include_bytes!("samples/first-release-caveats.costscope"),
    include_bytes!("samples/version-1-caveats.costscope"),
];

#[test]
fn a_first_release_file_has_the_caveats_mode_and_sample_size_that_are_stored_now() {
    use CaveatKind::*;
    for bytes in WITH_CAVEATS {
        let profile = recording::read(bytes).unwrap();
        // Neither file has waits.
        let touched = |it: &costscope_model::Caveat| {
            [Measure::Time, Measure::Entries].map(|measure| it.measures.contains(measure))
        };
        let caveats: Vec<_> = profile.caveats.iter().map(|it| (it.kind, touched(it))).collect();
        let (all, none) = ([true; 2], [false; 2]);
        assert_eq!(
            caveats,
            [(UnprofiledProcess, all), (StillRunning, all), (UnmatchedPattern, none)]
        );
        assert_eq!((profile.run.mode, profile.run.sample_ns), (Mode::Heap, 4_000_000));
        assert!(profile.is_partial());
    }
    assert_eq!(recording::read(VERSION_1_HEAP).unwrap().run.mode, Mode::Retainers);
}
