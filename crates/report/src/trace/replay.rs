//! The calls of each thread in order, indented.

use super::duration_of_call;
use crate::NoMatch;
use crate::choice::matching_traced;
use costscope_formats::recording::Player;
use costscope_model::{
    CallFilter, CentreId, Event, FunctionTimes, Longest, Mark, Marks, Pattern, Profile, ThreadId,
    TraceSiteId,
};
use costscope_text::{counted, printable};
use std::io::{self, Write};

/// A call that has been printed or, if it is the newest, may yet get a single line.
#[derive(Clone, Copy)]
struct ReplayedCall {
    site: TraceSiteId,
    start_ns: u64,
    is_entry: bool,
}

struct Printer<'a, W> {
    labels: &'a [String],
    open: Vec<ReplayedCall>,
    is_newest_printed: bool,
    /// The thread's heading, until it has a line.
    heading: Option<String>,
    has_printed: bool,
    out: &'a mut W,
}

impl<W: Write> Printer<'_, W> {
    fn line(
        &mut self,
        time_ns: u64,
        duration: &str,
        depth: usize,
        text: std::fmt::Arguments,
    ) -> io::Result<()> {
        const DEEPEST_INDENT: usize = 100;
        const SPACES: [u8; 2 * DEEPEST_INDENT] = [b' '; 2 * DEEPEST_INDENT];
        if let Some(heading) = self.heading.take() {
            let gap = if std::mem::replace(&mut self.has_printed, true) { "\n" } else { "" };
            writeln!(self.out, "{gap}{heading}\n{:>14} {:>10}  CALL", "seconds", "duration")?;
        }
        write!(
            self.out,
            "{:4}.{:09} {duration:>10}  ",
            time_ns / 1_000_000_000,
            time_ns % 1_000_000_000
        )?;
        self.out.write_all(&SPACES[..2 * depth.min(DEEPEST_INDENT)])?;
        if depth > DEEPEST_INDENT {
            write!(self.out, "[{depth}] ")?;
        }
        writeln!(self.out, "{text}")
    }

    fn print_newest(&mut self) -> io::Result<()> {
        let was_printed = std::mem::replace(&mut self.is_newest_printed, true);
        let Some(&ReplayedCall { site, start_ns, is_entry }) =
            self.open.last().filter(|_| !was_printed)
        else {
            return Ok(());
        };
        let (label, remark) =
            (&self.labels[site.index()], if is_entry { "" } else { " /* began earlier */" });
        self.line(start_ns, "", self.open.len() - 1, format_args!("{label}() {{{remark}"))
    }

    fn print_marks(&mut self, marks: &[&Mark]) -> io::Result<()> {
        marks.iter().try_for_each(|mark| {
            self.print_newest()?;
            let text = printable(&mark.text);
            self.line(mark.time_ns, "", self.open.len(), format_args!("/* mark: {text} */"))
        })
    }

    fn hear(&mut self, time_ns: u64, event: Event) -> io::Result<()> {
        let is_plain_leaf = event == Event::Return
            && !self.is_newest_printed
            && self.open.last().is_some_and(|newest| newest.is_entry);
        if !is_plain_leaf {
            self.print_newest()?;
        }
        let remark = match event {
            Event::Enter(site) | Event::Resume(site) => {
                self.open.push(ReplayedCall {
                    site,
                    start_ns: time_ns,
                    is_entry: event == Event::Enter(site),
                });
                self.is_newest_printed = false;
                return Ok(());
            }
            Event::Lost(events) => {
                let events = counted(events as usize, "event");
                return self.line(
                    time_ns,
                    "",
                    self.open.len(),
                    format_args!("/* {events} dropped */"),
                );
            }
            Event::Return => "",
            Event::Unwind => ", left without returning",
            Event::Cut => ", still running",
        };
        let Some(ReplayedCall { site, start_ns, is_entry }) = self.open.pop() else {
            return Ok(());
        };
        let duration = duration_of_call(time_ns - start_ns, is_entry && event != Event::Cut);
        let (label, depth) = (&self.labels[site.index()], self.open.len());
        self.is_newest_printed = true;
        if is_plain_leaf {
            self.line(start_ns, &duration, depth, format_args!("{label}();"))
        } else {
            self.line(time_ns, &duration, depth, format_args!("}} /* {label}{remark} */"))
        }
    }
}

fn label(profile: &Profile, centre: CentreId) -> String {
    printable(&profile.centres[centre.index()].label).into_owned()
}

/// Prints the threads' calls, and says whether there was any to print.
pub fn write_replay(
    profile: &Profile,
    player: &mut Player,
    threads: &[ThreadId],
    out: &mut impl Write,
) -> io::Result<bool> {
    let labels: Vec<_> =
        profile.trace.sites.iter().map(|site| label(profile, site.centre)).collect();
    let (open, heading) = Default::default();
    let mut printer = Printer {
        labels: &labels,
        open,
        is_newest_printed: true,
        heading,
        has_printed: false,
        out,
    };
    let marks = Marks::new(profile, player.window());
    for &id in threads {
        let thread = &profile.threads[id.index()];
        let process = &profile.processes[thread.process.index()];
        let (thread_name, process_name) = (printable(&thread.name), printable(process.name()));
        printer.heading = Some(format!(
            "Thread {} ({thread_name}) of process {} ({process_name})",
            thread.tid, process.pid
        ));
        let mut marks = marks.of(id);
        player.play(id, |time_ns, event| {
            printer.print_marks(Marks::take_before(&mut marks, time_ns))?;
            printer.hear(time_ns, event)
        })?;
        printer.print_marks(marks)?;
    }
    Ok(printer.has_printed)
}

/// The slowest call of the functions that a pattern matches.
pub struct Slowest {
    centre: CentreId,
    calls: u64,
    pub call: Longest,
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
        candidates.max_by_key(|slowest| slowest.call.ns).ok_or(NoMatch::Call(pattern.to_string()))
    }

    /// Says how the call came about, and leaves the player with that call alone.
    pub fn introduce(
        &self,
        profile: &Profile,
        player: &mut Player,
        filter: CallFilter,
        out: &mut impl Write,
    ) -> io::Result<()> {
        const MAX_CALLERS: usize = 40;
        let wanted = &profile.centres[self.centre.index()];
        let sites = profile.trace.sites.iter().map(|site| &profile.centres[site.centre.index()]);
        let focus: Vec<_> = sites
            .map(|it| {
                (&it.label, &it.module, &it.source)
                    == (&wanted.label, &wanted.module, &wanted.source)
            })
            .collect();
        let (mut callers, mut is_reached) = (Vec::new(), false);
        player.narrow(self.call.window());
        player.play(self.call.thread, |_, event| {
            match event {
                _ if is_reached => {}
                Event::Enter(site) | Event::Resume(site) if focus[site.index()] => {
                    is_reached = true
                }
                Event::Enter(site) | Event::Resume(site) => {
                    callers.push(profile.trace.sites[site.index()].centre)
                }
                Event::Return | Event::Unwind | Event::Cut => _ = callers.pop(),
                Event::Lost(_) => {}
            }
            Ok(())
        })?;
        player.set_filter(filter.focused_on(focus.into()));

        let (name, duration) =
            (label(profile, self.centre), duration_of_call(self.call.ns, self.call.is_whole));
        writeln!(
            out,
            "The slowest of {} of {name} took {duration}.",
            counted(self.calls.max(1) as usize, "call")
        )?;
        let left_out = callers.len().saturating_sub(MAX_CALLERS);
        let names: Vec<_> =
            callers[left_out..].iter().map(|&centre| label(profile, centre)).collect();
        if !names.is_empty() {
            writeln!(
                out,
                "Called from {}{}",
                if left_out > 0 { "… > " } else { "" },
                names.join(" > ")
            )?;
        }
        writeln!(out)
    }
}
