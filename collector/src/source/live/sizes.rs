//! Sizes the maps from the sampling rate and the number of CPUs.

use std::time::Duration;

use collector_common::store::BLOCK_WORDS;

use crate::model::Sampling;
use crate::source::events::EventPlan;

/// A half holds this long a run of samples that are all distinct. The program asks for a drain
/// when it is half full, so we have half of this to answer.
const HEADROOM: Duration = Duration::from_millis(400);
/// At a low rate it costs little to outlast a slow read of a large file. Shared among the CPUs.
const LEAST_KEYS: u64 = 4096;
const AVERAGE_STACK_WORDS: u64 = 56;
/// What an event with a fixed period is assumed to give, in distinct samples a second.
const UNKNOWN_RATE: u64 = 8000;
/// The ring holds this long a run of stack copies of an ordinary size.
const COPY_HEADROOM: Duration = Duration::from_millis(50);
const AVERAGE_COPY_BYTES: u64 = 16_384;
/// With waits, the maps are as large as for this many samples a second.
const WAIT_KEY_RATE: u64 = 4000;
const SAMPLES_AN_ANSWER: u64 = 8;
/// As a multiple of the least. More saves no more CPU time.
const MOST_PATIENCE: u32 = 6;
/// Some 400 processes that start and end.
const LARGE_RING_BYTES: usize = 512 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    pub cpus: u32,
    /// Samples a second on one busy CPU.
    pub rate: u64,
    pub keys_per_cpu: u32,
    pub store_blocks: u32,
    pub stack_buckets: u32,
    pub ring_bytes: u32,
    pub processes: u32,
    /// Those whose waits can be followed at one time.
    pub threads: u32,
    /// For the kernel's mapping events, on each CPU.
    pub event_bytes: usize,
}

pub fn expected_rate(events: &[EventPlan]) -> u64 {
    let rate = |plan: &EventPlan| match plan.event.sampling {
        Some(Sampling::Frequency(rate)) => rate,
        Some(Sampling::Period(period)) if plan.event.is_clock() => 1_000_000_000 / period.max(1),
        _ => UNKNOWN_RATE,
    };
    events.iter().map(rate).sum::<u64>().max(1)
}

impl Sizes {
    pub fn new(cpus: u32, rate: u64) -> Self {
        let during = |time: Duration| rate.saturating_mul(time.as_millis() as u64).div_ceil(1000);
        let all = u64::from(cpus);
        let keys = during(HEADROOM).clamp((LEAST_KEYS / all).clamp(64, 400), 16_384);
        // With few CPUs, one task with a large stack must not fill it while we open its files.
        let least_ring = (during(HEADROOM) * all * AVERAGE_COPY_BYTES).clamp(1 << 20, 4 << 20);
        let ring = (during(COPY_HEADROOM) * all * AVERAGE_COPY_BYTES)
            .clamp(least_ring, (all << 20).clamp(4 << 20, 64 << 20));
        Self {
            cpus,
            rate,
            keys_per_cpu: keys as u32,
            store_blocks: (keys * AVERAGE_STACK_WORDS).div_ceil(BLOCK_WORDS as u64) as u32,
            stack_buckets: (keys * all / 4).next_power_of_two().clamp(128, 8192) as u32,
            ring_bytes: ring.next_power_of_two() as u32,
            processes: (cpus * 256).clamp(4096, 65_536),
            threads: 0,
            event_bytes: if cpus <= 32 { LARGE_RING_BYTES } else { 64 << 10 },
        }
    }

    /// Each thread has a few keys in a half, however seldom it waits. `threads` exist now.
    pub fn for_waits(self, threads: u32) -> Self {
        let threads = threads.saturating_mul(4).max(self.cpus * 1024).clamp(16_384, 1 << 20);
        let larger = Self::new(self.cpus, self.rate.max(WAIT_KEY_RATE));
        Self { rate: self.rate, stack_buckets: self.stack_buckets, threads, ..larger }
    }

    /// How long events may gather before we look: at a low rate, haste only costs wake-ups.
    pub fn patience(&self) -> Duration {
        Duration::from_micros(1_000_000 / self.rate)
            .clamp(Duration::from_micros(500), Duration::from_millis(40))
    }

    /// What that may grow to: a few samples' time, if the rings hold so much. `event_bytes` were granted.
    pub fn longest_patience(&self, event_bytes: usize) -> Duration {
        if !self.is_low_rate() || event_bytes < LARGE_RING_BYTES || self.threads != 0 {
            return self.patience();
        }
        let copied_bytes_a_second = self.rate * u64::from(self.cpus) * AVERAGE_COPY_BYTES;
        let until_full =
            Duration::from_millis(1000 * u64::from(self.ring_bytes) / copied_bytes_a_second);
        (until_full / 3).clamp(self.patience(), self.patience() * MOST_PATIENCE)
    }

    /// How long requests gather after some were answered. To take the CPU after each sample of a new
    /// task would shift the task's work against the timer, and so its share.
    pub fn answer_interval(&self) -> Duration {
        Duration::from_micros(SAMPLES_AN_ANSWER * 1_000_000 / self.rate).min(COPY_HEADROOM / 2)
    }

    /// At 100 samples a second or fewer, little is missed by polling less often.
    pub fn is_low_rate(&self) -> bool {
        self.patience() >= Duration::from_millis(10)
    }
}
