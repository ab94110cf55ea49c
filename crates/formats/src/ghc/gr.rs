//! GranSim's `.gr` profile of a simulated run.

use costscope_model::simulation::{
    Entry, EntryKind, Machine, SparkFate, SparkPriorities, ThreadSummary,
};
use costscope_model::{Run, TaskId};
use costscope_text::printable;
use std::io::{self, Write};

/// What is written besides each thread's END line.
#[derive(Clone, Copy, Debug, Default)]
pub struct Detail {
    pub events: bool,
    pub sparks: bool,
    pub heap: bool,
}

const DIVIDER: &str = "\n\n--------------------\n";
const NO_NODE: &str = "________";
const STRATEGIES: [&str; 5] = [
    "block (synchronous communication)",
    "only run runnable threads",
    "create threads only from local sparks",
    "create threads from local or global sparks",
    "create sparks and steal threads if necessary",
];

/// Writes the header of a `.gr` file. 0 processors mean Light mode.
pub fn write_header(
    run: &Run,
    machine: &Machine,
    processors: u32,
    out: &mut impl Write,
) -> io::Result<()> {
    let (it, either) = (&machine.costs, |is_on, on, off| if is_on { on } else { off });
    let command = run.command.join(" ");
    writeln!(out, "Granularity Simulation for {} +RTS -bP -bp{processors}", printable(&command))?;
    writeln!(
        out,
        "Start time: {}\n{DIVIDER}\nGeneral Parameters:\n",
        super::date(run.start_unix_ms)
    )?;
    if processors == 0 {
        writeln!(out, "GrAnSim-Light")?;
    }
    writeln!(
        out,
        "PEs {}, {} Scheduler, {}Migrate Threads {}, {}",
        if processors == 0 { "infinite".into() } else { processors.to_string() },
        either(machine.fair, "Fair", "Unfair"),
        either(machine.migrates(), "", "Don't "),
        either(machine.threads_first, " Before Sparks", ""),
        either(machine.stalls_on_fetch(), "Block on Fetch", "Asynchronous Fetch"),
    )?;
    if machine.bulk_fetch {
        let thunks = match machine.packet_thunks {
            0 => "as many thunks as possible".into(),
            most => format!("at most {most} thunks"),
        };
        writeln!(
            out,
            "Bulk Fetching: Fetch {thunks} in Each Packet (Packet Size = {} closures)",
            machine.packet_size
        )?;
    } else {
        writeln!(out, "Incremental Fetching: Fetch Exactly One Closure in Each Packet")?;
    }
    let strategy = machine.fetch_strategy;
    writeln!(
        out,
        "Fetch Strategy({strategy}):If outstanding fetches {}",
        STRATEGIES[strategy as usize]
    )?;
    if machine.spark_priorities != SparkPriorities::Off {
        writeln!(out, "Priority Sparking (i.e. keep sparks ordered by priority)")?;
    }
    if machine.priority_scheduling {
        writeln!(out, "Priority Scheduling (i.e. keep threads ordered by priority)")?;
    }
    writeln!(
        out,
        "Thread Creation Time {}, Thread Queue Time {}",
        it.threadcreatetime, it.threadqueuetime
    )?;
    writeln!(
        out,
        "Thread DeSchedule Time {}, Thread Schedule Time {}",
        it.threaddescheduletime, it.threadscheduletime
    )?;
    writeln!(out, "Thread Context-Switch Time {}", it.threadcontextswitchtime)?;
    writeln!(out, "{DIVIDER}\nCommunication Metrics:\n")?;
    writeln!(
        out,
        "Latency {} (1st) {} (rest), Fetch {}, Notify {} (Global) {} (Local)",
        it.latency, it.additional_latency, it.fetchtime, it.gunblocktime, it.lunblocktime
    )?;
    writeln!(
        out,
        "Message Creation {} (+ {} after send), Message Read {}",
        it.mpacktime, it.mtidytime, it.munpacktime
    )?;
    writeln!(out, "{DIVIDER}\nInstruction Metrics:\n")?;
    writeln!(
        out,
        "Arith {}, Branch {}, Load {}, Store {}, Float {}, Alloc {}",
        it.arith_cost,
        it.branch_cost,
        it.load_cost,
        it.store_cost,
        it.float_cost,
        it.heapalloc_cost
    )?;
    writeln!(out, "\n\n++++++++++++++++++++\n")
}

/// The graph node for a task, which stands for the value that it computes. Main computes none.
fn node(task: Option<TaskId>) -> String {
    task.filter(|&task| task != TaskId::MAIN).map_or(NO_NODE.into(), |it| format!("0x{:<6x}", it.0))
}

pub fn write_entry(entry: &Entry, detail: Detail, out: &mut impl Write) -> io::Result<()> {
    let Entry { processor, time, thread, what } = *entry;
    let is_wanted = match what {
        EntryKind::End(_) => true,
        EntryKind::Spark { .. } => detail.sparks,
        EntryKind::Allocate { .. } => detail.heap,
        _ => detail.events,
    };
    if !is_wanted {
        return Ok(());
    }
    let queued = |is_queued, plain, queued| if is_queued { queued } else { plain };
    let from = |task, from: u32| format!(" \t{}\t(from {from:2})", node(task));
    let (name, tail) = match what {
        EntryKind::Start { task, site, is_queued } => (
            queued(is_queued, "START", "START(Q)"),
            format!("\t{}\t[SN {}]", node(Some(task)), site.0),
        ),
        EntryKind::Resume { is_queued } => (queued(is_queued, "RESUME", "RESUME(Q)"), " ".into()),
        EntryKind::Schedule => ("SCHEDULE", " ".into()),
        EntryKind::Deschedule => ("DESCHEDULE", " ".into()),
        EntryKind::Block { node, from: owner } => ("BLOCK", from(node, owner)),
        EntryKind::Fetch { node, from: owner } => ("FETCH", from(Some(node), owner)),
        EntryKind::Reply { node, from: owner } => ("REPLY", from(Some(node), owner)),
        EntryKind::Stealing { by } => ("STEALING", format!("\t        \t(by {by:2})")),
        EntryKind::Stolen { from: victim, is_queued } => {
            (queued(is_queued, "STOLEN", "STOLEN(Q)"), from(None, victim))
        }
        EntryKind::Spark { fate, task, sparks } => {
            (fate_name(fate), format!("\t{}\t[sparks {sparks}]", node(Some(task))))
        }
        EntryKind::Allocate { words } => ("ALLOC", format!("\t        \tallocating {words} words")),
        EntryKind::Work { .. } => return Ok(()),
        EntryKind::End(summary) => return write_end(entry, &summary, out),
    };
    writeln!(out, "PE {processor:2} [{time}]: {name:9}\t{thread:x}{tail}")
}

fn fate_name(fate: SparkFate) -> &'static str {
    match fate {
        SparkFate::Made => "SPARK",
        SparkFate::Posted => "SPARKAT",
        SparkFate::Used => "USED",
        SparkFate::Pruned => "PRUNED",
        SparkFate::Exported => "EXPORTED",
        SparkFate::Acquired => "ACQUIRED",
    }
}

fn write_end(entry: &Entry, it: &ThreadSummary, out: &mut impl Write) -> io::Result<()> {
    let letter = |is_so| if is_so { 'T' } else { 'F' };
    write!(out, "PE {:2} [{}]: END {:x}, ", entry.processor, entry.time, entry.thread)?;
    write!(out, "SN {}, ST {}, EXP {}, ", it.site, it.start, letter(it.was_stolen))?;
    write!(out, "BB {}, HA {}, RT {}, ", it.work_steps, it.heap_words, it.run_time)?;
    write!(out, "BT {} ({}), FT {} ({}), ", it.blocked_time, it.blocks, it.fetch_time, it.fetches)?;
    writeln!(out, "LS {}, GS {}, MY {}", it.local_sparks, it.global_sparks, letter(it.is_mandatory))
}
