//! From unwound samples to the rows of a profile.

use super::tracker::Who;
use crate::stacks::{Frame, Stack};
use costscope_binary::{BinaryFile, Elf, Functions, Locator, Role, Symboliser, function_centre};
use costscope_model::recursion::Cutter;
use costscope_model::{
    Binary, BinaryId, Call, CallId, CallSiteId, CentreId, CentreKind, CodeAddress, CostCentre,
    FileAddr, Lines, ProcessId, Thread, ThreadId, Tick, TickSite, Update,
};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// What has been read of a file that has samples.
struct Symbols {
    binary: Binary,
    role: Role,
    functions: Functions,
    symboliser: Option<Symboliser>,
}

impl Symbols {
    fn read(file: &BinaryFile) -> Option<Self> {
        file.with_elf(|elf| {
            let role = Role::of(elf);
            let debug = if role == Role::Program {
                file.best_debug_file(elf)
            } else {
                file.debug_file(elf)
            };
            let functions = Functions::read(
                elf,
                debug.as_ref().and_then(|it| Elf::parse(&it.data).ok()).as_ref(),
            );
            let path = file.path.to_string_lossy().into_owned();
            let binary = Binary {
                name: file.name.clone(),
                path,
                build_id: elf.build_id().into(),
                packages: elf.packages(),
                ..Binary::default()
            };
            // The C library's DWARF takes longer to read than a short program takes to run.
            Some(Self {
                binary,
                role,
                functions,
                symboliser: (role == Role::Program).then(|| file.symboliser()).flatten(),
            })
        })
    }
}

/// The files by their numbers.
#[derive(Default)]
pub struct Library {
    pub files: Vec<Arc<BinaryFile>>,
    symbols: FxHashMap<u32, Option<Symbols>>,
}

impl Library {
    fn get(&mut self, file: u32) -> Option<&Symbols> {
        let source = &self.files[file as usize];
        self.symbols.entry(file).or_insert_with(|| Symbols::read(source)).as_ref()
    }

    /// A file that has been written to may no longer have the pages that are mapped.
    pub fn drop_changed(&mut self) {
        for (&file, symbols) in &mut self.symbols {
            symbols
                .as_mut()
                .map(|it| it.symboliser.take_if(|_| !self.files[file as usize].is_unchanged()));
        }
    }

    fn function(&mut self, frame: &Frame) -> Option<(Role, &str)> {
        let (file, address) = frame.code?;
        let Symbols { role, functions, .. } = self.get(file)?;
        Some((
            *role,
            functions
                .containing(address.0)
                .map_or("", |it| functions.all[functions.whole(it)].symbol()),
        ))
    }

    /// Drops the frames that every program or thread starts with. A stack that reaches `main` is whole.
    pub fn trim(&mut self, Stack { frames, is_whole }: &mut Stack) {
        const STARTERS: [&str; 6] =
            ["_start", "start_thread", "__clone", "clone", "__clone3", "clone3"];
        // A handler returns to a trampoline, which would get the name of whatever code lies before it.
        let mut are_trampolines =
            Vec::from_iter(frames.iter().skip(1).map(|it| it.is_interrupted)).into_iter();
        frames.retain(|_| are_trampolines.next() != Some(true));
        if let Some(main) =
            frames.iter().rposition(|it| self.function(it) == Some((Role::Program, "main")))
        {
            frames.truncate(main + 1);
            *is_whole = true;
        }
        while *is_whole
            && frames.len() > 1
            && frames
                .last()
                .and_then(|it| self.function(it))
                .is_some_and(|it| it.0 == Role::Libc || STARTERS.contains(&it.1))
        {
            frames.pop();
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    /// A file's function by its index, or else its unnamed code.
    Code(u32, Option<usize>),
    Special(&'static str),
}

pub struct Builder {
    pub pending: Update,
    locator: Locator,
    binaries: FxHashMap<u32, BinaryId>,
    centres: FxHashMap<Key, CentreId>,
    sites: FxHashMap<CodeAddress, CallSiteId>,
    calls: Vec<Call>,
    /// The stack that each call leads to, by the recursion rule.
    pushed: FxHashMap<Call, CallId>,
    cutter: Cutter<CallId, CentreId>,
    processes: FxHashMap<u64, ProcessId>,
    threads: FxHashMap<u64, (ThreadId, String)>,
}

impl Default for Builder {
    fn default() -> Self {
        let (pending, binaries, centres, sites, pushed, cutter, processes, threads) =
            Default::default();
        let (locator, calls) =
            (Locator::after(&Lines::default()), vec![Call::new(CallId::ROOT, CentreId::MAIN)]);
        Self {
            pending,
            locator,
            binaries,
            centres,
            sites,
            calls,
            pushed,
            cutter,
            processes,
            threads,
        }
    }
}

impl Builder {
    pub fn thread(&mut self, who: &Who) -> ThreadId {
        let (next_process, next_thread) =
            (ProcessId(self.processes.len() as u32), ThreadId(self.threads.len() as u32));
        let (id, name) = self.threads.entry(who.thread).or_insert_with(|| {
            let process = *self.processes.entry(who.process.0).or_insert_with(|| {
                self.pending.processes.push(who.process.1.clone());
                next_process
            });
            self.pending.threads.push(Thread {
                process,
                tid: who.tid,
                name: who.name.clone(),
                origin: None,
            });
            (next_thread, who.name.clone())
        });
        if *name != who.name {
            name.clone_from(&who.name);
            self.pending.renamed.push((*id, who.name.clone()));
        }
        *id
    }

    fn centre(&mut self, key: Key, make: impl FnOnce() -> CostCentre) -> CentreId {
        let next = CentreId(self.centres.len() as u32 + 1);
        *self.centres.entry(key).or_insert_with(|| {
            self.pending.centres.push(make());
            next
        })
    }

    fn push(&mut self, call: Call) -> CallId {
        *self.pushed.entry(call).or_insert_with(|| {
            let split = |it: CallId| (self.calls[it.index()].parent, self.calls[it.index()].centre);
            self.cutter.cut_back(call.parent, call.centre, split).unwrap_or_else(|| {
                self.calls.push(call);
                self.pending.calls.push(call);
                CallId(self.calls.len() as u32 - 1)
            })
        })
    }

    fn special(&mut self, label: &'static str) -> CentreId {
        let kind = if label.starts_with('[') { CentreKind::Leaf } else { CentreKind::BuiltIn };
        self.centre(Key::Special(label), || CostCentre::new(kind, label, "SYSTEM"))
    }

    /// A frame's centre and address. A jump through the PLT is no frame of its own.
    fn place(
        &mut self,
        frame: &Frame,
        library: &mut Library,
    ) -> Option<(CentreId, Option<CodeAddress>)> {
        let Some(((file, address), symbols)) =
            frame.code.and_then(|it| Some((it, library.get(it.0)?)))
        else {
            return Some((self.special("[generated-code]"), None));
        };
        let Symbols { binary: Binary { name, .. }, role, functions, symboliser } = symbols;
        (!functions.is_in_plt(address.0)).then_some(())?;
        let next = BinaryId(self.binaries.len() as u32);
        let binary = *self.binaries.entry(file).or_insert_with(|| {
            self.pending.binaries.push(symbols.binary.clone());
            next
        });
        let (code, index) = (
            CodeAddress { binary, address },
            functions.containing(address.0).map(|it| functions.whole(it)),
        );
        symboliser.as_ref().inspect(|it| self.locator.add(it, code));
        let make = || match index.map(|it| &functions.all[it]) {
            Some(function) => {
                let kind =
                    if *role == Role::Program { CentreKind::Function } else { CentreKind::Leaf };
                CostCentre {
                    code: Some(CodeAddress { binary, address: FileAddr(function.start) }),
                    ..function_centre(kind, function, name, symboliser.as_ref())
                }
            }
            None => CostCentre::new(CentreKind::Leaf, format!("[{name}]"), name),
        };
        Some((self.centre(Key::Code(file, index), make), Some(code)))
    }

    fn site(&mut self, call: Option<CodeAddress>) -> CallSiteId {
        let Some(CodeAddress { binary, address }) = call else { return CallSiteId::UNKNOWN };
        let (site, next) = (
            CodeAddress { binary, address: FileAddr(address.0.wrapping_add(1)) },
            CallSiteId(self.sites.len() as u32 + 1),
        );
        *self.sites.entry(site).or_insert_with(|| {
            self.pending.call_sites.push(site);
            next
        })
    }

    /// A stack's call, and the address in its last function.
    pub fn call(&mut self, stack: &Stack, library: &mut Library) -> (CallId, Option<CodeAddress>) {
        let (mut call, mut code) = (CallId::ROOT, None);
        if !stack.is_whole {
            let centre = self.special("[incomplete]");
            call = self.push(Call::new(call, centre));
        }
        for frame in stack.frames.iter().rev() {
            if let Some((centre, own)) = self.place(frame, library) {
                let site = self.site(std::mem::replace(&mut code, own));
                call = self.push(Call { parent: call, centre, site });
            }
        }
        (call, code)
    }

    pub fn add_sample(
        &mut self,
        thread: ThreadId,
        stack: &Stack,
        library: &mut Library,
        time_ms: u64,
        count: u64,
    ) {
        let (call, code) = self.call(stack, library);
        self.pending.ticks.push(Tick { site: TickSite { thread, call, code }, time_ms, count });
    }

    /// Adds ticks that have no stack to the first thread.
    pub fn add_unsampled(&mut self, label: &'static str, time_ms: u64, count: u64) {
        if count > 0 && !self.threads.is_empty() {
            let centre = self.special(label);
            let call = self.push(Call::new(CallId::ROOT, centre));
            self.pending.ticks.push(Tick {
                site: TickSite { thread: ThreadId(0), call, code: None },
                time_ms,
                count,
            });
        }
    }

    pub fn take(&mut self, elapsed_ms: u64) -> Update {
        let mut update =
            Update { elapsed_ms, lines: self.locator.take(), ..std::mem::take(&mut self.pending) };
        update.ticks.sort_unstable();
        update
    }
}
