//! From the command line to events that are known to open.

use anyhow::{Context, Result, bail, ensure};
use collector_common::IS_ARM64;
use collector_common::config::MAX_EVENTS;
use perf_event_open_sys::bindings as sys;

use super::encode::{Encoding, encode};
use super::explain::no_pmu;
use super::probe::{Part, Prober, Refusal, Wish, is_unsupported};
use super::spec::{Precision, Spec, parse_list};
use super::{BranchKind, Counter, EventArgs, Machine, OpenError, Scope, format_cpu_list};
use crate::model::{Event, Sampling, Unit};

/// Before this kernel, IBS has no per-task or cgroup events.
const IBS_FOLLOWS_TASKS: (u32, u32) = (6, 2);
/// Before this kernel, IBS does not say which operations load or store.
const IBS_HAS_SOURCES: (u32, u32) = (6, 1);

/// What the capture needs of its events.
pub struct Needs {
    pub default_frequency: u64,
    /// Ask for the record's own registers where the hardware has them.
    pub record_registers: bool,
    /// `sample_max_stack`: the stack maps' depth, less room for markers.
    pub max_stack: u16,
}

/// Events that were probed and are known to open.
pub struct Plan {
    pub events: Vec<EventPlan>,
    pub notices: Vec<String>,
}

pub struct EventPlan {
    /// With `name`, `precise_level`, `unit`, `measures_time` and `sampling` filled in.
    /// It has `PERF_SAMPLE_CALLCHAIN` if, and only if, `precise_level` is not 0.
    pub event: Event,
    /// The program's `sp`, `bp` and other registers are the record's (PEBS, not IBS).
    pub record_registers: bool,
    /// Samples carry a data address.
    pub data_address: bool,
    /// Samples carry a latency and a data source.
    pub data_source: bool,
    pub branches: Option<BranchKind>,
    /// The PMU refuses per-task and cgroup events, so the BPF program must pick the targets.
    pub cpu_wide_only: bool,
    /// The PMU refuses `exclude_*` bits, so the BPF program must drop these samples.
    pub drop_user: bool,
    pub drop_kernel: bool,
    /// The PMU samples every kind of operation, so the BPF program must keep loads and stores only.
    pub drop_without_memory: bool,
    /// A precise IP may be a virtual machine's. IBS cannot leave those out.
    pub samples_guests: bool,
    /// The count includes time in a privilege level that is not sampled, as a clock's does.
    pub counts_excluded: bool,
    /// One for each kind of core.
    pub(super) parts: Vec<Part>,
}

impl EventPlan {
    /// Opens the event, disabled, on the PMU that serves `cpu`; `None` if none does.
    pub fn open(&self, scope: Scope<'_>, cpu: u32) -> Result<Option<Counter>, OpenError> {
        self.part_for(cpu).map(|part| part.request.open(scope, cpu)).transpose()
    }

    /// The same with a fixed period in place of its own rate.
    pub fn open_with_period(
        &self,
        scope: Scope<'_>,
        cpu: u32,
        period: u64,
    ) -> Result<Option<Counter>, OpenError> {
        let Some(part) = self.part_for(cpu) else { return Ok(None) };
        let mut request = part.request.clone();
        request.attr.set_freq(0);
        request.attr.sample_period = period;
        request.open(scope, cpu).map(Some)
    }

    /// Its number among the kernel's software events, if it is one.
    pub fn software_id(&self) -> Option<u64> {
        let attr = &self.parts.first()?.request.attr;
        (attr.type_ == sys::PERF_TYPE_SOFTWARE).then_some(attr.config)
    }

    /// Makes it open at no more than `hertz` from now on, which the kernel would refuse.
    pub fn limit_frequency(&mut self, hertz: u64) {
        let attrs = self.parts.iter_mut().map(|part| &mut part.request.attr);
        for attr in attrs.filter(|attr| attr.freq() == 1) {
            attr.sample_period = attr.sample_period.min(hertz);
        }
    }

    pub(super) fn part_for(&self, cpu: u32) -> Option<&Part> {
        self.parts.iter().find(|part| part.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu)))
    }
}

pub fn plan(args: &EventArgs, needs: &Needs) -> Result<Plan> {
    plan_with(args, needs, &Prober::of_kernel(&Machine::this()))
}

pub(super) fn plan_with(args: &EventArgs, needs: &Needs, prober: &Prober<'_>) -> Result<Plan> {
    let mut planner = Planner { args, needs, prober, notices: Vec::new() };
    let events = match &*args.events {
        [] if args.memory => planner.events(&[load_event(prober.machine)?.to_owned()])?,
        [] => planner.default_event()?,
        spellings => planner.events(spellings)?,
    };
    Ok(Plan { events, notices: planner.notices })
}

/// What `--mem` samples unless told otherwise.
pub(super) fn load_event(machine: &Machine) -> Result<&'static str> {
    let cores = machine.core_pmus();
    if cores.iter().any(|pmu| pmu.alias("mem-loads").is_some()) {
        Ok("mem-loads")
    } else if machine.pmu("ibs_op").is_some() {
        Ok("ibs_op//")
    } else {
        bail!(
            "--mem needs a PMU that samples loads (Intel PEBS or AMD IBS), and this machine shows \
             none; `--mem -e page-faults` gives the addresses of first touches instead"
        )
    }
}

struct Planner<'a> {
    args: &'a EventArgs,
    needs: &'a Needs,
    prober: &'a Prober<'a>,
    notices: Vec<String>,
}

impl Planner<'_> {
    fn notify(&mut self, notice: String) {
        if !self.notices.contains(&notice) {
            self.notices.push(notice);
        }
    }

    fn default_event(&mut self) -> Result<Vec<EventPlan>> {
        let is_absent = |error: &anyhow::Error| {
            error.downcast_ref::<OpenError>().is_some_and(|error| is_unsupported(error.errno))
        };
        let machine = self.prober.machine;
        match self.events(&[if IS_ARM64 { "cycles" } else { "cycles:P" }.to_owned()]) {
            Ok(events) if events[0].event.precise_level == 0 => {
                let reason = if IS_ARM64 {
                    "arm64's PMU has no precise samples"
                } else {
                    "no precise level opens here"
                };
                self.notify(format!("{reason}: sampling plain cycles"));
                Ok(events)
            }
            Err(error) if is_absent(&error) && self.args.branches.is_none() => {
                let reason = match &*machine.core_pmus() {
                    [] => "this machine has no hardware PMU",
                    _ => "this machine's PMU cannot sample cycles",
                };
                self.notify(format!("{reason}: sampling cpu-clock, which is not precise"));
                self.events(&["cpu-clock".to_owned()])
            }
            Err(error) if is_absent(&error) && machine.core_pmus().is_empty() => {
                bail!("--branch-stack needs the CPU's branch records, but {}", no_pmu(machine))
            }
            result => result,
        }
    }

    fn events(&mut self, lists: &[String]) -> Result<Vec<EventPlan>> {
        let mut specs = Vec::new();
        for list in lists {
            specs.extend(parse_list(list).with_context(|| format!("event {list:?}"))?);
            if list.contains('{') {
                self.notify("the events of a group are sampled each on its own".into());
            }
        }
        ensure!(
            specs.len() <= MAX_EVENTS,
            "{} events are too many: give at most {MAX_EVENTS}",
            specs.len()
        );
        let mut encodings = Vec::new();
        for spec in &mut specs {
            let name = spec.name_at(spec.precision.least);
            encodings.push(self.encode(spec).with_context(|| format!("event {name:?}"))?);
        }
        self.check_flags(&encodings.concat())?;

        let mut events: Vec<EventPlan> = Vec::new();
        for (spec, encodings) in specs.iter().zip(&encodings) {
            let plan = self.event(spec, encodings)?;
            let name = &plan.event.name;
            ensure!(
                events.iter().all(|other| other.event.name != *name),
                "the event {name:?} is given twice; drop one, or tell them apart with /name=NAME/"
            );
            events.push(plan);
        }
        Ok(events)
    }

    /// A flag goes to the events that can take it, and there must be one.
    fn check_flags(&self, encodings: &[Encoding]) -> Result<()> {
        let args = self.args;
        ensure!(
            !(args.memory && IS_ARM64 && encodings.iter().any(Encoding::is_hardware)),
            "on arm64 only SPE gives the addresses of loads, and collector does not use it; \
             `--mem -e page-faults` gives those of first touches"
        );
        ensure!(
            !args.memory || encodings.iter().any(Encoding::has_data_address),
            "--mem needs an event that has data addresses: page-faults, or a precise hardware \
             event; without -e it picks one"
        );
        ensure!(
            args.branches.is_none() || encodings.iter().any(Encoding::is_hardware),
            "--branch-stack needs a hardware event, such as cycles"
        );
        ensure!(
            args.load_latency.is_none() || encodings.iter().any(Encoding::takes_threshold),
            "--ldlat needs a load event with a threshold: Intel's mem-loads, or ibs_op from Zen 5 on"
        );
        Ok(())
    }

    /// The threshold becomes a term, so that the event's name tells which loads were left out.
    fn encode(&self, spec: &mut Spec) -> Result<Vec<Encoding>> {
        /// perf's default, which leaves out most hits in the first two caches.
        const INTEL_THRESHOLD: u16 = 30;
        let encodings = encode(spec, self.prober.machine)?;
        let is_ibs = encodings[0].is_ibs();
        let default = (self.args.events.is_empty() && !is_ibs).then_some(INTEL_THRESHOLD);
        match self.args.load_latency.or(default) {
            Some(cycles) if encodings.iter().all(Encoding::takes_threshold) => {
                ensure!(
                    !is_ibs || (cycles % 128 == 0 && (128..=2048).contains(&cycles)),
                    "on AMD, --ldlat is a multiple of 128 from 128 to 2048"
                );
                spec.add_term(format!("ldlat={cycles}"));
                encode(spec, self.prober.machine)
            }
            _ => Ok(encodings),
        }
    }

    fn wish<'s>(&mut self, spec: &'s Spec, encoding: &Encoding) -> Wish<'s> {
        let (args, machine) = (self.args, self.prober.machine);
        let frequency = Sampling::Frequency(args.frequency.unwrap_or(self.needs.default_frequency));
        let asked = encoding.sampling.or(args.period.map(Sampling::Period)).unwrap_or(frequency);
        let (sampling, notice) = machine.limit_rate(asked, encoding.is_clock());
        notice.into_iter().for_each(|notice| self.notify(notice));

        let mut precision = spec.precision;
        if args.memory && encoding.is_hardware() && precision.least == 0 {
            // Only a precise record holds an address.
            precision = Precision { least: 1, highest: true };
        }
        if precision.least > 0 && !encoding.is_hardware() {
            let name = spec.name_at(precision.least);
            self.notify(format!("{name} is a software event, whose samples are never precise"));
        } else if precision.least > 0 && IS_ARM64 {
            self.notify(crate::arch::IGNORES_PRECISE_LEVEL.into());
            precision = Precision { least: 0, highest: false };
        }
        Wish {
            spec,
            precision,
            sampling,
            max_stack: self.needs.max_stack,
            record_registers: self.needs.record_registers,
            memory: args.memory && encoding.has_data_address(),
            branches: args.branches.filter(|_| encoding.is_hardware()),
        }
    }

    /// One kind of core may lack an event that another has.
    fn parts(&mut self, encodings: &[Encoding], wish: Wish<'_>) -> Result<Vec<Part>, OpenError> {
        let (mut parts, mut absence) = (Vec::new(), None);
        for encoding in encodings {
            match self.prober.tune(encoding, wish) {
                Ok(part) => parts.push(part),
                Err(Refusal::Wholly(error)) if is_unsupported(error.errno) => absence = Some(error),
                Err(refusal) => return Err(refusal.into()),
            }
        }
        absence.filter(|_| parts.is_empty()).map_or(Ok(parts), Err)
    }

    fn tell_of_cores(&mut self, name: &str, parts: &[Part]) {
        if parts.iter().any(|part| part.level() != parts[0].level()) {
            let levels = parts.iter().map(|part| format!("{} on {}", part.level(), part.pmu_name));
            self.notify(format!(
                "{name} has precise level {}",
                levels.collect::<Vec<_>>().join(", ")
            ));
        }
        let Some(served) = parts.iter().map(|part| part.cpus.clone()).collect::<Option<Vec<_>>>()
        else {
            return;
        };
        let (served, mut others) =
            (served.concat(), self.prober.machine.online_cpus().unwrap_or_default());
        others.retain(|cpu| !served.contains(cpu));
        if !others.is_empty() {
            let others = format_cpu_list(&others);
            self.notify(format!(
                "{name} is not an event of CPUs {others}, so it takes no samples there"
            ));
        }
    }

    fn event(&mut self, spec: &Spec, encodings: &[Encoding]) -> Result<EventPlan> {
        let encoding = &encodings[0];
        let wish = self.wish(spec, encoding);
        let mut parts = self.parts(encodings, wish)?;

        // One program serves all kinds of core, so their samples must have one shape.
        let precise_level =
            parts.iter().map(Part::level).filter(|&level| level > 0).min().unwrap_or(0);
        let record_registers = parts.iter().all(|part| part.samples(sys::PERF_SAMPLE_REGS_INTR));
        for part in &mut parts {
            if precise_level > 0 {
                part.ask_for_chain(wish.max_stack);
            }
            if !record_registers {
                part.forgo_registers();
            }
        }
        let shown_level = if encoding.is_ibs() { spec.precision.least } else { precise_level };
        let name = encoding.label.clone().unwrap_or_else(|| spec.name_at(shown_level));
        self.tell_of_cores(&name, &parts);

        if parts.iter().any(|part| part.has_bare_records)
            && (wish.memory || wish.branches.is_some())
        {
            self.notify(format!(
                "the precise records of this machine hold only the IP, as in a KVM guest, so {name} \
                 has no data addresses, latencies, sources or branches"
            ));
        }
        let version = self.prober.machine.kernel_version();
        let samples_operations =
            wish.memory && encoding.pmu.as_ref().is_some_and(|pmu| pmu.name == "ibs_op");
        if samples_operations && version < Some(IBS_HAS_SOURCES) {
            self.notify(format!(
                "before Linux 6.1, {name} has no memory fields, and samples every kind of operation"
            ));
        }

        let through_ibs = parts[0].through_ibs;
        let (no_user, no_kernel) = (spec.leaves_out('u', "ukh"), spec.leaves_out('k', "ukh"));
        let is_clock = encoding.is_clock();
        Ok(EventPlan {
            event: Event {
                name,
                precise_level,
                unit: if is_clock { Unit::Nanoseconds } else { Unit::Count },
                // IBS counts cycles, but with `--mem` it is the loads among them that matter.
                measures_time: encoding.measures_time() && !(wish.memory && encoding.is_ibs()),
                sampling: Some(wish.sampling),
                ..Event::default()
            },
            record_registers,
            data_address: wish.memory,
            data_source: parts[0].samples(sys::PERF_SAMPLE_DATA_SRC),
            branches: wish.branches,
            cpu_wide_only: through_ibs && version < Some(IBS_FOLLOWS_TASKS),
            drop_user: through_ibs && no_user,
            drop_kernel: through_ibs && no_kernel,
            drop_without_memory: samples_operations && version >= Some(IBS_HAS_SOURCES),
            samples_guests: precise_level > 0
                && encoding.is_hardware()
                && parts.iter().any(|part| part.request.attr.exclude_guest() == 0),
            counts_excluded: (is_clock || through_ibs) && (no_user || no_kernel || spec.has('I')),
            parts,
        })
    }
}
