//! Keeps up with the processes: applies the kernel's events, and answers the program's requests.

use collector_common::python::CodeHeader;
use collector_common::request::{
    CODE_RECORD, CodeRequest, JAVA_CODE_REQUEST, ProcessRequest, UnwindRequest, V8_CODE_REQUEST,
};
use collector_common::unwind::UnwindEnd;
use collector_common::waits::Sleeper;

use super::copies::{Copies, Late, Walk};
use super::counters::Counters;
use super::marks::Marks;
use super::now;
use super::patience::News;
use super::sideband::{Notice, Records};
use super::throttles::Throttles;
use crate::process::container::Containers;
use crate::process::{Change, LiveMemory, TaskEvent, Tracker};
use crate::runtime::python;
use crate::unwind::bpf_tables::Tables;

pub struct Follower {
    pub tracker: Tracker,
    pub tables: Tables,
    pub containers: Containers,
    pub throttles: Throttles,
    pub copies: Copies,
    /// Tasks that the followed processes have started.
    pub new_tasks: u64,
    pub lost_events: u64,
    pub wants_drain: bool,
    /// Set by each event and request.
    pub has_heard: bool,
    /// Of the events and requests since the last [`Self::take_news`].
    new_bytes: usize,
    is_urgent: bool,
    marks: Option<Marks>,
    /// Events too recent to put in order: another CPU may still write an earlier one.
    waiting: Records,
    applied_until: u64,
}

impl Follower {
    pub fn new(tracker: Tracker, tables: Tables, marks: Option<Marks>) -> Self {
        Self {
            containers: Containers::new(tracker.procfs.root().into(), "/".into()),
            tracker,
            tables,
            throttles: Throttles::default(),
            copies: Copies::new(),
            new_tasks: 0,
            lost_events: 0,
            wants_drain: false,
            has_heard: false,
            new_bytes: 0,
            is_urgent: false,
            marks,
            waiting: Records::default(),
            applied_until: 0,
        }
    }

    fn mark(&self, pid: u32, is_target: bool) {
        self.marks.iter().filter(|it| it.is_ours_to_keep).for_each(|it| it.set(pid, is_target));
    }

    /// Also where the program does that at the exec: if it missed that, nothing would be profiled.
    pub fn mark_command(&self, pid: u32) {
        self.marks.iter().for_each(|marks| marks.set(pid, true));
    }

    pub fn has_waiting_events(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn take_news(&mut self) -> News {
        let signs = [
            &mut self.is_urgent,
            &mut self.tracker.modules.has_opened,
            &mut self.containers.has_found,
            &mut self.tables.has_met_runtime,
        ];
        let is_urgent = signs.map(std::mem::take).contains(&true);
        News {
            bytes: std::mem::take(&mut self.new_bytes).max(self.has_waiting_events().into()),
            is_urgent,
        }
    }

    /// Applies, in order, all that the kernel has reported up to now.
    pub fn apply_events(&mut self, counters: &Counters) {
        self.applied_until = now();
        self.new_bytes += self.waiting.read(counters.rings.values());
        while let Some((time, notice)) = self.waiting.next(self.applied_until) {
            self.has_heard = true;
            match notice {
                Notice::Task(_) | Notice::NewThread { .. } if !self.tracker.procfs.is_ours => {}
                Notice::Task(event) => self.apply_task_event(event, time),
                Notice::NewThread { pid } => self.new_tasks += u64::from(self.tracker.follows(pid)),
                Notice::Throttle { id, instance, stopped: true } => {
                    if let Some(throttle) = counters.throttle_of(id, time) {
                        self.throttles.begin(instance, throttle);
                    }
                }
                Notice::Throttle { instance, .. } => self.throttles.end(instance, time),
                Notice::Lost(count) => {
                    self.lost_events += count;
                    self.start_afresh();
                }
            }
        }
        self.refresh_tables();
    }

    pub fn refresh_tables(&mut self) {
        self.tables.refresh(|pid| self.tracker.space(pid, u64::MAX));
    }

    fn apply_task_event(&mut self, event: TaskEvent, time: u64) {
        let is_fork = matches!(event, TaskEvent::Fork { .. });
        match self.tracker.apply(event, time, now()) {
            Some(Change::NewImage(pid)) => {
                self.tables.withdraw(pid);
                if is_fork {
                    self.new_tasks += 1;
                    self.mark(pid, true);
                }
            }
            Some(Change::Stranger(pid)) => self.mark(pid, false),
            Some(Change::Extended(pid)) => self.tables.note_mapping(pid, false),
            Some(Change::Replaced(pid)) => {
                // Samples of the old code and the new must not meet under one key.
                self.wants_drain |= self.tables.knows(pid);
                self.is_urgent |= self.tables.knows(pid);
                self.tables.note_mapping(pid, true);
            }
            None => {}
        }
    }

    /// Events were missed: each process is read again from `/proc` at its next sample.
    pub fn start_afresh(&mut self) {
        self.tracker.distrust_all();
        self.tables.withdraw_all();
    }

    /// Returns the time of the request, if it has one.
    pub fn answer(&mut self, record: &[u8], counters: &Counters) -> Option<u64> {
        self.new_bytes += record.len();
        self.has_heard = true;
        if leading(record) == Some(CODE_RECORD) {
            self.tables.runtimes.codes.add(record);
            return leading::<CodeHeader>(record).map(|header| header.time);
        }
        if let Some(request) = leading::<CodeRequest>(record)
            && matches!(request.tag, JAVA_CODE_REQUEST | V8_CODE_REQUEST)
        {
            // The code may be moved or freed soon.
            self.is_urgent = true;
            self.tables.runtimes.learn(request, &self.tracker.procfs);
            return Some(request.time);
        }
        let Some(about) = leading::<ProcessRequest>(record) else {
            (self.wants_drain, self.is_urgent) = (true, true);
            return None;
        };
        if about.time > self.applied_until {
            self.apply_events(counters);
        }
        let pid = about.process.pid;
        let is_gone = self.tracker.is_gone(pid);
        if is_gone {
            self.containers.note_ended(about.process, about.cgroup);
        }
        // By the drain it may be gone.
        self.containers.of(about.process, about.cgroup);
        // Where we get no events, this is the only word of a new mapping.
        let is_followed = self.tracker.procfs.is_ours && self.tables.is_partial(about.process);
        if !is_followed && !self.tables.is_current(about.process, about.exec_pages) {
            self.tracker.learn(about.process, about.time, now());
            let (then, latest) =
                (self.tracker.space(pid, about.time), self.tracker.space(pid, u64::MAX));
            if then.map(std::ptr::from_ref) == latest.map(std::ptr::from_ref)
                && !self.tracker.is_gone(pid)
            {
                self.tables.publish(about.process, about.exec_pages, latest);
            }
        }
        if let Some(request) = leading::<UnwindRequest>(record) {
            let copy = &record[size_of::<UnwindRequest>()..];
            self.copies.unwind(&request, copy, (&self.tracker, &mut self.tables), Late::Keep);
        }
        Some(about.time)
    }

    pub fn retry_copies(&mut self, late: Late) {
        self.copies.retry((&self.tracker, &mut self.tables), late);
    }

    /// Unwinds a thread that is not running, from its live memory.
    pub fn unwind_sleeper(&mut self, sleeper: &Sleeper, late: Late) -> Walk {
        let (key, registers, time) = (&sleeper.wait.key, sleeper.registers, sleeper.time);
        self.containers.of(key.process, key.cgroup);
        self.tracker.learn(key.process, time, now());
        let mut memory = LiveMemory::of(&self.tracker.procfs, key.thread);
        let context = (&self.tracker, &mut self.tables.runtimes);
        self.copies.walk((registers, &mut memory), (key.process, time), context, late)
    }

    /// The script frames of such a thread, if `native` passes through an interpreter.
    pub fn sleepers_script(
        &mut self,
        sleeper: &Sleeper,
        native: &Walk,
    ) -> Option<(Vec<u64>, UnwindEnd)> {
        let (key, runtimes) = (&sleeper.wait.key, &mut self.tables.runtimes);
        let space = self.tracker.space(key.process.pid, sleeper.time)?;
        let code = native.frames.iter().filter_map(|frame| space.find(frame.address, sleeper.time));
        let process = (key.process, runtimes.interpreter_among(code)?);
        let mut memory = LiveMemory::of(&self.tracker.procfs, key.thread);
        python::walk_thread(process, sleeper.thread_pointer, &mut memory, runtimes)
    }

    /// With `sweep_before`, also lets go of what no sample from then on can need.
    pub fn after_drain(&mut self, sweep_before: Option<u64>) {
        self.copies.after_drain();
        let Some(drained_until) = sweep_before else { return };
        for pid in self.tracker.sweep(drained_until) {
            self.tables.withdraw(pid);
            self.mark(pid, false);
        }
        self.tables.evict_unused();
    }
}

fn leading<T: bytemuck::Pod>(record: &[u8]) -> Option<T> {
    record.get(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
}
