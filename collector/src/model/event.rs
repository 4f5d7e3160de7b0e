//! Events: what is sampled, how often, and what was lost.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sampling {
    Frequency(u64),
    Period(u64),
}

/// What an event's periods and its count are in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unit {
    #[default]
    Count,
    Nanoseconds,
    Bytes,
}

impl Unit {
    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::Count => "count",
            Self::Nanoseconds => "nanoseconds",
            Self::Bytes => "bytes",
        }
    }
}

/// One sampled event, and what became of the samples that are not in the profile.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event {
    /// As perf spells it, with modifiers: `cycles:ppp`.
    pub name: String,
    /// The `precise_ip` that it was opened with. Only the samples show whether that was honoured.
    pub precise_level: u8,
    pub unit: Unit,
    /// It measures the passing of time, as clocks and cycles do, so a late stack is a fair sample.
    pub measures_time: bool,
    pub sampling: Option<Sampling>,
    /// The event's own count for the profiled tasks, where it can be set against the periods.
    pub count: Option<u64>,
    /// Where a filter took `count` away: that count, and the sum of the periods before the filter.
    pub coverage_before_filter: Option<[u64; 2]>,
    /// The runs that were merged into the first.
    pub further_runs: u64,
    /// Samples that are missing, by reason in snake case.
    pub lost: BTreeMap<String, u64>,
    /// Nanoseconds for which it was enabled, summed over tasks or CPUs; 0 when unknown.
    pub enabled_ns: u64,
    /// The part of that for which another event had the counter.
    pub multiplexed_ns: u64,
    /// The part of that for which the kernel had throttled it.
    pub throttled_ns: u64,
    /// Things counted that cost no sample, in snake case: `stack_copies`, `stack_collisions`.
    pub counters: BTreeMap<String, u64>,
}

impl Event {
    /// The counter of samples that were taken, and that a filter then left out of the profile.
    pub(crate) const LEFT_OUT: &str = "left_out_by_filter";

    /// Its samples are waits, and its periods their nanoseconds.
    pub const OFF_CPU: &str = "off-cpu";
    /// The counter of waits that were timed but got no stack of their own.
    pub(crate) const WITHOUT_STACK: &str = "waits_without_stack";
    /// The counter of the context switches in a `perf.data` that the waits were worked out from.
    pub(crate) const SWITCHES: &str = "context_switches";

    pub(crate) fn off_cpu() -> Self {
        Self { name: Self::OFF_CPU.into(), unit: Unit::Nanoseconds, ..Self::default() }
    }

    pub fn is_off_cpu(&self) -> bool {
        self.name == Self::OFF_CPU && self.unit == Unit::Nanoseconds
    }

    /// Off-CPU time that was worked out from a `perf.data`.
    pub(crate) fn is_derived(&self) -> bool {
        self.counters.contains_key(Self::SWITCHES)
    }

    /// Notes samples that are in the profile, but not among its data accesses.
    pub(crate) fn add_dropped_addresses(&mut self, samples: u64) {
        if samples > 0 {
            *self.counters.entry("data_addresses_dropped".into()).or_default() += samples;
        }
    }

    /// It counts CPU time: `cpu-clock` or `task-clock`.
    pub fn is_clock(&self) -> bool {
        self.unit == Unit::Nanoseconds && self.measures_time
    }

    pub(crate) fn left_out_by_filter(&self) -> u64 {
        self.counters.get(Self::LEFT_OUT).copied().unwrap_or(0)
    }

    pub(crate) fn runs(&self) -> u64 {
        self.further_runs.saturating_add(1)
    }

    /// How many of a profile's `waits` got a stack of their own, if not all did. A filter is taken
    /// to leave out waits with and without one alike.
    pub(crate) fn waits_with_stack(&self, waits: u64) -> Option<f64> {
        let without = *self.counters.get(Self::WITHOUT_STACK).filter(|count| **count > 0)?;
        let all = waits.saturating_add(self.left_out_by_filter()).max(1);
        Some((waits as f64 * all.saturating_sub(without) as f64 / all as f64).max(1.0))
    }

    pub fn lost_samples(&self) -> u64 {
        self.lost.values().fold(0, |sum, count| sum.saturating_add(*count))
    }
}
