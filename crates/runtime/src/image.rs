//! A loaded module's segments, from the program headers in its memory.

#![allow(unsafe_code)]

use crate::sys;
use crate::unwind::cfi::{self, Reader, Row};
use core::ops::Range;
use costscope_wire::PAGE;

#[repr(C)]
struct ProgramHeader {
    kind: u32,
    access: u32,
    file_offset: usize,
    address: usize,
    physical_address: usize,
    file_len: usize,
    len: usize,
    alignment: usize,
}

const LOAD: u32 = 1;
const UNWIND_TABLE: u32 = 0x6474_e550;
const READ_ONLY_AFTER_RELOCATION: u32 = 0x6474_e552;
const EXECUTABLE: u32 = 1;
const WRITABLE: u32 = 2;
const READABLE: u32 = 4;

/// Use it only while the module's code is running, which keeps the module loaded.
#[derive(Clone, Copy, Default)]
pub struct Image {
    headers: &'static [ProgramHeader],
    bias: usize,
}

impl Image {
    /// The image whose lowest segment starts at `start`. It is empty if that has no ELF header.
    ///
    /// # Safety
    /// `start` must be in a readable page.
    pub unsafe fn at(start: usize, bias: usize) -> Self {
        // SAFETY: the caller's promise.
        let page = unsafe { &*((start / PAGE * PAGE) as *const [u64; PAGE / 8]) };
        let (offset, count) = (page[4] as usize, usize::from(page[7] as u16));
        let fits =
            offset % 8 == 0 && offset.saturating_add(count * size_of::<ProgramHeader>()) <= PAGE;
        if page[0] as u32 != u32::from_le_bytes(*b"\x7fELF") || !fits {
            return Self::default();
        }
        // SAFETY: the headers are aligned and lie in the page, and any bytes are valid for them.
        let headers =
            unsafe { core::slice::from_raw_parts(page.as_ptr().add(offset / 8).cast(), count) };
        Self { headers, bias }
    }

    fn ranges(self, kind: u32, access: u32) -> impl Iterator<Item = Range<usize>> {
        let fitting =
            self.headers.iter().filter(move |it| it.kind == kind && it.access & access == access);
        fitting.map(move |it| {
            let start = self.bias.wrapping_add(it.address);
            start..start.wrapping_add(it.len)
        })
    }

    /// The `N` bytes at `address`, if a segment with this `access` holds them all.
    fn read<const N: usize>(self, address: usize, access: u32) -> Option<[u8; N]> {
        self.ranges(LOAD, access).find(|it| it.contains(&address) && it.end - address >= N)?;
        // SAFETY: the bytes lie in a readable segment.
        Some(unsafe { (address as *const [u8; N]).read_volatile() })
    }

    pub fn code<const N: usize>(self, address: usize) -> Option<[u8; N]> {
        self.read(address, READABLE | EXECUTABLE)
    }

    pub fn pointer(self, address: usize) -> Option<usize> {
        self.read(address, READABLE).map(usize::from_le_bytes)
    }

    pub fn bias(self) -> usize {
        self.bias
    }

    /// The access that the loader gives the segment with this address, as `mprotect` takes it.
    pub fn access_at(self, address: usize) -> Option<usize> {
        let has = |access| self.ranges(LOAD, access).any(|range| range.contains(&address));
        let kinds = [(READABLE, sys::READ), (WRITABLE, sys::WRITE), (EXECUTABLE, sys::EXECUTE)];
        has(0).then(|| kinds.into_iter().filter(|it| has(it.0)).map(|it| it.1).sum())
    }

    pub fn is_constant(self, address: usize) -> bool {
        self.ranges(READ_ONLY_AFTER_RELOCATION, 0).any(|range| range.contains(&address))
    }

    pub fn has_code_in(self, range: &Range<usize>) -> bool {
        self.ranges(LOAD, EXECUTABLE).any(|code| code.start < range.end && range.start < code.end)
    }

    /// The segment that has the unwind tables, and the address of their header.
    fn unwind_tables(self) -> Option<(Reader<'static>, usize)> {
        let header = self.ranges(UNWIND_TABLE, 0).next()?.start;
        let segment = self.ranges(LOAD, READABLE).find(|range| range.contains(&header))?;
        // SAFETY: the segment is readable, and the unwind tables in it do not change.
        let bytes =
            unsafe { core::slice::from_raw_parts(segment.start as *const u8, segment.len()) };
        Some((Reader { bytes, address: segment.start }, header))
    }

    pub fn unwind_row(self, pc: usize) -> Option<Row> {
        self.unwind_tables().and_then(|(segment, header)| cfi::row(segment, header, pc))
    }

    /// The addresses of the FDE for `pc`, and of the code that it covers.
    pub fn fde(self, pc: usize) -> Option<(usize, usize)> {
        let (segment, header) = self.unwind_tables()?;
        cfi::description(segment, header, pc).map(|it| (it.address, it.start))
    }
}
