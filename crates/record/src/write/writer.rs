//! Naming and storing each checkpoint, and answering whoever waits for it.

use super::names::Namer;
use super::profile_file::ProfileFile;
use super::trace_file::TraceFile;
use crate::arena::{self, ArenaOffset};
use crate::collect::Checkpoint;
use crate::modules::Context;
use crate::options::ModeOptions;
use crate::outcome::{Recorded, Tell};
use costscope_model::{Exit, Profile};
use costscope_wire::Request;
use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::mpsc::Receiver;

enum Store<'a> {
    Profile(ProfileFile<'a>),
    Trace(TraceFile<'a>),
}

pub enum Destination {
    Open(File),
    /// A trace with no launcher leaves the file alone until the process with this id makes a call.
    AtFirstCall {
        pid: u32,
    },
}

pub struct Writer<'a> {
    context: &'a Context<'a>,
    profile: Profile,
    store: Store<'a>,
    /// The process whose first call opens the file, if the file is not open from the start.
    opener: Option<u32>,
}

impl<'a> Writer<'a> {
    /// Empties the file, and starts the recording in it.
    pub fn new(
        context: &'a Context,
        profile: Profile,
        path: PathBuf,
        destination: Destination,
        tell: Tell<'a>,
    ) -> Self {
        let (file, opener) = match destination {
            Destination::Open(file) => (Some(file), None),
            Destination::AtFirstCall { pid } => (None, Some(pid)),
        };
        let trace =
            if let ModeOptions::Trace(trace) = &context.options.mode { Some(trace) } else { None };
        let store = match (file, trace) {
            (Some(file), None) => {
                let mut output = ProfileFile::new(path, file, tell)
                    .rotating(context.options.attach.and_then(|it| it.rotation));
                output.begin(&profile.run);
                Store::Profile(output)
            }
            (file, trace) => {
                let mut output =
                    TraceFile::new(path, file, trace.and_then(|it| it.flight_bytes), tell);
                output.begin(&profile);
                Store::Trace(output)
            }
        };
        Self { context, profile, store, opener }
    }

    /// `finished` runs before anyone hears that the last checkpoint is written.
    pub fn write_all(
        self,
        checkpoints: Receiver<Checkpoint>,
        finished: &dyn Fn(&Recorded),
    ) -> Recorded {
        let Self { context, mut profile, mut store, opener } = self;
        let arena = context.arena;
        let answer = |requests_done, awaited_by: &[ArenaOffset]| {
            arena.session().answered.store(requests_done, Release);
            let requests = awaited_by.iter().filter_map(|&offset| arena.get::<Request>(offset));
            requests.for_each(|request| arena::answer(request, 0));
        };
        let (mut namer, mut last) = (Namer::new(context), Default::default());
        for Checkpoint { update, centres, requests_done, awaited_by, batch } in checkpoints {
            let update = namer.complete(&profile, update, centres);
            match &mut store {
                Store::Profile(output) => output.add(&mut profile, update),
                Store::Trace(output) => {
                    let has_begun = arena.session().tracing.has_begun.load(Relaxed) != 0;
                    let opener =
                        opener.filter(|_| has_begun).map(|pid| (pid, context.options.is_forced));
                    output.add(&mut profile, update, &batch, opener);
                }
            }
            if profile.exit.is_some() {
                last = (requests_done, awaited_by, batch);
            } else {
                answer(requests_done, &awaited_by);
            }
        }
        let path = match store {
            Store::Profile(output) => output.finish(&profile),
            Store::Trace(output) => output.finish(),
        };
        let ((requests_done, awaited_by, batch), exit) =
            (last, profile.exit.unwrap_or(Exit::Code(1)));
        let recorded = Recorded { profile, exit, path, calls: batch.calls };
        finished(&recorded);
        answer(requests_done, &awaited_by);
        recorded
    }
}
