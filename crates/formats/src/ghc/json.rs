//! The report that `+RTS -pj` writes.

use crate::marked_label;
use costscope_model::{Measure, Profile, Tree};
use serde_json::json;
use std::io::{self, Write};

/// Writes the JSON report without recursion, since trees can be deeper than a serialiser's stack.
pub fn write(profile: &Profile, tree: &Tree, out: &mut impl Write) -> io::Result<()> {
    let run = &profile.run;
    writeln!(
        out,
        "{{\n\"program\": {},\n\"arguments\": {},",
        json!(run.program_name()),
        json!(run.command)
    )?;
    writeln!(
        out,
        "\"rts_arguments\": [\"-pj\"],\n\"end_time\": {},",
        json!(super::end_time(profile))
    )?;
    let processors = profile.ghc.as_ref().map(|file| file.processors).filter(|&it| it > 1);
    writeln!(
        out,
        "\"initial_capabilities\": {},\n\"total_time\": {:11.2},",
        processors.unwrap_or(0),
        run.seconds(tree.total[Measure::Time]) / f64::from(processors.unwrap_or(1))
    )?;
    writeln!(
        out,
        "\"total_ticks\": {},\n\"tick_interval\": {},",
        tree.total[Measure::Time],
        run.tick_ns / 1000
    )?;
    writeln!(out, "\"total_alloc\":{},\n\"cost_centres\": [", tree.total[Measure::Bytes])?;
    for (index, centre) in tree.centres.iter().enumerate() {
        let (label, module, source) =
            (json!(marked_label(centre)), json!(centre.module), json!(centre.position()));
        write!(out, "{}{{\"id\": {}, ", if index == 0 { "" } else { ", " }, index + 1)?;
        write!(
            out,
            "\"label\": {label}, \"module\": {module}, \"src_loc\": {source}, \"is_caf\": {}}}",
            centre.label == "CAF" || centre.label.starts_with("CAF:")
        )?;
    }
    write!(out, "],\n\"profile\": ")?;
    let mut open = 0;
    for (index, depth) in super::prof::ghc_order(tree) {
        if depth < open {
            write!(out, "{},", "]}\n".repeat(open - depth))?;
        }
        open = depth + 1;
        let node = &tree.nodes[index];
        write!(out, "{{\"id\": {}, \"entries\": {}, ", node.centre + 1, node.entries)?;
        write!(
            out,
            "\"alloc\": {}, \"ticks\": {}, \"children\": [",
            node.individual[Measure::Bytes],
            node.individual[Measure::Time]
        )?;
    }
    writeln!(out, "{}}}", "]}\n".repeat(open))
}
