//! Giving names and source positions to what the collector has found.

use crate::collect::CentreKey;
use crate::modules::{Context, Module, function_centre};
use costscope_binary::{Analysis, Role, Symboliser};
use costscope_model::{
    Binary, BinaryId, CentreKind, CodeAddress, CostCentre, FileAddr, Layout, LeftAlone, Mode,
    Symbol, TracedAddress, Update, naming,
};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

pub struct Namer<'a> {
    context: &'a Context<'a>,
    is_trace: bool,
    /// The modules that the file has.
    modules: Vec<Arc<Module>>,
    symbolisers: FxHashMap<BinaryId, Option<Symboliser>>,
}

impl<'a> Namer<'a> {
    pub fn new(context: &'a Context) -> Self {
        let is_trace = context.options.mode.mode() == Mode::Trace;
        Self { context, is_trace, modules: Vec::new(), symbolisers: FxHashMap::default() }
    }

    /// Gives an update its binaries, centres and caveats.
    pub fn complete(&mut self, mut update: Update, centres: Vec<CentreKey>) -> Update {
        let new = self.context.modules.from(self.modules.len());
        update.binaries = new.iter().map(|module| binary(module)).collect();
        if self.is_trace {
            update.trace.layouts = new.iter().map(|module| layout(&module.analysis)).collect();
        }
        self.modules.extend(new);
        update.centres = centres.into_iter().map(|centre| self.name(centre)).collect();
        update.caveats = self.context.caveats.take_new();
        update
    }

    fn name(&mut self, centre: CentreKey) -> CostCentre {
        match centre {
            CentreKey::Main => CostCentre::new(CentreKind::BuiltIn, "MAIN", "MAIN"),
            CentreKey::Function(binary, index) => self.name_function(binary, index),
            CentreKey::Traced(place) => {
                CostCentre { kind: CentreKind::Function, ..self.name_traced(place) }
            }
            CentreKey::Scope(key) => match self.context.scopes.get(key) {
                Some(scope) => scope.centre.clone(),
                None => CostCentre::new(CentreKind::Function, "<unknown>", "SYSTEM"),
            },
            CentreKey::Unnamed(binary) => {
                let name = &self.modules[binary.index()].file.name;
                CostCentre::new(CentreKind::Leaf, format!("[{name}]"), name)
            }
            CentreKey::Generated => CostCentre::new(CentreKind::Leaf, "[generated-code]", "SYSTEM"),
            CentreKey::Unsampled => CostCentre::new(CentreKind::BuiltIn, "UNSAMPLED", "SYSTEM"),
            CentreKey::Overhead => {
                CostCentre::new(CentreKind::Overhead, "OVERHEAD_of", "PROFILING")
            }
        }
    }

    fn name_traced(&mut self, TracedAddress { binary, address }: TracedAddress) -> CostCentre {
        let Some(binary) = binary else {
            return CostCentre::new(CentreKind::Function, format!("{address:#x}"), "SYSTEM");
        };
        let Module { file, analysis: Analysis { functions, .. } } = &*self.modules[binary.index()];
        if let Some(index) =
            functions.containing(address).filter(|&it| functions.all[it].start == address)
        {
            return self.name_function(binary, index);
        }
        let symbol = file.with_elf(|elf| elf.imported_at(address).map(String::from));
        naming::centre(CentreKind::Function, &symbol.unwrap_or_default(), &file.name, address, None)
    }

    fn name_function(&mut self, binary: BinaryId, index: usize) -> CostCentre {
        let module = &self.modules[binary.index()];
        let counted = &module.analysis.plan.counted;
        // The C library's DWARF takes longer to read than a short program takes to run.
        let has_sources = (module.analysis.role == Role::Program || !counted.is_empty())
            && module.file.is_unchanged();
        let symboliser = match has_sources {
            true => {
                self.symbolisers.entry(binary).or_insert_with(|| module.file.symboliser()).as_ref()
            }
            false => None,
        };
        let kind = if self.is_trace || counted.binary_search(&index).is_ok() {
            CentreKind::Function
        } else {
            CentreKind::Leaf
        };
        let function = &module.functions().all[index];
        CostCentre {
            code: Some(CodeAddress { binary, address: FileAddr(function.start) }),
            ..function_centre(kind, function, &module.file.name, symboliser)
        }
    }
}

fn layout(analysis: &Analysis) -> Layout {
    Layout {
        low: analysis.span.start,
        high: analysis.span.end,
        is_position_independent: analysis.is_position_independent,
        debug_link: analysis.debug_link.clone(),
    }
}

fn binary(module: &Module) -> Binary {
    let symbol = |index: usize| {
        let function = &module.functions().all[index];
        Symbol { address: FileAddr(function.start), name: function.symbol().into() }
    };
    let mut by_reason: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &(index, reason) in &module.analysis.plan.left_alone {
        by_reason.entry(reason).or_default().push(symbol(index));
    }
    Binary {
        name: module.file.name.clone(),
        path: module.file.path.to_string_lossy().into_owned(),
        build_id: module.analysis.build_id.clone(),
        patched: module.analysis.plan.counted.iter().copied().map(symbol).collect(),
        left_alone: by_reason
            .into_iter()
            .map(|(reason, functions)| LeftAlone { reason: reason.to_string(), functions })
            .collect(),
    }
}
