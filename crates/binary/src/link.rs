//! Does the loader's work for a small library that is to run where no loader knows of it.

use crate::Elf;
use object::read::elf::ProgramHeader;
use object::{LittleEndian as Le, Object, ObjectSymbol, RelocationFlags, elf};

pub struct Linked {
    /// The image from its start. The rest of its span is zeros.
    pub bytes: Vec<u8>,
    /// The end of the code, before which nothing is written.
    pub code_end: u64,
    pub entry: u64,
}

impl Elf<'_> {
    /// The address of a symbol that other files may import.
    pub fn exported(&self, name: &str) -> Option<u64> {
        let mut symbols = self.file.dynamic_symbols();
        symbols.find(|it| !it.is_undefined() && it.name() == Ok(name)).map(|it| it.address())
    }

    /// The library as it is to lie at `base`, with its thread-local storage `storage_offset` from the
    /// thread pointer. No constructor or resolver is run. Gives nothing if an import is missing.
    pub fn link(
        &self,
        base: u64,
        storage_offset: u64,
        import: impl Fn(&str) -> Option<u64>,
    ) -> Option<Linked> {
        let (mut bytes, mut code_end) = (Vec::new(), 0);
        for segment in
            self.file.elf_program_headers().iter().filter(|it| it.p_type(Le) == elf::PT_LOAD)
        {
            bytes.resize(segment.p_vaddr(Le) as usize, 0);
            bytes.extend(segment.data(Le, self.file.data()).ok()?);
            if segment.p_flags(Le).contains(elf::PF_X) {
                code_end = bytes.len() as u64;
            }
        }
        let imports = std::collections::BTreeMap::from_iter(self.imports());
        for (at, relocation) in self.file.dynamic_relocations()? {
            let RelocationFlags::Elf { r_type } = relocation.flags() else { return None };
            let origin = match r_type {
                elf::R_X86_64_IRELATIVE => continue,
                elf::R_X86_64_RELATIVE => base,
                elf::R_X86_64_TPOFF64 => storage_offset,
                _ => import(imports.get(&at)?)?,
            };
            *bytes.get_mut(at as usize..)?.first_chunk_mut()? =
                origin.wrapping_add_signed(relocation.addend()).to_le_bytes();
        }
        Some(Linked { bytes, code_end: base + code_end, entry: base + self.entry_point() })
    }
}
