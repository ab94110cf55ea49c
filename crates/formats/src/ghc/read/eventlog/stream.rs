//! The header of an eventlog, and its events one at a time.

use super::super::{invalid, text};
use super::kinds::{BLOCK, INFO_TABLE};
use crate::reading::Error;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};

const END: u16 = 0xffff;
const VARIABLE: u16 = 0xffff;
const NO_CAPABILITY: u16 = 0xffff;
/// The bytes that an event's id and time take.
const HEAD: usize = 10;
const MAX_EVENT_LEN: usize = HEAD + 2 + u16::MAX as usize;

/// Big-endian fields, taken from the front.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    pub fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    pub fn skip(&mut self, len: usize) -> Option<&mut Self> {
        self.0 = self.0.get(len..)?;
        Some(self)
    }

    /// Takes a string, up to a NUL or else to the end.
    pub fn string(&mut self) -> &'a [u8] {
        let (string, rest) = self.0.split_at(memchr::memchr(0, self.0).unwrap_or(self.0.len()));
        self.0 = rest.get(1..).unwrap_or_default();
        string
    }

    /// The ids of a stack's centres, innermost first.
    pub fn stack(&mut self) -> Option<&'a [u8]> {
        let depth = usize::from(self.u8()?);
        self.0.get(..4 * depth)
    }
}

#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub id: u16,
    pub time_ns: u64,
    pub capability: Option<u16>,
    pub fields: Fields<'a>,
}

pub enum Ending {
    Whole,
    CutOff,
    /// An event of a type that the header lacks, at this byte.
    Damaged(u64),
}

pub struct Stream<R> {
    input: R,
    /// For each type's id, the size of its payload.
    sizes: Vec<Option<u16>>,
    pub descriptions: BTreeMap<u16, String>,
    /// The offset of the next byte in the file.
    offset: u64,
}

impl<R: Read> Stream<R> {
    pub fn open(input: R) -> Result<Self, Error> {
        let mut stream =
            Self { input, sizes: vec![None; 1 << 16], descriptions: BTreeMap::new(), offset: 0 };
        match stream.read_header() {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => invalid(
                "the eventlog ends inside its header; let the program flush it, as with +RTS --eventlog-flush-interval=1",
            ),
            Err(error) if error.kind() == ErrorKind::InvalidData => invalid(format!(
                "the eventlog's header is damaged near byte {}; copy it again, as a binary file",
                stream.offset
            )),
            read => Ok(read.map(|()| stream)?),
        }
    }

    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.offset += N as u64;
        self.input.read_exact(&mut bytes).map(|()| bytes)
    }

    fn expect(&mut self, marker: &[u8; 4]) -> io::Result<()> {
        if self.array()? == *marker { Ok(()) } else { Err(ErrorKind::InvalidData.into()) }
    }

    fn counted(&mut self) -> io::Result<Vec<u8>> {
        const LONGEST: u32 = 4096;
        let len = Some(u32::from_be_bytes(self.array()?)).filter(|&len| len <= LONGEST);
        let mut bytes = vec![0; len.ok_or(ErrorKind::InvalidData)? as usize];
        self.offset += bytes.len() as u64;
        self.input.read_exact(&mut bytes).map(|()| bytes)
    }

    fn read_header(&mut self) -> io::Result<()> {
        self.expect(b"hdrb")?;
        self.expect(b"hetb")?;
        loop {
            match &self.array()? {
                b"etb\0" => {}
                b"hete" => break,
                _ => return Err(ErrorKind::InvalidData.into()),
            }
            let (id, size) = (u16::from_be_bytes(self.array()?), u16::from_be_bytes(self.array()?));
            self.sizes[usize::from(id)] = Some(size).filter(|_| id != END);
            let description = text(&self.counted()?);
            self.descriptions.insert(id, description);
            self.counted()?;
            self.expect(b"ete\0")?;
        }
        // GHC 6.12 declares thread ids twice as wide as it writes them, and its startup event empty.
        if self.sizes[0] == Some(8) {
            for (id, size) in
                [(0, 4), (1, 4), (2, 6), (3, 4), (4, 6), (5, 4), (6, 6), (8, 6), (15, 4), (17, 2)]
            {
                self.sizes[id] = Some(size);
            }
        }
        self.expect(b"hdre")?;
        self.expect(b"datb")
    }

    /// Visits the events in the file's order, which is that of time only within a capability.
    pub fn for_each(
        &mut self,
        mut hear: impl FnMut(Event) -> Result<(), Error>,
    ) -> Result<Ending, Error> {
        const CHUNK: u64 = 4 * MAX_EVENT_LEN as u64;
        let (mut buffer, mut capability, mut block_end) = (Vec::new(), None, 0);
        while (&mut self.input).take(CHUNK).read_to_end(&mut buffer)? > 0 {
            let mut rest = Fields(&buffer);
            loop {
                let mut head = rest;
                let size = match head.u16().map(|id| (id, self.sizes[usize::from(id)])) {
                    None => break,
                    Some((END, _)) => return Ok(Ending::Whole),
                    Some((_, None)) => return Ok(Ending::Damaged(self.offset)),
                    Some((_, Some(size))) => size,
                };
                let len = rest.0.len();
                let Some((id, time_ns, fields)) = take_event(&mut rest, size) else { break };
                if id == BLOCK {
                    let mut fields = fields;
                    block_end = self.offset + u64::from(fields.u32().unwrap_or(0));
                    capability =
                        fields.skip(8).and_then(Fields::u16).filter(|&it| it != NO_CAPABILITY);
                }
                let capability = capability.filter(|_| self.offset < block_end);
                self.offset += (len - rest.0.len()) as u64;
                hear(Event { id, time_ns, capability, fields })?;
            }
            buffer.drain(..buffer.len() - rest.0.len());
        }
        Ok(Ending::CutOff)
    }
}

/// Takes an event off the input, or nothing unless all of it is there.
#[inline]
fn take_event<'a>(input: &mut Fields<'a>, size: u16) -> Option<(u16, u64, Fields<'a>)> {
    let mut rest = *input;
    let (id, time_ns) = (rest.u16()?, rest.u64()?);
    let len = match size {
        VARIABLE if id == INFO_TABLE => info_table_len(rest.u16()?, rest.0)?,
        VARIABLE => rest.u16()?.into(),
        _ => size.into(),
    };
    let (payload, rest) = rest.0.split_at_checked(len)?;
    input.0 = rest;
    Some((id, time_ns, Fields(payload)))
}

/// The length of an info table's payload, an address and six strings, or nothing if more input is needed.
///
/// GHC 9.10 declares one byte more than it writes, and the length of a huge type wraps at 16 bits.
/// Any other declared length is believed, since a later GHC may add fields.
fn info_table_len(declared: u16, input: &[u8]) -> Option<usize> {
    const ADDRESS: usize = 8;
    /// GHC cuts each string at 64 KiB, and the last joins two.
    const LONGEST: usize = ADDRESS + (7 << 16);
    let strings = input.get(ADDRESS..input.len().min(LONGEST))?;
    match memchr::memchr_iter(0, strings).nth(5).map(|at| ADDRESS + at + 1) {
        Some(len) if declared.wrapping_sub(len as u16) <= 1 => Some(len),
        None if input.len() < LONGEST => None,
        _ => Some(declared.into()),
    }
}
