//! The threads of an inspection. Those that are at the same place are listed together.

use crate::fit::shorten_paths;
use costscope_model::{Backtrace, Interner, Profile, StackFrame};
use costscope_text::{counted, printable};
use std::io::{self, Write};

const MAX_NAME_LEN: usize = 120;

fn groups(profile: &Profile) -> Vec<Vec<&Backtrace>> {
    let (mut places, mut groups) = (Interner::default(), Vec::<Vec<_>>::new());
    for backtrace in &profile.backtraces {
        let index = places.number((&backtrace.state, &backtrace.frames)) as usize;
        groups.resize_with(groups.len().max(index + 1), Vec::new);
        groups[index].push(backtrace);
    }
    // A thread that has crashed matters most.
    groups.sort_by_key(|it| !it[0].state.starts_with("got "));
    groups
}

fn heading(profile: &Profile, group: &[&Backtrace], max_listed: usize) -> String {
    let threads = group.iter().map(|it| &profile.threads[it.thread.index()]);
    let listed =
        Vec::from_iter(threads.take(max_listed).map(|it| format!("{} {}", it.tid, it.name)));
    let more = if group.len() > max_listed {
        format!(" and {} more", group.len() - max_listed)
    } else {
        String::new()
    };
    format!("{}{more}: {}", listed.join(", "), group[0].state)
}

fn describe(frame: &StackFrame, room: usize, is_brief: bool) -> String {
    let place = match &frame.source {
        Some(source) if is_brief => {
            source.to_string().rsplit('/').next().unwrap_or_default().into()
        }
        Some(source) => source.to_string(),
        None => frame.file.clone(),
    };
    let is_named = !frame.function.starts_with('[');
    let marks = [
        is_named.then_some(&*place),
        (frame.is_inlined && !is_brief).then_some("inlined"),
        frame.is_guess.then_some("guess"),
    ];
    let (name, marks) =
        (shorten_paths(&frame.function, room), Vec::from_iter(marks.into_iter().flatten()));
    if marks.is_empty() { name } else { format!("{name} ({})", marks.join(", ")) }
}

pub fn write_backtraces(
    profile: &Profile,
    width: Option<usize>,
    out: &mut impl Write,
) -> io::Result<()> {
    let room = width.map_or(usize::MAX, |it| (2 * it / 3).max(40));
    for (index, group) in groups(profile).iter().enumerate() {
        let title = heading(profile, group, if width.is_some() { 4 } else { usize::MAX });
        writeln!(
            out,
            "{}{} {}",
            if index == 0 { "" } else { "\n" },
            if group.len() == 1 { "Thread" } else { "Threads" },
            printable(&title)
        )?;
        for frame in &group[0].frames {
            writeln!(out, "    {}", printable(&describe(frame, room, width.is_some())))?;
        }
    }
    write_deadlocks(profile, room, width, out)
}

/// The nearest function of the user's own.
fn own_frame(backtrace: &Backtrace) -> Option<&StackFrame> {
    let frames = || backtrace.frames.iter().filter(|it| it.is_own());
    frames().find(|it| it.source.is_some()).or(frames().next())
}

fn write_deadlocks(
    profile: &Profile,
    room: usize,
    width: Option<usize>,
    out: &mut impl Write,
) -> io::Result<()> {
    let place = |thread, _| {
        let backtrace = profile.backtraces.iter().find(|it| it.thread == thread);
        let frame = backtrace.and_then(|it| own_frame(it).or(it.frames.first()));
        frame.map(|it| describe(it, room, true)).unwrap_or_default()
    };
    crate::waits::write_deadlocks(profile, place, width, out)
}

/// A line for each place that threads are at, with the nearest function of the user's own.
pub fn write_thread_summary(
    profile: &Profile,
    width: Option<usize>,
    out: &mut impl Write,
) -> io::Result<()> {
    const MAX_GROUPS: usize = 8;
    let (groups, room) = (groups(profile), width.map_or(MAX_NAME_LEN, |it| (it / 2).max(40)));
    writeln!(out, "\n{}", counted(profile.backtraces.len(), "thread"))?;
    for group in groups.iter().take(MAX_GROUPS) {
        let place = own_frame(group[0])
            .map_or(String::new(), |it| format!(", under {}", describe(it, room, true)));
        writeln!(out, "  {}", printable(&(heading(profile, group, 1) + &place)))?;
    }
    let rest = groups.iter().skip(MAX_GROUPS).map(Vec::len).sum::<usize>();
    if rest > 0 {
        writeln!(out, "  … and {}", counted(rest, "other"))?;
    }
    write_deadlocks(profile, room, width, out)
}
