//! All `unsafe` code and raw system calls, behind safe functions.

pub mod allocator;
pub mod bpf_map;
pub(crate) mod file_map;
#[cfg(test)]
pub(crate) mod heap;
pub(crate) mod interrupts;
pub mod launch;
pub(crate) mod message;
pub(crate) mod no_files;
pub(crate) mod perf_event;
pub(crate) mod proc_file;
pub mod shared_words;
pub(crate) mod signal;
pub(crate) mod sudo;
pub(crate) mod sync;
pub mod user;
pub(crate) mod vdso;
pub(crate) mod worker;
