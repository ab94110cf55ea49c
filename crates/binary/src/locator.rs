//! Gives addresses their lines and inlined functions, as the rows that a recording keeps.

use crate::source_text::{SourceText, enclosing_function};
use crate::{SourceFrame, Symboliser};
use costscope_model::{
    CentreKind, CodeAddress, CostCentre, FileId, InlinedId, LineBuilder, Lines, Position, Source,
    SourceFile, naming,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::path::PathBuf;

pub struct Locator {
    builder: LineBuilder,
    seen: FxHashSet<CodeAddress>,
    files: FxHashMap<String, FileId>,
    inlined: FxHashMap<[usize; 3], InlinedId>,
    /// The Rust files that names have been looked for in.
    texts: FxHashMap<PathBuf, Option<String>>,
}

/// A source file as it was compiled, as far as its date tells.
fn compiled_text(symboliser: &Symboliser, source: &Source) -> Option<SourceText> {
    SourceText::read(&source.path()).filter(|it| it.modified <= symboliser.built)
}

/// A crate gives its own files by relative paths, which do not tell crates apart, and others give them
/// whole. This starts both at the crate's folder, or for the standard library at `library`.
fn unified(source: Source) -> Source {
    let path = source.path().to_string_lossy().into_owned();
    let end_of = |folder: &str| {
        let at = path.find(folder)? + folder.len();
        Some(at + path[at..].find('/')?)
    };
    let end_of_rusts =
        costscope_model::rust_sources_len(&path).filter(|&len| path[len..].starts_with("library/"));
    match end_of_rusts.map(|len| len - 1).or_else(|| end_of("/registry/src/")) {
        Some(end) => {
            Source { directory: path[..end].into(), file: path[end + 1..].into(), ..source }
        }
        None => source,
    }
}

impl Locator {
    /// A locator whose rows are to follow those of `lines`.
    pub fn after(lines: &Lines) -> Self {
        let (seen, files, inlined, texts) = Default::default();
        Self { builder: LineBuilder::after(lines), seen, files, inlined, texts }
    }

    /// The rows that are new since the last time.
    pub fn take(&mut self) -> Lines {
        self.builder.take()
    }

    pub fn add(&mut self, symboliser: &Symboliser, code: CodeAddress) {
        if !self.seen.insert(code) {
            return;
        }
        let mut outer = None;
        for frame in symboliser.frames(code.address).iter().rev().filter(|it| !it.file.is_empty()) {
            let inlined = outer.map(|outer| (self.function(symboliser, frame, code), outer));
            let file = self.file(symboliser, frame);
            outer = Some(self.builder.position(Position { file, line: frame.line, inlined }));
        }
        outer.inspect(|&position| self.builder.add(code, position));
    }

    fn file(&mut self, symboliser: &Symboliser, frame: &SourceFrame) -> FileId {
        if let Some(&known) = self.files.get(frame.file) {
            return known;
        }
        let source = unified(frame.source());
        let checksum = compiled_text(symboliser, &source).map(|it| it.checksum);
        let id = self.builder.file(SourceFile {
            directory: source.directory,
            file: source.file,
            checksum,
        });
        self.files.insert(frame.file.into(), id);
        id
    }

    fn function(
        &mut self,
        symboliser: &Symboliser,
        frame: &SourceFrame,
        code: CodeAddress,
    ) -> InlinedId {
        let origin = frame.function.map(|die| die.origin()).unwrap_or_default();
        if let Some(&known) = self.inlined.get(&origin) {
            return known;
        }
        let centre = CostCentre { code: Some(code), ..self.centre(symboliser, frame) };
        let id = self.builder.inlined(centre);
        // Without a line, the function is not known well enough to stand for its other copies.
        self.inlined.extend((frame.line > 0).then_some((origin, id)));
        id
    }

    fn centre(&mut self, symboliser: &Symboliser, frame: &SourceFrame) -> CostCentre {
        let (definition, symbol) =
            (symboliser.definition(frame), frame.symbol.as_deref().unwrap_or("?"));
        let source = match &definition.position {
            Some((file, line)) => frame.source_at(file, *line),
            None => Source { line: 0, ..frame.source() },
        };
        let mut centre = naming::centre(CentreKind::Inlined, symbol, "", 0, Some(source));
        match frame.function.filter(|_| symbol == definition.name) {
            Some(_) if frame.file.ends_with(".rs") => {
                self.name_from_source(symboliser, frame, symbol, &mut centre)
            }
            Some(die) if !frame.is_c => centre.label = symboliser.definitions.path(die).join("::"),
            _ => {}
        }
        centre.source = centre.source.map(unified);
        centre.is_async = definition.name.starts_with("{async");
        centre.is_wrapper =
            definition.returns_void_pointer || naming::sounds_like_allocator(&centre.label);
        centre
    }

    /// Rust's line tables give only a bare name, which for a closure says nothing.
    fn name_from_source(
        &mut self,
        symboliser: &Symboliser,
        frame: &SourceFrame,
        name: &str,
        centre: &mut CostCentre,
    ) {
        let (source, name) = (frame.source(), name.split('<').next().unwrap_or(name));
        let is_closure = name.starts_with('{');
        let text = self
            .texts
            .entry(source.path())
            .or_insert_with(|| Some(compiled_text(symboliser, &source)?.text));
        let lines: Vec<_> = text.iter().flat_map(|text| text.lines()).collect();
        let line;
        (centre.label, line) =
            match enclosing_function(&lines, frame.line, Some(name).filter(|_| !is_closure)) {
                Some((function, line)) if is_closure => (function + "::{{closure}}", line),
                Some(found) => found,
                // Its line tells a closure from others of the same name.
                None => (name.into(), if is_closure { frame.line } else { 0 }),
            };
        centre.source = Some(Source { line, ..source });
    }
}
