//! Where in the source an entry or an instruction is.

use super::{DebugInfo, Die, Entry};
use crate::dwarf::Bytes;
use costscope_model::Source;
use gimli::{AttributeValue, IncompleteLineProgram, LineProgramHeader, UnitRef, constants as dw};
use std::path::PathBuf;

fn source(
    unit: UnitRef<Bytes>,
    header: &LineProgramHeader<Bytes>,
    (file, line): (u64, u64),
) -> Option<Source> {
    let text = |value| Some(unit.attr_string(value).ok()?.to_string_lossy().into_owned());
    let file = header.file(file)?;
    let directory = unit.comp_dir.map(|it| it.to_string_lossy().into_owned()).unwrap_or_default();
    let folder = file.directory(header).and_then(text);
    let path = PathBuf::from_iter(folder.into_iter().chain([text(file.path_name())?]));
    let file: PathBuf = path.strip_prefix(&directory).unwrap_or(&path).components().collect();
    let line = u32::try_from(line).ok().filter(|&it| it > 0)?;
    Some(Source { directory, file: file.to_string_lossy().into_owned(), line })
}

impl DebugInfo {
    /// The line table for an entry, with the unit that has it. Few are asked for, so none is kept.
    fn line_table(&self, die: Die) -> Option<(UnitRef<'_, Bytes>, IncompleteLineProgram<Bytes>)> {
        let number = self.units[die.unit as usize].skeleton.unwrap_or(die.unit);
        let unit = self.unit(Die { unit: number, ..die });
        let root = unit.entry(unit.header.root_offset()).ok()?;
        let AttributeValue::DebugLineRef(offset) = root.attr_value(dw::DW_AT_stmt_list)? else {
            return None;
        };
        let size = unit.header.address_size();
        Some((unit, unit.dwarf.debug_line.program(offset, size, unit.comp_dir, unit.name).ok()?))
    }

    pub(super) fn source_of(&self, die: Die, entry: &Entry) -> Option<Source> {
        let AttributeValue::FileIndex(file) = entry.attr_value(dw::DW_AT_decl_file)? else {
            return None;
        };
        let line = entry.attr_value(dw::DW_AT_decl_line)?.udata_value()?;
        let (unit, table) = self.line_table(die)?;
        source(unit, table.header(), (file, line))
    }

    pub fn declared_at(&self, die: Die) -> Option<Source> {
        self.origins(die).find_map(|(die, entry)| self.source_of(die, &entry))
    }

    /// The line of each of some addresses in a function.
    pub fn lines_at(&self, function: Die, addresses: &[u64]) -> Vec<Option<Source>> {
        let mut found = vec![None; addresses.len()];
        let Some((unit, table)) = self.line_table(function) else { return found };
        let (mut rows, mut previous) = (table.rows(), None);
        while let Ok(Some((header, row))) = rows.next_row() {
            if let Some((start, place)) = previous {
                for (address, found) in addresses.iter().zip(&mut found) {
                    if (start..row.address()).contains(address) {
                        *found = source(unit, header, place);
                    }
                }
            }
            let place = (row.file_index(), row.line().map_or(0, u64::from));
            previous = (!row.end_sequence()).then_some((row.address(), place));
        }
        found
    }
}
