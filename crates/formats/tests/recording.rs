//! The recording format: released versions stay readable, and damage is contained.

use costscope_formats::recording::{self, Error};
use costscope_model::{Exit, Profile, Tree, TreeOptions, Update};
use proptest::prelude::*;

/// Made from samples/version-1.c, which runs long enough for several checkpoints.
const VERSION_1: &[u8] = include_bytes!("samples/version-1.costscope");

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
    assert_eq!((profile.exit, &profile.notes[..]), (Some(Exit::Code(3)), &[][..]));
    assert_eq!(profile.run.command, ["./sample", "größe"]);
    assert_eq!((profile.processes.len(), profile.threads.len()), (2, 3));
    assert_eq!(profile.threads[1].name, "worker");
    let tree = Tree::new(&profile, &TreeOptions::default());
    let find = |label: &str| tree.centres.iter().position(|centre| centre.label == label).unwrap();
    let (entries, costs) = tree.by_centre()[find("keep")];
    assert_eq!((entries, costs.bytes, costs.blocks), (111, 11_100, 111));
    assert_eq!(tree.centres[find("keep")].position(), "version-1.c:10");
    assert!(
        tree.edges
            .iter()
            .any(|edge| (edge.caller, edge.callee, edge.recursive)
                == (find("pong"), find("ping"), 50))
    );
    assert!(
        tree.nodes.iter().any(|node| node.centre == find("spin") && node.inherited.ticks > 1000)
    );
}

#[test]
fn a_profile_written_as_one_checkpoint_reads_back_the_same() {
    let mut profile = whole();
    profile.centres[2].throttled = true;
    profile.notes.push("a note".into());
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
                assert!(profile.exit.is_none() && profile.notes[0].contains("partial"), "{len}");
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
                .map_or(true, |profile| profile.notes[0].contains("damaged")),
            "{at}"
        );
    }
}

#[test]
fn other_files_and_newer_versions_are_refused() {
    assert!(matches!(recording::read(&b"JOB \"leak\"\n"[..]), Err(Error::NotARecording)));
    let newer = [&VERSION_1[..12], &[2], &VERSION_1[13..]].concat();
    assert!(matches!(recording::read(&newer[..]), Err(Error::TooNew(2))));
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
        let bytes = |profile| Tree::new(profile, &TreeOptions::default()).total.bytes;
        prop_assert_eq!(bytes(&read), if read.notes.is_empty() { bytes(&profile) } else { 0 });
    }
}
