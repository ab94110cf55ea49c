//! Reading large generated files of GHC's, beside `sha256sum` and hp2ps.

use crate::{measure, median_and_range, spread, try_measure};
use costscope_workloads::text;
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::Path;

const ROUNDS: usize = 3;
const BANDS: u64 = 2000;
const VARIABLE: u16 = 0xffff;
/// The ids and sizes of the events that are written.
const TYPES: [(u16, u16); 14] = [
    (0, 4),
    (1, 4),
    (2, 10),
    (8, 6),
    (9, 0),
    (10, 0),
    (18, 14),
    (50, 12),
    (53, 58),
    (161, VARIABLE),
    (162, 8),
    (163, VARIABLE),
    (165, 8),
    (167, VARIABLE),
];

type Out = BufWriter<File>;

/// Spreads the bits of a counter.
fn scrambled(number: u64) -> u64 {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40
}

#[derive(Default)]
struct Log {
    time_ns: u64,
    threads: u32,
    block: Vec<u8>,
}

impl Log {
    fn event(&mut self, id: u16, fields: &[&[u8]]) {
        self.time_ns += 1500;
        self.block.extend(id.to_be_bytes().into_iter().chain(self.time_ns.to_be_bytes()));
        if TYPES.contains(&(id, VARIABLE)) {
            self.block
                .extend((fields.iter().map(|it| it.len()).sum::<usize>() as u16).to_be_bytes());
        }
        fields.iter().for_each(|field| self.block.extend_from_slice(field));
    }

    fn end_block(&mut self, capability: u16, out: &mut Out) -> io::Result<()> {
        let events = std::mem::take(&mut self.block);
        self.event(
            18,
            &[&(24 + events.len() as u32).to_be_bytes(), &[0; 8], &capability.to_be_bytes()],
        );
        out.write_all(&std::mem::take(&mut self.block))?;
        out.write_all(&events)
    }

    /// Writes a server's events: each request gets a thread, and every hundredth a collection.
    fn serve(&mut self) {
        for request in 0..10_000u64 {
            self.threads += 1;
            let thread = &self.threads.to_be_bytes();
            self.event(0, &[thread]);
            for status in [7u16, 1, 5] {
                self.event(1, &[thread]);
                self.event(2, &[thread, &status.to_be_bytes(), &[0; 4]]);
            }
            self.event(8, &[thread, &[0; 2]]);
            if request.is_multiple_of(100) {
                self.event(9, &[]);
                self.event(53, &[&[0; 58]]);
                self.event(10, &[]);
                self.event(50, &[&[0; 4], &scrambled(self.time_ns).to_be_bytes()]);
            }
        }
    }

    /// Writes a census, and as many time samples as it has bands.
    fn profile(&mut self) {
        let stack = |band: u64| {
            let ids =
                (0..3 + band % 9).flat_map(|depth| (1 + (band >> depth) as u32).to_be_bytes());
            [3 + (band % 9) as u8].into_iter().chain(ids).collect::<Vec<_>>()
        };
        self.event(162, &[&[0; 8]]);
        (0..BANDS).for_each(|band| {
            self.event(163, &[&[0], &scrambled(self.time_ns).to_be_bytes(), &stack(band)])
        });
        self.event(165, &[&[0; 8]]);
        (0..BANDS)
            .for_each(|_| self.event(167, &[&[0; 12], &stack(scrambled(self.time_ns) % BANDS)]));
    }
}

fn write_eventlog(out: &mut Out, bytes: u64, fill: fn(&mut Log)) -> io::Result<()> {
    out.write_all(b"hdrbhetb")?;
    for (id, size) in TYPES {
        out.write_all(
            &[&b"etb\0"[..], &id.to_be_bytes(), &size.to_be_bytes(), &[0; 8], b"ete\0"].concat(),
        )?;
    }
    out.write_all(b"hetehdredatb")?;
    let mut log = Log::default();
    for id in 1..=BANDS as u32 {
        log.event(
            161,
            &[&id.to_be_bytes(), format!("function{id}\0Main\0Main.hs:{id}:1\0\0").as_bytes()],
        );
    }
    for capability in (0..4).cycle() {
        fill(&mut log);
        log.end_block(capability, out)?;
        if out.stream_position()? >= bytes {
            break;
        }
    }
    out.write_all(&[0xff; 2])
}

fn write_hp(out: &mut Out, bytes: u64) -> io::Result<()> {
    writeln!(
        out,
        "JOB \"app +RTS -hc\"\nDATE \"Fri Dec  4 11:22 2026\"\nSAMPLE_UNIT \"seconds\"\nVALUE_UNIT \"bytes\""
    )?;
    let mut census = 0;
    while out.stream_position()? < bytes {
        census += 1;
        writeln!(out, "BEGIN_SAMPLE {census}.000000")?;
        for band in 1..=BANDS {
            writeln!(
                out,
                "({band})function{band}/caller/main\t{}",
                scrambled(census * BANDS + band) / band
            )?;
        }
        writeln!(out, "END_SAMPLE {census}.000000")?;
    }
    Ok(())
}

pub fn print(costscope: &str, directory: &Path) -> anyhow::Result<()> {
    type Kind<'a> = (&'a str, fn(&mut Out, u64) -> io::Result<()>, &'a [&'a str], &'a [&'a str]);
    let kinds: [Kind; 3] = [
        (
            "eventlog of threads",
            |out, bytes| write_eventlog(out, bytes, Log::serve),
            &["report"],
            &["sha256sum"],
        ),
        (
            "eventlog of samples",
            |out, bytes| write_eventlog(out, bytes, Log::profile),
            &["report"],
            &["sha256sum"],
        ),
        (".hp", write_hp, &["export", "--to=svg"], &["hp2ps", "-c"]),
    ];
    let file = [text(&directory.join("generated.hp"))];
    println!(
        "| File | MB | Seconds | Peak MiB | Peer | Its seconds | Its MiB | Our speed over its |\n{}|",
        "|---".repeat(8)
    );
    for (name, write, command, peer) in kinds {
        for megabytes in [100, 1000] {
            let mut out = BufWriter::new(File::create(&file[0])?);
            write(&mut out, megabytes * 1_000_000).and_then(|()| out.flush())?;
            // hp2ps takes many minutes on the larger file.
            let (ours, theirs) =
                ([&[costscope], command].concat(), [&["timeout", "60"], peer].concat());
            let round = |_| Ok([measure(&ours, &file)?, try_measure(&theirs, &file)?]);
            let rounds = (0..ROUNDS).map(round).collect::<anyhow::Result<Vec<_>>>()?;
            let [ours, theirs] = [0, 1].map(|side| {
                format!(
                    "{:.2} | {:.0}",
                    spread(rounds.iter().map(|it| it[side].seconds))[1],
                    rounds[0][side].peak_mib
                )
            });
            let ratio =
                median_and_range(rounds.iter().map(|[ours, theirs]| theirs.seconds / ours.seconds));
            let ending = if rounds.iter().all(|it| it[1].succeeded) {
                ""
            } else {
                ", but it did not finish"
            };
            println!(
                "| {name} | {megabytes} | {ours} | {} | {theirs} | {ratio}{ending} |",
                peer[0]
            );
        }
    }
    Ok(())
}
