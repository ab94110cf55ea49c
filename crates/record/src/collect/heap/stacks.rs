//! The stacks that allocated the blocks, as a walk needs them.

use crate::collect::checkpoint::CentreKey;
use crate::collect::profile_builder::CallRow;
use crate::modules::{Context, Module, ModuleView, Scope, ScopeTable};
use costscope_binary::Function;
use costscope_model::{CallId, CentreKind, FileAddr, naming};
use costscope_retain::{AllocationStacks, Level};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The walker's copy of the profile's calls.
pub struct CallTable<'a> {
    pub modules: ModuleView<'a>,
    scope_table: &'a ScopeTable,
    scopes: FxHashMap<u32, Arc<Scope>>,
    calls: Vec<CallRow>,
}

impl<'a> CallTable<'a> {
    pub fn new(context: &'a Context) -> Self {
        let (scopes, calls) = Default::default();
        Self {
            modules: ModuleView::new(&context.modules),
            scope_table: &context.scopes,
            scopes,
            calls,
        }
    }

    pub fn extend(&mut self, calls: Vec<CallRow>) {
        for CallRow { centre, .. } in &calls {
            if let &CentreKey::Scope(key) = centre {
                self.scopes.extend(self.scope_table.get(key).map(|scope| (key, scope)));
            }
        }
        self.calls.extend(calls);
        self.modules.refresh();
    }

    /// A stack's functions, innermost first. An annotation gives its label, and the function that opened it.
    fn functions(
        &self,
        call: CallId,
    ) -> impl Iterator<Item = (Level, &Module, &Function, Option<&str>)> {
        let calls =
            std::iter::successors(Some(call), |call| Some(self.calls.get(call.index())?.parent));
        let mut site = None;
        calls.take_while(|&call| call != CallId::ROOT).filter_map(move |call| {
            let &CallRow { parent, centre, site: called_from } = self.calls.get(call.index())?;
            let site = std::mem::replace(&mut site, called_from);
            let (id, index, label) = match centre {
                _ if self.calls.get(parent.index())?.centre == centre => return None,
                CentreKey::Function(id, index) => (id, index, None),
                CentreKey::Scope(key) => {
                    let Scope { centre, opener } = &**self.scopes.get(&key)?;
                    let functions = self.modules.known(opener.binary?)?.functions();
                    (opener.binary?, functions.containing(opener.address)?, Some(&*centre.label))
                }
                _ => return None,
            };
            let module = self.modules.known(id)?;
            let functions = module.functions();
            let is_within = |site: FileAddr| {
                functions.containing(site.0 - 1).is_some_and(|it| functions.whole(it) == index)
            };
            let site = site
                .filter(|it| it.binary == id)
                .map(|it| it.address)
                .filter(|&it| it.0 > 0 && is_within(it));
            let function = &functions.all[index];
            Some((
                Level { file: id.0, function: FileAddr(function.start), site },
                module,
                function,
                label,
            ))
        })
    }
}

impl AllocationStacks for CallTable<'_> {
    fn levels(&self, call: CallId) -> Vec<Level> {
        const ENOUGH: usize = 14;
        self.functions(call).take(ENOUGH).map(|it| it.0).collect()
    }

    fn allocator(&self, call: CallId, wrappers: usize) -> String {
        let mut labels = self.functions(call).skip(wrappers).map(|(_, module, function, label)| {
            let (kind, name) = (CentreKind::Function, &module.file.name);
            let own = || naming::centre(kind, function.symbol(), name, function.start, None).label;
            label.map_or_else(own, String::from)
        });
        labels.find(|label| !naming::is_container_code(label)).unwrap_or_else(|| "MAIN".into())
    }
}
