//! `report --waits`: where threads were off the CPU, why, and who had the locks.

use crate::fit::shorten;
use crate::table::{Table, marked_label};
use crate::trace::duration;
use crate::{Choice, Layout, NoMatch};
use costscope_model::{
    CallId, CentreKind, CostCentre, Deadlock, Measure, Profile, ThreadId, Tree, Wait, WaitReason,
};
use costscope_text::{counted, head_within, printable};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::io::{self, Write};

/// The functions of a stack, innermost first, each with its line if the profile is seen by line.
pub type Frames<'a> = Vec<(&'a CostCentre, Option<&'a CostCentre>)>;

/// The waits for one reason at one place, whichever stacks have led there.
pub struct WaitRow<'a> {
    pub reason: WaitReason,
    pub is_idle: bool,
    pub us: u64,
    pub threads: usize,
    /// The stack that has waited longest.
    pub stack: Frames<'a>,
    /// Those that had the lock, longest first.
    pub holders: Vec<HolderRow<'a>>,
}

pub struct HolderRow<'a> {
    pub us: u64,
    pub thread: ThreadId,
    pub stack: Frames<'a>,
    pub is_guess: bool,
}

/// A thread's stack. Only if that is empty does it go on into the one that started the thread.
pub fn frames(profile: &Profile, thread: ThreadId, call: CallId) -> Frames<'_> {
    let mut starts =
        std::iter::successors(Some((thread, call)), |it| profile.threads[it.0.index()].origin);
    let call = starts.find(|it| it.1 != CallId::ROOT).map_or(CallId::ROOT, |it| it.1);
    let calls = std::iter::successors(Some(call), |it| Some(profile.calls[it.index()].parent));
    let (mut frames, mut line) = (Frames::new(), None);
    for call in calls.take_while(|&it| it != CallId::ROOT).filter(|&it| !profile.is_spot(it)) {
        match &profile.centres[profile.calls[call.index()].centre.index()] {
            centre @ CostCentre { kind: CentreKind::Line(_), .. } => line = Some(centre),
            centre if centre.as_wait().is_some() => {}
            centre => frames.push((centre, line.take())),
        }
    }
    frames
}

/// The label of a stack's innermost function, and where in that it is.
pub fn place(stack: &Frames) -> [String; 2] {
    let Some(&(function, line)) = stack.first() else { return ["MAIN".into(), String::new()] };
    let source = line.unwrap_or(function).source.as_ref();
    [marked_label(function), source.map_or(function.module.clone(), |it| it.to_string())]
}

fn with_callers(stack: &Frames) -> String {
    const MOST: usize = 3;
    let names = stack
        .iter()
        .skip(1)
        .take(MOST)
        .map(|it| format!(" < {}", shorten(&costscope_model::naming::readable(it.0), 40)));
    place(stack)[0].clone() + &String::from_iter(names)
}

/// The rows of the chosen threads and stacks, longest first.
pub fn wait_rows<'a>(profile: &'a Profile, choice: &Choice) -> Result<Vec<WaitRow<'a>>, NoMatch> {
    type Stack = (ThreadId, CallId);
    #[derive(Default)]
    struct Sums {
        stacks: FxHashMap<Stack, u64>,
        holders: FxHashMap<([String; 2], bool), (u64, Option<Stack>)>,
    }
    let threads = FxHashSet::from_iter(choice.threads(profile)?);
    let (mut sums, mut places) = (FxHashMap::<_, Sums>::default(), FxHashMap::default());
    let mut place_of = |thread: ThreadId, call: CallId| {
        let key = (call, (call == CallId::ROOT).then_some(thread));
        let look = || {
            let stack = frames(profile, thread, call);
            let is_focused =
                choice.focus.iter().any(|it| stack.iter().any(|frame| it.matches_centre(frame.0)));
            (place(&stack), is_focused || choice.focus.is_empty())
        };
        places.entry(key).or_insert_with(look).clone()
    };
    for (Wait { thread, call, reason, is_idle, holder }, us) in
        profile.judged_waits().filter(|it| threads.contains(&it.0.thread))
    {
        let (place, true) = place_of(thread, call) else { continue };
        // Any code can lose its core, so those waits are one row.
        let row = sums
            .entry((is_idle, reason, (reason != WaitReason::NoFreeCore).then_some(place)))
            .or_default();
        let sum = row.stacks.entry((thread, call)).or_default();
        *sum = sum.saturating_add(us);
        if let Some(it) = holder {
            let sum = row.holders.entry((place_of(it.thread, it.call).0, it.is_guess)).or_default();
            *sum = (sum.0.saturating_add(us), sum.1.or(Some((it.thread, it.call))));
        }
    }
    let mut rows = Vec::from_iter(sums.into_iter().filter_map(
        |((is_idle, reason, _), Sums { stacks, holders })| {
            let (&(thread, call), _) = stacks.iter().max_by_key(|it| (it.1, it.0))?;
            let mut holders =
                Vec::from_iter(holders.into_iter().filter_map(|((_, is_guess), (us, found))| {
                    let (thread, call) = found?;
                    let stack = if call == CallId::ROOT {
                        Frames::new()
                    } else {
                        frames(profile, thread, call)
                    };
                    Some(HolderRow { us, thread, stack, is_guess })
                }));
            holders.sort_by_key(|it| (Reverse(it.us), it.thread));
            let (us, threads) = (
                stacks.values().copied().fold(0, u64::saturating_add),
                FxHashSet::from_iter(stacks.keys().map(|it| it.0)).len(),
            );
            Some(WaitRow {
                reason,
                is_idle,
                us,
                threads,
                stack: frames(profile, thread, call),
                holders,
            })
        },
    ));
    rows.sort_by_cached_key(|it| (it.is_idle, Reverse(it.us), it.reason, place(&it.stack)));
    Ok(rows)
}

fn total(rows: &[WaitRow]) -> u64 {
    rows.iter().map(|it| it.us).fold(0, u64::saturating_add)
}

fn time(us: u64) -> String {
    duration(us.saturating_mul(1000))
}

fn thread_name(profile: &Profile, thread: ThreadId) -> String {
    let thread = &profile.threads[thread.index()];
    format!("thread {} {}", thread.tid, thread.name).trim_end().into()
}

fn write_table(
    profile: &Profile,
    rows: &[WaitRow],
    shown: usize,
    width: Option<usize>,
    out: &mut impl Write,
) -> io::Result<()> {
    const MOST_HOLDERS: usize = 3;
    let mut table = Table::new(&["  waited", "%wait", "threads"], &["REASON     WHERE", "SRC"])
        .sorted_by(Some(0))
        .of_profile(profile.accuracy());
    let all = total(rows).max(1);
    for row in rows.iter().take(shown) {
        let (place, source) = match row.reason {
            WaitReason::NoFreeCore => (String::new(), String::new()),
            _ => (with_callers(&row.stack), place(&row.stack)[1].clone()),
        };
        let share = format!("{:.1}", 100.0 * row.us as f64 / all as f64);
        table.push([
            time(row.us),
            share,
            row.threads.to_string(),
            format!("{:10} {place}", row.reason.name()),
            source,
        ]);
        for holder in row.holders.iter().take(MOST_HOLDERS).filter(|it| it.us >= row.us / 20) {
            let who = match holder.stack.is_empty() {
                true => thread_name(profile, holder.thread),
                false => with_callers(&holder.stack),
            };
            let mark = if holder.is_guess && !holder.stack.is_empty() { "probably " } else { "" };
            let held = format!("  held by  {mark}{who}, for {}", time(holder.us));
            table.push([
                String::new(),
                String::new(),
                String::new(),
                held,
                self::place(&holder.stack)[1].clone(),
            ]);
        }
    }
    table.write(out, width)
}

/// Writes each deadlock as its circle. `place` says where a thread waits.
pub(crate) fn write_deadlocks(
    profile: &Profile,
    place: impl Fn(ThreadId, CallId) -> String,
    width: Option<usize>,
    out: &mut impl Write,
) -> io::Result<()> {
    for Deadlock { members, is_guess } in &profile.deadlocks {
        let heading = match (is_guess, members.len()) {
            (false, _) => {
                "Deadlock: each of these threads waits for the next, and the last for the first."
            }
            (true, 1) => "Probably a deadlock: this thread waits for a lock, and no other goes on.",
            (true, _) => {
                "Probably a deadlock: each of these threads waits for another lock, and none goes on."
            }
        };
        writeln!(out, "\n{heading}")?;
        for (&(thread, call, reason), next) in members.iter().zip(members.iter().cycle().skip(1)) {
            let next = profile.threads[next.0.index()].tid;
            let what = match reason {
                _ if *is_guess => String::new(),
                WaitReason::Join => format!(" for {next} to end"),
                _ => format!(" for a lock that {next} holds"),
            };
            let line = format!(
                "  {} waits{what}, in {}",
                thread_name(profile, thread),
                place(thread, call)
            );
            writeln!(out, "{}", head_within(&printable(&line), width.unwrap_or(usize::MAX)))?;
        }
    }
    Ok(())
}

fn write_recorded_deadlocks(
    profile: &Profile,
    width: Option<usize>,
    out: &mut impl Write,
) -> io::Result<()> {
    let describe = |thread, call| {
        let [label, source] = place(&frames(profile, thread, call));
        format!("{label} ({source})")
    };
    write_deadlocks(profile, describe, width, out)
}

/// `tree` has the CPU time of the chosen part.
pub fn write_waits(
    profile: &Profile,
    tree: &Tree,
    rows: &[WaitRow],
    layout: &Layout,
    out: &mut impl Write,
) -> io::Result<()> {
    let (busy, idle) = rows.split_at(rows.partition_point(|it| !it.is_idle));
    let ticks_us =
        tree.nodes[0].inherited[Measure::Time].saturating_mul(profile.run.tick_ns) / 1000;
    let cpu_us =
        if tree.accuracy.is_timed { ticks_us.saturating_sub(total(rows)) } else { ticks_us };
    let [waited, idled, rest] = [total(busy), total(idle), cpu_us].map(time);
    // A trace sees neither the time between its calls nor the waits for a core.
    let rest = match tree.accuracy.is_timed {
        true => format!("spent another {rest} in traced calls"),
        false => format!("ran for {rest}"),
    };
    writeln!(out, "Threads waited for {waited}, were idle for {idled}, and {rest}.")?;
    write_recorded_deadlocks(profile, layout.width, out)?;
    let sections =
        [(busy, "Waiting", 20), (idle, "Idle: waiting for work, or for other threads to end", 8)];
    for (rows, title, most) in sections.into_iter().filter(|it| !it.0.is_empty()) {
        let least = layout.min_percent.unwrap_or(if layout.width.is_some() { 0.1 } else { 0.0 })
            / 100.0
            * total(rows) as f64;
        let most =
            if layout.width.is_some() && layout.min_percent.is_none() { most } else { usize::MAX };
        let shown = rows.partition_point(|it| it.us as f64 >= least).min(most);
        writeln!(out, "\n{title}")?;
        write_table(profile, rows, shown, layout.width, out)?;
        if shown < rows.len() {
            writeln!(
                out,
                "Pruned {}, with {}; --min-percent 0 shows all.",
                counted(rows.len() - shown, "row"),
                time(total(&rows[shown..]))
            )?;
        }
    }
    Ok(())
}

/// Writes the deadlocks and the longest waits, if those explain more than CPU time does. Says whether they do.
pub(crate) fn write_summary(
    profile: &Profile,
    cpu_us: u64,
    width: usize,
    out: &mut impl Write,
) -> io::Result<bool> {
    const LEAST_US: u64 = 100_000;
    const ROWS: usize = 4;
    write_recorded_deadlocks(profile, Some(width), out)?;
    let (mut rows, elapsed_us) = (
        wait_rows(profile, &Choice::default()).unwrap_or_default(),
        profile.elapsed_ms.saturating_mul(1000),
    );
    let idle_us = total(&rows[rows.partition_point(|it| !it.is_idle)..]);
    let queued_us =
        rows.iter().find(|it| it.reason == WaitReason::NoFreeCore).map_or(0, |it| it.us);
    rows.retain(|it| !it.is_idle && it.reason != WaitReason::NoFreeCore);
    let (waited_us, locked_us) = (
        total(&rows),
        rows.iter()
            .filter(|it| it.reason == WaitReason::Lock)
            .map(|it| it.us)
            .fold(0, u64::saturating_add),
    );
    let is_mostly_off = cpu_us < elapsed_us / 2;
    let is_starved = is_mostly_off && queued_us > LEAST_US.max(cpu_us).max(elapsed_us / 4);
    if is_starved {
        let queued = time(queued_us);
        writeln!(
            out,
            "\nThe machine was busy: threads that could run waited {queued} for a free core."
        )?;
    }
    let heading = if is_mostly_off && waited_us > LEAST_US.max(cpu_us).max(elapsed_us / 10) {
        format!(
            "The program mostly waited: {} in all threads, against {} on the CPU.",
            time(waited_us),
            time(cpu_us)
        )
    } else if locked_us > LEAST_US.max(cpu_us / 4) {
        format!(
            "Threads waited {} for locks, against {} on the CPU.",
            time(locked_us),
            time(cpu_us)
        )
    } else {
        if is_mostly_off && !is_starved && idle_us > LEAST_US.max(elapsed_us / 2) {
            writeln!(
                out,
                "\nThe program mostly waited, with its threads idle; report --waits says where."
            )?;
        }
        return Ok(!profile.deadlocks.is_empty());
    };
    writeln!(out, "\n{heading}\n")?;
    let shown = rows.partition_point(|it| it.us >= waited_us / 50).min(ROWS);
    write_table(profile, &rows, shown, Some(width), out).map(|()| true)
}
