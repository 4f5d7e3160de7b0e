//! The Firefox Profiler's processed format: a track for each event and thread.

use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use fxprof_processed_profile::{
    CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo, Profile as Processed,
    SamplingInterval, ThreadHandle, Timestamp,
};

use super::threads::{self, Stretch, Thread};
use super::{Options, json};
use crate::HashMap;
use crate::model::{Event, FunctionKind, Profile, Rows, Step, Unit, Weight};
use crate::text::printable;

/// Waits differ in length, and its weights are whole numbers: one stands for this much of them.
const WAIT_STEP_NS: u64 = 1_000_000;

struct Writer<'a> {
    processed: Processed,
    rows: &'a Rows,
    /// Native, kernel, script, gap.
    categories: [CategoryHandle; 4],
}

pub fn write(profile: &Profile, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    let visible = options.visible(profile);
    let profile = &*visible.for_stacks();
    let rows = Rows::new(profile, options.selection(0));
    let threads = threads::of(profile, &rows, options);
    let clock =
        threads.first().filter(|it| it.event.is_clock()).and_then(|it| it.stretches.first());
    let interval = clock.map_or(WAIT_STEP_NS, |it| it.weight.period / it.weight.samples.max(1));
    let mut processed = Processed::new(
        &printable(&profile.origin.target),
        profile.origin.started.unwrap_or(UNIX_EPOCH).into(),
        SamplingInterval::from_nanos(interval.max(1)),
    );
    processed.set_symbolicated(true);
    let categories = [
        ("Native", CategoryColor::Orange),
        ("Kernel", CategoryColor::Green),
        ("Script", CategoryColor::Yellow),
        ("Gap", CategoryColor::Purple),
    ];
    let categories = categories.map(|(name, colour)| processed.add_category(name, colour));
    let mut writer = Writer { processed, rows: &rows, categories };
    let (mut processes, zero) = (HashMap::default(), Timestamp::from_nanos_since_reference(0));
    for thread in &threads {
        let (task, processed) = (thread.task, &mut writer.processed);
        let process = *processes.entry(task.pid).or_insert_with(|| {
            let name = thread.roots.first().map(|root| threads::name(&rows, *root));
            processed.add_process(name.as_deref().unwrap_or("all"), task.pid, zero)
        });
        // A main thread would be shown under its process's name, without the event's.
        let handle = processed.add_thread(process, task.tid.unwrap_or(task.pid), zero, false);
        let unit = if is_timed(thread.event) { ", in ms" } else { "" };
        let name = format!("{}: {}{unit}", task.comm, thread.event.name);
        processed.set_thread_name(handle, &printable(name.trim_start_matches(": ")));
        writer.add_samples(handle, thread);
    }
    json::write_value(out, &writer.processed)
}

fn is_timed(event: &Event) -> bool {
    event.unit == Unit::Nanoseconds && !event.is_clock()
}

impl Writer<'_> {
    fn add_samples(&mut self, handle: ThreadHandle, thread: &Thread) {
        let sum = |part: fn(&Weight) -> u64| -> u128 {
            thread.stretches.iter().map(|it| u128::from(part(&it.weight))).sum()
        };
        // Shares are of periods, as in our own views, and a weight of 1 is the mean sample.
        let (units, period) = match is_timed(thread.event) {
            true => (1, WAIT_STEP_NS.into()),
            false => (sum(|it| it.samples), sum(|it| it.period).max(1)),
        };
        let (mut carried, mut timeless) = (HashMap::<&[Step], f64>::default(), 0..);
        for Stretch { span, buckets, steps, weight } in &thread.stretches {
            // What rounding takes from a stack goes to its next stretch.
            let exact = carried.entry(steps).or_default();
            *exact += weight.period as f64 * units as f64 / period as f64;
            let count = exact.round().clamp(0.0, i32::MAX.into()) as u64;
            *exact -= count as f64;
            let frames: Vec<_> = steps.iter().map(|step| self.frame(*step)).collect();
            let stack = self.processed.intern_stack_frames(handle, frames.into_iter());
            let pieces = count.min((*buckets).max(1));
            for piece in 0..pieces {
                let time = match buckets {
                    0 => timeless.next().unwrap_or(0) * WAIT_STEP_NS,
                    _ => span.start + (span.end - span.start) / pieces * piece,
                };
                let weight = count * (piece + 1) / pieces - count * piece / pieces;
                let time = Timestamp::from_nanos_since_reference(time);
                self.processed.add_sample(handle, time, stack, CpuDelta::ZERO, weight as i32);
            }
        }
    }

    fn frame(&mut self, step: Step) -> FrameInfo {
        let is_script =
            self.rows.sources.get(&step.function).is_some_and(|it| it.language.is_some());
        let category = match self.rows.functions[step.function].kind {
            FunctionKind::Skid | FunctionKind::UnknownCallers => self.categories[3],
            FunctionKind::Group => CategoryHandle::OTHER,
            FunctionKind::Kernel => self.categories[1],
            FunctionKind::User if is_script => self.categories[2],
            FunctionKind::User => self.categories[0],
        };
        let name = self.processed.intern_string(&threads::name(self.rows, step));
        FrameInfo {
            frame: Frame::Label(name),
            category_pair: category.into(),
            flags: FrameFlags::empty(),
        }
    }
}
