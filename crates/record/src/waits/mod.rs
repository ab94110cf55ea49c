//! The time that threads are off the CPU, as `/proc` shows it. No thread is woken, stopped or changed.
//!
//! A [`Watcher`] looks at the threads every few milliseconds, and a `ledger` for each turns those looks
//! into time. Whoever knows the recording's stacks takes the waits, and `rows` adds them to a checkpoint.

mod holds;
mod ledger;
mod observer;
mod process;
mod reasons;
mod rows;
mod watcher;

pub use observer::Place;
pub use rows::{Rows, Stacks};
pub use watcher::{Taken, Waited, Watcher, Watching};
