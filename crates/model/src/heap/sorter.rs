//! Which band each of a census's rows or parts goes to.

use super::{Band, Breakdown, Census, HeapFilter, HeapNames, Live, Part, Row, Sieve};
use crate::{Profile, SetId};
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::collections::BTreeMap;

pub(super) struct Sorter<'a> {
    by: Breakdown,
    names: &'a HeapNames,
    sieve: Sieve<'a>,
    /// The index of each band so far, by a number or a name.
    indices: FxHashMap<(u32, Cow<'a, str>), usize>,
}

impl<'a> Sorter<'a> {
    pub fn new(profile: &'a Profile, by: Breakdown, filter: &'a HeapFilter) -> Self {
        Self {
            by,
            names: &profile.heap.names,
            sieve: Sieve::new(profile, filter),
            indices: FxHashMap::default(),
        }
    }

    /// The census's bytes in each band. New bands are added to `all`.
    pub fn sort(&mut self, census: &Census, all: &mut Vec<Band>) -> BTreeMap<usize, Live> {
        let mut bands = BTreeMap::<usize, Live>::new();
        if self.by == Breakdown::Rss {
            for part in census.parts.iter().filter(|it| it.kind.is_resident()) {
                *bands.entry(self.band_of_part(part, all)).or_default() += part.live;
            }
        } else {
            for row in &census.rows {
                self.band_of_row(row, all)
                    .inspect(|&band| *bands.entry(band).or_default() += row.live);
            }
        }
        bands
    }

    fn band_of_part(&mut self, part: &Part, all: &mut Vec<Band>) -> usize {
        *self.indices.entry((0, part.label(&mut self.sieve.stacks).into())).or_insert_with_key(
            |key| {
                all.push(Band { label: key.1.to_string(), ..Band::default() });
                all.len() - 1
            },
        )
    }

    fn band_of_row(&mut self, row: &Row, all: &mut Vec<Band>) -> Option<usize> {
        let (stack, Self { by, names, sieve, indices }) = (self.sieve.pass(row)?, self);
        let (number, name) = match (*by, row.holding) {
            (Breakdown::Module, _) => (0, &*sieve.stacks.top(stack).module),
            (Breakdown::Type, Some(holding)) => (holding.block_type.0, ""),
            (Breakdown::Retainer, Some(holding)) => (holding.set.0, ""),
            _ => (stack, ""),
        };
        Some(*indices.entry((number, name.into())).or_insert_with(|| {
            let set = SetId(number);
            let (id, label, compact) = match by {
                Breakdown::CostCentre => (Some(stack), sieve.stacks.label(stack), None),
                Breakdown::Retainer => {
                    (Some(set.number()), names.set_label(set), Some(names.compact_set_label(set)))
                }
                Breakdown::Type => (None, names.types[number as usize].to_string(), None),
                _ => (None, name.into(), None),
            };
            all.push(Band { id, label, compact, ..Band::default() });
            all.len() - 1
        }))
    }
}
