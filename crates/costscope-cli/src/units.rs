//! Times, sizes and shares on the command line.

use std::time::Duration;

fn amount(text: &str) -> Option<f64> {
    text.parse().ok().filter(|amount| *amount >= 0.0)
}

fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    amount(text)
        .map(duration)
        .ok_or("give a number of seconds, with a decimal point, such as 0.01".into())
}

/// Parses a time: seconds, or a number with its unit.
pub fn time(text: &str) -> Result<Duration, String> {
    let units = [("ns", 1e9), ("us", 1e6), ("µs", 1e6), ("ms", 1e3), ("s", 1.0), ("", 1.0)];
    let mut readings = units.into_iter().filter_map(|(unit, per_second)| {
        Some(amount(text.strip_suffix(unit)?.trim_end())? / per_second)
    });
    readings
        .next()
        .map(duration)
        .ok_or("give seconds with a decimal point, or a unit: ns, us, ms or s, as in 1.5ms".into())
}

/// A time since the start of a recording, or before its end.
#[derive(Clone, Copy)]
pub struct Instant {
    distance: Duration,
    is_before_end: bool,
}

impl Instant {
    pub fn ns(self, end: Duration) -> u64 {
        let time =
            if self.is_before_end { end.saturating_sub(self.distance) } else { self.distance };
        time.as_nanos().try_into().unwrap_or(u64::MAX)
    }
}

pub fn instant(text: &str) -> Result<Instant, String> {
    let before_end = text.strip_prefix('-');
    Ok(Instant { distance: time(before_end.unwrap_or(text))?, is_before_end: before_end.is_some() })
}

/// Parses a number of MiB into bytes.
pub fn mebibytes(text: &str, most: u32) -> Result<u64, String> {
    let mebibytes = amount(text).filter(|&it| (0.125..=most.into()).contains(&it));
    let bytes = mebibytes.map(|mebibytes| (mebibytes * f64::from(1 << 20)) as u64);
    bytes.ok_or(format!("give a number of MiB from 0.125 to {most}, with no unit"))
}

pub fn percent(text: &str) -> Result<f64, &'static str> {
    let percent =
        text.trim_end_matches('%').parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
    percent.ok_or("give a number from 0 to 100, with a decimal point, such as 0.5")
}
