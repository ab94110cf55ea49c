//! Reads a CTF folder through the text that `babeltrace2` prints.

use regex::{Captures, Regex};
use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

static FIELD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(\w+) = ("(?:[^"\\]|\\.)*"|\w+)"#).unwrap());

pub struct Event {
    pub nanoseconds: u64,
    /// The host, the domain, the log level and the event's name.
    pub heading: String,
    /// The contexts and the payload, as printed.
    body: String,
    fields: BTreeMap<String, String>,
}

/// Undoes the escapes that the names in these tests need.
fn unquote(value: &str) -> String {
    let inside = value.strip_prefix('"').and_then(|value| value.strip_suffix('"'));
    let unescape =
        |part: &str| part.replace("\\n", "\n").replace("\\t", "\t").replace("\\\"", "\"");
    inside.unwrap_or(value).split("\\\\").map(unescape).collect::<Vec<_>>().join("\\")
}

impl Event {
    fn parse(line: &str) -> Option<Self> {
        let (time, rest) = line.strip_prefix('[')?.split_once("] ")?;
        let (heading, body) = rest.split_once(": {")?;
        let fields = FIELD.captures_iter(body).map(|field| (field[1].into(), unquote(&field[2])));
        Some(Self {
            nanoseconds: time.replace('.', "").parse().ok()?,
            heading: heading.into(),
            body: format!("{{{body}"),
            fields: fields.collect(),
        })
    }

    pub fn name(&self) -> &str {
        self.heading.rsplit(' ').next().unwrap()
    }

    pub fn is_call(&self) -> bool {
        self.name().starts_with("lttng_ust_cyg_profile")
    }

    pub fn is_entry(&self) -> bool {
        self.name().ends_with(":func_entry")
    }

    pub fn get(&self, field: &str) -> Option<&str> {
        self.fields.get(field).map(String::as_str)
    }

    #[track_caller]
    pub fn text(&self, field: &str) -> &str {
        self.get(field).unwrap_or_else(|| panic!("no {field} in {}: {}", self.heading, self.body))
    }

    #[track_caller]
    pub fn number(&self, field: &str) -> u64 {
        let text = self.text(field);
        text.strip_prefix("0x").map_or(text.parse(), |hex| u64::from_str_radix(hex, 16)).unwrap()
    }

    /// As the debug-info filter found it. Empty if that failed.
    pub fn function(&self) -> &str {
        self.text("func").trim_end_matches("+0")
    }

    /// The event as printed, without its time, and with other values for some fields.
    pub fn line_with(&self, value: impl Fn(&str) -> Option<String>) -> String {
        let field = |field: &Captures| match value(&field[1]) {
            Some(value) => format!("{} = {value}", &field[1]),
            None => field[0].to_owned(),
        };
        format!("{}: {}", self.heading, FIELD.replace_all(&self.body, field))
    }
}

/// Gives the output and the warnings.
#[track_caller]
pub fn run(options: &[&str], folder: &Path) -> (String, String) {
    let output = Command::new("babeltrace2").args(options).arg(folder).output();
    let output = output.expect("cannot run babeltrace2");
    let warnings = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{warnings}");
    (String::from_utf8(output.stdout).unwrap(), warnings)
}

/// The events of a trace that has lost none.
#[track_caller]
pub fn events(folder: &Path) -> Vec<Event> {
    let fields = "--fields=trace:hostname,trace:domain,loglevel";
    let (text, warnings) = run(&["--debug-info", "--no-delta", "--clock-seconds", fields], folder);
    assert_eq!(warnings, "");
    text.lines().map(|line| Event::parse(line).expect(line)).collect()
}

/// The entries and exits of each thread, by its `vpid` and `vtid`.
pub fn threads(events: &[Event]) -> BTreeMap<(u64, u64), Vec<&Event>> {
    let mut threads: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for event in events.iter().filter(|event| event.is_call()) {
        threads.entry((event.number("vpid"), event.number("vtid"))).or_default().push(event);
    }
    threads
}
