//! Tells a terminal that debug info is being read.

use costscope_binary::debuginfod;
use costscope_text::printable;
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressState, ProgressStyle};
use std::cell::OnceCell;
use std::time::Duration;

fn write_download(_: &ProgressState, out: &mut dyn std::fmt::Write) {
    if let Some(debuginfod::Progress { server, bytes, total }) = debuginfod::progress() {
        let total = total.map_or(String::new(), |total| format!(" of {}", HumanBytes(total)));
        let _ = write!(out, " from {}: {}{total}", printable(&server), HumanBytes(bytes));
    }
}

/// A spinner, which shows from the first file on, and goes when this is dropped.
pub struct Reading(OnceCell<ProgressBar>);

impl Reading {
    pub fn start() -> Self {
        Self(OnceCell::new())
    }

    pub fn show(&self, file: &str) {
        let spinner = self.0.get_or_init(|| {
            let style = ProgressStyle::with_template(
                "{spinner} Reading the debug info of {msg}{download}, {elapsed} so far",
            );
            let spinner = ProgressBar::new_spinner()
                .with_style(
                    style
                        .unwrap_or(ProgressStyle::default_spinner())
                        .with_key("download", write_download),
                )
                .with_finish(ProgressFinish::AndClear)
                .with_message(printable(file).into_owned());
            spinner.enable_steady_tick(Duration::from_millis(100));
            spinner
        });
        spinner.set_message(printable(file).into_owned());
    }
}
