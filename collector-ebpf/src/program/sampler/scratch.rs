//! One trigger's working memory on one CPU. The BPF stack holds only 512 bytes; and the verifier
//! does not track what is in a map, so that paths which differ only here are checked once.

use collector_common::counts::{AccessKey, Count, CountKey};
use collector_common::hotspot;
use collector_common::python::{self, CodeRecord};
use collector_common::request::{MAX_COPIED_PAGES, PAGE, UnwindRequest};
use collector_common::store::STACK_MAP_DEPTH;
use collector_common::tables::{PartKey, ProcessEntry};
use collector_common::unwind::{Registers, Rule};
use collector_common::v8;

use crate::program::kernel::SavedRegisters;

pub const CACHED_RULE_BITS: u32 = 11;
pub const STORED_STACK_SLOTS: usize = 1024;
pub const KNOWN_THREAD_BITS: u32 = 8;
pub const KNOWN_START_BITS: u32 = 10;
pub const WINDOW_WORDS: usize = PAGE / 8;

#[repr(C)]
pub struct Scratch {
    pub key: CountKey,
    pub count: Count,
    pub access: AccessKey,
    /// The `task_struct` and the IDs for which the key's process and thread were last read.
    pub task: u64,
    pub pid_tgid: u64,
    /// The epoch in which userspace was last seen to know this task's process.
    pub known_in_epoch: u64,
    /// For waits: the time of the present switch, or 0 until it is needed.
    pub switched_at: u64,
    pub process: ProcessEntry,
    /// Nonzero when a stack of this sample found no room.
    pub store_full: u64,
    pub pending: PendingStack,
    pub walk: Walk,
    pub part: PartKey,
    pub saved: SavedRegisters,
    /// Numbers the stacks that are left to userspace to unwind.
    pub copy_serial: u64,
    /// Bytes from the start of the copy to the base of the stack, and how many could be read.
    pub stack_size: u64,
    pub copied: u64,
    pub python: PythonWalk,
    pub java: hotspot::Walk,
    pub window: Window,
    pub chain: [u64; STACK_MAP_DEPTH],
    /// The IDs of stored stacks, mixed with the epoch. Forgetting one only stores it twice.
    pub stored: [u64; STORED_STACK_SLOTS],
    pub known_threads: [KnownThread; 1 << KNOWN_THREAD_BITS],
    pub v8: V8Walk,
    pub code: CodeRecord,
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
    pub skips_leaf: u64,
    pub frames_left: u64,
    /// The address that the tables had no rule for, or 0.
    pub address_without_rule: u64,
    /// That of the present frame.
    pub rule: Rule,
}

#[repr(C)]
pub struct PythonWalk {
    pub walk: python::Walk,
    /// Stands for the thread and its newest interpreter.
    pub tag: u64,
    pub steps: u64,
    pub is_found: u64,
    pub frame: u64,
    /// The bytes of code records that this sample has made.
    pub described: u64,
    /// What the table of known code is to hold for the frame's.
    pub known_as: u64,
}

#[repr(C)]
pub struct V8Walk {
    pub wants_code: u64,
    /// The frame to pin next, and one to go on from if the frame pointers lead astray.
    pub bp: u64,
    pub later_bp: u64,
    pub walk: v8::Walk,
    /// Where searches have found the start of compiled code. Each is checked before it is used.
    pub known_starts: [u64; 1 << KNOWN_START_BITS],
}

/// The result of a search for a thread's state in its interpreter.
#[repr(C)]
pub struct KnownThread {
    pub tag: u64,
    pub state: u64,
    /// The tick in which a long search found none.
    pub failed_in: u64,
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
    pub pages: [[u64; PAGE / 8]; MAX_COPIED_PAGES],
}
