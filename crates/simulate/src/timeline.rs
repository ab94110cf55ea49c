//! Activity over time, summed from a run's log into a fixed number of bins.

use costscope_model::TaskSiteId;
use costscope_model::simulation::{Entry, EntryKind, Machine, SparkFate};
use rustc_hash::FxHashMap;

const BINS: usize = 440;
const MAX_STRIPS: usize = 128;
const MAX_LIVES: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ThreadState {
    Running,
    Runnable,
    Fetching,
    Blocked,
    Migrating,
}

impl ThreadState {
    pub const ALL: [Self; 5] =
        [Self::Running, Self::Runnable, Self::Fetching, Self::Blocked, Self::Migrating];
}

/// A run's activity over time. Each series has the mean of a count in each equal part of the run.
#[derive(Clone, Debug, PartialEq)]
pub struct Timeline {
    pub time_s: f64,
    pub processors: u32,
    pub threads: u64,
    pub activity: Activity,
    /// The activity of each of the first processors.
    pub strips: Vec<Strip>,
    /// The life of each of the first threads.
    pub lives: Vec<Life>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Activity {
    /// The number of threads in each state, in the order of [`ThreadState::ALL`].
    pub threads: [Vec<f64>; 5],
    pub sparks: Vec<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Strip {
    pub running: Vec<f64>,
    pub runnable: Vec<f64>,
    pub blocked: Vec<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Life {
    pub thread: u32,
    pub site: TaskSiteId,
    /// The state that the thread was in most, for each bin that it lived in.
    pub states: Vec<Option<ThreadState>>,
}

/// A count over time, held as differences between bins, so that a change costs the same however
/// long it lasts.
#[derive(Clone)]
struct Series(Vec<f64>);

impl Series {
    fn new() -> Self {
        Self(vec![0.0; BINS + 2])
    }

    fn change(&mut self, at: f64, by: f64) {
        self.0[at as usize] += by * (1.0 - at.fract());
        self.0[at as usize + 1] += by * at.fract();
    }

    fn means(&self) -> Vec<f64> {
        const ROUNDING: f64 = 1e-9;
        let sums = self.0[..BINS].iter().scan(0.0, |sum, change| {
            *sum += change;
            Some(*sum)
        });
        sums.map(|sum| if sum < ROUNDING { 0.0 } else { sum }).collect()
    }
}

type ByState = [Series; 5];

fn by_state() -> ByState {
    std::array::from_fn(|_| Series::new())
}

#[derive(Clone, Copy)]
struct Stint {
    state: ThreadState,
    processor: u32,
    since: f64,
    life: Option<usize>,
}

/// Builds a [`Timeline`] from a run's log. It needs the run's length, which a first run with the
/// same seed gives.
pub struct TimelineBuilder {
    cycles: u64,
    all: ByState,
    sparks: Series,
    processors: Vec<ByState>,
    lives: Vec<(u32, TaskSiteId, ByState)>,
    alive: FxHashMap<u32, Stint>,
    threads: u64,
    processor_count: u32,
}

impl TimelineBuilder {
    pub fn new(cycles: u64, processors: u32) -> Self {
        Self {
            cycles,
            all: by_state(),
            sparks: Series::new(),
            processors: vec![by_state(); MAX_STRIPS.min(processors as usize)],
            lives: Vec::new(),
            alive: FxHashMap::default(),
            threads: 0,
            processor_count: processors,
        }
    }

    pub fn add(&mut self, entry: &Entry) {
        let at = BINS as f64 * entry.time.min(self.cycles) as f64 / self.cycles.max(1) as f64;
        let ready =
            |is_queued| if is_queued { ThreadState::Runnable } else { ThreadState::Running };
        let mut life = None;
        let state = match entry.what {
            EntryKind::Start { site, is_queued, .. } => {
                self.threads += 1;
                if self.lives.len() < MAX_LIVES {
                    life = Some(self.lives.len());
                    self.lives.push((entry.thread, site, by_state()));
                }
                Some(ready(is_queued))
            }
            EntryKind::Resume { is_queued } | EntryKind::Stolen { is_queued, .. } => {
                Some(ready(is_queued))
            }
            EntryKind::Schedule => Some(ThreadState::Running),
            EntryKind::Deschedule => Some(ThreadState::Runnable),
            EntryKind::Block { .. } | EntryKind::Reply { .. } => Some(ThreadState::Blocked),
            EntryKind::Fetch { .. } => Some(ThreadState::Fetching),
            EntryKind::Stealing { .. } => Some(ThreadState::Migrating),
            EntryKind::End(_) => None,
            EntryKind::Spark { fate: SparkFate::Made | SparkFate::Posted, .. } => {
                return self.sparks.change(at, 1.0);
            }
            EntryKind::Spark { fate: SparkFate::Used | SparkFate::Pruned, .. } => {
                return self.sparks.change(at, -1.0);
            }
            EntryKind::Spark { .. } | EntryKind::Allocate { .. } | EntryKind::Work { .. } => return,
        };
        let old = self.alive.remove(&entry.thread);
        // The clocks of two processors may differ by a cost that one of them is paying.
        let since = old.map_or(at, |old| old.since.max(at));
        if let Some(old) = old {
            life = old.life;
            self.count(Stint { since, ..old }, -1.0);
        }
        if let Some(state) = state {
            let stint = Stint { state, processor: entry.processor, since, life };
            self.alive.insert(entry.thread, stint);
            self.count(stint, 1.0);
        }
    }

    fn count(&mut self, stint: Stint, by: f64) {
        let processor = self.processors.get_mut(stint.processor as usize);
        let life = stint.life.map(|life| &mut self.lives[life].2);
        for series in [Some(&mut self.all), processor, life].into_iter().flatten() {
            series[stint.state as usize].change(stint.since, by);
        }
    }

    pub fn finish(self, machine: &Machine) -> Timeline {
        let strip = |series: &ByState| Strip {
            running: series[ThreadState::Running as usize].means(),
            runnable: series[ThreadState::Runnable as usize].means(),
            blocked: series[ThreadState::Blocked as usize].means(),
        };
        let life = |(thread, site, series): &(u32, TaskSiteId, ByState)| {
            let means = series.each_ref().map(Series::means);
            let most = |bin: usize| {
                let share = |state: &ThreadState| means[*state as usize][bin];
                let states = ThreadState::ALL.into_iter().filter(|state| share(state) > 0.0);
                states.max_by(|a, b| share(a).total_cmp(&share(b)))
            };
            Life { thread: *thread, site: *site, states: (0..BINS).map(most).collect() }
        };
        Timeline {
            time_s: machine.seconds(self.cycles),
            processors: self.processor_count,
            threads: self.threads,
            activity: Activity {
                threads: self.all.each_ref().map(Series::means),
                sparks: self.sparks.means(),
            },
            strips: self.processors.iter().map(strip).collect(),
            lives: self.lives.iter().map(life).collect(),
        }
    }
}
