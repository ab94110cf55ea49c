//! The lines at which a C++ coroutine suspends.
//!
//! DWARF does not give them. But a coroutine stores a number in its frame just before it suspends,
//! and that instruction has the line of the `co_await`.

use crate::arch::constant_stores;
use crate::{Image, Symbol};
use costscope_model::{FileAddr, Source};

impl Image {
    /// Each value that `code` gives to the resume index, which has this offset and number of bits,
    /// with the line that does so.
    pub fn suspensions(&self, code: Symbol, (offset, bits): (u64, u64)) -> Vec<(u64, Source)> {
        let Some((debug, function)) = self.function_at(FileAddr(code.start)) else {
            return Vec::new();
        };
        let bytes = self.elf.code_from(code.start);
        let bytes = bytes.get(..code.len as usize).unwrap_or(bytes);
        let mut stores = constant_stores(bytes, code.start, (offset, bits.div_ceil(8) as usize));
        // What is inlined may set up the frame of another coroutine.
        stores.retain(|&(address, _)| debug.functions_at(function, address).len() == 1);
        let lines = debug.lines_at(function, &Vec::from_iter(stores.iter().map(|it| it.0)));
        let values = stores.iter().map(|it| it.1 & ((1 << bits.min(32)) - 1));
        values.zip(lines).filter_map(|(value, line)| Some((value, line?))).collect()
    }
}
