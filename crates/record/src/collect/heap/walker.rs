//! The thread that walks the snapshots, while the program runs on.

use super::attached;
use super::block_table::{BlockTable, ListedModule, PrivateTables};
use super::snapshot::Snapshot;
use super::stacks::CallTable;
use crate::arena::{ArenaOffset, RUNTIME};
use crate::collect::profile_builder::CallRow;
use crate::modules::Context;
use crate::options::RetainerOptions;
use costscope_binary::{Elf, Image};
use costscope_inspect::{FrozenProcess, LoadedModule, ProcessMemory};
use costscope_model::{BinaryId, CallId, CaveatKind, Census, HeapNames};
use costscope_retain::{self as retain, Memory, Surveyor};
use costscope_wire::IN_RUNTIME;
use rustc_hash::FxHashMap;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::Scope;
use std::time::Instant;

pub struct Job {
    /// The census with the rows that the runtime's sums give, which stay if there is no walk.
    pub census: Census,
    pub source: Source,
}

pub enum Source {
    /// A snapshot, if one could be taken, and a flag that is set once its walk is no longer wanted, as that of a high is after a higher.
    Snapshot(Option<Snapshot>, Arc<AtomicBool>, Sites),
    /// A process that has been attached to, which the walker forks itself.
    Attached(ArenaOffset, attached::Subject),
}

#[derive(Default)]
pub struct Sites {
    /// Each allocation site's stack.
    pub sites: Arc<Vec<CallId>>,
    /// The parent, centre and call site of each stack that the walker has not been told of.
    pub calls: Vec<CallRow>,
}

/// The walker has forked this process, and waits for its sites.
pub type Question = (ArenaOffset, Sender<Sites>);

pub struct Walked {
    /// Missing if the process had gone.
    pub census: Option<Census>,
    pub names: HeapNames,
}

/// The collector's handle on the thread.
pub struct Walker {
    jobs: Option<Sender<Job>>,
    /// Dropped once the thread has ended and all its results are taken.
    done: Option<Receiver<Walked>>,
    pub questions: Receiver<Question>,
    under_way: usize,
    abandoned: Arc<AtomicBool>,
}

impl Walker {
    /// The thread calls `wake` after each job, and as it ends.
    pub fn start<'s>(
        options: Option<&'s RetainerOptions>,
        context: &'s Context,
        scope: &'s Scope<'s, '_>,
        wake: impl Fn() + Send + 's,
    ) -> Self {
        let ((jobs, job_receiver), (results, done)) = (mpsc::channel(), mpsc::channel());
        let abandoned = Arc::<AtomicBool>::default();
        let (flag, (asked, questions)) = (abandoned.clone(), mpsc::channel());
        scope.spawn(move || {
            let ask = |process| {
                let (reply, answer) = mpsc::channel();
                let _ = asked.send((process, reply));
                wake();
                answer.recv().unwrap_or_default()
            };
            walk_all(job_receiver, options, context, &flag, ask, |walked| {
                let _ = results.send(walked);
                wake();
            });
            drop(results);
            wake();
        });
        Self { jobs: Some(jobs), done: Some(done), questions, under_way: 0, abandoned }
    }

    pub fn send(&mut self, job: Job) {
        self.under_way += usize::from(self.jobs.as_ref().is_some_and(|it| it.send(job).is_ok()));
    }

    pub fn under_way(&self) -> usize {
        self.under_way
    }

    pub fn take_done(&mut self) -> Option<Walked> {
        let received = self.done.as_ref()?.try_recv();
        match received {
            Ok(_) => self.under_way -= 1,
            Err(TryRecvError::Disconnected) => (self.done, self.under_way) = (None, 0),
            Err(TryRecvError::Empty) => {}
        }
        received.ok()
    }

    /// Lets the thread end once it has done the jobs that it has.
    pub fn close(&mut self) {
        self.jobs = None;
    }

    pub fn is_running(&self) -> bool {
        self.done.is_some()
    }

    /// From now on, censuses go without their walks.
    pub fn abandon(&self) {
        self.abandoned.store(true, Relaxed);
    }
}

/// What the walks of one recording share.
pub struct Walks<'a> {
    /// Missing if the blocks are only summed.
    pub surveyor: Option<Surveyor>,
    pub stacks: CallTable<'a>,
    images: FxHashMap<u32, Option<Rc<Image>>>,
    abandoned: &'a AtomicBool,
}

fn walk_all(
    jobs: Receiver<Job>,
    options: Option<&RetainerOptions>,
    context: &Context,
    abandoned: &AtomicBool,
    ask: impl Fn(ArenaOffset) -> Sites,
    done: impl Fn(Walked),
) {
    let surveyor =
        options.map(|it| Surveyor::new(it.chosen.clone(), it.max_members, it.descriptions.clone()));
    let mut walks = Walks {
        surveyor,
        stacks: CallTable::new(context),
        images: FxHashMap::default(),
        abandoned,
    };
    for Job { mut census, source } in jobs {
        let (snapshot, is_needless, Sites { sites, calls }) = match source {
            Source::Snapshot(snapshot, is_needless, sites) => (snapshot, is_needless, sites),
            Source::Attached(process, subject) => {
                let fill_in = || {
                    attached::fill_in(&mut census, subject, &mut walks, context, &|| ask(process))
                };
                let names = (!abandoned.load(Relaxed))
                    .then(|| std::panic::catch_unwind(AssertUnwindSafe(fill_in)).ok()?)
                    .flatten();
                done(Walked {
                    census: names.is_some().then_some(census),
                    names: names.unwrap_or_default(),
                });
                continue;
            }
        };
        walks.stacks.extend(calls);
        let mut names = HeapNames::default();
        if let Some(snapshot) = snapshot.filter(|_| !is_needless.load(Relaxed)) {
            // A fault of ours in one walk must not cost the recording its other censuses.
            let walk = AssertUnwindSafe(|| walks.walk(&snapshot, &sites, &mut census));
            names = std::panic::catch_unwind(walk).ok().flatten().unwrap_or_default();
            if census.walk.is_none() {
                context.caveats.add(CaveatKind::NoHolders.says("Some censuses have no retainers, as their walks were cut short: by Ctrl-C, by an error shown above, or because the system killed a snapshot for lack of memory."));
            }
        }
        done(Walked { census: Some(census), names });
    }
    walks.surveyor.iter().flat_map(Surveyor::caveats).for_each(|it| context.caveats.add(it));
}

impl Walks<'_> {
    fn load(
        &mut self,
        ListedModule { file, bias, link_map }: ListedModule,
        is_first: bool,
    ) -> Option<LoadedModule> {
        let module = self.stacks.modules.known(BinaryId(file));
        let open = || match file {
            IN_RUNTIME => Some(Image::new(
                "costscope".into(),
                Elf::parse(RUNTIME.to_vec().leak()).ok()?,
                None,
            )),
            _ => module?.file.image(),
        };
        let image = self.images.entry(file).or_insert_with(|| open().map(Rc::new)).clone()?;
        Some(LoadedModule {
            module: retain::Module { file, image, bias, is_ours: file == IN_RUNTIME },
            link_map,
            // An executable with an allocator linked in also maps memory for its own use.
            is_allocator: !is_first && module.is_some_and(|it| it.analysis.has_allocator),
        })
    }

    /// The modules that the runtime lists, and whether any could not be read.
    pub fn modules(&mut self, memory: &dyn Memory, private: u64) -> (Vec<LoadedModule>, bool) {
        self.stacks.modules.refresh();
        let listed = PrivateTables { private, sites: &[] }.modules(memory);
        let (count, listed) = (listed.len(), listed.into_iter().enumerate());
        let modules: Vec<_> = listed.filter_map(|(index, it)| self.load(it, index == 0)).collect();
        let lacks_some = modules.len() < count;
        (modules, lacks_some)
    }

    fn walk(
        &mut self,
        snapshot: &Snapshot,
        sites: &[CallId],
        census: &mut Census,
    ) -> Option<HeapNames> {
        let started = Instant::now();
        let memory = ProcessMemory::open(snapshot.pid, self.abandoned).ok()?;
        let target = FrozenProcess {
            memory,
            threads: &snapshot.threads,
            kernel_words: &snapshot.kernel_words,
        };
        let tables = PrivateTables { private: snapshot.private, sites };
        let table =
            BlockTable { tables, expected: census.total().blocks, now_us: snapshot.time_us };
        let (modules, lacks_some) = self.modules(&target.memory, snapshot.private);
        let mut survey = costscope_inspect::survey(
            &target,
            &table,
            (&modules, lacks_some),
            &self.stacks,
            self.surveyor.as_mut()?,
        )?;
        // A snapshot that was killed meanwhile has given a wrong walk. The names are handed on
        // in any case, as later walks will count on them.
        if target.memory.word(snapshot.private).is_some() {
            survey.walk.pause_us = snapshot.pause.as_micros() as u64;
            survey.walk.walk_us = started.elapsed().as_micros() as u64;
            (census.rows, census.walk) = (survey.rows, Some(survey.walk));
        }
        Some(survey.names)
    }
}
