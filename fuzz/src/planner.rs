//! From an ELF file to the plan for patching it.

use costscope_binary::{
    Analysis, Contents, Elf, Functions, Plan, Purpose, Role, Style, instruction_mix, open_calls,
};
use costscope_wire::HeapMode;
use costscope_wire::plan::{MAX_EDIT, NONE};

pub fn planner(bytes: &[u8]) {
    let Ok(elf) = &Elf::parse(bytes) else { return };
    _ = (elf.linkage(), elf.debug_link());
    let functions = Functions::read(elf, None);
    for function in &functions.all {
        instruction_mix(elf, function.start);
        open_calls(elf, function.start..function.end(), function.start);
        elf.imported_at(function.start);
    }
    let purposes = [
        Purpose::Count(HeapMode::Off, Style::Fastest),
        Purpose::Count(HeapMode::Retainers, Style::Undoable),
        Purpose::Trace { patches: false },
        Purpose::Trace { patches: true },
        Purpose::Tasks,
    ];
    for (index, purpose) in purposes.into_iter().enumerate() {
        let mut contents = Contents::read(elf, None, purpose);
        // The C library has the most hooks.
        contents.role = if index == 0 { contents.role } else { Role::Libc };
        let chosen = vec![purpose != Purpose::Tasks; contents.functions.all.len()];
        check(&Analysis::new(elf, contents, chosen, purpose).plan);
    }
}

/// Asserts what the runtime relies on when it writes to the program's code.
fn check(plan: &Plan) {
    let mut edits = plan.edits.clone();
    edits.sort_unstable_by_key(|edit| edit.at);
    let mut free_from = 0;
    for edit in edits {
        assert!(u64::from(edit.at) >= free_from, "two edits overlap at {:#x}", edit.at);
        free_from = u64::from(edit.at) + u64::from(edit.len);
        assert!(free_from <= plan.header.high - plan.header.low, "an edit lies outside the file");
        assert!(edit.len as usize <= MAX_EDIT, "an edit is too long");
        assert!(edit.stub == NONE || (edit.stub as usize) < plan.stubs.len(), "a stub is missing");
    }
    assert!(plan.fixups.iter().all(|&at| at as usize + 4 <= plan.stubs.len()));
    assert!(plan.left_alone.iter().all(|(index, _)| !plan.counted.contains(index)));
}
