//! The memory that the runtime, inside the program, shares with the recorder, outside it.
//!
//! A recording has one *arena*: a sparse memory file that starts with a [`Session`]. Either side
//! takes page-aligned blocks from it, and refers to them by offset. Offsets are never reused.
//! Both sides are built together, so nothing here is versioned.

#![no_std]

/// Makes an enum whose values can be told from their numbers.
macro_rules! numbered {
    ($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $value:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($(#[$note])* $value,)* }

        impl $name {
            pub const ALL: [Self; [$(Self::$value,)*].len()] = [$(Self::$value,)*];

            pub fn from_number(number: u32) -> Option<Self> {
                Self::ALL.get(number as usize).copied()
            }
        }
    };
}

mod annotations;
mod attach;
mod counts;
mod heap;
mod lifetimes;
mod mappings;
mod plain;
pub mod plan;
mod seccomp;
mod session;
pub mod table;
mod tasks;
mod trace;
mod waits;

pub use annotations::*;
pub use attach::*;
pub use counts::*;
pub use heap::*;
pub use lifetimes::*;
pub use mappings::*;
pub use plain::{Plain, Text, bytes_of, items_in};
pub use seccomp::*;
pub use session::*;
pub use tasks::*;
pub use trace::*;
pub use waits::*;

/// The unit in which blocks are taken from the arena.
pub const PAGE: usize = 4096;
