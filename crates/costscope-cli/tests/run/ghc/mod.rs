//! GHC's own files.

mod collections;
mod eventlogs;
mod heaps;
mod log;
mod reports;
