//! The bytes of a chunk of events. See docs/recording-format.md.

use super::Damage;
use costscope_model::{Chunk, Event, Step, ThreadId, TraceSiteId};

const RETURN: u16 = 0;
const UNWIND: u16 = 1;
const CUT: u16 = 2;
/// `LOST`, `RESUME` and `ENTER_ANY` each come with a number.
const LOST: u16 = 3;
const RESUME: u16 = 4;
const ENTER_ANY: u16 = 5;
/// The code of an entry is `ENTER` plus its site, where that fits.
const ENTER: u16 = 6;
/// `LOST` with the number 0 is an ending of another kind, which a second number tells.
/// From `SUSPEND` on, that has twice a future's number added.
const INFERRED: u64 = 0;
const SUSPEND: u64 = 1;
const FINISH: u64 = 2;
const LAST_SHORT_SITE: u32 = (u16::MAX - ENTER) as u32;

/// A gap of this many nanoseconds or more is among the numbers.
const LONG_GAP: u8 = u8::MAX;

/// A chunk's length: small enough for a flight recorder to drop, and large enough to compress well.
const EVENTS_IN_A_CHUNK: usize = 1 << 16;

fn put(bytes: &mut Vec<u8>, number: u64) {
    prost::encoding::encode_varint(number, bytes);
}

fn take(bytes: &mut &[u8]) -> Result<u64, Damage> {
    prost::encoding::decode_varint(bytes).or(Err(Damage::Undecodable))
}

/// A chunk that is complete, and not yet compressed. The calls repeat themselves, and the times do not.
pub struct Sealed {
    pub chunk: Chunk,
    pub(super) calls: Vec<u8>,
    pub(super) times: Vec<u8>,
}

/// Gathers one thread's events into chunks.
pub struct ChunkWriter {
    chunk: Chunk,
    /// The calls that were open at the chunk's start, and a code for each event.
    open: Vec<TraceSiteId>,
    codes: Vec<[u8; 2]>,
    gaps: Vec<u8>,
    numbers: Vec<u8>,
    /// How many of the events are no entry or exit.
    others: u64,
}

impl ChunkWriter {
    pub fn new(thread: ThreadId) -> Self {
        let chunk =
            Chunk { thread, number: 0, start_ns: 0, end_ns: 0, events: 0, lost: 0, offset: 0 };
        Self {
            chunk,
            open: Vec::new(),
            codes: Vec::new(),
            gaps: Vec::new(),
            numbers: Vec::new(),
            others: 0,
        }
    }

    /// Appends the gaps between these times. A time before the last one counts as the last one.
    #[inline]
    fn add_times(&mut self, times_ns: &[u64]) {
        if let Some(&first_ns) =
            times_ns.first().filter(|_| self.chunk.number == 0 && self.is_empty())
        {
            (self.chunk.start_ns, self.chunk.end_ns) = (first_ns, first_ns);
        }
        let (mut last_ns, start) = (self.chunk.end_ns, self.gaps.len());
        self.gaps.resize(start + times_ns.len(), LONG_GAP);
        for (short, &time_ns) in self.gaps[start..].iter_mut().zip(times_ns) {
            let gap = time_ns.wrapping_sub(last_ns);
            if gap < LONG_GAP.into() {
                (*short, last_ns) = (gap as u8, time_ns);
            } else if time_ns < last_ns {
                *short = 0;
            } else {
                put(&mut self.numbers, gap);
                last_ns = time_ns;
            }
        }
        self.chunk.end_ns = last_ns;
    }

    pub fn add(&mut self, time_ns: u64, event: Event) {
        self.add_times(&[time_ns]);
        let is_other =
            matches!(event, Event::Resume(_) | Event::Cut | Event::Suspend(_) | Event::Lost(_));
        self.others += u64::from(is_other);
        let mut ending = |number| {
            put(&mut self.numbers, 0);
            (LOST, Some(number))
        };
        let (code, number) = match event {
            Event::Enter(site) if site.0 <= LAST_SHORT_SITE => (ENTER + site.0 as u16, None),
            Event::Enter(site) => (ENTER_ANY, Some(site.0.into())),
            Event::Resume(site) => (RESUME, Some(site.0.into())),
            Event::Return => (RETURN, None),
            Event::Unwind => (UNWIND, None),
            Event::Cut => (CUT, None),
            Event::Inferred => ending(INFERRED),
            Event::Suspend(future) => ending(SUSPEND + 2 * u64::from(future)),
            Event::Finish(future) => ending(FINISH + 2 * u64::from(future)),
            Event::Lost(events) => {
                self.chunk.lost = self.chunk.lost.saturating_add(events);
                (LOST, Some(events))
            }
        };
        self.codes.push(code.to_le_bytes());
        number.into_iter().for_each(|number| put(&mut self.numbers, number));
    }

    /// As [`Self::add`] for each, without a branch on what kind of event it is.
    pub fn add_steps(&mut self, times_ns: &[u64], steps: &[Step]) {
        let has_long_site = |step: &Step| step.site().0.wrapping_add(1) > LAST_SHORT_SITE;
        if steps.iter().fold(false, |found, step| found | has_long_site(step)) {
            return times_ns
                .iter()
                .zip(steps)
                .for_each(|(&time_ns, &step)| self.add(time_ns, step.into()));
        }
        self.add_times(times_ns);
        let code =
            |&step: &Step| if step == Step::RETURN { RETURN } else { ENTER + step.site().0 as u16 };
        self.codes.extend(steps.iter().map(code).map(u16::to_le_bytes));
    }

    /// Says that nothing has happened up to this time, which makes the open calls that much longer.
    pub fn wait_until(&mut self, time_ns: u64) {
        self.chunk.end_ns = self.chunk.end_ns.max(time_ns);
    }

    pub fn is_empty(&self) -> bool {
        self.codes.is_empty()
    }

    /// Whether the chunk should be sealed. Each chunk repeats the open calls, so under a deep
    /// recursion it must be longer.
    pub fn is_full(&self) -> bool {
        self.codes.len() >= EVENTS_IN_A_CHUNK.max(self.open.len())
    }

    /// Ends the chunk and starts the next. `open` are the calls that are open now, oldest first.
    pub fn seal(&mut self, open: Vec<TraceSiteId>) -> Option<Sealed> {
        if self.is_empty() && self.chunk.start_ns == self.chunk.end_ns {
            return None;
        }
        let chunk = Chunk {
            events: self.codes.len() as u64 - std::mem::take(&mut self.others),
            ..self.chunk
        };
        let mut calls = Vec::new();
        put(&mut calls, self.open.len() as u64);
        self.open.iter().for_each(|site| put(&mut calls, site.0.into()));
        calls.extend_from_slice(self.codes.as_flattened());
        let times = [&self.gaps[..], &self.numbers].concat();
        self.chunk = Chunk { number: chunk.number + 1, start_ns: chunk.end_ns, lost: 0, ..chunk };
        self.open = open;
        self.codes.clear();
        self.gaps.clear();
        self.numbers.clear();
        Some(Sealed { chunk, calls, times })
    }
}

/// Gives a chunk's events. Their sites exist and their times lie in the chunk, or it is damaged.
#[derive(Clone)]
pub(super) struct ChunkReader<'a> {
    events: std::iter::Zip<std::slice::Iter<'a, [u8; 2]>, std::slice::Iter<'a, u8>>,
    numbers: &'a [u8],
    time_ns: u64,
    end_ns: u64,
    sites: u64,
}

fn site(number: u64, sites: u64) -> Result<TraceSiteId, Damage> {
    if number < sites { Ok(TraceSiteId(number as u32)) } else { Err(Damage::Undecodable) }
}

impl<'a> ChunkReader<'a> {
    /// A reader of the chunk, and the calls that are open at the chunk's start.
    pub fn new(
        chunk: &Chunk,
        mut calls: &'a [u8],
        times: &'a [u8],
        sites: usize,
    ) -> Result<(Self, Vec<TraceSiteId>), Damage> {
        let sites = sites as u64;
        let open = (0..take(&mut calls)?).map(|_| site(take(&mut calls)?, sites));
        let open = open.collect::<Result<_, _>>()?;
        let codes = calls.as_chunks().0;
        let (gaps, numbers) = times.split_at_checked(codes.len()).ok_or(Damage::Undecodable)?;
        let events = codes.iter().zip(gaps);
        Ok((Self { events, numbers, time_ns: chunk.start_ns, end_ns: chunk.end_ns, sites }, open))
    }

    /// Takes the next number, through a copy, so that the reader's own fields can stay in registers.
    #[inline(always)]
    fn number(&mut self) -> Result<u64, Damage> {
        let mut rest = self.numbers;
        let number = take(&mut rest);
        self.numbers = rest;
        number
    }

    #[inline(always)]
    pub fn next(&mut self) -> Result<Option<(u64, Event)>, Damage> {
        let Some((&code, &gap)) = self.events.next() else { return Ok(None) };
        let gap = if gap == LONG_GAP { self.number()? } else { gap.into() };
        if gap > self.end_ns - self.time_ns {
            return Err(Damage::Undecodable);
        }
        self.time_ns += gap;
        let code = u16::from_le_bytes(code);
        let event = if code >= ENTER {
            Event::Enter(site((code - ENTER).into(), self.sites)?)
        } else if code == RETURN {
            Event::Return
        } else {
            let number = if code >= LOST { self.number()? } else { 0 };
            if (code, number) == (LOST, 0) {
                ending(self.number()?)
            } else {
                rare(code, number, self.sites)?
            }
        };
        Ok(Some((self.time_ns, event)))
    }
}

fn ending(number: u64) -> Event {
    match number {
        INFERRED => Event::Inferred,
        _ if number % 2 == SUSPEND => Event::Suspend((number / 2) as u32),
        _ => Event::Finish(((number - FINISH) / 2) as u32),
    }
}

#[cold]
fn rare(code: u16, number: u64, sites: u64) -> Result<Event, Damage> {
    Ok(match code {
        UNWIND => Event::Unwind,
        CUT => Event::Cut,
        LOST => Event::Lost(number),
        RESUME => Event::Resume(site(number, sites)?),
        _ => Event::Enter(site(number, sites)?),
    })
}
