//! Event names, PMU discovery, opening with fallbacks, and explaining errors.

mod counter;

use std::os::fd::BorrowedFd;

pub use counter::{Counter, Reading};
use perf_event_open_sys::bindings as sys;

use crate::sample::{Event, Sampling};

/// What to sample, and how often.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Events")]
pub struct EventArgs {
    /// Event to sample, in perf's syntax; repeat it, or separate with commas
    #[arg(short = 'e', long = "event", value_name = "EVENT")]
    pub events: Vec<String>,
    /// Samples a second
    #[arg(short = 'F', long = "freq", value_name = "HZ", conflicts_with = "period")]
    pub frequency: Option<u64>,
    /// Take a sample every PERIOD events
    #[arg(short = 'c', long = "count", value_name = "PERIOD")]
    pub period: Option<u64>,
}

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
    /// With `name`, `precise_level`, `is_clock`, `measures_time` and `sampling` filled in.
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
    /// The count includes time in a privilege level that is not sampled, as a clock's does.
    pub counts_excluded: bool,
    attr: sys::perf_event_attr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BranchKind {
    History,
    CallStack,
}

/// Whose events a counter sees on its CPU.
#[derive(Clone, Copy, Debug)]
pub enum Scope<'a> {
    Cpu,
    Cgroup(BorrowedFd<'a>),
    Task { tid: u32, inherit: bool, enable_on_exec: bool },
}

/// Its message names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct OpenError {
    pub errno: rustix::io::Errno,
    message: String,
}

pub fn plan(args: &EventArgs, needs: &Needs) -> anyhow::Result<Plan> {
    // SKELETON
    let name = args.events.first().map_or("cpu-clock", String::as_str);
    let frequency = args.frequency.unwrap_or(needs.default_frequency);
    let sampling = args.period.map_or(Sampling::Frequency(frequency), Sampling::Period);
    let mut attr = sys::perf_event_attr { type_: sys::PERF_TYPE_SOFTWARE, ..Default::default() };
    attr.config = if name == "page-faults" { 2 } else { 0 };
    attr.__bindgen_anon_1.sample_period = args.period.unwrap_or(frequency);
    attr.set_freq(args.period.is_none().into());
    let is_clock = name == "cpu-clock";
    let event = Event {
        name: name.into(),
        is_clock,
        measures_time: is_clock,
        sampling: Some(sampling),
        ..Event::default()
    };
    let event = EventPlan {
        event,
        attr,
        record_registers: false,
        data_address: false,
        data_source: false,
        branches: None,
        cpu_wide_only: false,
        drop_user: false,
        drop_kernel: false,
        counts_excluded: false,
    };
    Ok(Plan { events: vec![event], notices: Vec::new() })
}

impl EventPlan {
    /// Opens the event, disabled, on the PMU that serves `cpu`; `None` if none does.
    pub fn open(&self, scope: Scope<'_>, cpu: u32) -> Result<Option<Counter>, OpenError> {
        Counter::open(self.attr, scope, cpu).map(Some)
    }
}
