//! Turns the samples of two profiles into time that can be compared, with its noise.
//!
//! "Time" is the sum of an event's periods: nanoseconds for a clock, and otherwise cycles, faults
//! or bytes.

use crate::model::{Change, Event, Measure, Profile, Sampling, Totals, Unit};

/// Waits are measured, not sampled, so one long wait is no noisier than many short ones. They get
/// the noise of a clock at our default rate, which is also the order of the scheduler's delays.
const WAIT_STEP_NS: f64 = 1e6;

/// What is compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Basis {
    Total,
    PerSecond,
    Shares,
}

/// Why only shares are compared. An index is 0 for A and 1 for B.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NoTime {
    NotAsked,
    NoPeriods(usize),
    NoDuration(usize),
    UnlikeEvents,
}

/// Arrays hold A, then B.
#[derive(Clone, Debug)]
pub(crate) struct Timing {
    pub is_per_second: bool,
    /// The user chose between the total and the rate.
    pub is_chosen: bool,
    pub ran_to_end: [bool; 2],
    /// Both were recorded with `--wall`.
    pub is_wall: bool,
    pub is_filtered: bool,
    /// The event is a clock, or cycles.
    pub measures_time: bool,
    /// A total is the mean of this many merged runs.
    pub runs: [u64; 2],
    /// The length of each recording.
    pub seconds: [f64; 2],
    pub unit: Unit,
    /// The part of each profile's time that is an estimate, because its samples are missing.
    pub missing: [f64; 2],
    /// The time for each unit of amount.
    pub scales: [f64; 2],
    /// The time that one sample stands for.
    pub steps: [f64; 2],
    /// The same for the whole, which is exact even where only some waits got a stack.
    pub whole_steps: [f64; 2],
}

impl Timing {
    /// `steps` are the amounts of a typical sample, or 0 where there is none.
    pub fn new(
        sides: [(&Profile, u16); 2],
        steps: [f64; 2],
        asked: Option<Basis>,
    ) -> Result<Self, NoTime> {
        if asked == Some(Basis::Shares) {
            return Err(NoTime::NotAsked);
        }
        let events = sides.map(|(profile, event)| &profile.events[usize::from(event)]);
        let totals = sides.map(|(profile, event)| profile.totals(event));
        let origins = sides.map(|(profile, _)| &profile.origin);
        if let Some(side) = (0..2).find(|&side| !events[side].has_periods(&totals[side])) {
            return Err(NoTime::NoPeriods(side));
        }
        let [a, b] = events.map(|event| (Measure::of(&event.name), event.unit));
        if a != b {
            return Err(NoTime::UnlikeEvents);
        }
        let ran_to_end = origins.map(|origin| origin.ran_to_end);
        let is_per_second = asked.map_or(ran_to_end != [true; 2], |it| it == Basis::PerSecond);
        let seconds = origins.map(|origin| origin.duration.as_secs_f64());
        if let Some(side) = (0..2).find(|&side| is_per_second && seconds[side] == 0.0) {
            return Err(NoTime::NoDuration(side));
        }
        let coverage = sides.map(|(profile, event)| profile.coverage(event));
        let losses = [0, 1]
            .map(|side| loss_factor(events[side], &totals[side], coverage[side], seconds[side]));
        let runs = events.map(Event::runs);
        let scales = [0, 1].map(|side| {
            let divisor = if is_per_second { seconds[side] } else { runs[side] as f64 };
            losses[side] * multiplexing_factor(events[side]) / divisor
        });
        let whole_steps = [0, 1].map(|side| {
            let step = if steps[side] > 0.0 { steps[side] } else { steps[1 - side].max(1.0) };
            scales[side] * if a.0.is_off_cpu() { step.min(WAIT_STEP_NS) } else { step }
        });
        let steps = [0, 1].map(|side| {
            let waits = totals[side].weight;
            let with_stack = events[side].waits_with_stack(waits.samples);
            let step = with_stack.map_or(0.0, |count| waits.period as f64 / count);
            whole_steps[side].max(scales[side] * step)
        });
        Ok(Self {
            is_per_second,
            is_chosen: asked.is_some(),
            ran_to_end,
            is_wall: origins.iter().all(|origin| origin.is_wall),
            is_filtered: (sides.iter().flat_map(|(profile, _)| &profile.events))
                .any(|event| event.left_out_by_filter() > 0),
            measures_time: events[0].measures_time,
            runs,
            seconds,
            unit: a.1,
            missing: losses.map(|factor| 1.0 - factor.min(1.0 / factor)),
            scales,
            steps,
            whole_steps,
        })
    }

    /// The seconds that a run took, if both ran to their end.
    pub fn durations(&self) -> Option<[f64; 2]> {
        let is_known = self.ran_to_end == [true; 2] && self.seconds.iter().all(|it| *it > 0.0);
        is_known.then(|| [0, 1].map(|side| self.seconds[side] / self.runs[side] as f64))
    }

    /// Like [`Self::change`], for all of each profile.
    pub fn whole_change(&self, amounts: [u64; 2], errors: f64) -> Change {
        Self { steps: self.whole_steps, ..*self }.change(amounts, errors)
    }

    /// The times of an amount in A and one in B. The noise is `errors` standard errors, and all
    /// that missing samples leave in doubt.
    pub fn change(&self, amounts: [u64; 2], errors: f64) -> Change {
        self.change_beyond(amounts, 1.0, errors)
    }

    /// Like [`Self::change`], had A taken `factor` times as long.
    pub fn change_beyond(&self, amounts: [u64; 2], factor: f64, errors: f64) -> Change {
        let before = amounts[0] as f64 * self.scales[0] * factor;
        let after = amounts[1] as f64 * self.scales[1];
        let [a, b] = [self.steps[0] * factor, self.steps[1]];
        // Samples are taken for a Poisson count. A side with few says little about its own
        // variance, so it gets at least that of the best estimate from both.
        let pooled = (before * b + after * a) / (a + b);
        let variance = before.max(pooled) * a + after.max(pooled) * b;
        let doubt = (before * self.missing[0]).max(after * self.missing[1]);
        Change { before, after, noise: errors * variance.sqrt() + (a + b) / 2.0 + doubt }
    }
}

/// What to multiply the periods by, to make up for missing samples.
fn loss_factor(event: &Event, totals: &Totals, coverage: Option<[u64; 2]>, seconds: f64) -> f64 {
    let taken = totals.weight.samples.saturating_add(event.left_out_by_filter()).max(1) as f64;
    // A perf.data has the time for which an event was throttled, but no count of the samples.
    let throttled_ns = if event.lost.contains_key("throttled") { 0 } else { event.throttled_ns };
    let throttled_seconds = throttled_ns as f64 / 1e9;
    let throttled = match event.sampling {
        Some(Sampling::Frequency(hertz)) => throttled_seconds * hertz as f64,
        Some(Sampling::Period(ns)) if event.is_clock() => throttled_ns as f64 / ns.max(1) as f64,
        _ if seconds > 0.0 => taken * throttled_seconds / seconds,
        _ => 0.0,
    };
    let by_losses = 1.0 + (event.lost_samples() as f64 + throttled) / taken;
    match coverage.filter(|it| !it.contains(&0)).map(|[count, sum]| count as f64 / sum as f64) {
        Some(by_count) if by_losses > 1.0 => by_losses.max(by_count),
        Some(by_count) => by_count,
        None => by_losses,
    }
}

/// Events take fair turns at a counter, so this leaves nothing in doubt.
fn multiplexing_factor(event: &Event) -> f64 {
    match event.enabled_ns.saturating_sub(event.multiplexed_ns) {
        0 => 1.0,
        running_ns => event.enabled_ns as f64 / running_ns as f64,
    }
}
