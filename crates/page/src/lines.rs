//! The source lines of sampled addresses, and the text around them.

use costscope_model::{CaveatKind, Caveats, Interner, Source};
use costscope_report::Sources;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct FileName {
    name: String,
    #[serde(skip)]
    directory: String,
}

#[derive(Default, Serialize)]
pub struct SourceLines {
    #[serde(serialize_with = "crate::columns::as_list")]
    files: Interner<FileName>,
    /// The file and line of each place that a tick fell at.
    #[serde(serialize_with = "crate::columns::as_list")]
    places: Interner<[u32; 2]>,
    /// The embedded source text, by file and line.
    text: Option<BTreeMap<u32, BTreeMap<u32, String>>>,
    /// The number of each file, which may be named in several ways.
    #[serde(skip)]
    numbers: FxHashMap<PathBuf, u32>,
    #[serde(skip)]
    mentioned: BTreeMap<u32, BTreeSet<u32>>,
}

impl SourceLines {
    /// A source position as its file's number and its line.
    pub fn line(&mut self, source @ Source { directory, file, line }: &Source) -> [u32; 2] {
        let file = *self.numbers.entry(source.path()).or_insert_with(|| {
            self.files.number(FileName { name: file.clone(), directory: directory.clone() })
        });
        self.mentioned.entry(file).or_default().insert(*line);
        [file, *line]
    }

    /// The number of a sampled line among the places.
    pub fn place(&mut self, source: &Source) -> u32 {
        let line = self.line(source);
        self.places.number(line)
    }

    /// Embeds the text around each function's start and each sampled line.
    pub fn embed(&mut self, sources: Sources, caveats: &mut Caveats) {
        let (mut text, mut edited) = (BTreeMap::new(), Vec::new());
        for (&number, lines) in &self.mentioned {
            let FileName { name, directory } = &self.files[number];
            let source = Source { directory: directory.clone(), file: name.clone(), line: 0 };
            let Some((whole, is_unchanged)) = sources(&source) else { continue };
            edited.extend((!is_unchanged).then_some(&**name));
            text.insert(number, excerpts(&whole, lines));
        }
        if !edited.is_empty() {
            caveats.add(CaveatKind::StaleSource.says(format!(
                "Source text may not match its line numbers, since these have changed: {}.",
                edited.join(", ")
            )));
        }
        self.text = Some(text);
    }
}

fn excerpts(text: &str, wanted: &BTreeSet<u32>) -> BTreeMap<u32, String> {
    const CONTEXT: u32 = 3;
    const MAX_LINE_LEN: usize = 300;
    let near = (1u32..).zip(text.lines()).filter(|(number, _)| {
        wanted.range(number.saturating_sub(CONTEXT).max(1)..=number + CONTEXT).next().is_some()
    });
    near.map(|(number, line)| (number, line.trim_end().chars().take(MAX_LINE_LEN).collect()))
        .collect()
}
