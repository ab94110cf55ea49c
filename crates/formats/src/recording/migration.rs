//! What the first release left out of its recordings, worked out from what it did store.
//!
//! That release had no table of modes, no size of a sample, and only the text of each caveat.

use costscope_model::{Caveat, CaveatKind, Measure, Measures, Mode, Profile};

/// A phrase from each sentence that the release could store. Those that quote a user's own words
/// come first, and the worse effects before the milder, so that no name can disguise a caveat.
const PHRASES: &[(&str, CaveatKind)] = {
    use CaveatKind::*;
    &[
        (" and its children are not in the profile: ", UnprofiledProcess),
        ("Some child programs are not in the profile", UnprofiledProcess),
        ("The profile is empty: ", UnprofiledProcess),
        ("Some processes were still running", StillRunning),
        ("The profiler could not map memory", OutOfMemory),
        ("This recording is partial: ", Truncated),
        ("This file is partial: ", Truncated),
        (" events were dropped, ", LostEvents),
        (". All figures are of the rest.", LostEvents),
        (" merged profiles have `", UnevenMerge),
        (" has no cost centres, since it could not be read", UnpatchedCode),
        ("), so the profile may lack ", UnpatchedCode),
        ("), so the trace may lack ", UnpatchedCode),
        ("), so the graph may lack ", UnpatchedCode),
        ("Some code could not be patched", UnpatchedCode),
        (" linked in, and no symbols for it", HiddenAllocator),
        (" has a #[global_allocator] of its own", HiddenAllocator),
        (" are ignored: they were built for version ", IgnoredAnnotations),
        ("The program wrote over memory", Overwritten),
        ("The trace is empty: ", Empty),
        ("No exported function ran", Empty),
        ("Nothing was recorded: --paused", UnprofiledProcess),
        ("Some threads got no timer", NoTimer),
        ("The program starts tasks with `clone`", SharedStorage),
        ("Some blocks do not start at a multiple of 8", UntrackedBlocks),
        ("GHC does not log the band MANY", UntrackedBlocks),
        (" were left out as asked.", FilteredCalls),
        (" s for room in their buffers", BufferWaits),
        ("The log does not say how long a tick is", AssumedTick),
        ("The program runs code on stacks of its own", Fibers),
        ("reached the limit of 16 million stacks", InexactStacks),
        ("reached the limit of 8 million allocating stacks", InexactStacks),
        ("reached the limit of a million stacks", InexactStacks),
        ("Some stacks have operators with a slash", InexactStacks),
        (", and a focus can miss them.", InexactStacks),
        ("A cost centre with an empty label", InexactStacks),
        ("The program paused the recording", Paused),
        ("Only some of the merged reports count GC", GhcRuntime),
        ("Some censuses have no retainers", NoHolders),
        ("The members of the retainer sets are in", NoHolders),
        ("The .prof file lacks the members", NoHolders),
        ("A process has more than 65,536 mappings", IncompleteRoots),
        (" are shown: the largest of each stretch", ThinnedCensuses),
        ("The live heap is the sum of each merged", ThinnedCensuses),
        ("OpenMP", ApproximateGraph),
        ("' matched no", UnmatchedPattern),
        ("reached the limit of 100,000 marks", Omitted),
        (" markers are kept.", Omitted),
        ("There are too many threads to follow each", Omitted),
        (", the file is not part of the tree.", Omitted),
        ("The file goes on after the end of the recording", Omitted),
        (" is setuid or setgid. It could be profiled", Hint),
        ("The program asked for a census, and got none", Hint),
        ("This run was simulated", Hint),
    ]
};

/// The caveat that a bare sentence stands for. One that is not known may touch any measure.
pub fn caveat(text: String) -> Caveat {
    let known = PHRASES.iter().find(|(phrase, _)| text.contains(phrase));
    let caveat = known.map_or(CaveatKind::Unknown, |&(_, kind)| kind).says(text);
    match caveat.text.split('`').nth(1).and_then(Measure::named) {
        Some(measure) if caveat.kind == CaveatKind::UnevenMerge => {
            caveat.touching(Measures::of(&[measure]))
        }
        _ => caveat,
    }
}

/// Fills in the mode and the size of a sample, once the whole file has been read.
pub fn complete(profile: &mut Profile) {
    let was_given = |option: &str| profile.run.options.iter().any(|given| given == option);
    profile.run.mode = match () {
        _ if profile.is_trace() => Mode::Trace,
        _ if !profile.tasks.is_empty() => Mode::Tasks,
        _ if was_given("--retainers") => Mode::Retainers,
        _ if was_given("--heap") => Mode::Heap,
        _ => Mode::Profile,
    };
    profile.run.sample_ns = sample_ns(profile);
}

/// Estimates the time between samples. Most rows of ticks hold one sample. Some are sums, but no
/// kernel ticks more slowly than 10 ms.
fn sample_ns(profile: &Profile) -> u64 {
    const MAX_KERNEL_TICK_NS: u64 = 10_000_000;
    let mut counts: Vec<u64> = profile.ticks.sorted().iter().map(|tick| tick.count).collect();
    counts.sort_unstable();
    let usual = counts.get(counts.len() / 4).copied().unwrap_or(1);
    usual.saturating_mul(profile.run.tick_ns).min(MAX_KERNEL_TICK_NS)
}
