//! The way from a profile's rows to a tree's nodes.

use crate::{CallId, CentreId, ThreadId, Wait};
use rustc_hash::FxHashMap;

pub struct Placement {
    /// The stack that each thread hangs under.
    pub(super) bases: Vec<usize>,
    /// The stack of a call, given that of its thread.
    pub(super) placed: FxHashMap<(u32, CallId), u32>,
    /// The node that each stack became.
    pub(super) merged: Vec<usize>,
    pub(super) shown: Vec<usize>,
    /// The stack of each wait.
    pub(super) waits: FxHashMap<Wait, usize>,
}

impl Placement {
    /// The node that has the call's costs. A call that has none in the tree may get the root.
    pub fn node(&self, thread: ThreadId, call: CallId) -> usize {
        let base = self.bases[thread.index()];
        self.merged[self.placed.get(&(base as u32, call)).map_or(base, |&stack| stack as usize)]
    }

    /// The node that has one of [`Profile::judged_waits`](crate::Profile::judged_waits).
    pub fn wait(&self, wait: &Wait) -> usize {
        self.waits.get(wait).map_or(0, |&stack| self.merged[stack])
    }

    /// The tree's centre for one of the profile's.
    pub fn centre(&self, centre: CentreId) -> usize {
        self.shown[centre.index()]
    }
}
