//! The ids that types, retainers, sets and paths keep through a recording.

use costscope_model::{AwaitPoint, BlockType, HeapNames, Interner, Path, Retainer, RetainerSet};

#[derive(Default)]
pub struct Register {
    pub types: Interner<BlockType>,
    pub retainers: Interner<Retainer>,
    pub sets: Interner<RetainerSet>,
    pub paths: Interner<Path>,
    pub points: Interner<AwaitPoint>,
    /// How many of each `take_new` has handed on.
    taken: [usize; 5],
}

impl Register {
    pub fn take_new(&mut self) -> HeapNames {
        fn rest<T: Clone>(all: &Interner<T>, taken: &mut usize) -> Vec<T> {
            all.values().skip(std::mem::replace(taken, all.values().len())).cloned().collect()
        }
        let [types, retainers, sets, paths, points] = &mut self.taken;
        HeapNames {
            types: rest(&self.types, types),
            retainers: rest(&self.retainers, retainers),
            sets: rest(&self.sets, sets),
            paths: rest(&self.paths, paths),
            points: rest(&self.points, points),
        }
    }
}
