//! The tables of lines and inlined functions, and of what else debug info says of a function.

use super::Damage;
use super::centre_rows::{CentreRow, centre, centre_row};
use super::payload::Tables;
use costscope_model::{
    BinaryId, CentreId, CentreKind, CodeAddress, CostCentre, FileAddr, FileId, InlinedId, Lines,
    Position, PositionId, SourceFile, Update,
};
use std::io;

const FILES: u32 = 39;
const INLINED: u32 = 40;
const POSITIONS: u32 = 41;
const ADDRESSES: u32 = 42;
const DETAILS: u32 = 43;
const WRAPPERS: u32 = 44;
const PACKAGES: u32 = 45;

pub fn encode(tables: &mut Tables, update: &Update) -> io::Result<()> {
    let Lines { files, inlined, positions, addresses } = &update.lines;
    tables.put(FILES, files.iter().map(|it| (&it.directory, &it.file, it.checksum)))?;
    tables.put(INLINED, inlined.iter().map(|it| (centre_row(it), it.is_async, it.is_wrapper)))?;
    let position = |it: &Position| {
        (it.file.0, it.line, it.inlined.map(|(function, outer)| (function.0, outer.0)))
    };
    tables.put(POSITIONS, positions.iter().map(position))?;
    tables
        .put(ADDRESSES, addresses.iter().map(|(code, at)| (code.binary.0, code.address.0, at.0)))?;
    let detailed =
        (0u32..).zip(&update.centres).filter(|(_, it)| it.is_async || it.arguments.is_some());
    tables.put(DETAILS, detailed.map(|(at, it)| (at, it.is_async, &it.arguments)))?;
    tables.put(WRAPPERS, update.wrappers.iter().map(|centre| centre.0))?;
    let with_packages = (0u32..).zip(&update.binaries).filter(|(_, it)| !it.packages.is_empty());
    tables.put(PACKAGES, with_packages.map(|(at, it)| (at, &it.packages)))
}

/// Adds to an update that has its binaries and centres.
pub fn decode(tables: &Tables, update: &mut Update) -> Result<(), Damage> {
    update.lines = Lines {
        files: tables.get(FILES, |(directory, file, checksum)| SourceFile {
            directory,
            file,
            checksum,
        })?,
        inlined: tables.get(INLINED, |(row, is_async, is_wrapper): (CentreRow, _, _)| {
            CostCentre {
                kind: CentreKind::Inlined,
                is_inlined: true,
                is_async,
                is_wrapper,
                ..centre(row)
            }
        })?,
        positions: tables.get(POSITIONS, |(file, line, inlined): (_, _, Option<_>)| Position {
            file: FileId(file),
            line,
            inlined: inlined.map(|(function, outer)| (InlinedId(function), PositionId(outer))),
        })?,
        addresses: tables.get(ADDRESSES, |(binary, address, position)| {
            (
                CodeAddress { binary: BinaryId(binary), address: FileAddr(address) },
                PositionId(position),
            )
        })?,
    };
    update.wrappers = tables.get(WRAPPERS, CentreId)?;
    for (at, is_async, arguments) in tables.get(DETAILS, |row: (u32, _, _)| row)? {
        let centre = update.centres.get_mut(at as usize).ok_or(Damage::Undecodable)?;
        (centre.is_async, centre.arguments) = (is_async, arguments);
    }
    for (at, packages) in tables.get(PACKAGES, |row: (u32, _)| row)? {
        update.binaries.get_mut(at as usize).ok_or(Damage::Undecodable)?.packages = packages;
    }
    Ok(())
}
