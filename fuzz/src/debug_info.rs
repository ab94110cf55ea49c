//! Source positions, unwinding and types, from DWARF that may be damaged.

use crate::heap_walk::{Program, debug_file, walk};
use costscope_binary::{Elf, Functions, Locator, Symboliser, function_centre};
use costscope_model::{BinaryId, CentreKind, CodeAddress, FileAddr, Lines};
use std::io::Write;

pub fn debug_info(bytes: &[u8]) {
    let Ok(elf) = Elf::parse(bytes) else { return };
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    if let Some(symboliser) = Symboliser::open(debug_file(file.path()), file.path(), &[]) {
        let mut locator = Locator::after(&Lines::default());
        for function in Functions::read(&elf, None).all {
            function_centre(CentreKind::Function, &function, "", Some(&symboliser));
            let address = FileAddr(function.start + u64::from(function.len / 2));
            locator.add(&symboliser, CodeAddress { binary: BinaryId(0), address });
        }
    }
    if let Some(mut program) = Program::open(file.path()) {
        let memory = (0..400u32).map(|at| crc32fast::hash(&at.to_le_bytes()) as u8);
        walk(&mut program, &Vec::from_iter(memory));
    }
}
