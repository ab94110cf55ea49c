//! Gives a hot call site a stub of its own, which knows its caller's frame and needs no table.
//!
//! One in a few thousand of the entries that the shared routine counts comes here. So a site is
//! promoted once it has cost about as much as promoting it does, and code that is cold costs nothing.

use crate::arch::{self, CallerSlot, DirectCall, Entry, Guard, SiteStub, local};
use crate::patch::{self, Function};
use crate::thread::{self, Counting};
use crate::tree::Edge;
use crate::unwind::{Rule, Slot};
use crate::{attached, modules, process, sys};
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicI32};
use costscope_wire::plan::{COUNTER_LEN, SITE_STUB_LEN, SKIP_LEN};

/// The entries between two offers. They grow with each stub: a program with thousands of hot sites
/// gains little from each, since its stubs push one another out of the caches.
static PERIOD: AtomicI32 = AtomicI32::new(1024);
const MAX_PERIOD: i32 = 32 << 10;
/// From this many nodes on, a tree misses the caches.
const MIN_NODES_TO_PREFETCH: u32 = 1 << 14;
/// Each guard that fails costs the other callers of a function a comparison and a jump.
const MAX_GUARDS: usize = 8;

static IS_STOPPED: AtomicBool = AtomicBool::new(false);

/// How control came to a function.
#[derive(Clone, Copy)]
pub enum Way {
    /// By a call from a cost centre, whose frame has this rule.
    Call(Rule),
    /// By a direct jump, with the address after the call in its stub.
    DirectJump(usize),
    IndirectJump,
}

/// Whether the entry routine has counted down to this entry. If so, it starts again.
pub fn is_due() -> bool {
    let is_due = local().countdown.load(Relaxed) < 0;
    if is_due {
        // With a fixed period, a loop could always show the same site.
        local()
            .countdown
            .store(PERIOD.load(Relaxed) + i32::from((arch::cycles() >> 6) as u8) * 2 + 1, Relaxed);
    }
    is_due
}

pub fn stop() {
    IS_STOPPED.store(true, Relaxed);
}

/// Runs `change` unless code is being changed already, or must no longer be.
fn change_code(change: impl FnOnce() -> Option<()>) {
    let change = || (!IS_STOPPED.load(Relaxed)).then(change);
    process::get().inspect(|process| _ = sys::without_signals(|| process.with_code_lock(change)));
}

pub fn promote(function: u32, entry: Entry, way: Way, counting: Counting) {
    let serves_any_stack = !counting.shadow.is_in_own_window(entry.slot);
    let prefetches = counting.tree.len() >= MIN_NODES_TO_PREFETCH;
    change_code(|| {
        let callee = modules::function(function).filter(Function::is_counted)?;
        let (edge, caller) = match way {
            Way::DirectJump(after_call) => (Edge::tail_call(function, after_call), CallerSlot::Own),
            Way::IndirectJump => (Edge::indirect_tail_call(function), CallerSlot::Own),
            Way::Call(rule) => (Edge::call(function, entry.return_address), caller_slot(rule)?),
        };
        let stub = |guard, otherwise| SiteStub {
            edge,
            caller,
            guard,
            body: callee.body(),
            serves_any_stack,
            prefetches,
            otherwise,
        };
        // The entry may just have been a miss of a stub that is good enough.
        let is_enough = |stub: usize| !serves_any_stack || SiteStub::serves_any_stack(stub);
        if let Way::DirectJump(after_call) = way {
            let counter = after_call - usize::from(COUNTER_LEN);
            let is_needed = !arch::jump_from(counter).is_some_and(is_enough);
            return is_needed
                .then(|| install(&stub(Guard::None, counter + SKIP_LEN), counter, &arch::JUMP))?;
        }
        let call = DirectCall::before(entry.return_address);
        if let Some(call) = call.filter(|it| it.callee == callee.start && callee.can_be_bypassed())
        {
            let guard = call.through.map_or(Guard::None, |slot| Guard::Pointer(slot, call.callee));
            if call.stub.is_some_and(is_enough)
                || install(&stub(guard, call.callee), call.at, call.opcode).is_some()
            {
                return Some(());
            }
        }
        // Where the call cannot be changed, the function's entry tells its hot callers by their return address.
        let (counter, site) = (callee.counter()?, entry.return_address as u32);
        let guards = || arch::guards_from(counter);
        if guards().any(|(stub, guarded)| guarded == site && is_enough(stub))
            || guards().count() >= MAX_GUARDS
        {
            return None;
        }
        let otherwise = counter + SKIP_LEN;
        let guard = Guard::ReturnAddress(site, arch::jump_from(counter).unwrap_or(otherwise));
        install(&stub(guard, otherwise), counter, &arch::JUMP)
    });
}

fn caller_slot(rule: Rule) -> Option<CallerSlot> {
    match rule.slot() {
        Slot::AboveStackPointer(offset) => Some(CallerSlot::AboveStackPointer(offset)),
        Slot::AboveFramePointer(offset) => Some(CallerSlot::AboveFramePointer(offset)),
        _ => None,
    }
}

/// Writes a stub among those of the module that has `at` in its code or stubs, and makes the
/// instruction there lead to it.
fn install(stub: &SiteStub, at: usize, opcode: &[u8]) -> Option<()> {
    let module = modules::around(at).or_else(|| modules::around_stub(at))?;
    let (place, is_alone) = (module.free_site_stub()?, thread::is_alone());
    let (code, branch) =
        (stub.assemble(place)?, arch::branch(opcode, at, place + SiteStub::ENTRY)?);
    let (changed, branch) = arch::difference(at, branch.as_slice());
    (is_alone || arch::can_replace_live(changed, branch.len())).then_some(())?;
    attached::code::note_change(changed, branch)?;
    module.add_site_stub(&code)?;
    PERIOD.store((PERIOD.load(Relaxed) + 8).min(MAX_PERIOD), Relaxed);
    patch::rewrite(changed, branch)
}

/// Makes the stub of a direct tail call skip its counting, once the callee is throttled.
pub fn skip_tail_stub(after_call: usize) {
    change_code(|| patch::rewrite(after_call - usize::from(COUNTER_LEN), &arch::skip(COUNTER_LEN)));
}

/// Sends every call through its function's first bytes again, if the program makes its own code
/// writable. It may be about to put a hook there, and must keep the access that it has asked for.
pub fn before_protecting(range: Range<usize>, access: usize) {
    if access & sys::WRITE == 0 || IS_STOPPED.load(Relaxed) || !modules::has_patched_code_in(&range)
    {
        return;
    }
    stop();
    with_lock(|| {
        for place in modules::site_stubs().flat_map(|stubs| stubs.step_by(SITE_STUB_LEN)) {
            SiteStub::bypass(place).and_then(|(at, jump)| patch::rewrite(at, &jump));
        }
    });
}

fn with_lock(work: impl Fn()) {
    if let Some(process) = process::get() {
        sys::without_signals(|| {
            while process.with_code_lock(&work).is_none() {
                sys::yield_now();
            }
        });
    }
}
