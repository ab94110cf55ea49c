//! How far a block's size may be above what the program asked for.

/// An allocator's way to round sizes, for blocks whose exact sizes were not seen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rounding {
    Exact,
    /// To 16 bytes, with any rest that is too small for another chunk. A mapped chunk has whole pages.
    Chunks,
    /// To one of four sizes in each doubling.
    Classes,
    /// As `Classes`, after adding room to align the block. Large blocks take slices of 64 KiB.
    Slices,
}

impl Rounding {
    /// The most bytes at the end of a block of this size that were not asked for.
    pub fn slack(self, size: u64) -> u64 {
        const PAGE: u64 = 4096;
        const SLICE: u64 = 64 << 10;
        /// The most that types are commonly aligned to, as tokio's tasks are.
        const USUAL_ALIGNMENT: u64 = 128;
        let step = || (size.next_power_of_two() / 8).max(16);
        match self {
            Self::Exact => 0,
            // A chunk of a heap has the next one's first word, and so is no multiple of 16.
            Self::Chunks if size.is_multiple_of(16) || size >= 2 * SLICE => PAGE + 15,
            Self::Chunks if size == 56 => 31,
            // Aligning a block can leave more.
            Self::Chunks => 47,
            Self::Slices if size > SLICE => step().max(2 * SLICE),
            Self::Slices => step() - 1 + (size / 4).min(USUAL_ALIGNMENT),
            Self::Classes => step() - 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slack_covers_each_request_that_gets_a_size_and_not_the_class_below() {
        let least = |rounding: Rounding, size: u64| size - rounding.slack(size);
        assert_eq!(
            [48, 128, 160, 4096, 5120].map(|it| least(Rounding::Classes, it)),
            [33, 113, 129, 3585, 4097]
        );
        assert_eq!([56, 424, 135_152].map(|it| least(Rounding::Chunks, it)), [25, 377, 131_041]);
        assert!(least(Rounding::Slices, 512) <= 384 && least(Rounding::Slices, 192) <= 148);
        assert_eq!(least(Rounding::Exact, 24), 24);
    }
}
