//! Reading another process's memory.

use costscope_retain::Memory;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use std::fs::File;
use std::io::{self, IoSliceMut};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub struct ProcessMemory<'a> {
    pub(crate) pid: u32,
    file: File,
    /// `process_vm_readv` copies once where the file copies twice, but containers may forbid it.
    is_direct: bool,
    page_map: Option<File>,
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
            page_map: File::open(format!("/proc/{pid}/pagemap")).ok(),
            abandoned,
        })
    }
}

impl Memory for ProcessMemory<'_> {
    fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        match self.is_direct {
            _ if self.abandoned.load(Relaxed) => Ok(0),
            true => read_directly(self.pid, address, bytes),
            false => self.file.read_at(bytes, address),
        }
        .unwrap_or(0)
    }

    fn touched(&self, range: Range<u64>) -> Vec<Range<u64>> {
        const PRESENT_OR_SWAPPED: u64 = 3 << 62;
        const PAGES_AT_ONCE: u64 = 1 << 14;
        let Some(page_map) = &self.page_map else { return vec![range] };
        let (page, mut parts) = (rustix::param::page_size() as u64, Vec::<Range<u64>>::new());
        let pages = range.start / page..range.end.min(1 << 47).div_ceil(page);
        for first in pages.clone().step_by(PAGES_AT_ONCE as usize) {
            let mut entries = vec![0; 8 * PAGES_AT_ONCE.min(pages.end - first) as usize];
            if page_map.read_exact_at(&mut entries, 8 * first).is_err() {
                entries.fill(if self.abandoned.load(Relaxed) { 0 } else { u8::MAX });
            }
            for (&entry, number) in entries.as_chunks().0.iter().zip(first..) {
                let part = range.start.max(number * page)..range.end.min((number + 1) * page);
                match parts.last_mut() {
                    _ if u64::from_le_bytes(entry) & PRESENT_OR_SWAPPED == 0 => {}
                    Some(last) if last.end == part.start => last.end = part.end,
                    _ => parts.push(part),
                }
            }
        }
        parts
    }
}
