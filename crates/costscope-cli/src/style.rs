//! How wide text may be, and how it gives sizes.

use costscope_report::Sizes;
use std::io::{self, IsTerminal};

/// How tables of sizes are written.
#[derive(clap::Args, Default)]
#[group(skip)]
pub struct Style {
    /// Give sizes to the byte
    #[arg(long, help_heading = "Layout")]
    bytes: bool,
    /// Lay out as for a terminal this wide; 0 cuts nothing
    #[arg(long, value_name = "COLUMNS", help_heading = "Layout")]
    width: Option<u16>,
}

impl Style {
    pub fn sizes(&self) -> Sizes {
        if self.bytes { Sizes::Exact } else { Sizes::Rounded }
    }

    pub fn cuts_nothing(&self) -> bool {
        self.width == Some(0)
    }

    pub fn width(&self) -> Option<usize> {
        width(self.width)
    }
}

/// The width to fit: the one that was asked for, or the terminal's.
pub fn width(asked: Option<u16>) -> Option<usize> {
    const USUAL_WIDTH: u16 = 80;
    let terminal = || {
        let size = terminal_size::terminal_size_of(io::stdout());
        io::stdout().is_terminal().then(|| size.map_or(USUAL_WIDTH, |(width, _)| width.0))
    };
    asked.or_else(terminal).filter(|&width| width > 0).map(usize::from)
}

/// The width of the summary that follows a recording on stderr.
pub fn summary_width() -> usize {
    const WIDTH_IN_LOGS: usize = 120;
    terminal_size::terminal_size_of(io::stderr()).map_or(WIDTH_IN_LOGS, |(width, _)| width.0.into())
}
