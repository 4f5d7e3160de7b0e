//! speedscope's own format: a profile for each event and thread, after one of all its threads.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::json;

use super::threads::{self, Thread};
use super::{Options, json};
use crate::model::{Profile, Rows, Step, Unit};
use crate::text::printable;
use crate::{IndexMap, IndexSet};

#[derive(Serialize)]
#[serde(rename_all = "camelCase", tag = "type", rename = "sampled")]
struct Sampled {
    name: String,
    unit: &'static str,
    start_value: u64,
    end_value: u64,
    samples: Vec<Vec<usize>>,
    weights: Vec<u64>,
}

pub fn write(profile: &Profile, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    let visible = options.visible(profile);
    let profile = &*visible.for_stacks();
    let rows = Rows::new(profile, options.selection(0));
    let (mut frames, mut separator) = (IndexSet::default(), "");
    out.write_all(br#"{"$schema":"https://www.speedscope.app/file-format-schema.json","#)?;
    out.write_all(br#""exporter":"collector","profiles":["#)?;
    let threads = threads::of(profile, &rows, options);
    for of_event in threads::by_event(&threads) {
        let all = (of_event.len() > 1).then(|| all_threads(of_event, &mut frames));
        for sampled in all.into_iter().chain(of_event.iter().map(|it| one_thread(it, &mut frames)))
        {
            writeln!(out, "{}", std::mem::replace(&mut separator, ","))?;
            json::write_value(out, &sampled)?;
        }
    }
    let describe = |step: &Step| {
        let source = rows.sources.get(&step.function).and_then(|it| it.file.as_deref());
        let mut frame = json!({"name": threads::name(&rows, *step)});
        if let Some(file) = source.or(rows.functions[step.function].module.as_deref()) {
            frame["file"] = printable(file).into();
        }
        frame
    };
    out.write_all(b"],\n\"shared\":")?;
    json::write_value(out, &json!({"frames": Vec::from_iter(frames.iter().map(describe))}))?;
    out.write_all(b",\n\"name\":")?;
    json::write_value(out, &printable(&profile.origin.target))?;
    writeln!(out, "}}")
}

fn all_threads(threads: &[Thread], frames: &mut IndexSet<Step>) -> Sampled {
    let mut sums = IndexMap::<(&[Step], &[Step]), u64>::default();
    for thread in threads {
        for stretch in &thread.stretches {
            let sum = sums.entry((&thread.roots, stretch.steps)).or_default();
            *sum = sum.saturating_add(stretch.weight.period);
        }
    }
    let stacks = sums.into_iter().map(|((roots, steps), sum)| (roots.iter().chain(steps), sum));
    sampled("all threads", &threads[0], stacks, frames)
}

fn one_thread(thread: &Thread, frames: &mut IndexSet<Step>) -> Sampled {
    let stacks = thread.stretches.iter().map(|it| (it.steps.iter(), it.weight.period));
    let label = Some(thread.task.label()).filter(|label| !label.is_empty());
    sampled(label.as_deref().unwrap_or("all threads"), thread, stacks, frames)
}

fn sampled<'a>(
    name: &str,
    Thread { event, .. }: &Thread,
    stacks: impl Iterator<Item = (impl Iterator<Item = &'a Step>, u64)>,
    frames: &mut IndexSet<Step>,
) -> Sampled {
    let (samples, weights): (_, Vec<u64>) = stacks
        .map(|(steps, weight)| (steps.map(|step| frames.insert_full(*step).0).collect(), weight))
        .unzip();
    Sampled {
        name: printable(&format!("{name}: {}", event.name)).into(),
        unit: match event.unit {
            Unit::Count => "none",
            Unit::Nanoseconds => "nanoseconds",
            Unit::Bytes => "bytes",
        },
        start_value: 0,
        end_value: weights.iter().copied().fold(0, u64::saturating_add),
        samples,
        weights,
    }
}
