//! What one ELF file says: its code, function bounds and unwind rows.
//! Addresses here are the file's own virtual addresses.

mod cfi;
mod eh_frame;
mod elf;
mod gaps;
mod image;
mod rows;

pub use elf::{Binary, BinaryError, Section};
pub use rows::Row;
