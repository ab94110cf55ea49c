//! What a trace lacks, and why.

use super::Tracer;
use crate::linux::catalogue::Catalogue;
use crate::linux::collect::Collector;
use costscope_binary::Instrumentation;
use costscope_text::with_commas;

impl Collector<'_> {
    /// Why no call has been traced, if this is a trace and none has.
    pub fn why_no_calls(&self) -> Option<String> {
        self.tracer.as_ref().filter(|tracer| !tracer.has_calls() && !self.is_all_paused())?;
        let mut modules = Vec::new();
        self.catalogue.refresh(&mut modules);
        let is_annotated = modules.iter().any(|module| !module.hosts.is_empty());
        let with = |kind| modules.iter().find(|module| module.instrumentation == kind);
        Some(match (with(Instrumentation::DefinesHooks), with(Instrumentation::CallsHooks)) {
            (Some(module), _) => format!(
                "{} has its own __cyg_profile_func_enter, which takes the calls of -finstrument-functions; run the program without it",
                module.opened.name
            ),
            (None, hooked) if (hooked.is_some() || is_annotated) && self.catalogue.selector.has_patterns() => {
                "--include and --exclude leave out every function that ran".into()
            }
            (None, Some(_)) => "none of the code that was compiled with -finstrument-functions ran".into(),
            (None, None) if is_annotated => "none of the program's annotated code ran".into(),
            (None, None) => {
                "the program has no hooks; compile it with -finstrument-functions, annotate it with the costscope crate or header, or use `costscope run`, which needs no rebuild".into()
            }
        })
    }
}

impl Tracer<'_> {
    pub fn add_notes(&self, catalogue: &Catalogue) {
        const NOTABLE_WAIT_NS: u64 = 10_000_000;
        if self.lost > 0 {
            catalogue.note(format!(
                "{} events were dropped, so calls are lower bounds, and the time of a lost call is its caller's. To lose none, leave out --drop or raise --buffer.",
                with_commas(self.lost)
            ));
        }
        if self.waited_ns > NOTABLE_WAIT_NS.max(self.now_ns() / 20) {
            catalogue.note(format!(
                "Threads waited {:.2} s for room in their buffers, and the times of calls include that. Raise --buffer, or --exclude the most called functions.",
                self.waited_ns as f64 / 1e9
            ));
        }
        if self.has_fibers {
            catalogue.note(
                "The program runs code on stacks of its own (fibers or coroutines). A call there is cut at each switch, and its place in the tree is an estimate.".into(),
            );
        }
        let depth = self.options.depth.map(|depth| format!("deeper than {depth}"));
        let least = Some(self.options.min_duration).filter(|least| !least.is_zero());
        let limits: Vec<_> =
            depth.into_iter().chain(least.map(|least| format!("shorter than {least:?}"))).collect();
        if !limits.is_empty() {
            catalogue.note(format!(
                "Calls {} were left out as asked. They are not counted, and their time is their callers'.",
                limits.join(" or ")
            ));
        }
    }
}
