//! Mends the call frame information of Clang before 15, which is right only in a function's body: it
//! tells of the frame after the whole prologue, and never that the epilogue has taken it down.

use collector_common::unwind::arm64::{SAVES_FRAME_POINTER, SAVES_LINK, link_slot};
use collector_common::unwind::{Registers, Rule};

use super::frame::{Frame, Saved, WORD};
use super::operation::{FRAME_POINTER, LENGTH, LINK, Operation, SP, operations};
use super::return_path::before;
use crate::arch::Row;

/// No prologue or epilogue is longer.
pub(super) const REACH: u64 = 24 * LENGTH;

/// The rows to put after `row`, whose instructions are `code`. `next` is the rule that follows.
pub(super) fn rows(row: Row, code: &[u8], next: Rule) -> Vec<Row> {
    match (on_frame_pointer(row.rule), on_frame_pointer(next)) {
        (Some(_), _) => epilogues(row, code),
        (_, Some(body)) if Frame::EMPTY.rule(Rule::OFFSET) == Some(row.rule) => {
            prologue(row, code, body).unwrap_or_default()
        }
        _ => Vec::new(),
    }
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

fn is_straight(operation: Operation) -> bool {
    use Operation::{Add, Address, Other, Transfer, Write};
    matches!(operation, Address { .. } | Add { .. } | Transfer(_) | Write(_) | Other)
}

/// `None` unless the code leads back from `body` to no frame at all.
fn prologue(row: Row, code: &[u8], body: Frame) -> Option<Vec<Row>> {
    let (mut frame, mut rows) = (body, Vec::new());
    for (start, operation) in operations(code, row.start).rev().take((REACH / LENGTH) as usize) {
        frame = before(operation, frame).filter(|_| is_straight(operation))?;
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
            !is_straight(it.1)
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
