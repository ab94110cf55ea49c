//! Where each task is suspended. This runs after the walk, on the blocks that it has typed.

mod coroutines;
mod frames;
mod futures;
mod plans;
mod tasks;

use super::Walker;
use crate::marks::Marks;
use costscope_model::{
    AwaitLink, AwaitPoint, Interner, PointId, TaskAmounts, TaskGroup, TaskKey, TaskKind, TaskState,
};
pub(super) use tasks::OnStack;

/// A chain is cut at this depth, which only recursion reaches.
const MAX_DEPTH: u8 = 100;

/// What has been learnt of one program's futures and coroutines.
#[derive(Default)]
pub struct Known {
    pub points: Interner<AwaitPoint>,
    plans: plans::Plans,
    cells: tasks::Cells,
    frames: frames::Frames,
    lacks_types: Option<bool>,
}

impl Known {
    fn point(&mut self, point: AwaitPoint) -> PointId {
        PointId(self.points.number(point))
    }
}

/// The tasks of one snapshot. The ids of their points are those of [`Known`].
#[derive(Default)]
pub struct FoundTasks {
    pub groups: Vec<TaskGroup>,
    /// The blocks that make up the tasks, each with its group.
    pub blocks: Vec<(u32, u32)>,
    pub lacks_types: bool,
    keys: Interner<TaskKey>,
    counted: Marks,
}

/// What one task awaits.
#[derive(Default)]
struct Chain {
    links: Vec<AwaitLink>,
    /// The task's own block, if it has one, and those of the futures that it awaits.
    blocks: Vec<u32>,
    is_woken: bool,
}

impl Chain {
    fn push(&mut self, depth: u8, point: PointId) {
        self.links.push(AwaitLink { depth, point, futures: 1 });
    }

    /// Makes one point stand for the whole task.
    fn reduce_to(&mut self, point: PointId) {
        self.links.clear();
        self.push(0, point);
    }
}

impl Walker<'_> {
    pub(super) fn find_tasks(&mut self) -> FoundTasks {
        let mut found = FoundTasks::default();
        self.find_futures(&mut found);
        self.find_coroutines(&mut found);
        found.lacks_types = self.lacks_types();
        found
    }

    fn add_task(&self, found: &mut FoundTasks, kind: TaskKind, state: TaskState, chain: Chain) {
        if chain.links.is_empty() {
            return;
        }
        let amounts = TaskAmounts { tasks: 1, woken: chain.is_woken.into(), ..Default::default() };
        let group = TaskGroup { kind, state, links: chain.links, amounts };
        // Neighbours are mostly alike, and comparing costs less than hashing.
        let latest = found.blocks.last().map(|it| it.1);
        let latest = latest.filter(|&it| found.groups[it as usize].is_like(&group));
        let number = latest.unwrap_or_else(|| found.keys.number(group.key()));
        match found.groups.get_mut(number as usize) {
            Some(known) => known.absorb(&group.links, amounts),
            None => found.groups.push(group),
        }
        for block in chain.blocks {
            if !found.counted.has(block) {
                found.counted.add(block);
                found.blocks.push((block, number));
                let bytes = &mut found.groups[number as usize].amounts.bytes;
                *bytes = bytes.saturating_add(self.blocks.size(block));
            }
        }
    }

    /// Whether the executable has no debug info, or has tokio's code without its types.
    fn lacks_types(&mut self) -> bool {
        let Some(executable) = self.snapshot.modules.first() else { return true };
        *self.knowledge.awaits.lacks_types.get_or_insert_with(|| {
            executable.image.debug.as_ref().is_none_or(|debug| {
                debug.definition(&["tokio", "runtime", "task", "core", "Header"]).is_none()
                    && executable.image.symbols.iter().any(|it| tasks::polls_a_task(it.name))
            })
        })
    }
}
