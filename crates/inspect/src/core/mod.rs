//! Inspecting a core file, from the kernel or from `gcore`.

mod file;
mod notes;
mod unpack;

pub use notes::auxiliary;

use crate::capture::Capture;
use crate::contents::{Contents, MAX_GUARD};
use crate::inspection;
use crate::modules::{Modules, path_of};
use crate::options::{Error, Options, Step, User};
use crate::proc::{Backing, Mapping};
use crate::ranges::Ranges;
use crate::resident::{self, Area};
use costscope_model::{CaveatKind, ProcessAddr, Profile, RetainerSet};
use costscope_retain::Memory;
use file::CoreFile;
use notes::Notes;
use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::time::SystemTime;

/// Whether a file is a core, compressed or not. A pipe is never read.
pub fn is_core(path: &Path) -> bool {
    path.is_file() && File::open(path).and_then(|it| unpack::holds_core(&it)).unwrap_or(false)
}

/// The mappings in order. `gcore` has no segment for a file's pages that were not written to.
fn mappings(core: &CoreFile, notes: &Notes) -> Vec<Mapping> {
    let [stack, vdso] = [libc::AT_RANDOM, libc::AT_SYSINFO_EHDR]
        .map(|it| auxiliary(&notes.auxiliary, it).unwrap_or(0));
    let mapping = |range, is_writable, offset, backing| Mapping {
        range,
        is_writable,
        is_shared: false,
        is_code: false,
        inode: 0,
        offset,
        backing,
    };
    let writable = Ranges::from_iter(
        core.segments.iter().filter(|it| it.is_writable).map(|it| it.range.clone()),
    );
    let of_files = notes.files.iter().map(|it| {
        mapping(
            it.range.clone(),
            writable.around(it.range.start).is_some(),
            it.offset,
            Backing::Path(it.path.clone()),
        )
    });
    let others = core.segments.iter().map(|it| {
        let backing = [(stack, Backing::Stack), (vdso, Backing::Vdso)]
            .into_iter()
            .find(|(at, _)| it.range.contains(at));
        mapping(it.range.clone(), it.is_writable, 0, backing.map_or(Backing::Anonymous, |it| it.1))
    });
    let mut all = Vec::from_iter(of_files.chain(others));
    all.sort_by_key(|it| it.range.start);
    all.dedup_by(|next, last| next.range.start < last.range.end);
    // It has none for a guard page either.
    let holes = all
        .windows(2)
        .filter(|it| it.iter().all(|it| it.backing == Backing::Anonymous))
        .map(|it| it[0].range.end..it[1].range.start);
    let guards = Vec::from_iter(
        holes
            .filter(|it| (1..=MAX_GUARD).contains(&(it.end - it.start)))
            .map(|it| mapping(it, false, 0, Backing::Anonymous)),
    );
    all.extend(guards);
    all.sort_by_key(|it| it.range.start);
    all
}

/// A core does not say what was resident, so the writable pages that hold data stand for that.
fn areas(core: &CoreFile, mappings: &[Mapping]) -> Vec<Area> {
    let area = |mapping: &Mapping| {
        let bytes = core.filled.within(mapping.range.clone()).map(|it| it.end - it.start).sum();
        let contents = match path_of(mapping) {
            Some(path) => resident::Contents::File(
                path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            ),
            None if mapping.backing == Backing::Stack => resident::Contents::FirstStack,
            None => resident::Contents::Anonymous,
        };
        Area {
            range: mapping.range.clone(),
            contents,
            resident: bytes,
            anonymous: bytes,
            swapped: 0,
            is_code: false,
            is_locked: false,
            is_inherited: true,
            is_watched: false,
        }
    };
    mappings.iter().map(area).collect()
}

/// The writable memory that the core lacks, and why. The kernel also leaves out a mapping that was never used.
fn lost(
    core: &CoreFile,
    modules: &Modules,
    stacks: impl Iterator<Item = u64>,
) -> Option<(Vec<Range<u64>>, &'static str)> {
    let writable = || core.segments.iter().filter(|it| it.is_writable);
    let cut = Vec::from_iter(
        writable()
            .filter(|it| it.present < it.dumped)
            .map(|it| it.range.start + it.present..it.range.end),
    );
    if !cut.is_empty() {
        return Some((cut, "It was cut off, as by `ulimit -c` or systemd's ProcessSizeMax."));
    }
    let program = &modules.loaded.first()?.module;
    let data = program.image.writable.iter().map(|it| it.start.wrapping_add(program.bias.0));
    let mut missing = Vec::from_iter(
        stacks
            .chain(data.take(1))
            .filter(|&it| core.word(it).is_none())
            .map(|it| it..it.saturating_add(4096)),
    );
    let is_filtered = !missing.is_empty();
    missing.extend(writable().filter(|it| it.dumped == 0).map(|it| it.range.clone()));
    let why = match is_filtered {
        true => "It was filtered; see /proc/PID/coredump_filter.",
        false => "That was never used, or was left out by MADV_DONTDUMP or coredump_filter.",
    };
    Some((missing, why))
}

/// A core, with the modules' files for the constants and code that it leaves out.
struct WithFiles<'a>(&'a CoreFile, &'a Modules<'a>);

impl Memory for WithFiles<'_> {
    fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        let done = self.0.read(address, bytes);
        let next = ProcessAddr(address.wrapping_add(done as u64));
        let mut modules =
            self.1.loaded.iter().map(|it| &it.module).take_while(|_| done < bytes.len());
        let Some((module, own)) = modules.find_map(|it| Some((it, it.own_address(next)?))) else {
            return done;
        };
        // A page ends the read, since the core may have the next one.
        let constants = module.image.constants_from(own);
        let len = constants.len().min(bytes.len() - done).min(4096 - next.0 as usize % 4096);
        bytes[done..][..len].copy_from_slice(&constants[..len]);
        done + len
            + if len == 0 { 0 } else { self.read(next.0 + len as u64, &mut bytes[done + len..]) }
    }

    fn touched(&self, range: Range<u64>) -> Vec<Range<u64>> {
        self.0.touched(range)
    }
}

/// Takes one census of the heap in a core file.
pub fn inspect_core(path: &Path, options: &Options, user: &dyn User) -> Result<Profile, Error> {
    let written =
        path.metadata()?.modified()?.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    is_core(path).then_some(()).ok_or(Error::NotACore)?;
    let (mut core, notes) =
        CoreFile::open(unpack::unpacked(File::open(path)?, || user.progress(Step::Unpacking))?)?;
    let mappings = mappings(&core, &notes);
    let Notes { process, name, mut threads, signalled, auxiliary: vector, .. } = notes;
    let no_notes =
        || Error::Damaged("it was cut off before its notes, which name its threads and files");
    let (process, entry) = process
        .zip(auxiliary(&vector, libc::AT_ENTRY))
        .filter(|_| !threads.is_empty())
        .ok_or_else(no_notes)?;
    threads
        .iter_mut()
        .for_each(|it| (it.is_first, it.name) = (it.tid == process.pid, name.clone()));
    threads.sort_by_key(|it| (!it.is_first, it.tid));
    let mut modules = Modules::new(options, user, None, entry);
    modules.load(&core, &mappings)?;
    user.progress(Step::Scanning);
    let anonymous = Ranges::from_iter(
        mappings.iter().filter(|it| it.backing == Backing::Anonymous).map(|it| it.range.clone()),
    );
    core.scan(|it| anonymous.around(it).is_some());
    let memory = WithFiles(&core, &modules);
    let capture = Capture {
        process,
        unix_ms: written.as_millis() as i64,
        memory: &memory,
        signalled,
        kernel_words: Vec::new(),
        areas: areas(&core, &mappings),
        resident: core.filled.to_vec(),
        shared: Vec::new(),
        lost: lost(&core, &modules, threads.iter().filter_map(|it| it.registers[costscope_binary::STACK_POINTER])),
        caveats: vec![CaveatKind::UnexplainedRss.says("A core does not say what was resident, so its writable pages that hold data stand for RSS.")],
        mappings,
        threads,
    };
    user.progress(Step::FindingBlocks);
    let contents = Contents::read(&capture, &modules.loaded)?;
    let mut profile = inspection::profile(capture, &modules, contents, options, user)?;
    if profile.heap.names.sets.contains(&RetainerSet::Unreachable) {
        profile.caveats.add(CaveatKind::Hint.says("A core lacks the pointers in epoll sets and timers, and one from gcore lacks memory under MADV_DONTDUMP without a sign. If the program has those, they may hold what seems to have leaked."));
    }
    Ok(profile)
}
