//! A cost centre as a row, which the tables of functions and of inlined functions both have.

use super::payload::number_of;
use costscope_model::{BinaryId, CentreKind, CodeAddress, CostCentre, FileAddr, Source};
use serde::Serialize;

type CodeRow = Option<(u32, u64)>;
pub(super) type CentreRow =
    (u8, String, String, Option<(String, String, u32)>, CodeRow, Vec<String>);

const KINDS: [CentreKind; 4] =
    [CentreKind::BuiltIn, CentreKind::Function, CentreKind::Leaf, CentreKind::Overhead];

pub(super) fn code_row(code: Option<CodeAddress>) -> CodeRow {
    code.map(|code| (code.binary.0, code.address.0))
}

pub(super) fn code(row: CodeRow) -> Option<CodeAddress> {
    row.map(|(binary, address)| CodeAddress {
        binary: BinaryId(binary),
        address: FileAddr(address),
    })
}

pub(super) fn centre_row(centre: &CostCentre) -> impl Serialize {
    let source =
        centre.source.as_ref().map(|source| (&source.directory, &source.file, source.line));
    let kind = number_of(&KINDS, &centre.kind);
    (kind, &centre.label, &centre.module, source, code_row(centre.code), &centre.folded)
}

pub(super) fn centre((kind, label, module, source, address, folded): CentreRow) -> CostCentre {
    let kind = *KINDS.get(usize::from(kind)).unwrap_or(&CentreKind::Function);
    CostCentre {
        source: source.map(|(directory, file, line)| Source { directory, file, line }),
        code: code(address),
        folded,
        ..CostCentre::new(kind, label, module)
    }
}
