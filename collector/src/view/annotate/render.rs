//! Lays a listing out: its hottest source lines, then its instructions in order.

use super::listing::{Listing, Row};
use super::source::Sources;
use crate::IndexMap;
use crate::files::Missing;
use crate::model::{Event, Line, Totals, Weight};
use crate::text::{counted, thousands};
use crate::view::report::page::{Cell, Column, DIM, PLAIN, Page, WARNING, share};

const HOTTEST_LINES: usize = 15;
/// A function with more instructions than this is shown only around its samples.
const LISTED_WHOLE: usize = 300;
const CONTEXT: usize = 4;

struct Shares<'a> {
    totals: &'a Totals,
    whole: u64,
}

impl Shares<'_> {
    fn cells(&self, weight: Weight) -> [Cell; 2] {
        let samples = if weight.samples == 0 { String::new() } else { thousands(weight.samples) };
        [Cell::heat(self.totals.amount(weight), self.whole), Cell::plain(samples)]
    }
}

pub fn listing(page: &mut Page, listing: &Listing, event: &Event, totals: &Totals) {
    let mut sum = Weight::default();
    listing.rows.iter().for_each(|row| sum += row.weight);
    let shares = Shares { totals, whole: totals.amount(sum) };
    let module = listing.module.as_ref().map_or(String::new(), |module| format!(" in {module}"));
    page.heading(&format!("Annotation of {}{module}", listing.function));
    let (samples, part) =
        (counted(sum.samples, "sample"), share(shares.whole, totals.amount(totals.weight)));
    page.paragraph(
        &format!("{samples}, {part} of {}. Shares are of this function.", event.name),
        PLAIN,
    );
    match totals.precise {
        true => page.paragraph(
            "The event is precise: each sample is on the instruction that caused it.",
            PLAIN,
        ),
        false => page.paragraph(
            "The event is not precise: a sample may be on an instruction after its cause.",
            WARNING,
        ),
    }
    if listing.rows.iter().all(|row| row.text.is_empty()) {
        let cause = match &listing.missing {
            Some(Missing::OtherBuildId) => {
                "the file has been rebuilt, and has another build id. Pass \
                --symfs with the old one, or keep each build with `perf buildid-cache -a FILE`"
                    .into()
            }
            Some(missing) => missing.to_string(),
            None => "pass --symfs, or --vmlinux for the kernel".into(),
        };
        let text = format!(
            "Its code was not found, so only the sampled file offsets are listed: {cause}."
        );
        page.paragraph(&text, WARNING);
    }
    let mut sources = Sources::default();
    source_lines(page, listing, &shares, &mut sources);
    instructions(page, listing, &shares);
}

fn location(line: &Line) -> Option<String> {
    Some(format!("{}:{}", line.file.as_ref()?.rsplit('/').next()?, line.line?))
}

fn source_lines(page: &mut Page, listing: &Listing, shares: &Shares, sources: &mut Sources) {
    let mut lines = IndexMap::<&Line, Weight>::default();
    for row in listing.rows.iter().filter(|row| row.weight.samples > 0 && row.line.line.is_some()) {
        *lines.entry(&row.line).or_default() += row.weight;
    }
    if lines.is_empty() {
        return page
            .paragraph("No source lines are known: build with -g, or install debug symbols.", DIM);
    }
    lines.sort_by_cached_key(|_, weight| std::cmp::Reverse(shares.totals.amount(*weight)));
    let row = |(line, weight): (&&Line, &Weight)| {
        let inlined = if line.function == listing.function { "" } else { &line.function };
        let texts =
            [&location(line).unwrap_or_default(), inlined, sources.text(line).unwrap_or_default()];
        shares.cells(*weight).into_iter().chain(texts.map(Cell::plain)).collect()
    };
    let columns = [
        Column::Number("Share"),
        Column::Number("Samples"),
        Column::Text("Line"),
        Column::Text("Inlined from"),
        Column::Text("Source"),
    ];
    page.line([]);
    page.table(&columns, lines.iter().take(HOTTEST_LINES).map(row).collect());
    page.note_more(lines.len().saturating_sub(HOTTEST_LINES));
    for path in listing.built_before.into_iter().flat_map(|time| sources.written_after(time)) {
        let text =
            format!("{path} has changed since this code was built, so its lines may not be these.");
        page.paragraph(&text, WARNING);
    }
}

fn instructions(page: &mut Page, listing: &Listing, shares: &Shares) {
    let rows = &listing.rows;
    let is_shown = |index: &usize| {
        let around = &rows[index.saturating_sub(CONTEXT)..rows.len().min(index + CONTEXT + 1)];
        rows.len() <= LISTED_WHOLE || around.iter().any(|row| row.weight.samples > 0)
    };
    let indices: Vec<usize> = (0..rows.len()).collect();
    let mut table = Vec::new();
    for run in indices.chunk_by(|one, other| is_shown(one) == is_shown(other)) {
        if !is_shown(&run[0]) {
            let note = format!("… {} without samples", counted(run.len() as u64, "instruction"));
            table.push(["", "", "", "", &note].map(|text| Cell::new(text, DIM)).into());
            continue;
        }
        let mut previous = None;
        for Row { address, text, line, weight } in run.iter().map(|index| &rows[*index]) {
            let is_new = previous.replace(line) != Some(line);
            let place = location(line).filter(|_| is_new).unwrap_or_default();
            let cells =
                [Cell::new(format!("{address:x}"), DIM), Cell::new(place, DIM), Cell::plain(text)];
            table.push(shares.cells(*weight).into_iter().chain(cells).collect());
        }
    }
    let columns = [
        Column::Number("Share"),
        Column::Number("Samples"),
        Column::Number("Address"),
        Column::Text("Line"),
        Column::Text("Instruction"),
    ];
    page.line([]);
    page.table(&columns, table);
}
