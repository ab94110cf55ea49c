//! The tables of a census's tasks.

use super::Damage;
use super::payload::{Tables, number_of};
use costscope_model::{
    AwaitLink, AwaitPoint, Awaits, HeapUpdate, PointId, Source, TaskAmounts, TaskGroup, TaskKind,
    TaskState,
};

const AWAIT_POINTS: u32 = 56;
const AWAITS: u32 = 57;

type PointRow = (String, bool, Option<(String, String, u32)>, bool);
type GroupRow = (u8, u8, Vec<(u8, u32, u64)>, [u64; 4]);
/// A census's index, whether its program lacks types, and its groups of tasks.
type AwaitsRow = (u32, bool, Vec<GroupRow>);

fn group_row(TaskGroup { kind, state, links, amounts }: &TaskGroup) -> GroupRow {
    (
        number_of(&TaskKind::ALL, kind),
        number_of(&TaskState::ALL, state),
        links.iter().map(|it| (it.depth, it.point.0, it.futures)).collect(),
        [amounts.tasks, amounts.woken, amounts.bytes, amounts.retained_bytes],
    )
}

fn group((kind, state, links, [tasks, woken, bytes, retained_bytes]): GroupRow) -> TaskGroup {
    let link = |(depth, point, futures)| AwaitLink { depth, point: PointId(point), futures };
    TaskGroup {
        kind: *TaskKind::ALL.get(usize::from(kind)).unwrap_or(&TaskKind::Spawned),
        state: *TaskState::ALL.get(usize::from(state)).unwrap_or(&TaskState::Unknown),
        links: links.into_iter().map(link).collect(),
        amounts: TaskAmounts { tasks, woken, bytes, retained_bytes },
    }
}

pub fn encode(tables: &mut Tables, update: &HeapUpdate) -> std::io::Result<()> {
    let points = update.names.points.iter().map(|it| {
        let source = it.source.as_ref().map(|it| (&it.directory, &it.file, it.line));
        (&it.name, it.is_function, source, it.is_guess)
    });
    tables.put(AWAIT_POINTS, points)?;
    let rows = (0..).zip(&update.censuses).filter_map(|(index, census)| -> Option<AwaitsRow> {
        let Awaits { groups, lacks_types } = census.walk.as_ref()?.awaits.as_ref()?;
        Some((index, *lacks_types, groups.iter().map(group_row).collect()))
    });
    tables.put(AWAITS, rows)
}

pub fn decode(tables: &Tables, update: &mut HeapUpdate) -> Result<(), Damage> {
    update.names.points =
        tables.get(AWAIT_POINTS, |(name, is_function, source, is_guess): PointRow| {
            let source = source.map(|(directory, file, line)| Source { directory, file, line });
            AwaitPoint { name, is_function, source, is_guess }
        })?;
    for (index, lacks_types, groups) in tables.get(AWAITS, |row: AwaitsRow| row)? {
        let walk = update.censuses.get_mut(index as usize).and_then(|it| it.walk.as_mut());
        walk.ok_or(Damage::Undecodable)?.awaits =
            Some(Awaits { groups: groups.into_iter().map(group).collect(), lacks_types });
    }
    Ok(())
}
