//! The source lines of sampled addresses, and the text around them.

use costscope_binary::{Changed, RecordedFiles, SourceFrame};
use costscope_model::{CaveatKind, Caveats, CodeAddress, Interner, Profile, Source, naming};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

#[derive(Default)]
pub struct LineOptions<'a> {
    pub files: Option<&'a RecordedFiles<'a>>,
    /// Whether to embed the text around each function's start and each sampled line.
    pub with_text: bool,
}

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
    #[serde(serialize_with = "crate::columns::as_list")]
    functions: Interner<String>,
    /// Each place is a function, file and line, followed by those of what is inlined there,
    /// outermost first.
    #[serde(serialize_with = "crate::columns::as_list")]
    places: Interner<Vec<[u32; 3]>>,
    /// The embedded source text, by file and line.
    text: Option<BTreeMap<u32, BTreeMap<u32, String>>>,
    #[serde(skip)]
    mentioned: BTreeMap<u32, BTreeSet<u32>>,
    #[serde(skip)]
    changed_binaries: Vec<String>,
}

impl SourceLines {
    /// A source position as its file's number and its line.
    pub fn line(&mut self, Source { directory, file, line }: &Source) -> [u32; 2] {
        let file = self.files.number(FileName { name: file.clone(), directory: directory.clone() });
        self.mentioned.entry(file).or_default().insert(*line);
        [file, *line]
    }

    /// The number of each sampled address's place, where debug info gives one.
    pub fn locate(
        &mut self,
        profile: &Profile,
        options: &LineOptions,
    ) -> FxHashMap<CodeAddress, u32> {
        let mut places = FxHashMap::default();
        let Some(files) = options.files else { return places };
        let sampled: BTreeSet<_> =
            profile.ticks.sorted().iter().filter_map(|it| it.site.code).collect();
        for codes in Vec::from_iter(sampled).chunk_by(|a, b| a.binary == b.binary) {
            let binary = &profile.binaries[codes[0].binary.index()];
            match files.symboliser(binary) {
                Ok(None) => {}
                Ok(Some(symboliser)) => {
                    let found = codes.iter().map(|&code| (code, symboliser.frames(code.address)));
                    let found = found.filter(|(_, frames)| !frames.is_empty());
                    places.extend(found.map(|(code, frames)| (code, self.place(frames))));
                }
                // The kernel's vDSO has no file.
                Err(Changed) if !binary.path.starts_with('/') => {}
                Err(Changed) => self.changed_binaries.push(binary.name.clone()),
            }
        }
        places
    }

    fn place(&mut self, frames: Vec<SourceFrame>) -> u32 {
        let frames = frames.into_iter().rev().map(|SourceFrame { symbol, source }| {
            let function =
                self.functions.number(symbol.map_or("?".into(), |it| naming::label(&it)));
            let [file, line] = self.line(&source);
            [function, file, line]
        });
        let frames = frames.collect();
        self.places.number(frames)
    }

    /// Embeds the text if that was asked for, and notes what is missing.
    pub fn finish(&mut self, options: &LineOptions, caveats: &mut Caveats) {
        if !self.changed_binaries.is_empty() {
            caveats.add(CaveatKind::StaleSource.says(format!(
                "There are no source lines for what has changed or gone since the recording: {}.",
                self.changed_binaries.join(", ")
            )));
        }
        let Some(files) = options.files.filter(|_| options.with_text) else { return };
        let (mut text, mut edited) = (BTreeMap::new(), Vec::new());
        for (&number, lines) in &self.mentioned {
            let FileName { name, directory } = &self.files[number];
            let Some(file) = files.open(&Path::new(directory).join(name)) else { continue };
            edited.extend(file.is_newer_than_recording.then_some(&**name));
            text.insert(number, excerpts(file.file, lines));
        }
        if !edited.is_empty() {
            caveats.add(CaveatKind::StaleSource.says(format!(
                "Source text may not match its line numbers, since these are newer than the recording: {}.",
                edited.join(", ")
            )));
        }
        self.text = Some(text);
    }
}

fn excerpts(file: impl Read, wanted: &BTreeSet<u32>) -> BTreeMap<u32, String> {
    const CONTEXT: u32 = 3;
    const MAX_LINE_LEN: usize = 300;
    const MAX_FILE_LEN: u64 = 64 << 20;
    let lines =
        (1u32..).zip(BufReader::new(file.take(MAX_FILE_LEN)).split(b'\n').map_while(Result::ok));
    let near = lines.filter(|(number, _)| {
        wanted.range(number.saturating_sub(CONTEXT).max(1)..=number + CONTEXT).next().is_some()
    });
    let cut =
        |line: &[u8]| String::from_utf8_lossy(line).trim_end().chars().take(MAX_LINE_LEN).collect();
    near.map(|(number, line)| (number, cut(&line))).collect()
}
