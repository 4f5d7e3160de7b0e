//! The frame at a call in a function that has no rows, never returns and keeps no frame pointer.

use super::frame::{Frame, Saved};
use super::operation::{FRAME_POINTER, LINK, Operation, SP};

/// In instructions.
pub(super) const LONGEST_BODY: usize = 256;
const LONGEST_LEAD_IN: usize = 8;

/// `earlier` has the operations before the call, the nearest first.
pub(super) fn frame(earlier: &[Operation]) -> Option<Frame> {
    let stores_link = |operation: &Operation| {
        matches!(operation, Operation::Transfer(it)
            if !it.is_load && it.base == SP && it.offset_of(LINK).is_some())
    };
    let store = earlier.iter().position(stores_link)?;
    let lead_in =
        earlier[store + 1..].iter().take(LONGEST_LEAD_IN).take_while(|it| it.is_straight());
    let mut frame = Frame::EMPTY;
    for operation in earlier[..=store + lead_in.count()].iter().rev() {
        let added = match *operation {
            Operation::Return(_) | Operation::Add { to: FRAME_POINTER, from: SP, .. } => {
                return None;
            }
            Operation::Add { to: SP, from: SP, amount } => amount,
            Operation::Transfer(it) if it.base == SP => {
                if stores_link(operation) {
                    frame.link = Saved::At(it.offset_of(LINK)?.checked_sub(frame.offset)?);
                }
                it.added_to_base
            }
            _ if operation.writes(SP) => return None,
            _ => 0,
        };
        if operation.writes(FRAME_POINTER) {
            frame.frame_pointer = Saved::Lost;
        }
        // An epilogue: the call may be in the next function.
        frame.offset = frame.offset.checked_sub(added).filter(|_| added <= 0)?;
    }
    Some(frame)
}
