//! The trigger for perf events: one sample, from the interrupt to its count.

mod branches;
mod context;
#[cfg(bpf_target_arch = "x86_64")]
mod entry_code;
mod guest;
mod maps;
mod memory;
mod precise;

use aya_ebpf::bindings::bpf_perf_event_data;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use collector_common::IS_ARM64;
use collector_common::config::event_flags::{
    BRANCHES, DROP_KERNEL, DROP_USER, PRECISE, RECORD_REGISTERS,
};
use collector_common::counts::CountKey;

use self::context::PerfEvent;
use super::kernel::{Context, is_kernel};
use super::sampler::{Sampler, Trigger, TriggerMaps, count, stacks, task};

/// An inherited event has no attach cookie, so each event gets entry points of its own. Those that
/// use frame pointers hold nothing that an older kernel would refuse.
macro_rules! entry_points {
    ($($event:literal $by_frame_pointers:ident $by_eh_frame:ident,)*) => {$(
        #[perf_event]
        fn $by_frame_pointers(context: PerfEventContext) -> u32 {
            take_sample::<false>(context.ctx, $event, maps::event_flags($event));
            0
        }

        #[perf_event]
        fn $by_eh_frame(context: PerfEventContext) -> u32 {
            take_sample::<true>(context.ctx, $event, maps::event_flags($event));
            0
        }
    )*};
}

entry_points! {
    0 collect_fp_0 collect_eh_0,
    1 collect_fp_1 collect_eh_1,
    2 collect_fp_2 collect_eh_2,
    3 collect_fp_3 collect_eh_3,
    4 collect_fp_4 collect_eh_4,
    5 collect_fp_5 collect_eh_5,
    6 collect_fp_6 collect_eh_6,
    7 collect_fp_7 collect_eh_7,
    8 collect_fp_8 collect_eh_8,
    9 collect_fp_9 collect_eh_9,
    10 collect_fp_10 collect_eh_10,
    11 collect_fp_11 collect_eh_11,
    12 collect_fp_12 collect_eh_12,
    13 collect_fp_13 collect_eh_13,
    14 collect_fp_14 collect_eh_14,
    15 collect_fp_15 collect_eh_15,
}

#[inline(never)]
fn take_sample<const UNWIND: bool>(context: *mut bpf_perf_event_data, number: usize, flags: u32) {
    let event = PerfEvent { context, flags };
    let Some(sampler) = &mut Sampler::new(event, number) else { return };
    let period = maps::shared_period(number).unwrap_or(event.period());
    let ip = event.ip();
    let is_excluded = event.has(if is_kernel(ip) { DROP_KERNEL } else { DROP_USER });
    if is_excluded || !task::identify::<UNWIND>(sampler.scratch) {
        sampler.totals().filtered_period += period;
        return;
    }
    // A product, since a branch would double the paths that the verifier checks.
    let exact = event.is_exact() * CountKey::EXACT;
    sampler.start_sample(ip, period, exact);
    memory::read_access(sampler);
    if memory::is_unwanted(sampler) {
        sampler.totals().without_memory += 1;
        sampler.totals().without_memory_period += period;
        return;
    }

    sampler.begin_writing(period);
    if sampler.trigger.has(PRECISE) || is_kernel(sampler.scratch.key.ip) {
        stacks::take_kernel_stack(sampler);
        #[cfg(bpf_target_arch = "aarch64")]
        {
            sampler.scratch.key.kernel_link = [event.kernel_link()];
        }
    }
    if guest::is_in_guest(sampler) {
        guest::drop_host_stacks(sampler.scratch);
    } else if is_in_entry_code(sampler) {
        sampler.scratch.key.flags |= CountKey::NO_USER_REGISTERS;
        task::request_mappings_if_unknown(sampler.scratch);
    } else {
        stacks::take_user_stack::<UNWIND>(sampler);
    }
    if sampler.trigger.has(BRANCHES) {
        branches::store_branches(sampler);
    }
    if count::count(sampler) && sampler.scratch.count.address != 0 {
        memory::count_access(sampler);
    }
    sampler.end_writing();
}

#[inline(always)]
#[cfg_attr(
    bpf_target_arch = "aarch64",
    expect(unused_variables, reason = "its entry code takes no interrupt")
)]
fn is_in_entry_code(sampler: &mut Sampler<PerfEvent>) -> bool {
    cfg_select! {
        bpf_target_arch = "x86_64" => is_kernel(sampler.scratch.key.top) && entry_code::lacks_user_registers(sampler),
        _ => false,
    }
}

impl Trigger for PerfEvent {
    const NUMBER: u32 = 0;

    #[inline(always)]
    fn maps() -> TriggerMaps {
        TriggerMaps {
            cpus: &maps::CPUS,
            scratch: &maps::SCRATCH,
            store: &maps::STORE,
            stacks: Some((&maps::STACKS_0, &maps::STACKS_1)),
            counts: (&maps::COUNTS_0, &maps::COUNTS_1),
        }
    }

    #[inline(always)]
    fn context(&self) -> Context {
        self.context.cast()
    }

    #[inline(always)]
    fn find_top(sampler: &mut Sampler<Self>, part: u64) -> Option<u64> {
        if sampler.trigger.has(PRECISE) {
            return precise::find_top(sampler, part);
        }
        sampler.scratch.key.top = sampler.scratch.key.ip;
        Some(1)
    }

    #[inline(always)]
    fn before_unwinding(sampler: &mut Sampler<Self>) {
        if !IS_ARM64 && sampler.trigger.has(RECORD_REGISTERS) && !is_kernel(sampler.scratch.key.ip)
        {
            precise::unwind_record(sampler);
        }
    }
}
