//! Tracing the programs in `tests/programs/traced`, and questions about their traces.

use super::{Finished, Job, RECORDING, Recording, Sandbox, binary};
use costscope_formats::recording::Player;
use costscope_model::{Event, Profile, ThreadId, TraceSiteId, WHOLE_TRACE};
use std::collections::BTreeMap;
use std::fs::File;

pub const HOOKS: &str = "-finstrument-functions";
pub const TINY_BUFFER: &[&str] = &["--buffer", "0.125"];

pub fn tracer<'a>(options: &[&'a str], command: &[&'a str]) -> Vec<&'a str> {
    [&[binary(), "trace", "-o", RECORDING], options, &["--"], command].concat()
}

impl Sandbox {
    #[track_caller]
    pub fn build_traced(&self, source: &str, flags: &[&str]) -> String {
        let output = source.split('.').next().unwrap();
        self.build_as(output, &format!("traced/{source}"), &[&[HOOKS], flags].concat())
    }

    pub fn start_tracing(&self, options: &[&str], command: &[&str]) -> Job {
        Job::start(self.command(&tracer(options, command)))
    }

    #[track_caller]
    pub fn finish_tracing(&self, job: Job) -> Traced {
        self.read_trace(RECORDING, job.finish())
    }

    /// Traces a program, and checks that its output and status are those of a plain run.
    #[track_caller]
    pub fn trace(&self, options: &[&str], command: &[&str]) -> Traced {
        let (plain, run) = (self.run(command), self.run(&tracer(options, command)));
        assert_ne!(plain.status, 99, "{command:?} fails by itself: {}", plain.stdout);
        assert_eq!((run.status, &run.stdout), (plain.status, &plain.stdout), "{}", run.stderr);
        let traced = self.read_trace(RECORDING, run);
        assert_eq!(traced.profile.exit.map(|exit| exit.status().into()), Some(plain.status));
        traced
    }

    /// Each scenario has one thread, which makes these calls inside the scenario's own function.
    #[track_caller]
    pub fn assert_scenarios(&self, options: &[&str], program: &str, scenarios: &[(&str, &str)]) {
        for (name, calls) in scenarios {
            self.trace(options, &[program, name])
                .assert_calls(&[&format!("main({name}({calls}))")]);
        }
    }

    /// Reads the file as it is, without asking a recorder to bring it up to date.
    #[track_caller]
    pub fn read_trace(&self, name: &str, run: Finished) -> Traced {
        let path = self.path(name);
        let Some(profile) = Recording::try_read(&path) else {
            panic!("no trace was left: {run:?}")
        };
        let mut player = Player::new(File::open(path).unwrap(), &profile.trace, WHOLE_TRACE);
        let play = |thread| {
            let mut events = Vec::new();
            let keep = |time_ns, event| {
                events.push((time_ns, event));
                Ok(())
            };
            player.play(ThreadId(thread), keep).unwrap();
            events
        };
        let threads = (0..profile.threads.len() as u32).map(play).collect();
        Traced { run, profile, threads }
    }

    /// The lines of the folded export, without `MAIN`.
    #[track_caller]
    pub fn folded(&self, by: &str, options: &[&str]) -> BTreeMap<String, u64> {
        let text = self.export("folded", &[&["--by", by], options].concat());
        let rows = text.lines().map(|line| line.rsplit_once(' ').unwrap());
        rows.map(|(stack, count)| {
            (stack.trim_start_matches("MAIN;").into(), count.parse().unwrap())
        })
        .collect()
    }

    #[track_caller]
    pub fn assert_folded_entries(&self, options: &[&str], expected: &[(&str, u64)]) {
        let expected = expected.iter().map(|&(stack, entries)| (stack.into(), entries));
        assert_eq!(self.folded("entries", options), expected.collect());
    }

    /// For `traced/exceptions.cpp`. gcc runs the exit hooks while unwinding, and clang does not.
    #[track_caller]
    pub fn assert_exceptions_are_traced(&self, program: &str) {
        let mark = if self.output_of(&[program]) == "clang\n" { "!" } else { "" };
        let (thrown, inlined) = ("middle(thrower!)!", "inlined_middle(inlined_thrower!)!");
        let guarded = format!("guarded({thrown} release(leaf))!");
        for (name, calls) in [
            ("simple", format!("catcher({thrown} leaf)*3")),
            ("destructors", format!("twice_guarded({guarded} release(leaf))! after")),
            ("inlined", format!("inlined_catcher({inlined} leaf) {inlined} after")),
            ("rethrows", format!("rethrower({thrown} leaf)! after")),
            ("recursive", "dive(dive(dive(dive(thrower!)!)! after) leaf)".into()),
            ("uninstrumented", format!("{thrown} large {thrown} large")),
        ] {
            self.assert_scenarios(&[], program, &[(name, &calls.replace('!', mark))]);
        }
        let turns = vec![format!("{thrown} {inlined}"); 250].join(" ").replace('!', mark);
        self.trace(&[], &[program, "endless"])
            .assert_calls(&[&format!("main(endless({turns})?)?")]);
        let uncaught = self.trace(&[], &["sh", "-c", "ulimit -c 0; exec \"$0\" uncaught", program]);
        uncaught.assert_calls(&["main(uncaught(middle(thrower?)?)?)?"]);
    }
}

pub struct Traced {
    pub run: Finished,
    pub profile: Profile,
    /// The events of each of the profile's threads, with their times.
    pub threads: Vec<Vec<(u64, Event)>>,
}

/// The calls made by one open call, with how often each came in a row.
#[derive(Default)]
struct Callees(Vec<(String, usize)>);

impl Callees {
    fn add(&mut self, call: String) {
        match self.0.last_mut() {
            Some((last, count)) if *last == call => *count += 1,
            _ => self.0.push((call, 1)),
        }
    }

    fn text(self) -> String {
        let word = |(call, count)| if count == 1 { call } else { format!("{call}*{count}") };
        self.0.into_iter().map(word).collect::<Vec<_>>().join(" ")
    }
}

impl Traced {
    pub fn label(&self, site: TraceSiteId) -> &str {
        &self.profile.centres[self.profile.trace.sites[site.index()].centre.index()].label
    }

    /// A thread's calls, as in `^a(b*2 c(d!)!)?`. `*` counts equal calls in a row, `^` marks a call
    /// that began earlier, `!` one that was left without returning, `~` one that returned
    /// unseen, `…` a poll after which a future waits, and `?` a call that is cut off.
    pub fn outline(&self, thread: usize) -> String {
        let (mut open, mut callees) = (Vec::new(), Callees::default());
        for &(_, event) in &self.threads[thread] {
            let mark = match event {
                Event::Enter(site) | Event::Resume(site) => {
                    let mark = if event == Event::Enter(site) { "" } else { "^" };
                    open.push(([mark, self.label(site)].concat(), std::mem::take(&mut callees)));
                    continue;
                }
                Event::Lost(_) => {
                    callees.add("LOST".into());
                    continue;
                }
                Event::Return | Event::Finish(_) => "",
                Event::Inferred => "~",
                Event::Suspend(_) => "…",
                Event::Unwind => "!",
                Event::Cut => "?",
            };
            let (mut call, siblings) = open.pop().expect("an exit has no entry");
            let inside = std::mem::replace(&mut callees, siblings);
            if !inside.0.is_empty() {
                call += &format!("({})", inside.text());
            }
            callees.add(call + mark);
        }
        assert!(open.is_empty(), "a call is never closed");
        callees.text()
    }

    /// The outlines of the threads that have calls, sorted.
    pub fn outlines(&self) -> Vec<String> {
        let outlines = (0..self.threads.len()).map(|thread| self.outline(thread));
        let mut outlines: Vec<_> = outlines.filter(|outline| !outline.is_empty()).collect();
        outlines.sort();
        outlines
    }

    /// These are the outlines of all threads, in any order.
    #[track_caller]
    pub fn assert_calls(&self, expected: &[&str]) {
        let mut expected = expected.to_vec();
        expected.sort_unstable();
        assert_eq!(self.outlines(), expected, "{:?}\n{}", self.profile.run, self.run.stderr);
    }

    pub fn events(&self) -> impl Iterator<Item = Event> {
        self.threads.iter().flatten().map(|&(_, event)| event)
    }

    pub fn entries(&self, label: &str) -> u64 {
        let is_entry =
            |event: &Event| matches!(*event, Event::Enter(it) if self.label(it) == label);
        self.events().filter(is_entry).count() as u64
    }

    /// The start and end of each call of a function.
    pub fn spans(&self, label: &str) -> Vec<(u64, u64)> {
        let (mut open, mut spans) = (Vec::new(), Vec::new());
        for &(time_ns, event) in self.threads.iter().flatten() {
            match event {
                Event::Enter(site) | Event::Resume(site) => open.push((site, time_ns)),
                Event::Lost(_) => {}
                _ => {
                    let call = open.pop().filter(|&(site, _)| self.label(site) == label);
                    spans.extend(call.map(|(_, start_ns)| (start_ns, time_ns)));
                }
            }
        }
        spans
    }
}
