//! The locks of Rust's standard library and of parking_lot, which call no function unless they are contended.

use crate::arch::{self, Tap, Transfer};
use crate::hooks::{Interest, matching};
use crate::{Elf, Functions, Hooks};
use costscope_model::naming;
use costscope_wire::Watched::{self, *};
use rustc_hash::FxHashMap;

/// What a function does to a lock, and whether it is the slow path of an atomic instruction.
fn classify(symbol: &str) -> Option<(Watched, bool)> {
    if symbol == "syscall" {
        // The standard library inlines the wake of a waiter. To release what is no lock does no harm.
        return Some((RustUnlock, true));
    } else if !["Mutex", "RwLock"].iter().any(|it| symbol.contains(it)) {
        return None;
    }
    let label = naming::label(symbol);
    let (path, name) = label.trim_start_matches('<').rsplit_once("::")?;
    let is_std = path.starts_with("std::sys::") && path.contains("::futex");
    let is_parking = path.starts_with("parking_lot::raw_");
    let is_lock = ["::Mutex", "::RwLock"].iter().any(|it| path.trim_end_matches('>').ends_with(it))
        && !path.contains("nonpoison");
    Some(match name {
        "lock" | "write" if path.starts_with("std::sync::") && is_lock => (RustGuard, false),
        _ if !is_std && !is_parking => return None,
        "lock_contended" | "write_contended" => (RustLock, true),
        "read_contended" => (RustLockShared, true),
        "lock_slow" | "lock_exclusive_slow" => (ParkingLock, true),
        "lock_shared_slow" => (ParkingLockShared, true),
        "wake"
        | "wake_writer_or_readers"
        | "unlock_slow"
        | "unlock_exclusive_slow"
        | "unlock_shared_slow" => (RustUnlock, true),
        // Without optimisation, these are not inlined, and their atomics lie in yet other functions.
        "lock" | "write" | "lock_exclusive" => (RustLock, false),
        "read" | "lock_shared" => (RustLockShared, false),
        "unlock" | "read_unlock" | "write_unlock" | "unlock_shared" | "unlock_exclusive" => {
            (RustUnlock, false)
        }
        _ => return None,
    })
}

impl Hooks {
    pub fn watch_rust_locks(&mut self, elf: &Elf, functions: &Functions) {
        self.by_function.extend(matching(functions, &|symbol| {
            classify(symbol).filter(|&it| it != (RustUnlock, true)).map(|it| Interest::Watch(it.0))
        }));
        // By the address of the function or, if it is imported, of its GOT entry.
        let imports = Vec::from_iter(elf.imports());
        let defined =
            functions.all.iter().flat_map(|it| it.symbols.iter().map(|name| (it.start, &**name)));
        let named = defined.chain(imports.iter().copied());
        let slow_paths: FxHashMap<_, _> = named
            .filter_map(|(address, symbol)| Some((address, classify(symbol).filter(|it| it.1)?.0)))
            .collect();
        if slow_paths.values().all(|&it| it == RustUnlock) {
            return;
        }
        let slots = elf.local_got_entries();
        let slow_path = |to: &Transfer| {
            let address = to.target.or(to.slot)?;
            slow_paths.get(slots.get(&address).unwrap_or(&address)).copied()
        };
        for (index, function) in functions.all.iter().enumerate() {
            let is_slow = slow_paths.contains_key(&function.start);
            let code = function.start..if is_slow { function.start } else { function.end() };
            for atomic in arch::atomics_before(elf, code, slow_path) {
                let tap = match atomic.slow_path {
                    RustUnlock => Tap::Unlocking,
                    _ if !atomic.compares => continue,
                    RustLock | ParkingLock => Tap::Locked,
                    _ => Tap::LockedShared,
                };
                self.by_function.remove(&index);
                self.lockers.entry(index).or_default().push((atomic.address, tap));
            }
        }
    }
}
