//! The thread that runs the capture and cuts it into slices. It waits for nothing but the kernel.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::{EventfdFlags, eventfd};
use tokio::sync::watch;

use super::backlog::DROPPED;
use super::metrics::LOST;
use super::{Shared, lock};
use crate::process::Recording;
use crate::source::live::{Capture, Pause};

const LONGEST_SLICE: Duration = Duration::from_secs(10);
/// Readers that come within this time share a cut.
const SHORTEST_SLICE: Duration = Duration::from_millis(50);
/// At a high rate, slices end early so that none takes much memory.
const SAMPLES_PER_SLICE: u64 = 4096;
const HEARTBEAT: Duration = Duration::from_secs(1);

/// The moment between two slices. Cut 0 is the start, and slice N ends at cut N.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    pub number: u64,
    pub time: Instant,
    pub is_last: bool,
}

/// The other threads' side of the sampler.
pub struct Sampler {
    wake: OwnedFd,
    wants_stop: AtomicBool,
    latest: watch::Sender<Cut>,
    heartbeat: Mutex<Instant>,
}

impl Sampler {
    pub fn new() -> Result<Self> {
        let time = Instant::now();
        Ok(Self {
            wake: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
                .context("cannot create an event descriptor")?,
            wants_stop: AtomicBool::new(false),
            latest: watch::Sender::new(Cut { number: 0, time, is_last: false }),
            heartbeat: Mutex::new(time),
        })
    }

    /// A cut no earlier than `time`, which must not lie ahead; or else the last cut of all.
    pub async fn cut_since(&self, time: Instant) -> Cut {
        let is_wanted = |cut: &Cut| cut.time >= time || cut.is_last;
        if !is_wanted(&self.latest.borrow()) {
            self.wake();
        }
        self.wait_for(is_wanted).await
    }

    pub async fn ended(&self) -> Cut {
        self.wait_for(|cut| cut.is_last).await
    }

    async fn wait_for(&self, is_wanted: impl Fn(&Cut) -> bool) -> Cut {
        *self.latest.subscribe().wait_for(is_wanted).await.expect("we hold the sender")
    }

    pub fn stop(&self) {
        self.wants_stop.store(true, Ordering::Relaxed);
        self.wake();
    }

    pub fn is_stopping(&self) -> bool {
        self.wants_stop.load(Ordering::Relaxed) || self.latest.borrow().is_last
    }

    /// How long ago the thread last showed that it runs.
    pub fn silence(&self) -> Duration {
        lock(&self.heartbeat).elapsed()
    }

    fn wake(&self) {
        // It fails only if it is readable already.
        let _ = rustix::io::write(&self.wake, &1_u64.to_ne_bytes());
    }

    fn was_woken(&self) -> bool {
        rustix::io::read(&self.wake, &mut [0; 8]).is_ok()
    }
}

/// Lets go of all who wait for a cut, however the thread ends.
struct Ending<'a>(&'a Shared);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.backlog.close();
        self.0.sampler.latest.send_modify(|cut| cut.is_last = true);
    }
}

/// Samples until it is stopped or the target ends.
pub fn run(mut capture: Capture, shared: &Shared) -> Result<()> {
    let (_ending, sampler) = (Ending(shared), &shared.sampler);
    let (mut began, mut samples_before, mut is_wanted) = (Instant::now(), 0, false);
    shared.metrics.note_fill(capture.fill());
    loop {
        let end = |is_wanted| began + if is_wanted { SHORTEST_SLICE } else { LONGEST_SLICE };
        // With the next drain, which needs a wake-up anyway.
        let deadline = end(is_wanted).min(capture.next_drain_within(HEARTBEAT));
        let pause = capture.work(deadline, sampler.wake.as_fd())?;
        is_wanted |= sampler.was_woken();
        let now = Instant::now();
        *lock(&sampler.heartbeat) = now;
        if pause == Pause::TargetEnded || sampler.is_stopping() {
            hand_over(capture.finish()?, now, shared);
            return Ok(());
        }
        let (samples, _) = capture.progress();
        if now >= end(is_wanted) || samples.saturating_sub(samples_before) >= SAMPLES_PER_SLICE {
            shared.metrics.note_fill(capture.fill());
            hand_over(capture.take()?, now, shared);
            (began, samples_before, is_wanted) = (now, samples, false);
        }
    }
}

fn hand_over(recording: Recording, time: Instant, shared: &Shared) {
    let number = shared.sampler.latest.borrow().number + 1;
    shared.metrics.note_recording(&recording);
    let events: Vec<String> = recording.events.iter().map(|event| event.name.clone()).collect();
    let dropped = shared.backlog.push(number, recording).unwrap_or_else(|| vec![0; events.len()]);
    for (event, samples) in events.iter().zip(dropped) {
        shared.metrics.add(&LOST, &[event, DROPPED], samples);
    }
    shared.sampler.latest.send_replace(Cut { number, time, is_last: false });
}
