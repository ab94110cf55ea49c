//! Where every thread of the recorder puts its caveats.

use costscope_model::{Caveat, Caveats};
use std::sync::{Mutex, PoisonError};

/// The caveats so far, and how many of them are in the file.
#[derive(Default)]
pub struct CaveatSink(Mutex<(Caveats, usize)>);

impl CaveatSink {
    pub fn add(&self, caveat: Caveat) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).0.add(caveat);
    }

    /// The caveats that have come since the last call.
    pub fn take_new(&self) -> Vec<Caveat> {
        let (all, taken) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all[std::mem::replace(taken, all.len())..].to_vec()
    }
}
