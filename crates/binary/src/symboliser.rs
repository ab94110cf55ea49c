//! From an address to its function and source line, for the recorder and for every report.

use crate::definition::{Definition, Definitions, Die};
use crate::dwarf::{self, Bytes, SplitUnits};
use crate::{DebugFile, Function};
use addr2line::{Context, LookupContinuation, LookupResult};
use costscope_model::{CentreKind, CostCentre, FileAddr, Source, naming};
use gimli::{UnitRef, constants as dw};
use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

/// A copy of a function, which may be inlined, and a line in it.
pub struct SourceFrame<'a> {
    /// The function's symbol or, failing that, its name.
    pub symbol: Option<Cow<'static, str>>,
    pub file: &'a str,
    pub line: u32,
    unit: UnitRef<'a, Bytes>,
    pub(crate) function: Option<Die<'a>>,
    pub(crate) is_c: bool,
}

/// Looks addresses up in one file's DWARF.
pub struct Symboliser {
    context: Context<Bytes>,
    split: SplitUnits,
    pub(crate) definitions: Definitions,
    /// When the DWARF was written. A source file that is newer may no longer fit it.
    pub(crate) built: Option<SystemTime>,
}

impl Symboliser {
    /// Reads the DWARF in `holder`, which is the file at `path` or its separate debug file.
    pub fn open(holder: DebugFile, path: &Path, directories: &[PathBuf]) -> Option<Self> {
        let built = holder.built;
        let (dwarf, split) = dwarf::open(holder, path, directories, false)?;
        Some(Self {
            context: Context::from_dwarf(dwarf).ok()?,
            split,
            definitions: Definitions::default(),
            built,
        })
    }

    fn finish<L: LookupContinuation<Buf = Bytes>>(&self, mut lookup: LookupResult<L>) -> L::Output {
        loop {
            match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    let unit = self.split.find(load.dwo_id, &load.parent, load.path, load.comp_dir);
                    lookup = continuation.resume(unit.map(Arc::new));
                }
            }
        }
    }

    /// The line at `address`, and then that of each call which it is inlined at.
    pub fn frames(&self, FileAddr(address): FileAddr) -> Vec<SourceFrame<'_>> {
        let unit = self.finish(self.context.find_dwarf_and_unit(address));
        let frames = self.finish(self.context.find_frames(address)).ok();
        let Some((unit, mut frames)) = unit.zip(frames) else { return Vec::new() };
        let frames = std::iter::from_fn(|| frames.next().ok()?).map(|frame| {
            let language = frame.function.as_ref().and_then(|it| it.language);
            SourceFrame {
                symbol: frame.function.map(|it| String::from_utf8_lossy(it.name.slice())),
                file: frame.location.as_ref().and_then(|it| it.file).unwrap_or_default(),
                line: frame.location.and_then(|it| it.line).unwrap_or(0),
                unit,
                function: frame.dw_die_offset.map(|offset| Die { unit, offset }),
                is_c: matches!(
                    language,
                    Some(dw::DW_LANG_C | dw::DW_LANG_C89 | dw::DW_LANG_C99 | dw::DW_LANG_C11)
                ),
            }
        });
        frames.collect()
    }

    pub(crate) fn definition(&self, frame: &SourceFrame) -> Definition {
        frame.function.map(|die| self.definitions.of(die)).unwrap_or_default()
    }
}

impl SourceFrame<'_> {
    pub fn source(&self) -> Source {
        self.source_at(Path::new(self.file), self.line)
    }

    pub(crate) fn source_at(&self, file: &Path, line: u32) -> Source {
        let directory =
            self.unit.comp_dir.map(|it| it.to_string_lossy().into_owned()).unwrap_or_default();
        let file: PathBuf = file.strip_prefix(&directory).unwrap_or(file).components().collect();
        Source { directory, file: file.to_string_lossy().into_owned(), line }
    }
}

/// The cost centre of a function in the file called `library`.
pub fn function_centre(
    kind: CentreKind,
    function: &Function,
    library: &str,
    symboliser: Option<&Symboliser>,
) -> CostCentre {
    const MAX_FOLDED: usize = 32;
    // The first instruction may belong to an inlined callee. The function itself comes last.
    let frame = symboliser.and_then(|it| it.frames(FileAddr(function.start)).pop());
    let Definition { name, position, .. } =
        symboliser.zip(frame.as_ref()).map(|(it, frame)| it.definition(frame)).unwrap_or_default();
    let source = frame.as_ref().and_then(|frame| match position {
        Some((file, line)) => Some(frame.source_at(&file, line)),
        None => (frame.line > 0).then(|| frame.source()),
    });
    // Of several names, the one that the source position is for goes best with that position.
    let is_own = |symbol: &&str| {
        function.symbols.is_empty()
            || !function.exported && function.symbols.iter().any(|own| **own == **symbol)
    };
    let defined_as = frame.as_ref().and_then(|it| it.symbol.as_deref());
    let symbol = defined_as.filter(is_own).unwrap_or(function.symbol());
    let mut centre = naming::centre(kind, symbol, library, function.start, source);
    centre.is_async = name.starts_with("{async");
    centre.arguments = name
        .find('<')
        .map(|at| &name[at..])
        .filter(|it| it.ends_with('>') && !centre.label.ends_with('>'))
        .map(String::from);
    if kind == CentreKind::Function && function.symbols.len() > 1 {
        centre.folded =
            function.symbols.iter().take(MAX_FOLDED).map(|symbol| naming::label(symbol)).collect();
        centre.folded.retain(|label| *label != centre.label);
        centre.folded.dedup();
    }
    centre
}
