//! One profile, for the viewer.

use super::data::{self, Data, Measure, Thread};
use super::summary::Summary;
use crate::IndexSet;
use crate::format::Options;
use crate::model::{Event, FunctionId, NO_PID, Profile, Rows, Unit};
use crate::text::printable;

impl Data {
    pub fn of_profile(profile: &Profile, options: &Options) -> Self {
        let profile = &*options.visible(profile);
        let (rows, mut data) = (Rows::new(profile, options.selection(0)), Self::default());
        let paths = rows.paths.iter().map(|steps| &**steps);
        let places = data.set_paths((&rows.functions.table, &rows.sources), paths);
        let (header, span) = (&mut data.header, profile.origin.span());
        header.title = printable(&crate::view::title(profile)).into();
        header.span = [span.start, span.end].map(|time| time.to_string());
        header.has_date = profile.origin.started.is_some();
        header.notices = profile.notices.iter().map(|it| printable(it).into()).collect();
        header.summaries = Summary::of_events(profile);
        header.stacks = options.view.name();
        header.roots = options.chosen_roots().iter().flatten().map(|it| it.name()).collect();
        header.measures = measures(profile, &rows);
        header.threads = threads(profile, &rows);
        header.timeline = timeline(&rows);

        let views = if rows.rows.keys().all(|it| it.paths == [it.paths[0]; 3]) { 1 } else { 3 };
        let (columns, mut verdicts) = (&mut header.rows, IndexSet::default());
        columns.paths.resize(views, Vec::new());
        for (row, weight) in &rows.rows {
            columns.event.push(row.event.into());
            columns.thread.push(row.thread);
            columns.verdict.push(verdicts.insert_full(row.trust).0);
            columns.samples.push(weight.samples);
            columns.amount.push(weight.period);
            columns.paths.iter_mut().zip(row.paths).for_each(|(all, it)| all.push(places[it]));
        }
        header.verdicts = verdicts.into_iter().map(Into::into).collect();
        data
    }
}

/// The first is shown at first.
fn measures(profile: &Profile, rows: &Rows) -> Vec<Measure> {
    let sampled: IndexSet<usize> = rows.rows.keys().map(|row| row.event.into()).collect();
    let mut measures = Vec::<Measure>::new();
    for (index, event) in profile.events.iter().enumerate() {
        let mut name = printable(&event.name).into_owned();
        // A recording may have two events of one name.
        if measures.iter().any(|known| known.name == name) {
            name += &format!(" ({})", index + 1);
        }
        let label = match event {
            _ if event.is_clock() => format!("CPU time ({name})"),
            _ if event.is_off_cpu() => "Off-CPU time".into(),
            _ => name.clone(),
        };
        let has_waits = event.unit == Unit::Nanoseconds && !event.is_clock();
        let (events, unit) = (vec![index], event.unit.name());
        measures.push(Measure { name, label, events, unit, has_waits, baseline: None });
    }
    measures.sort_by_key(|measure| !sampled.contains(&measure.events[0]));
    let find = |is_it: fn(&Event) -> bool| profile.events.iter().position(is_it);
    if let Some(events) = find(Event::is_clock).zip(find(Event::is_off_cpu)) {
        let wall = Measure {
            name: "wall".into(),
            label: "Wall time".into(),
            events: vec![events.0, events.1],
            unit: Unit::Nanoseconds.name(),
            has_waits: true,
            baseline: None,
        };
        measures.insert(if profile.origin.is_wall { 0 } else { measures.len() }, wall);
    }
    measures
}

fn threads(profile: &Profile, rows: &Rows) -> Vec<Thread> {
    let name = |id: Option<FunctionId>| Some(printable(&rows.functions[id?].name).into_owned());
    let threads = rows.threads.iter().map(|(id, labels)| (&profile.tables.tasks[*id], labels));
    threads
        .map(|(task, labels)| Thread {
            pid: Some(task.pid).filter(|pid| *pid != NO_PID),
            tid: task.tid,
            name: printable(&task.comm).into(),
            process: name(labels.roots[0]),
            is_named: labels.roots[1].is_some(),
            container: name(labels.container),
            container_id: task.container.as_ref().map(|it| printable(&it.id).into()),
        })
        .collect()
}

fn timeline(rows: &Rows) -> Option<data::Timeline> {
    let (first, width) = (rows.cells.iter().map(|(cell, _)| cell.first).min()?, rows.bucket_width);
    let start = first.saturating_mul(width).to_string();
    let mut timeline = data::Timeline { start, width, ..Default::default() };
    for (cell, weight) in &rows.cells {
        timeline.row.push(cell.item);
        timeline.first.push(cell.first - first);
        timeline.buckets.push(cell.buckets);
        timeline.samples.push(weight.samples);
        timeline.amount.push(weight.period);
    }
    Some(timeline)
}
