//! The tasks of a census, by where they are suspended.

use crate::{PointId, Source};

/// One future in a chain of awaits.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AwaitPoint {
    /// The function's or type's path, without generic arguments, or a macro such as `select!`.
    pub name: String,
    /// Whether this is an async function or a coroutine, and not a future that is written by hand.
    pub is_function: bool,
    /// Where a function is suspended, or else where it or the type's `poll` begins.
    pub source: Option<Source>,
    /// Whether the line is in doubt, or that the future is being awaited at all.
    pub is_guess: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TaskKind {
    Spawned,
    /// A closure from `spawn_blocking`.
    Blocking,
    /// A future on the stack of a thread, as `block_on` has it.
    OnThread,
    /// A boxed future that no known task awaits.
    Loose,
    /// A C++ coroutine that no other awaits.
    Coroutine,
}

impl TaskKind {
    pub const ALL: [Self; 5] =
        [Self::Spawned, Self::Blocking, Self::OnThread, Self::Loose, Self::Coroutine];

    pub fn name(self) -> &'static str {
        ["spawned", "blocking", "block_on", "loose", "coroutine"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TaskState {
    Suspended,
    NotStarted,
    Running,
    /// The task has ended, and its memory is still held, as by a handle that nobody has joined.
    Finished,
    /// The debug info does not say.
    Unknown,
}

impl TaskState {
    pub const ALL: [Self; 5] =
        [Self::Suspended, Self::NotStarted, Self::Running, Self::Finished, Self::Unknown];

    pub fn name(self) -> &'static str {
        ["suspended", "not started", "running", "finished", "unknown"][self as usize]
    }
}

/// A place in the tree of what a task awaits. A link follows the one that awaits it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AwaitLink {
    pub depth: u8,
    pub point: PointId,
    /// How many futures stand here, in all of a group's tasks.
    pub futures: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TaskAmounts {
    pub tasks: u64,
    /// The suspended tasks that have been woken, and wait only for a thread.
    pub woken: u64,
    /// The tasks' own blocks, and those of the boxed futures that they await.
    pub bytes: u64,
    /// Those bytes, and all that would be freed with them.
    pub retained_bytes: u64,
}

impl std::ops::AddAssign for TaskAmounts {
    fn add_assign(&mut self, more: Self) {
        self.tasks = self.tasks.saturating_add(more.tasks);
        self.woken = self.woken.saturating_add(more.woken);
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.retained_bytes = self.retained_bytes.saturating_add(more.retained_bytes);
    }
}

/// What the groups that can be summed have in common.
pub type TaskKey = (TaskKind, TaskState, Vec<(u8, PointId)>);

/// The tasks that stand at the same places.
#[derive(Clone, Debug, PartialEq)]
pub struct TaskGroup {
    pub kind: TaskKind,
    pub state: TaskState,
    pub links: Vec<AwaitLink>,
    pub amounts: TaskAmounts,
}

impl TaskGroup {
    /// Whether the links make one tree, of points that exist.
    pub(super) fn is_whole(&self, points: usize) -> bool {
        let follows = |it: &[AwaitLink]| (1..=it[0].depth.saturating_add(1)).contains(&it[1].depth);
        self.links.first().is_some_and(|it| it.depth == 0)
            && self.links.windows(2).all(follows)
            && self.links.iter().all(|it| it.point.index() < points)
    }

    pub fn key(&self) -> TaskKey {
        (self.kind, self.state, shape(&self.links).collect())
    }

    pub fn is_like(&self, other: &Self) -> bool {
        (self.kind, self.state) == (other.kind, other.state)
            && shape(&self.links).eq(shape(&other.links))
    }

    /// Adds tasks that have the same key.
    pub fn absorb(&mut self, links: &[AwaitLink], amounts: TaskAmounts) {
        add_futures(&mut self.links, links);
        self.amounts += amounts;
    }
}

fn shape(tree: &[AwaitLink]) -> impl Iterator<Item = (u8, PointId)> {
    tree.iter().map(|it| (it.depth, it.point))
}

fn add_futures(sums: &mut [AwaitLink], more: &[AwaitLink]) {
    for (sum, more) in sums.iter_mut().zip(more) {
        sum.futures = sum.futures.saturating_add(more.futures);
    }
}

/// Sums the trees from `start` on that are alike, such as the items of a `join_all`, and puts the
/// rest in a fixed order. Tasks then fall into one group however many such futures each has.
pub fn fold_siblings(links: &mut Vec<AwaitLink>, start: usize) {
    let Some(depth) = links.get(start).map(|it| it.depth) else { return };
    if links[start + 1..].iter().all(|it| it.depth > depth) {
        return;
    }
    let all = links.split_off(start);
    let mut trees: Vec<_> = all.chunk_by(|_, next| next.depth > depth).collect();
    trees.sort_by(|a, b| shape(a).cmp(shape(b)));
    for alike in trees.chunk_by(|a, b| shape(a).eq(shape(b))) {
        let first = links.len();
        links.extend(alike[0]);
        alike[1..].iter().for_each(|more| add_futures(&mut links[first..], more));
    }
}

/// What a walk has found of a program's tasks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Awaits {
    pub groups: Vec<TaskGroup>,
    /// Whether the program's debug info is too poor to show its tasks.
    pub lacks_types: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn links(all: &[(u8, u32, u64)]) -> Vec<AwaitLink> {
        let link = |&(depth, point, futures)| AwaitLink { depth, point: PointId(point), futures };
        all.iter().map(link).collect()
    }

    #[test]
    fn siblings_are_summed_only_if_all_below_them_is_alike() {
        let mut all = links(&[
            (0, 9, 1),
            (1, 5, 1),
            (2, 7, 3),
            (1, 2, 1),
            (1, 5, 1),
            (2, 6, 1),
            (1, 5, 1),
            (2, 7, 1),
        ]);
        fold_siblings(&mut all, 1);
        assert_eq!(all, links(&[(0, 9, 1), (1, 2, 1), (1, 5, 1), (2, 6, 1), (1, 5, 2), (2, 7, 4)]));
    }

    #[test]
    fn only_one_tree_of_known_points_is_whole() {
        let is_whole = |all: &[(u8, u32, u64)]| {
            let (kind, state) = (TaskKind::Spawned, TaskState::Suspended);
            TaskGroup { kind, state, links: links(all), amounts: TaskAmounts::default() }
                .is_whole(2)
        };
        assert!(is_whole(&[(0, 0, 1), (1, 1, 1), (2, 0, 1), (1, 0, 1)]));
        for broken in
            [&[][..], &[(1, 0, 1)], &[(0, 2, 1)], &[(0, 0, 1), (0, 0, 1)], &[(0, 0, 1), (2, 0, 1)]]
        {
            assert!(!is_whole(broken), "{broken:?}");
        }
    }
}
