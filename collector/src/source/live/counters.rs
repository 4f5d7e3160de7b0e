//! Opens the events for a target, and keeps them open as CPUs come and go.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result, bail};
use rustix::event::epoll;
use rustix::io::Errno;

use super::meters::{Metered, Meters};
use super::program::Program;
use super::selection::Selection;
use super::sideband::Ring;
use super::target::Target;
use super::throttles::Throttle;
use super::timers::Timers;
use crate::process::Procfs;
use crate::source::events;
use crate::source::events::{Counter, EventPlan, Machine, Scope};
use crate::{HashMap, IndexMap};

const LISTING_ATTEMPTS: usize = 8;

/// An event's index, and a CPU.
pub type Place = (usize, u32);

struct Opened {
    counter: Counter,
    event: usize,
    cpu: u32,
    tid: Option<u32>,
    /// False for all but one of a clock's timers, which would each count the same time.
    is_counted: bool,
}

/// An event's readings, summed over its counters.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub count: u64,
    pub enabled_ns: u64,
    pub running_ns: u64,
    pub counters: u64,
}

pub struct Counters {
    pub plans: Vec<EventPlan>,
    pub target: Target,
    pub rings: BTreeMap<u32, Ring>,
    /// Readable when any ring is.
    pub readiness: OwnedFd,
    selection: Selection,
    chosen_cpus: Option<Vec<u32>>,
    cpu_limit: u32,
    ring_bytes: usize,
    /// By the kernel's ID.
    opened: IndexMap<u64, Opened>,
    /// What the counters of CPUs that went offline had counted.
    retired: Vec<Usage>,
    meters: Option<Meters>,
}

impl Counters {
    pub fn new(
        plans: Vec<EventPlan>,
        target: Target,
        selection: Selection,
        chosen_cpus: Option<Vec<u32>>,
        meters: Option<Meters>,
        sizes: &super::sizes::Sizes,
    ) -> Result<Self> {
        Ok(Self {
            retired: vec![Usage::default(); plans.len()],
            plans,
            target,
            rings: BTreeMap::new(),
            readiness: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            selection,
            chosen_cpus,
            cpu_limit: sizes.cpus,
            ring_bytes: sizes.event_bytes,
            opened: IndexMap::default(),
            meters,
        })
    }

    pub fn is_per_task(&self, event: usize) -> bool {
        self.selection.is_per_task(&self.target, &self.plans[event])
    }

    /// Describes the stop of the event that has this ID, if it is one of ours.
    pub fn throttle_of(&self, id: u64, since: u64) -> Option<Throttle> {
        let Opened { counter, event, cpu, .. } = self.opened.get(&id)?;
        Some(Throttle { id, place: (*event, *cpu), is_sibling: counter.has_leader(), since })
    }

    pub fn restart(&self, id: u64) {
        // It fails only for an event whose CPU or task is gone.
        let _ = self.opened.get(&id).map(|opened| opened.counter.restart());
    }

    pub fn timers(&self, event: usize) -> Option<Timers> {
        Timers::of(&self.plans[event]).filter(|_| self.meters_of(event).is_some())
    }

    fn meters_of(&self, event: usize) -> Option<&Meters> {
        self.meters.as_ref().filter(|_| !self.is_per_task(event))
    }

    fn samples_on(&self, cpu: u32) -> bool {
        self.chosen_cpus.as_ref().is_none_or(|chosen| chosen.contains(&cpu))
    }

    /// The rings come first, so that no mapping of a sampled process is missed.
    pub fn open_rings(&mut self) -> Result<()> {
        events::online_cpus()?.into_iter().try_for_each(|cpu| self.open_ring(cpu))
    }

    fn open_ring(&mut self, cpu: u32) -> Result<()> {
        let ring =
            Ring::open(cpu, self.ring_bytes, self.plans.iter().any(|plan| plan.data_address))?;
        epoll::add(&self.readiness, &ring, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        for opened in self.opened.values().filter(|opened| opened.cpu == cpu) {
            opened.counter.redirect_to(&ring.counter)?;
        }
        self.rings.insert(cpu, ring);
        Ok(())
    }

    /// False if the target's threads came and went too fast to be sure of having them all.
    pub fn start(&mut self, program: &Program, procfs: &Procfs) -> Result<bool> {
        // Slow interrupts make the kernel lower its rate limit, and refuse what opens after that.
        let is_complete = self.open_all(program, procfs)?;
        self.enable(|_| true)?;
        Ok(is_complete)
    }

    fn enable(&self, is_wanted: impl Fn(&Opened) -> bool) -> Result<()> {
        // The events of our own thread are for its children, whose exec enables them.
        for opened in self.opened.values().filter(|it| it.tid != Some(0) && is_wanted(it)) {
            let name = &self.plans[opened.event].event.name;
            opened.counter.enable().with_context(|| format!("cannot enable {name}"))?;
        }
        Ok(())
    }

    fn open_all(&mut self, program: &Program, procfs: &Procfs) -> Result<bool> {
        let has_per_task = (0..self.plans.len()).any(|event| self.is_per_task(event));
        let is_complete = !has_per_task || self.open_for_tasks(program, procfs)?;
        let cpus: Vec<u32> = self.rings.keys().copied().collect();
        cpus.into_iter().try_for_each(|cpu| self.open(program, None, cpu))?;
        Ok(is_complete)
    }

    fn open_for_tasks(&mut self, program: &Program, procfs: &Procfs) -> Result<bool> {
        let mut is_complete = false;
        // A thread that starts while we open may or may not have inherited the events, so that
        // opening them for it could count it twice. Start over until the list holds still.
        for _ in 0..LISTING_ATTEMPTS {
            self.opened.clear();
            let threads = self.threads(procfs);
            for &tid in &threads {
                // A task's event also works on a CPU that comes online later.
                (0..self.cpu_limit).try_for_each(|cpu| self.open(program, Some(tid), cpu))?;
            }
            is_complete = self.threads(procfs).iter().all(|tid| threads.contains(tid));
            if is_complete {
                break;
            }
        }
        if self.opened.is_empty() {
            bail!(
                "the target ended before it could be profiled: start it with `collector run -- COMMAND`"
            );
        }
        Ok(is_complete)
    }

    fn threads(&self, procfs: &Procfs) -> Vec<u32> {
        match &self.target {
            Target::Processes(pids) => pids.iter().flat_map(|pid| procfs.threads(*pid)).collect(),
            Target::Threads(tids) => tids.clone(),
            // Our own thread's events stay off. Its children inherit them, and an exec turns them on.
            Target::Children => vec![0],
            Target::Machine | Target::Cgroup(_) => Vec::new(),
        }
    }

    fn open(&mut self, program: &Program, tid: Option<u32>, cpu: u32) -> Result<()> {
        if !self.samples_on(cpu) {
            return Ok(());
        }
        let enable_on_exec = tid == Some(0);
        let scope = match (&self.target, tid) {
            (target, Some(tid)) => {
                Scope::Task { tid, inherit: !matches!(target, Target::Threads(_)), enable_on_exec }
            }
            (Target::Cgroup(cgroup), None) if self.selection == Selection::ByEvent => {
                Scope::Cgroup(cgroup.directory.as_fd())
            }
            (_, None) => Scope::Cpu,
        };
        let ring = self.rings.get(&cpu);
        let mut wanted = Vec::new();
        for event in (0..self.plans.len()).filter(|it| self.is_per_task(*it) == tid.is_some()) {
            match self.timers(event) {
                Some(timers) => wanted.extend(
                    (0..).zip(timers.intervals()).map(|(timer, ns)| (event, Some(ns), timer == 0)),
                ),
                None => wanted.push((event, None, true)),
            }
        }
        for (event, period, is_counted) in wanted {
            let plan = &self.plans[event];
            let opened = match period {
                Some(period) => plan.open_with_period(scope, cpu, period),
                None => plan.open(scope, cpu),
            };
            let counter = match opened {
                Ok(Some(counter)) => counter,
                Ok(None) => continue,
                Err(error) if error.errno == Errno::SRCH || ring.is_none() => continue,
                Err(error) => return Err(error.into()),
            };
            let failed = |action| format!("cannot {action} {}", plan.event.name);
            counter
                .attach_program(program.for_event(event)?)
                .with_context(|| failed("attach the BPF program to"))?;
            if let Some(ring) = ring {
                counter
                    .redirect_to(&ring.counter)
                    .with_context(|| failed("follow the throttling of"))?;
            }
            let id = counter.read().with_context(|| failed("read"))?.id;
            if let Some(meters) = self.meters_of(event).filter(|_| is_counted) {
                meters.add(event, cpu, &counter).with_context(|| failed("meter"))?;
            }
            self.opened.insert(id, Opened { counter, event, cpu, tid, is_counted });
        }
        Ok(())
    }

    /// The CPUs whose rings have died. Finding out interrupts every CPU.
    pub fn dead_cpus(&mut self) -> Vec<u32> {
        self.rings.iter_mut().filter_map(|(cpu, ring)| ring.is_dead().then_some(*cpu)).collect()
    }

    pub fn close_cpu(&mut self, cpu: u32) {
        if let Some(ring) = self.rings.remove(&cpu) {
            // A task's event that was redirected keeps the ring's file alive.
            let _ = epoll::delete(&self.readiness, &ring);
        }
        for (_, opened) in self.opened.extract_if(.., |_, it| it.cpu == cpu && it.tid.is_none()) {
            if !opened.is_counted {
                continue;
            }
            let (reading, retired) =
                (opened.counter.read().unwrap_or_default(), &mut self.retired[opened.event]);
            self.meters.iter().for_each(|meters| meters.remove(opened.event, cpu));
            retired.count += reading.count;
            retired.enabled_ns += reading.enabled_ns;
            retired.running_ns += reading.running_ns;
        }
    }

    /// Returns the CPUs that have come online and are now followed.
    pub fn open_new_cpus(&mut self, program: &Program, mut online: Vec<u32>) -> Vec<u32> {
        online.retain(|&cpu| {
            if cpu >= self.cpu_limit || self.rings.contains_key(&cpu) {
                return false;
            }
            let opened = self.open_ring(cpu).is_ok() && self.start_on(program, cpu).is_ok();
            if !opened {
                // It is still on its way up, or down again: the next look retries.
                self.close_cpu(cpu);
            }
            opened
        });
        online
    }

    fn start_on(&mut self, program: &Program, cpu: u32) -> Result<()> {
        let limit = Machine::this().max_sample_rate();
        self.plans.iter_mut().for_each(|plan| plan.limit_frequency(limit));
        self.open(program, None, cpu)?;
        self.enable(|opened| opened.cpu == cpu && opened.tid.is_none())
    }

    pub fn stop(&mut self) {
        for opened in self.opened.values() {
            // It fails only for an event that has stopped already.
            let _ = opened.counter.disable();
        }
        self.meters.iter_mut().for_each(|meters| meters.stop(self.cpu_limit));
    }

    fn counted(&self, event: usize) -> impl Iterator<Item = &Opened> {
        self.opened.values().filter(move |opened| opened.event == event && opened.is_counted)
    }

    /// The target's part of the event on each CPU. Empty unless the program meters it.
    pub fn metered(&self, event: usize, sampled: impl Fn(u32) -> u64) -> Vec<Metered> {
        let Some(meters) = self.meters_of(event) else { return Vec::new() };
        let counters: HashMap<u32, &Counter> =
            self.counted(event).map(|opened| (opened.cpu, &opened.counter)).collect();
        let part = |cpu| {
            if !self.samples_on(cpu) {
                return Metered::default();
            }
            let reading = counters.get(&cpu).and_then(|counter| counter.read().ok());
            meters.read(event, cpu, reading.unwrap_or_default().count, sampled(cpu))
        };
        (0..self.cpu_limit).map(part).collect()
    }

    pub fn usage(&self, event: usize) -> Usage {
        let mut usage = self.retired[event];
        let mut enabled_by_task: HashMap<u32, u64> = HashMap::default();
        for opened in self.counted(event) {
            let reading = opened.counter.read().unwrap_or_default();
            usage.count += reading.count;
            usage.running_ns += reading.running_ns;
            usage.counters += 1;
            match opened.tid {
                // Each of a task's counters is enabled all the while, and runs only on its own CPU.
                Some(tid) if self.chosen_cpus.is_none() => {
                    let enabled = enabled_by_task.entry(tid).or_default();
                    *enabled = reading.enabled_ns.max(*enabled);
                }
                Some(_) => usage.enabled_ns += reading.running_ns,
                None => usage.enabled_ns += reading.enabled_ns,
            }
        }
        usage.enabled_ns += enabled_by_task.values().sum::<u64>();
        usage
    }
}
