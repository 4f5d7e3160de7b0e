//! Takes the running thread's Python frames, and tells userspace of code that it does not know.

use collector_common::IS_ARM64;
use collector_common::python::{MAX_SEARCH_STEPS, Search};
use collector_common::script::{CodeId, ScriptFrame};
use collector_common::store::{Block, mix};
use collector_common::unwind::{MAX_FRAMES, UnwindEnd};

use super::scratch::{KNOWN_THREAD_BITS, KnownThread, PythonWalk, Scratch};
use super::{Sampler, Trigger, store};
use crate::program::kernel::{self, UserMemory, opaque, read, read_volatile, write_volatile};
use crate::program::maps::{INTERPRETERS, KNOWN_CODE, config};

/// After a longer search that found nothing, the thread gets no other in the same tick.
const SHORT_SEARCH: u64 = 64;
/// Some hundred functions. Later samples describe the rest.
const MAX_DESCRIBED_BYTES: u64 = 128 << 10;

struct Walker<'a> {
    scratch: &'a mut Scratch,
    block: &'a mut Block,
}

#[inline(never)]
pub(super) fn take_stack(sampler: &mut Sampler<impl Trigger>) {
    find_thread(sampler.scratch);
    if read_volatile(&sampler.scratch.python.is_found) == 0 {
        return;
    }
    let Some(block) = store::begin(sampler, UnwindEnd::TooDeep) else { return };
    sampler.scratch.python.described = 0;
    sampler.scratch.python.walk.begin_frames(&mut UserMemory, sampler.scratch.pending.epoch);
    let walker = &mut Walker { scratch: sampler.scratch, block };
    kernel::bpf_loop(MAX_FRAMES as u32, visit_frame, walker);
    // Frames that lead to no root may be stale ones.
    if sampler.scratch.pending.end <= UnwindEnd::TooDeep as u64 {
        sampler.scratch.key.script_stack = store::finish(sampler, block);
    } else {
        sampler.totals().script_stacks_dropped += 1;
    }
}

#[inline(always)]
fn known_thread(scratch: &mut Scratch) -> &mut KnownThread {
    let slot = opaque(read_volatile(&scratch.python.tag)) >> (u64::BITS - KNOWN_THREAD_BITS);
    &mut scratch.known_threads[slot as usize]
}

#[inline(never)]
fn find_thread(scratch: &mut Scratch) {
    scratch.python.is_found = 0;
    let Some(interpreter) = kernel::lookup(&INTERPRETERS, &scratch.key.process) else { return };
    let walk = &mut scratch.python.walk;
    walk.interpreter = *interpreter;
    walk.salt = scratch.key.process.salt();
    walk.thread_pointer = read(scratch.task, config!(offsets.task_fs_base));
    // The kernel learns it only when it switches tasks. After an exec it has the old image's.
    if IS_ARM64 && !kernel::read_user(&mut scratch.python.tag, 8, walk.thread_pointer) {
        walk.thread_pointer = 0;
    }
    scratch.python.tag = mix(mix(walk.salt, walk.thread_pointer), walk.begin(&mut UserMemory));
    let KnownThread { tag, state, failed_in } = *known_thread(scratch);
    if tag == scratch.python.tag {
        if failed_in == scratch.key.tick.into() && failed_in != 0 {
            return;
        }
        scratch.python.walk.thread = state;
        if scratch.python.walk.enter_thread(&mut UserMemory) {
            return write_volatile(&mut scratch.python.is_found, 1);
        }
    }
    (scratch.python.walk.thread, scratch.python.steps) = (0, 0);
    kernel::bpf_loop(MAX_SEARCH_STEPS, search, &mut &mut scratch.python);
    let PythonWalk { walk, tag, steps, is_found, .. } = &scratch.python;
    *known_thread(scratch) = KnownThread {
        tag: *tag,
        // A thread may have a state in a newer interpreter too, which counts once it has frames.
        state: if walk.interpreters_seen == 1 { walk.thread } else { 0 },
        failed_in: if *is_found == 0 && *steps > SHORT_SEARCH {
            scratch.key.tick.into()
        } else {
            0
        },
    };
}

extern "C" fn search(_: u64, python: &mut &mut PythonWalk) -> i64 {
    python.steps += 1;
    match python.walk.search(&mut UserMemory) {
        Search::GoesOn => return 0,
        Search::Found => python.is_found = 1,
        Search::Failed => {}
    }
    1
}

extern "C" fn visit_frame(_: u64, walker: &mut Walker<'_>) -> i64 {
    match take_frame(walker.scratch, walker.block) {
        Ok(()) => 0,
        Err(end) => {
            walker.scratch.pending.end = end as u64;
            1
        }
    }
}

#[inline(always)]
fn take_frame(scratch: &mut Scratch, block: &mut Block) -> Result<(), UnwindEnd> {
    let frame = scratch.python.walk.step(&mut UserMemory)?;
    write_volatile(&mut scratch.python.frame, frame.0);
    store::push(&mut scratch.pending, block, frame.0);
    if read_volatile(&scratch.python.frame) == ScriptFrame::END_OF_RUN.0 {
        return Ok(());
    }
    let id = read_volatile(&scratch.python.walk.code_id);
    let Some(known) = kernel::shared_element(&KNOWN_CODE, id.bucket()) else { return Ok(()) };
    if known[0] == id.0 || known[1] == id.0 || id == CodeId::UNREADABLE {
        return Ok(());
    }
    let for_now = id.known_during(scratch.pending.epoch);
    if known[0] == for_now || known[1] == for_now || scratch.python.described >= MAX_DESCRIBED_BYTES
    {
        return Ok(());
    }
    write_volatile(&mut scratch.python.known_as, for_now);
    match scratch.python.walk.describe(&mut UserMemory, &mut scratch.code) {
        Ok(()) => send_code(scratch),
        Err(UnwindEnd::Unreadable) => {}
        Err(end) => return Err(end),
    }
    // A full ring ends this sample's records, and a later sample tries again.
    if scratch.python.described != u64::MAX {
        *known = [read_volatile(&scratch.python.known_as), known[0]];
    }
    Ok(())
}

#[inline(always)]
fn send_code(Scratch { python, code, count, .. }: &mut Scratch) {
    let size = code.size();
    code.header.time = count.first_time;
    if code.is_whole() {
        python.known_as = code.header.id.0;
    }
    python.described += size;
    if !kernel::send_request(code, size) {
        python.described = u64::MAX;
    }
}
