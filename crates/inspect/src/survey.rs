//! From a target and its blocks to who holds them.

use crate::roots::RootFinder;
use crate::{BlockSource, LoadedModule, Target};
use costscope_retain::{AllocationStacks, Snapshot, Survey, Surveyor};

/// Walks a target's heap. The executable comes first in `modules`, and `lacks_modules` says that some
/// could not be read, which leaves the roots incomplete. Gives nothing if the target is gone.
pub fn survey(
    target: &dyn Target,
    source: &dyn BlockSource,
    (modules, lacks_modules): (&[LoadedModule], bool),
    stacks: &dyn AllocationStacks,
    surveyor: &mut Surveyor,
) -> Option<Survey> {
    let (memory, roots) = (target.memory(), RootFinder::new(target, modules)?);
    let not_stopped = target.threads().iter().filter(|thread| thread.obstacle.is_some()).count();
    let (regions, mappings) = roots.regions(source.own_mappings(memory));
    let snapshot = Snapshot {
        memory,
        modules: modules.iter().map(|loaded| loaded.module.clone()).collect(),
        threads: roots.threads(),
        regions,
        mappings,
        kernel_words: target.kernel_words(),
        stacks,
        threads_not_stopped: (not_stopped as u32).max(lacks_modules.into()),
    };
    Some(surveyor.survey(&snapshot, source.blocks(memory)))
}
