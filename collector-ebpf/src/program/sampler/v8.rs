//! Takes V8's frames, and asks userspace to read code that it does not know.

use collector_common::request::V8_CODE_REQUEST;
use collector_common::script::ScriptFrame;
use collector_common::store::Block;
use collector_common::unwind::{MAX_FRAMES, Registers, Rule};
use collector_common::v8::{MAX_SEARCH_STEPS, Walk};

use super::scratch::KNOWN_START_BITS;
use super::{Scratch, code, store};
use crate::program::kernel::{self, UserMemory, opaque, read_volatile};

/// Turns the rule in `scratch.walk.rule`, which only says that the code is V8's, into the frame's.
#[inline(always)]
pub(super) fn take_frame(scratch: &mut Scratch, block: &mut Block) {
    look_at_frame(scratch);
    if read_volatile(&scratch.v8.wants_code) != 0 {
        find_code(scratch);
    }
    let frame = read_volatile(&scratch.v8.walk.frame);
    if frame != 0 {
        store::push(&mut scratch.pending, block, frame);
        if frame != ScriptFrame::FRAMELESS.0 {
            let Scratch { v8, count, key, .. } = scratch;
            code::request_if_new(
                &mut v8.walk.code,
                V8_CODE_REQUEST,
                count.first_time,
                &key.process,
            );
        }
    }
    scratch.walk.rule = scratch.v8.walk.rule;
}

#[inline(never)]
fn look_at_frame(Scratch { v8, walk, .. }: &mut Scratch) {
    let is_builtin = walk.rule.kind == Rule::V8_BUILTIN;
    v8.wants_code = v8
        .walk
        .look_at::<false>(&walk.registers, is_builtin, &mut UserMemory, &mut UserMemory)
        .into();
}

#[inline(never)]
fn find_code(Scratch { v8, .. }: &mut Scratch) {
    let slot = opaque(v8.walk.search_key()) >> (u64::BITS - KNOWN_START_BITS);
    let known = &mut v8.known_starts[slot as usize];
    if !v8.walk.try_code_at(*known, &mut UserMemory) {
        v8.walk.begin_search();
        kernel::bpf_loop(MAX_SEARCH_STEPS, search, &mut &mut v8.walk);
        *known = v8.walk.code.start;
    }
}

extern "C" fn search(_: u64, walk: &mut &mut Walk) -> i64 {
    if walk.search(&mut UserMemory) { 0 } else { 1 }
}

/// Notes in the copy of a stack which function each frame runs. Node's own code keeps frame
/// pointers too.
#[inline(never)]
pub(super) fn pin_functions(mut scratch: &mut Scratch) {
    scratch.v8.bp = scratch.copy.request.interrupt.general[Registers::BP as usize];
    scratch.v8.later_bp = scratch.walk.registers.general[Registers::BP as usize];
    kernel::bpf_loop(MAX_FRAMES as u32, pin_function, &mut scratch);
}

extern "C" fn pin_function(_: u64, scratch: &mut &mut Scratch) -> i64 {
    let Scratch { v8, copy, copied, .. } = scratch;
    if v8.bp.wrapping_sub(copy.request.stack_start) >= *copied {
        v8.bp = core::mem::take(&mut v8.later_bp);
        return (v8.bp == 0).into();
    }
    if let Some(words) = v8.walk.pin(v8.bp, &mut UserMemory) {
        let first = v8.bp.wrapping_sub(copy.request.stack_start + 16) / 8;
        for (index, word) in [first, first + 1].into_iter().zip(words) {
            if let Some(place) = copy.pages.as_flattened_mut().get_mut(opaque(index) as usize) {
                *place = word;
            }
        }
    }
    if v8.bp == v8.later_bp {
        v8.later_bp = 0;
    }
    v8.bp = v8.walk.word(&mut UserMemory, v8.bp);
    0
}
