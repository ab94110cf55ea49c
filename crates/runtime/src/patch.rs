//! Carrying out a plan: placing its stubs near the module, and editing the module's code.

#![allow(unsafe_code)]

use crate::arch;
use crate::arena::{Arena, Block};
use crate::glibc::Loaded;
use crate::sys::{self, EXECUTE, READ, WRITE};
use core::ops::Range;
use costscope_wire::plan::{Array, COUNTER_LEN, Edit, Function, Header, KEY_STEP, NONE};
use costscope_wire::{IN_STUBS, PAGE, Plain};

#[derive(Clone, Copy)]
pub struct Plan {
    block: Block,
    header: Header,
}

/// A module with its plan. `stubs` is 0 if its code is unchanged.
#[derive(Clone, Copy)]
pub struct Patched {
    plan: Plan,
    base: usize,
    stubs: usize,
}

impl Plan {
    pub fn map(arena: Arena, offset: u64) -> Option<Self> {
        let first_page = arena.map(offset, PAGE)?;
        let header: Header = *first_page.head()?;
        // SAFETY: the header has been copied.
        unsafe { first_page.unmap() };
        let block = arena.map(offset, header.len as usize)?;
        // SAFETY: a plan is only read. Other processes use it too, so a stray write must not reach it.
        unsafe { sys::protect(block.address, block.len, READ) };
        Some(Self { block, header })
    }

    fn array<T: Plain>(&self, array: Array) -> &'static [T] {
        self.block.slice(array.offset as usize, array.len as usize).unwrap_or_default()
    }

    fn edits(&self) -> &'static [Edit] {
        self.array(self.header.edits)
    }

    fn stubs_len(&self) -> usize {
        (self.header.stubs.len as usize).next_multiple_of(PAGE)
    }

    fn module_len(&self) -> usize {
        (self.header.high - self.header.low) as usize
    }

    /// Patches the module, wholly or not at all, and says whether it did. None of the module's code
    /// may be running on another thread.
    pub fn apply(self, module: &Loaded) -> (Patched, bool) {
        let unpatched = Patched {
            plan: self,
            base: module.bias.wrapping_add(self.header.low as usize),
            stubs: 0,
        };
        if self.header.needs_signal_stack != 0 {
            crate::ticks::use_signal_stacks();
        }
        let same_file = module.bias.wrapping_add(self.header.dynamic as usize) == module.dynamic;
        for &socket in self.array::<u32>(self.header.sockets).iter().filter(|_| same_file) {
            // SAFETY: the plan has the offsets of sockets in the module's writable data.
            unsafe { crate::annotations::plug_in(unpatched.base + socket as usize) };
        }
        if self.edits().is_empty() {
            return (unpatched, true);
        }
        match same_file.then(|| unpatched.install()).flatten() {
            Some(stubs) => (Patched { stubs, ..unpatched }, true),
            None => (unpatched, false),
        }
    }
}

/// Maps `len` bytes from which all of `module` can be reached with a 32-bit displacement.
fn map_near(module: Range<usize>, len: usize) -> Option<usize> {
    const REACH: usize = 0x7ff0_0000;
    const STEP: usize = 8 << 20;
    let lowest = module.end.saturating_sub(REACH).max(16 * PAGE);
    let highest = (module.start + REACH).saturating_sub(len) / PAGE * PAGE;
    // First just below the module. Above an executable lies its heap, so there try far away first.
    let below = module.start.saturating_sub(len) / PAGE * PAGE;
    let downwards =
        |from: usize| (0..REACH / STEP).map_while(move |step| from.checked_sub(step * STEP));
    let places = downwards(below).chain(downwards(highest)).filter(|&place| place >= lowest);
    places.clone().take(1).chain([0]).chain(places).find_map(|place| {
        let mapped = sys::map_private_at(place, len)?;
        if (lowest..=highest).contains(&mapped) {
            return Some(mapped);
        }
        // SAFETY: the range was mapped just now, and nothing refers to it.
        unsafe { sys::unmap(mapped, len) };
        None
    })
}

/// Runs `change` if all of these ranges of code can be made writable. They stay executable meanwhile,
/// as they may be in use.
fn while_writable(code: impl Iterator<Item = Range<usize>> + Clone, change: impl FnOnce()) -> bool {
    let protect = |code: Range<usize>, access| {
        // SAFETY: the pages hold code, which needs no more than to be read and executed.
        unsafe { sys::protect(code.start / PAGE * PAGE, code.start % PAGE + code.len(), access) }
    };
    let writable = code.clone().all(|code| protect(code, READ | WRITE | EXECUTE));
    if writable {
        change();
    }
    for code in code {
        protect(code, READ | EXECUTE);
    }
    writable
}

impl Patched {
    fn install(&self) -> Option<usize> {
        let plan = &self.plan;
        // A debugger's breakpoint, say, would be lost if it were overwritten.
        let unchanged = |edit: &Edit| {
            // SAFETY: the edit lies in the module's code, which is mapped.
            let code = unsafe {
                core::slice::from_raw_parts(
                    (self.base + edit.at as usize) as *const u8,
                    edit.len as usize,
                )
            };
            code.iter().zip(edit.old).all(|(found, expected)| *found == expected)
        };
        if !plan.edits().iter().all(unchanged) {
            return None;
        }
        let stubs = map_near(self.span(), plan.stubs_len())?;
        let spans = plan.array::<[u32; 2]>(plan.header.spans).iter();
        let spans = spans.map(|&[start, end]| self.base + start as usize..self.base + end as usize);
        let installed = self.write_stubs(stubs)
            && while_writable(spans.clone(), || {
                for span in spans.filter(|span| plan.edits().len() > span.len() / PAGE) {
                    // SAFETY: changes no contents. One call is much cheaper than a fault per page.
                    unsafe {
                        sys::advise(
                            span.start / PAGE * PAGE,
                            span.len(),
                            sys::Advice::PopulateForWriting,
                        )
                    };
                }
                plan.edits().iter().for_each(|edit| self.write_edit(edit, stubs));
            });
        if !installed {
            // SAFETY: no code leads to the stubs.
            unsafe { sys::unmap(stubs, plan.stubs_len()) };
        }
        installed.then_some(stubs)
    }

    fn write_stubs(&self, address: usize) -> bool {
        let planned: &[u8] = self.plan.array(self.plan.header.stubs);
        // SAFETY: the mapping is fresh, and at least as long as the stubs.
        let code = unsafe { core::slice::from_raw_parts_mut(address as *mut u8, planned.len()) };
        code.copy_from_slice(planned);
        arch::write_head(code);
        let header = &self.plan.header;
        let functions: &[Function] =
            if header.inline != 0 { self.plan.array(header.functions) } else { &[] };
        for (function, key) in functions.iter().zip((header.first_key..).step_by(KEY_STEP as usize))
        {
            if function.counters[0] != 0 {
                arch::write_inline(code, function, key);
            }
        }
        for &at in self.plan.array::<u32>(self.plan.header.fixups) {
            arch::add_to_displacement(code, at as usize, self.base.wrapping_sub(address) as i32);
        }
        // SAFETY: the stubs are written, and need no more write access.
        unsafe { sys::protect(address, self.plan.stubs_len(), READ | EXECUTE) }
    }

    fn write_edit(&self, edit: &Edit, stubs: usize) {
        let (at, len, mut code) = (self.base + edit.at as usize, edit.len as usize, edit.new);
        if edit.stub != NONE {
            arch::add_to_displacement(
                &mut code,
                len - 4,
                (stubs + edit.stub as usize).wrapping_sub(at + len) as i32,
            );
        }
        for (index, &byte) in code.iter().take(len).enumerate() {
            // SAFETY: the code is writable for now, and holds what the plan expects.
            unsafe { ((at + index) as *mut u8).write_volatile(byte) };
        }
    }

    pub fn file(self) -> u32 {
        self.plan.header.file
    }

    fn function(&self, key: u32) -> Option<&'static Function> {
        let index = key.checked_sub(self.plan.header.first_key)? / KEY_STEP;
        (index < self.plan.header.functions.len)
            .then(|| self.plan.array(self.plan.header.functions).get(index as usize))?
    }

    /// The address and length of a function, if it is one of this module's.
    pub fn bounds(&self, key: u32) -> Option<(usize, u32)> {
        self.function(key).map(|function| (self.base + function.start as usize, function.len))
    }

    pub fn has_stubs(&self) -> bool {
        self.stubs != 0
    }

    pub fn span(&self) -> Range<usize> {
        self.base..self.base + self.plan.module_len()
    }

    /// The offset of `address`, if it is in this module. Call this before reading the plan, since
    /// another thread may be unloading any module that the address is not in.
    fn offset_of(&self, address: usize) -> Option<u32> {
        let offset = address.wrapping_sub(self.base);
        u32::try_from(offset).ok().filter(|_| offset < self.plan.module_len())
    }

    /// The function that `address` lies in, with its key.
    pub fn function_at(&self, address: usize) -> Option<(u32, &'static Function)> {
        let offset = self.offset_of(address)?;
        let functions: &[Function] = self.plan.array(self.plan.header.functions);
        let index =
            functions.partition_point(|function| function.start <= offset).checked_sub(1)?;
        let function = functions.get(index).filter(|it| offset - it.start < it.len)?;
        Some((self.plan.header.first_key + index as u32 * KEY_STEP, function))
    }

    pub fn lists(&self, address: usize) -> bool {
        let listed = || self.plan.array::<u32>(self.plan.header.listed);
        self.offset_of(address).is_some_and(|offset| listed().binary_search(&offset).is_ok())
    }

    pub fn locate(&self, address: usize) -> Option<(u32, u64)> {
        let header = &self.plan.header;
        let (in_module, in_stubs) =
            (address.wrapping_sub(self.base), address.wrapping_sub(self.stubs));
        if in_module < self.plan.module_len() {
            Some((header.file, header.low + in_module as u64))
        } else {
            (self.stubs != 0 && in_stubs < self.plan.stubs_len())
                .then_some((header.file | IN_STUBS, in_stubs as u64))
        }
    }

    /// Makes a function's stubs skip their counting and, where that is safe, takes the detour out.
    pub fn stop_counting(&self, key: u32) {
        let Some(function) = self.function(key).filter(|_| self.stubs != 0) else { return };
        let replace = |address: usize, code: &[u8]| {
            // SAFETY: old and new code each start with an instruction boundary, and the old code is
            // one instruction over all that is replaced, so no thread is in the middle of it.
            while_writable(core::iter::once(address..address + code.len()), || unsafe {
                arch::replace_live_code(address, code)
            });
        };
        for &counter in function.counters.iter().filter(|&&counter| counter != 0) {
            replace(self.stubs + counter as usize, &arch::skip(COUNTER_LEN));
        }
        if let Some(edit) = self.plan.edits().get(function.undoable_edit as usize) {
            replace(
                self.base + edit.at as usize,
                edit.old.get(..edit.len as usize).unwrap_or_default(),
            );
        }
    }

    /// Unmaps the stubs and the plan of a module that has been unloaded.
    pub fn release(self) {
        // SAFETY: the module's code is gone. Only that code leads to the stubs, and the plan is
        // read only for the module's addresses and keys.
        unsafe {
            if self.stubs != 0 {
                sys::unmap(self.stubs, self.plan.stubs_len());
            }
            self.plan.block.unmap();
        }
    }
}
