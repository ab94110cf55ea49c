//! The `eventlog` field of `report --json`.

use super::seconds;
use costscope_model::{Maxima, Runtime, Stalls};
use serde_json::{Value, json};

fn series(series: &Maxima<u64>) -> Value {
    let rows = series.sorted().into_iter();
    rows.map(|(time_ns, bytes)| json!({"time_s": seconds(time_ns), "bytes": bytes})).collect()
}

fn stalls(it: Stalls) -> Value {
    json!({"count": it.count, "total_s": seconds(it.total_ns), "longest_s": seconds(it.longest_ns)})
}

pub fn of(runtime: &Runtime) -> Value {
    let events = runtime
        .events
        .iter()
        .map(|(id, (name, count))| json!({"id": id, "name": name, "count": count}));
    let generations = runtime.generations.iter().map(|(generation, it)| {
        json!({
            "generation": generation,
            "collections": it.collections,
            "parallel": it.parallel,
            "pause_s": seconds(it.pause_ns),
            "longest_s": seconds(it.longest_ns),
            "copied_bytes": generation.map(|_| it.copied_bytes),
        })
    });
    let capabilities = runtime.capabilities.iter().map(|it| {
        json!({"running_s": seconds(it.running_ns), "gc_s": seconds(it.collecting_ns), "allocated_bytes": it.allocated_bytes})
    });
    let threads = runtime.busiest_threads.iter();
    let threads = threads
        .map(|it| json!({"id": it.id, "label": it.label, "running_s": seconds(it.running_ns)}));
    let messages = runtime
        .first_messages
        .iter()
        .map(|(ns, text)| json!({"time_s": seconds(*ns), "text": text}));
    let sparks = runtime.sparks();
    json!({
        "runtime": runtime.name,
        "events": events.collect::<Value>(),
        "generations": generations.collect::<Value>(),
        "sync": stalls(runtime.sync),
        "stopped": runtime.stopped.map(stalls),
        "nonmoving_syncs": stalls(runtime.nonmoving_syncs),
        "allocated_bytes": runtime.allocated_bytes(),
        "live": series(&runtime.live),
        "heap_size": series(&runtime.heap_size),
        "sparks": {
            "total": sparks.total(),
            "converted": sparks.converted,
            "overflowed": sparks.overflowed,
            "dud": sparks.dud,
            "collected": sparks.collected,
            "fizzled": sparks.fizzled,
        },
        "capabilities": capabilities.collect::<Value>(),
        "threads_created": runtime.threads_created,
        "threads": threads.collect::<Value>(),
        "stops": runtime.stops,
        "messages": messages.collect::<Value>(),
    })
}
