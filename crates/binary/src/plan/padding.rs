//! The padding between functions, which has room for jumps.

use super::survey::Survey;
use crate::arch::{self, JUMP_LEN};
use crate::{Elf, Functions};
use std::ops::{Range, RangeInclusive};

/// Where a short branch that ends at `from` can lead.
pub fn short_reach(from: u64) -> RangeInclusive<u64> {
    from.saturating_sub(128)..=from + 127
}

pub struct Padding {
    /// What is still free after each function.
    gaps: Vec<Range<u64>>,
}

impl Padding {
    pub fn new(elf: &Elf, functions: &Functions, survey: &Survey) -> Self {
        const LONGEST: u64 = 4096;
        let gaps = functions.all.iter().zip(&survey.bodies).enumerate().map(
            |(index, (function, body))| {
                let (end, rest) = (
                    function.end(),
                    elf.code_from(function.start).len() as u64 - u64::from(function.len),
                );
                let len = functions
                    .all
                    .get(index + 1)
                    .map_or(u64::MAX, |next| next.start - end)
                    .min(rest)
                    .min(LONGEST);
                // Code without a symbol may follow, so failing the whole gap, try up to the next alignment.
                let is_free = |&len: &u64| {
                    !body.falls_through
                        && !body.undecodable
                        && arch::is_padding(
                            &elf.code_from(function.start)[function.len as usize..][..len as usize],
                        )
                };
                let free = [len, len.min(end.next_multiple_of(16) - end)].into_iter().find(is_free);
                end..end + free.unwrap_or(0)
            },
        );
        Self { gaps: gaps.collect() }
    }

    /// Takes the bytes from a function's end up to `until`.
    pub fn extend(&mut self, index: usize, function_end: u64, until: u64) -> bool {
        let gap = &mut self.gaps[index];
        let fits = gap.start == function_end && until <= gap.end;
        if fits {
            gap.start = until;
        }
        fits
    }

    /// Takes room for a jump that a short branch ending at `from` can reach.
    pub fn island(&mut self, from: u64) -> Option<u64> {
        let reach = short_reach(from);
        let first = self.gaps.partition_point(|gap| gap.end < *reach.start());
        let near = self.gaps[first..].iter_mut().take_while(|gap| gap.start <= *reach.end());
        // From a gap's end, since a tiny function before it may need the start.
        let usable = near
            .filter(|gap| gap.end - gap.start >= JUMP_LEN && reach.contains(&(gap.end - JUMP_LEN)));
        let gap = usable.max_by_key(|gap| gap.end - gap.start)?;
        gap.end -= JUMP_LEN;
        Some(gap.end)
    }
}
