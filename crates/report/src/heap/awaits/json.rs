//! `awaits --json`. See docs/awaits.md.

use super::rows::Row;
use super::{TaskReport, Trend};
use crate::json::{begin, census_row};
use costscope_model::AwaitLink;
use serde_json::{Value, json};
use std::io::{self, Write};

fn joined(mut object: Value, more: Value) -> Value {
    if let (Some(object), Value::Object(more)) = (object.as_object_mut(), more) {
        object.extend(more);
    }
    object
}

impl TaskReport<'_> {
    fn point_fields(&self, link: &AwaitLink) -> Value {
        let point = self.point(link);
        json!({
            "function": point.name,
            "file": point.source.as_ref().map(|it| &it.file),
            "line": point.source.as_ref().map(|it| it.line),
            "certain": !point.is_guess,
        })
    }

    fn place_fields(&self, Row { group, lead }: &Row) -> Value {
        let more = json!({"state": group.state.name(), "kind": group.kind.name()});
        joined(self.point_fields(&group.links[*lead]), more)
    }

    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        let mut object = begin(self.profile, &self.caveats(), out)?;
        object.field("census", census_row(self.profile, self.census))?;
        let link = |link: &AwaitLink| {
            let is_async = self.point(link).is_function;
            let more = json!({"depth": link.depth, "async": is_async, "futures": link.futures});
            joined(self.point_fields(link), more)
        };
        let row = |row: &Row| {
            let (links, amounts) = (&row.group.links, row.group.amounts);
            let more = json!({
                "awaiting": self.awaited(links, row.lead),
                "tasks": amounts.tasks,
                "woken": amounts.woken,
                "bytes": amounts.bytes,
                "retained_bytes": amounts.retained_bytes,
                "chain": Vec::from_iter(links.iter().map(link)),
            });
            joined(self.place_fields(row), more)
        };
        object.rows("awaits", self.rows.iter().map(row))?;
        object.rows("censuses", self.censuses.iter().map(|it| census_row(self.profile, it)))?;
        let trend =
            |Trend { row, tasks }: &Trend| joined(self.place_fields(row), json!({"tasks": tasks}));
        object.rows("over_time", self.trends.iter().map(trend))?;
        object.end()
    }
}
