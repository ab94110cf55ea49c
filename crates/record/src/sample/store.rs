//! Writes sampled stacks to a recording, with what they lack.

use super::builder::{Builder, Library};
use super::tracker::Finding;
use super::waits::Resolver;
use crate::options::SampleOptions;
use crate::outcome::Recorded;
use crate::waits::{Rows, Watcher};
use crate::write::ProfileFile;
use costscope_model::{Accuracy, Caveat, CaveatKind, Exit, Measure, Measures, Profile, Run};

/// What the ticks of a source leave out.
#[derive(Clone, Copy, PartialEq)]
pub enum Blind {
    /// Only the last moments of each thread.
    Ends,
    Kernel,
    /// The threads and processes that end between two looks.
    ShortLives,
}

/// Ticks of each sort.
#[derive(Clone, Copy, Default)]
struct Tally {
    all: u64,
    incomplete: u64,
    guessed: u64,
    late: u64,
    lost: u64,
    unsampled: u64,
}

pub struct Store<'a> {
    file: ProfileFile<'a>,
    profile: Profile,
    builder: Builder,
    tally: Tally,
    start_ns: u64,
    blind: Blind,
    /// The ticks that have been used, and those that have been stored, since the start.
    used: u64,
    stored: u64,
    /// Missing if waits are not recorded.
    waits: Option<Rows>,
}

impl<'a> Store<'a> {
    pub fn new(run: Run, file: ProfileFile<'a>, blind: Blind, start_ns: u64) -> Self {
        let mut store = Self {
            file,
            profile: Profile::new(run),
            builder: Builder::default(),
            tally: Tally::default(),
            start_ns,
            blind,
            used: 0,
            stored: 0,
            waits: None,
        };
        store.file.begin(&store.profile.run);
        store.builder.pending.accuracy = Accuracy {
            lacks_entries: true,
            lacks_bytes: true,
            lacks_blocks: true,
            ..Accuracy::default()
        };
        store.checkpoint(start_ns);
        store
    }

    /// Gives a watcher, whose waits are to be stored from now on.
    pub fn watch<'w>(&mut self, pid: u32, options: &SampleOptions) -> Option<Watcher<'w>> {
        let watcher = Watcher::new(pid, None, options.debug_directories.clone());
        self.waits = watcher.is_ok().then(|| Rows::new(self.start_ns));
        watcher.map_err(|it| self.builder.pending.caveats.push(it)).ok()
    }

    fn ms(&self, time_ns: u64) -> u64 {
        time_ns.saturating_sub(self.start_ns) / 1_000_000
    }

    pub fn add(&mut self, finding: Finding, library: &mut Library) {
        match finding {
            Finding::File(file) => library.files.push(file),
            Finding::Waited(taken, threads, files) => {
                self.builder.pending.caveats.extend_from_slice(&taken.caveats);
                let resolver =
                    &mut Resolver { builder: &mut self.builder, library, threads, files };
                self.waits.iter_mut().for_each(|it| it.add(&taken, resolver));
            }
            Finding::Lost(count) => self.tally.lost += count,
            Finding::Used(ns) => self.used = ns / self.profile.run.tick_ns,
            Finding::Sample { time_ns, who, ticks, mut stack, was_read_late } => {
                library.trim(&mut stack);
                self.stored += ticks;
                let Tally { all, incomplete, guessed, late, .. } = &mut self.tally;
                let sorts = [
                    (all, true),
                    (incomplete, !stack.is_whole),
                    (guessed, stack.frames.iter().any(|it| it.is_guess)),
                    (late, was_read_late && stack.is_whole),
                ];
                sorts.into_iter().filter(|it| it.1).for_each(|it| *it.0 += ticks);
                let (thread, time_ms) = (self.builder.thread(&who), self.ms(time_ns));
                self.builder.add_sample(thread, &stack, library, time_ms, ticks);
            }
        }
    }

    pub fn checkpoint(&mut self, now_ns: u64) {
        let (elapsed_ms, label) =
            (self.ms(now_ns), if self.blind == Blind::Kernel { "[kernel]" } else { "UNSAMPLED" });
        let is_last = self.builder.pending.exit.is_some() || self.file.is_cut_at(elapsed_ms);
        // A stop's sample stands for the time before it, which may have been counted by now.
        let unsampled = if is_last || self.blind != Blind::ShortLives {
            self.used.saturating_sub(self.stored)
        } else {
            0
        };
        self.builder.add_unsampled(label, elapsed_ms.saturating_sub(1), unsampled);
        (self.stored, self.tally.unsampled) =
            (self.stored + unsampled, self.tally.unsampled + unsampled);
        if is_last {
            let caveats = self.caveats();
            self.builder.pending.caveats.extend(caveats);
        }
        let mut update = self.builder.take(elapsed_ms);
        self.waits.iter_mut().for_each(|it| it.add_to(&mut update, |_| true));
        self.file.add(&mut self.profile, update);
        if is_last && self.profile.exit.is_none() {
            (self.tally, self.profile.caveats) = Default::default();
        }
    }

    fn caveats(&self) -> Vec<Caveat> {
        let (Tally { all, incomplete, guessed, late, lost, unsampled }, blind) =
            (self.tally, self.blind);
        let share = |ticks: u64| {
            (ticks > (all + unsampled) / 200)
                .then(|| format!("{:.1}%", 100.0 * ticks as f64 / (all + unsampled) as f64))
        };
        let stacks = [
            share(incomplete).map(|it| format!("{it} of the time has stacks that do not reach their thread's start. They are under [incomplete].")),
            share(guessed).map(|it| format!("{it} of the time is in or under code without unwind tables, whose callers are guesses.")),
            share(late).map(|it| format!("{it} of the time has stacks too deep to copy, whose outer frames were read a moment later and are guesses.")),
        ];
        let rest = share(unsampled).filter(|_| unsampled > all / 20 + 10 || blind == Blind::Kernel).map(|it| match blind {
            Blind::Kernel => format!("{it} of the time was in the kernel, where this user may not sample. It is [kernel], on the first thread. Root, or kernel.perf_event_paranoid=1, gives its stacks."),
            Blind::Ends => format!("{it} of the time has no samples, as in threads that ran for less than a tick. It is UNSAMPLED, on the first thread."),
            Blind::ShortLives => format!("{it} of the time has no samples, since perf events are forbidden here and stops miss what runs briefly. It is UNSAMPLED, on the first thread."),
        });
        let time = Measures::of(&[Measure::Time]);
        let mut caveats = Vec::from_iter(
            stacks
                .into_iter()
                .chain([rest])
                .flatten()
                .map(|it| CaveatKind::InexactStacks.says(it).touching(time)),
        );
        caveats.extend(share(lost).map(|it| CaveatKind::InexactStacks.says(format!("{it} of the samples were lost, as the recorder fell behind. A longer tick, with -V, gives it more time.")).touching(time)));
        caveats.extend((all == 0).then(|| CaveatKind::Hint.says("There are no samples, since next to no CPU time was used. `report --waits` shows where the time went.")));
        caveats
    }

    /// `cpu_ns` is all the CPU time that was used, sampled or not.
    pub fn finish(
        mut self,
        (now_ns, cpu_ns): (u64, u64),
        exit: Exit,
        more: Option<Caveat>,
    ) -> Recorded {
        self.used = cpu_ns / self.profile.run.tick_ns;
        self.builder.pending.caveats.extend(more);
        self.builder.pending.exit = Some(exit);
        self.checkpoint(now_ns);
        Recorded {
            path: self.file.finish(&self.profile),
            profile: self.profile,
            exit,
            calls: Vec::new(),
        }
    }
}
