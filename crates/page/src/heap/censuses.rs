//! The rows behind the charts: who holds each group of blocks, and which stack allocated it.

use crate::columns::sum_equal;
use costscope_model::{
    self as model, CaveatKind, Caveats, HeapFilter, HeapNames, Interner, Path, Profile, SetId,
    Sieve, naming,
};
use costscope_report::{TaskOutline, task_outliner};
use costscope_text::with_commas;
use serde::Serialize;
use std::cmp::Reverse;

const MAX_ROWS: usize = 400_000;

#[derive(Serialize)]
pub struct Censuses {
    /// The censuses, in order of time.
    censuses: Vec<Census>,
    /// Each stack's caller, and its top function's label and module among the words. The first is `MAIN`.
    stacks: Vec<[u32; 3]>,
    #[serde(serialize_with = "crate::columns::as_list")]
    words: Interner<String>,
    types: Vec<String>,
    sets: Vec<String>,
    /// For each set, whether something is taken to hold its blocks.
    held: Vec<bool>,
    paths: Vec<PathStep>,
}

#[derive(Serialize)]
struct PathStep {
    /// The path that this step extends, or `None` for a root.
    parent: Option<u32>,
    /// A root's name, or the segments of a step's field.
    labels: Vec<String>,
    block_type: Option<u32>,
    guessed: bool,
}

/// The spare capacity of the census that has most, and the holder with the most of it.
#[derive(Serialize)]
pub struct Spare {
    census: u64,
    bytes: u64,
    path: Option<u32>,
    block_type: String,
    path_bytes: u64,
}

#[derive(Default, Serialize)]
struct Census {
    number: u64,
    process: u32,
    time_ms: u64,
    is_exit: bool,
    is_peak: bool,
    stack: Vec<u32>,
    bytes: Vec<u64>,
    blocks: Vec<u64>,
    walk: Option<Walk>,
    tasks: Vec<TaskOutline>,
}

#[derive(Default, Serialize)]
struct Walk {
    block_type: Vec<u32>,
    set: Vec<u32>,
    path: Vec<Option<u32>>,
    beyond: Vec<u8>,
    certain: Vec<u8>,
    spare: Vec<u64>,
    /// The age of the oldest block that was sampled.
    oldest_ms: Vec<u64>,
    /// A path, and the bytes that it retains.
    retained: Vec<(u32, u64)>,
    /// A path, and the text of another way to some of its blocks.
    rivals: Vec<(u32, String)>,
}

/// The censuses to embed: all if they fit, or else the largest, the last, and as many more as fit,
/// evenly spread.
fn chosen(all: &[&model::Census]) -> Vec<usize> {
    let largest = |needs_walk: bool| {
        let fitting = (0..all.len()).filter(|&at| !needs_walk || all[at].walk.is_some());
        fitting.max_by_key(|&at| all[at].total().bytes)
    };
    let last_walked = all.iter().rposition(|it| it.walk.is_some());
    let needed = [largest(false), largest(true), last_walked, all.len().checked_sub(1)];
    let mut others = Vec::from_iter(0..all.len());
    // Every 64th census comes before every 32nd, and so on.
    others.sort_by_key(|at| Reverse(at.trailing_zeros()));
    let mut rows = 0;
    let fitting = others.into_iter().take_while(|&at| {
        rows += all[at].rows.len();
        rows <= MAX_ROWS
    });
    let mut chosen: Vec<_> = needed.into_iter().flatten().chain(fitting).collect();
    chosen.sort_unstable();
    chosen.dedup();
    chosen
}

impl Census {
    fn new(
        census: &model::Census,
        sieve: &mut Sieve,
        names: &HeapNames,
        tasks: Vec<TaskOutline>,
    ) -> Self {
        let rows = census
            .rows
            .iter()
            .filter_map(|row| Some((row.holding, sieve.pass(row)?, row.live, row.usage)));
        let mut rows: Vec<_> = rows.collect();
        sum_equal(
            &mut rows,
            |row| (row.0, row.1),
            |sum, row| {
                sum.2 += row.2;
                sum.3 += row.3;
            },
        );
        let holdings = rows.iter().filter_map(|row| row.0);
        let walk = census.walk.as_ref().map(|walk| Walk {
            block_type: holdings.clone().map(|it| it.block_type.0).collect(),
            set: holdings.clone().map(|it| it.set.0).collect(),
            path: holdings.clone().map(|it| it.path.map(|it| it.0)).collect(),
            certain: holdings.clone().map(|it| names.is_certain(it).into()).collect(),
            spare: rows.iter().map(|row| row.3.spare_bytes).collect(),
            oldest_ms: rows.iter().map(|row| row.3.oldest_ms).collect(),
            beyond: holdings.map(|it| it.beyond.into()).collect(),
            retained: walk.retained.iter().map(|(path, live)| (path.0, live.bytes)).collect(),
            rivals: (walk.other_paths(names).into_iter())
                .flat_map(|(path, labels)| labels.into_iter().map(move |it| (path.0, it)))
                .collect(),
        });
        Self {
            number: census.number,
            process: census.process.0,
            time_ms: census.time_ms,
            is_exit: census.occasion == model::Occasion::Exit,
            is_peak: census.occasion == model::Occasion::Peak,
            stack: rows.iter().map(|row| row.1).collect(),
            bytes: rows.iter().map(|row| row.2.bytes).collect(),
            blocks: rows.iter().map(|row| row.2.blocks).collect(),
            walk,
            tasks,
        }
    }
}

impl Censuses {
    pub fn new(profile: &Profile, filter: &HeapFilter, caveats: &mut Caveats) -> Self {
        let (all, names) = (profile.censuses(filter, false), &profile.heap.names);
        let (mut sieve, mut words) = (Sieve::new(profile, filter), Interner::default());
        let tasks = task_outliner(profile);
        let censuses: Vec<_> = chosen(&all)
            .into_iter()
            .map(|at| Census::new(all[at], &mut sieve, names, tasks(all[at])))
            .collect();
        if censuses.len() < all.len() {
            let [kept, all] = [censuses.len(), all.len()].map(|it| with_commas(it as u64));
            caveats.add(CaveatKind::Omitted.says(format!(
                "To keep the page small, it has the holders and stacks of {kept} of the {all} censuses. `costscope why --census` has the others."
            )));
        }
        let stacks = sieve.stacks.all().iter();
        let stacks = stacks.map(|(caller, top)| {
            [*caller, words.number(naming::readable(top)), words.number(top.module.clone())]
        });
        let paths = names.paths.iter().map(|path| match path {
            Path::Root(retainer) => {
                let labels = vec![names.retainers[retainer.index()].to_string()];
                PathStep { parent: None, labels, block_type: None, guessed: false }
            }
            Path::Step { parent, field, block_type, guessed } => PathStep {
                parent: Some(parent.0),
                labels: model::field_segments(field).into_iter().map(String::from).collect(),
                block_type: Some(block_type.0),
                guessed: *guessed,
            },
        });
        Self {
            censuses,
            stacks: stacks.collect(),
            words,
            types: names.types.iter().map(ToString::to_string).collect(),
            held: names.sets.iter().map(model::RetainerSet::is_held).collect(),
            sets: (0..names.sets.len() as u32).map(|set| names.set_label(SetId(set))).collect(),
            paths: paths.collect(),
        }
    }

    pub fn most_spare(&self) -> Option<Spare> {
        let spare = |walk: &Walk| walk.spare.iter().copied().fold(0, u64::saturating_add);
        let walks = self.censuses.iter().filter_map(|it| Some((it.number, it.walk.as_ref()?)));
        let (census, walk) = walks.max_by_key(|it| spare(it.1))?;
        let mut rows =
            Vec::from_iter(walk.path.iter().zip(&walk.block_type).zip(walk.spare.iter().copied()));
        sum_equal(&mut rows, |row| row.0, |sum, row| sum.1 = sum.1.saturating_add(row.1));
        let ((&path, &block_type), path_bytes) = rows.into_iter().max_by_key(|row| row.1)?;
        let block_type = self.types[block_type as usize].clone();
        Some(Spare { census, bytes: spare(walk), path, block_type, path_bytes })
    }

    /// The number of the census with the most async tasks, and where those wait.
    pub fn most_tasks(&self) -> Option<(u64, &[TaskOutline])> {
        let tasks = |it: &&Census| it.tasks.iter().map(|row| u128::from(row.tasks)).sum::<u128>();
        let census = self.censuses.iter().filter(|it| !it.tasks.is_empty()).max_by_key(tasks)?;
        Some((census.number, &census.tasks))
    }
}
