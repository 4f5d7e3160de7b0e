//! Each thread's stacks in the order of time, as other viewers take them.

use std::cmp::Reverse;
use std::ops::Range;

use super::Options;
use crate::IndexMap;
use crate::model::{Cell, Event, Frame, Profile, Rows, Step, Task, Weight};
use crate::text::printable;

pub(super) struct Thread<'a> {
    pub event: &'a Event,
    pub task: &'a Task,
    /// The process, and the thread's name if that tells more.
    pub roots: Vec<Step>,
    pub stretches: Vec<Stretch<'a>>,
}

pub(super) struct Stretch<'a> {
    /// In nanoseconds from the profile's start; empty if it keeps no times.
    pub span: Range<u64>,
    pub steps: &'a [Step],
    pub weight: Weight,
}

impl Thread<'_> {
    pub fn period(&self) -> u64 {
        self.stretches.iter().fold(0, |sum, it| sum.saturating_add(it.weight.period))
    }
}

/// By event, and the heaviest first.
pub(super) fn of<'a>(profile: &'a Profile, rows: &'a Rows, options: &Options) -> Vec<Thread<'a>> {
    let timeless = (0..).zip(rows.rows.values()).filter(|_| rows.cells.is_empty());
    let timeless = timeless.map(|(item, weight)| (Cell { item, first: 0, buckets: 0 }, *weight));
    let (mut threads, start) = (IndexMap::default(), profile.origin.span().start);
    for (cell, weight) in rows.cells.iter().copied().chain(timeless) {
        let row = rows.rows.keys()[cell.item as usize];
        let thread = threads.entry((row.event, row.thread)).or_insert_with(|| {
            let roots = rows.threads[row.thread].roots.into_iter().flatten();
            Thread {
                event: &profile.events[usize::from(row.event)],
                task: &profile.tables.tasks[rows.threads.keys()[row.thread]],
                roots: roots.map(|function| Step { function, inferred: false }).collect(),
                stretches: Vec::new(),
            }
        });
        let span = cell.span(rows.bucket_width);
        thread.stretches.push(Stretch {
            span: span.start.saturating_sub(start)..span.end.saturating_sub(start),
            steps: &rows.paths[row.paths[options.view as usize]],
            weight,
        });
    }
    threads.values_mut().for_each(|it| it.stretches.sort_by_key(|stretch| stretch.span.start));
    threads.sort_by_cached_key(|(event, _), thread| (*event, Reverse(thread.period())));
    threads.into_values().collect()
}

pub(super) fn by_event<'a, 'b>(
    threads: &'a [Thread<'b>],
) -> impl Iterator<Item = &'a [Thread<'b>]> {
    threads.chunk_by(|left, right| std::ptr::eq(left.event, right.event))
}

/// These formats have only the name to mark an inferred frame in.
pub(super) fn name(rows: &Rows, step: Step) -> String {
    let name = printable(&rows.functions[step.function].name);
    if step.inferred { format!("{name} {}", Frame::INFERRED) } else { name.into() }
}
