//! Time samples and heap censuses, with the cost centres and info tables that they refer to.

use super::super::bands::{Bands, Named, name_by_text};
use super::super::builder::{Builder, add_centre, centre};
use super::super::text;
use super::kinds::*;
use super::scheduler::MAX_CAPABILITIES;
use super::stream::{Event, Fields};
use crate::reading::Error;
use costscope_model::{
    Breakdown, CallId, CaveatKind, CentreId, CentreKind, CostCentre, Measures, ThreadId, Tick,
    TickSite,
};
use rustc_hash::FxHashMap;

/// What the log's ids stand for. A definition can come after its use, so both are kept as logged
/// until the end.
#[derive(Default)]
struct Definitions {
    definitions: FxHashMap<u32, Box<[u8]>>,
    info_tables: FxHashMap<u64, Box<[u8]>>,
    centres: FxHashMap<u32, CentreId>,
}

#[derive(Default)]
pub struct Samples {
    names: Definitions,
    stacks: FxHashMap<Box<[u8]>, CallId>,
    /// The highest capability that has a time sample.
    pub last_capability: u16,
    bands: Bands,
    census_ns: Option<u64>,
}

fn breakdown(code: u32) -> Option<Breakdown> {
    use Breakdown::*;
    let all =
        [CostCentre, Module, Description, Type, Retainer, Biography, ClosureType, InfoTable, Era];
    all.get(code.checked_sub(1)? as usize).copied()
}

impl Samples {
    /// Takes in an event, unless it is too short.
    #[inline]
    pub fn hear(&mut self, builder: &mut Builder, event: Event) -> Result<(), Error> {
        let Event { id, time_ns, mut fields, .. } = event;
        match id {
            BAND_BY_STACK | BAND_BY_NAME if self.census_ns.is_some() => {
                let bytes = fields.skip(1).and_then(Fields::u64);
                let label =
                    if id == BAND_BY_STACK { fields.stack() } else { Some(fields.string()) };
                if id == BAND_BY_STACK {
                    self.bands.by = Some(Breakdown::CostCentre);
                }
                bytes
                    .zip(label)
                    .map_or(Ok(()), |(bytes, label)| self.bands.add_row(label, bytes))?;
            }
            TIME_SAMPLE => {
                let capability = fields.u32().filter(|&it| it < MAX_CAPABILITIES.into());
                if let Some((capability, ids)) =
                    capability.zip(fields.skip(8).and_then(Fields::stack))
                {
                    let site = TickSite {
                        thread: ThreadId(capability),
                        call: self.stack(builder, ids)?,
                        code: None,
                    };
                    builder.profile.ticks.add(Tick {
                        site,
                        time_ms: time_ns / 1_000_000,
                        count: 1,
                    });
                    self.last_capability = self.last_capability.max(capability as u16);
                }
            }
            CENSUS_BEGINS | BIOGRAPHY_BEGINS => {
                self.end_census();
                let real_ns =
                    fields.skip(8).and_then(Fields::u64).filter(|_| id == BIOGRAPHY_BEGINS);
                self.census_ns = real_ns.or(Some(time_ns));
            }
            CENSUS_ENDS => self.end_census(),
            HEAP_PROFILE_BEGINS => {
                self.bands.set_options(&builder.profile.run.options);
                self.bands.by = fields.skip(9).and_then(Fields::u32).and_then(breakdown);
            }
            TIME_PROFILE_BEGINS => builder.profile.run.tick_ns = fields.u64().unwrap_or(0),
            COST_CENTRE => {
                self.names.definitions.extend(fields.u32().map(|id| (id, fields.0.into())))
            }
            INFO_TABLE => {
                self.names.info_tables.extend(fields.u64().map(|at| (at, fields.0.into())))
            }
            _ => {}
        }
        Ok(())
    }

    fn stack(&mut self, builder: &mut Builder, ids: &[u8]) -> Result<CallId, Error> {
        if let Some(&call) = self.stacks.get(ids) {
            return Ok(call);
        }
        let call = self.names.stack(builder, ids)?;
        self.stacks.insert(ids.into(), call);
        Ok(call)
    }

    /// Closes the open census. Before GHC 8.10 only the next census, or the log's end, tells that
    /// one is over.
    pub fn end_census(&mut self) {
        if let Some(time_ns) =
            self.census_ns.take().filter(|_| !self.bands.open.is_empty() || self.bands.count() > 0)
        {
            self.bands.end_census(time_ns / 1000);
        }
    }

    pub fn has_open_census(&self) -> bool {
        self.census_ns.is_some()
    }

    pub fn finish(mut self, builder: &mut Builder) -> Result<(), Error> {
        if self.bands.by == Some(Breakdown::Retainer) {
            builder.caveat(CaveatKind::UntrackedBlocks, "GHC does not log the band MANY, so the totals are lower bounds. The run's .hp file has it.");
        }
        let mut has_bare_addresses = false;
        self.bands.finish(builder, |builder, by, label| match by {
            Breakdown::CostCentre => self.names.name_by_stack(builder, label),
            _ => {
                let provenance = self.names.info_table(label);
                has_bare_addresses |= by == Breakdown::InfoTable && provenance.is_none();
                name_by_text(builder, by, provenance.as_deref().map_or(label, str::as_bytes))
            }
        })?;
        if has_bare_addresses {
            builder.caveat(CaveatKind::Hint, "The log does not name the info tables that are shown as addresses. They are the runtime's own, or of code built without -finfo-table-map.");
        }
        for (&id, &own) in &self.names.centres {
            builder.profile.centres[own.index()] = self.names.centre(id);
        }
        Ok(())
    }
}

fn ids(stack: &[u8]) -> impl DoubleEndedIterator<Item = u32> {
    stack.as_chunks().0.iter().map(|&id| u32::from_be_bytes(id))
}

impl Definitions {
    fn stack(&mut self, builder: &mut Builder, stack: &[u8]) -> Result<CallId, Error> {
        let centres = ids(stack).rev().map(|id| {
            *self.centres.entry(id).or_insert_with(|| {
                add_centre(&mut builder.profile, CostCentre::new(CentreKind::Leaf, "", ""))
            })
        });
        let mut centres: Vec<_> = centres.collect();
        if centres.len() == usize::from(u8::MAX) {
            centres.insert(0, builder.cut_off(Measures::ALL, "GHC logs only the innermost 255 centres of a stack, so the outer part of some is unknown, and a focus can miss them."));
        }
        builder.stack(&centres)
    }

    fn centre(&self, id: u32) -> CostCentre {
        let Some(mut fields) = self.definitions.get(&id).map(|it| Fields(it)) else {
            return CostCentre::new(CentreKind::Leaf, format!("cost-centre-{id}"), "unknown");
        };
        let [label, module, span] = [(); 3].map(|()| text(fields.string()));
        let centre = centre(&label, &module, &span);
        let kind = match centre.kind {
            CentreKind::BuiltIn if centre.is_ghcs_runtime() => CentreKind::Overhead,
            CentreKind::BuiltIn => CentreKind::BuiltIn,
            _ => CentreKind::Leaf,
        };
        CostCentre { kind, ..centre }
    }

    /// Names a stack's band as a `.hp` file would, but uncut.
    fn name_by_stack(&mut self, builder: &mut Builder, stack: &[u8]) -> Result<Named, Error> {
        let name = |id| match self.centre(id) {
            CostCentre { label, module, .. } if label == "CAF" => format!("{module}.CAF"),
            centre => centre.label,
        };
        let label = if stack.is_empty() {
            "MAIN".into()
        } else {
            ids(stack).map(name).collect::<Vec<_>>().join("/")
        };
        Ok((None, label, self.stack(builder, stack)?))
    }

    /// The provenance of a band such as `0x409f78`.
    fn info_table(&self, label: &[u8]) -> Option<String> {
        let address =
            u64::from_str_radix(str::from_utf8(label).ok()?.strip_prefix("0x")?, 16).ok()?;
        let mut fields = Fields(self.info_tables.get(&address)?);
        let [table, _, of_type, binding, module, span] = [(); 6].map(|()| text(fields.string()));
        let place = [module, binding].into_iter().filter(|it| !it.is_empty()).collect::<Vec<_>>();
        let parts = [("", table), (" :: ", of_type), (" in ", place.join(".")), (" at ", span)];
        let parts = parts.into_iter().filter(|(_, part)| !matches!(&**part, "" | ":"));
        Some(parts.map(|(word, part)| format!("{word}{part}")).collect())
    }
}
