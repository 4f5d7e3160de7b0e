//! Loads the BPF object.

use std::error::Error;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result, anyhow};
use aya::maps::{MapData, RingBuf};
use aya::programs::{PerfEvent, ProgramError, RawTracePoint};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use aya_log::EbpfLogger;
use collector_common::config::{Config, MARK_WORDS, MAX_EVENTS, event_flags};
use collector_common::request::KernelName;
use collector_common::script::KNOWN_CODE_BUCKETS;

use super::btf::NoOffsets;
use super::sizes::Sizes;
use super::timers::Timers;
use super::{object, say};
use crate::files::KernelNamer;
use crate::source::events;
use crate::source::events::EventPlan;
use crate::sys::bpf_map::{BpfMap, run_program};
use crate::sys::no_files::without_files;
use crate::unwind::bpf_rows::MAX_ROW_PARTS_LOADED;

/// On arm64 the program needs an atomic operation that is also a barrier.
pub(crate) const OLDEST_KERNEL: (u32, u32) =
    if collector_common::IS_ARM64 { (5, 18) } else { (5, 10) };
/// Of the verifier's log, only the end says what it refused.
const VERIFIER_LINES: usize = 6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unwind {
    /// From .eh_frame, and by frame pointers where code has none.
    #[default]
    Auto,
    /// By frame pointers alone, in the kernel's own walk.
    Fp,
}

pub struct Program {
    pub object: Ebpf,
    pub unwind: Unwind,
    pub logger: Option<EbpfLogger<StderrLog>>,
}

impl Program {
    /// Falls back to frame pointers, with a notice, where the unwinder cannot run.
    pub fn load(
        events: &[EventPlan],
        config: &Config,
        sizes: &Sizes,
        (wanted, no_offsets): (Unwind, Option<&NoOffsets>),
        verbose: bool,
        notices: &mut Vec<String>,
    ) -> Result<Self> {
        let object = create_maps(events, config, sizes, wanted, verbose).map_err(explain)?;
        let mut program = Self { object, unwind: wanted, logger: None };
        const CUT: &str =
            "User stacks are walked by frame pointers, so code built without them has cut stacks";
        if let (Unwind::Auto, Some(cause)) = (wanted, no_offsets) {
            program.unwind = Unwind::Fp;
            notices.push(format!("{CUT}: on this kernel {cause}."));
        } else if wanted == Unwind::Auto {
            let obstacle = unwinder_obstacle().or_else(|| {
                let error = program.verify(events.len().max(1)).err()?;
                verbose.then(|| say(format_args!("the unwinder was refused: {error:#}")));
                Some("its verifier refuses the unwinder (-v shows why)")
            });
            if let Some(obstacle) = obstacle {
                program.unwind = Unwind::Fp;
                notices.push(format!(
                    "{CUT}: unwinding needs Linux 6.1.36, 6.4 or later, and on this kernel {obstacle}."
                ));
            }
        }
        if program.unwind == Unwind::Fp {
            program.verify(events.len()).map_err(explain)?;
        }
        for (name, _) in tracepoints(config) {
            program.on_tracepoint(name)?.load().map_err(shorten).map_err(explain)?;
        }
        for (name, _) in program.wait_tracepoints(config) {
            let loaded = program.on_tracepoint(&name)?.load().map_err(shorten);
            loaded
                .context("cannot load the BPF program for off-CPU time, which needs Linux 5.15")?;
        }
        if verbose {
            program.logger = Some(EbpfLogger::init_with_logger(&mut program.object, StderrLog)?);
        }
        Ok(program)
    }

    fn name(&self, event: usize) -> String {
        format!("collect_{}_{event}", self.variant())
    }

    fn variant(&self) -> &'static str {
        if self.unwind == Unwind::Auto { "eh" } else { "fp" }
    }

    fn verify(&mut self, events: usize) -> Result<()> {
        for event in 0..events {
            let name = self.name(event);
            let program =
                self.object.program_mut(&name).context("too many events: give at most 16")?;
            <&mut PerfEvent>::try_from(program)?.load().map_err(shorten)?;
        }
        Ok(())
    }

    fn on_tracepoint(&mut self, name: &str) -> Result<&mut RawTracePoint> {
        Ok(self.object.program_mut(name).context("the BPF object lacks a program")?.try_into()?)
    }

    /// From now on the program keeps the marks, and meters the marked tasks.
    pub fn follow_scheduler(&mut self, config: &Config) -> Result<()> {
        for (name, tracepoint) in tracepoints(config) {
            self.on_tracepoint(name)?.attach(tracepoint).with_context(|| {
                format!("cannot follow the target through {tracepoint}: use --cgroup or -a")
            })?;
        }
        Ok(())
    }

    /// In the order of attaching: no wait may begin before those that end it are in place.
    fn wait_tracepoints(&self, config: &Config) -> Vec<(String, &'static str)> {
        let resume =
            (config.wait_offsets.traces_resuming != 0).then_some(("resume", "sched_exit_tp"));
        let all =
            resume.into_iter().chain([("waking", "sched_waking"), ("switch", "sched_switch")]);
        let wanted = all.filter(|_| config.wait_stacks != 0);
        wanted
            .map(|(name, tracepoint)| (format!("{name}_{}", self.variant()), tracepoint))
            .collect()
    }

    pub fn follow_waits(&mut self, config: &Config) -> Result<()> {
        for (name, tracepoint) in self.wait_tracepoints(config) {
            let attached = self.on_tracepoint(&name)?.attach(tracepoint);
            attached.with_context(|| format!("cannot follow waits through {tracepoint}"))?;
        }
        Ok(())
    }

    pub fn for_event(&self, event: usize) -> Result<BorrowedFd<'_>> {
        Ok(self
            .object
            .program(&self.name(event))
            .context("no program for the event")?
            .fd()?
            .as_fd())
    }

    /// Gives the kernel's words for an address. `None` before Linux 5.13.
    pub fn take_kernel_namer(&mut self) -> Option<KernelNamer> {
        let program = self.on_tracepoint("name_address").ok()?;
        program.load().ok()?;
        let program = program.fd().ok()?.try_clone().ok()?;
        let answer = BpfMap::<u32, KernelName>::take(&mut self.object, "KERNEL_NAME").ok()?;
        Some(Box::new(move |address| {
            run_program(program.as_fd(), address).ok()?;
            Some(CStr::from_bytes_until_nul(&answer.get(&0)?).ok()?.to_string_lossy().into())
        }))
    }

    pub fn take_requests(&mut self) -> Result<RingBuf<MapData>> {
        Ok(self.object.take_map("REQUESTS").context("the BPF object has no ring")?.try_into()?)
    }
}

/// The programs that follow the scheduler, and where each is attached.
fn tracepoints(config: &Config) -> impl Iterator<Item = (&'static str, &'static str)> {
    let always = [("follow_fork", "sched_process_fork")];
    let for_meters = (config.events != 0).then_some(("follow_switch", "sched_switch"));
    let for_command = (config.launcher != 0).then_some(("follow_exec", "sched_process_exec"));
    always.into_iter().chain(for_meters).chain(for_command).filter(|_| config.follows_scheduler())
}

fn create_maps(
    events: &[EventPlan],
    config: &Config,
    sizes: &Sizes,
    unwind: Unwind,
    verbose: bool,
) -> Result<Ebpf> {
    // Before 5.11 maps count as locked memory. Later kernels do not care if this fails.
    let unlimited = rustix::process::Rlimit { current: None, maximum: None };
    let _ = rustix::process::setrlimit(rustix::process::Resource::Memlock, unlimited);

    let mut flags = [0; MAX_EVENTS];
    flags.iter_mut().zip(events).for_each(|(flags, plan)| *flags = flags_of(plan));
    let mut periods = [0; MAX_EVENTS];
    for (period, plan) in periods.iter_mut().zip(events).filter(|_| config.follows_scheduler()) {
        *period = Timers::of(plan).map_or(0, |timers| timers.period);
    }
    let only_if = |needed: bool, size: u32| if needed { size } else { 1 };
    let keys = sizes.keys_per_cpu * sizes.cpus;
    let accesses = only_if(events.iter().any(|plan| plan.data_address), keys);
    let log_level = if verbose { aya_log::Level::Debug as u8 } else { 0 };
    let has_waits = config.wait_stacks != 0;
    // `new` parses the kernel's BTF if it can open it, which takes a quarter of our start, and the
    // object has no use for it. aya 0.15 no longer does so, but needs Rust 1.98.
    let mut loader = without_files(EbpfLoader::new)?;
    loader
        .btf(None)
        .verifier_log_level(VerifierLogLevel::DEBUG)
        .override_global("CONFIG", bytemuck::bytes_of(config), true)
        .override_global("EVENT_FLAGS", &flags[..], true)
        .override_global("EVENT_PERIODS", &periods[..], true)
        .override_global(aya_log::LEVEL, &log_level, true);
    for (name, size) in [
        ("CPUS", sizes.cpus),
        ("SCRATCH", sizes.cpus),
        ("REQUESTS", if unwind == Unwind::Auto { sizes.ring_bytes } else { 1 << 18 }),
        ("AYA_LOGS", only_if(verbose, 1 << 17)),
        ("MARKS", only_if(config.uses_marks(), MARK_WORDS)),
        ("METERS", only_if(config.follows_scheduler(), sizes.cpus)),
        ("COUNTS_0", keys),
        ("COUNTS_1", keys),
        ("ACCESSES_0", accesses),
        ("ACCESSES_1", accesses),
        ("STACKS_0", sizes.stack_buckets),
        ("STACKS_1", sizes.stack_buckets),
        ("STORE", sizes.cpus * 2 * sizes.store_blocks),
        ("WAITS", only_if(has_waits, sizes.threads)),
        ("WAIT_PLANS", only_if(has_waits, sizes.cpus)),
        ("WAIT_CPUS", only_if(has_waits, sizes.cpus)),
        ("WAIT_SCRATCH", only_if(has_waits, sizes.cpus)),
        ("WAIT_STORE", only_if(has_waits, sizes.cpus * 2 * sizes.store_blocks)),
        ("WAIT_COUNTS_0", only_if(has_waits, keys)),
        ("WAIT_COUNTS_1", only_if(has_waits, keys)),
        ("PROCESSES", sizes.processes),
        ("INTERPRETERS", only_if(unwind == Unwind::Auto, sizes.processes)),
        ("JVMS", only_if(unwind == Unwind::Auto, sizes.processes)),
        ("KNOWN_CODE", KNOWN_CODE_BUCKETS),
        ("RANGES", only_if(unwind == Unwind::Auto, 4 * sizes.processes)),
        ("ROWS", only_if(unwind == Unwind::Auto, MAX_ROW_PARTS_LOADED as u32)),
    ] {
        loader.map_max_entries(name, size);
    }
    let object = object::without_programs(|name| match name.split('_').collect::<Vec<_>>()[..] {
        ["collect", _, event] => event.parse().is_ok_and(|it: usize| it >= events.len().max(1)),
        ["switch" | "waking" | "resume", "eh" | "fp"] => !has_waits,
        _ => false,
    })?;
    Ok(loader.load(bytemuck::cast_slice(&object))?)
}

fn flags_of(plan: &EventPlan) -> u32 {
    let flags = [
        (plan.event.precise_level > 0, event_flags::PRECISE),
        (plan.record_registers, event_flags::RECORD_REGISTERS),
        (plan.data_address, event_flags::DATA_ADDRESS),
        (plan.data_source, event_flags::DATA_SOURCE),
        (plan.branches.is_some(), event_flags::BRANCHES),
        (plan.drop_user, event_flags::DROP_USER),
        (plan.drop_kernel, event_flags::DROP_KERNEL),
        (plan.drop_without_memory, event_flags::DROP_WITHOUT_MEMORY),
        (plan.samples_guests, event_flags::SAMPLES_GUESTS),
    ];
    flags.into_iter().filter(|(set, _)| *set).map(|(_, flag)| flag).sum()
}

fn unwinder_obstacle() -> Option<&'static str> {
    let kernel = rustix::system::uname();
    user_reads_can_hang(&kernel.release().to_string_lossy(), &kernel.version().to_string_lossy())
        .then_some("reading a stack from an interrupt can hang the machine")
}

/// From 5.19 `copy_from_user_nofault` took a lock, until 6.4 and 6.1.36.
pub fn user_reads_can_hang(release: &str, version: &str) -> bool {
    // Debian's release hides the patch level, which its version string gives.
    let text = version.split_once("Debian ").map_or(release, |(_, upstream)| upstream);
    let mut numbers = text
        .split(|digit: char| !digit.is_ascii_digit())
        .map(|number| number.parse::<u32>().unwrap_or(0));
    let number = [(); 3].map(|()| numbers.next().unwrap_or(0));
    ([5, 19, 0]..[6, 1, 36]).contains(&number) || ([6, 2, 0]..[6, 4, 0]).contains(&number)
}

fn shorten(error: ProgramError) -> anyhow::Error {
    let ProgramError::LoadError { io_error, verifier_log } = error else { return error.into() };
    let log = verifier_log.to_string();
    let lines: Vec<&str> = log.lines().collect();
    match lines[lines.len().saturating_sub(VERIFIER_LINES)..].join("\n") {
        end if end.is_empty() => io_error.into(),
        end => anyhow!("{io_error}; the verifier said:\n{end}"),
    }
}

fn explain(error: anyhow::Error) -> anyhow::Error {
    let is_denial = |cause: &(dyn Error + 'static)| {
        cause
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
    };
    if error.chain().any(is_denial) {
        return anyhow!(events::explain_bpf_refusal());
    }
    let (major, minor) = OLDEST_KERNEL;
    error.context(format!("cannot load the BPF program, which needs Linux {major}.{minor} or later (`collector doctor` checks this machine)"))
}

/// Prints what the BPF program logs.
pub struct StderrLog;

impl log::Log for StderrLog {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        say(format_args!("bpf: {}", record.args()));
    }

    fn flush(&self) {}
}

#[cfg(test)]
mod tests {
    use super::user_reads_can_hang;

    #[test]
    fn kernels_that_can_hang_are_told_from_fixed_ones() {
        assert!(user_reads_can_hang("5.19.0-50-generic", "#50-Ubuntu SMP"));
        assert!(user_reads_can_hang(
            "6.1.0-9-amd64",
            "#1 SMP PREEMPT_DYNAMIC Debian 6.1.27-1 (2023-05-08)"
        ));
        assert!(!user_reads_can_hang("6.1.0-40-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.153-1"));
        assert!(!user_reads_can_hang("5.14.0-427.el9.x86_64", "#1 SMP"));
        assert!(!user_reads_can_hang("6.12.3", "#1 SMP"));
    }
}
