//! Answering the runtime's requests. The program waits meanwhile.

use super::context::{Context, Prepared};
use super::task_sites::SiteFinder;
use super::traced::{Chooser, Traced};
use super::{namespaces, planner};
use crate::arena::{ArenaOffset, StopOnDrop, answer, on_bell};
use crate::start::program;
use costscope_binary::{BinaryFile, Identity};
use costscope_inspect::paths::{self, other_root, reach};
use costscope_inspect::proc::{self, Backing, Mapping};
use costscope_model::{BinaryId, CaveatKind, Measures, Mode};
use costscope_wire::{BlockKind, Request};
use rustc_hash::FxHashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;

const VDSO: &str = "linux-vdso.so.1";

/// `executing` gets the id of each process that is about to run a program with the runtime in it,
/// and `forward` the requests that are the collector's to answer.
pub fn serve(context: &Context, executing: Sender<u32>, forward: impl Fn(ArenaOffset, BlockKind)) {
    let Context { arena, modules, scopes, selector, task_sites, .. } = context;
    let (_stop, session) = (StopOnDrop(arena), arena.session());
    let (plans, vdso, chooser) = Default::default();
    let mut server = Server { context, executing, plans, vdso, chooser };
    let mut finder = SiteFinder::default();
    on_bell(arena, &session.doorbell, || {
        use BlockKind::*;
        for (offset, kind) in arena.drain(&session.requests) {
            let Some(request) = arena.get::<Request>(offset) else { continue };
            let pid = request.pid.load(Relaxed);
            let path = PathBuf::from(OsString::from_vec(request.path.bytes().collect()));
            let result = match kind {
                BeginRequest | EndRequest | PauseRequest | CensusRequest | HighRequest => {
                    forward(offset, kind);
                    continue;
                }
                PlanRequest => {
                    server.plan(pid, &path, request.address.load(Relaxed)).map_or(0, |it| it.0)
                }
                ExecRequest => server.follows(pid, &path).into(),
                IdentityRequest => namespaces::identify(arena, offset, pid).unwrap_or(0),
                HandoverRequest => {
                    let socket = request.address.load(Relaxed) as i32;
                    namespaces::hand_over(arena, pid, socket).is_some().into()
                }
                ScopeRequest => scopes.key(request, modules, selector).into(),
                SiteRequest if context.options.mode.mode() == Mode::Tasks => {
                    let module = modules.get(BinaryId(request.file.load(Relaxed)));
                    finder.answer(request, module, task_sites).pack()
                }
                _ => {
                    arena.check(false);
                    0
                }
            };
            answer(request, result);
        }
    });
}

struct Server<'a> {
    context: &'a Context<'a>,
    executing: Sender<u32>,
    /// The offset of each file's plan, or nothing if the file has none.
    plans: FxHashMap<Identity, Option<ArenaOffset>>,
    vdso: Option<Option<ArenaOffset>>,
    chooser: Chooser,
}

impl Server<'_> {
    /// Whether a program that is about to be executed can get the runtime.
    fn follows(&self, pid: u32, path: &Path) -> bool {
        if let Err(why) = program::check(path, &|path| reach(pid, path)) {
            let text =
                format!("{} and its children are not in the profile: {why}.", path.display());
            self.context.caveats.add(CaveatKind::UnprofiledProcess.says(text));
            return false;
        }
        let _ = self.executing.send(pid);
        true
    }

    /// The offset of the plan for the module at `path`, which has `address` in it.
    fn plan(&mut self, pid: u32, path: &Path, address: u64) -> Option<ArenaOffset> {
        let context = self.context;
        if path == Path::new(VDSO) {
            let plan =
                || open_vdso().and_then(|vdso| planner::add(vdso, Traced::None, context)).ok();
            return *self.vdso.get_or_insert_with(plan);
        }
        let take = |all: &mut Vec<Prepared>| {
            Some(all.swap_remove(all.iter().position(|it| it.span.contains(&address))?))
        };
        if let Some(prepared) = context.prepared.lock().ok().and_then(|mut it| take(&mut it)) {
            self.plans.insert(prepared.identity, Some(prepared.plan));
            return Some(prepared.plan);
        }
        let failed = |error: &io::Error| {
            let name = if path.as_os_str().is_empty() { Path::new("A program") } else { path };
            let text = format!(
                "{} has no cost centres, since it could not be read: {error}.",
                name.display()
            );
            context.caveats.add(CaveatKind::UnpatchedCode.says(text).touching(Measures::COUNTS));
        };
        let file = open_module(pid, path, address, &context.options.debug_directories);
        let file = file.inspect_err(failed).ok()?;
        *self.plans.entry(file.identity).or_insert_with(|| {
            let is_executable = path.as_os_str().is_empty();
            let traced = self.chooser.choose(context.options, pid, &file, is_executable);
            planner::add(file, traced, context).inspect_err(failed).ok()
        })
    }
}

fn open_module(
    pid: u32,
    path: &Path,
    address: u64,
    debug_directories: &[PathBuf],
) -> io::Result<BinaryFile> {
    let is_executable = path.as_os_str().is_empty();
    let reachable = if is_executable {
        // `exe` is the loader if that was run with the program as its argument, so it comes second.
        proc::mapped_file(pid, address)?
            .map(|path| reach(pid, &path))
            .filter(|path| path.is_file())
            .unwrap_or(format!("/proc/{pid}/exe").into())
    } else {
        reach(pid, path)
    };
    if !reachable.metadata()?.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let file = File::open(reachable)?;
    let real_path = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    let name = if is_executable { &real_path } else { path }
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned();
    let directories =
        paths::debug_directories(debug_directories, other_root(pid).as_deref(), &real_path);
    BinaryFile::new(name, real_path, file, &directories)
}

/// The kernel maps the same vDSO into every process, so a copy of ours will do.
fn open_vdso() -> io::Result<BinaryFile> {
    let Mapping { range, .. } = proc::mappings("self")?
        .into_iter()
        .find(|mapping| mapping.backing == Backing::Vdso)
        .ok_or(io::ErrorKind::NotFound)?;
    let mut image = vec![0; (range.end - range.start) as usize];
    File::open("/proc/self/mem")?.read_exact_at(&mut image, range.start)?;
    let mut file = File::from(rustix::fs::memfd_create(VDSO, rustix::fs::MemfdFlags::CLOEXEC)?);
    file.write_all(&image)?;
    BinaryFile::new(VDSO.into(), VDSO.into(), file, &[])
}
