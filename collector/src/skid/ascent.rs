//! The ways out of a function: to whom it may return, and to whom they may, in time for the interrupt.

use std::collections::BinaryHeap;

use super::program::{FunctionId, Place, Program, SiteId};
use super::walk::{Caller, Walker};
use crate::HashMap;

const LEAST_WEIGHT: f32 = 1e-5;
const MAX_EXITS: usize = 200;
const MAX_STEPS: usize = 4096;
/// How many functions on the way out are tried as the unseen target of a pointer.
const MAX_ORPHANS: usize = 4;

/// A return to just after a call, or the end of a tail call.
#[derive(Clone, Copy)]
pub struct Step {
    pub site: SiteId,
    /// The step by which the site's callee was reached; `None` if that is the first function.
    below: Option<u32>,
    /// From the first function's exit.
    pub weight: f32,
    /// It passes an edge that only the profile shows.
    pub is_learned: bool,
}

/// A function on the way out, as it ends.
#[derive(Clone, Copy)]
pub struct Exit {
    pub function: FunctionId,
    pub below: Option<u32>,
    pub weight: f32,
    pub is_learned: bool,
}

#[derive(Default)]
pub struct Ascent {
    steps: Vec<Step>,
    /// The steps that come back to a call in each function, the likeliest first.
    returns: HashMap<FunctionId, Vec<u32>>,
    /// The likeliest exits, best first.
    pub first_exits: Vec<Exit>,
}

impl Ascent {
    pub fn from(function: FunctionId, walker: &mut Walker, program: &mut Program) -> Self {
        let mut ascent = Self::default();
        let mut exits = vec![Exit { function, below: None, weight: 1.0, is_learned: false }];
        // Positive floats order as their bits do.
        let mut queue = BinaryHeap::from([(1_f32.to_bits(), 0)]);
        for _ in 0..MAX_EXITS {
            let Some((_, index)) = queue.pop().filter(|_| ascent.steps.len() < MAX_STEPS) else {
                break;
            };
            let exit: Exit = exits[index];
            if ascent.first_exits.len() < MAX_ORPHANS {
                ascent.first_exits.push(exit);
            }
            for &Caller { site, function, is_tail, landing, onward } in
                walker.callers(exit.function, program).iter()
            {
                let (id, is_learned) =
                    (ascent.steps.len() as u32, exit.is_learned || landing.is_learned);
                let step = Step {
                    site,
                    below: exit.below,
                    weight: exit.weight * landing.chance,
                    is_learned,
                };
                ascent.steps.push(step);
                if !is_tail {
                    ascent.returns.entry(function).or_default().push(id);
                }
                let weight = step.weight * onward;
                if weight >= LEAST_WEIGHT {
                    queue.push((weight.to_bits(), exits.len()));
                    exits.push(Exit { function, below: Some(id), weight, is_learned });
                }
            }
        }
        let weight = |id: &u32| ascent.steps[*id as usize].weight;
        ascent
            .returns
            .values_mut()
            .for_each(|ids| ids.sort_by(|one, other| weight(other).total_cmp(&weight(one))));
        ascent
    }

    pub fn returns_to(&self, function: FunctionId) -> impl Iterator<Item = (u32, Step)> {
        let ids = self.returns.get(&function).into_iter().flatten();
        ids.map(|&id| (id, self.steps[id as usize]))
    }

    /// The calls that were on the stack up to a step, innermost first.
    pub fn calls_up_to(&self, step: Option<u32>, program: &Program) -> Vec<Place> {
        let steps = std::iter::successors(step, |&id| self.steps[id as usize].below);
        let sites = steps.map(|id| program.site(self.steps[id as usize].site));
        let mut calls: Vec<_> = sites.filter(|site| !site.is_tail).map(|site| site.place).collect();
        calls.reverse();
        calls
    }
}
