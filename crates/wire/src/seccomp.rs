//! The seccomp filters that programs have installed, and what they would do to a system call.
//!
//! They lie in the arena because a filter outlives `exec`.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

/// All the filters of one thread. A longer chain has a higher number than any part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Chain(pub u32);

impl Chain {
    pub const EMPTY: Self = Self(0);
    /// The strict mode, which also turns the cycle counter off.
    pub const STRICT: Self = Self(u32::MAX - 1);
    /// Filters for which there was no room. They are taken to forbid everything.
    pub const UNKNOWN: Self = Self(u32::MAX);
}

/// The kernel's `seccomp_data`, as the words that a filter loads.
pub struct Attempt([u32; 16]);

impl Attempt {
    /// The value by which a filter knows that a system call has x86-64's numbers.
    pub const ARCH: u32 = 0xc000_003e;

    pub fn new(number: usize, pc: usize, arguments: &[usize; 6]) -> Self {
        let mut words = [0; 16];
        (words[0], words[1]) = (number as u32, Self::ARCH);
        let values = [pc].into_iter().chain(*arguments);
        for (halves, value) in words[2..].as_chunks_mut().0.iter_mut().zip(values) {
            *halves = [value as u32, (value >> 32) as u32];
        }
        Self(words)
    }
}

/// Each filter is a word with its length above the chain that it extends, and then its instructions.
/// A chain's number is the index of its newest filter's first instruction.
#[repr(C)]
pub struct Filters {
    used: AtomicU32,
    words: [AtomicU64; 8192],
}

impl Default for Filters {
    fn default() -> Self {
        Self { used: AtomicU32::new(0), words: [const { AtomicU64::new(0) }; 8192] }
    }
}

impl Filters {
    fn get(&self, chain: Chain) -> Option<(Chain, &[AtomicU64])> {
        let (head, rest) = self.words.get((chain.0 as usize).checked_sub(1)?..)?.split_first()?;
        let head = head.load(Acquire);
        let older = Some(Chain(head as u32)).filter(|&older| older < chain && head != 0)?;
        Some((older, rest.get(..(head >> 32) as usize)?))
    }

    /// The chain of `older` and one more filter. Processes that install the same one share it.
    pub fn add(&self, older: Chain, filter: impl ExactSizeIterator<Item = u64> + Clone) -> Chain {
        let mut chain = Chain(1);
        while let Some((parent, known)) = self.get(chain) {
            if parent == older && known.iter().map(|it| it.load(Relaxed)).eq(filter.clone()) {
                return chain;
            }
            chain.0 += known.len() as u32 + 1;
        }
        let len = filter.len() as u32;
        let grown = |used: u32| {
            used.checked_add(len + 1)
                .filter(|&it| it as usize <= self.words.len() && older.0 <= used)
        };
        let Ok(start) = self.used.fetch_update(Relaxed, Relaxed, grown) else {
            return Chain::UNKNOWN;
        };
        let words = &self.words[start as usize..];
        words[1..].iter().zip(filter).for_each(|(word, it)| word.store(it, Relaxed));
        words[0].store(u64::from(len) << 32 | u64::from(older.0), Release);
        Chain(start + 1)
    }

    /// Whether the kernel would simply make the call.
    pub fn allow(&self, mut chain: Chain, attempt: &Attempt) -> bool {
        const READ_WRITE_SIGRETURN_EXIT: [u32; 4] = [0, 1, 15, 60];
        const LOG: u32 = 0x7ffc;
        const ALLOW: u32 = 0x7fff;
        if chain == Chain::STRICT {
            return READ_WRITE_SIGRETURN_EXIT.contains(&attempt.0[0]);
        }
        while let Some((older, filter)) = self.get(chain) {
            if !matches!(verdict(filter, attempt).map(|it| it >> 16), Some(LOG | ALLOW)) {
                return false;
            }
            chain = older;
        }
        chain == Chain::EMPTY
    }
}

/// Runs a classic BPF program. Gives nothing for one that the kernel would not have taken.
fn verdict(filter: &[AtomicU64], attempt: &Attempt) -> Option<u32> {
    let (mut a, mut x, mut memory, mut next) = (0u32, 0u32, [0u32; 16], 0usize);
    loop {
        let word = filter.get(next)?.load(Relaxed);
        let (code, k) = (word as u16, (word >> 32) as u32);
        let operand = if code & 0x08 == 0 { k } else { x };
        next += 1;
        match (code & 0x07, code & 0xf0) {
            (class @ (0 | 1), mode) => {
                *(if class == 0 { &mut a } else { &mut x }) = match mode {
                    0x00 => k,
                    0x20 => *attempt.0.get(k as usize / 4)?,
                    0x60 => *memory.get(k as usize)?,
                    0x80 => size_of::<Attempt>() as u32,
                    _ => return None,
                }
            }
            (2, _) => *memory.get_mut(k as usize)? = a,
            (3, _) => *memory.get_mut(k as usize)? = x,
            (4, operation) => a = calculate(operation, a, operand)?,
            (5, 0x00) => next += k as usize,
            (5, condition) => {
                let holds = match condition {
                    0x10 => a == operand,
                    0x20 => a > operand,
                    0x30 => a >= operand,
                    0x40 => a & operand != 0,
                    _ => return None,
                };
                next += usize::from((word >> if holds { 16 } else { 24 }) as u8);
            }
            (6, source) => return Some(if source == 0x10 { a } else { k }),
            (_, 0x00) => x = a,
            _ => a = x,
        }
    }
}

fn calculate(operation: u16, a: u32, b: u32) -> Option<u32> {
    Some(match operation {
        0x00 => a.wrapping_add(b),
        0x10 => a.wrapping_sub(b),
        0x20 => a.wrapping_mul(b),
        0x30 => a.checked_div(b)?,
        0x40 => a | b,
        0x50 => a & b,
        0x60 => a.wrapping_shl(b),
        0x70 => a.wrapping_shr(b),
        0x80 => a.wrapping_neg(),
        0xa0 => a ^ b,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALLOW: u64 = 0x06 | 0x7fff_0000 << 32;
    const KILL: u64 = 0x06;

    fn load(offset: u64) -> u64 {
        0x20 | offset << 32
    }

    /// Skips the next instruction unless the condition holds.
    fn only_if(condition: u64, k: u64) -> u64 {
        0x05 | condition | 1 << 24 | k << 32
    }

    #[test]
    fn every_filter_of_a_chain_must_allow_a_call() {
        let filters = Filters::default();
        let forbid = |older, number| {
            filters.add(older, [load(0), only_if(0x10, number), KILL, ALLOW].into_iter())
        };
        let first = forbid(Chain::EMPTY, 9);
        let both = forbid(first, 10);
        let allowed =
            |chain| [9, 10, 15].map(|it| filters.allow(chain, &Attempt::new(it, 0, &[0; 6])));
        assert_eq!(allowed(Chain::EMPTY), [true; 3]);
        assert_eq!(allowed(first), [false, true, true]);
        assert_eq!(allowed(both), [false, false, true]);
        assert_eq!(allowed(Chain::STRICT), [false, false, true]);
        assert_eq!(allowed(Chain::UNKNOWN), [false; 3]);
        assert_eq!((forbid(Chain::EMPTY, 9), forbid(first, 10)), (first, both));
    }

    #[test]
    fn a_filter_sees_both_halves_of_an_argument() {
        let filters = Filters::default();
        let (store, load_x, add_x) = (0x02 | 3 << 32, 0x61 | 3 << 32, 0x0c);
        let sum = [load(32), store, load(36), load_x, add_x, only_if(0x20, 6), KILL, ALLOW];
        let chain = filters.add(Chain::EMPTY, sum.into_iter());
        let allows = |third| filters.allow(chain, &Attempt::new(10, 0, &[0, 0, third, 0, 0, 0]));
        assert_eq!([6, 7, 3 << 32 | 3, 3 << 32 | 4].map(allows), [true, false, true, false]);
    }

    #[test]
    fn a_filter_that_cannot_be_kept_or_run_forbids_everything() {
        let (filters, attempt) = (Filters::default(), Attempt::new(0, 0, &[0; 6]));
        let endless = filters.add(Chain::EMPTY, [load(0)].into_iter());
        assert!(!filters.allow(endless, &attempt));
        assert_eq!(filters.add(Chain::UNKNOWN, [ALLOW].into_iter()), Chain::UNKNOWN);
        let long = |older| filters.add(older, core::iter::repeat_n(ALLOW, 4096));
        assert!(filters.allow(long(Chain::EMPTY), &attempt));
        assert_eq!(long(long(Chain::EMPTY)), Chain::UNKNOWN);
    }
}
