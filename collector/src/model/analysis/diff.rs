//! Which shares and times differ between two profiles, and by more than chance would make them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::unfold::folded_name;
use crate::model::{
    ANONYMOUS, Basis, Function, FunctionKind, Functions, Gate, Id, NoTime, Path, Paths, Profile,
    Selection, Step, Table, Tally, Timing, UnwindEnd, percent,
};
use crate::{HashMap, HashSet};

/// The chance that any of the shares compared is called changed when none has.
const FALSE_ALARMS: f64 = 0.01;
/// The standard errors that chance exceeds once in 200 times, either way. The whole is one test.
pub(crate) const WHOLE_ERRORS: f64 = 2.81;
/// Shares of broken stacks that differ by this many points move total shares by as much.
const UNLIKE_STACKS: f64 = 5.0;
/// What compilers add to the name of a part or a copy of a function, before any number.
const CLONE_SUFFIXES: [&str; 9] = [
    ".cold",
    ".constprop",
    ".isra",
    ".part",
    ".llvm",
    ".lto_priv",
    ".localalias",
    ".__uniq",
    ".specialized",
];

/// One event in two profiles. Arrays hold A, then B.
pub struct Comparison {
    pub events: [String; 2],
    /// By name alone, since modules and addresses change from build to build.
    pub functions: Table<Function>,
    pub paths: [Paths; 2],
    pub totals: [Tally; 2],
    /// The percentage of samples with `[unknown callers]`.
    pub(crate) gaps: [f64; 2],
    /// Waits differ in length, so their number says little.
    pub(crate) has_waits: bool,
    pub(crate) timing: Result<Timing, NoTime>,
    pub(crate) gate: Option<Gate>,
    /// The names that are the kernel's in either profile.
    pub(crate) kernel_names: HashSet<Arc<str>>,
    /// The percentage of samples whose stack has no callers, or is known to be cut short.
    short_stacks: [f64; 2],
    /// The number of equal samples that would be as noisy as these, whose periods may differ.
    pub(crate) effective: [f64; 2],
    /// How many standard errors a change must exceed.
    pub(crate) threshold: f64,
}

/// A share in both profiles, in percent, or a time.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub before: f64,
    pub after: f64,
    /// The most that sampling alone would be expected to move it.
    pub noise: f64,
}

pub struct FunctionChange<'a> {
    pub name: &'a str,
    pub own: Change,
    pub total: Change,
}

/// A function, with its own and its total amount in A and in B.
pub(super) type Amounts<'a> = (&'a Function, [u64; 2], [u64; 2]);

impl Change {
    pub fn points(&self) -> f64 {
        self.after - self.before
    }

    pub fn is_significant(&self) -> bool {
        self.points().abs() > self.noise
    }
}

impl Comparison {
    /// Compares shares.
    pub fn new(sides: [(&Profile, Selection); 2]) -> Self {
        Self::by(sides, Some(Basis::Shares))
    }

    /// With no `basis`, it compares the time that fits the profiles, or else shares.
    pub(crate) fn by(sides: [(&Profile, Selection); 2], basis: Option<Basis>) -> Self {
        let mut functions = Table::default();
        let rebuilt = rebuilt_modules(sides.map(|(profile, _)| profile));
        let is_folded = sides.map(|(profile, _)| profile.is_folded());
        // A folded file has lost some characters of its names, so the other side spells them.
        let (mut spellings, first) = (HashMap::default(), usize::from(is_folded == [true, false]));
        let mut paths = [first, 1 - first].map(|side| {
            let style = match is_folded[side] == is_folded[1 - side] {
                true => Style::default(),
                false => Style::beside_folded(sides[side], sides[1 - side], is_folded[side]),
            };
            by_name(sides[side], style, &rebuilt, (&mut functions, &mut spellings))
        });
        paths.rotate_left(first);
        let totals = paths.each_ref().map(|paths| paths.root().total);
        let effective = sides.map(|(profile, selection)| effective_samples(profile, selection));
        let steps = [0, 1].map(|side| totals[side].amount as f64 / effective[side].max(1.0));
        // A wait that got no stack says nothing of any function's share.
        let effective = [0, 1].map(|side| {
            let (profile, Selection { event, .. }) = sides[side];
            let with_stack =
                profile.events[usize::from(event)].waits_with_stack(totals[side].samples);
            with_stack.map_or(effective[side], |count| count.min(effective[side]))
        });
        // Each function has two shares, and each is one more chance of a false alarm.
        let comparisons = 2.0 * functions.count().max(1) as f64;
        Self {
            events: sides.map(|(profile, it)| profile.events[usize::from(it.event)].name.clone()),
            gaps: sides.map(|(profile, selection)| {
                let totals = profile.totals(selection.event);
                percent(totals.unknown_callers, totals.weight.samples)
            }),
            timing: Timing::new(sides.map(|(profile, it)| (profile, it.event)), steps, basis),
            gate: None,
            has_waits: sides
                .iter()
                .any(|(profile, it)| profile.entries_of(it.event).any(|it| it.0.wait.is_some())),
            kernel_names: sides.iter().flat_map(|(profile, _)| kernel_names(profile)).collect(),
            short_stacks: sides.map(|(profile, selection)| short_stacks(profile, selection)),
            threshold: (2.0 * (comparisons / FALSE_ALARMS).ln()).sqrt(),
            totals,
            effective,
            functions,
            paths,
        }
    }

    pub(crate) fn has_unlike_gaps(&self) -> bool {
        (self.gaps[0] - self.gaps[1]).abs() >= UNLIKE_STACKS
    }

    /// Callers then have more of one profile's samples for that reason alone.
    pub(crate) fn has_unlike_stacks(&self) -> bool {
        let [a, b] = self.short_stacks;
        self.has_unlike_gaps() || (a - b).abs() >= UNLIKE_STACKS
    }

    pub(crate) fn whole_time(&self, timing: &Timing) -> Change {
        timing.whole_change(self.totals.map(|it| it.amount), WHOLE_ERRORS)
    }

    /// Like [`Self::change`], in time.
    pub(crate) fn time_change(&self, timing: &Timing, amounts: [u64; 2]) -> Change {
        timing.change(amounts, self.threshold)
    }

    /// A two-proportion test of an amount in A and one in B.
    pub fn change(&self, amounts: [u64; 2]) -> Change {
        let [before, after] = [0, 1].map(|side| percent(amounts[side], self.totals[side].amount));
        let [a, b] = self.effective.map(|samples| samples.max(1.0));
        let pooled = (before * a + after * b) / (a + b);
        // With few samples on one side, its own share says more about its spread than the pool.
        let spread = |share: f64| (share * (100.0 - share)).max(pooled * (100.0 - pooled)).max(0.0);
        let error = (spread(before) / a + spread(after) / b).sqrt();
        let half_samples = 50.0 / a + 50.0 / b;
        Change { before, after, noise: self.threshold * error + half_samples }
    }

    /// Every function in either profile, the largest change of its own share first.
    pub fn function_changes(&self) -> Vec<FunctionChange<'_>> {
        self.changes(|amounts| self.change(amounts))
    }

    /// Like [`Self::function_changes`], in time.
    pub(crate) fn function_times(&self, timing: &Timing) -> Vec<FunctionChange<'_>> {
        self.changes(|amounts| self.time_change(timing, amounts))
    }

    pub(super) fn function_amounts(&self) -> Vec<Amounts<'_>> {
        let [a, b] = self.paths.each_ref().map(|paths| self.amounts(paths));
        let all = self.functions.iter().zip(a.into_iter().zip(b));
        all.map(|((_, function), (a, b))| (function, [a.0, b.0], [a.1, b.1]))
            .filter(|(function, _, total)| function.kind != FunctionKind::Group && *total != [0; 2])
            .collect()
    }

    fn changes(&self, change: impl Fn([u64; 2]) -> Change) -> Vec<FunctionChange<'_>> {
        let mut changes: Vec<_> = (self.function_amounts().into_iter())
            .map(|(function, own, total)| FunctionChange {
                name: &function.name,
                own: change(own),
                total: change(total),
            })
            .collect();
        let size = |change: &FunctionChange| [change.own, change.total].map(|it| it.points().abs());
        changes.sort_by(|left, right| {
            size(right)
                .partial_cmp(&size(left))
                .unwrap_or(std::cmp::Ordering::Equal)
                .then(left.name.cmp(right.name))
        });
        changes
    }

    /// Each function's own and total amount.
    pub(super) fn amounts(&self, paths: &Paths) -> Vec<(u64, u64)> {
        let mut amounts = vec![(0_u64, 0_u64); self.functions.count()];
        let mut counted_in = vec![usize::MAX; amounts.len()];
        for (number, (steps, tally)) in paths.as_slice().iter().enumerate() {
            for (depth, index) in steps.iter().rev().map(|step| step.function.index()).enumerate() {
                let (own, total) = &mut amounts[index];
                if depth == 0 {
                    *own = own.saturating_add(tally.amount);
                }
                if std::mem::replace(&mut counted_in[index], number) != number {
                    *total = total.saturating_add(tally.amount);
                }
            }
        }
        amounts
    }
}

/// How to make one side like the other, where only one is a folded file.
#[derive(Clone, Copy, Default)]
struct Style {
    folds_names: bool,
    adds_inlined: bool,
    counts_samples: bool,
}

impl Style {
    fn beside_folded(
        (profile, selection): (&Profile, Selection),
        (other, theirs): (&Profile, Selection),
        is_folded: bool,
    ) -> Self {
        // Some tools fold samples and some fold periods. The size of the sum tells which.
        let ours = profile.totals(selection.event).weight;
        let sum = other.totals(theirs.event).weight.samples as f64;
        Self {
            folds_names: true,
            adds_inlined: !is_folded && profile.is_folded_with_inlined(selection, other),
            counts_samples: !is_folded && sum * sum < ours.samples as f64 * ours.period as f64,
        }
    }
}

/// The file names of modules that both profiles have, in different builds.
fn rebuilt_modules(profiles: [&Profile; 2]) -> BTreeSet<&str> {
    let [a, b] = profiles.map(|profile| {
        let mut builds = BTreeMap::<_, BTreeSet<_>>::new();
        for (_, mapping) in profile.tables.mappings.iter() {
            builds.entry(mapping.file_name()).or_default().insert(&mapping.build_id);
        }
        builds
    });
    let rebuilt =
        a.iter().filter(|(name, ours)| b.get(*name).is_some_and(|it| it.is_disjoint(ours)));
    rebuilt.map(|(name, _)| *name).collect()
}

fn by_name(
    (profile, selection): (&Profile, Selection),
    style: Style,
    rebuilt: &BTreeSet<&str>,
    (names, spellings): (&mut Table<Function>, &mut HashMap<String, Arc<str>>),
) -> Paths {
    let mut functions = Functions::new(&profile.tables);
    let inlined = selection.inlined || style.adds_inlined;
    let paths = Paths::new(profile, &mut functions, Selection { inlined, ..selection });
    let mut known = HashMap::<Id<Function>, Id<Function>>::default();
    let mut rename = |step: &Step| {
        let function = *known.entry(step.function).or_insert_with(|| {
            let Function { name, kind, .. } = &functions[step.function];
            // Offsets mean nothing across builds, so such a module's unnamed functions are one.
            let name = match name.rsplit_once("+0x") {
                Some((module, _)) if rebuilt.contains(module) => format!("{module}+?").into(),
                _ if style.folds_names => {
                    let name = stable_name(name);
                    Arc::clone(spellings.entry(folded_name(name)).or_insert_with(|| name.into()))
                }
                _ => Arc::from(stable_name(name)),
            };
            let kind = if *kind == FunctionKind::Group { *kind } else { FunctionKind::User };
            names.intern(Function { name, module: None, kind, inlined: false })
        });
        Step { function, ..*step }
    };
    let renamed = |(steps, tally): &Path| {
        let amount = if style.counts_samples { tally.samples } else { tally.amount };
        (steps.iter().map(&mut rename).collect(), Tally { amount, ..*tally })
    };
    Paths::sorted(paths.as_slice().iter().map(renamed).collect())
}

/// A name without what changes from one build of the same source to the next.
fn stable_name(name: &str) -> &str {
    // The line of a JavaScript function without a name moves with any edit above it.
    if name.strip_prefix(ANONYMOUS).is_some_and(|rest| rest.starts_with(':')) {
        return ANONYMOUS;
    }
    let name = name.split_once(" [clone .").map_or(name, |(name, _)| name);
    let starts_suffix = |rest: &str, suffix: &str| {
        rest.strip_prefix(suffix).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    let mut dots = name.match_indices('.').map(|(index, _)| index).filter(|index| *index > 0);
    let clone =
        dots.find(|index| CLONE_SUFFIXES.iter().any(|it| starts_suffix(&name[*index..], it)));
    let name = &name[..clone.unwrap_or(name.len())];
    let is_hash = |hash: &str| hash.len() == 16 && hash.bytes().all(|it| it.is_ascii_hexdigit());
    name.rsplit_once("::h").filter(|(_, hash)| is_hash(hash)).map_or(name, |(name, _)| name)
}

fn kernel_names(profile: &Profile) -> HashSet<Arc<str>> {
    let functions = Functions::new(&profile.tables).table;
    let in_kernel = functions.iter().filter(|(_, it)| it.kind == FunctionKind::Kernel);
    in_kernel.map(|(_, it)| stable_name(&it.name).into()).collect()
}

fn short_stacks(profile: &Profile, selection: Selection) -> f64 {
    let (mut short, mut all) = (0_u64, 0_u64);
    for (entry, weight) in profile.entries_of(selection.event) {
        let is_cut = !matches!(entry.unwind, None | Some(UnwindEnd::Whole | UnwindEnd::Unknown));
        if is_cut || profile.tables.chains[entry.stack(selection.view).callers].is_empty() {
            short = short.saturating_add(weight.samples);
        }
        all = all.saturating_add(weight.samples);
    }
    percent(short, all)
}

/// Kish's effective sample size.
fn effective_samples(profile: &Profile, selection: Selection) -> f64 {
    let totals = profile.totals(selection.event);
    let (mut sum, mut squares) = (0.0, 0.0);
    for (entry, weight) in profile.entries_of(selection.event) {
        if selection.idle || !profile.is_idle(entry) {
            let amount = totals.amount(weight) as f64;
            sum += amount;
            squares += amount * amount / weight.samples.max(1) as f64;
        }
    }
    if squares > 0.0 { sum * sum / squares } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_only_what_the_build_added() {
        let cases = [
            ("parse.constprop.0.isra.0", "parse"),
            ("parse.cold", "parse"),
            ("(anonymous):12", "(anonymous)"),
            ("app::parse(int) [clone .part.0]", "app::parse(int)"),
            ("app::parse::h0123456789abcdef.llvm.42", "app::parse"),
            ("sort.partition_func", "sort.partition_func"),
            ("main.run.func1", "main.run.func1"),
            ("app::handle", "app::handle"),
        ];
        for (name, stable) in cases {
            assert_eq!(stable_name(name), stable);
        }
    }
}
