//! Where `-o` sends what a command writes.

use anyhow::{anyhow, ensure};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, absolute};

/// Standard output, which shortens endless lines unless they must be whole.
pub fn stdout(is_whole: bool) -> Box<dyn Write> {
    let out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    if is_whole { Box::new(out) } else { Box::new(costscope_report::Narrow::new(out)) }
}

/// Whether two paths name one file. Neither need exist yet.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    match (one.metadata(), other.metadata()) {
        (Ok(one), Ok(other)) => (one.dev(), one.ino()) == (other.dev(), other.ino()),
        _ => matches!((absolute(one), absolute(other)), (Ok(one), Ok(other)) if one == other),
    }
}

/// The file that `-o` names, or `None` for standard output. An input is refused.
pub fn chosen<'a>(asked: Option<&'a Path>, inputs: &[&Path]) -> anyhow::Result<Option<&'a Path>> {
    let Some(path) = asked.filter(|&path| path != Path::new("-")) else { return Ok(None) };
    let is_input = inputs.iter().any(|input| is_same_file(path, input));
    ensure!(!is_input, "{} is the input itself; choose another name with -o", path.display());
    Ok(Some(path))
}

pub fn write(
    path: Option<&Path>,
    write: impl FnOnce(&mut BufWriter<Box<dyn Write>>) -> io::Result<()>,
) -> anyhow::Result<()> {
    let write_to = |target: Box<dyn Write>| {
        let out = &mut BufWriter::with_capacity(1 << 16, target);
        write(out).and_then(|()| out.flush())
    };
    let Some(path) = path else { return Ok(write_to(Box::new(io::stdout().lock()))?) };
    File::create(path)
        .and_then(|file| write_to(Box::new(file)))
        .map_err(|error| cannot_write("-o", path, &error))
}

/// The error for a file that cannot be written. `flag` is the option that named it.
pub fn cannot_write(flag: &str, path: &Path, error: &io::Error) -> anyhow::Error {
    let message =
        format!("cannot write {}: {error}; choose another place with {flag}", path.display());
    // The cause tells `main` of a closed pipe.
    anyhow!(io::Error::from(error.kind())).context(message)
}
