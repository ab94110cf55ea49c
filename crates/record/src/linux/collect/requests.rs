//! What the program asks of the collector: censuses, pauses and marks.

use super::Collector;
use crate::linux::arena::text_of;
use crate::linux::server;
use costscope_model::{Mark, Occasion};
use costscope_wire::{self as wire, BlockKind, PAGE, Request};
use std::sync::atomic::Ordering::Relaxed;

impl Collector<'_> {
    pub fn take_request(&mut self, offset: u64, kind: BlockKind) {
        use BlockKind::*;
        match (kind, &mut self.schedule, self.tracer.is_some()) {
            (PauseRequest, ..) => _ = self.change_pause(offset),
            (CensusRequest, Some(schedule), _) => schedule.queue(offset, Occasion::Request),
            (EndRequest, Some(schedule), _) => schedule.queue(offset, Occasion::Exit),
            (BeginRequest, _, true) => self.trace_begins(offset),
            (EndRequest, _, true) => _ = self.traced_process_is_ending(offset),
            // A stray write has changed the runtime's settings. The program waits all the same.
            _ => {
                self.arena.check(false);
                if let Some(request) = self.arena.get(offset) {
                    server::answer(request, 0);
                }
            }
        }
    }

    /// The asking thread waits, so its counts are exactly those up to its call.
    fn change_pause(&mut self, offset: u64) -> Option<()> {
        let request: &Request = self.arena.get(offset)?;
        self.take_announcements();
        self.drain_rings();
        self.follow_pause(request.address.load(Relaxed));
        server::answer(request, 0);
        Some(())
    }

    fn follow_pause(&mut self, offset: u64) -> Option<()> {
        let is_paused = self.arena.get::<wire::Process>(offset)?.is_paused.load(Relaxed) != 0;
        self.images.get_mut(&offset)?.is_paused = is_paused;
        (self.has_paused, self.has_resumed) = (true, self.has_resumed || !is_paused);
        let now_ms = self.arena.elapsed_ms();
        for thread in self.threads.values_mut().filter(|it| it.image == offset && !it.ended) {
            thread.read_ticks(&mut self.ledger, now_ms);
            thread.read_counts(&mut self.ledger);
            thread.is_paused = is_paused;
        }
        self.tracer.as_mut()?.set_paused(offset, is_paused)
    }

    pub(super) fn is_all_paused(&self) -> bool {
        self.arena.settings.begins_paused && !self.has_resumed
    }

    pub(super) fn pause_note(&self) -> Option<&'static str> {
        if self.is_all_paused() {
            Some("Nothing was recorded: --paused was given, and the program never called resume().")
        } else {
            self.has_paused.then_some(
                "The program paused the recording at times. Entries, allocation and time are those of the rest.",
            )
        }
    }

    pub(super) fn add_mark(&mut self, offset: u64) -> Option<()> {
        let mark: &wire::Mark = self.arena.get(offset)?;
        let (thread, time) =
            (self.threads.get(&mark.thread.load(Relaxed))?.id, mark.time.load(Relaxed));
        let time_ns = match &mut self.tracer {
            Some(tracer) => tracer.time_ns(time),
            None => time.saturating_sub(self.arena.settings.start_ns),
        };
        self.ledger.add_mark(Mark { thread, time_ns, text: text_of(&mark.text) });
        self.arena.free(offset, PAGE);
        Some(())
    }
}
