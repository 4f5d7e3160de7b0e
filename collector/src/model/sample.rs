//! What live capture and import both yield: distinct samples, counted, and not yet judged or named.

use std::sync::Arc;

use crate::model::{Address, ChainId, Id, ScriptStack, TaskId, UnwindEnd, WaitRole};

/// One distinct thing that was seen, however often.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sample {
    /// An index into the recording's events.
    pub event: u16,
    pub task: TaskId,
    /// The sample IP: on a precise event, the address in the hardware's record.
    pub ip: Address,
    /// The kernel vouched that `ip` is the instruction that caused the event.
    pub exact: bool,
    /// The first real entry of the interrupt's chain; `None` when there is no chain.
    pub top: Option<Address>,
    /// The rest of that chain, leaf first: kernel frames, then user frames. No markers, no zeros.
    pub callers: ChainId,
    /// How the user part of the chain was made.
    pub method: ChainMethod,
    /// How the user part ended; `None` when there is none.
    pub unwind: Option<UnwindEnd>,
    pub evidence: Option<Box<Evidence>>,
    pub memory: Option<MemoryClass>,
    pub wait: Option<WaitRole>,
    pub script: Option<Id<ScriptStack>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ChainMethod {
    /// A frame-pointer walk, which may lack the top frame's caller.
    FramePointers,
    /// A full unwinder, which still follows frame pointers where a module has no unwind rows.
    Whole,
    /// Unwound from the sample IP over the interrupt's stack pointer, so that skid cannot be seen.
    MixedMoments,
    /// Unwound from the record's own registers only; `top` is the sample IP.
    RecordRegisters,
    /// The kernel put the sample IP in place of the top frame, so that skid cannot be seen.
    IpOnTop,
    /// A frame-pointer walk, with the top frame's caller from the link register.
    LinkRegister,
}

/// What the hardware told about the moment of the record, beyond the IP.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Evidence {
    /// The record's stack pointer. Only imports keep it: live, it would split the kernel's keys.
    pub record_sp: Option<u64>,
    /// The record's stack pointer minus the interrupt's, where both are on the same stack.
    pub sp_difference: Option<i64>,
    /// The callers of `ip`, from the record's registers over the interrupt's memory, which may
    /// have been overwritten in between.
    pub record_callers: Option<(ChainId, UnwindEnd)>,
    /// The last branches taken, newest first, flattened: from, to, from, to.
    pub branches: Option<ChainId>,
    /// An LBR call stack, newest first and flattened the same way. `from` is the call instruction.
    pub call_stack: Option<ChainId>,
}

/// Where a load or store was served from, and about how slowly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MemoryClass {
    /// The kernel's `perf_mem_data_src`.
    pub data_source: u64,
    /// The number of bits in the latency: bucket `n` holds `2^(n-1)..2^n`, and 0 means none given.
    pub latency_bucket: u8,
}

/// Who was running: one thread, under one name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Task {
    /// 0 for an idle CPU.
    pub pid: u32,
    /// `None` where the source does not tell a process's threads apart.
    pub tid: Option<u32>,
    /// The thread's name, as the process chose it: not safe to print as it is.
    pub comm: Arc<str>,
    pub container: Option<Arc<Container>>,
}

impl Task {
    /// `worker (1234)`, or the name alone where the thread's ID is not known.
    pub(crate) fn label(&self) -> String {
        self.tid.map_or_else(|| self.comm.to_string(), |tid| format!("{} ({tid})", self.comm))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Container {
    pub id: String,
    pub name: Option<String>,
    pub pod: Option<String>,
    pub namespace: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    pub samples: u64,
    /// The sum of the samples' periods.
    pub period: u64,
    /// The sum of their latencies, on memory events.
    pub latency: u64,
}

impl std::ops::AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.period = self.period.saturating_add(other.period);
        self.latency = self.latency.saturating_add(other.latency);
    }
}

/// Samples of one instruction on one cache line. Kept apart from [`Sample`], and bounded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DataAccess {
    pub event: u16,
    pub task: TaskId,
    pub ip: Address,
    /// The first byte of the cache line.
    pub line: u64,
    pub data_source: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataWeight {
    /// One of the addresses seen in the line, with the data mapping that held it.
    pub address: Address,
    pub weight: Weight,
}
