//! A trace's calls, with a track for each thread and a row for each depth.

use super::on_stack::OnStack;
use super::self_time::SelfTime;
use super::spans::{Flag, Span, Spans};
use super::{Timeline, Track};
use crate::Page;
use crate::stacks::Rows;
use costscope_formats::recording::Player;
use costscope_model::{
    CaveatKind, Event, FunctionTimes, Marks, Placement, Profile, ThreadId, Tree, naming,
};
use costscope_text::with_commas;
use std::io;

const DEEPEST: usize = 500;

pub struct Traced<'a, 'file> {
    pub player: &'a mut Player<'file>,
    pub threads: &'a [ThreadId],
    pub functions: &'a [FunctionTimes],
    /// The most calls to embed. Beyond that, the shortest are merged.
    pub max_calls: usize,
}

struct OpenSpan {
    start_ns: u64,
    centre: u32,
    node: u32,
    flags: u8,
}

struct Follower<'a> {
    /// The tree's centre for each site.
    centres: Vec<u32>,
    spans: Spans,
    self_time: SelfTime<'a>,
    on_stack: OnStack,
    hidden_calls: u64,
}

impl Follower<'_> {
    /// Plays a thread into spans and samples, and gives the moments at which events were lost.
    fn follow(&mut self, player: &mut Player, thread: ThreadId) -> io::Result<Vec<(u64, String)>> {
        let (mut open, mut last_ns, mut losses) = (Vec::<OpenSpan>::new(), 0, Vec::new());
        player.play(thread, |time_ns, event| {
            if let Some(top) = open.last() {
                self.self_time.charge(thread.0, top.node, last_ns, time_ns);
            }
            last_ns = time_ns;
            let flags = match event {
                Event::Resume(_) => Flag::Resumed as u8,
                Event::Cut => Flag::Cut as u8,
                Event::Unwind => Flag::Unwound as u8,
                Event::Inferred => Flag::Inferred as u8,
                Event::Suspend(_) => Flag::Suspended as u8,
                _ => 0,
            };
            match event {
                Event::Enter(site) | Event::Resume(site) => {
                    let centre = self.centres[site.index()];
                    let node = self.self_time.step(open.last().map_or(0, |it| it.node), centre);
                    self.on_stack.enter(centre, time_ns);
                    open.push(OpenSpan { start_ns: time_ns, centre, node, flags });
                }
                Event::Lost(count) => {
                    losses.push((time_ns, format!("{} events lost", with_commas(count))))
                }
                _ => match open
                    .pop()
                    .inspect(|it| self.on_stack.leave(thread.0, it.centre, time_ns))
                    .filter(|_| open.len() < DEEPEST)
                {
                    Some(call) => {
                        let span =
                            Span::new(call.start_ns, time_ns, call.centre, call.flags | flags);
                        self.spans.add(thread.index(), open.len(), span);
                    }
                    None => self.hidden_calls += 1,
                },
            }
            Ok(())
        })?;
        self.self_time.flush(thread.0);
        Ok(losses)
    }
}

fn label(profile: &Profile, thread: ThreadId) -> String {
    let thread = &profile.threads[thread.index()];
    let (process, own) =
        (&profile.processes[thread.process.index()], format!("{} ({})", thread.name, thread.tid));
    if profile.processes.len() > 1 {
        format!("{own} in {} ({})", process.name(), process.pid)
    } else {
        own
    }
}

impl Page {
    /// Fills in the samples, and gives the start of their first bucket and the width of each.
    pub(crate) fn add_trace(
        &mut self,
        profile: &Profile,
        Traced { player, threads, max_calls, .. }: Traced,
        tree: &Tree,
        placement: &Placement,
        rows: &mut Rows,
    ) -> io::Result<(u64, u64)> {
        let window = player.window().clone();
        let chunks = threads.iter().flat_map(|&thread| player.chunks(thread));
        let start_ns = *window.start();
        let first_ns = chunks.clone().map(|it| it.start_ns).min().unwrap_or(0).max(start_ns);
        let end_ns = chunks.map(|it| it.end_ns).max().unwrap_or(0).min(*window.end()).max(first_ns);
        let self_time = SelfTime::new(tree, first_ns, end_ns);
        let mut follower = Follower {
            centres: profile
                .trace
                .sites
                .iter()
                .map(|it| placement.centre(it.centre) as u32)
                .collect(),
            spans: Spans::new(profile.threads.len(), max_calls),
            on_stack: OnStack::new(tree.centres.len(), first_ns, self_time.bucket_ns),
            self_time,
            hidden_calls: 0,
        };
        let losses = threads.iter().map(|&thread| follower.follow(player, thread));
        let losses = losses.collect::<io::Result<Vec<_>>>()?;
        let Follower { spans, self_time, on_stack, hidden_calls, .. } = follower;

        if hidden_calls > 0 {
            let calls = with_commas(hidden_calls);
            self.add_caveat(CaveatKind::Omitted.says(format!(
                "The timeline leaves out {calls} calls that lie more than {DEEPEST} levels deep."
            )));
        }

        let marks = Marks::new(profile, &window);
        let tracks = threads.iter().zip(losses).map(|(&thread, losses)| {
            let own = marks.of(thread).iter().map(|it| (it.time_ns, it.text.clone()));
            let mut marks: Vec<_> = own.chain(losses).collect();
            marks.sort_by_key(|mark| mark.0);
            Track {
                id: thread.0,
                label: label(profile, thread),
                rows: spans.columns(thread.index()),
                load: None,
                marks,
            }
        });
        let tracks: Vec<_> =
            tracks.filter(|it| !it.rows.is_empty() || !it.marks.is_empty()).collect();
        if !tracks.is_empty() {
            let timeline = Timeline {
                start_ns: first_ns,
                end_ns,
                names: tree.centres.iter().map(naming::readable).collect(),
                tracks,
                grain_ns: spans.grain_ns,
                counters: Vec::new(),
            };
            self.add_timeline(&timeline)?;
        }
        rows.samples = self_time.samples;
        rows.on_stack = on_stack.into_rows(&self_time.is_cut_off);
        Ok((first_ns, self_time.bucket_ns))
    }
}
