//! What code inside a process can tell of a thread, and `ptrace` cannot.

pub trait ThreadHints: Sync {
    fn tid(&self) -> u32;
    fn thread_pointer(&self) -> u64;
    /// Whether the thread is inside `realloc`, when what the block holds would seem to have leaked.
    fn is_resizing(&self) -> bool;
    fn patient_sockets(&self) -> PatientSockets;
    fn latest_timed_wait(&self) -> TimedWait;
    /// Where the program's registers are, if code with this stack pointer is a profiler's own.
    fn saved_registers(&self, sp: u64) -> Option<SavedRegisters>;
}

/// Words in memory, one for each register, which the vector registers follow. The stack pointer is
/// 0 if nothing is saved, and otherwise leads to where the program goes on.
pub struct SavedRegisters {
    pub address: u64,
    /// The DWARF number of each word's register.
    pub numbers: &'static [usize],
}

/// A call of `epoll_wait`, `select` or `ppoll` with a timeout.
pub struct TimedWait {
    /// When the call is to end, by `CLOCK_MONOTONIC`.
    pub end_ns: u64,
    /// The address of the call's return address.
    pub slot: u64,
    pub return_address: u64,
}

/// The sockets that are known to have no timeout for reading, and to wait for one byte only.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum PatientSockets {
    None,
    Listening,
    All,
}
