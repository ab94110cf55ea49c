//! Brings the runtime through an `exec` in namespaces from which the recorder's paths cannot be opened.
//!
//! The recorder sends its two descriptors, which the next image closes as it starts.

use crate::process::Process;
use crate::sys;
use costscope_wire::{BlockKind, HANDED_OVER};

/// The descriptors of the runtime and of the arena. Dropping this closes them.
pub struct Descriptors(pub [u32; 2]);

impl Descriptors {
    /// `pid` is the caller's, as the recorder knows it.
    pub fn ask_for(process: &Process, pid: u32) -> Option<Self> {
        let ends = Self(sys::sockets::pair()?);
        let [ours, theirs] = ends.0;
        process.arena.ask(BlockKind::HandoverRequest, pid, &[], theirs as usize)?;
        sys::sockets::receive_descriptors(ours).map(Self)
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        self.0.into_iter().for_each(sys::close);
    }
}

/// Closes the descriptor that a path names, if it was handed over.
pub fn close(path: &[u8]) {
    let digits = path.strip_prefix(HANDED_OVER.as_bytes()).map(core::str::from_utf8);
    digits.and_then(|it| it.ok()?.parse().ok()).into_iter().for_each(sys::close);
}
