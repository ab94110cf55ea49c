//! The stacks that allocated the blocks, as a walk needs them.

use crate::collect::checkpoint::CentreKey;
use crate::modules::{Context, Module, ModuleView, Scope, ScopeTable};
use costscope_binary::Function;
use costscope_model::{BinaryId, CallId, CentreKind, FileAddr, naming};
use costscope_retain::AllocationStacks;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The walker's copy of the profile's calls.
pub struct CallTable<'a> {
    pub modules: ModuleView<'a>,
    scope_table: &'a ScopeTable,
    scopes: FxHashMap<u32, Arc<Scope>>,
    /// Each call's parent and centre.
    calls: Vec<(CallId, CentreKey)>,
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

    pub fn extend(&mut self, calls: Vec<(CallId, CentreKey)>) {
        for (_, centre) in &calls {
            if let &CentreKey::Scope(key) = centre {
                self.scopes.extend(self.scope_table.get(key).map(|scope| (key, scope)));
            }
        }
        self.calls.extend(calls);
        self.modules.refresh();
    }

    /// A stack's functions, innermost first. An annotation gives its label, and the function that opened it.
    fn levels(
        &self,
        call: CallId,
    ) -> impl Iterator<Item = (BinaryId, &Module, &Function, Option<&str>)> {
        let calls = std::iter::successors(Some(call), |call| Some(self.calls.get(call.index())?.0));
        calls.take_while(|&call| call != CallId::ROOT).filter_map(|call| {
            let &(parent, centre) = self.calls.get(call.index())?;
            let (id, index, label) = match centre {
                _ if self.calls.get(parent.index())?.1 == centre => return None,
                CentreKey::Function(id, index) => (id, index, None),
                CentreKey::Scope(key) => {
                    let Scope { centre, opener } = &**self.scopes.get(&key)?;
                    let functions = self.modules.known(opener.binary?)?.functions();
                    (opener.binary?, functions.containing(opener.address)?, Some(&*centre.label))
                }
                _ => return None,
            };
            let module = self.modules.known(id)?;
            Some((id, module, &module.functions().all[index], label))
        })
    }
}

impl AllocationStacks for CallTable<'_> {
    fn functions(&self, call: CallId) -> Vec<(u32, FileAddr)> {
        const ENOUGH: usize = 6;
        let levels = self.levels(call).take(ENOUGH);
        levels.map(|(id, _, function, _)| (id.0, FileAddr(function.start))).collect()
    }

    fn allocator(&self, call: CallId) -> String {
        let mut labels = self.levels(call).map(|(_, module, function, label)| {
            let (kind, name) = (CentreKind::Function, &module.file.name);
            let own = || naming::centre(kind, function.symbol(), name, function.start, None).label;
            label.map_or_else(own, String::from)
        });
        labels.find(|label| !naming::is_container_code(label)).unwrap_or_else(|| "MAIN".into())
    }
}
