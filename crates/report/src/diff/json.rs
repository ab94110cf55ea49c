//! `diff --json`. See docs/json.md.

use super::{Verdict, percent};
use crate::json::{add_caveats, seconds};
use costscope_formats::json::Object;
use costscope_model::{Caveats, Change, Comparison, Measure};
use serde_json::{Map, Value, json};
use std::io::{self, Write};

fn pair(measure: Measure, amounts @ [old, new]: [u64; 2], noise: u64) -> Value {
    let value = |it| if measure.is_duration() { json!(seconds(it)) } else { json!(it) };
    json!({
        "old": value(old),
        "new": value(new),
        "percent": percent(amounts),
        "noise": value(noise),
        "changed": old.abs_diff(new) > noise,
    })
}

/// A row with a field for each measure, or `None` if no measure differs.
fn with_amounts(
    comparison: &Comparison,
    change: &Change,
    names: impl FnOnce() -> Value,
) -> Option<Value> {
    comparison.measures.iter().find(|&&it| change[it][0] != change[it][1])?;
    let mut row = names();
    for &measure in &comparison.measures {
        row[measure.name()] =
            pair(measure, change[measure], comparison.noise(measure, change[measure]));
    }
    Some(row)
}

pub fn write_json(
    comparison: &Comparison,
    verdicts: &[Verdict],
    caveats: &Caveats,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut object = Object::new(out);
    let is_truncated = comparison.accuracies.iter().any(|it| it.is_truncated);
    object.field("partial", is_truncated || caveats.has_gap())?;
    object.field("rounded", comparison.accuracies.iter().any(|it| it.is_rounded))?;
    add_caveats(caveats, &mut object)?;
    let total = |&it: &Measure| {
        (it.name().into(), pair(it, comparison.total[it], comparison.total_noise(it)))
    };
    object.field("total", comparison.measures.iter().map(total).collect::<Map<_, _>>())?;
    let limits = verdicts.iter().map(|it| {
        json!({"measure": it.limit.measure.name(), "percent": it.limit.percent, "exceeded": it.is_exceeded})
    });
    object.rows("limits", limits)?;
    let functions =
        comparison.functions.iter().zip(&comparison.centres).filter_map(|(change, it)| {
            with_amounts(comparison, change, || json!({"label": it.label, "module": it.module}))
        });
    object.rows("functions", functions)?;
    let stacks = comparison.nodes.iter().enumerate().filter_map(|(index, node)| {
        let labels = || comparison.stack(index).map(|it| &it.label).collect::<Vec<_>>();
        with_amounts(comparison, &node.individual, || json!({"stack": labels()}))
    });
    object.rows("stacks", stacks)?;
    let holders = comparison.holders.iter().filter(|(_, [old, new])| old != new);
    let holders = holders
        .map(|(set, it)| json!({"retainer_set": set, "retained": pair(Measure::Live, *it, 0)}));
    object.rows("holders", holders)?;
    let paths = comparison.paths.iter().filter(|(_, [old, new])| old != new);
    object.rows(
        "paths",
        paths.map(|(path, it)| json!({"path": path, "retained": pair(Measure::Live, *it, 0)})),
    )?;
    object.end()
}
