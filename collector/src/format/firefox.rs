//! The Firefox Profiler's processed format: a track for each event and thread.

use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use collector_common::counts::TICK_BITS;
use fxprof_processed_profile::{
    CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo, Profile as Processed,
    SamplingInterval, ThreadHandle, Timestamp,
};

use super::threads::{self, Stretch, Thread};
use super::{Options, json};
use crate::HashMap;
use crate::model::{FunctionKind, Profile, Rows, Step, Unit, Weight};
use crate::text::printable;

/// Waits differ in length, and its weights are whole numbers: one stands for this much of them.
const WAIT_STEP_NS: u64 = 1_000_000;

/// The samples that one stretch becomes at most.
const MAX_PIECES: u64 = 256;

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
    let events: Vec<_> = threads::by_event(&threads).map(|it| (it, unit_period(it))).collect();
    let is_time = |(threads, _): &&(&[Thread], f64)| threads[0].event.unit == Unit::Nanoseconds;
    let interval = events.iter().find(is_time).map_or(WAIT_STEP_NS, |(_, unit)| *unit as u64);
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
    for (thread, unit) in events.iter().flat_map(|(all, unit)| all.iter().map(|it| (it, *unit))) {
        let (task, processed) = (thread.task, &mut writer.processed);
        let process = *processes.entry(task.pid).or_insert_with(|| {
            let name = thread.roots.first().map(|root| threads::name(&rows, *root));
            processed.add_process(name.as_deref().unwrap_or("all"), task.pid, zero)
        });
        // A main thread would be shown under its process's name, without the event's.
        let handle = processed.add_thread(process, task.tid.unwrap_or(task.pid), zero, false);
        let is_in_ms = thread.event.unit == Unit::Nanoseconds
            && !thread.event.is_clock()
            && unit == WAIT_STEP_NS as f64;
        let suffix = if is_in_ms { ", in ms" } else { "" };
        let name = format!("{}: {}{suffix}", task.comm, thread.event.name);
        processed.set_thread_name(handle, &printable(name.trim_start_matches(": ")));
        writer.add_samples(handle, thread, unit);
    }
    if events.iter().any(|(threads, _)| threads[0].event.is_clock()) || profile.origin.is_wall {
        return json::write_value(out, &writer.processed);
    }
    // With a unit for CPU time, and none of that, the tracks would be blank.
    let mut value = serde_json::to_value(&writer.processed)?;
    value["meta"].as_object_mut().map(|meta| meta.remove("sampleUnits"));
    json::write_value(out, &value)
}

/// The period that a weight of 1 stands for, so that shares are of periods as in our own views.
fn unit_period(threads: &[Thread]) -> f64 {
    let weights = || threads.iter().flat_map(|it| &it.stretches).map(|it| it.weight);
    let sum = |part: fn(Weight) -> u64| weights().map(|it| part(it) as f64).sum::<f64>();
    let event = threads[0].event;
    let unit = match event.unit == Unit::Nanoseconds && !event.is_clock() {
        true => WAIT_STEP_NS as f64,
        false => sum(|it| it.period) / sum(|it| it.samples),
    };
    let largest = weights().map(|it| it.period).max().unwrap_or(0);
    unit.max(largest as f64 / f64::from(i32::MAX / 2)).max(f64::MIN_POSITIVE)
}

impl Writer<'_> {
    fn add_samples(&mut self, handle: ThreadHandle, thread: &Thread, unit: f64) {
        let is_time = thread.event.unit == Unit::Nanoseconds;
        let (mut carried, mut timeless) = (HashMap::<&[Step], f64>::default(), 0..);
        for Stretch { span, steps, weight } in &thread.stretches {
            // What rounding takes from a stack goes to its next stretch.
            let exact = carried.entry(steps).or_default();
            *exact += weight.period as f64 / unit;
            let count = exact.round().clamp(0.0, i32::MAX.into()) as u64;
            *exact -= count as f64;
            let frames: Vec<_> = steps.iter().map(|step| self.frame(*step)).collect();
            let stack = self.processed.intern_stack_frames(handle, frames.into_iter());
            let is_wait = steps
                .last()
                .is_some_and(|it| self.rows.functions[it.function].kind == FunctionKind::Group);
            let cpu_ns = if is_time && !is_wait { unit } else { 0.0 };
            // Equal samples are counted together, under the time of the first.
            let length =
                (span.end - span.start).max(((count as f64 * cpu_ns) as u64).min(1 << TICK_BITS));
            let pieces = count.min(if span.is_empty() { 1 } else { MAX_PIECES });
            for piece in 0..pieces {
                let time = match span.is_empty() {
                    true => timeless.next().unwrap_or(0) * WAIT_STEP_NS,
                    false => span.start.saturating_add(length / pieces * piece),
                };
                let weight = count * (piece + 1) / pieces - count * piece / pieces;
                let time = Timestamp::from_nanos_since_reference(time);
                let cpu = CpuDelta::from_nanos((weight as f64 * cpu_ns) as u64);
                self.processed.add_sample(handle, time, stack, cpu, weight as i32);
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
