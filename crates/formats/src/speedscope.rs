//! The file of speedscope.app: a sampled profile for each measure.

use crate::Export;
use crate::json::Object;
use costscope_model::Measure;
use serde_json::json;
use std::io::{self, Write};

pub fn write(export: &Export, out: &mut impl Write) -> io::Result<()> {
    let (tree, mut file) = (export.tree, Object::new(out));
    file.field("$schema", "https://www.speedscope.app/file-format-schema.json")?;
    file.field("exporter", concat!("costscope@", env!("CARGO_PKG_VERSION")))?;
    file.field("name", export.profile.run.program_name())?;
    file.field("activeProfileIndex", 0)?;
    let frames =
        tree.centres.iter().zip(export.names()).map(|(centre, name)| match &centre.source {
            Some(source) => json!({"name": name, "file": source.file, "line": source.line}),
            None => json!({"name": name}),
        });
    file.field("shared", json!({"frames": frames.collect::<Vec<_>>()}))?;
    let order = tree.in_order(|index| index);
    file.list("profiles", |profiles| {
        for measure in export.measures() {
            let amounts =
                order.iter().map(|&(node, _)| (node, export.amount(measure, &tree.nodes[node])));
            let amounts = amounts.filter(|&(_, amount)| amount > 0);
            let unit = match measure {
                Measure::Time | Measure::Wait | Measure::Wall => "nanoseconds",
                Measure::Bytes | Measure::Live => "bytes",
                Measure::Entries | Measure::Blocks => "none",
            };
            let outermost_first = |(node, _)| {
                let mut stack: Vec<_> = tree.stack(node).collect();
                stack.reverse();
                stack
            };
            let mut profile = profiles.object()?;
            profile.field("type", "sampled")?;
            profile.field("name", export.title(measure))?;
            profile.field("unit", unit)?;
            profile.field("startValue", 0)?;
            profile
                .field("endValue", amounts.clone().map(|it| it.1).fold(0, u64::saturating_add))?;
            profile.rows("samples", amounts.clone().map(outermost_first))?;
            profile.rows("weights", amounts.map(|it| it.1))?;
            profile.end()?;
        }
        Ok(())
    })?;
    file.end()
}
