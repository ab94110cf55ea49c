//! The runtime's own memory, taken straight from the kernel.

#![allow(unsafe_code)]

use crate::sys::{self, Advice};
use core::cell::Cell;
use core::marker::PhantomData;
use core::ops::Range;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
use costscope_wire::PAGE;

/// A type for which all zeros is a valid value.
///
/// # Safety
/// All zero bytes must be a valid value of the type.
pub unsafe trait Zeroed {}
// SAFETY: an integer.
unsafe impl Zeroed for AtomicU32 {}
// SAFETY: an integer.
unsafe impl Zeroed for AtomicUsize {}
// SAFETY: an integer.
unsafe impl Zeroed for AtomicU64 {}
// SAFETY: integers.
unsafe impl Zeroed for costscope_wire::table::narrow::Leaf {}
// SAFETY: integers.
unsafe impl Zeroed for costscope_wire::table::LeafRef {}
// SAFETY: integers.
unsafe impl Zeroed for costscope_wire::Mapping {}
// SAFETY: zeros are valid for each item.
unsafe impl<T: Zeroed, const N: usize> Zeroed for [T; N] {}
// SAFETY: zero is `None`.
unsafe impl<T> Zeroed for AtomicRef<T> {}
// SAFETY: zero is `None`.
unsafe impl<T> Zeroed for Cell<Option<&T>> {}

/// A reference that threads and signal handlers may replace at any time.
#[repr(transparent)]
pub struct AtomicRef<T: 'static>(AtomicPtr<T>, PhantomData<fn() -> &'static T>);

impl<T> AtomicRef<T> {
    pub const fn none() -> Self {
        Self(AtomicPtr::new(core::ptr::null_mut()), PhantomData)
    }

    fn pointer(value: Option<&'static T>) -> *mut T {
        value.map_or(core::ptr::null_mut(), |value| core::ptr::from_ref(value).cast_mut())
    }

    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: only null and `&'static T` are ever stored.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    pub fn set(&self, value: Option<&'static T>) {
        self.0.store(Self::pointer(value), Release);
    }

    pub fn take(&self) -> Option<&'static T> {
        // SAFETY: only null and `&'static T` are ever stored.
        unsafe { self.0.swap(core::ptr::null_mut(), AcqRel).as_ref() }
    }

    /// Pushes `item` on the list whose head is `self`. `next` is the item's own link.
    pub fn push(&self, item: &'static T, next: &Self) {
        let _ = self.0.fetch_update(AcqRel, Acquire, |head| {
            next.0.store(head, Release);
            Some(Self::pointer(Some(item)))
        });
    }
}

/// Tables that are mapped at their first use and kept for good. A word holds 0 or the address of
/// one, is always used with the same type, and is written by nothing else.
pub mod on_demand {
    use super::{AcqRel, Acquire, AtomicU64, PAGE, Range, Zeroed, sys};

    #[inline]
    pub fn get<T: Zeroed>(word: &AtomicU64) -> Option<&'static T> {
        // SAFETY: only `get_or_map` writes the word, with the address of a `T`.
        unsafe { (word.load(Acquire) as *const T).as_ref() }
    }

    pub fn get_or_map<T: Zeroed>(word: &AtomicU64) -> Option<&'static T> {
        if word.load(Acquire) == 0 {
            let address = sys::map_private(size_of::<T>())?;
            if word.compare_exchange(0, address as u64, AcqRel, Acquire).is_err() {
                // SAFETY: no one else has seen the mapping.
                unsafe { sys::unmap(address, size_of::<T>()) };
            }
        }
        get(word)
    }

    /// Gives back some of the pages that a table of atomic integers has.
    pub fn zero_pages(word: &AtomicU64, pages: Range<usize>) {
        let start = word.load(Acquire) as usize + pages.start * PAGE;
        // SAFETY: the pages are the table's, whose integers may change to anything.
        sys::zero_pages(unsafe { core::slice::from_raw_parts(start as _, pages.len() * PAGE / 8) });
    }
}

/// An array that moves as it grows, with its address in a word that the recorder reads. Its users
/// must hold one lock, and keep no item from before it has grown.
pub struct Growing<T> {
    address: &'static AtomicU64,
    len: AtomicUsize,
    items: PhantomData<T>,
}

impl<T: Zeroed + 'static> Growing<T> {
    pub const fn new(address: &'static AtomicU64) -> Self {
        Self { address, len: AtomicUsize::new(0), items: PhantomData }
    }

    pub fn get(&self) -> &'static [T] {
        match self.len.load(Acquire) {
            0 => &[],
            // SAFETY: `grow` has mapped at least this many items there.
            len => unsafe { core::slice::from_raw_parts(self.address.load(Acquire) as _, len) },
        }
    }

    /// Doubles the array. `copy` fills in the new one, before it takes the old one's place.
    pub fn grow(&self, copy: impl FnOnce(&[T])) -> Option<()> {
        let old = self.get();
        let len = (2 * old.len()).max(PAGE / size_of::<T>());
        let address = sys::map_private(len * size_of::<T>())?;
        // SAFETY: the mapping is fresh and large enough, and zeros are valid for `T`.
        copy(unsafe { core::slice::from_raw_parts(address as *const T, len) });
        self.address.store(address as u64, Release);
        self.len.store(len, Release);
        if !old.is_empty() {
            // SAFETY: the users keep no item.
            unsafe { sys::unmap(old.as_ptr() as usize, size_of_val(old)) };
        }
        Some(())
    }
}

/// Mappings of one kind that threads have left behind. A new thread saves two system calls and some
/// page faults by taking one.
pub struct Spares {
    addresses: [AtomicUsize; 8],
    len: usize,
    advice: &'static [Advice],
    /// The pages that every thread uses, which are kept.
    busy: Range<usize>,
}

impl Spares {
    pub const fn new(len: usize, advice: &'static [Advice], busy: Range<usize>) -> Self {
        Self { addresses: [const { AtomicUsize::new(0) }; 8], len, advice, busy }
    }

    fn take(&self) -> Option<usize> {
        let mut filled = self.addresses.iter().filter(|it| it.load(Acquire) != 0);
        let spare = filled.find_map(|it| Some(it.swap(0, AcqRel)).filter(|&address| address != 0));
        spare.or_else(|| map(self.len, self.advice))
    }

    /// # Safety
    /// The mapping must be one that [`Self::take`] gave, and no longer in use.
    unsafe fn give(&self, address: usize) {
        let is_kept = self.addresses.iter().any(|it| it.load(Acquire) == 0) && {
            // SAFETY: the caller's promise.
            unsafe {
                (address as *mut u8).add(self.busy.start).write_bytes(0, self.busy.len());
                for idle in [0..self.busy.start, self.busy.end..self.len] {
                    let start = (address + idle.start) as *const AtomicU64;
                    sys::zero_pages(core::slice::from_raw_parts(start, idle.len() / 8));
                }
            }
            self.addresses.iter().any(|it| it.compare_exchange(0, address, AcqRel, Acquire).is_ok())
        };
        if !is_kept {
            // SAFETY: the caller's promise.
            unsafe { sys::unmap(address, self.len) };
        }
    }
}

fn map(len: usize, advice: &[Advice]) -> Option<usize> {
    let address = sys::map_private(len)?;
    // SAFETY: the mapping is fresh.
    advice.iter().for_each(|&advice| unsafe { sys::advise(address, len, advice) });
    Some(address)
}

struct Mapping {
    address: usize,
    len: usize,
    /// Where the mapping goes when the pool is done with it, if not back to the kernel.
    spares: Option<&'static Spares>,
    next: Option<&'static Mapping>,
}

/// A bump allocator that also keeps track of other mappings, to free all of them at once.
///
/// A pool is not reentrant: use it with signals blocked. Its references are `'static` for the
/// owner, a thread or the process, which does not outlive it.
pub struct Pool {
    free: Cell<usize>,
    end: Cell<usize>,
    mappings: Cell<Option<&'static Mapping>>,
}

impl Pool {
    const STEP: usize = 4 * PAGE;
    const ALIGN: usize = 32;

    /// A new pool, which lies in its own first mapping.
    pub fn create() -> Option<&'static Self> {
        let empty = || Self { free: Cell::new(0), end: Cell::new(0), mappings: Cell::new(None) };
        let first = empty();
        let pool = first.place(empty())?;
        pool.free.set(first.free.get());
        pool.end.set(first.end.get());
        pool.mappings.set(first.mappings.get());
        Some(pool)
    }

    fn bytes(&self, len: usize) -> Option<usize> {
        let len = len.next_multiple_of(Self::ALIGN);
        if self.end.get() - self.free.get() < len {
            let mapped = (len + Self::ALIGN).next_multiple_of(Self::STEP);
            static STEPS: Spares = Spares::new(Pool::STEP, &[], 0..Pool::STEP);
            let spares = Some(&STEPS).filter(|_| mapped == Self::STEP);
            let address = spares.map_or_else(|| map(mapped, &[]), Spares::take)?;
            self.free.set(address);
            self.end.set(address + mapped);
            self.list(address, mapped, spares);
        }
        Some(self.free.replace(self.free.get() + len))
    }

    pub fn place<T>(&self, value: T) -> Option<&'static T> {
        const { assert!(align_of::<T>() <= Self::ALIGN) };
        let place = self.bytes(size_of::<T>())? as *mut T;
        // SAFETY: the bytes are fresh, aligned and enough for a `T`.
        unsafe {
            place.write(value);
            Some(&*place)
        }
    }

    pub fn zeroed<T: Zeroed>(&self, len: usize) -> Option<&'static [T]> {
        const { assert!(align_of::<T>() <= Self::ALIGN) };
        let place = self.bytes(len * size_of::<T>())?;
        // SAFETY: the bytes are fresh zeros, aligned and enough for `len` items.
        Some(unsafe { core::slice::from_raw_parts(place as *const T, len) })
    }

    /// Zeroed items in a mapping of their own, which gets this advice.
    pub fn mapped<T: Zeroed>(&self, len: usize, advice: &[Advice]) -> Option<&'static [T]> {
        let bytes = (len * size_of::<T>()).next_multiple_of(PAGE);
        let address = map(bytes, advice)?;
        self.adopt(address, bytes);
        // SAFETY: the mapping is fresh and large enough, and zeros are valid for `T`.
        Some(unsafe { core::slice::from_raw_parts(address as *const T, len) })
    }

    /// As [`Self::mapped`], from the `spares` if the items are of their size.
    pub fn recycled<T: Zeroed>(&self, len: usize, spares: &'static Spares) -> Option<&'static [T]> {
        if (len * size_of::<T>()).next_multiple_of(PAGE) != spares.len {
            return self.mapped(len, spares.advice);
        }
        let address = spares.take()?;
        self.list(address, spares.len, Some(spares));
        // SAFETY: a spare is all zeros, which are valid for `T`.
        Some(unsafe { core::slice::from_raw_parts(address as *const T, len) })
    }

    /// Zeroed items that turn into zeros again in the child of any kind of `fork`.
    pub fn wiped_on_fork<T: Zeroed>(&self, len: usize) -> Option<&'static [T]> {
        static SMALL: Spares = Spares::new(2 * PAGE, &[Advice::WipeOnFork], 0..2 * PAGE);
        if len * size_of::<T>() >= sys::HUGE_PAGE {
            self.mapped(len, &[Advice::WipeOnFork, Advice::HugePages])
        } else {
            self.recycled(len, &SMALL)
        }
    }

    /// Makes a mapping part of the pool.
    pub fn adopt(&self, address: usize, len: usize) {
        self.list(address, len, None);
    }

    fn list(&self, address: usize, len: usize, spares: Option<&'static Spares>) {
        // `bytes` may itself adopt, so the list's head is read only afterwards.
        if let Some(place) = self.bytes(size_of::<Mapping>()) {
            let place = place as *mut Mapping;
            // SAFETY: the bytes are fresh, aligned and enough for a `Mapping`.
            unsafe {
                place.write(Mapping { address, len, spares, next: self.mappings.get() });
                self.mappings.set(Some(&*place));
            }
        }
    }

    /// Unmaps everything. The pool's owner, which may lie inside it, must be gone for good.
    pub fn release(&self) {
        let mut next = self.mappings.take();
        // A record lies in its own mapping or an older one, so newest first never reads freed memory.
        while let Some(&Mapping { address, len, spares, next: older }) = next {
            next = older;
            // SAFETY: the owner is gone, and with it every user of the pool's references.
            unsafe {
                match spares {
                    Some(spares) => spares.give(address),
                    None => sys::unmap(address, len),
                }
            }
        }
    }
}

/// Room for a list of pointers and the text that some of them point to, kept for reuse.
#[derive(Default)]
pub struct Scratch {
    address: Cell<usize>,
    len: Cell<usize>,
}

impl Scratch {
    /// Runs `fill` on at least `words` words and `bytes` bytes, which stay until the next call.
    pub fn fill<R>(
        &self,
        pool: &Pool,
        words: usize,
        bytes: usize,
        fill: impl FnOnce(&mut [usize], &mut [u8]) -> R,
    ) -> Option<R> {
        let split = words * size_of::<usize>();
        if self.len.get() < split + bytes {
            self.address.set(pool.bytes(2 * (split + bytes))?);
            self.len.set(2 * (split + bytes));
        }
        let address = self.address.get();
        // SAFETY: the two ranges are disjoint parts of the scratch area, which only this thread uses.
        Some(unsafe {
            fill(
                core::slice::from_raw_parts_mut(address as *mut usize, words),
                core::slice::from_raw_parts_mut((address + split) as *mut u8, bytes),
            )
        })
    }
}
