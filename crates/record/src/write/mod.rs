//! Step 4: giving each checkpoint its names, and storing it.

mod file;
mod names;
mod profile_file;
mod rotation;
mod trace_file;
mod wrappers;
mod writer;

pub use file::{leads_to, open_file};
pub use profile_file::ProfileFile;
pub use writer::{Destination, Writer};
