//! Questions about a recording's censuses.

use super::{RECORDING, Recording, Sandbox, binary};
use costscope_model::{Census, Live, MergedStacks, Occasion, RetainerSet, Row};
use std::collections::BTreeMap;

impl Sandbox {
    /// Returns once the running recording has one more census.
    #[track_caller]
    pub fn take_census(&self) {
        self.output_of(&[binary(), "census", RECORDING]);
    }
}

impl Recording {
    pub fn censuses(&self, occasion: Occasion) -> Vec<&Census> {
        self.profile.heap.censuses.iter().filter(|census| census.occasion == occasion).collect()
    }

    #[track_caller]
    pub fn exit_census(&self) -> &Census {
        let censuses = self.censuses(Occasion::Exit);
        assert_eq!(censuses.len(), 1, "{:?}", self.run);
        censuses[0]
    }

    /// The rows of the stacks below `root`, by their path from there.
    fn rows_below<'a>(&self, census: &'a Census, root: &str) -> Vec<(String, &'a Row)> {
        let mut stacks = MergedStacks::new(&self.profile, true);
        let with_path = |row: &'a Row| {
            let stack = stacks.number(row.call);
            let mut labels: Vec<_> = stacks.centres(stack).map(|centre| &*centre.label).collect();
            labels.truncate(labels.iter().position(|&label| label == root)?);
            labels.reverse();
            Some((labels.join(";"), row))
        };
        census.rows.iter().filter_map(with_path).collect()
    }

    /// These, and no others, are the stacks below `root` with live blocks, with bytes and blocks.
    /// Those of `root` itself are left out, since glibc allocates there for threads and for output.
    #[track_caller]
    pub fn assert_live(&self, census: &Census, root: &str, expected: &[(&str, u64, u64)]) {
        let mut found = BTreeMap::<String, Live>::new();
        for (path, row) in self.rows_below(census, root).into_iter().filter(|it| !it.0.is_empty()) {
            *found.entry(path).or_default() += row.live;
        }
        let expected =
            expected.iter().map(|&(path, bytes, blocks)| (path.into(), Live { bytes, blocks }));
        assert_eq!(found, expected.collect(), "{}", self.run.stderr);
    }

    /// What was allocated in a function and below it.
    pub fn live(&self, census: &Census, label: &str) -> Live {
        self.rows_below(census, label).iter().map(|(_, row)| row.live).sum()
    }

    /// The part of that which is in one retainer set.
    pub fn live_in(&self, census: &Census, label: &str, set: &str) -> Live {
        let names = &self.profile.heap.names;
        let rows = self.rows_below(census, label).into_iter().map(|(_, row)| row);
        rows.filter(|row| row.holding.is_some_and(|it| names.set_label(it.set) == set))
            .map(|row| row.live)
            .sum()
    }

    /// The allocating stacks of the blocks that are called unreachable, innermost first.
    pub fn leaks(&self, census: &Census) -> Vec<String> {
        let (mut stacks, sets) =
            (MergedStacks::new(&self.profile, true), &self.profile.heap.names.sets);
        let is_lost = |row: &&Row| {
            row.holding.is_some_and(|it| sets[it.set.index()] == RetainerSet::Unreachable)
        };
        let label = |row: &Row| {
            let stack = stacks.number(row.call);
            stacks.label(stack)
        };
        census.rows.iter().filter(is_lost).map(label).collect()
    }

    /// For the scenario `entry_points` of `programs/live.c`.
    #[track_caller]
    pub fn assert_live_entry_points(&self) {
        let sizes = [
            ("by_malloc", 11),
            ("by_word", 8),
            ("by_empty", 0),
            ("by_large", 1_000_000),
            ("by_calloc", 21),
            ("by_fresh_realloc", 13),
            ("by_reallocarray", 45),
            ("by_posix_memalign", 17),
            ("by_aligned_alloc", 128),
            ("by_memalign", 19),
            ("by_valloc", 23),
            ("by_strdup", 5),
        ];
        let expected = sizes.map(|(label, size)| (label, 3 * size, 3));
        self.assert_live(self.exit_census(), "entry_points", &expected);
    }

    /// For the scenario `resizing` of `programs/live.c`.
    #[track_caller]
    pub fn assert_live_after_resizing(&self, census: &Census) {
        let expected =
            [("grows", 500_000, 1), ("shrinks", 30, 1), ("stays", 100, 1), ("original", 77, 1)];
        self.assert_live(census, "resizing", &expected);
    }

    /// For `programs/live_objects.cpp`.
    #[track_caller]
    pub fn assert_live_objects(&self) {
        let forms = ["array", "sized", "sized_array", "unthrowing", "unthrowing_array"];
        let aligned = forms.map(|form| format!("aligned_{form}"));
        let mut expected = vec![("single", 1, 1), ("aligned", 64, 1)];
        for ((form, aligned), size) in forms.into_iter().zip(&aligned).zip(2..) {
            expected.extend([(form, size, 1), (aligned, 64 * size, 1)]);
        }
        self.assert_live(self.exit_census(), "every_form", &expected);
    }
}
