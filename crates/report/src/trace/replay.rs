//! The calls of each thread in order, indented.

use super::duration_of_call;
use costscope_formats::recording::Player;
use costscope_model::{CentreId, Event, Mark, Marks, Profile, ThreadId, TraceSiteId, naming};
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
    /// By site, whether it stands for a wait.
    waits: Vec<bool>,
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
            Event::Inferred => ", returned unseen",
            Event::Suspend(_) => ", suspended",
            Event::Finish(_) => ", finished",
            Event::Cut => ", still running",
        };
        let Some(ReplayedCall { site, start_ns, is_entry }) = self.open.pop() else {
            return Ok(());
        };
        let is_poll = matches!(event, Event::Suspend(_) | Event::Finish(_));
        let is_whole = is_poll || is_entry && event != Event::Cut;
        let duration = duration_of_call(time_ns - start_ns, is_whole, event == Event::Inferred);
        let (label, depth) = (&self.labels[site.index()], self.open.len());
        self.is_newest_printed = true;
        if is_plain_leaf {
            let end = if self.waits[site.index()] { "" } else { "();" };
            self.line(start_ns, &duration, depth, format_args!("{label}{end}"))
        } else {
            self.line(time_ns, &duration, depth, format_args!("}} /* {label}{remark} */"))
        }
    }
}

pub(super) fn label(profile: &Profile, centre: CentreId) -> String {
    printable(&naming::readable(&profile.centres[centre.index()])).into_owned()
}

/// Prints the threads' calls, and says whether there was any to print.
pub fn write_replay(
    profile: &Profile,
    player: &mut Player,
    threads: &[ThreadId],
    out: &mut impl Write,
) -> io::Result<bool> {
    let sites = profile.trace.sites.iter();
    let labels: Vec<_> = sites.clone().map(|site| label(profile, site.centre)).collect();
    let (open, heading) = Default::default();
    let mut printer = Printer {
        labels: &labels,
        waits: sites.map(|it| profile.centres[it.centre.index()].as_wait().is_some()).collect(),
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
