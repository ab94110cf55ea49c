//! Adds to a recording what the debug files and sources on this machine say of it.

use crate::functions::named_functions;
use crate::source_text::SourceText;
use crate::{
    BinaryFile, DebugFile, Elf, Function, Locator, Symboliser, debuginfod, function_centre,
};
use costscope_model::{
    Binary, BinaryId, CaveatKind, CodeAddress, CostCentre, Profile, Source, SourceFile,
};
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

fn end_of(profile: &Profile) -> Option<SystemTime> {
    let end_ms = (profile.run.start_unix_ms.max(0) as u64).saturating_add(profile.elapsed_ms);
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(end_ms))
}

/// The binary is gone, or is no longer the one that ran.
struct Changed;

/// The file with a binary's DWARF or symbols, if it has one.
fn debug_file(
    binary: &Binary,
    end: Option<SystemTime>,
    directories: &[PathBuf],
) -> Result<Option<DebugFile>, Changed> {
    let (path, id) = (Path::new(&binary.path), &binary.build_id);
    let unchanged = || {
        let file = path.is_file().then(|| File::open(path).ok())??;
        let is_newer = file.metadata().ok()?.modified().ok() > end;
        let file = BinaryFile::new(binary.name.clone(), path.into(), file, directories).ok()?;
        (file.with_elf(|elf| Some(elf.build_id() == id))? && !(id.is_empty() && is_newer))
            .then_some(file)
    };
    let file = unchanged();
    let by_id = || (!id.is_empty()).then(|| DebugFile::with_build_id(id, path, directories))?;
    let found = file
        .as_ref()
        .and_then(BinaryFile::dwarf_holder)
        .filter(|it| Elf::parse(&it.data).is_ok_and(|it| it.has_dwarf()));
    let found = found.or_else(by_id);
    if found.is_some() || file.is_some() { Ok(found) } else { Err(Changed) }
}

fn rename(
    profile: &mut Profile,
    id: BinaryId,
    functions: &[Function],
    symboliser: Option<&Symboliser>,
) {
    let at = |address: u64| {
        functions.binary_search_by_key(&address, |it| it.start).ok().map(|it| &functions[it])
    };
    let binary = &mut profile.binaries[id.index()];
    for centre in profile.centres.iter_mut().filter(|it| it.source.is_none()) {
        if let Some(function) =
            centre.code.filter(|it| it.binary == id).and_then(|it| at(it.address.0))
        {
            let named = function_centre(centre.kind, function, &binary.name, symboliser);
            let CostCentre { code, throttled, is_wrapper, .. } = *centre;
            // The recorder may have had a better name, as for an implementation of `memcpy`.
            let was_unnamed = centre.label.starts_with(&format!("{}+0x", binary.name));
            let label = if was_unnamed { named.label.clone() } else { centre.label.clone() };
            *centre = CostCentre { label, code, throttled, is_wrapper, ..named };
        }
    }
    let left_alone = binary.left_alone.iter_mut().flat_map(|group| &mut group.functions);
    for symbol in binary.patched.iter_mut().chain(left_alone).filter(|it| it.name.is_empty()) {
        symbol.name = at(symbol.address.0).map_or("", Function::symbol).into();
    }
}

/// Gives names, lines and inlined functions to the binaries that were recorded without, where their
/// debug info can be found now. `reading` hears of each. Returns the names of those that have changed or gone.
pub fn add_debug_info(
    profile: &mut Profile,
    directories: &[PathBuf],
    reading: &dyn Fn(&str),
) -> Vec<String> {
    let located: FxHashSet<_> = profile.lines.addresses.iter().map(|it| it.0.binary).collect();
    let mut wanted: BTreeSet<CodeAddress> =
        profile.call_sites.iter().map(|it| it.of_call()).collect();
    wanted.extend(profile.ticks.sorted().iter().filter_map(|it| it.site.code));
    wanted.extend(profile.centres.iter().filter_map(|it| it.code));
    wanted.retain(|code| !located.contains(&code.binary));
    let (mut locator, mut changed) = (Locator::after(&profile.lines), Vec::new());
    for codes in Vec::from_iter(wanted).chunk_by(|a, b| a.binary == b.binary) {
        let binary = &profile.binaries[codes[0].binary.index()];
        reading(&binary.name);
        match debug_file(binary, end_of(profile), directories) {
            Ok(None) => {}
            Ok(Some(file)) => {
                let functions =
                    Elf::parse(&file.data).map(|it| named_functions(&it)).unwrap_or_default();
                let symboliser = Symboliser::open(file, Path::new(&binary.path), directories);
                symboliser
                    .iter()
                    .for_each(|it| codes.iter().for_each(|&code| locator.add(it, code)));
                rename(profile, codes[0].binary, &functions, symboliser.as_ref());
            }
            // The kernel's vDSO has no file.
            Err(Changed) => {
                changed.extend(binary.path.starts_with('/').then(|| binary.name.clone()))
            }
        }
    }
    profile.lines.append(locator.take());
    debuginfod::take_failures()
        .into_iter()
        .for_each(|it| profile.caveats.add(CaveatKind::Hint.says(it)));
    changed
}

/// The source files that a recording names.
pub struct SourceFiles {
    recorded: Vec<SourceFile>,
    end: Option<SystemTime>,
}

impl SourceFiles {
    pub fn of(profile: &Profile) -> Self {
        Self { recorded: profile.lines.files.clone(), end: end_of(profile) }
    }

    /// The text of a file, if it is at hand, and whether it is still what was compiled.
    pub fn text(&self, source: &Source) -> Option<(String, bool)> {
        let path = source.path();
        let recorded =
            self.recorded.iter().find(|it| Path::new(&it.directory).join(&it.file) == path);
        let is_same = |text: &SourceText| match recorded {
            Some(file) => file.checksum == Some(text.checksum),
            None => text.modified <= self.end,
        };
        // On another machine, the user is likely to be in a checkout of the same project.
        let here = || {
            SourceText::read(Path::new(&source.file)).filter(|it| recorded.is_some() && is_same(it))
        };
        let text = SourceText::read(&path).or_else(here)?;
        let is_same = is_same(&text);
        Some((text.text, is_same))
    }
}
