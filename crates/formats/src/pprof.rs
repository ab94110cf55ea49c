//! pprof's gzipped protobuf. The field numbers are those of its `profile.proto`.

use crate::Export;
use costscope_model::{Measure, Tree};
use costscope_text::printable;
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;
use std::io::{self, BufWriter, Write};

/// A part of pprof's `Profile`. Messages that follow each other are read as one, so a profile is
/// written in parts.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, optional, tag = "2")]
    sample: Option<Sample>,
    #[prost(message, optional, tag = "3")]
    mapping: Option<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(int64, tag = "9")]
    time_nanos: i64,
    #[prost(int64, tag = "10")]
    duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(int64, tag = "12")]
    period: i64,
    #[prost(uint64, repeated, tag = "13")]
    comment: Vec<u64>,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

#[derive(Clone, Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    /// The sample's frames, innermost first.
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "5")]
    filename: u64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    /// The innermost first. Each but the last is inlined in the next.
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(uint32, tag = "2")]
    line: u32,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    filename: u64,
    #[prost(uint32, tag = "5")]
    start_line: u32,
}

#[derive(Default)]
struct Strings {
    table: Vec<String>,
    indices: FxHashMap<String, u64>,
}

impl Strings {
    fn index(&mut self, text: &str) -> u64 {
        *self.indices.entry(text.into()).or_insert_with(|| {
            self.table.push(text.into());
            self.table.len() as u64 - 1
        })
    }
}

fn signed(amount: u64) -> i64 {
    amount.try_into().unwrap_or(i64::MAX)
}

/// The centre that serves as a centre's function. In pprof, all lines of a function are in one file.
fn function_of(tree: &Tree, centre: usize) -> usize {
    let file = |centre: usize| tree.centres[centre].source.as_ref().map(|it| &it.file);
    Some(tree.function_of(centre)).filter(|&it| file(it) == file(centre)).unwrap_or(centre)
}

/// Gives each frame on the machine stack a location, with the frames that are inlined in it.
#[derive(Default)]
struct Locations {
    ids: FxHashMap<Vec<usize>, u64>,
    /// The location that starts at a node, and the node of its caller.
    of_nodes: FxHashMap<usize, (u64, Option<usize>)>,
    unwritten: Vec<Location>,
}

impl Locations {
    fn at(&mut self, tree: &Tree, node: usize) -> (u64, Option<usize>) {
        *self.of_nodes.entry(node).or_insert_with(|| {
            let host = |&node: &usize| {
                tree.caller(node).filter(|_| tree.is_inlined(tree.function_node(node)))
            };
            let nodes: Vec<_> = std::iter::successors(Some(node), host).collect();
            let (centres, id) =
                (nodes.iter().map(|&it| tree.nodes[it].centre), self.ids.len() as u64 + 1);
            let id = *self.ids.entry(centres.collect()).or_insert_with_key(|centres| {
                let line = |&centre: &usize| Line {
                    function_id: function_of(tree, centre) as u64 + 1,
                    line: tree.centres[centre].source.as_ref().map_or(0, |it| it.line),
                };
                self.unwritten.push(Location {
                    id,
                    mapping_id: 1,
                    line: centres.iter().map(line).collect(),
                });
                id
            });
            (id, tree.caller(nodes[nodes.len() - 1]))
        })
    }
}

/// The profile without its samples and locations. Values have the names that Go gives, which Pyroscope and Parca know.
fn head(export: &Export, measures: &[Measure]) -> Profile {
    let (run, mut strings) = (&export.profile.run, Strings::default());
    strings.index("");
    let mut value_type = |measure| {
        let (name, unit) = match measure {
            Measure::Time if export.tree.accuracy.is_timed => ("wall", "nanoseconds"),
            Measure::Time => ("cpu", "nanoseconds"),
            Measure::Entries => ("entries", "count"),
            Measure::Bytes => ("alloc_space", "bytes"),
            Measure::Blocks => ("alloc_objects", "count"),
            Measure::Live => ("inuse_space", "bytes"),
            Measure::Wait => ("delay", "nanoseconds"),
            Measure::Wall => ("wall", "nanoseconds"),
        };
        ValueType { name: strings.index(name), unit: strings.index(unit) }
    };
    let mut head = Profile {
        sample_type: measures.iter().map(|&it| value_type(it)).collect(),
        default_sample_type: value_type(export.measure).name,
        period_type: measures.contains(&Measure::Time).then(|| value_type(Measure::Time)),
        period: signed(run.tick_ns),
        time_nanos: run.start_unix_ms.saturating_mul(1_000_000),
        duration_nanos: signed(export.profile.elapsed_ms.saturating_mul(1_000_000)),
        mapping: Some(Mapping {
            id: 1,
            filename: strings.index(run.program_name()),
            has_functions: true,
        }),
        comment: export.caveats.iter().map(|it| strings.index(&printable(&it.text))).collect(),
        ..Profile::default()
    };
    for (index, (centre, name)) in export.tree.centres.iter().zip(export.names()).enumerate() {
        if function_of(export.tree, index) == index {
            let (file, line) = centre.source.as_ref().map_or(("", 0), |it| (&it.file, it.line));
            let (name, filename) = (strings.index(&name), strings.index(file));
            head.function.push(Function { id: index as u64 + 1, name, filename, start_line: line });
        }
    }
    Profile { string_table: strings.table, ..head }
}

pub fn write(export: &Export, out: &mut impl Write) -> io::Result<()> {
    // Profiles are merged column by column, so the order does not follow the measure to show.
    let is_timed = export.tree.accuracy.is_timed;
    let is_column = |&it: &Measure| export.has(it) && !(is_timed && it == Measure::Wall);
    let measures = Vec::from_iter(Measure::ALL.into_iter().filter(is_column));
    let mut out = BufWriter::new(GzEncoder::new(out, Compression::fast()));
    out.write_all(&head(export, &measures).encode_to_vec())?;
    let mut locations = Locations::default();
    for (index, node) in export.tree.nodes.iter().enumerate() {
        let value: Vec<_> = measures.iter().map(|&it| signed(export.amount(it, node))).collect();
        if value.iter().any(|&amount| amount != 0) {
            let first = Some(locations.at(export.tree, index));
            let stack = std::iter::successors(first, |it| Some(locations.at(export.tree, it.1?)));
            let sample = Some(Sample { location_id: stack.map(|it| it.0).collect(), value });
            let location = std::mem::take(&mut locations.unwritten);
            out.write_all(&Profile { sample, location, ..Profile::default() }.encode_to_vec())?;
        }
    }
    out.into_inner()?.finish().map(drop)
}
