//! Unwinding without frame pointers: in BPF from tables that we load, and here from a stack's copy.
//! Both run the step in `collector_common::unwind` on the rows of `elf`.

pub(crate) mod bpf_rows;
pub(crate) mod bpf_tables;
mod stack_copy;

pub(crate) use stack_copy::Step;
pub(crate) use stack_copy::is_unread_vdso;
pub use stack_copy::{StackCopy, Unwinder, UnwoundFrame, reconcile, rule_without_rows};
