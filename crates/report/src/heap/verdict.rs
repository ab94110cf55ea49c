//! What explains a program's memory, in a sentence or two.

use super::{Sizes, age, by_function, function_name, seconds, sums};
use crate::fit::{shorten_paths, write_wrapped};
use costscope_model::{
    Breakdown, CallId, Census, HeapFilter, Lifetimes, Live, MergedStacks, Occasion, Part, PartKind,
    Profile, RetainerSet, Row, Usage,
};
use costscope_text::{counted, with_commas};
use std::collections::BTreeMap;
use std::io::{self, Write};

/// Less than this is nobody's trouble, and gets no remedy.
const NOTABLE: u64 = 4 << 20;
const MAX_NAME_LEN: usize = 80;

fn size(bytes: u64) -> String {
    Sizes::Rounded.of(bytes)
}

/// The part of RSS that is not ours.
fn own_rss(census: &Census) -> u64 {
    census.bytes_in(|kind| kind.is_resident() && kind != PartKind::Profiler)
}

/// The census that stands best for the time when RSS was highest. One at exit may come after `main`
/// has freed everything, so it is the last choice.
fn typical<'a>(measured: &[&'a Census]) -> Option<&'a Census> {
    let highest = measured.iter().max_by_key(|it| own_rss(it))?;
    let is_high =
        |it: &&&Census| it.process == highest.process && own_rss(it) >= own_rss(highest) / 10 * 9;
    let high: Vec<_> =
        measured.iter().filter(is_high).filter(|it| it.occasion != Occasion::Exit).collect();
    Some(high.get(high.len() / 2).map_or(highest, |it| it))
}

/// What a row of `walked` has resident, if it is like the other blocks of its stack in `measured`.
fn resident_part(walked: &Census, measured: &Census) -> impl Fn(&Row) -> Live {
    let all = BTreeMap::from_iter(sums(walked.rows.iter().map(|it| (it.call, it.live))));
    let untouched = measured.parts.iter().filter(|it| it.kind == PartKind::Untouched);
    let untouched = sums(untouched.map(|it| (it.call.unwrap_or(CallId::ROOT), it.live)));
    let untouched = BTreeMap::from_iter(untouched);
    move |row| {
        let share = untouched
            .get(&row.call)
            .map_or(0.0, |it| it.bytes as f64 / all[&row.call].bytes as f64);
        Live { bytes: (row.live.bytes as f64 * (1.0 - share)) as u64, ..row.live }
    }
}

struct Case<'a> {
    profile: &'a Profile,
    census: &'a Census,
    /// The largest walk of the same process.
    walked: Option<&'a Census>,
    stacks: MergedStacks<'a>,
}

impl Case<'_> {
    fn function(&mut self, call: CallId) -> String {
        let stack = self.stacks.number(call);
        shorten_paths(&function_name(self.stacks.top(stack)), MAX_NAME_LEN)
    }

    /// The functions behind the parts of one kind, largest first.
    fn makers(&mut self, kind: PartKind) -> Vec<(String, Live)> {
        let parts = self.census.parts.iter().filter(|it| it.kind == kind);
        sums(parts.filter_map(|it| Some((self.function(it.call?), it.live))))
    }

    fn largest_name(&self, is_wanted: impl Fn(PartKind) -> bool) -> &str {
        let parts = self.census.parts.iter().filter(|it| is_wanted(it.kind));
        sums(parts.map(|it| (&*it.name, it.live))).first().map_or("", |it| it.0)
    }

    fn root_of(&self, row: &Row) -> Option<String> {
        let (names, holding) = (&self.profile.heap.names, row.holding?);
        let root = holding
            .path
            .filter(|_| names.sets[holding.set.index()].is_held())
            .and_then(|it| names.steps(it).last());
        Some(root.map_or_else(
            || names.set_label(holding.set),
            |it| shorten_paths(&names.path_label(it.0), MAX_NAME_LEN),
        ))
    }

    fn live_blocks(&mut self) -> String {
        let is_near = |walked: &&Census| {
            walked.total().bytes / 2 <= self.census.total().bytes
                && walked.total().bytes >= self.census.total().bytes / 2
        };
        let Some(walked) = self.walked.filter(is_near) else {
            // What is not resident explains nothing.
            let resident = resident_part(self.census, self.census);
            let rows = self.census.rows.iter().map(|row| Row { live: resident(row), ..*row });
            let most =
                by_function(Vec::from_iter(rows).iter(), &mut self.stacks).into_iter().next();
            return most.map_or("live blocks".into(), |(name, live)| {
                format!(
                    "live blocks, {} of them from {}",
                    size(live.bytes),
                    shorten_paths(&name, MAX_NAME_LEN)
                )
            });
        };
        let resident = resident_part(walked, self.census);
        let roots = walked.rows.iter().filter_map(|row| Some((self.root_of(row)?, resident(row))));
        let roots = sums(roots);
        let Some((root, mut live)) = roots.into_iter().next() else { return "live blocks".into() };
        // The walk may be of another moment.
        live.bytes = live.bytes.min(self.census.bytes_in(|it| it == PartKind::Blocks));
        let rows = walked.rows.iter().filter(|row| self.root_of(row).as_ref() == Some(&root));
        let usage = rows.clone().map(|row| row.usage).sum::<Usage>();
        if Some(&*root) == RetainerSet::Unreachable.special_name() {
            return format!(
                "live blocks, of which {} have leaked; see `costscope why`",
                size(live.bytes)
            );
        }
        let is_even = usage
            .mean_age_ms()
            .is_some_and(|mean| (usage.oldest_ms / 3..usage.oldest_ms / 3 * 2).contains(&mean));
        let never_forgets = is_even
            && usage.oldest_ms >= (walked.time_ms / 10 * 8).max(1000)
            && live.bytes >= NOTABLE;
        let ages = if never_forgets {
            format!(
                ". That has grown all along, and still has blocks from {} before",
                age(usage.oldest_ms)
            )
        } else {
            String::new()
        };
        let guessed = rows.clone().filter(|it| it.holding.is_some_and(|it| it.is_guess));
        let [guessed, all] =
            [guessed.map(|it| it.live).sum::<Live>(), rows.map(|it| it.live).sum()];
        let mark = if guessed.bytes > all.bytes / 2 { "probably " } else { "" };
        // A frame may be gone by another moment.
        let when = match root.starts_with("stack ") && walked.time_ms != self.census.time_ms {
            true => format!(" at {}", seconds(walked.time_ms)),
            false => String::new(),
        };
        format!("live blocks, {} of them {mark}held by {root}{when}{ages}", size(live.bytes))
    }

    fn free_space(&mut self, bytes: u64) -> String {
        let [overhead, pinned] = [PartKind::Overhead, PartKind::Pinned]
            .map(|kind| self.census.bytes_in(|it| it == kind));
        if overhead > bytes / 2 {
            return "the allocator's headers and rounding. Fewer and larger blocks would save that"
                .into();
        }
        let pins = self.makers(PartKind::Pinned).into_iter().next().filter(|_| pinned > bytes / 2);
        let pins = pins.map_or(String::new(), |(name, live)| {
            format!(", pinned by {} from {name}", counted(live.blocks as usize, "block"))
        });
        let (keeper, remedy) = match self
            .largest_name(|kind| matches!(kind, PartKind::Free | PartKind::Pinned))
        {
            Part::GLIBC => ("glibc", ". Call `malloc_trim(0)` after a burst"),
            Part::GLIBC_ARENAS => (
                "glibc",
                ". Call `malloc_trim(0)` after a burst, or use fewer arenas: `MALLOC_ARENA_MAX=2`",
            ),
            Part::JEMALLOC if pins.is_empty() => (
                "jemalloc",
                ". Its options `background_thread:true,dirty_decay_ms:1000` give that back sooner",
            ),
            Part::MIMALLOC if pins.is_empty() => (
                "mimalloc",
                ". Call `mi_collect(true)` after a burst, or set `MIMALLOC_PURGE_DELAY=0`",
            ),
            name => (
                if name.is_empty() { "the allocator" } else { name },
                if pins.is_empty() { "" } else { ". Allocate what lives long apart from the rest" },
            ),
        };
        format!(
            "free space that {keeper} keeps{pins}{}",
            if bytes >= NOTABLE { remedy } else { "" }
        )
    }

    fn mappings(&mut self, bytes: u64) -> String {
        let Some((name, _)) =
            self.makers(PartKind::Mapping).into_iter().next().filter(|it| it.1.bytes > bytes / 10)
        else {
            return match self.profile.is_inspection() {
                true => "anonymous mappings outside the allocator's heap",
                false => "memory that was mapped without the C library, so its maker is not known",
            }
            .into();
        };
        let walks = self
            .profile
            .heap
            .censuses
            .iter()
            .filter(|it| it.process == self.census.process && it.walk.is_some());
        let nearest = walks.min_by_key(|it| it.time_ms.abs_diff(self.census.time_ms));
        let rows = nearest.iter().flat_map(|it| &it.walk).flat_map(|it| &it.mappings);
        let roots = sums(rows.filter_map(|row| Some((self.root_of(row)?, row.live))));
        let root = roots
            .first()
            .filter(|(root, live)| live.bytes > bytes / 2 && !root.starts_with("mapping "));
        format!(
            "the program's own mappings, most of them made in {name}{}",
            root.map_or(String::new(), |it| format!(" and held by {}", it.0))
        )
    }

    /// The sentence on the largest part of RSS.
    fn cause(&mut self) -> Option<String> {
        use PartKind::*;
        let like = |kind| match kind {
            Overhead | Pinned => Free,
            SpareStack => Stack,
            other => other,
        };
        let parts =
            self.census.parts.iter().filter(|it| it.kind.is_resident() && it.kind != Profiler);
        let (kind, Live { bytes, blocks }) =
            *sums(parts.map(|it| (like(it.kind), it.live))).first()?;
        let starter = self
            .makers(kind)
            .first()
            .map_or(String::new(), |it| format!(", most of them started in {}", it.0));
        let what = match kind {
            Blocks => self.live_blocks(),
            Free => self.free_space(bytes),
            Mapping => self.mappings(bytes),
            Unjoined => format!(
                "the stacks of {} that ended and were never joined{starter}. Join or detach them",
                counted(blocks as usize, "thread")
            ),
            Stack => format!("threads' stacks{starter}"),
            File => "files, which the kernel can drop when it needs the room".into(),
            KeptFile => format!(
                "statics and other written pages of files, most of them of {}",
                self.largest_name(|it| it == kind)
            ),
            _ => format!("shared memory, most of it {}", self.largest_name(|it| it == kind)),
        };
        let (rss, at) = (own_rss(self.census), seconds(self.census.time_ms));
        let process = &self.profile.processes[self.census.process.index()];
        let whose = if self.profile.processes.len() > 1 {
            format!("{} ({})", process.name(), process.pid)
        } else {
            "the program".into()
        };
        let at = if self.profile.is_inspection() { String::new() } else { format!("At {at}, ") };
        Some(format!(
            "{at}{:.0}% of {whose}'s own RSS of {} was {what}.",
            100.0 * bytes as f64 / rss as f64,
            size(rss)
        ))
    }

    fn passing_peak(&mut self) -> Option<String> {
        let peak = self.profile.heap.at_peak.get(&self.census.process)?;
        let bytes = Some(self.profile.heap.peaks.get(&self.census.process)?.bytes)
            .filter(|&it| it >= NOTABLE && it / 2 > self.census.total().bytes)?;
        let (name, _) = by_function(peak.rows.iter(), &mut self.stacks).into_iter().next()?;
        Some(format!(
            "The heap's peak was {} at {}, most of it from {}.",
            size(bytes),
            seconds(peak.time_ms),
            shorten_paths(&name, MAX_NAME_LEN)
        ))
    }

    fn untouched(&mut self) -> Option<String> {
        let (name, live) = self.makers(PartKind::Untouched).into_iter().next()?;
        (live.bytes >= NOTABLE.max(self.census.total().bytes / 3)
            && self.census.bytes_in(|it| it == PartKind::Swap) < live.bytes / 2)
            .then(|| {
                format!(
                    "{} of blocks from {name} is not resident, and costs only addresses.",
                    size(live.bytes)
                )
            })
    }

    fn swap(&mut self) -> Option<String> {
        let bytes = self.census.bytes_in(|it| it == PartKind::Swap);
        (bytes >= NOTABLE.max(own_rss(self.census) / 4))
            .then(|| format!("Another {} was in swap.", size(bytes)))
    }

    /// A container that has doubled is half empty, and that is no waste.
    fn spare_capacity(&mut self) -> Option<String> {
        let (walked, names) = (self.walked?, &self.profile.heap.names);
        let wasteful =
            walked.rows.iter().filter(|row| row.usage.spare_bytes > row.live.bytes / 5 * 3);
        let places = sums(wasteful.filter_map(|row| {
            Some((row.holding?.path?, Live { bytes: row.usage.spare_bytes, blocks: 0 }))
        }));
        let total = places.iter().map(|it| it.1).sum::<Live>().bytes;
        let place = shorten_paths(&names.path_label(places.first()?.0), 2 * MAX_NAME_LEN);
        (total >= NOTABLE.max(walked.total().bytes / 5)).then(|| {
            format!("{} is spare capacity, most of it in {place}: call `shrink_to_fit`, or copy a small slice out of its buffer.", size(total))
        })
    }

    fn churn(&mut self) -> Option<String> {
        let own = self.profile.heap.lifetimes.iter().filter(|it| it.0.0 == self.census.process);
        let mut by_stack = BTreeMap::<u32, (CallId, Lifetimes)>::new();
        own.for_each(|(&(_, call), &it)| {
            by_stack.entry(self.stacks.number(call)).or_insert((call, Lifetimes::default())).1 += it
        });
        let &(call, most) = by_stack.values().max_by_key(|it| it.1.copied)?;
        if most.copied >= (4 * NOTABLE).max(own_rss(self.census)) {
            return Some(format!(
                "`realloc` copied {} as blocks grew in {}: `reserve` their room first.",
                size(most.copied),
                self.function(call)
            ));
        }
        let all = by_stack.values().map(|it| it.1.blocks()).fold(0, u64::saturating_add);
        let &(call, most) = by_stack.values().max_by_key(|it| it.1.short_lived)?;
        (most.short_lived >= (all / 4).max(100_000)).then(|| {
            format!(
                "{} blocks from {} were freed at once; see `heap --lifetimes`.",
                with_commas(most.short_lived),
                self.function(call)
            )
        })
    }
}

/// Gives nothing for a file without the parts of RSS. Code in the text is between backticks.
pub fn verdict(profile: &Profile, filter: &HeapFilter) -> Option<String> {
    let filter = HeapFilter { processes: filter.processes.clone(), ..HeapFilter::default() };
    let census = typical(&profile.censuses_by(Breakdown::Rss, &filter))?;
    let walked = super::largest_walked(
        profile,
        &HeapFilter { processes: Some(vec![census.process]), ..filter },
    );
    let mut case = Case { profile, census, walked, stacks: MergedStacks::new(profile, false) };
    let others =
        [Case::swap, Case::spare_capacity, Case::untouched, Case::passing_peak, Case::churn];
    let sentences = [Some(case.cause()?), others.into_iter().find_map(|find| find(&mut case))];
    Some(Vec::from_iter(sentences.into_iter().flatten()).join(" "))
}

pub fn write_verdict(
    profile: &Profile,
    filter: &HeapFilter,
    width: Option<usize>,
    out: &mut impl Write,
) -> io::Result<()> {
    verdict(profile, filter).map_or(Ok(()), |text| {
        writeln!(out)?;
        write_wrapped("  ", &text, width, out)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use costscope_model::{
        BlockType, Holding, Process, ProcessId, Resident, Retainer, RetainerId, RetainerKind, Run,
        SetId, TypeId, Walk,
    };

    /// The verdict on RSS at 1 s, where a walk found equal rows under one root, each guessed or not.
    fn verdict_on(kind: RetainerKind, walk_ms: u64, guesses: &[bool]) -> String {
        let mut profile = Profile::new(Run::default());
        profile.processes.push(Process { pid: 1, parent_pid: 0, command: vec![] });
        let names = &mut profile.heap.names;
        names.types.push(BlockType { name: "Item".into(), is_guess: false });
        names.retainers.push(Retainer::new(kind, "items"));
        names.sets.push(RetainerSet::Members(vec![RetainerId(0)]));
        let row = |&is_guess: &bool| {
            let (block_type, set) = (TypeId(0), SetId(0));
            let holding = Some(Holding { block_type, set, path: None, beyond: false, is_guess });
            Row { holding, ..Row::unwalked(CallId::ROOT, Live { bytes: 1 << 20, blocks: 1 }) }
        };
        let rows = Vec::from_iter(guesses.iter().map(row));
        let census = |ms| Census::plain(ProcessId(0), ms, Occasion::Request, rows.clone());
        let live = census(0).total();
        let measured = Census {
            resident: Some(Resident { bytes: live.bytes, table_bytes: 0 }),
            parts: vec![Part { kind: PartKind::Blocks, name: String::new(), call: None, live }],
            ..census(1000)
        };
        profile.heap.censuses =
            vec![measured, Census { walk: Some(Walk::default()), ..census(walk_ms) }];
        verdict(&profile, &HeapFilter::default()).unwrap()
    }

    #[test]
    fn a_holder_is_probable_if_guesses_add_up_to_most_of_its_bytes() {
        let [few, most] = [[true, false, false], [true, true, false]]
            .map(|it| verdict_on(RetainerKind::Static, 2000, &it));
        assert!(few.ends_with("3.0 MiB of them held by static items."), "{few}");
        assert!(most.ends_with("3.0 MiB of them probably held by static items."), "{most}");
    }

    #[test]
    fn a_frame_of_another_moment_has_its_time() {
        let [same, later] = [1000, 2000].map(|it| verdict_on(RetainerKind::Stack, it, &[false]));
        assert!(same.ends_with("held by stack items."), "{same}");
        assert!(later.ends_with(&format!("held by stack items at {}.", seconds(2000))), "{later}");
    }
}
