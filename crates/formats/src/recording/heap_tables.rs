//! The rows that `--heap` and `--retainers` add.

use super::payload::{Tables, number_of};
use super::{Damage, await_tables};
use costscope_model::{
    BUCKETS, BlockType, CallId, Census, HeapNames, HeapUpdate, Holding, Lifetimes, Live, Occasion,
    Part, PartKind, Path, PathId, Peak, ProcessId, Resident, Retainer, RetainerId, RetainerKind,
    RetainerSet, Row, SetId, TypeId, Undescribed, Usage, Walk,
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
const PARTS: u32 = 48;
const USAGE: u32 = 49;
const MAPPINGS: u32 = 50;
const LIFETIMES: u32 = 51;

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
const OCCASIONS: [Occasion; 5] =
    [Occasion::Timer, Occasion::Request, Occasion::Exit, Occasion::High, Occasion::Peak];

type PathRow = (u32, Option<(String, u32, bool)>);
type BlocksRow = (u32, Option<(u32, u32, Option<u32>, bool)>, u64, u64);
type WalkRow = (u64, u32, Vec<(u32, u64, u64)>, u64, u64);
type CensusRow = (u64, u32, u64, u8, Option<(u64, u64)>, Vec<BlocksRow>, Option<WalkRow>);
type PartRow = (u32, u8, String, Option<u32>, u64, u64);
type LifetimesRow = (u32, u32, [u64; 3], [u64; 2], [u64; BUCKETS], [u64; BUCKETS]);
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

fn blocks_row(&Row { call, holding, live, .. }: &Row) -> BlocksRow {
    let holding =
        holding.map(|it| (it.block_type.0, it.set.0, it.path.map(|path| path.0), it.beyond));
    (call.0, holding, live.bytes, live.blocks)
}

fn row((call, holding, bytes, blocks): BlocksRow, is_guess: bool) -> Row {
    let holding = holding.map(|(block_type, set, path, beyond)| Holding {
        block_type: TypeId(block_type),
        set: SetId(set),
        path: path.map(PathId),
        beyond,
        is_guess,
    });
    Row { holding, ..Row::unwalked(CallId(call), Live { bytes, blocks }) }
}

/// The rows that add to a frame's censuses, each with its census's index.
fn put_additions(tables: &mut Tables, censuses: &[Census]) -> io::Result<()> {
    let all = || (0u32..).zip(censuses);
    tables.put(DOUBTS, all().filter_map(doubts_row))?;
    let parts = all().flat_map(|(index, census)| {
        census.parts.iter().map(move |Part { kind, name, call, live }| {
            (
                index,
                number_of(&PartKind::ALL, kind),
                name,
                call.map(|it| it.0),
                live.bytes,
                live.blocks,
            )
        })
    });
    tables.put(PARTS, parts)?;
    let usage = all().flat_map(|(index, census)| {
        let known = (0u32..).zip(&census.rows).filter(|it| it.1.usage != Usage::default());
        known.map(move |(row, &Row { usage, .. })| {
            (
                index,
                row,
                [usage.spare_bytes, usage.aged_blocks, usage.total_age_ms, usage.oldest_ms],
            )
        })
    });
    tables.put(USAGE, usage)?;
    let mappings = all().flat_map(|(index, census)| {
        let rows = census.walk.iter().flat_map(|walk| &walk.mappings);
        rows.map(move |row| (index, blocks_row(row), row.holding.is_some_and(|it| it.is_guess)))
    });
    tables.put(MAPPINGS, mappings)
}

fn get_additions(tables: &Tables, censuses: &mut [Census]) -> Result<(), Damage> {
    fn at<T>(items: &mut [T], index: u32) -> Result<&mut T, Damage> {
        items.get_mut(index as usize).ok_or(Damage::Undecodable)
    }
    for row in tables.get(DOUBTS, |row| row)? {
        add_doubts(censuses, row).ok_or(Damage::Undecodable)?;
    }
    for (index, kind, name, call, bytes, blocks) in tables.get(PARTS, |row: PartRow| row)? {
        let kind = *PartKind::ALL.get(usize::from(kind)).ok_or(Damage::Undecodable)?;
        at(censuses, index)?.parts.push(Part {
            kind,
            name,
            call: call.map(CallId),
            live: Live { bytes, blocks },
        });
    }
    for (index, row, [spare_bytes, aged_blocks, total_age_ms, oldest_ms]) in
        tables.get(USAGE, |row: (u32, u32, [u64; 4])| row)?
    {
        at(&mut at(censuses, index)?.rows, row)?.usage =
            Usage { spare_bytes, aged_blocks, total_age_ms, oldest_ms };
    }
    for (index, blocks, is_guess) in tables.get(MAPPINGS, |row| row)? {
        at(censuses, index)?
            .walk
            .as_mut()
            .ok_or(Damage::Undecodable)?
            .mappings
            .push(row(blocks, is_guess));
    }
    Ok(())
}

fn lifetimes_row(&(process, call, it): &(ProcessId, CallId, Lifetimes)) -> LifetimesRow {
    (process.0, call.0, [it.bytes, it.short_lived, it.copied], it.size_range, it.sizes, it.ages)
}

fn lifetimes(
    (process, call, [bytes, short_lived, copied], size_range, sizes, ages): LifetimesRow,
) -> (ProcessId, CallId, Lifetimes) {
    (
        ProcessId(process),
        CallId(call),
        Lifetimes { bytes, sizes, size_range, ages, short_lived, copied },
    )
}

fn census_row(census: &Census) -> CensusRow {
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
        census.rows.iter().map(blocks_row).collect(),
        walk,
    )
}

fn census((number, process, time_ms, occasion, resident, rows, walk): CensusRow) -> Census {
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
        parts: Vec::new(),
        rows: rows.into_iter().map(|it| row(it, false)).collect(),
        walk,
    }
}

pub fn encode(tables: &mut Tables, update: &HeapUpdate) -> io::Result<()> {
    let HeapNames { types, retainers, sets, paths, .. } = &update.names;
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
    put_additions(tables, &update.censuses)?;
    await_tables::encode(tables, update)?;
    tables.put(LIFETIMES, update.lifetimes.iter().map(lifetimes_row))?;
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
    get_additions(tables, &mut censuses)?;
    let mut update = HeapUpdate {
        names: HeapNames {
            types,
            retainers: tables.get(RETAINERS, retainer)?,
            sets: tables.get(SETS, set)?,
            paths: tables.get(PATHS, path)?,
            points: Vec::new(),
        },
        censuses,
        lifetimes: tables.get(LIFETIMES, lifetimes)?,
        peaks: tables.get(PEAKS, |(process, bytes, tolerance)| {
            (ProcessId(process), Peak { bytes, tolerance })
        })?,
        spacing_ms: tables.get(SPACING, |spacing| spacing)?.pop().unwrap_or(0),
    };
    await_tables::decode(tables, &mut update)?;
    Ok(update)
}
