//! The ids that types, retainers, sets and paths keep through a recording.

use costscope_model::{BlockType, HeapNames, Interner, Path, Retainer, RetainerSet};

#[derive(Default)]
pub struct Register {
    pub types: Interner<BlockType>,
    pub retainers: Interner<Retainer>,
    pub sets: Interner<RetainerSet>,
    pub paths: Interner<Path>,
    /// How many types, retainers, sets and paths `take_new` has handed on.
    taken: [usize; 4],
}

impl Register {
    pub fn take_new(&mut self) -> HeapNames {
        fn rest<T: Clone>(all: &Interner<T>, taken: &mut usize) -> Vec<T> {
            all.values().skip(std::mem::replace(taken, all.values().len())).cloned().collect()
        }
        let [types, retainers, sets, paths] = &mut self.taken;
        HeapNames {
            types: rest(&self.types, types),
            retainers: rest(&self.retainers, retainers),
            sets: rest(&self.sets, sets),
            paths: rest(&self.paths, paths),
        }
    }
}
