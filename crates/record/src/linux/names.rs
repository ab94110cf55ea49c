//! Giving names and source positions to what the collector has found.

use super::catalogue::{Catalogue, Module};
use super::collect::Centre;
use costscope_binary::{Elf, Function, Role, Sources};
use costscope_model::{
    Binary, BinaryId, CentreKind, CodeAddress, CostCentre, LeftAlone, Source, Symbol,
    TracedAddress, Update, naming,
};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

pub fn centre(
    kind: CentreKind,
    function: &Function,
    library: &str,
    sources: Option<&Sources>,
) -> CostCentre {
    const MAX_FOLDED: usize = 32;
    let position = sources.and_then(|sources| sources.function(function.start));
    let defined_as = position.as_ref().and_then(|position| position.symbol.clone());
    // Of several names, the one that the source position is for goes best with it.
    let is_own = |symbol: &&str| {
        function.symbols.is_empty()
            || !function.exported && function.symbols.iter().any(|own| **own == **symbol)
    };
    let symbol = defined_as.as_deref().filter(is_own).unwrap_or(function.symbol());
    let source = position.map(|position| Source {
        directory: position.directory,
        file: position.file,
        line: position.line,
    });
    let mut centre = naming::centre(kind, symbol, library, function.start, source);
    if kind == CentreKind::Function && function.symbols.len() > 1 {
        centre.folded =
            function.symbols.iter().take(MAX_FOLDED).map(|symbol| naming::label(symbol)).collect();
        centre.folded.retain(|label| *label != centre.label);
        centre.folded.dedup();
    }
    centre
}

pub struct Names<'a> {
    catalogue: &'a Catalogue<'a>,
    modules: Vec<Arc<Module>>,
    sources: FxHashMap<BinaryId, Option<Sources>>,
}

impl<'a> Names<'a> {
    pub fn new(catalogue: &'a Catalogue) -> Self {
        Self { catalogue, modules: Vec::new(), sources: FxHashMap::default() }
    }

    pub fn complete(&mut self, mut update: Update, centres: Vec<Centre>) -> Update {
        let known = self.modules.len();
        self.catalogue.refresh(&mut self.modules);
        update.binaries = self.modules[known..].iter().map(|module| binary(module)).collect();
        if self.catalogue.is_trace {
            update.trace.layouts =
                self.modules[known..].iter().map(|it| it.layout.clone()).collect();
        }
        update.centres = centres.into_iter().map(|centre| self.name(centre)).collect();
        update.notes = self.catalogue.take_notes();
        update
    }

    fn name(&mut self, centre: Centre) -> CostCentre {
        match centre {
            Centre::Main => CostCentre::new(CentreKind::BuiltIn, "MAIN", "MAIN"),
            Centre::Function(binary, index) => self.name_function(binary, index),
            Centre::Traced(place) => {
                CostCentre { kind: CentreKind::Function, ..self.name_traced(place) }
            }
            Centre::Scope(key) => match self.catalogue.scope(key) {
                Some(scope) => scope.centre.clone(),
                None => CostCentre::new(CentreKind::Function, "<unknown>", "SYSTEM"),
            },
            Centre::Unnamed(binary) => {
                let name = &self.modules[binary.index()].opened.name;
                CostCentre::new(CentreKind::Leaf, format!("[{name}]"), name)
            }
            Centre::Generated => CostCentre::new(CentreKind::Leaf, "[generated-code]", "SYSTEM"),
            Centre::Unsampled => CostCentre::new(CentreKind::BuiltIn, "UNSAMPLED", "SYSTEM"),
            Centre::Overhead => CostCentre::new(CentreKind::Overhead, "OVERHEAD_of", "PROFILING"),
        }
    }

    fn name_traced(&mut self, TracedAddress { binary, address }: TracedAddress) -> CostCentre {
        let Some(binary) = binary else {
            return CostCentre::new(CentreKind::Function, format!("{address:#x}"), "SYSTEM");
        };
        let Module { functions, opened, .. } = &*self.modules[binary.index()];
        if let Some(index) =
            functions.containing(address).filter(|&it| functions.all[it].start == address)
        {
            return self.name_function(binary, index);
        }
        let data = costscope_binary::map(&opened.file).ok().filter(|_| opened.is_unchanged());
        let symbol = data.as_ref().and_then(|data| Elf::parse(data).ok()?.imported_at(address));
        naming::centre(CentreKind::Function, symbol.unwrap_or(""), &opened.name, address, None)
    }

    fn name_function(&mut self, binary: BinaryId, index: usize) -> CostCentre {
        let module = &self.modules[binary.index()];
        // The C library's DWARF takes longer to read than a short program takes to run.
        let has_sources = (module.role == Role::Program || !module.counted.is_empty())
            && module.opened.is_unchanged();
        let open = || module.opened.sources(self.catalogue.debug_directories);
        let sources = if has_sources {
            self.sources.entry(binary).or_insert_with(open).as_ref()
        } else {
            None
        };
        let kind = if self.catalogue.is_trace || module.counted.binary_search(&index).is_ok() {
            CentreKind::Function
        } else {
            CentreKind::Leaf
        };
        let function = &module.functions.all[index];
        CostCentre {
            code: Some(CodeAddress { binary, address: function.start }),
            ..centre(kind, function, &module.opened.name, sources)
        }
    }
}

fn binary(module: &Module) -> Binary {
    let symbol = |index: usize| {
        let function = &module.functions.all[index];
        Symbol { address: function.start, name: function.symbol().into() }
    };
    let mut by_reason: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &(index, reason) in &module.left_alone {
        by_reason.entry(reason).or_default().push(symbol(index));
    }
    Binary {
        name: module.opened.name.clone(),
        path: module.opened.path.to_string_lossy().into_owned(),
        build_id: module.build_id.clone(),
        patched: module.counted.iter().copied().map(symbol).collect(),
        left_alone: by_reason
            .into_iter()
            .map(|(reason, functions)| LeftAlone { reason: reason.to_string(), functions })
            .collect(),
    }
}
