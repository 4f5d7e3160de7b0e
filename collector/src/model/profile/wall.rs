//! Wall time: CPU time and off-CPU time as one event.

use std::borrow::Cow;

use crate::model::{Entry, Event, Profile, Unit};

impl Profile {
    /// The events of CPU time and of off-CPU time, if they are to be shown as one.
    pub(crate) fn wall_events(&self) -> Option<[u16; 2]> {
        let find =
            |is_it: fn(&Event) -> bool| self.events.iter().position(is_it).map(|it| it as u16);
        Some([find(Event::is_clock)?, find(Event::is_off_cpu)?]).filter(|_| self.origin.is_wall)
    }

    /// With `wall` as its only event. An idle CPU is no thread, and has no wall time.
    pub(crate) fn as_wall(&self) -> Option<Self> {
        let parts = self.wall_events()?;
        let mut event = Event { name: "wall".into(), unit: Unit::Nanoseconds, ..Event::default() };
        for (reason, count) in parts.iter().flat_map(|it| &self.events[usize::from(*it)].lost) {
            let sum = event.lost.entry(reason.clone()).or_default();
            *sum = sum.saturating_add(*count);
        }
        let (origin, tables) = (self.origin.clone(), self.tables.clone());
        let mut wall = Self { origin, events: vec![event], tables, ..Self::default() };
        let mut places = vec![None; self.entries.len()];
        for event in parts {
            for ((entry, weight), place) in self.entries.iter().zip(&mut places) {
                if entry.event == event && !self.is_idle(entry) {
                    *place = Some(wall.add(Entry { event: 0, ..*entry }, *weight) as u32);
                }
            }
        }
        wall.timeline.merge(&self.timeline, |item| places[item]);
        Some(wall)
    }

    /// What a flame graph or folded stacks show.
    pub(crate) fn for_stacks(&self) -> Cow<'_, Self> {
        match self.as_wall() {
            Some(wall) => Cow::Owned(wall),
            None => self.as_sampled(),
        }
    }

    /// What JSON lists. Tracing such as Intel PT records switches unasked, and a program that adds
    /// up the samples of such a recording should not meet waits among them.
    pub(crate) fn for_listing(&self) -> Cow<'_, Self> {
        let has_callers = |entry: &Entry| {
            entry.wait.is_none() && !self.tables.chains[entry.repaired.callers].is_empty()
        };
        if self.entries.keys().any(has_callers) { Cow::Borrowed(self) } else { self.as_sampled() }
    }

    fn as_sampled(&self) -> Cow<'_, Self> {
        let mut sampled = Cow::Borrowed(self);
        if self.has_derived_waits() {
            sampled.to_mut().drop_derived_waits();
        }
        sampled
    }

    /// Waits that were worked out from a `perf.data` are not what its maker sampled. Where a format
    /// would mix them with the samples, they appear only on their own.
    pub(crate) fn drop_derived_waits(&mut self) {
        if self.has_derived_waits() {
            self.retain_events(|event| !event.is_derived());
        }
    }

    /// For folded stacks: some are waits and some are not, so they are of wall time.
    pub(crate) fn names_wait_states(&self) -> bool {
        [true, false].iter().all(|is| self.entries.keys().any(|entry| entry.wait.is_some() == *is))
    }

    fn has_derived_waits(&self) -> bool {
        self.events.len() > 1 && self.events.iter().any(Event::is_derived)
    }
}
