//! Starts a capture.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use collector_common::config::{Config, KernelOffsets};
use collector_common::store::STACK_MAP_DEPTH;
use collector_common::waits::WINDOW;

use super::accounts::Ledger;
use super::args::CaptureArgs;
use super::btf::NoOffsets;
use super::counters::Counters;
use super::follower::Follower;
use super::halves::Halves;
use super::marks::Marks;
use super::meters::Meters;
use super::patience::Patience;
use super::program::{Program, Unwind};
use super::selection::Selection;
use super::sideband::Ring;
use super::sizes::{Sizes, expected_rate};
use super::target::Target;
use super::waits::Waits;
use super::{Capture, DRAIN_INTERVAL, LOOK_INTERVAL, Moment, btf, now, say};
use crate::arch;
use crate::process::{Procfs, Recording, Tracker};
use crate::source::events;
use crate::source::events::{Machine, Needs, OnlineCpus, Plan};
use crate::unwind::bpf_tables::Tables;

/// Leaves room for the two context markers.
pub(super) const MAX_CHAIN: usize = STACK_MAP_DEPTH - 2;

/// There are BPF programs for the registers and stacks of two architectures. Elsewhere one would
/// load, and give wrong stacks.
fn check_architecture(name: &str) -> Result<()> {
    ensure!(
        arch::of(arch::from_name(name)).is_some(),
        "live capture works only on x86-64 and arm64, and this build is for {name}: record with \
        `perf record -g`, then read the file with `collector report` or `collector script`"
    );
    Ok(())
}

impl Capture {
    /// With `has_command` and no other target, it profiles what this thread spawns next.
    pub fn start(args: &CaptureArgs, default_frequency: u64, has_command: bool) -> Result<Self> {
        check_architecture(std::env::consts::ARCH)?;
        crate::sys::allocator::keep_memory_returnable();
        let procfs = Procfs::open(args.target.proc_root.as_deref())?;
        let mut notices = Vec::new();
        let target = args.target.resolve(&procfs, has_command, &mut notices)?;
        let chosen_cpus = args.target.cpus.as_deref().map(events::select_cpus).transpose()?;
        events::raise_descriptor_limit();
        let max_stack = Machine::this().max_stack();
        ensure!(
            max_stack as usize >= STACK_MAP_DEPTH,
            "kernel.perf_event_max_stack is {max_stack}, too low for the stack maps: \
            run `sudo sysctl kernel.perf_event_max_stack={STACK_MAP_DEPTH}`"
        );
        let needs = Needs {
            default_frequency,
            record_registers: args.unwind == Unwind::Auto,
            max_stack: MAX_CHAIN as u16,
        };
        let rate_limit = Machine::this().max_sample_rate();
        let Plan { events: plans, notices: about_events } = args.plan(&needs)?;
        notices.extend(about_events);
        let online = events::online_cpus()?;
        let offsets = btf::kernel_offsets();
        let cpus = chosen_cpus.as_ref().unwrap_or(&online);
        let selection = Selection::choose(&target, &plans, &procfs, cpus, offsets.is_ok());
        let wait_rate = args.wait_rate(default_frequency);
        let mut sizes = Sizes::new(cpu_limit(&online), expected_rate(&plans) + wait_rate);
        if args.has_waits() {
            sizes = sizes.for_waits(procfs.thread_count());
        }
        let filter = selection.filter(&target, args.has_waits());
        let mut config = configure(&target, filter, &procfs, &sizes, &offsets, plans.len())?;
        if args.has_waits() {
            const NEEDS: &str =
                "off-CPU time needs Linux 5.15 or later with BTF, and on this kernel";
            offsets.as_ref().map_err(|cause| anyhow!("{NEEDS} {cause}"))?;
            config.wait_offsets = btf::wait_offsets().map_err(|it| anyhow!("{NEEDS} {it}"))?;
            let window = Duration::from_nanos(WINDOW).as_secs_f64();
            config.wait_stacks = (wait_rate as f64 * window).ceil() as u32;
            ensure!(
                procfs.is_ours,
                "sleeping threads can be found only in our own PID namespace: share the host's \
                (hostPID, --pid=host) in place of --proc-root"
            );
        }
        if config.offsets.sample_data_source == 0 && plans.iter().any(|plan| plan.data_source) {
            let cause = offsets.as_ref().err().unwrap_or(&NoOffsets::NoField("data_src"));
            notices.push(format!(
                "Latencies and memory levels cannot be read: on this kernel {cause}."
            ));
        }
        if !procfs.is_ours {
            notices.push(
                "The kernel reports no mappings from outside our PID namespace, so very short-lived processes \
                 may lack names: share the host's (hostPID, --pid=host) to avoid that."
                    .into(),
            );
        }
        let mut program = Program::load(
            &plans,
            &config,
            &sizes,
            (args.unwind, offsets.as_ref().err()),
            args.verbose,
            &mut notices,
        )?;
        if args.verbose {
            let unwind = program.unwind;
            say(format_args!("unwind {unwind:?}, targets selected {selection:?}, {sizes:?}"));
        }

        let follow_all = matches!(target, Target::Machine | Target::Cgroup(_));
        let mut tracker =
            Tracker::new(procfs, follow_all, plans.iter().any(|plan| plan.data_address));
        tracker.modules.search_symfs(args.target.symfs.as_deref())?;
        let asks =
            program.take_kernel_namer().is_some_and(|it| tracker.modules.ask_kernel_with(it));
        if args.verbose {
            say(format_args!(
                "kernel names come from {}",
                if asks { "the kernel" } else { "kallsyms" }
            ));
        }
        let mut tables =
            Tables::take(&mut program.object, program.unwind == Unwind::Auto, sizes.processes)?;
        tables.loads_rows_late = sizes.is_low_rate();
        let meters = (config.follows_scheduler())
            .then(|| Meters::take(&mut program.object, plans.len(), sizes.cpus))
            .transpose()?;
        let mut waits = (args.has_waits())
            .then(|| Waits::take(&mut program.object, sizes, &config))
            .transpose()?;
        let latecomers = || args.target.descendants(&target, &tracker.procfs);
        let marks = mark_targets(&target, &config, &mut program, latecomers)?;
        let mut follower = Follower::new(tracker, tables, marks);
        let (halves, requests) =
            (Halves::take(&mut program.object, "", sizes)?, program.take_requests()?);

        let title = match (&target, args.target.cpus.as_deref()) {
            (Target::Machine, None) if config.pid_namespace != 0 => "this PID namespace".into(),
            (_, cpus) => args.target.describe(&target, cpus),
        };
        let ledgers = vec![Ledger::default(); plans.len()];
        if matches!(target, Target::Children) && selection != Selection::ByProgram {
            crate::files::keep_workers_unprofiled()?;
        }
        let mut counters = Counters::new(plans, target, selection, chosen_cpus, meters, &sizes)?;
        counters.open_rings()?;
        if let Target::Processes(pids) = &counters.target {
            // Read now, so that their children inherit their mappings.
            pids.iter().for_each(|pid| follower.tracker.scan(*pid, now()));
        }
        if !counters.start(&program, &follower.tracker.procfs)? {
            notices.push("The target kept starting threads while we attached, so a few of those may be missing: \
                 use --cgroup or -a to be sure of all.".into());
        }
        if let Some(waits) = &mut waits {
            program.follow_waits(&config)?;
            waits.start();
        }
        let event_bytes = counters.rings.values().map(Ring::bytes).min().unwrap_or(0);
        let started = Instant::now();
        Ok(Self {
            notices,
            title,
            counters,
            program,
            requests,
            halves,
            waits,
            is_wall: args.waits.wall,
            follower,
            sizes,
            recording: Recording::default(),
            ledgers,
            began: Moment::now(),
            next_drain: started + DRAIN_INTERVAL,
            drains_left_out: 0,
            next_look: started + LOOK_INTERVAL,
            next_answers: started,
            patience: Patience::new(&sizes, event_bytes),
            online: OnlineCpus::open()?,
            last_keys: 0,
            keys_drained: Default::default(),
            addresses_dropped: Default::default(),
            limit: Default::default(),
            returned_cpus: 0,
            held: Vec::new(),
            last_round: started,
            absence: Default::default(),
            rate_limit,
            priority: None,
        })
    }
}

/// One more than the highest CPU that can come online without being plugged in.
fn cpu_limit(online: &[u32]) -> u32 {
    let present = Machine::this().read("sys/devices/system/cpu/present").unwrap_or_default();
    let present = events::parse_cpu_list(present.trim()).unwrap_or_default();
    present.iter().chain(online).max().map_or(1, |highest| highest + 1)
}

fn configure(
    target: &Target,
    filter: u32,
    procfs: &Procfs,
    sizes: &Sizes,
    offsets: &Result<KernelOffsets, NoOffsets>,
    events: usize,
) -> Result<Config> {
    if let (Err(cause), Some(_)) = (offsets, procfs.pid_namespace) {
        bail!(
            "telling processes apart inside a PID namespace needs the kernel's BTF, and {cause}: \
            make it readable, or share the host's PID namespace"
        );
    }
    // The main thread's stack lies at the top of the addresses, and the others not far below.
    let highest_address = (&raw const filter).addr() as u64;
    Ok(Config {
        address_mask: arch::address_mask(arch::host_architecture(), highest_address),
        cgroup: match target {
            Target::Cgroup(cgroup) if filter == Config::BY_CGROUP => cgroup.id_for_filter()?,
            _ => 0,
        },
        launcher: procfs.own_thread().filter(|_| matches!(target, Target::Children)).unwrap_or(0),
        events: events as u32,
        filter,
        pid_namespace: procfs.pid_namespace.unwrap_or(0),
        watch_mappings: (!procfs.is_ours).into(),
        store_blocks: sizes.store_blocks,
        drain_at_keys: sizes.keys_per_cpu / 2,
        has_offsets: offsets.is_ok().into(),
        offsets: offsets.as_ref().copied().unwrap_or_default(),
        wait_stacks: 0,
        wait_offsets: Default::default(),
    })
}

/// Tells a program that picks tasks which ones. Returns the list if it is of processes.
fn mark_targets(
    target: &Target,
    config: &Config,
    program: &mut Program,
    latecomers: impl Fn() -> Vec<u32>,
) -> Result<Option<Marks>> {
    if !config.uses_marks() {
        return Ok(None);
    }
    let marks = Marks::take(&mut program.object, !config.follows_scheduler())?;
    if let Target::Processes(ids) | Target::Threads(ids) = target {
        ids.iter().for_each(|id| marks.set(*id, true));
    }
    if config.follows_scheduler() {
        program.follow_scheduler(config)?;
        // Children that were started while we loaded, before the program marked them itself.
        latecomers().into_iter().for_each(|pid| marks.set(pid, true));
    }
    Ok((config.filter == Config::BY_PROCESS).then_some(marks))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_architectures_are_refused_and_told_what_works() {
        check_architecture("x86_64").and(check_architecture("aarch64")).unwrap();
        for name in ["arm", "x86", "riscv64"] {
            let message = check_architecture(name).unwrap_err().to_string();
            assert!(message.contains(&format!("this build is for {name}:")), "{message}");
            assert!(message.contains("collector report"), "{message}");
        }
    }
}
