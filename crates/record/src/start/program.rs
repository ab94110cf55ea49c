//! Whether a program can load the runtime, and if not, what the user can do about it.

use crate::outcome::Error;
use costscope_binary::{self as binary, Elf, Linkage};
use costscope_model::{Caveat, CaveatKind};
use rustix::fs::{Access, StatVfsMountFlags};
use rustix::process::{getgid, getuid};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Unfit {
    #[error("it is a Go program, whose stacks are too small to patch and move; use Go's own pprof")]
    Go,
    #[error(
        "it is statically linked, so nothing can be preloaded into it; link it dynamically (without -static, or for a Rust `gnu` target), or use `run --sample` for its time and `inspect` for its heap"
    )]
    Static,
    #[error(
        "it uses the loader {0}, and only glibc's is supported; build it against glibc, or use `run --sample` for its time and `inspect` for its heap"
    )]
    OtherLoader(String),
    #[error("it is not an x86-64 program; build it for x86-64")]
    OtherProcessor,
    #[error(
        "it is setuid or setgid, or has file capabilities, so the loader ignores preloaded libraries; profile a plain copy, made with `cp`"
    )]
    Privileged,
    #[error("it cannot be read ({0}); give yourself permission to read it")]
    Unreadable(io::Error),
    #[error("it is damaged ({0}); build it again")]
    Damaged(binary::Error),
    #[error("it is a script for {}, and {}", .0.display(), .1)]
    Interpreter(PathBuf, Box<Unfit>),
}

const SETUID: u32 = 0o4000;
const SETGID: u32 = 0o2000;

fn unfit(program: &Path, why: impl ToString) -> Error {
    Error::Unfit { program: program.display().to_string(), why: why.to_string() }
}

/// Finds the program as a shell would, and checks that it can be profiled.
pub fn find(name: &OsStr) -> Result<PathBuf, Error> {
    let path = locate(name)?;
    check(&path, &|path| path.to_owned()).map_err(|why| unfit(name.as_ref(), why))?;
    Ok(path)
}

pub fn locate(name: &OsStr) -> Result<PathBuf, Error> {
    let is_executable =
        |path: &Path| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok();
    let given = Path::new(name);
    let path = if name.as_bytes().contains(&b'/') {
        match given.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(unfit(given, "no such file was found; check the path"))
            }
            Err(error) => Err(unfit(given, format!("{error}; check the path"))),
            Ok(found) if found.is_dir() => {
                Err(unfit(given, "it is a directory; name the program in it"))
            }
            Ok(_) if !is_executable(given) => Err(unfit(
                given,
                "it is not executable; use `chmod +x`, or name its interpreter first",
            )),
            Ok(_) => Ok(given.to_owned()),
        }?
    } else {
        let directories = std::env::var_os("PATH").unwrap_or("/bin:/usr/bin".into());
        let mut candidates = std::env::split_paths(&directories)
            .map(|directory| Path::new(".").join(directory).join(name));
        let remedy = if given.is_file() {
            format!("to run the one here, write ./{}", given.display())
        } else {
            "check the name, or give its path".into()
        };
        candidates
            .find(|path| is_executable(path))
            .ok_or_else(|| unfit(given, format!("it was not found in PATH; {remedy}")))?
    };
    Ok(path)
}

/// `reach` turns a path as the program's starter sees it into one that works here.
pub fn check(path: &Path, reach: &dyn Fn(&Path) -> PathBuf) -> Result<(), Unfit> {
    const MAX_INTERPRETERS: usize = 5;
    check_through(path, reach, MAX_INTERPRETERS)
}

fn check_through(
    path: &Path,
    reach: &dyn Fn(&Path) -> PathBuf,
    interpreters: usize,
) -> Result<(), Unfit> {
    let path = reach(path);
    // Whatever `exec` itself refuses is left to it. Opening a pipe to find out could block.
    if !path.is_file() || interpreters == 0 {
        return Ok(());
    }
    let file = File::open(&path).map_err(Unfit::Unreadable)?;
    let data = binary::map(&file).map_err(Unfit::Unreadable)?;
    let elf = match Elf::parse(&data) {
        Ok(elf) => elf,
        Err(binary::Error::NotElf) => {
            let Some(interpreter) = interpreter(&data) else { return Ok(()) };
            return check_through(interpreter, reach, interpreters - 1)
                .map_err(|why| Unfit::Interpreter(interpreter.into(), why.into()));
        }
        Err(binary::Error::OtherProcessor) => return Err(Unfit::OtherProcessor),
        Err(error) => return Err(Unfit::Damaged(error)),
    };
    match elf.linkage() {
        _ if elf.is_go() => Err(Unfit::Go),
        Linkage::Static => Err(Unfit::Static),
        Linkage::OtherLoader(loader) => Err(Unfit::OtherLoader(loader)),
        Linkage::Glibc if gains_privileges(&file) => Err(Unfit::Privileged),
        Linkage::Glibc => Ok(()),
    }
}

fn interpreter(script: &[u8]) -> Option<&Path> {
    let line = script.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    line.split(|byte| b" \t".contains(byte))
        .find(|word| !word.is_empty())
        .map(|word| Path::new(OsStr::from_bytes(word)))
}

fn gains_privileges(file: &File) -> bool {
    let Ok(metadata) = file.metadata() else { return false };
    let has_capabilities =
        || rustix::fs::fgetxattr(file, "security.capability", &mut [0u8; 64]).is_ok();
    let honoured = rustix::fs::fstatvfs(file)
        .is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::NOSUID));
    honoured
        && (metadata.mode() & SETUID != 0 && metadata.uid() != getuid().as_raw()
            || metadata.mode() & SETGID != 0 && metadata.gid() != getgid().as_raw()
            || !getuid().is_root() && has_capabilities())
}

/// The caveat for a setuid or setgid program that passed the check.
pub fn harmless_setuid(program: &Path) -> Option<Caveat> {
    program.metadata().is_ok_and(|metadata| metadata.mode() & (SETUID | SETGID) != 0).then(|| {
        CaveatKind::Hint.says(format!("{} is setuid or setgid. It could be profiled only because that changes nothing for this user.", program.display()))
    })
}

/// The error for a program that `exec` would not start.
pub fn refused(program: &Path, error: &io::Error) -> Error {
    let remedy = match error.kind() {
        io::ErrorKind::NotFound => {
            "its interpreter or loader is missing, so check its `#!` line, also for a CRLF line ending"
        }
        _ => "check that it runs without costscope",
    };
    unfit(program, format!("it does not start ({error}); {remedy}"))
}
