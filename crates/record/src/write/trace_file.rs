//! A trace's file, and the flight recorder's memory. Nothing that goes wrong here stops the program.

use super::file;
use crate::collect::Batch;
use crate::outcome::Tell;
use costscope_formats::recording;
use costscope_model::{Caveat, CaveatKind, Chunk, Profile, Trace, Update};
use costscope_text::with_commas;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::time::Duration;

pub struct TraceFile<'a> {
    path: PathBuf,
    /// Without a launcher, the file is left alone until there is a call to trace.
    file: Option<File>,
    len: u64,
    /// Rows that are not in the file yet. Unlike events, they cannot be done without.
    unwritten: Vec<u8>,
    /// Compressed chunks that are not in the file yet, oldest first.
    held: VecDeque<(Chunk, Vec<u8>)>,
    held_bytes: u64,
    /// The most bytes of chunks that a flight recorder holds.
    flight_bytes: Option<u64>,
    events_outlived: u64,
    events_unwritten: u64,
    has_failed: bool,
    tell: Tell<'a>,
}

impl<'a> TraceFile<'a> {
    pub fn new(
        path: PathBuf,
        file: Option<File>,
        flight_bytes: Option<u64>,
        tell: Tell<'a>,
    ) -> Self {
        Self {
            path,
            file,
            len: 0,
            unwritten: Vec::new(),
            held: VecDeque::new(),
            held_bytes: 0,
            flight_bytes,
            events_outlived: 0,
            events_unwritten: 0,
            has_failed: false,
            tell,
        }
    }

    pub fn begin(&mut self, profile: &Profile) {
        if let Some(file) = &self.file {
            let _ = file.set_len(0);
        }
        self.unwritten = recording::encode_trace_start(&profile.run).unwrap_or_default();
        self.queue(&profile.as_update());
        self.write(&[]);
    }

    /// Programs that run side by side may have been given the same name. The later one adds its id.
    fn open_late(&mut self, (pid, is_forced): (u32, bool)) {
        const PATIENCE: usize = 50;
        let program = &PathBuf::from(format!("/proc/{pid}/exe"));
        let is_busy = |opened: &std::io::Result<File>| {
            opened.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::ResourceBusy)
        };
        let mut opened = file::open_file(&self.path, program, is_forced);
        for _ in 0..PATIENCE {
            if is_busy(&opened) {
                std::thread::sleep(Duration::from_millis(10));
                opened = file::open_file(&self.path, program, is_forced);
            }
        }
        if is_busy(&opened) {
            let taken = self.path.clone();
            self.path.as_mut_os_string().push(format!(".{pid}"));
            (self.tell)(&format!(
                "Another trace is being written to {}, so this one goes to {}.",
                taken.display(),
                self.path.display()
            ));
            opened = file::open_file(&self.path, program, is_forced);
        }
        match opened {
            Ok(file) => _ = self.file.insert(file).set_len(0),
            Err(error) => {
                self.has_failed = true;
                (self.tell)(&format!(
                    "Cannot write {}: {error}. The program goes on untraced; choose another place with COSTSCOPE_OUTPUT.",
                    self.path.display()
                ));
            }
        }
    }

    fn queue(&mut self, update: &Update) {
        self.unwritten.extend(recording::encode_update(update).unwrap_or_default());
    }

    /// Writes the rows that wait and then `more`, and says whether all of that is in the file.
    fn write(&mut self, more: &[u8]) -> bool {
        let Some(file) = &mut self.file else { return false };
        for bytes in [&self.unwritten[..], more] {
            if let Err(error) = file.write_all(bytes) {
                let _ = (file.set_len(self.len), file.seek(SeekFrom::Start(self.len)));
                if !std::mem::replace(&mut self.has_failed, true) {
                    (self.tell)(&format!(
                        "Cannot write {}: {error}. The program goes on, and its events are lost until there is room.",
                        self.path.display()
                    ));
                }
                return false;
            }
        }
        self.len += (std::mem::take(&mut self.unwritten).len() + more.len()) as u64;
        true
    }

    fn write_held(&mut self, profile: &mut Profile) {
        let (chunks, frames): (Vec<_>, Vec<_>) = self.held.drain(..).unzip();
        let trace = Trace { chunks, ..Trace::default() };
        let (events, listing) =
            (trace.events(), Update { elapsed_ms: profile.elapsed_ms, trace, ..Update::default() });
        self.held_bytes = 0;
        let bytes =
            recording::encode_update(&listing).map(|listing| [listing, frames.concat()].concat());
        if !bytes.is_ok_and(|bytes| self.write(&bytes)) || profile.apply(listing).is_err() {
            self.events_unwritten += events;
        }
    }

    fn add_rows(&mut self, profile: &mut Profile, update: Update) {
        // A program that only waits, or a flight recorder that only turns, does not fill the disk.
        if update != (Update { elapsed_ms: update.elapsed_ms, ..Update::default() }) {
            self.queue(&update);
        }
        file::apply(update, profile, self.tell);
    }

    /// `begins` is the id of a program without a launcher, once it is about to make its first call.
    pub fn add(
        &mut self,
        profile: &mut Profile,
        mut update: Update,
        batch: &Batch,
        begins: Option<(u32, bool)>,
    ) {
        if let Some(pid) = begins.filter(|_| self.file.is_none() && !self.has_failed) {
            self.open_late(pid);
        }
        let exit = update.exit.take();
        self.add_rows(profile, update);
        for sealed in &batch.chunks {
            let Ok(frame) = recording::encode_chunk(sealed) else { continue };
            self.held_bytes += frame.len() as u64;
            self.held.push_back((sealed.chunk, frame));
        }
        while self.held.len() > 1
            && self.flight_bytes.is_some_and(|most| self.held_bytes > most)
            && let Some((chunk, frame)) = self.held.pop_front()
        {
            self.held_bytes -= frame.len() as u64;
            self.events_outlived += chunk.events;
        }
        if !self.held.is_empty() && (self.flight_bytes.is_none() || batch.saves || exit.is_some()) {
            self.write_held(profile);
        }
        if exit.is_some() {
            self.add_rows(
                profile,
                Update { exit, caveats: self.last_caveats(), ..Update::default() },
            );
        }
        self.write(&[]);
    }

    fn last_caveats(&self) -> Vec<Caveat> {
        let gaps = [
            (
                self.events_outlived,
                "are not in the file, as the flight recorder keeps only the latest",
            ),
            (self.events_unwritten, "could not be written"),
        ];
        let gaps = gaps.into_iter().filter(|&(events, _)| events > 0 && self.file.is_some());
        gaps.map(|(events, why)| {
            CaveatKind::LostEvents
                .says(format!("{} events {why}. All figures are of the rest.", with_commas(events)))
        })
        .collect()
    }

    /// Returns where the trace is.
    pub fn finish(self) -> Option<PathBuf> {
        let file = self.file?;
        if file::was_removed(&file, &self.path)
            && let Err(error) =
                std::fs::copy(format!("/proc/self/fd/{}", file.as_raw_fd()), &self.path)
        {
            let path = self.path.display();
            (self.tell)(&format!("{path} was deleted, and cannot be put back: {error}."));
            return None;
        }
        if !self.unwritten.is_empty() && self.len > 0 {
            (self.tell)(&format!("{} is partial, since writing failed.", self.path.display()));
        }
        (self.len > 0).then_some(self.path)
    }
}
