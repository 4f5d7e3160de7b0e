//! Verdicts and repair: pure functions of a recording and its code. `docs/skid.md` has the method.
//!
//! The *record* is the moment at which the hardware saved the sample IP. The *interrupt* is the
//! later one at which the kernel read the chain. The aim is the stack at the record.
//!
//! Stacks are pictured with the top frame on top: a callee is *above* its caller. Samples *within*
//! a frame or a call are those taken in it or in anything that it called.
//!
//! First the recording is studied. Steps 2 and 4 run on demand, once for each distinct chain:
//!
//! 1. [`step1_measure_skid`] finds which events are precise, and how long their skid is.
//! 2. [`step2_check_chains`] finds where a walk by frame pointers skipped callers or went wrong.
//! 3. [`step3_learn_calls`] learns from the chains where indirect calls lead, and what code is hot.
//! 4. [`step4_restore_callers`] finds the skipped callers in the code.
//! 5. [`step5_count_stacks`] counts the stacks, and notes their stack pointers.
//!
//! Then, for each sample whose IP may not belong to its chain:
//!
//! 6. [`step6_use_hardware`] rebuilds the stack from saved registers or branches, if there are any.
//! 7. [`step7_find_candidates`] otherwise follows the code backwards, to list the possible stacks.
//! 8. [`step8_pick_stack`] picks one, or else the outer frames that nearly all of them share.
//!
//! [`mod@judge`] runs the steps and gives the verdicts; start reading there. [`program`] answers
//! their questions about the machine code, [`stack`] and [`stack_pointer`] have the types that they
//! share, and [`tuning`] has the probabilities and thresholds.

mod judge;
mod program;
mod stack;
mod stack_pointer;
mod step1_measure_skid;
mod step2_check_chains;
mod step3_learn_calls;
mod step4_restore_callers;
mod step5_count_stacks;
mod step6_use_hardware;
mod step7_find_candidates;
mod step8_pick_stack;
#[cfg(test)]
mod tests;
mod tuning;

pub use step1_measure_skid::{mean_skid, precise_events};

use crate::process::Recording;
pub use crate::released::in_skid::*;

/// One judgement for each of `recording.samples`, in the same order.
pub fn judge(recording: &Recording) -> Vec<Judgement> {
    judge::Judge::new(recording).judge_all()
}
