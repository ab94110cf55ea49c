//! Attaching to programs that the tests have started.

use super::{Job, RECORDING, Recording, Sandbox, binary};
use rustix::process::Signal;

impl Sandbox {
    #[track_caller]
    pub fn build_attached(&self, name: &str, flags: &[&str]) -> String {
        self.build_as(name, &format!("attached/{name}.c"), flags)
    }

    /// Starts `attach` behind a `launcher`, and waits until it records.
    #[track_caller]
    pub fn attach(&self, launcher: &[&str], job: &Job, options: &[&str]) -> Job {
        let words = [binary(), "attach", &job.id().to_string(), "-o", RECORDING];
        let recorder = Job::start(self.command(&[launcher, &words, options].concat()));
        recorder.expect_message("Ctrl-C");
        recorder
    }

    /// Ends an `attach` as Ctrl-C does.
    #[track_caller]
    pub fn detach(&self, recorder: Job) -> Recording {
        recorder.signal(Signal::INT);
        let recording = self.finish_recording(recorder);
        assert_eq!(recording.run.status, 0, "{:?}", recording.run);
        recording
    }
}
