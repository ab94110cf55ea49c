//! Rust's tasks: those of tokio, the futures that threads block on, and other boxed futures.

use super::futures::Descent;
use super::plans::{is_async, plain_name};
use super::{Chain, FoundTasks};
use crate::layout::{KindId, Recipe};
use crate::marks::Marks;
use crate::types::{Known, Ty, TypeRef};
use crate::walk::Walker;
use costscope_model::{AwaitPoint, PointId, ProcessAddr, TaskKind, TaskState};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// The bits of the state in a task's header.
const RUNNING: u64 = 1;
const COMPLETE: u64 = 2;
const NOTIFIED: u64 = 4;

/// What each kind of block is, if it is a task or a future.
pub type Cells = FxHashMap<KindId, Option<Holder>>;

#[derive(Clone, Copy)]
pub enum Holder {
    Task(Cell),
    Boxed(TypeRef),
}

/// Where the parts of one of tokio's tasks lie.
#[derive(Clone, Copy)]
pub struct Cell {
    state: u64,
    future: (u64, TypeRef),
    /// What the task goes by when its future cannot be read.
    start: PointId,
    is_blocking: bool,
}

/// A future that is pinned in a frame.
pub struct OnStack {
    pub address: u64,
    pub kind: KindId,
    /// Whether the thread is inside an async function that this frame has called.
    pub is_running: bool,
}

/// Whether a symbol is that of the function in a task's vtable, in either of Rust's manglings.
pub fn polls_a_task(symbol: &str) -> bool {
    symbol.contains("5tokio7runtime4task3raw4poll")
}

impl Walker<'_> {
    /// Notes a block that a task's pointer leads to, if it is a task that has no type. It was
    /// spawned by a crate without debug info.
    pub(in crate::walk) fn note_if_untyped_task(&mut self, block: u32, (vtable, poll): (u64, u64)) {
        let table = self.beside(self.blocks.all[block as usize].start(), vtable);
        let poll = self.beside(table, poll);
        let code = self.snapshot.locate(ProcessAddr(poll)).filter(|_| self.task(poll).is_none());
        let symbols = code.map_or(&[][..], |(module, own)| module.image.symbols_at(own));
        if symbols.iter().any(|it| polls_a_task(it.name)) {
            self.untyped_tasks.insert(block);
        }
    }

    fn cell(&mut self, cell: &Ty) -> Option<Cell> {
        const SEARCHED: usize = 4;
        let types = &mut self.knowledge.layouts.types;
        let (state, _) = types.field(cell, &["header", "state"])?;
        let (core_at, core) = types.field(cell, &["core", "stage"])?;
        let is_stage = |name: &str| name.starts_with("tokio::runtime::task::core::Stage<");
        let (stage_at, stage) = types.search(&core, |_, it| is_stage(&it.name))?;
        let (at, future) = types.field(&stage, &["Running", "__0"])?;
        let is_blocking = future.path() == "tokio::runtime::blocking::task::BlockingTask";
        // The function may lie within wrappers, and in a box if it is large.
        let (mut inner, mut function) = (Some(future.clone()), None);
        for _ in 0..SEARCHED {
            let Some(ty) = inner else { break };
            let is_function = |it: &Known| {
                it.record().is_some_and(|it| {
                    it.closure_of.is_some() && it.variants.is_some() != is_blocking
                })
            };
            function = Some(ty.clone()).filter(|it| is_function(it));
            function = function.or_else(|| Some(types.search(&ty, |_, it| is_function(it))?.1));
            let is_box = |it: &Known| it.name.starts_with("alloc::boxed::Box<");
            let boxed = types.search(&ty, |_, it| is_box(it)).filter(|_| function.is_none());
            inner = boxed.and_then(|it| types.pointee(&it.1));
        }
        let start = function.and_then(|it| self.planner().start_of(&it)).unwrap_or_else(|| {
            let name = plain_name(&future.name);
            AwaitPoint { name, is_function: false, source: None, is_guess: false }
        });
        // The scheduler's own threads are blocking tasks too.
        if start.name.starts_with("tokio::runtime::scheduler::") {
            return None;
        }
        let future = (core_at.wrapping_add(stage_at).wrapping_add(at), future.id);
        Some(Cell { state, future, start: self.knowledge.awaits.point(start), is_blocking })
    }

    fn holder(&mut self, kind: KindId) -> Option<Holder> {
        if let Some(&known) = self.knowledge.awaits.cells.get(&kind) {
            return known;
        }
        let layouts = &mut self.knowledge.layouts;
        let ty = match *layouts.recipe(kind) {
            Recipe::Object { ty, header: 0, .. } | Recipe::Part { ty, header: 0, .. }
                if !layouts.block_type(kind).is_guess =>
            {
                Some(layouts.types.get(ty))
            }
            _ => None,
        };
        let holder =
            ty.and_then(|ty| match ty.name.starts_with("tokio::runtime::task::core::Cell<") {
                true => self.cell(&ty).map(Holder::Task),
                false => is_async(&ty).then_some(Holder::Boxed(ty.id)),
            });
        *self.knowledge.awaits.cells.entry(kind).or_insert(holder)
    }

    fn task_at(&mut self, block: u32, cell: Cell, budget: &mut u64) -> (TaskState, Chain) {
        let start = self.blocks.all[block as usize].start();
        let (bits, mut descent) = (self.beside(start, cell.state), Descent::new(budget));
        descent.chain.blocks.push(block);
        if bits & COMPLETE == 0 && !cell.is_blocking {
            self.descend_from(start.wrapping_add(cell.future.0), cell.future.1, &mut descent);
        }
        let Descent { mut chain, first, suspended, .. } = descent;
        // A task that has never been polled is still in a queue.
        let is_new = suspended == 0 && bits & NOTIFIED != 0 && first.is_some_and(|it| it.1);
        let state = match bits {
            _ if bits & COMPLETE != 0 => TaskState::Finished,
            _ if bits & RUNNING != 0 => TaskState::Running,
            _ if is_new || cell.is_blocking => TaskState::NotStarted,
            _ if chain.links.is_empty() => TaskState::Unknown,
            _ => TaskState::Suspended,
        };
        match state {
            TaskState::Suspended => chain.is_woken = bits & NOTIFIED != 0,
            // While a future runs, its state is still that of the last await.
            _ => chain.reduce_to(first.map_or(cell.start, |it| it.0)),
        }
        (state, chain)
    }

    fn find_on_stacks(&mut self, found: &mut FoundTasks, budget: &mut u64) {
        let mut all = Vec::new();
        for OnStack { address, kind, is_running } in std::mem::take(&mut self.pinned) {
            if let Some(Holder::Boxed(ty)) = self.holder(kind) {
                all.push((address, self.shape(kind).size, ty, is_running));
            }
        }
        // A future that is being polled shows those inside it too.
        all.sort_by_key(|&(address, size, ..)| (address, Reverse(size)));
        let mut end = 0;
        for (address, size, ty, is_running) in all {
            if address < end {
                continue;
            }
            let mut descent = Descent::new(budget);
            self.descend_from(address, ty, &mut descent);
            let Descent { mut chain, first, suspended, .. } = descent;
            // One that has not started is a copy that has been moved on.
            let Some((start, _)) = first.filter(|_| suspended > 0) else { continue };
            end = address.saturating_add(size);
            if is_running {
                chain.reduce_to(start);
            }
            let state = if is_running { TaskState::Running } else { TaskState::Suspended };
            self.add_task(found, TaskKind::OnThread, state, chain);
        }
    }

    fn find_loose(&mut self, boxed: Vec<(u32, TypeRef)>, found: &mut FoundTasks, budget: &mut u64) {
        let (mut chains, mut awaited) = (Vec::new(), Marks::default());
        for (block, ty) in boxed {
            if found.counted.has(block) || awaited.has(block) {
                continue;
            }
            let mut descent = Descent::new(budget);
            self.descend_from(self.blocks.all[block as usize].start(), ty, &mut descent);
            descent.chain.blocks.iter().for_each(|&inner| awaited.add(inner));
            descent.chain.blocks.push(block);
            chains.extend((descent.suspended > 0).then_some((block, descent.chain)));
        }
        for (_, chain) in chains.into_iter().filter(|it| !awaited.has(it.0)) {
            self.add_task(found, TaskKind::Loose, TaskState::Suspended, chain);
        }
    }

    pub(super) fn find_futures(&mut self, found: &mut FoundTasks) {
        let budget = &mut ((1 << 20) + 256 * self.blocks.len() as u64);
        // Each kind is looked at once, and only if some block has it.
        let mut holders = vec![None; self.knowledge.layouts.kind_count()];
        let mut boxed = Vec::new();
        for block in 0..self.blocks.len() as u32 {
            let kind = self.blocks.all[block as usize].kind;
            match *holders[kind.0 as usize].get_or_insert_with(|| self.holder(kind)) {
                Some(Holder::Task(cell)) => {
                    let (state, chain) = self.task_at(block, cell, budget);
                    let kind =
                        if cell.is_blocking { TaskKind::Blocking } else { TaskKind::Spawned };
                    self.add_task(found, kind, state, chain);
                }
                Some(Holder::Boxed(ty)) => boxed.push((block, ty)),
                None => {}
            }
        }
        for block in std::mem::take(&mut self.untyped_tasks) {
            let name = "[no debug info]".into();
            let point = AwaitPoint { name, is_function: false, source: None, is_guess: false };
            let mut chain = Chain { blocks: vec![block], ..Chain::default() };
            chain.push(0, self.knowledge.awaits.point(point));
            self.add_task(found, TaskKind::Spawned, TaskState::Unknown, chain);
        }
        self.find_on_stacks(found, budget);
        self.find_loose(boxed, found, budget);
    }
}
