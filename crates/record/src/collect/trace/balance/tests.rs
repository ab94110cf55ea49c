use super::*;
use RawKind::*;
use proptest::prelude::*;

const OWN: Range<u64> = 0x70_0000..0x80_0000;
const SIGNAL_RETURN: u64 = 1;
const CONTEXT_RETURN: u64 = 2;

/// Writes an entry as its letter and a resumed call as its capital; `)` returns, `!` unwinds, `|` cuts.
#[derive(Default)]
struct Text(String);

impl Program for Text {
    fn site(&mut self, entry: &RawEvent) -> (TraceSiteId, u32) {
        (TraceSiteId((entry.function >> 16) as u32), 100)
    }

    fn begins(&self, call_site: u64) -> Option<ForeignStack> {
        [(SIGNAL_RETURN, ForeignStack::Signal), (CONTEXT_RETURN, ForeignStack::Fiber)]
            .into_iter()
            .find_map(|(address, stack)| (address == call_site).then_some(stack))
    }

    fn is_main(&mut self, _: &RawEvent) -> bool {
        false
    }

    fn open_in_catch(&mut self, address: u64) -> Option<usize> {
        (address > 0).then_some(address as usize)
    }

    fn emit(&mut self, event: Event) {
        self.0.push(match event {
            Event::Enter(site) => site.0 as u8 as char,
            Event::Resume(site) => (site.0 as u8 as char).to_ascii_uppercase(),
            Event::Return => ')',
            Event::Unwind => '!',
            Event::Inferred => '~',
            _ => '|',
        });
    }
}

/// A kind, a function, a call site and a slot. A capital is an exit hook that is tail-called.
type Given = (RawKind, char, u64, u64);

fn balanced(steps: &[Given]) -> String {
    let (mut balancer, mut text) = (Balancer::new(OWN), Text::default());
    for &(kind, letter, call_site, slot) in steps {
        let function = (letter.to_ascii_lowercase() as u64) << 16;
        let reach = if letter.is_uppercase() { RawEvent::TAIL_CALL } else { 20 };
        let (event, usual) =
            (RawEvent { time: 0, kind, function, call_site, slot, reach }, &mut { Batch::EMPTY });
        match balancer.take_usual([(0, event)].into_iter(), |entry| Some(text.site(entry)), usual) {
            0 => balancer.take(&event, &mut text),
            _ => usual.contents().1.iter().for_each(|&step| text.emit(step.into())),
        }
    }
    balancer.close_all(Event::Cut, &mut text);
    text.0
}

#[test]
fn patched_calls_go_by_their_slots() {
    let at = |kind, function, depth| (kind, function, 9, own(depth));
    let tail_call = [at(Call, 'a', 1), at(Call, 'b', 2), at(TailCall, 'c', 2), at(Return, ' ', 2)];
    assert_eq!(balanced(&tail_call), "abc))|");
    assert_eq!(balanced(&[&tail_call[..], &[at(Return, ' ', 2)]].concat()), "abc))|");
    let unseen = [at(Call, 'a', 1), at(Call, 'b', 2), at(Call, 'c', 2), at(Return, ' ', 1)];
    assert_eq!(balanced(&unseen), "ab~c~)");
}

const fn own(depth: u64) -> u64 {
    OWN.end - 64 * depth
}

#[test]
fn a_jump_ends_what_lies_below_its_target_and_what_was_inlined_there() {
    let steps = [
        (Enter, 'm', 10, own(1)),
        (Enter, 'i', 10, own(1)),
        (Enter, 'f', 11, own(2)),
        (Jump, '-', 0, own(1)),
        (Enter, 'g', 12, own(9)),
        (Exit, 'G', 12, own(1)),
        (Exit, 'm', 10, own(1)),
    ];
    assert_eq!(balanced(&steps), "mif!!g))");
}

#[test]
fn a_jump_within_a_library_ends_nothing_of_its_caller() {
    let steps = [
        (Enter, 'm', 10, own(1)),
        (Enter, 'i', 10, own(1)),
        (Jump, '-', 0, own(3)),
        (Exit, 'i', 10, own(1)),
    ];
    assert_eq!(balanced(&steps), "mi)|");
}

#[test]
fn a_catch_keeps_the_inlined_calls_that_enclose_it() {
    let thrown = |open| {
        balanced(&[
            (Enter, 'm', 10, own(1)),
            (Enter, 'c', 10, own(1)),
            (Enter, 't', 10, own(1)),
            (Enter, 'f', 11, own(2)),
            (Landing, '-', 0, own(1)),
            (Catch, '-', open, own(1)),
        ])
    };
    assert_eq!([1, 2, 0].map(thrown), ["mctf!!!|", "mctf!!||", "mctf!|||"]);
}

#[test]
fn an_unseen_jump_is_found_at_the_next_event() {
    let start = [(Enter, 'm', 10, own(1)), (Enter, 'f', 11, own(2)), (Enter, 'g', 12, own(3))];
    let then = |step| balanced(&[&start[..], &[step]].concat());
    assert_eq!(then((Enter, 'f', 11, own(2))), "mfg!!f||");
    assert_eq!(then((Exit, 'm', 10, own(1))), "mfg!!)");
    assert_eq!(then((Exit, 'x', 13, own(4))), "mfg|||");
}

#[test]
fn after_an_unseen_jump_in_a_recursion_the_right_level_returns() {
    let start = [1, 2, 3].map(|depth| (Enter, 'f', 10, own(depth)));
    let then = |step| balanced(&[&start[..], &[step]].concat());
    assert_eq!(then((Exit, 'f', 10, own(2))), "fff!)|");
    assert_eq!(then((Exit, 'F', 10, own(1))), "fff!)|");
    assert_eq!(then((Exit, 'F', 10, own(2))), "fff)||");
}

#[test]
fn a_handler_on_a_higher_stack_nests_under_what_it_interrupted() {
    let start = [
        (Enter, 'm', 10, own(1000)),
        (Enter, 'f', 11, own(1001)),
        (Enter, 'h', SIGNAL_RETURN, own(5)),
    ];
    let then = |step| balanced(&[&start[..], &[step]].concat());
    assert_eq!(then((Exit, 'h', SIGNAL_RETURN, own(5))), "mfh)||");
    assert_eq!(then((Jump, '-', 0, own(1000))), "mfh!!|");
}

#[test]
fn fibers_that_run_the_same_code_keep_their_own_calls() {
    let (first, second) = (0x1_0000, 0x2_0000);
    let steps = [
        (Enter, 'm', 10, own(1)),
        (Enter, 'a', CONTEXT_RETURN, first),
        (Enter, 'y', 11, first - 64),
        (Enter, 'b', CONTEXT_RETURN, second),
        (Enter, 'y', 11, second - 64),
        (Exit, 'y', 11, first - 64),
        (Exit, 'a', CONTEXT_RETURN, first),
        (Exit, 'm', 10, own(1)),
    ];
    assert_eq!(balanced(&steps), "may||by||AY)))");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]
    #[test]
    fn whatever_the_program_writes_the_calls_nest(
        steps in prop::collection::vec(
            (
                prop::sample::select(&[Enter, Enter, Enter, Exit, Exit, Jump, Landing, Catch][..]),
                prop::char::range('a', 'c'),
                0..5u64,
                (0..0x82u64, 0..4u64).prop_map(|(stack, depth)| (stack << 16) + 64 * depth),
            ),
            0..80,
        )
    ) {
        let mut depth = 0;
        for letter in balanced(&steps).chars() {
            depth += if letter.is_alphabetic() { 1 } else { -1 };
            prop_assert!(depth >= 0);
        }
        prop_assert_eq!(depth, 0);
    }
}
