//! The part of a profile that falls in given spans of time.

use std::ops::Range;
use std::time::Duration;

use crate::model::{Event, Profile, Timeline, Weight};

fn overlap(one: &Range<u64>, other: &Range<u64>) -> Range<u64> {
    one.start.max(other.start)..one.end.min(other.end)
}

fn length(span: &Range<u64>) -> u64 {
    span.end.saturating_sub(span.start)
}

/// `amount` times `part` over `whole`, rounded.
fn scaled(amount: u64, part: u64, whole: u64) -> u64 {
    let whole = u128::from(whole.max(1));
    ((u128::from(amount) * u128::from(part) + whole / 2) / whole) as u64
}

impl Profile {
    /// Whether it tells when each of its samples was taken.
    pub(crate) fn has_times(&self) -> bool {
        let timed = self.timeline.cells().map(|(_, weight)| weight.samples);
        timed.fold(0, u64::saturating_add) == self.samples()
    }

    /// Keeps what lies in `spans`, which are in order, apart, and in nanoseconds since the start.
    /// A wait is cut at their ends, and the spans are joined end to end. Data accesses have no times, and go.
    pub(crate) fn retain_spans(&mut self, spans: &[Range<u64>]) {
        let (whole, width) = (self.origin.span(), self.timeline.bucket_width());
        let at = |offset: u64| whole.start.saturating_add(offset).min(whole.end);
        let spans: Vec<_> = spans.iter().map(|span| at(span.start)..at(span.end)).collect();
        let gaps =
            spans.iter().scan((0, spans.first().map_or(0, |it| it.start)), |(gap, end), span| {
                *gap += span.start - std::mem::replace(end, span.end);
                Some(*gap)
            });
        let gaps: Vec<u64> = gaps.collect();
        let (mut timeline, mut sums) = (Timeline::default(), Vec::new());
        timeline.widen(width);
        sums.resize(self.entries.len(), Weight::default());
        for (cell, weight) in self.timeline.cells() {
            // The first and the last bucket reach beyond the recording.
            let (cell_span, last) = (cell.span(width), whole.end.saturating_sub(1));
            let start = cell_span.start.min(last).max(whole.start);
            let covered = start..cell_span.end.min(whole.end).max(start.saturating_add(1));
            let is_wait =
                self.entries.get_index(cell.item as usize).is_some_and(|it| it.0.wait.is_some());
            let parts = spans.iter().map(|span| overlap(span, &covered)).zip(&gaps);
            for (part, gap) in parts.filter(|(part, _)| !part.is_empty()) {
                // By differences, so that neighbouring spans add up to the whole.
                let before = |amount, time| scaled(amount, time - start, length(&covered));
                let within = |amount| before(amount, part.end) - before(amount, part.start);
                let (samples, period) = match (within(weight.samples), is_wait) {
                    (samples, true) => (samples.max(1), within(weight.period)),
                    (samples, false) => (samples, scaled(weight.period, samples, weight.samples)),
                };
                if samples > 0 {
                    let kept = Weight { samples, period, latency: 0 };
                    sums[cell.item as usize] += kept;
                    timeline.add(cell.item, part.start - gap..part.end - gap, kept);
                }
            }
        }
        self.timeline = timeline;
        self.set_weights(&sums);
        self.accesses.clear();
        let first = spans.first().map_or(0, |span| span.start - whole.start);
        self.origin.started = self.origin.started.map(|time| time + Duration::from_nanos(first));
        self.origin.duration = Duration::from_nanos(spans.iter().map(length).sum());
        self.origin.ran_to_end = false;
    }

    /// Makes it the profile of `span` alone, a part of [`Origin::span`](crate::model::Origin).
    /// Losses have no times, so all of them stay.
    pub(crate) fn cut_to(&mut self, span: &Range<u64>) {
        let periods = |it: &Self| Vec::from_iter(it.all_totals().map(|it| it.1.weight.period));
        let (whole, events, before) = (self.origin.span(), self.events.clone(), periods(self));
        let offsets = span.start.saturating_sub(whole.start)..span.end.saturating_sub(whole.start);
        self.retain_spans(std::slice::from_ref(&offsets));
        let after = periods(self);
        self.events = events;
        for (event, (before, after)) in self.events.iter_mut().zip(before.into_iter().zip(after)) {
            event.count = event.count.map(|count| scaled(count, after, before));
            for time in [&mut event.enabled_ns, &mut event.multiplexed_ns, &mut event.throttled_ns]
            {
                *time = scaled(*time, length(span), length(&whole));
            }
        }
    }

    /// Drops the entries that get none, and counts what is left out as a filter does.
    fn set_weights(&mut self, sums: &[Weight]) {
        let mut emptied = crate::HashSet::default();
        for ((entry, weight), sum) in self.entries.iter_mut().zip(sums) {
            let event = &mut self.events[usize::from(entry.event)];
            let left_out = event.counters.entry(Event::LEFT_OUT.into()).or_default();
            *left_out = left_out.saturating_add(weight.samples.saturating_sub(sum.samples));
            *weight =
                Weight { latency: scaled(weight.latency, sum.samples, weight.samples), ..*sum };
            emptied.extend((sum.samples == 0).then_some(*entry));
        }
        self.events.iter_mut().for_each(|event| event.count = None);
        self.retain_entries(|entry, _| !emptied.contains(entry));
    }
}
