//! What a trace lacks, and why.

use crate::modules::Context;
use crate::options::{Patches, TraceOptions};
use costscope_binary::Instrumentation;
use costscope_model::{Caveat, CaveatKind};
use costscope_text::with_commas;

pub fn has_patches(context: &Context) -> bool {
    context.modules.from(0).iter().any(|it| !it.analysis.plan.counted.is_empty())
}

/// Why a trace has no call, given the modules that the program has loaded.
pub fn why_no_calls(context: &Context, options: &TraceOptions) -> String {
    let modules = context.modules.from(0);
    let is_annotated = modules.iter().any(|module| !module.analysis.hosts.is_empty());
    let with = |kind| modules.iter().find(|module| module.analysis.instrumentation == kind);
    match (with(Instrumentation::DefinesHooks), with(Instrumentation::CallsHooks)) {
        _ if has_patches(context) => "none of the patched functions ran".into(),
        (Some(module), _) => format!(
            "{} has its own __cyg_profile_func_enter, which takes the calls of -finstrument-functions; trace it with --patch",
            module.file.name
        ),
        (None, hooked) if (hooked.is_some() || is_annotated) && context.selector.has_patterns() => {
            "--include and --exclude leave out every function that ran".into()
        }
        (None, Some(_)) => "none of the code that was compiled with -finstrument-functions ran".into(),
        (None, None) if is_annotated => "none of the program's annotated code ran".into(),
        (None, None) if options.patches == Patches::Never => {
            "the program has no hooks; compile it with -finstrument-functions, or use `costscope trace`, which needs no rebuild".into()
        }
        (None, None) if context.selector.has_patterns() => {
            "--include and --exclude leave out every function that ran".into()
        }
        (None, None) => {
            "no code that looks like your own has run; choose functions or a library with --include, or trace every program with --patch".into()
        }
    }
}

/// A hint, if the user's own code is so little that most of the program may be missing from the trace.
pub fn little_own_code(context: &Context) -> Option<Caveat> {
    const FEW: usize = 50;
    let modules = context.modules.from(0);
    let patched = modules.iter().filter(|it| !it.analysis.plan.counted.is_empty());
    let (own, all) = patched.fold((0, 0), |(own, all), it| {
        (own + it.analysis.plan.counted.len(), all + it.functions().all.len())
    });
    (own > 0 && own < FEW && all > 10 * FEW && !context.selector.has_patterns()).then(|| {
        CaveatKind::Hint.says(format!(
            "Only your own functions are traced, which are {own} of {}. For those of packages and the standard library too, add --include '*'.",
            with_commas(all as u64)
        ))
    })
}

/// What has gone amiss, summed over the threads that have ended.
#[derive(Default)]
pub struct Mishaps {
    pub lost: u64,
    pub waited_ns: u64,
    pub has_fibers: bool,
}

impl Mishaps {
    pub fn caveats(&self, options: &TraceOptions, elapsed_ns: u64) -> Vec<Caveat> {
        const NOTABLE_WAIT_NS: u64 = 10_000_000;
        let mut caveats = Vec::new();
        if self.lost > 0 {
            caveats.push(CaveatKind::LostEvents.says(format!(
                "{} events were dropped, so calls are lower bounds, and the time of a lost call is its caller's. To lose none, leave out --drop or raise --buffer.",
                with_commas(self.lost)
            )));
        }
        if self.waited_ns > NOTABLE_WAIT_NS.max(elapsed_ns / 20) {
            caveats.push(CaveatKind::BufferWaits.says(format!(
                "Threads waited {:.2} s for room in their buffers, and the times of calls include that. Raise --buffer, or --exclude the most called functions.",
                self.waited_ns as f64 / 1e9
            )));
        }
        if self.has_fibers {
            caveats.push(CaveatKind::Fibers.says(
                "The program runs code on stacks of its own (fibers or coroutines). A call there is cut at each switch, and its place in the tree is an estimate.",
            ));
        }
        let depth = options.depth.map(|depth| format!("deeper than {depth}"));
        let least = Some(options.min_duration).filter(|least| !least.is_zero());
        let limits: Vec<_> =
            depth.into_iter().chain(least.map(|least| format!("shorter than {least:?}"))).collect();
        if !limits.is_empty() {
            caveats.push(CaveatKind::FilteredCalls.says(format!(
                "Calls {} were left out as asked. Reports of the trace do not count them, and their time is their callers'.",
                limits.join(" or ")
            )));
        }
        caveats
    }
}
