//! Hands a stack to userspace while the tables for it are not loaded.

use collector_common::IS_ARM64;
use collector_common::request::{MAX_COPIED_PAGES, PAGE, UnwindRequest};
use collector_common::store::StackId;

use super::{Sampler, Scratch, Trigger, task, v8};
use crate::program::kernel::{self, read, read_volatile, write_volatile};
use crate::program::maps::config;

/// The kernel supports at most 8,192 CPUs. A ticket has 18 bits for the CPU and the trigger.
pub const CPU_BITS: u32 = 14;

/// The sample is still counted here, under IDs whose stacks userspace supplies. If the ring is
/// full it keeps the frames that were found.
#[inline(never)]
pub(super) fn send_stack<T: Trigger>(sampler: &mut Sampler<T>) {
    let scratch = &mut *sampler.scratch;
    task::fill_process_request(scratch);
    // All triggers share the ring, so the IDs must tell them apart.
    let sender = scratch.key.cpu | T::NUMBER << CPU_BITS;
    scratch.copy_serial += 2;
    let request = &mut scratch.copy.request;
    request.wanted = scratch.walk.address_without_rule;
    request.user_stack = StackId::ticket(sender, scratch.copy_serial);
    request.record_stack = StackId::NONE;
    let mut lowest = request.interrupt.sp();
    if request.record.ip != 0 {
        request.record_stack = StackId::ticket(sender, scratch.copy_serial + 1);
        if lowest.wrapping_sub(request.record.sp()) < PAGE as u64 {
            lowest = request.record.sp();
        }
    }
    request.stack_start = lowest & !(PAGE as u64 - 1);
    copy_pages(scratch);
    if !IS_ARM64 && scratch.process.v8.shared_type != 0 {
        v8::pin_functions(scratch);
    }
    let bytes = size_of::<UnwindRequest>() as u64 + read_volatile(&scratch.copied);
    if kernel::send_request(&mut scratch.copy, bytes) {
        scratch.key.user_stack = scratch.copy.request.user_stack;
        scratch.key.record_stack = scratch.copy.request.record_stack;
        sampler.totals().stack_copies += 1;
    } else {
        sampler.totals().stack_copies_dropped += 1;
    }
}

/// Copies up to the stack's base: the main thread's arguments, or another's thread-local storage.
/// A page that was never touched cannot be read, and stays zero.
#[inline(always)]
fn copy_pages(scratch: &mut Scratch) {
    let start = scratch.copy.request.stack_start;
    let arguments: u64 = read(task::mm_address(scratch), config!(offsets.mm_start_stack));
    let thread_storage: u64 = read(scratch.task, config!(offsets.task_fs_base));
    write_volatile(
        &mut scratch.stack_size,
        arguments.wrapping_sub(start).min(thread_storage.wrapping_sub(start)),
    );
    write_volatile(&mut scratch.copied, 0);
    for page in 0..MAX_COPIED_PAGES {
        let offset = (page * PAGE) as u64;
        if offset > read_volatile(&scratch.stack_size) {
            break;
        }
        let address = read_volatile(&scratch.copy.request.stack_start) + offset;
        if kernel::read_user(&mut scratch.copy.pages[page], PAGE as u64, address) {
            write_volatile(&mut scratch.copied, offset + PAGE as u64);
        }
    }
}
