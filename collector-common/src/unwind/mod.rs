//! One step of a stack unwind, on x86-64 and in [`arm64`]. The BPF program and userspace run this same code.

pub mod arm64;
mod end;
mod go;
mod registers;
mod retired;
mod rule;
mod step;
#[cfg(test)]
mod tests;

pub use end::UnwindEnd;
pub use registers::Registers;
pub use retired::Retired;
pub use rule::Rule;
pub use step::{Memory, may_step_within, step, step_within};

/// A deeper stack is cut here, and counted as [`UnwindEnd::TooDeep`].
pub const MAX_FRAMES: usize = 512;
