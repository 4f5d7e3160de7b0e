//! How far the samples on the page can be trusted: their skid, their losses and their stacks.

use serde::Serialize;

use super::data::Header;
use crate::model::{Event, Profile, Totals, UnwindEnd, percent};
use crate::text::{counted, markup, printable, thousands};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Summary {
    event: String,
    samples: String,
    skid: String,
    losses: String,
    stacks: String,
    lost_samples: u64,
    is_precise: bool,
}

impl Summary {
    pub fn of_events(profile: &Profile) -> Vec<Self> {
        let describe = |((_, totals), event): (_, &Event)| Self {
            event: printable(&event.name).into(),
            samples: samples(&totals),
            skid: skid(&totals),
            losses: printable(&losses(event)).into(),
            stacks: stacks(&totals) + &doubts(&totals),
            is_precise: totals.precise || totals.checked() > 0,
            lost_samples: event.lost_samples(),
        };
        profile.all_totals().zip(&profile.events).map(describe).collect()
    }
}

/// For where scripts do not run, as in a ticket's preview.
pub(super) fn html(header: &Header) -> String {
    let mut html = String::from(
        "<p>The viewer needs JavaScript. If this is a preview, download the file and open it.\n\
         <table><tr><th>Event<th>Samples<th>Skid<th>Lost samples<th>User stacks\n",
    );
    for Summary { event, samples, skid, losses, stacks, .. } in &header.summaries {
        html += "<tr>";
        html.extend([event, samples, skid, losses, stacks].map(|it| format!("<td>{}", markup(it))));
    }
    html += "</table>\n";
    html.extend(header.notices.iter().map(|notice| format!("<p>{}\n", markup(notice))));
    html
}

fn samples(Totals { weight, idle, .. }: &Totals) -> String {
    match idle.samples {
        0 => thousands(weight.samples),
        idle => format!("{}, and {} idle", thousands(weight.samples - idle), thousands(idle)),
    }
}

fn skid(totals: &Totals) -> String {
    match totals.outside_top_frame() {
        None if totals.precise => "unknown: no sample could be checked".into(),
        None => "not applicable: the event is not precise".into(),
        Some(_) if totals.is_mostly_unchecked() => {
            format!("unknown: too few samples could be checked ({})", list(totals.verdicts()))
        }
        Some(outside) => format!(
            "{:.1}% of the checked samples outside the top frame ({}){}",
            percent(outside, totals.checked()),
            list(totals.verdicts()),
            after_semicolon(list(totals.skid.iter().map(|(kind, count)| (kind.name(), *count)))),
        ),
    }
}

fn losses(event: &Event) -> String {
    let reasons = list(event.lost.iter().map(|(reason, count)| (&**reason, *count)));
    match event.lost_samples() {
        0 => "none".into(),
        lost if event.left_out_by_filter() > 0 => {
            format!("{} in all, before the filter: {reasons}", counted(lost, "sample"))
        }
        lost => format!("{} in all: {reasons}", counted(lost, "sample")),
    }
}

fn stacks(totals: &Totals) -> String {
    let count = |end| totals.unwind.get(&end).copied().unwrap_or(0);
    let short = totals.unwind.iter().filter(|(end, _)| **end != UnwindEnd::Whole);
    match totals.unwind.values().sum() {
        0 => "none".into(),
        all if all == count(UnwindEnd::Unknown) => "walked by frame pointers".into(),
        all => format!(
            "{:.1}% whole{}",
            percent(count(UnwindEnd::Whole), all),
            after_semicolon(list(short.map(|(end, count)| (end.name(), *count)))),
        ),
    }
}

fn doubts(totals: &Totals) -> String {
    let parts =
        [(totals.unknown_callers, "[unknown callers]"), (totals.inferred, "an inferred frame")];
    let phrase = |(count, what)| {
        format!("; {:.1}% of the samples have {what}", percent(count, totals.weight.samples))
    };
    parts.into_iter().filter(|(count, _)| *count > 0).map(phrase).collect()
}

fn list<'a>(counts: impl IntoIterator<Item = (&'a str, u64)>) -> String {
    let phrase =
        |(name, count): (&str, _)| format!("{} {}", name.replace('_', " "), thousands(count));
    counts.into_iter().filter(|(_, count)| *count > 0).map(phrase).collect::<Vec<_>>().join(", ")
}

fn after_semicolon(text: String) -> String {
    if text.is_empty() { text } else { format!("; {text}") }
}
