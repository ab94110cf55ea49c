//! Our own recordings, and the player of their traces.

use crate::reports;
use costscope_formats::recording::{self, Player};
use costscope_formats::{ctf, perfetto};
use costscope_model::{CallFilter, Event, Profile, ThreadId, Timings, WHOLE_TRACE, Window};
use costscope_page::{Page, Traced};
use costscope_report::{self as report, Choice, Layout};
use std::io::{self, Cursor};
use std::time::Duration;

pub fn recording(bytes: &[u8]) {
    let Ok(mut profile) = recording::read_seeking(Cursor::new(bytes)) else { return };
    if profile.is_trace() {
        let Ok(threads) = Choice::default().threads(&profile) else { return };
        let first = profile.trace.chunks.first().map_or(0, |it| it.start_ns / 2 + it.end_ns / 2);
        for window in [first..=first.saturating_add(1_000_000), WHOLE_TRACE] {
            profile = play(bytes, profile, &threads, window);
        }
    }
    reports::of(&profile, bytes);
}

/// Plays a window of the trace through every reader, and gives the profile with the trace's stacks.
fn play(bytes: &[u8], mut profile: Profile, threads: &[ThreadId], window: Window) -> Profile {
    let player = &mut Player::new(Cursor::new(bytes), &profile.trace, window);
    let mut timings = Timings::new(&profile);
    for &thread in threads {
        timings.begin_thread(thread);
        let (mut depth, mut latest_ns) = (0usize, 0);
        let hear = |time_ns, event| {
            assert!(time_ns >= std::mem::replace(&mut latest_ns, time_ns), "time runs backwards");
            match event {
                Event::Enter(_) | Event::Resume(_) => depth += 1,
                Event::Lost(_) => {}
                _ => depth = depth.checked_sub(1).expect("a call ends that never began"),
            }
            timings.add(time_ns, event);
            Ok(())
        };
        player.play(thread, hear).unwrap();
        assert_eq!(depth, 0, "calls are left open");
    }
    let (functions, out) = (&timings.finish(&mut profile, 1), &mut io::sink());
    _ = report::write_times(&profile, functions, &Layout::default(), out);
    _ = report::json::write_replay(&profile, player, threads, out);
    _ = perfetto::write(&profile, player, threads, out);
    _ = ctf::write(&profile, player, threads, |_| Ok(io::sink()));
    let traced = Traced { player, threads, functions, max_calls: 8 };
    let options = &reports::stack_options();
    _ = Page::new("app", &profile).add_cost_centres(&profile, options, Some(traced));
    player.set_filter(CallFilter::new(Some(3), Duration::from_nanos(20)));
    _ = report::write_replay(&profile, player, threads, out);
    profile
}

/// Changes the table or the events that `number` picks, then mends the lengths and the checksum around
/// them. Random changes to the file itself would never get past those. Gives nothing for a broken frame.
pub fn change_a_frame(
    file: &[u8],
    number: usize,
    change: impl FnOnce(&mut Vec<u8>),
) -> Option<Vec<u8>> {
    const FILE_HEAD: usize = 16;
    const FRAME_HEAD: usize = 8;
    const MAX_PAYLOAD_LEN: usize = 1 << 20;
    let frame_at = |start: usize| {
        let len = u32::from_le_bytes(*file.get(start..)?.first_chunk()?) as usize;
        Some(start..start + FRAME_HEAD + len).filter(|frame| frame.end <= file.len())
    };
    let frames = Vec::from_iter(std::iter::successors(frame_at(FILE_HEAD), |it| frame_at(it.end)));
    let frame = &frames[number.checked_rem(frames.len())?];
    let packed = &file[frame.start + FRAME_HEAD..frame.end];
    let mut payload = zstd::bulk::decompress(packed, MAX_PAYLOAD_LEN).ok()?;
    match postcard::take_from_bytes::<Vec<(u32, Vec<u8>)>>(&payload) {
        Ok((mut tables, [])) if !tables.is_empty() => {
            let table = number / frames.len() % tables.len();
            change(&mut tables[table].1);
            payload = postcard::to_stdvec(&tables).ok()?;
        }
        _ => change(&mut payload),
    }
    let packed = zstd::bulk::compress(&payload, 1).ok()?;
    let head = [packed.len() as u32, crc32fast::hash(&packed)].map(u32::to_le_bytes);
    Some([&file[..frame.start], head.as_flattened(), &packed, &file[frame.end..]].concat())
}
