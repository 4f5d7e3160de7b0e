//! Moves the program's counts into the recording.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use collector_common::counts::{AccessKey, CountKey};

use super::copies::{HeldCounts, Late};
use super::halves::Stacks;
use super::resolve::Resolver;
use super::waits::Waits;
use super::{Capture, DRAIN_INTERVAL, now};

/// How long stacks may await a remote file. The sweep of old mappings waits with them.
const LONGEST_FILE_WAIT: Duration = Duration::from_secs(10);
/// A sweep serves the program after this many threads.
const THREADS_AT_ONCE: usize = 32;
/// So that a quiet machine still gets a drain and a sweep every ten seconds.
const MOST_DRAINS_LEFT_OUT: u32 = 9;

impl Capture {
    pub(super) fn drain_time(&self) -> Instant {
        let has_sleepers = self.waits.as_ref().is_some_and(Waits::awaits_files);
        match has_sleepers || self.follower.copies.awaits_files() {
            true => self.next_drain + LONGEST_FILE_WAIT,
            false => self.next_drain,
        }
    }

    /// Its time, or the end of `longest` if that comes first.
    pub(crate) fn next_drain_within(&self, longest: Duration) -> Instant {
        self.drain_time().min(Instant::now() + longest)
    }

    /// Finds the threads that are off the CPU. With `counts`, their waits so far are counted.
    pub(super) fn sweep_and_drain(&mut self, counts: bool, late: Late) -> Result<()> {
        if let Some(waits) = &mut self.waits {
            waits.begin_sweep(&mut self.program.object, counts)?;
        }
        for number in 0.. {
            if number % THREADS_AT_ONCE == 0 {
                self.serve();
            }
            if self.follower.wants_drain {
                self.drain(Late::Keep)?;
            }
            let Some(waits) = &mut self.waits else { break };
            if !waits.sweep_next(&mut self.follower, counts)? {
                break;
            }
        }
        self.drain(late)?;
        self.waits.iter_mut().for_each(Waits::end_sweep);
        Ok(())
    }

    pub(super) fn drain_if_needed(&mut self, time: Instant) -> Result<()> {
        if self.follower.wants_drain {
            return self.drain(Late::Keep);
        }
        if time < self.drain_time() {
            return Ok(());
        }
        let can_wait = self.counts_can_wait();
        self.follower.has_heard = false;
        if can_wait {
            self.drains_left_out += 1;
            self.end_interval();
            return Ok(());
        }
        self.drains_left_out = 0;
        self.drain(Late::Keep)
    }

    /// While no process starts, ends or maps anything, the counts lose nothing by waiting: the
    /// program asks for a drain before its maps are full.
    fn counts_can_wait(&self) -> bool {
        !self.follower.has_heard
            && self.drains_left_out < MOST_DRAINS_LEFT_OUT
            && self.sizes.is_low_rate()
            && self.follower.tracker.procfs.is_ours
            && self.waits.is_none()
            && self.held.is_empty()
            && !self.follower.copies.awaits_files()
            && !self.follower.tracker.has_gone_processes()
    }

    pub(super) fn drain(&mut self, late: Late) -> Result<()> {
        let flipped_at = now();
        self.halves.flip();
        self.waits.iter_mut().for_each(Waits::flip);
        self.follower.wants_drain = false;
        // The ring gives no record while an earlier one is still being written.
        self.halves.wait_for_running_programs();
        self.waits.iter().for_each(|waits| waits.halves.wait_for_running_programs());
        self.serve();
        let is_due = Instant::now() >= self.drain_time();
        let late = if is_due && late == Late::Keep { Late::Cut } else { late };
        self.follower.retry_copies(late);
        let clock_offset = self.began.clock_offset();
        if let Some(waits) = &mut self.waits {
            waits.drain(
                (&mut self.recording, clock_offset),
                &mut self.follower,
                &mut self.limit,
                late,
            )?;
        }
        self.add_held_counts(clock_offset);
        let stacks = [self.halves.drain_stacks()?, Stacks::default()];
        let mut held = HeldCounts::default();
        let mut resolver = Resolver::new(
            (&mut self.recording, clock_offset),
            &mut self.follower,
            &self.counters.plans,
            stacks.each_ref(),
        );
        let half = self.halves.resting();
        self.last_keys = 0;
        let add_sample = |key: &CountKey, count: &_| {
            self.last_keys += 1;
            self.keys_drained[usize::from(key.event)] += 1;
            match resolver.copies.is_kept(key.user_stack) {
                true => held.add(key, count, &stacks[0]),
                false => resolver.add_sample(key, count, &mut self.limit),
            }
        };
        half.counts.drain(add_sample).context("cannot drain the counts")?;
        let add_access = |key: &AccessKey, count: &_| {
            self.addresses_dropped[key.event as usize] += resolver.add_access(key, count);
        };
        if let Some(accesses) = &half.accesses {
            accesses.drain(add_access).context("cannot drain the data addresses")?;
        }
        self.held.extend(Some(held).filter(|held| !held.counts.is_empty()));
        self.follower.after_drain(is_due.then_some(flipped_at));
        if is_due {
            self.end_interval();
        }
        Ok(())
    }

    fn end_interval(&mut self) {
        self.next_drain = Instant::now() + DRAIN_INTERVAL;
        for cpu in self.counters.dead_cpus() {
            self.follower.apply_events(&self.counters);
            self.counters.close_cpu(cpu);
        }
    }

    /// Adds those whose copies have been unwound since.
    fn add_held_counts(&mut self, clock_offset: u64) {
        let none = Stacks::default();
        self.held.retain_mut(|HeldCounts { stacks, counts }| {
            let recording = (&mut self.recording, clock_offset);
            let mut resolver =
                Resolver::new(recording, &mut self.follower, &self.counters.plans, [stacks, &none]);
            let copies = resolver.copies;
            for (key, count) in counts.extract_if(.., |(key, _)| !copies.is_kept(key.user_stack)) {
                resolver.add_sample(&key, &count, &mut self.limit);
            }
            !counts.is_empty()
        });
    }
}
