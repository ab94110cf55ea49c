//! Cost centres, and the files that their code came from.

use crate::{BinaryId, CentreId, FileAddr};
use std::fmt;
use std::path::{Path, PathBuf};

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
    /// Whether some or all of the costs are those of inlined copies, which have no entries.
    pub is_inlined: bool,
    /// Whether this is the body of an `async` function or block.
    pub is_async: bool,
    /// Whether the function returns a block that it got from an allocator. Of an inlined function,
    /// whether its type or name suggests that.
    pub is_wrapper: bool,
    /// The generic arguments that the label lacks, with their brackets.
    pub arguments: Option<String>,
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
    /// A function's copies inside others.
    Inlined,
    /// One line of this function, in a profile seen [by line](crate::Lens::lines).
    Line(CentreId),
    /// What own code went into, in a profile seen [as own code](crate::Lens::own).
    Library,
}

impl CostCentre {
    /// Only a Rust function has the module that its label names.
    pub fn is_rust(&self) -> bool {
        crate::naming::rust::module(&self.label) == Some(&self.module)
    }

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
            is_inlined: kind == CentreKind::Inlined,
            is_async: false,
            is_wrapper: false,
            arguments: None,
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
            (None, _) => "<no location info>".into(),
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

impl Source {
    pub fn path(&self) -> PathBuf {
        Path::new(&self.directory).join(&self.file)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.line {
            0 => out.write_str(&self.file),
            line => write!(out, "{}:{line}", self.file),
        }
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
    /// The crates from a registry or from git that the file's messages mention.
    pub packages: Vec<String>,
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
