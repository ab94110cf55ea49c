//! The rows that `--heap` and `--retainers` add.

use super::Damage;
use super::tables::{Tables, number_of};
use costscope_model::{
    CallId, Census, HeapNames, HeapUpdate, Holding, Live, Occasion, Path, PathId, Peak, ProcessId,
    Resident, Retainer, RetainerId, RetainerKind, RetainerSet, Row, SetId, TypeId, Walk,
};
use std::io;

const TYPES: u32 = 14;
const RETAINERS: u32 = 15;
const SETS: u32 = 16;
const PATHS: u32 = 17;
const CENSUSES: u32 = 18;
const PEAKS: u32 = 19;
const SPACING: u32 = 20;

const KINDS: [RetainerKind; 7] = [
    RetainerKind::Stack,
    RetainerKind::Static,
    RetainerKind::ThreadLocal,
    RetainerKind::Thunk,
    RetainerKind::Mutable,
    RetainerKind::Chosen,
    RetainerKind::Mapping,
];
const OCCASIONS: [Occasion; 3] = [Occasion::Timer, Occasion::Request, Occasion::Exit];

type PathRow = (u32, Option<(String, u32, bool)>);
type BlocksRow = (u32, Option<(u32, u32, Option<u32>, bool)>, u64, u64);
type WalkRow = (u64, u32, Vec<(u32, u64, u64)>, u64, u64);
type CensusRow = (u64, u32, u64, u8, Option<(u64, u64)>, Vec<BlocksRow>, Option<WalkRow>);

fn census_row(census: &Census) -> CensusRow {
    let blocks = |&Row { call, holding, live }: &Row| {
        let holding =
            holding.map(|it| (it.block_type.0, it.set.0, it.path.map(|path| path.0), it.beyond));
        (call.0, holding, live.bytes, live.blocks)
    };
    let walk = census.walk.as_ref().map(|walk| {
        let retained = walk.retained.iter().map(|(path, live)| (path.0, live.bytes, live.blocks));
        (
            walk.guessed_bytes,
            walk.threads_not_stopped,
            retained.collect(),
            walk.pause_us,
            walk.walk_us,
        )
    });
    let (occasion, resident) = (
        number_of(&OCCASIONS, &census.occasion),
        census.resident.map(|it| (it.bytes, it.table_bytes)),
    );
    (
        census.number,
        census.process.0,
        census.time_ms,
        occasion,
        resident,
        census.rows.iter().map(blocks).collect(),
        walk,
    )
}

fn census((number, process, time_ms, occasion, resident, rows, walk): CensusRow) -> Census {
    let row = |(call, holding, bytes, blocks): BlocksRow| Row {
        call: CallId(call),
        holding: holding.map(|(block_type, set, path, beyond)| Holding {
            block_type: TypeId(block_type),
            set: SetId(set),
            path: path.map(PathId),
            beyond,
        }),
        live: Live { bytes, blocks },
    };
    let walk = walk.map(|(guessed_bytes, threads_not_stopped, retained, pause_us, walk_us)| {
        let retained = retained
            .into_iter()
            .map(|(path, bytes, blocks)| (PathId(path), Live { bytes, blocks }));
        Walk { guessed_bytes, threads_not_stopped, retained: retained.collect(), pause_us, walk_us }
    });
    Census {
        number,
        process: ProcessId(process),
        time_ms,
        occasion: *OCCASIONS.get(usize::from(occasion)).unwrap_or(&Occasion::Request),
        resident: resident.map(|(bytes, table_bytes)| Resident { bytes, table_bytes }),
        rows: rows.into_iter().map(row).collect(),
        walk,
    }
}

pub fn encode(tables: &mut Tables, update: &HeapUpdate) -> io::Result<()> {
    let HeapNames { types, retainers, sets, paths } = &update.names;
    tables.put(TYPES, types)?;
    tables.put(
        RETAINERS,
        retainers.iter().map(|it| (number_of(&KINDS, &it.kind), &it.name, &it.detail)),
    )?;
    let set_row = |set: &RetainerSet| {
        let kind: u8 = match set {
            RetainerSet::Members(_) => 0,
            RetainerSet::Many => 1,
            RetainerSet::Unreachable => 2,
            RetainerSet::Unknown => 3,
        };
        (kind, set.members().iter().map(|member| member.0).collect::<Vec<_>>())
    };
    tables.put(SETS, sets.iter().map(set_row))?;
    let path_rows = paths.iter().map(|path| match path {
        Path::Root(retainer) => (retainer.0, None),
        Path::Step { parent, field, block_type, guessed } => {
            (parent.0, Some((field, block_type.0, guessed)))
        }
    });
    tables.put(PATHS, path_rows)?;
    tables.put(CENSUSES, update.censuses.iter().map(census_row))?;
    tables.put(
        PEAKS,
        update.peaks.iter().map(|(process, peak)| (process.0, peak.bytes, peak.tolerance)),
    )?;
    tables.put(SPACING, Some(update.spacing_ms).filter(|&spacing| spacing > 0))
}

pub fn decode(tables: &Tables) -> Result<HeapUpdate, Damage> {
    let retainer = |(kind, name, detail): (u8, _, _)| Retainer {
        kind: *KINDS.get(usize::from(kind)).unwrap_or(&RetainerKind::Chosen),
        name,
        detail,
    };
    let set = |(kind, members): (u8, Vec<u32>)| match kind {
        0 => RetainerSet::Members(members.into_iter().map(RetainerId).collect()),
        1 => RetainerSet::Many,
        2 => RetainerSet::Unreachable,
        _ => RetainerSet::Unknown,
    };
    let path = |(from, step): PathRow| match step {
        None => Path::Root(RetainerId(from)),
        Some((field, block_type, guessed)) => {
            Path::Step { parent: PathId(from), field, block_type: TypeId(block_type), guessed }
        }
    };
    Ok(HeapUpdate {
        names: HeapNames {
            types: tables.get(TYPES, |name| name)?,
            retainers: tables.get(RETAINERS, retainer)?,
            sets: tables.get(SETS, set)?,
            paths: tables.get(PATHS, path)?,
        },
        censuses: tables.get(CENSUSES, census)?,
        peaks: tables.get(PEAKS, |(process, bytes, tolerance)| {
            (ProcessId(process), Peak { bytes, tolerance })
        })?,
        spacing_ms: tables.get(SPACING, |spacing| spacing)?.pop().unwrap_or(0),
    })
}
