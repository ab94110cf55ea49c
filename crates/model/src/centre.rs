//! Cost centres, and the files that their code came from.

use crate::{BinaryId, FileAddr};
use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub struct CostCentre {
    pub kind: CentreKind,
    pub label: String,
    pub module: String,
    pub source: Option<Source>,
    /// GHC's own text for the position, such as `F.hs:(8,1)-(9,59)` or `<entire-module>`.
    pub span: Option<String>,
    pub code: Option<CodeAddress>,
    /// The labels of other functions that share this one's code, and so its counts.
    pub folded: Vec<String>,
    /// Whether `--light` stopped counting the function, which makes its entries and bytes lower bounds.
    pub throttled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CentreKind {
    /// `MAIN`, or another centre that stands for no code.
    BuiltIn,
    /// A function or a scope whose entries are counted.
    Function,
    /// Code that only ticks have found.
    Leaf,
    /// The profiler's own code.
    Overhead,
}

impl CostCentre {
    pub fn new(kind: CentreKind, label: impl Into<String>, module: impl Into<String>) -> Self {
        let (label, module) = (label.into(), module.into());
        Self {
            kind,
            label,
            module,
            source: None,
            span: None,
            code: None,
            folded: Vec::new(),
            throttled: false,
        }
    }

    /// Whether this is a centre that GHC's `-p` leaves out, and that `-pa` and `-pj` count.
    pub fn is_ghcs_runtime(&self) -> bool {
        self.kind == CentreKind::BuiltIn
            && ["GC", "SYSTEM", "IDLE", "OVERHEAD_of", "DONT_CARE"].contains(&&*self.label)
    }

    /// The text of GHC's SRC column.
    pub fn position(&self) -> String {
        if let Some(span) = &self.span {
            return span.clone();
        }
        match (&self.source, self.kind) {
            (Some(source), _) => source.to_string(),
            (None, CentreKind::BuiltIn | CentreKind::Overhead) => "<built-in>".into(),
            (None, CentreKind::Function | CentreKind::Leaf) => "<no location info>".into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    /// Where the compiler ran. `file` may be relative to it.
    pub directory: String,
    pub file: String,
    pub line: u32,
}

impl fmt::Display for Source {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.file, self.line)
    }
}

/// An instruction of one of the profile's binaries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CodeAddress {
    pub binary: BinaryId,
    pub address: FileAddr,
}

/// An executable or shared library.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Binary {
    pub name: String,
    pub path: String,
    pub build_id: Vec<u8>,
    /// The functions that were made cost centres, whether or not they ran.
    pub patched: Vec<Symbol>,
    pub left_alone: Vec<LeftAlone>,
}

impl Binary {
    pub fn left_alone_count(&self) -> usize {
        self.left_alone.iter().map(|group| group.functions.len()).sum()
    }
}

/// Functions that could not be patched safely, for one reason.
#[derive(Clone, Debug, PartialEq)]
pub struct LeftAlone {
    pub reason: String,
    pub functions: Vec<Symbol>,
}

/// A function's symbol. Its name stays mangled until it is shown: most never are, and demangling is slow.
#[derive(Clone, Debug, PartialEq)]
pub struct Symbol {
    pub address: FileAddr,
    /// The mangled name, which is empty in a stripped file.
    pub name: String,
}
