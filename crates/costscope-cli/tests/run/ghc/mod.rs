//! GHC's own files.

mod eventlogs;
mod heaps;
mod reports;
