//! Bringing a new file into a recording: it is analysed, and its plan is put in the arena.

use super::cache::{Cache, Key};
use super::context::{Context, Prepared};
use super::selection::Selector;
use super::table::Module;
use super::traced::Traced;
use crate::arena::{Arena, ArenaOffset};
use crate::options::{ModeOptions, Options};
use costscope_binary::{
    Analysis, BinaryFile, BlindSpot, Contents, Elf, HiddenAllocator, Identity, Instrumentation,
    Plan, Purpose, Role, Style,
};
use costscope_binary::{debuginfod, function_centre};
use costscope_model::{Caveat, CaveatKind, CentreKind, Measure, Measures};
use costscope_wire::plan::{Array, Header};
use costscope_wire::{INTERFACE, Plain};
use std::cell::LazyCell;
use std::io;
use std::sync::LazyLock;

/// A file with less code is analysed in a few milliseconds.
const MIN_CACHED_CODE: usize = 128 << 10;

/// The cache, and what tells this build of costscope from others, whose plans may differ.
static CACHE: LazyLock<Option<(Cache, Identity)>> = LazyLock::new(|| {
    Some((Cache::of_user()?, Identity::of(&std::fs::metadata("/proc/self/exe").ok()?)))
});

fn purpose(options: &Options, traced: Traced) -> Purpose {
    let heap = options.heap_mode();
    match &options.mode {
        ModeOptions::Profile(_) if options.attach.is_some() => Purpose::Attach(heap),
        ModeOptions::Profile(it) if it.light => Purpose::Count(heap, Style::Undoable),
        ModeOptions::Profile(_) => Purpose::Count(heap, Style::Fastest),
        ModeOptions::Trace(_) => Purpose::Trace { patches: traced != Traced::None },
        ModeOptions::Tasks(_) => Purpose::Tasks,
    }
}

/// Adds a file to the module table, and returns the offset of its plan. Only one thread may call this.
pub fn add(file: BinaryFile, traced: Traced, context: &Context) -> io::Result<ArenaOffset> {
    let analysis = analyse(&file, context.options, &context.selector, traced)?;
    add_analysed(Module { file, analysis }, context)
}

/// As [`add`], for a module that a running process has at `start`.
pub fn prepare(module: Module, start: u64, context: &Context) -> io::Result<()> {
    let (identity, own) = (module.file.identity, &module.analysis.span);
    let span = start..start + (own.end - own.start);
    let plan = add_analysed(module, context)?;
    context
        .prepared
        .lock()
        .into_iter()
        .for_each(|mut it| it.push(Prepared { span: span.clone(), identity, plan }));
    Ok(())
}

fn add_analysed(
    Module { file, mut analysis }: Module,
    context: &Context,
) -> io::Result<ArenaOffset> {
    let purpose = purpose(context.options, Traced::None);
    let listed = match purpose {
        Purpose::Trace { .. } => context.selector.listed(&analysis),
        _ => Vec::new(),
    };
    let (id, first_key) = context.modules.next_numbers(analysis.functions.all.len())?;
    analysis.plan.rebase(first_key);
    analysis.plan.header.file = id.0;
    analysis.plan.header.first_place = context.modules.next_place();
    let offset = store(&mut analysis.plan, &listed, &analysis.sockets, context.arena)?;
    for blind_spot in &analysis.blind_spots {
        context.caveats.add(caveat(blind_spot, &file.name, &analysis, purpose));
    }
    context.modules.push(Module { file, analysis });
    Ok(offset)
}

pub fn analyse(
    file: &BinaryFile,
    options: &Options,
    selector: &Selector,
    traced: Traced,
) -> io::Result<Analysis> {
    let (data, purpose) = (file.map()?, purpose(options, traced));
    let elf = Elf::parse(&data).map_err(io::Error::other)?;
    // The program waits for a server only where symbols decide what is patched.
    let needs_symbols = debuginfod::has_servers()
        && Role::of(&elf) == Role::Program
        && (selector.has_patterns() || elf.has_stripped_allocator());
    let debug_file = if needs_symbols { file.best_debug_file(&elf) } else { file.debug_file(&elf) };
    let debug = debug_file.as_ref().and_then(|file| Elf::parse(&file.data).ok());
    let make = || analyse_afresh(file, &elf, debug.as_ref(), (purpose, traced), selector);
    // Patterns must see every function, to tell which of them matched nothing.
    let is_cached = elf.code_len() >= MIN_CACHED_CODE && !selector.has_patterns();
    let Some((cache, build)) = is_cached.then(|| CACHE.as_ref()).flatten() else {
        return Ok(make());
    };
    // Where a file lies has a part in whose code it is.
    let path = (traced != Traced::None).then_some(&file.path);
    let settings = (build, purpose, options.selection.auto, traced, path);
    let contents = debug.iter().chain([&elf]).flat_map(Elf::without_dwarf);
    Ok(cache.get_or_make(Key::new(settings, contents), make))
}

fn analyse_afresh(
    file: &BinaryFile,
    elf: &Elf,
    debug: Option<&Elf>,
    (purpose, traced): (Purpose, Traced),
    selector: &Selector,
) -> Analysis {
    let contents = Contents::read(elf, debug, purpose);
    let (role, has_sources) = match purpose {
        // A hook may name a function of any library, if the program has a copy inlined.
        Purpose::Trace { patches: false } => {
            (Role::Program, contents.instrumentation == Instrumentation::CallsHooks)
        }
        _ => (contents.role, true),
    };
    let symboliser = LazyCell::new(|| has_sources.then(|| file.symboliser())?);
    let centre = |index: usize| {
        let function = &contents.functions.all[index];
        function_centre(CentreKind::Function, function, &file.name, symboliser.as_ref())
    };
    let paths = [&*file.name, &file.path.to_string_lossy()];
    let mut chosen = selector.wanted(&contents.functions, role, paths, centre);
    if traced != Traced::None && !selector.has_includes() && chosen.contains(&true) {
        let all = contents.functions.all.iter().enumerate();
        let own = traced.among(file, elf, all.map(|(index, it)| (it.start, centre(index))));
        chosen.iter_mut().zip(own).for_each(|(is_chosen, is_own)| *is_chosen &= is_own);
    }
    Analysis::new(elf, contents, chosen, purpose)
}

/// Moves the parts of a plan that only the runtime needs into the arena.
fn store(
    plan: &mut Plan,
    listed: &[u32],
    sockets: &[u32],
    arena: &Arena,
) -> io::Result<ArenaOffset> {
    use std::mem::take;
    fn place<T: Plain>(items: &[T], len: &mut u64) -> Array {
        let offset = len.next_multiple_of(16);
        *len = offset + size_of_val(items) as u64;
        Array { offset: offset as u32, len: items.len() as u32 }
    }
    let mut len = size_of::<Header>() as u64;
    let header = Header {
        functions: place(&plan.functions, &mut len),
        edits: place(&plan.edits, &mut len),
        spans: place(&plan.spans, &mut len),
        stubs: place(&plan.stubs, &mut len),
        fixups: place(&plan.fixups, &mut len),
        counterparts: place(&plan.counterparts, &mut len),
        listed: place(listed, &mut len),
        sockets: place(sockets, &mut len),
        len,
        ..plan.header
    };
    let offset = arena.take(len as usize).ok_or(io::ErrorKind::OutOfMemory)?;
    let at = |array: Array| offset + array.offset as usize;
    arena.write(offset, &[header])?;
    arena.write(at(header.functions), &take(&mut plan.functions))?;
    arena.write(at(header.edits), &take(&mut plan.edits))?;
    arena.write(at(header.spans), &take(&mut plan.spans))?;
    arena.write(at(header.stubs), &take(&mut plan.stubs))?;
    arena.write(at(header.fixups), &take(&mut plan.fixups))?;
    arena.write(at(header.counterparts), &take(&mut plan.counterparts))?;
    arena.write(at(header.listed), listed)?;
    arena.write(at(header.sockets), sockets)?;
    Ok(offset)
}

fn caveat(blind_spot: &BlindSpot, name: &str, analysis: &Analysis, purpose: Purpose) -> Caveat {
    match blind_spot {
        BlindSpot::NewerAnnotations(version) => CaveatKind::IgnoredAnnotations.says(format!(
            "Annotations in {name} are ignored: they were built for version {version} of the interface, and this costscope has version {INTERFACE}. Upgrade costscope."
        )),
        BlindSpot::RunningAnnotations => CaveatKind::IgnoredAnnotations.says(format!(
            "Annotations in {name} are ignored, since they cannot be switched on while it runs. `costscope run` has them."
        )),
        BlindSpot::Allocator(HiddenAllocator::Stripped(allocator)) => CaveatKind::HiddenAllocator.says(format!(
            "Allocation in {name} is not seen: it has {allocator} linked in, and no symbols for it. Profile a build that is not stripped or, in Rust, wrap the allocator in costscope::Allocator."
        )),
        BlindSpot::Allocator(HiddenAllocator::RustGlobal) => CaveatKind::HiddenAllocator.says(format!(
            "{name} has a #[global_allocator] of its own. Allocation is not seen wherever the compiler inlined it, so bytes are a lower bound, and live bytes an estimate. To see all of it, wrap it in costscope::Allocator."
        )),
        &BlindSpot::Unhooked { function, reason, is_allocator } => {
            let symbol = analysis.functions.all[function].symbol();
            let effect = match purpose {
                Purpose::Trace { .. } => "trace may lack processes, or end some calls late",
                Purpose::Tasks => "graph may lack tasks, waits or allocation",
                Purpose::Count(..) | Purpose::Attach(_) => "profile may lack allocation, threads or processes",
            };
            let text = format!("Calls of {symbol} in {name} are not seen ({reason}), so the {effect}.");
            let measures = if is_allocator { Measures::HEAP } else { Measures::ALL };
            CaveatKind::UnpatchedCode.says(text).touching(measures)
        }
        BlindSpot::WholeFile(reason) => {
            let text = format!("No call in {name} is counted, since {reason}.");
            CaveatKind::UnpatchedCode.says(text).touching(Measures::of(&[Measure::Entries]))
        }
    }
}
