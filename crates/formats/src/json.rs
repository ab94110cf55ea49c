//! A JSON object that is written as it goes, so that its long lists are never held.

use serde::Serialize;
use std::io::{self, Write};

pub struct Object<'a, W> {
    out: &'a mut W,
    before: &'static str,
}

pub struct List<'a, W> {
    out: &'a mut W,
    before: &'static str,
}

impl<'a, W: Write> Object<'a, W> {
    pub fn new(out: &'a mut W) -> Self {
        Self { out, before: "{" }
    }

    /// Starts a field. `name` must need no escapes.
    fn name(&mut self, name: &'static str) -> io::Result<()> {
        write!(self.out, "{}\n\"{name}\": ", std::mem::replace(&mut self.before, ","))
    }

    pub fn field(&mut self, name: &'static str, value: impl Serialize) -> io::Result<()> {
        self.name(name)?;
        Ok(serde_json::to_writer(&mut *self.out, &value)?)
    }

    /// Writes a field that is a list, with a line for each row.
    pub fn rows(
        &mut self,
        name: &'static str,
        rows: impl IntoIterator<Item: Serialize>,
    ) -> io::Result<()> {
        self.list(name, |list| rows.into_iter().try_for_each(|row| list.row(row)))
    }

    pub fn list(
        &mut self,
        name: &'static str,
        fill: impl FnOnce(&mut List<W>) -> io::Result<()>,
    ) -> io::Result<()> {
        self.name(name)?;
        write!(self.out, "[")?;
        fill(&mut List { out: self.out, before: "\n" })?;
        write!(self.out, "]")
    }

    /// Closes the object, which must have at least one field.
    pub fn end(self) -> io::Result<()> {
        writeln!(self.out, "\n}}")
    }
}

impl<W: Write> List<'_, W> {
    fn next(&mut self) -> io::Result<()> {
        self.out.write_all(std::mem::replace(&mut self.before, ",\n").as_bytes())
    }

    pub fn row(&mut self, row: impl Serialize) -> io::Result<()> {
        self.next()?;
        Ok(serde_json::to_writer(&mut *self.out, &row)?)
    }

    pub fn object(&mut self) -> io::Result<Object<'_, W>> {
        self.next().map(|()| Object::new(self.out))
    }
}
