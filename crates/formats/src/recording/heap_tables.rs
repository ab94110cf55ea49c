//! The rows that `--heap` and `--retainers` add.

use super::Damage;
use super::tables::{Tables, number_of};
use costscope_model::{
    BlockType, CallId, Census, HeapNames, HeapUpdate, Holding, Live, Occasion, Path, PathId, Peak,
    ProcessId, Resident, Retainer, RetainerId, RetainerKind, RetainerSet, Row, SetId, TypeId,
    Undescribed, Walk,
};
use std::io;

const TYPES: u32 = 14;
const RETAINERS: u32 = 15;
const SETS: u32 = 16;
const PATHS: u32 = 17;
const CENSUSES: u32 = 18;
const PEAKS: u32 = 19;
const SPACING: u32 = 20;
const GUESSED_TYPES: u32 = 46;
const DOUBTS: u32 = 47;

const KINDS: [RetainerKind; 9] = [
    RetainerKind::Stack,
    RetainerKind::Static,
    RetainerKind::ThreadLocal,
    RetainerKind::Thunk,
    RetainerKind::Mutable,
    RetainerKind::Chosen,
    RetainerKind::Mapping,
    RetainerKind::Kernel,
    RetainerKind::Tasks,
];
const OCCASIONS: [Occasion; 3] = [Occasion::Timer, Occasion::Request, Occasion::Exit];

type PathRow = (u32, Option<(String, u32, bool)>);
type BlocksRow = (u32, Option<(u32, u32, Option<u32>, bool)>, u64, u64);
type WalkRow = (u64, u32, Vec<(u32, u64, u64)>, u64, u64);
type CensusRow = (u64, u32, u64, u8, Option<(u64, u64)>, Vec<BlocksRow>, Option<WalkRow>);
/// A census's index, the indices of its rows that are guesses, its rivals, and the file without types.
type DoubtsRow = (u32, Vec<u32>, Vec<(u32, u32)>, Option<(String, bool)>);

fn doubts_row((index, census): (u32, &Census)) -> Option<DoubtsRow> {
    let walk = census.walk.as_ref()?;
    let guesses = (0..).zip(&census.rows).filter(|it| it.1.holding.is_some_and(|it| it.is_guess));
    let rivals = walk.rivals.iter().map(|(path, rival)| (path.0, rival.0));
    let undescribed = walk.undescribed.clone().map(|it| (it.file, it.has_lines));
    Some((index, guesses.map(|it| it.0).collect(), rivals.collect(), undescribed))
}

fn add_doubts(censuses: &mut [Census], (index, guesses, rivals, file): DoubtsRow) -> Option<()> {
    let census = censuses.get_mut(index as usize)?;
    let walk = census.walk.as_mut()?;
    walk.rivals = rivals.into_iter().map(|(path, rival)| (PathId(path), PathId(rival))).collect();
    walk.undescribed = file.map(|(file, has_lines)| Undescribed { file, has_lines });
    for row in guesses {
        census.rows.get_mut(row as usize)?.holding.as_mut()?.is_guess = true;
    }
    Some(())
}

fn census_row(census: &Census) -> CensusRow {
    let blocks = |&Row { call, holding, live }: &Row| {
        let holding =
            holding.map(|it| (it.block_type.0, it.set.0, it.path.map(|path| path.0), it.beyond));
        (call.0, holding, live.bytes, live.blocks)
    };
    let walk = census.walk.as_ref().map(|walk| {
        let retained = walk.retained.iter().map(|(path, live)| (path.0, live.bytes, live.blocks));
        let guesses = census.rows.iter().filter(|row| row.holding.is_some_and(|it| it.is_guess));
        (
            guesses.map(|row| row.live).sum::<Live>().bytes,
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
            is_guess: false,
        }),
        live: Live { bytes, blocks },
    };
    let walk = walk.map(|(_, threads_not_stopped, retained, pause_us, walk_us)| {
        let retained = retained
            .into_iter()
            .map(|(path, bytes, blocks)| (PathId(path), Live { bytes, blocks }));
        let retained = retained.collect();
        Walk { threads_not_stopped, retained, pause_us, walk_us, ..Walk::default() }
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
    tables.put(TYPES, types.iter().map(|it| &it.name))?;
    tables.put(GUESSED_TYPES, (0u32..).zip(types).filter(|it| it.1.is_guess).map(|it| it.0))?;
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
            RetainerSet::ProbablyUnreachable => 4,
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
    tables.put(DOUBTS, (0..).zip(&update.censuses).filter_map(doubts_row))?;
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
        4 => RetainerSet::ProbablyUnreachable,
        _ => RetainerSet::Unknown,
    };
    let path = |(from, step): PathRow| match step {
        None => Path::Root(RetainerId(from)),
        Some((field, block_type, guessed)) => {
            Path::Step { parent: PathId(from), field, block_type: TypeId(block_type), guessed }
        }
    };
    let mut types = tables.get(TYPES, |name: String| BlockType::known(name))?;
    for index in tables.get(GUESSED_TYPES, |index: u32| index as usize)? {
        types.get_mut(index).ok_or(Damage::Undecodable)?.is_guess = true;
    }
    let mut censuses = tables.get(CENSUSES, census)?;
    for row in tables.get(DOUBTS, |row| row)? {
        add_doubts(&mut censuses, row).ok_or(Damage::Undecodable)?;
    }
    Ok(HeapUpdate {
        names: HeapNames {
            types,
            retainers: tables.get(RETAINERS, retainer)?,
            sets: tables.get(SETS, set)?,
            paths: tables.get(PATHS, path)?,
        },
        censuses,
        peaks: tables.get(PEAKS, |(process, bytes, tolerance)| {
            (ProcessId(process), Peak { bytes, tolerance })
        })?,
        spacing_ms: tables.get(SPACING, |spacing| spacing)?.pop().unwrap_or(0),
    })
}
