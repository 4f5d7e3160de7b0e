//! The state of a function's frame at each of its instructions.

use collector_common::unwind::Rule;

use super::{CallSite, Callee, FunctionId, Place, Program};
use crate::arch::{FrameLayout, FrameState, StackEffect};
use crate::skid::tuning::FRAMELESS_SHARE;

/// How many functions are looked at to tell whether a module keeps frame pointers.
const MAX_FUNCTIONS_CHECKED: usize = 128;

/// Follows the stack and frame pointers through instructions, as bytes below the caller's stack.
#[derive(Clone, Copy, Debug)]
pub(super) struct FrameTracker {
    stack: Option<u32>,
    frame: Option<u32>,
    is_set_up: bool,
}

impl FrameTracker {
    pub fn at_entry(layout: FrameLayout) -> Self {
        Self { stack: Some(layout.pushed_by_call), frame: None, is_set_up: false }
    }

    pub fn after(self, effect: StackEffect, layout: FrameLayout) -> Self {
        let grown = |from: Option<u32>, bytes: i32| from?.checked_add_signed(bytes);
        let shrunk = |from: Option<u32>, bytes: i32| grown(from, bytes.checked_neg()?);
        let not_set_up = |stack| Self { stack, frame: None, is_set_up: false };
        match effect {
            StackEffect::None => self,
            StackEffect::Grow(bytes) => Self { stack: grown(self.stack, bytes), ..self },
            StackEffect::SetFrame(bytes) => {
                let frame = shrunk(self.stack, bytes);
                // A realigned stack has an unknown depth, and a copy of the return address.
                Self {
                    frame,
                    is_set_up: frame
                        .zip(layout.frame_pointer_depth)
                        .is_none_or(|(depth, usual)| depth == usual),
                    ..self
                }
            }
            StackEffect::DropFrame(bytes) => not_set_up(grown(self.stack, bytes)),
            StackEffect::FromFrame(bytes) => Self { stack: shrunk(self.frame, bytes), ..self },
            StackEffect::Leave => not_set_up(shrunk(self.frame, layout.pointer_bytes as i32)),
            StackEffect::Unknown => Self { stack: None, ..self },
        }
    }

    /// Merges the state from another path into the same block, and returns whether this one is
    /// unchanged. Two paths differ only if one has allocated on the stack, which makes the size
    /// unknown, or has run past a call that never returns, which `is_doubtful` allows for.
    pub fn meet(&mut self, other: Self, is_doubtful: bool) -> bool {
        let is_unchanged = self.stack.is_none()
            || self.stack == other.stack
            || (is_doubtful && other.stack.is_some());
        if !is_unchanged {
            self.stack = None;
        }
        is_unchanged
    }

    pub fn state(self) -> FrameState {
        FrameState { size: self.stack, is_set_up: Some(self.is_set_up) }
    }
}

impl Program<'_> {
    /// Whether the frame pointer points into this frame. If not, a walk by it skips the caller.
    pub fn is_set_up(&mut self, place: Place) -> Option<bool> {
        let by_rule = self.frame_by_rule(place).filter(|frame| !frame.needs_code());
        by_rule.unwrap_or_else(|| self.frame_by_code(place)).is_set_up
    }

    pub fn frame_size(&mut self, place: Place) -> Option<u32> {
        match self.frame_by_rule(place) {
            Some(FrameState { size: None, is_set_up: Some(_) }) => self.frame_by_code(place).size,
            Some(frame) => frame.size,
            None => None,
        }
    }

    /// `None` where there are no unwind rows.
    pub(super) fn frame_by_rule(&mut self, place: Place) -> Option<FrameState> {
        self.instruction_set()?.frame_state(self.rule_at(place)?, place.offset)
    }

    /// Whether the frame holds only what the call put there.
    pub(super) fn is_empty_frame(&self, frame: FrameState) -> bool {
        self.instruction_set()
            .is_some_and(|isa| frame.size == Some(isa.frame_layout().pushed_by_call))
    }

    /// Whether nearly all the decoded functions of its module set up a frame before they call.
    pub fn module_keeps_frame_pointers(&mut self, function: FunctionId) -> bool {
        let Some(image) = self.function(function).image else { return false };
        if let Some(known) = self.keeps_frame_pointers.get(&image) {
            return *known;
        }
        let in_image = self.functions.iter().filter(|function| function.image == Some(image));
        let calls = in_image.filter_map(|function| {
            function.sites.iter().map(|id| self.site(*id)).find(|site| !site.is_tail)
        });
        let calls = calls.filter(|call| !self.is_runtime_init(call));
        let calls: Vec<_> = calls.take(MAX_FUNCTIONS_CHECKED).collect();
        let not_set_up =
            calls.iter().filter(|call| self.is_set_up(call.place) == Some(false)).count();
        let keeps = not_set_up as f32 <= FRAMELESS_SHARE * calls.len() as f32;
        *self.keeps_frame_pointers.entry(image).or_insert(keeps)
    }

    /// Whether the call is in `_init`, or is `__libc_csu_init`'s to it. The C runtime brings both,
    /// so they say nothing of how the module was compiled, and a small one has few other callers.
    fn is_runtime_init(&self, call: &CallSite) -> bool {
        let is_init = |id: FunctionId| {
            let function = self.function(id);
            let image = function.image.map(|image| self.image(image));
            image.is_some_and(|image| image.is_in_init_section(function.bounds.start))
        };
        is_init(call.place.function) || matches!(call.callee, Callee::Function(id) if is_init(id))
    }

    pub fn is_outermost(&mut self, place: Place) -> bool {
        self.rule_at(place).is_some_and(|rule| rule.kind == Rule::OUTERMOST)
    }

    fn rule_at(&mut self, place: Place) -> Option<Rule> {
        let holds = |part: &FunctionId| self.function(*part).bounds.contains(&place.offset);
        let cold_parts = self.function(place.function).cold_parts.iter().copied();
        let part = std::iter::once(place.function).chain(cold_parts).find(holds)?;
        if self.function(part).rows.is_none() {
            let function = self.function(part);
            let rows = self.image(function.image?).rows(function.bounds.clone());
            self.function_mut(part).rows = Some(rows);
        }
        let rows = self.function(part).rows.as_ref()?;
        Some(rows[rows.partition_point(|row| row.start <= place.offset).checked_sub(1)?].rule)
    }

    fn frame_by_code(&mut self, place: Place) -> FrameState {
        self.flow(place.function).and_then(|flow| flow.frame_at(place.offset)).unwrap_or_default()
    }
}
