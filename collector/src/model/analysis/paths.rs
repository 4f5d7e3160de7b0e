//! Stacks as lists of functions, and the call tree that they form.
//!
//! The tree is never built: sorted paths that share a prefix lie together, so a node is a slice.

use std::hash::BuildHasher;

use super::tracer::Tracer;
use crate::IndexMap;
use crate::model::{Entry, FunctionId, Functions, Group, Profile, Totals, Verdict, View, Weight};

/// With fewer entries, a second pass over them saves no memory that matters.
const MANY_ENTRIES: usize = 1 << 14;
const PREFIX_COUNTERS: usize = 1 << 18;

/// Which samples become paths, and of what.
#[derive(Clone, Copy, Debug)]
pub struct Selection<'a> {
    pub event: u16,
    pub view: View,
    pub idle: bool,
    pub inlined: bool,
    /// Put before the outermost function.
    pub roots: &'a [Group],
    /// Paths lead from the sampled function out to its callers.
    pub leaf_first: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    pub function: FunctionId,
    pub inferred: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub samples: u64,
    /// See [`Totals::amount`]. The other two are parts of it.
    pub amount: u64,
    pub repaired: u64,
    pub torn: u64,
}

pub type Path = (Box<[Step]>, Tally);

pub struct Paths(Vec<Path>);

/// A node of the call tree: the paths that share their first `depth` functions.
#[derive(Clone, Copy)]
pub struct Branch<'a> {
    paths: &'a [Path],
    pub depth: usize,
    pub total: Tally,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.amount = self.amount.saturating_add(other.amount);
        self.repaired = self.repaired.saturating_add(other.repaired);
        self.torn = self.torn.saturating_add(other.torn);
    }
}

impl Tally {
    pub fn of(entry: &Entry, weight: Weight, totals: &Totals) -> Self {
        let amount = totals.amount(weight);
        let part = |verdict| if entry.verdict == verdict { amount } else { 0 };
        let (repaired, torn) = (part(Verdict::Repaired), part(Verdict::Torn));
        Self { samples: weight.samples, amount, repaired, torn }
    }

    fn sum<'a>(paths: impl Iterator<Item = &'a Path>) -> Self {
        let mut sum = Self::default();
        paths.for_each(|(_, tally)| sum += *tally);
        sum
    }
}

impl Paths {
    pub fn new(profile: &Profile, functions: &mut Functions, selection: Selection) -> Self {
        Self::cut(profile, functions, Tracer::new(profile, selection), <[Step]>::len)
    }

    /// Under each process, in place of the selection's roots.
    pub(crate) fn by_process(
        profile: &Profile,
        functions: &mut Functions,
        selection: Selection,
    ) -> Self {
        let mut tracer = Tracer::new(profile, selection);
        tracer.is_by_process = true;
        Self::cut(profile, functions, tracer, <[Step]>::len)
    }

    /// Gives the same nodes as [`Self::new`] wherever `is_shown` holds for their amount. Other paths
    /// may end early, which for a million distinct stacks saves nearly all of the memory.
    pub(crate) fn shown(
        profile: &Profile,
        functions: &mut Functions,
        selection: Selection,
        is_shown: impl Fn(u64) -> bool,
    ) -> Self {
        if profile.entries.len() < MANY_ENTRIES {
            return Self::new(profile, functions, selection);
        }
        // Nodes share counters by a hash of their path, so a counter is never too low.
        let (mut amounts, hasher) =
            (vec![0_u64; PREFIX_COUNTERS], foldhash::fast::FixedState::default());
        let extend = |hash: &mut u64, step: &Step| {
            *hash = hasher.hash_one((*hash, step.function));
            Some(*hash as usize % PREFIX_COUNTERS)
        };
        Self::visit(profile, functions, Tracer::new(profile, selection), |steps, tally| {
            for counter in steps.iter().scan(0, extend) {
                amounts[counter] = amounts[counter].saturating_add(tally.amount);
            }
        });
        Self::cut(profile, functions, Tracer::new(profile, selection), |steps| {
            let hidden =
                steps.iter().scan(0, extend).position(|counter| !is_shown(amounts[counter]));
            hidden.map_or(steps.len(), |position| position + 1)
        })
    }

    fn cut(
        profile: &Profile,
        functions: &mut Functions,
        tracer: Tracer,
        length: impl Fn(&[Step]) -> usize,
    ) -> Self {
        let mut paths = IndexMap::<Box<[Step]>, Tally>::default();
        Self::visit(profile, functions, tracer, |steps, tally| {
            let steps = &steps[..length(steps)];
            match paths.get_mut(steps) {
                Some(sum) => *sum += tally,
                None => drop(paths.insert(steps.into(), tally)),
            }
        });
        Self::sorted(paths.into_iter().collect())
    }

    fn visit(
        profile: &Profile,
        functions: &mut Functions,
        mut tracer: Tracer,
        mut visit: impl FnMut(&[Step], Tally),
    ) {
        let Selection { event, idle, .. } = tracer.selection;
        let totals = profile.totals(event);
        for (entry, weight) in profile.entries_of(event) {
            if idle || !profile.is_idle(entry) {
                visit(tracer.steps(entry, functions), Tally::of(entry, weight, &totals));
            }
        }
    }

    pub fn sorted(mut paths: Vec<Path>) -> Self {
        let index = |step: &Step| step.function.index();
        paths.sort_unstable_by(|left, right| {
            left.0.iter().map(index).cmp(right.0.iter().map(index))
        });
        Self(paths)
    }

    /// Paths that differ only in what is inferred come one after the other.
    pub fn as_slice(&self) -> &[Path] {
        &self.0
    }

    pub fn root(&self) -> Branch<'_> {
        Branch { paths: &self.0, depth: 0, total: Tally::sum(self.0.iter()) }
    }
}

impl<'a> Branch<'a> {
    /// `None` for the root.
    pub fn function(&self) -> Option<FunctionId> {
        Some(self.paths.first()?.0[self.depth.checked_sub(1)?].function)
    }

    pub(crate) fn paths(&self) -> &'a [Path] {
        self.paths
    }

    /// The paths that end here.
    pub fn own(&self) -> Tally {
        Tally::sum(self.paths.iter().take_while(|(steps, _)| steps.len() == self.depth))
    }

    /// The amount in which this frame is inferred.
    pub fn inferred(&self) -> u64 {
        let is_inferred =
            |(steps, _): &&Path| steps[..self.depth].last().is_some_and(|it| it.inferred);
        Tally::sum(self.paths.iter().filter(is_inferred)).amount
    }

    /// In no meaningful order.
    pub fn children(&self) -> impl Iterator<Item = Branch<'a>> + use<'a> {
        let depth = self.depth;
        let ended = self.paths.partition_point(|(steps, _)| steps.len() == depth);
        self.paths[ended..]
            .chunk_by(move |left, right| left.0[depth].function == right.0[depth].function)
            .map(move |paths| Branch { paths, depth: depth + 1, total: Tally::sum(paths.iter()) })
    }
}
