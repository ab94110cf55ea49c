//! Serde for the types of a plan that `wire` declares. That crate may have no dependency.

use costscope_wire::plan::{self, Array, MAX_EDIT};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(remote = "plan::Header")]
pub struct Header {
    low: u64,
    high: u64,
    dynamic: u64,
    first_key: u32,
    first_place: u32,
    site_room: u32,
    needs_signal_stack: u32,
    #[serde(skip)]
    len: u64,
    #[serde(skip)]
    file: u32,
    #[serde(skip)]
    functions: Array,
    #[serde(skip)]
    edits: Array,
    #[serde(skip)]
    spans: Array,
    #[serde(skip)]
    stubs: Array,
    #[serde(skip)]
    fixups: Array,
    #[serde(skip)]
    counterparts: Array,
    #[serde(skip)]
    listed: Array,
    #[serde(skip)]
    sockets: Array,
}

/// Declares a module that stores a list of one of `wire`'s types, with these fields.
macro_rules! list {
    ($module:ident of $name:ident { $($field:ident: $kind:ty),* }) => {
        pub mod $module {
            use super::*;

            pub fn serialize<S: serde::Serializer>(rows: &[plan::$name], to: S) -> Result<S::Ok, S::Error> {
                to.collect_seq(rows.iter().map(|row| ($(row.$field,)*)))
            }

            pub fn deserialize<'a, D: serde::Deserializer<'a>>(from: D) -> Result<Vec<plan::$name>, D::Error> {
                let rows = Vec::<($($kind,)*)>::deserialize(from)?;
                Ok(rows.into_iter().map(|($($field,)*)| plan::$name { $($field,)* }).collect())
            }
        }
    };
}

list!(functions of Function { start: u32, len: u32, whole: u32, counter: u32, movable_len: u32, undoable_edit: u32 });
list!(edits of Edit { at: u32, stub: u32, len: u32, old: [u8; MAX_EDIT], new: [u8; MAX_EDIT] });
list!(counterparts of Counterpart { stub: u32, original: u32, lead: u16, pushed: u16 });
