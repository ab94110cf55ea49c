//! GHC's time and allocation reports, and its heap profile.

pub mod gr;
pub mod hp;
pub mod json;
pub mod prof;
pub mod read;

use costscope_model::Profile;

fn end_time(profile: &Profile) -> String {
    time_after(profile, profile.elapsed_ms)
}

/// A time in the recording, as `Fri Dec  4 11:22 2026`.
fn time_after(profile: &Profile, elapsed_ms: u64) -> String {
    date(profile.run.start_unix_ms.saturating_add_unsigned(elapsed_ms))
}

fn date(unix_ms: i64) -> String {
    let time = jiff::Timestamp::from_millisecond(unix_ms).unwrap_or_default();
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%a %b %e %H:%M %Y").to_string()
}
