//! Sums a profile's waits into rows, each with the stacks that held its lock.

use crate::table::marked_label;
use crate::{Choice, NoMatch};
use costscope_model::{
    CallId, CentreKind, CostCentre, Interner, Profile, ThreadId, Wait, WaitReason,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;

/// The functions of a stack, innermost first, each with its line if the profile is seen by line.
pub type Frames<'a> = Vec<(&'a CostCentre, Option<&'a CostCentre>)>;

/// The waits for one reason at the stacks that end alike.
pub struct WaitRow<'a> {
    pub reason: WaitReason,
    pub is_idle: bool,
    pub us: u64,
    pub threads: usize,
    /// The thread and the stack that have waited longest.
    pub thread: ThreadId,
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

/// The rows of the chosen threads and stacks, longest first. Stacks have one row if they wait at the
/// same line, and have the same functions in their innermost `depth` frames.
pub fn wait_rows<'a>(
    profile: &'a Profile,
    choice: &Choice,
    depth: usize,
) -> Result<Vec<WaitRow<'a>>, NoMatch> {
    type Stack = (ThreadId, CallId);
    #[derive(Default)]
    struct Sums {
        stacks: FxHashMap<Stack, u64>,
        holders: FxHashMap<(u32, bool), (u64, Option<Stack>)>,
    }
    let threads = FxHashSet::from_iter(choice.threads(profile)?);
    let (mut sums, mut places) = (FxHashMap::<_, Sums>::default(), FxHashMap::default());
    let mut ends = Interner::default();
    let mut place_of = |thread: ThreadId, call: CallId| {
        let key = (call, (call == CallId::ROOT).then_some(thread));
        let look = || {
            let stack = frames(profile, thread, call);
            let is_focused =
                choice.focus.iter().any(|it| stack.iter().any(|frame| it.matches_centre(frame.0)));
            let callers = stack.iter().take(depth).skip(1).map(|it| &it.0.label);
            // With no frame, only the process says whose wait it is.
            let process = stack.is_empty().then(|| profile.threads[thread.index()].process);
            let end = ends.number((place(&stack), Vec::from_iter(callers), process));
            (end, is_focused || choice.focus.is_empty())
        };
        *places.entry(key).or_insert_with(look)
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
                thread,
                stack: frames(profile, thread, call),
                holders,
            })
        },
    ));
    rows.sort_by_cached_key(|it| {
        let labels = Vec::from_iter(it.stack.iter().map(|frame| &frame.0.label));
        (it.is_idle, Reverse(it.us), it.reason, place(&it.stack), labels, it.thread)
    });
    Ok(rows)
}
