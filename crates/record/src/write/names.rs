//! Giving names and source positions to what the collector has found.

use super::wrappers::Wrappers;
use crate::collect::CentreKey;
use crate::modules::{Context, Module};
use costscope_binary::{Analysis, Locator, Role, Symboliser, debuginfod, function_centre};
use costscope_model::{
    Binary, BinaryId, CaveatKind, CentreKind, CodeAddress, CostCentre, FileAddr, Layout, LeftAlone,
    Lines, Mode, Profile, Symbol, TracedAddress, Update, naming,
};
use costscope_wire::Session;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub struct Namer<'a> {
    context: &'a Context<'a>,
    is_trace: bool,
    /// The modules that the file has.
    modules: Vec<Arc<Module>>,
    symbolisers: FxHashMap<BinaryId, Option<Symboliser>>,
    locator: Locator,
    wrappers: Wrappers,
}

impl<'a> Namer<'a> {
    pub fn new(context: &'a Context) -> Self {
        let is_trace = context.options.mode.mode() == Mode::Trace;
        let (modules, symbolisers, wrappers) = Default::default();
        Self {
            context,
            is_trace,
            modules,
            symbolisers,
            locator: Locator::after(&Lines::default()),
            wrappers,
        }
    }

    /// Gives an update its binaries, centres, lines and caveats. `profile` has the earlier updates.
    pub fn complete(
        &mut self,
        profile: &Profile,
        mut update: Update,
        centres: Vec<CentreKey>,
    ) -> Update {
        let new = self.context.modules.from(self.modules.len());
        let outcomes = self.context.arena.session().patch_outcomes.iter().skip(self.modules.len());
        let mut are_refused = outcomes.map(|it| it.load(Relaxed) == Session::NOT_PATCHED);
        update.binaries =
            new.iter().map(|it| binary(it, are_refused.next() == Some(true))).collect();
        if self.is_trace {
            update.trace.layouts = new.iter().map(|module| layout(&module.analysis)).collect();
        }
        self.modules.extend(new);
        // A file that has been written to may no longer have the pages that are mapped.
        for (binary, symboliser) in &mut self.symbolisers {
            symboliser.take_if(|_| !self.modules[binary.index()].file.is_unchanged());
        }
        update.centres = centres.into_iter().map(|centre| self.name(centre)).collect();
        let sites = update.call_sites.iter().map(|site| site.of_call());
        for code in sites.chain(update.ticks.iter().filter_map(|tick| tick.site.code)) {
            self.open(code.binary);
            self.symbolisers[&code.binary].as_ref().inspect(|it| self.locator.add(it, code));
        }
        update.lines = self.locator.take();
        update.wrappers = self.wrappers.find(profile, &update, &self.modules, &self.symbolisers);
        for failure in debuginfod::take_failures() {
            self.context.caveats.add(CaveatKind::Hint.says(failure));
        }
        update.caveats = self.context.caveats.take_new();
        if profile.lines.is_empty() && update.lines.is_empty() {
            update.caveats.retain(|caveat| caveat.kind != CaveatKind::LostSites);
        }
        self.context.set_reading(None);
        update
    }

    /// Makes sure that a module is among the symbolisers.
    fn open(&mut self, binary: BinaryId) {
        let Module { file, analysis } = &*self.modules[binary.index()];
        let symboliser = self.symbolisers.entry(binary).or_insert_with(|| {
            // The C library's DWARF takes longer to read than a short program takes to run.
            let is_wanted = analysis.role == Role::Program || !analysis.plan.counted.is_empty();
            is_wanted.then(|| {
                self.context.set_reading(Some(binary));
                file.symboliser()
            })?
        });
        if symboliser.is_some() {
            self.context.set_reading(Some(binary));
        }
    }

    fn name(&mut self, centre: CentreKey) -> CostCentre {
        match centre {
            CentreKey::Main => CostCentre::new(CentreKind::BuiltIn, "MAIN", "MAIN"),
            CentreKey::Function(binary, index) => self.name_function(binary, index),
            CentreKey::Traced(place) => {
                CostCentre { kind: CentreKind::Function, ..self.name_traced(place) }
            }
            CentreKey::Wait(reason) => reason.centre(false),
            CentreKey::Scope(key) => match self.context.scopes.get(key) {
                Some(scope) => scope.centre.clone(),
                None => CostCentre::new(CentreKind::Function, "<unknown>", "SYSTEM"),
            },
            CentreKey::Unnamed(binary) => {
                let name = &self.modules[binary.index()].file.name;
                CostCentre::new(CentreKind::Leaf, format!("[{name}]"), name)
            }
            CentreKey::Generated => CostCentre::new(CentreKind::Leaf, "[generated-code]", "SYSTEM"),
            CentreKey::Earlier => CostCentre::new(CentreKind::BuiltIn, "BEFORE_ATTACH", "SYSTEM"),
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
        self.open(binary);
        let (module, symboliser) =
            (&self.modules[binary.index()], self.symbolisers[&binary].as_ref());
        let counted = &module.analysis.plan.counted;
        let kind = if self.is_trace || counted.binary_search(&index).is_ok() {
            CentreKind::Function
        } else {
            CentreKind::Leaf
        };
        let mut function = &module.functions().all[index];
        if function.symbols.is_empty() {
            self.context.set_reading(Some(binary));
            function = module.file.fetched_function(function.start).unwrap_or(function);
        }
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

/// `is_refused` says that no process could apply the plan.
fn binary(module: &Module, is_refused: bool) -> Binary {
    let symbol = |index: usize| {
        let function = &module.functions().all[index];
        Symbol { address: FileAddr(function.start), name: function.symbol().into() }
    };
    let mut by_reason: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &(index, reason) in &module.analysis.plan.left_alone {
        by_reason.entry(reason).or_default().push(symbol(index));
    }
    let mut patched = module.analysis.plan.counted.iter().copied().map(symbol).collect();
    let refused =
        is_refused.then(|| std::mem::take(&mut patched)).filter(|it: &Vec<_>| !it.is_empty());
    let refused = refused.map(|it| ("the system refused to change its code".into(), it));
    Binary {
        name: module.file.name.clone(),
        path: module.file.path.to_string_lossy().into_owned(),
        build_id: module.analysis.build_id.clone(),
        packages: module.analysis.packages.clone(),
        patched,
        left_alone: by_reason
            .into_iter()
            .map(|(reason, functions)| (reason.to_string(), functions))
            .chain(refused)
            .map(|(reason, functions)| LeftAlone { reason, functions })
            .collect(),
    }
}
