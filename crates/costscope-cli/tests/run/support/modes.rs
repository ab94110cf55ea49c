//! For tests that hold in every way of recording, and for any seed.

use super::trace::HOOKS;
use super::{RECORDING, Recording, Sandbox, binary};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Run,
    Light,
    Heap,
    Retainers,
    Tasks,
    Trace,
}

pub const MODES: [Mode; 6] =
    [Mode::Run, Mode::Light, Mode::Heap, Mode::Retainers, Mode::Tasks, Mode::Trace];

/// The first few, or those of `TEST_SEEDS=FROM..TO`.
pub fn seeds(usual_count: u64) -> std::ops::Range<u64> {
    let Ok(range) = std::env::var("TEST_SEEDS") else { return 0..usual_count };
    let (from, to) = range.split_once("..").expect("TEST_SEEDS is FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}

impl Mode {
    /// The words that go before the program.
    pub fn recorder(self) -> Vec<&'static str> {
        let words: &[_] = match self {
            Self::Run => &["run"],
            Self::Light => &["run", "--light"],
            Self::Heap => &["run", "--heap", "-i", "0.01"],
            Self::Retainers => &["run", "--retainers", "-i", "0.01"],
            Self::Tasks => &["tasks"],
            Self::Trace => &["trace"],
        };
        [&[binary()], words, &["-o", RECORDING, "--"]].concat()
    }

    /// Which of the programs from [`Sandbox::build_for_all_modes`] to run.
    pub fn program(self) -> &'static str {
        if self == Self::Trace { "./hooked" } else { "./plain" }
    }
}

impl Sandbox {
    #[track_caller]
    pub fn build_for_all_modes(&self, source: &str, flags: &[&str]) {
        self.build_as("plain", source, flags);
        self.build_as("hooked", source, &[flags, &[HOOKS]].concat());
    }

    /// Checks that a program from [`Self::build_for_all_modes`] succeeds and prints the same in
    /// every mode, and that each recording opens.
    #[track_caller]
    pub fn assert_unnoticed(&self, arguments: &[&str]) {
        let plain = self.output_of(&[&["./plain"], arguments].concat());
        for mode in MODES {
            let run = self.run(&[&mode.recorder()[..], &[mode.program()], arguments].concat());
            assert_eq!((run.status, &run.stdout), (0, &plain), "{mode:?}: {}", run.stderr);
            assert!(Recording::read(&self.path(RECORDING), run).profile.exit.is_some(), "{mode:?}");
        }
    }
}
