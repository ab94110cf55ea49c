//! Reading a snapshot a word at a time, through a cache of bounded size.

use std::ops::Range;

pub trait Memory {
    /// Fills the start of `bytes`, and returns how many could be read.
    fn read(&self, address: u64, bytes: &mut [u8]) -> usize;

    /// The parts of a large range that the program may have written to.
    fn touched(&self, range: Range<u64>) -> Vec<Range<u64>> {
        vec![range]
    }

    fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        (self.read(address, &mut bytes) == bytes.len()).then(|| u64::from_le_bytes(bytes))
    }

    /// `count` words from `address` on. A word that cannot be read is 0.
    fn words(&self, address: u64, count: usize) -> Vec<u64> {
        let mut bytes = vec![0; 8 * count];
        self.read(address, &mut bytes);
        bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect()
    }
}

/// The bytes in a line of the cache. A miss costs a system call, as much as copying several lines.
const LINE: usize = 512;
/// How many lines are fetched at once where misses come close together.
const RUN_LINES: usize = 128;
const FIRST_LINES: usize = (2 << 20) / LINE;
const PAGE: u64 = 4096;

/// The address that [`Cache::lend`] gives out. No process has memory there.
const LENT: u64 = 1 << 62;

pub struct Cache<'a> {
    pub memory: &'a dyn Memory,
    /// The cached bytes. The low bits of a line's number give its index.
    lines: Vec<u8>,
    numbers: Vec<u64>,
    max_lines: usize,
    /// The single-line misses since the cache last grew.
    misses: usize,
    /// The runs of lines that were missed recently, and how often.
    recent: [(u64, u8); 256],
    lent: Vec<u8>,
}

impl<'a> Cache<'a> {
    /// Makes a small cache, which grows towards `budget` bytes if reads are scattered.
    pub fn new(memory: &'a dyn Memory, budget: usize) -> Self {
        let max_lines = 1 << (budget / LINE).max(FIRST_LINES).ilog2();
        let (lines, numbers, lent) = (Vec::new(), Vec::new(), Vec::new());
        let recent = [(0, 0); 256];
        let mut cache = Self { memory, lines, numbers, max_lines, misses: 0, recent, lent };
        cache.resize(FIRST_LINES);
        cache
    }

    fn resize(&mut self, lines: usize) {
        self.lines = Vec::new();
        (self.lines, self.numbers) = (vec![0; lines * LINE], vec![u64::MAX; lines]);
        self.misses = 0;
    }

    /// Gives an address to a value that the program keeps in registers, until the next value is
    /// lent.
    pub fn lend(&mut self, bytes: Vec<u8>) -> u64 {
        self.lent = bytes;
        LENT
    }

    /// The word at `address`. Bytes that cannot be read are 0.
    #[inline]
    pub fn word(&mut self, address: u64) -> u64 {
        let (number, at) = (address / LINE as u64, address as usize % LINE);
        let place = number as usize & (self.numbers.len() - 1);
        if self.numbers[place] == number
            && at <= LINE - 8
            && let Some(bytes) = self.lines[place * LINE + at..].first_chunk()
        {
            return u64::from_le_bytes(*bytes);
        }
        self.missed_word(address)
    }

    /// The first aligned word from `from` up to `end` that `is_wanted`, with its address.
    #[inline]
    pub fn find_word(
        &mut self,
        mut from: u64,
        end: u64,
        is_wanted: impl Fn(u64) -> bool,
    ) -> Option<(u64, u64)> {
        while end.saturating_sub(from) >= 8 {
            let first = self.word(from);
            if is_wanted(first) {
                return Some((from, first));
            }
            // The rest of the word's line is now in the cache, unless the word was lent.
            let (number, at) = (from / LINE as u64, from as usize % LINE + 8);
            let len = if from < LENT { (LINE - at).min((end - from - 8) as usize) } else { 0 };
            let place = number as usize & (self.numbers.len() - 1);
            let words = self.lines[place * LINE + at..][..len].as_chunks().0;
            from += 8;
            match words
                .iter()
                .map(|&word| u64::from_le_bytes(word))
                .zip(0..)
                .find(|&(word, _)| is_wanted(word))
            {
                Some((word, index)) => return Some((from + 8 * index, word)),
                None => from += 8 * words.len() as u64,
            }
        }
        None
    }

    /// Reads an unsigned number of `len` bytes, or the low eight bytes of a larger one.
    #[inline]
    pub fn number(&mut self, address: u64, len: u64) -> u64 {
        self.word(address) & mask(len)
    }

    #[inline(never)]
    fn missed_word(&mut self, address: u64) -> u64 {
        if address as usize % LINE <= LINE - 8 && address < LENT {
            let at = self.fetch(address / LINE as u64) * LINE + address as usize % LINE;
            return self.lines[at..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
        }
        u64::from_le_bytes(std::array::from_fn(|index| match address.wrapping_add(index as u64) {
            address @ LENT.. => self.lent.get((address - LENT) as usize).copied().unwrap_or(0),
            address => (self.word(address & !7) >> (8 * (address & 7))) as u8,
        }))
    }

    /// Reads a line into the cache, and returns its index there.
    fn fetch(&mut self, number: u64) -> usize {
        let run = number / RUN_LINES as u64;
        let (recent, misses) = &mut self.recent[run as usize % 256];
        (*recent, *misses) = (run, if *recent == run { *misses + 1 } else { 1 });
        let (first, count) = if *misses > 2 {
            *misses = 0;
            (run * RUN_LINES as u64, RUN_LINES)
        } else {
            self.misses += 1;
            (number, 1)
        };
        if self.misses > 8 * self.numbers.len() && self.numbers.len() < self.max_lines {
            self.resize(self.max_lines.min(8 * self.numbers.len()));
        }
        let mask = self.numbers.len() - 1;
        let place = first as usize & mask;
        let (mut address, mut bytes) =
            (first * LINE as u64, &mut self.lines[place * LINE..][..count * LINE]);
        while !bytes.is_empty() {
            let read = self.memory.read(address, bytes).min(bytes.len());
            let next = (address + read as u64 + 1).next_multiple_of(PAGE);
            let (done, rest) = bytes.split_at_mut(((next - address) as usize).min(bytes.len()));
            done[read..].fill(0);
            (address, bytes) = (next, rest);
        }
        self.numbers[place..][..count].iter_mut().zip(first..).for_each(|(old, new)| *old = new);
        number as usize & mask
    }
}

/// A mask for the bits of a number of `len` bytes.
pub fn mask(len: u64) -> u64 {
    if len >= 8 { u64::MAX } else { (1 << (8 * len)) - 1 }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A memory in which each byte is a function of its address, and every third page is missing.
    struct Holed;

    fn byte(address: u64) -> Option<u8> {
        (address / PAGE % 3 != 1).then_some((address ^ address >> 9 ^ address >> 17) as u8)
    }

    impl Memory for Holed {
        fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
            bytes
                .iter_mut()
                .zip(address..)
                .map_while(|(out, at)| byte(at).map(|it| *out = it))
                .count()
        }
    }

    #[test]
    fn words_are_right_at_any_alignment_beside_holes_and_as_the_cache_grows() {
        let mut cache = Cache::new(&Holed, 64 << 20);
        let scattered = (0..60_000u64).map(|step| step.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 34);
        for address in (0..100_000).chain(scattered) {
            let bytes = std::array::from_fn(|index| byte(address + index as u64).unwrap_or(0));
            assert_eq!(cache.word(address), u64::from_le_bytes(bytes), "{address:#x}");
        }
        assert!(cache.numbers.len() > FIRST_LINES);
    }

    #[test]
    fn a_search_finds_the_words_that_reading_each_does() {
        let (mut cache, is_wanted) = (Cache::new(&Holed, 0), |word: u64| word % 89 == 1);
        let expected: Vec<_> = (24..70_000)
            .step_by(8)
            .map(|at| (at, cache.word(at)))
            .filter(|it| is_wanted(it.1))
            .collect();
        let mut next = |from| cache.find_word(from, 70_003, is_wanted);
        let first = next(24);
        assert_eq!(
            std::iter::successors(first, |&(at, _)| next(at + 8)).collect::<Vec<_>>(),
            expected
        );
        assert!(expected.len() > 20);
    }
}
