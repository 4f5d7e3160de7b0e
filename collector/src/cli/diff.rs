//! `collector diff`: what changed between two profiles.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};

use crate::format::Options;
use crate::model::{
    Basis, Comparison, Gate, Measure, NoTime, Outcome, Profile, View, matching_events,
    one_sided_events,
};
use crate::pipeline::Input;
use crate::source::perf_data::{is_short_for, split_events};
use crate::view;
use crate::view::diff::{Diff, why_shares};
use crate::view::file::OutputFile;
use crate::view::report::parse_percent;
use crate::view::{Format, flame_graph, viewer};

/// The exit status when the gate trips: 1 is any failure, and 2 a bad command line.
const SLOWER: u8 = 3;

#[derive(clap::Args)]
pub struct Args {
    /// The profile before: anything that `report` opens
    a: PathBuf,
    /// The profile after
    b: PathBuf,
    /// Write the comparison to FILE, as .html (a viewer), .svg (a flame graph), .json or .folded
    #[arg(short, long = "output", value_name = "FILE")]
    outputs: Vec<PathBuf>,
    /// What to compare [default: total if both commands ran to their end, or else per-second]
    #[arg(long = "compare", value_enum, value_name = "WHAT")]
    basis: Option<Basis>,
    /// Exit with 3 if B, or a function with 5% of its time, is slower by more than this and beyond
    /// noise; with 1 if the profiles cannot tell
    #[arg(long, value_name = "PERCENT", value_parser = parse_slowdown)]
    fail_above: Option<f64>,
    /// Show all changes of at least this many points; alone, it compares shares [default: the largest]
    #[arg(long, value_name = "POINTS", value_parser = parse_percent)]
    percent_limit: Option<f64>,
    /// Which stack to take for each sample
    #[arg(long = "stacks", value_enum, value_name = "VIEW", default_value_t)]
    view: View,
    /// Compare the runtime's own frames among those of Python, Java and JavaScript too
    #[arg(long)]
    interpreter_frames: bool,
    /// Compare inlined functions too, which helps if the two builds inline differently
    #[arg(long)]
    inline: bool,
    /// Count idle CPUs
    #[arg(long)]
    idle: bool,
    /// Print a long comparison straight to the terminal, not through PAGER or less
    #[arg(long)]
    no_pager: bool,
    #[command(flatten)]
    input: Input,
}

type Writer = fn(&Diff, &mut dyn std::io::Write) -> std::io::Result<()>;

/// As a fraction.
fn parse_slowdown(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse::<f64>().ok();
    let percent = percent.filter(|it| (0.0..=1e6).contains(it));
    percent.map(|it| it / 100.0).ok_or("expected a percentage from 0 up, such as 25%")
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    let prepare = |path: &PathBuf| {
        let writer: Writer = match Format::of(path) {
            Ok(Format::Html) => viewer::write_diff,
            Ok(Format::Svg) => flame_graph::write_diff,
            Ok(Format::Json) => Diff::write_json,
            Ok(Format::Folded) => Diff::write_folded,
            _ => anyhow::bail!(
                "cannot write a comparison to {}: end its name in .html, .svg, .json or .folded",
                path.display()
            ),
        };
        Ok((writer, OutputFile::prepare(path)?))
    };
    let files = args.outputs.iter().map(prepare).collect::<Result<Vec<_>>>()?;
    let names = [&args.a, &args.b].map(|path| path.display().to_string());
    // A folded file's events are known only beside the other profile, so they are chosen later.
    let lists = std::mem::take(&mut args.input.import.events);
    let wanted: Vec<_> = lists.iter().flat_map(|list| split_events(list)).collect();
    let open = |path| super::presentation::open(&args.input, path, args.view);
    let (mut a, mut b) = (open(&args.a)?, open(&args.b)?);
    if wanted.is_empty() {
        a.drop_derived_waits();
        b.drop_derived_waits();
    }
    match (a.is_folded(), b.is_folded()) {
        (true, false) => unfold(&mut a, &mut b),
        (false, true) => unfold(&mut b, &mut a),
        _ => {}
    }
    choose_events(&mut a, &wanted, &names[0])?;
    choose_events(&mut b, &wanted, &names[1])?;
    // Folded stacks do not tell the interpreter's frames from others.
    if !args.interpreter_frames && a.has_script_frames() && b.has_script_frames() {
        [a, b] = [a, b].map(|profile| profile.without_interpreter().into_owned());
    }
    let profiles = [&a, &b];
    let mut comparisons = compare(&args, profiles, &names)?;
    if let Some(limit) = args.fail_above {
        add_gates(&mut comparisons, limit, !wanted.is_empty());
    }
    let diff = Diff { comparisons, names };
    let mut results: Vec<_> =
        files.iter().map(|(write, file)| file.write(|out| write(&diff, out))).collect();
    let text = diff.render(args.percent_limit, view::terminal_width());
    // A pager would hold up the script that waits for the gate.
    let is_direct = args.no_pager || args.fail_above.is_some();
    results.push(if is_direct { view::print(&text) } else { view::page(&text) });
    for (profile, name) in profiles.iter().zip(&diff.names) {
        profile.notices.iter().for_each(|notice| view::notice(&format!("{name}: {notice}")));
    }
    diff.gate_notices().iter().for_each(|notice| view::notice(notice));
    view::last_error(results).map(|()| match diff.outcome() {
        Some(Outcome::Failed) => SLOWER.into(),
        Some(Outcome::Undecided(_)) => ExitCode::FAILURE,
        Some(Outcome::Passed) | None => ExitCode::SUCCESS,
    })
}

/// Folded stacks of wall time have no event of CPU time to compare.
fn unfold(folded: &mut Profile, other: &mut Profile) {
    if let Some(wall) = other.as_wall().filter(|_| folded.names_wait_states()) {
        *other = wall;
    }
    folded.unfold_like(other);
}

/// Samples whose file names no event stand for whichever is wanted.
fn choose_events(profile: &mut Profile, wanted: &[&str], file: &str) -> Result<()> {
    if wanted.is_empty() || profile.events.iter().all(|event| event.is_unnamed()) {
        return Ok(());
    }
    let is_meant = |wanted: &str, name: &str| {
        is_short_for(wanted, name) || Measure::of(wanted) == Measure::of(name)
    };
    let names: Vec<_> = profile.events.iter().map(|event| &*event.name).collect();
    for wanted in wanted {
        let is_there = names.iter().any(|name| is_meant(wanted, name));
        ensure!(is_there, "{file} has no event {wanted}; choose from {}", names.join(", "));
    }
    profile.retain_events(|event| wanted.iter().any(|it| is_meant(it, &event.name)));
    Ok(())
}

/// Idle threads swell off-CPU time, so it gates only alone or when it was chosen.
fn add_gates(comparisons: &mut [Comparison], limit: f64, are_chosen: bool) {
    let gates_all = are_chosen || comparisons.len() == 1;
    let gates = |it: &&mut Comparison| gates_all || !Measure::of(&it.events[0]).is_off_cpu();
    for comparison in comparisons.iter_mut().filter(gates) {
        comparison.gate = Some(Gate::judge(comparison, limit));
    }
}

fn compare(args: &Args, profiles: [&Profile; 2], names: &[String; 2]) -> Result<Vec<Comparison>> {
    for (profile, name) in profiles.iter().zip(names) {
        ensure!(profile.samples() > 0, "{name} has no samples to compare");
    }
    let mut pairs = matching_events(profiles);
    if args.fail_above.is_some() {
        pairs.extend(one_sided_events(profiles, &pairs));
    }
    let [a, b] = profiles
        .map(|it| it.events.iter().map(|event| &*event.name).collect::<Vec<_>>().join(", "));
    ensure!(
        !pairs.is_empty(),
        "the profiles share no event: one has {a}, the other {b}; choose one with -e"
    );
    let options =
        Options { view: args.view, idle: args.idle, no_inline: !args.inline, ..Options::default() };
    let sides =
        |events: [u16; 2]| [0, 1].map(|side| (profiles[side], options.selection(events[side])));
    // Points are of shares, unless another flag asks for time.
    let is_in_points = args.percent_limit.is_some() && args.fail_above.is_none();
    let basis = args.basis.or(is_in_points.then_some(Basis::Shares));
    let comparisons: Vec<_> =
        pairs.into_iter().map(|events| Comparison::by(sides(events), basis)).collect();
    if let Err(reason) = comparisons[0].timing
        && reason != NoTime::NotAsked
        && args.basis.is_some()
        && comparisons.iter().all(|it| it.timing.is_err())
    {
        bail!("cannot compare time: {}", why_shares(&comparisons[0], reason));
    }
    Ok(comparisons)
}
