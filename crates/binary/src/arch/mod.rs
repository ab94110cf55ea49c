//! All that depends on the processor: x86-64.

mod atomics;
mod catches;
mod donor;
mod exits;
mod flow;
mod frames;
mod mix;
mod prologue;
mod reads;
mod scan;
mod stores;
mod stubs;
mod system_calls;
mod wrappers;

pub use atomics::atomics_before;
pub use catches::{ENTRY_HOOK, open_calls, plt_slot};
pub use donor::movable_runs;
pub use exits::{Exit, Listing};
pub use flow::{Home, Homes, VARIABLE, call_before, calls_on_slots, follow_result};
pub use frames::*;
pub use mix::instruction_mix;
pub use prologue::{Prologue, Width};
pub use scan::{
    Body, Branch, BranchKind, addresses_used, first_argument_goes_to, is_entry_state, is_padding,
    scan,
};
pub use stores::constant_stores;
pub use stubs::{Destination, JUMP_LEN, Stubs, Tap, Taps, edits};
pub use system_calls::{SYSCALL, has_system_call, only_wakes, system_call_sites};
pub use wrappers::{Arguments, Leeway, Transfer, wrapped_sizes};
