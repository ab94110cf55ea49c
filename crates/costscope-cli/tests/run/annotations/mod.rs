//! Cost centres by hand.

mod allocator;
mod deferred;
mod header;
mod scopes;
