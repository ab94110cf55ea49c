//! Streaming a trace's events from its file, one thread at a time.

use super::events::ChunkReader;
use super::{Damage, FrameReader};
use costscope_model::{CallFilter, Chunk, Event, ThreadId, Trace, WHOLE_TRACE, Window};
use rustc_hash::FxHashSet;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::mpsc;

pub trait Source: Read + Seek + Send {}
impl<T: Read + Seek + Send> Source for T {}

/// With this many chunks, a second thread unpacks the next while one is played.
const MIN_READ_AHEAD: usize = 4;

/// A chunk's calls and its times.
type Unpacked = Result<[Vec<u8>; 2], Stop>;

struct Unpacker<'a> {
    file: Box<dyn Source + 'a>,
    frames: FrameReader,
}

impl Unpacker<'_> {
    fn unpack(&mut self, chunk: &Chunk) -> Unpacked {
        self.file.seek(SeekFrom::Start(chunk.offset))?;
        let mut frame = || {
            self.frames.next(&mut self.file)?.ok_or(Damage::CutOff)??;
            Ok::<_, Stop>(std::mem::take(&mut self.frames.payload))
        };
        Ok([frame()?, frame()?])
    }
}

pub struct Player<'a> {
    unpacker: Unpacker<'a>,
    /// The trace's chunks, in order of thread, then time.
    chunks: Vec<Chunk>,
    sites: usize,
    window: Window,
    /// The offsets of chunks that could not be read.
    damaged: FxHashSet<u64>,
    filter: Option<CallFilter>,
    progress: Box<dyn FnMut(u64) + 'a>,
}

/// Where one thread's playing has got to.
struct Cursor {
    depth: usize,
    time_ns: u64,
    /// The number of the chunk that follows without a gap.
    next: Option<u64>,
}

impl Cursor {
    fn play(
        &mut self,
        chunk: &Chunk,
        [calls, times]: &[Vec<u8>; 2],
        sites: usize,
        window: &Window,
        hear: &mut impl FnMut(u64, Event) -> io::Result<()>,
    ) -> Result<(), Stop> {
        let (mut events, mut open) = ChunkReader::new(chunk, calls, times, sites)?;
        let (since, until) = (*window.start(), *window.end());
        if chunk.start_ns.max(since) < self.time_ns {
            return Err(Stop::Damaged);
        }
        if self.next != Some(chunk.number) || chunk.start_ns < since {
            self.cut(hear)?;
            let mut ahead = events.clone();
            while let Some((_, event)) = ahead.next()?.filter(|&(time_ns, _)| time_ns < since) {
                event.apply_to(&mut open);
                events = ahead.clone();
            }
            self.time_ns = chunk.start_ns.max(since);
            open.into_iter().try_for_each(|site| self.take_rare(Event::Resume(site), hear))?;
        }
        while let Some((time_ns, event)) = events.next()?.filter(|&(time_ns, _)| time_ns <= until) {
            self.time_ns = time_ns;
            // With a call of its own for each usual kind, `hear` need not ask again which it is.
            match event {
                Event::Enter(site) => {
                    self.depth += 1;
                    hear(time_ns, Event::Enter(site))?;
                }
                Event::Return if self.depth > 0 => {
                    self.depth -= 1;
                    hear(time_ns, Event::Return)?;
                }
                _ => self.take_rare(event, hear)?,
            }
        }
        self.time_ns = chunk.end_ns.min(until);
        Ok(())
    }

    #[cold]
    fn take_rare(
        &mut self,
        event: Event,
        hear: &mut dyn FnMut(u64, Event) -> io::Result<()>,
    ) -> Result<(), Stop> {
        match event {
            Event::Enter(_) | Event::Resume(_) => self.depth += 1,
            Event::Lost(_) => {}
            _ => self.depth = self.depth.checked_sub(1).ok_or(Stop::Damaged)?,
        }
        Ok(hear(self.time_ns, event)?)
    }

    fn cut(&mut self, hear: &mut dyn FnMut(u64, Event) -> io::Result<()>) -> io::Result<()> {
        self.next = None;
        (0..std::mem::take(&mut self.depth)).try_for_each(|_| hear(self.time_ns, Event::Cut))
    }
}

enum Stop {
    Damaged,
    Failed(io::Error),
}

impl From<Damage> for Stop {
    fn from(_: Damage) -> Self {
        Self::Damaged
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

impl<'a> Player<'a> {
    pub fn new(file: impl Source + 'a, trace: &Trace, window: Window) -> Self {
        let mut player = Self {
            unpacker: Unpacker { file: Box::new(file), frames: FrameReader::default() },
            chunks: trace.chunks.clone(),
            sites: trace.sites.len(),
            window: WHOLE_TRACE,
            damaged: FxHashSet::default(),
            filter: None,
            progress: Box::new(|_| ()),
        };
        player.chunks.sort_by_key(|chunk| chunk.thread);
        player.narrow(window);
        player
    }

    /// `progress` hears how many events each chunk had, once it is played.
    pub fn set_progress(&mut self, progress: impl FnMut(u64) + 'a) {
        self.progress = Box::new(progress);
    }

    pub fn set_filter(&mut self, filter: CallFilter) {
        self.filter = Some(filter);
    }

    /// Keeps to this part of the trace from now on.
    pub fn narrow(&mut self, window: Window) {
        self.chunks
            .retain(|chunk| chunk.end_ns >= *window.start() && chunk.start_ns <= *window.end());
        self.window = window;
    }

    pub fn window(&self) -> &Window {
        &self.window
    }

    /// A thread's chunks that reach into the window.
    pub fn chunks(&self, thread: ThreadId) -> &[Chunk] {
        let rest = &self.chunks[self.chunks.partition_point(|chunk| chunk.thread < thread)..];
        &rest[..rest.partition_point(|chunk| chunk.thread == thread)]
    }

    /// How many chunks have been left out so far, as gaps.
    pub fn damaged(&self) -> usize {
        self.damaged.len()
    }

    /// Gives a thread's events within the window, with times that never fall. Every call that is
    /// opened is closed, also at the window's edges and at gaps.
    pub fn play(
        &mut self,
        thread: ThreadId,
        mut hear: impl FnMut(u64, Event) -> io::Result<()>,
    ) -> io::Result<()> {
        let Some(mut filter) = self.filter.clone() else { return self.play_all(thread, hear) };
        self.play_all(thread, |time_ns, event| {
            filter
                .pass(time_ns, event)
                .iter()
                .try_for_each(|&(time_ns, event)| hear(time_ns, event))
        })
    }

    fn play_all(
        &mut self,
        thread: ThreadId,
        mut hear: impl FnMut(u64, Event) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut cursor = Cursor { depth: 0, time_ns: 0, next: None };
        let chunks = self.chunks(thread).to_vec();
        let Self { unpacker, sites, window, damaged, progress, .. } = self;
        let mut play = |unpacked: &mut dyn Iterator<Item = Unpacked>| {
            for (chunk, bytes) in chunks.iter().zip(unpacked) {
                match bytes.and_then(|it| cursor.play(chunk, &it, *sites, window, &mut hear)) {
                    Ok(()) => cursor.next = chunk.number.checked_add(1),
                    Err(Stop::Damaged) => {
                        damaged.insert(chunk.offset);
                        cursor.cut(&mut hear)?;
                    }
                    Err(Stop::Failed(error)) => return Err(error),
                }
                progress(chunk.events);
            }
            cursor.cut(&mut hear)
        };
        let mut unpacked = chunks.iter().map(|chunk| unpacker.unpack(chunk));
        if chunks.len() < MIN_READ_AHEAD {
            return play(&mut unpacked);
        }
        std::thread::scope(|scope| {
            let (sender, receiver) = mpsc::sync_channel(2);
            let read_ahead = move || unpacked.all(|bytes| sender.send(bytes).is_ok());
            std::thread::Builder::new().spawn_scoped(scope, read_ahead)?;
            play(&mut receiver.into_iter())
        })
    }
}
