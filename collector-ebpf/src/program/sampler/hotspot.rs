//! Takes the frames in a JVM's code cache, and asks userspace to read code that it does not know.

use collector_common::request::JAVA_CODE_REQUEST;
use collector_common::store::Block;
use collector_common::unwind::UnwindEnd;

use super::{Scratch, code, store};
use crate::program::kernel::{self, UserMemory, read_volatile};
use crate::program::maps::JVMS;

#[inline(never)]
pub(super) fn find_vm(scratch: &mut Scratch) {
    if let Some(vm) = kernel::lookup(&JVMS, &scratch.key.process) {
        scratch.java.vm = *vm;
        scratch.java.salt = scratch.key.process.salt();
    }
}

#[inline(always)]
pub(super) fn step(scratch: &mut Scratch, block: &mut Block) -> Result<(), UnwindEnd> {
    let stepped = leave_frame(scratch);
    let frame = read_volatile(&scratch.java.frame);
    if frame != 0 {
        store::push(&mut scratch.pending, block, frame);
        let Scratch { java, count, key, .. } = scratch;
        code::request_if_new(&mut java.code, JAVA_CODE_REQUEST, count.first_time, &key.process);
    }
    stepped
}

#[inline(never)]
fn leave_frame(Scratch { java, walk, .. }: &mut Scratch) -> Result<(), UnwindEnd> {
    java.step(&mut walk.registers, &mut UserMemory, &mut UserMemory)
}
