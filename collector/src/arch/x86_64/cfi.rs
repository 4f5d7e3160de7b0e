//! Reduces a row of x86-64 call frame information to a [`Rule`], and reads frames from rules.

use collector_common::unwind::{Registers, Rule};
use gimli::{
    CfaRule, LittleEndian, Reader as _, Register, RegisterRule, UnwindExpression, UnwindTableRow,
    X86_64, constants as dw,
};

use super::{FRAME_LAYOUT, WORD};
use crate::arch::{CfiReader, FrameState};

const UNSUPPORTED: Rule = Rule::of_kind(Rule::UNSUPPORTED);

pub(super) fn compile(row: &UnwindTableRow<usize>, section: &[u8]) -> Rule {
    let frame = match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => based_on(Rule::OFFSET, register, offset),
        CfaRule::Expression(expression) => {
            cfa_expression(CfiReader::new(code_of(expression, section), LittleEndian))
        }
    };
    let frame = match (row.register(X86_64::RA), frame) {
        (None | Some(RegisterRule::Undefined), _) => return Rule::of_kind(Rule::OUTERMOST),
        (Some(RegisterRule::Offset(-8)), Some(frame)) => frame,
        (Some(RegisterRule::Register(holder)), Some(frame))
            if frame.kind == Rule::OFFSET && frame.register == Registers::SP =>
        {
            return based_on(Rule::RETURN_IN_REGISTER, holder, frame.offset.into())
                .unwrap_or(UNSUPPORTED);
        }
        _ => return UNSUPPORTED,
    };
    Rule {
        bp_slot: slot(row.register(X86_64::RBP), section),
        bx_slot: slot(row.register(X86_64::RBX), section),
        ..frame
    }
}

pub(super) fn frame_state(rule: Rule, offset: u64) -> Option<FrameState> {
    let not_set_up = |size| FrameState { size, is_set_up: Some(false) };
    Some(match (rule.kind, rule.register) {
        (Rule::GAP | Rule::FRAME_POINTER, _) => return None,
        (Rule::OFFSET, Registers::SP) => not_set_up(rule.offset.try_into().ok()),
        (Rule::OFFSET, Registers::BP) => {
            let is_set_up = u32::try_from(rule.offset).ok() == FRAME_LAYOUT.frame_pointer_depth;
            FrameState { size: None, is_set_up: Some(is_set_up) }
        }
        (Rule::INDIRECT, Registers::BP) => FrameState { size: None, is_set_up: Some(true) },
        (Rule::PLT, _) => {
            let has_pushed = (offset & 15) as i32 >= rule.offset;
            not_set_up(Some(WORD << u32::from(has_pushed)))
        }
        _ => FrameState::default(),
    })
}

fn code_of(expression: UnwindExpression<usize>, section: &[u8]) -> &[u8] {
    section.get(expression.offset..).and_then(|rest| rest.get(..expression.length)).unwrap_or(&[])
}

/// CFA = `addend` + the word at `register` + `offset`.
pub(super) fn indirect(register: u8, offset: i32, addend: i32) -> Option<Rule> {
    let words = u8::try_from(addend / 8 - 1).ok().filter(|words| *words < 16 && addend % 8 == 0)?;
    let register = register | words << 4;
    Some(Rule { register, offset, ..Rule::of_kind(Rule::INDIRECT_PLUS_WORD) })
}

fn based_on(kind: u8, register: Register, offset: i64) -> Option<Rule> {
    let register = u8::try_from(register.0).ok().filter(|number| *number < 16)?;
    Some(Rule { register, offset: offset.try_into().ok()?, ..Rule::of_kind(kind) })
}

fn slot(rule: Option<RegisterRule<usize>>, section: &[u8]) -> i8 {
    match rule {
        None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => Rule::SLOT_UNCHANGED,
        Some(RegisterRule::Offset(offset @ -1024..0)) if offset % 8 == 0 => (offset / 8) as i8,
        Some(RegisterRule::Expression(expression))
            if code_of(expression, section) == [dw::DW_OP_breg6.0, 0] =>
        {
            Rule::SLOT_AT_BP
        }
        Some(_) => Rule::SLOT_LOST,
    }
}

/// Recognizes the few expressions that compilers, linkers and OpenSSL write.
fn cfa_expression(mut code: CfiReader<'_>) -> Option<Rule> {
    const DEREF: u8 = dw::DW_OP_deref.0;
    const ADD_CONSTANT: u8 = dw::DW_OP_plus_uconst.0;
    /// `(rip & 15)`, which a threshold follows.
    const STUB_BYTE: [u8; 4] = [dw::DW_OP_breg16.0, 0, dw::DW_OP_lit15.0, dw::DW_OP_and.0];
    const PUSHED_WORD: [u8; 4] =
        [dw::DW_OP_ge.0, dw::DW_OP_lit3.0, dw::DW_OP_shl.0, dw::DW_OP_plus.0];

    let register = Register(code.read_u8().ok()?.checked_sub(dw::DW_OP_breg0.0)?.into());
    let offset = code.read_sleb128().ok()?;
    match code.slice() {
        [] => based_on(Rule::OFFSET, register, offset),
        [DEREF] => based_on(Rule::INDIRECT, register, offset),
        &[DEREF, ADD_CONSTANT, addend @ ..0x80] => {
            let place = based_on(Rule::OFFSET, register, offset)?;
            indirect(place.register, place.offset, addend.into())
        }
        rest => {
            let [threshold] = rest.strip_prefix(&STUB_BYTE)?.strip_suffix(&PUSHED_WORD)? else {
                return None;
            };
            let threshold = threshold.checked_sub(dw::DW_OP_lit0.0)?;
            based_on(Rule::PLT, register, threshold.into())
                .filter(|_| register == X86_64::RSP && offset == 8)
        }
    }
}
