//! Serde for the types of a plan that `wire` declares. That crate may have no dependency.

use costscope_wire::plan::{self, Array};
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
    own_hooks: [u32; 2],
    hook_imports: [[u32; 3]; 2],
    team_size_getter: u32,
    stack_len_getter: u32,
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

/// Stores a list as its bytes, which is many times quicker to read back than item by item.
pub mod list {
    use costscope_wire::{Plain, bytes_of, items_in};
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<T: Plain + Copy, S: Serializer>(
        items: &[T],
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(bytes_of(items))
    }

    pub fn deserialize<'a, T: Plain + Copy, D: Deserializer<'a>>(
        from: D,
    ) -> Result<Vec<T>, D::Error> {
        Ok(items_in(<&[u8]>::deserialize(from)?).collect())
    }
}
