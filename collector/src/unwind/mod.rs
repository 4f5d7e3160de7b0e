//! Unwinding without frame pointers: in BPF from tables that we load, and here from a stack's copy.
//! Both run the step in `collector_common::unwind` on the rows of `elf`.

pub(crate) mod bpf_rows;
pub(crate) mod bpf_tables;
mod stack_copy;

pub use stack_copy::{StackCopy, Unwinder, UnwoundFrame, reconcile, rule_without_rows};
pub(crate) use stack_copy::{Step, is_unread_vdso, vdso_returns_to};
