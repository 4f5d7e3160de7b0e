//! Verdicts and repair: pure functions of a recording and its code.

mod verdict;

pub use verdict::{Judgement, RepairEvidence, SkidKind, StackFrame, Unchecked, Verdict};

use crate::sample::Recording;

/// One judgement for each of `recording.samples`, in the same order.
pub fn judge(recording: &Recording) -> Vec<Judgement> {
    let unchecked = Judgement {
        verdict: Verdict::Unchecked(Unchecked::NotPrecise),
        skid: None,
        evidence: None,
        callers: None,
    };
    vec![unchecked; recording.samples.len()] // SKELETON
}
