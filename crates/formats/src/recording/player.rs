//! Streaming a trace's events from its file, one thread at a time.

use super::events::ChunkReader;
use super::{Damage, next_frame};
use costscope_model::{CallFilter, Chunk, Event, SiteId, ThreadId, Trace, WHOLE_TRACE, Window};
use rustc_hash::FxHashSet;
use std::io::{self, Read, Seek, SeekFrom};

pub trait Source: Read + Seek {}
impl<T: Read + Seek> Source for T {}

pub struct Player<'a> {
    file: Box<dyn Source + 'a>,
    /// In order of thread, then time.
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
    fn cut(&mut self, hear: &mut impl FnMut(u64, Event) -> io::Result<()>) -> io::Result<()> {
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
            file: Box::new(file),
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

    /// Those that reach into the window.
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
        let first = self.chunks.partition_point(|chunk| chunk.thread < thread);
        for index in first..first + self.chunks(thread).len() {
            let chunk = self.chunks[index];
            match self.play_chunk(&chunk, &mut cursor, &mut hear) {
                Ok(()) => cursor.next = chunk.number.checked_add(1),
                Err(Stop::Damaged) => {
                    self.damaged.insert(chunk.offset);
                    cursor.cut(&mut hear)?;
                }
                Err(Stop::Failed(error)) => return Err(error),
            }
            (self.progress)(chunk.events);
        }
        cursor.cut(&mut hear)
    }

    fn play_chunk(
        &mut self,
        chunk: &Chunk,
        cursor: &mut Cursor,
        hear: &mut impl FnMut(u64, Event) -> io::Result<()>,
    ) -> Result<(), Stop> {
        self.file.seek(SeekFrom::Start(chunk.offset))?;
        let payload = next_frame(&mut self.file)?.ok_or(Damage::CutOff)??;
        let (mut events, mut open) = ChunkReader::new(chunk, &payload, self.sites)?;
        let (since, until) = (*self.window.start(), *self.window.end());
        if chunk.start_ns.max(since) < cursor.time_ns {
            return Err(Stop::Damaged);
        }
        let mut next = events.next()?;
        if cursor.next != Some(chunk.number) || chunk.start_ns < since {
            cursor.cut(hear)?;
            while let Some((_, event)) = next.filter(|&(time_ns, _)| time_ns < since) {
                follow(&mut open, event);
                next = events.next()?;
            }
            (cursor.depth, cursor.time_ns) = (open.len(), chunk.start_ns.max(since));
            open.into_iter().try_for_each(|site| hear(cursor.time_ns, Event::Resume(site)))?;
        }
        while let Some((time_ns, event)) = next.filter(|&(time_ns, _)| time_ns <= until) {
            match event {
                Event::Enter(_) | Event::Resume(_) => cursor.depth += 1,
                Event::Lost(_) => {}
                _ => cursor.depth = cursor.depth.checked_sub(1).ok_or(Stop::Damaged)?,
            }
            cursor.time_ns = time_ns;
            hear(time_ns, event)?;
            next = events.next()?;
        }
        cursor.time_ns = chunk.end_ns.min(until);
        Ok(())
    }
}

fn follow(open: &mut Vec<SiteId>, event: Event) {
    match event {
        Event::Enter(site) | Event::Resume(site) => open.push(site),
        Event::Return | Event::Unwind | Event::Cut => _ = open.pop(),
        Event::Lost(_) => {}
    }
}
