//! Says why roots are missing from the censuses that matter: the largest, and those at exit or on request.

use costscope_inspect::ThreadState;
use costscope_model::{Caveat, CaveatKind, Census, Occasion};

#[derive(Default)]
pub struct RootGaps {
    /// The bytes of the largest census so far, and what it lacks.
    largest: (u64, Option<String>),
    at_exit: Option<String>,
    on_request: Option<String>,
}

impl RootGaps {
    pub fn note(&mut self, census: &Census, threads: &[ThreadState]) {
        let why =
            threads.iter().find_map(|it| Some(format!("thread {} {}", it.name, it.obstacle?)));
        if census.total().bytes >= self.largest.0 {
            let timed =
                why.clone().filter(|_| matches!(census.occasion, Occasion::Timer | Occasion::High));
            self.largest = (census.total().bytes, timed);
        }
        match census.occasion {
            Occasion::Exit => self.at_exit = self.at_exit.take().or(why),
            Occasion::Request => self.on_request = self.on_request.take().or(why),
            Occasion::Timer | Occasion::High | Occasion::Peak => {}
        }
    }

    pub fn caveats(&self) -> impl Iterator<Item = Caveat> {
        let gaps = [
            ("the largest census", &self.largest.1),
            ("a census that was asked for", &self.on_request),
            ("a census at exit", &self.at_exit),
        ];
        gaps.into_iter().filter_map(|(census, why)| {
            Some(CaveatKind::IncompleteRoots.says(format!(
                "In {census} the roots are incomplete: {}. So what no known root reaches is UNKNOWN, not a leak.",
                why.as_ref()?
            )))
        })
    }
}
