//! A profile's file. Nothing that goes wrong here stops the program.

use super::file::{apply, claim, leads_to, open_file, was_removed};
use super::rotation::Cuts;
use crate::options::Rotation;
use crate::outcome::Tell;
use costscope_formats::recording;
use costscope_model::{Exit, Period, Periods, Profile, Run, Update};
use std::fs::File;
use std::io::{self, BufReader, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Checkpoints repeat the stacks that stay busy. Once they outweigh the profile by this many bytes, a file
/// with fewer checkpoints takes their place, so that its size follows the stacks and not the hours.
const MIN_WASTE: u64 = 16 << 20;
const RETRY_AFTER: Duration = Duration::from_secs(10);

pub struct ProfileFile<'a> {
    /// The path as the user gave it.
    path: PathBuf,
    file: File,
    len: u64,
    rewrite_at: u64,
    /// When writing last failed, if the file is behind.
    failed: Option<Instant>,
    cuts: Option<Cuts>,
    tell: Tell<'a>,
}

impl<'a> ProfileFile<'a> {
    pub fn new(path: PathBuf, file: File, tell: Tell<'a>) -> Self {
        Self { path, file, len: 0, rewrite_at: MIN_WASTE, failed: None, cuts: None, tell }
    }

    pub fn rotating(self, rotation: Option<Rotation>) -> Self {
        Self { cuts: rotation.map(Cuts::new), ..self }
    }

    /// Whether a checkpoint at this time is the last of its file.
    pub fn is_cut_at(&self, elapsed_ms: u64) -> bool {
        self.failed.is_none() && self.cuts.as_ref().is_some_and(|it| it.is_due(elapsed_ms))
    }

    fn put_away(&mut self, profile: &Profile) -> Option<PathBuf> {
        let moved = self.cuts.as_mut()?.put_away(&self.path, profile.run.start_unix_ms);
        let failed =
            |why: &io::Error| (self.tell)(&format!("{} was not cut: {why}.", self.path.display()));
        moved.inspect_err(failed).ok()
    }

    /// Ends the file, and starts another that has the same names and none of the costs.
    fn cut(&mut self, profile: &mut Profile) -> Option<()> {
        let (len, ending) = (self.len, Update { exit: Some(Exit::Code(0)), ..Update::default() });
        self.append(recording::encode_update(&ending));
        if self.failed.is_some() || self.put_away(profile).is_none() {
            (self.len, self.cuts) = (len, self.cuts.take().filter(|_| self.failed.is_some()));
            return self
                .file
                .set_len(len)
                .and_then(|()| self.file.seek(SeekFrom::Start(len)))
                .ok()
                .map(drop);
        }
        self.cuts.as_mut()?.origin_ms += profile.elapsed_ms;
        profile.start_afresh();
        let mut start = Vec::new();
        let opened = open_file(&self.path, Path::new(""), false).and_then(|file| {
            (self.file, self.len, self.rewrite_at) = (file, 0, MIN_WASTE);
            recording::write_whole(profile, Vec::new(), &mut start)
        });
        self.append(opened.map(|()| start));
        Some(())
    }

    pub fn begin(&mut self, run: &Run) {
        // A device or pipe cannot be emptied, and need not be.
        let _ = self.file.set_len(0);
        self.append(recording::encode_start(run));
    }

    fn append(&mut self, bytes: io::Result<Vec<u8>>) {
        match bytes.and_then(|bytes| self.file.write_all(&bytes).map(|()| bytes.len())) {
            Ok(len) => self.len += len as u64,
            Err(error) => {
                let _ = self.file.set_len(self.len);
                self.failed = Some(Instant::now());
                (self.tell)(&format!(
                    "Cannot write {}: {error}. The program goes on, and so does recording; free some disk space to keep all of it.",
                    self.path.display()
                ));
            }
        }
    }

    /// Adds a checkpoint to both the profile and the file.
    pub fn add(&mut self, profile: &mut Profile, mut update: Update) {
        let is_cut = self.is_cut_at(update.elapsed_ms) && update.exit.is_none();
        self.cuts.as_ref().inspect(|it| update.count_from(it.origin_ms));
        update.bucket_ms = profile.ticks.bucket_ms();
        if self.failed.is_none() {
            self.append(recording::encode_update(&update));
        }
        apply(update, profile, self.tell);
        if is_cut && self.failed.is_none() {
            self.cut(profile);
        }
        let is_due =
            self.failed.map_or(self.len > self.rewrite_at, |failed| failed.elapsed() > RETRY_AFTER);
        if is_due && profile.exit.is_none() {
            if self.rewrite(profile).is_err() {
                self.failed = self.failed.map(|_| Instant::now());
            }
            self.rewrite_at = 2 * self.len + MIN_WASTE;
        }
    }

    /// Replaces the file in one step, so that a reader or a crash finds either the old or the new.
    fn rewrite(&mut self, profile: &Profile) -> io::Result<()> {
        let (path, metadata) = (self.path.canonicalize()?, self.file.metadata()?);
        // The path may lead elsewhere by now. `/dev/stdout` and `/dev/fd/3` surely do, as the recorder
        // has let go of what it inherited.
        let is_ours = metadata.is_file() && leads_to(&path, &metadata);
        let directory = path.parent().filter(|_| is_ours).ok_or(io::ErrorKind::Unsupported)?;
        let new = write_whole(profile, self.periods(profile, &path), directory)?;
        new.as_file().set_permissions(metadata.permissions())?;
        claim(new.as_file());
        self.file = new.persist(&path)?;
        (self.len, self.failed) = (self.file.metadata()?.len(), None);
        Ok(())
    }

    /// The file's checkpoints, joined into few. Empty if the file lacks some of the profile's costs.
    fn periods(&self, profile: &Profile, path: &Path) -> Vec<Period> {
        const MIN_ROWS: usize = 1 << 19;
        if self.failed.is_some() {
            return Vec::new();
        }
        let mut periods = Periods::new(MIN_ROWS.max(2 * profile.counts.len()));
        let read = File::open(path)
            .map(|it| recording::read_periods(BufReader::new(it), Some(&mut periods)));
        let is_whole = matches!(read, Ok(Ok(read)) if read.counts == profile.counts && read.elapsed_ms == profile.elapsed_ms);
        if is_whole { periods.all } else { Vec::new() }
    }

    /// Returns where the whole recording is: elsewhere, if the chosen disk is still full.
    pub fn finish(mut self, profile: &Profile) -> Option<PathBuf> {
        let removed = was_removed(&self.file, &self.path);
        if removed && let Ok(file) = File::create_new(&self.path) {
            self.file = file;
        }
        let is_whole = self.failed.is_none() && !removed;
        // The file still has the censuses that the profile has dropped.
        let is_stale = profile.heap.spacing_ms > 0;
        let is_rewritten = (!is_whole || is_stale) && self.rewrite(profile).is_ok();
        if is_whole || is_rewritten {
            return self.put_away(profile).or(Some(self.path));
        }
        let elsewhere = write_whole(profile, Vec::new(), &std::env::temp_dir())
            .ok()
            .and_then(|file| file.keep().ok())
            .map(|(_, path)| path);
        let saved = elsewhere.as_ref().map_or(String::new(), |path| {
            format!(" The whole recording is in {}.", path.display())
        });
        (self.tell)(&format!("{} is partial, since writing failed.{saved}", self.path.display()));
        elsewhere
    }
}

fn write_whole(
    profile: &Profile,
    periods: Vec<Period>,
    directory: &Path,
) -> io::Result<tempfile::NamedTempFile> {
    let mut file = tempfile::Builder::new()
        .prefix("costscope.")
        .suffix(".costscope")
        .tempfile_in(directory)?;
    recording::write_whole(profile, periods, &mut file)?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;
    use costscope_model::{CallId, Counts, Process, ProcessId, Thread, ThreadId};

    fn begin(path: &Path) -> (ProfileFile<'static>, Profile) {
        let file = open_file(path, Path::new("/"), false).unwrap();
        let mut output = ProfileFile::new(path.into(), file, &|message| panic!("{message}"));
        let mut profile = Profile::new(Run::default());
        output.begin(&profile.run);
        let processes = vec![Process { pid: 1, parent_pid: 0, command: vec![] }];
        let threads =
            vec![Thread { process: ProcessId(0), tid: 1, name: "main".into(), origin: None }];
        output.add(&mut profile, Update { processes, threads, ..Update::default() });
        (output, profile)
    }

    fn end(mut output: ProfileFile, mut profile: Profile, path: &Path) {
        output.add(&mut profile, Update { exit: Some(Exit::Code(0)), ..Update::default() });
        assert!(output.finish(&profile).is_some());
        assert_eq!(recording::read(File::open(path).unwrap()).unwrap(), profile);
    }

    #[test]
    fn another_file_that_the_path_has_come_to_lead_to_is_left_alone() {
        let directory = tempfile::tempdir().unwrap();
        let [link, ours, other] = ["link", "ours", "other"].map(|it| directory.path().join(it));
        std::fs::write(&other, "precious").unwrap();
        std::os::unix::fs::symlink(&ours, &link).unwrap();
        let (mut output, mut profile) = begin(&link);
        std::fs::remove_file(&link).unwrap();
        std::os::unix::fs::symlink(&other, &link).unwrap();

        output.rewrite_at = 0;
        output.add(&mut profile, Update::default());
        assert_eq!(std::fs::read(other).unwrap(), b"precious");
        end(output, profile, &ours);
    }

    #[test]
    fn a_file_that_was_removed_is_put_back() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("cleaned.costscope");
        let (output, profile) = begin(&path);
        std::fs::remove_file(&path).unwrap();
        end(output, profile, &path);
    }

    #[test]
    fn a_file_that_has_grown_is_replaced_by_a_smaller_one_with_the_same_profile() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("long.costscope");
        let (mut output, mut profile) = begin(&path);
        let counts = vec![(ThreadId(0), CallId::ROOT, Counts { entries: 1, bytes: 8, blocks: 1 })];
        let checkpoint = Update { counts, ..Update::default() };
        (0..20_000).for_each(|_| output.add(&mut profile, checkpoint.clone()));
        let grown = output.len;
        output.rewrite_at = grown;
        output.add(&mut profile, checkpoint.clone());
        output.add(&mut profile, Update { exit: Some(Exit::Code(0)), ..checkpoint });
        assert_eq!(output.finish(&profile), Some(path.clone()));

        assert!(path.metadata().unwrap().len() < grown / 10);
        let read = recording::read(File::open(path).unwrap()).unwrap();
        assert_eq!(read.counts[&(ThreadId(0), CallId::ROOT)].bytes, 20_002 * 8);
        assert_eq!(read, profile);
        assert_eq!(directory.path().read_dir().unwrap().count(), 1);
    }
}
