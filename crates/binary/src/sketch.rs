//! Small ELF files for tests, made from the bytes of their functions.

/// The address of the first function.
pub const TEXT: u64 = 0x1000;

/// Fixed-width fields as little-endian bytes. Each is a value and its width.
fn fields(fields: &[(u64, usize)]) -> Vec<u8> {
    fields.iter().flat_map(|&(value, width)| value.to_le_bytes()[..width].to_vec()).collect()
}

/// A shared object with these pieces of code, one right after another. A piece with no name is padding.
pub fn elf(pieces: &[(&str, &[u8])]) -> Vec<u8> {
    const GLOBAL_FUNCTION: u64 = 0x12;
    let (mut text, mut symbols) = (Vec::new(), vec![0; 24]);
    let mut names = b"\0.text\0.symtab\0.strtab\0".to_vec();
    for &(name, code) in pieces {
        if !name.is_empty() {
            let (start, len) = (TEXT + text.len() as u64, code.len() as u64);
            let name_at = names.len() as u64;
            symbols.extend(fields(&[
                (name_at, 4),
                (GLOBAL_FUNCTION, 2),
                (1, 2),
                (start, 8),
                (len, 8),
            ]));
            names.extend(name.bytes().chain([0]));
        }
        text.extend(code);
    }

    let (mut file, mut sections) = (vec![0; TEXT as usize], vec![0; 64]);
    // Each section has its name, type, flags, link and the size of an entry.
    for (contents, [name, kind, flags, link, entry]) in
        [(&text, [1, 1, 6, 0, 0]), (&symbols, [7, 2, 0, 3, 24]), (&names, [15, 3, 0, 0, 0])]
    {
        let (at, len) = (file.len() as u64, contents.len() as u64);
        sections.extend(fields(&[(name, 4), (kind, 4), (flags, 8), (at, 8), (at, 8), (len, 8)]));
        sections.extend(fields(&[(link, 4), (0, 4), (8, 8), (entry, 8)]));
        file.extend(contents);
        file.resize(file.len().next_multiple_of(8), 0);
    }
    let (end, sections_at) = (TEXT + text.len() as u64, file.len() as u64);
    let head = [
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec(),
        fields(&[(3, 2), (62, 2), (1, 4), (0, 8), (64, 8), (sections_at, 8), (0, 4)]),
        fields(&[(64, 2), (56, 2), (1, 2), (64, 2), (4, 2), (3, 2)]),
        // One readable and executable segment, from the start of the file to the end of the code.
        fields(&[(1, 4), (5, 4), (0, 8), (0, 8), (0, 8), (end, 8), (end, 8), (TEXT, 8)]),
    ];
    file.splice(..120, head.concat());
    [file, sections].concat()
}
