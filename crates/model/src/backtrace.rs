//! Where the threads of an inspected process were.

use crate::lens::is_standard_library;
use crate::{Source, ThreadId, is_of_toolchain, naming, package_of};

#[derive(Clone, Debug, PartialEq)]
pub struct Backtrace {
    pub thread: ThreadId,
    /// What the thread was doing, such as `in futex` or `running`.
    pub state: String,
    /// The frames, innermost first.
    pub frames: Vec<StackFrame>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct StackFrame {
    pub function: String,
    /// The name of the executable or library.
    pub file: String,
    pub source: Option<Source>,
    /// Whether the function is inlined into the next frame's.
    pub is_inlined: bool,
    /// Whether the frame was found by scanning the stack, where code has no unwind tables.
    pub is_guess: bool,
}

impl StackFrame {
    /// Whether the function is neither a standard library's nor, by its source file, a package's.
    pub fn is_own(&self) -> bool {
        let path = self.source.as_ref().map(|it| it.path().to_string_lossy().into_owned());
        !is_standard_library(&self.file)
            && !naming::is_library_code(&self.function)
            && !self.function.starts_with(['[', '_'])
            && path.is_none_or(|it| !is_of_toolchain(&it) && package_of(&it).is_none())
    }
}
