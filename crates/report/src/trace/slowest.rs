//! Finding the slowest call of a function, and narrowing a replay to it.

use super::replay::label;
use super::{duration, duration_of_call};
use crate::NoMatch;
use crate::choice::matching_traced;
use costscope_formats::recording::Player;
use costscope_model::{
    CallFilter, CaveatKind, CentreId, Event, FunctionTimes, Longest, Pattern, Profile, ThreadId,
    TraceSiteId,
};
use costscope_text::counted;
use std::io::{self, Write};

/// The slowest call of the functions that a pattern matches.
pub struct Slowest {
    centre: CentreId,
    calls: u64,
    call: Longest,
}

/// Finds a call among the events of its own stretch of time. Its neighbours may end or start on the same
/// tick of the clock, so it is the last outermost call of the focus that starts at the first such time.
#[derive(Default)]
struct Search {
    open: Vec<TraceSiteId>,
    /// How many calls lie outside the outermost open call of the focus.
    outside: Option<usize>,
    entries: u32,
    start_ns: Option<u64>,
    /// How many calls of the focus came before the one found.
    others: u32,
    callers: Vec<TraceSiteId>,
}

impl Search {
    fn take(&mut self, time_ns: u64, event: Event, focus: &[bool]) {
        match event {
            _ if self.start_ns.is_some_and(|it| it < time_ns) => {}
            Event::Enter(site) | Event::Resume(site) => {
                if focus[site.index()] && self.outside.is_none() {
                    (self.outside, self.start_ns) = (Some(self.open.len()), Some(time_ns));
                    (self.others, self.callers) = (self.entries, self.open.clone());
                }
                self.entries += u32::from(focus[site.index()]);
                self.open.push(site);
            }
            Event::Lost(_) => {}
            _ => {
                self.open.pop();
                self.outside.take_if(|it| *it == self.open.len());
            }
        }
    }
}

fn is_filtered(profile: &Profile) -> bool {
    profile.caveats.iter().any(|it| it.kind == CaveatKind::FilteredCalls)
}

impl Slowest {
    pub fn find(
        profile: &Profile,
        functions: &[FunctionTimes],
        pattern: &Pattern,
    ) -> Result<Self, NoMatch> {
        let matching = matching_traced(profile, std::slice::from_ref(pattern))?;
        let candidates =
            (0..).map(CentreId).zip(functions).filter(|(centre, _)| matching[centre.index()]);
        let candidates = candidates.filter_map(|(centre, times)| {
            Some(Self { centre, calls: times.calls, call: times.longest? })
        });
        let missing = if is_filtered(profile) { NoMatch::FilteredCall } else { NoMatch::Call };
        candidates.max_by_key(|slowest| slowest.call.ns).ok_or(missing(pattern.to_string()))
    }

    /// The start and thread of each poll, if the call is a future.
    fn polls(&self, profile: &Profile, player: &mut Player) -> io::Result<Vec<(u64, ThreadId)>> {
        let Some(polled) = self.call.polled else { return Ok(Vec::new()) };
        let (process, mut polls) = (profile.threads[self.call.thread.index()].process, Vec::new());
        for (thread, _) in
            (0..).map(ThreadId).zip(&profile.threads).filter(|it| it.1.process == process)
        {
            let mut starts = Vec::new();
            player.play(thread, |time_ns, event| {
                match event {
                    Event::Enter(_) | Event::Resume(_) => starts.push(time_ns),
                    Event::Suspend(it) | Event::Finish(it) if it == polled.number => {
                        polls.extend(starts.pop().map(|start| (start, thread)));
                    }
                    Event::Lost(_) => {}
                    _ => _ = starts.pop(),
                }
                Ok(())
            })?;
        }
        polls.sort_unstable();
        Ok(polls)
    }

    /// Says how the call came about, and leaves the player with that call alone. Gives the threads that it ran on.
    pub fn introduce(
        &self,
        profile: &Profile,
        player: &mut Player,
        filter: CallFilter,
        out: &mut impl Write,
    ) -> io::Result<Vec<ThreadId>> {
        const MAX_CALLERS: usize = 40;
        let wanted = &profile.centres[self.centre.index()];
        let sites = profile.trace.sites.iter().map(|site| &profile.centres[site.centre.index()]);
        let focus: Vec<_> = sites
            .map(|it| {
                (&it.label, &it.module, &it.source)
                    == (&wanted.label, &wanted.module, &wanted.source)
            })
            .collect();
        let mut search = Search::default();
        player.narrow(self.call.window());
        player.play(self.call.thread, |time_ns, event| {
            search.take(time_ns, event, &focus);
            Ok(())
        })?;
        let Search { others, callers, .. } = search;
        let (polls, filter) = (self.polls(profile, player)?, filter.focused_on(focus.into()));
        let mut threads = vec![self.call.thread];
        for &(_, thread) in &polls {
            threads.extend((!threads.contains(&thread)).then_some(thread));
        }
        player.set_filter(match polls.is_empty() {
            true => filter.only_after(others),
            false => filter.starting_at(polls.iter().map(|it| it.0).collect()),
        });

        let Longest { ns, is_whole, is_inferred, polled, .. } = self.call;
        let (name, length) =
            (label(profile, self.centre), duration_of_call(ns, is_whole, is_inferred));
        let parts = polled.map_or(String::new(), |it| {
            let [busy, waiting] = [it.busy_ns, ns.saturating_sub(it.busy_ns)].map(duration);
            format!(": {busy} busy in {}, and {waiting} waiting", counted(polls.len(), "poll"))
        });
        let calls = counted(
            self.calls.max(1) as usize,
            if is_filtered(profile) { "kept call" } else { "call" },
        );
        writeln!(out, "The slowest of {calls} of {name} took {length}{parts}.")?;
        let left_out = callers.len().saturating_sub(MAX_CALLERS);
        let names: Vec<_> = callers[left_out..]
            .iter()
            .map(|it| label(profile, profile.trace.sites[it.index()].centre))
            .collect();
        if !names.is_empty() {
            writeln!(
                out,
                "Called from {}{}",
                if left_out > 0 { "… > " } else { "" },
                names.join(" > ")
            )?;
        }
        writeln!(out)?;
        Ok(threads)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Event::{Cut, Enter, Resume, Return};

    #[test]
    fn neighbours_on_the_same_tick_are_not_the_call() {
        let [main, other, wanted] = [0, 1, 2].map(TraceSiteId);
        let before = [Resume(main), Resume(other), Resume(wanted), Return, Return];
        let at_start = before.into_iter().chain([Enter(wanted), Enter(wanted)]).map(|it| (5, it));
        let at_end = [Return, Return, Enter(wanted), Cut, Cut].map(|it| (9, it));
        let mut search = Search::default();
        at_start.chain(at_end).for_each(|(ns, it)| search.take(ns, it, &[false, false, true]));
        assert_eq!((search.others, search.callers), (1, vec![main]));
    }
}
