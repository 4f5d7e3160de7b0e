//! The words are as GNU as writes them.

use collector_common::unwind::arm64::{LINK_PLACE, step};
use collector_common::unwind::{Registers, Rule, UnwindEnd};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Arm64;
use super::frame::{Frame, Saved};
use crate::arch::{
    Control, Destination, GoCode, GoRole, InstructionSet, Row, StackEffect, address_mask,
};
use crate::model::Architecture;

const START: u64 = 0x40_0000;
const NO_RULE: Rule = Rule::of_kind(Rule::UNSUPPORTED);
/// `paciasp; stp x29, x30, [sp, #-32]!; mov x29, sp; bl; ldp x29, x30, [sp], #32; autiasp; ret`
const FUNCTION: [u32; 7] =
    [0xd503233f, 0xa9be7bfd, 0x910003fd, 0x94000040, 0xa8c27bfd, 0xd50323bf, 0xd65f03c0];
/// `adrp x16, .; ldr x17, [x16, #24]; add x16, x16, #24; br x17`
const STUB: [u32; 4] = [0x90000010, 0xf9400e11, 0x91006210, 0xd61f0220];

fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn rules(code: &[u8]) -> Vec<Rule> {
    let rows =
        Arm64.rows_from_code(code, START, (START, true), START..START + code.len() as u64, NO_RULE);
    rows.into_iter().map(|row| row.rule).collect()
}

#[test]
fn control_and_the_stack_are_read_from_the_bits() {
    let cases = [
        (0x94000040, Control::Call(Destination::Direct(START + 0x100)), StackEffect::None),
        (0x17fffffe, Control::Jump(Destination::Direct(START - 8)), StackEffect::None),
        (0xb4000040, Control::Branch(START + 8), StackEffect::None),
        (0x371fffe1, Control::Branch(START - 4), StackEffect::None),
        (0x54000061, Control::Branch(START + 12), StackEffect::None),
        // `blr x3`, `blraa x3, x4`, `retaa` and `brk #1000`.
        (0xd63f0060, Control::Call(Destination::Computed), StackEffect::None),
        (0xd73f0864, Control::Call(Destination::Computed), StackEffect::None),
        (0xd65f0bff, Control::Return, StackEffect::None),
        (0xd4207d00, Control::Stop, StackEffect::None),
        // `sub sp, sp, #4096`, `sub sp, sp, x1` and `mov sp, x29`.
        (0xd14007ff, Control::Next, StackEffect::Grow(4096)),
        (0xcb2163ff, Control::Next, StackEffect::Unknown),
        (0x910003bf, Control::Next, StackEffect::FromFrame(0)),
        (FUNCTION[1], Control::Next, StackEffect::Grow(32)),
        (FUNCTION[2], Control::Next, StackEffect::SetFrame(0)),
        (FUNCTION[4], Control::Next, StackEffect::DropFrame(-32)),
    ];
    for (word, control, stack) in cases {
        let instruction = Arm64.decode_first(&bytes(&[word]), START).unwrap();
        assert_eq!((instruction.control, instruction.stack), (control, stack), "{word:#x}");
    }
}

#[test]
fn a_stub_jumps_through_its_slot() {
    let last = Arm64.decode(&bytes(&STUB), START).last().unwrap();
    assert_eq!(last.control, Control::Jump(Destination::Slot(START + 24)));
    assert!(rules(&bytes(&STUB)).into_iter().all(|rule| Arm64.returns_to_link_register(rule)));
}

#[test]
fn each_instruction_of_a_function_without_rows_leads_to_its_caller() {
    const CFA: u64 = 0xffff_f000_0000;
    const CALLER: u64 = 0xaaaa_0000_1234;
    const SIGNED: u64 = CALLER | 0x2b << 48;
    const FRAME: u64 = CFA + 64;
    // Before each instruction: the frame's size, the link register and the frame pointer.
    let states = [
        (0, CALLER, FRAME),
        (0, SIGNED, FRAME),
        (32, SIGNED, FRAME),
        (32, SIGNED, CFA - 32),
        (32, START + 16, CFA - 32),
        (0, SIGNED, FRAME),
        (0, CALLER, FRAME),
    ];
    for (rule, (size, link, frame)) in rules(&bytes(&FUNCTION)).into_iter().zip(states) {
        let mut registers = Registers::at(START, CFA - size);
        registers.set(LINK_PLACE, link);
        registers.set(Registers::BP, frame);
        let mut stack = |address| {
            [(CFA - 32, FRAME), (CFA - 24, SIGNED)]
                .iter()
                .find(|it| size > 0 && it.0 == address)
                .map(|it| it.1)
        };
        assert_eq!(
            step(rule, &mut registers, &mut stack, address_mask(Architecture::Arm64, CFA)),
            Ok(())
        );
        assert_eq!(
            (registers.ip, registers.sp(), registers.get(Registers::BP)),
            (CALLER, CFA, Some(FRAME))
        );
    }
}

#[test]
fn rows_that_tell_only_of_the_body_get_its_prologue_and_epilogue() {
    let code = bytes(&FUNCTION);
    let true_rules = rules(&code);
    let (link, frame_pointer) = (Saved::At(-24), Saved::At(-32));
    let body = Frame { base: 29, offset: 32, link, frame_pointer }.rule(Rule::OFFSET).unwrap();
    let row = |index: usize, rule| Row { start: START + 4 * index as u64, rule };
    let true_row = |index: usize| row(index, true_rules[index]);
    assert_eq!(Arm64.rows_for_late_cfi(true_row(0), &code[..12], body), [1, 2].map(true_row));
    let after = Arm64.rows_for_late_cfi(row(3, body), &code[12..], NO_RULE);
    assert_eq!(after, [true_row(5), true_row(6), row(7, body)]);
    // Here the compiler has told of the epilogue.
    assert_eq!(Arm64.rows_for_late_cfi(row(3, body), &code[12..20], true_rules[5]), []);
}

/// Around a call of `duffzero`, Go points the frame pointer below the frame.
#[test]
fn a_go_frame_gives_its_callers_frame_pointer_whatever_the_register_holds() {
    const SP: u64 = 0x1000;
    let (link, frame_pointer) = (Saved::At(-32), Saved::At(-40));
    let rule = Frame { base: 31, offset: 32, link, frame_pointer }.rule(Rule::GO).unwrap();
    // In the last case, the prologue has yet to store it.
    for (register, stored) in [(SP - 8, SP + 24), (SP - 24, SP + 24), (SP + 24, 7)] {
        let mut registers = Registers::at(START, SP);
        registers.set(Registers::BP, register);
        let mut stack = |address| Some(if address == SP { START } else { stored });
        assert_eq!(step(rule, &mut registers, &mut stack, u64::MAX), Ok(()));
        assert_eq!(registers.get(Registers::BP), Some(SP + 24));
    }
}

#[test]
fn a_callers_link_register_is_not_its_return_address() {
    let mut registers = Registers::at(START, 0x1000);
    registers.set(LINK_PLACE, START + 64);
    let leaf = rules(&bytes(&FUNCTION))[0];
    let mut walk = || step(leaf, &mut registers, &mut |_| None, u64::MAX);
    assert_eq!([walk(), walk()], [Ok(()), Err(UnwindEnd::NoRule)]);
}

#[test]
fn signatures_come_off_with_each_size_of_address() {
    // With pages of 4, 16 and 64 KB.
    for bits in [39, 48, 47, 42, 52] {
        let stack = (1 << bits) - 0x2_0000;
        assert_eq!(address_mask(Architecture::Arm64, stack), (1 << bits) - 1);
    }
}

#[test]
fn a_listing_has_absolute_targets() {
    let lines = Arm64.disassemble(&bytes(&[0x9b020c20, 0x94000040]), START);
    let texts: Vec<_> = lines.iter().map(|line| (line.text.as_str(), line.target)).collect();
    assert_eq!(texts, [("madd   x0, x1, x2, x3", None), ("bl     0x400104", Some(START + 0x104))]);
}

fn any_code() -> impl Strategy<Value = Vec<u8>> {
    let known = prop::sample::select(
        [&FUNCTION[..], &STUB, &[0xa9bf7bf0, 0x910003bf, 0x54000061]].concat(),
    );
    let changed = (known.clone(), 0..32u32).prop_map(|(word, bit): (u32, u32)| word ^ 1 << bit);
    prop::collection::vec(prop_oneof![known, changed, any::<u32>()], 0..48)
        .prop_map(|words| bytes(&words))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(2000) })]

    #[test]
    fn any_code_is_read_whole_and_its_rules_can_be_run(code in any_code(), depth: i32, word: u64) {
        let count = code.len() / 4;
        prop_assert_eq!(Arm64.decode(&code, u64::MAX - 8).count(), count);
        prop_assert_eq!(Arm64.disassemble(&code, u64::MAX - 8).len(), count);
        prop_assert!(Arm64.stub_slots(&code, START).count() + Arm64.trampolines(&code, START).len() <= count);
        let mut all = rules(&code);
        prop_assert_eq!(all.len(), count);
        for role in [GoRole::Switches, GoRole::CallsC, GoRole::SavesPlace(depth), GoRole::Injected] {
            let function = GoCode { code: &code, address: START, depths: &[(START, 0), (START + 8, depth)], role };
            all.extend(Arm64.rows_from_go(&function).into_iter().map(|row| row.rule));
        }
        for rule in all {
            let mut registers = Registers::at(START, word);
            (0..16).for_each(|place| registers.set(place, word));
            let _ = step(rule, &mut registers, &mut |_| Some(word), u64::MAX);
        }
    }
}
