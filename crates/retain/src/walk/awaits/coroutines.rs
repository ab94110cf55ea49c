//! The frames of C++'s coroutines, and which of them awaits which.

use super::frames::{Layout, coroutines};
use super::{Chain, FoundTasks, MAX_DEPTH};
use crate::walk::Walker;
use costscope_binary::CALLEE_SAVED;
use costscope_model::{FileAddr, TaskKind, TaskState, fold_siblings};
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;

struct Frame {
    block: u32,
    start: u64,
    layout: Rc<Layout>,
    state: TaskState,
    index: Option<u64>,
    children: Vec<usize>,
    is_awaited: bool,
}

impl Walker<'_> {
    /// Every block that starts with the two functions of a coroutine. At its end, the first is null.
    fn frames(&mut self) -> Vec<Frame> {
        let mut by_destroyer = FxHashMap::default();
        for module in &self.snapshot.modules {
            let all = self.knowledge.awaits.frames.entry(module.file);
            let all = all.or_insert_with(|| coroutines(&module.image.symbols));
            for (index, it) in all.iter().enumerate() {
                let address = FileAddr(it.destroy.start).loaded(module.bias).0;
                by_destroyer.insert(address, (module, all.clone(), index));
            }
        }
        let mut frames = Vec::new();
        for block in (0..self.blocks.len() as u32).take_while(|_| !by_destroyer.is_empty()) {
            let start = self.blocks.all[block as usize].start();
            if self.blocks.size(block) <= 16 {
                continue;
            }
            let Some((module, all, index)) = by_destroyer.get(&self.beside(start, 8)) else {
                continue;
            };
            let (coroutine, resume) = (&all[*index], self.cache.word(start));
            if resume != 0 && resume != FileAddr(coroutine.resume.start).loaded(module.bias).0 {
                continue;
            }
            let known = &mut *self.knowledge;
            let layout = coroutine.layout(module, &mut known.layouts.types, &mut known.awaits);
            let index = layout.index.map(|(at, bits)| self.beside(start, at) & ((1 << bits) - 1));
            let state = match index.map(|it| layout.stops.get(&it)) {
                _ if resume == 0 => TaskState::Finished,
                None => TaskState::Unknown,
                Some(Some(stop)) if stop.is_initial => TaskState::NotStarted,
                Some(_) => TaskState::Suspended,
            };
            let children = Vec::new();
            frames.push(Frame { block, start, layout, state, index, children, is_awaited: false });
        }
        frames
    }

    /// Marks the frames that a thread is in. Its resume function has the frame's address in a
    /// register that calls keep or, if it is not optimised, in a slot.
    fn mark_running(&mut self, frames: &mut [Frame], at: &FxHashMap<u64, usize>) {
        const MAX_SLOTS: usize = 512;
        for thread in &self.snapshot.threads {
            for call in self.unwind(thread) {
                let Some((module, own)) = call.code else { continue };
                let Some(code) = module.image.symbols_at(own).first() else { continue };
                let mut all = self
                    .knowledge
                    .awaits
                    .frames
                    .get(&module.file)
                    .into_iter()
                    .flat_map(|it| it.iter());
                if !all.any(|it| it.resume.start == code.start) {
                    continue;
                }
                let resume = FileAddr(code.start).loaded(module.bias).0;
                let mut words =
                    Vec::from_iter(CALLEE_SAVED.iter().filter_map(|&it| call.registers[it]));
                words.extend(call.slots.step_by(8).take(MAX_SLOTS).map(|it| self.cache.word(it)));
                let is_own = |word: &u64| at.contains_key(word) && self.cache.word(*word) == resume;
                if let Some(start) = words.into_iter().find(is_own) {
                    frames[at[&start]].state = TaskState::Running;
                }
            }
        }
    }

    /// The frame that awaits `child`. No library is known by name: the child's promise points to
    /// that frame, or to its promise, and that frame points back.
    fn awaiter_of(
        &mut self,
        child: &Frame,
        frames: &[Frame],
        at: &FxHashMap<u64, usize>,
    ) -> Option<usize> {
        child.layout.continuations.iter().find_map(|&offset| {
            let word = self.beside(child.start, offset);
            let &index = at.get(&word).filter(|&&it| frames[it].block != child.block)?;
            let Frame { start, block, ref layout, state, .. } = frames[index];
            let own = [child.start, child.start.wrapping_add(child.layout.promise.start)];
            // A link from promise to promise is rather that of a list.
            let (locals, end) =
                (start.saturating_add(layout.promise.end), start + self.blocks.size(block));
            let points_back =
                self.cache
                    .find_word(locals.min(end).next_multiple_of(8), end, |it| own.contains(&it));
            (state == TaskState::Suspended && points_back.is_some()).then_some(index)
        })
    }

    pub(super) fn find_coroutines(&mut self, found: &mut FoundTasks) {
        let mut frames = self.frames();
        if frames.is_empty() {
            return;
        }
        let mut at = FxHashMap::default();
        for (index, Frame { start, layout, .. }) in frames.iter().enumerate() {
            at.extend([*start, start.wrapping_add(layout.promise.start)].map(|it| (it, index)));
        }
        self.mark_running(&mut frames, &at);
        for child in 0..frames.len() {
            let is_active =
                matches!(frames[child].state, TaskState::Suspended | TaskState::Running);
            if let Some(parent) =
                is_active.then(|| self.awaiter_of(&frames[child], &frames, &at)).flatten()
            {
                frames[parent].children.push(child);
                frames[child].is_awaited = true;
            }
        }
        // What the roots leave lies in a cycle, or beyond the end of a chain that was cut.
        let (roots, rest): (Vec<_>, Vec<_>) =
            (0..frames.len()).partition(|&it| !frames[it].is_awaited);
        let mut seen = FxHashSet::default();
        for root in roots.into_iter().chain(rest) {
            let (mut chain, mut state) = (Chain::default(), frames[root].state);
            add_links(&frames, (root, 0), &mut seen, (&mut chain, &mut state));
            self.add_task(found, TaskKind::Coroutine, state, chain);
        }
    }
}

fn add_links(
    frames: &[Frame],
    (index, depth): (usize, u8),
    seen: &mut FxHashSet<usize>,
    (chain, state): (&mut Chain, &mut TaskState),
) {
    if depth >= MAX_DEPTH || !seen.insert(index) {
        return;
    }
    let Frame { block, layout, children, .. } = &frames[index];
    chain.blocks.push(*block);
    if frames[index].state != TaskState::Suspended {
        *state = frames[index].state;
        chain.push(depth, layout.start);
        return;
    }
    let stop = frames[index].index.and_then(|it| layout.stops.get(&it));
    chain.push(depth, stop.map_or(layout.somewhere, |it| it.point));
    let start = chain.links.len();
    for &child in children {
        add_links(frames, (child, depth + 1), seen, (chain, state));
    }
    if let Some(awaiter) = stop.and_then(|it| it.awaiter).filter(|_| children.is_empty()) {
        chain.push(depth + 1, awaiter);
    }
    fold_siblings(&mut chain.links, start);
}
