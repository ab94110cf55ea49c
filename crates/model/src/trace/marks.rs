//! The marks of a trace, to be shown among each thread's events.

use super::Window;
use crate::{Mark, Profile, ThreadId};

/// A trace's marks, in order of thread, then time.
pub struct Marks<'a>(Vec<&'a Mark>);

impl<'a> Marks<'a> {
    pub fn new(profile: &'a Profile, window: &Window) -> Self {
        let mut marks = profile.marks_where(|mark| window.contains(&mark.time_ns));
        marks.sort_by_key(|mark| mark.thread);
        Self(marks)
    }

    pub fn of(&self, thread: ThreadId) -> &[&'a Mark] {
        let rest = &self.0[self.0.partition_point(|mark| mark.thread < thread)..];
        &rest[..rest.partition_point(|mark| mark.thread == thread)]
    }

    /// Takes off the front the marks that come before an event at this time.
    pub fn take_before<'b>(marks: &mut &'b [&'a Mark], time_ns: u64) -> &'b [&'a Mark] {
        let earlier = marks.iter().take_while(|mark| mark.time_ns < time_ns).count();
        marks.split_off(..earlier).unwrap_or_default()
    }
}
