//! Reads from `.eh_frame` how to find the caller of the code at one address.

use crate::arch::dwarf::{FRAME_POINTER, RETURN_ADDRESS, STACK_POINTER};

/// Where a frame ends: its canonical frame address, just above the return slot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cfa {
    Register(u64, i64),
    /// Stored at this offset from the frame pointer, as gcc does when it realigns the stack.
    Stored(i64),
    Unknown,
}

/// Where the caller's value of a register is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Saved {
    Unchanged,
    AtCfa(i64),
    AtFramePointer,
    /// For the return address, this marks the outermost frame.
    Undefined,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row {
    pub cfa: Cfa,
    pub frame_pointer: Saved,
    pub return_address: Saved,
}

/// Bytes, and the address of the first.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub bytes: &'a [u8],
    pub address: usize,
}

impl<'a> Reader<'a> {
    fn take(&mut self, len: usize) -> Option<Self> {
        let (bytes, rest) = self.bytes.split_at_checked(len)?;
        let taken = Self { bytes, address: self.address };
        *self = Self { bytes: rest, address: self.address + len };
        Some(taken)
    }

    fn at(mut self, address: usize) -> Option<Self> {
        self.take(address.checked_sub(self.address)?).map(|_| self)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.bytes.try_into().ok()
    }

    fn byte(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    fn word(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    /// A LEB128 number, and how many bits it was written with.
    fn leb128(&mut self) -> Option<(u64, u32)> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((value, shift + 7));
            }
        }
        None
    }

    fn unsigned(&mut self) -> Option<u64> {
        Some(self.leb128()?.0)
    }

    fn signed(&mut self) -> Option<i64> {
        let (value, bits) = self.leb128()?;
        let unused = u64::BITS.saturating_sub(bits);
        Some((value << unused) as i64 >> unused)
    }

    fn block(&mut self) -> Option<Self> {
        let len = self.unsigned()?;
        self.take(len as usize)
    }

    /// A pointer in one of the `DW_EH_PE` encodings.
    fn pointer(&mut self, encoding: u8) -> Option<usize> {
        const PC_RELATIVE: u8 = 0x10;
        let base = if encoding & 0x70 == PC_RELATIVE { self.address } else { 0 };
        let value = match encoding & 0x0f {
            0x0 | 0x4 | 0xc => i64::from_le_bytes(self.array()?),
            0x3 => self.word()?.into(),
            0xb => (self.word()? as i32).into(),
            _ => return None,
        };
        Some(base.wrapping_add(value as usize))
    }

    /// The CIE or FDE at `address`, from after its length.
    fn entry(self, address: usize) -> Option<Self> {
        let mut rest = self.at(address)?;
        let len = rest.word()?;
        rest.take(len as usize)
    }
}

struct Cie<'a> {
    code_factor: u64,
    data_factor: i64,
    pointer_encoding: u8,
    has_data: bool,
    instructions: Reader<'a>,
}

impl<'a> Cie<'a> {
    fn read(mut entry: Reader<'a>) -> Option<Self> {
        let _id_and_version = entry.take(5)?;
        let letters = entry.take(entry.bytes.iter().position(|&byte| byte == 0)? + 1)?.bytes;
        let (code_factor, data_factor) = (entry.unsigned()?, entry.signed()?);
        let _return_register = entry.unsigned()?;
        let (has_data, mut pointer_encoding) = (letters.first() == Some(&b'z'), 0);
        if has_data {
            let mut data = entry.block()?;
            for letter in letters {
                match letter {
                    b'R' => pointer_encoding = data.byte()?,
                    b'L' => _ = data.byte()?,
                    b'P' => _ = data.byte().and_then(|encoding| data.pointer(encoding))?,
                    _ => {}
                }
            }
        }
        Some(Self { code_factor, data_factor, pointer_encoding, has_data, instructions: entry })
    }
}

/// The address of the last FDE that starts at or before `pc`, from the table in `.eh_frame_hdr`.
fn search(mut header: Reader, pc: usize) -> Option<usize> {
    const SORTED_OFFSETS: u8 = 0x3b;
    let base = header.address;
    let [1, frame_encoding, count_encoding, SORTED_OFFSETS] = header.array()? else { return None };
    header.pointer(frame_encoding)?;
    let count = header.pointer(count_encoding)?;
    let rows = header.bytes.as_chunks::<4>().0.as_chunks::<2>().0.get(..count)?;
    let address = |offset| base.wrapping_add(i32::from_le_bytes(offset) as usize);
    let index = rows.partition_point(|row| address(row[0]) <= pc).checked_sub(1)?;
    Some(address(rows.get(index)?[1]))
}

/// The FDE that covers an address.
pub struct Description<'a> {
    pub address: usize,
    /// The start of the code that it covers.
    pub start: usize,
    cie: Cie<'a>,
    instructions: Reader<'a>,
}

/// `header` is the address of `.eh_frame_hdr`, which lies in `segment`.
pub fn description(segment: Reader<'_>, header: usize, pc: usize) -> Option<Description<'_>> {
    let address = search(segment.at(header)?, pc)?;
    let mut fde = segment.entry(address)?;
    let cie = Cie::read(segment.entry(fde.address.checked_sub(fde.word()? as usize)?)?)?;
    let start = fde.pointer(cie.pointer_encoding)?;
    let len = fde.pointer(cie.pointer_encoding & 0x0f)?;
    pc.checked_sub(start).filter(|&offset| offset < len)?;
    if cie.has_data {
        fde.block()?;
    }
    Some(Description { address, start, cie, instructions: fde })
}

pub fn row(segment: Reader, header: usize, pc: usize) -> Option<Row> {
    let Description { start, cie, instructions, .. } = description(segment, header, pc)?;
    let blank =
        Row { cfa: Cfa::Unknown, frame_pointer: Saved::Unchanged, return_address: Saved::Unknown };
    let initial = run(&cie, cie.instructions, blank, pc, 0)?;
    run(&cie, instructions, initial, pc, (pc - start) as u64)
}

impl Row {
    fn set(&mut self, register: u64, saved: Saved) {
        match register {
            FRAME_POINTER => self.frame_pointer = saved,
            RETURN_ADDRESS => self.return_address = saved,
            _ => {}
        }
    }

    fn restore(&mut self, register: u64, initial: Self) {
        let is_frame_pointer = register == FRAME_POINTER;
        self.set(
            register,
            if is_frame_pointer { initial.frame_pointer } else { initial.return_address },
        );
    }
}

const FROM_FRAME_POINTER: u8 = 0x70 + FRAME_POINTER as u8;

/// The CFA for the two expressions that compilers and linkers write.
fn cfa_by_expression(mut expression: Reader, pc: usize) -> Option<Cfa> {
    const DEREFERENCE: u8 = 0x06;
    const LITERAL_0: u8 = 0x30;
    // A PLT entry pushes a word at one offset in each 16 bytes.
    if let [0x77, 8, 0x80, 0, 0x3f, 0x1a, pushed_from, 0x2a, 0x33, 0x24, 0x22] = *expression.bytes {
        let has_pushed = pc as u8 & 15 >= pushed_from.wrapping_sub(LITERAL_0);
        return Some(Cfa::Register(STACK_POINTER, if has_pushed { 16 } else { 8 }));
    }
    let (operation, offset) = (expression.byte()?, expression.signed()?);
    (operation == FROM_FRAME_POINTER && expression.bytes == [DEREFERENCE])
        .then_some(Cfa::Stored(offset))
}

/// Carries out call frame instructions, as far as they concern the first `left` bytes of code and the next.
fn run(cie: &Cie, mut code: Reader, initial: Row, pc: usize, mut left: u64) -> Option<Row> {
    let (mut row, mut remembered, mut depth) = (initial, [initial; 4], 0usize);
    let scaled = |offset: i64| offset.wrapping_mul(cie.data_factor);
    while let Some(opcode) = code.byte() {
        let (operand, mut advance) = (u64::from(opcode & 0x3f), 0);
        match opcode {
            0x00 => {}
            0x02 => advance = code.byte()?.into(),
            0x03 => advance = u16::from_le_bytes(code.array()?).into(),
            0x04 => advance = code.word()?.into(),
            0x40..0x80 => advance = operand,
            0x05 => row.set(code.unsigned()?, Saved::AtCfa(scaled(code.unsigned()? as i64))),
            0x11 => row.set(code.unsigned()?, Saved::AtCfa(scaled(code.signed()?))),
            0x80..0xc0 => row.set(operand, Saved::AtCfa(scaled(code.unsigned()? as i64))),
            0x06 => row.restore(code.unsigned()?, initial),
            0xc0.. => row.restore(operand, initial),
            0x07 => row.set(code.unsigned()?, Saved::Undefined),
            0x08 => row.set(code.unsigned()?, Saved::Unchanged),
            // In another register, or a value at an offset.
            0x09 | 0x14 | 0x15 => {
                row.set(code.unsigned()?, code.unsigned().map(|_| Saved::Unknown)?)
            }
            0x10 | 0x16 => {
                let (register, expression) = (code.unsigned()?, code.block()?.bytes);
                let is_plain = opcode == 0x10 && expression == [FROM_FRAME_POINTER, 0];
                row.set(register, if is_plain { Saved::AtFramePointer } else { Saved::Unknown });
            }
            0x0a => (*remembered.get_mut(depth)?, depth) = (row, depth + 1),
            0x0b => {
                depth = depth.checked_sub(1)?;
                row = *remembered.get(depth)?;
            }
            0x0c => row.cfa = Cfa::Register(code.unsigned()?, code.unsigned()? as i64),
            0x12 => row.cfa = Cfa::Register(code.unsigned()?, scaled(code.signed()?)),
            0x0d | 0x0e | 0x13 => {
                let number =
                    if opcode == 0x13 { scaled(code.signed()?) } else { code.unsigned()? as i64 };
                row.cfa = match row.cfa {
                    Cfa::Register(_, offset) if opcode == 0x0d => {
                        Cfa::Register(number as u64, offset)
                    }
                    Cfa::Register(register, _) => Cfa::Register(register, number),
                    _ => Cfa::Unknown,
                };
            }
            0x0f => row.cfa = cfa_by_expression(code.block()?, pc).unwrap_or(Cfa::Unknown),
            // The size of the pushed arguments, which only an exception needs.
            0x2e => _ = code.unsigned()?,
            _ => return None,
        }
        let Some(rest) = left.checked_sub(advance.saturating_mul(cie.code_factor)) else { break };
        left = rest;
    }
    Some(row)
}

#[cfg(test)]
mod tests {
    extern crate std;
    use super::*;
    use std::vec::Vec;

    const CODE: usize = 0x2000;

    /// The row at `offset` in a function of 32 bytes with these instructions, under gcc's usual CIE.
    fn row_at(instructions: &[u8], offset: usize) -> Option<Row> {
        let words = |words: &[usize]| {
            Vec::from_iter(words.iter().flat_map(|&it| (it as u32).to_le_bytes()))
        };
        let header = [&[1, 0x1b, 0x03, 0x3b][..], &words(&[16, 1, CODE, 42])].concat();
        let cie =
            [&words(&[18, 0])[..], b"\x01zR\0\x01\x78\x10\x01\x1b\x0c\x07\x08\x90\x01"].concat();
        let fde = [&words(&[13 + instructions.len(), 26, CODE - 50, 32])[..], &[0], instructions]
            .concat();
        row(Reader { bytes: &[header, cie, fde].concat(), address: 0 }, 0, CODE + offset)
    }

    #[test]
    fn a_rule_holds_from_its_address_on() {
        // push rbp; mov rbp, rsp; and at 20 an epilogue of one byte
        let code = [0x41, 0x0e, 16, 0x86, 2, 0x43, 0x0d, 6, 0x50, 0x0a, 0x0c, 7, 8, 0x41, 0x0b];
        let cfas = [0, 1, 3, 4, 20, 21].map(|offset| row_at(&code, offset).unwrap().cfa);
        assert_eq!(
            cfas,
            [(7, 8), (7, 16), (7, 16), (6, 16), (7, 8), (6, 16)]
                .map(|it| Cfa::Register(it.0, it.1))
        );
        let row = row_at(&code, 4).unwrap();
        assert_eq!((row.frame_pointer, row.return_address), (Saved::AtCfa(-16), Saved::AtCfa(-8)));
        assert_eq!(row_at(&code, 32), None);
    }

    #[test]
    fn a_realigned_frame_keeps_its_cfa_in_memory() {
        let row = row_at(&[0x10, 6, 2, 0x76, 0, 0x0f, 3, 0x76, 0x68, 0x06], 0).unwrap();
        assert_eq!((row.cfa, row.frame_pointer), (Cfa::Stored(-24), Saved::AtFramePointer));
    }

    #[test]
    fn a_plt_entry_has_pushed_a_word_near_its_end() {
        let code = [0x0f, 11, 0x77, 8, 0x80, 0, 0x3f, 0x1a, 0x3b, 0x2a, 0x33, 0x24, 0x22];
        let cfas = [10, 11, 16].map(|offset| row_at(&code, offset).unwrap().cfa);
        assert_eq!(cfas, [8, 16, 8].map(|offset| Cfa::Register(7, offset)));
    }

    #[test]
    fn broken_instructions_give_no_rule() {
        for code in [&[0x0b][..], &[0x0a; 5], &[0x0e, 0x80], &[0x0f, 9, 1], &[0x3f]] {
            assert_eq!(row_at(code, 0), None, "{code:x?}");
        }
    }
}
