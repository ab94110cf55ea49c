//! From an address to its function and source line, for the recorder and for every report.

use crate::DebugFile;
use crate::dwarf::{self, Bytes, SplitUnits};
use addr2line::{Context, LookupContinuation, LookupResult};
use costscope_model::{FileAddr, Source};
use gimli::{AttributeValue, UnitOffset, UnitRef};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A function as the source has it, which may be inlined, and a line in it.
#[derive(Debug, PartialEq)]
pub struct SourceFrame {
    /// The function's symbol, as DWARF has it.
    pub symbol: Option<String>,
    pub source: Source,
}

/// Looks addresses up in one file's DWARF.
pub struct Symboliser {
    context: Context<Bytes>,
    split: SplitUnits,
}

impl Symboliser {
    /// Reads the DWARF in `holder`, which is the file at `path` or its separate debug file.
    pub fn open(holder: DebugFile, path: &Path, directories: &[PathBuf]) -> Option<Self> {
        let (dwarf, split) = dwarf::open(holder, path, directories, false)?;
        Some(Self { context: Context::from_dwarf(dwarf).ok()?, split })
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

    /// The definition of the function that starts at `address`.
    pub fn function(&self, FileAddr(address): FileAddr) -> Option<SourceFrame> {
        let unit = self.finish(self.context.find_dwarf_and_unit(address))?;
        let mut frames = self.finish(self.context.find_frames(address)).ok()?;
        // The first instruction may belong to an inlined callee. The function itself comes last.
        let outermost = std::iter::from_fn(|| frames.next().ok()?).last()?;
        let (file, line) =
            outermost.dw_die_offset.and_then(|entry| declaration(unit, entry)).or_else(|| {
                let location = outermost.location.as_ref()?;
                Some((location.file?.into(), location.line?))
            })?;
        let symbol =
            outermost.function.map(|function| function.name.to_string_lossy().into_owned());
        Some(SourceFrame::new(unit, symbol, &file, line))
    }

    /// The line at `address`, and then that of each call which it is inlined at.
    pub fn frames(&self, FileAddr(address): FileAddr) -> Vec<SourceFrame> {
        let unit = self.finish(self.context.find_dwarf_and_unit(address));
        let frames = self.finish(self.context.find_frames(address)).ok();
        let Some((unit, mut frames)) = unit.zip(frames) else { return Vec::new() };
        let lines = std::iter::from_fn(|| frames.next().ok()?).filter_map(|frame| {
            let symbol =
                frame.function.map(|function| function.name.to_string_lossy().into_owned());
            let location = frame.location?;
            Some(SourceFrame::new(
                unit,
                symbol,
                Path::new(location.file?),
                location.line.unwrap_or(0),
            ))
        });
        lines.collect()
    }
}

impl SourceFrame {
    fn new(unit: UnitRef<Bytes>, symbol: Option<String>, file: &Path, line: u32) -> Self {
        let directory =
            unit.comp_dir.map(|path| path.to_string_lossy().into_owned()).unwrap_or_default();
        let file: PathBuf = file.strip_prefix(&directory).unwrap_or(file).components().collect();
        let file = file.to_string_lossy().into_owned();
        Self { symbol, source: Source { directory, file, line } }
    }
}

/// A definition's file and line. DWARF leaves either out if the function's declaration has the same.
fn declaration(unit: UnitRef<Bytes>, definition: UnitOffset) -> Option<(PathBuf, u32)> {
    const MAX_CHAIN_LEN: usize = 8;
    let chain = std::iter::successors(unit.entry(definition).ok(), |entry| {
        match entry
            .attr_value(gimli::DW_AT_abstract_origin)
            .or_else(|| entry.attr_value(gimli::DW_AT_specification))?
        {
            AttributeValue::UnitRef(offset) => unit.entry(offset).ok(),
            _ => None,
        }
    });
    let entries: Vec<_> = chain.take(MAX_CHAIN_LEN).collect();
    let attribute = |name| entries.iter().find_map(|entry| entry.attr_value(name));
    let line = attribute(gimli::DW_AT_decl_line)?.udata_value()?;
    let AttributeValue::FileIndex(index) = attribute(gimli::DW_AT_decl_file)? else { return None };
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let text =
        |value| unit.attr_string(value).ok().map(|text| PathBuf::from(&*text.to_string_lossy()));
    let directory = file.directory(header).and_then(text).unwrap_or_default();
    Some((directory.join(text(file.path_name())?), line.try_into().ok()?))
}
