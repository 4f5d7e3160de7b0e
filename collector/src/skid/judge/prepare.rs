//! The passes over the whole recording that come before any verdict: steps 1, 3 and 5.

use std::rc::Rc;

use super::{CallersKey, Judge};
use crate::IndexMap;
use crate::model::Sample;
use crate::skid::stack::{Frame, StackSummary};
use crate::skid::stack_pointer::StackPointer;
use crate::skid::step1_measure_skid::Skid;
use crate::skid::step3_learn_calls::{ChainPart, learn_calls};
use crate::skid::step7_find_candidates::CandidateFinder;
use crate::skid::tuning::UNSEEN_SAMPLES;

/// Of a sample whose skid cannot be checked, only this many callers are learned from. They serve
/// only to restore skipped callers.
const MAX_FRAMES_FOR_RESTORING: usize = 3;

impl Judge<'_> {
    pub(super) fn learn_from_chains(&mut self) {
        let recording = self.recording;
        let mut parts = Vec::new();
        for (sample, weight) in &recording.samples {
            let (interrupted_at, checked) =
                (self.interrupted_at(sample).ok(), self.check_chain(sample));
            self.checked.push(checked.walked_from.map(|_| Rc::clone(&checked)));
            let walked = checked.walked_from.and_then(|start| {
                let top = sample
                    .top
                    .into_iter()
                    .chain(recording.chains.get(sample.callers))
                    .nth(start)?;
                Some((top, start))
            });
            let Some((top, start)) = walked.or(interrupted_at.map(|top| (top, 0))) else {
                continue;
            };
            let length = checked.kept;
            let end = if interrupted_at.is_some() {
                length
            } else {
                length.min(start + MAX_FRAMES_FOR_RESTORING)
            };
            let has_lbr_stack =
                sample.evidence.as_ref().is_some_and(|known| known.call_stack.is_some());
            let part = ChainPart {
                sample,
                samples: weight.samples as f32,
                checked: Rc::clone(&checked),
                callers: (start, end),
                top,
                may_skip: walked.is_some() || has_lbr_stack,
                may_be_adjacent: interrupted_at == Some(top) && self.skid_of(sample).is_short(),
            };
            if let Some(top) = interrupted_at.filter(|_| start > 0) {
                parts.push(ChainPart {
                    checked,
                    callers: (0, start),
                    top,
                    may_skip: false,
                    ..part
                });
            }
            parts.push(part);
        }
        self.module_mappings = learn_calls(&parts, recording, &mut self.program);
        if self.is_precise.contains(&true) {
            self.program.scan_short_callees();
        }
    }

    pub(super) fn estimate_skids(&mut self) {
        for (event, is_precise) in (0..).zip(&self.is_precise) {
            let usual =
                is_precise.then(|| Skid::estimate(self.recording, event, &mut self.program));
            self.finders.push(usual.into_iter().map(CandidateFinder::new).collect());
        }
    }

    /// Step 1, second pass. It must follow step 3, which would discard the flow graphs built here.
    pub(super) fn refine_skids(&mut self) {
        for (event, finders) in (0..).zip(&mut self.finders) {
            let Some(first) = finders.pop() else { continue };
            let usual = first.skid().refine(self.recording, event, &mut self.program);
            finders.push(CandidateFinder::new(usual));
            finders.extend(usual.is_minimal().then(|| CandidateFinder::new(Skid::OUTLIER)));
        }
    }

    pub(super) fn count_stacks(&mut self) {
        let recording = self.recording;
        let has_pointer = |sample| StackPointer::as_recorded(sample).is_known();
        self.needs_heights = recording.samples.keys().any(has_pointer);
        let mut totals = vec![0.0; self.is_precise.len()];
        let mut chains = IndexMap::<CallersKey, (&Sample, f32)>::default();
        for (index, (sample, weight)) in recording.samples.iter().enumerate() {
            let Ok(top) = self.interrupted_at(sample) else { continue };
            let samples = weight.samples as f32;
            totals[usize::from(sample.event)] += samples;
            *self.ip_shares.entry((sample.event, sample.ip)).or_default() += samples;
            chains.entry(self.callers_key(sample)).or_insert((sample, 0.0)).1 += samples;

            let callers = self.summary_of_callers(sample);
            let (pid, function) =
                (recording.task(sample.task).pid, self.program.place(top).function);
            self.stacks.add_top(pid, function, callers, index, samples);
            let ip = Frame::captured(sample.ip, &mut self.program);
            if let Some(sp) = self.sp_corrector.pointer_at_ip(sample, &mut self.program).address
                && ip.function() == function
            {
                let stack = callers.with(&ip, true, &mut self.program);
                self.stacks.add_pointer(sample, stack, sp, samples);
            }
        }
        for (sample, samples) in chains.into_values() {
            let interrupt = self.shown_stack(sample);
            self.stacks.add_callers(&interrupt[1..], samples);
        }
        self.stacks.finish();
        // Good-Turing discounting: an IP that was sampled once is rarer than that one sample
        // suggests.
        let seen = |times: f32| self.ip_shares.values().filter(|n| **n == times).count() as f32;
        let discount = seen(1.0) / (seen(1.0) + 2.0 * seen(2.0) + UNSEEN_SAMPLES);
        for ((event, _), share) in &mut self.ip_shares {
            *share = (*share - discount) / (totals[usize::from(*event)] + UNSEEN_SAMPLES);
        }
    }

    /// The summary of the interrupt's stack without its top frame.
    pub(super) fn summary_of_callers(&mut self, sample: &Sample) -> StackSummary {
        let key = self.callers_key(sample);
        if let Some(known) = self.summaries.get(&key) {
            return *known;
        }
        let interrupt = self.shown_stack(sample);
        let summary = StackSummary::default().with_all(
            &interrupt[1..],
            self.needs_heights,
            &mut self.program,
        );
        *self.summaries.entry(key).or_insert(summary)
    }
}
