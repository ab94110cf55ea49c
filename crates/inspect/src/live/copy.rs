//! A copy of a process's writable memory, where a fork cannot give it.

use crate::proc::Mapping;
use crate::ranges::Ranges;
use costscope_retain::Memory;
use std::ops::Range;

pub struct Copy {
    writable: Ranges,
    touched: Ranges,
    /// The bytes of each touched range.
    parts: Vec<Vec<u8>>,
}

/// A copy, with the process or its snapshot behind it for the rest.
pub struct Copied<'a>(pub &'a Copy, pub &'a dyn Memory);

impl Copy {
    pub fn of(memory: &dyn Memory, mappings: &[Mapping]) -> Self {
        let private = || mappings.iter().filter(|it| it.is_writable && !it.is_shared);
        // A page of a file that was never read is no page of zeros.
        let touched = private().flat_map(|it| {
            if it.inode == 0 { memory.touched(it.range.clone()) } else { vec![it.range.clone()] }
        });
        let touched = Ranges::from_iter(touched);
        let read = |range: &Range<u64>| {
            const AT_ONCE: usize = 1 << 30;
            let mut bytes = vec![0; (range.end - range.start) as usize];
            bytes
                .chunks_mut(AT_ONCE)
                .zip((range.start..).step_by(AT_ONCE))
                .for_each(|(part, at)| _ = memory.read(at, part));
            bytes
        };
        Self {
            writable: private().map(|it| it.range.clone()).collect(),
            parts: touched.iter().map(read).collect(),
            touched,
        }
    }
}

impl Memory for Copied<'_> {
    fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        let (Self(copy, running), range) =
            (self, address..address.saturating_add(bytes.len() as u64));
        let local =
            |part: &Range<u64>| (part.start - address) as usize..(part.end - address) as usize;
        copy.writable.within(range.clone()).for_each(|part| bytes[local(&part)].fill(0));
        for part in copy.touched.within(range.clone()) {
            let index = copy.touched.partition_point(|it| it.end <= part.start);
            let source = &copy.parts[index][(part.start - copy.touched[index].start) as usize..];
            bytes[local(&part)].copy_from_slice(&source[..local(&part).len()]);
        }
        let short = copy.writable.gaps(range.clone()).find_map(|gap| {
            let len = running.read(gap.start, &mut bytes[local(&gap)]);
            (len < local(&gap).len()).then(|| local(&gap).start + len)
        });
        short.unwrap_or(local(&range).len())
    }

    fn touched(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let shared = self.0.writable.gaps(range.clone()).flat_map(|it| self.1.touched(it));
        Ranges::from_iter(self.0.touched.within(range).chain(shared)).to_vec()
    }
}
