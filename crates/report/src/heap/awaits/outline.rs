//! The rows of `awaits` for any census, as plain data for the page.

use super::rows::{Row, Rows};
use super::{AwaitsQuestion, TaskReport, awaits_of};
use costscope_model::{Census, Profile};
use serde::Serialize;

#[derive(Serialize)]
pub struct TaskOutline {
    pub tasks: u64,
    bytes: u64,
    retained_bytes: u64,
    /// The function that leads the row.
    function: String,
    /// The row's text, and then its chain of awaits, indented by depth.
    lines: Vec<String>,
}

/// Makes a function that gives a census's rows, from the one with most tasks.
pub fn task_outliner(profile: &Profile) -> impl Fn(&Census) -> Vec<TaskOutline> {
    let question = AwaitsQuestion { pattern: None, census: None, is_whole: false };
    let maker = Rows::new(profile, &question);
    move |census| {
        let rows = awaits_of(census).map(|it| maker.of(&it.groups)).unwrap_or_default();
        let report = TaskReport {
            profile,
            question: &question,
            census,
            rows,
            censuses: Vec::new(),
            trends: Vec::new(),
        };
        let outline = |row: &Row| TaskOutline {
            tasks: row.group.amounts.tasks,
            bytes: row.group.amounts.bytes,
            retained_bytes: row.group.amounts.retained_bytes,
            function: report.point(&row.group.links[row.lead]).name.clone(),
            lines: report.lines(row),
        };
        report.rows.iter().map(outline).collect()
    }
}
