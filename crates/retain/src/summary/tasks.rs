//! The groups of tasks as a census has them, with what each retains.

use crate::graph::Edge;
use crate::walk::FoundTasks;
use costscope_model::{AwaitPoint, Awaits, Interner, PointId};

const NO_GROUP: u32 = u32::MAX;

/// The group of the block at each position of a spanning tree. Empty if there are no tasks.
pub fn groups_by_position(tasks: &FoundTasks, tree: &[Edge], blocks: usize) -> Vec<u32> {
    if tasks.blocks.is_empty() {
        return Vec::new();
    }
    let mut groups = vec![NO_GROUP; blocks];
    tasks.blocks.iter().for_each(|&(block, group)| groups[block as usize] = group);
    let group = |edge: &Edge| groups.get(edge.to as usize).copied().unwrap_or(NO_GROUP);
    [NO_GROUP].into_iter().chain(tree.iter().skip(1).map(group)).collect()
}

/// For each of `count` groups, the bytes of the other blocks whose nearest dominator among the
/// tasks' blocks is one of its own.
pub fn held(
    mut groups: Vec<u32>,
    count: usize,
    dominators: &[u32],
    size: impl Fn(usize) -> Option<u64>,
) -> Vec<u64> {
    let mut sums = vec![0u64; count];
    for position in 1..groups.len() {
        if groups[position] == NO_GROUP {
            groups[position] = groups[dominators[position] as usize];
            if let Some(sum) = sums.get_mut(groups[position] as usize) {
                *sum = sum.saturating_add(size(position).unwrap_or(0));
            }
        }
    }
    sums
}

/// Gives the groups the ids that their points have in the recording.
pub fn finish(
    FoundTasks { mut groups, lacks_types, .. }: FoundTasks,
    held: &[u64],
    (known, recorded): (&Interner<AwaitPoint>, &mut Interner<AwaitPoint>),
) -> Awaits {
    for (group, &held) in groups.iter_mut().zip(held) {
        group.amounts.retained_bytes = group.amounts.bytes.saturating_add(held);
        group.links.iter_mut().for_each(|it| it.point = PointId(recorded.add(&known[it.point.0])));
    }
    Awaits { groups, lacks_types }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_goes_to_the_nearest_task_that_dominates_it() {
        // 1 is a root. It has the task 2 and the shared block 6. 2 has 3, which has the task 4, with 5.
        let groups = vec![NO_GROUP, NO_GROUP, 0, NO_GROUP, 1, NO_GROUP, NO_GROUP];
        let sums = held(groups, 2, &[0, 0, 1, 2, 3, 4, 1], |position| Some(1 << position));
        assert_eq!(sums, [1 << 3, 1 << 5]);
    }
}
