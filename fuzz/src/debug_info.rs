//! Source positions, unwinding and types, from DWARF that may be damaged.

use crate::heap_walk::{Program, debug_file, walk};
use costscope_binary::{Elf, Functions, Symboliser};
use costscope_model::FileAddr;
use std::io::Write;

pub fn debug_info(bytes: &[u8]) {
    let Ok(elf) = Elf::parse(bytes) else { return };
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    if let Some(symboliser) = Symboliser::open(debug_file(file.path()), file.path(), &[]) {
        for function in Functions::read(&elf, None).all {
            symboliser.function(FileAddr(function.start));
            symboliser.frames(FileAddr(function.start + u64::from(function.len / 2)));
        }
    }
    if let Some(mut program) = Program::open(file.path()) {
        let memory = (0..400u32).map(|at| crc32fast::hash(&at.to_le_bytes()) as u8);
        walk(&mut program, &Vec::from_iter(memory));
    }
}
