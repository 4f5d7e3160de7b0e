//! A thread leaves the CPU, and its wait begins.

use aya_ebpf::bindings::BPF_NOEXIST;
use collector_common::config::Config;
use collector_common::store::{StackId, mix};
use collector_common::waits::Wait;

use super::arrive::end_wait;
use super::maps::{NO_WAIT, WAITS};
use super::take::add_stacks;
use super::{Scheduler, pace, plan, state, time_of_switch};
use crate::program::kernel::{self, TaskPointer, opaque};
use crate::program::maps::config;
use crate::program::sampler::{Sampler, task};
use crate::program::targets::is_marked;

/// Reading who a thread is costs as much as the rest of a switch. A wait with no stack may go by
/// what was read this many nanoseconds before.
const IDENTITY_LIFE: u64 = 1_000_000;

#[inline(always)]
pub fn leave<const UNWIND: bool>(sampler: &mut Sampler<Scheduler>, task: u64, is_preempted: bool) {
    if is_surely_another() {
        return;
    }
    let (current, time) = (TaskPointer::current(), time_of_switch(sampler.scratch));
    let state = if is_preempted { state::RUNNING } else { state::of_current(current) };
    let mut known = kernel::task_value(&WAITS, task);
    if let Some(wait) = known.as_mut().filter(|wait| wait.since != 0) {
        // Some kernels do not trace every switch. The thread's CPU time tells when it came back.
        end_wait(
            sampler,
            wait,
            time.saturating_sub(state::runtime(current).wrapping_sub(wait.runtime)),
        );
    }
    if state & state::DEAD != 0 {
        let _ = WAITS.remove(task);
    } else if let Some(wait) = known
        .filter(|wait| time < wait.identified_at + IDENTITY_LIFE)
        .or_else(|| identify(sampler, task))
    {
        begin_wait::<UNWIND>(sampler, wait, task, state);
    }
}

/// Spares the tasks of others all further work, where that takes no read of the kernel's memory.
#[inline(always)]
fn is_surely_another() -> bool {
    let ids = kernel::current_pid_tgid();
    match config!(filter) {
        Config::BY_PROCESS if config!(pid_namespace) == 0 => !is_marked((ids >> 32) as u32),
        Config::BY_THREAD if config!(pid_namespace) == 0 => !is_marked(ids as u32),
        _ => ids == 0,
    }
}

/// The thread's entry, with its process, name and cgroup as they are now. `None` for another's.
#[inline(never)]
fn identify(sampler: &mut Sampler<Scheduler>, task: u64) -> Option<&'static mut Wait> {
    if state::is_left_out(task) || !task::identify::<true>(sampler.scratch) {
        return None;
    }
    let wait = kernel::task_value(&WAITS, task).or_else(|| {
        WAITS.insert(task, NO_WAIT.get(0)?, BPF_NOEXIST.into()).ok()?;
        kernel::task_value(&WAITS, task)
    });
    let Some(wait) = wait else {
        sampler.totals().thread_map_full += 1;
        return None;
    };
    let (key, own) = (&mut wait.key, &sampler.scratch.key);
    (key.process, key.thread, key.comm, key.cgroup) =
        (own.process, own.thread, own.comm, own.cgroup);
    wait.identified_at = sampler.scratch.switched_at;
    Some(wait)
}

#[inline(always)]
fn begin_wait<const UNWIND: bool>(
    sampler: &mut Sampler<Scheduler>,
    wait: &mut Wait,
    task: u64,
    state: u32,
) {
    let (current, time) = (TaskPointer::current(), sampler.scratch.switched_at);
    let is_runnable = u64::from(state::is_runnable(state));
    (wait.woken_at, wait.second_odds) = (time * opaque(is_runnable), Wait::UNDRAWN);
    wait.runtime = state::runtime(current);
    // Interrupts and faults come anywhere, and are all one site.
    let (ip, sp) = current.call_site();
    let key = &mut wait.key;
    let site = mix(mix(mix(key.thread.into(), ip), sp), is_runnable);
    (key.ip, key.top, key.flags) = (ip, 0, state::io_flag(task, state));
    (key.kernel_stack, key.user_stack) = (StackId::NONE, StackId::NONE);
    key.script_stack = StackId::NONE;
    key.set_waker(StackId::NONE);
    key.set_site(site, 0);
    // Already now, since another CPU may wake the thread while its stacks are taken.
    kernel::write_volatile(&mut wait.since, time);
    let odds = plan().map_or(0, |plan| pace::draw(&mut plan.all, &plan.cost, site, time));
    if odds != 0 {
        sampler.begin_writing(0);
        add_stacks::<UNWIND>(sampler, wait, odds);
        sampler.end_writing();
        // A wait with a stack stands for many without, so our own time must not be in it.
        kernel::write_volatile(&mut wait.since, kernel::now());
    }
    // A waker that came even earlier found no wait.
    if wait.woken_at == 0 && state::is_runnable(state::of_current(TaskPointer::current())) {
        wait.woken_at = wait.since;
    }
}
