//! Callgrind's format, for KCachegrind and `callgrind_annotate`: functions and the calls between them.

use crate::Export;
use costscope_model::Measure;
use costscope_text::printable;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::io::{self, Write};

type EventCounts = [u64; Measure::ALL.len()];

fn add(sums: &mut EventCounts, more: EventCounts) {
    sums.iter_mut().zip(more).for_each(|(sum, more)| *sum = sum.saturating_add(more));
}

fn event(measure: Measure) -> &'static str {
    match measure {
        Measure::Time => "Nanoseconds",
        Measure::Entries => "Entries",
        Measure::Bytes => "Bytes",
        Measure::Blocks => "Blocks",
        Measure::Live => "LiveBytes",
    }
}

/// Callgrind's compressed names: each is spelled out once, and from then on goes by its number.
#[derive(Default)]
struct Numbered<'a>(FxHashMap<&'a str, usize>);

impl<'a> Numbered<'a> {
    fn mention(&mut self, name: &'a str) -> String {
        let next = self.0.len() + 1;
        match *self.0.entry(name).or_insert(next) {
            number if number < next => format!("({number})"),
            number if name.trim().is_empty() => format!("({number}) ???"),
            number => format!("({number}) {}", printable(name)),
        }
    }
}

#[derive(Default)]
struct Function {
    own: EventCounts,
    /// By callee, the number of calls and what they inherit.
    calls: BTreeMap<usize, (u64, EventCounts)>,
}

/// Each centre's own costs and calls, and the sums over all centres.
fn functions(export: &Export, measures: &[Measure]) -> (BTreeMap<usize, Function>, EventCounts) {
    let (tree, mut functions) = (export.tree, BTreeMap::<_, Function>::new());
    let mut inherited = vec![EventCounts::default(); tree.nodes.len()];
    for (index, node) in tree.nodes.iter().enumerate().rev() {
        let own =
            std::array::from_fn(|at| measures.get(at).map_or(0, |&it| export.amount(it, node)));
        add(&mut functions.entry(node.centre).or_default().own, own);
        add(&mut inherited[index], own);
        if index > 0 {
            let (caller, all) = (tree.nodes[node.parent].centre, inherited[index]);
            add(&mut inherited[node.parent], all);
            add(
                &mut functions.entry(caller).or_default().calls.entry(node.centre).or_default().1,
                all,
            );
        }
    }
    for edge in &tree.edges {
        if functions.contains_key(&edge.callee)
            && let Some(caller) = functions.get_mut(&edge.caller)
        {
            caller.calls.entry(edge.callee).or_default().0 = edge.calls;
        }
    }
    (functions, inherited[0])
}

pub fn write(export: &Export, out: &mut impl Write) -> io::Result<()> {
    let (tree, measures, names) = (export.tree, export.measures(), export.names());
    let (functions, total) = functions(export, &measures);
    let spelled =
        |amounts: EventCounts| amounts.map(|it| it.to_string())[..measures.len()].join(" ");
    writeln!(out, "# callgrind format\nversion: 1\ncreator: costscope")?;
    writeln!(out, "cmd: {}", printable(&export.profile.run.command.join(" ")))?;
    export
        .caveats
        .iter()
        .try_for_each(|it| writeln!(out, "desc: Note: {}", printable(&it.text)))?;
    writeln!(out, "positions: line")?;
    measures
        .iter()
        .try_for_each(|&it| writeln!(out, "event: {} : {}", event(it), export.title(it)))?;
    writeln!(
        out,
        "events: {}",
        measures.iter().map(|&it| event(it)).collect::<Vec<_>>().join(" ")
    )?;
    writeln!(out, "summary: {}", spelled(total))?;

    let places = tree.centres.iter().map(|centre| match &centre.source {
        Some(it) => {
            (std::path::Path::new(&it.directory).join(&it.file).display().to_string(), it.line)
        }
        None => ("???".into(), 0),
    });
    let places: Vec<_> = places.collect();
    let (mut files, mut labels) = (Numbered::default(), Numbered::default());
    for (&centre, Function { own, calls }) in &functions {
        let (file, line) = &places[centre];
        writeln!(out, "\nfl={}\nfn={}", files.mention(file), labels.mention(&names[centre]))?;
        writeln!(out, "{line} {}", spelled(*own))?;
        for (&callee, &(count, inherited)) in calls {
            let (file, target) = &places[callee];
            writeln!(out, "cfi={}\ncfn={}", files.mention(file), labels.mention(&names[callee]))?;
            // After a count of 0, readers would take the next line for the caller's own cost.
            writeln!(out, "calls={} {target}\n{line} {}", count.max(1), spelled(inherited))?;
        }
    }
    Ok(())
}
