//! One CPU's working memory. The BPF stack holds only 512 bytes; and the verifier does not track
//! what is in a map, so that paths which differ only here are checked once.

use collector_common::config::MAX_EVENTS;
use collector_common::counts::{AccessKey, Count, CountKey};
use collector_common::cpu::{CpuState, EventTotals, HalfState};
use collector_common::request::{MAX_COPIED_PAGES, PAGE, UnwindRequest};
use collector_common::store::STACK_MAP_DEPTH;
use collector_common::tables::{PartKey, ProcessEntry};
use collector_common::unwind::{Registers, Rule};

use super::kernel::{Context, SavedRegisters, load, opaque};

pub const CACHED_RULE_BITS: u32 = 11;
pub const SEEN_STACKS: usize = 1024;
pub const WINDOW_WORDS: usize = 128;

#[repr(C)]
pub struct Scratch {
    pub key: CountKey,
    pub count: Count,
    pub access: AccessKey,
    pub task: u64,
    pub ids: u64,
    /// The epoch in which userspace was last seen to know this task's process.
    pub introduced_in: u64,
    pub process: ProcessEntry,
    /// Nonzero when a stack of this sample found no room.
    pub store_full: u64,
    pub pending: PendingStack,
    pub walk: Walk,
    pub part: PartKey,
    pub saved: SavedRegisters,
    pub tickets: u64,
    /// Bytes from the start of the copy to the base of the stack, and how many could be read.
    pub stack_size: u64,
    pub copied: u64,
    pub window: Window,
    pub chain: [u64; STACK_MAP_DEPTH],
    /// The stacks that this CPU has stored, mixed with the epoch. Forgetting one only stores it twice.
    pub seen: [u64; SEEN_STACKS],
    pub rules: [CachedRule; 1 << CACHED_RULE_BITS],
    pub copy: StackCopy,
}

/// The entry being written at the end of the store.
#[repr(C)]
pub struct PendingStack {
    pub start: u64,
    pub frames: u64,
    pub hash: u64,
    pub end: u64,
    pub epoch: u64,
}

#[repr(C)]
pub struct Walk {
    pub registers: Registers,
    /// Nonzero until a leaf that the count key holds has been passed.
    pub skip: u64,
    /// The address that the tables had no rule for, or 0.
    pub wanted: u64,
    /// The result of the last search in the tables.
    pub found: Rule,
}

/// A part of the user stack, read in one go.
#[repr(C)]
pub struct Window {
    pub start: u64,
    pub bytes: u64,
    pub words: [u64; WINDOW_WORDS],
}

#[repr(C)]
pub struct CachedRule {
    pub tag: u64,
    pub rule: Rule,
}

#[repr(C)]
pub struct StackCopy {
    pub request: UnwindRequest,
    pub pages: [[u8; PAGE]; MAX_COPIED_PAGES],
}

/// What every step of taking one sample needs.
pub struct Sampler {
    pub context: Context,
    pub scratch: &'static mut Scratch,
    pub state: &'static mut CpuState,
    pub event: usize,
    pub flags: u32,
}

impl Sampler {
    #[inline(always)]
    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    #[inline(always)]
    pub fn half(&self) -> usize {
        (opaque(load(&self.scratch.pending.epoch)) & 1) as usize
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
