//! The answer of `costscope sim`.

use super::{processors, time};
use crate::fit::write_wrapped;
use crate::table::Table;
use costscope_simulate::{Answer, Prediction, Shares, SiteName};
use costscope_text::{counted, printable, with_commas};
use std::io::{self, Write};

struct Page<'a, W> {
    answer: &'a Answer,
    max_rows: usize,
    width: Option<usize>,
    out: &'a mut W,
}

fn percent(part: f64, whole: f64) -> String {
    if whole > 0.0 { format!("{:.1}%", 100.0 * part / whole) } else { "-".into() }
}

fn with_place<const N: usize>(
    cells: [String; N],
    place: &SiteName,
) -> impl Iterator<Item = String> {
    cells.into_iter().chain([place.site.clone(), place.source.clone().unwrap_or_default()])
}

fn count(run: &Prediction) -> String {
    if run.procs == 0 { "light".into() } else { run.procs.to_string() }
}

/// Writes the prediction, with at most `max_rows` in each list.
pub fn write_answer(
    title: &str,
    answer: &Answer,
    max_rows: usize,
    width: Option<usize>,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut page = Page { answer, max_rows, width, out };
    page.write_totals(title)?;
    page.write_runs()?;
    page.write_what_ifs()?;
    page.write_critical_path()?;
    page.write_locks()?;
    page.write_sizes()?;
    page.write_advice_on_names()?;
    page.write_notes("The graph is approximate", &answer.approximations)?;
    page.write_notes("What this prediction cannot know", &answer.unknowns)
}

impl<W: Write> Page<'_, W> {
    fn write_totals(&mut self, title: &str) -> io::Result<()> {
        let it = self.answer;
        let (title, machine, tasks) =
            (printable(title), printable(&it.machine), counted(it.tasks as usize, "task"));
        writeln!(self.out, "{title}: {tasks}, simulated on {machine} at {} GHz\n", it.clock_ghz)?;
        writeln!(self.out, "work         {:>8}  of all tasks together", time(it.work_s))?;
        writeln!(
            self.out,
            "span         {:>8}  of the longest chain of dependences",
            time(it.span_s)
        )?;
        writeln!(self.out, "parallelism  {:>8.2}  work over span", it.parallelism)?;
        if let Some((seconds, cores)) = it.measured_s.zip(it.measured_cores) {
            writeln!(
                self.out,
                "measured     {:>8}  on {}",
                time(seconds),
                processors(cores.max(1))
            )?;
            if seconds > (2.0 * it.work_s.max(it.span_s)).max(0.2) {
                writeln!(self.out)?;
                self.write_wrapped(
                    "! ",
                    "The run took over twice as long as all its work. The rest was I/O, sleep or a busy machine, which this prediction leaves out. `costscope run` shows such waits.",
                )?;
            }
        }
        Ok(())
    }

    fn write_runs(&mut self) -> io::Result<()> {
        let headings = [
            "procs",
            "time",
            "speed-up",
            "efficiency",
            "working",
            "idle",
            "locks",
            "comms",
            "overhead",
        ];
        let mut table = Table::new(&headings, &[]);
        for run in &self.answer.runs {
            let Shares { working_s, idle_s, locks_s, communication_s, overhead_s } = run.shares;
            let whole = run.time_s * f64::from(run.procs_used);
            let shares = [working_s, idle_s, locks_s, communication_s, overhead_s];
            let [least, most] = if run.is_upper_bound { [">=", "<="] } else { [""; 2] };
            let speed = [format!("{:.2}", run.speedup), percent(run.efficiency, 1.0)]
                .map(|it| format!("{most}{it}"));
            let cells =
                [count(run), format!("{least}{}", time(run.time_s))].into_iter().chain(speed);
            table.push(cells.chain(shares.map(|share| percent(share, whole))));
        }
        writeln!(self.out, "\nPredicted, with where the processors' time went")?;
        table.write(self.out, None)?;
        let light = self.answer.runs.iter().find(|run| run.procs == 0);
        light.iter().try_for_each(|run| {
            writeln!(self.out, "Light mode used {}.", processors(run.procs_used))
        })
    }

    fn write_what_ifs(&mut self) -> io::Result<()> {
        for it in &self.answer.what_if {
            let (change, work, span) = (printable(&it.change), time(it.work_s), time(it.span_s));
            writeln!(self.out, "\nWhat if {change}: work {work}, span {span}")?;
            let mut table = Table::new(&["procs", "time", "was", "saved"], &[]);
            for (run, &time_s) in self.answer.runs.iter().zip(&it.time_s) {
                table.push([
                    count(run),
                    time(time_s),
                    time(run.time_s),
                    percent(run.time_s - time_s, run.time_s),
                ]);
            }
            table.write(self.out, None)?;
        }
        Ok(())
    }

    fn write_list<Row: IntoIterator<Item = String>>(
        &mut self,
        title: &str,
        numbers: &[&str],
        rows: impl ExactSizeIterator<Item = Row>,
    ) -> io::Result<()> {
        let (mut table, all) = (Table::new(numbers, &["SITE", "SRC"]), rows.len());
        if all == 0 {
            return Ok(());
        }
        rows.take(self.max_rows).for_each(|row| table.push(row));
        writeln!(self.out, "\n{title}")?;
        table.write(self.out, self.width)?;
        match all.saturating_sub(self.max_rows) {
            0 => Ok(()),
            more => writeln!(self.out, "and {} more; see --top", with_commas(more as u64)),
        }
    }

    fn write_critical_path(&mut self) -> io::Result<()> {
        let answer = self.answer;
        let rows = answer.critical_path.iter().map(|it| {
            let asleep = if it.sleep_s > 0.0 { time(it.sleep_s) } else { "-".into() };
            with_place([time(it.time_s), percent(it.time_s, answer.span_s), asleep], &it.place)
        });
        self.write_list(
            "Critical path: the work that leads up to each site",
            &["time", "of span", "asleep"],
            rows,
        )
    }

    fn write_locks(&mut self) -> io::Result<()> {
        let contended = self.answer.runs.iter().filter(|run| !run.locks.is_empty());
        let Some(run) = contended.max_by_key(|run| run.procs_used) else { return Ok(()) };
        let rows = run.locks.iter().map(|it| {
            let (taken, held) = (with_commas(it.taken), percent(it.held_s, run.time_s));
            let contended = percent(it.contended as f64, it.taken as f64);
            with_place([time(it.waited_s), taken, contended, time(it.held_s), held], &it.place)
        });
        let title = format!("Worst locks on {}", processors(run.procs));
        self.write_list(&title, &["waited", "taken", "contended", "held", "of run"], rows)
    }

    fn write_sizes(&mut self) -> io::Result<()> {
        let answer = self.answer;
        let rows = answer.task_sizes.iter().map(|it| {
            let mean = format!("{}{}", if it.too_small { "! " } else { "" }, time(it.mean_s));
            let (tasks, [total, least, median, most]) =
                (with_commas(it.tasks), [it.total_s, it.min_s, it.median_s, it.max_s].map(time));
            with_place([tasks, total, least, median, most, mean], &it.place)
        });
        self.write_list(
            "Task sizes by spawn site",
            &["tasks", "total", "min", "median", "max", "mean"],
            rows,
        )?;
        let small: Vec<_> = answer.task_sizes.iter().filter(|it| it.too_small).collect();
        let Some(worst) = small.iter().max_by_key(|it| it.tasks) else { return Ok(()) };
        self.write_wrapped("! ", &format!(
            "Too small to pay: running a task on another processor costs about {}, which is more than the mean at {}. Merge such tasks, starting with those of {}.",
            time(answer.break_even_s),
            counted(small.len(), "site"),
            worst.place.site
        ))
    }

    fn write_advice_on_names(&mut self) -> io::Result<()> {
        let Answer { critical_path, span_s, .. } = self.answer;
        let is_address = |it: &SiteName| it.source.is_none() && it.site.contains("+0x");
        let unnamed = critical_path.iter().filter(|it| is_address(&it.place));
        if unnamed.map(|it| it.time_s).sum::<f64>() <= span_s / 5.0 {
            return Ok(());
        }
        writeln!(self.out)?;
        self.write_wrapped(
            "",
            "Sites that end in an address have no debug info. For their lines, build with -g or install the debug symbols, and record again.",
        )
    }

    fn write_notes(&mut self, title: &str, notes: &[String]) -> io::Result<()> {
        if !notes.is_empty() {
            writeln!(self.out, "\n{title}")?;
        }
        notes.iter().try_for_each(|note| self.write_wrapped("- ", note))
    }

    fn write_wrapped(&mut self, bullet: &str, text: &str) -> io::Result<()> {
        write_wrapped(bullet, text, self.width, self.out)
    }
}
