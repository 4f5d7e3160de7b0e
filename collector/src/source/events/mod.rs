//! Event names, PMU discovery, opening with fallbacks, and explaining errors.
//!
//! A spelling is parsed (`spec`), encoded for each PMU that has it (`encode`), and probed for the
//! best attributes that open (`probe`). `plan` does that for a command line.

mod args;
mod catalog;
mod counter;
mod cpus;
mod encode;
mod explain;
mod holders;
mod limits;
mod machine;
mod names;
mod plan;
mod pmu;
mod privilege;
mod probe;
mod spec;
mod vendor;

pub use args::{BranchKind, EventArgs};
pub(crate) use args::{HIGHEST_FREQUENCY, check_period};
pub use catalog::{Availability, Catalog, Entry, Kind};
pub use collector_common::config::MAX_EVENTS;
pub use counter::Counter;
pub(crate) use cpus::OnlineCpus;
pub use cpus::{format_cpu_list, online_cpus, parse_cpu_list, select_cpus};
pub use explain::OpenError;
pub use holders::{Holder, Holders};
pub use limits::raise_descriptor_limit;
pub use machine::Machine;
pub use plan::{EventPlan, Needs, Plan, plan};
pub use pmu::Pmu;
pub use privilege::{Obstacle, Privileges, explain_bpf_refusal};

pub use crate::sys::perf_event::{Reading, Scope};

#[cfg(test)]
pub(crate) mod tests;
