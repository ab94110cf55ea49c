//! The source line of each call site and sampled address, and the functions that are inlined there.

use crate::{CodeAddress, CostCentre, FileAddr, FileId, InlinedId, PositionId, Source};
use rustc_hash::FxHashMap;

/// Rows are only ever added, so this also serves as an [`Update`](crate::Update)'s part.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lines {
    pub files: Vec<SourceFile>,
    pub inlined: Vec<CostCentre>,
    pub positions: Vec<Position>,
    /// The innermost position of each address. A call site goes by its [`CodeAddress::of_call`].
    pub addresses: Vec<(CodeAddress, PositionId)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SourceFile {
    /// Where the compiler ran. `file` may be relative to it.
    pub directory: String,
    pub file: String,
    /// The CRC-32 of the text, if it was at hand and no newer than its binary.
    pub checksum: Option<u32>,
}

/// A line in one copy of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    pub file: FileId,
    /// 0 for code that belongs to no one line.
    pub line: u32,
    /// If the copy is inlined: its function, and where that was called.
    pub inlined: Option<(InlinedId, PositionId)>,
}

impl CodeAddress {
    /// An address inside the call that returns to this one.
    pub fn of_call(self) -> Self {
        Self { address: FileAddr(self.address.0.saturating_sub(1)), ..self }
    }
}

impl Lines {
    pub fn is_empty(&self) -> bool {
        self.addresses.is_empty()
    }

    pub fn by_address(&self) -> FxHashMap<CodeAddress, PositionId> {
        self.addresses.iter().copied().collect()
    }

    /// A position and those that it is inlined at, innermost first.
    pub fn outwards(&self, position: PositionId) -> impl Iterator<Item = Position> {
        /// No compiler inlines deeper, but a damaged file could say so at every call site.
        const MAX_DEPTH: usize = 1024;
        let outer = |it: &Position| Some(self.positions[it.inlined?.1.index()]);
        std::iter::successors(Some(self.positions[position.index()]), outer).take(MAX_DEPTH)
    }

    pub fn source(&self, Position { file, line, .. }: Position) -> Source {
        let SourceFile { directory, file, .. } = self.files[file.index()].clone();
        Source { directory, file, line }
    }

    pub fn append(&mut self, more: Self) {
        self.files.extend(more.files);
        self.inlined.extend(more.inlined);
        self.positions.extend(more.positions);
        self.addresses.extend(more.addresses);
    }

    /// Whether all that `new` refers to will be there.
    pub(crate) fn accepts(&self, new: &Self, has: impl Fn(Option<CodeAddress>) -> bool) -> bool {
        let is_whole = |(position, own): (&Position, usize)| {
            position.file.index() < self.files.len() + new.files.len()
                && position.inlined.is_none_or(|(function, outer)| {
                    function.index() < self.inlined.len() + new.inlined.len() && outer.index() < own
                })
        };
        let positions = self.positions.len() + new.positions.len();
        new.positions.iter().zip(self.positions.len()..).all(is_whole)
            && new.inlined.iter().all(|function| has(function.code))
            && new.addresses.iter().all(|&(code, at)| has(Some(code)) && at.index() < positions)
    }
}

/// Makes the new rows of [`Lines`], each distinct one once.
#[derive(Default)]
pub struct LineBuilder {
    /// How many files, inlined functions and positions were there before.
    earlier: [usize; 3],
    files: FxHashMap<(String, String, Option<u32>), FileId>,
    inlined: FxHashMap<(String, Option<Source>), InlinedId>,
    positions: FxHashMap<Position, PositionId>,
    pending: Lines,
}

impl LineBuilder {
    pub fn after(lines: &Lines) -> Self {
        let earlier = [lines.files.len(), lines.inlined.len(), lines.positions.len()];
        Self { earlier, ..Self::default() }
    }

    pub fn file(&mut self, file: SourceFile) -> FileId {
        let next = FileId((self.earlier[0] + self.files.len()) as u32);
        let key = (file.directory.clone(), file.file.clone(), file.checksum);
        let id = *self.files.entry(key).or_insert(next);
        self.pending.files.extend((id == next).then_some(file));
        id
    }

    pub fn inlined(&mut self, function: CostCentre) -> InlinedId {
        let next = InlinedId((self.earlier[1] + self.inlined.len()) as u32);
        let key = (function.label.clone(), function.source.clone());
        let id = *self.inlined.entry(key).or_insert(next);
        self.pending.inlined.extend((id == next).then_some(function));
        id
    }

    pub fn position(&mut self, position: Position) -> PositionId {
        let next = PositionId((self.earlier[2] + self.positions.len()) as u32);
        let id = *self.positions.entry(position).or_insert(next);
        self.pending.positions.extend((id == next).then_some(position));
        id
    }

    pub fn add(&mut self, code: CodeAddress, position: PositionId) {
        self.pending.addresses.push((code, position));
    }

    /// The rows that are new since the last time.
    pub fn take(&mut self) -> Lines {
        std::mem::take(&mut self.pending)
    }
}
