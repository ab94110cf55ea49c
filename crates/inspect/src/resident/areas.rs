//! The kernel's account of a process's mappings, and of their pages.

use crate::pages::Pages;
use crate::{ProcessMemory, proc};

use procfs_core::process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps, MountInfos, VmFlags};
use std::ops::Range;

#[derive(Clone, Debug, PartialEq)]
pub enum Contents {
    Anonymous,
    /// What `brk` has given.
    Break,
    FirstStack,
    /// Anonymous memory with the mark that the runtime gives its own.
    Marked,
    Profiler,
    File(String),
    Shared(String),
}

#[derive(Clone, Debug)]
pub struct Area {
    pub range: Range<u64>,
    pub contents: Contents,
    pub resident: u64,
    /// The resident bytes that are not, or are no longer, the file's.
    pub anonymous: u64,
    pub swapped: u64,
    pub is_code: bool,
    pub is_locked: bool,
    /// Whether a fork gets the area as it is.
    pub is_inherited: bool,
    /// Whether a userfaultfd hears of its faults.
    pub is_watched: bool,
}

fn contents(map: &MemoryMap, is_in_memory: impl Fn() -> bool) -> Contents {
    let path = match &map.pathname {
        MMapPath::Heap => return Contents::Break,
        MMapPath::Stack => return Contents::FirstStack,
        MMapPath::Vdso => return Contents::File("[vdso]".into()),
        MMapPath::Vsys(key) => return Contents::Shared(format!("System V key {key:#x}")),
        MMapPath::Path(path) => path.to_string_lossy(),
        _ if map.perms.contains(MMPermissions::SHARED) => "/dev/zero".into(),
        _ if map.extension.vm_flags.contains(VmFlags::RR) => return Contents::Marked,
        _ => return Contents::Anonymous,
    };
    match path.trim_end_matches(" (deleted)") {
        path if path.starts_with("/memfd:costscope") => Contents::Profiler,
        "/dev/zero" if !map.perms.contains(MMPermissions::SHARED) => Contents::Anonymous,
        "/dev/zero" => Contents::Shared("[anonymous]".into()),
        path if path.starts_with("/memfd:") => Contents::Shared(path[1..].into()),
        path if is_in_memory() => Contents::Shared(path.into()),
        path => Contents::File(path.rsplit('/').next().unwrap_or(path).into()),
    }
}

/// A process's mappings, in order of address.
pub fn areas(pid: u32) -> std::io::Result<Vec<Area>> {
    let mounts = proc::read::<MountInfos>(pid, "mountinfo").map(|it| it.0).unwrap_or_default();
    let in_memory = mounts.iter().filter(|it| matches!(&*it.fs_type, "tmpfs" | "ramfs"));
    let in_memory: Vec<_> = in_memory.map(|it| &it.majmin).collect();
    let area = |map: MemoryMap| {
        let amount = |name| map.extension.map.get(name).copied().unwrap_or(0);
        Area {
            range: map.address.0..map.address.1,
            contents: contents(&map, || {
                in_memory.contains(&&format!("{}:{}", map.dev.0, map.dev.1))
            }),
            resident: amount("Rss"),
            anonymous: amount("Anonymous").min(amount("Rss")),
            swapped: amount("Swap"),
            is_code: map.perms.contains(MMPermissions::EXECUTE),
            is_locked: map.extension.vm_flags.contains(VmFlags::LO),
            is_inherited: !map
                .extension
                .vm_flags
                .intersects(VmFlags::DC | VmFlags::WF | VmFlags::HT),
            is_watched: map.extension.vm_flags.intersects(VmFlags::UM | VmFlags::UW),
        }
    };
    let mut areas: Vec<_> = proc::read::<MemoryMaps>(pid, "smaps")?.into_iter().map(area).collect();
    // A mapping that changes while the file is read may be listed twice.
    areas.dedup_by(|next, last| next.range.start < last.range.end);
    Ok(areas)
}

impl Area {
    /// Whether the area may have several owners, so that it matters where its pages lie.
    pub fn is_divided(&self) -> bool {
        matches!(self.contents, Contents::Anonymous | Contents::Break | Contents::Marked)
    }
}

/// The resident parts of the divided areas. Also says whether all are known: an area that would cost
/// too much to look through is taken to be evenly resident.
pub fn resident_ranges(areas: &[Area], memory: &ProcessMemory) -> (Vec<Range<u64>>, bool) {
    /// Before Linux 6.7, each page of an area costs about a hundredth of what a resident one does.
    const MAX_SPARSENESS: u64 = 256;
    const ALWAYS_READ: u64 = 2 << 30;
    let (mut all, mut is_exact) = (Vec::new(), true);
    for Area { range, resident, .. } in areas.iter().filter(|it| it.is_divided() && it.resident > 0)
    {
        let (len, whole) = (range.end - range.start, || vec![range.clone()]);
        let is_affordable = len <= ALWAYS_READ.max(resident.saturating_mul(MAX_SPARSENESS));
        let found = (len == *resident).then(whole).or_else(|| {
            let map = memory.page_map.as_ref()?;
            map.scan(range.clone(), Pages::Resident)
                .or_else(|| is_affordable.then(|| map.read(range.clone(), Pages::Resident))?)
        });
        is_exact &= found.is_some();
        all.extend(found.unwrap_or_else(whole));
    }
    (all, is_exact)
}
