//! Tells which function a frame of V8 runs, and how to leave it. BPF runs this for the sampled
//! thread, and userspace for a stack's copy and for a thread that sleeps. The memory is untrusted,
//! and may be changing.

mod edge;
mod search;
mod walk;

use bytemuck::{Pod, Zeroable};
pub use search::MAX_SEARCH_STEPS;
pub use walk::Walk;

/// Offsets in bytes, each named for its object and field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// A `SharedFunctionInfo` is what all closures of one function have in common.
    pub function_shared: u16,
    pub shared_script: u16,
    /// Its number in the script, or -1 for a builtin.
    pub shared_number: u16,
    /// Not an offset: the instance type of such an object.
    pub shared_type: u16,
    pub script_id: u16,
    /// Where the instructions start in an `InstructionStream`.
    pub stream_instructions: u16,
    pub code_start: u16,
    pub code_size: u16,
    /// Their low four bits are its kind.
    pub code_flags: u16,
    /// Not an offset. Maglev's kind is the next, and none before it is that of compiled script.
    pub baseline_kind: u16,
    pub unused: [u16; 2],
}

impl Layout {
    /// So much is read of an object at once.
    pub const BYTES: u16 = 64;
    pub const MAP_TYPE: u16 = 12;
}

/// A pointer to an object is its address plus one.
#[inline(always)]
pub const fn is_object(word: u64) -> bool {
    word & (7 | u64::MAX << 47) == 1
}
