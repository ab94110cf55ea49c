//! The probe for waits. It finds the runtime's own stack for each place that the watcher has seen.

use super::checkpoint::{CentreKey, Checkpoint};
use super::probe::{Probe, Reading, State, Turn};
use crate::arena::ArenaOffset;
use crate::modules::Context;
use crate::stacks::{Frame, Task};
use crate::waits::{Place, Rows, Stacks, Taken, Waited, Watcher, Watching};
use costscope_binary::Identity;
use costscope_model::{BinaryId, CallId, CallSiteId, CodeAddress, FileAddr, ThreadId};
use costscope_wire::scope_key;
use rustc_hash::FxHashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::Scope;

pub struct WaitProbe<'a> {
    watching: Watching<'a>,
    /// The newest block of each thread, by its process and its own id.
    threads: FxHashMap<Task, ArenaOffset>,
    tasks: FxHashMap<ArenaOffset, Task>,
    rows: Rows,
}

impl<'a> WaitProbe<'a> {
    /// `wake` has the collector catch up with the threads.
    pub fn new(
        context: &'a Context,
        scope: &'a Scope<'a, '_>,
        wake: impl Fn() + Send + 'a,
    ) -> Option<Self> {
        let (arena, directories) = (context.arena, context.options.debug_directories.clone());
        let watcher =
            Watcher::new(*context.first_pid.get()?, Some(&arena.session().watches), directories);
        let mut watcher = watcher.map_err(|it| context.caveats.add(it)).ok()?;
        context.options.attach.inspect(|_| watcher.leave_out_children());
        let rows = Rows::new(arena.settings.start_ns);
        Some(Self {
            watching: watcher.start(scope, wake),
            threads: FxHashMap::default(),
            tasks: FxHashMap::default(),
            rows,
        })
    }

    fn add(&mut self, state: &mut State<'a>, taken: Taken) {
        taken.caveats.iter().for_each(|it| state.context.caveats.add(it.clone()));
        if !taken.waits.is_empty() || !taken.deadlocks.is_empty() {
            let modules = state.context.modules.from(0);
            let ids = FxHashMap::<Identity, _>::from_iter(
                modules.iter().map(|it| it.file.identity).zip((0..).map(BinaryId)),
            );
            let binaries = taken.files.iter().map(|it| ids.get(&it.identity).copied()).collect();
            self.rows.add(&taken, &mut Resolver { state, threads: &self.threads, binaries });
        }
    }
}

fn task_of(state: &State, thread: ArenaOffset) -> Option<Task> {
    let entry = state.table.threads.get(&thread)?;
    Some(Task {
        pid: state.table.processes.get(&entry.process)?.pid,
        tid: entry.shared.tid.load(Relaxed),
    })
}

struct Resolver<'r, 'a> {
    state: &'r mut State<'a>,
    threads: &'r FxHashMap<Task, ArenaOffset>,
    /// The module for each of the watcher's files.
    binaries: Vec<Option<BinaryId>>,
}

/// A frame's function, and whether its entries are counted.
#[derive(Clone, Copy)]
struct Located {
    code: CodeAddress,
    function: Option<usize>,
    is_counted: bool,
    is_host: bool,
}

impl Resolver<'_, '_> {
    fn locate(&mut self, frame: &Frame) -> Option<Located> {
        let (binary, address) =
            frame.code.and_then(|it| Some((self.binaries[it.0 as usize]?, it.1)))?;
        let analysis = &self.state.builder.module(binary)?.analysis;
        let function =
            analysis.functions.containing(address.0).map(|it| analysis.functions.whole(it));
        let is_counted =
            function.is_some_and(|it| analysis.plan.counted.binary_search(&it).is_ok());
        let is_host = function.is_some_and(|it| analysis.hosts.get(it) == Some(&true));
        Some(Located { code: CodeAddress { binary, address }, function, is_counted, is_host })
    }

    fn site(&mut self, caller: Option<Located>) -> CallSiteId {
        let after_call =
            |it: Located| CodeAddress { address: FileAddr(it.code.address.0 + 1), ..it.code };
        caller
            .map(after_call)
            .and_then(|it| self.state.builder.site_at(it))
            .unwrap_or(CallSiteId::UNKNOWN)
    }

    /// The innermost frame whose cell has its node, that node's stack, and whether the frame is that stack's last function.
    fn anchor(
        &mut self,
        place: &Place,
        frames: &[Option<Located>],
    ) -> Option<(usize, CallId, bool)> {
        let (thread, nodes, base) = place.counted.as_ref()?;
        let State { table, builder, .. } = &mut *self.state;
        let tree = &mut table.threads.get_mut(thread)?.tree;
        let mut cells =
            nodes.iter().zip(frames).zip(&place.stack.frames[1.min(frames.len())..]).enumerate();
        let found = cells.find_map(|(index, ((&node, frame), caller))| {
            let (key, site) = tree.entry_of(node)?;
            let is_own = frame.is_some_and(|it| match scope_key::is_scope(key) {
                true => it.is_counted || it.is_host,
                false => {
                    builder.function_with_key(key)
                        == it.function.map(|function| (it.code.binary, function))
                }
            });
            // The function that was called may have jumped to this one.
            (is_own || site == caller.pc as u32).then_some((index, node, is_own))
        });
        let (index, node, is_own) = found.unwrap_or((frames.len(), *base, false));
        Some((index, tree.call_of(node, builder), is_own))
    }
}

impl Stacks for Resolver<'_, '_> {
    fn thread(
        &mut self,
        task: Task,
        waited: Option<&Waited>,
        place: Option<&Place>,
    ) -> Option<ThreadId> {
        let own = Task { tid: waited.map_or(task.tid, |it| it.own_tid), ..task };
        let block =
            place.and_then(|it| it.counted.as_ref()).map(|it| &it.0).or(self.threads.get(&own));
        let State { table, builder, context, .. } = &mut *self.state;
        match block {
            Some(block) => table.threads.get(block).filter(|it| !it.is_paused).map(|it| it.id),
            None => {
                context.options.attach.and_then(|_| table.blockless_thread(task, own.tid, builder))
            }
        }
    }

    fn call(&mut self, place: &Place) -> CallId {
        let frames = Vec::from_iter(place.stack.frames.iter().map(|it| self.locate(it)));
        let (anchor, mut call, is_own) =
            self.anchor(place, &frames).unwrap_or((frames.len(), CallId::ROOT, false));
        let mut caller = frames.get(anchor).copied().flatten().filter(|_| is_own);
        // What the thread waits in is the function of the C library that the program has called.
        let inner = anchor + usize::from(!is_own && anchor < frames.len());
        let leaf = place.system_frames.saturating_sub(1).min(inner.saturating_sub(1));
        let leaf = if place.system_frames == frames.len() { 0 } else { leaf };
        for (index, frame) in frames[..inner].iter().enumerate().skip(leaf).rev() {
            if let Some(Located { code, function, .. }) =
                frame.filter(|it| it.is_counted || index == leaf)
            {
                let site = self.site(std::mem::replace(&mut caller, *frame));
                let centre = function.map_or(CentreKey::Unnamed(code.binary), |it| {
                    CentreKey::Function(code.binary, it)
                });
                call = self.state.builder.pushed(call, centre, site);
            }
        }
        call
    }

    fn node(&mut self, thread: ArenaOffset, node: u32) -> Option<(ThreadId, CallId)> {
        let State { table, builder, .. } = &mut *self.state;
        let entry = table.threads.get_mut(&thread)?;
        let spot = entry.tree.spot_of(node, builder);
        Some((entry.id, builder.call_at(spot)))
    }
}

impl<'a> Probe<'a> for WaitProbe<'a> {
    fn process_started(&mut self, state: &mut State<'a>, process: ArenaOffset) {
        // A daemon may have left its parent before the watcher has found it there.
        self.watching.lock().follow(state.table.processes[&process].pid, None);
    }

    fn thread_started(&mut self, state: &mut State<'a>, thread: ArenaOffset) {
        if let Some(task) = task_of(state, thread) {
            self.threads.insert(task, thread);
            self.tasks.insert(thread, task);
            self.watching
                .lock()
                .shadows
                .insert(task, (thread, &state.table.threads[&thread].shared.shadow));
        }
    }

    fn pause_changing(&mut self, state: &mut State<'a>, _: ArenaOffset, _: bool) {
        let taken = self.watching.lock().take(true);
        self.add(state, taken);
    }

    fn forget(&mut self, _: &mut State<'a>, block: ArenaOffset) {
        if let Some(task) =
            self.tasks.remove(&block).filter(|it| self.threads.get(it) == Some(&block))
        {
            self.threads.remove(&task);
            self.watching.lock().shadows.remove(&task);
        }
    }

    fn read(&mut self, turn: &mut Turn<'_, 'a>, reading: Reading) {
        let taken = match reading {
            Reading::Last => self.watching.finish(),
            _ => self.watching.lock().take(reading == Reading::Thorough),
        };
        self.add(turn.state, taken);
    }

    fn add_to(&mut self, state: &mut State<'a>, checkpoint: &mut Checkpoint) {
        self.rows.add_to(&mut checkpoint.update, |call| !state.builder.is_overhead(call));
    }
}
