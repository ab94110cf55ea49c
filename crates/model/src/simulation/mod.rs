//! What a simulation is given, and what it logs.

mod log;
mod machine;
mod settings;

pub use log::{Entry, EntryKind, SparkFate, ThreadSummary};
pub use machine::{CycleCosts, MACHINE_NAMES, Machine, SparkOrder, SparkPriorities};
pub use settings::BadSetting;
