//! `costscope awaits`

use crate::style::Style;
use crate::{caveats, output, reading};
use costscope_model::{HeapFilter, Pattern};
use costscope_report::{self as report, AwaitsQuestion, CensusChoice, TaskReport};
use std::io::Write;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "\
A row starts with the innermost of your own async functions. Below it is the chain of awaits, from the task's own function down. \
A ? marks a guess. The program needs full debug info.

Examples:
  costscope inspect 4242 -o app.costscope && costscope awaits app.costscope
  costscope run --retainers -o app.costscope -- ./app && costscope awaits app.costscope
  costscope awaits app.costscope handle --all")]
pub struct Arguments {
    /// A recording made by `inspect`, or with `--retainers`, or a core file
    file: PathBuf,
    /// Only the tasks with a matching function or type in their chain
    pattern: Option<Pattern>,
    /// Which census: largest (in tasks), first, last, its number, or a time such as 2.5s [default: largest]
    #[arg(long, visible_alias = "at", value_name = "WHICH")]
    census: Option<CensusChoice>,
    /// Only this process
    #[arg(long, visible_alias = "pid", value_name = "PID|NAME")]
    process: Vec<Pattern>,
    /// Show every row, and the futures inside libraries too
    #[arg(long, short, help_heading = "Layout")]
    all: bool,
    #[command(flatten)]
    style: Style,
    /// Print every row as JSON
    #[arg(long, help_heading = "Layout")]
    json: bool,
}

pub fn awaits(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { file, pattern, census, process, all, style, json } = arguments;
    let profile = reading::read(&file)?;
    let processes = report::matching_processes(&profile, &process)?;
    let filter = HeapFilter { processes, ..HeapFilter::default() };
    let question = AwaitsQuestion { pattern, census, is_whole: all };
    let tasks = TaskReport::new(&profile, &filter, &question)
        .inspect_err(|_| caveats::tell_all(&profile.caveats))?;
    let out = &mut output::stdout(json || style.cuts_nothing());
    match json {
        true => tasks.write_json(out)?,
        false => tasks.write(style.sizes(), style.width(), out)?,
    }
    out.flush()?;
    caveats::tell_all(&tasks.caveats());
    Ok(())
}
