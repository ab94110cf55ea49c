//! From an ELF file to the plan for patching it.

use costscope_binary::{
    Elf, Functions, Hooks, Instrumentation, Plan, Role, Style, instruction_mix, open_calls,
};
use costscope_wire::HeapMode;
use costscope_wire::plan::{KEY_STEP, MAX_EDIT, NONE};

pub fn planner(bytes: &[u8]) {
    let Ok(elf) = &Elf::parse(bytes) else { return };
    _ = (elf.linkage(), elf.debug_link(), elf.gnu_openmp_imports());
    let mut functions = Functions::read(elf, None);
    for function in &functions.all {
        instruction_mix(elf, function.start);
        open_calls(elf, function.start..function.end(), function.start);
        elf.imported_at(function.start);
    }
    Instrumentation::of(elf, &functions, Role::of(elf));
    let mut for_tasks = Hooks::find(elf, &functions, Role::Libc, HeapMode::Off);
    for_tasks.watch_tasks(&functions, Role::Libc);
    let modes = [
        (Hooks::find(elf, &functions, Role::of(elf), HeapMode::Off), true, Style::Fastest),
        (Hooks::find(elf, &functions, Role::Libc, HeapMode::Retainers), true, Style::Undoable),
        (Hooks::for_trace(elf, &functions, Role::Libc), false, Style::Fastest),
        (for_tasks, false, Style::Fastest),
    ];
    for (hooks, counts, style) in modes {
        let wanted = vec![counts; functions.all.len()];
        check(&Plan::new(elf, &mut functions, &wanted, &hooks, KEY_STEP, style));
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
