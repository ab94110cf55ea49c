//! The bytes of a chunk of events. See docs/recording-format.md.

use super::Damage;
use costscope_model::{Chunk, Event, SiteId, ThreadId};

const RETURN: u16 = 0;
const UNWIND: u16 = 1;
const CUT: u16 = 2;
/// These three have a number after their time.
const LOST: u16 = 3;
const RESUME: u16 = 4;
const ENTER_ANY: u16 = 5;
/// The site is added to this, as far as that fits.
const ENTER: u16 = 6;

/// Small enough for a flight recorder to drop, and large enough to compress well.
const EVENTS_IN_A_CHUNK: usize = 1 << 16;

/// LEB128. Nearly all are one byte, and there are several for each traced call.
#[inline(always)]
fn put(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

#[inline(always)]
fn take(bytes: &mut &[u8]) -> Result<u64, Damage> {
    let mut number = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let &byte = bytes.split_off_first().ok_or(Damage::Undecodable)?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(Damage::Undecodable)
}

/// A chunk that is complete, and not yet compressed.
pub struct Sealed {
    pub chunk: Chunk,
    pub(super) payload: Vec<u8>,
}

/// Gathers one thread's events into chunks.
pub struct ChunkWriter {
    chunk: Chunk,
    open: Vec<SiteId>,
    /// The calls that were open at the chunk's start, encoded.
    head: Vec<u8>,
    codes: Vec<[u8; 2]>,
    numbers: Vec<u8>,
    /// How many of the codes are no entry or exit.
    others: u64,
}

impl ChunkWriter {
    pub fn new(thread: ThreadId) -> Self {
        let chunk =
            Chunk { thread, number: 0, start_ns: 0, end_ns: 0, events: 0, lost: 0, offset: 0 };
        Self {
            chunk,
            open: Vec::new(),
            head: vec![0],
            codes: Vec::new(),
            numbers: Vec::new(),
            others: 0,
        }
    }

    /// A time before the last one counts as that.
    #[inline(always)]
    pub fn add(&mut self, time_ns: u64, event: Event) {
        let time_ns = time_ns.max(self.chunk.end_ns);
        put(&mut self.numbers, time_ns - self.chunk.end_ns);
        self.chunk.end_ns = time_ns;
        let code = match event {
            Event::Enter(site) if site.0 <= (u16::MAX - ENTER).into() => {
                self.open.push(site);
                ENTER + site.0 as u16
            }
            Event::Return => {
                self.open.pop();
                RETURN
            }
            _ => self.add_rare(event),
        };
        self.codes.push(code.to_le_bytes());
    }

    #[cold]
    fn add_rare(&mut self, event: Event) -> u16 {
        self.others += u64::from(matches!(event, Event::Resume(_) | Event::Cut | Event::Lost(_)));
        match event {
            Event::Enter(site) | Event::Resume(site) => {
                self.open.push(site);
                put(&mut self.numbers, site.0.into());
                if event == Event::Enter(site) { ENTER_ANY } else { RESUME }
            }
            Event::Lost(events) => {
                self.chunk.lost = self.chunk.lost.saturating_add(events);
                put(&mut self.numbers, events);
                LOST
            }
            Event::Return | Event::Unwind | Event::Cut => {
                self.open.pop();
                if event == Event::Cut { CUT } else { UNWIND }
            }
        }
    }

    /// Says that nothing has happened up to this time, which makes the open calls that much longer.
    pub fn wait_until(&mut self, time_ns: u64) -> Option<Sealed> {
        self.chunk.end_ns = self.chunk.end_ns.max(if self.open.is_empty() { 0 } else { time_ns });
        self.seal()
    }

    pub fn is_empty(&self) -> bool {
        self.codes.is_empty()
    }

    /// Each chunk repeats the open calls, so under a deep recursion it must be longer.
    pub fn is_full(&self) -> bool {
        self.codes.len() >= EVENTS_IN_A_CHUNK.max(self.open.len())
    }

    pub fn seal(&mut self) -> Option<Sealed> {
        if self.is_empty() && self.chunk.start_ns == self.chunk.end_ns {
            return None;
        }
        // The first chunk starts at its first event, and not with the recording.
        if self.chunk.number == 0 {
            let mut rest = &self.numbers[..];
            self.chunk.start_ns = take(&mut rest).unwrap_or(0);
            self.numbers = [&[0], rest].concat();
        }
        let events = self.codes.len() as u64 - std::mem::take(&mut self.others);
        let chunk = Chunk { events, ..self.chunk };
        put(&mut self.head, self.codes.len() as u64);
        let payload = [&self.head, self.codes.as_flattened(), &self.numbers].concat();
        self.chunk = Chunk { number: chunk.number + 1, start_ns: chunk.end_ns, lost: 0, ..chunk };
        self.head.clear();
        self.codes.clear();
        self.numbers.clear();
        put(&mut self.head, self.open.len() as u64);
        self.open.iter().for_each(|site| put(&mut self.head, site.0.into()));
        Some(Sealed { chunk, payload })
    }
}

/// Gives a chunk's events. Their sites exist and their times lie in the chunk, or it is damaged.
pub(super) struct ChunkReader<'a> {
    codes: std::slice::Iter<'a, [u8; 2]>,
    numbers: &'a [u8],
    time_ns: u64,
    end_ns: u64,
    sites: u64,
}

fn site(number: u64, sites: u64) -> Result<SiteId, Damage> {
    if number < sites { Ok(SiteId(number as u32)) } else { Err(Damage::Undecodable) }
}

impl<'a> ChunkReader<'a> {
    /// Also gives the calls that are open at its start.
    pub fn new(
        chunk: &Chunk,
        mut payload: &'a [u8],
        sites: usize,
    ) -> Result<(Self, Vec<SiteId>), Damage> {
        let sites = sites as u64;
        let open = (0..take(&mut payload)?).map(|_| site(take(&mut payload)?, sites));
        let open = open.collect::<Result<_, _>>()?;
        let len = take(&mut payload)?.saturating_mul(2) as usize;
        let (codes, numbers) = payload.split_at_checked(len).ok_or(Damage::Undecodable)?;
        let codes = codes.as_chunks().0.iter();
        Ok((Self { codes, numbers, time_ns: chunk.start_ns, end_ns: chunk.end_ns, sites }, open))
    }

    #[inline(always)]
    pub fn next(&mut self) -> Result<Option<(u64, Event)>, Damage> {
        let Some(&code) = self.codes.next() else { return Ok(None) };
        let step = take(&mut self.numbers)?;
        if step > self.end_ns - self.time_ns {
            return Err(Damage::Undecodable);
        }
        self.time_ns += step;
        let code = u16::from_le_bytes(code);
        let event = if code >= ENTER {
            Event::Enter(site((code - ENTER).into(), self.sites)?)
        } else if code == RETURN {
            Event::Return
        } else {
            self.rare(code)?
        };
        Ok(Some((self.time_ns, event)))
    }

    #[cold]
    fn rare(&mut self, code: u16) -> Result<Event, Damage> {
        Ok(match code {
            UNWIND => Event::Unwind,
            CUT => Event::Cut,
            LOST => Event::Lost(take(&mut self.numbers)?),
            RESUME => Event::Resume(site(take(&mut self.numbers)?, self.sites)?),
            _ => Event::Enter(site(take(&mut self.numbers)?, self.sites)?),
        })
    }
}
