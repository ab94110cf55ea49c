//! What was run, and how far its figures can be trusted.

use costscope_model::{CaveatKind, Caveats, Effect, Exit, Profile};
use costscope_report::{command_line, quoted};
use costscope_text::with_commas;
use serde::{Serialize, Serializer};

#[derive(Serialize)]
pub struct Overview {
    pub program: String,
    /// The file's name, quoted for a shell.
    file: String,
    /// The other file of a diff, and its command.
    pub old: Option<[String; 2]>,
    command: String,
    options: String,
    start_unix_ms: i64,
    elapsed_ms: u64,
    /// How the run ended, or `None` if all went well.
    ending: Option<String>,
    processes: usize,
    threads: usize,
    is_rounded: bool,
    /// The stacks of an inspection's threads, as text. Any other file has none.
    backtraces: Option<String>,
    #[serde(serialize_with = "as_rows")]
    pub caveats: Caveats,
    version: &'static str,
}

fn as_rows<S: Serializer>(caveats: &Caveats, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(caveats.iter().map(|caveat| {
        let mut row = costscope_report::json::caveat_row(caveat);
        row["is_gap"] = (caveat.kind.effect() == Effect::Gap).into();
        row
    }))
}

impl Overview {
    pub fn new(file: &str, profile: &Profile) -> Self {
        let ending = match profile.exit {
            Some(Exit::Code(0)) => None,
            Some(exit) => Some(exit.to_string()),
            None => Some("partial: the file ends before the program did".into()),
        };
        let mut caveats = profile.caveats.clone();
        let left_alone: usize = profile.binaries.iter().map(|it| it.left_alone_count()).sum();
        if left_alone > 0 && !profile.is_trace() {
            caveats.add(CaveatKind::UnpatchedFunctions.says(format!(
                "{} of the functions could not be patched safely, so their entries are not counted. `costscope report --unpatched` lists them.",
                with_commas(left_alone as u64)
            )));
        }
        let has_sets = profile.ghc.as_ref().is_some_and(|it| !it.retainer_sets.is_empty());
        if has_sets && profile.ghc_heap().is_none() {
            caveats.add(CaveatKind::Hint.says("The sizes of its retainer sets are in the .hp file beside it. Give that to `costscope view`."));
        }
        let program = Some(profile.run.program_name()).filter(|name| !name.is_empty());
        Self {
            program: program.unwrap_or(file).into(),
            file: quoted(file),
            old: None,
            command: command_line(&profile.run.command),
            options: profile.run.options.join(" "),
            start_unix_ms: profile.run.start_unix_ms,
            // The times in GHC's other files are not those of a clock.
            elapsed_ms: if profile.ghc.is_some() && profile.ghc_runtime().is_none() {
                0
            } else {
                profile.elapsed_ms
            },
            ending,
            processes: profile.processes.len(),
            threads: if profile.ghc.is_some() { 0 } else { profile.threads.len() },
            is_rounded: profile.accuracy().is_rounded,
            backtraces: profile.is_inspection().then(|| {
                let mut text = Vec::new();
                let _ = costscope_report::write_backtraces(profile, Some(160), &mut text);
                String::from_utf8_lossy(&text).into_owned()
            }),
            caveats,
            version: env!("CARGO_PKG_VERSION"),
        }
    }
}
