//! Tells a terminal that debug info is being read.

use costscope_text::printable;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::cell::OnceCell;
use std::time::Duration;

/// A spinner, which shows from the first file on, and goes when this is dropped.
pub struct Reading(OnceCell<ProgressBar>);

impl Reading {
    pub fn start() -> Self {
        Self(OnceCell::new())
    }

    pub fn show(&self, file: &str) {
        let spinner = self.0.get_or_init(|| {
            let style = ProgressStyle::with_template(
                "{spinner} Reading the debug info of {msg}, {elapsed} so far",
            );
            let spinner = ProgressBar::new_spinner()
                .with_style(style.unwrap_or(ProgressStyle::default_spinner()))
                .with_finish(ProgressFinish::AndClear)
                .with_message(printable(file).into_owned());
            spinner.enable_steady_tick(Duration::from_millis(100));
            spinner
        });
        spinner.set_message(printable(file).into_owned());
    }
}
