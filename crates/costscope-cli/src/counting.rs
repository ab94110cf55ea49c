//! The options of a profile that `run` and `attach` share.

use crate::units::seconds;
use crate::usage_error;
use crate::walking::Walking;
use costscope_model::Pattern;
use costscope_record::{self as record, HeapOptions, Selection};
use std::time::Duration;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Auto {
    /// Every function that was not inlined
    All,
    /// Functions in the dynamic symbol table
    Exported,
    /// No function: only time and allocation are recorded
    None,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Counting {
    /// Which functions are cost centres [default: all, or none if --include is given]
    #[arg(long, value_name = "WHICH")]
    auto: Option<Auto>,
    /// Make matching functions, modules or libraries cost centres
    #[arg(long, value_name = "PAT")]
    include: Vec<Pattern>,
    /// Leave matching functions, modules or libraries alone
    #[arg(long, value_name = "PAT")]
    exclude: Vec<Pattern>,
    /// CPU time between samples; 0 takes none, of waits either
    #[arg(short = 'V', long, value_name = "SECS", default_value = "0.001", value_parser = tick)]
    pub tick: Duration,
    /// Take censuses of the live heap, by stack and module
    #[arg(long, help_heading = "Heap")]
    heap: bool,
    /// As --heap, and find each block's type and who holds it. --retainer and --describe imply this
    #[arg(long, help_heading = "Heap")]
    retainers: bool,
    /// Wall time between censuses; `off` keeps only the one at exit [default: 0.1, or more if walks take long]
    #[arg(short, long, value_name = "SECS|off", value_parser = interval, help_heading = "Heap")]
    pub interval: Option<Duration>,
    #[command(flatten)]
    walking: Walking,
}

fn tick(text: &str) -> Result<Duration, String> {
    let tick = seconds(text)?;
    if tick.is_zero() || (Duration::from_micros(10)..=Duration::from_secs(60)).contains(&tick) {
        // GHC's reports give the interval in whole microseconds.
        Ok(Duration::from_micros((tick.as_secs_f64() * 1e6).round() as u64))
    } else {
        Err("give between 0.00001 and 60 seconds, or 0 for no samples".into())
    }
}

fn interval(text: &str) -> Result<Duration, String> {
    let interval = if text == "off" {
        Duration::MAX
    } else {
        seconds(text).map_err(|error| error + ", or `off`")?
    };
    let is_sane = interval >= Duration::from_millis(1);
    is_sane
        .then_some(interval)
        .ok_or("give at least 0.001 seconds, or `off` for a census only at exit".into())
}

impl Counting {
    pub fn finds_retainers(&self) -> bool {
        self.retainers || self.walking.asks_for_a_walk()
    }

    pub fn heap(&self) -> anyhow::Result<Option<HeapOptions>> {
        const USUAL_INTERVAL: Duration = Duration::from_millis(100);
        let retainers = self.finds_retainers().then(|| self.walking.options()).transpose()?;
        let is_wanted = self.heap || retainers.is_some();
        if self.walking.max_members.is_some() && retainers.is_none() {
            return Err(usage_error("-R limits retainer sets; add --retainers"));
        } else if self.interval.is_some() && !is_wanted {
            return Err(usage_error("-i is the time between censuses; add --heap or --retainers"));
        }
        let interval =
            Some(self.interval.unwrap_or(USUAL_INTERVAL)).filter(|&it| it != Duration::MAX);
        let is_paced = self.interval.is_none() && retainers.is_some();
        Ok(is_wanted.then_some(HeapOptions { interval, is_paced, retainers }))
    }

    pub fn chooses_functions(&self) -> bool {
        self.auto.is_some() || !self.include.is_empty() || !self.exclude.is_empty()
    }

    pub fn selection(self) -> Selection {
        let Self { auto, include, exclude, .. } = self;
        let auto = match auto {
            Some(Auto::All) => record::Auto::All,
            Some(Auto::Exported) => record::Auto::Exported,
            None if include.is_empty() => record::Auto::All,
            Some(Auto::None) | None => record::Auto::None,
        };
        Selection { auto, include, exclude }
    }
}
