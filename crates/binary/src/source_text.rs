//! Source files, and the names in them that Rust's line tables leave out.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::SystemTime;

pub struct SourceText {
    pub text: String,
    /// The same for any copy of the file, whatever its line ends.
    pub checksum: u32,
    pub modified: Option<SystemTime>,
}

impl SourceText {
    pub fn read(path: &Path) -> Option<Self> {
        const MAX_LEN: u64 = 64 << 20;
        // Opening a pipe or a device could wait for ever.
        let (file, mut bytes) = (path.is_file().then(|| File::open(path).ok())??, Vec::new());
        (&file).take(MAX_LEN).read_to_end(&mut bytes).ok()?;
        let text =
            String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let modified = file.metadata().and_then(|it| it.modified()).ok();
        Some(Self { checksum: crc32fast::hash(text.as_bytes()), text, modified })
    }
}

fn is_in_name(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// The name of the function that a line of Rust begins.
fn declared(line: &str) -> Option<&str> {
    let code = line.split("//").next()?;
    let (before, after) = code.split_once("fn ").filter(|it| !it.0.ends_with(is_in_name))?;
    after
        .split(|it| !is_in_name(it))
        .next()
        .filter(|name| !name.is_empty() && !before.contains(['=', '|']))
}

/// The type that a line of Rust begins the methods of.
fn implemented(line: &str) -> Option<String> {
    let rest = line.trim_start().trim_start_matches("unsafe ").strip_prefix("impl")?;
    let plain = costscope_model::naming::without_arguments(&format!("impl{rest}"), 0);
    let head = plain.split(" where").next()?.trim_end().trim_end_matches(['{', ' ']);
    let name = head.replace("<…>", "").rsplit(|it| !is_in_name(it)).next()?.to_owned();
    rest.starts_with([' ', '<']).then_some(name).filter(|it| it != "impl" && !it.is_empty())
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// The indices of the last of `lines` and of those that open the blocks around it, innermost first.
fn openers(lines: &[&str]) -> impl Iterator<Item = usize> {
    let mut depth = usize::MAX;
    (0..lines.len()).rev().filter(move |&at| {
        let text = lines[at].trim();
        // These lines are indented as the one that opens their block is.
        let is_part =
            text.is_empty() || text == "where" || text.starts_with([')', '{', '}', '#', '/']);
        let is_outer = !is_part && indent(lines[at]) < depth;
        if is_outer || text.starts_with('}') {
            depth = depth.min(indent(lines[at]) + usize::from(!is_outer));
        }
        is_outer
    })
}

/// The type that the attribute or field on a line belongs to, and the index of its `derive`, if it has one.
fn deriving(lines: &[&str], line: usize) -> Option<(String, usize)> {
    fn defined(line: &str) -> Option<&str> {
        let after = line.split_once("struct ").or_else(|| line.split_once("enum "))?.1;
        after.split(|it| !is_in_name(it)).next()
    }
    let below =
        (line - 1..lines.len()).find(|&at| !lines[at].trim_start().starts_with(['#', '/']))?;
    let at = openers(&lines[..=below]).find(|&at| defined(lines[at]).is_some())?;
    let mut attributes =
        (0..at).rev().take_while(|&at| lines[at].trim_start().starts_with(['#', '/']));
    Some((defined(lines[at])?.into(), attributes.find(|&at| lines[at].contains("derive("))?))
}

/// The Rust function around a line, as `name` or `Type::name`, and the line that it begins on.
/// If its `name` is known, it may also be a derived method.
pub fn enclosing_function(lines: &[&str], line: u32, name: Option<&str>) -> Option<(String, u32)> {
    let mut openers = openers(lines.get(..line as usize).filter(|it| !it.is_empty())?);
    let found = openers.find_map(|at| Some((declared(lines[at])?, at)));
    let (label, at) = match found.filter(|it| name.is_none_or(|name| name == it.0)) {
        Some((name, at)) => {
            let owner = openers.next().and_then(|at| implemented(lines[at]));
            (owner.map_or(name.into(), |owner| format!("{owner}::{name}")), at)
        }
        None => deriving(lines, line as usize)
            .zip(name)
            .map(|((owner, at), name)| (format!("{owner}::{name}"), at))?,
    };
    Some((label, at as u32 + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_function_around_a_line_is_found_with_its_type() {
        let text = "\
pub async fn search(
    query: Query,
) -> Reply {
    fn helper() {
        work();
    }
    // fn remark
    rank(|it| it.score)
}

impl<T: Ord> fmt::Debug for tree::Tree<T>
where
    T: Clone,
{
    fn fmt(&self) {
        work();
    }
}

#[derive(Clone)]
pub struct Row {
    cells: Vec<Cell>,
}";
        let lines: Vec<_> = text.lines().collect();
        let around = |line, name| enclosing_function(&lines, line, name);
        assert_eq!(around(5, None), Some(("helper".into(), 4)));
        assert_eq!(around(8, None), Some(("search".into(), 1)));
        assert_eq!(around(9, Some("search")), Some(("search".into(), 1)));
        assert_eq!(
            [20, 22].map(|line| around(line, Some("clone"))),
            [0; 2].map(|_| Some(("Row::clone".into(), 20)))
        );
        assert_eq!(around(16, Some("fmt")), Some(("Tree::fmt".into(), 15)));
        assert_eq!(
            [around(8, Some("other")), around(0, None), around(99, None)],
            [None, None, None]
        );
    }
}
