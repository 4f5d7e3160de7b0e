use super::{Registers, Rule, UnwindEnd, may_step_within, step, step_within};

const SP: u64 = 0x7000;
const RETURN: u64 = 0x40_1234;

/// One step over a stack that holds `words` from `SP` up.
fn unwind(rule: Rule, mut registers: Registers, words: &[u64]) -> Result<Registers, UnwindEnd> {
    let mut memory = |address: u64| words.get(address.checked_sub(SP)? as usize / 8).copied();
    step(rule, &mut registers, &mut memory).map(|()| registers)
}

fn with(number: u8, value: u64) -> Registers {
    let mut registers = Registers::at(0x40_1000, SP);
    registers.set(number, value);
    registers
}

fn place(registers: Registers) -> (u64, u64, Option<u64>) {
    (registers.ip, registers.sp(), registers.get(Registers::BP))
}

#[test]
fn a_saved_frame_pointer_is_restored() {
    let rule = Rule { bp_slot: -2, ..Rule::frameless(24) };
    let caller = unwind(rule, with(Registers::BP, 1), &[0, 0x7100, RETURN]).unwrap();
    assert_eq!(place(caller), (RETURN, SP + 24, Some(0x7100)));
    assert_eq!(caller.lookup_address(), RETURN - 1);
}

#[test]
fn a_register_that_the_epilogue_has_popped_is_kept() {
    let rule = Rule { bp_slot: -2, ..Rule::frameless(8) };
    let caller = unwind(rule, with(Registers::BP, 0x7100), &[RETURN]).unwrap();
    assert_eq!(place(caller), (RETURN, SP + 8, Some(0x7100)));
}

#[test]
fn scratch_registers_are_known_in_the_top_frame_and_its_caller() {
    let rule = Rule { register: 10, ..Rule::frameless(0) };
    let caller = unwind(rule, with(10, SP + 16), &[0, RETURN]).unwrap();
    assert_eq!(place(caller), (RETURN, SP + 16, None));
    let further = Rule { offset: 8, ..rule };
    let next = unwind(further, caller, &[0, RETURN, RETURN + 1]).unwrap();
    assert_eq!(place(next), (RETURN + 1, SP + 24, None));
    assert_eq!(unwind(rule, next, &[]), Err(UnwindEnd::UnsupportedRule));
}

#[test]
fn a_realigned_frame_holds_its_own_cfa() {
    let rule = Rule {
        offset: -8,
        register: Registers::BP,
        bp_slot: Rule::SLOT_AT_BP,
        ..Rule::of_kind(Rule::INDIRECT)
    };
    let caller = unwind(rule, with(Registers::BP, SP + 8), &[SP + 32, 0x7100, 0, RETURN]).unwrap();
    assert_eq!(place(caller), (RETURN, SP + 32, Some(0x7100)));
}

#[test]
fn a_plt_stub_has_pushed_a_word_from_its_threshold_on() {
    let rule = Rule { offset: 11, ..Rule::of_kind(Rule::PLT) };
    assert_eq!(unwind(rule, Registers::at(0x101a, SP), &[RETURN]).unwrap().ip, RETURN);
    assert_eq!(unwind(rule, Registers::at(0x101b, SP), &[3, RETURN]).unwrap().ip, RETURN);
}

#[test]
fn a_signal_frame_gives_an_instruction_and_may_change_stacks() {
    let mut context = [0; 22];
    (context[15], context[20], context[21]) = (0x2100, 0x2000, RETURN);
    let interrupted = unwind(Rule::of_kind(Rule::SIGNAL), with(0, 0), &context).unwrap();
    assert_eq!(place(interrupted), (RETURN, 0x2000, Some(0x2100)));
    assert_eq!(interrupted.lookup_address(), RETURN);
}

#[test]
fn a_null_frame_pointer_is_the_end_only_of_a_chain() {
    let rule = Rule::of_kind(Rule::FRAME_POINTER);
    let last = unwind(rule, with(Registers::BP, SP), &[0, RETURN]).unwrap();
    assert_eq!(unwind(rule, last, &[]), Err(UnwindEnd::Whole));
    assert_eq!(unwind(rule, with(Registers::BP, 0), &[]), Err(UnwindEnd::NoRule));
    assert_eq!(unwind(Rule::of_kind(Rule::GAP), last, &[]), Err(UnwindEnd::NoRule));
}

#[test]
fn each_dead_end_has_its_reason() {
    let top = with(Registers::BP, SP);
    assert_eq!(unwind(Rule::of_kind(Rule::OUTERMOST), top, &[]), Err(UnwindEnd::Whole));
    assert_eq!(unwind(Rule::frameless(16), top, &[0]), Err(UnwindEnd::Unreadable));
    assert_eq!(unwind(Rule::frameless(-8), top, &[RETURN]), Err(UnwindEnd::BadFrame));
    assert_eq!(unwind(Rule::frameless(8), top, &[0]), Err(UnwindEnd::BadFrame));
    assert_eq!(unwind(Rule::of_kind(Rule::GAP), top, &[SP, RETURN]), Err(UnwindEnd::BadFrame));
}

#[test]
fn a_null_return_address_is_the_end_only_under_a_call() {
    let called = Registers { after_call: 1, ..Registers::at(RETURN, SP) };
    assert_eq!(unwind(Rule::frameless(16), called, &[1, 0]), Err(UnwindEnd::Whole));
    assert_eq!(unwind(Rule::frameless(8), called, &[0]), Err(UnwindEnd::BadFrame));
    let top = Registers::at(RETURN, SP);
    assert_eq!(unwind(Rule::frameless(16), top, &[1, 0]), Err(UnwindEnd::BadFrame));
}

fn known(registers: Registers) -> Registers {
    let general = core::array::from_fn(|number| registers.get(number as u8).unwrap_or(0));
    Registers { general, ..registers }
}

#[test]
fn the_short_step_agrees_with_the_whole_one_or_changes_nothing() {
    let words = [0x7020, 0, RETURN, 0x7030, RETURN + 1, 5, RETURN + 2, 0];
    let (mut taken, mut left) = (0, 0);
    for case in 0..1_u64 << 19 {
        let mut bits = crate::store::mix(1, case);
        let mut pick = |count: u64| {
            let choice = bits % count;
            bits /= count;
            choice as usize
        };
        let slots = [Rule::SLOT_UNCHANGED, Rule::SLOT_LOST, Rule::SLOT_AT_BP, -1, -2, -3, -9];
        let rule = Rule {
            offset: pick(24) as i32 * 4 - 8,
            kind: [Rule::OFFSET, Rule::OFFSET, Rule::INDIRECT, Rule::GO][pick(4)],
            register: [Registers::SP, Registers::BP, Registers::BX, 10][pick(4)],
            bp_slot: slots[pick(7)],
            bx_slot: slots[pick(7)],
        };
        let mut before = Registers::at(0x40_1000, SP - 8 + 8 * pick(4) as u64);
        for number in [Registers::BX, Registers::BP, 10] {
            before.set([number, number, number, 0][pick(4)], SP + 8 * pick(4) as u64);
        }
        before.after_call = pick(2) as u16;
        let (mut after, bytes) = (before, size_of_val(&words) as u64);
        let word = |offset| words.get(offset as usize / 8).copied().unwrap_or(0xbad);
        if may_step_within(&before) && step_within(&rule, &mut after, SP, bytes, word) {
            let whole = unwind(rule, before, &words);
            assert_eq!(Ok(known(after)), whole.map(known), "{rule:?} {before:?}");
            assert!(may_step_within(&after));
            taken += 1;
        } else {
            assert_eq!(after, before);
            left += 1;
        }
    }
    assert!(taken > 500 && left > 500, "{taken} {left}");
}
