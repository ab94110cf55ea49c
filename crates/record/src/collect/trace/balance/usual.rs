//! The fast loop, for the entries and exits that plainly nest.

use super::patched::{self, MAX_TAIL_CALLS};
use super::{Balancer, OpenCall};
use costscope_model::{Step, TraceSiteId};
use costscope_wire::{RawEvent, RawKind};

/// Steps and their times. Events go through each stage in batches, which fit in the first cache.
pub struct Batch {
    times_ns: [u64; Self::LEN],
    steps: [Step; Self::LEN],
    len: usize,
}

impl Batch {
    const LEN: usize = 512;
    pub const EMPTY: Self =
        Self { times_ns: [0; Self::LEN], steps: [Step::RETURN; Self::LEN], len: 0 };

    pub fn contents(&self) -> (&[u64], &[Step]) {
        (&self.times_ns[..self.len], &self.steps[..self.len])
    }
}

impl Balancer {
    /// The loop that nearly all events go through. It takes them, each with its time, for as long as they are
    /// plain entries and exits, and `site` knows them. Returns how many it has taken.
    #[inline(always)]
    pub fn take_usual(
        &mut self,
        events: impl Iterator<Item = (u64, RawEvent)>,
        mut site: impl FnMut(&RawEvent) -> Option<(TraceSiteId, u32)>,
        batch: &mut Batch,
    ) -> usize {
        /// How much deeper the calls may get.
        const HEADROOM: usize = 32;
        // The first frame of a foreign stack takes its segment with it, which is not plain.
        let (lowest, mut top) =
            (self.segments.last().map_or(0, |it| it.start), self.frames.len() - 1);
        self.frames.resize(top + HEADROOM, OpenCall::default());
        let (frames, mut taken, mut len) = (&mut self.frames[lowest..], 0, 0);
        top -= lowest;
        for (time_ns, event) in events {
            if len >= Batch::LEN - MAX_TAIL_CALLS - 1 {
                break;
            }
            let mut put = |step| {
                (batch.times_ns[len % Batch::LEN], batch.steps[len % Batch::LEN]) = (time_ns, step);
                len += 1;
            };
            match event.kind {
                RawKind::Enter => {
                    let Some([caller, room, ..]) = frames.get_mut(top..) else { break };
                    let Some(site) = caller.encloses(&event).then(|| site(&event)).flatten() else {
                        break;
                    };
                    (*room, top) = (caller.callee(&event, site), top + 1);
                    put(Step::enter(site.0));
                }
                RawKind::Exit => {
                    let Some([.., caller, callee]) = frames.get(..=top) else { break };
                    if !callee.is_left_by(&event, caller) {
                        break;
                    }
                    top -= 1;
                    put(Step::RETURN);
                }
                RawKind::Call | RawKind::TailCall => {
                    let is_plain = patched::nests(&frames[..=top], &event);
                    let Some(room) = frames.get_mut(top + 1).filter(|_| is_plain) else { break };
                    let Some((site, _)) = site(&event) else { break };
                    (*room, top) = (OpenCall::new(&event, site, None), top + 1);
                    put(Step::enter(site));
                }
                RawKind::Return => {
                    let Some(ended) = patched::ended_by(&frames[..=top], &event) else { break };
                    top -= ended;
                    (0..ended).for_each(|_| put(Step::RETURN));
                }
                RawKind::Open if event.reach == 0 && lowest == 0 && self.parked.is_empty() => {
                    let Some([host, room, ..]) = frames.get_mut(top..) else { break };
                    let Some((site, _)) = site(&event) else { break };
                    (*room, top) = (host.scope(&event, site), top + 1);
                    put(Step::enter(site));
                }
                RawKind::Close
                    if top > 0
                        && frames[top].function == event.call_site
                        && self.polls.last().is_none_or(|it| it.token != event.call_site) =>
                {
                    top -= 1;
                    put(Step::RETURN);
                }
                _ => break,
            }
            taken += 1;
        }
        self.frames.truncate(lowest + top + 1);
        batch.len = len;
        taken
    }
}
