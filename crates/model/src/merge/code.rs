//! The binaries, call sites and lines of a sum. Each build of a program keeps its own.

use super::RowIndex;
use crate::{
    Binary, BinaryId, CallSiteId, CodeAddress, CostCentre, LineBuilder, Position, PositionId,
    Profile,
};
use rustc_hash::FxHashSet;

#[derive(Default)]
pub struct CodeSum {
    /// By path, build id and, for a file with no build id, the start of its run.
    binaries: RowIndex<(String, Vec<u8>, i64)>,
    sites: RowIndex<CodeAddress>,
    lines: LineBuilder,
    located: FxHashSet<CodeAddress>,
}

/// The sum's ids for those of one profile.
pub struct Renamed {
    binaries: Vec<BinaryId>,
    pub sites: Vec<CallSiteId>,
}

impl Renamed {
    pub fn code(&self, code: CodeAddress) -> CodeAddress {
        CodeAddress { binary: self.binaries[code.binary.index()], ..code }
    }
}

impl CodeSum {
    pub fn add(&mut self, sum: &mut Profile, more: &Profile) -> Renamed {
        let binaries =
            more.binaries.iter().map(|Binary { name, path, build_id, packages, .. }| {
                let key = (
                    path.clone(),
                    build_id.clone(),
                    if build_id.is_empty() { more.run.start_unix_ms } else { 0 },
                );
                let (name, path, build_id, packages) =
                    (name.clone(), path.clone(), build_id.clone(), packages.clone());
                BinaryId(self.binaries.index(key, &mut sum.binaries, || Binary {
                    name,
                    path,
                    build_id,
                    packages,
                    ..Binary::default()
                }))
            });
        let mut renamed =
            Renamed { binaries: binaries.collect(), sites: vec![CallSiteId::UNKNOWN] };
        for &site in &more.call_sites {
            let site = renamed.code(site);
            renamed
                .sites
                .push(CallSiteId(self.sites.index(site, &mut sum.call_sites, || site) + 1));
        }
        let (builder, lines) = (&mut self.lines, &more.lines);
        let files: Vec<_> = lines.files.iter().map(|it| builder.file(it.clone())).collect();
        let moved =
            |it: &CostCentre| CostCentre { code: it.code.map(|it| renamed.code(it)), ..it.clone() };
        let inlined: Vec<_> = lines.inlined.iter().map(|it| builder.inlined(moved(it))).collect();
        let mut positions: Vec<PositionId> = Vec::new();
        for it in &lines.positions {
            let inlined = it
                .inlined
                .map(|(function, outer)| (inlined[function.index()], positions[outer.index()]));
            positions.push(builder.position(Position {
                file: files[it.file.index()],
                line: it.line,
                inlined,
            }));
        }
        for &(code, position) in
            lines.addresses.iter().filter(|it| self.located.insert(renamed.code(it.0)))
        {
            builder.add(renamed.code(code), positions[position.index()]);
        }
        sum.lines.append(builder.take());
        renamed
    }
}
