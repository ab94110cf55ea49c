//! The functions that the runtime takes an interest in: allocators, and a few of glibc's.

use crate::allocators::{self, allocator, frees};
use crate::{Elf, Function, Functions, arch};
use costscope_wire::plan::{Allocator, Hook};
use costscope_wire::{Blocking, HeapMode, Watched};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::cell::LazyCell;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    Loader,
    /// The C library, with `libpthread`, which was a library of its own before glibc 2.34.
    Libc,
    /// Another library that comes with the C or C++ compiler.
    LanguageRuntime,
    Program,
}

impl Role {
    pub fn of(elf: &Elf) -> Self {
        const RUNTIMES: [&str; 25] = [
            "libm",
            "libmvec",
            "libdl",
            "librt",
            "libutil",
            "libanl",
            "libresolv",
            "libnss_files",
            "libnss_dns",
            "libnss_compat",
            "libc_malloc_debug",
            "libgcc_s",
            "libstdc++",
            "libc++",
            "libc++abi",
            "libunwind",
            "libatomic",
            "libquadmath",
            "libasan",
            "libtsan",
            "liblsan",
            "libubsan",
            "libhwasan",
            "linux-vdso",
            "libthread_db",
        ];
        match elf.soname().and_then(|name| name.split_once(".so")).map_or("", |(stem, _)| stem) {
            "libc" | "libpthread" | "libc.musl-x86_64" => Self::Libc,
            // musl may have no name of its own, and is its own loader.
            "" if elf.exports("__dls3") => Self::Libc,
            stem if stem.starts_with("ld-linux") => Self::Loader,
            stem if RUNTIMES.contains(&stem) || stem.starts_with("libclang_rt.") => {
                Self::LanguageRuntime
            }
            _ => Self::Program,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Interest {
    Notify(Hook),
    /// [`Hook::Landing`], with the address of the same unwinder's `_Unwind_GetCFA`.
    Landing(u64),
    /// An allocating function, and the flags that say how its blocks go into the table of live ones.
    Wrap(Allocator, u32),
    Watch(Watched),
    /// A function whose waits go into a trace, and the hook that it has besides.
    Wait(Blocking, Option<Hook>),
}

fn wrap(allocator: Allocator) -> Interest {
    Interest::Wrap(allocator, 0)
}

/// An allocator in the file that the hooks do not cover in full.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HiddenAllocator {
    /// The named allocator has left its messages in the file, but no symbols.
    Stripped(String),
    /// A Rust `#[global_allocator]` of no known kind. Calls that were inlined are missed.
    RustGlobal,
}

impl Elf<'_> {
    /// Whether the file tells a trace of its calls by itself.
    pub fn has_hooks_or_annotations(&self) -> bool {
        self.imports().any(|(_, name)| name == arch::ENTRY_HOOK)
            || self.soname().is_none() && self.has_symbol(arch::ENTRY_HOOK)
            || !self.sockets().is_empty()
    }
}

/// What a file has to do with `-finstrument-functions`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Instrumentation {
    None,
    CallsHooks,
    DefinesHooks,
}

impl Instrumentation {
    pub fn of(elf: &Elf, functions: &Functions, role: Role) -> Self {
        if role != Role::Program {
            Self::None
        } else if functions.named(arch::ENTRY_HOOK).is_some() {
            Self::DefinesHooks
        } else if elf.imports().any(|(_, name)| name == arch::ENTRY_HOOK) {
            Self::CallsHooks
        } else {
            Self::None
        }
    }
}

#[derive(Default)]
pub struct Hooks {
    pub(crate) by_function: FxHashMap<usize, Interest>,
    /// Functions that only pass a request on to an allocator, or are one. Their callers get the bytes.
    pub allocation_shims: Vec<usize>,
    pub hidden_allocator: Option<HiddenAllocator>,
    pub unknown_allocators: Vec<usize>,
    /// Whether the file has an allocator, and not just an `operator new` that may call another.
    pub has_allocator: bool,
    /// The functions whose `syscall` instructions are to be looked at, in order.
    pub(crate) system_callers: Vec<usize>,
    /// By function, the instructions that take or release a lock.
    pub(crate) lockers: BTreeMap<usize, Vec<(u64, arch::Tap)>>,
    pub(crate) team_size_getter: Option<u64>,
}

impl Hooks {
    /// A trace leaves allocators alone, and must hear of every way in which a call can end.
    pub fn for_trace(elf: &Elf, functions: &Functions, role: Role) -> Self {
        let landing =
            functions.named("_Unwind_GetCFA").map(|getter| Interest::Landing(getter.start));
        // Since glibc 2.34, `fork` calls `_Fork`, and so may the program.
        let fork = if functions.named("_Fork").is_some() { "_Fork" } else { "fork" };
        // Every kind of `longjmp` first hands its buffer to one function that has no public name.
        // So does the one that ends `pthread_exit` and cancellation, which has none either.
        let before_jump =
            functions.named("siglongjmp").filter(|_| role == Role::Libc).and_then(|it| {
                functions
                    .starting_at(arch::first_argument_goes_to(elf.code_from(it.start), it.start)?)
            });
        let mut by_function = matching(functions, &|symbol| match (role, symbol) {
            (_, "_Unwind_SetIP") => landing,
            (_, "__cxa_begin_catch") => Some(Interest::Notify(Hook::Catch)),
            (Role::Libc, "siglongjmp" | "__longjmp_chk") if before_jump.is_none() => {
                Some(Interest::Notify(Hook::LongJump))
            }
            (Role::Libc, _) if symbol == fork => Some(Interest::Notify(Hook::Fork)),
            (Role::Libc, "vfork") => Some(Interest::Notify(Hook::Vfork)),
            _ => system_hook(symbol, role),
        });
        by_function.extend(before_jump.map(|index| (index, Interest::Notify(Hook::LongJump))));
        Self { by_function, ..Self::default() }
    }

    pub fn find(elf: &Elf, functions: &Functions, role: Role, heap: HeapMode) -> Self {
        let matching = |classify: &dyn Fn(&str) -> Option<Interest>| matching(functions, classify);
        const ORDINARY_NAMES: [&str; 7] =
            ["valloc", "pvalloc", "calloc", "realloc", "memalign", "aligned_alloc", "reallocarray"];
        let has_malloc = functions.named("malloc").is_some();
        let mut by_function = matching(&|symbol| match role {
            Role::Loader => system_hook(symbol, role),
            Role::Libc => system_hook(symbol, role)
                .or_else(|| code_hook(symbol))
                .or_else(|| heap_hook(symbol, heap))
                .or_else(|| allocator(symbol).map(wrap)),
            // Without a `malloc` beside it, a `valloc` is the program's own idea.
            _ if !has_malloc && ORDINARY_NAMES.contains(&symbol) => None,
            Role::Program if has_malloc => allocators::replacement(symbol).map(wrap),
            _ => allocator(symbol).map(wrap),
        });
        let rust_entries = matching(&|symbol| rust_allocator(symbol, "__rust_"));
        let rust_defaults = matching(&|symbol| rust_allocator(symbol, "__rdl_"));

        // A replacement for `operator new` alone says nothing of where the memory comes from.
        let is_c_allocator = |&index: &usize| !functions.all[index].symbol().starts_with("_Z");
        let mut hidden_allocator = None;
        let has_allocator = role != Role::Loader && by_function.keys().any(is_c_allocator);
        if role == Role::Program && !has_allocator && !elf.wraps_allocator() {
            let mark = allocators::marked_in(elf.constants());
            if mark.is_none()
                && rust_defaults.is_empty()
                && bypasses_malloc(elf, functions, &rust_entries)
            {
                by_function.extend(&rust_entries);
                hidden_allocator = Some(HiddenAllocator::RustGlobal);
            } else if let Some(name) = mark {
                hidden_allocator = Some(HiddenAllocator::Stripped(name.into()));
            }
        }
        let has_rust_allocator = hidden_allocator == Some(HiddenAllocator::RustGlobal);
        if heap != HeapMode::Off && (has_allocator || has_rust_allocator) {
            for interest in by_function.values_mut() {
                if let Interest::Wrap(allocator, flags) = interest
                    && !matches!(allocator, Allocator::Map | Allocator::Remap)
                {
                    *flags = Allocator::TRACKS
                        | if allocator.resized().is_some() { Allocator::RESIZES } else { 0 }
                        | if role == Role::Libc { Allocator::SPACED } else { 0 };
                }
            }
            by_function.extend(matching(&|symbol| {
                let frees =
                    if has_allocator { frees(symbol) } else { symbol.ends_with("__rust_dealloc") };
                frees.then_some(Interest::Notify(Hook::Free))
            }));
        }
        let all = by_function.iter().chain(&rust_entries).chain(&rust_defaults);
        let allocation_shims = all
            .filter(|(_, interest)| matches!(interest, Interest::Wrap(..)))
            .map(|(&index, _)| index)
            .collect();
        let mut hooks = Self {
            by_function,
            allocation_shims,
            hidden_allocator,
            has_allocator,
            ..Self::default()
        };
        if role == Role::Program && has_allocator {
            hooks.watch_unknown_allocators(elf, functions);
        }
        hooks
    }

    /// In a running process the loader knows nothing of the runtime, which must see to its own storage and unwinding.
    pub fn for_attach(elf: &Elf, functions: &Functions, role: Role, heap: HeapMode) -> Self {
        let mut hooks = Self::find(elf, functions, role, heap);
        if role == Role::LanguageRuntime && !hooks.has_allocator {
            // These pass each request on to `malloc`, and may throw with an unwinder that cannot pass us.
            hooks.by_function.clear();
        }
        hooks.by_function.extend(matching(functions, &|symbol| match symbol {
            "__ctype_init" if role == Role::Libc => Some(Interest::Watch(Watched::ThreadStart)),
            "_Unwind_Find_FDE" => Some(Interest::Watch(Watched::FindUnwindEntry)),
            _ => None,
        }));
        hooks
    }

    /// Adds the C library's ways to wake a futex, which a lock's holder takes only if someone waits.
    pub fn watch_wakes(&mut self, elf: &Elf, functions: &Functions) {
        for (index, function) in functions.all.iter().enumerate() {
            let hook = match function.symbols.iter().any(|it| &**it == "syscall") {
                true => Some(Hook::AnySystemCall),
                false => {
                    arch::only_wakes(elf, function.start..function.end()).then_some(Hook::Wake)
                }
            };
            if let Some(hook) = hook {
                self.by_function.entry(index).or_insert(Interest::Notify(hook));
            }
        }
    }

    fn watch_unknown_allocators(&mut self, elf: &Elf, functions: &Functions) {
        let is_own_library = elf.soname().is_some_and(|name| name.contains("alloc"));
        for (index, function) in functions.all.iter().enumerate() {
            let is_like = |name: &str| allocators::may_allocate(name, is_own_library);
            if function.exported
                && !self.by_function.contains_key(&index)
                && function.symbols.iter().all(|name| is_like(name))
            {
                let number = self.unknown_allocators.len() as u32 % u64::BITS;
                let interest = Interest::Wrap(Allocator::Unknown, number * Allocator::NUMBER_STEP);
                self.by_function.insert(index, interest);
                self.unknown_allocators.push(index);
            }
        }
    }

    /// Before glibc 2.34, libc and libpthread each have functions that only call the other's.
    pub fn drop_forwarders(&mut self, functions: &Functions) {
        let [has_threads, has_rest] =
            ["pthread_create", "execve"].map(|it| functions.named(it).is_some());
        let is_forwarder = |name: &str| {
            !has_threads && name.starts_with("pthread_") || !has_rest && name.ends_with("fork")
        };
        self.by_function.retain(|&index, interest| {
            (has_rest || *interest != Interest::Notify(Hook::LongJump))
                && !functions.all[index].symbols.iter().any(|name| is_forwarder(name))
        });
    }

    /// Adds the functions that may set up signals or sockets, install a seccomp filter or call `execve`
    /// by a system call of their own. Of the program's, only those that `may_patch` allows.
    pub fn watch_system_calls(
        &mut self,
        elf: &Elf,
        functions: &Functions,
        role: Role,
        may_patch: impl Fn(usize) -> bool,
    ) {
        const OF_LIBC: [&str; 6] =
            ["syscall", "sigaltstack", "prctl", "sigaction", "__libc_sigaction", "setsockopt"];
        let finder = memchr::memmem::Finder::new(&arch::SYSCALL);
        let has_instruction = |function: &Function| {
            finder.find(&elf.code_from(function.start)[..function.len as usize]).is_some()
        };
        let all = functions.all.iter().enumerate().filter(|&(index, function)| match role {
            Role::Libc => function.symbols.iter().any(|name| OF_LIBC.contains(&&**name)),
            Role::Program => may_patch(functions.whole(index)) && has_instruction(function),
            Role::Loader | Role::LanguageRuntime => false,
        });
        self.system_callers = all.map(|(index, _)| index).collect();
    }
}

pub(crate) fn matching(
    functions: &Functions,
    classify: &dyn Fn(&str) -> Option<Interest>,
) -> FxHashMap<usize, Interest> {
    let whole = functions.all.iter().enumerate().filter(|(_, function)| function.part_of.is_none());
    whole
        .filter_map(|(index, function)| {
            Some((index, function.symbols.iter().find_map(|name| classify(name))?))
        })
        .collect()
}

/// Whether the file is Rust code that gets its memory elsewhere than from the C library.
fn bypasses_malloc(elf: &Elf, functions: &Functions, entries: &FxHashMap<usize, Interest>) -> bool {
    // A Rust `dylib` imports the entry points from the standard library or the executable.
    let is_allocator = |name: &str| {
        matches!(name, "malloc" | "calloc" | "realloc")
            || ["__rust_", "__rdl_"].iter().any(|prefix| rust_allocator(name, prefix).is_some())
    };
    let slots = LazyCell::new(|| {
        Vec::from_iter(elf.imports().filter(|(_, name)| is_allocator(name)).map(|(slot, _)| slot))
    });
    let imports_allocator = |function: &Function| {
        let code = &elf.code_from(function.start)[..function.len as usize];
        arch::addresses_used(code, function.start).any(|address| slots.contains(&address))
    };
    if entries.is_empty() {
        // The entry points have been inlined away, also into the code that grows a `Vec`.
        let grows_vec = |function: &&Function| {
            function.symbol().contains("finish_grow") && function.symbol().contains("raw_vec")
        };
        !functions.all.iter().filter(grows_vec).all(imports_allocator)
    } else {
        !entries.keys().any(|&index| imports_allocator(&functions.all[index]))
    }
}

/// The hook for a function that every kind of recording must hear of.
fn system_hook(symbol: &str, role: Role) -> Option<Interest> {
    Some(Interest::Notify(match symbol {
        "_dl_debug_state" if role == Role::Loader => Hook::ModulesChanged,
        _ if role != Role::Libc => return None,
        "pthread_create" => Hook::ThreadCreate,
        "__call_tls_dtors" => Hook::ThreadEnd,
        "makecontext" => Hook::MakeContext,
        "clone" => Hook::Clone,
        "_exit" => Hook::ProcessEnd,
        // `system`, `popen`, `posix_spawn` and the whole `exec` family end up in these.
        "execve" => Hook::Execve,
        "execveat" => Hook::Execveat,
        "fexecve" => Hook::Fexecve,
        "sigsuspend" => Hook::Sigsuspend,
        "ppoll" => Hook::Ppoll,
        "pselect" => Hook::Pselect,
        "epoll_pwait" => Hook::EpollPwait,
        "epoll_pwait2" => Hook::EpollPwait2,
        _ => return None,
    }))
}

/// The calls after which the runtime must no longer change code as it likes.
fn code_hook(symbol: &str) -> Option<Interest> {
    matches!(symbol, "mprotect" | "pkey_mprotect").then_some(Interest::Notify(Hook::Protect))
}

fn heap_hook(symbol: &str, heap: HeapMode) -> Option<Interest> {
    let (interest, needed_from) = match symbol {
        "exit" => (Interest::Notify(Hook::Exit), HeapMode::Census),
        "mmap" => (wrap(Allocator::Map), HeapMode::Census),
        "mremap" => (wrap(Allocator::Remap), HeapMode::Census),
        "munmap" => (Interest::Notify(Hook::Unmap), HeapMode::Census),
        "select" => (Interest::Notify(Hook::Select), HeapMode::Retainers),
        "epoll_wait" => (Interest::Notify(Hook::EpollWait), HeapMode::Retainers),
        _ => return None,
    };
    (heap >= needed_from).then_some(interest)
}

/// Newer compilers mangle these names, but keep the old one at the end.
fn rust_allocator(symbol: &str, prefix: &str) -> Option<Interest> {
    let ends_with = |name| symbol.strip_suffix(name).is_some_and(|rest| rest.ends_with(prefix));
    let allocates = ends_with("alloc") || ends_with("alloc_zeroed");
    let allocator = if allocates {
        Some(Allocator::SizeFirst)
    } else {
        ends_with("realloc").then_some(Allocator::RustRealloc)
    };
    allocator.map(wrap)
}
