//! A core file as memory. Its bytes are read as they are needed.

use super::notes::Notes;
use crate::options::Error;
use crate::ranges::Ranges;
use costscope_retain::Memory;
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as Le, Pod};
use rustix::fs::{SeekFrom, seek};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

pub const MAX_SEGMENTS: u64 = 1 << 20;
pub const MAX_NOTE_BYTES: u64 = 1 << 30;
const PAGE: u64 = 4096;

pub struct Segment {
    pub range: Range<u64>,
    offset: u64,
    /// How many of its first bytes were to be in the file, and how many are.
    pub dumped: u64,
    pub present: u64,
    pub is_writable: bool,
}

pub struct CoreFile {
    file: File,
    /// In order of address, without overlaps.
    pub segments: Vec<Segment>,
    /// The pages that are not all zeros, once they have been scanned.
    pub filled: Ranges,
}

pub fn is_core_header(head: &[u8]) -> bool {
    matches!(
        head,
        [0x7f, b'E', b'L', b'F', _, _, _, _, _, _, _, _, _, _, _, _, 4, 0, ..]
            | [0x7f, b'E', b'L', b'F', _, _, _, _, _, _, _, _, _, _, _, _, 0, 4, ..]
    )
}

fn read_all<T: Pod + Clone>(file: &File, offset: u64, count: u64) -> Result<Vec<T>, Error> {
    let (len, cut) = (count * size_of::<T>() as u64, Error::Damaged("it ends within its headers"));
    if offset.saturating_add(len) > file.metadata()?.len() {
        return Err(cut);
    }
    let mut bytes = vec![0; len as usize];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(object::slice_from_all_bytes(&bytes).or(Err(cut))?.to_vec())
}

impl CoreFile {
    pub fn open(file: File) -> Result<(Self, Notes), Error> {
        let header = read_all::<FileHeader64<Le>>(&file, 0, 1)?[0];
        if !header.is_supported()
            || !header.is_little_endian()
            || header.e_machine(Le) != elf::EM_X86_64
        {
            return Err(Error::OtherProcessor);
        }
        let count = match header.e_phnum(Le) {
            0xffff => read_all::<SectionHeader64<Le>>(&file, header.e_shoff(Le), 1)?[0]
                .sh_info
                .get(Le)
                .into(),
            count => u64::from(count),
        };
        (count <= MAX_SEGMENTS).then_some(()).ok_or(Error::TooLarge(MAX_SEGMENTS, "mappings"))?;
        let (mut notes, mut note_bytes, mut segments, len) =
            (Notes::default(), 0, Vec::new(), file.metadata()?.len());
        let mut dumped_bytes = 0u64;
        for it in read_all::<ProgramHeader64<Le>>(&file, header.e_phoff(Le), count)? {
            let (offset, start) = (it.p_offset(Le), it.p_vaddr(Le));
            let present = it.p_filesz(Le).min(len.saturating_sub(offset));
            let range = start..start.saturating_add(it.p_memsz(Le));
            if it.p_type(Le) == elf::PT_NOTE && present > 0 {
                note_bytes += present;
                (note_bytes <= MAX_NOTE_BYTES.min(len))
                    .then_some(())
                    .ok_or(Error::TooLarge(MAX_NOTE_BYTES >> 20, "MiB of notes"))?;
                notes.add(&read_all::<u8>(&file, offset, present)?)?;
            } else if it.p_type(Le) == elf::PT_LOAD && range.end >> 47 == 0 && !range.is_empty() {
                let [dumped, present] =
                    [it.p_filesz(Le), present].map(|it| it.min(range.end - range.start));
                dumped_bytes += present;
                (dumped_bytes <= len)
                    .then_some(())
                    .ok_or(Error::Damaged("its segments overlap"))?;
                segments.push(Segment {
                    range,
                    offset,
                    dumped,
                    present,
                    is_writable: it.p_flags(Le).contains(elf::PF_W),
                });
            }
        }
        segments.sort_by_key(|it| it.range.start);
        segments.dedup_by(|next, last| next.range.start < last.range.end);
        Ok((Self { file, segments, filled: Ranges::default() }, notes))
    }

    /// Finds the writable or anonymous pages that hold data. Holes in the file are passed over.
    pub fn scan(&mut self, is_anonymous: impl Fn(u64) -> bool) {
        let (mut filled, mut bytes) = (Vec::<Range<u64>>::new(), vec![0; 1 << 20]);
        for segment in
            self.segments.iter().filter(|it| it.is_writable || is_anonymous(it.range.start))
        {
            let mut done = 0;
            while let Ok(data) =
                seek(&self.file, SeekFrom::Data(segment.offset.saturating_add(done)))
                && let start = (data - segment.offset) / PAGE * PAGE
                && start < segment.present
            {
                let bytes = &mut bytes[..(segment.present - start).min(1 << 20) as usize];
                let len = self.file.read_at(bytes, segment.offset + start).unwrap_or(0);
                let pages = bytes[..len]
                    .chunks(PAGE as usize)
                    .zip((segment.range.start + start..).step_by(PAGE as usize));
                for (page, at) in
                    pages.filter(|(page, _)| *page != &[0; PAGE as usize][..page.len()])
                {
                    match filled.last_mut().filter(|it| it.end == at) {
                        Some(last) => last.end += page.len() as u64,
                        None => filled.push(at..at + page.len() as u64),
                    }
                }
                done = start + (bytes.len() as u64).next_multiple_of(PAGE);
            }
        }
        self.filled = filled.into_iter().collect();
    }
}

impl Memory for CoreFile {
    fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        let mut done = 0;
        for segment in &self.segments[self.segments.partition_point(|it| it.range.end <= address)..]
        {
            let Some(inside) = (address + done as u64)
                .checked_sub(segment.range.start)
                .filter(|&it| it < segment.present && done < bytes.len())
            else {
                break;
            };
            let len = ((segment.present - inside) as usize).min(bytes.len() - done);
            if self.file.read_exact_at(&mut bytes[done..][..len], segment.offset + inside).is_err()
            {
                break;
            }
            done += len;
        }
        done
    }

    fn touched(&self, range: Range<u64>) -> Vec<Range<u64>> {
        self.filled.within(range).collect()
    }
}
