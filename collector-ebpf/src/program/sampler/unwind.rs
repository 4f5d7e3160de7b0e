//! Unwinds the user stack with the rows from `.eh_frame`.

use collector_common::IS_ARM64;
use collector_common::counts::CountKey;
use collector_common::request::PAGE;
use collector_common::store::{Block, INTERRUPTED, StackId};
use collector_common::unwind::{
    MAX_FRAMES, Memory, Rule, UnwindEnd, arm64, may_step_within, step, step_within,
};

use super::scratch::{Scratch, WINDOW_WORDS, Window};
use super::{Sampler, Trigger, copy, hotspot, python, rules, store, task, v8};
use crate::program::kernel::{self, TaskPointer, opaque, read_volatile, write_volatile};
use crate::program::maps::config;

/// A frame's saved registers lie a little below the word that is read first.
const WINDOW_MARGIN: u64 = 48;
/// The verifier checks each of these rounds.
const PLAIN_FRAMES_A_CALL: u64 = 32;

/// False if this task's stack is for the kernel to walk.
#[inline(always)]
pub(super) fn unwind_user_stack<T: Trigger>(sampler: &mut Sampler<T>) -> bool {
    let scratch = &mut *sampler.scratch;
    // The task's own registers, never the context's: those may be the kernel's, or a record's.
    scratch.saved.load(TaskPointer::current().user_registers());
    if !scratch.saved.are_user() {
        return true;
    }
    if scratch.saved.are_32_bit() {
        return false;
    }
    let request = &mut scratch.copy.request;
    scratch.saved.copy_to(&mut request.interrupt);
    request.leaf_is_top = (scratch.key.top == 0).into();
    if scratch.key.top == 0 {
        scratch.key.top = request.interrupt.ip;
    }
    request.record.ip = 0;
    scratch.key.flags |= CountKey::UNWOUND;
    scratch.window.bytes = 0;
    scratch.walk.address_without_rule = 0;
    if !task::find_process(scratch) {
        (scratch.process.ranges, scratch.process.has_interpreter) = (0, 0);
        (scratch.process.has_jvm, scratch.process.v8.shared_type) = (0, 0);
    }
    scratch.java.vm.code_bytes = 0;
    if !IS_ARM64 && read_volatile(&scratch.process.has_jvm) != 0 {
        hotspot::find_vm(scratch);
    }
    if !IS_ARM64 && read_volatile(&scratch.process.v8.shared_type) != 0 {
        scratch.v8.walk.begin(scratch.process.v8, scratch.key.process.salt());
    }
    T::before_unwinding(sampler);
    let scratch = &mut *sampler.scratch;
    scratch.walk.registers = scratch.copy.request.interrupt;
    scratch.walk.skips_leaf = scratch.copy.request.leaf_is_top;
    sampler.scratch.key.user_stack = walk(sampler);
    if sampler.scratch.walk.address_without_rule != 0 {
        copy::send_stack(sampler);
    }
    if read_volatile(&sampler.scratch.process.has_interpreter) != 0 {
        python::take_stack(sampler);
    }
    true
}

struct Walker<'a> {
    scratch: &'a mut Scratch,
    block: &'a mut Block,
}

/// Unwinds from the registers in `scratch.walk`, and stores the frames.
#[inline(never)]
pub fn walk(sampler: &mut Sampler<impl Trigger>) -> StackId {
    let Some(block) = store::begin(sampler, UnwindEnd::TooDeep) else { return StackId::NONE };
    sampler.scratch.walk.frames_left = MAX_FRAMES as u64;
    kernel::bpf_loop(
        MAX_FRAMES as u32,
        visit_frame,
        &mut Walker { scratch: sampler.scratch, block },
    );
    store::finish(sampler, block)
}

extern "C" fn visit_frame(_: u64, walker: &mut Walker<'_>) -> i64 {
    let Walker { scratch, block } = walker;
    if let Err(end) = unwind_frame(scratch, block) {
        scratch.pending.end = end as u64;
        return 1;
    }
    scratch.walk.frames_left -= 1;
    if !IS_ARM64 {
        pass_plain_frames(scratch, block);
    }
    (read_volatile(&scratch.walk.frames_left) == 0).into()
}

/// Most frames have the commonest kind of rule, in the cache, and lie in the window. Those need no
/// call, and where the kernel guards its returns, a call costs more than all the rest of a frame.
#[inline(never)]
fn pass_plain_frames(scratch: &mut Scratch, block: &mut Block) {
    if !may_step_within(&scratch.walk.registers) || scratch.walk.frames_left < PLAIN_FRAMES_A_CALL {
        return;
    }
    for _ in 0..PLAIN_FRAMES_A_CALL {
        let ip = read_volatile(&scratch.walk.registers.ip);
        let Some(slot) = rules::cached_slot(scratch, ip.wrapping_sub(1)) else { return };
        let Scratch { walk, window, pending, rules, .. } = &mut *scratch;
        let (start, bytes) = (read_volatile(&window.start), read_volatile(&window.bytes));
        if !step_within(&rules[slot].rule, &mut walk.registers, start, bytes, |at| window.at(at)) {
            return;
        }
        walk.frames_left -= 1;
        store::push(pending, block, ip);
    }
}

#[inline(always)]
fn unwind_frame(scratch: &mut Scratch, block: &mut Block) -> Result<(), UnwindEnd> {
    let address = scratch.walk.registers.lookup_address();
    if !IS_ARM64 && scratch.java.vm.holds(address) {
        push_frame(scratch, block, true);
        return hotspot::step(scratch, block);
    }
    if let Err(end) = rules::find(scratch, address) {
        return Err(stop_without_rule(scratch, block, address, end));
    }
    let kind = read_volatile(&scratch.walk.rule.kind);
    push_frame(scratch, block, !Rule::of_kind(kind).is_trampoline());
    if !IS_ARM64 && kind >= Rule::V8_BUILTIN {
        v8::take_frame(scratch, block);
    }
    let rule = read_volatile(&scratch.walk.rule);
    let (registers, stack) = (&mut scratch.walk.registers, &mut scratch.window);
    let stepped = match IS_ARM64 {
        true => arm64::step(rule, registers, stack, config!(address_mask)),
        false => step(rule, registers, stack),
    };
    if stepped == Err(UnwindEnd::UnsupportedRule) {
        // Userspace runs the unwind information itself.
        scratch.walk.address_without_rule = address;
    }
    stepped
}

#[inline(always)]
fn push_frame(scratch: &mut Scratch, block: &mut Block, may_be_return: bool) {
    let walk = &mut scratch.walk;
    if walk.skips_leaf != 0 {
        walk.skips_leaf = 0;
    } else {
        let is_return = u64::from(walk.registers.after_call) & u64::from(may_be_return);
        store::push(
            &mut scratch.pending,
            block,
            walk.registers.ip | ((is_return ^ 1) * INTERRUPTED),
        );
    }
}

/// An address outside the known code is garbage, unless the process has mapped more since.
#[inline(never)]
fn stop_without_rule(
    scratch: &mut Scratch,
    block: &mut Block,
    address: u64,
    end: UnwindEnd,
) -> UnwindEnd {
    let is_leaf = scratch.walk.registers.after_call == 0;
    if end == UnwindEnd::NoTable || is_leaf {
        push_frame(scratch, block, true);
    }
    if end == UnwindEnd::NoTable || task::exec_pages(scratch) != scratch.process.exec_pages {
        scratch.walk.address_without_rule = address;
        return UnwindEnd::NoTable;
    }
    end
}

impl Memory for Window {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        if address.wrapping_sub(read_volatile(&self.start)) >= read_volatile(&self.bytes)
            && !self.move_to(address)
        {
            return None;
        }
        Some(self.at(address.wrapping_sub(self.start)))
    }
}

impl Window {
    #[inline(always)]
    fn at(&self, offset: u64) -> u64 {
        self.words[opaque(offset) as usize / 8 % WINDOW_WORDS]
    }

    /// Stays within one page, since the next may not be there.
    #[inline(never)]
    fn move_to(&mut self, address: u64) -> bool {
        let in_page = (address % PAGE as u64) & !7;
        let start = (address & !7) - in_page.min(WINDOW_MARGIN);
        let bytes = (PAGE as u64 - start % PAGE as u64).min(size_of_val(&self.words) as u64);
        write_volatile(&mut self.start, start);
        write_volatile(&mut self.bytes, bytes);
        if kernel::read_user(&mut self.words, read_volatile(&self.bytes), start) {
            return true;
        }
        self.bytes = 0;
        false
    }
}
