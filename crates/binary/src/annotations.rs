//! What a file shows of the `costscope` crate and header.

use crate::Elf;
use costscope_wire::SOCKET_MAGIC;
use object::{Object, ObjectSection, SectionKind};

/// A word that the runtime is to fill in, for the file's annotations to call it.
pub struct Socket {
    pub address: u64,
    /// Of the interface that they were built for.
    pub version: u64,
}

impl Elf<'_> {
    /// Each object file and each version of the crate may add one.
    pub fn sockets(&self) -> Vec<Socket> {
        let section = self.file.section_by_name("costscope_sockets");
        let Some(section) = section.filter(|it| it.kind() == SectionKind::Data) else {
            return Vec::new();
        };
        let words = section.data().unwrap_or_default().as_chunks().0;
        let found = words.windows(3).zip((section.address()..).step_by(size_of::<u64>()));
        found
            .filter(|(words, _)| u64::from_le_bytes(words[0]) == SOCKET_MAGIC)
            .map(|(words, address)| Socket { address, version: u64::from_le_bytes(words[1]) })
            .collect()
    }

    /// Whether the crate's wrapper reports what the global allocator does.
    pub(crate) fn wraps_allocator(&self) -> bool {
        self.file.section_by_name("costscope_allocator").is_some()
    }
}
