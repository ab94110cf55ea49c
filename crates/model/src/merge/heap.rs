//! The sum of many censuses, as one for each program.

use crate::{
    AwaitPoint, BlockType, CallId, Census, HeapFilter, HeapNames, HeapUpdate, Holding, Interner,
    Lifetimes, Live, Moment, Occasion, Path, PathId, PointId, ProcessId, Profile, Retainer,
    RetainerId, RetainerSet, Row, SetId, TypeId, Usage, Walk,
};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct HeapSum {
    types: Interner<BlockType>,
    retainers: Interner<Retainer>,
    sets: Interner<RetainerSet>,
    paths: Interner<Path>,
    points: Interner<AwaitPoint>,
    processes: BTreeMap<ProcessId, CensusSum>,
    lifetimes: BTreeMap<(ProcessId, CallId), Lifetimes>,
}

#[derive(Default)]
struct CensusSum {
    rows: BTreeMap<(CallId, Option<Holding>), (Live, Usage)>,
    retained: BTreeMap<PathId, Live>,
    walk: Walk,
    /// Whether some census had no walk. The holders of the others would then not add up to the live
    /// bytes.
    lacks_a_walk: bool,
}

/// The sum's ids for those of one profile.
struct Renamed {
    types: Vec<TypeId>,
    sets: Vec<SetId>,
    paths: Vec<PathId>,
}

impl HeapSum {
    fn rename(&mut self, more: &HeapNames) -> Renamed {
        let types = more.types.iter().map(|it| TypeId(self.types.add(it)));
        let types: Vec<_> = types.collect();
        let retainers = more.retainers.iter().cloned();
        let retainers: Vec<_> = retainers.map(|it| RetainerId(self.retainers.number(it))).collect();
        let sets = more.sets.iter().cloned().map(|mut set| {
            if let RetainerSet::Members(members) = &mut set {
                members.iter_mut().for_each(|member| *member = retainers[member.index()]);
                members.sort_unstable();
            }
            SetId(self.sets.number(set))
        });
        let (sets, mut paths): (_, Vec<PathId>) = (sets.collect(), Vec::new());
        for mut path in more.paths.iter().cloned() {
            match &mut path {
                Path::Root(retainer) => *retainer = retainers[retainer.index()],
                Path::Step { parent, block_type, .. } => {
                    (*parent, *block_type) = (paths[parent.index()], types[block_type.index()])
                }
            }
            paths.push(PathId(self.paths.number(path)));
        }
        Renamed { types, sets, paths }
    }

    pub fn add(&mut self, more: &Profile, calls: &[CallId], processes: &[ProcessId]) {
        let all = HeapFilter::default();
        if more.ghc.is_some() {
            let census = self.processes.entry(processes[0]).or_default();
            census.lacks_a_walk = true;
            for (call, live) in more.live_at(Moment::Largest, &all) {
                census.rows.entry((calls[call.index()], None)).or_default().0 += live;
            }
        }
        for (&(process, call), &lifetimes) in &more.heap.lifetimes {
            *self
                .lifetimes
                .entry((processes[process.index()], calls[call.index()]))
                .or_default() += lifetimes;
        }
        let Renamed { types, sets, paths } = self.rename(&more.heap.names);
        for Census { process, rows, walk, .. } in more.censuses_at(Moment::Largest, &all) {
            let census = self.processes.entry(processes[process.index()]).or_default();
            for row in rows {
                let holding = row.holding.map(|it| Holding {
                    block_type: types[it.block_type.index()],
                    set: sets[it.set.index()],
                    path: it.path.map(|path| paths[path.index()]),
                    ..it
                });
                let (live, usage) =
                    census.rows.entry((calls[row.call.index()], holding)).or_default();
                *live += row.live;
                *usage += row.usage;
            }
            census.lacks_a_walk |= walk.is_none();
            let (Some(walk), own) = (walk, &mut census.walk) else { continue };
            own.undescribed = own.undescribed.take().or(walk.undescribed.clone());
            own.rivals
                .extend(walk.rivals.iter().map(|it| (paths[it.0.index()], paths[it.1.index()])));
            own.rivals.sort_unstable();
            own.rivals.dedup();
            own.threads_not_stopped = own.threads_not_stopped.max(walk.threads_not_stopped);
            if let Some(awaits) = &walk.awaits {
                let sum = own.awaits.get_or_insert_default();
                sum.lacks_types |= awaits.lacks_types;
                for mut group in awaits.groups.iter().cloned() {
                    for link in &mut group.links {
                        let point = &more.heap.names.points[link.point.index()];
                        link.point = PointId(self.points.add(point));
                    }
                    sum.groups.push(group);
                }
            }
            for &(path, live) in &walk.retained {
                *census.retained.entry(paths[path.index()]).or_default() += live;
            }
        }
    }

    pub fn finish(self) -> HeapUpdate {
        let census = |(number, (process, sum)): (u64, (ProcessId, CensusSum))| {
            let is_walked = !sum.lacks_a_walk;
            let row = |((call, holding), (live, usage)): ((_, Option<_>), _)| Row {
                call,
                holding: holding.filter(|_| is_walked),
                live,
                usage,
            };
            Census {
                number,
                process,
                time_ms: 0,
                occasion: Occasion::Request,
                resident: None,
                parts: Vec::new(),
                rows: sum.rows.into_iter().map(row).collect(),
                walk: is_walked
                    .then(|| Walk { retained: sum.retained.into_iter().collect(), ..sum.walk }),
            }
        };
        let names = HeapNames {
            types: self.types.into_values(),
            retainers: self.retainers.into_values(),
            sets: self.sets.into_values(),
            paths: self.paths.into_values(),
            points: self.points.into_values(),
        };
        let lifetimes = self.lifetimes.into_iter().map(|((process, call), it)| (process, call, it));
        let censuses = (0..).zip(self.processes).map(census).collect();
        HeapUpdate { names, censuses, lifetimes: lifetimes.collect(), ..HeapUpdate::default() }
    }
}
