//! Live capture: load, attach, drain.

mod accounts;
mod args;
mod btf;
mod copies;
mod counters;
mod drain;
mod follower;
mod halves;
mod hosted_frames;
mod kernel_frames;
mod limit;
mod marks;
mod meters;
mod object;
mod patience;
mod priority;
mod program;
mod resolve;
mod scripts;
mod selection;
pub mod session;
mod settle;
mod setup;
mod sideband;
mod sizes;
mod target;
mod throttles;
mod timers;
mod waits;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
pub use args::{CaptureArgs, WaitArgs};
use aya::maps::{MapData, RingBuf};
use collector_common::config::MAX_EVENTS;
pub(crate) use program::OLDEST_KERNEL;
pub use program::{Unwind, user_reads_can_hang};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
pub use target::TargetArgs;

use self::accounts::Ledger;
use self::copies::{HeldCounts, Late};
use self::counters::Counters;
use self::follower::Follower;
use self::halves::Halves;
use self::limit::StackLimit;
use self::patience::Patience;
use self::priority::RaisedPriority;
use self::program::Program;
use self::sizes::Sizes;
use self::target::Target;
use self::waits::Waits;
use crate::model::Origin;
use crate::process::Recording;
use crate::source::events::OnlineCpus;

const DRAIN_INTERVAL: Duration = Duration::from_secs(1);
/// How often we look for new CPUs and for the end of the target.
const LOOK_INTERVAL: Duration = Duration::from_millis(200);

/// A round waits for at most one drain.
const LONGEST_ROUND: Duration = Duration::from_secs(2);

/// Why [`Capture::work`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    Deadline,
    Woken,
    TargetEnded,
}

/// The shares of the maps that are in use, from 0 to 1. Counts are as of the last drain.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fill {
    pub counts: f64,
    pub processes: f64,
    pub unwind_rows: f64,
}

/// A running capture. It needs [`Capture::work`] to be called nearly all the time.
pub struct Capture {
    /// What was decided at the start that the user should know. They are in each recording too.
    pub notices: Vec<String>,
    title: String,
    counters: Counters,
    program: Program,
    requests: RingBuf<MapData>,
    halves: Halves,
    waits: Option<Waits>,
    is_wall: bool,
    follower: Follower,
    held: Vec<HeldCounts>,
    sizes: Sizes,
    recording: Recording,
    /// As of the last [`Capture::take`].
    ledgers: Vec<Ledger>,
    began: Moment,
    next_drain: Instant,
    /// In a row.
    drains_left_out: u32,
    next_look: Instant,
    next_answers: Instant,
    patience: Patience,
    online: OnlineCpus,
    last_keys: u64,
    keys_drained: [u64; MAX_EVENTS],
    /// Samples whose data address the present recording had no room for.
    addresses_dropped: [u64; MAX_EVENTS],
    limit: StackLimit,
    returned_cpus: u64,
    /// When the loop last went round, and how long it has been held up since the last recording.
    last_round: Instant,
    absence: Duration,
    /// `kernel.perf_event_max_sample_rate` at the last look.
    rate_limit: u64,
    priority: Option<RaisedPriority>,
}

/// The kernel's monotonic time, and the date.
#[derive(Clone, Copy)]
struct Moment(u64, SystemTime);

impl Moment {
    fn now() -> Self {
        Self(now(), SystemTime::now())
    }

    /// Takes the monotonic time to the timeline's clock.
    fn clock_offset(self) -> u64 {
        Origin { started: Some(self.1), ..Origin::default() }.span().start.wrapping_sub(self.0)
    }
}

/// What `-v` prints. `serve` has a log, whose lines are all of one form.
fn say(text: std::fmt::Arguments<'_>) {
    match tracing::dispatcher::has_been_set() {
        true => tracing::info!("{text}"),
        false => eprintln!("collector: {text}"),
    }
}

/// The clock of the BPF program and of the kernel's events.
fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// From half of `time` to one and a half, by the clock's nanoseconds. If we woke in step with the
/// samples, so would the tasks that get the CPU after us.
fn uneven(time: Duration) -> Duration {
    time * (500 + (now() % 997) as u32) / 1000
}

/// The index of a source that became readable within `time`.
fn first_readable(sources: &[BorrowedFd<'_>], time: Duration) -> Result<Option<usize>> {
    let mut sources: Vec<_> =
        sources.iter().map(|source| PollFd::from_borrowed_fd(*source, PollFlags::IN)).collect();
    match poll(&mut sources, Some(&Timespec::try_from(time)?)) {
        Ok(_) | Err(Errno::INTR) => Ok(sources.iter().position(|it| !it.revents().is_empty())),
        Err(errno) => Err(errno).context("cannot wait for events"),
    }
}

impl Capture {
    /// Tells it of the command that the thread which started it has just spawned.
    pub fn follow_command(&mut self, pid: u32, words: &[OsString]) -> Result<()> {
        if !matches!(self.counters.target, Target::Children) {
            return Ok(());
        }
        self.title = words.join(" ".as_ref()).to_string_lossy().into_owned();
        if self.follower.tracker.procfs.is_ours {
            self.follower.tracker.follow_new(pid);
            self.follower.mark_command(pid);
        }
        Ok(())
    }

    /// Past this many distinct stacks, new ones lose their callers.
    pub(crate) fn limit_stacks(&mut self, stacks: NonZeroUsize) {
        self.limit.stacks = stacks.get();
    }

    /// Serves the BPF program until `deadline`, or until `wake` is readable.
    pub fn work(&mut self, deadline: Instant, wake: BorrowedFd<'_>) -> Result<Pause> {
        self.priority.get_or_insert_with(RaisedPriority::of_this_thread);
        loop {
            self.note_round();
            if Instant::now() >= self.next_answers {
                self.serve();
            } else {
                self.follower.apply_events(&self.counters);
            }
            if self.waits.as_ref().is_some_and(Waits::is_sweep_due) {
                self.sweep_and_drain(false, Late::Keep)?;
            }
            let next_restart = self.restart_stalled_events();
            let time = Instant::now();
            self.drain_if_needed(time)?;
            if time >= self.next_look {
                // One wake-up then serves both.
                let with_drain = self.next_drain.max(time + LOOK_INTERVAL);
                self.next_look =
                    if self.sizes.is_low_rate() { with_drain } else { time + LOOK_INTERVAL };
                self.follow_new_cpus();
                self.follower.tracker.modules.hold_perf_maps();
                self.follower.tables.look_for_arrivals();
                self.follower.retry_copies(Late::Keep);
                if self.counters.target.has_ended(&self.follower.tracker.procfs) {
                    return Ok(Pause::TargetEnded);
                }
            }
            if time >= deadline {
                return Ok(Pause::Deadline);
            }
            let is_busy = self.follower.tables.rows.load_some();
            let until =
                if is_busy { time } else { deadline.min(self.drain_time()).min(self.next_look) };
            if self.wait(next_restart.map_or(until, |next| next.min(until)), wake)? {
                return Ok(Pause::Woken);
            }
        }
    }

    fn note_round(&mut self) {
        let gap = std::mem::replace(&mut self.last_round, Instant::now()).elapsed();
        self.absence += if gap > LONGEST_ROUND { gap } else { Duration::ZERO };
    }

    /// Returns when the next one may need it.
    fn restart_stalled_events(&mut self) -> Option<Instant> {
        let (throttles, time) = (&mut self.follower.throttles, now());
        throttles.end_overdue(time).into_iter().for_each(|id| self.counters.restart(id));
        Some(Instant::now() + Duration::from_nanos(throttles.next_overdue()?.saturating_sub(time)))
    }

    /// Not where a request is the only word of a new process, nor where samples come in bursts.
    fn requests_can_wait(&self) -> bool {
        let is_even = self.counters.plans.iter().all(|plan| plan.event.measures_time);
        self.follower.tracker.procfs.is_ours && (is_even || self.sizes.is_low_rate())
    }

    /// Returns whether `wake` is readable.
    fn wait(&mut self, until: Instant, wake: BorrowedFd<'_>) -> Result<bool> {
        let (events, requests) = (self.counters.readiness.as_fd(), self.requests.as_fd());
        let left = || until.saturating_duration_since(Instant::now());
        let sources = if self.requests_can_wait() { &[wake][..] } else { &[wake, requests] };
        // The kernel's events come in bursts, so they gather for a moment.
        let mut ready = None;
        if let Some(patience) = self.patience.after(self.follower.take_news()) {
            ready = first_readable(sources, left().min(uneven(patience)))?;
        }
        // A drain may have been asked for during the last one.
        if ready.is_none() && !self.follower.has_waiting_events() && !self.follower.wants_drain {
            ready = match self.next_answers.checked_duration_since(Instant::now()) {
                Some(pause) => first_readable(&[wake, events], left().min(pause))?,
                None => first_readable(&[wake, events, requests], left())?,
            };
        }
        Ok(ready == Some(0))
    }

    /// Handles the events and requests up to now, and no more, however fast they come.
    fn serve(&mut self) {
        let until = now();
        self.follower.apply_events(&self.counters);
        let mut has_answered = false;
        while let Some(record) = self.requests.next() {
            has_answered = true;
            if self.follower.answer(&record, &self.counters).is_some_and(|time| time > until) {
                break;
            }
        }
        self.follower.refresh_tables();
        if has_answered && self.requests_can_wait() {
            self.next_answers = Instant::now() + uneven(self.sizes.answer_interval());
        }
        if let Some(logger) = &mut self.program.logger {
            logger.flush();
        }
    }

    fn follow_new_cpus(&mut self) {
        let online = self.online.list().unwrap_or_default();
        let gone: Vec<u32> =
            self.counters.rings.keys().copied().filter(|cpu| !online.contains(cpu)).collect();
        if !online.is_empty() {
            gone.into_iter().for_each(|cpu| self.counters.close_cpu(cpu));
        }
        let returned = self.counters.open_new_cpus(&self.program, online);
        if !returned.is_empty() {
            self.returned_cpus += returned.len() as u64;
            self.follower.start_afresh();
        }
    }

    /// The samples taken so far, and how many of them were lost to full maps.
    pub fn progress(&self) -> (u64, u64) {
        let totals = (0..self.counters.plans.len()).map(|event| self.halves.totals(event));
        let of_waits = self.waits.as_ref().map(|waits| waits.halves.totals(0));
        let of_waits =
            of_waits.map_or((0, 0), |it| (it.samples, it.count_map_full + it.thread_map_full));
        totals.fold(of_waits, |(samples, lost), totals| {
            (samples + totals.samples, lost + totals.count_map_full + totals.stack_store_full)
        })
    }

    pub fn fill(&self) -> Fill {
        Fill {
            counts: self.last_keys as f64 / f64::from(self.sizes.keys_per_cpu * self.sizes.cpus),
            processes: self.follower.tables.process_fill(),
            unwind_rows: self.follower.tables.rows.fill(),
        }
    }
}
