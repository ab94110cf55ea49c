//! pprof's gzipped protobuf. The field numbers are those of its `profile.proto`.

use crate::Export;
use costscope_model::Measure;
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
    #[prost(message, optional, tag = "4")]
    line: Option<Line>,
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

/// The profile without its samples. Values have the names that Go gives, which Pyroscope and Parca know.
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
    for ((id, centre), name) in (1..).zip(&export.tree.centres).zip(export.names()) {
        let (file, line) = centre.source.as_ref().map_or(("", 0), |it| (&it.file, it.line));
        let (name, filename) = (strings.index(&name), strings.index(file));
        head.function.push(Function { id, name, filename, start_line: line });
        head.location.push(Location {
            id,
            mapping_id: 1,
            line: Some(Line { function_id: id, line }),
        });
    }
    Profile { string_table: strings.table, ..head }
}

pub fn write(export: &Export, out: &mut impl Write) -> io::Result<()> {
    // Profiles are merged column by column, so the order does not follow the measure to show.
    let measures: Vec<_> =
        Measure::ALL.into_iter().filter(|&it| export.profile.measures(it)).collect();
    let mut out = BufWriter::new(GzEncoder::new(out, Compression::fast()));
    out.write_all(&head(export, &measures).encode_to_vec())?;
    for (index, node) in export.tree.nodes.iter().enumerate() {
        let value: Vec<_> = measures.iter().map(|&it| signed(export.amount(it, node))).collect();
        if value.iter().any(|&amount| amount != 0) {
            let location_id = export.tree.stack(index).map(|centre| centre as u64 + 1).collect();
            let sample = Some(Sample { location_id, value });
            out.write_all(&Profile { sample, ..Profile::default() }.encode_to_vec())?;
        }
    }
    out.into_inner()?.finish().map(drop)
}
