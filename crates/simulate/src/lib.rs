//! Runs a task graph on a simulated machine, as GranSim did. No I/O.
//!
//! [`answer()`] gives all that `costscope sim` says. For one run, make a [`Program`] and
//! [`simulate`] it.

mod answer;
mod caveats;
mod debug;
mod engine;
mod error;
mod outcome;
mod price;
mod program;
mod sizes;
mod span;
mod stuck;
mod timeline;
mod waiters;
mod what_if;

pub use answer::{
    Answer, LockRow, PathRow, Prediction, Question, Shares, SiteName, WhatIfRow, answer,
};
pub use debug::{DebugFlag, DebugFlags};
pub use engine::{MAX_PROCESSORS, Processors, Watchers, simulate};
pub use error::Error;
pub use outcome::{EventKind, LockUse, Outcome, Statistics};
pub use program::Program;
pub use sizes::{SiteSizes, SizeBucket};
pub use timeline::{Activity, Life, Strip, ThreadState, Timeline, TimelineBuilder};
pub use what_if::WhatIf;
