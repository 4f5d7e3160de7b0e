//! Flame graphs: one SVG with no outside assets, which zooms and searches.

mod document;
mod layout;
mod undrawn;

use std::io::{self, Write};
use std::time::Duration;

use document::{Block, Document, Graph, Key};
use layout::{Node, layout};

use super::Options;
use super::diff::{self, Diff};
use super::report::page::share;
use crate::model::{
    Comparison, Function, FunctionKind, Functions, Paths, Profile, Selection, Table, Totals, Unit,
};
use crate::text::{counted, duration, thousands};

const REPAIRED: &str = "#4fb3ff";
const TORN: &str = "url(#hatch)";
const UNKNOWN_CALLERS: &str = "#b9b2c9";
const GROUP: &str = "#d8d8d8";
const UNCHANGED: &str = "#e4e4e4";

pub fn write(profile: &Profile, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    let visible = options.visible(profile);
    let profile = &*visible.for_stacks();
    let mut functions = Functions::new(&profile.tables);
    let roots = options.chosen_roots();
    let mut graphs = Vec::new();
    for (index, totals) in profile.all_totals().filter(|(_, totals)| totals.weight.samples > 0) {
        let selection = options.selection(index);
        let paths = match &roots {
            Some(roots) => Paths::new(profile, &mut functions, Selection { roots, ..selection }),
            None => Paths::by_process(profile, &mut functions, selection),
        };
        let root = paths.root();
        let nodes = layout(&functions.table, root, None);
        let event = &profile.events[usize::from(index)];
        let is_timed = event.unit == Unit::Nanoseconds && !event.is_clock();
        let blocks = nodes
            .iter()
            .map(|node| profile_block(node, &functions.table, root.total.amount, is_timed));
        graphs.push(Graph {
            caption: caption(profile, options, index, &totals),
            blocks: blocks.collect(),
            undrawn: undrawn::describe(&nodes, &functions.table)?,
        });
    }
    let key = |label, fill: &str| Key { label, fill: fill.into(), class: "" };
    let legend = vec![
        key("user", &colour(FunctionKind::User, false, "")),
        key("inlined", &colour(FunctionKind::User, true, "")),
        key("kernel", &colour(FunctionKind::Kernel, false, "")),
        key("repaired", REPAIRED),
        key("torn", TORN),
        key("unknown callers", UNKNOWN_CALLERS),
        Key { class: "inferred", ..key("inferred", "#fff") },
    ];
    Document { title: super::title(profile), legend, graphs }.write(out)
}

/// Each profile at its own widths, since a stack that one lacks can only be seen in the other.
pub fn write_diff(diff: &Diff, out: &mut dyn Write) -> io::Result<()> {
    let graph = |comparison: &Comparison, side: usize| {
        let [ours, theirs] = [side, 1 - side].map(|side| comparison.paths[side].root());
        let nodes = layout(&comparison.functions, ours, Some(theirs));
        let (label, name) = (["A", "B"][side], &diff.names[side]);
        let colours = match &comparison.timing {
            Ok(timing) if timing.is_per_second => "time per second",
            Ok(_) => "time in total",
            Err(_) => "share",
        };
        let gone = if side == 1 { vanished(comparison) } else { String::new() };
        let samples = diff::samples(comparison, side);
        Ok(Graph {
            undrawn: undrawn::describe(&nodes, &comparison.functions)?,
            caption: format!("Widths from {label}, {name}: {samples}; colours by {colours}{gone}"),
            blocks: nodes.iter().map(|node| diff_block(node, comparison, side)).collect(),
        })
    };
    let graphs = diff.comparisons.iter().flat_map(|it| [graph(it, 1), graph(it, 0)]);
    let graphs = graphs.collect::<io::Result<_>>()?;
    let legend = [
        ("grew", change_colour(20.0)),
        ("shrank", change_colour(-20.0)),
        ("within noise", UNCHANGED.into()),
    ];
    let legend = legend.into_iter().map(|(label, fill)| Key { label, fill, class: "" }).collect();
    Document { title: format!("From {} to {}", diff.names[0], diff.names[1]), legend, graphs }
        .write(out)
}

/// For B's caption, since A's graph may be far down the page.
fn vanished(comparison: &Comparison) -> String {
    const NAMED: usize = 3;
    let mut changes = match &comparison.timing {
        Ok(timing) => comparison.function_times(timing),
        Err(_) => comparison.function_changes(),
    };
    changes.retain(|it| it.total.after == 0.0 && it.total.is_significant());
    changes.sort_by(|left, right| right.total.before.total_cmp(&left.total.before));
    let mut names: Vec<_> = changes.iter().take(NAMED).map(|it| it.name).collect();
    names.extend((changes.len() > NAMED).then_some("others"));
    match names.is_empty() {
        true => String::new(),
        false => format!(". Vanished, in the next graph (press n): {}", names.join(", ")),
    }
}

fn placed(node: &Node, functions: &Table<Function>, whole: u64) -> Block {
    let part = |amount: u64| amount as f64 / whole as f64;
    Block {
        name: node.branch.function().map_or("all".into(), |id| functions[id].name.clone()),
        depth: node.branch.depth,
        start: part(node.offset),
        width: part(node.branch.total.amount),
        class: if node.branch.inferred() > node.branch.total.amount / 2 { "inferred" } else { "" },
        ..Block::default()
    }
}

/// With `is_timed` the samples differ in length, so their time is given and not their number.
fn profile_block(node: &Node, functions: &Table<Function>, whole: u64, is_timed: bool) -> Block {
    let function = node.branch.function().map(|id| &functions[id]);
    let (total, own, inferred) = (node.branch.total, node.branch.own(), node.branch.inferred());
    let size = match is_timed {
        true => duration(Duration::from_nanos(total.amount)),
        false => counted(total.samples, "sample"),
    };
    let mut facts = vec![size, share(total.amount, whole)];
    let parts = [
        ("self", own.amount),
        ("repaired", total.repaired),
        ("torn", total.torn),
        ("inferred", inferred),
    ];
    let parts = parts.into_iter().filter(|(_, amount)| *amount > 0);
    facts.extend(parts.map(|(name, amount)| format!("{name} {}", share(amount, whole))));
    facts.extend(function.filter(|it| it.inlined).map(|_| "inlined".into()));
    facts.extend(
        function.filter(|it| it.module.is_some()).map(|it| format!("in {}", it.module_name())),
    );
    // Flagged samples are painted where they end: on the part of a frame that has nothing over it.
    let overlays = [(own.repaired, REPAIRED), (own.torn, TORN)].into_iter().filter(|it| it.0 > 0);
    Block {
        facts: facts.join(", "),
        fill: function.map_or(GROUP.into(), |it| colour(it.kind, it.inlined, &it.name)),
        overlays: overlays.map(|(part, fill)| (part as f64 / total.amount as f64, fill)).collect(),
        ..placed(node, functions, whole)
    }
}

fn diff_block(node: &Node, comparison: &Comparison, side: usize) -> Block {
    let mut amounts = [node.counterpart.map_or(0, |other| other.total.amount); 2];
    amounts[side] = node.branch.total.amount;
    let (change, points, [before, after], moved) = match &comparison.timing {
        Ok(timing) => {
            let whole = comparison.whole_time(timing);
            let is_root = node.branch.depth == 0;
            let change = if is_root { whole } else { comparison.time_change(timing, amounts) };
            let times = [change.before, change.after].map(|it| diff::amount(timing, it));
            (change, 100.0 * change.points() / whole.before, times, diff::growth(change))
        }
        Err(_) => {
            let change = comparison.change(amounts);
            let shares = [change.before, change.after].map(|it| format!("{it:.1}%"));
            (change, change.points(), shares, format!("{:+.1} points", change.points()))
        }
    };
    let (fill, remark) = match change.is_significant() {
        true => (change_colour(points), moved),
        false => (UNCHANGED.into(), "within noise".into()),
    };
    let whole = comparison.totals[side].amount;
    let mut facts = format!("{before} in A, {after} in B, {remark}");
    if let inferred @ 1.. = node.branch.inferred() {
        facts += &format!(", inferred {}", share(inferred, whole));
    }
    Block { facts, fill, ..placed(node, &comparison.functions, whole) }
}

fn caption(profile: &Profile, options: &Options, index: u16, totals: &Totals) -> String {
    let (event, samples) = (&profile.events[usize::from(index)], totals.weight.samples);
    let mut parts = vec![format!("{}: {}", event.name, counted(samples, "sample"))];
    if totals.idle.samples > 0 && !options.idle {
        let idle = share(totals.amount(totals.idle), totals.amount(totals.weight));
        parts.push(format!("{idle} idle and not drawn"));
    }
    let lost = event.lost_samples();
    parts.extend((lost > 0).then(|| format!("{} lost", thousands(lost))));
    parts.push(match totals.outside_top_frame() {
        None if totals.precise => "skid unknown".into(),
        None => "skid not applicable".into(),
        Some(_) if totals.is_mostly_unchecked() => {
            let (checked, view) = (share(totals.checked(), samples), options.view.name());
            format!("skid unknown as only {checked} could be checked, {view} stacks shown")
        }
        Some(_) => {
            let (repaired, torn) = (share(totals.repaired, samples), share(totals.torn, samples));
            format!("{repaired} repaired, {torn} torn, {} stacks shown", options.view.name())
        }
    });
    parts.join(", ")
}

/// Neighbours get different shades, and a function keeps its shade from graph to graph.
fn colour(kind: FunctionKind, inlined: bool, name: &str) -> String {
    let hash =
        name.bytes().fold(20_u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
    let (shade, light) = (hash % 32, 64 + hash / 32 % 8 + if inlined { 16 } else { 0 });
    match kind {
        FunctionKind::User => format!("hsl({},92%,{light}%)", 14 + shade),
        FunctionKind::Kernel => format!("hsl({},46%,{light}%)", 78 + shade),
        FunctionKind::Skid => TORN.into(),
        FunctionKind::UnknownCallers => UNKNOWN_CALLERS.into(),
        FunctionKind::Group => GROUP.into(),
    }
}

/// Red for growth and blue for shrinkage, deeper up to 20 points.
fn change_colour(points: f64) -> String {
    let light = 86.0 - 24.0 * (points.abs() / 20.0).min(1.0).sqrt();
    format!("hsl({},90%,{light:.0}%)", if points > 0.0 { 4 } else { 212 })
}
