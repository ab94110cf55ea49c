//! Passes over the events of a trace's chosen threads, and the sums that they give.

use crate::{NoMatch, ReportError, matching_traced};
use costscope_formats::recording::Player;
use costscope_model::{CallFilter, CaveatKind, FunctionTimes, Pattern, Profile, ThreadId, Timings};
use std::io;

/// Given the number of events in a pass, makes the callback that hears of each batch that is played.
pub type Meter = fn(u64) -> Box<dyn FnMut(u64)>;

pub struct Playback {
    pub player: Player<'static>,
    pub threads: Vec<ThreadId>,
    pub meter: Meter,
}

impl Playback {
    /// Has the meter follow the next pass.
    pub fn show_progress(&mut self) {
        let chunks = self.threads.iter().flat_map(|&thread| self.player.chunks(thread));
        let events = chunks.fold(0u64, |sum, chunk| sum.saturating_add(chunk.events));
        self.player.set_progress((self.meter)(events));
    }

    /// Leaves out the calls outside the focus, and those that `filter` rejects.
    pub fn focus(
        &mut self,
        focus: &[Pattern],
        profile: &Profile,
        filter: Option<CallFilter>,
    ) -> Result<(), NoMatch> {
        if !focus.is_empty() {
            let centres = matching_traced(profile, focus)?;
            let sites = profile.trace.sites.iter().map(|site| centres[site.centre.index()]);
            self.player.set_filter(filter.unwrap_or_default().focused_on(sites.collect()));
        } else if let Some(filter) = filter {
            self.player.set_filter(filter);
        }
        Ok(())
    }

    /// Gives the profile its stacks, in ticks of this length.
    pub fn time(&mut self, profile: &mut Profile, tick_ns: u64) -> io::Result<Vec<FunctionTimes>> {
        let mut timings = Timings::new(profile);
        self.show_progress();
        for &thread in &self.threads {
            timings.begin_thread(thread);
            self.player.play(
                thread,
                #[inline(always)]
                |time_ns, event| {
                    timings.add(time_ns, event);
                    Ok(())
                },
            )?;
        }
        self.player.set_progress(|_| ());
        Ok(timings.finish(profile, tick_ns))
    }

    /// Gives the profile all its stacks, and returns the times of the functions within the focus.
    /// The profile stays whole, since a tree needs the paths that lead to a focus, and the total.
    pub fn sum(
        mut self,
        profile: &mut Profile,
        focus: &[Pattern],
        tick_ns: u64,
    ) -> Result<Vec<FunctionTimes>, ReportError> {
        let mut functions = self.time(profile, tick_ns)?;
        if !focus.is_empty() {
            self.focus(focus, profile, None)?;
            functions = self.time(&mut profile.clone(), tick_ns)?;
        }
        self.finish(profile);
        Ok(functions)
    }

    /// Ends the meter, and gives the profile a caveat on what could not be read.
    pub fn finish(self, profile: &mut Profile) {
        if let damaged @ 1.. = self.player.damaged() {
            profile.caveats.add(CaveatKind::LostEvents.says(format!(
                "The file is damaged, and {damaged} of its chunks of events were left out. All figures are of the rest."
            )));
        }
    }
}
