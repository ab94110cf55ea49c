//! Tables as columns of small numbers, which pack well and which browsers parse quickly.

use costscope_model::Interner;
use serde::{Serialize, Serializer};

/// A column that never falls. It is written as the steps from each value to the next.
#[derive(Default)]
pub struct Rising(pub Vec<u64>);

impl Serialize for Rising {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let steps =
            self.0.iter().scan(0, |last, &value| Some(value - std::mem::replace(last, value)));
        serializer.collect_seq(steps)
    }
}

pub fn as_list<T: Serialize, S: Serializer>(
    all: &Interner<T>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(all.values())
}

/// Sorts the rows by key, and makes one of those with equal keys.
pub fn sum_equal<Row, Key: Ord>(
    rows: &mut Vec<Row>,
    key: impl Fn(&Row) -> Key,
    add: impl Fn(&mut Row, &Row),
) {
    rows.sort_unstable_by_key(&key);
    rows.dedup_by(|later, kept| {
        let is_equal = key(later) == key(kept);
        if is_equal {
            add(kept, later);
        }
        is_equal
    });
}
