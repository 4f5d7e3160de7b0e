//! Who is running, and whether they are profiled.

use collector_common::config::{Config, TARGET_CHILDREN, TARGET_ITSELF};
use collector_common::request::ProcessRequest;

use super::kernel::{self, read};
use super::maps::{PROCESSES, TARGETS, config};
use super::scratch::Scratch;

const MAX_NAMESPACE_DEPTH: u32 = 32;
const MAX_CGROUP_DEPTH: i32 = 32;
/// The kernel's `upid`: a number, then the namespace that it holds in.
const UPID_SIZE: u32 = 16;
const UPID_NAMESPACE: u32 = 8;

/// Fills in the key's process, name and cgroup. False if the task is not profiled.
#[inline(never)]
pub fn identify(scratch: &mut Scratch) -> bool {
    let process = &mut scratch.key.process;
    process.pid = (kernel::current_ids() >> 32) as u32;
    if config!(has_offsets) != 0 {
        let task = kernel::current_task();
        let leader: u64 = read(task, config!(offsets.task_leader));
        if config!(pid_namespace) != 0 {
            process.pid = visible_id(leader);
            if process.pid == 0 {
                return false;
            }
        }
        process.start_time = read(leader, config!(offsets.task_start_time));
        process.exec_count = read(task, config!(offsets.task_exec_id));
        scratch.task = task;
        scratch.mm = read(task, config!(offsets.task_mm));
    }
    kernel::current_comm(&mut scratch.key.comm);
    scratch.key.cgroup = kernel::current_cgroup();
    is_target(scratch)
}

/// The task's ID in our PID namespace, or 0 if it is outside. The kernel's own helper for this
/// fails for a task in a child namespace.
#[inline(never)]
fn visible_id(task: u64) -> u32 {
    let pid: u64 = read(task, config!(offsets.task_pid));
    let numbers = pid.wrapping_add(config!(offsets.pid_numbers).into());
    if config!(pid_namespace) == 0 {
        return read(numbers, 0);
    }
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

/// Usually the events themselves see only the targets, and there is nothing to filter.
#[inline(always)]
fn is_target(scratch: &Scratch) -> bool {
    let marked =
        |id: u32, bit: u32| kernel::lookup(&TARGETS, &id).is_some_and(|bits| bits & bit != 0);
    match config!(filter) {
        Config::BY_PROCESS => {
            // Userspace adds each new child, but only after a moment.
            marked(scratch.key.process.pid, TARGET_ITSELF)
                || scratch.key.process.start_time >= config!(started) && {
                    let parent: u64 = read(scratch.task, config!(offsets.task_parent));
                    marked(visible_id(read(parent, config!(offsets.task_leader))), TARGET_CHILDREN)
                }
        }
        Config::BY_THREAD if config!(pid_namespace) == 0 => {
            marked(kernel::current_ids() as u32, TARGET_ITSELF)
        }
        Config::BY_THREAD => marked(visible_id(scratch.task), TARGET_ITSELF),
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

#[inline(always)]
pub fn exec_pages(scratch: &Scratch) -> u64 {
    if config!(has_offsets) == 0 { 0 } else { read(scratch.mm, config!(offsets.mm_exec_pages)) }
}

/// False for a kernel thread, for a process that is exiting, and in the middle of an exec, when
/// the user registers are the old program's and the memory is the new one's.
#[inline(always)]
pub fn has_user_stack(scratch: &Scratch) -> bool {
    config!(has_offsets) == 0
        || scratch.mm != 0 && read::<u64>(scratch.mm, config!(offsets.mm_end_code)) != 0
}

#[inline(always)]
pub fn describe_process(scratch: &mut Scratch) {
    scratch.copy.request.about = ProcessRequest {
        process: scratch.key.process,
        time: scratch.count.first_time,
        exec_pages: exec_pages(scratch),
        cgroup: scratch.key.cgroup,
    };
}

/// Asks userspace to read the process's mappings while it still lives.
#[inline(always)]
pub fn introduce_if_new(scratch: &mut Scratch) {
    let known = find_process(scratch)
        && (config!(watch_mappings) == 0 || scratch.process.exec_pages == exec_pages(scratch));
    if !known {
        describe_process(scratch);
        // If the ring is full, the next sample asks again.
        kernel::send(&mut scratch.copy.request.about, size_of::<ProcessRequest>() as u64);
    }
}
