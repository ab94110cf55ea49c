//! Where `-o` sends what a command writes.

use anyhow::{anyhow, ensure};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

/// Nothing means standard output.
pub fn chosen<'a>(asked: Option<&'a Path>, inputs: &[&Path]) -> anyhow::Result<Option<&'a Path>> {
    let Some(path) = asked.filter(|&path| path != Path::new("-")) else { return Ok(None) };
    let is_input = path.canonicalize().is_ok_and(|path| {
        inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == path))
    });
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
        .map_err(|error| cannot_write(path, &error))
}

pub fn cannot_write(path: &Path, error: &io::Error) -> anyhow::Error {
    let message = format!("cannot write {}: {error}; choose another place with -o", path.display());
    // The cause tells `main` of a closed pipe.
    anyhow!(io::Error::from(error.kind())).context(message)
}
