//! The charts of speed-up, overall activity and granularity.

use super::style::{
    AMBER, BLUE, CRIMSON, CYAN, GREEN, GREY, RED, STATES, count_axis, finish, frame, time_axis,
};
use super::{processors, time};
use crate::svg::{Canvas, round_ticks};
use costscope_simulate::{Answer, Timeline};
use std::io::{self, Write};

const HEIGHT: f64 = 380.0;
const HEADROOM: f64 = 1.05;

pub fn write_speedup_chart(title: &str, answer: &Answer, out: &mut impl Write) -> io::Result<()> {
    let mut runs: Vec<_> = answer.runs.iter().map(|run| (f64::from(run.procs_used), run)).collect();
    runs.sort_by_key(|(_, run)| run.procs_used);
    let most = runs.last().map_or(1.0, |run| run.0);
    let best = runs.iter().map(|(_, run)| run.speedup).fold(answer.parallelism.min(most), f64::max);
    let top = HEADROOM * best.max(1.0);
    let mut canvas =
        Canvas::new(&format!("{title}: predicted speed-up by processors"), frame(HEIGHT), out)?;
    count_axis(&mut canvas, top)?;
    round_ticks(most)
        .try_for_each(|count| canvas.column_label(count / most, &count.to_string()))?;
    let knee = answer.parallelism.min(most);
    canvas.line([(0.0, 0.0), (knee / most, knee / top), (1.0, knee / top)], GREY)?;
    canvas.line(runs.iter().map(|(count, run)| (count / most, run.speedup / top)), GREEN)?;
    for (count, run) in runs {
        let tip =
            format!("{}: {:.2} times, {}", processors(run.procs), run.speedup, time(run.time_s));
        canvas.dot((count / most, run.speedup / top), GREEN, &tip)?;
    }
    finish(canvas, &[("predicted", GREEN), ("limit set by work and span", GREY)])
}

/// Two points for each bin, so that the outline is a staircase.
fn stairs(levels: &[f64], top: f64) -> Vec<(f64, f64)> {
    let x = |bin: usize| bin as f64 / levels.len() as f64;
    levels
        .iter()
        .enumerate()
        .flat_map(|(bin, level)| [(x(bin), level / top), (x(bin + 1), level / top)])
        .collect()
}

/// Draws the threads in each state over time. Sparks often outnumber threads a thousandfold, so
/// they have a scale of their own.
pub fn write_activity_chart(
    title: &str,
    timeline: &Timeline,
    out: &mut impl Write,
) -> io::Result<()> {
    let (threads, sparks) = (&timeline.activity.threads, &timeline.activity.sparks);
    let mut roofs = vec![vec![0.0; sparks.len()]];
    for (below, series) in threads.iter().enumerate() {
        roofs.push(roofs[below].iter().zip(series).map(|(floor, count)| floor + count).collect());
    }
    let peak = |series: &[f64]| series.iter().copied().fold(0.0, f64::max);
    let top = HEADROOM * peak(&roofs[threads.len()]).max(1.0);
    let title = format!(
        "{title}: threads on {}; run time {}, average parallelism {:.1}",
        processors(timeline.processors),
        time(timeline.time_s),
        threads[0].iter().sum::<f64>() / sparks.len() as f64
    );
    let mut canvas = Canvas::new(&title, frame(HEIGHT), out)?;
    for (pair, (_, colour)) in roofs.windows(2).zip(STATES).filter(|(pair, _)| pair[0] != pair[1]) {
        canvas.area(
            stairs(&pair[1], top).into_iter().chain(stairs(&pair[0], top).into_iter().rev()),
            colour,
        )?;
    }
    let (mut legend, label) =
        (STATES.to_vec(), format!("sparks (own scale, up to {:.0})", peak(sparks)));
    if peak(sparks) >= 0.5 {
        canvas.line(stairs(sparks, HEADROOM * peak(sparks)), CRIMSON)?;
        legend.push((&label, CRIMSON));
    }
    count_axis(&mut canvas, top)?;
    time_axis(&mut canvas, timeline.time_s)?;
    finish(canvas, &legend)
}

pub fn write_granularity_chart(
    title: &str,
    answer: &Answer,
    out: &mut impl Write,
) -> io::Result<()> {
    const MAX_LABELS: usize = 10;
    let mut buckets = [(0.0, 0.0); 64];
    for it in answer.task_sizes.iter().flat_map(|site| &site.histogram) {
        let (tasks, work) = &mut buckets[it.log2_ns as usize];
        (*tasks, *work) = (*tasks + it.tasks as f64, *work + it.work_s);
    }
    let first = buckets.iter().position(|it| it.0 > 0.0).unwrap_or(0).saturating_sub(1);
    let last = buckets.iter().rposition(|it| it.0 > 0.0).unwrap_or(0);
    let buckets = &buckets[first..buckets.len().min(last + 2)];
    let top = HEADROOM * buckets.iter().map(|it| it.0).fold(1.0, f64::max);
    let x = |bucket: usize| bucket as f64 / buckets.len() as f64;
    let edge_s = |bucket: usize| 2f64.powi((first + bucket) as i32) / 1e9;
    let mut canvas = Canvas::new(&format!("{title}: tasks by their own work"), frame(HEIGHT), out)?;
    count_axis(&mut canvas, top)?;
    for (bucket, (tasks, _)) in buckets.iter().enumerate().filter(|(_, it)| it.0 > 0.0) {
        let colour = if edge_s(bucket + 1) <= answer.break_even_s { RED } else { CYAN };
        canvas.bar([x(bucket) + 0.002, x(bucket + 1) - 0.002], [0.0, tasks / top], colour, 1.0)?;
    }
    for bucket in (0..=buckets.len()).step_by(buckets.len().div_ceil(MAX_LABELS)) {
        canvas.column_label(x(bucket), &time(edge_s(bucket)))?;
    }
    let (tasks, work): (Vec<_>, Vec<_>) = buckets.iter().copied().unzip();
    for (amounts, colour) in [(tasks, BLUE), (work, AMBER)] {
        let sum = |end: usize| amounts[..end].iter().sum::<f64>();
        let whole = HEADROOM * sum(amounts.len()).max(f64::MIN_POSITIVE);
        canvas.line((0..=amounts.len()).map(|end| (x(end), sum(end) / whole)), colour)?;
    }
    finish(
        canvas,
        &[
            ("tasks", CYAN),
            ("too small to pay", RED),
            ("cumulative tasks (0 to 100%)", BLUE),
            ("cumulative work (0 to 100%)", AMBER),
        ],
    )
}
