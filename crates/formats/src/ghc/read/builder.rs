//! A profile as GHC's files fill it in.

use super::invalid;
use crate::reading::Error;
use costscope_model::{
    Accuracy, Call, CallId, CaveatKind, CentreId, CentreKind, CostCentre, Costs, Counts, Exit, Ghc,
    Measure, Measures, Process, ProcessId, Profile, Run, Source, Thread, ThreadId, Tick, TickSite,
};
use rustc_hash::FxHashMap;

pub fn check_stack_count(count: usize) -> Result<(), Error> {
    const MAX_STACKS: usize = 20_000_000;
    if count > MAX_STACKS {
        return invalid("it has more than the limit of 20 million stacks");
    }
    Ok(())
}

const BUILT_IN: [(&str, &str); 7] = [
    ("MAIN", "MAIN"),
    ("SYSTEM", "SYSTEM"),
    ("GC", "GC"),
    ("IDLE", "IDLE"),
    ("OVERHEAD_of", "PROFILING"),
    ("DONT_CARE", "MAIN"),
    ("PINNED", "SYSTEM"),
];

/// Parses a span such as `F.hs:3:1-9` or `F.hs:(8,1)-(9,59)`. The path may hold spaces and colons.
fn source(span: &str) -> Option<Source> {
    let (file, line) = match span.strip_suffix(')').and_then(|it| it.rsplit_once(":(")) {
        Some((file, rest)) => (file, rest.split(',').next()?),
        None => span.rsplit_once(':')?.0.rsplit_once(':')?,
    };
    Some(Source { directory: String::new(), file: file.into(), line: line.parse().ok()? })
}

/// A cost centre from GHC's three columns. `span` is empty before GHC 8.0.2.
pub fn centre(label: &str, module: &str, span: &str) -> CostCentre {
    let is_built_in = BUILT_IN.contains(&(label, module));
    let kind = if is_built_in { CentreKind::BuiltIn } else { CentreKind::Function };
    CostCentre {
        source: source(span),
        span: (!span.is_empty()).then(|| span.into()),
        ..CostCentre::new(kind, label, module)
    }
}

/// The two costs that GHC's reports have.
pub fn costs([ticks, bytes]: [u64; 2]) -> Costs {
    Costs::of(Measure::Time, ticks).with(Measure::Bytes, bytes)
}

/// Adds a new centre, even if another looks the same.
pub fn add_centre(profile: &mut Profile, centre: CostCentre) -> CentreId {
    profile.centres.push(centre);
    CentreId(profile.centres.len() as u32 - 1)
}

pub struct Builder {
    pub profile: Profile,
    pub file: Ghc,
    centres: FxHashMap<String, CentreId>,
    calls: FxHashMap<Call, CallId>,
}

impl Default for Builder {
    /// A builder whose profile has one thread and no costs yet.
    fn default() -> Self {
        let lacks_all = Accuracy {
            lacks_entries: true,
            lacks_bytes: true,
            lacks_blocks: true,
            ..Accuracy::default()
        };
        let thread = Thread { process: ProcessId(0), tid: 0, name: "all".into(), origin: None };
        Self {
            profile: Profile {
                processes: vec![Process { pid: 0, parent_pid: 0, command: Vec::new() }],
                threads: vec![thread],
                exit: Some(Exit::Code(0)),
                stated_accuracy: lacks_all,
                ..Profile::new(Run::default())
            },
            file: Ghc { processors: 1, ..Ghc::default() },
            centres: FxHashMap::default(),
            calls: FxHashMap::default(),
        }
    }
}

impl Builder {
    /// Sets the command, and parts the runtime's options from the program's own.
    pub fn set_command(&mut self, words: impl IntoIterator<Item = impl Into<String>>) {
        let Run { command, options, .. } = &mut self.profile.run;
        let mut is_runtimes = false;
        (*command, *options) = Default::default();
        for word in words.into_iter().map(Into::into) {
            match &*word {
                "+RTS" | "-RTS" | "--RTS" => is_runtimes = word == "+RTS",
                _ if is_runtimes => options.push(word),
                _ => command.push(word),
            }
        }
        self.profile.processes[0].command = command.clone();
    }

    /// Sets the run's date from a local time such as `Fri Dec  4 11:22 2026`.
    pub fn set_date(&mut self, text: &str) {
        let words: Vec<_> = text.split_whitespace().skip(1).collect();
        let time = jiff::civil::DateTime::strptime("%b %d %H:%M %Y", words.join(" "));
        let time = time.and_then(|time| time.to_zoned_datetime(jiff::tz::TimeZone::system()));
        self.profile.run.start_unix_ms = time.map_or(0, |it| it.timestamp().as_millisecond());
    }

    /// Finds or adds the one centre with this label, module and span.
    pub fn centre(&mut self, label: &str, module: &str, span: &str) -> CentreId {
        if (label, module) == BUILT_IN[0] {
            return CentreId::MAIN;
        }
        let add = || add_centre(&mut self.profile, centre(label, module, span));
        *self.centres.entry([label, module, span].join("\0")).or_insert_with(add)
    }

    /// Adds a new stack, even if another looks the same.
    pub fn add_call(&mut self, parent: CallId, centre: CentreId) -> Result<CallId, Error> {
        check_stack_count(self.profile.calls.len() + 1)?;
        self.profile.calls.push(Call::new(parent, centre));
        Ok(CallId(self.profile.calls.len() as u32 - 1))
    }

    /// Finds or adds the one stack with these centres, outermost first.
    pub fn stack(&mut self, centres: &[CentreId]) -> Result<CallId, Error> {
        centres.iter().try_fold(CallId::ROOT, |parent, &centre| {
            if let Some(&call) = self.calls.get(&Call::new(parent, centre)) {
                return Ok(call);
            }
            let call = self.add_call(parent, centre)?;
            self.calls.insert(Call::new(parent, centre), call);
            Ok(call)
        })
    }

    /// Sets the totals, which marks the file as a report on time and allocation.
    pub fn set_totals(&mut self, total: Costs, tick_ns: u64) {
        let accuracy = &mut self.profile.stated_accuracy;
        (accuracy.lacks_entries, accuracy.lacks_bytes) = (false, false);
        (self.file.total, self.profile.run.tick_ns) = (Some(total), tick_ns);
    }

    pub fn charge(&mut self, call: CallId, entries: u64, costs: Costs) {
        let (ticks, bytes) = (costs[Measure::Time], costs[Measure::Bytes]);
        let thread = ThreadId(0);
        if entries > 0 || bytes > 0 {
            self.profile.counts.insert((thread, call), Counts { entries, bytes, blocks: 0 });
        }
        if ticks > 0 {
            let site = TickSite { thread, call, code: None };
            self.profile.ticks.add(Tick { site, time_ms: 0, count: ticks });
        }
    }

    pub fn caveat(&mut self, kind: CaveatKind, text: impl Into<String>) {
        self.profile.caveats.add(kind.says(text));
    }

    /// The centre that stands for the outer part of a stack that GHC cut short.
    pub fn cut_off(&mut self, measures: Measures, why: &str) -> CentreId {
        self.profile.caveats.add(CaveatKind::InexactStacks.says(why).touching(measures));
        let centre = self.centre("...", "SYSTEM", "<built-in>");
        self.profile.centres[centre.index()].kind = CentreKind::BuiltIn;
        centre
    }

    pub fn mark_partial(&mut self, why: &str) {
        self.profile.exit = None;
        let text = format!("This file is partial: {why}");
        self.profile.caveats.add_first(CaveatKind::Truncated.says(text));
    }

    pub fn finish(self) -> Profile {
        Profile { ghc: Some(Box::new(self.file)), ..self.profile }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_give_their_file_and_line() {
        let place = |span| source(span).map(|it| it.to_string());
        assert_eq!(place("F.hs:3:1-9").unwrap(), "F.hs:3");
        assert_eq!(place("a b/F.hs:(8,1)-(9,59)").unwrap(), "a b/F.hs:8");
        assert_eq!(place(r"C:\My Files\F.hs:12:5").unwrap(), r"C:\My Files\F.hs:12");
        assert_eq!(place("<no location info>"), None);
    }
}
