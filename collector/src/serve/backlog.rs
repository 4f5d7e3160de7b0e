//! The bounded queue from the sampler to the namer. Adding to it never waits.
//!
//! Reading a module's symbols costs far more than looking up an address in them, so slices gather
//! here, to be named together, until somebody asks for them.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use collector_common::counts::TICK_BITS;

use super::lock;
use crate::model::Profile;
use crate::process::Recording;

pub const DROPPED: &str = "backlog_full";
/// Waiting slices keep files open, and a JIT compiler's names go stale.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// In distinct samples. A slice itself counts for [`SLICE_WEIGHT`].
const CAPACITY: usize = 1 << 16;
const SLICE_WEIGHT: usize = 64;
/// So many of a timeline's cells take the memory of a distinct sample.
const CELLS_IN_A_SAMPLE: usize = 4;
/// The kernel counts in ticks of this length, so finer times would be made up.
const BUCKET_WIDTH: u64 = 1 << TICK_BITS;

pub enum Content {
    Recorded(Box<Recording>),
    /// The time and the losses of slices for which there was no room.
    Dropped(Box<Profile>),
}

pub struct Waiting {
    /// The number of the cut that ended it.
    pub cut: u64,
    pub content: Content,
}

#[derive(Default)]
struct State {
    slices: Vec<Waiting>,
    weight: usize,
    covered: Duration,
    is_wanted: bool,
    is_closed: bool,
}

#[derive(Default)]
pub struct Backlog {
    state: Mutex<State>,
    changed: Condvar,
}

impl Backlog {
    /// Returns the samples of each event that had to be dropped, if any had.
    pub fn push(&self, cut: u64, mut recording: Recording) -> Option<Vec<u64>> {
        recording.timeline.widen(BUCKET_WIDTH);
        let distinct =
            recording.samples.len().max(recording.timeline.cells().count() / CELLS_IN_A_SAMPLE);
        let mut state = lock(&self.state);
        self.changed.notify_one();
        state.covered += recording.origin.duration;
        if state.weight < CAPACITY {
            state.weight += SLICE_WEIGHT + distinct + recording.accesses.len();
            state.slices.push(Waiting { cut, content: Content::Recorded(recording.into()) });
            return None;
        }
        let mut samples = vec![0; recording.events.len()];
        for (sample, weight) in &recording.samples {
            samples[usize::from(sample.event)] += weight.samples;
        }
        let Recording { origin, events, .. } = recording;
        let mut losses = Profile { origin, events, ..Profile::default() };
        for (event, samples) in losses.events.iter_mut().zip(&samples) {
            event.lost.insert(DROPPED.into(), *samples);
        }
        match state.slices.last_mut() {
            Some(Waiting { cut: last, content: Content::Dropped(earlier) }) => {
                *last = cut;
                earlier.merge(&losses);
            }
            _ => state.slices.push(Waiting { cut, content: Content::Dropped(losses.into()) }),
        }
        Some(samples)
    }

    /// Somebody waits for what is here.
    pub fn hurry(&self) {
        let mut state = lock(&self.state);
        state.is_wanted = !state.slices.is_empty();
        self.changed.notify_one();
    }

    pub fn close(&self) {
        lock(&self.state).is_closed = true;
        self.changed.notify_one();
    }

    /// Waits for a batch. `None` once it is closed and empty.
    pub fn take(&self) -> Option<Vec<Waiting>> {
        let may_wait = |state: &mut State| {
            !(state.is_wanted || state.is_closed)
                && state.covered < LONGEST_WAIT
                && state.weight < CAPACITY / 8
        };
        let state = self.changed.wait_while(lock(&self.state), may_wait);
        let mut state = state.unwrap_or_else(PoisonError::into_inner);
        let empty = State { is_closed: state.is_closed, ..State::default() };
        Some(std::mem::replace(&mut *state, empty).slices).filter(|slices| !slices.is_empty())
    }

    /// From 0 to 1, at which samples are dropped.
    pub fn fill(&self) -> f64 {
        (lock(&self.state).weight as f64 / CAPACITY as f64).min(1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Address, ChainMethod, Event, Sample, Task, Weight};

    fn recording(samples: u64) -> Recording {
        let mut recording = Recording::default();
        recording.events.push(Event::default());
        let sample = Sample {
            event: 0,
            task: recording.intern_task(Task::default()),
            ip: Address {
                raw: crate::model::RawAddress::Instruction(1),
                mapping: None,
                kernel: false,
            },
            exact: false,
            top: None,
            callers: recording.intern_chain(&[]),
            method: ChainMethod::Whole,
            unwind: None,
            evidence: None,
            memory: None,
            wait: None,
            script: None,
        };
        recording.add(sample, Weight { samples, ..Weight::default() });
        recording
    }

    #[test]
    fn a_stalled_namer_costs_counted_samples_and_bounded_memory() {
        let backlog = Backlog::default();
        let dropped: u64 =
            (1..=5000).filter_map(|cut| backlog.push(cut, recording(3))).flatten().sum();
        assert_eq!(backlog.fill(), 1.0);
        let mut batch = backlog.take().unwrap();
        let Some(Waiting { cut: 5000, content: Content::Dropped(losses) }) = batch.pop() else {
            panic!("the last cut must be there, for those who wait for it");
        };
        assert!(batch.len() <= CAPACITY / SLICE_WEIGHT);
        assert_eq!(losses.events[0].lost[DROPPED], dropped);
        assert_eq!(dropped + 3 * batch.len() as u64, 3 * 5000);
        assert_eq!(backlog.push(5001, recording(3)), None);
    }
}
