//! Every file that the program has loaded, each analysed and planned once for the whole recording.

use super::annotated::{self, Scope};
use super::arena::{Arena, text_of};
use super::names;
use super::notes::Notes;
use super::selection::Selector;
use super::task_sites::TaskSites;
use crate::Options;
use costscope_binary::{
    self as binary, DebugFile, DebugInfo, Elf, Functions, HiddenAllocator, Hooks, Image,
    Instrumentation, Plan, Reason, Role, Sources, StubRange, Style,
};
use costscope_model::{BinaryId, CentreKind, Layout, TracedAddress};
use costscope_wire::plan::{Array, Header, KEY_STEP};
use costscope_wire::{HeapMode, INTERFACE, Plain, Request, scope_key};
use rustc_hash::FxHashMap;
use std::cell::LazyCell;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Tells files apart, and a file from what it was before a rebuild.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Identity([u64; 3], [i64; 2]);

impl Identity {
    pub fn of(metadata: &Metadata) -> Self {
        Self(
            [metadata.dev(), metadata.ino(), metadata.len()],
            [metadata.mtime(), metadata.mtime_nsec()],
        )
    }
}

/// A file as the server has opened it.
pub struct Opened {
    /// The name that the program knows it by.
    pub name: String,
    pub path: PathBuf,
    pub file: File,
    pub identity: Identity,
}

pub struct Module {
    pub opened: Opened,
    pub build_id: Vec<u8>,
    pub role: Role,
    pub layout: Layout,
    /// Known only in a trace.
    pub instrumentation: Instrumentation,
    pub functions: Functions,
    pub first_key: u32,
    /// In order of index.
    pub counted: Vec<usize>,
    pub left_alone: Vec<(usize, Reason)>,
    pub allocation_shims: Vec<usize>,
    pub has_allocator: bool,
    pub stub_ranges: Vec<StubRange>,
    /// By function, whether its time is that of the open scope. Empty if the file has no annotations.
    pub hosts: Vec<bool>,
}

impl Opened {
    pub fn is_unchanged(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| Identity::of(&metadata) == self.identity)
    }

    /// The file that has its DWARF: itself, or a separate one.
    fn dwarf_holder(&self, debug_directories: &[PathBuf]) -> Option<DebugFile> {
        let data = binary::map(&self.file).ok()?;
        let elf = Elf::parse(&data).ok()?;
        let separate =
            (!elf.has_dwarf()).then(|| DebugFile::find(&elf, &self.path, debug_directories));
        separate.unwrap_or(Some(DebugFile { path: self.path.clone(), data }))
    }

    pub fn sources(&self, debug_directories: &[PathBuf]) -> Option<Sources> {
        Sources::open(self.dwarf_holder(debug_directories)?, &self.path, debug_directories)
    }

    pub fn image(&self, debug_directories: &[PathBuf]) -> Option<Image> {
        let data = binary::map(&self.file).ok().filter(|_| self.is_unchanged())?;
        let separate = DebugFile::find(&Elf::parse(&data).ok()?, &self.path, debug_directories);
        let mut image = Image::open(self.name.clone(), data, separate)?;
        // The C library's DWARF takes long to read, and its few blocks are named well by symbols.
        if image.role == Role::Program {
            let holder = self.dwarf_holder(debug_directories);
            image.debug = holder.and_then(|it| DebugInfo::open(it, &self.path, debug_directories));
        }
        Some(image)
    }
}

#[derive(Default)]
struct Contents {
    modules: Vec<Arc<Module>>,
    scopes: Vec<Arc<Scope>>,
    /// By the texts and line of a request.
    scope_keys: FxHashMap<(String, u32), u32>,
    notes: Notes,
    /// Processes that were about to run a program with the runtime in it.
    executing: Vec<u32>,
}

pub struct Catalogue<'a> {
    arena: &'a Arena,
    pub debug_directories: &'a [PathBuf],
    style: Style,
    heap: HeapMode,
    pub is_trace: bool,
    /// Given if tasks are recorded.
    pub task_sites: Option<TaskSites>,
    pub selector: Selector<'a>,
    contents: Mutex<Contents>,
}

impl<'a> Catalogue<'a> {
    pub fn new(options: &'a Options, arena: &'a Arena) -> Self {
        let selector = Selector::new(&options.selection);
        let style = if options.light { Style::Undoable } else { Style::Fastest };
        Self {
            arena,
            debug_directories: &options.debug_directories,
            style,
            heap: options.heap_mode(),
            is_trace: options.trace.is_some(),
            task_sites: options.tasks.as_ref().map(|_| TaskSites::default()),
            selector,
            contents: Mutex::default(),
        }
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds the modules that `known` lacks. A module's position is its file number.
    pub fn refresh(&self, known: &mut Vec<Arc<Module>>) {
        known.extend_from_slice(&self.contents().modules[known.len()..]);
    }

    pub fn module(&self, file: u32) -> Option<Arc<Module>> {
        self.contents().modules.get(file as usize).cloned()
    }

    pub fn scope(&self, key: u32) -> Option<Arc<Scope>> {
        self.contents().scopes.get(scope_key::index(key)?).cloned()
    }

    /// Every process gets the same key for the same annotation.
    pub fn scope_key(&self, request: &Request) -> u32 {
        let Contents { modules, scopes, scope_keys, .. } = &mut *self.contents();
        let name = (text_of(&request.path), request.line.load(Relaxed));
        *scope_keys.entry(name).or_insert_with_key(|(texts, line)| {
            let file = Some(request.file.load(Relaxed)).filter(|&it| (it as usize) < modules.len());
            let opener = TracedAddress {
                binary: file.map(BinaryId),
                address: request.address.load(Relaxed),
            };
            let centre = annotated::centre(texts, *line);
            let key = scope_key::of_index(scopes.len())
                .filter(|_| self.selector.wants_scope(&centre, self.is_trace));
            scopes.extend(key.map(|_| Arc::new(Scope { centre, opener })));
            key.unwrap_or(scope_key::LEFT_OUT)
        })
    }

    /// As [`Notes::add`].
    pub fn note(&self, note: String) {
        self.contents().notes.add(note);
    }

    /// As [`Notes::add_on_file`].
    pub fn note_on_file(&self, note: String) {
        self.contents().notes.add_on_file(note);
    }

    pub fn take_notes(&self) -> Vec<String> {
        self.contents().notes.take()
    }

    pub fn expect_process(&self, pid: u32) {
        self.contents().executing.push(pid);
    }

    pub fn expects_processes(&self) -> bool {
        !self.contents().executing.is_empty()
    }

    pub fn take_expected_processes(&self) -> Vec<u32> {
        std::mem::take(&mut self.contents().executing)
    }

    /// Plans a file, and returns the plan's offset in the arena. Only one thread may call this.
    pub fn add(&self, opened: Opened) -> io::Result<u64> {
        let data = binary::map(&opened.file)?;
        let elf = Elf::parse(&data).map_err(io::Error::other)?;
        let debug_file = DebugFile::find(&elf, &opened.path, self.debug_directories);
        let debug = debug_file.as_ref().and_then(|file| Elf::parse(&file.data).ok());
        let mut functions = Functions::read(&elf, debug.as_ref());
        let role = Role::of(&elf);
        let (mut hooks, instrumentation) = if self.is_trace {
            (Hooks::for_trace(&elf, &functions, role), Instrumentation::of(&elf, &functions, role))
        } else {
            (Hooks::find(&elf, &functions, role, self.heap), Instrumentation::None)
        };
        if self.task_sites.is_some() {
            hooks.watch_tasks(&functions, role);
        }
        let choose = |role, has_sources: bool| {
            let sources = LazyCell::new(|| opened.sources(self.debug_directories));
            let centre = |index: usize| {
                let sources = if has_sources { sources.as_ref() } else { None };
                names::centre(CentreKind::Function, &functions.all[index], &opened.name, sources)
            };
            self.selector.wanted(
                &functions,
                role,
                [&opened.name, &opened.path.to_string_lossy()],
                centre,
            )
        };
        let sockets = self.sockets(&elf, &opened.name);
        let hosts = if sockets.is_empty() { Vec::new() } else { annotated::hosts(&functions) };
        let (mut wanted, listed) = if self.is_trace {
            // A hook may name a function of any library, if the program has a copy inlined.
            let traced = choose(Role::Program, instrumentation == Instrumentation::CallsHooks);
            (vec![false; traced.len()], self.selector.listed(&functions, &traced, elf.span().start))
        } else {
            (choose(role, true), Vec::new())
        };
        wanted.iter_mut().zip(&hosts).for_each(|(wanted, is_host)| *wanted &= !is_host);

        let (file, first_key) = self.next_numbers(functions.all.len())?;
        let mut plan = Plan::new(&elf, &mut functions, &wanted, &hooks, first_key, self.style);
        plan.header.file = file;
        let offset = self.store(&plan, &listed, &sockets)?;
        self.note_gaps(&opened.name, &functions, &hooks, &plan);
        let Plan { counted, left_alone, stub_ranges, .. } = plan;
        let (build_id, allocation_shims) = (elf.build_id().to_vec(), hooks.allocation_shims);
        let layout = Layout {
            low: elf.span().start,
            high: elf.span().end,
            is_position_independent: elf.is_position_independent(),
            debug_link: elf
                .debug_link()
                .map(|(name, crc)| (String::from_utf8_lossy(name).into(), crc)),
        };
        let module = Module {
            layout,
            instrumentation,
            opened,
            build_id,
            role,
            functions,
            first_key,
            counted,
            left_alone,
            allocation_shims,
            has_allocator: hooks.has_allocator,
            stub_ranges,
            hosts,
        };
        self.contents().modules.push(Arc::new(module));
        Ok(offset)
    }

    /// The places of those that this runtime can serve.
    fn sockets(&self, elf: &Elf, name: &str) -> Vec<u32> {
        let mut sockets = elf.sockets();
        for newer in sockets.extract_if(.., |socket| socket.version > INTERFACE.into()) {
            self.note_on_file(format!(
                "Annotations in {name} are ignored: they were built for version {} of the interface, and this costscope has version {INTERFACE}. Upgrade costscope.",
                newer.version
            ));
        }
        sockets.iter().map(|socket| socket.address.wrapping_sub(elf.span().start) as u32).collect()
    }

    /// The next file number, and the first of enough keys for its functions.
    fn next_numbers(&self, functions: usize) -> io::Result<(u32, u32)> {
        let modules = &self.contents().modules;
        let first_key = modules
            .last()
            .map_or(KEY_STEP, |last| last.first_key + last.functions.all.len() as u32 * KEY_STEP);
        if first_key as usize + functions * KEY_STEP as usize > i32::MAX as usize {
            return Err(io::Error::other(
                "the recording has reached its limit of 268 million functions",
            ));
        }
        Ok((modules.len() as u32, first_key))
    }

    fn store(&self, plan: &Plan, listed: &[u32], sockets: &[u32]) -> io::Result<u64> {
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
            listed: place(listed, &mut len),
            sockets: place(sockets, &mut len),
            len,
            ..plan.header
        };
        let offset = self.arena.take(len as usize).ok_or(io::ErrorKind::OutOfMemory)?;
        let at = |array: Array| offset + u64::from(array.offset);
        self.arena.write(offset, &[header])?;
        self.arena.write(at(header.functions), &plan.functions)?;
        self.arena.write(at(header.edits), &plan.edits)?;
        self.arena.write(at(header.spans), &plan.spans)?;
        self.arena.write(at(header.stubs), &plan.stubs)?;
        self.arena.write(at(header.fixups), &plan.fixups)?;
        self.arena.write(at(header.listed), listed)?;
        self.arena.write(at(header.sockets), sockets)?;
        Ok(offset)
    }

    fn note_gaps(&self, name: &str, functions: &Functions, hooks: &Hooks, plan: &Plan) {
        match hooks.hidden_allocator {
            Some(HiddenAllocator::Stripped(allocator)) => self.note_on_file(format!(
                "Allocation in {name} is not seen: it has {allocator} linked in, and no symbols for it. Profile a build that is not stripped or, in Rust, wrap the allocator in costscope::Allocator."
            )),
            Some(HiddenAllocator::RustGlobal) => self.note_on_file(format!(
                "{name} has a #[global_allocator] of its own. Allocation is not seen wherever the compiler inlined it, so bytes are a lower bound, and live bytes an estimate. To see all of it, wrap it in costscope::Allocator."
            )),
            None => {}
        }
        for &(index, reason) in &plan.unhooked {
            let symbol = functions.all[index].symbol();
            let effect = match self.is_trace {
                true => "trace may lack processes, or end some calls late",
                false if self.task_sites.is_some() => "graph may lack tasks, waits or allocation",
                false => "profile may lack allocation, threads or processes",
            };
            self.note_on_file(format!(
                "Calls of {symbol} in {name} are not seen ({reason}), so the {effect}."
            ));
        }
    }
}
