//! The report that `+RTS -pj` writes.

use super::builder::{Builder, add_centre, centre, costs};
use super::{invalid, sets};
use crate::reading::Error;
use costscope_model::{CallId, CentreId, Profile};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use std::cell::Cell;

const DEEPEST: usize = 10_000;
/// The reader's stack, which is enough for the deepest tree in an unoptimised build.
const STACK_BYTES: usize = 128 << 20;

#[derive(Deserialize)]
struct Report {
    program: String,
    #[serde(default)]
    arguments: Vec<String>,
    #[serde(default)]
    rts_arguments: Vec<String>,
    #[serde(default)]
    end_time: String,
    #[serde(default)]
    initial_capabilities: u32,
    total_ticks: u64,
    tick_interval: u64,
    total_alloc: u64,
    cost_centres: Vec<Centre>,
    profile: StackRow,
}

#[derive(Deserialize)]
struct Centre {
    id: u64,
    label: String,
    module: String,
    #[serde(default)]
    src_loc: String,
}

#[derive(Deserialize)]
struct StackRow {
    id: u64,
    entries: u64,
    alloc: u64,
    ticks: u64,
    #[serde(default, deserialize_with = "children")]
    children: Vec<StackRow>,
}

fn children<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Vec<StackRow>, D::Error> {
    thread_local!(static DEPTH: Cell<usize> = const { Cell::new(0) });
    if DEPTH.get() >= DEEPEST {
        return Err(serde::de::Error::custom("a stack is deeper than the limit of 10,000"));
    }
    DEPTH.set(DEPTH.get() + 1);
    let children = Vec::deserialize(input);
    DEPTH.set(DEPTH.get() - 1);
    children
}

pub fn is_one(text: &[u8]) -> bool {
    [&b"\"total_ticks\""[..], b"\"cost_centres\""]
        .iter()
        .all(|key| memchr::memmem::find(text, key).is_some())
}

pub fn read(bytes: &[u8]) -> Result<Profile, Error> {
    let text = repaired(&String::from_utf8_lossy(bytes));
    std::thread::scope(|scope| {
        let reader = std::thread::Builder::new().stack_size(STACK_BYTES);
        let joined = reader.spawn_scoped(scope, || read_text(&text))?.join();
        joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn read_text(text: &str) -> Result<Profile, Error> {
    // From a string, each level that an error passes would count the file's lines again.
    let mut json = serde_json::Deserializer::from_reader(text.as_bytes());
    json.disable_recursion_limit();
    let report = Report::deserialize(&mut json).or_else(|error| {
        invalid(format!("as GHC's JSON report, it is cut off or damaged: {error}; record it again"))
    })?;
    let mut builder = Builder::default();
    builder.file.retainer_sets = text.lines().filter_map(sets::parse).collect();
    builder.set_command([report.program].into_iter().chain(report.arguments.into_iter().skip(1)));
    builder.profile.run.options = report.rts_arguments;
    builder.set_date(&report.end_time);
    builder.file.processors = report.initial_capabilities.max(1);
    let total = costs([report.total_ticks, report.total_alloc]);
    builder.set_totals(total, report.tick_interval.saturating_mul(1000));

    let mut centres = FxHashMap::from_iter([(report.profile.id, CentreId::MAIN)]);
    // GHC lists them from the highest id down, and its summary breaks ties by id.
    for Centre { id, label, module, src_loc } in report.cost_centres.into_iter().rev() {
        let add = || add_centre(&mut builder.profile, centre(&label, &module, &src_loc));
        centres.entry(id).or_insert_with(add);
    }
    let mut pending = vec![(None, report.profile)];
    while let Some((parent, stack)) = pending.pop() {
        let Some(&centre) = centres.get(&stack.id) else {
            return invalid(format!(
                "its tree has the cost centre {}, which it does not list",
                stack.id
            ));
        };
        let call = parent.map_or(Ok(CallId::ROOT), |parent| builder.add_call(parent, centre))?;
        builder.charge(call, stack.entries, costs([stack.ticks, stack.alloc]));
        pending.extend(stack.children.into_iter().map(|child| (Some(call), child)));
    }
    Ok(builder.finish())
}

/// Makes GHC's JSON valid. GHC leaves quotes unescaped and, before 9.0, backslashes. What follows a
/// string tells where it ends.
fn repaired(text: &str) -> String {
    const FIELDS: [(&str, &str); 5] = [
        ("\"program\": \"", "\","),
        ("\"arguments\": [\"", "\"],"),
        ("\"rts_arguments\": [\"", "\"],"),
        ("\"label\": \"", "\", \"module\""),
        ("\"src_loc\": \"", "\", \"is_caf\""),
    ];
    let (head, tree) = text.split_at(text.rfind("\"profile\":").unwrap_or(text.len()));
    let mut head = head.to_owned();
    for (start, end) in FIELDS {
        let mut pieces = head.split(start);
        let mut mended = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (value, rest) = piece.split_at(piece.find(end).unwrap_or(0));
            let is_list = start.contains('[');
            let is_sound =
                |list: &Vec<String>| is_list || !list.concat().contains(char::is_control);
            mended += start;
            if serde_json::from_str(&format!("[\"{value}\"]")).is_ok_and(|list| is_sound(&list)) {
                mended += value;
            } else {
                let items =
                    value.split("\", \"").map(|item| serde_json::Value::from(item).to_string());
                let quoted = items.collect::<Vec<_>>().join(", ");
                mended += &quoted[1..quoted.len() - 1];
            }
            mended += rest;
        }
        head = mended;
    }
    head + tree
}
