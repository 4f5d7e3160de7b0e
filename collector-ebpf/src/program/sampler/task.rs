//! Who is running, and whether they are profiled.

use collector_common::config::Config;
use collector_common::request::ProcessRequest;

use super::scratch::Scratch;
use crate::program::kernel::{self, TaskPointer, is_kernel, read};
use crate::program::maps::{PROCESSES, config};
use crate::program::targets::is_marked;

const MAX_NAMESPACE_DEPTH: u32 = 32;
pub const MAX_CGROUP_DEPTH: i32 = 32;
/// The kernel's `upid`: a number, then the namespace that it holds in.
const UPID_SIZE: u32 = 16;
const UPID_NAMESPACE: u32 = 8;

/// Fills in the key's process, thread, name and cgroup. False if the task is not profiled.
/// With `LOADS`, which needs Linux 5.11 and BTF, it reads the task with no call of a helper.
#[inline(always)]
pub fn identify<const LOADS: bool>(scratch: &mut Scratch) -> bool {
    read_ids::<LOADS>(scratch);
    let is_visible = config!(pid_namespace) == 0 || scratch.key.process.pid != 0;
    if !is_visible || !is_target(scratch) {
        return false;
    }
    read_name_and_cgroup(scratch);
    true
}

/// The same for any task. Outside our PID namespace its IDs are 0.
#[inline(always)]
pub fn identify_any(scratch: &mut Scratch) {
    read_ids::<true>(scratch);
    read_name_and_cgroup(scratch);
}

#[inline(always)]
fn read_name_and_cgroup(scratch: &mut Scratch) {
    kernel::current_comm(&mut scratch.key.comm);
    scratch.key.cgroup = kernel::current_cgroup();
}

#[inline(always)]
fn read_ids<const LOADS: bool>(scratch: &mut Scratch) {
    let (task, pid_tgid, exec_count) = if LOADS {
        let task = TaskPointer::current();
        let [tid, tgid] = [config!(offsets.task_tid), config!(offsets.task_tgid)];
        let pid_tgid = u64::from(task.field::<u32>(tgid)) << 32 | u64::from(task.field::<u32>(tid));
        (task.address(), pid_tgid, task.field(config!(offsets.task_exec_id)))
    } else if config!(has_offsets) != 0 {
        let task = kernel::current_task();
        (task, kernel::current_pid_tgid(), read(task, config!(offsets.task_exec_id)))
    } else {
        let pid_tgid = kernel::current_pid_tgid();
        scratch.key.process.pid = (pid_tgid >> 32) as u32;
        scratch.key.thread = pid_tgid as u32;
        return;
    };
    // Each read of the kernel's memory costs as much as a frame, and most samples follow one of
    // the same thread.
    if (task, pid_tgid, exec_count)
        != (scratch.task, scratch.pid_tgid, scratch.key.process.exec_count)
    {
        (scratch.task, scratch.pid_tgid, scratch.key.process.exec_count) =
            (task, pid_tgid, exec_count);
        read_identity(scratch);
    }
}

#[inline(never)]
fn read_identity(scratch: &mut Scratch) {
    let leader: u64 = read(scratch.task, config!(offsets.task_leader));
    if config!(pid_namespace) == 0 {
        scratch.key.process.pid = (scratch.pid_tgid >> 32) as u32;
        scratch.key.thread = scratch.pid_tgid as u32;
    } else {
        let pid = id_in_our_namespace(leader);
        scratch.key.process.pid = pid;
        scratch.key.thread =
            if scratch.task == leader { pid } else { id_in_our_namespace(scratch.task) };
    }
    scratch.key.process.start_time = read(leader, config!(offsets.task_start_time));
    scratch.known_in_epoch = u64::MAX;
}

/// In the initial namespace the task's own fields serve, which last until its very end.
#[inline(always)]
pub fn thread_id(task: u64) -> u32 {
    if config!(pid_namespace) == 0 {
        read(task, config!(offsets.task_tid))
    } else {
        id_in_our_namespace(task)
    }
}

#[inline(always)]
pub fn process_id(task: u64) -> u32 {
    if config!(pid_namespace) == 0 {
        read(task, config!(offsets.task_tgid))
    } else {
        id_in_our_namespace(read(task, config!(offsets.task_leader)))
    }
}

/// The task's ID in our PID namespace, or 0 if it is outside. The kernel's own helper for this
/// fails for a task in a child namespace.
#[inline(never)]
fn id_in_our_namespace(task: u64) -> u32 {
    let pid: u64 = read(task, config!(offsets.task_pid));
    let numbers = pid.wrapping_add(config!(offsets.pid_numbers).into());
    let deepest: u32 = read(pid, config!(offsets.pid_level));
    for level in 1..=MAX_NAMESPACE_DEPTH {
        if level > deepest {
            break;
        }
        let namespace: u64 = read(numbers, level * UPID_SIZE + UPID_NAMESPACE);
        if read::<u32>(namespace, config!(offsets.namespace_inode)) == config!(pid_namespace) {
            return read(numbers, level * UPID_SIZE);
        }
    }
    0
}

#[inline(always)]
fn is_target(scratch: &Scratch) -> bool {
    match config!(filter) {
        Config::BY_PROCESS => is_marked(scratch.key.process.pid),
        Config::BY_THREAD => is_marked(scratch.key.thread),
        Config::BY_CGROUP => (0..MAX_CGROUP_DEPTH)
            .map(kernel::ancestor_cgroup)
            .take_while(|ancestor| *ancestor != 0)
            .any(|ancestor| ancestor == config!(cgroup)),
        _ => true,
    }
}

/// Fetches what userspace has published about the process. False if there is nothing yet.
#[inline(always)]
pub fn find_process(scratch: &mut Scratch) -> bool {
    let Some(entry) = kernel::lookup(&PROCESSES, &scratch.key.process) else { return false };
    scratch.process = *entry;
    true
}

/// The address of the task's `mm_struct`, or 0.
#[inline(always)]
pub fn mm_address(scratch: &Scratch) -> u64 {
    read(scratch.task, config!(offsets.task_mm))
}

#[inline(always)]
pub fn exec_pages(scratch: &Scratch) -> u64 {
    if config!(has_offsets) == 0 {
        0
    } else {
        read(mm_address(scratch), config!(offsets.mm_exec_pages))
    }
}

/// False for a kernel thread, for a process that is exiting, and in the middle of an exec, when
/// the user registers are the old program's and the memory is the new one's.
#[inline(always)]
pub fn has_user_stack(scratch: &Scratch) -> bool {
    if config!(has_offsets) == 0 || !is_kernel(scratch.key.top) {
        return true;
    }
    let mm = mm_address(scratch);
    mm != 0 && read::<u64>(mm, config!(offsets.mm_end_code)) != 0
}

#[inline(always)]
pub fn fill_process_request(scratch: &mut Scratch) {
    scratch.copy.request.about = ProcessRequest {
        process: scratch.key.process,
        time: scratch.count.first_time,
        exec_pages: exec_pages(scratch),
        cgroup: scratch.key.cgroup,
    };
}

/// Asks userspace to read the process's mappings while it still lives.
#[inline(always)]
pub fn request_mappings_if_unknown(scratch: &mut Scratch) {
    if scratch.known_in_epoch == scratch.pending.epoch {
        return;
    }
    let has_mapping_events = config!(watch_mappings) == 0;
    if find_process(scratch)
        && (has_mapping_events || scratch.process.exec_pages == exec_pages(scratch))
    {
        if has_mapping_events && config!(has_offsets) != 0 {
            scratch.known_in_epoch = scratch.pending.epoch;
        }
    } else {
        fill_process_request(scratch);
        // If the ring is full, the next sample asks again.
        kernel::send_request(&mut scratch.copy.request.about, size_of::<ProcessRequest>() as u64);
    }
}
