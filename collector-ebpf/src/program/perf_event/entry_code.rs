//! An NMI can arrive in the kernel's entry code, while the task's saved user registers are still
//! those of an earlier entry. The stack pointer at the interrupt tells when.

use collector_common::config::event_flags::RECORD_REGISTERS;
use collector_common::request::PAGE;

use super::PerfEvent;
use crate::program::kernel::{self, SavedRegisters, is_kernel, read};
use crate::program::maps::config;
use crate::program::sampler::{Sampler, Scratch};

const PAGE_BYTES: u64 = PAGE as u64;
const TASK_STACK_BYTES: u64 = 4 * PAGE_BYTES;
const SAVED_BYTES: u64 = size_of::<SavedRegisters>() as u64;
/// The bits above these name the region with each CPU's entry stack.
const REGION_BITS: u32 = 39;
const CPU_ENTRY_AREA: u64 = 0xffff_fe00_0000_0000 >> REGION_BITS;
/// How far below the top of its stack an NMI's saved registers end, without FRED and with it.
const NMI_MARGINS: [u64; 2] = [96, 16];
/// The entry code has at most this many frames, counting the chain's marker.
const ENTRY_DEPTH: usize = 4;

/// Whether the saved user registers of a sample in the kernel may be stale. The last instructions
/// before a return to user code count too, where they cannot be told from the first.
#[inline(never)]
pub fn lacks_user_registers(sampler: &mut Sampler<PerfEvent>) -> bool {
    if config!(has_offsets) == 0 {
        return false;
    }
    let (sp, cx) = if !sampler.trigger.has(RECORD_REGISTERS) {
        (sampler.trigger.sp(), sampler.trigger.cx())
    } else if sampler.scratch.chain[ENTRY_DEPTH] == 0 && find_nmi_registers(sampler) {
        (sampler.scratch.saved.sp(), sampler.scratch.saved.cx())
    } else {
        return false;
    };
    if !is_kernel(sp) {
        // A system call leaves its return address in `rcx`.
        !saved_registers_match(sampler.scratch, cx, sp)
    } else if sp >> REGION_BITS == CPU_ENTRY_AREA {
        // An interrupt's own frame lies at the top of the entry stack.
        let [ip, _, _, user_sp, _] = read::<[u64; 5]>(page_end(sp - 1) - 40, 0);
        !saved_registers_match(sampler.scratch, ip, user_sp)
    } else {
        // They are being pushed. The first test spares most samples a read.
        sp.wrapping_neg() % PAGE_BYTES < SAVED_BYTES
            && stack_end(sampler.scratch).wrapping_sub(sp) < SAVED_BYTES
    }
}

/// The sample's registers are the record's, so the interrupt's are taken from the top of the two
/// pages of the NMI's stack, on which the sample's data lies too.
#[inline(always)]
fn find_nmi_registers(sampler: &mut Sampler<PerfEvent>) -> bool {
    let first_end = page_end(sampler.trigger.sample_data_address());
    let scratch = &mut *sampler.scratch;
    for margin in NMI_MARGINS {
        for end in [first_end, first_end + PAGE_BYTES] {
            kernel::read_into(&mut scratch.saved, end - margin - SAVED_BYTES);
            if scratch.saved.are_kernel_at(scratch.key.top) {
                return true;
            }
        }
    }
    false
}

/// Whether the saved user registers are from this very place.
#[inline(always)]
fn saved_registers_match(scratch: &Scratch, ip: u64, sp: u64) -> bool {
    // They end with `ip`, `cs`, `flags`, `sp` and `ss`; a kernel built for FRED pads them by two words.
    let words: [u64; 7] = read(stack_end(scratch) - 56, 0);
    (words[2], words[5]) == (ip, sp) || (words[0], words[3]) == (ip, sp)
}

#[inline(always)]
fn stack_end(scratch: &Scratch) -> u64 {
    read::<u64>(scratch.task, config!(offsets.task_stack)) + TASK_STACK_BYTES
}

#[inline(always)]
fn page_end(address: u64) -> u64 {
    (address | (PAGE_BYTES - 1)).wrapping_add(1)
}
