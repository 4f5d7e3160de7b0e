//! The ways from Go's system stack back to a goroutine's. The offsets are those of `g` in
//! `runtime/runtime2.go`, which have been the same since Go 1.17.

use super::step::{Memory, read};
use super::{Registers, Rule, UnwindEnd};

const STACK_HIGH: u64 = 8;
const THREAD: u64 = 48;
const SAVED_SP: u64 = 56;
const SAVED_IP: u64 = 64;

/// The goroutine that the thread has left for its system stack. One that has been descheduled since
/// is no caller any more.
#[inline(always)]
pub(super) fn left_goroutine(
    rule: Rule,
    registers: &Registers,
    memory: &mut impl Memory,
) -> Result<u64, UnwindEnd> {
    let running = registers.get(Registers::GOROUTINE).ok_or(UnwindEnd::NoRule)?;
    if running == 0 {
        return Err(UnwindEnd::Whole);
    }
    let thread = read(memory, running.wrapping_add(THREAD))?;
    let goroutine = read(memory, thread.wrapping_add(rule.offset as u64))?;
    if goroutine == 0 {
        return Err(UnwindEnd::Whole);
    }
    if read(memory, goroutine.wrapping_add(THREAD))? != thread {
        return Err(UnwindEnd::BadFrame);
    }
    Ok(goroutine)
}

/// The return address and stack pointer that it saved as it left its stack.
#[inline(always)]
pub(super) fn saved_place(
    goroutine: u64,
    memory: &mut impl Memory,
) -> Result<(u64, u64), UnwindEnd> {
    let ip = read(memory, goroutine.wrapping_add(SAVED_IP))?;
    Ok((ip, read(memory, goroutine.wrapping_add(SAVED_SP))?))
}

/// Where `asmcgocall` left the goroutine's stack. It saves a depth, since a callback into Go may
/// move that stack. Called on the system stack, it saves no goroutine and a plain address.
#[inline(always)]
pub(super) fn stack_before_c(
    [goroutine_place, depth_place]: [u64; 2],
    memory: &mut impl Memory,
) -> Result<u64, UnwindEnd> {
    let depth = read(memory, depth_place)?;
    match read(memory, goroutine_place)? {
        0 => Ok(depth),
        goroutine => Ok(read(memory, goroutine.wrapping_add(STACK_HIGH))?.wrapping_sub(depth)),
    }
}
