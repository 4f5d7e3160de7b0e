//! A comparison of two profiles as a table, as JSON and as folded stacks.

mod gate;
#[cfg(test)]
mod tests;
mod time;

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};

pub(crate) use self::time::{amount, growth, heading, why_shares};
use super::folded::Folder;
use super::report::page::{COOL, Cell, Column, DIM, HOT, PLAIN, Page, WARNING};
use crate::model::{Change, Comparison, FunctionChange, FunctionId, Step, Timing};
use crate::text::counted;
use crate::{HashMap, IndexMap};

const ROWS: usize = 20;

/// Two profiles, and a comparison for each event that they share.
pub struct Diff {
    /// What to call A and B.
    pub names: [String; 2],
    pub comparisons: Vec<Comparison>,
}

pub(crate) fn unlike_gaps(comparison: &Comparison) -> Option<String> {
    let [a, b] = comparison.gaps;
    comparison.has_unlike_gaps().then(|| format!(
        "{a:.0}% of A's samples and {b:.0}% of B's have [unknown callers], so totals differ for that reason alone."
    ))
}

impl Diff {
    /// With a `limit`, all changes of at least that many points; otherwise the largest. Points of
    /// time are hundredths of A's whole.
    pub fn render(&self, limit: Option<f64>, width: Option<usize>) -> String {
        let mut page = Page::new(width);
        for comparison in &self.comparisons {
            self.introduce(&mut page, comparison);
            list_changes(&mut page, comparison, limit);
        }
        if let Some(elapsed) = self.elapsed() {
            page.heading("Elapsed time");
            page.paragraph(&time::lengths(elapsed), PLAIN);
        }
        gate::render(self, &mut page);
        page.finish()
    }

    fn elapsed(&self) -> Option<[f64; 2]> {
        self.comparisons.iter().find_map(|it| it.timing.as_ref().ok()?.durations())
    }

    fn introduce(&self, page: &mut Page, comparison: &Comparison) {
        page.heading(&time::heading(comparison));
        for (side, label) in ["A", "B"].into_iter().enumerate() {
            page.item(
                label,
                &format!("{}: {}", self.names[side], samples(comparison, side)),
                PLAIN,
            );
        }
        time::explain(page, comparison);
        if let Some(text) = unlike_gaps(comparison) {
            page.paragraph(&text, WARNING);
        }
    }

    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let events: Value = self.comparisons.iter().map(event_json).collect();
        let [a, b] = &self.names;
        let mut all = json!({"version": 1, "a": a, "b": b, "events": events});
        if let Some([a, b]) = self.elapsed() {
            all["elapsed"] = json!({"a": a, "b": b});
        }
        if let Some(outcome) = self.outcome() {
            all["gate"] = gate::name(outcome).into();
        }
        super::json::write_value(out, &all)?;
        writeln!(out)
    }

    /// Each stack with its samples in A and in B, as `flamegraph.pl` takes a difference.
    pub fn write_folded(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut lines = BTreeMap::<String, [u64; 2]>::new();
        for comparison in &self.comparisons {
            let event = (self.comparisons.len() > 1).then_some(&comparison.events[0]);
            let folder = Folder::new(&comparison.functions, event);
            // A stack is one line whichever side inferred a frame, or it would read as a change.
            let mut stacks = IndexMap::<Vec<FunctionId>, (Vec<Step>, [u64; 2])>::default();
            for (side, paths) in comparison.paths.iter().enumerate() {
                for (steps, tally) in paths.as_slice() {
                    let functions = steps.iter().map(|step| step.function).collect();
                    let (marked, sums) =
                        stacks.entry(functions).or_insert_with(|| (steps.to_vec(), [0; 2]));
                    marked
                        .iter_mut()
                        .zip(steps)
                        .for_each(|(all, one)| all.inferred |= one.inferred);
                    let count = if comparison.has_waits { tally.amount } else { tally.samples };
                    sums[side] = sums[side].saturating_add(count);
                }
            }
            for (steps, [a, b]) in stacks.values() {
                let sums = lines.entry(folder.fold(steps)).or_default();
                *sums = [sums[0].saturating_add(*a), sums[1].saturating_add(*b)];
            }
        }
        lines.iter().try_for_each(|(stack, [a, b])| writeln!(out, "{stack} {a} {b}"))
    }
}

/// `1,200 samples of cycles`.
pub(super) fn samples(comparison: &Comparison, side: usize) -> String {
    let samples = counted(comparison.totals[side].samples, "sample");
    match &*comparison.events[side] {
        "samples" => samples,
        event => format!("{samples} of {event}"),
    }
}

fn change_json(change: Change) -> Value {
    json!({"a": change.before, "b": change.after, "change": change.points(),
           "noise": change.noise, "significant": change.is_significant()})
}

fn event_json(comparison: &Comparison) -> Value {
    let timing = comparison.timing.as_ref().ok();
    let times = timing.into_iter().flat_map(|timing| comparison.function_times(timing));
    let times: HashMap<_, _> = times.map(|it| (it.name, it)).collect();
    let function = |it: &FunctionChange| {
        let (own, total) = (change_json(it.own), change_json(it.total));
        let mut value = json!({"function": it.name, "self": own, "total": total});
        if let Some(time) = times.get(it.name) {
            value["self_time"] = change_json(time.own);
            value["total_time"] = change_json(time.total);
        }
        value
    };
    let functions: Value = comparison.function_changes().iter().map(function).collect();
    let [a, b] = [0, 1].map(
        |side| json!({"name": comparison.events[side], "samples": comparison.totals[side].samples}),
    );
    let mut event = json!({"a": a, "b": b, "functions": functions, "compared": "shares"});
    if let Some(timing) = timing {
        event["compared"] = if timing.is_per_second { "per-second" } else { "total" }.into();
        [event["a"]["runs"], event["b"]["runs"]] = timing.runs.map(Value::from);
        event["unit"] = timing.unit.name().into();
        event["time"] = change_json(comparison.whole_time(timing));
    }
    if let Some(gate) = &comparison.gate {
        event["gate"] = gate::json(comparison, gate);
    }
    event
}

fn list_changes(page: &mut Page, comparison: &Comparison, limit: Option<f64>) {
    let timing = comparison.timing.as_ref().ok();
    let (changes, point, nothing) = match timing {
        Some(timing) => (
            comparison.function_times(timing),
            comparison.whole_time(timing).before / 100.0,
            "No function changed beyond sampling noise",
        ),
        None => (comparison.function_changes(), 1.0, "No share changed beyond sampling noise"),
    };
    let (real, within): (Vec<_>, Vec<_>) =
        changes.iter().partition(|it| it.own.is_significant() || it.total.is_significant());
    let (grew, shrank): (Vec<_>, Vec<_>) = real.iter().partition(|it| leading(it).points() > 0.0);
    let limit = limit.map(|points| points * point);
    table(page, "Grew", &grew, limit, timing);
    table(page, "Shrank", &shrank, limit, timing);
    page.heading(if real.is_empty() { nothing } else { "Unchanged" });
    let within = counted(within.len() as u64, "function");
    page.paragraph(
        &format!("{within} within sampling noise, at 99% confidence for all together"),
        PLAIN,
    );
}

/// The function's own share or time if that changed, or else its total.
fn leading(change: &FunctionChange) -> Change {
    if change.own.is_significant() { change.own } else { change.total }
}

fn table(
    page: &mut Page,
    title: &str,
    changes: &[&FunctionChange],
    limit: Option<f64>,
    timing: Option<&Timing>,
) {
    let mut changes = changes.to_vec();
    changes.retain(|it| limit.is_none_or(|limit| leading(it).points().abs() >= limit));
    if changes.is_empty() {
        return;
    }
    let size = |it: &FunctionChange| leading(it).points().abs();
    changes.sort_by(|left, right| {
        right
            .own
            .is_significant()
            .cmp(&left.own.is_significant())
            .then(size(right).total_cmp(&size(left)))
    });
    let cells = |change: Change| {
        let moved = match change.is_significant() {
            true => Cell::new(
                timing.map_or_else(|| format!("{:+.1}", change.points()), |_| growth(change)),
                if change.points() > 0.0 { HOT } else { COOL },
            ),
            false => Cell::new("~", DIM),
        };
        let cell = |it| {
            Cell::plain(timing.map_or_else(|| format!("{it:.1}%"), |timing| amount(timing, it)))
        };
        [cell(change.before), cell(change.after), moved]
    };
    let row = |it: &&FunctionChange| {
        [&cells(it.own)[..], &cells(it.total), &[Cell::plain(it.name)]].concat()
    };
    let shown = if limit.is_some() { changes.len() } else { changes.len().min(ROWS) };
    let numbers =
        ["self A", "self B", "change", "total A", "total B", "change"].map(Column::Number);
    page.heading(title);
    page.table(
        &[&numbers[..], &[Column::Text("function")]].concat(),
        changes[..shown].iter().map(row).collect(),
    );
    page.note_more(changes.len() - shown);
}
