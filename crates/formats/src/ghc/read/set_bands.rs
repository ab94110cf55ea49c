//! From GHC 8.10, each census numbers its retainer sets anew. So a set goes by its name and, within
//! the family of those with one name, by the order of their ids.

use super::labels::split_id;
use rustc_hash::{FxHashMap, FxHashSet};

const MAX_ABSENT: usize = 32;

#[derive(Default)]
pub struct SetBands {
    /// For each label, its family and its id.
    labels: Vec<(usize, Option<u32>)>,
    family_of_name: FxHashMap<Vec<u8>, usize>,
    /// Families by a long label's length and its name less one letter, as a longer id would cut it.
    family_of_cut: FxHashMap<(usize, Vec<u8>), usize>,
    /// A label of this length, id included, may have been cut.
    pub cut_length: usize,
    /// The length of each label.
    lengths: Vec<usize>,
    /// The bands of each family.
    families: Vec<Vec<u32>>,
    /// The latest label of each band.
    pub latest_labels: Vec<u32>,
}

impl SetBands {
    fn learn(&mut self, label: &[u8]) {
        let id = split_id(&String::from_utf8_lossy(label)).0;
        let name = &label[id.and_then(|_| memchr::memchr(b')', label)).map_or(0, |at| at + 1)..];
        let shorter = &name[..name.len().saturating_sub(1)];
        let with_longer_id = self.family_of_name.get(shorter).filter(|&&family| {
            let band = self.families[family].first();
            band.is_some_and(|&band| {
                self.lengths[self.latest_labels[band as usize] as usize] == label.len()
            })
        });
        let with_shorter_id = self.family_of_cut.get(&(label.len(), name.into()));
        let is_cut = label.len() >= self.cut_length;
        let known = self.family_of_name.get(name);
        let known = known.or(with_longer_id.or(with_shorter_id).filter(|_| is_cut)).copied();
        let family = known.unwrap_or_else(|| {
            self.families.push(Vec::new());
            self.families.len() - 1
        });
        self.family_of_name.insert(name.into(), family);
        self.family_of_cut.insert((label.len(), shorter.into()), family);
        self.cut_length = self.cut_length.max(label.len());
        self.labels.push((family, id));
        self.lengths.push(label.len());
    }

    /// Turns the numbers of a census's labels into those of bands.
    pub fn renumber(&mut self, labels: &[Box<[u8]>], rows: &mut [(u32, u64)]) {
        labels[self.labels.len()..].iter().for_each(|label| self.learn(label));
        let of = |label: u32| self.labels[label as usize];
        rows.sort_by_key(|row| of(row.0));
        for kin in rows.chunk_by_mut(|one, other| of(one.0).0 == of(other.0).0) {
            let bands = &mut self.families[of(kin[0].0).0];
            let id_of = |band: &u32| of(self.latest_labels[*band as usize]).1;
            bands.sort_by_key(id_of);
            // If sets have come or gone, order says little, and those that kept their ids go first.
            let mut by_id = FxHashMap::default();
            if bands.len() != kin.len() {
                by_id.extend(bands.iter().map(|band| (id_of(band), *band)));
            }
            let kept: Vec<_> = kin.iter().map(|row| by_id.remove(&of(row.0).1)).collect();
            let taken: FxHashSet<_> = kept.iter().flatten().collect();
            let free: Vec<_> = bands.iter().copied().filter(|band| !taken.contains(band)).collect();
            let mut free = free.into_iter();
            for (row, kept) in kin.iter_mut().zip(&kept) {
                let band = kept.or_else(|| free.next()).unwrap_or_else(|| {
                    bands.push(self.latest_labels.len() as u32);
                    self.latest_labels.push(0);
                    self.latest_labels.len() as u32 - 1
                });
                self.latest_labels[band as usize] = std::mem::replace(&mut row.0, band);
            }
            // Each census goes through the whole family, so those that have gone are in time forgotten.
            if bands.len() > kin.len() + MAX_ABSENT {
                *bands = kin.iter().map(|row| row.0).collect();
            }
        }
    }
}
