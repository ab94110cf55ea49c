//! `replay --json`

use super::{begin, mark_row};
use costscope_formats::json::List;
use costscope_formats::recording::Player;
use costscope_model::{Event, Marks, Profile, ThreadId};
use serde::Serialize;
use std::io::{self, Write};

#[derive(Default, Serialize)]
struct Row<'a> {
    time_ns: u64,
    event: &'static str,
    depth: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    function: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    duration_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    inferred: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    future: Option<u32>,
}

fn write_events<W: Write>(
    profile: &Profile,
    player: &mut Player,
    thread: ThreadId,
    list: &mut List<W>,
) -> io::Result<()> {
    let mut open = Vec::new();
    player.play(thread, |time_ns, event| {
        let row = Row { time_ns, depth: open.len(), ..Row::default() };
        let name = match event {
            Event::Enter(_) => "enter",
            Event::Resume(_) => "resume",
            Event::Unwind => "unwind",
            Event::Return | Event::Inferred | Event::Finish(_) => "return",
            Event::Cut | Event::Suspend(_) => "cut",
            Event::Lost(count) => {
                return list.row(Row { event: "lost", count: Some(count), ..row });
            }
        };
        if let Event::Enter(site) | Event::Resume(site) = event {
            let function =
                Some(&*profile.centres[profile.trace.sites[site.index()].centre.index()].label);
            open.push((function, time_ns));
            return list.row(Row { event: name, function, ..row });
        }
        let Some((function, start_ns)) = open.pop() else { return Ok(()) };
        list.row(Row {
            event: name,
            depth: open.len(),
            function,
            duration_ns: Some(time_ns - start_ns),
            inferred: event == Event::Inferred,
            future: if let Event::Suspend(it) | Event::Finish(it) = event {
                Some(it)
            } else {
                None
            },
            ..row
        })
    })
}

pub fn write_replay(
    profile: &Profile,
    player: &mut Player,
    threads: &[ThreadId],
    out: &mut impl Write,
) -> io::Result<()> {
    let (mut object, marks) =
        (begin(profile, &profile.caveats, out)?, Marks::new(profile, player.window()));
    object.list("threads", |list| {
        threads.iter().try_for_each(|&id| {
            let (thread, mut object) = (&profile.threads[id.index()], list.object()?);
            object.field("pid", profile.processes[thread.process.index()].pid)?;
            object.field("tid", thread.tid)?;
            object.field("name", &thread.name)?;
            object.rows("marks", marks.of(id).iter().map(|mark| mark_row(mark)))?;
            object.list("events", |list| write_events(profile, player, id, list))?;
            object.end()
        })
    })?;
    object.end()
}
