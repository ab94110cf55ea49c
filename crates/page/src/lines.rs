//! The source lines of sampled addresses. A recording has only the addresses, so this reads the binaries.

use costscope_binary::{DebugFile, Elf, Sources};
use costscope_model::{Binary, CodeAddress, Interner, Profile, Source, naming};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

#[derive(Default)]
pub struct LineOptions {
    pub debug_directories: Vec<PathBuf>,
    /// Whether to embed the text around each function's start and each sampled line.
    pub with_text: bool,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct SourceFile {
    name: String,
    #[serde(skip)]
    directory: String,
}

#[derive(Default, Serialize)]
pub struct Lines {
    #[serde(serialize_with = "crate::columns::as_list")]
    files: Interner<SourceFile>,
    #[serde(serialize_with = "crate::columns::as_list")]
    functions: Interner<String>,
    /// Each is a function, file and line, and then those of what is inlined there, outermost first.
    #[serde(serialize_with = "crate::columns::as_list")]
    places: Interner<Vec<[u32; 3]>>,
    /// By file and line.
    text: Option<BTreeMap<u32, BTreeMap<u32, String>>>,
    #[serde(skip)]
    mentioned: BTreeMap<u32, BTreeSet<u32>>,
    #[serde(skip)]
    changed_binaries: Vec<String>,
}

/// Opening a pipe or a device could wait for ever.
fn open_regular(path: &Path) -> Option<File> {
    path.is_file().then(|| File::open(path).ok())?
}

fn is_newer(file: &File, profile: &Profile) -> bool {
    let end_ms = (profile.run.start_unix_ms.max(0) as u64).saturating_add(profile.elapsed_ms);
    let modified = file.metadata().and_then(|it| it.modified()).ok();
    let since_epoch = modified.and_then(|it| it.duration_since(SystemTime::UNIX_EPOCH).ok());
    since_epoch.is_some_and(|it| it > Duration::from_millis(end_ms))
}

/// The binary is gone, or is no longer the one that ran.
struct Changed;

fn sources(
    binary: &Binary,
    profile: &Profile,
    directories: &[PathBuf],
) -> Result<Option<Sources>, Changed> {
    let path = Path::new(&binary.path);
    let file = open_regular(path).ok_or(Changed)?;
    let data = costscope_binary::map(&file).or(Err(Changed))?;
    let elf = Elf::parse(&data).or(Err(Changed))?;
    if elf.build_id() != binary.build_id || binary.build_id.is_empty() && is_newer(&file, profile) {
        return Err(Changed);
    }
    let holder = if elf.has_dwarf() {
        Some(DebugFile { path: path.into(), data })
    } else {
        DebugFile::find(&elf, path, directories)
    };
    Ok(holder.and_then(|holder| Sources::open(holder, path, directories)))
}

impl Lines {
    /// The file's number, and the line.
    pub fn line(&mut self, Source { directory, file, line }: &Source) -> [u32; 2] {
        let file =
            self.files.number(SourceFile { name: file.clone(), directory: directory.clone() });
        self.mentioned.entry(file).or_default().insert(*line);
        [file, *line]
    }

    /// The number of each sampled address's place, where debug info gives one.
    pub fn locate(
        &mut self,
        profile: &Profile,
        options: &LineOptions,
    ) -> FxHashMap<CodeAddress, u32> {
        let sampled: BTreeSet<_> =
            profile.ticks.sorted().iter().filter_map(|it| it.site.code).collect();
        let mut places = FxHashMap::default();
        for codes in Vec::from_iter(sampled).chunk_by(|a, b| a.binary == b.binary) {
            let binary = &profile.binaries[codes[0].binary.index()];
            match sources(binary, profile, &options.debug_directories) {
                Ok(Some(sources)) => places.extend(
                    codes.iter().filter_map(|&it| Some((it, self.place(&sources, it.address)?))),
                ),
                // The kernel's vDSO has no file.
                Err(Changed) if binary.path.starts_with('/') => {
                    self.changed_binaries.push(binary.name.clone())
                }
                _ => {}
            }
        }
        places
    }

    fn place(&mut self, sources: &Sources, address: u64) -> Option<u32> {
        let frames = sources.lines(address).filter(|frames| !frames.is_empty())?;
        let frames = frames.into_iter().rev().map(|it| {
            let function =
                self.functions.number(it.symbol.map_or("?".into(), |it| naming::label(&it)));
            let [file, line] =
                self.line(&Source { directory: it.directory, file: it.file, line: it.line });
            [function, file, line]
        });
        let frames = frames.collect();
        Some(self.places.number(frames))
    }

    /// Embeds the text if that was asked for, and notes what is missing.
    pub fn finish(&mut self, profile: &Profile, options: &LineOptions, notes: &mut Vec<String>) {
        if !self.changed_binaries.is_empty() {
            notes.push(format!(
                "There are no source lines for what has changed or gone since the recording: {}.",
                self.changed_binaries.join(", ")
            ));
        }
        if !options.with_text {
            return;
        }
        let (mut text, mut edited) = (BTreeMap::new(), Vec::new());
        for (&number, lines) in &self.mentioned {
            let SourceFile { name, directory } = &self.files.values[number as usize];
            let Some(file) = open_regular(&Path::new(directory).join(name)) else { continue };
            edited.extend(is_newer(&file, profile).then_some(&**name));
            text.insert(number, excerpts(file, lines));
        }
        if !edited.is_empty() {
            notes.push(format!(
                "Source text may not match its line numbers, since these are newer than the recording: {}.",
                edited.join(", ")
            ));
        }
        self.text = Some(text);
    }
}

fn excerpts(file: File, wanted: &BTreeSet<u32>) -> BTreeMap<u32, String> {
    use std::io::{BufRead, BufReader, Read};
    const CONTEXT: u32 = 3;
    const LONGEST_LINE: usize = 300;
    const LONGEST_FILE: u64 = 64 << 20;
    let lines =
        (1u32..).zip(BufReader::new(file.take(LONGEST_FILE)).split(b'\n').map_while(Result::ok));
    let near = lines.filter(|(number, _)| {
        wanted.range(number.saturating_sub(CONTEXT).max(1)..=number + CONTEXT).next().is_some()
    });
    let cut =
        |line: &[u8]| String::from_utf8_lossy(line).trim_end().chars().take(LONGEST_LINE).collect();
    near.map(|(number, line)| (number, cut(&line))).collect()
}
