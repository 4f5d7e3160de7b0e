//! A comparison of two profiles, for the viewer.

use super::data::{Baseline, Data, Measure, ShownVerdict, Thread};
use crate::HashMap;
use crate::model::{
    Comparison, Frame, Function, FunctionKind, NoTime, Step, Table, Tally, Unit, WHOLE_ERRORS,
};
use crate::text::printable;
use crate::view::diff::{self, Diff};

/// A comparison keeps no more of the verdicts than these parts.
const VERDICTS: [&str; 3] = ["unflagged", "repaired", "torn"];

impl Data {
    /// Each comparison has two events: A's, and then B's.
    pub fn of_diff(diff: &Diff) -> Self {
        let (mut data, mut functions, mut rows) = (Self::default(), Table::default(), Vec::new());
        for (index, comparison) in diff.comparisons.iter().enumerate() {
            let all = comparison.functions.iter();
            let ids: Vec<_> =
                all.map(|(_, it)| functions.intern(with_kind(it, comparison))).collect();
            for (side, paths) in comparison.paths.iter().enumerate() {
                for (steps, tally) in paths.as_slice() {
                    let step = |step: &Step| Step { function: ids[step.function.index()], ..*step };
                    rows.push((2 * index + side, Vec::from_iter(steps.iter().map(step)), *tally));
                }
            }
            data.header.measures.push(measure(diff, index));
            data.header.notices.extend(notices(comparison));
        }
        let paths = rows.iter().map(|(_, steps, _)| &steps[..]);
        let places = data.set_paths((&functions, &HashMap::default()), paths);
        let header = &mut data.header;
        header.title = printable(&format!("From {} to {}", diff.names[0], diff.names[1])).into();
        header.span = ["0", "0"].map(String::from);
        header.stacks = "repaired";
        header.threads.push(Thread::default());
        header.verdicts = VERDICTS.map(|name| ShownVerdict { name, ..Default::default() }).into();
        let (columns, mut paths) = (&mut header.rows, Vec::new());
        for ((event, _, Tally { samples, amount, repaired, torn }), place) in
            rows.into_iter().zip(places)
        {
            let parts = [amount.saturating_sub(repaired).saturating_sub(torn), repaired, torn];
            for (verdict, part) in parts.into_iter().enumerate().filter(|(_, part)| *part > 0) {
                columns.event.push(event);
                columns.thread.push(0);
                columns.verdict.push(verdict);
                columns.samples.push((samples as f64 * part as f64 / amount as f64).round() as u64);
                columns.amount.push(part);
                paths.push(place);
            }
        }
        columns.paths.push(paths);
        data
    }
}

/// A comparison matches functions by name alone.
fn with_kind(function: &Function, comparison: &Comparison) -> Function {
    let kind = match &*function.name {
        Frame::SKID => FunctionKind::Skid,
        Frame::UNKNOWN_CALLERS => FunctionKind::UnknownCallers,
        _ if comparison.kernel_names.contains(&function.name) => FunctionKind::Kernel,
        _ => function.kind,
    };
    Function { kind, ..function.clone() }
}

fn measure(diff: &Diff, index: usize) -> Measure {
    let comparison = &diff.comparisons[index];
    let timing = comparison.timing.as_ref().ok();
    let name = |side: usize| format!("{}: {}", diff.names[side], diff::samples(comparison, side));
    let baseline = Baseline {
        event: 2 * index,
        names: [0, 1].map(|side| printable(&name(side)).into()),
        basis: timing.map_or("shares", |it| if it.is_per_second { "per-second" } else { "total" }),
        effective: comparison.effective,
        threshold: comparison.threshold,
        whole_threshold: WHOLE_ERRORS,
        scales: timing.map_or([0.0; 2], |it| it.scales),
        steps: timing.map_or([0.0; 2], |it| it.steps),
        whole_steps: timing.map_or([0.0; 2], |it| it.whole_steps),
        missing: timing.map_or([0.0; 2], |it| it.missing),
    };
    Measure {
        name: printable(&comparison.events[1]).into(),
        label: printable(&diff::heading(comparison)).into(),
        events: vec![2 * index + 1],
        unit: timing.map_or(Unit::Count, |it| it.unit).name(),
        has_waits: comparison.has_waits,
        baseline: Some(baseline),
    }
}

fn notices(comparison: &Comparison) -> impl Iterator<Item = String> {
    let reason = comparison.timing.as_ref().err().filter(|it| **it != NoTime::NotAsked);
    let no_time =
        reason.map(|it| format!("Time cannot be compared: {}.", diff::why_shares(comparison, *it)));
    no_time.into_iter().chain(diff::unlike_gaps(comparison)).map(|it| printable(&it).into())
}
