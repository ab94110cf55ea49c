//! Carrying out a plan: placing its stubs near the module, and editing the module's code.

#![allow(unsafe_code)]

use crate::arch::{self, Body};
use crate::arena::{Arena, Block};
use crate::attached;
use crate::image::Image;
use crate::loader::Loaded;
use crate::sys::{self, EXECUTE, READ, WRITE};
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Release};
use costscope_wire::plan::{
    self, Array, COUNTER_LEN, Counterpart, Edit, Header, KEY_STEP, NONE, SITE_STUB_LEN,
    TAIL_SITE_AT,
};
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
    /// Whether the module is laid out as the file that the plan was made from.
    is_planned_file: bool,
    /// How many stubs for call sites have been written.
    site_stubs: &'static AtomicUsize,
}

/// A function of a loaded module.
#[derive(Clone, Copy)]
pub struct Function {
    pub key: u32,
    pub start: usize,
    counter: usize,
    planned: &'static plan::Function,
}

impl Function {
    pub fn counter(&self) -> Option<usize> {
        Some(self.counter).filter(|&counter| counter != 0)
    }

    /// Whether each call puts a node in the function's cell.
    pub fn is_counted(&self) -> bool {
        self.counter().is_some_and(|counter| !arch::is_skipping(counter))
    }

    /// Whether `pc` is at the jump to the function's stub.
    pub fn is_patched_at(&self, pc: usize) -> bool {
        pc == self.start && self.counter != 0
    }

    /// Whether `address` lies in the function's main part.
    pub fn holds(&self, address: usize) -> bool {
        address.wrapping_sub(self.start) < self.planned.len as usize
    }

    /// Whether a call site's stub may go straight on to the function's body.
    pub fn can_be_bypassed(&self) -> bool {
        self.planned.movable_len != NONE
    }

    /// What runs after the counting. The function must have a counter.
    pub fn body(&self) -> Body {
        let counted = self.counter + usize::from(COUNTER_LEN);
        match self.planned.movable_len as usize {
            len @ 1..=plan::MAX_EDIT if self.counter != 0 => {
                // SAFETY: the plan has put that many bytes after the counter.
                let copied = unsafe { core::slice::from_raw_parts(counted as *const u8, len) };
                Body { copied, rest: self.start + len }
            }
            _ => Body { copied: &[], rest: counted },
        }
    }
}

/// Replaces one instruction of a module or its stubs, or a part of one. Call this under the code lock.
pub fn rewrite(address: usize, code: &[u8]) -> Option<()> {
    // SAFETY: the old code is one instruction over all that is replaced, so no thread is in the middle of it.
    let replace = || unsafe { arch::replace_live_code(address, code) };
    while_writable(core::iter::once(address..address + code.len()), replace).then_some(())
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

    fn planned_len(&self) -> usize {
        (self.header.stubs.len as usize).next_multiple_of(PAGE)
    }

    fn stubs_len(&self) -> usize {
        self.planned_len() + (self.header.site_room as usize).next_multiple_of(PAGE)
    }

    fn module_len(&self) -> usize {
        (self.header.high - self.header.low) as usize
    }

    /// Patches the module, wholly or not at all, and says whether it did. None of the module's code
    /// may be running on another thread.
    pub fn apply(self, module: &Loaded, site_stubs: &'static AtomicUsize) -> (Patched, bool) {
        let same_file = module.bias.wrapping_add(self.header.dynamic as usize) == module.dynamic;
        site_stubs.store(0, Release);
        let unpatched = Patched {
            plan: self,
            base: module.bias.wrapping_add(self.header.low as usize),
            stubs: 0,
            is_planned_file: same_file,
            site_stubs,
        };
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
        let len = self.plan.stubs_len();
        // A debugger's breakpoint, say, would be lost if it were overwritten.
        let stubs = self.is_as_planned().then(|| map_near(self.span(), len))??;
        let this = Self { stubs, ..*self };
        let edit_all = || self.edits().iter().for_each(|edit| this.write_edit(edit));
        let installed = self.write_stubs(stubs)
            && (attached::code::defers_edits() || self.while_editing(edit_all));
        if !installed {
            // SAFETY: no code leads to the stubs.
            unsafe { sys::unmap(stubs, len) };
        }
        installed.then_some(stubs)
    }

    pub fn edits(&self) -> &'static [Edit] {
        self.plan.edits()
    }

    /// Whether the code that is to be edited is as in the file.
    pub fn is_as_planned(&self) -> bool {
        self.edits().iter().all(|edit| {
            // SAFETY: the edit lies in the module's code, which is mapped.
            let code = unsafe {
                core::slice::from_raw_parts(
                    (self.base + edit.at as usize) as *const u8,
                    edit.len as usize,
                )
            };
            code.iter().zip(edit.old).all(|(found, expected)| *found == expected)
        })
    }

    /// Runs `change` if the code that has edits can be made writable.
    pub fn while_editing(&self, change: impl FnOnce()) -> bool {
        let spans = self.plan.array::<[u32; 2]>(self.plan.header.spans).iter();
        let spans = spans.map(|&[start, end]| self.base + start as usize..self.base + end as usize);
        while_writable(spans.clone(), || {
            for span in spans.filter(|span| self.edits().len() > span.len() / PAGE) {
                let start = span.start / PAGE * PAGE;
                // SAFETY: changes no contents. One call is much cheaper than a fault per page.
                unsafe { sys::advise(start, span.len(), sys::Advice::PopulateForWriting) };
            }
            change();
        })
    }

    fn write_stubs(&self, address: usize) -> bool {
        let planned: &[u8] = self.plan.array(self.plan.header.stubs);
        // SAFETY: the mapping is fresh, and at least as long as the stubs.
        let code = unsafe {
            sys::advise(address, self.plan.planned_len(), sys::Advice::PopulateForWriting);
            core::slice::from_raw_parts_mut(address as *mut u8, planned.len())
        };
        code.copy_from_slice(planned);
        arch::write_head(code);
        for &at in self.plan.array::<u32>(self.plan.header.fixups) {
            arch::add_to_displacement(code, at as usize, self.base.wrapping_sub(address) as i32);
        }
        // SAFETY: the stubs are written, and need no more write access.
        unsafe { sys::protect(address, self.plan.stubs_len(), READ | EXECUTE) }
    }

    /// The bytes that an edit leaves.
    pub fn edited(&self, edit: &Edit) -> [u8; plan::MAX_EDIT] {
        let (at, len, mut code) = (self.base + edit.at as usize, edit.len as usize, edit.new);
        if edit.stub != NONE {
            let distance = (self.stubs + edit.stub as usize).wrapping_sub(at + len);
            arch::add_to_displacement(&mut code, len - 4, distance as i32);
        }
        code
    }

    /// The address of the module's dynamic section.
    pub fn dynamic(&self) -> usize {
        self.base + self.plan.header.dynamic.wrapping_sub(self.plan.header.low) as usize
    }

    fn write_edit(&self, edit: &Edit) {
        let at = self.base + edit.at as usize;
        for (index, &byte) in self.edited(edit).iter().take(edit.len as usize).enumerate() {
            // SAFETY: the code is writable for now, and holds what the plan expects.
            unsafe { ((at + index) as *mut u8).write_volatile(byte) };
        }
    }

    pub fn file(self) -> u32 {
        self.plan.header.file
    }

    /// The whole function that the range at `index` is a part of.
    fn whole(&self, index: usize) -> Option<Function> {
        let functions: &[plan::Function] = self.plan.array(self.plan.header.functions);
        let whole = functions.get(index)?.whole;
        let planned = functions.get(whole as usize)?;
        let counter = if self.stubs == 0 || planned.counter == 0 {
            0
        } else {
            self.stubs + planned.counter as usize
        };
        Some(Function {
            key: self.plan.header.first_key + whole * KEY_STEP,
            start: self.base + planned.start as usize,
            counter,
            planned,
        })
    }

    /// The function with this key, if it is one of this module's.
    #[inline]
    pub fn function(&self, key: u32) -> Option<Function> {
        let index = key.checked_sub(self.plan.header.first_key)? / KEY_STEP;
        (index < self.plan.header.functions.len).then(|| self.whole(index as usize))?
    }

    pub fn image(&self) -> Image {
        let bias = self.base.wrapping_sub(self.plan.header.low as usize);
        // SAFETY: the planned file's lowest segment is loaded at `base`.
        if self.is_planned_file { unsafe { Image::at(self.base, bias) } } else { Image::default() }
    }

    pub fn has_stubs(&self) -> bool {
        self.stubs != 0
    }

    pub fn stubs(&self) -> Range<usize> {
        self.stubs..self.stubs + if self.has_stubs() { self.plan.stubs_len() } else { 0 }
    }

    /// The address that one in the planned stubs stands for, and how much more is on the stack there.
    pub fn counterpart(&self, pc: usize) -> Option<(usize, usize)> {
        let offset = u32::try_from(pc.wrapping_sub(self.stubs)).ok();
        let offset = offset.filter(|&it| self.has_stubs() && it < self.plan.header.stubs.len)?;
        let (at, pushed) =
            Counterpart::find(self.plan.array(self.plan.header.counterparts), offset)?;
        Some((self.base + at as usize, pushed.into()))
    }

    fn address(&self, offset: u32) -> Option<usize> {
        (offset != 0 && self.is_planned_file).then_some(self.base + offset as usize)
    }

    /// The address of each trace hook that the module defines, which is 0 for the C library's.
    pub fn own_hooks(&self) -> [Option<usize>; 2] {
        self.plan.header.own_hooks.map(|at| if at == NONE { Some(0) } else { self.address(at) })
    }

    /// The addresses of the dynamic symbol and the GOT entries of each trace hook that it imports.
    pub fn hook_imports(&self) -> [Option<(usize, [Option<usize>; 2])>; 2] {
        let imports = self.plan.header.hook_imports.map(|it| it.map(|at| self.address(at)));
        imports.map(|[symbol, slots @ ..]| Some((symbol?, slots)))
    }

    pub fn stack_len_getter(&self) -> Option<usize> {
        self.address(self.plan.header.stack_len_getter)
    }

    pub fn team_size_getter(&self) -> Option<usize> {
        self.address(self.plan.header.team_size_getter)
    }

    /// Whether the module asks the kernel itself for a thread's signal stack, and expects its handlers there.
    pub fn needs_signal_stack(&self) -> bool {
        self.plan.header.needs_signal_stack != 0
    }

    /// The stubs of hot call sites that have been written so far.
    pub fn site_stubs(&self) -> Range<usize> {
        let start = self.stubs + self.plan.planned_len();
        start..start + self.site_stubs.load(Acquire) * SITE_STUB_LEN
    }

    /// Where the next site's stub will lie, if there is room.
    pub fn free_site_stub(&self) -> Option<usize> {
        Some(self.site_stubs().end).filter(|place| place + SITE_STUB_LEN <= self.stubs().end)
    }

    /// Call this under the code lock.
    pub fn add_site_stub(&self, code: &[u8; SITE_STUB_LEN]) -> Option<()> {
        let place = self.free_site_stub()?;
        // SAFETY: the place is in the module's stubs, and nothing leads there yet.
        let write = || unsafe { (place as *mut [u8; SITE_STUB_LEN]).write_volatile(*code) };
        while_writable(core::iter::once(place..place + SITE_STUB_LEN), write)
            .then(|| _ = self.site_stubs.fetch_add(1, Release))
    }

    /// The end of the jump that a direct tail call's stub is for, given the end of the stub's counter.
    pub fn tail_call_site(&self, after_counter: usize) -> Option<usize> {
        let stubs: &[u8] = self.plan.array(self.plan.header.stubs);
        let offset = stubs.get(after_counter - self.stubs + TAIL_SITE_AT..)?.first_chunk()?;
        Some(self.base + u32::from_le_bytes(*offset) as usize)
    }

    /// The [`place`](costscope_wire::Node::place) of an address in the module.
    pub fn place(&self, address: usize) -> Option<u32> {
        self.plan.header.first_place.checked_add(self.offset_of(address)?)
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

    /// The function that `address` lies in.
    pub fn function_at(&self, address: usize) -> Option<Function> {
        let offset = self.offset_of(address)?;
        let functions: &[plan::Function] = self.plan.array(self.plan.header.functions);
        let index =
            functions.partition_point(|function| function.start <= offset).checked_sub(1)?;
        functions.get(index).filter(|it| offset - it.start < it.len).and_then(|_| self.whole(index))
    }

    /// The code at `address` as it was before the first bytes of its function were changed.
    pub fn original_code<const N: usize>(&self, address: usize) -> Option<[u8; N]> {
        let mut code: [u8; N] = self.image().code(address)?;
        let function = self.function_at(address + N - 1);
        if let Some(edit) = function.and_then(|it| self.plan.edits().get(it.planned.edit as usize))
        {
            for (at, &old) in
                (self.base + edit.at as usize..).zip(&edit.old).take(edit.len as usize)
            {
                code.get_mut(at.wrapping_sub(address)).into_iter().for_each(|byte| *byte = old);
            }
        }
        Some(code)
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

    /// Makes a function's stub skip its counting and, where that is safe, takes the detour out.
    pub fn stop_counting(&self, key: u32) -> Option<()> {
        let function = self.function(key)?;
        rewrite(function.counter()?, &arch::skip(COUNTER_LEN))?;
        let edit = self
            .plan
            .edits()
            .get(function.planned.edit as usize)
            .filter(|_| function.planned.is_undoable != 0)?;
        let (at, old) = (self.base + edit.at as usize, edit.old.get(..edit.len as usize)?);
        arch::can_replace_live(at, old.len()).then(|| rewrite(at, old))?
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
