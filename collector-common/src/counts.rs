//! The keys and values that samples are counted under.

use bytemuck::{Pod, Zeroable};

use crate::store::{StackId, mix};

/// One program image of one process. It outlasts the reuse of PIDs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct ProcessKey {
    pub start_time: u64,
    pub pid: u32,
    pub exec_count: u32,
}

impl ProcessKey {
    #[inline(always)]
    pub const fn salt(&self) -> u64 {
        mix(mix(1, self.start_time), (self.pid as u64) << 32 | self.exec_count as u64)
    }
}

/// The leaves are in the key and only their callers in the stacks, so that stacks repeat.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CountKey {
    pub process: ProcessKey,
    pub comm: [u8; 16],
    pub cgroup: u64,
    pub ip: u64,
    /// The first entry of the interrupt's chain; 0 when there is none.
    pub top: u64,
    /// The link register in the kernel, where there is one.
    pub kernel_link: [u64; crate::IS_ARM64 as usize],
    pub kernel_stack: StackId,
    pub user_stack: StackId,
    /// The callers found from the record's registers.
    pub record_stack: StackId,
    pub branches: StackId,
    /// Its entries are [`crate::script::ScriptFrame`]s.
    pub script_stack: StackId,
    pub data_source: u64,
    /// The record's stack pointer minus the interrupt's.
    pub sp_difference: i32,
    /// With it, no two CPUs write one value: no atomic operation, and no contention.
    pub cpu: u32,
    /// The thread's ID, in the same PID namespace as the process's.
    pub thread: u32,
    /// The time without its low [`TICK_BITS`], so that a key's samples lie close together.
    pub tick: u32,
    pub flags: u32,
    pub event: u16,
    pub latency_bucket: u16,
}

impl CountKey {
    pub const EXACT: u32 = 1;
    pub const HAS_SP_DIFFERENCE: u32 = 1 << 1;
    /// The user stack is our unwinder's, not the kernel's frame-pointer walk.
    pub const UNWOUND: u32 = 1 << 2;
    /// `ip` is a virtual machine's, and there are no stacks.
    pub const GUEST: u32 = 1 << 3;
    /// The interrupt came in the kernel's entry code, so there is no user stack.
    pub const NO_USER_REGISTERS: u32 = 1 << 4;
    /// The thread waited for a block device.
    pub const IN_IO: u32 = 1 << 5;
    /// The wait took at least [`crate::waits::LONG`].
    pub const LONG_WAIT: u32 = 1 << 6;
}

/// 67 ms: finer than people choose a span of time, and still many samples of a tight loop.
pub const TICK_BITS: u32 = 26;

/// One instruction on one cache line.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct AccessKey {
    pub process: ProcessKey,
    pub comm: [u8; 16],
    pub cgroup: u64,
    pub ip: u64,
    pub line: u64,
    pub data_source: u64,
    pub cpu: u32,
    pub event: u32,
}

pub const CACHE_LINE: u64 = 64;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Count {
    pub samples: u64,
    pub period: u64,
    pub latency: u64,
    /// On the clock of the mapping events, so that the right file is found later.
    pub first_time: u64,
    /// The first sample's data address.
    pub address: u64,
    /// For waits, when the first was woken.
    pub first_woken: u64,
}
