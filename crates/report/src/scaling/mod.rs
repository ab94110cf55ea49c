//! What a simulation predicts, as text and charts.

mod charts;
mod statistics;
mod strips;
mod style;
mod text;

pub use charts::{write_activity_chart, write_granularity_chart, write_speedup_chart};
pub use statistics::{write_statistics, write_totals};
pub use strips::{write_processor_chart, write_thread_chart};
pub use text::write_answer;

fn time(seconds: f64) -> String {
    crate::trace::duration((seconds * 1e9).round() as u64)
}

/// A number of processors in words. 0 is Light mode.
fn processors(count: u32) -> String {
    match count {
        0 => "unlimited processors".into(),
        _ => costscope_text::counted(count as usize, "processor"),
    }
}
