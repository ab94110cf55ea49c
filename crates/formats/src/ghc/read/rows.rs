//! The rows of a `.prof` file's two tables. Numbers are taken from the right, and text by its columns.

use super::decimal;

/// Where a table's columns lie, in code points.
#[derive(Clone, Copy, Debug)]
pub struct Columns {
    module: usize,
    source: Option<usize>,
    /// Where `no.` ends in a row. Only the tree has it.
    id_end: Option<usize>,
    pub has_amounts: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Row<'a> {
    /// The row's depth, from its indent. `None` if the label is empty.
    pub depth: Option<usize>,
    pub label: &'a str,
    pub module: &'a str,
    pub source: &'a str,
    pub id: u64,
    pub entries: u64,
    /// The individual percentages of time and of allocation.
    pub individual: [f32; 2],
    pub inherited: [f32; 2],
    /// The row's ticks and bytes.
    pub amounts: [u64; 2],
}

fn pop_word<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let (before, word) = rest.rsplit_once([' ', '\t'])?;
    *rest = before.trim_ascii_end();
    Some(word)
}

fn pop_pair<T>(rest: &mut &str, parse: impl Fn(&str) -> Option<T>) -> Option<[T; 2]> {
    let second = parse(pop_word(rest)?)?;
    Some([parse(pop_word(rest)?)?, second])
}

fn percent(word: &str) -> Option<f32> {
    let has_tenths = matches!(word.as_bytes(), [.., b'.' | b',', b'0'..=b'9']);
    decimal(word).filter(|_| has_tenths).map(|it| it as f32)
}

fn is_number(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|it| it.is_ascii_digit())
}

fn split_at_column(text: &str, column: usize) -> Option<(&str, &str)> {
    if text.is_ascii() {
        return text.split_at_checked(column);
    }
    text.char_indices().nth(column).map(|(at, _)| text.split_at(at))
}

/// Splits where a column's text begins, if it does begin there.
fn split_cell(text: &str, column: usize) -> Option<(&str, &str)> {
    split_at_column(text, column).filter(|(left, right)| {
        left.ends_with(' ') && right.starts_with(|letter: char| letter != ' ')
    })
}

impl Columns {
    pub fn of_heading(line: &str) -> Option<Self> {
        const ENTRIES_WIDTH: usize = 12;
        line.strip_prefix("COST CENTRE")?;
        let entries_end = line.find("entries").map(|at| at + "entries".len());
        Some(Self {
            module: line.find("MODULE")?,
            source: line.find("SRC"),
            id_end: entries_end.map(|end| end - ENTRIES_WIDTH),
            has_amounts: line.contains("ticks"),
        })
    }

    pub fn is_tree(&self) -> bool {
        self.id_end.is_some()
    }

    pub fn row<'a>(&self, mut line: &'a str) -> Option<Row<'a>> {
        let (rest, mut row) = (&mut line, Row::default());
        if self.has_amounts {
            row.amounts = pop_pair(rest, |word| word.parse().ok())?;
        }
        if let Some(id_end) = self.id_end {
            row.inherited = pop_pair(rest, percent)?;
            row.individual = pop_pair(rest, percent)?;
            (*rest, row.id, row.entries) = id_and_entries(rest, id_end)?;
        } else {
            row.individual = pop_pair(rest, percent)?;
        }
        let names = rest.trim_ascii_end();
        let [label, module, source] = self.by_columns(names).or_else(|| self.by_words(names))?;
        (row.label, row.module, row.source) =
            (label.trim_ascii(), module.trim_ascii(), source.trim_ascii());
        row.depth = (!row.label.is_empty()).then(|| label.len() - label.trim_ascii_start().len());
        Some(row)
    }

    fn by_columns<'a>(&self, names: &'a str) -> Option<[&'a str; 3]> {
        let (names, source) = self.source.map_or(Some((names, "")), |at| split_cell(names, at))?;
        let (label, module) = split_cell(names, self.module)?;
        Some([label, module, source]).filter(|_| !module.trim_ascii_end().contains(' '))
    }

    /// Splits the names at spaces, for a row whose padding did not count code points, or that was edited.
    fn by_words<'a>(&self, names: &'a str) -> Option<[&'a str; 3]> {
        let indent = names.len() - names.trim_ascii_start().len();
        let (label, rest) = names.split_at(indent + names[indent..].find([' ', '\t'])?);
        let rest = rest.trim_ascii_start();
        let (module, source) = rest.split_once([' ', '\t']).unwrap_or((rest, ""));
        let is_module = module.starts_with(char::is_uppercase);
        Some([label, module, source])
            .filter(|_| is_module && source.is_empty() == self.source.is_none())
    }
}

/// Splits the end of a row into the text before its id, the id and the entries.
fn id_and_entries(text: &str, id_end: usize) -> Option<(&str, u64, u64)> {
    const OLD_ID_WIDTH: usize = 6;
    let mut rest = text;
    let last = pop_word(&mut rest)?;
    let mut names = rest;
    match pop_word(&mut names) {
        Some(id) if is_number(id) => Some((names, id.parse().ok()?, last.parse().ok()?)),
        // From 8.0.1 to 8.8 a long count touches the id.
        _ if rest.chars().count() < id_end => {
            let (before, entries) = split_at_column(text, id_end)?;
            Some((
                rest,
                before.get(rest.len()..)?.trim_ascii().parse().ok()?,
                entries.parse().ok()?,
            ))
        }
        // Up to 7.10 a long id touches the module, which may itself end in digits.
        _ => {
            let (names, id) = split_at_column(rest, id_end.checked_sub(OLD_ID_WIDTH)?)?;
            Some((names, id.parse().ok()?, last.parse().ok()?))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fields<'a>(heading: &str, line: &'a str) -> (Option<usize>, [&'a str; 3], u64, u64) {
        let row = Columns::of_heading(heading).unwrap().row(line).unwrap();
        (row.depth, [row.label, row.module, row.source], row.id, row.entries)
    }

    #[test]
    fn a_long_count_is_parted_from_the_id() {
        let heading =
            "COST CENTRE MODULE SRC             no.      entries  %time %alloc   %time %alloc";
        let line =
            "  größe     Main   my dir/F.hs:3:1 123498765432101    0,0    1,6     0,0  100,0";
        assert_eq!(
            fields(heading, line),
            (Some(2), ["größe", "Main", "my dir/F.hs:3:1"], 1234, 98765432101)
        );
    }

    #[test]
    fn a_long_id_is_parted_from_the_module() {
        let heading = "COST CENTRE MODULE       no.     entries  %time %alloc   %time %alloc";
        let line = " f.\\        Data.Utf16123456           7    0.0    1.6     0.0  100.0";
        assert_eq!(fields(heading, line), (Some(1), ["f.\\", "Data.Utf16", ""], 123456, 7));
    }

    #[test]
    fn an_empty_label_has_no_depth() {
        let heading =
            "COST CENTRE MODULE SRC                no.     entries  %time %alloc   %time %alloc";
        let line =
            "            Main   <no location info>  12           7    0.0    1.6     0.0  100.0";
        assert_eq!(fields(heading, line), (None, ["", "Main", "<no location info>"], 12, 7));
    }
}
