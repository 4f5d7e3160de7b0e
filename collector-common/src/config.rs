//! What userspace tells the BPF program at load. It is read-only, so the verifier drops the code
//! that a setting turns off.

use bytemuck::{Pod, Zeroable};

/// Each event has its own entry point, which is how the program tells them apart.
pub const MAX_EVENTS: usize = 16;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Config {
    /// With [`Config::BY_CGROUP`], the ID of the cgroup whose subtree is profiled.
    pub cgroup: u64,
    /// The bits of a user address. On arm64 the others may hold a signature.
    pub address_mask: u64,
    /// The thread whose children are targets from their exec on; 0 for none.
    pub launcher: u32,
    /// How many events are sampled.
    pub events: u32,
    pub filter: u32,
    /// The inode of the PID namespace that PIDs are given in; 0 for the initial one.
    pub pid_namespace: u32,
    /// Nonzero when userspace gets no mapping events and must be told to look again.
    pub watch_mappings: u32,
    /// Blocks of the stack store for each CPU and half.
    pub store_blocks: u32,
    /// A CPU that has added this many keys to a half asks for a drain.
    pub drain_at_keys: u32,
    /// Nonzero when `offsets` is filled in.
    pub has_offsets: u32,
    pub offsets: KernelOffsets,
    /// The stacks of waits that a CPU takes in one [`crate::waits::WINDOW`]; 0 if none are followed.
    pub wait_stacks: u32,
    pub wait_offsets: WaitOffsets,
}

impl Config {
    pub const UNFILTERED: u32 = 0;
    pub const BY_PROCESS: u32 = 1;
    pub const BY_THREAD: u32 = 2;
    pub const BY_CGROUP: u32 = 3;

    pub const fn uses_marks(&self) -> bool {
        matches!(self.filter, Self::BY_PROCESS | Self::BY_THREAD)
    }

    /// Whether the program keeps the marks up to date itself, and meters the target's counts.
    pub const fn follows_scheduler(&self) -> bool {
        self.uses_marks() && self.has_offsets != 0
    }
}

/// The map of targets has a bit for each ID that the kernel can give (`PID_MAX_LIMIT`).
pub const MARK_WORDS: u32 = (1 << 22) / u64::BITS;

/// The word and the bit of a process or thread in the map of targets.
pub const fn mark_of(id: u32) -> (u32, u64) {
    (id / u64::BITS, 1 << (id % u64::BITS))
}

/// Offsets of kernel fields, from BTF: Rust BPF has no CO-RE.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct KernelOffsets {
    pub task_leader: u32,
    pub task_parent: u32,
    pub task_tid: u32,
    pub task_tgid: u32,
    pub task_start_time: u32,
    pub task_exec_id: u32,
    pub task_mm: u32,
    pub task_pid: u32,
    /// The thread pointer, on arm64 too.
    pub task_fs_base: u32,
    pub task_flags: u32,
    pub task_stack: u32,
    pub mm_exec_pages: u32,
    pub mm_end_code: u32,
    pub mm_start_stack: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub namespace_inode: u32,
    pub sample_weight: u32,
    /// 0 if the kernel lacks this field or the one before.
    pub sample_data_source: u32,
    /// `u32::MAX` before Linux 6.1, where every field of a sample is always set.
    pub sample_flags: u32,
}

/// The further fields that following waits needs.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct WaitOffsets {
    pub task_state: u32,
    pub task_on_cpu: u32,
    pub task_runtime: u32,
    pub task_comm: u32,
    /// In bits, since it is a bit field.
    pub task_in_iowait: u32,
    /// The way from a task to its cgroup, and from there to the cgroup's parent and its ID.
    pub task_cgroups: u32,
    pub default_cgroup: u32,
    pub cgroup_parent: u32,
    pub cgroup_node: u32,
    pub node_id: u32,
    /// Nonzero if the kernel has `sched_exit_tp`, which runs in a thread that is back on the CPU.
    pub traces_resuming: u32,
}

/// What an event's samples carry.
pub mod event_flags {
    /// The kernel has saved the interrupt's call chain, and the registers may be the record's.
    pub const PRECISE: u32 = 1;
    pub const RECORD_REGISTERS: u32 = 1 << 1;
    pub const DATA_ADDRESS: u32 = 1 << 2;
    pub const DATA_SOURCE: u32 = 1 << 3;
    pub const BRANCHES: u32 = 1 << 4;
    pub const DROP_USER: u32 = 1 << 5;
    pub const DROP_KERNEL: u32 = 1 << 6;
    pub const DROP_WITHOUT_MEMORY: u32 = 1 << 7;
    pub const SAMPLES_GUESTS: u32 = 1 << 8;
}
