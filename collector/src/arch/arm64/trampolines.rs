//! Code whose address is put in the link register by hand, for a function to return to.

use std::ops::Range;

use collector_common::unwind::Rule;

use super::operation::{LANDING_PAD, LENGTH, NOP, Operation, words};

/// `mov x8, #139; svc #0`: `rt_sigreturn`, in the vDSO and in musl.
const SIGNAL_RETURN: [u32; 2] = [0xd280_1168, 0xd400_0001];
/// glibc's `__startcontext` has a landing pad or a `nop`, `mov x0, x19`, and a `cbnz x0` back to `setcontext`.
const NEXT_CONTEXT: u32 = 0xaa13_03e0;
const BRANCH_BACK_ON_X0: (u32, u32) = (0xff80_001f, 0xb580_0000);

pub(super) fn find(code: &[u8], address: u64) -> Vec<(Range<u64>, Rule)> {
    let unaligned = (address.wrapping_neg() % LENGTH) as usize;
    let code = code.get(unaligned..).unwrap_or_default();
    let words: Vec<_> = words(code, address.wrapping_add(unaligned as u64)).collect();
    let word = |index: usize| words.get(index).map(|(_, word)| *word);
    let at = |(index, &(start, first)): (usize, &(u64, u32))| {
        let second = word(index + 1)?;
        if [first, second] == SIGNAL_RETURN {
            // A sample in the system call has the address after it, unless a function starts there.
            let late = word(index + 2).is_none_or(super::decode::is_padding);
            let end = start.checked_add(2 * LENGTH + u64::from(late))?;
            return Some((start.checked_sub(1)?..end, Rule::of_kind(Rule::SIGNAL)));
        }
        let leaves =
            matches!(Operation::of(word(index + 2)?, 0), Operation::Jump(_) | Operation::Call(_));
        (first == NEXT_CONTEXT && second & BRANCH_BACK_ON_X0.0 == BRANCH_BACK_ON_X0.1 && leaves)
            .then_some(())?;
        let has_pad = matches!(word(index.wrapping_sub(1)), Some(LANDING_PAD | NOP));
        let start = start.checked_sub(LENGTH * u64::from(has_pad))?;
        Some((start.checked_sub(1)?..start, Rule::of_kind(Rule::FIBER_ROOT)))
    };
    words.iter().enumerate().filter_map(at).collect()
}
