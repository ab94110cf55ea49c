//! The fields of a JSON task graph. Whatever is wrong within one step is found here, with its line.

use costscope_model::tasks::{Access, Action, Amount, Spawn, Work};
use costscope_model::{EventId, LockId, Source, TaskId};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;

const MAX_NS: f64 = 1e18;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Graph {
    pub tasks: Vec<Task>,
    #[serde(default)]
    pub events: BTreeMap<String, u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Task {
    pub name: String,
    pub site: Option<String>,
    pub source: Option<Position>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Position(pub Box<Source>);

impl TryFrom<String> for Position {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parts = text.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?)));
        let (file, line) = parts.ok_or(format!("the source {text:?} is not FILE:LINE"))?;
        Ok(Self(Source { directory: String::new(), file: file.into(), line }.into()))
    }
}

#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Nanoseconds(u64);

impl TryFrom<Value> for Nanoseconds {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let units = [("ns", 1.0), ("us", 1e3), ("µs", 1e3), ("ms", 1e6), ("s", 1e9)];
        let with_unit = |text: &str| {
            units.into_iter().find_map(|(unit, ns)| {
                Some(text.trim().strip_suffix(unit)?.trim_end().parse::<f64>().ok()? * ns)
            })
        };
        let ns = value.as_str().map_or(value.as_f64().map(|seconds| seconds * 1e9), with_unit);
        let ns = ns.filter(|ns| (0.0..=MAX_NS).contains(ns));
        ns.map(|ns| Self(ns.round() as u64)).ok_or(format!(
            "{value} is no time from 0 to 1e9 s; give seconds, or text with a decimal point and a unit (ns, us, ms or s) such as \"1.5ms\""
        ))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Counts {
    arith: u64,
    branch: u64,
    load: u64,
    store: u64,
    float: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    work: Option<Nanoseconds>,
    instructions: Option<Counts>,
    sleep: Option<Nanoseconds>,
    spark: Option<String>,
    thread: Option<String>,
    join: Option<String>,
    lock: Option<String>,
    lock_shared: Option<String>,
    unlock: Option<String>,
    signal: Option<String>,
    wait: Option<String>,
    needs: Option<String>,
    allocations: Option<u64>,
    bytes: Option<u64>,
    priority: Option<u32>,
    data_bytes: Option<u64>,
    local: Option<bool>,
    processor: Option<u32>,
    site: Option<String>,
    source: Option<Position>,
}

#[derive(Deserialize)]
#[serde(try_from = "Fields")]
pub struct Step {
    /// The step's action, whose task, lock or event is yet to be looked up by `name`.
    pub action: Action,
    pub name: String,
    pub site: Option<String>,
    pub source: Option<Position>,
}

impl TryFrom<Fields> for Step {
    type Error = &'static str;

    fn try_from(it: Fields) -> Result<Self, Self::Error> {
        let (allocations, bytes) = (it.allocations.unwrap_or(0), it.bytes.unwrap_or(0));
        let work = |amount| (Action::Work(Work { amount, allocations, bytes }), String::new());
        let spawn = |is_mandatory| {
            Action::Spawn(Spawn {
                task: TaskId(0),
                is_mandatory,
                is_local: it.local.unwrap_or(false),
                priority: it.priority.unwrap_or(0),
                data_bytes: it.data_bytes.unwrap_or(0),
                processor: it.processor,
            })
        };
        let named = |name: Option<String>, action| name.map(|name| (action, name));
        let actions = [
            it.work.map(|ns| work(Amount::Time(ns.0))),
            (it.instructions)
                .map(|it| work(Amount::Counts([it.arith, it.branch, it.load, it.store, it.float]))),
            it.sleep.map(|ns| (Action::Sleep(ns.0), String::new())),
            named(it.spark, spawn(false)),
            named(it.thread, spawn(true)),
            named(it.join, Action::Join(TaskId(0))),
            named(it.lock, Action::Lock(LockId(0), Access::Exclusive)),
            named(it.lock_shared, Action::Lock(LockId(0), Access::Shared)),
            named(it.unlock, Action::Unlock(LockId(0))),
            named(it.signal, Action::Signal(EventId(0))),
            named(it.wait, Action::Wait(EventId(0))),
            named(it.needs, Action::Needs(EventId(0))),
        ];
        let mut given = actions.into_iter().flatten();
        let (Some((action, name)), None) = (given.next(), given.next()) else {
            return Err(
                "a step needs exactly one of work, instructions, sleep, spark, thread, join, lock, lock_shared, unlock, signal, wait and needs",
            );
        };
        let is_for_spawn =
            it.priority.or(it.processor).is_some() || it.data_bytes.is_some() || it.local.is_some();
        if it.allocations.or(it.bytes).is_some() && !matches!(action, Action::Work(_)) {
            Err("allocations and bytes go with work or instructions")
        } else if is_for_spawn && !matches!(action, Action::Spawn(_)) {
            Err("priority, data_bytes, local and processor go with spark or thread")
        } else {
            Ok(Self { action, name, site: it.site, source: it.source })
        }
    }
}
