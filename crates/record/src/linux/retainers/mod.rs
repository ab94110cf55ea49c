//! Snapshots of the program, and the thread that walks them.

mod blocked;
mod memory;
mod roots;
mod snapshot;
mod stop;
mod table;
mod trace;

pub use snapshot::{Snapshot, Subject};
pub use stop::TRACING;

use super::annotated::Scope;
use super::arena::RUNTIME;
use super::catalogue::{Catalogue, Module};
use super::collect::Centre;
use crate::Retainers;
use costscope_binary::{Elf, Function, Image};
use costscope_model::{BinaryId, CallId, Census, HeapNames, naming};
use costscope_retain::{self as retain, Surveyor};
use costscope_wire::IN_RUNTIME;
use rustc_hash::FxHashMap;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::Receiver;
use std::time::Instant;

pub struct Job {
    /// With the rows that the runtime's sums give, for if there is no walk.
    pub census: Census,
    pub snapshot: Option<Snapshot>,
    /// Each site's stack.
    pub sites: Arc<Vec<CallId>>,
    /// The parent and centre of each stack that no earlier job had.
    pub calls: Vec<(CallId, Centre)>,
}

pub struct Walked {
    pub census: Census,
    pub names: HeapNames,
}

#[derive(Default)]
struct Stacks {
    modules: Vec<Arc<Module>>,
    scopes: FxHashMap<u32, Arc<Scope>>,
    calls: Vec<(CallId, Centre)>,
}

impl Stacks {
    /// Innermost first, each with its label if it is an annotation.
    fn frames(
        &self,
        call: CallId,
    ) -> impl Iterator<Item = (u32, &Module, &Function, Option<&str>)> {
        let calls = std::iter::successors(Some(call), |call| Some(self.calls.get(call.index())?.0));
        calls.take_while(|&call| call != CallId::ROOT).filter_map(|call| {
            let module = |file: BinaryId| self.modules.get(file.index());
            let (file, index, label) = match self.calls.get(call.index())?.1 {
                Centre::Function(file, index) => (file, index, None),
                Centre::Scope(key) => {
                    let Scope { centre, opener } = &**self.scopes.get(&key)?;
                    let functions = &module(opener.binary?)?.functions;
                    (opener.binary?, functions.containing(opener.address)?, Some(&*centre.label))
                }
                _ => return None,
            };
            Some((file.0, &**module(file)?, &module(file)?.functions.all[index], label))
        })
    }

    fn extend(&mut self, calls: Vec<(CallId, Centre)>, catalogue: &Catalogue) {
        for (_, centre) in &calls {
            if let &Centre::Scope(key) = centre {
                self.scopes.extend(catalogue.scope(key).map(|scope| (key, scope)));
            }
        }
        self.calls.extend(calls);
        catalogue.refresh(&mut self.modules);
    }
}

impl retain::AllocationStacks for Stacks {
    fn functions(&self, call: CallId) -> Vec<(u32, u64)> {
        const ENOUGH: usize = 6;
        let frames = self.frames(call).take(ENOUGH);
        frames.map(|(file, _, function, _)| (file, function.start)).collect()
    }

    fn allocator(&self, call: CallId) -> String {
        let mut labels = self.frames(call).map(|(_, module, function, label)| {
            let (kind, name) = (costscope_model::CentreKind::Function, &module.opened.name);
            let own = || naming::centre(kind, function.symbol(), name, function.start, None).label;
            label.map_or_else(own, String::from)
        });
        labels.find(|label| !naming::is_container_code(label)).unwrap_or_else(|| "MAIN".into())
    }
}

struct Walker<'a> {
    catalogue: &'a Catalogue<'a>,
    surveyor: Surveyor,
    stacks: Stacks,
    images: FxHashMap<u32, Option<Rc<Image>>>,
    abandoned: &'a AtomicBool,
}

/// Does each job in turn. Once `abandoned` is set, censuses go without their walks.
pub fn walk_all(
    jobs: Receiver<Job>,
    options: &Retainers,
    catalogue: &Catalogue,
    abandoned: &AtomicBool,
    done: impl Fn(Walked),
) {
    let surveyor = Surveyor::new(options.chosen.clone(), options.max_members);
    let (stacks, images) = Default::default();
    let mut walker = Walker { catalogue, surveyor, stacks, images, abandoned };
    for Job { mut census, snapshot, sites, calls } in jobs {
        walker.stacks.extend(calls, catalogue);
        let mut names = HeapNames::default();
        if let Some(snapshot) = snapshot {
            // A fault of ours in one walk must not cost the recording its other censuses.
            let walk = AssertUnwindSafe(|| walker.walk(&snapshot, &sites, &mut census));
            names = std::panic::catch_unwind(walk).ok().flatten().unwrap_or_default();
            if census.walk.is_none() {
                catalogue.note("Some censuses have no retainers, as their walks were cut short: by Ctrl-C, by an error shown above, or because the system killed a snapshot for lack of memory.".into());
            }
        }
        done(Walked { census, names });
    }
    for pattern in walker.surveyor.unmatched() {
        catalogue.note(format!(
            "--retainer '{pattern}' matched no type in the heap. A pattern matches whole names, so try '*{pattern}*', or see `heap --by type`."
        ));
    }
}

impl Walker<'_> {
    fn image(&mut self, file: u32) -> Option<Rc<Image>> {
        let open = || match file {
            IN_RUNTIME => Some(Image::new(
                "costscope".into(),
                Elf::parse(RUNTIME.to_vec().leak()).ok()?,
                None,
            )),
            _ => self
                .stacks
                .modules
                .get(file as usize)?
                .opened
                .image(self.catalogue.debug_directories),
        };
        self.images.entry(file).or_insert_with(|| open().map(Rc::new)).clone()
    }

    fn walk(
        &mut self,
        snapshot: &Snapshot,
        sites: &[CallId],
        census: &mut Census,
    ) -> Option<HeapNames> {
        let started = Instant::now();
        let memory = memory::ProcessMemory::open(snapshot.pid, self.abandoned).ok()?;
        let (mut modules, mut link_maps, mut unread) = (Vec::new(), Vec::new(), 0);
        for loaded in table::modules(&memory, snapshot.private) {
            let Some(image) = self.image(loaded.file) else {
                unread = 1;
                continue;
            };
            let (file, bias) = (loaded.file, loaded.bias);
            modules.push(retain::Module { file, image, bias, is_ours: file == IN_RUNTIME });
            link_maps.push(loaded.link_map);
        }
        let is_allocator = |module: &retain::Module| {
            module.file != modules[0].file
                && self.stacks.modules.get(module.file as usize).is_some_and(|it| it.has_allocator)
        };
        let finder = roots::Finder::new(&memory, snapshot, &modules, &link_maps)?;
        let (threads, regions) = (finder.threads(), finder.regions(is_allocator));
        let not_stopped =
            snapshot.threads.iter().filter(|thread| !thread.is_complete).count() as u32;
        let blocks = table::blocks(&memory, snapshot.private, sites, census.total().blocks);
        let (stacks, threads_not_stopped) = (&self.stacks, not_stopped.max(unread));
        let view = retain::Snapshot {
            memory: &memory,
            modules,
            threads,
            regions,
            stacks,
            threads_not_stopped,
        };
        let mut survey = self.surveyor.survey(&view, blocks);
        // The names are handed on in any case, as later walks will count on them.
        if memory.is_intact(snapshot.private) {
            survey.walk.pause_us = snapshot.pause.as_micros() as u64;
            survey.walk.walk_us = started.elapsed().as_micros() as u64;
            (census.rows, census.walk) = (survey.rows, Some(survey.walk));
        }
        Some(survey.names)
    }
}
