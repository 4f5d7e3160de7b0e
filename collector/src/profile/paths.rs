//! Stacks as lists of functions, and the call tree that they form.
//!
//! The tree is never built: sorted paths that share a prefix lie together, so a node is a slice.

use super::{Entry, Function, FunctionId, Functions, NO_PID, Profile, Totals, View};
use crate::sample::Weight;
use crate::skid::Verdict;
use crate::{HashMap, IndexMap};

/// What samples can be grouped by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Group {
    /// The process ID, with its name
    #[value(alias = "pid")]
    Process,
    /// The thread's name
    #[value(alias = "comm")]
    Thread,
    /// The container, with its pod
    Container,
    /// The function that holds the sample
    #[value(alias = "function")]
    Symbol,
    /// The module that holds the sample
    #[value(alias = "dso")]
    Module,
    /// Consistent, repaired, torn or unchecked
    Verdict,
}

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

impl Group {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Process => "process",
            Self::Thread => "thread",
            Self::Container => "container",
            Self::Symbol => "symbol",
            Self::Module => "module",
            Self::Verdict => "verdict",
        }
    }
}

/// Names the groups that entries fall in.
pub struct Grouper<'a> {
    profile: &'a Profile,
    view: View,
    /// A process goes by the name of its busiest threads.
    process_names: HashMap<u32, &'a str>,
    known: HashMap<(&'static str, usize), Option<FunctionId>>,
}

impl Profile {
    pub fn grouper(&self, view: View) -> Grouper<'_> {
        let mut by_task = IndexMap::<_, Weight>::default();
        for (entry, weight) in &self.entries {
            *by_task.entry(entry.task).or_default() += *weight;
        }
        by_task.sort_by_cached_key(|_, weight| weight.samples);
        let tasks = by_task.keys().map(|&id| &self.tables.tasks[id]);
        let process_names = tasks.map(|task| (task.pid, &*task.comm)).collect();
        Grouper { profile: self, view, process_names, known: HashMap::default() }
    }
}

impl Grouper<'_> {
    /// `None` where the profile does not say.
    pub fn label(
        &mut self,
        group: Group,
        entry: &Entry,
        functions: &mut Functions,
    ) -> Option<FunctionId> {
        let leaf = functions.physical(entry.stack(self.view).leaf);
        let key = match group {
            Group::Process | Group::Thread | Group::Container => entry.task.index(),
            Group::Symbol | Group::Module => leaf.index(),
            Group::Verdict => Verdict::NAMES.iter().position(|it| *it == entry.verdict.name())?,
        };
        *self.known.entry((group.name(), key)).or_insert_with(|| {
            let task = self.profile.task(entry);
            let name = match group {
                Group::Process if task.pid == NO_PID => return None,
                Group::Process => format!("{} ({})", self.process_names[&task.pid], task.pid),
                Group::Thread => task.comm.to_string(),
                Group::Container => {
                    let container = task.container.as_deref()?;
                    let name = container.name.clone();
                    let name = name.unwrap_or_else(|| container.id.chars().take(12).collect());
                    container.pod.as_ref().map_or(name.clone(), |pod| format!("{pod}/{name}"))
                }
                Group::Symbol => functions[leaf].name.to_string(),
                Group::Module => functions[leaf].module_name().to_owned(),
                Group::Verdict => entry.verdict.name().to_owned(),
            };
            (!name.is_empty()).then(|| functions.table.intern(Function::group(&name)))
        })
    }
}

impl Paths {
    pub fn new(profile: &Profile, functions: &mut Functions, selection: Selection) -> Self {
        let totals = profile.totals(selection.event);
        let mut grouper = profile.grouper(selection.view);
        let mut paths = IndexMap::<Box<[Step]>, Tally>::default();
        let mut steps = Vec::new();
        for (entry, weight) in profile.entries_of(selection.event) {
            if !selection.idle && profile.is_idle(entry) {
                continue;
            }
            steps.clear();
            let roots = selection.roots.iter();
            let labels = roots.filter_map(|group| grouper.label(*group, entry, functions));
            steps.extend(labels.map(|function| Step { function, inferred: false }));
            let roots = steps.len();
            for frame in profile.tables.frames_of(entry.stack(selection.view)).rev() {
                let inferred = profile.tables.frames[frame].inferred;
                let run = functions.of(frame);
                let shown = if selection.inlined { run } else { &run[..1] };
                steps.extend(shown.iter().map(|&function| Step { function, inferred }));
            }
            if selection.leaf_first {
                steps[roots..].reverse();
            }
            let tally = Tally::of(entry, weight, &totals);
            match paths.get_mut(steps.as_slice()) {
                Some(sum) => *sum += tally,
                None => drop(paths.insert(steps.as_slice().into(), tally)),
            }
        }
        Self::sorted(paths.into_iter().collect())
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
