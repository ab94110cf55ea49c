//! Files as byte slices.

#![allow(unsafe_code)]

use memmap2::Mmap;
use std::fs::File;
use std::io;

pub fn map(file: &File) -> io::Result<Mmap> {
    // SAFETY: linkers replace their output rather than rewrite it, and callers that come back to a
    // mapping later check first that the file is unchanged.
    unsafe { Mmap::map(file) }
}
