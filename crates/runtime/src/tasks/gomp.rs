//! gcc's OpenMP runtime, which has no interface for tools, and is followed through its entry points.
//!
//! Each gives the events that LLVM's runtime would. A region or task is started with a function of
//! ours, and with a [`Parcel`] around its data.

#![allow(unsafe_code)]

use super::Probe;
use super::openmp::site;
use super::watched::Verdict;
use crate::arch::{WatchedCall, local};
use crate::modules;
use core::mem::MaybeUninit;
use costscope_wire::{TaskEventKind, Watched};

/// As many as any entry point takes.
type Arguments = [usize; 11];

/// What the OpenMP runtime gets in place of a region's or task's data.
#[repr(C, align(64))]
#[derive(Clone, Copy)]
struct Parcel {
    /// The data's first words, which the OpenMP runtime itself reads and writes.
    head: [usize; 3],
    /// How many of those it writes for a task.
    written: u16,
    is_loop: bool,
    key: u32,
    function: extern "C" fn(usize),
    /// The program's own data, which a task's copy is made from.
    data: usize,
    /// A task's function that makes its copy, or 0; a region's that gives its team's size.
    helper: usize,
    /// The size of a task's data, and how far its copy lies after the parcel's start.
    len: u32,
    offset: u32,
}

const _: () = assert!(size_of::<Parcel>() == 64);

/// Runs `work` with the thread marked as inside the OpenMP runtime, or not.
fn with_mark<T>(is_inside: bool, work: impl FnOnce() -> T) -> T {
    let mark = local().thread.get().map(|thread| &thread.is_in_gomp);
    let before = mark.map(|mark| mark.replace(is_inside));
    let result = work();
    mark.zip(before).inspect(|(mark, before)| mark.set(*before));
    result
}

/// Whether the OpenMP runtime itself is running, so that its calls are not the program's.
pub fn is_inside() -> bool {
    local().thread.get().is_some_and(|thread| thread.is_in_gomp.get())
}

/// One call of an entry point.
struct Entry {
    function: usize,
    arguments: Arguments,
    site: u32,
}

impl Entry {
    fn forward(&self) -> usize {
        type Function = extern "C" fn(
            usize,
            usize,
            usize,
            usize,
            usize,
            usize,
            usize,
            usize,
            usize,
            usize,
            usize,
        ) -> usize;
        // SAFETY: the entry point takes at most these arguments, all in whole words.
        let function = unsafe { core::mem::transmute::<usize, Function>(self.function) };
        let [a, b, c, d, e, f, g, h, i, j, k] = self.arguments;
        with_mark(true, || function(a, b, c, d, e, f, g, h, i, j, k))
    }

    fn tell(&self, kind: TaskEventKind, words: [u64; 3]) {
        Probe::after_work().inspect(|probe| probe.tell(kind, self.site, words));
    }

    /// Makes the call, whose time is no work, and gives the probe that follows it.
    fn wait(&self) -> (usize, Option<Probe>) {
        Probe::after_work().inspect(|probe| probe.thread.stopwatch.is_waiting.set(true));
        (self.forward(), Probe::after_waiting())
    }

    fn wait_at(&self, kind: TaskEventKind) -> usize {
        self.tell(kind, [0; 3]);
        let (result, probe) = self.wait();
        probe.inspect(|probe| probe.tell(TaskEventKind::WaitEnd, self.site, [0; 3]));
        result
    }

    fn lock(&self, lock: usize, has_it: impl Fn(usize) -> bool) -> usize {
        let (result, probe) = self.wait();
        if let Some(probe) = probe.filter(|_| has_it(result)) {
            probe.tell(TaskEventKind::Locked, self.site, [lock as u64, 0, 0]);
        }
        result
    }

    fn unlock(&self, lock: usize) -> usize {
        self.tell(TaskEventKind::Unlocking, [lock as u64, 0, 0]);
        self.forward()
    }

    /// `mask` has the bits of the result that say whether there is a chunk.
    fn next_chunk(&self, mask: usize) -> usize {
        self.tell(TaskEventKind::ChunkEnd, [0; 3]);
        let (result, probe) = self.wait();
        if let Some(probe) = probe.filter(|_| result & mask != 0) {
            probe.tell(TaskEventKind::ChunkStart, self.site, [0; 3]);
        }
        result
    }

    /// A parcel for the function and data that are the first two arguments.
    fn parcel(&self, key: u32, head_len: usize) -> Parcel {
        let [function, data, ..] = self.arguments;
        // SAFETY: the caller knows that the data has this many words, and the function takes it.
        let (head, function) = unsafe {
            let word = |index| (data as *const usize).add(index).read_unaligned();
            let head = core::array::from_fn(|index| if index < head_len { word(index) } else { 0 });
            (head, core::mem::transmute::<usize, extern "C" fn(usize)>(function))
        };
        Parcel {
            head,
            written: 0,
            is_loop: false,
            key,
            function,
            data,
            helper: 0,
            len: 0,
            offset: 0,
        }
    }

    fn region(mut self, head_len: usize) -> Option<usize> {
        let helper = modules::around_stub(self.function)?.team_size_getter()?;
        let key = Probe::after_work()?.new_key();
        let parcel = Parcel { helper, ..self.parcel(key as u32, head_len) };
        self.arguments[..2]
            .copy_from_slice(&[run_member as *const () as usize, &raw const parcel as usize]);
        self.tell(TaskEventKind::TeamStart, [key, 0, 0]);
        let result = self.forward();
        self.tell(TaskEventKind::TeamEnd, [key, 0, 0]);
        Some(result)
    }

    fn task(self) -> Option<usize> {
        const DEPENDS: usize = 1 << 3;
        const DETACHES: usize = 1 << 13;
        let [_, data, _, _, _, may_wait, flags, dependences, ..] = self.arguments;
        let key = Probe::after_work()?.new_key();
        self.tell(TaskEventKind::OpenTask, [key, (may_wait as u8 == 0).into(), 0]);
        if flags & DEPENDS != 0 {
            self.depend(key, dependences);
        }
        let written = u16::from(flags & DETACHES != 0 && data != 0);
        let parcel = Parcel { written, ..self.parcel(key as u32, written.into()) };
        Some(self.send(parcel))
    }

    /// A wait for dependences is an empty task that its parent waits for.
    fn wait_for_dependences(self) -> Option<usize> {
        let key = Probe::after_work()?.new_key();
        self.tell(TaskEventKind::OpenTask, [key, 1, 0]);
        self.depend(key, self.arguments[0]);
        let (result, probe) = self.wait();
        probe?.tell(TaskEventKind::Switch, self.site, [key, 0, 1]);
        Some(result)
    }

    fn task_loop(self) -> Option<usize> {
        const NO_GROUP: usize = 1 << 11;
        const REDUCES: usize = 1 << 12;
        let (flags, key) = (self.arguments[5], Probe::after_work()?.new_key());
        let head = self.parcel(key as u32, if flags & REDUCES == 0 { 2 } else { 3 });
        let (site, has_group) = (self.site, flags & NO_GROUP == 0);
        let of_group =
            |kind| Probe::after_work().filter(|_| has_group).map(|it| it.tell(kind, site, [0; 3]));
        of_group(TaskEventKind::GroupStart);
        self.tell(TaskEventKind::OpenLoop, [key, 0, 0]);
        of_group(TaskEventKind::AtGroupEnd);
        let result = self.send(Parcel { written: 2, is_loop: true, ..head });
        of_group(TaskEventKind::WaitEnd);
        Some(result)
    }

    /// A list has its length, the number that write, and then the addresses, with those first. A
    /// newer form starts with 0, counts three kinds, and ends with objects that hold an address and a kind.
    fn depend(&self, key: u64, list: usize) {
        const ONLY_READS: usize = 1;
        // SAFETY: the compiler has built a list, or an object, with this word.
        let word = |list: usize, index: usize| unsafe { (list as *const usize).add(index).read() };
        let at = |index| word(list, index);
        let (len, writers, plain, first) = match at(0) {
            0 if at(1) == 0 => return,
            0 => (at(1), at(2) + at(3), at(2) + at(3) + at(4), 5),
            len => (len, at(1), len, 2),
        };
        for (index, item) in (0..len).map(|index| (index, at(first + index))) {
            let (address, only_reads) = match index < plain {
                true => (item, index >= writers),
                false => (word(item, 0), word(item, 1) == ONLY_READS),
            };
            self.tell(TaskEventKind::Depends, [address as u64, only_reads.into(), key]);
        }
    }

    /// Makes a call that creates tasks. Plain data is packed here: with a function to copy it, the
    /// OpenMP runtime would treat cancellation differently, and use more stack.
    fn send(mut self, parcel: Parcel) -> usize {
        const SMALL: usize = 3;
        const LARGE: usize = 64;
        let [_, _, helper, len, alignment, ..] = self.arguments;
        let offset = alignment.max(size_of::<Parcel>());
        let parcel = Parcel { helper, len: len as u32, offset: offset as u32, ..parcel };
        self.arguments[0] = run_task as *const () as usize;
        self.arguments[3..5].copy_from_slice(&[offset + len, offset]);
        match (helper == 0 && offset == size_of::<Parcel>()).then(|| len.div_ceil(offset)) {
            Some(..SMALL) => self.send_packed::<SMALL>(&parcel),
            Some(..LARGE) => self.send_packed::<LARGE>(&parcel),
            _ => {
                self.arguments[1..3]
                    .copy_from_slice(&[&raw const parcel as usize, pack as *const () as usize]);
                self.forward()
            }
        }
    }

    #[inline(never)]
    fn send_packed<const PARCELS: usize>(mut self, parcel: &Parcel) -> usize {
        let mut packed = [const { MaybeUninit::<Parcel>::uninit() }; PARCELS];
        pack(packed.as_mut_ptr().cast(), parcel);
        self.arguments[1] = packed.as_mut_ptr() as usize;
        self.forward()
    }
}

/// Makes a task's copy of a parcel, followed by that of its data.
extern "C" fn pack(copy: *mut Parcel, parcel: *const Parcel) {
    // SAFETY: there is room for both, as `send` has asked for, and `helper` is the program's.
    unsafe {
        copy.write(parcel.read());
        let Parcel { data, helper, len, offset, .. } = *copy;
        let to = copy.cast::<u8>().add(offset as usize);
        if helper != 0 {
            (*copy).write_head(data);
            core::mem::transmute::<usize, extern "C" fn(*mut u8, usize)>(helper)(to, data);
        } else if len > 0 {
            to.copy_from_nonoverlapping(data as *const u8, len as usize);
        }
    }
}

impl Parcel {
    /// # Safety
    /// `data` must be the task's, or a copy.
    unsafe fn write_head(&self, data: usize) {
        for (index, &word) in self.head.iter().enumerate().take(self.written.into()) {
            // SAFETY: the OpenMP runtime would have written the word there itself.
            unsafe { (data as *mut usize).add(index).write_unaligned(word) };
        }
    }
}

fn tell(kind: TaskEventKind, words: [u64; 3]) {
    Probe::after_work().inspect(|probe| probe.tell(kind, 0, words));
}

extern "C" fn run_member(parcel: &Parcel) {
    // SAFETY: the helper is `omp_get_num_threads`.
    let size = unsafe { core::mem::transmute::<usize, extern "C" fn() -> u32>(parcel.helper)() };
    let key = Probe::after_waiting().map_or(0, |probe| probe.new_key());
    tell(TaskEventKind::MemberStart, [key, parcel.key.into(), size.into()]);
    with_mark(false, || (parcel.function)(parcel.data));
    // The barrier comes once this has returned, and the thread may run tasks in it.
    tell(if size > 1 { TaskEventKind::AtBarrier } else { TaskEventKind::ChunkEnd }, [0; 3]);
    tell(TaskEventKind::MemberEnd, [key, 0, 0]);
}

extern "C" fn run_task(packed: *mut Parcel) {
    // SAFETY: `pack` has made the parcel.
    let parcel = unsafe { packed.read() };
    let (data, mut key) = (packed as usize + parcel.offset as usize, parcel.key.into());
    // SAFETY: `pack` has made the copy there.
    unsafe { parcel.write_head(data) };
    if let Some(probe) = Probe::after_waiting() {
        if parcel.is_loop {
            key = probe.new_key();
            probe.tell(TaskEventKind::LoopTask, 0, [key, parcel.key.into(), 0]);
        }
        probe.tell(TaskEventKind::Switch, 0, [0, key, 0]);
    }
    with_mark(false, || (parcel.function)(data));
    tell(TaskEventKind::Switch, [key, 0, 1]);
}

/// Makes a call of an entry point itself, and tells of it.
pub fn before(kind: Watched, call: &mut WatchedCall) -> Option<Verdict> {
    /// Stands for the address of a lock that has no name.
    const CRITICAL: usize = 1;
    const ATOMIC: usize = 2;
    local().thread.get().filter(|thread| !thread.is_in_gomp.get())?;
    let site = Probe::after_work().map(|_probe| site(call.caller().return_address))?;
    let entry = Entry { function: call.result, arguments: call.all_arguments(), site };
    let first = call.arguments[0];
    call.result = match kind {
        Watched::GompRegion => entry.region(0)?,
        Watched::GompReducingRegion => entry.region(1)?,
        Watched::GompTask => entry.task()?,
        Watched::GompTaskLoop => entry.task_loop()?,
        Watched::GompDependences => entry.wait_for_dependences().unwrap_or(0),
        Watched::GompBarrier => entry.wait_at(TaskEventKind::AtBarrier),
        Watched::GompTaskWait => entry.wait_at(TaskEventKind::AtTaskWait),
        Watched::GompGroupEnd => entry.wait_at(TaskEventKind::AtGroupEnd),
        Watched::GompGroupStart => {
            entry.tell(TaskEventKind::GroupStart, [0; 3]);
            entry.forward()
        }
        Watched::GompChunk => entry.next_chunk(u8::MAX.into()),
        Watched::GompSection => entry.next_chunk(u32::MAX as usize),
        Watched::GompLock => entry.lock(first, |_| true),
        Watched::GompTryLock => entry.lock(first, |result| result as u32 != 0),
        Watched::GompCritical => entry.lock(CRITICAL, |_| true),
        Watched::GompAtomic => entry.lock(ATOMIC, |_| true),
        Watched::GompUnlock => entry.unlock(first),
        Watched::GompCriticalEnd => entry.unlock(CRITICAL),
        Watched::GompAtomicEnd => entry.unlock(ATOMIC),
        _ => entry.wait().0,
    };
    Some(Verdict::Answer)
}
