//! Visits every thread for userspace, and describes those of the target that are off the CPU. That
//! finds a thread which never runs, and the waits that are unfinished when a recording ends.

use aya_ebpf::bindings::BPF_NOEXIST;
use collector_common::config::Config;
use collector_common::counts::CountKey;
use collector_common::store::StackId;
use collector_common::waits::{IN_KERNEL, Sleeper, Sweep, Wait};

use super::maps::{SWEEP, SWEEP_SCRATCH, WAITS};
use super::state;
use crate::program::kernel::{
    self, SavedRegisters, TaskIterator, TaskPointer, read, read_volatile, write_volatile,
};
use crate::program::maps::config;
use crate::program::sampler::copy::CPU_BITS;
use crate::program::sampler::task::{MAX_CGROUP_DEPTH, process_id, thread_id};
use crate::program::targets::is_marked_task;

/// In the IDs of stacks, it takes the place of a trigger's number and a CPU.
const SENDER: u32 = 2 << CPU_BITS;

/// One sweep runs at a time.
#[repr(C)]
pub struct SweepScratch {
    sleeper: Sleeper,
    saved: SavedRegisters,
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn sweep_threads(iterator: &TaskIterator) -> i32 {
    visit(iterator);
    0
}

#[inline(always)]
fn visit(iterator: &TaskIterator) -> Option<()> {
    let pointer = iterator.task()?;
    let (sweep, scratch) =
        (kernel::own_element(&SWEEP, 0)?, kernel::own_element(&SWEEP_SCRATCH, 0)?);
    // Through memory, so that the verifier takes it for a number.
    write_volatile(&mut scratch.sleeper.task, pointer.address());
    let task = read_volatile(&scratch.sleeper.task);
    scratch.sleeper.time = kernel::now();
    let known = kernel::task_value(&WAITS, task);
    match &known {
        Some(wait) => scratch.sleeper.wait = **wait,
        None if is_target(task) => describe_unseen(&mut scratch.sleeper, sweep),
        None => return None,
    }
    if scratch.sleeper.wait.since == 0 {
        return None;
    }
    if state::is_on_cpu(task) {
        // Its return was not traced, and is put right when it leaves. Its stacks are still needed.
        known.as_ref()?;
        scratch.sleeper.time = scratch.sleeper.wait.since;
        scratch.sleeper.needs_stacks = 0;
        return iterator.write(&mut scratch.sleeper).then_some(());
    }
    scratch.sleeper.needs_stacks = (scratch.sleeper.wait.key.odds() == 0).into();
    if read_volatile(&scratch.sleeper.needs_stacks) != 0 {
        take_stacks(scratch, sweep, pointer);
    }
    let sleeper = &mut scratch.sleeper;
    let rest_since = if sweep.counts != 0 { sleeper.time } else { sleeper.wait.since };
    let Some(wait) = known else { return adopt(iterator, sleeper, sweep, rest_since) };
    iterator.write(sleeper).then_some(())?;
    continue_wait(wait, &sleeper.wait, rest_since, sleeper.needs_stacks != 0);
    Some(())
}

/// With no room in the map, the thread may well have run unseen, so nothing is said of it.
#[inline(always)]
fn adopt(
    iterator: &TaskIterator,
    sleeper: &mut Sleeper,
    sweep: &mut Sweep,
    since: u64,
) -> Option<()> {
    let task = sleeper.task;
    let first_since = core::mem::replace(&mut sleeper.wait.since, since);
    #[expect(clippy::needless_borrows_for_generic_args, reason = "a copy would take BPF stack")]
    if WAITS.insert(task, &sleeper.wait, BPF_NOEXIST.into()).is_err() {
        sweep.unfollowed += u64::from(kernel::task_value(&WAITS, task).is_none());
        return None;
    }
    if state::is_on_cpu(task) {
        kernel::task_value(&WAITS, task)?.since = 0;
    }
    sleeper.wait.since = first_since;
    if !iterator.write(sleeper) {
        let _ = WAITS.remove(task);
    }
    Some(())
}

/// The wait may end on another CPU at any moment. A race spans nanoseconds, and a long wait, which
/// it would then count twice, is as unlikely to end in them as it is long.
#[inline(always)]
fn continue_wait(wait: &mut Wait, seen: &Wait, since: u64, has_new_stacks: bool) {
    if read_volatile(&wait.since) == seen.since {
        write_volatile(&mut wait.since, since);
        if has_new_stacks {
            wait.key = seen.key;
        }
    }
}

#[inline(always)]
fn cgroup_of(task: u64) -> u64 {
    read(read(task, config!(wait_offsets.task_cgroups)), config!(wait_offsets.default_cgroup))
}

#[inline(always)]
fn id_of(cgroup: u64) -> u64 {
    read(read(cgroup, config!(wait_offsets.cgroup_node)), config!(wait_offsets.node_id))
}

#[inline(never)]
fn is_target(task: u64) -> bool {
    if state::of(task) & (state::DEAD | state::NEW) != 0 || state::is_left_out(task) {
        return false;
    }
    match config!(filter) {
        Config::UNFILTERED => process_id(task) != 0,
        Config::BY_CGROUP => {
            let mut cgroup = cgroup_of(task);
            for _ in 0..MAX_CGROUP_DEPTH {
                if cgroup == 0 || id_of(cgroup) == config!(cgroup) {
                    return cgroup != 0 && process_id(task) != 0;
                }
                cgroup = read(cgroup, config!(wait_offsets.cgroup_parent));
            }
            false
        }
        _ => is_marked_task(task),
    }
}

/// For a thread that has not left the CPU since we began.
#[inline(never)]
fn describe_unseen(Sleeper { task, wait, .. }: &mut Sleeper, sweep: &Sweep) {
    let task = *task;
    kernel::clear(wait);
    let key = &mut wait.key;
    let leader: u64 = read(task, config!(offsets.task_leader));
    key.process.pid = process_id(task);
    key.process.start_time = read(leader, config!(offsets.task_start_time));
    key.process.exec_count = read(task, config!(offsets.task_exec_id));
    key.thread = thread_id(task);
    kernel::read_into(&mut key.comm, task + u64::from(config!(wait_offsets.task_comm)));
    key.cgroup = id_of(cgroup_of(task));
    key.flags = state::io_flag(task, state::of(task));
    wait.since = sweep.unseen_since.max(read(task, config!(offsets.task_start_time)));
    wait.woken_at = wait.since * u64::from(state::of(task) == state::RUNNING);
    wait.runtime = read(task, config!(wait_offsets.task_runtime));
}

/// Another task's memory is out of reach here, so userspace unwinds from its registers.
#[inline(always)]
fn take_stacks(
    SweepScratch { sleeper, saved }: &mut SweepScratch,
    sweep: &mut Sweep,
    task: TaskPointer,
) {
    task.kernel_stack(&mut sleeper.kernel_stack);
    kernel::read_into(saved, task.user_registers_address());
    saved.copy_to(&mut sleeper.registers);
    if !saved.are_user() || saved.are_32_bit() {
        sleeper.registers.ip = 0;
    }
    sleeper.thread_pointer = read(sleeper.task, config!(offsets.task_fs_base));
    sweep.serial += 3;
    let key = &mut sleeper.wait.key;
    (key.ip, key.top) = (IN_KERNEL, IN_KERNEL);
    key.script_stack = StackId::ticket(SENDER, sweep.serial - 2);
    key.kernel_stack = StackId::ticket(SENDER, sweep.serial - 1);
    key.user_stack = StackId::ticket(SENDER, sweep.serial);
    key.flags |= CountKey::UNWOUND;
    key.set_site(key.site(), 1);
}
