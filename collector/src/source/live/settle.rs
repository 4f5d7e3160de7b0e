//! Ends a recording: its events with their losses, and notices of what went wrong.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::accounts::{self, CpuLedger, Ledger};
use super::copies::Late;
use super::timers::Timers;
use super::{Capture, Moment};
use crate::files::MAX_FILES;
use crate::model::Origin;
use crate::process::Recording;
use crate::source::events::Machine;
use crate::text::{counted, thousands};

impl Capture {
    /// All that was sampled since the last call. Sampling goes on.
    pub fn take(&mut self) -> Result<Recording> {
        let recording = self.end_recording(Late::Cut)?;
        self.follower.tables.runtimes.codes.forget_idle(Instant::now());
        Ok(recording)
    }

    fn end_recording(&mut self, late: Late) -> Result<Recording> {
        let ended = Moment::now();
        self.note_round();
        self.sweep_and_drain(true, late)?;
        if late == Late::Wait {
            // Waiting for files is no mishap.
            self.last_round = Instant::now();
        }
        let ledgers: Vec<Ledger> =
            (0..self.counters.plans.len()).map(|event| self.ledger(event)).collect();
        let mut recording = std::mem::take(&mut self.recording);
        recording.architecture = crate::arch::host_architecture();
        let dropped = std::mem::take(&mut self.addresses_dropped);
        for (index, plan) in self.counters.plans.iter().enumerate() {
            let mut event = accounts::settle(plan, &self.ledgers[index], &ledgers[index]);
            event.add_dropped_addresses(dropped[index]);
            recording.events.push(event);
        }
        let waits = self.waits.as_mut().map(|waits| waits.settle(&mut recording));
        recording.events.extend(waits);
        self.ledgers = ledgers;
        let began = std::mem::replace(&mut self.began, ended);
        recording.origin = Origin {
            target: self.title.clone(),
            started: Some(began.1),
            duration: Duration::from_nanos(ended.0 - began.0),
            ran_to_end: false,
            is_wall: self.is_wall,
        };
        recording.notices = [self.notices.clone(), self.take_mishaps()].concat();
        recording.notices.extend(self.follower.tables.runtimes.notices.0.iter().cloned());
        self.limit.settle(&mut recording);
        // The tables serve all events, and the first keeps their counters.
        let tables = &mut self.follower.tables;
        for (name, count) in [
            ("process_evictions", &mut tables.evictions),
            ("row_evictions", &mut tables.rows.evictions),
        ] {
            let count = Some(std::mem::take(count)).filter(|count| *count > 0);
            recording.events[0].counters.extend(count.map(|count| (name.into(), count)));
        }
        Ok(recording)
    }

    pub fn finish(mut self) -> Result<Recording> {
        self.counters.stop();
        self.serve();
        self.end_recording(Late::Wait)
    }

    fn ledger(&self, event: usize) -> Ledger {
        let per_task =
            if self.counters.is_per_task(event) { self.counters.rings.len() as u64 } else { 0 };
        let program_on = |cpu| self.halves.totals_on(event, cpu);
        let metered = self.counters.metered(event, |cpu| program_on(cpu).period);
        let cpu_ledger = |(cpu, own)| CpuLedger {
            own,
            program: program_on(cpu),
            throttled_ns: self.follower.throttles.ns_at((event, cpu)),
        };
        Ledger {
            extra_timers: self.counters.timers(event).map_or(0, |_| Timers::COUNT - 1),
            cpus: (0..).zip(metered).map(cpu_ledger).collect(),
            usage: self.counters.usage(event),
            program: self.halves.totals(event),
            keys_drained: self.keys_drained[event],
            throttled_ns: self.follower.throttles.total_ns(event),
            inherited: self.follower.new_tasks * per_task,
        }
    }

    fn take_mishaps(&mut self) -> Vec<String> {
        let mut notices = Vec::new();
        let mut note = |count: &mut u64, sentence: fn(u64) -> String| {
            notices.extend(Some(std::mem::take(count)).filter(|count| *count > 0).map(sentence));
        };
        note(&mut self.follower.lost_events, |count| {
            format!(
                "The kernel dropped {}, so some short-lived processes may lack names.",
                counted(count, "mapping event")
            )
        });
        note(&mut self.follower.tracker.unreadable, |count| {
            format!(
                "Reading a process's mappings was refused {}: that needs CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH, and a security module may still forbid it.",
                counted(count, "time")
            )
        });
        note(&mut self.follower.tracker.modules.refused, |count| {
            format!(
                "More than {} files were mapped at once, so {} got no names and no unwind rows.",
                thousands(MAX_FILES as u64),
                counted(count, "mapping")
            )
        });
        note(&mut self.returned_cpus, |count| {
            format!(
                "A CPU came online {}, and was followed from at most a second later.",
                counted(count, "time")
            )
        });
        self.note_round();
        if !self.absence.is_zero() {
            notices.push(format!(
                "collector was stopped or held up for {}: processes that ended meanwhile may lack names.",
                crate::text::duration(std::mem::take(&mut self.absence))
            ));
        }
        let limit = Machine::this().max_sample_rate();
        let before = std::mem::replace(&mut self.rate_limit, limit);
        if limit < before {
            notices.push(format!(
                "kernel.perf_event_max_sample_rate fell from {before} to {limit} while we sampled, as it does when interrupts take long: a faster event is throttled."
            ));
        }
        notices
    }
}
