//! The recorder's side of the shared memory, and the runtime library that goes with it.
//!
//! Both are memory files, which the program reaches through this process's `/proc/PID/fd`. That is
//! private to the user, needs no disk, and leaves nothing behind. The program can scribble on the
//! arena, so every offset read from it is checked, and no setting is read back.

#![allow(unsafe_code)]

use super::clock::monotonic_ns;
use costscope_wire::{BlockKind, Link, List, PAGE, Plain, SESSION_MAGIC, Session, Text};
use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags};
use rustix::process::{Resource, getrlimit};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

pub const ARENA_NAME: &str = "costscope-arena";

/// Offsets are never reused, and only pages in use take memory.
const MAX_ARENA_LEN: u64 = 1 << 43;

/// Where a block lies in the arena. The runtime writes 0 for none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ArenaOffset(pub u64);

impl ArenaOffset {
    /// Reads an offset that the runtime has stored, and so sees what it wrote to the block before.
    pub fn load(word: &AtomicU64) -> Self {
        Self(word.load(Acquire))
    }

    pub fn some(self) -> Option<Self> {
        (self.0 != 0).then_some(self)
    }
}

impl std::ops::Add<usize> for ArenaOffset {
    type Output = Self;

    fn add(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }
}

pub struct Arena {
    file: File,
    library: File,
    /// The mapping is never undone: the kernel must find the recorder's lock in it when this process ends.
    map: &'static MmapRaw,
    pub settings: Settings,
    is_closed: AtomicBool,
    has_met_damage: AtomicBool,
    freed: AtomicU64,
}

/// What the session was given before the program could write to it.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Settings {
    /// When the recording began, by `CLOCK_MONOTONIC`.
    pub start_ns: u64,
    pub tick_ns: u64,
    pub begins_paused: bool,
    /// The cores that the program is told of, or 0 if it is told the truth.
    pub cores: u32,
    /// The settings that only the runtime goes by.
    others: [u64; 5],
}

impl Settings {
    fn of(session: &Session) -> Self {
        Self {
            start_ns: session.start_ns.load(Relaxed),
            tick_ns: session.tick_ns.load(Relaxed),
            begins_paused: session.begins_paused.load(Relaxed) != 0,
            cores: session.tasking.cores.load(Relaxed),
            others: [
                session.magic.load(Relaxed),
                session.arena_len.load(Relaxed),
                session.timer_ns.load(Relaxed),
                session.heap_mode.load(Relaxed).into(),
                session.recorder_is_alive().into(),
            ],
        }
    }
}

fn memory_file(name: &str) -> io::Result<(File, String)> {
    let file = File::from(rustix::fs::memfd_create(
        name,
        MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
    )?);
    let path =
        format!("/proc/{}/fd/{}", std::fs::read_link("/proc/self")?.display(), file.as_raw_fd());
    Ok((file, path))
}

pub fn text_of<const N: usize>(text: &Text<N>) -> String {
    String::from_utf8_lossy(&text.bytes().collect::<Vec<_>>()).into_owned()
}

impl Arena {
    /// `runtime` is the library's bytes, and `configure` gives the session its settings. The calling
    /// thread must live for as long as the recording.
    pub(super) fn new(
        runtime: &[u8],
        file: Option<File>,
        configure: impl FnOnce(&Session) -> io::Result<()>,
    ) -> io::Result<Self> {
        let (mut library, library_path) = memory_file("costscope-runtime")?;
        library.write_all(runtime)?;
        rustix::fs::fcntl_add_seals(
            &library,
            SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW,
        )?;

        let limit = |resource| getrlimit(resource).current.unwrap_or(u64::MAX);
        let len = MAX_ARENA_LEN.min(limit(Resource::Fsize)).min(limit(Resource::As) / 4)
            / PAGE as u64
            * PAGE as u64;
        if len < 2 * size_of::<Session>() as u64 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let (file, arena_path) =
            file.map_or_else(|| memory_file(ARENA_NAME), |it| Ok((it, String::new())))?;
        file.set_len(len)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let map = Box::leak(Box::new(MmapOptions::new().map_raw(&file)?));
        map.advise(memmap2::Advice::DontDump)?;
        // The recorder's threads need room too, and it is better to lack that before the program starts.
        drop(MmapOptions::new().len(24 << 20).map_anon()?);

        let library_inode = library.metadata()?.ino();
        let (settings, is_closed, has_met_damage, freed) = Default::default();
        let arena = Self { file, library, map, settings, is_closed, has_met_damage, freed };
        let session = arena.session();
        session.magic.store(SESSION_MAGIC, Relaxed);
        session.recorder_pid.store(std::process::id(), Relaxed);
        let namespace = std::fs::metadata("/proc/self/ns/pid").map_or(0, |it| it.ino());
        session.pid_namespace.store(namespace, Relaxed);
        session.arena_len.store(len, Relaxed);
        session.take(size_of::<Session>());
        session.start_ns.store(monotonic_ns(), Relaxed);
        session.arena_path.set(arena_path.bytes());
        session.library_path.set(library_path.bytes());
        session.library_inode.store(library_inode, Relaxed);
        configure(session)?;
        arena.hold_lock();
        Ok(Self { settings: Settings::of(session), ..arena })
    }

    /// Takes the runtime from the file that a program has loaded already. Its children must get
    /// the same file, which the loader then takes once.
    pub fn adopt_library(&self, path: &Path) -> io::Result<()> {
        let (path, session) = (path.canonicalize()?, self.session());
        session.library_path.set(path.as_os_str().as_bytes().iter().copied());
        session.library_inode.store(path.metadata()?.ino(), Relaxed);
        session.tracing.has_begun.store(0, Relaxed);
        Ok(())
    }

    pub fn inode(&self) -> u64 {
        self.file.metadata().map_or(0, |it| it.ino())
    }

    /// The files of the runtime and of the arena.
    pub fn files(&self) -> [&File; 2] {
        [&self.library, &self.file]
    }

    fn hold_lock(&self) {
        let lock = self.session().recorder_lock.as_ptr().cast::<libc::pthread_mutex_t>().cast_mut();
        let mut attributes = std::mem::MaybeUninit::uninit();
        // SAFETY: the field is aligned, large enough, made of atomics, and mapped for good.
        unsafe {
            libc::pthread_mutexattr_init(attributes.as_mut_ptr());
            libc::pthread_mutexattr_setpshared(
                attributes.as_mut_ptr(),
                libc::PTHREAD_PROCESS_SHARED,
            );
            libc::pthread_mutexattr_setrobust(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(lock, attributes.as_ptr());
            libc::pthread_mutex_lock(lock);
        }
    }

    /// Tells the runtime that no more answers will come, as this process's death would.
    pub fn close(&self) {
        self.is_closed.store(true, Release);
        self.session().recorder_lock[0].store(0, Relaxed);
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Acquire)
    }

    /// Gives `is_sound` back, and remembers the damage if that is false.
    pub fn check(&self, is_sound: bool) -> bool {
        if !is_sound {
            self.has_met_damage.store(true, Relaxed);
        }
        is_sound
    }

    /// Whether one thread can have taken this many nanoseconds, or steps that take no less, by now.
    pub fn check_amount(&self, amount: u64) -> bool {
        /// Clocks of CPU time can jump, on a virtual machine.
        const SLACK_NS: u64 = 60_000_000_000;
        self.check(amount <= SLACK_NS || amount - SLACK_NS <= 2_000_000 * self.elapsed_ms())
    }

    /// Whether something has been read that the runtime cannot have written.
    pub fn is_damaged(&self) -> bool {
        self.has_met_damage.load(Relaxed)
            || Settings::of(self.session()) != self.settings && !self.is_closed()
    }

    pub fn session(&self) -> &Session {
        // SAFETY: the mapping is longer than a `Session`, for which any bytes are valid.
        unsafe { &*self.map.as_ptr().cast() }
    }

    /// The items of the block at `offset`, if it lies in the used part of the arena.
    pub fn slice<T: Plain>(&self, ArenaOffset(offset): ArenaOffset, len: usize) -> Option<&[T]> {
        let end = offset.saturating_add((len * size_of::<T>()) as u64);
        let used = self.session().next_free.load(Relaxed).min(self.map.len() as u64);
        let is_block = offset >= size_of::<Session>() as u64 && offset.is_multiple_of(PAGE as u64);
        (offset != 0 && self.check(is_block && end <= used))
            // SAFETY: the range is aligned and inside the mapping, and any bytes are a valid `T`.
            .then(|| unsafe {
                std::slice::from_raw_parts(self.map.as_ptr().add(offset as usize).cast(), len)
            })
    }

    pub fn get<T: Plain>(&self, offset: ArenaOffset) -> Option<&T> {
        self.slice(offset, 1)?.first()
    }

    /// The offset of `len` new bytes.
    pub fn take(&self, len: usize) -> Option<ArenaOffset> {
        self.session()
            .take(len)
            .map(ArenaOffset)
            .filter(|&offset| self.slice::<u8>(offset, len).is_some())
    }

    /// Empties a list, and gives each block's offset and kind, oldest first.
    pub fn drain(&self, list: &List) -> Vec<(ArenaOffset, BlockKind)> {
        let (mut blocks, mut offset) = (Vec::new(), ArenaOffset(list.take()));
        // Clearing each link on the way means that not even a damaged list can loop.
        while let Some(link) = self.get::<Link>(offset) {
            let kind = BlockKind::from_number(link.kind.load(Relaxed));
            blocks.push((offset, kind.unwrap_or(BlockKind::Unknown)));
            offset = ArenaOffset(link.next.swap(0, Relaxed));
        }
        blocks.reverse();
        blocks
    }

    pub fn write<T: Plain + Copy>(
        &self,
        ArenaOffset(offset): ArenaOffset,
        items: &[T],
    ) -> io::Result<()> {
        self.file.write_all_at(costscope_wire::bytes_of(items), offset)
    }

    /// Gives a block's memory back. No process may use it any more.
    pub fn free(&self, ArenaOffset(offset): ArenaOffset, len: usize) {
        /// This much of the arena takes 1 MiB of page tables.
        const REMAP_EVERY: u64 = 512 << 20;
        if self.freed.fetch_add(len as u64, Relaxed) >= REMAP_EVERY {
            self.freed.store(0, Relaxed);
            self.drop_page_tables();
        }
        let _ = rustix::fs::fallocate(
            &self.file,
            FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
            offset,
            len as u64,
        );
    }

    /// Freeing pages leaves their page tables, which would grow with every thread that a trace has had.
    fn drop_page_tables(&self) {
        let (address, len) = (self.map.as_mut_ptr().cast(), self.map.len());
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_FIXED);
        // SAFETY: in one step, the same bytes of the same file take the mapping's place.
        unsafe { libc::mmap(address, len, access, flags, self.file.as_raw_fd(), 0) };
        let _ = self.map.advise(memmap2::Advice::DontDump);
    }

    pub fn elapsed_ms(&self) -> u64 {
        monotonic_ns().saturating_sub(self.settings.start_ns) / 1_000_000
    }
}
