//! The waits and deadlocks of `report --json`.

use crate::waits::{Frames, WaitRow, frames};
use costscope_formats::json::Object;
use costscope_model::{CostCentre, Profile, ThreadId};
use serde_json::{Value, json};
use std::io::{self, Write};

fn stack(frames: &Frames) -> Vec<Value> {
    let frame = |&(function, line): &(&CostCentre, Option<&CostCentre>)| {
        let source = line.unwrap_or(function).source.as_ref();
        json!({"function": function.label, "file": source.map(|it| &it.file), "line": source.map(|it| it.line)})
    };
    frames.iter().map(frame).collect()
}

pub fn add(profile: &Profile, rows: &[WaitRow], object: &mut Object<impl Write>) -> io::Result<()> {
    let (seconds, tid) =
        (|us: u64| us as f64 / 1e6, |thread: ThreadId| profile.threads[thread.index()].tid);
    let waits = rows.iter().map(|row| {
        let holders = row.holders.iter().map(|it| json!({"wait_s": seconds(it.us), "tid": tid(it.thread), "stack": stack(&it.stack), "guess": it.is_guess}));
        json!({
            "reason": row.reason.name(),
            "idle": row.is_idle,
            "wait_s": seconds(row.us),
            "threads": row.threads,
            "stack": stack(&row.stack),
            "holders": Vec::from_iter(holders),
        })
    });
    object.rows("waits", waits)?;
    let deadlocks = profile.deadlocks.iter().map(|deadlock| {
        let threads = deadlock.members.iter().map(|&(thread, call, reason)| json!({"tid": tid(thread), "reason": reason.name(), "stack": stack(&frames(profile, thread, call))}));
        json!({"threads": Vec::from_iter(threads), "guess": deadlock.is_guess})
    });
    object.rows("deadlocks", deadlocks)
}
