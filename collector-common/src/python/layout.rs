//! Where one build of CPython keeps what we read.

use bytemuck::{Pod, Zeroable};

/// The interpreter of one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Interpreter {
    /// The address of `_PyRuntime`.
    pub runtime: u64,
    pub layout: Layout,
}

/// Offsets in bytes, each named after its structure and its field; 0 where a version has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// The `x` of 3.x.
    pub minor: u16,
    pub runtime_interpreters: u16,
    pub interpreter_next: u16,
    pub interpreter_threads: u16,
    /// From 3.14 on, it counts the code objects that have been freed.
    pub interpreter_generation: u16,
    pub thread_interpreter: u16,
    pub thread_next: u16,
    /// It holds `pthread_self()`, which on x86-64 is the thread pointer, and on arm64 lies just below.
    pub thread_id: u16,
    /// In 3.11 and 3.12 it leads to a `_PyCFrame`, and that to the frame.
    pub thread_frame: u16,
    pub cframe_frame: u16,
    pub frame_previous: u16,
    pub frame_code: u16,
    /// An index before 3.11, and a pointer since.
    pub frame_instruction: u16,
    /// `is_entry` in 3.11, and `owner` since.
    pub frame_role: u16,
    /// Without the GIL, from 3.14 on, threads run copies of the bytecode.
    pub frame_copy_index: u16,
    pub code_copies: u16,
    pub code_first_line: u16,
    /// From 3.12 on, a number that no earlier code object had.
    pub code_version: u16,
    pub code_file: u16,
    /// The qualified name from 3.11 on.
    pub code_name: u16,
    pub code_lines: u16,
    /// From 3.11 on, the bytecode follows.
    pub code_size: u16,
    pub object_type: u16,
    pub type_size: u16,
    pub bytes_length: u16,
    pub bytes_data: u16,
    pub text_length: u16,
    pub text_state: u16,
    /// The place in the state, in bits, of `kind`. `compact` and `ascii` follow it.
    pub text_kind_bit: u16,
    pub text_ascii_data: u16,
    pub text_wide_data: u16,
    /// How much of a frame holds all of the above.
    pub frame_bytes: u16,
    /// The part of a code object from its first line to its table of lines. It never changes.
    pub code_start: u16,
    pub code_bytes: u16,
    pub unused: [u16; 2],
}

impl Layout {
    /// The most that is read of one structure at once.
    pub const MAX_BYTES: u16 = 128;
}
