//! The kernel's `perf_event_open`, and the ring that it writes records to.

#![allow(unsafe_code)]

use memmap2::{MmapOptions, MmapRaw};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

const PAGE: usize = 4096;

/// The start of the kernel's `perf_event_attr`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    wakeup: [u32; 2],
    unused: [u64; 3],
    user_registers: u64,
    user_stack: u32,
    clock: i32,
}

pub struct Settings {
    pub period_ns: u64,
    pub stack_len: u32,
    pub has_kernel: bool,
    /// Whether counting waits for the process's next `exec`.
    pub from_exec: bool,
}

impl Attributes {
    /// A timer of each thread's CPU time, whose samples have the thread, the time, the general registers and the stack.
    pub fn new(settings: &Settings) -> Self {
        let bits = |all: &[u32]| all.iter().fold(0, |sum, bit| sum | 1 << bit);
        // inherit, exclude_hv, mmap, comm, task, watermark, sample_id_all, mmap2, comm_exec, use_clockid
        let mut flags = bits(&[1, 6, 8, 9, 13, 14, 18, 23, 24, 25]);
        flags |= if settings.has_kernel { 0 } else { bits(&[5]) };
        flags |= if settings.from_exec { bits(&[0, 12]) } else { 0 };
        Self {
            kind: 1,
            size: size_of::<Self>() as u32,
            config: 1,
            period: settings.period_ns,
            sample_type: bits(&[1, 2, 12, 13]),
            flags,
            // The reader looks by itself, since waking it would cost the program.
            wakeup: [u32::MAX, 0],
            user_registers: 0xff_01ff,
            user_stack: settings.stack_len,
            clock: libc::CLOCK_MONOTONIC,
            ..Self::default()
        }
    }
}

/// The timer of one thread, and of all that it starts, on one processor.
pub struct Timer(File);

impl Timer {
    pub fn open(attributes: &Attributes, tid: u32, processor: usize) -> io::Result<Self> {
        const CLOSE_ON_EXEC: u64 = 8;
        // SAFETY: the kernel reads `size` bytes of the attributes, and gives a new descriptor.
        unsafe {
            match libc::syscall(
                libc::SYS_perf_event_open,
                attributes,
                tid,
                processor,
                -1,
                CLOSE_ON_EXEC,
            ) {
                -1 => Err(io::Error::last_os_error()),
                fd => Ok(Self(File::from_raw_fd(fd as i32))),
            }
        }
    }

    pub fn write_to(&self, ring: &Ring) -> io::Result<()> {
        const SET_OUTPUT: u64 = 0x2405;
        // SAFETY: this request takes a descriptor, and touches no memory.
        let result = unsafe { libc::ioctl(self.0.as_raw_fd(), SET_OUTPUT, ring.owner.as_raw_fd()) };
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    pub fn cpu_ns(&self) -> u64 {
        let mut bytes = [0; 8];
        (&self.0).read_exact(&mut bytes).map_or(0, |()| u64::from_le_bytes(bytes))
    }
}

pub struct Ring {
    owner: File,
    map: MmapRaw,
}

impl Ring {
    /// `len` is a power of two.
    pub fn new(timer: &Timer, len: usize) -> io::Result<Self> {
        Ok(Self {
            map: MmapOptions::new().len(PAGE + len).map_raw(&timer.0)?,
            owner: timer.0.try_clone()?,
        })
    }

    /// Gives each new record's kind, flags and body to `take`.
    pub fn drain(&mut self, mut take: impl FnMut(u32, u16, &[u8])) {
        let (base, len) = (self.map.as_mut_ptr(), self.map.len() - PAGE);
        // SAFETY: the first page has the two counts at these offsets, and the kernel too uses them atomically.
        let [head, tail] =
            [1024, 1032].map(|at| unsafe { AtomicU64::from_ptr(base.add(at).cast()) });
        let (end, mut next, mut joined) = (head.load(Acquire), tail.load(Acquire), Vec::new());
        // SAFETY: the kernel does not write between the tail and the head, and no part runs past the ring.
        let part = |start: usize, count: usize| unsafe {
            std::slice::from_raw_parts(base.add(PAGE + start), count.min(len - start))
        };
        while next < end {
            let start = next as usize % len;
            let &[a, b, c, d, e, f, g, h] = part(start, 8) else { break };
            let size = usize::from(u16::from_le_bytes([g, h])).max(8);
            let mut record = part(start, size);
            if record.len() < size {
                joined.clear();
                joined.extend_from_slice(record);
                joined.extend_from_slice(part(0, size - record.len()));
                record = &joined;
            }
            take(u32::from_le_bytes([a, b, c, d]), u16::from_le_bytes([e, f]), &record[8..]);
            next += size as u64;
            tail.store(next, Release);
        }
    }
}
