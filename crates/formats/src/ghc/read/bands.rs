//! Bands that come by their labels, in a `.hp` file or an eventlog.

use super::builder::Builder;
use super::censuses::Censuses;
use super::labels::{cut_length, split_id, stack_names};
use super::set_bands::SetBands;
use super::{invalid, text};
use crate::reading::Error;
use costscope_model::{Breakdown, CallId, CaveatKind, GhcBand, GhcHeap, Measure, Measures};
use rustc_hash::FxHashMap;

const MAX_LABEL_BYTES: usize = 1 << 30;
/// The memory that each label takes beside its text, roughly.
const LABEL_OVERHEAD: usize = 200;

/// The bands of a heap profile, by label. A label is any bytes, so a stack's ids can serve as one.
#[derive(Default)]
pub struct Bands {
    /// The heap's breakdown. If the file does not state it, the first census's labels tell.
    pub by: Option<Breakdown>,
    numbers: FxHashMap<Box<[u8]>, u32>,
    labels: Vec<Box<[u8]>>,
    label_bytes: usize,
    /// The rows of the census that is being read, by the numbers of their labels.
    pub open: Vec<(u32, u64)>,
    sets: SetBands,
    censuses: Censuses,
}

impl Bands {
    #[inline]
    pub fn add_row(&mut self, label: &[u8], bytes: u64) -> Result<(), Error> {
        let number = match self.numbers.get(label) {
            Some(&number) => number,
            None => {
                self.numbers.insert(label.into(), self.labels.len() as u32);
                self.labels.push(label.into());
                self.label_bytes += label.len() + LABEL_OVERHEAD;
                self.labels.len() as u32 - 1
            }
        };
        self.open.push((number, bytes));
        if self.label_bytes + size_of_val(&self.open[..]) > MAX_LABEL_BYTES {
            return invalid(
                "its bands pass the limit of 1 GiB, or about 4 million; record a coarser breakdown",
            );
        }
        Ok(())
    }

    pub fn end_census(&mut self, time_us: u64) {
        if self.by.is_none() && !self.open.is_empty() {
            self.by = Some(guess(&self.labels.iter().map(|it| text(it)).collect::<Vec<_>>()));
        }
        if self.by == Some(Breakdown::Retainer) {
            self.sets.renumber(&self.labels, &mut self.open);
        }
        self.censuses.add(time_us, &self.open);
        self.open.clear();
    }

    /// Takes note of the runtime's options. Must be called before the first census.
    pub fn set_options(&mut self, options: &[String]) {
        self.sets.cut_length = cut_length(options);
    }

    pub fn count(&self) -> u64 {
        self.censuses.count
    }

    /// Gives the profile its heap. `name` gives a label's id, its text and its stack.
    pub fn finish(
        self,
        builder: &mut Builder,
        mut name: impl FnMut(&mut Builder, Breakdown, &[u8]) -> Result<Named, Error>,
    ) -> Result<(), Error> {
        let (by, count) = (self.by.unwrap_or(Breakdown::ClosureType), self.censuses.count);
        let mut bands = Vec::new();
        for (band, sums) in self.censuses.sums.iter().enumerate() {
            let label = self.sets.latest_labels.get(band).map_or(band, |&it| it as usize);
            let (id, label, call) = name(builder, by, &self.labels[label])?;
            let (peak, sum, sum_of_squares) = (sums.peak, sums.sum, sums.sum_of_squares);
            bands.push(GhcBand { id, label, members: Vec::new(), call, peak, sum, sum_of_squares });
        }
        let censuses = self.censuses.into_kept();
        if (censuses.len() as u64) < count {
            builder.caveat(CaveatKind::ThinnedCensuses, format!(
                "Of the file's {count} censuses, {} are shown: the largest of each stretch. Each band's peak is over all.",
                censuses.len()
            ));
        }
        builder.file.heap = (count > 0).then_some(GhcHeap { by, bands, censuses, count });
        Ok(())
    }
}

pub type Named = (Option<u32>, String, CallId);

/// Names a band from its label as a `.hp` file has it.
pub fn name_by_text(builder: &mut Builder, by: Breakdown, label: &[u8]) -> Result<Named, Error> {
    let label = text(label);
    let has_id = matches!(by, Breakdown::CostCentre | Breakdown::Retainer);
    let (id, label) = if has_id { split_id(&label) } else { (None, &*label) };
    let centres = match by {
        Breakdown::CostCentre if label == "MAIN" => Vec::new(),
        Breakdown::CostCentre => {
            let mut names = stack_names(label);
            if names.iter().any(|name| name.is_empty() || name.contains('/')) {
                builder.caveat(CaveatKind::InexactStacks, "Some stacks have operators with a slash, which a .hp file leaves ambiguous. An eventlog (+RTS -l) has them exactly.");
            }
            let mut centres = Vec::new();
            if label.ends_with("...") {
                names.pop_if(|name| *name == "...");
                centres.push(builder.cut_off(Measures::of(&[Measure::Live]), "GHC cut the labels of some stacks, so their outer part is unknown, and a focus can miss them. Record with +RTS -L500, or with -l."));
            }
            centres.extend(names.into_iter().rev().map(|name| {
                let module = name.strip_suffix(".CAF");
                builder.centre(module.map_or(name, |_| "CAF"), module.unwrap_or(""), "")
            }));
            centres
        }
        Breakdown::Module => vec![builder.centre(label, label, "")],
        _ => vec![builder.centre(label, "", "")],
    };
    Ok((id, label.into(), builder.stack(&centres)?))
}

fn guess(labels: &[String]) -> Breakdown {
    const BIOGRAPHY: [&str; 5] = ["VOID", "LAG", "USE", "INHERENT_USE", "DRAG"];
    let all = |test: fn(&str) -> bool| labels.iter().all(|label| test(label));
    let any = |test: fn(&str) -> bool| labels.iter().any(|label| test(label));
    if any(|it| split_id(it).0.is_some()) {
        // Only a stack names a CAF's module.
        let has_stacks = any(|it| it.contains('/') || it.ends_with(".CAF") || it == "MAIN");
        let has_sets = any(|it| it.contains(',') || it == "MANY" || it.ends_with(")SYSTEM"));
        if has_sets && !has_stacks { Breakdown::Retainer } else { Breakdown::CostCentre }
    } else if all(|it| BIOGRAPHY.contains(&it)) {
        Breakdown::Biography
    } else if all(|it| it.starts_with("0x")) {
        Breakdown::InfoTable
    } else if all(|it| it.parse::<u64>().is_ok()) {
        Breakdown::Era
    } else {
        Breakdown::ClosureType
    }
}
