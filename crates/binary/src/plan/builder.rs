//! Choosing a patch for each function, and writing its stub and edits.

use super::padding::{Padding, short_reach};
use super::survey::{Link, Survey};
use super::{Plan, Reason, StubRange, Style};
use crate::arch::{
    Branch, BranchKind, Destination, JUMP_LEN, Prologue, Stubs, Width, edits, movable_runs,
};
use crate::{Elf, Functions, Hooks};
use costscope_wire::plan::{self, Edit, KEY_STEP, MAX_EDIT, NONE};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// Beyond this, inline counting costs more in instruction cache than it saves in calls.
const MOST_INLINED: usize = 4000;

/// How one function's start leads to its stub.
struct Site<'a> {
    prologue: Prologue<'a>,
    /// The padding that a short jump goes through.
    island: Option<u64>,
}

/// A branch that is to lead into the stubs.
struct Redirect {
    link: Link,
    to: Destination,
    /// The padding that it goes through, if it is a short branch.
    island: Option<u64>,
}

struct Builder<'a> {
    elf: &'a Elf<'a>,
    functions: &'a Functions,
    survey: &'a Survey,
    padding: Padding,
    sites: Vec<Option<Site<'a>>>,
    /// By the address of the branch.
    redirects: FxHashMap<u64, Redirect>,
    /// The runs that were moved to make room, by address, each with its function.
    donors: BTreeMap<u64, (usize, Prologue<'a>)>,
    plan: Plan,
}

pub fn build<'a>(
    plan: Plan,
    elf: &'a Elf<'a>,
    functions: &'a Functions,
    survey: &'a Survey,
    wanted: &[bool],
    hooks: &Hooks,
    style: Style,
) -> Plan {
    let padding = Padding::new(elf, functions, survey);
    let sites = functions.all.iter().map(|_| None).collect();
    let mut builder = Builder {
        elf,
        functions,
        survey,
        padding,
        sites,
        redirects: FxHashMap::default(),
        donors: BTreeMap::new(),
        plan,
    };
    let mut counted = vec![false; wanted.len()];
    for (index, function) in functions.all.iter().enumerate() {
        let hooked = hooks.by_function.contains_key(&index);
        // The program's entry point is no function: nothing calls it.
        let is_entry_point = function.start == elf.entry_point()
            && !function.unwind.is_some_and(|unwind| unwind.begins_at_entry);
        if function.part_of.is_some() || is_entry_point || !(wanted[index] || hooked) {
            continue;
        }
        match builder.choose_site(index) {
            Ok(site) => (builder.sites[index], counted[index]) = (Some(site), wanted[index]),
            Err(reason) => {
                builder.plan.left_alone.extend(wanted[index].then_some((index, reason)));
                builder.plan.unhooked.extend(hooked.then_some((index, reason)));
            }
        }
    }
    builder.plan.counted = (0..counted.len()).filter(|&index| counted[index]).collect();
    let tail_called = builder.redirect_tail_calls(&counted);
    builder.plan.header.inline =
        (style == Style::Fastest && builder.plan.counted.len() <= MOST_INLINED).into();
    builder.write(&counted, &tail_called, hooks, style)
}

impl<'a> Builder<'a> {
    fn choose_site(&mut self, index: usize) -> Result<Site<'a>, Reason> {
        match self.survey.objection(self.functions, index) {
            Some(reason) => Err(reason),
            None => self
                .try_site(index, Width::Near)
                .or_else(|reason| self.try_site(index, Width::Short).or(Err(reason))),
        }
    }

    fn try_site(&mut self, index: usize, width: Width) -> Result<Site<'a>, Reason> {
        let function = &self.functions.all[index];
        let prologue = Prologue::decode(
            &self.elf.code_from(function.start)[..function.len as usize],
            function.start,
            width,
        )?;
        // Branches into the overwritten bytes must go to the displaced copies. So must a loop back to
        // the very start, which is no new entry.
        let mut redirects = Vec::new();
        for &link in self.survey.links_to(index) {
            let Branch { kind, at, target, .. } = link.branch;
            let from_inside = self.functions.whole(link.from) == index;
            if target >= prologue.jump_end()
                || (target == function.start && (!from_inside || kind == BranchKind::ThroughSlot))
            {
                continue;
            }
            let is_direct = matches!(kind, BranchKind::Jump | BranchKind::Conditional);
            if !is_direct
                || !prologue.has_instruction_at(target)
                || self.survey.bodies[link.from].undecodable
            {
                return Err(Reason::BranchIntoEntry);
            }
            let needs_island = u64::from(link.branch.len) < JUMP_LEN && !prologue.holds(at);
            let island = if needs_island && !self.is_displaced(&link) {
                self.extend_reach(link).ok_or(Reason::BranchIntoEntry)?
            } else {
                None
            };
            redirects.push(Redirect { link, to: Destination::Displaced(target), island });
        }
        if prologue.jump_end() > function.end()
            && !self.padding.extend(index, function.end(), prologue.jump_end())
        {
            return Err(Reason::TooShort);
        }
        let island = (width == Width::Short)
            .then(|| self.island(prologue.jump_end()).ok_or(Reason::TooShort))
            .transpose()?;
        self.redirects
            .extend(redirects.into_iter().map(|redirect| (redirect.link.branch.at, redirect)));
        Ok(Site { prologue, island })
    }

    /// Room for a jump that a short branch ending at `from` can reach: padding, or else moved code.
    fn island(&mut self, from: u64) -> Option<u64> {
        self.padding.island(from).or_else(|| {
            let (reach, all) = (short_reach(from), &self.functions.all);
            let first = all.partition_point(|function| function.end() < *reach.start());
            let mut near = first..all.partition_point(|function| function.start < *reach.end());
            let fits = |run: &Range<u64>| reach.contains(&(run.start + JUMP_LEN));
            near.find_map(|index| self.move_run(index, 2 * JUMP_LEN, None, fits))
                .map(|start| start + JUMP_LEN)
        })
    }

    /// Lets a short branch reach the stubs. Gives the island that it is to go through, if any.
    fn extend_reach(&mut self, Link { from, branch, .. }: Link) -> Option<Option<u64>> {
        let island = self.padding.island(branch.end());
        if island.is_some()
            || self
                .move_run(from, JUMP_LEN, Some(branch.at), |run| run.end == branch.end())
                .is_some()
        {
            return Some(island);
        }
        self.island(branch.end()).map(Some)
    }

    /// Moves a run that `fits` out of a function, and returns its start.
    fn move_run(
        &mut self,
        index: usize,
        len: u64,
        branch: Option<u64>,
        fits: impl Fn(&Range<u64>) -> bool,
    ) -> Option<u64> {
        let function = Some(&self.functions.all[index])
            .filter(|_| self.survey.can_donate(self.functions, index))?;
        let code = &self.elf.code_from(function.start)[..function.len as usize];
        let is_free = |run: &Range<u64>| {
            self.donors
                .range(..run.end)
                .next_back()
                .is_none_or(|(_, (_, moved))| moved.end <= run.start)
        };
        let run = movable_runs(code, function.start, len, branch)
            .into_iter()
            .find(|run| fits(run) && is_free(run))?;
        let moved = Prologue::decode_run(
            &self.elf.code_from(run.start)[..(run.end - run.start) as usize],
            run.start,
        )
        .ok()?;
        self.donors.insert(run.start, (index, moved));
        Some(run.start)
    }

    /// Whether the branch now lies in a stub.
    fn is_displaced(&self, &Link { from, branch, .. }: &Link) -> bool {
        let donor = self.donors.range(..=branch.at).next_back().map(|(_, (_, moved))| moved);
        self.sites[from]
            .iter()
            .map(|site| &site.prologue)
            .chain(donor)
            .any(|moved| moved.holds(branch.at))
    }

    /// Sends jumps from one cost centre to another through an entry of their own, so that the callee
    /// hangs under its caller. Returns which functions need such an entry.
    fn redirect_tail_calls(&mut self, counted: &[bool]) -> Vec<bool> {
        let mut tail_called = vec![false; counted.len()];
        for index in (0..counted.len()).filter(|&index| counted[index]) {
            let start = self.functions.all[index].start;
            for &link in self.survey.links_to(index) {
                let (branch, caller) = (link.branch, self.functions.whole(link.from));
                let is_jump = matches!(
                    branch.kind,
                    BranchKind::Jump | BranchKind::Conditional | BranchKind::ThroughSlot
                );
                if !is_jump
                    || branch.target != start
                    || caller == index
                    || !counted[caller]
                    || self.survey.bodies[link.from].undecodable
                {
                    continue;
                }
                let mut island = None;
                if u64::from(branch.len) < JUMP_LEN
                    && !self.is_displaced(&link)
                    && !self.widen(&link)
                {
                    let Some(found) = self.extend_reach(link) else { continue };
                    island = found;
                }
                tail_called[index] = true;
                self.redirects.insert(
                    branch.at,
                    Redirect { link, to: Destination::TailEntry(start), island },
                );
            }
        }
        tail_called
    }

    /// Makes room for a short jump at a function's end to become a near one.
    fn widen(&mut self, Link { from, branch, .. }: &Link) -> bool {
        let end = self.functions.all[*from].end();
        branch.kind == BranchKind::Jump
            && branch.end() == end
            && self.padding.extend(*from, end, branch.at + JUMP_LEN)
    }

    fn write(
        mut self,
        counted: &[bool],
        tail_called: &[bool],
        hooks: &Hooks,
        style: Style,
    ) -> Plan {
        let low = self.plan.header.low;
        let mut stubs = Stubs::new(
            low,
            self.plan.header.inline != 0,
            self.redirects.values().map(|redirect| redirect.to),
        );
        self.plan.edits.reserve(self.plan.counted.len() + self.redirects.len());
        let sites = std::mem::take(&mut self.sites);
        for (index, (function, site)) in self.functions.all.iter().zip(&sites).enumerate() {
            let mut planned = plan::Function {
                start: (function.start - low) as u32,
                len: function.len,
                counters: [0; 2],
                is_leaf: 0,
                undoable_edit: NONE,
            };
            if let Some(site) = site {
                let key =
                    counted[index].then(|| self.plan.header.first_key + index as u32 * KEY_STEP);
                let (interest, body) = (hooks.by_function.get(&index), self.survey.bodies[index]);
                let is_leaf = counted[index]
                    && interest.is_none()
                    && !body.reaches_out
                    && !body.falls_through;
                planned.is_leaf = is_leaf.into();
                let entries = stubs.entries(&site.prologue, key, tail_called[index], is_leaf);
                planned.counters = entries.counters;
                if let Some(&interest) = interest {
                    stubs.hook(
                        interest,
                        &site.prologue,
                        function.exported && self.elf.soname().is_some(),
                    );
                }
                let displaced = stubs.position();
                stubs.displaced(&site.prologue, |at| {
                    self.redirects.get(&at).map(|redirect| redirect.to)
                });
                self.plan.stub_ranges.push(StubRange {
                    function: index,
                    displaced,
                    end: stubs.position(),
                });
                self.edit_site(site, Some(entries.usual));
                if style == Style::Undoable
                    && interest.is_none()
                    && self.is_undoable(&site.prologue)
                {
                    planned.undoable_edit = self.plan.edits.len() as u32 - 1;
                }
            }
            self.plan.functions.push(planned);
        }
        self.sites = sites;
        let donors = std::mem::take(&mut self.donors);
        for &(function, ref moved) in donors.values() {
            let displaced = stubs.position();
            stubs.displaced(moved, |at| self.redirects.get(&at).map(|redirect| redirect.to));
            self.plan.stub_ranges.push(StubRange { function, displaced, end: stubs.position() });
            self.edit(moved.start, &edits::jump(), Some(displaced));
        }
        self.donors = donors;
        for redirect in std::mem::take(&mut self.redirects).into_values() {
            if !self.is_displaced(&redirect.link) {
                self.edit_branch(&redirect, &stubs);
            }
        }
        let changes = self.plan.edits.iter().map(|edit| [edit.at, edit.at + edit.len]);
        for segment in self.elf.plain_code() {
            let inside =
                changes.clone().filter(|change| segment.contains(&(low + u64::from(change[0]))));
            self.plan.spans.extend(inside.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]));
        }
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
    fn edit_site(&mut self, Site { prologue, island }: &Site, entry: Option<u32>) {
        if let &Some(island) = island {
            self.edit(island, &edits::jump(), entry);
            self.edit(
                prologue.start,
                &edits::short_jump(island.wrapping_sub(prologue.jump_end()) as i8),
                None,
            );
        } else if prologue.is_entered_by_call() {
            self.edit(
                prologue.start,
                &edits::call((prologue.end - prologue.start) as usize),
                entry,
            );
        } else {
            self.edit(prologue.start, &edits::jump(), entry);
        }
    }

    fn edit_branch(
        &mut self,
        Redirect { link: Link { branch, .. }, to, island }: &Redirect,
        stubs: &Stubs,
    ) {
        let stub = stubs.offset_of(*to);
        if let &Some(island) = island {
            self.edit(island, &edits::jump(), stub);
            self.edit(branch.end() - 1, &[island.wrapping_sub(branch.end()) as u8], None);
        } else {
            let old = &self.elf.code_from(branch.at)[..branch.len.into()];
            self.edit(branch.at, &edits::retargeted(branch, old).unwrap_or_else(edits::jump), stub);
        }
    }

    fn edit(&mut self, address: u64, new: &[u8], stub: Option<u32>) {
        let at = (address - self.plan.header.low) as u32;
        let mut edit = Edit {
            at,
            stub: stub.unwrap_or(NONE),
            len: new.len() as u32,
            old: [0; MAX_EDIT],
            new: [0; MAX_EDIT],
        };
        edit.old[..new.len()].copy_from_slice(&self.elf.code_from(address)[..new.len()]);
        edit.new[..new.len()].copy_from_slice(new);
        self.plan.edits.push(edit);
    }
}
