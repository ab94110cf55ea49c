//! Analyses the files that a process has loaded, before it is stopped.

use super::guest::{Guest, Hitch};
use crate::modules::{self, Module, Selector};
use crate::options::Options;
use crate::stacks::open_mapped;
use costscope_binary::Role;
use costscope_inspect::proc::Backing;

/// A module, and the address of its first page.
pub struct Placed(pub Module, pub u64);

pub fn analyse(
    guest: &Guest,
    options: &Options,
    selector: &Selector,
) -> Result<Vec<Placed>, Hitch> {
    let mappings = guest.mappings()?;
    let starts = mappings.iter().enumerate().filter(|it| it.1.offset == 0 && !it.1.is_shared);
    let placed = starts.filter_map(|(index, first)| {
        let Backing::Path(path) = &first.backing else { return None };
        let mut own = mappings[index..].iter().take_while(|it| it.inode == first.inode);
        own.any(|it| it.is_code).then_some(())?;
        let file =
            open_mapped(guest.tid, &first.range, (path, first.inode), &options.debug_directories)?;
        let analysis = modules::analyse(&file, options, selector, modules::Traced::None).ok()?;
        Some(Placed(Module { file, analysis }, first.range.start))
    });
    let placed = Vec::from_iter(placed);
    let is_go = |it: &Placed| {
        it.0.file.with_elf(|elf| Some(elf.is_go() && elf.soname().is_none())) == Some(true)
    };
    let why = if placed.iter().any(is_go) {
        "it is a Go program"
    } else if !placed.iter().any(|it| it.0.analysis.role == Role::Loader) {
        "it is not linked dynamically against glibc"
    } else if import(&placed, "__ctype_init").is_none() {
        "its C library has been replaced on disk, and only root can read the old one"
    } else {
        return Ok(placed);
    };
    Err(Hitch::Final(format!(
        "{why}. Without --count, --heap and --retainers, `attach` samples any program"
    )))
}

/// The address of a symbol of the C library or the loader.
pub fn import(placed: &[Placed], name: &str) -> Option<u64> {
    let mut system =
        placed.iter().filter(|it| matches!(it.0.analysis.role, Role::Libc | Role::Loader));
    system.find_map(|Placed(Module { file, analysis }, start)| {
        Some(file.with_elf(|elf| elf.exported(name))? - analysis.span.start + start)
    })
}
