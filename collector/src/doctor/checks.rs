//! What the facts mean for a user, and the command that improves each.

use serde::Serialize;

use super::facts::{Facts, PmuFacts};
use crate::source::events::Privileges;
use crate::source::live::OLDEST_KERNEL;
use crate::text::printable;

const UNWINDER_KERNEL: (u32, u32) = (6, 1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    /// Profiling works, but without something.
    Limited,
    /// Profiling does not work.
    Problem,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Status,
    pub summary: String,
    /// Present unless the status is `Ok`.
    pub fix: Option<String>,
}

struct Finding(Status, String, Option<String>);

fn ok(summary: impl Into<String>) -> Finding {
    Finding(Status::Ok, summary.into(), None)
}

fn limited(summary: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding(Status::Limited, summary.into(), Some(fix.into()))
}

fn problem(summary: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding(Status::Problem, summary.into(), Some(fix.into()))
}

pub fn all(facts: &Facts) -> Vec<Check> {
    let findings = [
        ("kernel", kernel(facts)),
        ("btf", btf(facts)),
        ("privileges", privileges(facts)),
        ("paranoid", paranoid(facts)),
        ("kernel_symbols", kernel_symbols(facts)),
        ("virtualization", virtualization(facts)),
        ("pmu", pmu(facts)),
        ("precise", precise(facts)),
        ("memory", memory(facts)),
        ("lbr", branch_records(facts)),
        ("sample_rate", sample_rate(facts)),
        ("stack_depth", stack_depth(facts)),
        ("descriptors", descriptors(facts)),
        ("holders", holders(facts)),
    ];
    findings
        .map(|(name, Finding(status, summary, fix))| Check { name, status, summary, fix })
        .into()
}

fn kernel(facts: &Facts) -> Finding {
    const FIX: &str = "boot 6.1.36, 6.4 or later (Debian: `sudo apt install linux-image-amd64`)";
    let release = &facts.kernel;
    match facts.kernel_version {
        Some(version) if version < OLDEST_KERNEL => {
            let (major, minor) = OLDEST_KERNEL;
            problem(format!("{release} is older than {major}.{minor}, the oldest that works"), FIX)
        }
        Some(version) if version < UNWINDER_KERNEL || facts.user_reads_can_hang => limited(
            format!("{release} cannot run the unwinder: user stacks need frame pointers"),
            FIX,
        ),
        _ => ok(release),
    }
}

fn btf(facts: &Facts) -> Finding {
    if facts.btf {
        return ok("/sys/kernel/btf/vmlinux");
    }
    limited(
        "none: no unwinder, no latencies, and no profiling inside a PID namespace",
        "boot a kernel with CONFIG_DEBUG_INFO_BTF=y, or give the container \
         `-v /sys/kernel/btf:/sys/kernel/btf:ro`",
    )
}

fn privileges(facts: &Facts) -> Finding {
    let access = &facts.privileges;
    match (&access.obstacle, &*access.missing_capabilities) {
        (Some(obstacle), _) => problem(&obstacle.cause, &obstacle.remedy),
        (None, []) => ok(if access.root { "root" } else { "every capability that is needed" }),
        (None, missing) => limited(
            format!("without {}, some frames go unnamed", missing.join(", ")),
            format!(
                "use sudo, add them to the container, or run `{}`",
                Privileges::setcap_command()
            ),
        ),
    }
}

fn paranoid(facts: &Facts) -> Finding {
    let Some(level) = facts.perf_event_paranoid else {
        return problem(
            "there is no kernel.perf_event_paranoid, so this kernel has no perf events",
            "boot a kernel with CONFIG_PERF_EVENTS=y, outside a sandbox such as gVisor",
        );
    };
    let summary = format!("kernel.perf_event_paranoid is {level}");
    match level {
        ..=2 => ok(summary + ", which CAP_PERFMON passes"),
        _ if facts.privileges.obstacle.is_none() => ok(summary + ", which this process passes"),
        _ => limited(
            summary + ": on Debian and Ubuntu, only CAP_SYS_ADMIN passes it",
            "use sudo, or run `sudo sysctl kernel.perf_event_paranoid=2`",
        ),
    }
}

fn kernel_symbols(facts: &Facts) -> Finding {
    match facts.kptr_restrict {
        Some(level @ 2..) => limited(
            format!("kernel.kptr_restrict is {level}, so kernel frames go unnamed"),
            "run `sudo sysctl kernel.kptr_restrict=1`",
        ),
        _ => ok("kernel.kptr_restrict lets CAP_SYSLOG read them"),
    }
}

fn virtualization(facts: &Facts) -> Finding {
    let cpus =
        format!("{} CPUs: {}", facts.online_cpus, facts.cpu.as_deref().unwrap_or("unknown model"));
    ok(match &facts.virtualization {
        Some(hypervisor) => format!("virtual machine ({hypervisor}), {cpus}"),
        None => format!("bare metal, {cpus}"),
    })
}

/// No command gives a CPU what it lacks, but a hypervisor can stop hiding it.
fn hardware_fix(facts: &Facts) -> &'static str {
    match facts.virtualization {
        Some(_) => "start the guest with `-cpu host,pmu=on` (QEMU), or use a metal instance",
        None => {
            "see why with `sudo dmesg | grep -i 'Performance Events'`; a newer kernel may know this CPU"
        }
    }
}

fn per_pmu(facts: &Facts, describe: impl Fn(&PmuFacts) -> Option<String>) -> Option<String> {
    let lines =
        facts.pmus.iter().filter_map(|pmu| Some(format!("{}: {}", pmu.name, describe(pmu)?)));
    Some(lines.collect::<Vec<_>>().join("\n")).filter(|text| !text.is_empty())
}

fn pmu(facts: &Facts) -> Finding {
    let summary = per_pmu(facts, |pmu| {
        let model = pmu.model.as_ref().map_or(String::new(), |model| format!("{model}, "));
        let cpus = pmu.cpus.as_ref().map_or("all CPUs".into(), |cpus| format!("CPUs {cpus}"));
        Some(format!("{model}type {}, {cpus}", pmu.kind))
    });
    let none = || limited("none: only software events, such as cpu-clock", hardware_fix(facts));
    summary.map_or_else(none, ok)
}

fn has_bare_records(facts: &Facts) -> bool {
    facts.pmus.iter().any(|pmu| pmu.bare_records)
}

fn precise(facts: &Facts) -> Finding {
    if facts.architecture == "aarch64" {
        return limited(
            "arm64's PMU accepts a precise level and ignores it, so samples are unchecked. SPE is not used",
            "for exact instructions, use `perf record -e arm_spe//` where the CPU has SPE",
        );
    }
    let summary = per_pmu(facts, |pmu| {
        let source = if pmu.probed { "" } else { " (by sysfs: probing was refused)" };
        pmu.precise_level.filter(|&level| level > 0).map(|level| format!("level {level}{source}"))
    });
    let none =
        || limited("no PEBS or IBS: samples show where the interrupt came", hardware_fix(facts));
    match summary {
        Some(summary) if has_bare_records(facts) => limited(
            summary + "; its records hold only the IP, so repairs have no registers or branches",
            "profile on the host or a metal instance: KVM keeps adaptive PEBS from its guests",
        ),
        summary => summary.map_or_else(none, ok),
    }
}

fn memory(facts: &Facts) -> Finding {
    const FIX: &str = "for addresses alone, run `sudo collector run --mem -e page-faults`";
    match facts.memory_event {
        Some(event) if has_bare_records(facts) => {
            limited(format!("--mem samples {event}, with no addresses, latencies or sources"), FIX)
        }
        Some(event) => ok(format!("--mem samples {event}")),
        None => limited("no load event: --mem has no latencies or sources", FIX),
    }
}

fn branch_records(facts: &Facts) -> Finding {
    let summary = per_pmu(facts, |pmu| {
        let depth = pmu.branch_records.map(|depth| format!("{depth} entries"));
        let words: Vec<_> =
            depth.as_deref().into_iter().chain(pmu.branch_stack_modes.iter().copied()).collect();
        (!words.is_empty()).then(|| words.join(", "))
    });
    let missing = "no branch records for --branch-stack";
    if summary.is_none() && facts.architecture == "aarch64" {
        return limited(missing, "leave that flag out: they are read on x86-64 only");
    }
    summary.map_or_else(|| limited(missing, hardware_fix(facts)), ok)
}

fn sample_rate(facts: &Facts) -> Finding {
    /// The highest rate that the manual suggests.
    const WANTED: u64 = 4999;
    let rate = facts.limits.max_sample_rate;
    if rate >= WANTED {
        return ok(format!("up to {rate} Hz"));
    }
    limited(
        format!("up to {rate} Hz; the kernel lowers this when interrupts are slow"),
        "run `sudo sysctl kernel.perf_event_max_sample_rate=100000`",
    )
}

fn stack_depth(facts: &Facts) -> Finding {
    const KERNEL_DEFAULT: u32 = 127;
    let summary = format!("the kernel walks up to {} frames", facts.limits.max_stack);
    if facts.limits.max_stack >= KERNEL_DEFAULT {
        return ok(summary);
    }
    problem(summary, format!("run `sudo sysctl kernel.perf_event_max_stack={KERNEL_DEFAULT}`"))
}

fn descriptors(facts: &Facts) -> Finding {
    const WANTED_THREADS: u64 = 256;
    let Some(limit) = facts.limits.descriptors else { return ok("no limit") };
    let per_thread = facts.online_cpus.max(1) as u64;
    let summary = format!("up to {limit}; -p takes {per_thread} for each thread and event");
    if limit >= per_thread * WANTED_THREADS {
        return ok(summary);
    }
    let wanted = (per_thread * WANTED_THREADS).next_power_of_two();
    limited(summary, format!("run `sudo prlimit --nofile={wanted} collector run ...`"))
}

fn holders(facts: &Facts) -> Finding {
    let mut lines = Vec::new();
    for holder in &facts.holders {
        let pmus: Vec<_> =
            holder.pmus.iter().map(|pmu| pmu.as_deref().unwrap_or("PMU unknown")).collect();
        lines.push(format!(
            "PID {}: {} ({})",
            holder.pid,
            printable(&holder.command),
            pmus.join(", ")
        ));
    }
    if lines.is_empty() {
        lines.push("no other process is seen to have perf events open".into());
    }
    if facts.uninspected_processes > 0 {
        lines.push(format!(
            "processes that could not be inspected: {}",
            facts.uninspected_processes
        ));
    }
    let Some(busy) = facts.pmus.iter().find(|pmu| pmu.busy) else { return ok(lines.join("\n")) };
    problem(
        format!("{} is busy\n{}", busy.name, lines.join("\n")),
        "wait for its holder, stop it with `kill PID`, or use `-e cpu-clock`",
    )
}
