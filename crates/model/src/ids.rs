//! Positions in a profile's tables.

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids!(
    BinaryId,
    CentreId,
    CallId,
    CallSiteId,
    ProcessId,
    ThreadId,
    TypeId,
    RetainerId,
    SetId,
    PathId,
    PointId,
    TraceSiteId
);
ids!(FileId, InlinedId, PositionId);
ids!(TaskId, TaskSiteId, LockId, EventId);

impl TaskId {
    pub const MAIN: Self = Self(0);
}

impl TaskSiteId {
    pub const MAIN: Self = Self(0);
}

impl CentreId {
    pub const MAIN: Self = Self(0);
}

impl CallSiteId {
    pub const UNKNOWN: Self = Self(0);
}

impl CallId {
    /// The empty stack that every thread starts with.
    pub const ROOT: Self = Self(0);
}
