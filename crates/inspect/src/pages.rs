//! Which of a process's pages are in memory.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

#[derive(Clone, Copy, PartialEq)]
pub enum Pages {
    Resident,
    /// Those that are resident or in swap.
    Touched,
}

pub struct PageMap(File);

/// The kernel's `struct pm_scan_arg`.
#[repr(C)]
#[derive(Default)]
struct Scan {
    size: u64,
    flags: u64,
    start: u64,
    end: u64,
    walk_end: u64,
    found: u64,
    room: u64,
    max_pages: u64,
    inverted: u64,
    all_of: u64,
    any_of: u64,
    returned: u64,
}

fn add(parts: &mut Vec<Range<u64>>, part: Range<u64>, within: &Range<u64>) {
    let part = part.start.max(within.start)..part.end.min(within.end);
    match parts.last_mut() {
        Some(last) if last.end == part.start => last.end = part.end,
        _ => parts.push(part),
    }
}

impl PageMap {
    pub fn open(pid: u32) -> Option<Self> {
        File::open(format!("/proc/{pid}/pagemap")).ok().map(Self)
    }

    /// The parts of a range with such pages, at a cost that follows the pages. This needs Linux 6.7.
    #[allow(unsafe_code)]
    pub fn scan(&self, range: Range<u64>, wanted: Pages) -> Option<Vec<Range<u64>>> {
        const PAGEMAP_SCAN: u64 = 0xc060_6610;
        const PRESENT: u64 = 1 << 3;
        const SWAPPED: u64 = 1 << 4;
        const ZERO_PAGE: u64 = 1 << 5;
        let (page, mut found, mut parts) =
            (rustix::param::page_size() as u64, [[0u64; 3]; 512], Vec::new());
        let mut scan = Scan {
            size: size_of::<Scan>() as u64,
            start: range.start / page * page,
            end: range.end.min(1 << 47).next_multiple_of(page),
            room: found.len() as u64,
            inverted: ZERO_PAGE,
            all_of: ZERO_PAGE,
            any_of: if wanted == Pages::Touched { PRESENT | SWAPPED } else { PRESENT },
            ..Scan::default()
        };
        while scan.start < scan.end {
            scan.found = found.as_mut_ptr() as u64;
            // SAFETY: the kernel writes to `scan`, and up to `room` regions of three words to `found`.
            let count = unsafe { libc::ioctl(self.0.as_raw_fd(), PAGEMAP_SCAN, &raw mut scan) };
            for &[start, end, _] in found.get(..usize::try_from(count).ok()?)? {
                add(&mut parts, start..end, &range);
            }
            scan.start = Some(scan.walk_end.max(parts.last().map_or(0, |it| it.end)))
                .filter(|&it| it > scan.start)?;
        }
        Some(parts)
    }

    /// As [`Self::scan`] on any kernel, at a cost that follows the range.
    pub fn read(&self, range: Range<u64>, wanted: Pages) -> Option<Vec<Range<u64>>> {
        const PAGES_AT_ONCE: u64 = 1 << 14;
        let marks: u64 = if wanted == Pages::Touched { 3 << 62 } else { 1 << 63 };
        let (page, mut parts) = (rustix::param::page_size() as u64, Vec::new());
        let pages = range.start / page..range.end.min(1 << 47).div_ceil(page);
        for first in pages.clone().step_by(PAGES_AT_ONCE as usize) {
            let mut entries = vec![0; 8 * PAGES_AT_ONCE.min(pages.end - first) as usize];
            self.0.read_exact_at(&mut entries, 8 * first).ok()?;
            for (&entry, number) in entries.as_chunks().0.iter().zip(first..) {
                if u64::from_le_bytes(entry) & marks != 0 {
                    add(&mut parts, number * page..(number + 1) * page, &range);
                }
            }
        }
        Some(parts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_find_the_pages_that_were_written() {
        const PAGE: usize = 4096;
        // There are more runs than one scan has room for.
        let mut block = memmap2::MmapMut::map_anon(2000 * PAGE).unwrap();
        block.advise(memmap2::Advice::NoHugePage).ok();
        (0..2000).step_by(2).for_each(|page| block[page * PAGE] = 1);
        let at = |page: usize| block.as_ptr() as u64 + (page * PAGE) as u64;
        let mut expected = Vec::from_iter((0..2000).step_by(2).map(|page| at(page)..at(page + 1)));
        expected[0].start += 8;
        let (map, range) = (PageMap::open(std::process::id()).unwrap(), at(0) + 8..at(2000));
        assert_eq!(map.read(range.clone(), Pages::Resident).as_ref(), Some(&expected));
        assert!(map.scan(range, Pages::Touched).is_none_or(|it| it == expected));
    }
}
