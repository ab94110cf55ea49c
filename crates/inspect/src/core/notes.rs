//! What a core's notes say of the process, its threads and its files.

use crate::ThreadState;
use crate::options::Error;
use costscope_model::Process;
use object::LittleEndian as Le;
use object::elf::{self, FileHeader64};
use object::read::elf::NoteIterator;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub const MAX_THREADS: u64 = 100_000;

pub struct MappedFile {
    pub range: Range<u64>,
    pub offset: u64,
    pub path: PathBuf,
}

#[derive(Default)]
pub struct Notes {
    pub process: Option<Process>,
    /// The process's short name, which is all that a core has for its threads.
    pub name: String,
    pub threads: Vec<ThreadState>,
    /// The thread that a fatal signal came to, and the signal.
    pub signalled: Option<(u32, u32)>,
    pub auxiliary: Vec<u8>,
    pub files: Vec<MappedFile>,
}

fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it)).collect()
}

fn half_word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&it| it == 0).next().unwrap_or_default()).into_owned()
}

/// A value in the vector that the kernel gives a new program.
pub fn auxiliary(vector: &[u8], key: u64) -> Option<u64> {
    words(vector).as_chunks().0.iter().find(|[known, _]| *known == key).map(|[_, value]| *value)
}

impl Notes {
    /// Adds the notes of one segment, as far as they are whole.
    pub fn add(&mut self, segment: &[u8]) -> Result<(), Error> {
        let notes = NoteIterator::<FileHeader64<Le>>::new(Le, 4, segment)
            .into_iter()
            .flatten()
            .map_while(Result::ok);
        for note in notes.filter(|it| it.name() == elf::ELF_NOTE_CORE) {
            let bytes = note.desc();
            match note.n_type(Le) {
                elf::NT_PRSTATUS => self.add_thread(bytes),
                elf::NT_FPREGSET => self
                    .threads
                    .last_mut()
                    .zip(bytes.get(160..416))
                    .map(|(thread, xmm)| thread.vector_words = words(xmm)),
                elf::NT_PRPSINFO => self.add_process(bytes),
                elf::NT_FILE => self.add_files(bytes),
                elf::NT_AUXV => Some(bytes).map(|it| self.auxiliary = it.into()),
                _ => Some(()),
            }
            .ok_or(Error::Damaged("one of its notes is too short"))?;
            if self.threads.len() as u64 > MAX_THREADS {
                return Err(Error::TooLarge(MAX_THREADS, "threads"));
            }
        }
        Ok(())
    }

    fn add_thread(&mut self, status: &[u8]) -> Option<()> {
        /// Where the kernel's `user_regs_struct` has each of DWARF's registers.
        const ORDER: [usize; 17] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];
        let (tid, signal, general) =
            (half_word(status, 32)?, half_word(status, 12)? & 0xffff, words(status.get(112..328)?));
        // The thread that got the signal comes first. A debugger's own stop is no such signal.
        if self.threads.is_empty() && ![0, libc::SIGSTOP as u32].contains(&signal) {
            self.signalled = Some((tid, signal));
        }
        let (registers, call) =
            (ORDER.map(|it| Some(general[it])), Some(general[15] as i64).filter(|&it| it >= 0));
        self.threads.push(ThreadState {
            tid,
            thread_pointer: general[21],
            registers,
            call,
            ..ThreadState::default()
        });
        Some(())
    }

    fn add_process(&mut self, info: &[u8]) -> Option<()> {
        let command = text(info.get(56..136)?).split_whitespace().map(String::from).collect();
        self.name = text(info.get(40..56)?);
        self.process =
            Some(Process { pid: half_word(info, 24)?, parent_pid: half_word(info, 28)?, command });
        Some(())
    }

    fn add_files(&mut self, list: &[u8]) -> Option<()> {
        let [count, unit] = words(list.get(..16)?)[..] else { return None };
        let (table, names) =
            list[16..].split_at_checked(usize::try_from(count).ok()?.checked_mul(24)?)?;
        for (&[start, end, offset], name) in
            words(table).as_chunks().0.iter().zip(names.split(|&it| it == 0))
        {
            let file = MappedFile {
                range: start..end,
                offset: offset.wrapping_mul(unit),
                path: OsStr::from_bytes(name).into(),
            };
            self.files.extend((start < end && end >> 47 == 0).then_some(file));
        }
        Some(())
    }
}
