//! Addresses in a file and in a process, which differ by a module's load bias.

/// An address as the file has it, before loading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileAddr(pub u64);

/// An address in a running process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessAddr(pub u64);

/// What the loader added to each address of a module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bias(pub u64);

impl FileAddr {
    pub fn loaded(self, bias: Bias) -> ProcessAddr {
        ProcessAddr(self.0.wrapping_add(bias.0))
    }
}

impl ProcessAddr {
    pub fn in_file(self, bias: Bias) -> FileAddr {
        FileAddr(self.0.wrapping_sub(bias.0))
    }

    /// An address inside the call that returns to this one, and so on the line of that call.
    pub fn inside_call(self) -> Self {
        Self(self.0.wrapping_sub(1))
    }
}
