//! Answering the runtime. The program waits meanwhile.

use super::arena::Arena;
use super::catalogue::{Catalogue, Identity, Opened};
use super::proc::{Mapping, mappings, reach};
use super::{Event, program};
use super::{openmp, task_sites::Finder};
use costscope_wire::{BlockKind, Exec, Request};
use rustc_hash::FxHashMap;
use rustix::thread::futex;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const VDSO: &str = "linux-vdso.so.1";

/// Ends the service, even if its holder panics, so that the program never waits in vain.
pub struct StopOnDrop<'a>(pub &'a Arena);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.close();
        for bell in [&self.0.session().doorbell, &self.0.session().tracing.bell] {
            bell.fetch_add(1, Release);
            let _ = futex::wake(bell, futex::Flags::empty(), 1);
        }
    }
}

/// Runs `work` now, and after each time that the bell rings, until the service ends.
pub fn on_bell(arena: &Arena, bell: &AtomicU32, mut work: impl FnMut()) {
    loop {
        let rung = bell.load(Acquire);
        if arena.is_closed() {
            return;
        }
        work();
        let _ = futex::wait(bell, futex::Flags::empty(), rung, None);
    }
}

pub fn answer(request: &Request, answer: u64) {
    request.answer.store(answer, Relaxed);
    request.answered.store(1, Release);
    let _ = futex::wake(&request.answered, futex::Flags::empty(), 1);
}

/// `forward` gets the requests that are the collector's to answer.
pub(super) fn serve(arena: &Arena, catalogue: &Catalogue, forward: impl Fn(Event)) {
    let _stop = StopOnDrop(arena);
    let session = arena.session();
    let mut server = Server { arena, catalogue, plans: FxHashMap::default(), vdso: None };
    let mut finder = Finder::default();
    on_bell(arena, &session.doorbell, || {
        use BlockKind::*;
        for (offset, kind) in arena.drain(&session.requests) {
            let Some(request) = arena.get::<Request>(offset) else { continue };
            let pid = request.pid.load(Relaxed);
            let path = PathBuf::from(OsString::from_vec(request.path.bytes().collect()));
            let result = match (kind, &catalogue.task_sites) {
                (BeginRequest | EndRequest | PauseRequest | CensusRequest, _) => {
                    forward(Event::Asked(offset, kind));
                    continue;
                }
                (PlanRequest, _) => server.plan(pid, &path, request.address.load(Relaxed)),
                (ExecRequest, _) => server.follow(pid, &path).map_or(0, |how| how as u64),
                (ScopeRequest, _) => catalogue.scope_key(request).into(),
                (SiteRequest, Some(sites)) => {
                    let module = catalogue.module(request.file.load(Relaxed));
                    finder.answer(request, module, sites, catalogue.debug_directories).pack()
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
    arena: &'a Arena,
    catalogue: &'a Catalogue<'a>,
    plans: FxHashMap<Identity, u64>,
    vdso: Option<u64>,
}

impl Server<'_> {
    /// How a program that is about to be executed gets the runtime, if it can.
    fn follow(&self, pid: u32, path: &Path) -> Option<Exec> {
        if let Err(why) = program::check(path, &|path| reach(pid, path)) {
            self.catalogue.note_on_file(format!(
                "{} and its children are not in the profile: {why}.",
                path.display()
            ));
            return None;
        }
        self.catalogue.expect_process(pid);
        let with_openmp = openmp::prepare(&reach(pid, path), self.arena, self.catalogue);
        Some(if with_openmp { Exec::FollowWithOpenMp } else { Exec::Follow })
    }

    /// The offset of a module's plan, or 0.
    fn plan(&mut self, pid: u32, path: &Path, address: u64) -> u64 {
        if path == Path::new(VDSO) {
            return *self.vdso.get_or_insert_with(|| {
                open_vdso().and_then(|vdso| self.catalogue.add(vdso)).unwrap_or(0)
            });
        }
        let failed = |error: io::Error| {
            let name = if path.as_os_str().is_empty() { Path::new("A program") } else { path };
            self.catalogue.note_on_file(format!(
                "{} has no cost centres, since it could not be read: {error}.",
                name.display()
            ));
            0
        };
        open_module(pid, path, address).map_or_else(failed, |opened| {
            *self
                .plans
                .entry(opened.identity)
                .or_insert_with(|| self.catalogue.add(opened).unwrap_or_else(failed))
        })
    }
}

fn open_module(pid: u32, path: &Path, address: u64) -> io::Result<Opened> {
    let is_executable = path.as_os_str().is_empty();
    let reachable = if is_executable {
        // `exe` is the loader if that was run with the program as its argument, so it comes second.
        let mapped = mappings(pid)?.into_iter().find(|mapping| mapping.range.contains(&address));
        mapped
            .map(|mapping| reach(pid, &mapping.name))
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
    Ok(Opened { name, path: real_path, identity: Identity::of(&file.metadata()?), file })
}

/// The kernel maps the same vDSO into every process, so a copy of ours will do.
fn open_vdso() -> io::Result<Opened> {
    let Mapping { range, .. } = mappings("self")?
        .into_iter()
        .find(|mapping| mapping.name == Path::new("[vdso]"))
        .ok_or(io::ErrorKind::NotFound)?;
    let mut image = vec![0; (range.end - range.start) as usize];
    File::open("/proc/self/mem")?.read_exact_at(&mut image, range.start)?;
    let mut file = File::from(rustix::fs::memfd_create(VDSO, rustix::fs::MemfdFlags::CLOEXEC)?);
    file.write_all(&image)?;
    Ok(Opened {
        name: VDSO.into(),
        path: VDSO.into(),
        identity: Identity::of(&file.metadata()?),
        file,
    })
}
