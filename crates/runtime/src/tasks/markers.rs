//! The task markers of the `costscope` crate and header.

use super::{Probe, sites};
use crate::annotations::{Marker, Text};
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::{LockSource, TaskEventKind};

/// Records a task marker as an event. `costscope.h` describes the operations.
pub extern "C" fn mark(operation: u32, key: u64, marker: Option<&Marker>) -> u64 {
    let Some(probe) = Probe::after_work() else { return 0 };
    let site = marker.and_then(site_of).unwrap_or(0);
    let new = || probe.new_key();
    let (kind, words) = match (operation, marker) {
        (0, Some(it)) => {
            (TaskEventKind::Spark, [new() | key << 32, it.data_bytes, it.priority.into()])
        }
        (1, _) => return new(),
        (2, _) => (TaskEventKind::Lend, [new(), 0, 0]),
        (3, _) => (TaskEventKind::Enter, [key, 0, 0]),
        (4, _) => (TaskEventKind::Leave, [key, 0, 0]),
        (5, _) => (TaskEventKind::Finish, [key, 0, 0]),
        (6, _) => (TaskEventKind::Join, [key, 0, 0]),
        (7, _) => (TaskEventKind::Locked, [key, LockSource::Marker as u64, 0]),
        (8, _) => (TaskEventKind::Unlocking, [key, 0, 0]),
        _ => return 0,
    };
    probe.tell(kind, site, words);
    (words[0] as u32).into()
}

fn site_of(marker: &Marker) -> Option<u32> {
    const MAX_TEXT_LEN: usize = 1300;
    let texts = [marker.label, marker.file];
    let [label, file] = texts.map(Text::identity);
    // No return address has the top bit.
    let key = (label.rotate_left(21) ^ file)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15)
        .wrapping_add(marker.line.into());
    let facts = sites::remembered(key | 1 << 63, |request| {
        request.line.store(marker.line, Relaxed);
        let cut =
            texts.into_iter().flat_map(|text| text.bytes().iter().take(MAX_TEXT_LEN).chain(&[0]));
        request.path.set(cut.copied());
    });
    Some(facts?.site)
}
