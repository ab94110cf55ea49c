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
        Measure::Wait => "WaitNanoseconds",
        Measure::Wall => "WallNanoseconds",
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

/// The costs at one line of a function.
#[derive(Default)]
struct Line {
    own: EventCounts,
    /// By callee, the number of calls and what they inherit.
    calls: BTreeMap<usize, (u64, EventCounts)>,
}

/// The own costs and calls of each function's centre and those of its lines, and the sums over all.
fn lines(export: &Export, measures: &[Measure]) -> (BTreeMap<(usize, usize), Line>, EventCounts) {
    let (tree, mut lines) = (export.tree, BTreeMap::<_, Line>::new());
    let key = |centre: usize| (tree.function_of(centre), centre);
    let mut inherited = vec![EventCounts::default(); tree.nodes.len()];
    for (index, node) in tree.nodes.iter().enumerate().rev() {
        let own =
            std::array::from_fn(|at| measures.get(at).map_or(0, |&it| export.amount(it, node)));
        add(&mut lines.entry(key(node.centre)).or_default().own, own);
        add(&mut inherited[index], own);
        let (caller, all) = (key(tree.nodes[node.parent].centre), inherited[index]);
        if index > 0 {
            add(&mut inherited[node.parent], all);
        }
        if index > 0 && tree.function_node(index) == index {
            add(&mut lines.entry(caller).or_default().calls.entry(node.centre).or_default().1, all);
        }
    }
    for edge in &tree.edges {
        let caller = key(edge.caller);
        if lines.contains_key(&key(edge.callee)) && lines.contains_key(&key(caller.0)) {
            lines.entry(caller).or_default().calls.entry(edge.callee).or_default().0 = edge.calls;
        }
    }
    (lines, inherited[0])
}

pub fn write(export: &Export, out: &mut impl Write) -> io::Result<()> {
    let (tree, measures, names) = (export.tree, export.measures(), export.names());
    let (lines, total) = lines(export, &measures);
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
        Some(it) => (it.path().display().to_string(), it.line),
        None => ("???".into(), 0),
    });
    let places: Vec<_> = places.collect();
    let (mut files, mut labels) = (Numbered::default(), Numbered::default());
    let mut current_file = "";
    for (&(function, centre), Line { own, calls }) in &lines {
        let (file, line) = &places[centre];
        if centre == function {
            writeln!(out, "\nfl={}\nfn={}", files.mention(file), labels.mention(&names[centre]))?;
        } else if file != current_file {
            writeln!(out, "fi={}", files.mention(file))?;
        }
        current_file = file;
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
