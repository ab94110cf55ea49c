//! `costscope census` and `costscope save`, which ask something of a running recorder.

use anyhow::{anyhow, ensure};
use costscope_record::{Recording, Request, request};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Target {
    /// The file that is being recorded, or the id of the recorder or of any process under it
    #[arg(value_name = "FILE|PID")]
    recording: PathBuf,
}

impl Target {
    pub fn ask(self, what: Request) -> anyhow::Result<()> {
        let name = self.recording;
        let (verb, command) =
            if what == Request::Census { ("take a census of", "run") } else { ("save", "trace") };
        let pid = name.to_str().and_then(|text| text.parse().ok()).filter(|_| !name.exists());
        ensure!(
            pid.is_some() || name.exists(),
            "there is no file {}; give the one that `costscope {command}` is writing, or a process id",
            name.display()
        );
        let recording = pid.map_or_else(|| Recording::File(name.clone()), Recording::Process);
        request(&recording, what)
            .map_err(|error| anyhow!("cannot {verb} {}: {error}", name.display()))
    }
}
