//! What the program asks of userspace, through the ring buffer. In steady state: nothing.

use bytemuck::{Pod, Zeroable};

use crate::counts::ProcessKey;
use crate::script::CodeId;
use crate::store::StackId;
use crate::unwind::Registers;

/// The smallest page. A read that stays within one cannot fault halfway, whatever the real size is.
pub const PAGE: usize = 4096;
pub const MAX_COPIED_PAGES: usize = 16;

/// A record of just one word: a half is filling up.
pub const DRAIN_REQUEST: u64 = 0;
/// The first word of a [`crate::python::CodeRecord`]. No process starts at this time.
pub const CODE_RECORD: u64 = u64::MAX;
/// The same for a [`CodeRequest`] about a JVM.
pub const JAVA_CODE_REQUEST: u64 = u64::MAX - 1;
/// The same for one about V8.
pub const V8_CODE_REQUEST: u64 = u64::MAX - 2;

/// The kernel's words for one of its addresses. It allows a name 511 bytes, and a module's 55.
pub type KernelName = [u8; 640];

/// Asks userspace to read a function's names and lines, or those of what it was compiled to.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CodeRequest {
    pub tag: u64,
    pub time: u64,
    pub process: ProcessKey,
    pub id: CodeId,
    /// Of a JVM's `Method` or `nmethod`, or of V8's `SharedFunctionInfo`.
    pub address: u64,
    /// In V8, the first instruction of the compiled code, or 0.
    pub start: u64,
}

/// The start of every other record: the program does not know this process's present mappings.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ProcessRequest {
    pub process: ProcessKey,
    pub time: u64,
    /// The kernel's count of its executable pages: a fingerprint of its mappings at `time`.
    pub exec_pages: u64,
    pub cgroup: u64,
}

/// A stack to unwind in userspace. Its bytes follow.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct UnwindRequest {
    pub about: ProcessRequest,
    /// The address that the program had no rule for, which may lie deeper than the copy.
    pub wanted: u64,
    /// The IDs that the sample was counted under.
    pub user_stack: StackId,
    pub record_stack: StackId,
    /// Nonzero when the user leaf is the sample's top frame, and so not part of the stack.
    pub leaf_is_top: u64,
    pub interrupt: Registers,
    /// Already fit for unwinding: see [`crate::unwind::Retired`].
    pub record: Registers,
    pub stack_start: u64,
}
