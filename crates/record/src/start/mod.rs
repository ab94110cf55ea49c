//! Step 1: checking that a program can take the runtime, and starting it as if nothing were there.

pub mod cache_folder;
pub mod environment;
pub mod launch;
pub mod preload;
pub mod program;
pub mod signals;
