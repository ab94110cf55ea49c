//! What to tell the user of each thing that the runtime has met.

use crate::modules::{Context, Module, ModuleTable};
use costscope_model::{Caveat, CaveatKind};
use costscope_wire::Trouble;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

const TROUBLES: [(Trouble, CaveatKind, &str); 15] = [
    (
        Trouble::ExecWhileAttached,
        CaveatKind::UnprofiledProcess,
        "Programs that were started by `exec` meanwhile are not in the profile. Without --count, `attach` samples those too.",
    ),
    (
        Trouble::HooksInDoubt,
        CaveatKind::Hint,
        "The program has its own __cyg_profile hooks, and opens libraries that call hooks. Any that it opens with RTLD_DEEPBIND or dlmopen are not in the trace.",
    ),
    (
        Trouble::NoClock,
        CaveatKind::Omitted,
        "The program turned the cycle counter off, as seccomp's strict mode does. Its later events are all there, but take no time.",
    ),
    (
        Trouble::TooManySites,
        CaveatKind::InexactStacks,
        "A process reached the limit of 8 million allocating stacks. The live blocks of later ones are charged to MAIN.",
    ),
    (
        Trouble::SharedThreadStorage,
        CaveatKind::SharedStorage,
        "The program starts tasks with `clone` that share a thread's storage. Where they run at the same time, counts are estimates.",
    ),
    (
        Trouble::OutOfMemory,
        CaveatKind::OutOfMemory,
        "The profiler could not map memory inside the program, so some counts are lower bounds. Raise `ulimit -v`, `ulimit -f` or vm.max_map_count.",
    ),
    (
        Trouble::NoTimer,
        CaveatKind::NoTimer,
        "Some threads got no timer, so their time is UNSAMPLED. Raise `ulimit -i`.",
    ),
    (
        Trouble::Fibers,
        CaveatKind::Fibers,
        "The program moves fibers between threads or processes. Entries and bytes are exact, but after a move their place in the tree is an estimate.",
    ),
    (
        Trouble::PatchRefused,
        CaveatKind::UnpatchedCode,
        "Some code could not be patched, so its calls are not counted. It differs from its file, or the system forbids writing to code, as systemd's MemoryDenyWriteExecute= and SELinux can.",
    ),
    (
        Trouble::TooManyStacks,
        CaveatKind::InexactStacks,
        "A thread reached the limit of 16 million stacks. Its later ones hang directly under its root.",
    ),
    (
        Trouble::ChildOutOfReach,
        CaveatKind::UnprofiledProcess,
        "Some child programs are not in the profile: they were started as another user or where no /proc is mounted, or they were in a namespace of their own and pidfd_getfd was refused.",
    ),
    (
        Trouble::TooManyMarks,
        CaveatKind::Omitted,
        "The program reached the limit of 100,000 marks. Its later ones were dropped.",
    ),
    (
        Trouble::TooManyDeferredStacks,
        CaveatKind::InexactStacks,
        "A process reached the limit of a million stacks that create deferred work. Later ones are cut short.",
    ),
    (
        Trouble::UnalignedBlock,
        CaveatKind::UntrackedBlocks,
        "Some blocks do not start at a multiple of 8 bytes. They count as allocation, but are in no census.",
    ),
    (
        Trouble::CensusWithoutHeap,
        CaveatKind::Hint,
        "The program asked for a census, and got none. Record with `run --heap` or `run --retainers`.",
    ),
];

/// What to say instead if a seccomp filter has refused the runtime a call, as that is the likely cause.
const IN_SANDBOX: [(Trouble, &str); 4] = [
    (
        Trouble::OutOfMemory,
        "The program's seccomp filter keeps the profiler from mapping memory, so some later work is missing and some counts are lower bounds. Allow mmap, mremap, munmap and madvise while you profile.",
    ),
    (
        Trouble::NoTimer,
        "The program's seccomp filter keeps the profiler from taking ticks, so later time is UNSAMPLED or missing. Allow rt_sigreturn, rt_sigaction, gettid, timer_create and timer_settime while you profile.",
    ),
    (
        Trouble::PatchRefused,
        "Some code could not be patched, so its calls are not counted. Have the program's seccomp filter allow mprotect while you profile.",
    ),
    (
        Trouble::ChildOutOfReach,
        "Some child programs are not in the profile: the seccomp filter that they inherit keeps the profiler from starting. Allow openat, mmap, mremap, access, newfstatat and readlink while you profile.",
    ),
];

const DAMAGE: &str = "The program wrote over memory that it shares with the profiler, so any figure may be wrong. AddressSanitizer or Valgrind can find the stray write.";

/// A caveat for each trouble so far, and for damage to the arena.
pub fn caveats(Context { arena, modules, .. }: &Context) -> impl Iterator<Item = Caveat> {
    let met = TROUBLES.into_iter().filter(|&(trouble, ..)| arena.session().has(trouble));
    let damage = arena.is_damaged().then(|| CaveatKind::Overwritten.says(DAMAGE));
    let in_sandbox = |trouble| {
        let found = IN_SANDBOX.into_iter().find(|&(it, _)| it as u32 == trouble as u32);
        found.filter(|_| arena.session().has(Trouble::Sandboxed)).map(|(_, text)| text)
    };
    met.map(move |(trouble, kind, text)| kind.says(in_sandbox(trouble).unwrap_or(text)))
        .chain(damage)
        .chain(unknown_allocators(arena.session().unknown_allocators.load(Relaxed), modules))
}

/// A caveat for each function whose bit is among those that were `called`.
fn unknown_allocators(called: u64, modules: &ModuleTable) -> Vec<Caveat> {
    let modules = if called == 0 { Vec::new() } else { modules.from(0) };
    let of_module = |module: &Arc<Module>| {
        let numbered = module.analysis.unknown_allocators.iter().zip((0..u64::BITS).cycle());
        Vec::from_iter(numbered.filter(|it| called >> it.1 & 1 != 0).map(|(&index, _)| {
            let (symbol, file) = (module.functions().all[index].symbol(), &module.file.name);
            CaveatKind::HiddenAllocator.says(format!(
                "The program calls {symbol} in {file}, which costscope does not know. What that allocates is not counted, so bytes are a lower bound."
            ))
        }))
    };
    modules.iter().flat_map(of_module).collect()
}
