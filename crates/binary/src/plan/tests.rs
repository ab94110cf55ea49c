use crate::sketch::{self, TEXT};
use crate::{Analysis, BlindSpot, Contents, Elf, Purpose, Reason, Style};
use costscope_wire::HeapMode;
use costscope_wire::plan::{Counterpart, KEY_STEP, NONE, SKIP_LEN};
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic};

/// `mov eax, 1; ret`
const PLAIN: &[u8] = &[0xb8, 1, 0, 0, 0, 0xc3];
const RET: &[u8] = &[0xc3];
const PADDING: (&str, &[u8]) = ("", &[0xcc; 16]);
/// Where the tests put the stubs.
const STUBS: u64 = 0x10_0000;

fn analyse(pieces: &[(&str, &[u8])], chosen: impl Fn(usize) -> bool) -> Analysis {
    let (bytes, purpose) = (sketch::elf(pieces), Purpose::Count(HeapMode::Off, Style::Undoable));
    let elf = Elf::parse(&bytes).unwrap();
    let contents = Contents::read(&elf, None, purpose);
    let chosen = (0..contents.functions.all.len()).map(chosen).collect();
    Analysis::new(&elf, contents, chosen, purpose)
}

/// The memory of a process that has applied the plan, as the runtime would.
struct Patched(Vec<u8>);

impl Patched {
    fn new(pieces: &[(&str, &[u8])]) -> (Self, Analysis) {
        let analysis = analyse(pieces, |_| true);
        let mut memory = sketch::elf(pieces);
        memory.resize(STUBS as usize, 0);
        memory.extend(&analysis.plan.stubs);
        for &field in &analysis.plan.fixups {
            let field = memory[(STUBS + u64::from(field)) as usize..].first_chunk_mut().unwrap();
            *field = u32::from_le_bytes(*field).wrapping_sub(STUBS as u32).to_le_bytes();
        }
        for edit in &analysis.plan.edits {
            let (at, len) = (edit.at as usize, edit.len as usize);
            assert_eq!(memory[at..at + len], edit.old[..len], "two edits overlap");
            memory[at..at + len].copy_from_slice(&edit.new[..len]);
            if edit.stub != NONE {
                let distance = STUBS as u32 + edit.stub - edit.at - edit.len;
                memory[at + len - 4..at + len].copy_from_slice(&distance.to_le_bytes());
            }
        }
        (Self(memory), analysis)
    }

    /// The instructions from an address up to a `ret`, without the jumps. No condition holds.
    fn path(&self, mut address: u64) -> Vec<Instruction> {
        let mut path = Vec::new();
        while path.last().is_none_or(|last: &Instruction| last.mnemonic() != Mnemonic::Ret) {
            let code = &self.0[address as usize..];
            let instruction = Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode();
            assert!(!instruction.is_invalid() && path.len() < 100);
            if instruction.is_jmp_short_or_near() {
                address = instruction.near_branch_target();
            } else {
                address = instruction.next_ip();
                path.push(instruction);
            }
        }
        path
    }

    fn mnemonics(&self, address: u64) -> Vec<Mnemonic> {
        self.path(address).iter().map(Instruction::mnemonic).collect()
    }
}

#[test]
fn a_function_counts_its_entry_and_then_does_all_that_it_did() {
    use Mnemonic::*;
    let (patched, analysis) = Patched::new(&[("f", PLAIN), ("g", PLAIN)]);
    assert_eq!(analysis.plan.counted, [0, 1]);
    assert_eq!(patched.mnemonics(TEXT + 6), [Nop, Mov, Call, Mov, Ret]);
    assert_eq!(patched.path(TEXT + 6)[1].immediate32(), KEY_STEP);
}

/// The address that each instruction in the stubs stands for, from `TEXT`, and the bytes pushed.
fn counterparts(path: &[Instruction], analysis: &Analysis) -> Vec<(u64, u16)> {
    let offsets = path.iter().filter_map(|it| it.ip().checked_sub(STUBS));
    let found = offsets.map(|at| Counterpart::find(&analysis.plan.counterparts, at as u32));
    found.flatten().map(|(address, pushed)| (u64::from(address) - TEXT, pushed)).collect()
}

#[test]
fn each_instruction_of_a_stub_stands_for_one_of_the_function() {
    // push rbx; test edi, edi; jz +1; nop; pop rbx; ret
    let code = [0x53, 0x85, 0xff, 0x74, 0x01, 0x90, 0x5b, 0xc3];
    let (patched, analysis) = Patched::new(&[("f", &code), ("g", PLAIN)]);
    let found = counterparts(&patched.path(TEXT), &analysis);
    assert_eq!(found, [0, 0, 0, 0, 1, 3].map(|offset| (offset, 0)));
}

#[test]
fn a_system_call_is_hooked_unless_its_number_is_known_to_be_of_no_interest() {
    let compares = |number: &[u8]| {
        // The prologue, the number, and then syscall; ret
        let code = [&PLAIN[..5], &[0x90; 8], number, &[0x0f, 0x05, 0xc3]].concat();
        let (patched, analysis) = Patched::new(&[("f", &code), ("g", PLAIN)]);
        let path = patched.path(TEXT);
        let tests: Vec<_> = path.into_iter().filter(|it| it.is_jcx_short()).collect();
        let call = (code.len() as u64 - 3, 0);
        assert!(counterparts(&tests, &analysis).iter().all(|&it| it == call));
        tests.len()
    };
    let all = costscope_wire::plan::SystemCall::ALL.len();
    // mov eax, 39; mov eax, 13; mov rax, rdi
    assert_eq!(
        [&[0xb8, 39, 0, 0, 0][..], &[0xb8, 13, 0, 0, 0], &[0x48, 0x89, 0xf8]].map(compares),
        [0, all, all]
    );
}

#[test]
fn a_moved_instruction_still_reaches_its_data() {
    // lea rax, [rip + 0x100]; ret
    let (patched, _) = Patched::new(&[("f", &[0x48, 0x8d, 0x05, 0, 1, 0, 0, 0xc3])]);
    assert_eq!(patched.path(TEXT)[3].ip_rel_memory_address(), TEXT + 7 + 0x100);
}

#[test]
fn a_loop_to_the_first_instruction_is_not_counted_again() {
    // dec edi; nop dword [rax]; jnz start; ret
    let looping = [0xff, 0xcf, 0x0f, 0x1f, 0x00, 0x75, 0xf9, 0xc3];
    let (patched, _) = Patched::new(&[("f", &looping), PADDING, ("g", PLAIN)]);
    let path = patched.path(TEXT);
    let branch = path.iter().find(|it| it.is_jcc_short_or_near()).unwrap();
    assert_eq!(patched.mnemonics(branch.near_branch_target())[0], Mnemonic::Dec);
}

#[test]
fn a_function_of_one_byte_is_patched_only_if_padding_follows() {
    let (patched, _) = Patched::new(&[("f", RET), PADDING, ("g", PLAIN)]);
    assert_eq!(
        patched.mnemonics(TEXT),
        [Mnemonic::Nop, Mnemonic::Mov, Mnemonic::Call, Mnemonic::Ret]
    );
    let crowded = analyse(&[("f", RET), ("g", PLAIN)], |_| true).plan;
    assert_eq!((crowded.counted, crowded.left_alone), (vec![1], vec![(0, Reason::TooShort)]));
}

#[test]
fn code_that_is_not_entered_as_a_function_is_left_alone() {
    // mov eax, 1, and then straight on
    let falls = analyse(&[("f", &PLAIN[..5]), ("g", PLAIN)], |_| true);
    assert_eq!(falls.plan.left_alone, [(1, Reason::FallenInto)]);
    // setc al; mov eax, 1; ret
    let reads_flags = analyse(&[("f", &[&[0x0f, 0x92, 0xc0], PLAIN].concat())], |_| true);
    assert_eq!(reads_flags.plan.left_alone, [(0, Reason::HiddenInput)]);
}

#[test]
fn a_cold_part_is_no_function_of_its_own() {
    let analysis = analyse(&[("f", PLAIN), ("f.cold", PLAIN)], |_| true);
    assert_eq!((&analysis.plan.counted[..], analysis.functions.whole(1)), (&[0][..], 0));
}

#[test]
fn what_is_not_chosen_is_not_changed() {
    let plan = analyse(&[("f", PLAIN), ("g", PLAIN)], |index| index == 1).plan;
    assert!(plan.edits.iter().all(|edit| u64::from(edit.at) >= TEXT + 6));
    assert_eq!((plan.counted, plan.left_alone), (vec![1], vec![]));
}

#[test]
fn what_cannot_be_seen_is_a_blind_spot() {
    let checksummed = analyse(&[("BORINGSSL_integrity_test", PLAIN)], |_| true);
    assert_eq!(checksummed.blind_spots, [BlindSpot::WholeFile(Reason::SensitiveFile)]);
    let unhooked =
        BlindSpot::Unhooked { function: 0, reason: Reason::TooShort, is_allocator: true };
    assert_eq!(analyse(&[("malloc", RET), ("g", PLAIN)], |_| false).blind_spots, [unhooked]);
}

#[test]
fn a_stored_plan_gets_the_keys_of_the_recording_that_uses_it() {
    let mut fresh = analyse(&[("f", PLAIN), ("g", PLAIN)], |_| true);
    let mut stored: Analysis = postcard::from_bytes(&postcard::to_stdvec(&fresh).unwrap()).unwrap();
    fresh.plan.rebase(80);
    fresh.plan.rebase(800);
    stored.plan.rebase(800);
    assert_eq!(stored.plan.stubs, fresh.plan.stubs);
    assert_eq!(format!("{:?}", stored.plan.edits), format!("{:?}", fresh.plan.edits));
    let counter = stored.plan.functions[1].counter as usize + SKIP_LEN;
    let key = Decoder::new(64, &stored.plan.stubs[counter..], DecoderOptions::NONE).decode();
    assert_eq!(key.immediate32(), 800 + KEY_STEP);
}
