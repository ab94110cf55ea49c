//! GHC's time and allocation reports.

pub mod json;
pub mod prof;

use costscope_model::Profile;

/// When the recording ended, as `Fri Dec  4 11:22 2026`.
fn end_time(profile: &Profile) -> String {
    let end = profile.run.start_unix_ms.saturating_add_unsigned(profile.elapsed_ms);
    let end = jiff::Timestamp::from_millisecond(end).unwrap_or_default();
    end.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%a %b %e %H:%M %Y").to_string()
}
