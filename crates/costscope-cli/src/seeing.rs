//! The arguments that say in which terms to see a recording: inlined functions, own code and names.

use crate::progress::Reading;
use costscope_model::{CaveatKind, Lens, OwnRules, Pattern, Profile, own_centres};
use std::path::PathBuf;

/// What a view shows unless it is told otherwise.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Usual {
    /// As in GHC, a centre for each function that was not inlined.
    Counted,
    Inlined,
    Own,
}

#[derive(Default, clap::Args)]
#[group(skip)]
pub struct Seeing {
    /// Show only your own code, and charge all else to its nearest own caller; implies --inlined
    #[arg(long, help_heading = "Code")]
    own: bool,
    /// Show library code too, where own code is the default
    #[arg(long, conflicts_with = "own", help_heading = "Code")]
    all_code: bool,
    /// Put inlined functions on the stacks
    #[arg(long, help_heading = "Code")]
    inlined: bool,
    /// Leave inlined functions in their callers, where they would be shown
    #[arg(long, conflicts_with = "inlined", help_heading = "Code")]
    no_inlined: bool,
    /// Take matching functions, modules, files or libraries for own code
    #[arg(long, value_name = "PAT", help_heading = "Code")]
    own_code: Vec<Pattern>,
    /// Take them for library code
    #[arg(long, value_name = "PAT", help_heading = "Code")]
    library_code: Vec<Pattern>,
    /// Take matching functions for allocator wrappers, whose callers are charged
    #[arg(long, value_name = "PAT", help_heading = "Code")]
    allocator: Vec<Pattern>,
    /// Tell the instances of a generic function apart, where their costs differ
    #[arg(long, help_heading = "Code")]
    instances: bool,
    /// A folder with the debug files of binaries that were recorded without them
    #[arg(long = "debug-dir", value_name = "DIR", help_heading = "Code")]
    debug_directories: Vec<PathBuf>,
}

impl Seeing {
    fn asks_for_own(&self) -> bool {
        self.own
            || [&self.own_code, &self.library_code, &self.allocator].iter().any(|it| !it.is_empty())
    }

    pub fn lens(&self, usual: Usual) -> Lens {
        let is_own = !self.all_code && (usual == Usual::Own || self.asks_for_own());
        let rules = OwnRules {
            own: self.own_code.clone(),
            libraries: self.library_code.clone(),
            allocators: self.allocator.clone(),
            subjects: Vec::new(),
        };
        Lens {
            inlined: !self.no_inlined && (self.inlined || is_own || usual >= Usual::Inlined),
            lines: false,
            own: is_own.then_some(rules),
            instances: self.instances,
        }
    }

    /// Adds the debug info that a profile lacks, if a folder was given or all lines are wanted.
    pub fn complete(&self, profile: &mut Profile, wants_lines: bool) {
        if wants_lines || !self.debug_directories.is_empty() {
            add_debug_info(profile, &self.debug_directories);
        }
        let rules = self.asks_for_own().then(|| self.lens(Usual::Own).own).flatten();
        let lacks_own = |rules: &OwnRules| {
            [&profile.centres, &profile.lines.inlined]
                .iter()
                .all(|it| own_centres(profile, rules, it).is_none())
        };
        if rules.as_ref().is_some_and(lacks_own) {
            profile.caveats.add(
                CaveatKind::Hint
                    .says("No own code was found, so all code is shown. --own-code PAT names it."),
            );
        }
    }
}

pub fn add_debug_info(profile: &mut Profile, directories: &[PathBuf]) {
    let reading = Reading::start();
    let changed =
        costscope_binary::add_debug_info(profile, directories, &|name| reading.show(name));
    if !changed.is_empty() {
        profile.caveats.add(CaveatKind::StaleSource.says(format!(
            "There are no source lines for what has changed or gone since the recording: {}. --debug-dir DIR finds debug files by build id.",
            changed.join(", ")
        )));
    }
}
