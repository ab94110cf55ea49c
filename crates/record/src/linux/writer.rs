//! Naming and storing each checkpoint, and answering whoever waits for it.

use super::arena::Arena;
use super::catalogue::Catalogue;
use super::collect::Checkpoint;
use super::names::Names;
use super::output::Output;
use super::trace_output::TraceOutput;
use super::{Tell, server};
use crate::{Options, Recorded};
use costscope_model::{Exit, Profile};
use costscope_wire::Request;
use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::mpsc::Receiver;

enum Store<'a> {
    Profile(Output<'a>),
    Trace(TraceOutput<'a>),
}

pub struct Writer<'a> {
    profile: Profile,
    store: Store<'a>,
    attached_to: Option<u32>,
}

impl<'a> Writer<'a> {
    /// Empties the file and starts the recording in it. Only a trace can do without one at first.
    pub fn new(
        options: &Options,
        profile: Profile,
        path: PathBuf,
        file: Option<File>,
        tell: Tell<'a>,
    ) -> Self {
        let store = match (file, &options.trace) {
            (Some(file), None) => {
                let mut output = Output::new(path, file, tell);
                output.begin(&profile.run);
                Store::Profile(output)
            }
            (file, trace) => {
                let mut output = TraceOutput::new(
                    path,
                    file,
                    trace.as_ref().and_then(|it| it.flight_bytes),
                    tell,
                );
                output.begin(&profile);
                Store::Trace(output)
            }
        };
        Self { profile, store, attached_to: None }
    }

    pub fn attached_to(self, pid: u32) -> Self {
        Self { attached_to: Some(pid), ..self }
    }

    /// `finished` runs before anyone hears that the last checkpoint is written.
    pub fn write_all(
        self,
        checkpoints: Receiver<Checkpoint>,
        arena: &Arena,
        catalogue: &Catalogue,
        finished: &dyn Fn(&Recorded),
    ) -> Recorded {
        let Self { mut profile, mut store, attached_to } = self;
        let answer = |requests_done, awaited_by: &[u64]| {
            arena.session().answered.store(requests_done, Release);
            let requests = awaited_by.iter().filter_map(|&offset| arena.get::<Request>(offset));
            requests.for_each(|request| server::answer(request, 0));
        };
        let (mut names, mut last) = (Names::new(catalogue), Default::default());
        for Checkpoint { update, centres, requests_done, batch } in checkpoints {
            let update = names.complete(update, centres);
            match &mut store {
                Store::Profile(output) => output.add(&mut profile, update),
                Store::Trace(output) => {
                    let has_begun = arena.session().tracing.has_begun.load(Relaxed) != 0;
                    output.add(&mut profile, update, &batch, attached_to.filter(|_| has_begun));
                }
            }
            if profile.exit.is_some() {
                last = (requests_done, batch);
            } else {
                answer(requests_done, &batch.awaited_by);
            }
        }
        let path = match store {
            Store::Profile(output) => output.finish(&profile),
            Store::Trace(output) => output.finish(),
        };
        let ((requests_done, batch), exit) = (last, profile.exit.unwrap_or(Exit::Code(1)));
        let recorded = Recorded { profile, exit, path, calls: batch.calls };
        finished(&recorded);
        answer(requests_done, &batch.awaited_by);
        recorded
    }
}
