//! Says what a comparison is of, and writes its times.

use std::time::Duration;

use crate::model::{Change, Comparison, Measure, NoTime, Timing, Unit};
use crate::text::{counted, duration, thousands};
use crate::view::report::page::{PLAIN, Page, WARNING};

/// Less than this is the unfinished last period of each task, and not worth a line.
const NOTABLE_MISSING: f64 = 0.02;

pub(crate) fn heading(comparison: &Comparison) -> String {
    let event = comparison.events.iter().find(|name| *name != "samples");
    match (&comparison.timing, event) {
        (Ok(timing), Some(event)) => {
            let what = if timing.unit == Unit::Nanoseconds { "Time" } else { "Count" };
            let how = if timing.is_per_second { "per second" } else { "in total" };
            format!("{what} of {event}, {how}")
        }
        (_, Some(event)) => format!("Shares of {event}"),
        (_, None) => "Shares of samples".into(),
    }
}

/// Why this is what is compared, and what became of the whole.
pub(super) fn explain(page: &mut Page, comparison: &Comparison) {
    let timing = match &comparison.timing {
        Ok(timing) => timing,
        Err(NoTime::NotAsked) => {
            let [a, b] = comparison.events.each_ref().map(|name| Measure::of(name));
            if a != b && comparison.events.iter().all(|name| name != "samples") {
                page.paragraph("The events differ, and so may their shares.", WARNING);
            }
            return;
        }
        Err(reason) => {
            let text = format!("Time cannot be compared: {}.", why_shares(comparison, *reason));
            return page.paragraph(&text, WARNING);
        }
    };
    let whole = comparison.whole_time(timing);
    let remark = if whole.is_significant() { "" } else { ", within sampling noise" };
    page.paragraph(&format!("The whole: {}{remark}", movement(timing, whole)), PLAIN);
    match (timing.is_chosen, timing.is_per_second) {
        (true, _) => {}
        (false, false) => page.paragraph("In total, as both commands ran to their end.", PLAIN),
        (false, true) => page.paragraph(
            "Per second, as the two are not both known to hold a command to its end. If each holds \
             the whole of one job, pass --compare total: per second, a job that is always busy \
             never looks slower.",
            PLAIN,
        ),
    }
    if !timing.is_per_second && timing.runs != [1; 2] {
        let [a, b] = timing.runs.map(|runs| counted(runs, "run"));
        page.paragraph(&format!("For each run, as A has {a} and B has {b}."), PLAIN);
    }
    for (label, missing) in ["A", "B"].into_iter().zip(timing.missing) {
        if missing >= NOTABLE_MISSING {
            let text = format!(
                "{label}'s samples miss its true time by {:.0}%. Its figures are scaled for that, and \
                 it counts as noise.",
                100.0 * missing
            );
            page.paragraph(&text, WARNING);
        }
    }
}

/// The cause, and its remedy.
pub(crate) fn why_shares(comparison: &Comparison, reason: NoTime) -> String {
    let [a, b] = &comparison.events;
    match reason {
        NoTime::NotAsked => "shares do not show a slowdown; leave out --compare shares".into(),
        NoTime::NoPeriods(side) => format!(
            "{} does not say what a sample stands for, as no folded file does; give its .pb.gz or \
             perf.data",
            ["A", "B"][side]
        ),
        NoTime::NoDuration(side) => format!(
            "{} does not say how long it is; if each holds the whole of one job, pass --compare total",
            ["A", "B"][side]
        ),
        NoTime::UnlikeEvents => {
            format!("the events differ, {a} against {b}; record both with the same -e")
        }
    }
}

/// `1.20 s`, `450 ms/s`, `12,000`.
pub(crate) fn amount(timing: &Timing, value: f64) -> String {
    let text = match timing.unit {
        _ if value == 0.0 => return "0".into(),
        Unit::Nanoseconds => duration(Duration::from_nanos(value.round() as u64)),
        Unit::Bytes => format!("{} B", thousands(value.round() as u64)),
        Unit::Count if timing.is_per_second && value < 100.0 => format!("{value:.2}"),
        Unit::Count => thousands(value.round() as u64),
    };
    if timing.is_per_second { text + "/s" } else { text }
}

/// `+50.0%`, `new`.
pub(crate) fn growth(change: Change) -> String {
    match (change.before > 0.0, change.after > 0.0) {
        (false, true) => "new".into(),
        (true, false) => "gone".into(),
        (false, false) => "+0.0%".into(),
        (true, true) => format!("{:+.1}%", 100.0 * change.points() / change.before),
    }
}

/// `2.00 s in A, 3.00 s in B, +50.0%`.
pub(super) fn movement(timing: &Timing, change: Change) -> String {
    let [a, b] = [change.before, change.after].map(|it| amount(timing, it));
    format!("{a} in A, {b} in B, {}", growth(change))
}

/// Like [`movement`], for the seconds that two recordings took.
pub(super) fn lengths([before, after]: [f64; 2]) -> String {
    let [a, b] =
        [before, after].map(|it| duration(Duration::from_nanos((it * 1e9).round() as u64)));
    format!("{a} in A, {b} in B, {}", growth(Change { before, after, noise: 0.0 }))
}
