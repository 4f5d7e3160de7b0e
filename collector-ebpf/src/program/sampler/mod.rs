//! Identifies the running task, takes its stacks and counts them, whatever the trigger.
//!
//! A trigger's program calls, in this order: [`Sampler::new`], [`task::identify`],
//! [`Sampler::start_sample`], [`Sampler::begin_writing`], [`stacks::take_kernel_stack`],
//! [`stacks::take_user_stack`], [`count::count`] and [`Sampler::end_writing`].

mod code;
pub mod copy;
pub mod count;
mod hotspot;
mod python;
mod rules;
mod scratch;
pub mod stacks;
pub mod store;
pub mod task;
pub mod unwind;
mod v8;

use aya_ebpf::maps::{Array, HashMap, StackTrace};
use collector_common::config::MAX_EVENTS;
use collector_common::counts::{Count, CountKey, TICK_BITS};
use collector_common::cpu::{CpuState, EventTotals, HalfState};
use collector_common::store::{Block, StackId};

pub use self::scratch::Scratch;
use super::kernel::{self, Context, opaque, read_volatile};

/// A kind of program that takes samples. It must run with preemption off, and never interrupt
/// itself. Another trigger may interrupt it, as a perf event's NMI does a context switch.
pub trait Trigger: Sized {
    /// Unique among the triggers, and below 16.
    const NUMBER: u32;

    fn maps() -> TriggerMaps;

    fn context(&self) -> Context;

    /// Puts the top frame in the key, and returns how many entries of this part of the kernel's
    /// chain to skip for it. `None` if the part is empty. `part` is a flag of `bpf_get_stack`.
    #[inline(always)]
    fn find_top(_: &mut Sampler<Self>, _part: u64) -> Option<u64> {
        Some(0)
    }

    /// Runs when the unwinder is ready, just before it walks from the task's user registers.
    #[inline(always)]
    fn before_unwinding(_: &mut Sampler<Self>) {}
}

/// All that a sample writes, apart from the ring of requests. No two triggers share any of these,
/// so none needs an atomic operation, and an NMI never finds a bucket locked by its own CPU.
pub struct TriggerMaps {
    /// By CPU.
    pub cpus: &'static Array<CpuState>,
    /// By CPU.
    pub scratch: &'static Array<Scratch>,
    /// By CPU, then half, then block.
    pub store: &'static Array<Block>,
    /// One for each half. Without them all stacks go to the store, whose IDs outlast a drain.
    pub stacks: Option<(&'static StackTrace, &'static StackTrace)>,
    /// One for each half.
    pub counts: (&'static HashMap<CountKey, Count>, &'static HashMap<CountKey, Count>),
}

/// What every step of taking one sample needs.
pub struct Sampler<T> {
    pub trigger: T,
    pub scratch: &'static mut Scratch,
    state: &'static mut CpuState,
    event: usize,
}

impl<T: Trigger> Sampler<T> {
    #[inline(always)]
    pub fn new(trigger: T, event: usize) -> Option<Self> {
        let cpu = kernel::cpu();
        let state = kernel::own_element(T::maps().cpus, cpu)?;
        let scratch = kernel::own_element(T::maps().scratch, cpu)?;
        scratch.key.cpu = cpu;
        Some(Self { trigger, scratch, state, event })
    }

    /// Clears what the last sample left. `period` is this one's weight, in the event's unit.
    #[inline(always)]
    pub fn start_sample(&mut self, ip: u64, period: u64, flags: u32) {
        self.scratch.store_full = 0;
        let (key, count) = (&mut self.scratch.key, &mut self.scratch.count);
        key.event = self.event as u16;
        key.ip = ip;
        key.flags = flags;
        key.top = 0;
        key.kernel_link = Default::default();
        key.kernel_stack = StackId::NONE;
        key.user_stack = StackId::NONE;
        key.record_stack = StackId::NONE;
        key.branches = StackId::NONE;
        key.script_stack = StackId::NONE;
        key.sp_difference = 0;
        key.data_source = 0;
        key.latency_bucket = 0;
        count.samples = 1;
        count.period = period;
        count.latency = 0;
        count.address = 0;
        count.first_time = kernel::now();
        key.tick = (count.first_time >> TICK_BITS) as u32;
    }

    /// Adds the sample to the totals, and picks the half of the maps that it goes to. Userspace
    /// does not drain that half before [`Self::end_writing`].
    #[inline(always)]
    pub fn begin_writing(&mut self, period: u64) {
        self.totals().samples += 1;
        self.totals().period += period;
        self.enter_half();
    }

    /// The same, for what is no sample of its own.
    #[inline(always)]
    pub fn enter_half(&mut self) {
        kernel::increment_with_barrier(&mut self.state.sequence);
        self.scratch.pending.epoch = read_volatile(&self.state.epoch);
    }

    #[inline(always)]
    pub fn end_writing(&mut self) {
        count::request_drain_if_filling(self.half_state());
        kernel::increment_with_barrier(&mut self.state.sequence);
    }

    /// Between [`Self::enter_half`] and [`Self::end_writing`].
    #[inline(always)]
    pub fn is_writing(&self) -> bool {
        read_volatile(&self.state.sequence) % 2 == 1
    }

    #[inline(always)]
    pub fn half(&self) -> usize {
        (opaque(read_volatile(&self.scratch.pending.epoch)) & 1) as usize
    }

    /// Of a pair of maps, the one that this sample goes to.
    #[inline(always)]
    pub fn current<M>(&self, maps: (M, M)) -> M {
        if self.half() == 0 { maps.0 } else { maps.1 }
    }

    #[inline(always)]
    pub fn half_state(&mut self) -> &mut HalfState {
        &mut self.state.halves[self.half()]
    }

    #[inline(always)]
    pub fn totals(&mut self) -> &mut EventTotals {
        &mut self.state.events[self.event % MAX_EVENTS]
    }
}
