//! Choosing a patch for each function.

mod returns;
mod taps;
mod write;

use super::padding::{Padding, short_reach};
use super::survey::{Link, Survey};
use super::{Plan, Reason, Style};
use crate::arch::{
    self, Branch, BranchKind, Destination, JUMP_LEN, Prologue, Tap, Taps, Width, movable_runs,
};
use crate::{Elf, Functions, Hooks, Linkage};
use costscope_wire::plan::SITE_STUB_LEN;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// The room for the stubs of hot call sites. It is only address space until they are written.
const SITES_PER_FUNCTION: usize = 4;
const MIN_SITES: usize = 256;
const MAX_SITES: usize = 16 << 10;

/// How one function's start leads to its stub.
struct EntryPatch<'a> {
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
    patches: Vec<Option<EntryPatch<'a>>>,
    /// By the address of the branch.
    redirects: FxHashMap<u64, Redirect>,
    /// The runs that were moved to make room, by address, each with its function.
    donors: BTreeMap<u64, (usize, Prologue<'a>)>,
    /// The jumps from one cost centre to another.
    tail_calls: Vec<Link>,
    taps: Taps,
    /// By its start, the padding that the short jump over a run goes through.
    run_islands: FxHashMap<u64, u64>,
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
    let patches = functions.all.iter().map(|_| None).collect();
    let mut builder = Builder {
        elf,
        functions,
        survey,
        padding,
        patches,
        redirects: FxHashMap::default(),
        donors: BTreeMap::new(),
        tail_calls: Vec::new(),
        taps: Taps::new(),
        run_islands: FxHashMap::default(),
        plan,
    };
    let mut counted = vec![false; wanted.len()];
    for (index, function) in functions.all.iter().enumerate() {
        let hooked = hooks.by_function.contains_key(&index);
        // A program's entry point is no function: nothing calls it. A library's may be any function.
        let is_entry_point = function.start == elf.entry_point()
            && (elf.linkage() != Linkage::Static
                || !function.unwind.is_some_and(|unwind| unwind.begins_at_entry));
        if function.part_of.is_some() || is_entry_point || !(wanted[index] || hooked) {
            continue;
        }
        match builder.choose_patch(index) {
            Ok(patch) => (builder.patches[index], counted[index]) = (Some(patch), wanted[index]),
            Err(reason) => {
                builder.plan.left_alone.extend(wanted[index].then_some((index, reason)));
                builder.plan.unhooked.extend(hooked.then_some((index, reason)));
            }
        }
    }
    builder.plan.counted = (0..counted.len()).filter(|&index| counted[index]).collect();
    for &index in hooks.system_callers.iter().filter(|&&index| survey.is_readable(index)) {
        builder.hook_system_calls(index);
    }
    builder.tap_locks(hooks);
    if style == Style::Traced {
        builder.tap_returns(&counted);
    }
    builder.redirect_tail_calls(&counted);
    if style == Style::Fastest && !builder.plan.counted.is_empty() {
        let sites = (builder.plan.counted.len() * SITES_PER_FUNCTION).clamp(MIN_SITES, MAX_SITES);
        builder.plan.header.site_room = (sites * SITE_STUB_LEN) as u32;
    }
    builder.write(&counted, hooks, style)
}

impl<'a> Builder<'a> {
    fn choose_patch(&mut self, index: usize) -> Result<EntryPatch<'a>, Reason> {
        match self.survey.objection(self.functions, index) {
            Some(reason) => Err(reason),
            None => self
                .try_patch(index, Width::Near)
                .or_else(|reason| self.try_patch(index, Width::Short).or(Err(reason))),
        }
    }

    fn try_patch(&mut self, index: usize, width: Width) -> Result<EntryPatch<'a>, Reason> {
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
        Ok(EntryPatch { prologue, island })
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
        let run = movable_runs(code, function.start, len, branch)
            .into_iter()
            .find(|run| fits(run) && run.start >= self.entry_end(index) && self.is_free(run))?;
        self.donate(index, run)
    }

    /// The end of the instructions that a function's patch displaces, or 0.
    fn entry_end(&self, index: usize) -> u64 {
        self.patches[index].as_ref().map_or(0, |patch| patch.prologue.end)
    }

    fn is_free(&self, run: &Range<u64>) -> bool {
        self.donors.range(..run.end).next_back().is_none_or(|(_, (_, it))| it.end <= run.start)
    }

    fn donate(&mut self, index: usize, run: Range<u64>) -> Option<u64> {
        let code = &self.elf.code_from(run.start)[..(run.end - run.start) as usize];
        self.donors.insert(run.start, (index, Prologue::decode_run(code, run.start).ok()?));
        Some(run.start)
    }

    /// Makes control pass through a stub before each of a function's system calls of interest.
    fn hook_system_calls(&mut self, index: usize) {
        let function = &self.functions.all[index];
        let is_closed = self.survey.can_donate(self.functions, index);
        let displaced_end = self.entry_end(index);
        for site in arch::system_call_sites(self.elf, function.start..function.end(), is_closed) {
            let is_moved = site.address <= displaced_end
                || !self.is_free(&(site.address - 1..site.address + 1));
            let run =
                site.runs.into_iter().find(|it| it.start >= displaced_end && self.is_free(it));
            if is_moved || run.and_then(|run| self.donate(index, run)).is_some() {
                self.taps.insert((site.address, Tap::SystemCall));
            }
        }
    }

    /// Whether the branch now lies in a stub.
    fn is_displaced(&self, &Link { from, branch, .. }: &Link) -> bool {
        let donor = self.donors.range(..=branch.at).next_back().map(|(_, (_, moved))| moved);
        self.patches[from]
            .iter()
            .map(|patch| &patch.prologue)
            .chain(donor)
            .any(|moved| moved.holds(branch.at))
    }

    /// Sends jumps from one cost centre to another through a stub of their own, so that the callee
    /// hangs under its caller.
    fn redirect_tail_calls(&mut self, counted: &[bool]) {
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
                self.tail_calls.push(link);
                self.redirects.insert(
                    branch.at,
                    Redirect { link, to: Destination::TailCall(branch.at), island },
                );
            }
        }
    }

    /// Makes room for a short jump at a function's end to become a near one.
    fn widen(&mut self, Link { from, branch, .. }: &Link) -> bool {
        let end = self.functions.all[*from].end();
        branch.kind == BranchKind::Jump
            && branch.end() == end
            && self.padding.extend(*from, end, branch.at + JUMP_LEN)
    }
}
