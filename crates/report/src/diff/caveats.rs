//! What is not compared, or not exact, in a comparison.

use crate::total_caveats;
use costscope_model::{
    Caveat, CaveatKind, Caveats, Comparison, Effect, Measure, Measures, Profile,
};

/// The caveats of both files, each under its file's name, and then those on how the two differ.
pub fn caveats(profiles: [&Profile; 2], comparison: &Comparison) -> Caveats {
    let [old, new] = profiles.map(total_caveats);
    let named = |caveat: &Caveat| {
        let files = match (old.contains(caveat), new.contains(caveat)) {
            (true, true) => "OLD and NEW",
            (true, false) => "OLD",
            (false, _) => "NEW",
        };
        let named = Caveat { text: format!("{files}: {}", caveat.text), ..caveat.clone() };
        // Both programs may measure the same part of their work, but one alone may not.
        let is_one_sided = caveat.kind.effect() == Effect::Chosen && files != "OLD and NEW";
        if is_one_sided { Caveat { kind: CaveatKind::Mismatch, ..named } } else { named }
    };
    let mut caveats: Caveats = old.iter().chain(new.iter()).map(named).collect();
    caveats.extend(mismatches(profiles, comparison));
    if comparison.accuracies.iter().any(|it| it.is_rounded) {
        caveats.add(CaveatKind::Rounded.says("A report has only rounded percentages, so its rows' time and allocation are estimates, and changes under a thousandth of each total count as noise. +RTS -P is exact."));
    }
    caveats
}

fn mismatches(profiles @ [old, new]: [&Profile; 2], comparison: &Comparison) -> Vec<Caveat> {
    let mut found = Vec::new();
    let mut add = |measures, text| found.push(CaveatKind::Mismatch.says(text).touching(measures));
    let is_uncompared = |it: &Measure| {
        !comparison.measures.contains(it)
            && !it.needs_waits()
            && profiles.iter().any(|side| side.measures(*it))
    };
    let uncompared: Measures = Measure::ALL.into_iter().filter(is_uncompared).collect();
    if uncompared != Measures::NONE {
        let names = uncompared.names().join(", ");
        let text = format!(
            "The files do not both have these in the same form, so they are not compared: {names}."
        );
        add(uncompared, text);
    }
    if let Some((old, new)) = old.exit.zip(new.exit).filter(|(old, new)| old != new) {
        add(Measures::ALL, format!("The runs ended differently: OLD {old}, and NEW {new}."));
    }
    if old.accuracy().is_timed != new.accuracy().is_timed {
        let text = "One file has measured wall time and the other sampled CPU time, which differ wherever the program waits.";
        add(Measures::of(&[Measure::Time]), text.into());
    }
    if let Some((old, new)) = selection(old).zip(selection(new)).filter(|(old, new)| old != new) {
        let text = format!("The files count different functions: OLD has {old}, and NEW {new}.");
        add(Measures::of(&[Measure::Entries]), text);
    }
    found
}

/// The command and options that chose a recording's cost centres. GHC's files and sums have none.
fn selection(profile: &Profile) -> Option<String> {
    let chooses =
        |word: &&str| ["--auto=", "--include=", "--exclude="].iter().any(|it| word.starts_with(it));
    let mut words: Vec<_> = profile.run.options.iter().map(|it| &**it).filter(chooses).collect();
    words.sort_unstable();
    let command = if profile.is_trace() { "trace" } else { "run" };
    (!words.is_empty() && profile.ghc.is_none()).then(|| format!("`{command} {}`", words.join(" ")))
}
