//! The rows that a task graph adds.

use super::Damage;
use super::payload::Tables;
use costscope_model::tasks::{Measured, Origin, StepLog, TaskSite, TasksUpdate};
use costscope_model::{EventId, Source, TaskSiteId};
use serde_bytes::{ByteBuf, Bytes};
use std::io;

const MEASURED: u32 = 30;
const APPROXIMATIONS: u32 = 31;
const SITES: u32 = 32;
const MIXES: u32 = 33;
const EVENTS: u32 = 34;
const STEPS: u32 = 35;

pub fn encode(tables: &mut Tables, tasks: &TasksUpdate) -> io::Result<()> {
    let measured =
        |it: Measured| (it.origin == Origin::Build, it.wall_ns, it.cores, it.believed_cores);
    tables.put(MEASURED, tasks.measured.map(measured))?;
    tables.put(APPROXIMATIONS, &tasks.approximations)?;
    let sites = tasks.sites.iter().map(|site| {
        (&site.label, site.source.as_ref().map(|it| (&it.directory, &it.file, it.line)))
    });
    tables.put(SITES, sites)?;
    tables.put(MIXES, tasks.mixes.iter().map(|(site, mix)| (site.map(|site| site.0), mix)))?;
    tables.put(EVENTS, tasks.signals_needed.iter().map(|(event, signals)| (event.0, signals)))?;
    let steps = tasks.steps.as_bytes();
    tables.put(STEPS, (!steps.is_empty()).then_some(Bytes::new(steps)))
}

pub fn decode(tables: &Tables) -> Result<TasksUpdate, Damage> {
    let measured = |(is_build, wall_ns, cores, believed_cores)| Measured {
        origin: if is_build { Origin::Build } else { Origin::Program },
        wall_ns,
        cores,
        believed_cores,
    };
    let site = |(label, source): (String, Option<(String, String, u32)>)| TaskSite {
        label,
        source: source.map(|(directory, file, line)| Source { directory, file, line }),
    };
    let steps = |bytes: ByteBuf| StepLog::from_bytes(bytes.into_vec());
    Ok(TasksUpdate {
        measured: tables.get(MEASURED, measured)?.pop(),
        approximations: tables.get(APPROXIMATIONS, |reason| reason)?,
        sites: tables.get(SITES, site)?,
        mixes: tables.get(MIXES, |(site, mix): (Option<u32>, _)| (site.map(TaskSiteId), mix))?,
        signals_needed: tables.get(EVENTS, |(event, signals)| (EventId(event), signals))?,
        steps: tables.get(STEPS, steps)?.pop().unwrap_or_default(),
    })
}
