//! The executable and libraries of this process, kept in step with the loader.

use crate::arena::Posted;
use crate::image::Image;
use crate::loader::{self, Loaded};
use crate::memory::AtomicRef;
use crate::patch::{Function, Patched, Plan};
use crate::process::{self, Process};
use crate::unwind;
use crate::{arch, heap, sys, tasks, trace};
use core::cell::Cell;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use costscope_wire::{BlockKind, IN_NO_FILE, IN_RUNTIME, LoadedModule, Session, Trouble};

/// The list of module records. They are never unlinked, so readers need no lock. They change only
/// under the code lock, and only while `loaded` is clear, when none of the module's code can run.
static MODULES: AtomicRef<Module> = AtomicRef::none();
static ANY_THROTTLED: AtomicBool = AtomicBool::new(false);
/// How many of the session's throttled functions are unpatched here.
static THROTTLED: AtomicU32 = AtomicU32::new(0);

struct Module {
    next: AtomicRef<Module>,
    loaded: AtomicBool,
    /// The address of the module's dynamic section, which no two loaded modules share.
    identity: Cell<usize>,
    seen: Cell<bool>,
    is_new: Cell<bool>,
    patched: Cell<Option<Patched>>,
    site_stubs: AtomicUsize,
    /// What the recorder reads of the module in a snapshot.
    shown: LoadedModule,
}

fn records() -> impl Iterator<Item = &'static Module> {
    core::iter::successors(MODULES.get(), |module| module.next.get())
}

fn loaded() -> impl Iterator<Item = &'static Module> {
    records().filter(|module| module.loaded.load(Acquire))
}

pub fn patched() -> impl Iterator<Item = Patched> {
    loaded().filter_map(|module| module.patched.get())
}

/// Patches the modules that the loader has added, and forgets those that it has removed.
pub fn update() {
    let Some(process) = process::get() else { return };
    sys::without_signals(|| {
        while process.with_code_lock(|| compare_with_loader(process)).is_none() {
            sys::yield_now();
        }
    });
}

fn compare_with_loader(process: &Process) {
    let Some(modules) = loader::modules() else { return };
    loaded().for_each(|module| module.seen.set(false));
    let mut has_changed = false;
    let is_new = |module: &Loaded| {
        let known = loaded().find(|known| known.identity.get() == module.dynamic);
        known.inspect(|known| known.seen.set(true)).is_none()
    };
    let mut asked = modules.filter(is_new).map(|module| (ask_for_plan(process, &module), module));
    // The recorder plans the next few while this one is patched.
    let mut ahead: [_; 8] = core::array::from_fn(|_| asked.next());
    for turn in (0..ahead.len()).cycle() {
        let Some((plan, module)) = core::mem::replace(&mut ahead[turn], asked.next()) else {
            break;
        };
        has_changed |= process::or_out_of_memory(add(process, &module, plan)).is_some();
    }
    for gone in loaded().filter(|module| !module.seen.get()) {
        gone.loaded.store(false, Release);
        gone.shown.link_map.store(0, Relaxed);
        tasks::forget_code();
        if let Some(patched) = gone.patched.take() {
            patched.release();
        }
        has_changed = true;
    }
    if has_changed {
        unwind::forget_code();
        #[cfg(feature = "tracer")]
        trace::hooks::bind(
            loaded().filter(|it| it.is_new.take()).filter_map(|it| it.patched.get()),
        );
    }
    if has_changed && trace::modules_changed().is_some() {
        trace::forget_verdicts();
    }
}

fn ask_for_plan(process: &Process, module: &Loaded) -> Option<Posted> {
    let (path, address) = (module.path.to_bytes(), module.dynamic);
    let ask = || process.arena.post(BlockKind::PlanRequest, process.pid(), path, address);
    (!arch::is_runtime_code(address)).then(ask)?
}

fn add(process: &Process, module: &Loaded, plan: Option<Posted>) -> Option<()> {
    let record = records().find(|record| !record.loaded.load(Relaxed)).or_else(|| {
        let record = process.pool.place(Module {
            next: AtomicRef::none(),
            loaded: AtomicBool::new(false),
            identity: Cell::new(0),
            seen: Cell::new(false),
            is_new: Cell::new(false),
            patched: Cell::new(None),
            site_stubs: AtomicUsize::new(0),
            shown: LoadedModule {
                next: AtomicU64::new(heap::PRIVATE.modules.load(Relaxed)),
                link_map: AtomicU64::new(0),
                bias: AtomicU64::new(0),
                file: AtomicU64::new(0),
            },
        })?;
        heap::PRIVATE.modules.store(core::ptr::from_ref(&record.shown) as u64, Release);
        MODULES.push(record, &record.next);
        Some(record)
    })?;
    record.identity.set(module.dynamic);
    record.seen.set(true);
    record.is_new.set(true);
    record.patched.set(plan.and_then(|plan| patch(process, module, plan, &record.site_stubs)));
    #[cfg(feature = "tracer")]
    record.patched.get().into_iter().for_each(trace::hooks::note_definitions);
    let unplanned = if arch::is_runtime_code(module.dynamic) { IN_RUNTIME } else { IN_NO_FILE };
    record.shown.file.store(record.patched.get().map_or(unplanned, Patched::file).into(), Relaxed);
    record.shown.bias.store(module.bias as u64, Relaxed);
    record.shown.link_map.store(module.link_map as u64, Release);
    record.loaded.store(true, Release);
    THROTTLED.store(0, Relaxed);
    Some(())
}

fn patch(
    process: &Process,
    module: &Loaded,
    plan: Posted,
    site_stubs: &'static AtomicUsize,
) -> Option<Patched> {
    let offset = plan.answer()?;
    let plan =
        process::or_out_of_memory(Plan::map(process.arena, (offset != 0).then_some(offset)?))?;
    let (patched, applied) = plan.apply(module, site_stubs);
    if !applied {
        process::report(Trouble::PatchRefused);
    }
    if let Some(outcomes) = process.arena.session.patch_outcomes.get(patched.file() as usize) {
        outcomes.fetch_or(if applied { Session::PATCHED } else { Session::NOT_PATCHED }, Relaxed);
    }
    Some(patched)
}

#[inline]
pub fn around(address: usize) -> Option<Patched> {
    patched().find(|module| module.span().contains(&address))
}

pub fn around_stub(address: usize) -> Option<Patched> {
    patched().find(|module| module.stubs().contains(&address))
}

/// The image that `address` lies in, which is empty if there is none.
pub fn image_around(address: usize) -> Image {
    if arch::is_runtime_code(address) {
        arch::runtime_image()
    } else {
        around(address).map(|it| it.image()).unwrap_or_default()
    }
}

pub fn has_patched_code_in(range: &Range<usize>) -> bool {
    let overlaps = |it: &Patched| it.span().start < range.end && range.start < it.span().end;
    patched().filter(overlaps).any(|module| module.has_stubs() && module.image().has_code_in(range))
}

pub fn any_needs_signal_stack() -> bool {
    patched().any(|module| module.needs_signal_stack())
}

pub fn site_stubs() -> impl Iterator<Item = Range<usize>> {
    patched().map(|module| module.site_stubs())
}

#[inline]
pub fn function(key: u32) -> Option<Function> {
    patched().find_map(|module| module.function(key))
}

pub fn function_at(address: usize) -> Option<Function> {
    around(address)?.function_at(address)
}

pub fn is_in_function(address: usize, key: u32) -> bool {
    let holds = |module: Patched| {
        module.function(key).is_some_and(|it| it.holds(address))
            || module.function_at(address).is_some_and(|it| it.key == key)
    };
    around(address).is_some_and(holds)
}

#[inline]
pub fn is_throttled(key: u32) -> bool {
    ANY_THROTTLED.load(Relaxed) && function(key).is_some_and(|it| !it.is_counted())
}

pub fn place(address: usize) -> Option<u32> {
    around(address)?.place(address)
}

/// The file number and load bias of each module that has a plan.
pub fn files() -> impl Iterator<Item = (u32, u64)> {
    loaded()
        .filter_map(|module| Some((module.patched.get()?.file(), module.shown.bias.load(Relaxed))))
}

/// Whether a trace's filter names the function that starts at `address`.
pub fn is_listed(address: usize) -> bool {
    patched().any(|module| module.lists(address))
}

/// The address range of the module that contains `address`.
pub fn span_around(address: usize) -> Option<Range<usize>> {
    around(address).map(|module| module.span())
}

/// The file number and address that a [`Tick`](costscope_wire::Tick) holds for `address`.
pub fn locate(address: usize) -> (u32, u64) {
    patched().find_map(|module| module.locate(address)).unwrap_or((IN_NO_FILE, address as u64))
}

/// Unpatches the functions that the recorder has found too hot since the last call.
pub fn throttle() {
    let Some(process) = process::get() else { return };
    let session = process.arena.session;
    let wanted = session.throttled_len.load(Acquire);
    if wanted != THROTTLED.load(Relaxed) {
        process.with_code_lock(|| {
            ANY_THROTTLED.store(true, Relaxed);
            let new =
                session.throttled.get(THROTTLED.swap(wanted, Relaxed) as usize..wanted as usize);
            for key in new.unwrap_or_default() {
                patched().for_each(|module| _ = module.stop_counting(key.load(Relaxed)));
            }
            unwind::forget_code();
        });
    }
}
