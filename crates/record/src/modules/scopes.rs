//! The cost centres that a program names by its annotations.

use super::selection::Selector;
use super::table::ModuleTable;
use crate::arena::text_of;
use costscope_model::{BinaryId, CentreKind, CostCentre, Source, TracedAddress};
use costscope_wire::{Request, scope_key};
use rustc_hash::FxHashMap;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A cost centre that the program has named.
pub struct Scope {
    pub centre: CostCentre,
    /// An address in the code that first opened the scope.
    pub opener: TracedAddress,
}

#[derive(Default)]
struct Scopes {
    all: Vec<Arc<Scope>>,
    /// By the texts and line of a request.
    keys: FxHashMap<(String, u32), u32>,
}

#[derive(Default)]
pub struct ScopeTable(Mutex<Scopes>);

impl ScopeTable {
    fn lock(&self) -> MutexGuard<'_, Scopes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, key: u32) -> Option<Arc<Scope>> {
        self.lock().all.get(scope_key::index(key)?).cloned()
    }

    /// Every process gets the same key for the same annotation.
    pub(super) fn key(&self, request: &Request, modules: &ModuleTable, selector: &Selector) -> u32 {
        let Scopes { all, keys } = &mut *self.lock();
        let name = (text_of(&request.path), request.line.load(Relaxed));
        *keys.entry(name).or_insert_with_key(|(texts, line)| {
            let binary =
                Some(BinaryId(request.file.load(Relaxed))).filter(|&it| modules.get(it).is_some());
            let opener = TracedAddress { binary, address: request.address.load(Relaxed) };
            let centre = centre(texts, *line);
            let key = scope_key::of_index(all.len()).filter(|_| selector.wants_scope(&centre));
            all.extend(key.map(|_| Arc::new(Scope { centre, opener })));
            key.unwrap_or(scope_key::LEFT_OUT)
        })
    }
}

/// `texts` are the label, the module and the file, each with a NUL.
fn centre(texts: &str, line: u32) -> CostCentre {
    let mut texts = texts.split('\0');
    let [label, module, file] = [(); 3].map(|()| texts.next().unwrap_or_default());
    let stem = Path::new(file).file_stem().and_then(|stem| stem.to_str()).unwrap_or("SYSTEM");
    let label = if label.trim().is_empty() { "<unnamed>" } else { label };
    let source = Source { directory: String::new(), file: file.into(), line };
    CostCentre {
        source: (!file.is_empty()).then_some(source),
        ..CostCentre::new(
            CentreKind::Function,
            label,
            if module.is_empty() { stem } else { module },
        )
    }
}
