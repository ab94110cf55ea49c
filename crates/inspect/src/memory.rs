//! Reading another process's memory.

use crate::pages::{PageMap, Pages};
use costscope_retain::Memory;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use std::fs::File;
use std::io::{self, IoSliceMut};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// For memory whose reading is never given up.
pub static NEVER: AtomicBool = AtomicBool::new(false);

pub struct ProcessMemory<'a> {
    pub(crate) pid: u32,
    file: File,
    /// `process_vm_readv` copies once where the file copies twice, but containers may forbid it.
    is_direct: bool,
    pub(crate) page_map: Option<PageMap>,
    /// Once this flag is set, nothing can be read, which ends any walk soon.
    abandoned: &'a AtomicBool,
}

fn read_directly(pid: u32, address: u64, bytes: &mut [u8]) -> io::Result<usize> {
    let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
    Ok(process_vm_readv(Pid::from_raw(pid as i32), &mut [IoSliceMut::new(bytes)], &remote)?)
}

impl<'a> ProcessMemory<'a> {
    pub fn open(pid: u32, abandoned: &'a AtomicBool) -> io::Result<Self> {
        let refusal = read_directly(pid, 0, &mut [0]).err().and_then(|error| error.raw_os_error());
        Ok(Self {
            pid,
            file: File::open(format!("/proc/{pid}/mem"))?,
            is_direct: refusal == Some(libc::EFAULT),
            page_map: PageMap::open(pid),
            abandoned,
        })
    }
}

impl ProcessMemory<'_> {
    /// Whether the process still runs the program that it did at `open`, given an address in that.
    pub fn has_lasted(&self, address: u64) -> bool {
        self.file.read_at(&mut [0], address).is_ok_and(|len| len == 1)
    }
}

impl Memory for ProcessMemory<'_> {
    fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        match self.is_direct {
            _ if self.abandoned.load(Relaxed) => Ok(0),
            // Only the file can read what the program has closed to itself.
            true => read_directly(self.pid, address, bytes)
                .or_else(|_| self.file.read_at(bytes, address)),
            false => self.file.read_at(bytes, address),
        }
        .unwrap_or(0)
    }

    fn touched(&self, range: Range<u64>) -> Vec<Range<u64>> {
        if self.abandoned.load(Relaxed) {
            return Vec::new();
        }
        let found = self.page_map.as_ref().and_then(|map| {
            map.scan(range.clone(), Pages::Touched)
                .or_else(|| map.read(range.clone(), Pages::Touched))
        });
        found.unwrap_or_else(|| vec![range])
    }
}
