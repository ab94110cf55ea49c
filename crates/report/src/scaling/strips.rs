//! The charts with a row for each processor, or for each thread.

use super::style::{AMBER, GREEN, RED, STATES, finish, frame, time_axis};
use crate::fit::shorten;
use crate::svg::Canvas;
use costscope_model::tasks::TaskSite;
use costscope_simulate::{ThreadState, Timeline};
use std::io::{self, Write};

/// A queue of this many threads fills its band.
const SATURATION: f64 = 20.0;
const LABEL_COLUMNS: usize = 38;

/// Stretches of equal values, as shares of the whole.
fn stretches<T: Copy + PartialEq>(values: &[T]) -> impl Iterator<Item = ([f64; 2], T)> {
    let x = |bin: usize| bin as f64 / values.len() as f64;
    values.chunk_by(|a, b| a == b).scan(0, move |end, same| {
        *end += same.len();
        Some(([x(*end - same.len()), x(*end)], same[0]))
    })
}

fn heading(title: &str, what: &str, shown: usize, all: u64) -> String {
    if shown as u64 == all {
        format!("{title}: {what} over time")
    } else {
        format!("{title}: the first {shown} of {all} {what} over time")
    }
}

/// The height of the plot, and of a row within it.
fn heights(rows: usize) -> (f64, f64) {
    let rows = rows.max(1) as f64;
    (rows * (400.0 / rows).round().clamp(14.0, 48.0), 1.0 / rows)
}

pub fn write_processor_chart(
    title: &str,
    timeline: &Timeline,
    out: &mut impl Write,
) -> io::Result<()> {
    const SHADES: f64 = 10.0;
    let (height, row) = heights(timeline.strips.len());
    let title = heading(title, "processors", timeline.strips.len(), timeline.processors.into());
    let mut canvas = Canvas::new(&title, frame(height), out)?;
    for (number, strip) in timeline.strips.iter().enumerate() {
        let base = 1.0 - (number as f64 + 0.7) * row;
        canvas.row_label(base + 0.3 * row, &format!("processor {number}"))?;
        let shades: Vec<_> =
            strip.running.iter().map(|it| (it * SHADES).round() / SHADES).collect();
        for (x, shade) in stretches(&shades).filter(|it| it.1 > 0.0) {
            canvas.bar(x, [base, base + 0.62 * row], GREEN, shade.min(1.0))?;
        }
        for (counts, colour, reach) in [(&strip.runnable, AMBER, 0.5), (&strip.blocked, RED, -0.28)]
        {
            let counts: Vec<_> = counts.iter().map(|it| it.round().min(SATURATION)).collect();
            for (x, count) in stretches(&counts).filter(|it| it.1 > 0.0) {
                let edge = base + reach * row * (count / SATURATION).sqrt();
                canvas.bar(x, [base.min(edge), base.max(edge)], colour, 1.0)?;
            }
        }
    }
    time_axis(&mut canvas, timeline.time_s)?;
    finish(
        canvas,
        &[("busy", GREEN), ("queued threads, up to 20", AMBER), ("blocked threads, up to 20", RED)],
    )
}

pub fn write_thread_chart(
    title: &str,
    timeline: &Timeline,
    sites: &[TaskSite],
    out: &mut impl Write,
) -> io::Result<()> {
    let (height, row) = heights(timeline.lives.len());
    let title = heading(title, "threads", timeline.lives.len(), timeline.threads);
    let mut canvas = Canvas::new(&title, frame(height), out)?;
    for (number, life) in timeline.lives.iter().enumerate() {
        let middle = 1.0 - (number as f64 + 0.5) * row;
        let label = format!("{} #{}", sites[life.site.index()].label, life.thread);
        canvas.row_label(middle, &shorten(&label, LABEL_COLUMNS))?;
        for (x, state) in stretches(&life.states).filter_map(|(x, state)| Some((x, state?))) {
            let half = row
                * match state {
                    ThreadState::Running => 0.38,
                    ThreadState::Fetching => 0.08,
                    _ => 0.18,
                };
            canvas.bar(x, [middle - half, middle + half], STATES[state as usize].1, 1.0)?;
        }
    }
    time_axis(&mut canvas, timeline.time_s)?;
    finish(canvas, &STATES)
}
