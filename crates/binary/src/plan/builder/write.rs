//! Writing the stubs and edits for the patches that have been chosen.

use super::{Builder, EntryPatch, Redirect};
use crate::Hooks;
use crate::arch::{Destination, Prologue, Stubs, Width, edits};
use crate::plan::survey::Link;
use crate::plan::{Plan, StubRange, Style};
use costscope_wire::plan::{self, Edit, KEY_STEP, NONE, Step};

impl Builder<'_> {
    pub(super) fn write(mut self, counted: &[bool], hooks: &Hooks, style: Style) -> Plan {
        let low = self.plan.header.low;
        let tail_callees =
            self.tail_calls.iter().map(|link| Destination::Counted(link.branch.target));
        let mut stubs = Stubs::new(
            low,
            self.redirects.values().map(|redirect| redirect.to).chain(tail_callees),
            std::mem::take(&mut self.taps),
        );
        let [on_entry, on_tail_call] = match style {
            Style::Fastest => [plan::ENTER, plan::ENTER_BY_TAIL_CALL],
            // The runtime must check each time that the jumping function is still counted.
            Style::Undoable => [plan::ENTER, plan::CALL_RUNTIME],
            Style::Traced => [plan::TRACE; 2],
        };
        self.plan.edits.reserve(self.plan.counted.len() + self.redirects.len());
        let patches = std::mem::take(&mut self.patches);
        for (index, (function, patch)) in self.functions.all.iter().zip(&patches).enumerate() {
            let mut planned = plan::Function {
                start: (function.start - low) as u32,
                len: function.len,
                whole: self.functions.whole(index) as u32,
                counter: 0,
                movable_len: 0,
                edit: NONE,
                is_undoable: 0,
            };
            if let Some(patch) = patch {
                let key = counted[index].then(|| index as u32 * KEY_STEP);
                let (interest, entry) =
                    (hooks.by_function.get(&index), stubs.entry(&patch.prologue, key, on_entry));
                planned.counter = entry.counter;
                let is_hooked = interest.is_some() || stubs.hooks_system_call(&patch.prologue);
                if patch.prologue.is_entered_by_call() {
                    planned.movable_len = NONE;
                } else if !is_hooked && patch.prologue.runs_anywhere() {
                    planned.movable_len = (patch.prologue.end - patch.prologue.start) as u32;
                }
                if let Some(&interest) = interest {
                    stubs.hook(
                        interest,
                        &patch.prologue,
                        function.exported && self.elf.soname().is_some(),
                    );
                }
                let displaced = stubs.position();
                stubs.displaced(&patch.prologue, |at| {
                    self.redirects.get(&at).map(|redirect| redirect.to)
                });
                self.plan.stub_ranges.push(StubRange {
                    function: index,
                    displaced,
                    end: stubs.position(),
                });
                self.edit_entry(patch, entry.start);
                self.note_copy(&patch.prologue, displaced);
                planned.edit = self.plan.edits.len() as u32 - 1;
                planned.is_undoable =
                    (style == Style::Undoable && !is_hooked && self.is_undoable(&patch.prologue))
                        .into();
            }
            self.plan.functions.push(planned);
        }
        self.patches = patches;
        let donors = std::mem::take(&mut self.donors);
        for &(function, ref moved) in donors.values() {
            let displaced = stubs.position();
            stubs.displaced(moved, |at| self.redirects.get(&at).map(|redirect| redirect.to));
            self.plan.stub_ranges.push(StubRange { function, displaced, end: stubs.position() });
            if let Some(&island) = self.run_islands.get(&moved.start) {
                let distance = island.wrapping_sub(moved.start + Width::Short as u64);
                self.edit(Step::Island, island, &edits::jump(), Some(displaced));
                self.edit(Step::Branch, moved.start, &edits::short_jump(distance as i8), None);
            } else {
                self.edit(Step::Run, moved.start, &edits::jump(), Some(displaced));
            }
            self.note_copy(moved, displaced);
        }
        self.donors = donors;
        for Link { to, branch, .. } in &self.tail_calls {
            stubs.tail_call(branch, (branch.target, *to as u32 * KEY_STEP), on_tail_call);
        }
        for redirect in std::mem::take(&mut self.redirects).into_values() {
            if !self.is_displaced(&redirect.link) {
                self.edit_branch(&redirect, &stubs);
            }
        }
        for segment in self.elf.plain_code() {
            let edits =
                self.plan.edits.iter().filter(|edit| segment.contains(&(low + u64::from(edit.at))));
            let inside = edits.map(|edit| [edit.at, edit.at + edit.len]);
            self.plan.spans.extend(inside.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]));
        }
        self.plan.key_fields = std::mem::take(&mut stubs.key_fields);
        self.plan.counterparts = std::mem::take(&mut stubs.counterparts);
        (self.plan.stubs, self.plan.fixups) = stubs.finish();
        self.plan
    }

    /// A thread can be among the no-ops before a call, but never inside a single jump. And a restored
    /// branch must not lead into the jump that starts another function.
    fn is_undoable(&self, prologue: &Prologue) -> bool {
        let mut redirects = (prologue.start..prologue.end).filter_map(|at| self.redirects.get(&at));
        !prologue.is_entered_by_call()
            && redirects.all(|redirect| !matches!(redirect.to, Destination::Displaced(to) if !prologue.holds(to)))
    }

    /// The edit of the function's own first bytes comes last.
    fn edit_entry(&mut self, EntryPatch { prologue, island }: &EntryPatch, entry: u32) {
        let entry = Some(entry);
        if let &Some(island) = island {
            self.edit(Step::Island, island, &edits::jump(), entry);
            self.edit(
                Step::Entry,
                prologue.start,
                &edits::short_jump(island.wrapping_sub(prologue.jump_end()) as i8),
                None,
            );
        } else if prologue.is_entered_by_call() {
            self.edit(
                Step::Entry,
                prologue.start,
                &edits::call((prologue.end - prologue.start) as usize),
                entry,
            );
        } else {
            self.edit(Step::Entry, prologue.start, &edits::jump(), entry);
        }
    }

    fn edit_branch(
        &mut self,
        Redirect { link: Link { branch, .. }, to, island }: &Redirect,
        stubs: &Stubs,
    ) {
        let stub = stubs.offset_of(*to);
        if let &Some(island) = island {
            self.edit(Step::Island, island, &edits::jump(), stub);
            self.edit(
                Step::Branch,
                branch.end() - 1,
                &[island.wrapping_sub(branch.end()) as u8],
                None,
            );
        } else {
            let old = &self.elf.code_from(branch.at)[..branch.len.into()];
            self.edit(
                Step::Branch,
                branch.at,
                &edits::retargeted(branch, old).unwrap_or_else(edits::jump),
                stub,
            );
        }
    }

    /// Notes where the instructions that the latest edit displaces have gone.
    fn note_copy(&mut self, moved: &Prologue, copy: u32) {
        if let Some(edit) = self.plan.edits.last_mut() {
            (edit.moved, edit.copy) = ((moved.end - moved.start) as u16, copy);
        }
    }

    fn edit(&mut self, step: Step, address: u64, new: &[u8], stub: Option<u32>) {
        let at = (address - self.plan.header.low) as u32;
        let mut edit = Edit {
            at,
            stub: stub.unwrap_or(NONE),
            len: new.len() as u32,
            step: step as u16,
            ..Edit::default()
        };
        edit.old[..new.len()].copy_from_slice(&self.elf.code_from(address)[..new.len()]);
        edit.new[..new.len()].copy_from_slice(new);
        self.plan.edits.push(edit);
    }
}
