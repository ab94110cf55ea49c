//! The rows that a trace adds.

use super::Damage;
use super::payload::Tables;
use costscope_model::{
    BinaryId, CentreId, Chunk, Layout, Load, ProcessId, Setting, ThreadId, Trace, TraceSite,
    TracedAddress,
};
use std::io;

const SETTING: u32 = 21;
const LAYOUTS: u32 = 22;
const SITES: u32 = 23;
const LOADS: u32 = 24;
const CHUNKS: u32 = 25;

type PlaceRow = (Option<u32>, u64);

pub fn encode(tables: &mut Tables, trace: &Trace) -> io::Result<()> {
    let place = |place: TracedAddress| (place.binary.map(|binary| binary.0), place.address);
    let setting = trace.setting.iter();
    tables.put(
        SETTING,
        setting.map(|it| (it.has_call_sites, &it.hostname, it.monotonic_ns, it.unix_ns)),
    )?;
    let layouts = trace.layouts.iter();
    tables.put(
        LAYOUTS,
        layouts.map(|it| (it.low, it.high, it.is_position_independent, &it.debug_link)),
    )?;
    let sites = trace.sites.iter();
    tables.put(SITES, sites.map(|it| (it.centre.0, place(it.function), it.caller.map(place))))?;
    let loads = trace.loads.iter();
    tables.put(
        LOADS,
        loads.map(|it| (it.process.0, it.time_ns, it.binary.0, it.bias, it.is_unload)),
    )?;
    let chunks = trace.chunks.iter();
    tables.put(
        CHUNKS,
        chunks.map(|it| (it.thread.0, it.number, it.start_ns, it.end_ns, it.events, it.lost)),
    )
}

/// Decodes a trace's tables. The chunks' offsets are left for the caller to fill in.
pub fn decode(tables: &Tables) -> Result<Trace, Damage> {
    let place =
        |(binary, address): PlaceRow| TracedAddress { binary: binary.map(BinaryId), address };
    let setting = |(has_call_sites, hostname, monotonic_ns, unix_ns)| Setting {
        has_call_sites,
        hostname,
        monotonic_ns,
        unix_ns,
    };
    Ok(Trace {
        setting: tables.get(SETTING, setting)?.pop(),
        layouts: tables.get(LAYOUTS, |(low, high, is_position_independent, debug_link)| {
            Layout { low, high, is_position_independent, debug_link }
        })?,
        sites: tables.get(
            SITES,
            |(centre, function, caller): (u32, PlaceRow, Option<PlaceRow>)| TraceSite {
                centre: CentreId(centre),
                function: place(function),
                caller: caller.map(place),
            },
        )?,
        loads: tables.get(LOADS, |(process, time_ns, binary, bias, is_unload)| Load {
            process: ProcessId(process),
            time_ns,
            binary: BinaryId(binary),
            bias,
            is_unload,
        })?,
        chunks: tables.get(CHUNKS, |(thread, number, start_ns, end_ns, events, lost)| Chunk {
            thread: ThreadId(thread),
            number,
            start_ns,
            end_ns,
            events,
            lost,
            offset: 0,
        })?,
    })
}
