//! Finds allocator wrappers, by going up each stack that allocates for as long as the block is passed on.

use crate::modules::Module;
use costscope_binary::{Elf, Supplier, Symboliser, WrapperFinder};
use costscope_model::{BinaryId, Call, CallId, CallSiteId, CentreId, Profile, Update};
use rustc_hash::FxHashMap;
use std::cell::OnceCell;
use std::sync::Arc;

/// What each function is to its caller, given the site and supplier of its block.
#[derive(Default)]
pub struct Wrappers(FxHashMap<(CentreId, CallSiteId, Supplier), Option<Supplier>>);

/// A row of a table that is in two parts.
fn row<'a, T>(old: &'a [T], new: &'a [T], index: usize) -> Option<&'a T> {
    old.get(index).or_else(|| new.get(index - old.len()))
}

impl Wrappers {
    /// The wrappers that an update's allocations show. `profile` has the earlier updates.
    pub fn find(
        &mut self,
        profile: &Profile,
        update: &Update,
        modules: &[Arc<Module>],
        symbolisers: &FxHashMap<BinaryId, Option<Symboliser>>,
    ) -> Vec<CentreId> {
        let call = |id: CallId| row(&profile.calls, &update.calls, id.index()).copied();
        let maps: Vec<_> = modules.iter().map(|_| OnceCell::new()).collect();
        let finders: Vec<_> = modules.iter().map(|_| OnceCell::new()).collect();
        let passes_on = |centre: CentreId, site: CallSiteId, supplier| {
            let code = row(&profile.centres, &update.centres, centre.index())?.code?;
            let (id, functions) = (code.binary.index(), modules[code.binary.index()].functions());
            let map = maps[id].get_or_init(|| modules[id].file.map().ok()).as_ref()?;
            let finder = finders[id].get_or_init(|| {
                Some(WrapperFinder::new(
                    Elf::parse(map).ok()?,
                    functions,
                    symbolisers.get(&code.binary)?.as_ref(),
                ))
            });
            let site = site
                .index()
                .checked_sub(1)
                .and_then(|it| row(&profile.call_sites, &update.call_sites, it));
            let function = &functions.all[functions.containing(code.address.0)?];
            finder.as_ref()?.passes_on(function, site.map(|it| it.address.0), supplier)
        };
        let mut found = Vec::new();
        for mut level in
            update.counts.iter().filter(|it| it.2.blocks > 0).filter_map(|it| call(it.1))
        {
            let (mut site, mut supplier) = (CallSiteId::UNKNOWN, Supplier::Uncounted);
            if let Some(parent) = call(level.parent).filter(|it| it.centre == level.centre) {
                (site, level) = (level.site, parent);
            }
            while let Call { centre, parent, .. } = level
                && let Some(wrapper) =
                    *self.0.entry((centre, site, supplier)).or_insert_with(|| {
                        passes_on(centre, site, supplier).inspect(|_| found.push(centre))
                    })
                && let Some(caller) = call(parent)
            {
                (site, supplier, level) = (level.site, wrapper, caller);
            }
        }
        found
    }
}
