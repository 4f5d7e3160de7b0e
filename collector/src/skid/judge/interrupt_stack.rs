//! Applies steps 2 and 4 to a sample: its chain is checked, and each break gets restored callers or
//! a gap.

use std::rc::Rc;
use std::sync::Arc;

use super::Judge;
use crate::model::{Address, Sample, StackFrame};
use crate::skid::program::FunctionId;
use crate::skid::stack::{Frame, InterruptStack};
use crate::skid::step2_check_chains::{Break, CheckedChain};
use crate::skid::step4_restore_callers::{RestoredFrames, SkippedCallers, supported_part};
use crate::skid::tuning::UNFILLED_GAP_CHANCE;

/// All that a sample's shown callers depend on: the id of its checked chain and, if callers were
/// skipped, the pid. If they were skipped right under the top frame, also that frame's function.
pub(super) type CallersKey = (u32, Option<(u32, Option<FunctionId>)>);

/// A sample's callers as they are shown.
#[derive(Clone, Default)]
pub(super) struct ShownCallers {
    /// `None` if they are the sample's own callers, unchanged.
    pub callers: Option<Arc<[StackFrame]>>,
    /// There is a gap for which the code offers several callers, none with enough support.
    pub is_ambiguous: bool,
}

impl Judge<'_> {
    pub(super) fn check_chain(&mut self, sample: &Sample) -> Rc<CheckedChain> {
        match &self.present {
            Some((present, checked)) if std::ptr::eq(*present, sample) => Rc::clone(checked),
            _ => self.checker.check(sample, &mut self.program),
        }
    }

    pub(super) fn callers_key(&mut self, sample: &Sample) -> CallersKey {
        let checked = self.check_chain(sample);
        let skip = checked.breaks.iter().find(|known| known.callee_has_no_frame).map(|first| {
            let top = sample.top.filter(|_| first.position == 0);
            (self.recording.task(sample.task).pid, top.map(|top| self.program.place(top).function))
        });
        (checked.id, skip)
    }

    pub(super) fn shown(&mut self, sample: &Sample) -> ShownCallers {
        let checked = self.check_chain(sample);
        if checked.breaks.is_empty() && checked.kept == self.recording.chains.length(sample.callers)
        {
            return ShownCallers::default();
        }
        let key = self.callers_key(sample);
        if let Some(known) = self.shown.get(&key) {
            return known.clone();
        }
        let callers = Some(self.fill_breaks(sample, &checked, None).into());
        let is_ambiguous = self.first_skip(sample, &checked).is_some_and(|(_, gap)| {
            let answers = self.restorer.answers_for(gap, &mut self.program);
            !answers.is_empty() && !supported_part(&answers).is_whole
        });
        let shown = ShownCallers { callers, is_ambiguous };
        self.shown.entry(key).or_insert(shown).clone()
    }

    /// The kept callers, with restored frames or a gap at each break. `first`, if given, is used
    /// for the first break.
    fn fill_breaks(
        &mut self,
        sample: &Sample,
        checked: &CheckedChain,
        mut first: Option<Vec<StackFrame>>,
    ) -> Vec<StackFrame> {
        let chain = &self.recording.chain(sample.callers)[..checked.kept];
        let (mut callers, mut done) = (Vec::with_capacity(chain.len() + 1), 0);
        for &at in &checked.breaks {
            callers.extend(chain[done..at.position].iter().copied().map(StackFrame::Captured));
            done = at.position;
            let known = first.take().or_else(|| {
                let gap = self.gap_at(sample, checked, at)?;
                let restored = self.restorer.restore(gap, &mut self.program);
                self.locate(sample, at, &restored)
            });
            callers.extend(known.unwrap_or_else(|| vec![StackFrame::UnknownCallers]));
        }
        callers.extend(chain[done..].iter().copied().map(StackFrame::Captured));
        callers
    }

    /// The frame above a break, and the entry below it.
    fn sides(&self, sample: &Sample, at: Break) -> impl Iterator<Item = Address> + use<'_> {
        let frames = sample.top.into_iter().chain(self.recording.chains.get(sample.callers));
        frames.skip(at.position).take(2)
    }

    /// The gap to fill at a break. `None` if the code cannot tell what is missing.
    fn gap_at(
        &mut self,
        sample: &Sample,
        checked: &CheckedChain,
        at: Break,
    ) -> Option<SkippedCallers> {
        let sides: Vec<_> = self.sides(sample, at).collect();
        let next = match at.position < checked.kept {
            _ if !at.callee_has_no_frame => return None,
            true => {
                let place = self.program.place(sides[1]);
                Some(
                    self.program
                        .call_at(place)
                        .filter(|_| self.program.has_code(place.function))?,
                )
            }
            false if checked.walked_from == Some(at.position) => None,
            false => return None,
        };
        Some(SkippedCallers::new(self.program.place(sides[0]).function, next))
    }

    /// The break right under the user top frame, if there is one that may be filled.
    fn first_skip(
        &mut self,
        sample: &Sample,
        checked: &CheckedChain,
    ) -> Option<(Break, SkippedCallers)> {
        let at = *checked.breaks.first().filter(|at| Some(at.position) == checked.walked_from)?;
        Some((at, self.gap_at(sample, checked, at)?))
    }

    /// Gives restored frames their addresses in the sample's process.
    fn locate(
        &mut self,
        sample: &Sample,
        at: Break,
        restored: &RestoredFrames,
    ) -> Option<Vec<StackFrame>> {
        let sides: Vec<_> = self.sides(sample, at).collect();
        let near: Vec<_> = sides.iter().map(|at| Frame::captured(*at, &mut self.program)).collect();
        let locate = |place| self.module_mappings.frame(place, &near, sample, &self.program);
        let gap = |is_there: bool| is_there.then_some(Some(StackFrame::UnknownCallers));
        let calls = restored.calls.iter().map(|call| Some(locate(*call)?.shown()));
        gap(!restored.is_whole)
            .into_iter()
            .chain(calls)
            .chain(gap(restored.has_more_missing))
            .collect()
    }

    /// The interrupt's chain as it was captured.
    pub(super) fn captured(&mut self, sample: &Sample) -> Vec<Frame> {
        let addresses = sample.top.into_iter().chain(self.recording.chains.get(sample.callers));
        addresses.map(|address| Frame::captured(address, &mut self.program)).collect()
    }

    fn with_top_frame(&mut self, sample: &Sample, callers: &[StackFrame]) -> Vec<Frame> {
        let frames =
            sample.top.map(StackFrame::Captured).into_iter().chain(callers.iter().copied());
        frames.map(|frame| Frame::of(frame, &mut self.program)).collect()
    }

    /// The interrupt's stack as it would be shown, with its top frame.
    pub(super) fn shown_stack(&mut self, sample: &Sample) -> Vec<Frame> {
        match self.shown(sample).callers {
            Some(callers) => self.with_top_frame(sample, &callers),
            None => self.captured(sample),
        }
    }

    /// Each version of the interrupt's stack, the likeliest first. There is at least one.
    pub(super) fn interrupt_versions(&mut self, sample: &Sample) -> Vec<InterruptStack> {
        let checked = self.check_chain(sample);
        let mut versions = Vec::new();
        if let Some((at, gap)) = self.first_skip(sample, &checked) {
            let answers = self.restorer.answers_for(gap, &mut self.program);
            let rest = 1.0 - answers.iter().map(|answer| answer.chance).sum::<f32>();
            let mut choices: Vec<_> =
                answers.iter().map(|answer| (gap.filled_by(answer), answer.chance)).collect();
            if rest >= UNFILLED_GAP_CHANCE {
                choices.push((gap.unfilled(&mut self.program), rest));
            }
            for (restored, chance) in choices {
                if let Some(first) = self.locate(sample, at, &restored) {
                    let callers = self.fill_breaks(sample, &checked, Some(first));
                    versions.push(InterruptStack {
                        frames: self.with_top_frame(sample, &callers),
                        chance,
                    });
                }
            }
            versions.sort_by(|one, other| other.chance.total_cmp(&one.chance));
        }
        if versions.is_empty() {
            versions.push(InterruptStack { frames: self.shown_stack(sample), chance: 1.0 });
        }
        versions
    }
}
