//! What censuses and walks cost.

use crate::{measure, plain_seconds, rounds};
use anyhow::Context;
use costscope_model::Census;
use costscope_workloads::holders::PROGRAMS;
use costscope_workloads::resident::BURSTS;
use costscope_workloads::{self as workloads, output_of};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

pub const SHAPES: [&str; 5] = ["vector", "tree", "list", "map", "unordered_map"];
const ROUNDS: usize = 3;

pub fn print_churn(costscope: &str, directory: &Path, with_peers: bool) -> anyhow::Result<()> {
    let program = [workloads::compile("churn.c", directory)?];
    let added = |count, tool: &[&str]| {
        Ok::<_, anyhow::Error>(
            rounds(count, tool, &program, |plain, profiled| profiled - plain)?[1],
        )
    };
    let (plain, ours) = (plain_seconds(&program)?, added(11, &[costscope, "run", "--heap"])?);
    println!(
        "\nTwo threads that only allocate and free take {plain:.2} s, and `--heap` adds {ours:.2} s"
    );
    if with_peers {
        let theirs = measure(&["heaptrack"], &program)?.seconds - plain;
        println!("heaptrack adds {theirs:.2} s, which is {:.1} times as much", theirs / ours);
    }
    Ok(())
}

/// Runs a program under `--retainers`. Gives the census at exit, and the recorder's own peak in
/// bytes.
fn walk(costscope: &str, program: &[&str], directory: &Path) -> anyhow::Result<(Census, f64)> {
    let file = directory.join("objects.costscope");
    let mut command = Command::new(costscope);
    command.args(["run", "--retainers", "-i", "off", "-o"]).arg(&file).args(program);
    let (mut recorder, mut peak_kib) =
        (command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?, 0.0);
    // `wait4` would give the program's peak where that is higher.
    while recorder.try_wait()?.is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", recorder.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        peak_kib = line.map_or(Ok(peak_kib), |kib| kib.trim().parse())?;
        std::thread::sleep(Duration::from_millis(10));
    }
    let mut profile = costscope_formats::recording::read(std::fs::File::open(file)?)?;
    Ok((profile.heap.censuses.pop().context("there is no census")?, 1024.0 * peak_kib))
}

/// The seconds to build and to walk, their ratio, bytes per object, and the pause in ms.
fn figures(costscope: &str, program: &[&str], directory: &Path) -> anyhow::Result<[f64; 5]> {
    let round = |_| {
        let build: f64 = output_of(Command::new(program[0]).args(&program[1..]))?.trim().parse()?;
        let (census, peak) = walk(costscope, program, directory)?;
        let walk = census.walk.as_ref().context("there is no walk")?;
        let (seconds, pause) = (walk.walk_us as f64 / 1e6, walk.pause_us as f64 / 1e3);
        Ok([build, seconds, seconds / build, peak / census.total().blocks as f64, pause])
    };
    let mut all = (0..ROUNDS).map(round).collect::<anyhow::Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|column| {
        all.sort_by(|a, b| a[column].total_cmp(&b[column]));
        all[ROUNDS / 2][column]
    }))
}

pub fn print_walks(costscope: &str, directory: &Path) -> anyhow::Result<()> {
    let program = workloads::compile("objects.cpp", directory)?;
    println!(
        "\n| Ten million objects | Build | Walk | Walk over build | Walk over that of one million | Bytes an object |"
    );
    println!("|---|---|---|---|---|---|");
    for shape in SHAPES {
        let [_, small, ..] = figures(costscope, &[&program, shape, "1000000"], directory)?;
        let [build, walk, ratio, bytes, _] =
            figures(costscope, &[&program, shape, "10000000"], directory)?;
        println!(
            "| {shape} | {build:.2} s | {walk:.2} s | {ratio:.1} | {:.1} | {bytes:.0} |",
            walk / small
        );
    }
    let [_, walk, .., pause] = figures(costscope, &[&program, "kibibytes", "1048576"], directory)?;
    println!(
        "\nWith 1 GiB in blocks that must be scanned, the pause is {pause:.0} ms and the walk {walk:.2} s"
    );
    Ok(())
}

/// How much of each real program's heap `why` explains.
pub fn print_holders(costscope: &str, directory: &Path) -> anyhow::Result<()> {
    println!(
        "| Program | Heap | Typed | With a certain holder | Where the data was put | Leaked | By valgrind |"
    );
    println!("|---|---|---|---|---|---|---|");
    for known in &PROGRAMS {
        let subject = (known.build)(tempfile::tempdir_in(directory)?.keep().as_path())?;
        let all = subject.holdings(Path::new(costscope))?;
        let [typed, certain, expected] = [
            all.share(|it| it.r#type != "untyped" && !it.type_guessed),
            all.share(|it| it.certain && it.path.is_some()),
            all.share(|it| known.is_expected(it)),
        ]
        .map(|share| 100.0 * share);
        let (leaked, theirs) =
            (all.bytes(|it| it.retainer_set == "UNREACHABLE"), subject.lost_by_valgrind()?);
        let mebibytes = all.bytes(|_| true) as f64 / (1 << 20) as f64;
        println!(
            "| {} | {mebibytes:.0} MiB | {typed:.1}% | {certain:.1}% | {expected:.1}% | {leaked} B | {theirs} B |",
            known.name
        );
    }
    Ok(())
}

/// What each real program's RSS is made of after a burst of load.
pub fn print_rss(costscope: &str, directory: &Path) -> anyhow::Result<()> {
    const GROUPS: [&str; 6] = ["heap", "allocator free", "mapping", "stack", "file", "costscope"];
    println!("| Program | RSS | Explained | `{}` |", GROUPS.join("` | `"));
    println!("|{}", "---|".repeat(3 + GROUPS.len()));
    for burst in &BURSTS {
        let found = burst.explain(Path::new(costscope), tempfile::tempdir_in(directory)?.path())?;
        let shares = GROUPS.map(|group| found.share(|label| label.starts_with(group)));
        let shares = [found.explained()].into_iter().chain(shares);
        let cells: Vec<_> = shares.map(|share| format!("{:.1}%", 100.0 * share)).collect();
        println!("| {} | {} MiB | {} |", burst.name, found.rss >> 20, cells.join(" | "));
    }
    Ok(())
}
