//! Running a program that was built for gcc's OpenMP runtime on LLVM's, which alone tells what it does.

use crate::caveats::CaveatSink;
use crate::options::Options;
use costscope_binary::{self as binary, Elf, Functions};
use costscope_model::{CaveatKind, Mode};
use costscope_wire::Session;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub const GNU_RUNTIME: &str = "libgomp.so";
pub const UNSEEN: &str = "OpenMP ran on gcc's runtime, so its tasks and barriers are not in the graph, and its spinning counts as work.";
const REPLACED: &str =
    "OpenMP ran on LLVM's runtime in place of gcc's, which does not report its tasks.";

fn find_library() -> Option<PathBuf> {
    let own = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let usual = ["/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib", "/usr/local/lib"];
    let folders = std::env::split_paths(&own).chain(usual.map(PathBuf::from));
    let mut paths =
        folders.flat_map(|folder| ["libomp.so.5", "libomp.so"].map(|it| folder.join(it)));
    paths.find_map(|path| path.canonicalize().ok())
}

/// Says whether LLVM's runtime is to be preloaded into a program, and if so puts its path in the arena.
pub fn prepare(program: &Path, options: &Options, session: &Session, caveats: &CaveatSink) -> bool {
    let add_caveat = |text: String| caveats.add(CaveatKind::ApproximateGraph.says(text));
    let map = |path: &Path| binary::map(&File::open(path).ok()?).ok();
    let prepared = || {
        let data =
            map(Some(program).filter(|it| options.mode.mode() == Mode::Tasks && it.is_file())?)?;
        let needed =
            Some(Elf::parse(&data).ok()?.gnu_openmp_imports()).filter(|it| !it.is_empty())?;
        let Some(path) = find_library() else {
            add_caveat("To see the tasks and loops of a program from gcc, install LLVM's OpenMP runtime (on Debian, libomp-dev).".into());
            return None;
        };
        let functions = Functions::read(&Elf::parse(&map(&path)?).ok()?, None);
        if let Some(missing) = needed.iter().find(|name| functions.named(name).is_none()) {
            add_caveat(format!(
                "{} lacks {missing}, so it cannot stand in for gcc's OpenMP runtime. Build with clang, or install a newer libomp.",
                path.display()
            ));
            return None;
        }
        let (kept, path) = (&session.tasking.openmp_path, path.as_os_str().as_bytes());
        kept.set(path.iter().copied());
        kept.bytes().eq(path.iter().copied()).then(|| add_caveat(REPLACED.into()))
    };
    prepared().is_some()
}
