//! The variables that bring the runtime into a program.

use super::preload::LIBRARY_PREFIX;
use costscope_wire::{PRELOAD_VARIABLE, SESSION_VARIABLE, Session};
use std::os::unix::ffi::OsStrExt;

/// The two entries that go at the end of the program's environment.
pub fn variables(session: &Session) -> [Vec<u8>; 2] {
    let preload = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    // A library from `preload-path` would start a second recorder.
    let is_ours = |path: &[u8]| memchr::memmem::find(path, LIBRARY_PREFIX.as_bytes()).is_some();
    let others = preload.as_bytes().split(|byte| b" :".contains(byte)).filter(|it| !is_ours(it));
    let preload = others.collect::<Vec<_>>().join(&b':');
    let library: Vec<_> = session.library_path.bytes().collect();
    let arena: Vec<_> = session.arena_path.bytes().collect();
    [[PRELOAD_VARIABLE, &preload, b":", &library].concat(), [SESSION_VARIABLE, &arena].concat()]
}
