//! `awaits` as text.

use super::rows::{Row, children};
use super::{TaskReport, Trend};
use crate::fit::shorten_paths;
use crate::heap::{CensusChoice, Sizes, seconds};
use crate::table::Table;
use costscope_model::{
    AwaitLink, AwaitPoint, Source, TaskAmounts, TaskKind, TaskState, naming, package_of,
};
use costscope_text::{counted, display_width, printable, with_commas};
use std::io::{self, Write};

/// How many rows are listed, unless all are asked for.
const MAX_ROWS: usize = 20;
const MAX_TRENDS: usize = 10;
const MAX_COLUMNS: usize = 6;

/// A file within its package or project, and the line. Any other goes by its name.
fn place(source: &Source) -> String {
    let path = source.path().to_string_lossy().into_owned();
    let file = match package_of(&path) {
        Some((package, len)) => format!("{package}{}", &path[len..]),
        None if source.file.starts_with('/') => path.rsplit('/').next().unwrap_or(&path).into(),
        None => source.file.clone(),
    };
    format!("{file}:{}", source.line)
}

fn doubt(point: &AwaitPoint) -> &'static str {
    if point.is_guess { "?" } else { "" }
}

fn label(point: &AwaitPoint) -> String {
    let source = point.source.as_ref().filter(|_| point.is_function);
    let at = source.map(|it| format!(" at {}", place(it))).unwrap_or_default();
    format!("{}{at}{}", point.name, doubt(point))
}

/// A name as it is called: `Mutex::lock`, or `oneshot::Receiver`.
fn short_name(point: &AwaitPoint) -> String {
    let segments = naming::split_outside(&point.name, "::");
    let name = match segments[..] {
        [.., module, name] if point.is_function || ["Receiver", "Sender"].contains(&name) => {
            format!("{module}::{name}")
        }
        _ => naming::brief(&point.name),
    };
    name + doubt(point)
}

impl TaskReport<'_> {
    pub(super) fn point(&self, link: &AwaitLink) -> &AwaitPoint {
        &self.profile.heap.names.points[link.point.index()]
    }

    /// What a link awaits, such as `Mutex::lock` or `select! of Receiver::recv, Sleep`.
    pub(super) fn awaited(&self, links: &[AwaitLink], parent: usize) -> Option<String> {
        let list = |names: Vec<String>| (!names.is_empty()).then(|| names.join(", "));
        let describe = |index: usize| {
            let point = self.point(&links[index]);
            let mut branches = Vec::new();
            for it in children(links, index).filter(|_| !point.is_function) {
                let name = short_name(self.point(&links[it]));
                branches.extend((!branches.contains(&name)).then_some(name));
            }
            short_name(point) + &list(branches).map(|it| format!(" of {it}")).unwrap_or_default()
        };
        list(children(links, parent).map(describe).collect())
    }

    /// The row's function and line, and what is special about its tasks.
    fn title(&self, Row { group, lead }: &Row) -> String {
        let kind = match group.kind {
            TaskKind::Spawned | TaskKind::Coroutine => "",
            TaskKind::Blocking => " (spawn_blocking)",
            TaskKind::OnThread => " (block_on)",
            TaskKind::Loose => " (in no known task)",
        };
        let state = match group.state {
            TaskState::Suspended => String::new(),
            TaskState::Unknown => ", in an unknown state".into(),
            state => format!(", {}", state.name()),
        };
        format!("{}{kind}{state}", label(self.point(&group.links[*lead])))
    }

    /// The line that leads a row, and then its chain if that says more.
    pub(super) fn lines(&self, row: &Row) -> Vec<String> {
        let (links, TaskAmounts { tasks, woken, .. }) = (&row.group.links, row.group.amounts);
        let mut first = self.title(row);
        first.extend(self.awaited(links, row.lead).map(|it| format!(", awaiting {it}")));
        first.extend((woken > 0).then(|| format!(" ({} woken)", with_commas(woken))));
        let says_more = |(index, link): (usize, &AwaitLink)| {
            let has_children = children(links, index).next().is_some();
            link.futures != tasks
                || index > 0 && has_children && (self.point(link).is_function || link.depth > 1)
        };
        let has_chain = row.lead > 0
            || links.iter().enumerate().any(says_more)
            || self.question.is_whole && links.len() > 1;
        let chain = links.iter().filter(|_| has_chain).map(|link| {
            let count =
                (link.futures != tasks).then(|| format!(" ({} in all)", with_commas(link.futures)));
            let indent = "  ".repeat(usize::from(link.depth).min(20) + 1);
            format!("{indent}{}{}", label(self.point(link)), count.unwrap_or_default())
        });
        [first].into_iter().chain(chain).collect()
    }

    fn write_heading(&self, out: &mut impl Write) -> io::Result<()> {
        let (census, process) = (self.census, &self.profile.processes[self.census.process.index()]);
        let mut heading = printable(process.name()).into_owned();
        if self.profile.is_inspection() || self.profile.processes.len() > 1 {
            heading += &format!(" ({})", process.pid);
        }
        heading += &match self.profile.is_inspection() {
            true => ", inspected".into(),
            false => format!(", census {} at {}", census.number, seconds(census.time_ms)),
        };
        if self.censuses.len() > 1
            && self.question.census.is_none_or(|it| it == CensusChoice::Largest)
        {
            heading += " (the most tasks)";
        }
        let count = |state: Option<TaskState>| {
            let rows =
                self.rows.iter().filter(|it| state.is_none_or(|state| state == it.group.state));
            rows.fold(0u64, |sum, it| sum.saturating_add(it.group.amounts.tasks))
        };
        write!(out, "{heading}: {}", counted(count(None) as usize, "task"))?;
        let states = TaskState::ALL.map(|it| (count(Some(it)), it.name()));
        let states =
            states.iter().filter(|it| it.0 > 0).map(|it| format!("{} {}", with_commas(it.0), it.1));
        match Vec::from_iter(states).join(", ") {
            states if states.is_empty() => writeln!(out),
            states => writeln!(out, "\n  {states}"),
        }
    }

    fn write_rows(
        &self,
        sizes: Sizes,
        width: Option<usize>,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let most = if self.question.is_whole { usize::MAX } else { MAX_ROWS };
        let mut lines =
            vec![(["tasks", "bytes", "retained"].map(String::from), "where".to_owned())];
        for row in self.rows.iter().take(most) {
            let TaskAmounts { tasks, bytes, retained_bytes, .. } = row.group.amounts;
            let mut numbers = [with_commas(tasks), sizes.of(bytes), sizes.of(retained_bytes)];
            lines.extend(self.lines(row).into_iter().map(|it| (std::mem::take(&mut numbers), it)));
        }
        let [a, b, c] =
            [0, 1, 2].map(|column| lines.iter().map(|it| it.0[column].len()).max().unwrap_or(0));
        let room = width.map(|it| it.saturating_sub(a + b + c + 6).max(20));
        for ([tasks, bytes, retained], text) in &lines {
            // What a row awaits gets a line of its own, rather than cut into the row's place.
            let is_wide = room.is_some_and(|it| display_width(text) > it);
            let (text, awaited) = match text.split_once(", awaiting ").filter(|_| is_wide) {
                Some((place, awaited)) => (place, Some(format!("awaiting {awaited}"))),
                None => (&**text, None),
            };
            let fitted = |text| shorten_paths(&printable(text), room.unwrap_or(usize::MAX));
            writeln!(out, "{tasks:>a$}  {bytes:>b$}  {retained:>c$}  {}", fitted(text))?;
            if let Some(awaited) = &awaited {
                writeln!(out, "{:indent$}{}", "", fitted(awaited), indent = a + b + c + 6)?;
            }
        }
        if let Some(rest) = self.rows.get(most..).filter(|it| !it.is_empty()) {
            let tasks =
                rest.iter().fold(0u64, |sum, it| sum.saturating_add(it.group.amounts.tasks));
            let (tasks, rows) = (with_commas(tasks), counted(rest.len(), "more row"));
            writeln!(out, "{tasks:>a$}  {:>b$}  {:>c$}  in {rows}, which --all lists", "", "")?;
        }
        Ok(())
    }

    fn write_trends(&self, width: Option<usize>, out: &mut impl Write) -> io::Result<()> {
        let changing =
            self.trends.iter().filter(|it| it.tasks.iter().any(|&count| count != it.tasks[0]));
        let most = if self.question.is_whole { usize::MAX } else { MAX_TRENDS };
        let (changing, last) = (Vec::from_iter(changing), self.censuses.len() - 1);
        if changing.is_empty() {
            return match last {
                0 => Ok(()),
                _ => writeln!(out, "\nAll {} censuses have these numbers of tasks.", last + 1),
            };
        }
        let mut columns = Vec::from_iter((0..MAX_COLUMNS).map(|it| it * last / (MAX_COLUMNS - 1)));
        columns.dedup();
        let times = columns.iter().map(|&it| seconds(self.censuses[it].time_ms));
        let headings = Vec::from_iter(times.chain(["most".into()]));
        let headings = Vec::from_iter(headings.iter().map(String::as_str));
        let mut table = Table::new(&headings, &["where"]);
        for Trend { row, tasks } in changing.iter().take(most) {
            let counts = columns.iter().map(|&it| &tasks[it]).chain(tasks.iter().max());
            table.push(counts.map(|&it| with_commas(it)).chain([self.title(row)]));
        }
        writeln!(out, "\nTasks over time, from the place that rose most:\n")?;
        table.write(out, width)?;
        match changing.len().saturating_sub(most) {
            0 => Ok(()),
            rest => writeln!(out, "--all lists {}.", counted(rest, "more place")),
        }
    }

    pub fn write(
        &self,
        sizes: Sizes,
        width: Option<usize>,
        out: &mut impl Write,
    ) -> io::Result<()> {
        self.write_heading(out)?;
        writeln!(out)?;
        match self.rows.is_empty() {
            true => writeln!(
                out,
                "This census has no task of tokio's, no suspended future and no C++ coroutine."
            )?,
            false => self.write_rows(sizes, width, out)?,
        }
        self.write_trends(width, out)
    }
}
