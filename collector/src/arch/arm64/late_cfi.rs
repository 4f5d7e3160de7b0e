//! Mends call frame information that comes too late. That of Clang before 15 tells of the frame only
//! after the whole prologue, and never that the epilogue has taken it down.

use collector_common::unwind::arm64::{SAVES_FRAME_POINTER, SAVES_LINK, link_slot};
use collector_common::unwind::{Registers, Rule};

use super::frame::{Frame, Saved, WORD};
use super::operation::{
    FRAME_POINTER, LANDING_PAD, LENGTH, LINK, NOP, Operation, SP, operations, words,
};
use super::return_path::before;
use crate::arch::Row;

/// No prologue or epilogue is longer.
pub(super) const REACH: u64 = 24 * LENGTH;

/// The rows to put after `row`, whose instructions are `code`. `next` is the rule that follows.
pub(super) fn rows(row: Row, code: &[u8], next: Rule) -> Vec<Row> {
    // A row that was cut to the range asked for may begin in the middle of an instruction.
    let partial = row.start.wrapping_neg() % LENGTH;
    let row = Row { start: row.start.wrapping_add(partial), ..row };
    let code = code.get(partial as usize..).unwrap_or_default();
    if on_frame_pointer(row.rule).is_some() {
        return epilogues(row, code);
    }
    if Frame::EMPTY.rule(Rule::OFFSET) != Some(row.rule) {
        return Vec::new();
    }
    match on_frame_pointer(next) {
        Some(body) => prologue(row, code, body).unwrap_or_default(),
        None => resolver_entry(row, code, next).into_iter().collect(),
    }
}

/// glibc's lazy resolver tells of what the PLT has pushed only after its landing pad.
fn resolver_entry(row: Row, code: &[u8], next: Rule) -> Option<Row> {
    let pushed = Frame { offset: 2 * WORD, link: Saved::At(-WORD), ..Frame::EMPTY };
    (pushed.rule(Rule::OFFSET) == Some(next)).then_some(())?;
    let (start, word) = words(code, row.start).next_back()?;
    matches!(word, NOP | LANDING_PAD).then_some(Row { start, rule: next })
}

fn on_frame_pointer(rule: Rule) -> Option<Frame> {
    let is_on_record = rule.kind == Rule::OFFSET
        && rule.register == Registers::BP | SAVES_LINK | SAVES_FRAME_POINTER
        && link_slot(rule) < 0;
    let link = i32::from(link_slot(rule)) * WORD;
    is_on_record.then_some(Frame {
        base: FRAME_POINTER,
        offset: rule.offset,
        link: Saved::At(link),
        frame_pointer: Saved::At(link - WORD),
    })
}

/// `None` unless the code leads back from `body` to no frame at all.
fn prologue(row: Row, code: &[u8], body: Frame) -> Option<Vec<Row>> {
    let (mut frame, mut rows) = (body, Vec::new());
    for (start, operation) in operations(code, row.start).rev().take((REACH / LENGTH) as usize) {
        frame = before(operation, frame).filter(|_| operation.is_straight())?;
        rows.insert(0, Row { start, rule: frame.rule(Rule::OFFSET)? });
        if frame == Frame::EMPTY {
            return Some(rows);
        }
    }
    None
}

/// Once the frame record has been loaded, a rule that goes by the frame pointer is the caller's.
fn epilogues(row: Row, code: &[u8]) -> Vec<Row> {
    let loads_record = |operation: &Operation| {
        matches!(operation, Operation::Transfer(it)
            if it.is_load && it.base == SP && it.registers == [Some(FRAME_POINTER), Some(LINK)])
    };
    let (mut all, mut rows) = (operations(code, row.start), Vec::new());
    while all.any(|(_, operation)| loads_record(&operation)) {
        let mut rest = Vec::new();
        let exit = all.by_ref().take((REACH / LENGTH) as usize).find(|it| {
            rest.push(*it);
            !it.1.is_straight()
        });
        let Some((last, Operation::Return(LINK) | Operation::Jump(_) | Operation::JumpRegister(_))) =
            exit
        else {
            continue;
        };
        let (mut frame, first) = (Some(Frame::EMPTY), rows.len());
        for (start, operation) in rest.into_iter().rev() {
            frame = frame.and_then(|frame| before(operation, frame));
            let rule = frame.and_then(|frame| frame.rule(Rule::OFFSET));
            rows.insert(
                first,
                Row { start, rule: rule.unwrap_or(Rule::of_kind(Rule::UNSUPPORTED)) },
            );
        }
        rows.push(Row { start: last.wrapping_add(LENGTH), ..row });
    }
    rows
}
