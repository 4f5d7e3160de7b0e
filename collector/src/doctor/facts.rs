//! What `doctor` finds out. The names of the fields are those of `doctor --json`.

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use serde::Serialize;

use crate::source::events::{
    Availability, BranchKind, Catalog, Holders, Machine, Obstacle, Pmu, Privileges, format_cpu_list,
};
use crate::source::live::user_reads_can_hang;

#[derive(Serialize)]
pub struct Facts {
    /// As `uname -m` prints it.
    pub architecture: &'static str,
    pub kernel: String,
    #[serde(skip)]
    pub kernel_version: Option<(u32, u32)>,
    #[serde(skip)]
    pub user_reads_can_hang: bool,
    pub btf: bool,
    pub cpu: Option<String>,
    pub online_cpus: usize,
    /// The hypervisor, or `null` on bare metal.
    pub virtualization: Option<String>,
    pub privileges: Access,
    pub perf_event_paranoid: Option<i32>,
    pub kptr_restrict: Option<u32>,
    /// The PMUs that can sample.
    pub pmus: Vec<PmuFacts>,
    /// `null` when probing is refused.
    pub default_event: Option<String>,
    pub memory_event: Option<&'static str>,
    pub limits: Limits,
    pub holders: Vec<HolderFacts>,
    /// Processes that may hold a PMU, but whose descriptors we may not see.
    pub uninspected_processes: usize,
}

#[derive(Serialize)]
pub struct Access {
    pub root: bool,
    pub missing_capabilities: Vec<&'static str>,
    pub user_namespace: bool,
    pub seccomp: bool,
    pub lockdown: Option<String>,
    #[serde(skip)]
    pub obstacle: Option<Obstacle>,
}

#[derive(Serialize)]
pub struct PmuFacts {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: u32,
    pub model: Option<String>,
    /// `null` if it serves them all.
    pub cpus: Option<String>,
    /// The highest level at which cycles open; `null` if that cannot be told.
    pub precise_level: Option<u8>,
    /// Whether the kernel confirmed the level. If not, it is what sysfs says.
    pub probed: bool,
    /// Its PEBS records hold only the IP, as in a KVM guest.
    pub bare_records: bool,
    /// How many branch records (LBR) it keeps, if sysfs says.
    pub branch_records: Option<u32>,
    /// The modes of `--branch-stack` that open.
    pub branch_stack_modes: Vec<&'static str>,
    pub busy: bool,
}

#[derive(Serialize)]
pub struct Limits {
    pub max_sample_rate: u64,
    pub max_stack: u32,
    /// The hard limit, to which we raise the soft one; `null` for none.
    pub descriptors: Option<u64>,
}

#[derive(Serialize)]
pub struct HolderFacts {
    pub pid: u32,
    pub command: String,
    /// By name; `null` for an event whose PMU the kernel does not tell.
    pub pmus: Vec<Option<String>>,
}

impl Facts {
    pub fn gather(machine: &Machine, catalog: &Catalog<'_>, bpf_loads: fn() -> bool) -> Self {
        let all_pmus = machine.pmus();
        let ibs = all_pmus.iter().filter(|pmu| pmu.is_ibs()).cloned();
        let sampling_pmus = machine.core_pmus().into_iter().chain(ibs);
        let holders = Holders::scan(machine);
        let pmu_name = |kind| {
            let pmu = all_pmus.iter().find(|pmu| pmu.kind == kind);
            pmu.map_or_else(|| format!("type {kind}"), |pmu| pmu.name.clone())
        };
        let [kernel, build] = ["osrelease", "version"]
            .map(|name| machine.setting(name).unwrap_or_else(|| "unknown".to_owned()));
        Self {
            user_reads_can_hang: user_reads_can_hang(&kernel, &build),
            architecture: std::env::consts::ARCH,
            kernel,
            kernel_version: machine.kernel_version(),
            btf: machine.path("sys/kernel/btf/vmlinux").exists(),
            cpu: machine.cpu_info("model name"),
            online_cpus: machine.online_cpus().map_or(0, |cpus| cpus.len()),
            virtualization: machine.is_virtual().then(|| hypervisor(machine)),
            privileges: Access::of(machine, catalog, bpf_loads),
            perf_event_paranoid: machine.setting("perf_event_paranoid"),
            kptr_restrict: machine.setting("kptr_restrict"),
            pmus: sampling_pmus.map(|pmu| PmuFacts::of(&pmu, catalog)).collect(),
            default_event: default_event(machine, catalog),
            memory_event: catalog.load_event(),
            limits: Limits {
                max_sample_rate: machine.max_sample_rate(),
                max_stack: machine.max_stack(),
                descriptors: getrlimit(Resource::Nofile).maximum,
            },
            holders: (holders.processes.into_iter())
                .map(|holder| HolderFacts {
                    pmus: holder.pmu_kinds.iter().map(|kind| kind.map(pmu_name)).collect(),
                    pid: holder.pid,
                    command: holder.command,
                })
                .collect(),
            uninspected_processes: holders.unreadable,
        }
    }
}

fn hypervisor(machine: &Machine) -> String {
    let name =
        machine.read("sys/hypervisor/type").or_else(|| machine.read("sys/class/dmi/id/sys_vendor"));
    name.filter(|name| !name.is_empty()).unwrap_or_else(|| "unknown hypervisor".into())
}

fn default_event(machine: &Machine, catalog: &Catalog<'_>) -> Option<String> {
    match catalog.probe("cycles", None) {
        Availability::Opens(0) => Some("cycles".into()),
        Availability::Opens(level) => Some(format!("cycles:{}", "p".repeat(level.into()))),
        Availability::Unknown(_) if !machine.core_pmus().is_empty() => None,
        _ => Some("cpu-clock".into()),
    }
}

impl Access {
    fn of(machine: &Machine, catalog: &Catalog<'_>, bpf_loads: fn() -> bool) -> Self {
        let privileges = Privileges::of(machine);
        // Capabilities do not show what a filter or a security module denies. Trying does.
        let perf_refusal = || match catalog.probe("cpu-clock", None) {
            Availability::Opens(_) => None,
            Availability::Unknown(errno) => Some(privileges.perf_obstacle(errno)),
            Availability::Absent => Some(privileges.perf_obstacle(Errno::NOSYS)),
        };
        let bpf_refusal = || (!bpf_loads()).then(|| privileges.policy("bpf"));
        Self {
            obstacle: privileges.obstacle().or_else(perf_refusal).or_else(bpf_refusal),
            root: rustix::process::geteuid().is_root(),
            missing_capabilities: privileges.missing(),
            user_namespace: privileges.in_user_namespace,
            seccomp: privileges.seccomp,
            lockdown: privileges.lockdown,
        }
    }
}

impl PmuFacts {
    fn of(pmu: &Pmu, catalog: &Catalog<'_>) -> Self {
        let cycles = catalog.probe_cycles(pmu, None);
        let modes = [(BranchKind::History, "history"), (BranchKind::CallStack, "call-stack")];
        let opens = |kind| matches!(catalog.probe_cycles(pmu, Some(kind)), Availability::Opens(_));
        Self {
            name: pmu.name.clone(),
            kind: pmu.kind,
            model: pmu.capability("pmu_name"),
            cpus: pmu.cpus.as_deref().map(format_cpu_list),
            precise_level: match cycles {
                Availability::Opens(level) => Some(level),
                Availability::Unknown(_) => catalog.advertised_level(pmu),
                Availability::Absent => None,
            },
            probed: !matches!(cycles, Availability::Unknown(_)),
            bare_records: catalog.has_bare_records(pmu),
            branch_records: pmu.capability("branches").filter(|&depth| depth > 0),
            branch_stack_modes: modes
                .iter()
                .filter(|mode| opens(mode.0))
                .map(|mode| mode.1)
                .collect(),
            busy: cycles == Availability::Unknown(Errno::BUSY),
        }
    }
}
